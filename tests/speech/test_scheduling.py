"""The scheduler alone, with a simulated clock and a codec of a chosen speed."""

import numpy as np
import pytest

from tokenwire_router.bicodec.spec import bicodec_spec
from tokenwire_router.snac.spec import snac_spec
from tokenwire_router.speech.codec_stream import CodecStream, Playback
from tokenwire_router.speech.scheduling import BACKGROUND_INTERVAL_S, MAX_WAIT_S, Scheduler

NOW = 100.0
BICODEC, SNAC = bicodec_spec("", lookahead=30), snac_spec()


def stream(ahead_s=None, num_codes=200, is_complete=False, **playback):
    """`ahead_s` is the audio that its listener has left; None before the first."""
    result = CodecStream([], Playback(**playback), lambda: None)
    result.feed([0] * num_codes)
    result.is_complete, result.waiting_since = is_complete, NOW
    if ahead_s is not None:
        result.playback.receive(100 + ahead_s, NOW - 100)
        result.num_taken = 60
    return result


def plan(*streams, spec=BICODEC, max_codes=1000, capacity=10):
    return Scheduler(spec, max_codes, max_codes / spec.codes_per_second / capacity).plan(
        streams, NOW
    )


@pytest.mark.parametrize(("spec", "num_codes"), [(BICODEC, 35), (SNAC, 21)])
def test_first_audio_starts_as_soon_as_the_codec_can_give_any(spec, num_codes):
    new, newer = stream(), stream()
    assert plan(stream(5), new, newer, spec=spec) == [(new, num_codes), (newer, num_codes)]
    assert plan(stream(num_codes=num_codes - 1), spec=spec) == []


def test_whoever_is_closest_to_running_dry_goes_first():
    first, second, third = stream(-0.5), stream(0.1), stream(0.2)
    assert plan(third, first, second) == [(first, 10), (second, 10), (third, 10)]
    assert plan(third, first, second, max_codes=25) == [(first, 10), (second, 10)]


def test_a_listener_who_is_ahead_gets_larger_chunks_and_waits_for_them():
    sizes = [plan(stream(ahead_s), capacity=1)[0][1] for ahead_s in (0, 1, 2, 60)]
    assert sizes == [10, 20, 40, 40]
    assert plan(stream(60, num_codes=39)) == []


def test_a_fast_codec_takes_larger_chunks_sooner_but_does_not_wait_for_them():
    sizes = [plan(stream(0.5, num_codes))[0][1] for num_codes in (10, 39, 200)]
    assert sizes == [10, 20, 40]


def test_a_large_chunk_does_not_hold_up_a_small_one():
    hurried = stream(0.2, num_codes=10)
    assert plan(stream(60), hurried) == [(hurried, 10)]


def test_nor_does_it_take_the_time_that_another_is_about_to_need():
    ahead = stream(60)
    assert plan(ahead, stream(0.3, num_codes=9), capacity=3) == [(ahead, 20)]


def test_the_end_of_a_stream_never_waits_and_counts_for_the_audio_that_it_releases():
    ended = [stream(60, num_codes=3, is_complete=True) for _ in range(5)]
    assert plan(*ended, max_codes=80) == [(ended[0], 3), (ended[1], 3)]


def test_playback_runs_at_the_requested_speed_and_resumes_after_a_gap():
    playback = Playback(speed=2)
    playback.receive(4, NOW)
    playback.receive(4, NOW + 1)
    assert playback.underrun_at == NOW + 4
    playback.receive(2, NOW + 10)
    assert playback.underrun_at == NOW + 11
    assert playback.num_underruns == 1


class Request:
    """Speech of `seconds`, whose model writes `pace` times as fast as it is played."""

    def __init__(self, at, seconds, pace=2, **playback):
        self.at, self.seconds, self.pace = at, seconds, pace
        self.playback = Playback(**playback)
        self.ended_at = None

    @property
    def wait_s(self):
        return self.playback.started_at - self.at


