"""Text to speech: a text goes in, and encoded audio comes out.

A `Narration` runs one request. Its text is cut into sentences, and those become segments: the words
of one generation. Each attempt at a segment sends its codes through the codec as one stream.

Each family of models has a folder with a `SpeechModel` and its `Speaker`, and only `loading` names
the families. They and `narration` need the `speech` extra, so they are imported only when a worker
brings a speech model.
"""
