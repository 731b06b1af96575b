"""Turns written text into the segments that a speech model is asked to say.

`sentences` cuts the text up, and `blocks` takes out closed code blocks. `segments` makes each
sentence speakable: it follows the `layout`, strips the `markup`, and verbalizes numbers and signs
in `english` or `chinese`. Only what is surely markup is left out, and all else is spoken.
"""
