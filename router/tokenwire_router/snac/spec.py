"""Describes SNAC to the router."""

from tokenwire_router.codec_layers.spec import CodecSpec
from tokenwire_router.snac.constants import (
    CODES_PER_FRAME,
    CODES_PER_SECOND,
    CONFIG_FILE,
    PUBLISHED_NAME,
    SAMPLE_RATE,
    WEIGHTS_FILE,
)


def snac_spec(source: str = PUBLISHED_NAME) -> CodecSpec:
    """An utterance's conditioning is `[seed]`, for its noise. The seed has at most 64 bits."""
    return CodecSpec(
        decoder=f"{__package__}.served:ServedSnac",
        source=source,
        revision=None,
        files=(CONFIG_FILE, WEIGHTS_FILE),
        sample_rate=SAMPLE_RATE,
        codes_per_second=CODES_PER_SECOND,
        # A sample depends on 2.3 frames after it, so the third frame gives the first audio.
        lookahead=2 * CODES_PER_FRAME,
        first_chunk=CODES_PER_FRAME,
        chunk_sizes=tuple(frames * CODES_PER_FRAME for frames in (1, 2, 4, 8)),
    )
