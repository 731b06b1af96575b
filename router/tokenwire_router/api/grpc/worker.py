"""`tokenwire.v1.Worker` for gRPC clients: every model, with routing and failover behind it."""

import asyncio

import grpc

from tokenwire_common.grammars import check_grammar
from tokenwire_common.rpc_server import RpcContext
from tokenwire_protos.transport import split_files
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import check_request
from tokenwire_router.api.grpc.calls import serving_call
from tokenwire_router.core.router import Router
from tokenwire_router.fleet.generation import Generation, Listener

_MAX_TOKENS_PER_MESSAGE = 4096


class WorkerService:
    """Answers as a worker would, for all the models of the catalog."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._catalog = router.catalog

    async def Generate(self, request: pb.GenerateRequest, rpc: RpcContext) -> None:
        async with serving_call(self._router, "Generate", rpc, request.request_id) as context:
            version = self._catalog.find(request.model or None)
            if request.grammar.WhichOneof("kind"):
                await check_grammar(request.grammar)
            check_request(request, version.model)
            listener = _Waker()
            with (
                version.admit(context, request.model) as permit,
                permit.generate(request, listener) as generation,
            ):
                await rpc.send_initial_metadata((("x-request-id", context.id),))
                await _relay(generation, listener.has_news, rpc)

    async def Describe(self, request: pb.DescribeRequest, rpc: RpcContext) -> pb.DescribeResponse:
        async with serving_call(self._router, "Describe", rpc):
            versions = map(self._catalog.find, self._catalog.names())
            return pb.DescribeResponse(models=[version.model for version in versions])

    async def GetTokenizer(self, request: pb.GetTokenizerRequest, rpc: RpcContext) -> None:
        async with serving_call(self._router, "GetTokenizer", rpc):
            for chunk in split_files(self._catalog.find(request.model or None).tokenizer.files):
                await rpc.write(chunk)

    async def MeasureImages(self, request: pb.MeasureImagesRequest, rpc: RpcContext) -> None:
        await rpc.abort(grpc.StatusCode.UNIMPLEMENTED, "This is a router. Use Generate.")

    async def Multiplex(self, commands: object, rpc: RpcContext) -> None:
        await rpc.abort(grpc.StatusCode.UNIMPLEMENTED, "This is a router. Use Generate.")


class _Waker(Listener):
    """Sets an event at each step, for the task that writes to the client."""

    def __init__(self) -> None:
        self.has_news = asyncio.Event()

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        self.has_news.set()


async def _relay(generation: Generation, has_news: asyncio.Event, rpc: RpcContext) -> None:
    """Sends a generation's tokens. It keeps them all anyway, so a slow client needs no buffer."""
    ending = asyncio.create_task(generation.wait())
    ending.add_done_callback(lambda _: has_news.set())
    num_sent = 0
    try:
        while True:
            if num_sent < len(generation.token_ids):
                unsent = slice(num_sent, num_sent + _MAX_TOKENS_PER_MESSAGE)
                response = pb.GenerateResponse(
                    token_ids=generation.token_ids[unsent],
                    logprobs=generation.logprobs[unsent],
                    prefill=None if num_sent else generation.prefill,
                )
                num_sent += len(response.token_ids)
                await rpc.write(response)
            elif ending.done():
                await rpc.write(pb.GenerateResponse(finish_reason=ending.result()))
                return
            else:
                has_news.clear()
                await has_news.wait()
    finally:
        ending.cancel()
