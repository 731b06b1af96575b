"""Keeps long streams and short requests going over HTTP, gRPC and Realtime, and never retries.

    python traffic.py HTTP_ADDRESS GRPC_ADDRESS REPLIES_FILE

It prints a line once every client has had output. When its input closes, it lets the running
requests end, and prints a report as JSON. It needs only what the router's image has.
"""

import asyncio
import json
import os
import sys
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import grpc

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.v1.worker_pb2_grpc import WorkerStub

MODEL = "chat"
NUM_CLIENTS = {"short": 2, "long": 4}  # for each protocol
TIMEOUT_S = 180


class ClosedBetweenResponses(Exception):
    """A draining router has asked a Realtime client to connect again."""


class Client:
    """Asks for one reply again and again. A subclass's `ask` gives what it got and what was due."""

    def __init__(self, http, stub, length, reply):
        self.http, self.stub, self.reply = http, stub, reply
        self.name = f"{type(self).__name__} {length}"
        self.has_started = asyncio.Event()

    async def run(self, stopping, report):
        while not stopping.is_set():
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    got, due = await self.ask()
                assert got == due, f"the reply was {got}"
                report["served"][self.name] += 1
            except ClosedBetweenResponses:
                report["sessions closed"] += 1
            except (Exception, asyncio.CancelledError) as error:  # gRPC raises the latter too
                report["failures"][f"{self.name}: {error!r}"[:400]] += 1
                self.has_started.set()
                await asyncio.sleep(0.1)


class Http(Client):
    async def ask(self):
        # Equal prompts would all go to one worker.
        messages = [{"role": "user", "content": uuid.uuid4().hex}]
        body = {"model": MODEL, "messages": messages, "seed": self.reply["seed"], "stream": True}
        text, finish_reason = "", None
        async with self.http.post("/v1/chat/completions", json=body) as response:
            assert response.status == 200, await response.text()
            async for line in response.content:
                if line.startswith(b"data: {"):
                    event = json.loads(line.removeprefix(b"data: "))
                    assert "error" not in event, event
                    (choice,) = event["choices"]
                    text += choice["delta"].get("content") or ""
                    finish_reason = choice["finish_reason"]
                    self.has_started.set()
        return (finish_reason, text), ("stop", self.reply["text"])


class Grpc(Client):
    async def ask(self):
        sampling = pb.Sampling(seed=self.reply["seed"])
        request = pb.GenerateRequest(model=MODEL, prompt_ids=uuid.uuid4().bytes, sampling=sampling)
        token_ids = []
        async for response in self.stub.Generate(request, metadata=tuple(_headers().items())):
            token_ids += response.token_ids
            self.has_started.set()
        return (response.finish_reason, token_ids), (pb.FINISH_REASON_STOP, self.reply["token_ids"])


class Realtime(Client):
    _socket = None

    async def ask(self):
        # Only a session whose response ended well is used again.
        socket, self._socket = self._socket, None
        socket = socket or await self.http.ws_connect("/v1/realtime", params={"model": MODEL})
        content = [{"type": "input_text", "text": uuid.uuid4().hex}]
        response = {
            "conversation": "none",
            "input": [{"type": "message", "role": "user", "content": content}],
            "output_modalities": ["text"],
            "seed": self.reply["seed"],
        }
        with suppress(ConnectionError):  # the close code tells why
            await socket.send_json({"type": "response.create", "response": response})

        text, has_begun = "", False
        async for message in socket:
            event = message.json()
            assert event["type"] != "error", event
            if event["type"] == "response.created":
                has_begun = True
            elif event["type"] == "response.output_text.delta":
                text += event["delta"]
                self.has_started.set()
            elif event["type"] == "response.done":
                self._socket = socket
                return (event["response"]["status"], text), ("completed", self.reply["text"])
        assert not has_begun, f"closed with {socket.close_code} in a response"
        assert socket.close_code == aiohttp.WSCloseCode.SERVICE_RESTART, socket.close_code
        raise ClosedBetweenResponses


def _headers():
    return {"authorization": f"Bearer {os.environ['TOKENWIRE_API_KEY']}"}


async def main(http_address, grpc_address, replies_file):
    replies = json.loads(Path(replies_file).read_text())
    report = {"served": Counter(), "sessions closed": 0, "failures": Counter()}
    stopping = asyncio.Event()
    async with (
        aiohttp.ClientSession(f"http://{http_address}", headers=_headers()) as http,
        grpc.aio.insecure_channel(grpc_address) as channel,
        asyncio.TaskGroup() as tasks,
    ):
        clients = [
            kind(http, WorkerStub(channel), length, replies[length])
            for kind in (Http, Grpc, Realtime)
            for length, count in NUM_CLIENTS.items()
            for _ in range(count)
        ]
        for client in clients:
            tasks.create_task(client.run(stopping, report))
        for client in clients:
            await client.has_started.wait()
        print("started", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        stopping.set()
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
