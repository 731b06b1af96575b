import gzip
import json
import resource
import zlib
from contextlib import ExitStack

import pytest

from tests.limits.support import completion, connect, read_reply, send_head
from tests.support.clients import CHAT, COMPLETIONS, call, get, raw_request
from tests.support.processes import Router, program, wait_until

BODY = json.dumps(completion()).encode()


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("x-gzip", gzip.compress(BODY)),
        ("GZIP", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
        ("deflate", zlib.compress(BODY)),
        ("UTF-8", BODY),
    ],
    ids=["x-gzip", "two members", "deflate", "no compression"],
)
def test_a_compressed_body_is_read(router, encoding, data):
    assert call(router, COMPLETIONS, data, {"Content-Encoding": encoding}).status == 200


@pytest.mark.parametrize(
    ("encoding", "data", "words"),
    [
        ("deflate", zlib.compress(BODY)[:-9], "not valid deflate: it is cut short"),
        ("gzip", gzip.compress(BODY)[:-9], "not valid gzip"),
        ("deflate", zlib.compress(BODY, wbits=-15), "not valid deflate"),
        ("br", b"?", "Send gzip, deflate"),
        ("zstd", b"?", "Send gzip, deflate"),
        ("gzip, gzip", gzip.compress(gzip.compress(BODY)), "Send gzip, deflate"),
    ],
    ids=["cut deflate", "cut gzip", "raw deflate", "br", "zstd", "twice"],
)
def test_a_body_that_cannot_be_decompressed_is_refused_with_the_cause(
    router, encoding, data, words
):
    reply = call(router, COMPLETIONS, data, {"Content-Encoding": encoding})
    assert reply.status == 400 and words in reply.error["message"]


@pytest.mark.parametrize("name", ["Cookie", "Authorization"])
def test_a_long_header_passes_and_a_longer_one_is_refused_without_being_quoted(router, name):
    assert call(router, COMPLETIONS, BODY, {name: "secret" * 5400}).status == 200
    reply = call(router, COMPLETIONS, BODY, {name: "secret" * 5500})
    assert reply.status == 400 and "limit of 32 KiB" in reply.error["message"]
    router.find_in_log("malformed request.*limit of 32 KiB")
    assert b"secret" not in reply.body and "secret" not in router.log


@pytest.mark.parametrize(
    ("headers", "words"),
    [([f"X-{n}: a" for n in range(130)], "limit of 128 headers"), (["no colon"], "not valid HTTP")],
    ids=["too many", "malformed"],
)
def test_bad_headers_get_the_usual_error_shape(router, headers, words):
    with send_head(connect(router), *headers) as connection:
        assert words in read_reply(connection).error["message"]


def test_a_wrong_method_is_told_the_right_ones(router):
    assert get(router, CHAT).headers["Allow"] == "POST"
    assert call(router, "/v1/audio/voices", method="PUT").headers["Allow"] == "GET,HEAD,POST"


def test_a_body_is_asked_for_only_if_it_will_be_read(router):
    expect = "Expect: 100-continue"
    with send_head(connect(router), expect, f"Content-Length: {10**9}") as connection:
        head = connection.recv(4096)
        assert head.startswith(b"HTTP/1.1 413") and b"Connection: close" in head
    with send_head(connect(router), expect, f"Content-Length: {len(BODY)}") as connection:
        assert connection.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_reply(connection).status == 200


@pytest.mark.slow
def test_the_limit_on_files_is_raised_and_at_the_hard_one_idle_connections_give_way(
    cluster, worker
):
    limited = ["sh", "-c", 'ulimit -Sn 64 && ulimit -Hn 256 && exec "$@"', "sh"]
    command = [*limited, program("tokenwire-router"), "--port", 0, "--worker", worker.address]
    router = cluster.start(command, Router).wait_ready()
    assert resource.prlimit(router.process.pid, resource.RLIMIT_NOFILE) == (256, 256)

    with ExitStack() as stack:
        streaming = completion(stream=True, max_tokens=3000)
        stream = stack.enter_context(raw_request(router, COMPLETIONS, streaming))
        idle = [stack.enter_context(connect(router)) for _ in range(400)]
        assert call(router, COMPLETIONS, BODY).status == 200
        assert idle[0].recv(1) == b"" and b"[DONE]" in read_reply(stream).body
        router.find_in_log("At the limit of 224 connections")

    with ExitStack() as stack:
        wait_until(lambda: router.status("/health") == 200)
        for _ in range(224):
            busy = send_head(connect(router), "Expect: 100-continue", "Content-Length: 9")
            assert stack.enter_context(busy).recv(12) == b"HTTP/1.1 100"
        reply = call(router, COMPLETIONS, BODY)
        assert reply.status == 429 and "limit of 224 connections" in reply.error["message"]
        assert router.status("/health") == 200
