"""The constants of SNAC at 24 kHz, and its spec for the router. They need no torch."""

from tokenwire_router.codec_layers.spec import CodecSpec

PUBLISHED_NAME = "hubertsiuzdak/snac_24khz"
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "pytorch_model.bin"

SAMPLE_RATE = 24_000
SAMPLES_PER_FRAME = 2048
CODES_PER_FRAME = 7
CODES_PER_SECOND = CODES_PER_FRAME * SAMPLE_RATE / SAMPLES_PER_FRAME
CODEBOOK_SIZE = 4096

# The token of code 0 in a frame's first slot, `<custom_token_10>`, in the published models.
FIRST_CODE_ID = 128_266


def snac_spec(source: str = PUBLISHED_NAME) -> CodecSpec:
    """The spec of a SNAC checkpoint. Conditioning is `[seed]`, of up to 64 bits, for the noise."""
    return CodecSpec(
        backend=f"{__package__}.decoder:SnacBackend",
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
