"""Images at a worker's port, on the replay engine. tests/engines has what real engines add."""

import asyncio
import itertools

import grpc
import pytest
from PIL import Image

from tests.engines.client import Client, request
from tests.support.processes import wait_until
from tests.support.vision import (
    IMAGE_TOKEN_ID,
    image_traffic,
    images_shown,
    picture,
    save,
    seeing_replay_worker,
)
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError, digest_image
from tokenwire_worker.engines.base import TokenCount
from tokenwire_worker.images import store
from tokenwire_worker.images.errors import MissingImages

REPLY = list(range(10, 40))
CONTEXT_LENGTH = 8192
_colours = itertools.count(1)


def new_picture(size=(64, 64)):
    return picture(next(_colours), size)


def sent(data):
    return pb.Image(data=data)


def named(data):
    return pb.Image(digest=digest_image(data))


def showing(*images, prompt_ids=None, max_tokens=2, **fields):
    prompt_ids = prompt_ids or [1, *[IMAGE_TOKEN_ID] * len(images), 2]
    return request(prompt_ids, max_tokens, images=images, **fields)


@pytest.fixture(scope="module")
def worker(module_cluster):
    return seeing_replay_worker(module_cluster, [REPLY], step_s=0, max_images=20)


@pytest.fixture
def client(worker):
    with Client(worker.address) as client:
        yield client


def measure(client, *images, **fields):
    return client.stub.MeasureImages(pb.MeasureImagesRequest(images=images, **fields)).measurements


def error_of(client, request):
    [result] = client.run(request)
    return result.finish.error


def test_each_image_is_measured_or_refused_by_itself(client):
    good = new_picture((100, 40))
    first, damaged, unknown, again = measure(
        client, sent(good), sent(good[:-40]), named(new_picture()), named(good)
    )
    assert first == again == pb.ImageMeasurement(num_tokens=8, width=100, height=40)
    assert damaged.error.code == pb.ERROR_CODE_INVALID_REQUEST
    assert damaged.error.message.startswith("The image is damaged")
    assert unknown.error.code == pb.ERROR_CODE_IMAGE_MISSING


def test_an_image_is_sent_and_decoded_once(worker, client):
    old, new = new_picture(), new_picture((96, 32))
    num_bytes, num_decoded = image_traffic(worker)
    measure(client, sent(old))
    [result] = client.run(showing(named(old), sent(new), named(new), resumed_ids=REPLY[:1]))

    assert result.tokens == REPLY[1:2]
    assert result.prefills == [pb.Prefill(prompt_tokens=2 + 4 + 3 + 3, processed_tokens=13)]
    assert image_traffic(worker) == (num_bytes + len(old) + len(new), num_decoded + 2)
    wait_until(lambda: list(map(digest_image, [old, new, new])) in images_shown(worker))


def test_requests_that_send_one_image_together_share_its_decoding(worker, client):
    _, num_decoded = image_traffic(worker)
    assert client.tokens(*[showing(sent(new_picture((900, 900))))] * 5) == [REPLY[:2]] * 5
    assert image_traffic(worker)[1] == num_decoded + 1


def test_all_missing_images_are_named_and_the_others_kept(client):
    first, second, third = (new_picture() for _ in range(3))
    error = error_of(client, showing(named(first), sent(second), named(third)))
    assert (error.code, error.missing_images) == (pb.ERROR_CODE_IMAGE_MISSING, [0, 2])
    assert client.tokens(showing(sent(first), named(second), sent(third))) == [REPLY[:2]]

    with pytest.raises(grpc.RpcError) as caught:
        list(client.stub.Generate(showing(named(new_picture()))))
    assert caught.value.code() == grpc.StatusCode.FAILED_PRECONDITION


def test_a_digest_tells_another_salt_nothing(worker, client):
    secret = new_picture()
    measure(client, sent(secret), cache_salt="one")
    for salt in "", "other":
        never_sent = measure(client, named(new_picture()), cache_salt=salt)
        assert measure(client, named(secret), cache_salt=salt) == never_sent
        error = error_of(client, showing(named(secret), cache_salt=salt))
        assert error.code == pb.ERROR_CODE_IMAGE_MISSING
    _, num_decoded = image_traffic(worker)
    measure(client, sent(secret), cache_salt="other")
    assert image_traffic(worker)[1] == num_decoded + 1
    assert client.tokens(showing(named(secret), cache_salt="one")) == [REPLY[:2]]


def test_an_image_cannot_be_put_under_anothers_digest(client):
    real, forged = new_picture(), new_picture()
    error = error_of(client, showing(pb.Image(digest=digest_image(real), data=forged)))
    assert error.message == "The digest of images[0] is not that of its data."
    assert error_of(client, showing(named(real))).code == pb.ERROR_CODE_IMAGE_MISSING


