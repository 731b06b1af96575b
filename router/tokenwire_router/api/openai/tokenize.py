"""`POST /tokenize` and `POST /detokenize`, as vLLM has them."""

from typing import Annotated, Any

import msgspec
from aiohttp import web

from tokenwire_protos.validation import check_token_ids
from tokenwire_router.api.http.body import read_request
from tokenwire_router.api.http.keys import CONTEXT, ROUTER
from tokenwire_router.api.http.large_json import send_encoded
from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.structs import Count, to_struct
from tokenwire_router.core.requests import RawPrompts, TextRequest
from tokenwire_router.core.text import tokenize_prompt
from tokenwire_router.errors import bad_request
from tokenwire_router.runtime.limits import MAX_DETOKENIZE_TOKENS
from tokenwire_router.runtime.offload import offload
from tokenwire_router.typedefs import Json


class TokenizeRequest(msgspec.Struct):
    """The body of `/tokenize`."""

    model: str | None = None
    prompt: str | None = None
    messages: Any = None  # with these, the body is read again as a chat request
    add_special_tokens: bool = True
    return_token_strs: bool = False


class DetokenizeRequest(msgspec.Struct):
    """The body of `/detokenize`."""

    tokens: Annotated[list[Count], msgspec.Meta(max_length=MAX_DETOKENIZE_TOKENS)]
    model: str | None = None


async def tokenize(request: web.Request) -> web.StreamResponse:
    body, num_bytes = await read_request(request, Json, lambda _, num_bytes: num_bytes)
    fields = to_struct(body, TokenizeRequest)
    if (fields.prompt is None) == (fields.messages is None):
        raise bad_request("Give either prompt or messages.", "prompt")
    context, model = request[CONTEXT], fields.model or ""

    def to_request() -> TextRequest:
        if fields.prompt is None:
            return to_struct(body | {"model": model}, ChatRequest).to_request(num_bytes)
        prompts = RawPrompts([fields.prompt], fields.add_special_tokens)
        return TextRequest(model=model, prompt=prompts, num_bytes=num_bytes)

    asked = await offload(num_bytes, to_request, context.tenant)
    version, token_ids = await tokenize_prompt(request.app[ROUTER], context, asked, None)

    def work() -> bytes:
        names = map(version.tokenizer.vocabulary.name_of, token_ids)
        reply = {
            "count": len(token_ids),
            "max_model_len": version.model.context_length,
            "tokens": token_ids[:],
            "token_strs": list(names) if fields.return_token_strs else None,
        }
        return encode_json(reply)

    return await send_encoded(request, await offload(len(token_ids), work, context.tenant))


async def detokenize(request: web.Request) -> web.StreamResponse:
    fields, num_bytes = await read_request(request, DetokenizeRequest, lambda _, size: size)
    version = request.app[ROUTER].catalog.find(fields.model or None)

    def work() -> bytes:
        check_token_ids("tokens", fields.tokens, version.model)
        return encode_json({"prompt": version.tokenizer.decode(fields.tokens)})

    return await send_encoded(request, await offload(num_bytes, work, request[CONTEXT].tenant))
