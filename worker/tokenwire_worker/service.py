"""The RPCs of `tokenwire.v1.Worker`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenwire_common.rpc_server import RpcContext
from tokenwire_common.version import VERSION
from tokenwire_protos.transport import split_files
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import GRPC_STATUS, RequestError, check_model_name
from tokenwire_worker.dispatcher import Dispatcher
from tokenwire_worker.outbox import Outbox


class WorkerService:
    """Implements the `Worker` service on a dispatcher. worker.proto describes each RPC."""

    def __init__(self, dispatcher: Dispatcher, tokenizer_files: dict[str, bytes]) -> None:
        self._dispatcher = dispatcher
        self._tokenizer_files = tokenizer_files

    async def Multiplex(self, commands: AsyncIterator[pb.Commands], context: RpcContext) -> None:
        async with _errors_as_status(context):
            with self._dispatcher.connect() as outbox:
                reader = asyncio.create_task(self._read_commands(commands, outbox))
                outbox.flush()  # the first step tells the router that the link is open
                try:
                    async for step in outbox.steps():
                        await context.write(step)
                        if reader.done():
                            return reader.result()
                finally:
                    reader.cancel()

    async def _read_commands(self, commands: AsyncIterator[pb.Commands], outbox: Outbox) -> None:
        try:
            async for batch in commands:
                if batch.HasField("has_more"):
                    self._dispatcher.set_has_more(outbox, batch.has_more)
                for submit in batch.submits:
                    self._dispatcher.submit(outbox, submit.handle, submit.request)
                for handle in batch.cancels:
                    self._dispatcher.cancel(outbox, handle)
        finally:
            outbox.flush()  # wakes `Multiplex`, so that it sees this end

    async def Generate(self, request: pb.GenerateRequest, context: RpcContext) -> None:
        async with _errors_as_status(context):
            with self._dispatcher.connect() as outbox:
                self._dispatcher.submit(outbox, 0, request)
                await context.send_initial_metadata(())
                async for step in outbox.steps():
                    finish = step.finishes[0] if step.finishes else pb.Finish()
                    failed = finish.reason == pb.FINISH_REASON_ERROR
                    response = pb.GenerateResponse(
                        token_ids=step.token_ids,
                        logprobs=[step.logprobs[index] for index in sorted(step.logprobs)],
                        prefill=step.prefills.get(0),
                        prompt_logprobs=step.prompt_logprobs.get(0),
                        finish_reason=pb.FINISH_REASON_UNSPECIFIED if failed else finish.reason,
                    )
                    if response.ByteSize():
                        await context.write(response)
                    if failed:
                        raise RequestError(finish.error.message, code=finish.error.code)
                    if finish.reason:
                        return

    async def Describe(
        self, request: pb.DescribeRequest, context: RpcContext
    ) -> pb.DescribeResponse:
        return pb.DescribeResponse(models=[self._dispatcher.model], version=VERSION)

    async def GetTokenizer(self, request: pb.GetTokenizerRequest, context: RpcContext) -> None:
        async with _errors_as_status(context):
            check_model_name(request.model, self._dispatcher.model)
        for chunk in split_files(self._tokenizer_files):
            await context.write(chunk)

    async def MeasureImages(
        self, request: pb.MeasureImagesRequest, context: RpcContext
    ) -> pb.MeasureImagesResponse:
        async with _errors_as_status(context):
            return pb.MeasureImagesResponse(measurements=await self._dispatcher.measure(request))


@asynccontextmanager
async def _errors_as_status(context: RpcContext) -> AsyncIterator[None]:
    """Ends the call with the gRPC status of any `RequestError` that is raised inside."""
    try:
        yield
    except RequestError as error:
        await context.abort(GRPC_STATUS[error.code], str(error))