def test_images_with_the_same_pixels_in_another_shape_are_not_confused(client):
    wide, tall = (save(Image.new("RGB", size, "red")) for size in [(128, 32), (32, 128)])
    assert [each.width for each in measure(client, sent(wide), sent(tall))] == [128, 32]


def test_the_context_is_checked_with_the_images_in_place(client):
    image = sent(new_picture((320, 320)))

    def leaving(room):
        prompt_ids = [IMAGE_TOKEN_ID, *[5] * (CONTEXT_LENGTH - 100 - room)]
        return showing(image, prompt_ids=prompt_ids, max_tokens=20)

    fits, too_long = client.run(leaving(3), leaving(0))
    assert (fits.tokens, fits.finish.reason) == (REPLY[:3], pb.FINISH_REASON_LENGTH)
    assert too_long.finish.error.code == pb.ERROR_CODE_CONTEXT_LENGTH_EXCEEDED
    assert f"The prompt has {CONTEXT_LENGTH}," in too_long.finish.error.message


SMALL = sent(picture("red"))
BAD_REQUESTS = {
    "no placeholder": (lambda: showing(SMALL, prompt_ids=[1, 2]), "has 0 for 1"),
    "one too many": (lambda: showing(SMALL, prompt_ids=[IMAGE_TOKEN_ID] * 2), "has 2 for 1"),
    "already expanded": (lambda: showing(SMALL, prompt_ids=[IMAGE_TOKEN_ID] * 4), "has 4 for 1"),
    "empty": (lambda: showing(pb.Image()), "images[0] needs data"),
    "digest in hex": (lambda: showing(pb.Image(digest=b"0" * 64)), "a digest of 32 bytes"),
    "a link": (lambda: showing(SMALL, sent(b"http://127.0.0.1/a.png")), "images[1]: The image is"),
    "too many": (lambda: showing(*[SMALL] * 21), "the limit is 20"),
    "too many bytes": (lambda: showing(*[sent(bytes(17 << 20))] * 2), "the limit is 33554432"),
    "too many pixels": (
        lambda: showing(*[sent(save(Image.new("1", (8000, 8000))))] * 10),
        "600,000,000 pixels in all",
    ),
}


@pytest.mark.parametrize(("make", "cause"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_fails_alone(client, make, cause):
    bad, good = client.run(make(), showing(SMALL))
    assert bad.finish.error.code == pb.ERROR_CODE_INVALID_REQUEST
    assert cause in bad.finish.error.message
    assert good.tokens == REPLY[:2]


def test_a_request_can_be_cancelled_while_its_image_is_decoded(client):
    [cancelled] = client.submit(showing(*(sent(new_picture((1500, 1500))) for _ in range(3))))
    client.cancel(cancelled)
    assert client.tokens(showing(*(sent(new_picture()) for _ in range(5)))) == [REPLY[:2]]
    assert client.results[cancelled].finish is None


def test_a_worker_that_does_not_see_refuses_images(cluster):
    with Client(cluster.replay_worker([REPLY]).address) as client:
        assert "takes no images" in error_of(client, showing(SMALL)).message
        with pytest.raises(grpc.RpcError, match="takes no images"):
            measure(client, SMALL)


async def one_token(*_):
    return TokenCount(1)


async def test_the_store_drops_the_least_recently_used_image_that_no_request_holds(monkeypatch):
    monkeypatch.setattr(store, "MAX_CACHED_BYTES", 10_000)  # two of these images
    images = store.ImageStore(one_token)
    held, used, unused, last = (new_picture() for _ in range(4))
    holder = await images.resolve([sent(held)], "")
    for image in sent(used), sent(unused), named(used), sent(last):
        await images.resolve([image], "")

    with pytest.raises(MissingImages) as caught:
        await images.resolve(list(map(named, [used, unused, last, held])), "")
    assert caught.value.indexes == [1] and holder


async def test_the_images_that_requests_hold_are_bounded(monkeypatch):
    monkeypatch.setattr(store, "MAX_CACHED_BYTES", 0)
    monkeypatch.setattr(store, "MAX_HELD_BYTES", 8000)
    images = store.ImageStore(one_token)
    held = await images.resolve([sent(new_picture()), sent(new_picture())], "")
    with pytest.raises(RequestError) as caught:
        await images.resolve([SMALL], "")
    assert caught.value.code == pb.ERROR_CODE_OVERLOADED
    held.clear()
    assert await images.resolve([SMALL], "")


async def test_the_images_that_wait_are_bounded(monkeypatch):
    monkeypatch.setattr(store, "MAX_WAITING_BYTES", len(SMALL.data) * 2)
    images = store.ImageStore(one_token)
    calls = [images.measure([SMALL], "") for _ in range(3)]
    *served, refused = await asyncio.gather(*calls, return_exceptions=True)
    assert [each.num_tokens for [each] in served] == [1, 1]
    assert refused.code == pb.ERROR_CODE_OVERLOADED
    assert await images.measure([SMALL], "")
