"""Images reach the worker from every route, once, or the client is told why not."""

import base64
import json
import socket
from urllib.parse import quote

import grpc
import pytest

from tests.support.chat_models import TOOLS
from tests.support.clients import (
    CHAT,
    COUNT_TOKENS,
    MESSAGES,
    RESPONSES,
    call,
    chat_body,
    get,
    grpc_address,
    worker_stub,
)
from tests.support.image_requests import (
    ANSWER,
    ROUTES,
    SEEING_MODEL,
    ask_chat,
    ask_realtime,
    block,
    chat_part,
    encoded,
    item_part,
    new_picture,
    screenshots,
    text_session,
    user,
)
from tests.support.processes import wait_until
from tests.support.tenants import as_tenant
from tests.support.vision import image_traffic, images_shown
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import digest_image


def assert_shown(worker, *files):
    wait_until(lambda: list(map(digest_image, files)) in images_shown(worker), what="the images")


def about(*parts, **fields):
    return chat_body(messages=[user(chat_part, *parts)], **fields)


def at_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


def prompt_of(router, body):
    tokens = call(router, "/tokenize", body).json()["tokens"]
    return call(router, "/detokenize", {"tokens": tokens}).json()["prompt"]


@pytest.mark.parametrize("ask", ROUTES)
def test_images_arrive_in_order_and_their_tokens_count(stage, ask):
    small, large = new_picture((64, 64)), new_picture((320, 320))
    _, num_text_tokens = ask(stage.router, "replay", ["<image>"])
    answer = ask(stage.router, "replay", [large, "<image>", small, large])
    assert answer == (ANSWER, num_text_tokens + 100 + 4 + 100)
    assert_shown(stage.worker, large, small, large)


def test_counts_are_true_before_any_token(stage):
    parts = [new_picture((320, 320)), "Well?"]
    body = chat_body(messages=[user(block, *parts)], max_tokens=9)
    counted = call(stage.router, COUNT_TOKENS, body).json()["input_tokens"]
    tokenized = call(stage.router, "/tokenize", about(*parts)).json()
    start = call(stage.router, MESSAGES, body | {"stream": True}).events[0]["message"]
    _, used = ask_chat(stage.router, "replay", parts)
    assert counted == tokenized["count"] == len(tokenized["tokens"]) == used > 100
    assert start["usage"]["input_tokens"] == used


def test_the_models_route_says_that_it_sees(stage):
    [listed] = get(stage.router, "/v1/models").json()["data"]
    assert listed["input_modalities"] == ["text", "image"]
    assert get(stage.router, "/v1/models/replay").json() == listed


def test_an_image_in_a_tools_result_arrives_on_every_route_that_has_those(stage):
    files = [new_picture() for _ in range(3)]
    look = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "1", "output": [item_part(files[1])]}
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look"}]}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [block(files[2])]}
    bodies = {
        CHAT: {"messages": screenshots(files[:1])},
        RESPONSES: {"input": [user(item_part, "Look."), look, output]},
        MESSAGES: {"messages": [user(block, "Look."), use, user(block, result)]},
    }
    for file, (path, body) in zip(files, bodies.items(), strict=True):
        assert call(stage.router, path, {"model": "replay"} | body).status == 200
        assert_shown(stage.worker, file)


def test_a_stored_response_keeps_its_images_for_the_next(stage):
    first, second = new_picture(), new_picture()
    body = {"model": "replay", "input": [user(item_part, first)]}
    stored = call(stage.router, RESPONSES, body).json()
    body |= {"input": [user(item_part, second)], "previous_response_id": stored["id"]}
    assert call(stage.router, RESPONSES, body).status == 200
    assert_shown(stage.worker, first, second)


def test_a_worker_is_sent_each_image_of_a_history_once_by_any_router(stage, cluster):
    files, before = [new_picture() for _ in range(4)], image_traffic(stage.worker)
    routers = [stage.router, cluster.router([stage.worker])]
    for turn in range(1, 5):
        body = chat_body(messages=screenshots(files[:turn]), tools=TOOLS, n=2)
        assert call(routers[turn % 2], CHAT, body).status == 200
    assert image_traffic(stage.worker) == (before[0] + sum(map(len, files)), before[1] + 4)


def test_tenants_and_salts_share_nothing_of_an_image(stage):
    body, (_, before) = about(new_picture()), image_traffic(stage.worker)
    asking = [("alice", ""), ("alice", ""), ("bob", ""), ("bob", "salt")]
    for (tenant, salt), num_decoded in zip(asking, [1, 1, 2, 3], strict=True):
        salted = body | {"cache_salt": salt}
        assert call(stage.keyed, "/tokenize", salted, as_tenant(tenant)).status == 200
        assert image_traffic(stage.worker)[1] == before + num_decoded


