"""`POST /tokenize` and `POST /detokenize`, as vLLM has them."""

from typing import Annotated, Any

import msgspec
from aiohttp import web

from tokenwire_protos.validation import check_token_ids
from tokenwire_router.api.http.body import read_request
from tokenwire_router.api.http.keys import ROUTER
from tokenwire_router.api.http.parsing import to_struct
from tokenwire_router.api.http.sse import encode_json
from tokenwire_router.api.http.whole import send_encoded
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.openai.fields import Count
from tokenwire_router.errors import bad_request
from tokenwire_router.runtime.limits import MAX_DETOKENIZE_TOKENS, MAX_TOKENIZE_CHARS
from tokenwire_router.runtime.offload import offload
from tokenwire_router.text.tokenizer import ModelTokenizer
from tokenwire_router.typedefs import Json


class TokenizeRequest(msgspec.Struct):
    model: str | None = None
    prompt: str | None = None
    messages: Any = None  # makes it a `_Chat`
    add_special_tokens: bool | None = None
    return_token_strs: bool = False


class _Chat(ChatRequest, kw_only=True):
    model: str = ""


class DetokenizeRequest(msgspec.Struct):
    tokens: Annotated[list[Count], msgspec.Meta(max_length=MAX_DETOKENIZE_TOKENS)]
    model: str | None = None


async def tokenize(request: web.Request) -> web.StreamResponse:
    fields, num_bytes = await read_request(request, Json, lambda _, num_bytes: num_bytes)
    asked = to_struct(fields, TokenizeRequest)
    if (asked.prompt is None) == (asked.messages is None):
        raise bad_request("Give either prompt or messages.", "prompt")
    version = request.app[ROUTER].catalog.find_or_only(asked.model)
    tokenizer = version.tokenizer

    def work() -> bytes:
        text, adds_special = asked.prompt, asked.add_special_tokens is not False
        if text is None:
            chat = to_struct(fields, _Chat).chat()
            text = tokenizer.render_chat(chat.conversation, version.model)
            adds_special = chat.add_special_tokens
        param = "messages" if asked.prompt is None else "prompt"
        token_ids = encode_past_context(tokenizer, text, param, adds_special)
        names = map(tokenizer.vocabulary.name_of, token_ids)
        reply = {
            "count": len(token_ids),
            "max_model_len": version.model.context_length,
            "tokens": token_ids,
            "token_strs": list(names) if asked.return_token_strs else None,
        }
        return encode_json(reply)

    return await send_encoded(request, await offload(num_bytes, work))


def encode_past_context(
    tokenizer: ModelTokenizer, text: str, param: str, adds_special: bool = False
) -> list[int]:
    """The model's context is no limit on a text that is only counted, so it has its own."""
    if len(text) > MAX_TOKENIZE_CHARS:
        message = f"The text is longer than the limit of {MAX_TOKENIZE_CHARS} characters."
        raise bad_request(message, param)
    return tokenizer.encode(text, adds_special)


async def detokenize(request: web.Request) -> web.StreamResponse:
    asked, num_bytes = await read_request(request, DetokenizeRequest, lambda _, size: size)
    version = request.app[ROUTER].catalog.find_or_only(asked.model)

    def work() -> bytes:
        check_token_ids("tokens", asked.tokens, version.model)
        return encode_json({"prompt": version.tokenizer.decode(asked.tokens)})

    return await send_encoded(request, await offload(num_bytes, work))
