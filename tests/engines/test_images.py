"""Both engines see as SmolVLM's own `generate()` does."""

import pytest
from PIL import Image

from tests.engines.client import Client, request
from tests.support.vision import IMAGE_TOKEN_ID, image_traffic, picture, save
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import digest_image

pytestmark = pytest.mark.slow

RED, BLUE = picture("red", (200, 200)), picture("blue", (200, 200))
# Long enough to fill one of vLLM's cache blocks together with an image.
QUESTION = "Look at the picture with great care. " * 10 + "What colour is the circle?"


@pytest.fixture
def client(vision_worker):
    with Client(vision_worker.address) as client:
        yield client


@pytest.fixture
def asking(vision_reference):
    def make(*files, question=QUESTION, by_digest=False, **settings):
        images = [{"digest": digest_image(f)} if by_digest else {"data": f} for f in files]
        return request(vision_reference.prompt_ids(question, len(files)), images=images, **settings)

    return make


def measure(client, *files):
    images = [pb.Image(data=data) for data in files]
    return client.stub.MeasureImages(pb.MeasureImagesRequest(images=images)).measurements


def test_the_worker_says_that_it_sees(client):
    assert pb.FEATURE_IMAGES in client.model.features
    assert (client.model.image_token_id, client.model.max_images) == (IMAGE_TOKEN_ID, 256)


@pytest.mark.parametrize("files", [[RED], [BLUE, RED]], ids=["one", "two"])
def test_greedy_equals_generate_and_resumes(client, asking, vision_reference, files):
    expected = vision_reference.generate(QUESTION, files)
    inputs = vision_reference.process(vision_reference.render(QUESTION, len(files)), files)
    growth = sum(each.num_tokens - 1 for each in measure(client, *files))
    whole = asking(*files, by_digest=True)

    results = client.run(whole, asking(*files, resumed_ids=expected[:1]))

    assert [result.tokens for result in results] == [expected, expected[1:]]
    length = inputs["input_ids"].numel()
    assert len(whole.prompt_ids) + growth == length
    assert [result.prefills[-1].prompt_tokens for result in results] == [length, length]
    assert [result.prefills[-1].processed_tokens for result in results] == [length, length + 1]


def test_two_images_of_one_size_get_their_own_answers_from_a_warm_cache(
    vision_worker, client, asking, vision_reference
):
    cold = client.tokens(asking(RED)) + client.tokens(asking(BLUE))
    traffic = image_traffic(vision_worker)
    warm = client.run(asking(RED, by_digest=True), asking(BLUE, by_digest=True))

    assert [result.tokens for result in warm] == cold
    assert all(result.prefills[0].cached_tokens >= 128 for result in warm)
    assert image_traffic(vision_worker) == traffic
    red, blue = (vision_reference.processor.decode(tokens).lower() for tokens in cold)
    assert "red" in red and "blue" in blue


def test_another_salt_shares_neither_an_image_nor_its_blocks(client, asking):
    [tokens] = client.tokens(asking(RED))
    [missing] = client.run(asking(RED, by_digest=True, cache_salt="other"))
    [sent] = client.run(asking(RED, cache_salt="other"))
    assert missing.finish.error.code == pb.ERROR_CODE_IMAGE_MISSING
    assert (sent.tokens, sent.prefills[0].cached_tokens) == (tokens, 0)


def test_odd_images_and_stray_placeholders_harm_no_request(client, asking, vision_reference):
    tiny = [save(Image.new("RGB", size, "green")) for size in [(1, 1), (22, 3)]]
    strays = [IMAGE_TOKEN_ID] * 3
    neighbour, damaged, *served = client.run(
        asking(RED, cache_salt="strays"),
        asking(RED[:-40]),
        asking(*tiny, question="What is this?", max_tokens=5, resumed_ids=strays),
        *(request([1, *strays * n], 2, ignore_eos=True) for n in (1, 200)),
    )
    assert neighbour.tokens == vision_reference.generate(QUESTION, [RED])
    assert "The image is damaged" in damaged.finish.error.message
    assert all(result.tokens and not result.finish.HasField("error") for result in served)


def test_an_image_works_after_requests_that_were_refused_or_cancelled(client, asking):
    green = picture("green", (200, 200))
    measure(client, green)
    too_long = asking(green)
    too_long.prompt_ids.extend([5] * (client.model.context_length - 10 - len(too_long.prompt_ids)))
    too_many_stops = asking(green, stop_token_ids=range(100, 228), max_tokens=1)  # for vLLM
    refused, _ = client.run(too_long, too_many_stops)
    assert refused.finish.error.code == pb.ERROR_CODE_CONTEXT_LENGTH_EXCEEDED
    client.cancel(*client.submit(asking(green)))

    first, *others = client.tokens(*[asking(green)] * 4)
    assert first and others == [first] * 3
