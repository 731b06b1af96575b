"""The frame reader, on frames that the hyperframe library wrote."""

import itertools
import random

import pytest
from hyperframe.frame import (
    DataFrame,
    Frame,
    GoAwayFrame,
    PingFrame,
    SettingsFrame,
    WindowUpdateFrame,
)

from tokenwire_router.fleet.frames import (
    WINDOW_BYTES,
    CallFailed,
    ControlFrame,
    FrameReader,
    FrameWriter,
    GoAway,
    frame_message,
)

STREAM = 3


def data_frame(data, stream_id=STREAM, **fields):
    return DataFrame(stream_id, data, **fields).serialize()


def cut(data, dice, sizes):
    start = 0
    while start < len(data):
        yield data[start : (start := start + dice.choice(sizes))]


@pytest.fixture
def reader():
    reader = FrameReader()
    reader.set_stream(STREAM)
    return reader


@pytest.mark.parametrize("seed", range(30))
def test_any_framing_and_any_delivery_give_the_same_messages(reader, seed):
    dice = random.Random(seed)
    messages = [dice.randbytes(dice.choice([0, 1, 5, 300, 40_000])) for _ in range(6)]
    wire, controls = b"", []
    for part in cut(b"".join(map(frame_message, messages)), dice, [1, 4, 900, 16_000]):
        padding = {"flags": ["PADDED"], "pad_length": dice.randrange(256)}
        wire += data_frame(part, **dice.choice([{}, padding]))
        wire += data_frame(b"of a call that has ended", STREAM - 2) * dice.randrange(2)
        if dice.randrange(3) == 0:
            controls.append(dice.choice([PingFrame(), SettingsFrame()]).serialize())
            wire += controls[-1]

    deliveries = cut(wire, dice, dice.choice([[len(wire)], [1, 2, 7, 100, 5000]]))
    items = list(itertools.chain.from_iterable(map(reader.feed, deliveries)))
    assert [item for item in items if isinstance(item, bytes)] == messages
    assert [item.data for item in items if isinstance(item, ControlFrame)] == controls


def test_messages_go_on_after_a_goaway(reader):
    notice = GoAwayFrame(last_stream_id=STREAM, error_code=11, additional_data=b"calm").serialize()
    wire = notice + data_frame(frame_message(b"later"))
    assert list(reader.feed(wire)) == [GoAway(STREAM, 11, "calm"), b"later"]


def test_the_body_of_a_call_that_its_headers_ended_is_not_read(reader):
    items = reader.feed(PingFrame().serialize() + data_frame(b"<html>", flags=["END_STREAM"]))
    assert isinstance(next(items), ControlFrame)
    reader.set_stream(0)
    assert list(items) == []


def test_half_a_message_does_not_spoil_the_next_call(reader):
    assert list(reader.feed(data_frame(frame_message(b"cut off")[:8]))) == []
    reader.set_stream(STREAM + 2)
    assert list(reader.feed(data_frame(frame_message(b"new"), STREAM + 2))) == [b"new"]


def test_both_windows_reopen_by_what_was_received(reader):
    message = frame_message(bytes(9995))
    num_frames = WINDOW_BYTES // 2 // len(message) + 1
    for _ in range(num_frames):
        assert reader.window_updates() == b""
        list(reader.feed(data_frame(message)))

    updates, sent = memoryview(reader.window_updates()), []
    for start in (0, 13):
        frame, _ = Frame.parse_frame_header(updates[start : start + 9])
        frame.parse_body(updates[start + 9 : start + 13])
        sent.append((frame.stream_id, frame.window_increment))
    assert sent == [(0, num_frames * 10_000), (STREAM, num_frames * 10_000)]
    assert reader.window_updates() == b""


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak gRPC"),
        (data_frame(b"\1\0\0\0\0"), "compressed or too large"),
        (data_frame(b"\0\xff\0\0\0"), "compressed or too large"),
        (data_frame(b"", flags=["END_STREAM"]), "no status"),
        (bytes.fromhex("000002 00 08 00000003 0200"), "more padding than data"),
        (bytes.fromhex("000001 07 00 00000000 00"), "cut short"),
    ],
)
def test_what_is_wrong_is_named_after_the_messages_before_it(reader, wire, cause):
    items = reader.feed(data_frame(frame_message(b"good")) + wire)
    assert next(items) == b"good"
    with pytest.raises(CallFailed, match=cause):
        next(items)


@pytest.mark.parametrize("seed", range(10))
def test_the_writer_fills_both_windows_and_never_overruns_one(reader, seed):
    dice, writer = random.Random(seed), FrameWriter()
    message, received = dice.randbytes(300_000), []
    granted, num_sent = {0: 65_535, STREAM: 0, STREAM - 2: 0}, 0
    writer.set_stream(STREAM)
    writer.begin(message)
    while writer.unsent:
        initial_window = dice.choice([0, 100, 65_535])
        allowed = min(granted[0], initial_window + granted[STREAM], len(message) + 5)
        expected = max(allowed, num_sent)
        while frame := writer.take_frame(initial_window):
            num_sent += Frame.parse_frame_header(memoryview(frame[:9]))[1]
            received += reader.feed(frame)
        assert num_sent == expected

        stream_id, increment = dice.choice(list(granted)), dice.randint(1, 50_000)
        granted[stream_id] += increment
        writer.update_window(*reader.feed(WindowUpdateFrame(stream_id, increment).serialize()))
    assert received == [message]