@pytest.mark.parametrize(
    "write",
    [
        lambda file: "data:image/png;base64," + base64.encodebytes(file).decode(),
        lambda file: "data:image/png;base64," + encoded(file).rstrip("="),
        lambda file: "data:image/png;base64," + base64.urlsafe_b64encode(file).decode(),
        lambda file: "data:image/png;base64," + quote(encoded(file), safe=""),
        lambda file: " DATA:image/jpeg;charset=utf-8;BASE64," + encoded(file) + "\r\n",
        lambda file: "data:;base64," + encoded(file),
    ],
)
def test_ordinary_variations_of_a_data_url_give_the_same_image(stage, write):
    file = new_picture() + b"\xfb\xff\xfe" * 3
    for image_url in {"url": write(file), "detail": "low"}, write(file):
        part = {"type": "image_url", "image_url": image_url}
        assert call(stage.router, CHAT, about(part)).status == 200
    assert_shown(stage.worker, file)


def test_a_link_or_a_file_id_is_refused_and_nothing_is_fetched(stage):
    with socket.create_server(("127.0.0.1", 0)) as site:
        url = f"http://127.0.0.1:{site.getsockname()[1]}/cat.png"
        for path, part, cause in [
            (CHAT, at_url(url), "url"),
            (CHAT, at_url("file:///cat.png"), "url"),
            (RESPONSES, {"type": "input_image", "image_url": url}, "url"),
            (RESPONSES, {"type": "input_image", "file_id": "file-1"}, "file_id"),
            (MESSAGES, {"type": "image", "source": {"type": "url", "url": url}}, "url"),
            (MESSAGES, {"type": "image", "source": {"type": "file", "file_id": "f"}}, "file_id"),
        ]:
            key = "input" if path == RESPONSES else "messages"
            reply = call(stage.router, path, {"model": "replay", key: [user(block, part)]})
            assert reply.status == 400
            assert cause in reply.error["message"] and "fetches no link" in reply.error["message"]
        site.setblocking(False)
        with pytest.raises(BlockingIOError):
            site.accept()


BAD_IMAGES = [
    (b"plain text", "not a PNG, JPEG, WebP or GIF"),
    (new_picture()[:150], "damaged"),
    (new_picture((4000, 2)), "4000 by 2"),
    (at_url("data:image/png;base64,#é#"), "not valid base64"),
    (at_url("data:image/png;base64,"), "holds no image"),
    (at_url("cat.png"), "not a data URL"),
]


@pytest.mark.parametrize(("part", "cause"), BAD_IMAGES, ids=[cause for _, cause in BAD_IMAGES])
def test_a_bad_image_is_a_400_before_the_headers_but_a_note_in_a_result(stage, part, cause):
    reply = call(stage.router, CHAT, about(part, stream=True))
    assert (reply.status, reply.error["param"]) == (400, "messages")
    assert cause in reply.error["message"]

    body = chat_body(messages=screenshots([part, good := new_picture()]))
    assert call(stage.router, CHAT, body).status == 200
    assert_shown(stage.worker, good)
    assert cause in prompt_of(stage.router, body).partition("[An image was left out. ")[2]


@pytest.mark.parametrize(
    ("files", "cause"),
    [([new_picture((1600, 1600))] * 4, "context length is 8192"), ([b"a"] * 31, "limit is 30")],
)
def test_images_that_do_not_fit_are_refused_as_a_long_prompt_is(stage, files, cause):
    reply = call(stage.router, CHAT, about(*files, stream=True))
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    assert cause in reply.error["message"]


def test_a_body_may_have_32_mib(stage):
    files = [new_picture() + bytes(7_800_000) for _ in range(3)]
    assert len(json.dumps(about(*files))) > 29 << 20
    assert call(stage.router, CHAT, about(*files)).status == 200
    assert_shown(stage.worker, *files)


