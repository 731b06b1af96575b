"""All that the router knows of a codec. Nothing here needs torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CodecSpec:
    """Which decoder the codec process loads, and the pace at which it is fed."""

    decoder: str  # a `ServedDecoder`, as "module:class"
    source: str  # its checkpoint: a folder, or a name on Hugging Face
    revision: str | None
    files: tuple[str, ...]  # those of the checkpoint that it needs

    sample_rate: int
    codes_per_second: float
    lookahead: int  # how many codes must follow one before its audio comes
    first_chunk: int  # how many codes' audio a listener gets first
    # Ascending. Only a few, because the matrix library compiles a kernel for each shape it meets.
    chunk_sizes: tuple[int, ...]
