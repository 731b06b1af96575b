"""What the audio codecs share: their streaming layers, and the spec that the router reads."""
