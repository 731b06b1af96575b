"""Counts the places that each tenant holds at a pool, and says whose request is one too many."""


class Admission:
    """The places held by permits, running or waiting.

    A tenant that is alone may take them all. At the limit, one that holds less than an equal share
    still gets in, so those refused are those that hold most, and no admitted request is thrown out.
    The total is then at most the limit times 1 + 1/2 + 1/3 and so on, with a term for each tenant.
    """

    def __init__(self) -> None:
        self.num_places = 0
        self._by_tenant: dict[str, int] = {}

    def has_room(self, tenant: str, num_places: int, limit: int) -> bool:
        if self.num_places + num_places <= limit:
            return True
        num_tenants = len(self._by_tenant) + (tenant not in self._by_tenant)
        return self._by_tenant.get(tenant, 0) + num_places <= limit // num_tenants

    def take(self, tenant: str, num_places: int) -> None:
        self.num_places += num_places
        self._by_tenant[tenant] = self._by_tenant.get(tenant, 0) + num_places

    def give_back(self, tenant: str, num_places: int) -> None:
        self.take(tenant, -num_places)
        if not self._by_tenant[tenant]:
            del self._by_tenant[tenant]
