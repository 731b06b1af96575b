"""One choice of a text reply: the loop that takes its tokens from a generation to a writer."""

import asyncio
import math
import time
from collections.abc import Iterable
from contextlib import suppress

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.core.follower import Follower
from tokenwire_router.core.plan import Plan
from tokenwire_router.core.writer import Finish, ReplyWriter, Usage
from tokenwire_router.errors import Failure
from tokenwire_router.fleet.generation import Listener
from tokenwire_router.fleet.permit import Permit
from tokenwire_router.runtime.batcher import Batcher
from tokenwire_router.text.reply.logprobs import TokenLogprob, describe_token
from tokenwire_router.text.reply.sections import CONTENT, REASONING, Event, Section
from tokenwire_router.text.reply.token_reader import NO_TEXTS

_SCORED_TOKENS_PER_TURN = 8  # of the event loop


def work_of(plan: Plan, index: int) -> tuple[pb.GenerateRequest, int | None]:
    """The request and the seed that a worker gets for one choice."""
    prompt_index, offset = divmod(index, plan.request.n)
    seed = plan.request.seed
    return plan.worker_requests[prompt_index], None if seed is None else seed + offset


class Choice(Listener):
    """Generates one of a request's choices, and hands its sections to a writer.

    With a `follower`, its own task reads the tokens. That is for those with logprobs, which a
    worker can send faster than they are formatted.
    """

    __slots__ = (
        "_batcher",
        "_context",
        "_due_at",
        "_follower",
        "_generation",
        "_hides_logprobs",
        "_index",
        "_is_held",
        "_is_hiding",
        "_known_texts",
        "_may_close_reasoning",
        "_num_counted",
        "_num_tokens",
        "_plan",
        "_reader",
        "_section",
        "_texts",
        "_writer",
    )  # fmt: skip

    _may_close_reasoning: bool
    _num_tokens: int

    def __init__(
        self,
        plan: Plan,
        permit: Permit,
        index: int,
        writer: ReplyWriter,
        batcher: Batcher | None,
        follower: Follower | None = None,
    ) -> None:
        self._plan = plan
        self._context = permit.context
        self._index = index
        self._writer = writer
        self._batcher = batcher
        self._follower = follower
        self._texts: list[str] = []  # one for each token that is yet to be written
        self._due_at = -math.inf
        self._is_held = False  # whether the batcher will call to flush them
        request, seed = work_of(plan, index)
        self._generation = permit.generate(
            request,
            self,
            seed=seed,
            session=plan.session,
            images=plan.images,
            packed_ids=plan.packed_ids,
        )

    async def run(self) -> Usage:
        """Generates the choice to its end, and returns the tokens that it took."""
        prompt_tokens = self._generation.prompt_tokens
        if batcher := self._batcher:
            batcher.add(self)
        try:
            self._writer.start(prompt_tokens)
            if self._plan.echoes or self._plan.prompt_ids:
                await self._open()
            self._begin()
            with self._generation as generation:
                if self._follower:
                    await self._follow(self._follower)
                reason = await generation.wait()
            self._finish(is_too_long=reason == pb.FINISH_REASON_LENGTH)
        finally:
            if batcher:
                batcher.remove(self)
            if self._texts:  # after a failure, the client still gets the text that was held
                with suppress(Failure):
                    self._flush(time.monotonic())

        is_first_of_prompt = self._index % self._plan.request.n == 0
        return Usage(
            prompt_tokens if is_first_of_prompt else 0,
            generation.cached_tokens if is_first_of_prompt else 0,
            self._num_tokens,
            self._reader.sections.num_reasoning_tokens,
        )

    async def _open(self) -> None:
        """Prepares for what the client gets back of its prompt."""
        if self._plan.echoes:
            await self._writer.make_room(self._echo)

    def on_tokens(self, token_ids: list[int], now: float) -> None:
        if self._follower:
            self._follower.on_tokens(token_ids, now)
        else:
            self._read_tokens(token_ids, now)

    async def _follow(self, follower: Follower) -> None:
        """Reads the tokens a few at a time, so that other streams move in between."""
        with follower.following(self._generation):
            while token_ids := await follower.take(_SCORED_TOKENS_PER_TURN):
                if follower.num_taken == len(token_ids):
                    await self._before_tokens()
                self._read_tokens(token_ids, time.monotonic())
                if self._reader.sections.is_closed:
                    return
                await asyncio.sleep(0)

    async def _before_tokens(self) -> None:
        """Writes what comes with the first token, in a choice that has a follower."""

    def _read_tokens(self, token_ids: Iterable[int], now: float) -> None:
        """The token loop. It goes one by one, so that their grouping into steps changes nothing."""
        if self._may_close_reasoning:
            self._known_texts = self._find_known_texts()
        for token_id in token_ids:
            self._num_tokens += 1
            if text := self._known_texts.get(token_id):
                self._texts.append(text)
                continue
            self._read_token(token_id, now)
            if self._reader.sections.is_closed:
                self._generation.stop()
                break
            if self._may_close_reasoning and self._is_budget_spent(token_id):
                self._close_reasoning(now)
                return
        self._write(now)

    @property
    def may_insert(self) -> bool:
        return bool(self._plan.closer_ids)

    def on_prefill(self, prefill: pb.Prefill) -> None:
        if self._plan.request.reports_progress:
            self._writer.report_progress(prefill)

    def on_failover(self) -> None:
        self._writer.report_failover()

    def start_over(self) -> bool:
        if not self._writer.discard():
            return False
        if self._follower:
            self._follower.forget_tokens()
        self._begin()
        return True

    def _begin(self) -> None:
        """Sets the state that comes before the first token."""
        plan = self._plan
        self._reader = plan.new_reader()
        self._known_texts = NO_TEXTS
        self._num_tokens = 0
        self._num_counted = 0  # of those, the ones that the reader knows of
        self._section: Section | None = None  # the one that is open at the writer
        self._is_hiding = False
        self._hides_logprobs = not (plan.spec.is_plain or plan.request.includes_reasoning)
        self._may_close_reasoning = bool(plan.closer_ids)
        if plan.echoes:
            self._write_echo()

    def _write_echo(self) -> None:
        now = time.monotonic()
        self._take_events([self._echo], now)
        self._write(now)

    @property
    def _prompt_index(self) -> int:
        return self._index // self._plan.request.n

    @property
    def _echo(self) -> str:
        return self._plan.echoes[self._prompt_index]

    def _read_token(self, token_id: int, now: float) -> None:
        """Takes a token through the stages."""
        self._count_known_tokens(self._num_tokens - 1)
        self._num_counted = self._num_tokens
        events = self._reader.feed(token_id)
        if logprobs := self._generation.logprobs:
            self._add_logprob(token_id, logprobs.pop(0), events)
            self._take_events(events, now)
            self._write(now)  # with its logprob
        else:
            self._take_events(events, now)
            self._known_texts = self._find_known_texts()

    def _find_known_texts(self) -> dict[int, str]:
        """The texts of the tokens that may now take the fast path."""
        plan, is_reasoning = self._plan, self._reader.sections.is_reasoning
        is_open = self._section is (REASONING if is_reasoning else CONTENT)
        if not is_open or plan.request.top_logprobs is not None:
            return NO_TEXTS
        has_budget = is_reasoning and self._may_close_reasoning
        if has_budget and len(self._generation.token_ids) >= plan.thinking_budget:
            return NO_TEXTS
        return self._reader.known_texts

    def _count_known_tokens(self, end: int) -> None:
        """Tells the reader of the reasoning that took the fast path, up to the token at `end`."""
        if self._num_counted < end and self._section is REASONING:
            self._reader.count(self._generation.token_ids[self._num_counted : end])

    def _take_events(self, events: list[Event], now: float) -> None:
        """Opens the sections among `events`, and adds their texts to those to be written."""
        for event in events:
            if not isinstance(event, str):
                self._is_hiding = event is REASONING and not self._plan.request.includes_reasoning
                if not self._is_hiding:
                    self._begin_section(event, now)
            elif not self._is_hiding:
                if not self._section:
                    self._begin_section(CONTENT, now)
                self._texts.append(event)

    def _begin_section(self, section: Section, now: float) -> None:
        if self._section:
            self._flush(now)
            self._writer.end_section(is_whole=True)
        self._section, self._due_at = section, -math.inf  # its first text is never held
        self._writer.begin_section(section)

    def _finish(self, *, is_too_long: bool) -> None:
        """Writes what the stages held, and says how the last section and the choice ended."""
        reader, sections, now = self._reader, self._reader.sections, time.monotonic()
        (last_id,) = self._generation.token_ids[-1:] or (0,)
        num_damaged_calls = sections.num_damaged_calls
        owes_answer = not is_too_long and self._plan.owes_answer(last_id)
        last_token = self._plan.vocabulary.name_of(last_id)
        self._count_known_tokens(self._num_tokens)
        self._take_events(reader.finish(is_too_long, last_token, owes_answer=owes_answer), now)
        self._flush(now)

        # A call that the limit cut is content, and a stop string in it must not hide the cause.
        has_stopped = sections.is_closed and sections.num_damaged_calls == num_damaged_calls
        if sections.has_cut_call or (is_too_long and not has_stopped):
            finish = Finish("length")  # no other reason keeps clients from running a damaged call
        else:
            finish = Finish("tool_calls" if sections.has_calls else "stop", reader.stop_string)
        if not self._section:
            self._begin_section(CONTENT, now)
        is_whole_call = self._section not in (CONTENT, REASONING) and not sections.has_cut_call
        self._writer.end_section(is_whole=is_whole_call or finish.reason != "length")
        self._writer.finish(finish)
        self._context.finish_reasons.append(finish.reason)
        self._context.num_damaged_calls += sections.num_damaged_calls

    # Batching.

    def _write(self, now: float) -> None:
        """Writes the texts that are due or fill a batch, and holds the rest."""
        texts, batcher = self._texts, self._batcher
        if not batcher or now >= self._due_at:
            self._flush(now)
            return
        if len(texts) >= batcher.batch_size:
            self._texts = texts[: len(texts) - len(texts) % batcher.batch_size]
            rest = texts[len(self._texts) :]
            self._flush(now)
            self._texts = texts = rest
        if texts and not self._is_held:
            self._is_held = True
            batcher.hold(self, self._due_at)

    def _flush(self, now: float) -> None:
        if texts := self._texts:
            self._texts = []
            if batcher := self._batcher:
                texts, self._due_at = batcher.join(texts), now + batcher.interval_s
            self._writer.write(texts, now)

    def flush_held(self, now: float) -> None:
        self._is_held = False
        try:
            self._flush(now)
        except Exception as error:
            self._generation.end(error)

    # Log probabilities, and the budget for reasoning.

    def _add_logprob(self, token_id: int, scores: pb.TokenLogprobs, events: list[Event]) -> None:
        """Passes on a token's logprob, unless that would reveal hidden reasoning by naming it.

        A token that brings no event yet counts with the text before it, or at first as reasoning.
        """
        sections = self._reader.sections
        is_placed = events or sections.flowing is CONTENT  # a stop string may hold its event
        if is_placed and not self._plan.request.includes_reasoning:
            self._hides_logprobs = sections.is_reasoning
        if not self._hides_logprobs and (logprob := self._describe(token_id, scores)):
            self._writer.add_logprob(logprob)

    def _describe(self, token_id: int, scores: pb.TokenLogprobs) -> TokenLogprob | None:
        """A token's logprob as the client gets it. As at OpenAI, the end token has none."""
        if token_id in self._plan.end_token_ids:
            return None
        return describe_token(self._plan.vocabulary, token_id, scores)

    def _is_budget_spent(self, last_id: int) -> bool:
        """Whether the model has reasoned for as long as it may, and can be stopped here."""
        plan, sections = self._plan, self._reader.sections
        if not sections.is_reasoning or sections.num_reasoning_tokens < plan.thinking_budget:
            return False
        if last_id in plan.end_token_ids:
            return False
        max_tokens = plan.request.max_tokens
        leaves_room = max_tokens is None or self._num_tokens + len(plan.closer_ids) < max_tokens
        return leaves_room and not self._reader.holds_text and self._generation.can_insert

    def _close_reasoning(self, now: float) -> None:
        """Has the model go on as if it had written its closing mark after the tokens so far."""
        self._may_close_reasoning = False
        self._generation.insert(self._plan.closer_ids, at=self._num_tokens)
        self.on_tokens(self._plan.closer_ids, now)