async def simulate(requests, capacity, spec=BICODEC, step_s=0.0, batch_s=1.6):
    """The codec makes `capacity` seconds of audio in one, and each step takes `step_s` more."""
    rate = spec.codes_per_second
    scheduler = Scheduler(spec, round(batch_s * rate), step_s + batch_s / capacity)
    playing = {CodecStream([], request.playback, lambda: None): request for request in requests}
    for s, request in playing.items():
        s.waiting_since = request.at
    now = 0.0
    while playing:
        assert now < 1000
        for s, request in playing.items():
            written = int(min(request.seconds, (now - request.at) * request.pace) * rate)
            s.feed([0] * (written - s.num_taken - len(s.codes)))
            s.is_complete = written == int(request.seconds * rate)
        batch = scheduler.plan([s for s in playing if playing[s].at <= now], now)
        chunks = []
        for s, count in batch:
            released = max(0, s.num_taken - spec.lookahead)
            taken = s.take(count)
            chunks.append((s, taken, s.num_taken - spec.lookahead * (not taken.is_last) - released))
        busy_s = step_s + sum(size for *_, size in chunks) / rate / capacity
        now += busy_s if batch else 0.01
        if batch:
            scheduler.record_step(sum(count for _, count in batch), busy_s)
        for s, taken, size in chunks:
            if s.playback.started_at is None:
                s.playback.receive(0.1, now)  # the player's buffer
            s.deliver(taken, np.zeros(size), rate, now)
            await s.read()
            if taken.is_last:
                playing.pop(s).ended_at = now


@pytest.mark.parametrize("spec", [BICODEC, SNAC], ids=["bicodec", "snac"])
async def test_those_already_listening_never_stutter_for_a_crowd_of_newcomers(spec):
    listeners = [Request(0, 60), Request(3, 60)]
    crowd = [Request(6, 5) for _ in range(6)]
    await simulate(listeners + crowd, capacity=3, spec=spec)
    assert [listener.playback.num_underruns for listener in listeners] == [0, 0]
    assert max(request.wait_s for request in crowd) < MAX_WAIT_S + 6 * (BACKGROUND_INTERVAL_S + 1)


async def test_a_newcomer_who_waits_for_priority_then_hears_it_all_without_a_gap():
    requests = [Request(0, 4), Request(1, 10)]
    await simulate(requests, capacity=1.5)
    assert 1 < requests[1].wait_s < MAX_WAIT_S
    assert [request.playback.num_underruns for request in requests] == [0, 0]


async def test_nobody_waits_for_capacity_that_a_slow_model_leaves_unused():
    requests = [Request(n / 3, 4, pace=0.1) for n in range(6)]
    await simulate(requests, capacity=1)
    time_for_35_codes = 0.7 / 0.1
    assert max(request.wait_s for request in requests) < time_for_35_codes + 1


async def test_a_whole_file_gets_the_spare_time_and_disturbs_no_listener():
    listener, file = Request(0, 60), Request(3, 30, pace=1000, is_live=False)
    await simulate([listener, file], capacity=2.5)
    assert listener.playback.num_underruns == 0
    assert file.ended_at < 3 + 30


async def test_a_whole_file_is_not_starved_by_listeners_who_take_all_the_time():
    listeners, file = [Request(0, 100) for _ in range(3)], Request(3, 8, 1000, is_live=False)
    await simulate([*listeners, file], capacity=0.8)
    # It takes ten turns, and so do the two listeners who have no priority.
    assert file.ended_at < 3 + 3 * 10 * BACKGROUND_INTERVAL_S


async def test_a_codec_whose_batches_are_cheap_admits_a_burst_at_once():
    """As on a GPU, where a lone listener's steps say little of what it can carry."""
    burst = [Request(5, 6) for _ in range(100)]
    await simulate([Request(0, 10), *burst], capacity=300, step_s=0.01, batch_s=16)
    assert max(request.wait_s for request in burst) < 1
    assert not any(request.playback.num_underruns for request in burst)
