"""Public recordings of speech with their transcripts, and a client that uploads them."""

import re
from functools import cache

import httpx2
import numpy as np

from tests.support.audio import ffmpeg, from_pcm
from tests.support.clients import TIMEOUT_S
from tests.support.whisper import END, ENGLISH, START, whisper_folder

RATE = 16_000
TRANSCRIPTIONS, TRANSLATIONS = "/v1/audio/transcriptions", "/v1/audio/translations"
# With this field, all sound counts as speech, so a test needs no recording.
ALL_IS_SPEECH = {"chunking_strategy[threshold]": "0"}
REPLAYED_TEXT, _REPLAYED_IDS = " He was not a young man.", [634, 390, 406, 257, 2037, 587, 13, END]
_SPELLINGS = {"mr": "mister", "1813": "eighteen thirteen"}


def english_transcripts(reference_data):
    """What is said in each English recording, by its path, from the table that describes them."""
    folder = reference_data / "recordings"
    rows = re.findall(r"^\| `(\S+)` \|.*\| (.+) \|$", (folder / "README.md").read_text(), re.M)
    return {folder / name: text for name, text in rows if text.isascii()}


@cache
def load(path):
    """A recording as 16 kHz mono, by the ffmpeg program."""
    return from_pcm(ffmpeg(path.read_bytes(), "-ar", RATE, "-ac", 1, "-f", "s16le"))


def silence(seconds):
    return np.zeros(round(seconds * RATE))


def join(clips, pause_s):
    return np.concatenate([piece for clip in clips for piece in (clip, silence(pause_s))])


def word_error_rate(said, heard):
    """Over lists of texts, whatever their case and punctuation."""
    import jiwer

    def normalise(text):
        return " ".join(_SPELLINGS.get(word, word) for word in re.findall(r"\w+", text.lower()))

    return jiwer.wer(list(map(normalise, said)), list(map(normalise, heard)))


def start_replayed_whisper(cluster, *flags, **options):
    """A worker that hears `REPLAYED_TEXT` in every window of audio."""
    replies = [{"prompt_end": [START], "sequence": [ENGLISH, *_REPLAYED_IDS]}]
    options = {"model": whisper_folder(), "name": "whisper", "replies": replies} | options
    return cluster.replay_worker([_REPLAYED_IDS], *flags, **options)


def upload(router, file, path=TRANSCRIPTIONS, **fields):
    """Posts a file with the form's other fields, and gives the response."""
    return httpx2.post(
        router.address + path, data=fields, files={"file": file}, timeout=TIMEOUT_S, trust_env=False
    )
