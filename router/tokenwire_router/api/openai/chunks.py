"""How OpenAI spells a chat reply and a completions reply."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.rendering import BLANK, TEXT_GOES_HERE, Output, with_blanks
from tokenwire_router.api.openai.fields import GenerationFields
from tokenwire_router.core.events import Finish, Usage
from tokenwire_router.core.text import TextReply
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Section
from tokenwire_router.typedefs import Json


class ChunkRendering(ABC):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]
    first_fields: ClassVar[Json | None]  # what a choice's first chunk holds, before any text
    beats_per_event = 0
    error_json = staticmethod(error_json)

    def __init__(self, reply: TextReply, fields: GenerationFields) -> None:
        self.num_choices = reply.num_choices
        reply_id = self.id_prefix + secrets.token_hex(12)
        self._head = {"id": reply_id, "created": int(time.time()), "model": reply.model_name}
        self._includes_usage = bool(fields.stream_options.include_usage)
        self._has_logprobs = reply.request.top_logprobs is not None

    @abstractmethod
    def whole_fields(self, output: Output) -> Json:
        """The fields of a whole reply's choice that hold its output."""

    @abstractmethod
    def delta_fields(self, section: Section, num_calls: int, text: str) -> Json:
        """The fields of a streamed choice that adds `text`, which may be empty."""

    @abstractmethod
    def logprobs_field(self, logprobs: list[TokenLogprob], text_offset: int) -> Json: ...

    def whole(self, outputs: Sequence[Output], usage: Usage) -> Json:
        no_logprobs = self.logprobs_field([], 0) if self._has_logprobs else None
        choices = [
            {
                "index": index,
                **self.whole_fields(output),
                "logprobs": output.logprobs or no_logprobs,
                "finish_reason": output.finish.reason,
            }
            for index, output in enumerate(outputs)
        ]
        return {**self._head, "object": self.whole_object, "choices": choices, **_usage(usage)}

    def opening(self) -> bytes:
        return b""  # load testers take any chunk for the first token

    def events_of_choice(self, index: int) -> "_Chunks":
        return _Chunks(self, index)

    def closing(self, usage: Usage) -> bytes:
        return (self.chunk([], _usage(usage)) if self._includes_usage else b"") + sse.DONE

    def failure(self, error: Failure) -> bytes:
        return sse.event(error_json(error))

    def chunk(self, choices: list[Json], extra_fields: Json) -> bytes:
        chunk = {**self._head, "object": self.chunk_object, "choices": choices}
        if self._includes_usage:
            chunk["usage"] = None
        return sse.event(chunk | extra_fields)


class _Chunks:
    __slots__ = (
        "_first_chunk", "_index", "_num_calls", "_rendering", "_section",
        "_text_offset", "form", "logprobs",
    )  # fmt: skip

    def __init__(self, rendering: ChunkRendering, index: int) -> None:
        self.logprobs: list[TokenLogprob] = []
        self._rendering = rendering
        self._index = index
        self._section = CONTENT
        self._num_calls = 0
        self._text_offset = 0
        self._first_chunk = self._chunk(rendering.first_fields) if rendering.first_fields else b""
        self.form = with_blanks(self._chunk(self._delta(TEXT_GOES_HERE)))

    def begin(self, section: Section) -> bytes:
        events = self.text([])
        if section.kind == "call":
            call = {"index": self._num_calls, **_tool_call(section, "")}
            events += self._chunk({"delta": {"tool_calls": [call]}})
            self._num_calls += 1
        self._section = section
        self.form = with_blanks(self._chunk(self._delta(TEXT_GOES_HERE)))
        return events

    def text(self, texts: list[str]) -> bytes:
        events, self._first_chunk = self._first_chunk, b""
        for text in texts:
            if self.logprobs:
                events += self._chunk(self._delta(text) | self._take_logprobs())
            else:
                events += self.form.replace(BLANK, sse.encode_json(text))
        return events

    def idle(self, extra_fields: Json) -> bytes:
        first_chunk = self.text([])
        if first_chunk and not extra_fields:
            return first_chunk
        return first_chunk + self._chunk(self._delta(""), extra_fields)

    def end(self, finish: Finish) -> bytes:
        fields = self._delta("") | self._take_logprobs() | {"finish_reason": finish.reason}
        return self.text([]) + self._chunk(fields)

    def _delta(self, text: str) -> Json:
        return self._rendering.delta_fields(self._section, self._num_calls, text)

    def _take_logprobs(self) -> Json:
        logprobs, self.logprobs = self.logprobs, []
        if not logprobs:
            return {}
        field = self._rendering.logprobs_field(logprobs, self._text_offset)
        self._text_offset += sum(len(logprob.token) for logprob in logprobs)
        return {"logprobs": field}

    def _chunk(self, fields: Json, extra_fields: Json | None = None) -> bytes:
        choice = {"index": self._index, **fields}
        choice.setdefault("logprobs", None)
        choice.setdefault("finish_reason", None)
        return self._rendering.chunk([choice], extra_fields or {})


class ChatRendering(ChunkRendering):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    first_fields: ClassVar = {"delta": {"role": "assistant", "content": ""}}

    def whole_fields(self, output: Output) -> Json:
        message: Json = {"role": "assistant", "content": output.text(CONTENT), "refusal": None}
        if reasoning := output.text(REASONING):
            message |= _reasoning(reasoning)
        sections = output.sections
        if calls := [_tool_call(s, "".join(pieces)) for s, pieces in sections if s.kind == "call"]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return {"message": message}

    def delta_fields(self, section: Section, num_calls: int, text: str) -> Json:
        if not text:
            return {"delta": {}}
        if section.kind == "call":
            call = {"index": num_calls - 1, "function": {"arguments": text}}
            return {"delta": {"tool_calls": [call]}}
        return {"delta": _reasoning(text) if section is REASONING else {"content": text}}

    def logprobs_field(self, logprobs: list[TokenLogprob], text_offset: int) -> Json:
        return {"content": logprobs, "refusal": None}


class CompletionRendering(ChunkRendering):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"
    first_fields = None

    def whole_fields(self, output: Output) -> Json:
        return {"text": output.text(CONTENT)}

    def delta_fields(self, section: Section, num_calls: int, text: str) -> Json:
        return {"text": text}

    def logprobs_field(self, logprobs: list[TokenLogprob], text_offset: int) -> Json:
        tokens = [logprob.token for logprob in logprobs]
        return {
            "tokens": tokens,
            "token_logprobs": [logprob.logprob for logprob in logprobs],
            "top_logprobs": [_by_token(logprob) for logprob in logprobs],
            "text_offset": list(accumulate(map(len, tokens), initial=text_offset))[:-1],
        }


def _by_token(logprob: TokenLogprob) -> dict[str, float]:
    """The chosen token is always there. Of several that are spelt alike, the likeliest stays."""
    values: dict[str, float] = {}
    for candidate in (*logprob.top_logprobs, logprob):
        values.setdefault(candidate.token, candidate.logprob)
    return values


def _reasoning(text: str) -> Json:
    """Clients know it by one name or the other: DeepSeek's, or vLLM's."""
    return {"reasoning_content": text, "reasoning": text}


def _tool_call(section: Section, arguments: str) -> Json:
    function = {"name": section.name, "arguments": arguments}
    return {"id": section.call_id, "type": "function", "function": function}


def _usage(usage: Usage) -> Json:
    counts = {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
    return {"usage": counts}
