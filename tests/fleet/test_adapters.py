"""LoRA adapters at the router: each is a model, at the workers that have its very files."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.fleet.streams import TOKENS, Stream
from tests.support.adapters import lora_flags, stub_adapter
from tests.support.audio import assert_same_waveform
from tests.support.clients import CHAT, call, chat_body, get, grpc_address, metric, worker_stub
from tests.support.processes import program, wait_until
from tests.support.spark import TOKEN_IDS, global_ids
from tests.support.speech import (
    add_reference_voice,
    codec_process,
    replay_speech_worker,
    speak,
    utterance,
    waveform,
)
from tests.support.text import encode
from tokenwire_protos.v1 import worker_pb2 as pb


def start_worker(cluster, adapters, *flags, **script):
    """`adapters` maps names to weights. The model `long` says much, and others say their names."""
    folders = {
        name: stub_adapter(cluster.folder / name / weights, weights.encode())
        for name, weights in adapters.items()
    }
    replies = [
        {"model": name, "sequence": TOKENS if name == "long" else encode(name)} for name in adapters
    ]
    return cluster.replay_worker(
        [encode("base")], *lora_flags(folders), *flags, replies=replies, **script
    )


def ask(router, model):
    reply = call(router, CHAT, chat_body(model=model))
    assert reply.status == 200, reply.body
    return reply.json()["model"], reply.json()["choices"][0]["message"]["content"]


def fleet_view(router):
    return get(router, "/v1/workers").json()


def requests_at(router, *workers):
    counts = {each["address"]: each.get("requests") for each in fleet_view(router)["data"]}
    return [counts[worker.address] for worker in workers]


@pytest.fixture(scope="module")
def workers(module_cluster):
    held = [{"sql": "1", "legal": "1"}, {"sql": "1"}, {}]
    return [start_worker(module_cluster, adapters, step_s=0.001) for adapters in held]


@pytest.fixture(scope="module")
def router(module_cluster, workers):
    return module_cluster.router(workers, "--grpc-port", 0)


def test_an_adapter_answers_for_its_name_alone(router):
    models = ["sql", "legal", "replay"] * 20
    with ThreadPoolExecutor(12) as clients:
        answers = list(clients.map(ask, [router] * len(models), models))
    assert answers == [(name, name.replace("replay", "base")) for name in models]


def test_workers_with_different_adapters_share_their_base(router):
    text = get(router, "/metrics").body.decode()
    ready = {
        name: metric(text, "tokenwire_ready_workers", model=name)
        for name in ("replay", "sql", "legal")
    }
    assert ready == {"replay": 3, "sql": 2, "legal": 1}


def test_adapters_are_listed(router, workers):
    listed = get(router, "/v1/models").json()["data"]
    assert {m["id"]: m["parent"] for m in listed} == {
        "replay": None,
        "sql": "replay",
        "legal": "replay",
    }
    command = [program("tokenwire"), "status", "--url", router.address]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (status.count("+ sql"), status.count("+ legal")) == (2, 1)


def test_a_grpc_client_gets_the_base_unless_it_names_an_adapter(router):
    with worker_stub(grpc_address(router)) as stub:

        def generate(**fields):
            replies = stub.Generate(pb.GenerateRequest(prompt_ids=[1], **fields))
            return [token for reply in replies for token in reply.token_ids]

        models = {model.name: model for model in stub.Describe(pb.DescribeRequest()).models}
        [sql] = models["sql"].adapters
        assert generate() == encode("base")
        assert generate(model="sql", adapter_digest=sql.digest) == encode("sql")
        for name, digest in ("sql", "other"), ("replay", sql.digest):
            with pytest.raises(grpc.RpcError) as refusal:
                generate(model=name, adapter_digest=digest)
            assert refusal.value.code() == grpc.StatusCode.NOT_FOUND


@pytest.mark.slow
def test_a_grpc_client_chooses_among_the_files_of_one_name(cluster):
    router = cluster.router([start_worker(cluster, {"sql": w}) for w in "12"], "--grpc-port", 0)
    digests = {each["adapters"][0]["digest"] for each in fleet_view(router)["data"]}
    assert len(digests) == 2
    with worker_stub(grpc_address(router)) as stub:
        for digest in digests:
            asked = pb.GenerateRequest(prompt_ids=[1], model="sql", adapter_digest=digest)
            assert [t for reply in stub.Generate(asked) for t in reply.token_ids] == encode("sql")


@pytest.mark.slow
def test_a_stream_moves_only_to_the_same_files(cluster):
    first, second, retrained = (start_worker(cluster, {"long": w}, step_s=0.05) for w in "112")
    plain = start_worker(cluster, {})
    assert retrained.address
    retrained.signal(signal.SIGSTOP)  # so that it joins only later
    router = cluster.router([first, second, retrained, plain], "--failover-timeout", 2, ready=False)
    wait_until(lambda: router.num_workers == 3)
    stream = Stream(router, model="long").read_some_text()
    retrained.signal(signal.SIGCONT)
    wait_until(lambda: router.num_workers == 4)

    holder, spare = (first, second) if requests_at(router, first) == [1] else (second, first)
    holder.kill()
    while not stream.num_failovers:
        stream.read_some_text()
    assert requests_at(router, spare, retrained, plain) == [1, 0, 0]
    spare.kill()
    stream.assert_failed("no other was ready")

    retrained.kill()
    wait_until(lambda: requests_at(router, retrained) == [None])
    assert call(router, CHAT, chat_body(model="long")).status == 503
    assert ask(router, "replay") == ("replay", "base")


@pytest.mark.slow
def test_models_take_turns_at_a_full_worker(cluster):
    worker = start_worker(cluster, {"long": "1", "sql": "1"}, capacity=1, step_s=0.1)
    router = cluster.router([worker])
    running = Stream(router, model="long").read_some_text()
    backlog = [cluster.enter_context(Stream(router, model="long")) for _ in range(3)]
    others = [Stream(router, model=name) for name in ("sql", "replay")]
    assert fleet_view(router)["queued"] == {"replay": 1, "long": 3, "sql": 1}
    metrics = get(router, "/metrics").body.decode()
    assert metric(metrics, "tokenwire_queued_requests", model="replay") == 5

    running.close()
    backlog[0].read_some_text().close()
    backlog[1].read_some_text()
    assert fleet_view(router)["queued"] == {"replay": 0, "long": 1, "sql": 0}
    assert [stream.read_all().text for stream in others] == ["sql", "base"]


@pytest.mark.slow
def test_a_speech_adapter_shares_the_codec_and_the_voices_of_its_base(cluster):
    pitch, speed = TOKEN_IDS["<|pitch_value_0|>"], TOKEN_IDS["<|speed_value_0|>"]
    steps = {
        TOKEN_IDS["<|start_acoustic_token|>"]: [pitch],
        pitch: [speed],
        TOKEN_IDS["<|start_global_token|>"]: global_ids(range(32)),
    }
    # Only the base can design a voice.
    design = [{"model": "", "prompt_end": [end], "sequence": ids} for end, ids in steps.items()]
    replies = [*design, {"model": "tuned", "sequence": utterance(50)}]
    flags = lora_flags({"tuned": stub_adapter(cluster.folder / "tuned")})
    worker = replay_speech_worker(cluster, [utterance(30)], *flags, replies=replies, step_s=0.001)
    router = add_reference_voice(cluster.router([worker], "--lookahead", 67))

    assert_same_waveform(speak(router, model="tuned"), waveform(50))
    assert_same_waveform(speak(router, model="tts-1"), waveform(30))
    assert len(speak(router, model="tuned", voice="alloy")) == len(waveform(50))
    assert codec_process(router)
