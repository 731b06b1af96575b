"""Plans a text request: what to ask of one version's workers, and how to read their tokens."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tokenwire_common.grammars import cannot_enforce
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import (
    RequestError,
    check_features,
    check_prompt_length,
    check_request,
    check_total_prompt_logprobs,
    count_prompt_logprobs,
)
from tokenwire_router.conversation import Conversation
from tokenwire_router.core.builder import unreadable
from tokenwire_router.core.grammars import GrammarRequest
from tokenwire_router.core.images import SeenConversation
from tokenwire_router.core.requests import Details, RawPrompts, TextRequest
from tokenwire_router.core.version import Version
from tokenwire_router.errors import bad_request, renaming_params, unsupported, unsupported_because
from tokenwire_router.fleet.images import PromptImages
from tokenwire_router.runtime.limits import MAX_GRAMMAR_BYTES_FOR_ALL_PROMPTS, MAX_TOKENIZE_CHARS
from tokenwire_router.runtime.offload import offload
from tokenwire_router.runtime.packed_ids import PackedIds, count_prompt
from tokenwire_router.text.prompt.chat_template import Prompt
from tokenwire_router.text.reply.closer import encode_closer
from tokenwire_router.text.reply.detokenizer import Vocabulary
from tokenwire_router.text.reply.spec import PLAIN_TEXT, ReplySpec
from tokenwire_router.text.reply.token_reader import TokenReader

_MIN_PACKED_CHARS = 24 << 10


@dataclass
class Plan:
    """A text request, made ready for one version of its model. It has passed every check."""

    version: Version
    request: TextRequest
    worker_requests: list[pb.GenerateRequest]  # one for each prompt, which its choices share
    spec: ReplySpec = PLAIN_TEXT
    echoes: Sequence[str] = ()  # for each prompt, the text that its choices begin with
    prompt_ids: Sequence[Sequence[int]] = ()  # for each prompt, if the client asked for them
    session: bytes = b""  # requests of one session go to one worker
    thinking_budget: int = 0  # the tokens of reasoning after which `closer_ids` are inserted
    closer_ids: list[int] = field(default_factory=list)  # empty if there is no budget
    grammar_request: GrammarRequest | None = None  # for a format, a forced call or strict tools
    images: PromptImages | None = None
    packed_ids: PackedIds | None = None  # a long chat's prompt, which its request then lacks

    @property
    def num_choices(self) -> int:
        return len(self.worker_requests) * self.request.n

    @property
    def prompt_tokens(self) -> int:
        num_added = self.images.num_added_tokens if self.images else 0
        return sum(count_prompt(r, self.packed_ids) for r in self.worker_requests) + num_added

    @property
    def vocabulary(self) -> Vocabulary:
        return self.version.tokenizer.vocabulary

    @cached_property
    def end_token_ids(self) -> frozenset[int]:
        model_ends = () if self.request.ignore_eos else self.version.model.end_token_ids
        return frozenset([*model_ends, *self.request.stop_token_ids])

    def new_reader(self) -> TokenReader:
        """Makes the stages that one choice's tokens pass through."""
        stops, shows_special = self.request.stop_strings, self.request.shows_special_tokens
        tables = self.version.tokenizer.tables(self.spec, self.end_token_ids, stops, shows_special)
        detokenizer = self.vocabulary.detokenizer(after_text=self.request.is_raw)
        return TokenReader(detokenizer, self.spec, tables, stops, self.request.min_tokens)

    def owes_answer(self, last_token_id: int) -> bool:
        """Whether the model itself ended a turn of free text, which no client had begun."""
        prompt = self.request.prompt
        return (
            isinstance(prompt, Conversation)
            and not (prompt.continue_final_message or self.spec.is_constrained)
            and last_token_id in self.version.model.end_token_ids
        )