class TestRealtime:
    def test_an_event_may_be_large_for_its_image_alone(self, stage):
        file = new_picture() + bytes(3 << 20)
        assert ask_realtime(stage.router, "replay", [file])[0] == ANSWER
        assert_shown(stage.worker, file)
        with text_session(stage.router, "replay") as talk:
            talk.send("conversation.item.create", item=user(item_part, file, "x" * (1 << 20)))
            assert talk.expect("error")["error"]["code"] == "request_too_large"

    def test_an_item_shows_where_its_images_are_without_their_data(self, stage):
        with text_session(stage.router, "replay") as talk:
            talk.send("conversation.item.create", item=user(item_part, new_picture(), "Well?"))
            content = talk.expect("conversation.item.added")["item"]["content"]
        assert content == [{"type": "input_image"}, item_part("Well?")]

    def test_a_bad_image_is_refused_and_the_session_goes_on(self, stage):
        link = {"type": "input_image", "image_url": "file:///cat.png"}
        with text_session(stage.router, "replay") as talk:
            talk.send("conversation.item.create", item=user(item_part, link))
            assert "fetches no link" in talk.expect("error")["error"]["message"]
            talk.add({"type": "message"} | user(item_part, b"plain text"))
            refusal = talk.respond()[-1]["response"]["status_details"]["error"]
            assert "not a PNG" in refusal["message"]
            talk.add({"type": "message"} | user(item_part, good := new_picture()))
            assert talk.respond()[-1]["response"]["status"] == "completed"
        assert_shown(stage.worker, good)

    def test_the_oldest_images_make_room_for_new_ones(self, stage):
        files = [new_picture() for _ in range(32)]
        with text_session(stage.router, "replay") as talk:
            for file in files:
                talk.add({"type": "message"} | user(item_part, file))
            assert talk.respond()[-1]["response"]["status"] == "completed"
        assert_shown(stage.worker, *files[16:])


class TestTokenIdsOverGrpc:
    @pytest.fixture
    def stub(self, stage):
        with worker_stub(grpc_address(stage.router)) as stub:
            yield stub

    def generate(self, stub, *images, prompt="<image>Hi"):
        request = pb.GenerateRequest(prompt_ids=SEEING_MODEL.encode(prompt), images=images)
        return list(stub.Generate(request, timeout=60))

    def test_an_image_is_measured_and_then_named_by_its_digest(self, stage, stub):
        file = new_picture((96, 64))
        images = [{"data": file}, {"data": b"no image"}, {"digest": bytes(32)}]
        good, bad, unknown = stub.MeasureImages(pb.MeasureImagesRequest(images=images)).measurements
        assert (good.num_tokens, good.width, good.height) == (6, 96, 64)
        assert bad.error.code == pb.ERROR_CODE_INVALID_REQUEST
        assert unknown.error.code == pb.ERROR_CODE_IMAGE_MISSING
        assert self.generate(stub, {"digest": digest_image(file)})[0].prefill.prompt_tokens == 7

    def test_an_image_comes_with_its_request(self, stage, stub):
        file, (before, _) = new_picture(), image_traffic(stage.worker)
        images = {"data": file}, {"digest": digest_image(file)}
        assert self.generate(stub, *images, prompt="<image><image>")[-1].finish_reason
        assert_shown(stage.worker, file, file)
        assert image_traffic(stage.worker)[0] == before + len(file)

    def test_images_that_exceed_one_message_are_sent_ahead(self, stage, stub):
        files = [new_picture() + bytes(16_000_000) for _ in range(2)]
        with pytest.raises(grpc.RpcError) as refusal:
            self.generate(stub, *({"data": file} for file in files), prompt="<image><image>")
        assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED

        named = [{"digest": digest_image(file)} for file in files]
        stub.MeasureImages(pb.MeasureImagesRequest(images=[{"data": files[0]}]))
        stub.MeasureImages(pb.MeasureImagesRequest(images=[named[0], {"data": files[1]}]))
        assert self.generate(stub, *named, prompt="<image><image>")[-1].finish_reason
        assert_shown(stage.worker, *files)

    @pytest.mark.parametrize(
        ("image", "prompt", "status"),
        [
            ({"digest": bytes(32)}, "<image>", "FAILED_PRECONDITION"),
            ({"digest": bytes(32), "data": new_picture()}, "<image>", "INVALID_ARGUMENT"),
            ({"data": b"no image"}, "<image>", "INVALID_ARGUMENT"),
            ({"data": new_picture()}, "<image><image>", "INVALID_ARGUMENT"),
            ({"data": new_picture((3200, 3200))}, "<image>", "OUT_OF_RANGE"),
        ],
    )
    def test_a_refusal_has_a_workers_status(self, stub, image, prompt, status):
        with pytest.raises(grpc.RpcError) as refusal:
            self.generate(stub, image, prompt=prompt)
        assert refusal.value.code().name == status
