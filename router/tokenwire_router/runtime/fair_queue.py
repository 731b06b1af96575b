"""The queue in which tenants take turns, so that one's flood delays only itself."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class FairQueue(Generic[T]):
    """Distinct items, which leave in order for each tenant, and round robin between tenants.

    It has no limit of its own. Its owner bounds it, and asks `largest_tenant` whom to refuse.
    """

    __slots__ = ("_by_tenant", "_served_last", "_tenants")

    def __init__(self) -> None:
        self._by_tenant: OrderedDict[str, OrderedDict[T, None]] = OrderedDict()
        self._tenants: dict[T, str] = {}
        self._served_last = ""

    def __len__(self) -> int:
        return len(self._tenants)

    def __contains__(self, item: T) -> bool:
        return item in self._tenants

    def __iter__(self) -> Iterator[T]:
        """All items, tenant by tenant."""
        for items in self._by_tenant.values():
            yield from items

    def push(self, tenant: str, item: T) -> None:
        """Adds an item behind the tenant's others."""
        if tenant not in self._by_tenant:
            self._by_tenant[tenant] = OrderedDict()
        self._by_tenant[tenant][item] = None
        self._tenants[item] = tenant

    def push_front(self, tenant: str, item: T) -> None:
        """Adds an item that has had its turn already. It is the next to leave."""
        self.push(tenant, item)
        self._by_tenant[tenant].move_to_end(item, last=False)
        self._by_tenant.move_to_end(tenant, last=False)
        self._served_last = ""

    def pop(self) -> T:
        """Takes the oldest item of the tenant whose turn it is. The queue must not be empty."""
        item = self.pop_first(lambda _: True)
        assert item is not None
        return item

    def pop_first(self, is_able: Callable[[T], bool]) -> T | None:
        """Like `pop`, but passes over the items that cannot leave yet. They keep their turn."""
        # It goes to the back only now, so that a tenant who has come since is ahead of it.
        if self._served_last in self._by_tenant:
            self._by_tenant.move_to_end(self._served_last)
        item = next(filter(is_able, self), None)
        if item is not None:
            self._served_last = self._tenants[item]
            self.remove(item)
        return item

    def remove(self, item: T) -> None:
        """Takes an item out, if it is here."""
        if (tenant := self._tenants.pop(item, None)) is not None:
            del self._by_tenant[tenant][item]
            if not self._by_tenant[tenant]:
                del self._by_tenant[tenant]

    def count(self, tenant: str) -> int:
        return len(self._by_tenant.get(tenant, ()))

    def largest_tenant(self) -> str:
        """The tenant with the most items. The queue must not be empty."""
        return max(self._by_tenant, key=self.count)

    def newest(self, tenant: str) -> T:
        """The last of the tenant's items, which is the one to refuse. There must be one."""
        return next(reversed(self._by_tenant[tenant]))
