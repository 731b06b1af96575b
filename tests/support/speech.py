"""A speech router on the replay engine, and requests for it."""

import base64
from functools import cache

import numpy as np
import psutil

from tests.support.audio import from_pcm
from tests.support.clients import call
from tests.support.spark import (
    END_ID,
    global_ids,
    reference_vectors,
    semantic_ids,
    spark_checkpoint,
)

SPEECH = "/v1/audio/speech"
VOICES = "/v1/audio/voices"

VECTORS = reference_vectors()
REFERENCE_VOICE = VECTORS["global_ids"].tolist()


def utterance(num_tokens=160):
    """The tokens for which `waveform(num_tokens)` is the audio. They do for as many letters."""
    return [*semantic_ids(VECTORS["semantic_ids"][:num_tokens]), END_ID]


def waveform(*lengths):
    return np.concatenate([_waveform(n) for n in lengths])


@cache
def _waveform(num_tokens):
    """The reference's audio where there is one, or else that of the decoder in one go."""
    if (name := "wav" if num_tokens == 160 else f"wav_first{num_tokens}") in VECTORS:
        return VECTORS[name]
    from tokenwire_router.bicodec import BiCodecDecoder

    codes = VECTORS["semantic_ids"][:num_tokens].tolist()
    return BiCodecDecoder(spark_checkpoint()).decode(codes, REFERENCE_VOICE)


def with_strays(tokens):
    """As an engine might give them that cannot keep to the allowed ranges."""
    return [65, *tokens[:3], *global_ids([5]), 13_800, *tokens[3:]]


RUNAWAY = semantic_ids(range(2000))
STUCK = semantic_ids([7, 8, 9] * 700)


def replay_speech_worker(cluster, sequences, *flags, **timing):
    return cluster.replay_worker(
        sequences, *flags, model=spark_checkpoint(), name="spark", **timing
    )


def add_reference_voice(router):
    reply = call(router, VOICES, {"name": "reference", "global_codes": REFERENCE_VOICE})
    assert reply.status == 200, reply.body
    return router


def speech_body(**fields):
    """Asks for the codec's own samples, unless `fields` say otherwise."""
    raw = {"response_format": "pcm", "sample_rate": 16_000}
    return {"model": "spark", "input": "Hello.", "voice": "reference"} | raw | fields


def speak(router, **fields):
    reply = call(router, SPEECH, speech_body(**fields))
    assert reply.status == 200, reply.body
    return from_pcm(reply.body)


def audio_of(events):
    deltas = (e for e in events if isinstance(e, dict) and e["type"] == "speech.audio.delta")
    return b"".join(base64.b64decode(delta["audio"]) for delta in deltas)


def codec_process(router):
    children = psutil.Process(router.process.pid).children()
    [child] = [each for each in children if "grammar_compiler" not in " ".join(each.cmdline())]
    return child
