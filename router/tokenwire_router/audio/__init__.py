"""Audio files and sample rates, for speaking and listening alike."""
