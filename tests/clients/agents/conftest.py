from types import SimpleNamespace

import pytest

from tests.clients.agents.stage import (
    HEARTBEAT_S,
    LONG_PREFILL_S,
    RESULT,
    TOPIC,
    Cue,
    OfflineCluster,
    PublishedModel,
)


def cues_for(tool):
    call = tool, {"topic": TOPIC}
    return [
        Cue("TASK-KILL", call, kills_worker=True),
        Cue("TASK-WAIT", call, prefill_s=LONG_PREFILL_S),
        Cue("TASK-IMAGE", call),
        Cue("TASK-PLAIN", call),
        Cue("TASK-NAMESPACE", ("notes__look_up", {"topic": TOPIC})),
        Cue("TASK-CUSTOM", ("jot", {"input": f'"{TOPIC}"\n\\'})),
        Cue(RESULT),
    ]


@pytest.fixture(scope="package")
def stage(reference_data):
    """One model writes its calls as XML and the other as JSON. Each has a worker to lose."""
    families = reference_data / "families"
    with OfflineCluster() as cluster:
        xml = PublishedModel(cluster, families / "qwen3.5", cues_for("mcp__notes__look_up"), 2)
        hermes = PublishedModel(cluster, families / "qwen3", cues_for("look_up"), 2)
        flags = ["--heartbeat-interval", HEARTBEAT_S, "--api-key", "the-key"]
        router = cluster.router(xml.workers + hermes.workers, *flags)
        yield SimpleNamespace(
            cluster=cluster, run=cluster.run, url=router.address, xml=xml, hermes=hermes
        )
