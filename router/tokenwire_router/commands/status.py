"""`tokenwire status`, which shows a router's workers and whether it is ready."""

import json
from typing import Any

import click
import msgspec

from tokenwire_common.commands import CONTEXT_SETTINGS
from tokenwire_router.commands.connection import RouterClient, connection_flags, printable
from tokenwire_router.commands.tables import print_table

_TITLES = "WORKER STATE MODEL REVISION ENGINE VERSION REQUESTS CACHE DIALECT"
_REVISION_CHARS = 8


class Adapter(msgspec.Struct):
    """One of a worker's LoRA adapters."""

    name: str
    digest: str


class Worker(msgspec.Struct):
    """One worker in the reply of `GET /v1/workers`. One that is down has no model or load."""

    address: str
    state: str
    problem: str | None = None
    model: str | None = None
    last_model: str | None = None
    engine: str = ""
    version: str | None = None
    revision: str | None = None
    requests: int = 0
    capacity: int = 0
    cache_usage: float = 0
    dialect: str | None = None
    adapters: list[Adapter] = []

    def rows(self) -> list[list[str]]:
        """Its own row, and one for each adapter, whose digest stands for a revision."""
        adapters = [["", "", f"+ {a.name}", a.digest[:_REVISION_CHARS]] for a in self.adapters]
        return [self._row(), *adapters]

    def _row(self) -> list[str]:
        if self.model is None:
            return [self.address, self.state, self.last_model or ""]
        software = [(self.revision or "-")[:_REVISION_CHARS], self.engine, self.version or "-"]
        load = [f"{self.requests} of {self.capacity}", f"{self.cache_usage:.0%}"]
        return [self.address, self.state, self.model, *software, *load, self.dialect or ""]


class Workers(msgspec.Struct):
    """The reply of `GET /v1/workers`."""

    data: list[Worker]
    loading: list[str]
    queued: dict[str, int] = {}

    def show(self) -> None:
        if self.data:
            print_table([_TITLES.split(), *(row for worker in self.data for row in worker.rows())])
            click.echo()
        notes = [f"{w.address} is down: {w.problem.rstrip('.')}." for w in self.data if w.problem]
        notes += [f"Requests in the queue for {name}: {n}." for name, n in self.queued.items()]
        if self.loading:
            notes.append(f"Loading {', '.join(self.loading)}.")
        for note in notes:
            click.echo(printable(note))


@click.command(context_settings=CONTEXT_SETTINGS, params=connection_flags())
@click.option("--json", "as_json", is_flag=True, help="Print the reply of GET /v1/workers.")
def status(as_json: bool, **flags: Any) -> None:
    """Show a router's workers and queues. The exit status is 0 only if it is ready."""
    router = RouterClient(**flags)
    if as_json:
        click.echo(json.dumps(router.get("/v1/workers", dict), indent=2))
    else:
        router.get("/v1/workers", Workers).show()
    router.get("/ready", dict)
    if not as_json:
        click.echo(f"{router.url} is ready.")
