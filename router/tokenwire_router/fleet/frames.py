"""A gRPC connection's frames: bytes in and messages out, and the reverse. It does no I/O."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tokenwire_protos.transport import MAX_MESSAGE_BYTES

WINDOW_BYTES = 4 << 20

_FRAME_HEAD = struct.Struct(">IBI")  # length << 8 | type, flags, stream
_MESSAGE_HEAD = struct.Struct(">BI")  # is compressed, length
_GOAWAY_HEAD = struct.Struct(">II")  # last stream, error code
_DATA, _GOAWAY, _WINDOW_UPDATE = 0, 7, 8
_END_STREAM, _PADDED = 1, 8
_STREAM_BITS = (1 << 31) - 1  # the top one is reserved
_FIRST_WINDOW_BYTES = (1 << 16) - 1
_MAX_FRAME_BYTES = 1 << 14  # HTTP/2's default, which we do not raise


class CallFailed(Exception):
    """Says why, as a clause."""


class GoAway(NamedTuple):
    """The other end takes no new call. It goes on with those up to `last_stream_id`."""

    last_stream_id: int
    error_code: int
    details: str


class WindowUpdate(NamedTuple):
    stream_id: int  # 0 for the whole connection
    increment: int


class ControlFrame(NamedTuple):
    """Any other frame that is not DATA, whole, for h2 to read."""

    data: bytes


def frame_message(message: bytes) -> bytes:
    return _MESSAGE_HEAD.pack(0, len(message)) + message


class FrameReader:
    """Cuts HTTP/2 into frames, and one stream's DATA into messages, which h2 is too slow for."""

    __slots__ = ("_frame_start", "_message_start", "_num_unacknowledged", "stream_id")

    def __init__(self) -> None:
        self.stream_id = 0
        self._frame_start = b""
        self._message_start = bytearray()
        self._num_unacknowledged = 0

    @property
    def has_partial_message(self) -> bool:
        return bool(self._message_start)

    def follow(self, stream_id: int) -> None:
        """Other streams' DATA is dropped from now on, even in mid-`feed`. 0 follows none."""
        self.stream_id = stream_id
        self._message_start.clear()

    def feed(self, data: bytes) -> Iterator[bytes | WindowUpdate | GoAway | ControlFrame]:
        """Gives what these bytes complete, in order. After it has raised, nothing can be read."""
        if self._frame_start:
            data = self._frame_start + data
        start, buffer = 0, self._message_start
        while (body := start + _FRAME_HEAD.size) <= len(data):
            length_and_type, flags, stream_id = _FRAME_HEAD.unpack_from(data, start)
            length, kind = length_and_type >> 8, length_and_type & 0xFF
            if length > _MAX_FRAME_BYTES:
                raise CallFailed("what answers there does not speak gRPC")
            if (end := body + length) > len(data):
                break
            if kind == _WINDOW_UPDATE:
                increment = int.from_bytes(data[body:end])
                yield WindowUpdate(stream_id & _STREAM_BITS, increment & _STREAM_BITS)
            elif kind != _DATA:
                # h2 would hang up at a GOAWAY, though the call in progress may go on.
                yield _go_away(data[body:end]) if kind == _GOAWAY else ControlFrame(data[start:end])
            else:
                self._num_unacknowledged += length
                if stream_id & _STREAM_BITS == self.stream_id:
                    buffer += _unpadded(data[body:end]) if flags & _PADDED else data[body:end]
                    while buffer and (message := _take_message(buffer)) is not None:
                        yield message
                    if flags & _END_STREAM:
                        raise CallFailed("it ended the call with no status")
            start = end
        self._frame_start = data[start:]

    def window_updates(self) -> bytes:
        """The frames to send, if any, so that DATA keeps coming. h2 never saw it, so cannot."""
        if self._num_unacknowledged <= WINDOW_BYTES // 2:
            return b""
        increment, self._num_unacknowledged = self._num_unacknowledged.to_bytes(4), 0
        return b"".join(
            _FRAME_HEAD.pack(len(increment) << 8 | _WINDOW_UPDATE, 0, stream_id) + increment
            for stream_id in sorted({0, self.stream_id})
        )


class FrameWriter:
    """Cuts one stream's messages into DATA frames, as far as the other end's windows allow."""

    __slots__ = ("_connection_room", "_stream_credit", "_stream_id", "unsent")

    def __init__(self) -> None:
        self._connection_room = _FIRST_WINDOW_BYTES
        self.follow(0)

    def follow(self, stream_id: int) -> None:
        self.unsent = memoryview(b"")
        self._stream_id = stream_id
        self._stream_credit = 0  # on top of its initial window, which may change at any time

    def begin(self, message: bytes) -> None:
        self.unsent = memoryview(frame_message(message))

    def grant(self, update: WindowUpdate) -> None:
        if not update.stream_id:
            self._connection_room += update.increment
        elif update.stream_id == self._stream_id:
            self._stream_credit += update.increment

    def take_frame(self, initial_window: int) -> bytes:
        """Gives nothing while a window is shut."""
        room = min(self._connection_room, initial_window + self._stream_credit, _MAX_FRAME_BYTES)
        if (length := min(room, len(self.unsent))) <= 0:
            return b""
        part, self.unsent = self.unsent[:length], self.unsent[length:]
        self._connection_room -= length
        self._stream_credit -= length
        return _FRAME_HEAD.pack(length << 8 | _DATA, 0, self._stream_id) + part


def _take_message(buffer: bytearray) -> bytes | None:
    if len(buffer) < _MESSAGE_HEAD.size:
        return None
    is_compressed, length = _MESSAGE_HEAD.unpack_from(buffer)
    if is_compressed or length > MAX_MESSAGE_BYTES:
        raise CallFailed("it sent a message that is compressed or too large")
    if (end := _MESSAGE_HEAD.size + length) > len(buffer):
        return None
    message = bytes(buffer[_MESSAGE_HEAD.size : end])
    del buffer[:end]
    return message


def _unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise CallFailed("it sent a frame with more padding than data")
    return payload[1 : len(payload) - payload[0]]


def _go_away(payload: bytes) -> GoAway:
    if len(payload) < _GOAWAY_HEAD.size:
        raise CallFailed("it sent a GOAWAY that is cut short")
    last_stream_id, error_code = _GOAWAY_HEAD.unpack_from(payload)
    details = payload[_GOAWAY_HEAD.size :][:200].decode(errors="replace")
    return GoAway(last_stream_id & _STREAM_BITS, error_code, details)
