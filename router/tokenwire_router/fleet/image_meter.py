"""Has workers measure images, and remembers what they say.

A worker is first asked by digest, since another router may have sent it the image. Those that it
lacks go one to a call, so that a worker's death counts against the very image that it was given.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import GRPC_STATUS, MAX_REQUEST_PIXELS, RequestError
from tokenwire_router.errors import Failure, Kind
from tokenwire_router.fleet.connection import Connection
from tokenwire_router.fleet.failover import eligible_workers
from tokenwire_router.fleet.frames import CallFailed, CallRefused
from tokenwire_router.fleet.generation import Superseded, worker_lost
from tokenwire_router.fleet.images import ImageFiles, Measurement
from tokenwire_router.fleet.link import Link, SideCall
from tokenwire_router.fleet.loss_memory import History, kills_workers
from tokenwire_router.fleet.pool import Pool
from tokenwire_router.runtime.fair_semaphore import FairSemaphore
from tokenwire_router.runtime.settings import Settings

_MAX_MEASUREMENTS = 16_384
_MAX_CALLS = 32  # at a time, each with one image
_MAX_WAITING_CALLS = 1024
_POLL_S = 0.02  # only after a failure, or while no worker may be asked
_LONGEST_PAUSE_S = 0.5
_REFUSALS = {
    str(GRPC_STATUS[code].value[0]): code
    for code in (pb.ERROR_CODE_INVALID_REQUEST, pb.ERROR_CODE_OVERLOADED)
}


class ImageMeter:
    """Measures images for one version of a model. Salts share no measurements."""

    def __init__(self, pool: Pool, settings: Settings) -> None:
        self.pool = pool
        self.settings = settings
        self.places = FairSemaphore("images to measure", _MAX_CALLS, _MAX_WAITING_CALLS)
        self._known: OrderedDict[tuple[str, bytes], Measurement] = OrderedDict()

    def forget(self, digests: Sequence[bytes], salt: str) -> None:
        for digest in digests:
            self._known.pop((salt, digest), None)

    async def measure(
        self,
        digests: Sequence[bytes],
        files: ImageFiles,
        *,
        tenant: str,
        salt: str,
        session: bytes,
        is_replaced: Callable[[], bool],
    ) -> dict[bytes, Measurement]:
        """Measures the images, but for those with no file that the worker lacks too.

        New ones go to the worker of `session`, which will so have them for the generation. Raises
        `Superseded` if no worker is left and the version `is_replaced`.
        """
        found = {d: known for d in digests if (known := self._known.get((salt, d)))}
        for digest in found:
            self._known.move_to_end((salt, digest))

        def learn(digest: bytes, said: pb.ImageMeasurement) -> None:
            if said.error.code != pb.ERROR_CODE_IMAGE_MISSING:
                measurement = Measurement(
                    said.num_tokens, said.width, said.height, said.error.message
                )
                found[digest] = self._known[salt, digest] = measurement
                if len(self._known) > _MAX_MEASUREMENTS:
                    self._known.popitem(last=False)

        if new := [digest for digest in dict.fromkeys(digests) if digest not in found]:
            with closing(_Caller(self, tenant, salt, session, is_replaced)) as caller:
                for digest, said in zip(new, await caller.ask(new), strict=True):
                    learn(digest, said)
                for digest in new:
                    if digest in files and digest not in found:
                        _check_pixels(digests, found)
                        (said,) = await caller.ask([digest], files[digest].read)
                        learn(digest, said)
        _check_pixels(digests, found)
        return found


class _Caller:
    """Makes one request's calls of `MeasureImages`, at as many workers as it takes."""

    def __init__(
        self,
        meter: ImageMeter,
        tenant: str,
        salt: str,
        session: bytes,
        is_replaced: Callable[[], bool],
    ) -> None:
        self._pool, self._settings, self._places = meter.pool, meter.settings, meter.places
        self._tenant = tenant
        self._salt = salt
        self._session = session
        self._is_replaced = is_replaced
        self._failed: set[Link] = set()
        self._open: tuple[Link, Connection] | None = None

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None

    async def ask(
        self, digests: list[bytes], read: Callable[[], bytes] | None = None
    ) -> Sequence[pb.ImageMeasurement]:
        """Asks about images by digest. For a single one, `read` may give its data."""
        # Enough for a worker that hangs, the search for another, and that one's answer.
        limit_s = 2 * self._settings.stall_timeout + self._settings.failover_timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                return await self._ask_until_answered(digests, read)
        raise _unmeasured(limit_s)

    async def _ask_until_answered(
        self, digests: list[bytes], read: Callable[[], bytes] | None
    ) -> Sequence[pb.ImageMeasurement]:
        history = History(self._tenant, self._pool.model.name)
        named = pb.GenerateRequest(images=[pb.Image(digest=digest) for digest in digests])
        timeout_s, give_up_at = self._settings.failover_timeout, None
        pause_s = _POLL_S
        while True:
            has_waited = give_up_at is not None and time.monotonic() >= give_up_at
            async with self._places.place_for(self._tenant):
                self._pool.memory.recall(history, named, None)
                if history.record.is_convicted:
                    raise kills_workers()
                link = self._choose(history, has_waited)
                if link and (measurements := await self._try(link, history, named, read)):
                    if read:
                        history.record.acquit()
                    return measurements
            if history.record.is_convicted:
                raise kills_workers()
            if self._is_replaced():
                raise Superseded
            if has_waited:
                raise _unmeasured(timeout_s)
            give_up_at = give_up_at or time.monotonic() + timeout_s
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _choose(self, history: History, has_waited: bool) -> Link | None:
        ready = [link for link in self._pool.links if link.is_ready]
        eligible = eligible_workers(history.record, ready, has_waited=has_waited)
        candidates = [link for link in eligible if link not in self._failed] or eligible
        if self._open and self._open[0] in candidates:
            return self._open[0]
        return self._pool.worker_of(self._session, candidates) if candidates else None

    async def _try(
        self,
        link: Link,
        history: History,
        named: pb.GenerateRequest,
        read: Callable[[], bytes] | None,
    ) -> Sequence[pb.ImageMeasurement]:
        """Makes one call. It gives nothing if another is worth making."""
        request = pb.MeasureImagesRequest(images=named.images, cache_salt=self._salt)
        if read:
            request.images[0].data = read()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.stall_timeout) as timeout:

                def on_loss() -> None:
                    if not timeout.expired():
                        timeout.reschedule(0)

                with link.hosting(SideCall(history, named, on_loss)):
                    if measurements := await self._call(link, request):
                        return measurements
                    # If the worker has died, its link must find this call there, to blame it.
                    link.probe()
                    while link.is_ready and not link.is_live:
                        await asyncio.sleep(_POLL_S)
        self._failed.add(link)
        self.close()
        return ()

    async def _call(
        self, link: Link, request: pb.MeasureImagesRequest
    ) -> Sequence[pb.ImageMeasurement]:
        response = pb.MeasureImagesResponse()
        try:
            if not self._open or self._open[0] is not link:
                self.close()
                self._open = link, await link.connect()
            await self._open[1].unary_stream("MeasureImages", request, response.ParseFromString)
        except CallRefused as error:
            if error.status in _REFUSALS:
                raise RequestError(error.details, "images", _REFUSALS[error.status]) from None
        except (CallFailed, OSError):
            pass
        return response.measurements


def too_many_images(message: str) -> Failure:
    """Refuses images as a long prompt is refused, since clients then shorten their history."""
    return Failure(Kind.PROMPT_TOO_LONG, message, param="images", code="context_length_exceeded")


def _unmeasured(waited_s: float) -> Failure:
    return worker_lost(f"No worker could measure the images in {waited_s:g} s.")


def _check_pixels(digests: Sequence[bytes], found: dict[bytes, Measurement]) -> None:
    if sum(found[d].width * found[d].height for d in digests if d in found) > MAX_REQUEST_PIXELS:
        raise too_many_images(f"The images have more than {MAX_REQUEST_PIXELS:,} pixels in all.")
