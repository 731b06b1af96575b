"""Opens an uploaded file with FFmpeg, and finds its audio."""

import io

import av
from av.container import InputContainer
from av.stream import Disposition

MIN_RATE = 4_000
USUAL_FORMATS = "WAV, MP3, M4A, FLAC, Ogg or WebM"

_OPTIONS = {
    # FFmpeg also reads playlists, which would let an upload name other files or addresses.
    "format_whitelist": (
        "wav,w64,aiff,caf,au,mp3,aac,ac3,amr,flac,wv,ogg,mov,matroska,asf,avi,flv,mpeg,mpegts"
    ),
    "max_pixels": "1",  # it would decode a video's first pictures, however large
}


def open_container(data: bytes, **options: str) -> InputContainer:
    """Opens a file by its content alone, or raises `av.FFmpegError`."""
    file = io.BytesIO(without_id3_tag(data))
    return av.open(file, "r", options=_OPTIONS | options, metadata_errors="ignore")


def default_track(container: InputContainer) -> av.AudioStream | None:
    """The audio track that a player would choose."""
    tracks = container.streams.audio
    return max(tracks, key=lambda track: Disposition.default in track.disposition, default=None)


def frame_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    """A frame's rate, format and layout, which may change where recordings were joined."""
    return frame.sample_rate, frame.format.name, frame.layout.name


def without_id3_tag(data: bytes) -> bytes:
    """Strips a leading ID3 tag, behind which FFmpeg finds only some formats."""
    if not data.startswith(b"ID3") or len(data) < 10:
        return data
    size = sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10])))
    has_footer = bool(data[5] & 0x10)
    return data[10 + size + 10 * has_footer :]
