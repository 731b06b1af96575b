"""The description of a codec that the router reads. It needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CodecSpec:
    """Says which backend the codec process loads, and in what chunks the router feeds it."""

    backend: str  # a `CodecBackend`, as "module:class"
    source: str  # its checkpoint: a folder, or a name on Hugging Face
    revision: str | None
    files: tuple[str, ...]  # those of the checkpoint that it needs

    sample_rate: int
    codes_per_second: float
    lookahead: int  # how many codes must follow one before its audio comes
    first_chunk: int  # how many codes make a listener's first audio
    # In codes, ascending. They are few, since the matrix library compiles a kernel for each shape.
    chunk_sizes: tuple[int, ...]
