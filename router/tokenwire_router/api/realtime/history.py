"""A session's conversation. It tells the client of every change."""

from collections.abc import Iterable, Sequence

from tokenwire_router.api.items import new_id
from tokenwire_router.api.realtime.event_socket import EventSocket
from tokenwire_router.api.realtime.items import Item
from tokenwire_router.errors import Failure, Kind, quoted
from tokenwire_router.runtime.limits import MAX_HISTORY_BYTES


class History:
    """The items of a session, in order and within the limit on their size."""

    def __init__(self, socket: EventSocket) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []
        self._by_id: dict[str, Item] = {}
        self._socket = socket

    @property
    def num_bytes(self) -> int:
        return sum(item.num_bytes for item in self.items)

    def find(self, item_id: str, action: str) -> Item:
        if item := self._by_id.get(item_id):
            return item
        message = f"The conversation has no item {quoted(item_id)}."
        raise Failure(Kind.INVALID, message, param="item_id", code=f"item_{action}_invalid_item_id")

    def place_after(self, previous_id: str | None) -> int:
        """The index that an event's `previous_item_id` stands for."""
        if previous_id is None:
            return len(self.items)
        if previous_id == "root":
            return 0
        return self.items.index(self.find(previous_id, "create")) + 1

    def add(self, item: Item, previous_id: str | None, *, may_truncate: bool) -> None:
        """Takes a client's item, or raises and changes nothing."""
        if item.id in self._by_id:
            message = f"The conversation already has an item {quoted(item.id)}."
            raise Failure(Kind.CONFLICT, message, param="item.id", code="item_create_duplicate_id")
        surplus = self.find_surplus(item.num_bytes, may_truncate)
        self.insert(self.place_after(previous_id), item)
        self.announce("done", item)
        self.delete(surplus)

    def insert(self, index: int, item: Item) -> None:
        self.items.insert(index, item)
        self._by_id[item.id] = item
        self.announce("added", item)

    def announce(self, step: str, item: Item) -> None:
        """Tells the client that an item was added or is done, unless it has been deleted."""
        if item in self.items:
            index = self.items.index(item)
            previous_id = self.items[index - 1].id if index else None
            self._socket.send(
                f"conversation.item.{step}", previous_item_id=previous_id, item=item.to_json()
            )

    def delete(self, items: Iterable[Item]) -> None:
        unwanted = set(items)
        for item in self.items:
            if item in unwanted:
                del self._by_id[item.id]
                self._socket.send("conversation.item.deleted", item_id=item.id)
        self.items = [item for item in self.items if item not in unwanted]

    def make_room(self, *, may_truncate: bool) -> None:
        """Gets back under the limit before a response, since the last one may have passed it."""
        self.delete(self.find_surplus(0, may_truncate))

    def find_surplus(self, num_bytes: int, may_truncate: bool) -> list[Item]:
        """The oldest items, but no system message, that must go for that much more to fit.

        Raises if those would not do.
        """
        excess, oldest = self.num_bytes + num_bytes - MAX_HISTORY_BYTES, []
        for item in self.items if may_truncate else ():
            if excess <= 0:
                break
            if item.role != "system":
                oldest.append(item)
                excess -= item.num_bytes
        if excess > 0:
            limit = f"{MAX_HISTORY_BYTES >> 20} MiB"
            message = f"The conversation is at its limit of {limit}. Delete some of its items."
            raise Failure(Kind.TOO_LARGE, message, code="conversation_too_large")
        return oldest


def without_older_half(items: Sequence[Item]) -> list[Item] | None:
    """The newer half of the turns, with all system messages. None if only one turn is left.

    Dropping many turns at once lets the next replies find their prompt in the worker's cache.
    """
    turns = [index for index, item in enumerate(items) if item.role == "user"]
    if len(turns) < 2:
        return None
    start = turns[len(turns) // 2]
    return [item for index, item in enumerate(items) if index >= start or item.role == "system"]
