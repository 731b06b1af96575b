"""Judges by the words so far whether a speaker who has paused means to go on."""

import re

_TRAILING_OFF = (",", ";", ":", "-", "–", "—", "...", "…", "，", "、", "；", "：", "،")
_LAST_WORD = re.compile(r"([\w'’-]+)(\.?)$")
# No English sentence ends in these, though Whisper may put a full stop after one.
_NEVER_LAST = re.compile(
    r"a|an|the|my|your|our|their|and|but|or|nor|because|although|unless|whether|if|than"
    r"|i'm|u+m+|u+h+m*|e+r+m*"
)
# These may end one ("I'd love to."), so a full stop after them is believed.
_SELDOM_LAST = re.compile(
    r"to|of|for|from|with|without|in|into|on|at|by|about|as|like|so|that|which|when|while"
    r"|i|is|are|was|were|be|have|has|had|will|would|can|could|should|very"
)


def sounds_unfinished(text: str, language: str | None) -> bool:
    """Whether a transcript trails off, or in English ends in a word that needs another."""
    text = text.strip()
    if text.endswith(_TRAILING_OFF):
        return True
    if language != "en" or not (last := _LAST_WORD.search(text[-40:])):
        return False
    word, has_full_stop = last[1] if last[1] == "A" else last[1].lower(), last[2]  # "Plan A."
    return bool(_NEVER_LAST.fullmatch(word) or (not has_full_stop and _SELDOM_LAST.fullmatch(word)))
