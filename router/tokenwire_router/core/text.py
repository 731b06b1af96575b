"""The life of a text request, whichever protocol brought it: plan, admit, run."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Self

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.context import RequestContext
from tokenwire_router.conversation import Conversation
from tokenwire_router.core.choice import Choice, work_of
from tokenwire_router.core.detailed_choice import DetailedChoice
from tokenwire_router.core.follower import Follower
from tokenwire_router.core.images import find_and_measure
from tokenwire_router.core.plan import Plan, make_plan, tokenize_request
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.router import Router
from tokenwire_router.core.version import Task, Version
from tokenwire_router.core.writer import ReplyWriter, Usage
from tokenwire_router.fleet.generation import Superseded
from tokenwire_router.runtime.offload import offload


async def plan_reply(router: Router, context: RequestContext, request: TextRequest) -> "TextReply":
    """Finds the model and plans the request for it, or raises what is wrong with the request.

    with await plan_reply(router, context, request) as reply:
        usage = await reply.run(writers)
    """
    context.operation = "text_completion" if request.is_raw else "chat"
    request.tenant = context.tenant
    request.session_key = request.session_key or context.session_key
    version, seen = await find_and_measure(
        router, context, request, partial(_find_version, router, request)
    )
    reply = TextReply(router, context, await make_plan(version, request, seen))
    router.budget.add_tokens(context, reply.prompt_tokens)
    return reply


async def tokenize_prompt(
    router: Router, context: RequestContext, request: TextRequest, task: Task | None
) -> tuple[Version, Sequence[int]]:
    """The token IDs that planning gives a request's one prompt, even beyond the model's context."""
    request.tenant = context.tenant
    request.session_key = request.session_key or context.session_key
    find = partial(
        router.catalog.find, request.model or None, task, needs_images=_has_images(request)
    )
    version, seen = await find_and_measure(router, context, request, find)
    work = partial(tokenize_request, version, request, seen)
    return version, await offload(request.num_bytes, work, context.tenant)


class TextReply:
    """A planned request. Entering admits it or refuses it, and waits for no worker."""

    def __init__(self, router: Router, context: RequestContext, plan: Plan) -> None:
        self.request = plan.request
        self.model = plan.version.model
        self.num_choices = plan.num_choices
        self.prompt_tokens = plan.prompt_tokens
        self._router = router
        self._context = context
        self._plan = plan  # the latest: a request is planned again if its model is replaced
        self._planning = asyncio.Lock()
        self._permits = ExitStack()

    def __enter__(self) -> Self:
        version, name = self._plan.version, self.request.model
        # It may have been replaced during the planning.
        was_replaced = self._router.catalog.has_successor(version, name, bool(self._plan.images))
        permit = version.admit(self._context, name, self.num_choices, skip_admission=was_replaced)
        for index in range(self.num_choices):
            permit.refuse_if_convicted(*work_of(self._plan, index), self._plan.packed_ids)
        self._permit = self._permits.enter_context(permit)
        return self

    def __exit__(self, *_: object) -> None:
        self._permits.close()

    def has_filled_context(self, usage: Usage) -> bool:
        """Whether the model's context, rather than `max_tokens`, left no room for a lone choice."""
        length = self._plan.version.model.context_length
        is_full = usage.prompt_tokens + usage.completion_tokens >= length
        return is_full and usage.completion_tokens != self.request.max_tokens

    async def run(self, writers: Sequence[ReplyWriter]) -> Usage:
        """Generates each choice into its writer, and returns the tokens that they took in all."""
        while True:
            try:
                return await self._run_choices(writers)
            except Superseded:  # by another model of the alias, which must write every choice
                self.model = self._plan.version.model
                if not all(w.discard() and w.rename_model(self.model.name) for w in writers):
                    raise
                self._context.model = self.model.name

    async def _run_choices(self, writers: Sequence[ReplyWriter]) -> Usage:
        if len(writers) == 1:
            return await self._run_choice(0, writers[0])
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._run_choice(*pair)) for pair in enumerate(writers)]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return Usage(*map(sum, zip(*(task.result() for task in tasks), strict=True)))

    async def _run_choice(self, index: int, writer: ReplyWriter) -> Usage:
        batcher = self._router.batcher if writer.is_batched else None
        while True:
            plan = self._plan
            details = plan.request.details
            is_ranked = details and details.prompt_logprobs is not None
            # Closing the reasoning at its budget needs each token as it comes.
            follows = (is_ranked or plan.request.top_logprobs is not None) and not plan.closer_ids
            follower = Follower(self._router.budget, self._context) if follows else None
            kind = DetailedChoice if details else Choice
            choice = kind(plan, self._permit, index, writer, batcher, follower)
            try:
                return await choice.run()
            except Superseded:
                writer.discard()  # its echo, which the next plan gives again
            async with self._planning:
                if self._plan is plan:  # else another choice has done it
                    await self._plan_again()
            if self._plan.version.model.name != self.model.name:
                raise Superseded

    async def _plan_again(self) -> None:
        """Plans for the version that replaced ours, before the client had any of the choice."""
        request = self.request
        find = partial(_find_version, self._router, request)
        version, seen = await find_and_measure(self._router, self._context, request, find)
        permit = version.admit(self._context, request.model, self.num_choices, skip_admission=True)
        permit.history = self._permit.history
        self._permits.enter_context(permit)
        self._plan, self._permit = await make_plan(version, request, seen), permit


def _has_images(request: TextRequest) -> bool:
    return isinstance(request.prompt, Conversation) and bool(request.prompt.images)


def _find_version(router: Router, request: TextRequest) -> Version:
    if not request.is_raw:
        return router.catalog.find(request.model, Task.GENERATE, needs_images=_has_images(request))
    version = router.catalog.find(request.model)
    # Orpheus takes raw prompts too, since some clients decode its audio tokens themselves.
    if version.model.kind != pb.MODEL_KIND_ORPHEUS:
        version.check_task(Task.GENERATE, request.model)
    return version
