"""How long Realtime and gRPC take to start speaking a sentence, and to stop at a cancel.

The engine's and the codec's parts of the first audio are timed apart in the same rounds, and the
rest is the router's. The codec is the small seeded one, so that its noise does not hide that rest.
"""

import argparse
import json
import random
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack, suppress

import torch
from websockets.sync.client import connect

from tests.support.clients import TIMEOUT_S, worker_stub
from tests.support.processes import Cluster
from tests.support.realtime import MODEL, add_voices, message, open_speak, realtime_url, speech_stub
from tests.support.replies import END_OF_TURN
from tests.support.spark import spark_checkpoint
from tests.support.speech import REFERENCE_VOICE, VECTORS, replay_speech_worker, utterance
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.bicodec.decoder import BiCodecBackend
from tokenwire_router.bicodec.spec import DEFAULT_LOOKAHEAD, bicodec_spec

SENTENCE = "The museum opens at nine on weekdays."
STEP_S = 0.01
NUM_FIRST_TOKENS = DEFAULT_LOOKAHEAD + bicodec_spec("", DEFAULT_LOOKAHEAD).first_chunk
AUDIO, DONE = "response.output_audio.delta", "response.done"
REST_S = 0.2  # in which the codec ends the step that a cancel found it in

now = time.perf_counter


class Bench:
    """Each way of speaking gives the seconds to: first audio, last audio, and an idle engine."""

    def __init__(self, cluster, clients):
        speaker = replay_speech_worker(cluster, [utterance()], step_s=STEP_S)
        reply, folder = [*MODEL.encode(SENTENCE), END_OF_TURN], MODEL.write(cluster.folder / "llm")
        writer = cluster.replay_worker([reply], model=folder, tokens_per_step=len(reply))
        router = add_voices(cluster.router([speaker, writer], "--grpc-port", 0))
        self._worker = clients.enter_context(worker_stub(speaker.address))
        self._speech = clients.enter_context(speech_stub(router))
        self._socket = clients.enter_context(
            connect(realtime_url(router), proxy=None, max_queue=None)
        )
        self._codec = BiCodecBackend(spark_checkpoint(), torch.device("cpu"), DEFAULT_LOOKAHEAD)
        self._dice = random.Random(1)

    def time_engine(self):
        request = pb.GenerateRequest(prompt_ids=[1], max_tokens=NUM_FIRST_TOKENS)
        started_at, num_tokens = now(), 0
        for response in self._worker.Generate(request, timeout=TIMEOUT_S):
            num_tokens += len(response.token_ids)
            if num_tokens == NUM_FIRST_TOKENS:
                return now() - started_at
        raise SystemExit("The engine gave too few tokens.")

    def time_codec(self):
        codes, started_at = VECTORS["semantic_ids"][:NUM_FIRST_TOKENS].tolist(), now()
        [samples] = self._codec.decoder.step([(self._codec.stream(REFERENCE_VOICE), codes, False)])
        assert len(samples)
        return now() - started_at

    def read_aloud(self):
        started_at = now()
        self._send("response.create", response={"model": "spark", "input": [message(SENTENCE)]})
        return self._listen_and_cancel(started_at)

    def converse(self):
        self._send("response.create", response={"input": [message("When does it open?")]})
        written_at = self._receive_until("response.output_audio_transcript.delta")[-1][1]
        return self._listen_and_cancel(written_at)

    def speak(self):
        """A cancelled call gives its client no more audio, whatever the router does."""
        with open_speak(self._speech) as (send, responses):
            send(SENTENCE[:-1])
            assert next(responses).HasField("info")
            started_at = now()
            send(SENTENCE[-1])
            send(None)
            assert next(responses).audio
            first_s = now() - started_at
            time.sleep(self._dice.uniform(0, 0.3))
            cancelled_at = now()
        return first_s, 0, self._wait_for_engine() - cancelled_at

    def _listen_and_cancel(self, started_at):
        first_s = self._receive_until(AUDIO)[-1][1] - started_at
        cancel_at = now() + self._dice.uniform(0, 0.3)
        with suppress(TimeoutError):
            while True:
                self._socket.recv(max(0, cancel_at - now()))
        cancelled_at = now()
        self._send("response.cancel")
        events = self._receive_until(DONE)
        assert events[-1][0]["response"]["status"] == "cancelled", events[-1]
        last_at = max((at for event, at in events if event["type"] == AUDIO), default=cancelled_at)
        return first_s, last_at - cancelled_at, self._wait_for_engine() - cancelled_at

    def _send(self, kind, **fields):
        self._socket.send(json.dumps({"type": kind, **fields}))

    def _receive_until(self, kind):
        events = []
        while True:
            event = json.loads(self._socket.recv(TIMEOUT_S))
            events.append((event, now()))
            if event["type"] == kind:
                return events
            assert event["type"] not in ("error", DONE), event

    def _wait_for_engine(self):
        while next(self._worker.Multiplex(iter([pb.Commands()]))).load.running:
            pass
        return now()


def measure(bench, num_rounds):
    ways = {
        "Realtime, reading aloud": bench.read_aloud,
        "Realtime, conversation": bench.converse,
        "gRPC": bench.speak,
    }
    samples = defaultdict(list)
    for _ in range(1 + num_rounds):
        for name, way in {"engine": bench.time_engine, "codec": bench.time_codec, **ways}.items():
            time.sleep(REST_S)
            samples[name].append(way())

    engine_s, codec_s = (statistics.median(samples[name][1:]) for name in ("engine", "codec"))
    print(f"Milliseconds, as medians of {num_rounds} rounds.")
    print(f"The engine's first {NUM_FIRST_TOKENS} tokens: {engine_s * 1e3:.1f}")
    print(f"The codec's first step: {codec_s * 1e3:.1f}")
    print(f"{'':24} first audio   router's part   cancel to last audio (worst)   to an idle engine")
    for name in ways:
        columns = list(zip(*samples[name][1:], strict=True))
        first, last, idle = (statistics.median(column) * 1e3 for column in columns)
        added, worst = first - (engine_s + codec_s) * 1e3, max(columns[1]) * 1e3
        print(f"{name:24} {first:11.1f} {added:15.1f} {last:22.1f} ({worst:5.1f}) {idle:19.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="check that it works, in two rounds")
    flags = parser.parse_args()
    with Cluster() as cluster, ExitStack() as clients:
        measure(Bench(cluster, clients), 2 if flags.quick else 30)


if __name__ == "__main__":
    main()
