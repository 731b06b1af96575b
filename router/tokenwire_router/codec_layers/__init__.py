"""What the audio codecs share: how one is described to the router, and their streaming layers."""
