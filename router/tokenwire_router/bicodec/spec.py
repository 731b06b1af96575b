"""Describes BiCodec to the router."""

from tokenwire_router.bicodec.constants import CODEC_FILES, SAMPLE_RATE, TOKENS_PER_SECOND
from tokenwire_router.codec_layers.spec import CodecSpec


def bicodec_spec(source: str, lookahead: int, revision: str | None = None) -> CodecSpec:
    """`source` is a Spark-TTS checkpoint. An utterance's conditioning is its 32 global codes."""
    return CodecSpec(
        decoder=f"{__package__}.served:ServedBiCodec",
        source=source,
        revision=revision,
        files=CODEC_FILES,
        sample_rate=SAMPLE_RATE,
        codes_per_second=TOKENS_PER_SECOND,
        lookahead=lookahead,
        first_chunk=5,
        chunk_sizes=(10, 20, 40),
    )
