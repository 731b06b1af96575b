"""`tokenwire.v1.Worker` for gRPC clients: every model, with routing and failover behind it."""

import grpc

from tokenwire_common.grammars import check_grammar
from tokenwire_common.rpc_server import RpcContext
from tokenwire_protos.transport import split_files
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import check_prompt_length, check_request
from tokenwire_router.api.grpc.calls import serving_call
from tokenwire_router.api.grpc.requests import receive_request
from tokenwire_router.context import choose_request_id
from tokenwire_router.core.follower import Follower
from tokenwire_router.core.router import Router
from tokenwire_router.fleet.generation import Generation

_MAX_TOKENS_PER_MESSAGE = 4096
_BYTES_PER_TOKEN_ID = 8  # protobuf doubles a list as it parses it, and keeps the shorter ones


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
            version = self._catalog.find(request.model or None)
            _check(request, version.model)
            num_tokens = len(request.prompt_ids) + len(request.resumed_ids)
            budget.add(context, _BYTES_PER_TOKEN_ID * num_tokens)
            if request.grammar.WhichOneof("kind"):
                await check_grammar(request.grammar)
            follower = Follower(budget, context)
            with (
                version.admit(context, request.model) as permit,
                permit.generate(request, follower) as generation,
                follower.following(generation),
            ):
                budget.release_if_ordinary(context)
                await rpc.send_initial_metadata((("x-request-id", context.id),))
                await _relay(generation, follower, rpc)

    async def Describe(self, _: object, rpc: RpcContext) -> pb.DescribeResponse:
        async with serving_call(self._router, "Describe", rpc):
            versions = map(self._catalog.find, self._catalog.names())
            return pb.DescribeResponse(models=[version.model for version in versions])

    async def GetTokenizer(self, _: object, rpc: RpcContext) -> None:
        budget = self._router.budget
        async with serving_call(self._router, "GetTokenizer", rpc) as context:
            request = await receive_request(budget, context, rpc, pb.GetTokenizerRequest)
            for chunk in split_files(self._catalog.find(request.model or None).tokenizer.files):
                await rpc.write(chunk)

    async def MeasureImages(self, _: object, rpc: RpcContext) -> None:
        await rpc.abort(grpc.StatusCode.UNIMPLEMENTED, "This is a router. Use Generate.")

    async def Multiplex(self, commands: object, rpc: RpcContext) -> None:
        await rpc.abort(grpc.StatusCode.UNIMPLEMENTED, "This is a router. Use Generate.")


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
        )
        del generation.logprobs[: len(token_ids)]
        is_first = False
        await rpc.write(response)
    await rpc.write(pb.GenerateResponse(finish_reason=await generation.wait()))
