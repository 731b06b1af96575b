"""Where responses are kept for later requests: in memory, or in a Redis that routers share."""
