"""A narration has a generation for each sentence, and outlives the workers that it began on."""

import json
import shutil
import signal

import pytest

from tests.support.audio import assert_same_waveform, from_pcm
from tests.support.clients import call, worker_states
from tests.support.processes import free_port, wait_until
from tests.support.realtime import joined_audio, open_speak, speech_stub
from tests.support.spark import TOKEN_IDS, spark_checkpoint
from tests.support.speech import SPEECH, add_reference_voice, speech_body, utterance

SENTENCES = [f"This is the sentence after number {n}. " for n in range(6)]
TOKENS = utterance(50)


def with_another_tokenizer(cluster):
    """A checkpoint in which two codes have changed IDs, and the same utterance in its tokens."""
    folder = shutil.copytree(spark_checkpoint(), cluster.folder / "retokenized")
    names = {token_id: name for name, token_id in TOKEN_IDS.items()}
    first, second = list(dict.fromkeys(TOKENS))[:2]
    swapped = {first: second, second: first}
    path = folder / "LLM" / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    for token in tokenizer["added_tokens"]:
        token["content"] = names[swapped.get(token["id"], token["id"])]
    path.write_text(json.dumps(tokenizer))
    (folder / "LLM" / "added_tokens.json").unlink()
    return folder, [swapped.get(token_id, token_id) for token_id in TOKENS]


def narrate(router, after_the_first_sentence=lambda: None):
    with (
        speech_stub(router) as stub,
        open_speak(stub, 200, voice="reference", sample_rate=16_000) as (send, responses),
    ):
        send(SENTENCES[0])
        send(None)
        heard = read_segments(responses, 1)
        after_the_first_sentence()
        send("".join(SENTENCES[1:]))
        send(None)
        return from_pcm(joined_audio(heard + read_segments(responses, len(SENTENCES) - 1)))


def read_segments(responses, count):
    heard = []
    while sum(response.HasField("segment") for response in heard) < count:
        heard.append(next(responses))
    return heard


@pytest.mark.slow
def test_a_narration_outlives_an_upgrade_to_another_tokenizer_and_the_last_workers_drain(cluster):
    def start(model, tokens, drain_s, port=0):
        flags = ("--drain-timeout", drain_s)
        return cluster.replay_worker(
            [tokens], *flags, model=model, name="spark", port=port, step_s=0
        )

    def wait_for(state, worker):
        wait_until(lambda: worker_states(router)[worker.address] == state, 120, state)

    old, port = start(spark_checkpoint(), TOKENS, 0), free_port()
    flags = ("--lookahead", 67, "--grpc-port", 0, "--failover-timeout", 1)
    router = cluster.router([old, f"127.0.0.1:{port}"], *flags, ready=False).wait_ready()
    expected = narrate(add_reference_voice(router))
    workers = [old]

    def upgrade():
        workers.append(new := start(*with_another_tokenizer(cluster), 600, port))
        wait_for("ready", new)
        old.signal(signal.SIGTERM)
        wait_for("down", old)

    assert_same_waveform(narrate(router, upgrade), expected)

    def drain():
        workers[-1].signal(signal.SIGTERM)
        wait_for("draining", workers[-1])
        assert call(router, SPEECH, speech_body()).error["code"] == "no_worker"

    assert_same_waveform(narrate(router, drain), expected)
    assert workers[-1].process.wait(30) == 0
