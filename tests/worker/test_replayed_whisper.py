"""The replay engine as a Whisper, and what any worker of a model that listens refuses."""

from array import array

import pytest

from tests.engines.client import Client, request
from tests.support.processes import Cluster
from tests.support.whisper import ENGLISH, NO_SPEECH, START, whisper_folder
from tokenwire_protos.v1 import worker_pb2 as pb

PROBE = {"prompt_end": [START], "sequence": [ENGLISH], "logprob": -0.5}
REPLIES = [
    PROBE | {"top_logprobs": {NO_SPEECH: -4, ENGLISH: -0.5}},
    {"samples": [5, 5], "sequence": [50], "prefill_s": 600},
    {"peak": [100, 200], "temperature": [0, 0], "sequence": [10, 11], "logprob": -2},
    {"peak": [100, 200], "sequence": [20]},
]


def pcm(*samples):
    return array("h", samples).tobytes()


@pytest.fixture(scope="module")
def client():
    with Cluster() as cluster:
        worker = cluster.replay_worker([[1]], model=whisper_folder(), replies=REPLIES, step_s=0)
        with Client(worker.address) as client:
            yield client


def test_describes_whisper(client):
    model = client.model
    assert (model.kind, model.multilingual) == (pb.MODEL_KIND_WHISPER, True)
    assert (model.sample_rate, model.max_audio_samples) == (16_000, 480_000)
    assert (model.context_length, model.end_token_ids) == (448, [50257])
    assert len(model.suppressed_token_ids) == 88


def test_the_first_reply_that_fits_is_played(client):
    assert client.tokens(
        request([START], audio=pcm(150)),
        request([START, ENGLISH], audio=pcm(3, -150)),
        request([START, ENGLISH], audio=pcm(3, -150), temperature=0.2),
        request([START, ENGLISH], audio=pcm(3, -201)),
    ) == [[ENGLISH], [10, 11], [20], [1]]


def test_replies_have_their_own_logprobs(client):
    probe, words = client.run(
        request([START], audio=pcm(1), logprobs=20), request([7], audio=pcm(100), logprobs=0)
    )
    assert probe.logprobs == [
        pb.TokenLogprobs(logprob=-0.5, top_ids=[ENGLISH, NO_SPEECH], top_logprobs=[-0.5, -4])
    ]
    assert words.logprobs == [pb.TokenLogprobs(logprob=-2)] * 2


def test_a_slow_reply_holds_up_no_other(client):
    slow, quick = client.submit(request([7], audio=pcm(0) * 5), request([7], audio=pcm(0)))
    assert client.wait(quick)[0].tokens == [1]
    assert not client.results[slow].tokens
    client.cancel(slow)


@pytest.mark.parametrize(
    ("num_bytes", "cause"),
    [(0, "needs audio"), (3, "16-bit samples"), (960_002, "the limit is 480000, which is 30 s")],
)
def test_refuses_bad_audio(client, num_bytes, cause):
    bad, longest = client.run(*(request([7], audio=bytes(n)) for n in (num_bytes, 960_000)))
    assert bad.finish.error.code == pb.ERROR_CODE_INVALID_REQUEST
    assert cause in bad.finish.error.message
    assert longest.tokens == [1]


def test_a_text_model_refuses_audio():
    with Cluster() as cluster, Client(cluster.replay_worker([[1]]).address) as client:
        (result,) = client.run(request([7], audio=pcm(0)))
    assert "takes no audio" in result.finish.error.message
