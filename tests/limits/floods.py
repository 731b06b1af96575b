"""Requests that end badly, or leave much behind, on each edge. Tests and the benchmark share them.

Each takes a router with the models `replay`, of a long context, and `short`, and a count. It gives
how many requests ended in each way. One emoji makes a text four times as large in memory.
"""

import asyncio
import json
import socket
from collections import Counter, deque
from contextlib import ExitStack, contextmanager, suppress

import grpc
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from tests.limits.support import WORD_ID
from tests.support.clients import (
    CHAT,
    TIMEOUT_S,
    call,
    chat_body,
    grpc_address,
    open_request,
    read_events,
)
from tests.support.realtime import message, realtime_url, talking
from tokenwire_protos.v1 import worker_pb2 as pb

GENERATE = "/tokenwire.v1.Worker/Generate"
TEXT = {"output_modalities": ["text"]}


def wide_text(num_bytes):
    return "😀" + " word" * (num_bytes // 5)


def wide_chat(num_bytes, **fields):
    return chat_body(messages=[{"role": "user", "content": wide_text(num_bytes)}], **fields)


def agent_turn(router, headers=None):
    """The status of an ordinary request of 100 kB."""
    return call(router, CHAT, wide_chat(100_000, max_tokens=1), headers).status


def generate_at_once(router, data, count, metadata=()):
    """Sends one encoded request that many times together, over a few connections."""

    async def generate(channel):
        responses = channel.unary_stream(GENERATE)(data, timeout=300, metadata=metadata)
        with suppress(grpc.RpcError):
            async for _ in responses:
                pass
        return (await responses.code()).name

    async def generate_all():
        options = [("grpc.use_local_subchannel_pool", 1)]
        channels = [grpc.aio.insecure_channel(grpc_address(router), options) for _ in range(4)]
        try:
            return Counter(await asyncio.gather(*(generate(channels[n % 4]) for n in range(count))))
        finally:
            await asyncio.gather(*(channel.close() for channel in channels))

    return asyncio.run(generate_all())


def encoded_request(model, num_tokens, field="prompt_ids"):
    """A request with that many more tokens in `field`, of two bytes each. Protobuf merges lists."""
    thousands, rest = divmod(num_tokens, 1000)
    head = pb.GenerateRequest(model=model, prompt_ids=[WORD_ID], max_tokens=1)
    parts = [pb.GenerateRequest(**{field: [WORD_ID] * n}).SerializeToString() for n in (1000, rest)]
    return head.SerializeToString() + parts[0] * thousands + parts[1]


# One at a time.


def refused_responses(router, count, num_bytes=800_000):
    response = TEXT | {"input": [message(wide_text(num_bytes))]}
    with talking(router, "short") as talk:
        endings = (talk.respond(**response)[-1]["response"] for _ in range(count))
        return Counter(ending["status_details"]["error"]["code"] for ending in endings)


def barge_ins(router, count, num_bytes=350_000):
    response = TEXT | {"input": [message(wide_text(num_bytes))]}
    endings = Counter()
    with talking(router, "replay") as talk:
        for _ in range(count):
            talk.send("response.create", response=response)
            talk.until("response.output_text.delta")
            talk.send("response.cancel")
            endings[talk.until("response.done")[-1]["response"]["status"]] += 1
    return endings


def refused_grpc_prompts(router, count, num_bytes=600_000):
    data, endings = encoded_request("short", num_bytes // 2), Counter()
    with grpc.insecure_channel(grpc_address(router)) as channel:
        for _ in range(count):
            responses = channel.unary_stream(GENERATE)(data, timeout=TIMEOUT_S)
            with suppress(grpc.RpcError):
                list(responses)
            endings[responses.code().name] += 1
    return endings


def cancelled_chats(router, count, num_bytes=400_000):
    body = json.dumps(wide_chat(num_bytes, n=2, stream=True)).encode()
    for _ in range(count):
        with open_request(router, CHAT, body) as connection:
            next(event for event in read_events(connection.getresponse()) if "word" in str(event))
    return Counter(cancelled=count)


# Many at once. These stay for the length of a `with` block.


class PlainSession(ExitStack):
    """A Realtime session with no thread, which reads only when asked. Leaving it hangs up."""

    def __init__(self, router, headers=None, receive_buffer=None):
        super().__init__()
        url = parse_uri(realtime_url(router, "replay"))
        self._socket = self.enter_context(socket.socket())
        self._socket.settimeout(TIMEOUT_S)
        if receive_buffer:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self._socket.connect((url.host, url.port))
        self._protocol, self._frames = ClientProtocol(url, max_size=None), deque()
        handshake = self._protocol.connect()
        handshake.headers.update(headers or {})
        self._protocol.send_request(handshake)
        self._socket.sendall(b"".join(self._protocol.data_to_send()))
        assert self.receive()["type"] == "session.created"

    def send(self, event):
        self._socket.sendall(Frame(Opcode.TEXT, event.encode()).serialize(mask=True))

    def receive(self):
        while not self._frames:
            data = self._socket.recv(1 << 20)
            assert data, "the session was closed"
            self._protocol.receive_data(data)
            frames = (e for e in self._protocol.events_received() if isinstance(e, Frame))
            self._frames += [frame for frame in frames if frame.opcode is Opcode.TEXT]
        return json.loads(self._frames.popleft().data)

    def add_item(self, event):
        """Gives "kept", or the code of the refusal."""
        self.send(event)
        while (answer := self.receive())["type"] != "conversation.item.done":
            if answer["type"] == "error":
                return answer["error"]["code"]
        return "kept"


def item_event(num_bytes, **fields):
    item = message(wide_text(num_bytes), **fields)
    return json.dumps({"type": "conversation.item.create", "item": item})


@contextmanager
def idle_sessions(router, count, headers=None):
    """Each is filled to its limit of 2 MiB, or until it is refused."""
    event, endings = item_event(690_000), Counter()
    with ExitStack() as stack:
        sessions = [stack.enter_context(PlainSession(router, headers)) for _ in range(count)]
        for session in sessions:
            answers = (session.add_item(event) for _ in range(3))
            endings[next((answer for answer in answers if answer != "kept"), "kept")] += 1
        yield endings, sessions


@contextmanager
def deaf_sessions(router, count, headers=None):
    """Each asks for 6 MB of events and reads none. The kernel's buffers take some of that."""
    event = item_event(60_000, id="a").replace("\\ud83d\\ude00", "")
    retrieve = json.dumps({"type": "conversation.item.retrieve", "item_id": "a"})
    with ExitStack() as stack:
        for _ in range(count):
            session = stack.enter_context(PlainSession(router, headers, receive_buffer=4096))
            with suppress(ConnectionError):
                for data in [event, *[retrieve] * 100]:
                    session.send(data)
        yield Counter(sessions=count)
