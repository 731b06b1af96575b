"""`make bench-routes`: the router's CPU time on each route, beside a baseline with the same work.

A route is timed on a small and a large input. Its growth is the cost of the large one over that of
ten inputs of a tenth the size, so more than 1 means that cost grows faster than the input. Replay
workers stand in for the models, and the codec's own process is not counted.
"""

import argparse
import io
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import av
import numpy as np

from benchmarks.router.contenders import Contender
from benchmarks.router.passages import asking_for, passage
from tests.support.audio import to_wav
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    COUNT_TOKENS,
    HELLO,
    MESSAGES,
    RESPONSES,
    TIMEOUT_S,
    call,
    grpc_address,
    worker_stub,
)
from tests.support.microphone import append, listen, listen_with, listening_worker, spoken_turn
from tests.support.processes import Cluster
from tests.support.realtime import (
    MODEL,
    joined_audio,
    message,
    speak_requests,
    speech_stub,
    talking,
)
from tests.support.recordings import RATE, upload
from tests.support.replies import END_OF_TURN
from tests.support.speech import (
    SPEECH,
    add_reference_voice,
    replay_speech_worker,
    utterance,
    waveform,
)
from tests.support.text import byte_level_tokenizer
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.audio.encoder import AudioEncoder
from tokenwire_router.audio.formats import FORMATS
from tokenwire_router.listening.vad import VoiceDetector

NUM_TOP = 5
NUM_CLIENTS = 32
SENTENCE = "Shall we walk to the old harbour? "
SENTENCE_S = 3.2
SCORED = {"temperature": 0}  # picks the reply that has logprobs


@dataclass
class Row:
    """A route and its baseline. Each does the work of a given size, and gives its CPU time."""

    name: str
    cost_s: Callable[[int], float]
    baseline_name: str
    baseline_s: Callable[[int], float]


def own_cpu_s(work, *arguments):
    started_at = time.thread_time()
    work(*arguments)
    return time.thread_time() - started_at


