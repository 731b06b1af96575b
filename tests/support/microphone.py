"""A voice that the detector takes for speech, and a replayed Whisper that hears words in it."""

import base64
import json
from functools import cache

import numpy as np
from tokenizers import Tokenizer

from tests.support.clients import TIMEOUT_S
from tests.support.whisper import END, ENGLISH, NO_TIMESTAMPS, START, TRANSCRIBE, whisper_folder
from tokenwire_protos.v1 import speech_pb2 as pb

TRANSCRIPTION = "conversation.item.input_audio_transcription"

# The replayed model tells these apart by how loud they are.
QUESTION = "When does the museum open?"
ASIDE = "Please answer briefly."
UNFINISHED = "I would like to see the..."
_PEAKS = {QUESTION: 8_000, ASIDE: 14_000, UNFINISHED: 24_000}
_FORMANTS_HZ = [(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410)]
_SYLLABLE_S = 0.18


@cache
def voice(seconds=1, words=QUESTION, rate=24_000):
    """Vowels on a wandering pitch, as 16-bit PCM. The detector tires of them after about 8 s."""
    times = np.arange(round(seconds * rate)) / rate
    pitch = 120 + 25 * np.sin(2 * np.pi * 1.3 * times) + 8 * np.sin(2 * np.pi * 4.7 * times)
    phase, knots = 2 * np.pi * np.cumsum(pitch) / rate, np.arange(4) * _SYLLABLE_S
    tracks = zip(*_FORMANTS_HZ, strict=True)
    formants = np.array([np.interp(times, knots, hz, period=4 * _SYLLABLE_S) for hz in tracks])
    wave = np.zeros(len(times))
    for harmonic in range(1, 26):
        ratio = harmonic * pitch / formants
        gain = 1 / np.abs(1 - ratio**2 + 90j * ratio / formants).prod(axis=0)
        wave += gain / harmonic * np.sin(harmonic * phase)
    wave *= 0.6 - 0.4 * np.cos(2 * np.pi * times / _SYLLABLE_S)
    return (wave / np.abs(wave).max() * _PEAKS[words]).astype("<i2").tobytes()


def silence(seconds, rate=24_000):
    return bytes(2 * round(seconds * rate))


def spoken_turn(words=QUESTION, rate=24_000):
    """Two seconds and a half, whose speech lasts from 0.5 to 1.5."""
    return silence(0.5, rate) + voice(1, words, rate) + silence(1, rate)


def append_event(audio):
    return {"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()}


def append(talk, audio, size=4800):
    """Sends audio to a Realtime session in pieces, as fast as it is taken."""
    for start in range(0, len(audio), size):
        talk.socket.send(json.dumps(append_event(audio[start : start + size])))


def listen_with(talk, **settings):
    return talk.update(audio={"input": settings})["audio"]["input"]


def kinds_of(events):
    return [event["type"] for event in events]


def listening_script():
    """The `replies` of a replay script, whether or not the prompt names the language."""
    tokenizer = Tokenizer.from_file(str(whisper_folder() / "tokenizer.json"))
    opening, replies = [TRANSCRIBE, NO_TIMESTAMPS + 1], []
    for words, peak in _PEAKS.items():
        text = tokenizer.encode(f" {words}", add_special_tokens=False).ids
        sequence, loudness = [*text, NO_TIMESTAMPS + 1501, END], [int(peak * 0.8), int(peak * 1.2)]
        replies += [
            {"peak": loudness, "prompt_end": [START], "sequence": [ENGLISH, *opening, *sequence]},
            {"peak": loudness, "sequence": sequence},
        ]
    return replies


def listening_worker(cluster, *flags, **timing):
    script = {"model": whisper_folder(), "name": "whisper", "replies": listening_script()}
    return cluster.replay_worker([[END]], *flags, **script, **timing)


def listen(stub, *parts, **options):
    """Sends audio, or None for a flush, to `Speech/Listen`. Gives each response's kind and turn."""
    sent = (pb.ListenRequest(flush={}) if p is None else pb.ListenRequest(audio=p) for p in parts)
    responses = stub.Listen(iter([pb.ListenRequest(options=options), *sent]), timeout=TIMEOUT_S)
    return [(field.name, turn) for response in responses for field, turn in response.ListFields()]
