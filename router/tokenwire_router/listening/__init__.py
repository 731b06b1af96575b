"""From sound to text: voice detection, and transcription by a model at the workers."""
