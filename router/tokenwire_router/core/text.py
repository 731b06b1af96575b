"""A text request from planning to usage, whichever protocol brought it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager

from tokenwire_router.context import RequestContext
from tokenwire_router.core.catalog import Catalog
from tokenwire_router.core.choice import Choice
from tokenwire_router.core.events import TextSink, Usage
from tokenwire_router.core.plan import Plan, make_plan
from tokenwire_router.core.requests import TextRequest
from tokenwire_router.core.version import Version
from tokenwire_router.fleet.failover import Record
from tokenwire_router.fleet.generation import Superseded
from tokenwire_router.fleet.permit import Permit


@asynccontextmanager
async def admit_text(
    catalog: Catalog, context: RequestContext, request: TextRequest
) -> AsyncIterator["TextReply"]:
    """Entering raises every refusal that the router can foresee, and waits for no worker."""
    context.operation = "text_completion" if request.is_raw else "chat"
    version = _find_version(catalog, request)
    plan = await make_plan(version, request, context.session_key)
    with ExitStack() as permits:
        is_owed = catalog.has_heir(version, request.model)  # it was replaced during the planning
        permit = version.admit(context, request.model, plan.num_choices, is_owed=is_owed)
        yield TextReply(catalog, plan, permits.enter_context(permit), permits)


class TextReply:
    """A request that has been admitted, and has yet to run."""

    def __init__(self, catalog: Catalog, plan: Plan, permit: Permit, permits: ExitStack) -> None:
        self.request = plan.request
        self.model_name = plan.version.model.name
        self.num_choices = plan.num_choices
        self.prompt_tokens = sum(len(asked.prompt_ids) for asked in plan.worker_requests)
        self._catalog = catalog
        self._attempts = [(plan, permit)]  # one for each version that it was planned for
        self._permits = permits
        self._planning = asyncio.Lock()

    async def run(self, sinks: Sequence[TextSink]) -> Usage:
        """Generates each choice into its sink."""
        if len(sinks) == 1:
            return await self._run_choice(0, sinks[0])
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._run_choice(*pair)) for pair in enumerate(sinks)]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return Usage(*map(sum, zip(*(task.result() for task in tasks), strict=True)))

    async def _run_choice(self, index: int, sink: TextSink) -> Usage:
        record = Record()
        while True:
            num_plans = len(self._attempts)
            try:
                return await Choice(*self._attempts[-1], index, sink, record).run()
            except Superseded:
                sink.discard()  # its echo, which the next plan gives again
            async with self._planning:
                if len(self._attempts) == num_plans:  # else another choice has done it
                    await self._plan_again()

    async def _plan_again(self) -> None:
        """The model was replaced by one with other tokens, before the client had any."""
        request, context = self.request, self._attempts[0][1].context
        version = _find_version(self._catalog, request)
        permit = version.admit(context, request.model, self.num_choices, is_owed=True)
        self._permits.enter_context(permit)
        self._attempts.append((await make_plan(version, request, context.session_key), permit))


def _find_version(catalog: Catalog, request: TextRequest) -> Version:
    is_salted = bool(request.cache_salt)
    return catalog.find_text(request.model, is_raw=request.is_raw, is_salted=is_salted)
