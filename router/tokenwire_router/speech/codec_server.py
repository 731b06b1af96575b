"""The codec process: the only part of the router that imports torch.

It answers requests on standard input until that closes, which it does however the router ends.
"""

import os
import pkgutil
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import torch

from tokenwire_common.hub import fetch_checkpoint
from tokenwire_router.codec_layers.spec import CodecSpec
from tokenwire_router.codec_layers.streams import CodecBackend, DecoderStream
from tokenwire_router.speech import codec_messages as messages

# The audio in a batch. A CPU gains little from more, and first audio waits for the one in progress.
_CPU_BATCH_S = 1.6
_GPU_BATCH_S = 16


class CodecServer:
    """Answers the router's requests with one codec, and keeps the state of each open stream."""

    def __init__(self, spec: CodecSpec, device_name: str) -> None:
        device = _choose_device(device_name)
        started_at = time.monotonic()
        folder = fetch_checkpoint(spec.source, spec.files, revision=spec.revision)
        fetch_s = time.monotonic() - started_at

        num_codes = batch_codes(spec, device)
        load: type[CodecBackend] = pkgutil.resolve_name(spec.backend)
        try:
            self._backend = load(folder, device, spec.lookahead)
            batch_s = self._warm_up(num_codes, spec.chunk_sizes[0])
        except torch.OutOfMemoryError:
            raise ValueError(
                f"{device} has too little free memory for the codec and a full batch. "
                "Free some, or choose another device with --codec-device."
            ) from None
        self._streams: dict[int, DecoderStream] = {}
        self.loaded = messages.Loaded(
            str(folder), self._backend.fingerprint, _describe(device), num_codes, batch_s, fetch_s
        )

    def decode(self, request: messages.Decode) -> messages.Decoded:
        """Decodes one batch.

        An error here ends the process, since after a CUDA error only a new process can decode.
        """
        for stream_id in request.abandoned:
            self._streams.pop(stream_id, None)
        batch = []
        for chunk in request.batch:
            stream = self._streams.pop(chunk.stream_id, None)
            stream = stream or self._backend.stream(chunk.conditioning)
            if not chunk.is_last:
                self._streams[chunk.stream_id] = stream
            batch.append((stream, chunk.codes, chunk.is_last))
        return messages.Decoded(
            [samples.tobytes() for samples in self._backend.decoder.step(batch)]
        )

    def clone(self, request: messages.Clone) -> messages.Cloned | messages.Failed:
        try:
            return messages.Cloned(self._backend.clone(np.frombuffer(request.audio, np.float32)))
        except Exception:
            traceback.print_exc()
            return messages.Failed("the speaker encoder failed")

    def _warm_up(self, num_codes: int, chunk_size: int) -> float:
        """Times a full batch, which also shows that the weights are sound and fit in memory."""
        backend, started_at = self._backend, time.monotonic()
        streams = [
            backend.stream(backend.warm_up_conditioning) for _ in range(num_codes // chunk_size)
        ]
        backend.decoder.step([(stream, [0] * chunk_size, True) for stream in streams])
        return time.monotonic() - started_at


def batch_codes(spec: CodecSpec, device: torch.device) -> int:
    """The most codes that a batch may hold on this device."""
    return round(spec.codes_per_second * (_CPU_BATCH_S if device.type == "cpu" else _GPU_BATCH_S))


def _choose_device(name: str) -> torch.device:
    """The device that --codec-device names. "auto" is a GPU if torch can use one."""
    # `device_count` alone also counts a GPU whose driver is too old for this torch.
    num_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = torch.device(("cuda" if num_gpus else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= num_gpus:
        raise ValueError(
            f"--codec-device is {name}, but torch {torch.__version__} can use {num_gpus} GPUs."
        )
    return device


def _describe(device: torch.device) -> str:
    if device.type != "cuda":
        return str(device)
    # torch keeps what the warm-up took, so a worker on the same GPU cannot claim it later.
    reserved_mib = torch.cuda.memory_reserved(device) >> 20
    return f"{device} ({torch.cuda.get_device_name(device)}, {reserved_mib} MiB reserved)"


def answer(requests: Iterable[messages.Request]) -> Iterator[messages.Reply]:
    """Gives a reply for each request, and stops if the codec does not load."""
    for request in requests:
        match request:
            case messages.Load(spec, device):
                try:
                    server = CodecServer(spec, device)
                except Exception as error:
                    yield messages.Failed(" ".join(str(error).split()))
                    return
                yield server.loaded
            case messages.Decode():
                yield server.decode(request)
            case messages.Clone():
                yield server.clone(request)


def _read_requests(pipe: BinaryIO) -> Iterator[messages.Request]:
    while header := pipe.read(messages.LENGTH.size):
        yield messages.read_request(pipe.read(*messages.LENGTH.unpack(header)))


if __name__ == "__main__":
    # Whatever a library prints must not land among the replies.
    reply_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.nice(5)  # where cores are short, text streams and heartbeats come first
    with suppress(BrokenPipeError), reply_pipe:
        for reply in answer(_read_requests(sys.stdin.buffer)):
            reply_pipe.write(messages.pack(reply))
            reply_pipe.flush()
