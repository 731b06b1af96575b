"""Readies a request's images before it is planned, so that all that is wrong with them is a 400."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import MAX_REQUEST_IMAGE_BYTES, check_prompt_length
from tokenwire_router.context import RequestContext
from tokenwire_router.conversation import Conversation, KnownImage, Part
from tokenwire_router.core.image_sources import BadImage, identify_images, replace_images
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Version
from tokenwire_router.errors import renaming_params
from tokenwire_router.fleet.generation import Superseded
from tokenwire_router.fleet.image_meter import too_many_images
from tokenwire_router.fleet.images import ImageFiles, Measurement, PromptImages
from tokenwire_router.runtime.offload import offload

# Decoding and hashing this many bytes takes about as long as tokenizing one.
_BYTES_PER_BYTE_OF_TEXT = 64


@dataclass
class MeasuredImages:
    """A request's images, as the workers of one version have measured them."""

    files: ImageFiles
    measurements: dict[bytes, Measurement]
    session: bytes  # whose worker has them now

    def for_prompt(self, request: pb.GenerateRequest, model: pb.Model) -> PromptImages:
        """What the generations of `request` need. Raises if its images leave the reply no room."""
        num_added = sum(self.measurements[image.digest].num_tokens - 1 for image in request.images)
        check_prompt_length(len(request.prompt_ids) + num_added, model)
        return PromptImages(self.files, num_added)

    def expand(self, request: pb.GenerateRequest, model: pb.Model) -> list[int]:
        """Repeats each placeholder once for each token of its image."""
        counts = (self.measurements[image.digest].num_tokens for image in request.images)
        expanded, placeholder = [], model.image_token_id
        for token_id in request.prompt_ids:
            expanded += [token_id] * (next(counts, 1) if token_id == placeholder else 1)
        return expanded


@dataclass
class SeenConversation:
    """A conversation in which each image is known by its digest, and has proved readable."""

    conversation: Conversation
    images: MeasuredImages


async def find_and_measure(
    router: Router, context: RequestContext, request: TextRequest, find: Callable[[], Version]
) -> tuple[Version, SeenConversation | None]:
    """Finds the version for a request. If that sees, it measures the request's images."""
    version, conversation = find(), request.prompt
    if not (isinstance(conversation, Conversation) and conversation.images and version.sees):
        return version, None

    def identify() -> tuple[Conversation, ImageFiles, bytes]:
        known, files = identify_images(conversation)
        return known, files, request.name_session(known)

    num_bytes = sum(len(image.source) for image in conversation.images) // _BYTES_PER_BYTE_OF_TEXT
    with renaming_params(images="messages"):
        _check_count(len(conversation.images), version.model)
        known, files, session = await offload(
            request.num_bytes + num_bytes, identify, context.tenant
        )
        digests = [part.digest for part in known.parts() if isinstance(part, KnownImage)]
        version, images = await measure_images(
            router, context, find, request.model, digests, files, request.mixed_salt, session
        )

    if not version.sees:  # the one that has replaced it meanwhile
        return version, None

    def check(part: Part) -> Part:
        if isinstance(part, KnownImage) and (problem := images.measurements[part.digest].problem):
            raise BadImage(problem)
        return part

    if any(measurement.problem for measurement in images.measurements.values()):
        known = replace_images(known, check)
    return version, SeenConversation(known, images)


async def measure_images(
    router: Router,
    context: RequestContext,
    find: Callable[[], Version],
    model_name: str,
    digests: Sequence[bytes],
    files: ImageFiles,
    salt: str,
    session: bytes,
) -> tuple[Version, MeasuredImages]:
    """Has the version that `find` gives measure images, or the one that replaces it meanwhile."""
    if (num_bytes := sum(file.num_bytes for file in files.values())) > MAX_REQUEST_IMAGE_BYTES:
        limit = f"{MAX_REQUEST_IMAGE_BYTES >> 20} MiB"
        raise too_many_images(f"The images have {num_bytes} bytes; the limit is {limit}.")
    while True:
        version = find()
        context.model = context.model or version.model.name
        version.pool.check_room(context.tenant, 0)  # so that no request waits for a first worker
        try:
            measurements = await version.image_meter.measure(
                digests,
                files,
                tenant=context.tenant,
                salt=salt,
                session=session,
                is_replaced=partial(router.catalog.has_successor, version, model_name, True),
            )
        except Superseded:
            continue
        return version, MeasuredImages(files, measurements, session)


def _check_count(num_images: int, model: pb.Model) -> None:
    if num_images > model.max_images:
        raise too_many_images(f"There are {num_images} images; the limit is {model.max_images}.")
