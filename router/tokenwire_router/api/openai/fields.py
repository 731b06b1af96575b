"""The request fields that OpenAI's text routes share, and the core's request that they make."""

from typing import Annotated, Any, Literal

import msgspec

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import MAX_LOGIT_BIAS_ENTRIES, MAX_TOP_LOGPROBS
from tokenwire_router.api.openai.structured_outputs import StructuredOutputs
from tokenwire_router.api.structs import (
    UINT32_MAX,
    CacheSalt,
    Count,
    Unsupported,
    check_stop_strings,
    refuse_unsupported,
)
from tokenwire_router.conversation import Conversation, Thinking
from tokenwire_router.core.requests import Details, RawPrompts, TextRequest
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import MAX_CHOICES
from tokenwire_router.runtime.settings import Settings
from tokenwire_router.typedefs import Json

_SAMPLING_FIELDS = (
    "temperature",
    "top_p",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
)


class StreamOptions(msgspec.Struct):
    """The `stream_options` field."""

    include_usage: bool = False


class GenerationFields(msgspec.Struct, kw_only=True):
    """The fields of chat, Responses and completions that say how to sample, stop and deliver."""

    model: str
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)
    n: Annotated[int, msgspec.Meta(ge=1, le=MAX_CHOICES)] = 1
    max_tokens: Count | None = None
    min_tokens: Count = 0
    stop: str | list[str] = []
    stop_token_ids: list[Count] = []
    ignore_eos: bool = False
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: Annotated[int, msgspec.Meta(ge=-1, le=UINT32_MAX)] | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Annotated[dict[str, float], msgspec.Meta(max_length=MAX_LOGIT_BIAS_ENTRIES)] = {}
    return_progress: bool = False
    prompt_cache_key: str = ""
    cache_salt: CacheSalt = ""
    include_reasoning: bool = True
    skip_special_tokens: bool = True
    prompt_logprobs: Annotated[int, msgspec.Meta(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    return_token_ids: bool = False
    return_tokens_as_token_ids: bool = False
    structured_outputs: StructuredOutputs | None = None

    best_of: Count = 1
    allowed_token_ids: Unsupported = None
    bad_words: Unsupported = None
    grammar: Unsupported = None
    guided_choice: Unsupported = None
    guided_grammar: Unsupported = None
    guided_json: Unsupported = None
    guided_regex: Unsupported = None
    include_stop_str_in_output: Unsupported = None
    logits_processors: Unsupported = None
    logprob_token_ids: Unsupported = None
    repetition_detection: Unsupported = None
    truncate_prompt_tokens: Unsupported = None
    use_beam_search: Unsupported = None

    def __post_init__(self) -> None:
        refuse_unsupported(self)
        if self.best_of not in (1, self.n):
            raise unsupported("best_of")

    @property
    def includes_usage(self) -> bool:
        return self.stream_options.include_usage

    def shape(self, wanted: "ResponseFormat") -> dict[str, Any]:
        """The settings of a prompt for the reply's shape: `wanted`, or `structured_outputs`."""
        if self.structured_outputs and (shape := self.structured_outputs.shape()):
            if wanted.type != "text":
                message = "structured_outputs cannot be combined with a JSON format."
                raise bad_request(message, "structured_outputs")
            return shape
        is_strict = bool(wanted.json_schema and wanted.json_schema.strict)
        return {"schema": wanted.schema(), "is_schema_strict": is_strict}

    def text_request(
        self, prompt: Conversation | RawPrompts, num_bytes: int, *, top_logprobs: int | None = None
    ) -> TextRequest:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        request = TextRequest(
            model=self.model,
            prompt=prompt,
            num_bytes=num_bytes,
            n=self.n,
            sampling=self._sampling(),
            seed=self.seed,
            max_tokens=self.max_tokens,
            min_tokens=self.min_tokens,
            stop_strings=check_stop_strings(stops, "stop"),
            stop_token_ids=self.stop_token_ids,
            ignore_eos=self.ignore_eos,
            top_logprobs=top_logprobs,
            session_key=self.prompt_cache_key,
            cache_salt=self.cache_salt,
            reports_progress=self.return_progress,
            includes_reasoning=self.include_reasoning,
            shows_special_tokens=not self.skip_special_tokens,
        )
        if (
            self.return_token_ids
            or self.return_tokens_as_token_ids
            or self.prompt_logprobs is not None
        ):
            request.details = self._details()
        if self.structured_outputs and self.structured_outputs != StructuredOutputs():
            request.format_param = "structured_outputs"
        return request

    def _details(self) -> Details:
        if self.stream and self.prompt_logprobs is not None:
            raise unsupported("prompt_logprobs", "prompt_logprobs in a stream")
        if self.return_token_ids and not self.include_reasoning:
            what = "return_token_ids without include_reasoning, which the IDs would undo,"
            raise unsupported("return_token_ids", what)
        return Details(self.return_token_ids, self.return_tokens_as_token_ids, self.prompt_logprobs)

    def _sampling(self) -> pb.Sampling:
        sampling = pb.Sampling()
        for name in _SAMPLING_FIELDS:
            if (value := getattr(self, name)) is not None:
                setattr(sampling, name, value)
        if self.top_k is not None:
            sampling.top_k = max(self.top_k, 0)  # vLLM's clients send -1 for "all"
        if self.top_p == 0:  # OpenAI takes it, and keeps only the likeliest token
            sampling.top_p, sampling.top_k = 1, 1
        for key, bias in self.logit_bias.items():
            if not (key.isdecimal() and len(key) < 10):
                raise bad_request(f"The logit_bias key {quoted(key)} is no token ID.", "logit_bias")
            sampling.logit_bias[int(key)] = bias
        return sampling


class ConversationFields(GenerationFields, kw_only=True):
    """The fields that chat and Responses add under the same names."""

    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}
    chat_template: Unsupported = None
    moderation: Unsupported = None
    enable_thinking: bool | None = None
    thinking_token_budget: Annotated[int, msgspec.Meta(ge=-1)] = -1  # -1: no limit
    tool_stream: bool | None = None

    def thinking(self, effort: str | None) -> Thinking:
        budget = self.thinking_token_budget
        return Thinking(self.enable_thinking, effort, None if budget == -1 else budget)

    def streams_calls(self, settings: Settings) -> bool:
        """Whether a call's arguments go out as they are written. In a whole reply they never do."""
        is_wanted = settings.tool_stream if self.tool_stream is None else self.tool_stream
        return self.stream and is_wanted


class NamedSchema(msgspec.Struct):
    """The `json_schema` of a response format."""

    schema: Json | None = None
    name: str = ""
    description: str = ""
    strict: bool | None = None


class ResponseFormat(msgspec.Struct):
    """Asks for a reply in JSON."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    def schema(self) -> Json | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if not self.json_schema or self.json_schema.schema is None:
            raise bad_request("A json_schema format needs a schema.", "response_format")
        return self.json_schema.schema
