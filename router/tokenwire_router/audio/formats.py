"""The audio formats that a client may ask for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_OPENAI_RATE = 24_000
_MPEG_RATES = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_EMPTY_ID3_TAG = b"ID3\x04\x00\x00\x00\x00\x00\x10" + bytes(16)


@dataclass(frozen=True)
class AudioFormat:
    """How FFmpeg writes one format, and the padding that is its heartbeat before any sound."""

    content_type: str
    container: str
    codec: str
    sample_rates: tuple[int, ...] | None = None  # None: any
    container_options: Mapping[str, str] = field(default_factory=dict)
    codec_options: Mapping[str, str] = field(default_factory=dict)
    # Decoders skip `padding`, any number of times, after the file's first `padding_offset` bytes.
    padding: bytes = b""
    padding_offset: int | None = None
    needs_length: bool = False  # common readers refuse a file whose header lacks it

    @property
    def default_rate(self) -> int:
        """The sample rate if none is asked for: OpenAI's, where the format has it."""
        rates = self.sample_rates
        return rates[-1] if rates and _OPENAI_RATE not in rates else _OPENAI_RATE


FORMATS = {
    "mp3": AudioFormat(
        "audio/mpeg",
        "mp3",
        "libmp3lame",
        _MPEG_RATES,
        container_options={"id3v2_version": "0"},
        codec_options={"b": "64k"},
        padding=_EMPTY_ID3_TAG,
        padding_offset=0,
    ),
    "opus": AudioFormat(
        "audio/ogg",
        "ogg",
        "libopus",
        (8_000, 12_000, 16_000, 24_000, 48_000),
        container_options={"page_duration": "40000"},  # by default a whole second is held back
        codec_options={"b": "48k"},
    ),
    "aac": AudioFormat(
        "audio/aac",
        "adts",
        "aac",
        _MPEG_RATES,
        codec_options={"b": "48k", "aac_coder": "fast"},
        padding=_EMPTY_ID3_TAG,
        padding_offset=0,
    ),
    "flac": AudioFormat(
        "audio/flac",
        "flac",
        "flac",
        container_options={"metadata_header_padding": "0"},
        codec_options={"frame_size": "480"},
        padding=b"\x01\x00\x00\x00",  # an empty PADDING block, after STREAMINFO
        padding_offset=42,
        needs_length=True,
    ),
    "wav": AudioFormat(
        "audio/wav",
        "wav",
        "pcm_s16le",
        padding=b"JUNK\x04\x00\x00\x00" + bytes(4),  # between the "fmt " and "data" chunks
        padding_offset=36,
    ),
    "pcm": AudioFormat("audio/pcm", "s16le", "pcm_s16le"),
    # G.711 with no header, as telephone systems take it.
    "ulaw": AudioFormat("audio/PCMU", "mulaw", "pcm_mulaw", (8_000,)),
    "alaw": AudioFormat("audio/PCMA", "alaw", "pcm_alaw", (8_000,)),
}
