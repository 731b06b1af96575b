"""One choice of a text reply: a generation, and the stages that its tokens pass through."""

import time
from collections.abc import Sequence

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.events import Finish, TextSink, Usage
from tokenwire_router.core.plan import Plan
from tokenwire_router.fleet.failover import Record
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.text.reply.dialects.scanner import ALWAYS
from tokenwire_router.text.reply.logprobs import describe_token
from tokenwire_router.text.reply.sections import REASONING, Event
from tokenwire_router.text.reply.spec import ReplyParser
from tokenwire_router.text.reply.token_tables import KnownTexts


class Choice:
    """Turns the tokens of one generation into events on a sink."""

    __slots__ = (
        "_context", "_decoder", "_generation", "_index", "_is_hiding", "_may_close", "_may_leak",
        "_parser", "_plan", "_sink", "_tables", "_texts",
    )  # fmt: skip

    def __init__(
        self, plan: Plan, permit: Permit, index: int, sink: TextSink, record: Record
    ) -> None:
        request = plan.request
        self._plan = plan
        self._context = permit.context
        self._index = index
        self._sink = sink
        is_watched = request.top_logprobs is not None or plan.closer_ids
        self._generation = permit.generate(
            plan.worker_requests[index // request.n],
            self._on_watched_tokens if is_watched else self._on_tokens,
            seed=None if request.seed is None else request.seed + index % request.n,
            session=plan.session,
            on_prefill=sink.report_progress if request.reports_progress else None,
            on_move=sink.report_move,
            start_over=self._start_over,
            record=record,
        )

    async def run(self) -> Usage:
        prompt_tokens = len(self._generation.request.prompt_ids)
        self._sink.start(prompt_tokens)
        if self._plan.echoes:
            await self._sink.make_room(self._echo)
        self._begin()
        with self._generation as generation:
            reason = await generation.wait()
        finish = self._end(reason)
        self._context.finish_reasons.append(finish.reason)
        self._sink.finish(finish)

        is_first_of_prompt = self._index % self._plan.request.n == 0
        return Usage(
            prompt_tokens if is_first_of_prompt else 0,
            generation.cached_tokens if is_first_of_prompt else 0,
            self._decoder.num_tokens + generation.num_shortcuts,
            self._parser.num_reasoning_tokens if self._parser else 0,
        )

    def _begin(self) -> None:
        plan = self._plan
        self._tables = plan.find_tables()
        self._texts: KnownTexts | None = None  # while the stages are idle
        self._decoder = plan.new_decoder(self._tables)
        self._parser = None if plan.reply_format.is_plain else ReplyParser(plan.reply_format)
        self._is_hiding = False
        self._may_leak = bool(self._parser) and not plan.request.includes_reasoning
        self._may_close = bool(plan.closer_ids)
        if plan.echoes:
            self._sink.feed([self._echo], time.monotonic())

    @property
    def _echo(self) -> str:
        return self._plan.echoes[self._index // self._plan.request.n]

    def _end(self, reason: pb.FinishReason.ValueType) -> Finish:
        text, parser = self._decoder.finish(), self._parser
        is_too_long = reason == pb.FINISH_REASON_LENGTH
        if parser:
            is_cut = is_too_long or self._decoder.stopped
            (last_id,) = self._generation.token_ids[-1:] or (0,)
            end_token = self._plan.version.tokenizer.vocabulary.name_of(last_id)
            self._emit(parser.finish(text, is_cut=is_cut, end_token=end_token), time.monotonic())
            self._context.num_unread_calls += parser.num_unread_calls
            if parser.has_cut_call:
                return Finish("length", has_cut_call=True)
        elif text:
            self._sink.feed([text], time.monotonic())
        if is_too_long and not self._has_stopped:
            return Finish("length")
        has_calls = parser and parser.writer.has_calls
        return Finish("tool_calls" if has_calls else "stop", self._decoder.stop_string)

    def _on_tokens(self, token_ids: list[int], now: float) -> None:
        """Gets the tokens that took no shortcut, and opens one for those that follow."""
        pieces = self._feed(token_ids, now)
        find_mark = self._parser.find_mark if self._parser else None
        if find_mark is ALWAYS or not self._decoder.is_idle:
            self._texts = self._generation.shortcut = None
            return
        texts_before, self._texts = self._texts, self._tables.known_texts[find_mark]
        if self._texts is texts_before and len(token_ids) == len(pieces) == 1:
            self._texts.learn(token_ids[0], pieces[0])
        self._generation.shortcut = self._sink.shortcut(self._texts)

    def _feed(self, token_ids: Sequence[int], now: float) -> list[str]:
        """Goes token by token, so that the grouping cannot move a count.

        Gives the last pieces, as far as they were content that the parser had no need to see.
        """
        decoder, parser = self._decoder, self._parser
        pieces: list[str] = []
        is_closed = False
        for token_id in token_ids:
            text = decoder.feed(token_id)
            if parser and not parser.passes(text):
                self._emit([*pieces, *parser.feed(text)], now)
                pieces, is_closed = [], parser.writer.is_closed
            elif text:
                pieces.append(text)
            if is_closed or decoder.stopped:
                break
        if pieces:
            self._sink.feed(pieces, now)
        if is_closed or decoder.stopped:
            self._generation.stop()
        return pieces

    def _on_watched_tokens(self, token_ids: list[int], now: float) -> None:
        """For a request with log probabilities, or a budget for its reasoning."""
        parser, scores = self._parser, self._generation.logprobs
        for index, token_id in enumerate(token_ids):
            text = self._decoder.feed(token_id)
            events: list[Event] = parser.feed(text) if parser else [text] if text else []
            if scores and self._shows_logprob(token_id, events):
                vocabulary = self._plan.version.tokenizer.vocabulary
                self._sink.add_logprob(describe_token(vocabulary, token_id, scores[index]))
            self._emit(events, now)
            if self._has_stopped:
                self._generation.stop()
                break
            if text and self._must_close_reasoning():  # with no text, it may be in mid-character
                self._may_close = False
                self._generation.steer(self._plan.closer_ids, len(token_ids) - index - 1)
                self._feed(self._plan.closer_ids, now)
                break
        del scores[: len(token_ids)]

    def _must_close_reasoning(self) -> bool:
        parser, request = self._parser, self._plan.request
        if not (self._may_close and parser and parser.writer.is_reasoning):
            return False
        num_tokens = self._decoder.num_tokens + len(self._plan.closer_ids)
        leaves_room = request.max_tokens is None or num_tokens < request.max_tokens
        is_spent = parser.num_reasoning_tokens >= (request.thinking_budget or 0)
        return is_spent and leaves_room and self._generation.can_steer

    def _shows_logprob(self, token_id: int, events: list[Event]) -> bool:
        """One names its token, so it would give away reasoning that was to be left out.

        A token that brings no event yet counts with the text before it, or at first as reasoning.
        """
        if events and self._parser and not self._plan.request.includes_reasoning:
            self._may_leak = self._parser.writer.is_reasoning
        return not self._may_leak and token_id not in self._plan.end_token_ids

    def _emit(self, events: list[Event], now: float) -> None:
        for event in events:
            if isinstance(event, str):
                if not self._is_hiding:
                    self._sink.feed([event], now)
                continue
            self._is_hiding = event is REASONING and not self._plan.request.includes_reasoning
            if not self._is_hiding:
                self._sink.begin(event, now)

    @property
    def _has_stopped(self) -> bool:
        return self._decoder.stopped or bool(self._parser and self._parser.writer.is_closed)

    def _start_over(self) -> bool:
        if not self._sink.discard():
            return False
        self._begin()
        return True