class Routes:
    """Builds the rows for one router."""

    def __init__(self, router):
        self.router = router
        self._cpu_s = Contender(0, router.process.pid).cpu_s

    def timed(self, send, num_clients=1):
        """Turns a client into a function that gives the router's CPU time for one request."""

        def cost_s(size):
            before_s = self._cpu_s()
            with ThreadPoolExecutor(num_clients) as clients:
                list(clients.map(send, [size] * num_clients))
            return (self._cpu_s() - before_s) / num_clients

        return cost_s

    def post(self, path, **body):
        reply = call(self.router, path, body)
        assert reply.status == 200 and b'"error":{' not in reply.body, reply.body[-500:]
        return reply

    def replies(self, model, num_clients):
        """Sizes are tokens of the reply."""

        def ask(path, limit="max_tokens", **fields):
            def send(size):
                reply = self.post(path, model=model, **{limit: size}, **fields)
                assert b'_tokens":%d' % size in reply.body

            return send

        def generate(size):
            request = pb.GenerateRequest(model=model, prompt_ids=[100], max_tokens=size)
            responses = stub.Generate(request, timeout=TIMEOUT_S)
            assert sum(len(response.token_ids) for response in responses) == size

        def converse(size):
            with talking(self.router, model) as talk:
                talk.add(message("Hello"))
                response = {"output_modalities": ["text"], "max_output_tokens": size}
                talk.send("response.create", response=response)
                while '"response.done"' not in (event := talk.socket.recv(TIMEOUT_S)):
                    assert '"type":"error"' not in event, event
            assert json.loads(event)["response"]["usage"]["output_tokens"] == size

        chat = partial(ask, CHAT, messages=HELLO)
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        scored = {"logprobs": True, "top_logprobs": NUM_TOP, **SCORED}
        clients = {
            "Whole chat": chat(),
            "Whole Responses": ask(RESPONSES, "max_output_tokens", input="Hello"),
            "Whole Messages": ask(MESSAGES, messages=HELLO),
            "Whole completion": ask(COMPLETIONS, prompt="Hello"),
            "Streamed completion": ask(COMPLETIONS, prompt="Hello", **streamed),
            "Whole chat, logprobs": chat(**scored),
            "Streamed chat, logprobs": chat(**scored, **streamed),
            "Whole completion, logprobs": ask(
                COMPLETIONS, prompt="Hello", logprobs=NUM_TOP, **SCORED
            ),
            "gRPC Generate": generate,
            "Realtime text, in a new session": converse,
        }
        baseline_s = self.timed(chat(**streamed), num_clients)
        with worker_stub(grpc_address(self.router)) as stub:
            for name, send in clients.items():
                yield Row(name, self.timed(send, num_clients), "streamed chat", baseline_s)

    def structures(self, sizes):
        """Sizes are items of a JSON list, which the worker picks by the temperature."""
        fields = {"id": {"type": "integer"}, "note": {"type": "string"}}
        notes = {"notes": {"type": "array", "items": strict_object(fields)}}
        schema = strict_object(notes)

        def ask(is_call, expected, **fields):
            def send(size):
                chosen = asking_for(1 + 2 * sizes.index(size) + is_call)
                reply = self.post(CHAT, model="fast", messages=HELLO, **chosen, **fields)
                assert b'"finish_reason":"%s"' % expected in reply.body

            return self.timed(send)

        as_json = {"type": "json_schema", "json_schema": {"name": "notes", "schema": schema}}
        function = {"name": "save", "parameters": schema, "strict": True}
        tools = [{"type": "function", "function": function}]
        plain = "streamed chat", ask(False, b"stop", stream=True)
        yield Row("JSON schema", ask(False, b"stop", response_format=as_json, stream=True), *plain)
        yield Row("Strict tool", ask(True, b"tool_calls", tools=tools, stream=True), *plain)

    def prompts(self):
        """Sizes are tokens of a prompt that the router has not seen."""
        tokenizer, seeds = byte_level_tokenizer(), iter(range(10**6))

        def new_text(size):
            return f"{next(seeds)} {prose(size).texts['content']}"

        def count(size):
            messages = [{"role": "user", "content": new_text(size)}]
            reply = self.post(COUNT_TOKENS, model="fast", messages=messages)
            assert reply.json()["input_tokens"] > size

        def tokenize(size):
            assert self.post("/tokenize", prompt=new_text(size), model="fast").json()["tokens"]

        def detokenize(size):
            reply = self.post("/detokenize", tokens=prose(size).token_ids, model="fast")
            assert reply.json()["prompt"].strip() == prose(size).texts["content"]

        def score(size, **fields):
            fields |= {"prompt": prose(size).token_ids, "max_tokens": 1, **SCORED}
            return self.post(COMPLETIONS, model="fast", **fields).body

        def scoring(name, **fields):
            def baseline_s(size):
                return own_cpu_s(json.dumps, json.loads(score(size, **fields)))

            return Row(name, self.timed(partial(score, **fields)), "json.dumps", baseline_s)

        encoding = "tokenizers", lambda size: own_cpu_s(tokenizer.encode, new_text(size))
        decoding = "tokenizers", lambda size: own_cpu_s(tokenizer.decode, prose(size).token_ids)
        yield Row("count_tokens", self.timed(count), *encoding)
        yield Row("/tokenize", self.timed(tokenize), *encoding)
        yield Row("/detokenize", self.timed(detokenize), *decoding)
        yield scoring("Prompt scores, by echo", echo=True, logprobs=NUM_TOP)
        yield scoring("Prompt scores, by prompt_logprobs", prompt_logprobs=NUM_TOP)

    def speech(self):
        """Sizes are sentences."""
        voice = {"model": "spark", "voice": "reference"}

        def say(size, name):
            audio = self.post(SPEECH, input=SENTENCE * size, response_format=name, **voice).body
            assert len(audio) > size * SENTENCE_S * (2 * 24_000 if name == "pcm" else 1000) - 10

        def speak(size):
            requests = speak_requests(SENTENCE * size, format="pcm", **voice)
            assert joined_audio(stub.Speak(iter(requests), timeout=TIMEOUT_S))

        def converse(size):
            with talking(self.router, "fast") as talk:
                talk.update(audio={"output": {"voice": "reference"}})
                talk.add(message("Hello"))
                events = talk.respond(
                    seed=1, max_output_tokens=size * len(MODEL.encode(SENTENCE.strip()))
                )
            assert any(event["type"] == "response.output_audio.delta" for event in events)

        def encode(size, name):
            encoder = AudioEncoder(FORMATS[name], RATE, FORMATS[name].default_rate)
            for chunk in np.split(waveform(160), 4) * size:
                encoder.feed(chunk.astype(np.float32))
            encoder.finish()

        for name in FORMATS:
            encoding_s = partial(own_cpu_s, partial(encode, name=name))
            yield Row(f"Speech, {name}", self.timed(partial(say, name=name)), "encoder", encoding_s)
        over_http = "speech, pcm", self.timed(partial(say, name="pcm"))
        with speech_stub(self.router) as stub:
            yield Row("gRPC Speak", self.timed(speak), *over_http)
        yield Row("Realtime audio out", self.timed(converse), *over_http)

    def listening(self):
        """Sizes are spoken turns of 2.5 s."""

        def transcribe(size, name):
            reply = upload(self.router, recording(size, name), model="whisper", language="en")
            assert reply.json()["text"], reply.text

        def detect(size, name):
            with av.open(io.BytesIO(recording(size, name))) as file:
                for _ in file.decode():
                    pass
            VoiceDetector().feed(np.frombuffer(spoken_turn(rate=RATE) * size, np.int16))

        def converse(size):
            with talking(self.router, "fast") as talk:
                turns = {"type": "server_vad", "create_response": False}
                listen_with(talk, transcription={"model": "whisper"}, turn_detection=turns)
                for _ in range(size):
                    append(talk, spoken_turn())
                    talk.until("conversation.item.input_audio_transcription.completed")

        def over_grpc(size):
            audio = spoken_turn(rate=RATE) * size
            pieces = (audio[start : start + 3200] for start in range(0, len(audio), 3200))
            assert len(listen(stub, *pieces, model="whisper", sample_rate=RATE)) >= size

        def bare(name):
            return "decoder and detector", partial(own_cpu_s, partial(detect, name=name))

        for name in ("wav", "mp3"):
            cost_s = self.timed(partial(transcribe, name=name))
            yield Row(f"Transcription, {name}", cost_s, *bare(name))
        yield Row("Realtime audio in", self.timed(converse), *bare("wav"))
        with speech_stub(self.router) as stub:
            yield Row("gRPC Listen", self.timed(over_grpc), *bare("wav"))


