"""What a stored response is, and what every store does with it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec

Part = Literal["head", "input", "output"]
Reserve = Callable[[int], None]  # is told how many bytes are about to be read, and may refuse


class Record(msgspec.Struct, gc=False):
    """One response. It holds only its own items: earlier ones are found through `previous_id`."""

    previous_id: str  # empty for the first of a chain
    session: bytes  # by which it was routed
    head: bytes  # the response object as JSON, without its output
    input: bytes  # a JSON list of the items that its request brought, as they were sent
    output: bytes  # a JSON list of items


class Chain(NamedTuple):
    """The IDs of a response and of all that came before it, oldest first, and its session."""

    ids: list[str]
    session: bytes


class ResponseStore(Protocol):
    """Keeps each tenant's responses apart. If it cannot be reached, all but `save` raise."""

    async def save(self, tenant: str, id_: str, record: Record, needed: Sequence[str]) -> bool:
        """Stores a response, and makes those that it has `needed` last as long as it does.

        Returns whether it is stored. It is not if one of those is gone, or the store fails.
        """

    async def find_chain(self, tenant: str, id_: str) -> Chain | None:
        """The chain that ends in a response, or None if any of it is gone."""

    async def read(
        self, tenant: str, ids: Sequence[str], parts: Sequence[Part], reserve: Reserve
    ) -> list[bytes]:
        """The parts of each response in turn. They are empty for one that is gone."""

    async def delete(self, tenant: str, id_: str) -> bool:
        """Removes a response, and returns whether it was there."""

    async def watch(self) -> None:
        """Does the store's background work, until it is cancelled."""
