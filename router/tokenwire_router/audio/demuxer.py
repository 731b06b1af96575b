"""Decodes all of a file's audio, and refuses the file if some is damaged or missing.

A player skips what it cannot read. A transcript made that way would lack words, and not say so.
"""

import re
from collections.abc import Generator, Iterator
from typing import Any

import av
from av.container import InputContainer

from tokenwire_router.audio.containers import (
    USUAL_FORMATS,
    default_track,
    open_container,
    without_id3_tag,
)
from tokenwire_router.audio.sizes import Piece, is_joined, split, stated_size
from tokenwire_router.errors import Failure, Kind

_MAX_LOST_S = 0.25  # joined and cut files have a frame or two that cannot be decoded
_MAX_FRAMING_BYTES = 512  # between two packets
_TAGS = (b"ID3", b"TAG")  # which joined MP3 files have between their frames
_LATER_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX")
_MP3_FRAME_COUNT = re.compile(rb".{13,38}?(?:Xing|Info)\0{3}[\1\3\5\7\x09\x0b\x0d\x0f](.{4})", re.S)
_MAX_JOINED_FILES = 1000


def bad_recording(message: str, code: str = "invalid_audio") -> Failure:
    return Failure(Kind.INVALID, message, param="file", code=code)


def damaged(seconds: float, cause: str) -> Failure:
    return bad_recording(f"The recording is damaged at {seconds:.1f} s: {cause}.")


def read_frames(data: bytes) -> Iterator[av.AudioFrame | float]:
    """Yields the default track's frames, and the seconds of any pause in its timestamps."""
    if not data:
        raise bad_recording("The file is empty.")
    seconds = 0.0
    for index, piece in enumerate(split(without_id3_tag(data))):
        if index == _MAX_JOINED_FILES:
            raise bad_recording(f"The recording is made of over {_MAX_JOINED_FILES} files.")
        seconds = yield from _read_piece(piece, seconds)


def _read_piece(piece: Piece, start_s: float) -> Generator[av.AudioFrame | float, None, float]:
    """Yields a piece's frames, and returns the time at which it ends."""
    data, options = piece.data, {"ignore_length": "1"} if piece.is_understated else {}
    try:
        container = open_container(data, **options)
    except av.FFmpegError as error:
        message = f"The file is not audio that can be read ({error.strerror})."
        raise bad_recording(f"{message} Send {USUAL_FORMATS}.") from None
    with container:
        if not (track := default_track(container)):
            raise bad_recording("The file has no audio track.")
        reader = _TrackReader(container, track)
        if is_joined(data, reader.format):
            raise bad_recording("The file is several files end to end. Send each by itself.")
        try:
            yield from reader.read()
        except av.FFmpegError as error:
            cause = f"the rest cannot be read ({error.strerror})"
            raise damaged(start_s + reader.seconds, cause) from None
        end_s = start_s + reader.seconds
        promised_s = start_s + max(
            reader.promised_seconds(data), reader.seconds / piece.share_present
        )
        if promised_s > end_s + 2 * _MAX_LOST_S:
            raise bad_recording(
                f"The recording is damaged or cut short: it should have {promised_s:.1f} s, "
                f"and only {end_s:.1f} s can be read."
            )
        if stated_size(data, reader.format) > len(data):
            raise damaged(end_s, "the file is cut short there")
    return end_s


class _TrackReader:
    """Decodes a track, and tells lost audio from a pause by whether bytes were passed over."""

    def __init__(self, container: InputContainer, track: av.AudioStream) -> None:
        self.seconds = 0.0
        self._container = container
        self.format = container.format.name.partition(",")[0]
        self._track = track
        self._any_track_end = self._longest_frame_s = 0.0
        self._due_at = (container.start_time or 0) / av.time_base  # the next frame's timestamp
        self._num_good_bytes = self._num_bad_bytes = 0

    def read(self) -> Iterator[av.AudioFrame | float]:
        num_packed = num_framing = num_passed_over = 0
        for packet in self._container.demux():
            if (framing := (packet.pos or 0) - num_packed) > num_framing:
                num_passed_over, num_framing = framing - num_framing, framing
            num_packed += packet.size
            if self.format == "matroska" and packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                self._any_track_end = max(self._any_track_end, end)
            if packet.stream.index != self._track.index:
                continue
            for frame in self._decode(packet):
                time = self._due_at if frame.time is None else frame.time
                if (pause_s := time - self._due_at) > _MAX_LOST_S:
                    if self.seconds and num_passed_over > _MAX_FRAMING_BYTES:
                        raise damaged(self.seconds, f"{pause_s:.1f} s cannot be read")
                    self.seconds += pause_s
                    yield pause_s
                duration_s = frame.samples / (frame.sample_rate or 1)
                self._longest_frame_s = max(self._longest_frame_s, duration_s)
                self._due_at = time + duration_s
                self.seconds += duration_s
                self._check_loss()
                yield frame
        if self._num_bad_bytes and not self._num_good_bytes:
            raise bad_recording(f"The file's audio cannot be decoded. Send {USUAL_FORMATS}.")
        if self.format != "mp3":  # which may end in padding, lyrics or a picture
            self._check_loss()

    def _decode(self, packet: "av.Packet[Any]") -> list[av.AudioFrame]:
        try:
            frames = self._track.decode(packet)
        except av.FFmpegError:
            if not any(tag in bytes(packet)[:_MAX_FRAMING_BYTES] for tag in _TAGS):
                self._num_bad_bytes += packet.size
            return []
        self._num_good_bytes += packet.size
        return frames

    def _check_loss(self) -> None:
        if self._num_bad_bytes * self.seconds > _MAX_LOST_S * self._num_good_bytes:
            raise damaged(self.seconds, "some of its audio cannot be decoded")

    def promised_seconds(self, data: bytes) -> float:
        """The length that the file should have, or 0 where FFmpeg would only estimate one."""
        if self.format == "matroska":  # whose duration is that of its longest track
            missing_s = (self._container.duration or 0) / av.time_base - self._any_track_end
            return self.seconds + missing_s
        if self.format == "aac" and not _LATER_TAG.search(data):  # FFmpeg passes over its holes
            return self.seconds * len(data.rstrip(b"\0")) / max(self._num_good_bytes, 1)
        if self.format == "mp3" and (count := _MP3_FRAME_COUNT.match(data)):
            return int.from_bytes(count[1]) * self._longest_frame_s
        if self.format in ("aiff", "flac", "mov", "wv"):
            return float((self._track.duration or 0) * (self._track.time_base or 0))
        return 0
