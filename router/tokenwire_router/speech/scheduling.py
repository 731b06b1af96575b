"""Decides which streams the codec decodes next, and how much of each.

As many live listeners get priority as the codec has lately been fast enough for, in the order that
they began. The other listeners, and requests for a whole file, are decoded in the background. They
share the time that is left, and get a batch now and then even if there is none.
"""

import math
from collections.abc import Collection, Iterable

from tokenwire_router.codec_layers.spec import CodecSpec
from tokenwire_router.speech.codec_stream import CodecStream

Batch = list[tuple[CodecStream, int]]

MAX_WAIT_S = 5  # for priority, after which a new listener starts in the background
BACKGROUND_INTERVAL_S = 2  # the longest time between two background batches
_MAX_LOAD_TO_ADMIT = 0.85  # a new listener gets priority if the codec is then at most this busy
_DECAY = 0.9  # of the moving average of the codec's speed, at each step


class Scheduler:
    """Plans the codec's batches, of at most `max_codes`.

    It does no I/O, and takes the time as an argument.
    """

    def __init__(self, spec: CodecSpec, max_codes: int, full_batch_s: float) -> None:
        self._spec = spec
        self._max_codes = max_codes
        self._recent_codes = float(max_codes)
        self._recent_busy_s = full_batch_s
        self._last_background_at = -math.inf

    @property
    def capacity(self) -> float:
        """How many seconds of audio the codec has lately made in a second of work."""
        return self._recent_codes / self._spec.codes_per_second / self._recent_busy_s

    def record_step(self, num_codes: int, busy_s: float) -> None:
        self._recent_codes = _DECAY * self._recent_codes + num_codes
        self._recent_busy_s = _DECAY * self._recent_busy_s + busy_s

    def plan(self, streams: Collection[CodecStream], now: float) -> Batch:
        """The next batch, as streams and how many codes to take from each."""
        priority, background = self._partition(streams, now)
        priority.sort(key=lambda stream: _deadline(stream, now))
        spare_codes = self._spare_codes(priority, now)
        pace = self.capacity / max(1, len(priority))
        chunks = ((s, self._live_chunk(s, now, pace, spare_codes)) for s in priority)
        batch = self._fill(chunks, self._max_codes)
        if not background:
            self._last_background_at = now
            return batch
        background_at = self._last_background_at + BACKGROUND_INTERVAL_S
        if batch and _deadline(batch[0][0], now) < background_at:
            return batch

        largest = self._spec.chunk_sizes[-1]
        if now < background_at and spare_codes < largest:
            return batch
        self._last_background_at = now
        background.sort(key=lambda stream: stream.waiting_since)
        return self._fill(((s, largest) for s in background), min(spare_codes, self._max_codes))

    def _partition(
        self, streams: Iterable[CodecStream], now: float
    ) -> tuple[list[CodecStream], list[CodecStream]]:
        """Gives the streams that have priority, and the background ones that can be decoded now."""
        priority: list[CodecStream] = []
        background = []
        load, capacity = 0.0, self.capacity
        for stream in sorted(streams, key=_start_order):
            playback = stream.playback
            is_new = playback.is_live and playback.started_at is None
            if playback.is_live and self._needs_priority(stream, now):
                load += playback.speed
                if not priority or load <= capacity * (_MAX_LOAD_TO_ADMIT if is_new else 1):
                    priority.append(stream)
                    continue
            waits_for_priority = is_new and now < stream.waiting_since + MAX_WAIT_S
            if not waits_for_priority and self._is_ready(stream, self._spec.chunk_sizes[-1]):
                background.append(stream)
        return priority, background

    def _needs_priority(self, stream: CodecStream, now: float) -> bool:
        """Whether priority would help a live stream.

        It would not if the client has stopped reading, or the buffer has run out for want of
        tokens.
        """
        if stream.playback.buffered_s(now):
            return not stream.is_backed_up
        is_new = stream.playback.started_at is None
        size = self._spec.first_chunk if is_new else self._spec.chunk_sizes[0]
        return self._is_ready(stream, size)

    def _live_chunk(self, stream: CodecStream, now: float, pace: float, limit: float) -> int:
        """Chooses the chunk size for a stream with priority.

        A larger chunk is cheaper per code, but must be done in half of the listener's buffer. Codes
        that have come are decoded at `pace` times real time. Those that have not may be written no
        faster than they are played.
        """
        playback, sizes = stream.playback, self._spec.chunk_sizes
        if playback.started_at is None:
            return self._spec.first_chunk
        most = math.inf if stream.is_complete else len(stream.codes)
        # Where it is too slow, gaps come anyway, and only larger chunks can make it fast enough.
        if pace >= playback.speed:
            half_buffer = playback.buffered_s(now) / 2 * self._spec.codes_per_second
            most = min(limit, max(half_buffer * playback.speed, min(half_buffer * pace, most)))
        return max((size for size in sizes if size <= most), default=sizes[0])

    def _spare_codes(self, priority: Iterable[CodecStream], now: float) -> float:
        """How many codes can be decoded in half the time until the next underrun."""
        buffered_s = min(
            filter(None, (s.playback.buffered_s(now) for s in priority)), default=math.inf
        )
        return buffered_s / 2 * self.capacity * self._spec.codes_per_second

    def _fill(self, chunks: Iterable[tuple[CodecStream, int]], room: float) -> Batch:
        """Makes a batch of the chunks that are ready, in order, up to `room` codes."""
        batch: Batch = []
        smallest = math.inf
        for stream, size in chunks:
            if not self._is_ready(stream, size):
                continue
            count = min(self._codes_needed(stream, size), len(stream.codes))
            # The last codes also release the audio that the look-ahead has held back.
            room -= count + self._spec.lookahead * stream.ends_within(count)
            # A batch comes back as a whole, so small, urgent chunks do not wait for large ones.
            if batch and (room < 0 or size >= 2 * smallest):
                break
            batch.append((stream, count))
            smallest = min(smallest, size)
        return batch

    def _is_ready(self, stream: CodecStream, size: int) -> bool:
        has_codes = stream.is_complete or len(stream.codes) >= self._codes_needed(stream, size)
        return has_codes and stream.wants_audio

    def _codes_needed(self, stream: CodecStream, size: int) -> int:
        """How many codes it takes to get the audio of `size` more."""
        return size + max(0, self._spec.lookahead - stream.num_taken)


def _deadline(stream: CodecStream, now: float) -> float:
    """When a stream's listener needs more audio."""
    return now if stream.playback.underrun_at is None else stream.playback.underrun_at


def _start_order(stream: CodecStream) -> tuple[float, float]:
    started_at = stream.playback.started_at
    return math.inf if started_at is None else started_at, stream.waiting_since
