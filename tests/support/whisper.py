"""The smallest Whisper, and the IDs of its control tokens."""

from functools import cache
from pathlib import Path

WHISPER_MODEL = "openai/whisper-tiny"
END, START, ENGLISH, FRENCH = 50257, 50258, 50259, 50265
TRANSLATE, TRANSCRIBE, PREVIOUS, NO_SPEECH, NO_TIMESTAMPS = 50358, 50359, 50361, 50362, 50363


@cache
def whisper_folder():
    """Its config and tokenizer, which are all that the replay engine needs."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(WHISPER_MODEL, allow_patterns=["*.json"]))
