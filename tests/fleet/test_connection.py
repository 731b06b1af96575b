"""The router's own gRPC client, against a real worker."""

import asyncio
import contextlib
import itertools
import random

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived
from hyperframe.frame import GoAwayFrame

from tests.support.processes import long_context_model, text_model_folder
from tokenwire_common.security import LinkSecurity
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.fleet.connection import Connection
from tokenwire_router.fleet.frames import CallFailed, frame_message

LONG = [40_000 + n % 9000 for n in range(2_000_000)]  # 6 MB, beyond either side's window
PART = 200_000  # so few that the worker cannot get too far ahead of a slow reader
DONE = {":status": "200", "grpc-status": "0"}
HEADERS = {":status": "200", "content-type": "application/grpc"}
MESSAGE = frame_message(pb.GenerateResponse(token_ids=[7, 8]).SerializeToString())


@pytest.fixture(scope="module")
def worker(module_cluster):
    model = long_context_model(module_cluster)
    parts = [LONG[start : start + PART] for start in range(0, len(LONG), PART)]
    return module_cluster.replay_worker(parts, model=model, step_s=0, tokens_per_step=50_000)


class Shredding(Connection):
    """Takes what arrives in pieces of any size, as a network may deliver it."""

    def data_received(self, data):
        sizes = random.Random(len(data))
        while data:
            size = sizes.choice([1, 2, 7, 100, 5000])
            super().data_received(data[:size])
            data = data[size:]


@pytest.fixture(params=[Connection, Shredding])
async def connection(request, worker):
    host, port = worker.address.split(":")
    connection = await request.param.open(host, int(port), host, LinkSecurity(), lambda: None)
    yield connection
    connection.close()


async def generate(connection, **fields):
    responses = []
    await connection.unary_stream("Generate", pb.GenerateRequest(**fields), responses.append)
    return [n for data in responses for n in pb.GenerateResponse.FromString(data).token_ids]


async def test_calls_in_turn_of_which_one_sends_more_than_a_window(connection):
    chunks = []
    await connection.unary_stream("GetTokenizer", pb.GetTokenizerRequest(), chunks.append)
    files = [pb.FileChunk.FromString(chunk) for chunk in chunks]
    tokenizer = b"".join(file.data for file in files if file.name == "tokenizer.json")

    assert tokenizer == (text_model_folder() / "tokenizer.json").read_bytes()
    assert await generate(connection, prompt_ids=[1]) == LONG[:PART]
    assert await generate(connection, prompt_ids=LONG, max_tokens=3) == LONG[:3]


