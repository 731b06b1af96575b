"""Works out what a text request asks of one version's workers, and how to read their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenwire_common.grammars import check_grammar
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import check_request
from tokenwire_router.core.requests import Chat, RawPrompts, TextRequest
from tokenwire_router.core.session import name_session
from tokenwire_router.core.version import Version
from tokenwire_router.errors import bad_request, quoted, renaming_params
from tokenwire_router.runtime.offload import offload
from tokenwire_router.text.reply.decoder import TextDecoder
from tokenwire_router.text.reply.grammar import write_grammar
from tokenwire_router.text.reply.spec import PLAIN_TEXT, ReplyFormat
from tokenwire_router.text.reply.token_tables import TokenTables
from tokenwire_router.typedefs import Json


@dataclass
class Plan:
    version: Version
    request: TextRequest
    worker_requests: list[pb.GenerateRequest]  # one for each prompt, which its choices share
    reply_format: ReplyFormat = PLAIN_TEXT
    echoes: Sequence[str] = ()  # for each prompt, the text that its choices begin with
    session: bytes = b""
    closer_ids: Sequence[int] = ()  # what ends reasoning at its budget, if it has one

    @property
    def num_choices(self) -> int:
        return len(self.worker_requests) * self.request.n

    @cached_property
    def end_token_ids(self) -> frozenset[int]:
        model_ends = () if self.request.ignore_eos else self.version.model.end_token_ids
        return frozenset([*model_ends, *self.request.stop_token_ids])

    def find_tables(self) -> TokenTables:
        stops = self.request.stop_strings
        return self.version.tokenizer.tables(self.reply_format, self.end_token_ids, stops)

    def new_decoder(self, tables: TokenTables) -> TextDecoder:
        detokenizer = self.version.tokenizer.vocabulary.detokenizer(after_text=self.request.is_raw)
        return TextDecoder(detokenizer, self.request.stop_strings, tables.spellings)


async def make_plan(version: Version, request: TextRequest, session_key: str) -> Plan:
    """Raises every refusal that the request itself deserves."""
    prompt = request.prompt
    if isinstance(prompt, RawPrompts):
        return await offload(request.num_bytes, lambda: _plan_raw(version, request, prompt))
    cause_of_grammar = "tool_choice" if prompt.forces_call else "response_format"
    with renaming_params(prompt="messages", grammar=cause_of_grammar):
        plan = await offload(
            request.num_bytes, lambda: _plan_chat(version, request, prompt, session_key)
        )
    if (grammar := plan.worker_requests[0].grammar).lark:
        await check_grammar(grammar, "tools" if prompt.forces_call else "response_format")
    return plan


def _plan_chat(version: Version, request: TextRequest, chat: Chat, session_key: str) -> Plan:
    tokenizer, model = version.tokenizer, version.model
    tools = _callable_tools(chat)
    schema = None if chat.forces_call else chat.schema
    is_constrained = chat.forces_call or schema is not None
    if request.thinking_budget == 0 and not is_constrained:
        chat.conversation.variables = {**chat.conversation.variables, "enable_thinking": False}

    text = tokenizer.render_chat(chat.conversation, model)
    prompt = tokenizer.encode_prompt(
        text, model, add_special_tokens=chat.add_special_tokens, salt=request.cache_salt
    )
    reply_format = tokenizer.chat_template.reply_format(
        text,
        tools,
        is_constrained=is_constrained,
        allows_parallel_calls=chat.allows_parallel_calls and not chat.forced_tool,
        streams_calls=request.streams_calls,
        continued=chat.conversation.continued,
    )
    grammar = ""
    if is_constrained:
        grammar = write_grammar(reply_format, schema, tokenizer.added_token_ids)
    worker_request = _worker_request(model, request, prompt, grammar)
    plan = Plan(version, request, [worker_request], reply_format)
    plan.session = name_session(request, chat, session_key)
    if request.thinking_budget is not None and not is_constrained:  # a grammar cannot be resumed
        plan.closer_ids = tokenizer.encode(reply_format.reasoning_closer)
    return plan


def _plan_raw(version: Version, request: TextRequest, raw: RawPrompts) -> Plan:
    tokenizer, model = version.tokenizer, version.model

    def encode(prompt: str | list[int]) -> pb.GenerateRequest:
        if isinstance(prompt, list):
            return pb.GenerateRequest(prompt_ids=prompt)
        return tokenizer.encode_prompt(
            prompt, model, add_special_tokens=raw.add_special_tokens, salt=request.cache_salt
        )

    plan = Plan(version, request, [_worker_request(model, request, encode(p)) for p in raw.prompts])
    if raw.is_echoed:
        plan.echoes = [p if isinstance(p, str) else tokenizer.decode(p) for p in raw.prompts]
    return plan


def _callable_tools(chat: Chat) -> Sequence[Json]:
    tools = chat.conversation.tools
    if chat.forces_call and not tools:
        raise bad_request("tool_choice asks for a call, but there are no tools.", "tool_choice")
    if not (name := chat.forced_tool):
        return tools
    for tool in tools:
        if tool["function"]["name"] == name:
            return [tool]
    raise bad_request(f"tool_choice names {quoted(name)}, which is not in tools.", "tool_choice")


def _worker_request(
    model: pb.Model, request: TextRequest, asked: pb.GenerateRequest, grammar: str = ""
) -> pb.GenerateRequest:
    """Fills in `asked`, which has its prompt."""
    options = pb.GenerateRequest(
        sampling=model.recommended_sampling,
        max_tokens=request.max_tokens,
        min_tokens=request.min_tokens,
        stop_token_ids=request.stop_token_ids,
        ignore_eos=request.ignore_eos,
        logprobs=request.top_logprobs,
        cache_salt=request.cache_salt,
    )
    asked.MergeFrom(options)
    asked.sampling.MergeFrom(request.sampling)
    if grammar:
        asked.grammar.lark = grammar
    check_request(asked, model)
    return asked
