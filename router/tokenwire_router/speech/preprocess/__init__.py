"""Turns written text into the segments that a speech model is asked to say.

`sentences` cuts the text up, and `segments` makes each sentence speakable: it follows the `layout`,
strips the `markup`, and verbalizes numbers and signs in `english` or `chinese`.
"""
