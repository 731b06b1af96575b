"""The shape that chat's replies and completions share, as chunks and whole."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from tokenwire_router.api.http import sse
from tokenwire_router.api.http.errors import error_json
from tokenwire_router.api.http.sse import BLANK, encode_json
from tokenwire_router.api.http.streamed import EventWriter
from tokenwire_router.api.http.whole import Collector
from tokenwire_router.core.writer import Finish, Usage
from tokenwire_router.errors import Failure
from tokenwire_router.text.reply.logprobs import TokenLogprob
from tokenwire_router.text.reply.sections import Section
from tokenwire_router.typedefs import Json


def new_head(id_prefix: str, model_name: str) -> Json:
    """The fields that a reply, and every chunk of it, begins with."""
    reply_id = f"{id_prefix}-{secrets.token_hex(12)}"
    return {"id": reply_id, "created": int(time.time()), "model": model_name}


def whole_reply(
    head: Json, choices: Sequence[Collector], outputs: list[Json], usage: Usage
) -> Json:
    """A whole reply. `outputs` has, for each choice, the fields that hold its text."""
    listed = [
        {"index": n, **output, "logprobs": choice.logprobs, "finish_reason": choice.ending.reason}
        | choice.details
        for n, (choice, output) in enumerate(zip(choices, outputs, strict=True))
    ]
    return {**head, "choices": listed, "usage": _usage(usage)}


class ChunkWriter(EventWriter):
    """Streams one choice as chunks. A subclass says where in a chunk the text goes.

    No chunk leaves with the headers, since load testers would take it for the first token.
    """

    __slots__ = (
        "_details",
        "_has_prompt_ids",
        "_head",
        "_includes_usage",
        "_index",
        "_template",
        "_text_offset",
    )

    object_name: ClassVar[str]

    def __init__(self, head: Json, index: int, includes_usage: bool) -> None:
        super().__init__()
        self._head = head
        self._index = index
        self._includes_usage = includes_usage
        self._details: Json = {}  # lists of logprobs and token IDs, for the next chunk
        self._has_prompt_ids = False
        self._text_offset = 0

    @abstractmethod
    def delta_fields(self, text: str) -> Json:
        """The fields of a chunk's choice that add `text`, which may be empty."""

    @staticmethod
    @abstractmethod
    def logprobs_field(logprobs: list[TokenLogprob], text_offset: int) -> Json:
        """The `logprobs` of some tokens, whose text begins at `text_offset`."""

    @abstractmethod
    def prompt_ids_chunk(self, prompt_ids: Json) -> bytes:
        """The first chunk, with the field that holds the prompt's IDs."""

    def begin_section(self, section: Section) -> None:
        self.section = section
        self._template = sse.event_template(self.chunk(self.delta_fields(sse.PLACEHOLDER)))

    def write(self, texts: list[str], now: float) -> None:
        events, self.held = self.held, b""
        for text in texts:
            if self._details:
                events += self.chunk(self.delta_fields(text) | self._take_details())
            else:
                events += self._template.replace(BLANK, encode_json(text))
        self.stream.write(events, now, may_fail=True)

    def finish(self, finish: Finish) -> None:
        fields = self.delta_fields("") | self._take_details() | {"finish_reason": finish.reason}
        self.held += self.chunk(fields)
        if not self.is_alone:
            self.stream.write(self.take_held(), time.monotonic())
        self.is_finished = True

    def add_logprob(self, logprob: TokenLogprob) -> None:
        self._details.setdefault("logprobs", []).append(logprob)

    async def send_logprobs(self) -> None:
        if self._details:
            await self.send_paced(self.chunk(self.delta_fields("") | self._take_details()))

    async def add_prompt_ids(self, token_ids: Sequence[int]) -> None:
        self._has_prompt_ids = True
        await self.stream.make_room(token_ids)
        chunk = self.prompt_ids_chunk({"prompt_token_ids": token_ids[:]})
        self.stream.write(chunk, time.monotonic())

    def add_token_id(self, token_id: int) -> None:
        self._details.setdefault("token_ids", []).append(token_id)

    def discard(self) -> bool:
        if can_start_over := super().discard() and not self._has_prompt_ids:
            self._details.clear()
        return can_start_over

    def rename_model(self, name: str) -> bool:
        self._head["model"] = name
        return True

    def idle_event(self, extra_fields: Json) -> bytes:
        if self.held and not extra_fields:
            return self.take_held()
        return self.take_held() + self.chunk(self.delta_fields(""), extra_fields)

    def closing_events(self, usage: Usage) -> bytes:
        with_usage = self._event([], {"usage": _usage(usage)}) if self._includes_usage else b""
        return self.take_held() + with_usage + sse.DONE

    def failure_events(self, failure: Failure) -> bytes:
        return sse.event(error_json(failure))

    def chunk(self, fields: Json, extra_fields: Json | None = None) -> bytes:
        """The event of a chunk whose one choice has these `fields`."""
        choice = {"index": self._index, **fields}
        choice.setdefault("logprobs", None)
        choice.setdefault("finish_reason", None)
        if self._has_prompt_ids:
            choice.setdefault("token_ids", [])
        return self._event([choice], extra_fields or {})

    def _event(self, choices: list[Json], extra_fields: Json) -> bytes:
        chunk = {**self._head, "object": self.object_name, "choices": choices}
        if self._includes_usage:
            chunk["usage"] = None
        return sse.event(chunk | extra_fields)

    def _take_details(self) -> Json:
        details, self._details = self._details, {}
        if logprobs := details.get("logprobs"):
            details["logprobs"] = self.logprobs_field(logprobs, self._text_offset)
            self._text_offset += sum(len(logprob.token) for logprob in logprobs)
        return details


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
