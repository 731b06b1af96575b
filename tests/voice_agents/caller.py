"""A person on a call, for the agents beside this file, which run in environments of their own.

An agent's arguments are its kind, the router's base URL, and the recordings that the caller says.
It prints the conversation as its framework stored it.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

KIND, BASE_URL, *RECORDINGS = sys.argv[1:]
SOCKET_URL = BASE_URL.replace("http", "ws") + "/realtime"
KEY = "secret"
RATE = 24_000
FRAME_S = 0.02
_FRAME_BYTES = 2 * round(FRAME_S * RATE)


class Caller:
    """Speaks in real time, and again whenever `patience_s` of the reply have been played."""

    def __init__(self, patience_s):
        self._patience_s = patience_s
        self._played_s = 0

    async def microphone(self):
        """Yields 16-bit frames without end."""
        due = time.monotonic()
        for frame in self._frames():
            due += FRAME_S
            await asyncio.sleep(due - time.monotonic())
            yield frame.ljust(_FRAME_BYTES, b"\0")

    async def hear(self, num_samples):
        await asyncio.sleep(num_samples / RATE)
        self._played_s += num_samples / RATE

    def _frames(self):
        yield from [b""] * 25
        for path in RECORDINGS:
            pcm = Path(path).read_bytes()
            yield from (pcm[n : n + _FRAME_BYTES] for n in range(0, len(pcm), _FRAME_BYTES))
            self._played_s = 0
            while self._played_s < self._patience_s:
                yield b""
        while True:
            yield b""


def run(conversation):
    """Awaits a list of roles and texts, and prints it."""
    print(json.dumps(asyncio.run(asyncio.wait_for(conversation, 120))))
