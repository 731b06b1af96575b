import pytest

from tests.support.processes import Cluster
from tests.support.spark import END_ID
from tests.support.speech import (
    RUNAWAY,
    add_reference_voice,
    replay_speech_worker,
    utterance,
    with_strays,
)

# A request's seed picks its first sentence's sequence. Further sentences and retries count on.
SEQUENCES = [
    utterance(),
    with_strays(utterance(24)),
    utterance(20),
    utterance(16),
    RUNAWAY,  # 4
    [END_ID],
    utterance(9),
    RUNAWAY,  # 7
    RUNAWAY,
    RUNAWAY,
    [END_ID],  # 10
    [END_ID],
    [END_ID],
    *[utterance(15)] * 3,  # 13
    utterance(100),
]


@pytest.fixture(scope="package")
def package_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def router(package_cluster):
    """Exact decoding, of tokens that come at once."""
    worker = replay_speech_worker(package_cluster, SEQUENCES, step_s=0, tokens_per_step=2000)
    return add_reference_voice(package_cluster.router([worker], "--lookahead", 67))


@pytest.fixture(scope="package")
def voices_dir(package_cluster, router):
    return package_cluster.folder / "voices"
