"""Keeps the images that a worker was sent, so that later requests can name them by digest."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from textwrap import shorten
from typing import Generic, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

from PIL import Image

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError, check_total_pixels, digest_image
from tokenwire_worker import metrics
from tokenwire_worker.images.cache import SizedCache
from tokenwire_worker.images.decoding import count_pixels, decode_image
from tokenwire_worker.images.errors import MissingImages

MAX_CACHED_BYTES = 512 << 20
MAX_HELD_BYTES = 1024 << 20  # the cache, and what unfinished requests keep from being dropped
MAX_WAITING_BYTES = 256 << 20

_ENTRY_BYTES = 4096
_LAYOUT_BYTES_PER_TOKEN = 64


class Layout(Protocol):
    """What an engine has learnt of an image's place in a prompt."""

    @property
    def num_tokens(self) -> int: ...


L = TypeVar("L", bound=Layout, covariant=True)


@dataclass(frozen=True, eq=False)
class StoredImage(Generic[L]):
    """An image file that has been decoded, and that the model's processor has accepted."""

    key: str  # of the cache salt and the digest; it names the image in every cache
    digest: bytes
    data: bytes
    width: int
    height: int
    layout: L

    @property
    def num_bytes(self) -> int:
        return len(self.data) + _ENTRY_BYTES + self.layout.num_tokens * _LAYOUT_BYTES_PER_TOKEN


class _File(NamedTuple):
    """The data that a request sent for an image."""

    digest: bytes
    data: bytes
    num_pixels: int


class ImageStore(Generic[L]):
    """Decodes each new image once, has the engine prepare it, and keeps its file.

    Images are decoded one at a time, and requests take turns after each.
    """

    def __init__(self, prepare: Callable[[str, Image.Image], Awaitable[L]]) -> None:
        self._prepare = prepare
        self._cache: SizedCache[StoredImage[L]] = SizedCache(MAX_CACHED_BYTES)
        self._held: WeakValueDictionary[str, StoredImage[L]] = WeakValueDictionary()
        self._waiting_bytes = 0
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "image")

    async def measure(self, images: Sequence[pb.Image], salt: str) -> list[pb.ImageMeasurement]:
        """Gives each image's size and tokens, or its error."""
        return [
            pb.ImageMeasurement(error=pb.Error(code=found.code, message=str(found)))
            if isinstance(found, RequestError)
            else pb.ImageMeasurement(
                num_tokens=found.layout.num_tokens, width=found.width, height=found.height
            )
            for found in await self._receive(images, salt)
        ]

    async def resolve(self, images: Sequence[pb.Image], salt: str) -> list[StoredImage[L]]:
        """Gives a request's images, which stay in the store while the caller holds them."""
        stored, missing = [], []
        for index, found in enumerate(await self._receive(images, salt)):
            if isinstance(found, MissingImages):
                missing.append(index)
            elif isinstance(found, RequestError):
                raise RequestError(f"images[{index}]: {found}", "images")
            else:
                stored.append(found)
        if missing:
            raise MissingImages(missing)
        return stored

    async def decode(self, data: bytes) -> Image.Image:
        """Decodes a file on the store's thread."""
        metrics.IMAGES_DECODED.inc()
        return await asyncio.wrap_future(self._thread.submit(decode_image, data))

    async def _receive(
        self, images: Sequence[pb.Image], salt: str
    ) -> list[StoredImage[L] | RequestError]:
        num_bytes = sum(len(image.data) for image in images)
        metrics.IMAGE_BYTES.inc(num_bytes)
        if self._waiting_bytes + num_bytes > MAX_WAITING_BYTES:
            raise _overloaded("Too many images wait to be decoded.")
        self._waiting_bytes += num_bytes
        try:
            keys, files = await asyncio.to_thread(_identify, images, salt)
            return await self._find_or_add(keys, files)
        finally:
            self._waiting_bytes -= num_bytes

    async def _find_or_add(
        self, keys: list[str], files: dict[str, _File]
    ) -> list[StoredImage[L] | RequestError]:
        known = {key: image for key in keys if (image := self._find(key))}
        num_pixels = {key: file.num_pixels for key, file in files.items()}
        num_pixels |= {key: image.width * image.height for key, image in known.items()}
        check_total_pixels(sum(num_pixels.get(key, 0) for key in keys))

        found: dict[str, StoredImage[L] | RequestError] = dict(known)
        for key, file in files.items():
            if key not in found:
                async with self._turn:
                    found[key] = self._find(key) or await self._add(key, file)
        return [found.get(key) or MissingImages([index]) for index, key in enumerate(keys)]

    def _find(self, key: str) -> StoredImage[L] | None:
        if image := self._held.get(key):
            self._cache.put(key, image, image.num_bytes)
        return image

    async def _add(self, key: str, file: _File) -> StoredImage[L] | RequestError:
        digest, data, _ = file
        if sum(image.num_bytes for image in self._held.values()) + len(data) > MAX_HELD_BYTES:
            raise _overloaded("The worker holds all the images that it can.")
        try:
            pixels = await self.decode(data)
            layout = await self._prepare(key, pixels)
        except RequestError as error:
            return RequestError(str(error))  # without the traceback, which holds the pixels
        except Exception as error:  # a model's processor may raise anything
            return RequestError(f"The image does not suit this model: {shorten(str(error), 300)}")
        image = self._held[key] = StoredImage(key, digest, data, *pixels.size, layout)
        self._cache.put(key, image, image.num_bytes)
        return image


def _identify(images: Sequence[pb.Image], salt: str) -> tuple[list[str], dict[str, _File]]:
    """Gives each image's key, and the files by key. A digest that comes with data is checked."""
    keys, files = [], {}
    for index, image in enumerate(images):
        data = image.data
        digest = digest_image(data) if data else image.digest
        if image.digest not in (b"", digest):
            raise RequestError(f"The digest of images[{index}] is not that of its data.", "images")
        keys.append(hashlib.sha256(digest + salt.encode()).hexdigest())
        if data:
            files[keys[-1]] = _File(digest, data, count_pixels(data))
    return keys, files


def _overloaded(message: str) -> RequestError:
    return RequestError(message, code=pb.ERROR_CODE_OVERLOADED)
