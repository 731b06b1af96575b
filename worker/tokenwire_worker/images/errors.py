"""The error that asks a client for images' data. Unlike its neighbours, this needs no Pillow."""

from collections.abc import Sequence

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError


class MissingImages(RequestError):
    """The error for images that came without data, and are not in the store."""

    def __init__(self, indexes: Sequence[int]) -> None:
        names = ", ".join(f"images[{index}]" for index in indexes)
        message = f"This worker needs the data of {names}."
        super().__init__(message, "images", pb.ERROR_CODE_IMAGE_MISSING)
        self.indexes = indexes
