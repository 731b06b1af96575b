"""Images as the fleet knows them: files that it never opens, and what workers say of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class ImageFile(NamedTuple):
    """An image's data, which stays in the form that it came in until a worker needs it."""

    num_bytes: int
    read: Callable[[], bytes]


class Measurement(NamedTuple):
    """What a worker found an image to be."""

    num_tokens: int
    width: int
    height: int
    problem: str  # why it cannot be read, in place of the rest


# By digest. A gRPC client may name an image without sending it, and then it has no file here.
ImageFiles = Mapping[bytes, ImageFile]


@dataclass(frozen=True, eq=False)
class PromptImages:
    """What a generation needs of the images that its request names by digest."""

    files: ImageFiles
    num_added_tokens: int  # beyond one placeholder each
