"""A gRPC connection's frames: bytes in and messages out, and the reverse. It does no I/O."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tokenwire_protos.transport import MAX_MESSAGE_BYTES

WINDOW_BYTES = 4 << 20

_FRAME_HEADER = struct.Struct(">IBI")  # length << 8 | type, flags, stream
_MESSAGE_HEADER = struct.Struct(">BI")  # is compressed, length
_GOAWAY_HEADER = struct.Struct(">II")  # last stream, error code
_DATA, _GOAWAY, _WINDOW_UPDATE = 0, 7, 8
_END_STREAM, _PADDED = 1, 8
_STREAM_ID_MASK = (1 << 31) - 1  # the top one is reserved
_DEFAULT_WINDOW_BYTES = (1 << 16) - 1
_MAX_FRAME_BYTES = 1 << 14  # HTTP/2's default, which we do not raise


class CallFailed(Exception):
    """A gRPC call to a worker failed. The message says why, as a clause about the worker."""


class CallRefused(CallFailed):
    """The worker ended a call with an error status."""

    def __init__(self, status: str, details: str) -> None:
        super().__init__(f"gRPC status {status}: {details}")
        self.status = status
        self.details = details


class GoAway(NamedTuple):
    """A GOAWAY frame: the other end takes no new call, but finishes those to `last_stream_id`."""

    last_stream_id: int
    error_code: int
    details: str


class WindowUpdate(NamedTuple):
    """A WINDOW_UPDATE frame: the other end accepts this many more bytes."""

    stream_id: int  # 0 for the whole connection
    increment: int


class ControlFrame(NamedTuple):
    """Any other frame except DATA, whole, for h2 to read."""

    data: bytes


def frame_message(message: bytes) -> bytes:
    """Puts gRPC's length prefix before a message."""
    return _MESSAGE_HEADER.pack(0, len(message)) + message


class FrameReader:
    """Cuts HTTP/2 into frames, and one stream's DATA into messages, which h2 is too slow for."""

    __slots__ = ("_num_unacknowledged", "_partial_frame", "_partial_message", "stream_id")

    def __init__(self) -> None:
        self.stream_id = 0
        self._partial_frame = b""
        self._partial_message = bytearray()
        self._num_unacknowledged = 0

    @property
    def has_partial_message(self) -> bool:
        return bool(self._partial_message)

    def set_stream(self, stream_id: int) -> None:
        """Reads this stream's DATA and drops any other's, even in mid-`feed`. 0 drops all."""
        self.stream_id = stream_id
        self._partial_message.clear()

    def feed(self, data: bytes) -> Iterator[bytes | WindowUpdate | GoAway | ControlFrame]:
        """Yields the messages and frames that these bytes complete. An error is final."""
        if self._partial_frame:
            data = self._partial_frame + data
        start, buffer = 0, self._partial_message
        while (body := start + _FRAME_HEADER.size) <= len(data):
            length_and_type, flags, stream_id = _FRAME_HEADER.unpack_from(data, start)
            length, kind = length_and_type >> 8, length_and_type & 0xFF
            if length > _MAX_FRAME_BYTES:
                raise CallFailed("what answers there does not speak gRPC")
            if (end := body + length) > len(data):
                break
            if kind == _WINDOW_UPDATE:
                increment = int.from_bytes(data[body:end])
                yield WindowUpdate(stream_id & _STREAM_ID_MASK, increment & _STREAM_ID_MASK)
            elif kind != _DATA:
                # h2 would hang up at a GOAWAY, though the call in progress may go on.
                yield (
                    _parse_goaway(data[body:end])
                    if kind == _GOAWAY
                    else ControlFrame(data[start:end])
                )
            else:
                self._num_unacknowledged += length
                if stream_id & _STREAM_ID_MASK == self.stream_id:
                    buffer += _unpadded(data[body:end]) if flags & _PADDED else data[body:end]
                    while buffer and (message := _take_message(buffer)) is not None:
                        yield message
                    if flags & _END_STREAM:
                        raise CallFailed("it ended the call with no status")
            start = end
        self._partial_frame = data[start:]

    def window_updates(self) -> bytes:
        """Gives the WINDOW_UPDATE frames that are due. h2 cannot, as it never sees the DATA."""
        if self._num_unacknowledged <= WINDOW_BYTES // 2:
            return b""
        increment, self._num_unacknowledged = self._num_unacknowledged.to_bytes(4), 0
        return b"".join(
            _FRAME_HEADER.pack(len(increment) << 8 | _WINDOW_UPDATE, 0, stream_id) + increment
            for stream_id in sorted({0, self.stream_id})
        )


class FrameWriter:
    """Cuts one stream's messages into DATA frames, as far as the other end's windows allow."""

    __slots__ = ("_connection_window", "_stream_credit", "_stream_id", "unsent")

    def __init__(self) -> None:
        self._connection_window = _DEFAULT_WINDOW_BYTES
        self.set_stream(0)

    def set_stream(self, stream_id: int) -> None:
        self.unsent = memoryview(b"")
        self._stream_id = stream_id
        self._stream_credit = 0  # on top of its initial window, which may change at any time

    def begin(self, message: bytes) -> None:
        """Starts on the next message. The last one must have been sent."""
        self.unsent = memoryview(frame_message(message))

    def update_window(self, update: WindowUpdate) -> None:
        if not update.stream_id:
            self._connection_window += update.increment
        elif update.stream_id == self._stream_id:
            self._stream_credit += update.increment

    def take_frame(self, initial_window: int) -> bytes:
        """Gives the next DATA frame, or no bytes while a flow-control window is used up."""
        window = min(
            self._connection_window, initial_window + self._stream_credit, _MAX_FRAME_BYTES
        )
        if (length := min(window, len(self.unsent))) <= 0:
            return b""
        part, self.unsent = self.unsent[:length], self.unsent[length:]
        self._connection_window -= length
        self._stream_credit -= length
        return _FRAME_HEADER.pack(length << 8 | _DATA, 0, self._stream_id) + part


def _take_message(buffer: bytearray) -> bytes | None:
    if len(buffer) < _MESSAGE_HEADER.size:
        return None
    is_compressed, length = _MESSAGE_HEADER.unpack_from(buffer)
    if is_compressed or length > MAX_MESSAGE_BYTES:
        raise CallFailed("it sent a message that is compressed or too large")
    if (end := _MESSAGE_HEADER.size + length) > len(buffer):
        return None
    message = bytes(buffer[_MESSAGE_HEADER.size : end])
    del buffer[:end]
    return message


def _unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise CallFailed("it sent a frame with more padding than data")
    return payload[1 : len(payload) - payload[0]]


def _parse_goaway(payload: bytes) -> GoAway:
    if len(payload) < _GOAWAY_HEADER.size:
        raise CallFailed("it sent a GOAWAY that is cut short")
    last_stream_id, error_code = _GOAWAY_HEADER.unpack_from(payload)
    details = payload[_GOAWAY_HEADER.size :][:200].decode(errors="replace")
    return GoAway(last_stream_id & _STREAM_ID_MASK, error_code, details)
