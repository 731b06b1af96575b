"""Through a router, both engines answer about images as SmolVLM's own `generate()` does."""

import json
import shutil
import signal

import pytest

from tests.engines.test_images import BLUE, QUESTION, RED
from tests.engines.workers import start_worker
from tests.support.clients import (
    CHAT,
    deltas_of,
    grpc_address,
    open_request,
    read_events,
    worker_stub,
)
from tests.support.image_requests import ROUTES, ask_chat, chat_part, user
from tests.support.processes import Cluster, wait_until
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow

MODEL = "smolvlm"
one_and_two = pytest.mark.parametrize("files", [[RED], [BLUE, RED]], ids=["one", "two"])


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def greedy_worker(own_cluster, vision_model):
    """It is greedy unasked, since Realtime cannot ask. The last test kills it."""
    folder = shutil.copytree(vision_model, own_cluster.folder / "greedy", symlinks=True)
    path = folder / "generation_config.json"
    config = json.loads(path.read_text()) | {"do_sample": True, "top_k": 1}
    path.unlink()
    path.write_text(json.dumps(config))
    flags = "--served-name", MODEL
    return start_worker(own_cluster, folder, *flags, vllm_flags=["--skip-mm-profiling"])


@pytest.fixture(scope="module")
def router(own_cluster, greedy_worker):
    return own_cluster.router([greedy_worker], "--grpc-port", 0)


@pytest.fixture
def expect(vision_reference):
    def reply(files, question=QUESTION, max_tokens=8):
        token_ids = vision_reference.generate(question, files, max_tokens)
        inputs = vision_reference.process(vision_reference.render(question, len(files)), files)
        text = vision_reference.processor.decode(token_ids, skip_special_tokens=True)
        return text, inputs["input_ids"].numel()

    return reply


@one_and_two
@pytest.mark.parametrize("ask", ROUTES)
def test_each_route_gives_the_reply_and_the_count_of_generate(router, expect, ask, files):
    assert ask(router, MODEL, [*files, QUESTION], max_tokens=8) == expect(files)


@one_and_two
def test_token_ids_over_grpc(router, vision_reference, files):
    request = pb.GenerateRequest(
        prompt_ids=vision_reference.prompt_ids(QUESTION, len(files)),
        images=[{"data": file} for file in files],
        sampling={"temperature": 0},
        max_tokens=8,
    )
    with worker_stub(grpc_address(router)) as stub:
        token_ids = [n for each in stub.Generate(request, timeout=200) for n in each.token_ids]
    assert token_ids == vision_reference.generate(QUESTION, files)


def test_two_images_of_one_size_get_their_own_answers_from_a_warm_cache(router):
    for file, colour in [(RED, "red"), (BLUE, "blue")] * 2:
        assert colour in ask_chat(router, MODEL, [file, QUESTION], max_tokens=8)[0].lower()


def test_a_reply_is_unchanged_by_a_kill(cluster, greedy_worker, vision_worker, expect):
    question, max_tokens = "Describe all of this in great detail.", 24
    body = {"model": MODEL, "temperature": 0, "max_tokens": max_tokens, "stream": True}
    body["cache_salt"] = "one that the other worker has not met"
    body["messages"] = [user(chat_part, BLUE, RED, question)]
    addresses = [greedy_worker.address, vision_worker.address]
    vision_worker.signal(signal.SIGSTOP)  # so that the reply begins at the other
    try:
        router = cluster.router(addresses, "--failover-timeout", 120, ready=False)
        wait_until(lambda: router.num_workers)
        connection = cluster.enter_context(open_request(router, CHAT, body))
        events, stream = [], read_events(connection.getresponse())
        while not deltas_of(events):
            events.append(next(stream))
        greedy_worker.kill()
    finally:
        vision_worker.signal(signal.SIGCONT)
    events += stream

    assert ": failover" in events
    assert "".join(deltas_of(events)) == expect([BLUE, RED], question, max_tokens)[0]
