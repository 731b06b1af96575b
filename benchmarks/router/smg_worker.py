"""The replay engine, behind the gRPC API that SMG calls. It runs in SMG's environment.

As "light" it frames HTTP/2 by hand, so that a whole step is one TCP write. That is SMG's best case:
behind a grpcio server it wakes more often, and the worker cannot hold the pace. Replies are far
smaller than SMG's flow-control windows, so those are not tracked.

As "grpcio" it runs on the same server as our worker, and answers at once.
That is for latency, which the worker's own server is part of.
"""

import asyncio
import json
import struct
import sys
from functools import partial
from pathlib import Path

import grpc
import hpack
from smg_grpc_proto.generated import vllm_engine_pb2 as pb

DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
PREFACE_BYTES = 24
LARGE_WINDOW = 1 << 30

SERVICE = "vllm.grpc.engine.VllmEngine"
MODEL_FOLDER, SCRIPT, SERVER = sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), sys.argv[3]
BY_TEMPERATURE = {each["temperature"][0]: each["sequence"] for each in SCRIPT.get("replies", ())}
UNARY_REPLIES = {
    "HealthCheck": pb.HealthCheckResponse(healthy=True),
    "GetServerInfo": pb.GetServerInfoResponse(server_type="vllm-grpc"),
    "GetLoads": pb.GetLoadsResponse(dp_rank_count=1, loads=[{}]),
    "Abort": pb.AbortResponse(),
    "GetModelInfo": pb.GetModelInfoResponse(
        model_path=MODEL_FOLDER,
        tokenizer_path=MODEL_FOLDER,
        served_model_name="replay",
        is_generation=True,
        max_context_length=2**21,
        vocab_size=49152,
        eos_token_ids=[2],
    ),
}


def frame(kind, flags, stream_id, payload=b""):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream_id) + payload


def headers(stream_id, fields, flags=0):
    block = hpack.Encoder().encode([(name, value, True) for name, value in fields.items()])
    return frame(HEADERS, END_HEADERS | flags, stream_id, block)


def message(stream_id, reply):
    data = reply.SerializeToString()
    return frame(DATA, 0, stream_id, struct.pack(">BI", 0, len(data)) + data)


def trailers(stream_id, status=0):
    return headers(stream_id, {"grpc-status": str(status)}, END_STREAM)


def replay(request):
    """Gives the responses of each step."""
    token_ids = BY_TEMPERATURE.get(request.sampling_params.temperature, SCRIPT["sequences"][0])
    counts = {"prompt_tokens": len(request.tokenized.input_ids)}
    for count, token_id in enumerate(token_ids, 1):
        counts["completion_tokens"] = count
        responses = [pb.GenerateResponse(chunk={"token_ids": [token_id], **counts})]
        if count == len(token_ids):
            responses.append(pb.GenerateResponse(complete={"finish_reason": "stop", **counts}))
        yield responses


def framed_steps(stream_id, request):
    for responses in replay(request):
        step = b"".join(message(stream_id, response) for response in responses)
        yield step + trailers(stream_id) if responses[-1].HasField("complete") else step


class Connection:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.decoder = hpack.Decoder()
        self.requests = {}
        self.playing = {}

    async def serve(self):
        await self.reader.readexactly(PREFACE_BYTES)
        self.writer.write(frame(SETTINGS, 0, 0, struct.pack(">HI", 4, LARGE_WINDOW)))
        self.writer.write(frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", LARGE_WINDOW)))
        clock = asyncio.create_task(self.step_forever())
        try:
            while True:
                head, flags, stream_id = struct.unpack(">IBI", await self.reader.readexactly(9))
                self.on_frame(
                    head & 255, flags, stream_id, await self.reader.readexactly(head >> 8)
                )
        except (asyncio.IncompleteReadError, ConnectionError):
            clock.cancel()

    def on_frame(self, kind, flags, stream_id, payload):
        if kind in (SETTINGS, PING) and not flags & ACK:
            self.writer.write(frame(kind, ACK, 0, payload if kind == PING else b""))
        elif kind == RST_STREAM:
            self.playing.pop(stream_id, None)
        elif kind == HEADERS:
            path = dict(self.decoder.decode(payload))[":path"]
            self.requests[stream_id] = (path.removeprefix(f"/{SERVICE}/"), bytearray())
        elif kind == DATA:
            self.requests[stream_id][1].extend(payload)
            if flags & END_STREAM:
                self.answer(stream_id, *self.requests.pop(stream_id))

    def answer(self, stream_id, method, body):
        reply = headers(stream_id, {":status": "200", "content-type": "application/grpc"})
        if method == "Generate":
            steps = framed_steps(stream_id, pb.GenerateRequest.FromString(bytes(body[5:])))
            self.playing[stream_id] = steps
            reply += next(steps)
        elif method in UNARY_REPLIES:
            reply += message(stream_id, UNARY_REPLIES[method]) + trailers(stream_id)
        else:
            reply += trailers(stream_id, status=12)
        self.writer.write(reply)

    async def step_forever(self):
        loop = asyncio.get_running_loop()
        due_at = loop.time()
        while True:
            due_at = max(due_at + SCRIPT["step_s"], loop.time())
            await asyncio.sleep(due_at - loop.time())
            steps = {stream_id: next(steps, b"") for stream_id, steps in self.playing.items()}
            self.playing = {n: self.playing[n] for n, step in steps.items() if step}
            self.writer.write(b"".join(steps.values()))


async def serve_light():
    server = await asyncio.start_server(lambda *ends: Connection(*ends).serve(), "127.0.0.1", 0)
    print(f"Listening on 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


async def serve_grpcio():
    async def generate(data, _context):
        for responses in replay(pb.GenerateRequest.FromString(data)):
            for response in responses:
                yield response.SerializeToString()

    async def answer(reply, _data, _context):
        return reply.SerializeToString()

    methods = {"Generate": grpc.unary_stream_rpc_method_handler(generate)}
    for name, reply in UNARY_REPLIES.items():
        methods[name] = grpc.unary_unary_rpc_method_handler(partial(answer, reply))
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"Listening on 127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


asyncio.run({"light": serve_light, "grpcio": serve_grpcio}[SERVER]())