async def make_plan(
    version: Version, request: TextRequest, seen: SeenConversation | None = None
) -> Plan:
    """Plans a request, and raises every refusal that the request itself deserves."""
    prompt, num_bytes, tenant = request.prompt, request.num_bytes, request.tenant
    format_param = request.format_param
    if isinstance(prompt, RawPrompts):
        plan = await offload(num_bytes, lambda: _plan_raw(version, request, prompt), tenant)
        if plan.grammar_request:
            with renaming_params(grammar=format_param, response_format=format_param):
                await _add_grammar(plan, plan.grammar_request)
        return plan
    conversation = seen.conversation if seen else prompt
    cause_of_grammar = "tool_choice" if prompt.forces_call else format_param
    with renaming_params(
        prompt="messages", images="messages", grammar=cause_of_grammar, response_format=format_param
    ):
        try:
            plan = await offload(
                num_bytes, lambda: _plan_chat(version, request, conversation, seen), tenant
            )
        except RequestError:
            # The prompt holds the schema, so a schema that is refused may also make it too long.
            if prompt.schema is not None:
                await _check_format(version, request, conversation)
            raise
        if plan.grammar_request:
            await _add_grammar(plan, plan.grammar_request)
    return plan


def tokenize_request(
    version: Version, request: TextRequest, seen: SeenConversation | None
) -> Sequence[int]:
    """The token IDs of a request's one prompt, with a placeholder for each token of an image."""
    prompt = request.prompt.prompts[0] if isinstance(request.prompt, RawPrompts) else request.prompt
    encoded = _encode_prompt(
        version, request, seen.conversation if seen else prompt, any_length=True
    )
    return seen.images.expand(encoded, version.model) if seen else encoded.prompt_ids


def _encode_prompt(
    version: Version,
    request: TextRequest,
    prompt: Conversation | str | list[int],
    *,
    any_length: bool = False,
) -> pb.GenerateRequest:
    """Writes a prompt of `request`, and returns a request that holds its token IDs."""
    if isinstance(prompt, list):
        return pb.GenerateRequest(prompt_ids=prompt)
    return _encode_written(version, request, _write_prompt(version, request, prompt, any_length))


def _write_prompt(
    version: Version, request: TextRequest, prompt: Conversation | str, any_length: bool = False
) -> Prompt:
    tokenizer, model = version.tokenizer, version.model
    if isinstance(prompt, Conversation) and prompt.asked_image and not version.sees:
        raise unreadable(prompt.asked_image)
    if isinstance(prompt, str):
        written = Prompt(prompt, [])
    else:
        written = tokenizer.write_chat(prompt, model.name, request.mixed_salt)
    if not any_length:
        tokenizer.refuse_far_too_long(written.text, model)
    elif len(written.text) > MAX_TOKENIZE_CHARS:
        message = f"The text is longer than the limit of {MAX_TOKENIZE_CHARS} characters."
        raise bad_request(message, "prompt" if request.is_raw else "messages")
    return written


def _encode_written(version: Version, request: TextRequest, prompt: Prompt) -> pb.GenerateRequest:
    adds_special = request.prompt.add_special_tokens
    encoded = version.tokenizer.encode_prompt(prompt.text, adds_special, request.mixed_salt)
    for digest in prompt.digests:
        encoded.images.add(digest=digest)
    return encoded


def _plan_chat(
    version: Version,
    request: TextRequest,
    conversation: Conversation,
    seen: SeenConversation | None,
) -> Plan:
    tokenizer = version.tokenizer
    text, digests = prompt = _write_prompt(version, request, conversation)
    # Images and details need the IDs themselves.
    if (
        len(text) < _MIN_PACKED_CHARS
        or digests
        or request.details
        or conversation.add_special_tokens
    ):
        worker_request, packed_ids = _encode_written(version, request, prompt), None
    else:
        worker_request = pb.GenerateRequest()
        packed_ids = tokenizer.pack_prompt(text, request.mixed_salt)
    spec = tokenizer.reply_spec(conversation, text, streams_calls=request.streams_calls)
    session = seen.images.session if seen else request.name_session(conversation)
    plan = Plan(version, request, [worker_request], spec, session=session, packed_ids=packed_ids)
    if seen and worker_request.images:
        plan.images = seen.images.for_prompt(worker_request, version.model)
    if spec.is_constrained or spec.has_strict_tools:
        plan.grammar_request = GrammarRequest(version, request, conversation, spec)
    _complete(worker_request, request, version.model, packed_ids)
    if conversation.thinking.budget is not None and spec.reasoning_closer:
        _plan_budget(plan, conversation.thinking.budget)
    if request.details:
        _plan_details(plan, request.details, seen)
    return plan


async def _check_format(version: Version, request: TextRequest, conversation: Conversation) -> None:
    tokenizer, salt = version.tokenizer, request.mixed_salt
    text = await offload(
        request.num_bytes, lambda: tokenizer.render_chat(conversation, salt=salt), request.tenant
    )
    spec = tokenizer.reply_spec(conversation, text)
    await GrammarRequest(version, request, conversation, spec).find()


