"""`POST /v1/completions`."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import cast

import msgspec
from aiohttp import web

from tokenwire_router.api.http.body import read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.streamed import send_streamed
from tokenwire_router.api.http.whole import Collector, send_whole
from tokenwire_router.api.openai.chunks import ChunkWriter, new_head, whole_reply
from tokenwire_router.api.openai.fields import GenerationFields, ResponseFormat
from tokenwire_router.api.structs import Count, Unsupported
from tokenwire_router.core.requests import Details, RawPrompts, TextRequest
from tokenwire_router.core.text import plan_reply
from tokenwire_router.core.writer import Usage
from tokenwire_router.errors import bad_request
from tokenwire_router.runtime.limits import MAX_CHOICES
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import CONTENT
from tokenwire_router.typedefs import Json


class CompletionRequest(GenerationFields, kw_only=True):
    """The body of a completions request."""

    prompt: str | list[str | Count | list[Count]]
    max_tokens: Count | None = 16
    echo: bool = False
    logprobs: Count | None = None
    add_special_tokens: bool = True
    response_format: ResponseFormat = msgspec.field(default_factory=ResponseFormat)

    suffix: Unsupported = None
    prompt_embeds: Unsupported = None

    def to_request(self, num_bytes: int) -> TextRequest:
        shape = self.shape(self.response_format)
        prompts = RawPrompts(self._prompts(), self.add_special_tokens, self.echo, **shape)
        request = self.text_request(prompts, num_bytes, top_logprobs=self.logprobs)
        if self.echo and (self.logprobs is not None or self.max_tokens == 0):
            request.details = request.details or Details()
        return request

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


class CompletionWriter(ChunkWriter):
    """Streams one choice of a completion."""

    __slots__ = ()

    object_name = "text_completion"

    def delta_fields(self, text: str) -> Json:
        return {"text": text}

    def prompt_ids_chunk(self, prompt_ids: Json) -> bytes:
        return self.chunk({"text": "", **prompt_ids})

    @staticmethod
    def logprobs_field(logprobs: list[TokenLogprob], text_offset: int) -> Json:
        tokens = [logprob.token for logprob in logprobs]
        return {
            "tokens": tokens,
            "token_logprobs": [logprob.logprob for logprob in logprobs],
            "top_logprobs": [_by_token(logprob) for logprob in logprobs],
            "text_offset": list(accumulate(map(len, tokens), initial=text_offset))[:-1],
        }


async def create_completion(request: web.Request) -> web.StreamResponse:
    fields, asked = await read_request(request, CompletionRequest, CompletionRequest.to_request)
    with await plan_reply(request.app[ROUTER], request[CONTEXT], asked) as reply:
        head, indexes = new_head("cmpl", reply.model.name), range(reply.num_choices)
        if fields.stream:
            writers = [CompletionWriter(head, n, fields.includes_usage) for n in indexes]
            return await send_streamed(request, writers, reply.run)
        return await send_whole(
            request,
            reply.run,
            partial(_whole_completion, head),
            num_choices=reply.num_choices,
            logprobs_field=None if fields.logprobs is None else CompletionWriter.logprobs_field,
        )


def _whole_completion(head: Json, choices: Sequence[Collector], usage: Usage) -> Json:
    texts = [{"text": choice.text(CONTENT)} for choice in choices]
    return whole_reply(head | {"object": CompletionWriter.object_name}, choices, texts, usage)


def _by_token(logprob: TokenLogprob) -> dict[str, float] | None:
    """The alternatives and the chosen token, by their text. Of two alike, the likelier stays."""
    if math.isnan(logprob.logprob):  # a prompt's first token
        return None
    values: dict[str, float] = {}
    for candidate in (*logprob.top_logprobs, logprob):
        values.setdefault(candidate.token, candidate.logprob)
    return values