def strict_object(properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


@cache
def prose(num_tokens):
    return passage(0, num_tokens)


@cache
def recording(num_turns, name):
    samples = np.frombuffer(spoken_turn(rate=RATE) * num_turns, np.int16) / np.float32(32768)
    if name == "wav":
        return to_wav(samples)
    encoder = AudioEncoder(FORMATS[name], RATE, RATE)
    return encoder.header + encoder.feed(samples) + encoder.finish()


def start_router(cluster, max_tokens, list_sizes):
    """The model `fast` gives 20 tokens a step, and `paced` one every 20 ms."""
    folder = MODEL.write(cluster.folder / "hermes")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 17}))

    scores = {"logprob": -0.1, "top_logprobs": {2000 + n: -0.1 - n for n in range(NUM_TOP)}}
    replies = []
    for size in list_sizes:
        notes = {"notes": [{"id": n, "note": SENTENCE} for n in range(size)]}
        for text in json.dumps(notes), MODEL.write_call("save", notes):
            temperature = [asking_for(1 + len(replies))["temperature"]] * 2
            sequence = [*MODEL.encode(text), END_OF_TURN]
            replies.append({"sequence": sequence, "temperature": temperature})
    sequences = [prose(max_tokens + 1).token_ids, MODEL.encode(SENTENCE * 100)]
    replies.append({"sequence": sequences[0], "temperature": [0, 0], **scores})
    features = ["FEATURE_GRAMMAR", "FEATURE_LOGPROBS", "FEATURE_PROMPT_LOGPROBS"]
    text_worker = partial(
        cluster.replay_worker, sequences, model=folder, replies=replies, features=features
    )
    quickly = {"step_s": 0.001, "tokens_per_step": 20}
    workers = [
        text_worker(name="fast", **quickly),
        text_worker(name="paced"),
        replay_speech_worker(cluster, [utterance()], **quickly),
        listening_worker(cluster, **quickly),
    ]
    return add_reference_voice(cluster.router(workers, "--grpc-port", 0))


def print_table(title, rows, sizes, num_runs, only):
    print(f"\n| {title} | ms for {sizes[0]:,} | For {sizes[-1]:,} | Growth | Baseline | Ratios |")
    print("|---" * 6 + "|")
    for row in rows:
        if only.lower() not in row.name.lower():
            continue
        costs_s = (row.cost_s, row.baseline_s)
        runs = [[[cost_s(size) for size in sizes] for cost_s in costs_s] for _ in range(num_runs)]
        ours, baseline = np.min(runs, axis=0)  # the first run also warms up
        each_s = (ours / sizes)[-2:]
        growth = each_s[-1] / each_s[0]
        figures = f"{1000 * ours[0]:.1f} | {1000 * ours[-1]:.1f} | {growth:.2f}"
        ratios = f"{ours[0] / baseline[0]:.2f}, {ours[-1] / baseline[-1]:.2f}"
        print(f"| {row.name} | {figures} | {row.baseline_name} | {ratios} |", flush=True)


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--quick", action="store_true", help="tiny inputs, to check that it works")
    flags.add_argument("--only", default="", help="the rows whose names contain this")
    asked = flags.parse_args()
    tokens, paced, items, sentences, turns = (
        [(20,), (2,), (1,), (1,), (1,)]
        if asked.quick
        else [(20, 1000, 10_000), (5, 50), (1, 50, 500), (1, 10), (1, 6, 60)]
    )
    show = partial(print_table, num_runs=1 if asked.quick else 3, only=asked.only)
    with Cluster() as cluster:
        routes = Routes(start_router(cluster, max(*tokens, *paced), items))
        show("Tokens out, to one client", routes.replies("fast", 1), tokens)
        title = f"Tokens out, 50 a second to each of {NUM_CLIENTS}"
        show(title, routes.replies("paced", NUM_CLIENTS), paced)
        show("Items of JSON", routes.structures(items), items)
        show("Tokens in", routes.prompts(), tokens)
        show(f"Sentences of {SENTENCE_S} s", routes.speech(), sentences)
        show("Turns of 2.5 s", routes.listening(), turns)


if __name__ == "__main__":
    main()
