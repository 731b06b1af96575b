"""`tokenwire.v1.Worker` for gRPC clients: every model, with routing and failover behind it."""

import copy
from collections.abc import Callable, Iterable
from functools import partial

import grpc

from tokenwire_common.grammars import check_grammar
from tokenwire_common.rpc_server import RpcContext
from tokenwire_protos.transport import split_files
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import (
    RequestError,
    check_measure_request,
    check_prompt_length,
    check_request,
    digest_image,
)
from tokenwire_router.api.grpc.calls import serving_call
from tokenwire_router.api.grpc.requests import receive_request
from tokenwire_router.context import RequestContext, choose_request_id, mix_salt
from tokenwire_router.core.follower import Follower
from tokenwire_router.core.images import MeasuredImages, measure_images
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Version
from tokenwire_router.errors import bad_request
from tokenwire_router.fleet.generation import Generation
from tokenwire_router.fleet.images import ImageFile, ImageFiles, Measurement
from tokenwire_router.runtime.offload import offload

_MAX_TOKENS_PER_MESSAGE = 4096


class WorkerService:
    """Answers as a worker would, for all the models of the catalog."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._catalog = router.catalog

    async def Generate(self, _: object, rpc: RpcContext) -> None:
        budget = self._router.budget
        async with serving_call(self._router, "Generate", rpc) as context:
            request = await receive_request(budget, context, rpc, pb.GenerateRequest)
            if request.request_id:
                context.id = choose_request_id(request.request_id)
            find = partial(
                self._catalog.find,
                request.model or None,
                needs_images=bool(request.images),
                adapter_digest=request.adapter_digest,
            )
            version = find()
            _check(request, version.model)
            images, session = None, b""
            if request.images:
                version, measured = await self._measure(context, request, find)
                _check_measured(request, measured)
                request = copy.deepcopy(request)  # which frees the data that was taken out of it
                budget.hold(context, context.num_bytes_held // 2)
                images, session = measured.for_prompt(request, version.model), measured.session
            budget.add_tokens(context, len(request.prompt_ids) + len(request.resumed_ids))
            if request.grammar.WhichOneof("kind"):
                await check_grammar(request.grammar, tenant=context.tenant)
            follower = Follower(budget, context)
            with (
                version.admit(context, request.model) as permit,
                permit.generate(request, follower, session=session, images=images) as generation,
                follower.following(generation),
            ):
                await rpc.send_initial_metadata((("x-request-id", context.id),))
                await _relay(generation, follower, rpc)

    async def Describe(self, _: object, rpc: RpcContext) -> pb.DescribeResponse:
        async with serving_call(self._router, "Describe", rpc):
            versions = (self._catalog.find(n, needs_images=True) for n in self._catalog.names())
            return pb.DescribeResponse(models=[version.model for version in versions])

    async def GetTokenizer(self, _: object, rpc: RpcContext) -> None:
        budget = self._router.budget
        async with serving_call(self._router, "GetTokenizer", rpc) as context:
            request = await receive_request(budget, context, rpc, pb.GetTokenizerRequest)
            for chunk in split_files(self._catalog.find(request.model or None).tokenizer.files):
                await rpc.write(chunk)

    async def MeasureImages(self, _: object, rpc: RpcContext) -> pb.MeasureImagesResponse:
        budget = self._router.budget
        async with serving_call(self._router, "MeasureImages", rpc) as context:
            request = await receive_request(budget, context, rpc, pb.MeasureImagesRequest)
            find = partial(self._catalog.find, request.model or None, needs_images=True)
            check_measure_request(request, find().model)
            _, measured = await self._measure(context, request, find)
            found = (measured.measurements.get(image.digest) for image in request.images)
            return pb.MeasureImagesResponse(measurements=map(_to_message, found))

    async def Multiplex(self, commands: object, rpc: RpcContext) -> None:
        await rpc.abort(grpc.StatusCode.UNIMPLEMENTED, "This is a router. Use Generate.")

    async def _measure(
        self,
        context: RequestContext,
        request: pb.GenerateRequest | pb.MeasureImagesRequest,
        find: Callable[[], Version],
    ) -> tuple[Version, MeasuredImages]:
        """Measures a request's images, and leaves only their digests in it.

        Requests that begin with the same image go to the same worker.
        """
        images, salt = request.images, mix_salt(context.tenant, request.cache_salt)
        self._router.budget.add(context, context.num_bytes_held)  # while the data is there twice
        files = await offload(context.num_bytes_held, partial(_take_files, images), context.tenant)
        digests = [image.digest for image in images]
        if isinstance(request, pb.MeasureImagesRequest):  # which must leave them at a worker
            find().image_meter.forget(digests, salt)
        session = salt.encode() + b"".join(digests[:1])
        return await measure_images(
            self._router, context, find, request.model, digests, files, salt, session
        )


def _take_files(images: Iterable[pb.Image]) -> ImageFiles:
    files = {}
    for index, image in enumerate(images):
        if data := image.data:
            if image.digest not in (b"", digest := digest_image(data)):
                raise bad_request(
                    f"The digest of images[{index}] is not that of its data.", "images"
                )
            files[digest] = ImageFile(len(data), partial(bytes, data))
            image.digest, image.data = digest, b""
    return files


def _to_message(found: Measurement | None) -> pb.ImageMeasurement:
    if not found:
        message = "The image is not here. Send its data."
        return pb.ImageMeasurement(
            error=pb.Error(code=pb.ERROR_CODE_IMAGE_MISSING, message=message)
        )
    if found.problem:
        error = pb.Error(code=pb.ERROR_CODE_INVALID_REQUEST, message=found.problem)
        return pb.ImageMeasurement(error=error)
    return pb.ImageMeasurement(num_tokens=found.num_tokens, width=found.width, height=found.height)


def _check_measured(request: pb.GenerateRequest, measured: MeasuredImages) -> None:
    for index, image in enumerate(request.images):
        if (error := _to_message(measured.measurements.get(image.digest)).error).code:
            raise RequestError(f"images[{index}]: {error.message}", "images", error.code)


def _check(request: pb.GenerateRequest, model: pb.Model) -> None:
    """Checks what a worker would, and that the tokens which the client resumes fit too."""
    if (num_tokens := len(request.prompt_ids) + len(request.resumed_ids)) > model.context_length:
        check_prompt_length(num_tokens, model)
    check_request(request, model)


async def _relay(generation: Generation, follower: Follower, rpc: RpcContext) -> None:
    """Sends a generation's tokens. It keeps their IDs anyway, so only logprobs are a backlog."""
    is_first = True
    while token_ids := await follower.take(_MAX_TOKENS_PER_MESSAGE):
        response = pb.GenerateResponse(
            token_ids=token_ids,
            logprobs=generation.logprobs[: len(token_ids)],
            prefill=generation.prefill if is_first else None,
            prompt_logprobs=generation.prompt_logprobs if is_first else None,
        )
        del generation.logprobs[: len(token_ids)]
        is_first = False
        await rpc.write(response)
    await rpc.write(pb.GenerateResponse(finish_reason=await generation.wait()))
