"""`POST /v1/completions`."""

from typing import cast

from aiohttp import web

from tokenwire_router.api.http.body import read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.reply import send_streamed, send_whole
from tokenwire_router.api.openai.chunks import CompletionRendering
from tokenwire_router.api.openai.fields import Count, GenerationFields, Unsupported
from tokenwire_router.api.openai.tools import ResponseFormat
from tokenwire_router.core.requests import RawPrompts, TextRequest
from tokenwire_router.core.text import admit_text
from tokenwire_router.errors import bad_request, unsupported
from tokenwire_router.runtime.limits import MAX_CHOICES


class CompletionRequest(GenerationFields, kw_only=True):
    prompt: str | list[str | Count | list[Count]]
    max_tokens: Count | None = 16
    echo: bool = False
    logprobs: Count | None = None
    add_special_tokens: bool = True

    response_format: ResponseFormat | None = None
    suffix: Unsupported = None
    prompt_embeds: Unsupported = None

    def for_core(self, num_bytes: int) -> TextRequest:
        if self.echo and self.logprobs is not None:
            raise unsupported("echo", "echo with logprobs, which asks for those of the prompt,")
        if self.response_format and self.response_format.type != "text":
            raise unsupported("response_format", "response_format outside chat")
        prompts = RawPrompts(self._prompts(), self.add_special_tokens, self.echo)
        return self.text_request(prompts, num_bytes, top_logprobs=self.logprobs)

    def _prompts(self) -> list[str | list[int]]:
        if isinstance(self.prompt, str):
            return [self.prompt]
        is_token_id = [isinstance(item, int) for item in self.prompt]
        if all(is_token_id):
            return [cast(list[int], self.prompt)]
        if any(is_token_id):
            raise bad_request("prompt mixes token IDs with whole prompts.", "prompt")
        if len(self.prompt) * self.n > MAX_CHOICES:
            message = f"The prompts times n make more than the limit of {MAX_CHOICES} choices."
            raise bad_request(message, "prompt")
        return cast(list[str | list[int]], self.prompt)


async def create_completion(request: web.Request) -> web.StreamResponse:
    fields, text = await read_request(request, CompletionRequest, CompletionRequest.for_core)
    async with admit_text(request.app[ROUTER].catalog, request[CONTEXT], text) as reply:
        send = send_streamed if fields.stream else send_whole
        return await send(request, CompletionRendering(reply, fields), reply.run)