async def _add_grammar(plan: Plan, wanted: GrammarRequest) -> None:
    grammar = await wanted.find()
    if len(grammar.lark) * len(plan.worker_requests) > MAX_GRAMMAR_BYTES_FOR_ALL_PROMPTS:
        raise cannot_enforce("it is too large for so many prompts at once")
    for worker_request in plan.worker_requests if grammar.lark else ():
        worker_request.grammar.lark = grammar.lark
        check_features(worker_request, plan.version.model)
    if plan.spec.has_strict_tools and not grammar.is_exact:  # a call is checked before it is sent
        plan.spec = replace(plan.spec, streams_calls=False)


def _plan_budget(plan: Plan, budget: int) -> None:
    """Has the reasoning closed at `budget` tokens, after which the worker resumes the request."""
    can_resume_grammar = pb.FEATURE_RESUMED_GRAMMAR in plan.version.model.features
    if plan.spec.is_constrained and not can_resume_grammar:
        message = (
            "A thinking budget cannot be combined with a format or a forced call, since a worker "
            "of this model does not resume grammars."
        )
        raise unsupported_because(message, "thinking_token_budget")
    tokenizer = plan.version.tokenizer
    plan.thinking_budget = budget
    plan.closer_ids = encode_closer(plan.spec, tokenizer.added_token_ids, tokenizer.encode)


def _plan_raw(version: Version, request: TextRequest, raw: RawPrompts) -> Plan:
    plan = Plan(version, request, [])
    for prompt in raw.prompts:
        worker_request = _encode_prompt(version, request, prompt)
        _complete(worker_request, request, version.model)
        plan.worker_requests.append(worker_request)
    if raw.schema is not None or raw.grammar:
        plan.spec = ReplySpec(is_constrained=True)
        plan.grammar_request = GrammarRequest(version, request, raw, plan.spec)
    if raw.is_echoed:
        decode = version.tokenizer.decode
        plan.echoes = [p if isinstance(p, str) else decode(p) for p in raw.prompts]
    if request.details:
        param = "prompt_logprobs" if request.details.prompt_logprobs is not None else "echo"
        with renaming_params(prompt_logprobs=param):
            _plan_details(plan, request.details)
    return plan


def _plan_details(plan: Plan, details: Details, seen: SeenConversation | None = None) -> None:
    """Keeps the prompts' IDs, and has the workers score the prompts, as far as that was asked."""
    request, model, prompts = plan.request, plan.version.model, plan.worker_requests
    if details.returns_ids:
        plan.prompt_ids = [seen.images.expand(p, model) if seen else p.prompt_ids for p in prompts]
    asked = details.prompt_logprobs, request.top_logprobs if plan.echoes else None
    if not (counts := [count for count in asked if count is not None]):
        return
    if plan.closer_ids:
        raise unsupported("prompt_logprobs", "prompt_logprobs with a thinking budget")
    for worker_request in prompts:
        worker_request.prompt_logprobs = max(counts)
        check_request(worker_request, model)
    check_total_prompt_logprobs(request.n * sum(map(count_prompt_logprobs, prompts)))


def _complete(
    worker_request: pb.GenerateRequest,
    request: TextRequest,
    model: pb.Model,
    packed_ids: PackedIds | None = None,
) -> None:
    """Adds the request's options to `worker_request`, and checks it as the worker will."""
    wants_prompt_only = request.max_tokens == 0 and request.details
    options = pb.GenerateRequest(
        sampling=model.recommended_sampling,
        max_tokens=1 if wants_prompt_only else request.max_tokens,  # no engine takes 0
        min_tokens=request.min_tokens,
        stop_token_ids=request.stop_token_ids,
        ignore_eos=request.ignore_eos,
        logprobs=request.top_logprobs,
        cache_salt=request.cache_salt,
    )
    worker_request.MergeFrom(options)
    worker_request.sampling.MergeFrom(request.sampling)
    if packed_ids:  # its length and its highest ID are all that the rules ask of such a prompt
        check_prompt_length(packed_ids.num_tokens, model)
        worker_request = copy.copy(worker_request)
        worker_request.prompt_ids.append(packed_ids.highest)
    check_request(worker_request, model)
