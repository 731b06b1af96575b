"""A request with images survives its workers, unless an image is what kills them."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.seeing import worker_that_chokes
from tests.seeing.test_routes import about, assert_shown
from tests.support.clients import (
    CHAT,
    call,
    deltas_of,
    get,
    grpc_address,
    metric,
    open_request,
    read_events,
    worker_stub,
)
from tests.support.image_requests import ANSWER, ask_chat, new_picture, seeing_worker
from tests.support.processes import free_port, wait_until
from tests.support.vision import image_traffic, images_shown
from tokenwire_protos.v1 import worker_pb2 as pb

pytestmark = pytest.mark.slow

LONG_ANSWER = " word" * 150


def choking_worker(cluster):
    return seeing_worker(cluster, launcher=worker_that_chokes.__file__)


def held_bytes(router):
    return metric(get(router, "/metrics").body.decode(), "tokenwire_held_bytes")


def test_a_reply_moves_to_a_worker_that_sees_though_it_has_never_seen_the_images(cluster):
    workers = [seeing_worker(cluster, answer=LONG_ANSWER, step_s=0.03) for _ in range(2)]
    blind = seeing_worker(cluster, answer="Blind.", image_token_id=None)
    router = cluster.router([*workers, blind])
    files = [new_picture() + bytes(100_000) for _ in range(2)]
    with open_request(router, CHAT, about(*files, files[0], stream=True, n=3)) as connection:
        stream = read_events(connection.getresponse())
        events = list(islice(stream, 12))
        assert held_bytes(router) > sum(map(len, files))
        wait_until(lambda: any(map(images_shown, workers)))
        spare, first = sorted(workers, key=lambda worker: len(images_shown(worker)))
        first.kill()
        events += stream

    assert ["".join(deltas_of(events, n)) for n in range(3)] == [LONG_ANSWER] * 3
    assert_shown(spare, *files, files[0])
    assert image_traffic(spare) == (sum(map(len, files)), 2)
    wait_until(lambda: held_bytes(router) == 0)

    spare.kill()
    wait_until(lambda: call(router, CHAT, about("Hi")).status == 200)
    reply = call(router, CHAT, about(new_picture()))  # and so is never answered blindly
    assert reply.status in (400, 503)


def test_a_worker_that_has_started_again_is_sent_the_images_again(cluster):
    port, files = free_port(), [new_picture(), new_picture()]
    worker = seeing_worker(cluster, port=port)
    router = cluster.router([worker], "--grpc-port", 0)
    ask_chat(router, "replay", files)
    worker.kill()
    worker = seeing_worker(cluster, port=port)
    wait_until(lambda: router.num_workers == 2, 120)

    with worker_stub(grpc_address(router)) as stub:
        stub.MeasureImages(pb.MeasureImagesRequest(images=[{"data": files[0]}]))
    assert image_traffic(worker) == (len(files[0]), 1)
    assert ask_chat(router, "replay", files)[0] == ANSWER
    assert image_traffic(worker) == (sum(map(len, files)), 2)


def test_measuring_survives_a_lost_worker_and_ends_if_none_answers(cluster):
    choking, sound = choking_worker(cluster), seeing_worker(cluster)
    impatient = cluster.router([choking], "--stall-timeout", 1, "--failover-timeout", 0.5)
    router = cluster.router([choking, sound])
    size = worker_that_chokes.HANGS, 64

    with ThreadPoolExecutor(20) as threads:
        asking = [
            threads.submit(ask_chat, router, "replay", [new_picture(size)]) for _ in range(20)
        ]
        choking.find_in_log("Choking")
        started_at = time.monotonic()
        reply = call(impatient, CHAT, about(new_picture(size)))
        assert (reply.status, reply.error["code"]) == (503, "worker_lost")
        assert time.monotonic() - started_at < 30
        choking.kill()
        assert [each.result()[0] for each in asking] == [ANSWER] * 20


def test_an_image_that_kills_workers_gets_three_in_whatever_request_it_comes(cluster):
    workers = [choking_worker(cluster) for _ in range(4)]
    router = cluster.router(workers)
    deadly, harmless = new_picture((worker_that_chokes.KILLS, 64)), new_picture()
    for parts in [harmless, deadly], ["And now?", deadly, new_picture()]:
        reply = call(router, CHAT, about(*parts, stream=True))
        assert (reply.status, reply.error["code"]) == (400, "kills_workers")
    assert ask_chat(router, "replay", [harmless])[0] == ANSWER
    assert sum(worker.process.poll() is None for worker in workers) == 1


def test_a_model_that_reads_only_text_refuses_only_a_plain_question(cluster):
    router = cluster.router([seeing_worker(cluster, image_token_id=None)])
    assert get(router, "/v1/models/replay").json()["input_modalities"] == ["text"]
    question = about(new_picture(), "What is it?")
    assert "this model reads only text" in call(router, CHAT, question).error["message"]
    question["messages"] += about("Well?")["messages"]
    assert call(router, CHAT, question).status == 200
