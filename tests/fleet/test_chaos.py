import pytest

from tests.fleet.chaos.clients import SPEECH_CLIENTS, TEXT_CLIENTS
from tests.fleet.chaos.listening_clients import LISTENING_CLIENTS
from tests.fleet.chaos.run import Plan, run_chaos


@pytest.mark.slow
def test_every_patient_client_gets_its_exact_output_and_nothing_is_left_over():
    plan = Plan(
        text_streams=96,
        text_at_once=24,
        text_step_s=0.02,
        speech_streams=9,
        speech_at_once=3,
        workers_per_model=2,
        faults=("kill_all_but_one", "drain", "pause", "restart_proxies"),
    )
    counts = run_chaos(plan).counts

    for clients, least in [
        (TEXT_CLIENTS, plan.text_streams),
        (SPEECH_CLIENTS, plan.speech_streams),
        (LISTENING_CLIENTS, plan.speech_streams),
    ]:
        names = {client.__name__ for client in clients}
        assert all(counts[f"{name}: exact"] for name in names)
        assert sum(counts[f"{n}: exact"] + counts[f"{n}: left on purpose"] for n in names) >= least
    assert (
        counts["failovers"] and counts["chat: left on purpose"] and counts["clients that stalled"]
    )
