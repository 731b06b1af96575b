"""Decides which utterances the codec decodes next, and how much of each.

The codec has seats for as many live listeners as it has lately been fast enough for, and those who
began first keep them. The rest stand: requests for a whole file, and listeners who found no seat.
They share the time that the seated leave, and get a turn now and then even if there is none.
"""

import math
from collections.abc import Collection, Iterable

from tokenwire_router.codec_layers.spec import CodecSpec
from tokenwire_router.speech.utterance import Utterance

Batch = list[tuple[Utterance, int]]

MAX_WAIT_S = 5  # for a seat, after which a newcomer starts without one
TURN_INTERVAL_S = 2  # the longest that the seated keep all who stand waiting
_NEWCOMER_LOAD = 0.85  # a newcomer is seated only if the codec is then at most this busy
_MEMORY = 0.9  # what a step's weight in the measured speed is multiplied by at each later one


class Scheduler:
    """Plans batches of at most `max_codes`. It does no I/O, and takes the time as an argument."""

    def __init__(self, spec: CodecSpec, max_codes: int, full_batch_s: float) -> None:
        self._spec = spec
        self._max_codes = max_codes
        self._recent_codes = float(max_codes)
        self._recent_busy_s = full_batch_s
        self._last_turn_at = -math.inf

    @property
    def capacity(self) -> float:
        """The seconds of audio that the codec has lately made in one of its own."""
        return self._recent_codes / self._spec.codes_per_second / self._recent_busy_s

    def record_step(self, num_codes: int, busy_s: float) -> None:
        self._recent_codes = _MEMORY * self._recent_codes + num_codes
        self._recent_busy_s = _MEMORY * self._recent_busy_s + busy_s

    def plan(self, utterances: Collection[Utterance], now: float) -> Batch:
        """The next batch, as utterances and how many codes to take from each."""
        seated, standing = self._seat(utterances, now)
        seated.sort(key=lambda utterance: _needed_at(utterance, now))
        spare_codes = self._spare_codes(seated, now)
        pace = self.capacity / max(1, len(seated))
        chunks = ((u, self._live_chunk(u, now, pace, spare_codes)) for u in seated)
        batch = self._fill(chunks, self._max_codes)
        if not standing:
            self._last_turn_at = now
            return batch
        turn_at = self._last_turn_at + TURN_INTERVAL_S
        if batch and _needed_at(batch[0][0], now) < turn_at:
            return batch

        largest = self._spec.chunk_sizes[-1]
        if now < turn_at and spare_codes < largest:
            return batch
        self._last_turn_at = now
        standing.sort(key=lambda utterance: utterance.waiting_since)
        return self._fill(((u, largest) for u in standing), min(spare_codes, self._max_codes))

    def _seat(
        self, utterances: Iterable[Utterance], now: float
    ) -> tuple[list[Utterance], list[Utterance]]:
        """Those who have a seat, and those of the others who can be decoded now."""
        seated: list[Utterance] = []
        standing = []
        load, capacity = 0.0, self.capacity
        for utterance in sorted(utterances, key=_seniority):
            playback = utterance.playback
            is_new = playback.is_live and playback.started_at is None
            if playback.is_live and self._needs_seat(utterance, now):
                load += playback.speed
                if not seated or load <= capacity * (_NEWCOMER_LOAD if is_new else 1):
                    seated.append(utterance)
                    continue
            waits_for_seat = is_new and now < utterance.waiting_since + MAX_WAIT_S
            if not waits_for_seat and self._is_ready(utterance, self._spec.chunk_sizes[-1]):
                standing.append(utterance)
        return seated, standing

    def _needs_seat(self, utterance: Utterance, now: float) -> bool:
        """Not if its client has stopped reading, or it has run dry for want of tokens."""
        if utterance.playback.lead_s(now):
            return not utterance.is_backed_up
        is_new = utterance.playback.started_at is None
        size = self._spec.first_chunk if is_new else self._spec.chunk_sizes[0]
        return self._is_ready(utterance, size)

    def _live_chunk(self, utterance: Utterance, now: float, pace: float, limit: float) -> int:
        """A larger chunk is cheaper per code, but must be done in half of the listener's lead.

        Codes that have come are decoded at `pace` times real time. Those that have not may be
        written no faster than they are played.
        """
        playback, sizes = utterance.playback, self._spec.chunk_sizes
        if playback.started_at is None:
            return self._spec.first_chunk
        most = math.inf if utterance.is_complete else len(utterance.codes)
        # Where it is too slow, gaps come anyway, and only larger chunks can make it fast enough.
        if pace >= playback.speed:
            half_lead = playback.lead_s(now) / 2 * self._spec.codes_per_second
            most = min(limit, max(half_lead * playback.speed, min(half_lead * pace, most)))
        return max((size for size in sizes if size <= most), default=sizes[0])

    def _spare_codes(self, seated: Iterable[Utterance], now: float) -> float:
        """As many as can be decoded in half the time until the next listener runs dry."""
        lead_s = min(filter(None, (u.playback.lead_s(now) for u in seated)), default=math.inf)
        return lead_s / 2 * self.capacity * self._spec.codes_per_second

    def _fill(self, chunks: Iterable[tuple[Utterance, int]], room: float) -> Batch:
        batch: Batch = []
        smallest = math.inf
        for utterance, size in chunks:
            if not self._is_ready(utterance, size):
                continue
            count = min(self._wanted(utterance, size), len(utterance.codes))
            # The last codes also release the audio that the look-ahead has held back.
            room -= count + self._spec.lookahead * utterance.ends_within(count)
            # A batch comes back as a whole, so the hurried do not share one with the unhurried.
            if batch and (room < 0 or size >= 2 * smallest):
                break
            batch.append((utterance, count))
            smallest = min(smallest, size)
        return batch

    def _is_ready(self, utterance: Utterance, size: int) -> bool:
        has_codes = utterance.is_complete or len(utterance.codes) >= self._wanted(utterance, size)
        return has_codes and utterance.wants_audio

    def _wanted(self, utterance: Utterance, size: int) -> int:
        """How many codes it takes to get the audio of `size` more."""
        return size + max(0, self._spec.lookahead - utterance.num_taken)


def _needed_at(utterance: Utterance, now: float) -> float:
    return now if utterance.playback.dry_at is None else utterance.playback.dry_at


def _seniority(utterance: Utterance) -> tuple[float, float]:
    started_at = utterance.playback.started_at
    return math.inf if started_at is None else started_at, utterance.waiting_since