async def test_one_call_may_bring_more_than_a_window(connection):
    """The router asks for each part only when it has the last, so nothing is left unread."""
    seeds, received = iter(range(len(LONG) // PART)), []
    due = [next(seeds)]

    def next_request():
        request = due and {"prompt_ids": [1], "sampling": {"seed": due.pop()}}
        return pb.Commands(submits=[{"request": request}]).SerializeToString() if request else None

    def on_step(data):
        step = pb.Step.FromString(data)
        received.extend(step.token_ids)
        if step.finishes:
            due.extend(itertools.islice(seeds, 1))
            connection.flush() if due else connection.close()

    with pytest.raises(CallFailed, match="the router closed"):
        await connection.stream_stream("Multiplex", next_request, on_step)
    assert received == LONG


async def test_a_worker_answers_any_number_of_probes(connection):
    for _ in range(20):
        answered = asyncio.Event()
        connection.probe(answered.set)
        await asyncio.wait_for(answered.wait(), 30)
    assert await generate(connection, prompt_ids=[1], max_tokens=1) == LONG[:1]


async def test_a_failed_call_gives_the_workers_words(connection):
    with pytest.raises(CallFailed, match="status 5: The model 'é' is not served"):
        await generate(connection, prompt_ids=[1], model="é")


async def test_a_server_that_is_no_worker_is_named_as_such():
    async def answer(reader, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        connection = await Connection.open(
            "127.0.0.1", port, "127.0.0.1", LinkSecurity(), lambda: None
        )
        with pytest.raises(CallFailed, match="does not speak gRPC"):
            await generate(connection)


@contextlib.asynccontextmanager
async def connection_to_proxy(fields, body=b"", trailers=None, notice=b"", on_goaway=lambda: None):
    """A proxy that answers with `notice`, a raw frame, and then `fields`, `body` and `trailers`."""

    async def answer(reader, writer):
        h2 = H2Connection(H2Configuration(client_side=False))
        h2.initiate_connection()
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                for event in h2.receive_data(data):
                    if isinstance(event, RequestReceived):
                        writer.write(h2.data_to_send() + notice)
                        h2.send_headers(event.stream_id, fields.items(), end_stream=not body)
                        if body:
                            h2.send_data(event.stream_id, body, end_stream=not trailers)
                        if trailers:
                            h2.send_headers(event.stream_id, trailers.items(), end_stream=True)
                writer.write(h2.data_to_send())

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        connection = await Connection.open("127.0.0.1", port, "proxy", LinkSecurity(), on_goaway)
        with contextlib.closing(connection):
            yield connection


@pytest.mark.parametrize(
    ("fields", "body", "cause"),
    [
        ({":status": "503", "content-type": "text/html"}, b"<html>", "HTTP status 503"),
        ({":status": "404"}, b"", "HTTP status 404"),
        ({":status": "200", "content-type": "text/html"}, b"<html>", "does not speak gRPC"),
        ({":status": "200", "content-type": "application/grpc"}, b"", "no status"),
        ({":status": "204", "grpc-status": "14", "grpc-message": "down"}, b"", "status 14: down"),
    ],
)
async def test_a_proxys_own_answer_is_named(fields, body, cause):
    async with connection_to_proxy(fields, body) as connection:
        with pytest.raises(CallFailed, match=cause):
            await generate(connection)


async def test_a_header_or_trailer_that_is_not_utf8_does_not_end_the_connection():
    latin1 = {"via": b"caf\xe9"}
    trailers = {"grpc-status": "0"} | latin1
    async with connection_to_proxy(HEADERS | latin1, MESSAGE, trailers) as connection:
        assert [await generate(connection) for _ in range(2)] == [[7, 8]] * 2


async def test_a_failure_whose_message_is_not_utf8_keeps_its_status():
    fields = HEADERS | {"grpc-status": "14", "grpc-message": b"ferm\xe9"}
    async with connection_to_proxy(fields) as connection:
        with pytest.raises(CallFailed, match="status 14: ferm"):
            await generate(connection)


@pytest.mark.parametrize("length", range(1, len(MESSAGE)))
@pytest.mark.parametrize(("status", "cause"), [("0", "middle of a message"), ("8", "status 8")])
async def test_a_call_that_ends_in_the_middle_of_a_message_fails(length, status, cause):
    body = MESSAGE + MESSAGE[:length]
    async with connection_to_proxy(HEADERS, body, {"grpc-status": status}) as connection:
        with pytest.raises(CallFailed, match=cause):
            await generate(connection)


async def test_after_a_goaway_the_call_goes_on_and_no_other_starts():
    notice, was_told = GoAwayFrame(last_stream_id=1).serialize(), asyncio.Event()
    async with connection_to_proxy(DONE, notice=notice, on_goaway=was_told.set) as connection:
        assert await generate(connection) == [] and was_told.is_set()
        with pytest.raises(CallFailed, match="GOAWAY"):
            await generate(connection)


@pytest.mark.parametrize(
    ("notice", "cause"),
    [
        (GoAwayFrame(last_stream_id=0), "GOAWAY$"),
        (GoAwayFrame(last_stream_id=1, error_code=11, additional_data=b"pings"), "11, 'pings'"),
    ],
)
async def test_a_goaway_ends_a_call_that_will_get_no_answer(notice, cause):
    async with connection_to_proxy(DONE, notice=notice.serialize()) as connection:
        with pytest.raises(CallFailed, match=cause):
            await generate(connection)
