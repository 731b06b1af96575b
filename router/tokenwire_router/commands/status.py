"""`tokenwire status`, which shows a router's workers and whether it is ready."""

from typing import Any

import click
import msgspec

from tokenwire_common.commands import CONTEXT_SETTINGS
from tokenwire_router.commands.connection import RouterClient, connection_flags, printable
from tokenwire_router.commands.tables import print_table


class Worker(msgspec.Struct):
    """One worker in the reply of `GET /v1/workers`. One that is down has no model or load."""

    address: str
    state: str
    problem: str | None = None
    model: str | None = None
    last_model: str | None = None
    engine: str = ""
    requests: int = 0
    capacity: int = 0
    cache_usage: float = 0
    dialect: str | None = None

    def row(self) -> list[str]:
        if self.model is None:
            return [self.address, self.state, self.last_model or "", self.problem or ""]
        load = [f"{self.requests} of {self.capacity}", f"{self.cache_usage:.0%}"]
        return [self.address, self.state, self.model, self.engine, *load, self.dialect or ""]


class Workers(msgspec.Struct):
    """The reply of `GET /v1/workers`."""

    data: list[Worker]
    loading: list[str]


@click.command(context_settings=CONTEXT_SETTINGS, params=connection_flags())
def status(**flags: Any) -> None:
    """Show a router's workers. The exit status is 0 only if it is ready."""
    router = RouterClient(**flags)
    fleet = router.get("/v1/workers", Workers)
    if workers := fleet.data:
        titles = ["WORKER", "STATE", "MODEL", "ENGINE", "REQUESTS", "CACHE", "DIALECT"]
        print_table([titles, *(worker.row() for worker in workers)])
    if fleet.loading:
        click.echo(printable(f"Loading {', '.join(fleet.loading)}."))
    router.get("/ready", dict)
    click.echo(f"\n{router.url} is ready.")
