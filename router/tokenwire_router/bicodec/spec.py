"""BiCodec's constants, and its spec for the router. They need no torch."""

from tokenwire_router.codec_layers.spec import CodecSpec

SAMPLE_RATE = 16_000
SAMPLES_PER_TOKEN = 320
TOKENS_PER_SECOND = SAMPLE_RATE // SAMPLES_PER_TOKEN

SEMANTIC_CODEBOOK_SIZE = 8192
GLOBAL_CODEBOOK_SIZE = 4096
GLOBAL_CODES_PER_VOICE = 32
SPEAKER_CLIP_S = 6  # how much of a recording makes a voice

# How many later tokens a token's audio depends on: in the wave generator alone, and in all.
MIN_LOOKAHEAD = 10
EXACT_LOOKAHEAD = 67
DEFAULT_LOOKAHEAD = 30

WEIGHTS_FILE = "BiCodec/model.safetensors"
CODEC_FILES = ("config.yaml", "BiCodec/config.yaml", WEIGHTS_FILE)


def bicodec_spec(source: str, lookahead: int, revision: str | None = None) -> CodecSpec:
    """The spec of the codec in a Spark-TTS checkpoint. Conditioning is a voice's 32 codes."""
    return CodecSpec(
        backend=f"{__package__}.decoder:BiCodecBackend",
        source=source,
        revision=revision,
        files=CODEC_FILES,
        sample_rate=SAMPLE_RATE,
        codes_per_second=TOKENS_PER_SECOND,
        lookahead=lookahead,
        first_chunk=5,
        chunk_sizes=(10, 20, 40),
    )
