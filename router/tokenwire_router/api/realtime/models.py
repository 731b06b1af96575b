"""The models that a session keeps, where the names that it asks for could mean several."""

from contextlib import suppress

from tokenwire_router.core.catalog import Catalog
from tokenwire_router.core.version import Task
from tokenwire_router.errors import Failure

_MAX_KEPT = 16


class SessionModels:
    """Resolves each alias or stand-in name once, so that a session's models do not change.

    Another model would have another voice, or a smaller context that deletes the session's items.
    """

    def __init__(self, catalog: Catalog, first_name: str) -> None:
        self._catalog = catalog
        self._kept: dict[tuple[str | None, Task, str | None], str] = {}  # the last used is last
        with suppress(Failure):  # a session that only reads aloud needs no text model
            self.resolve(first_name, Task.GENERATE)

    def resolve(self, name: str | None, task: Task, voice: str | None = None) -> str:
        """The own name of the model that `name` means in this session."""
        key = name, task, voice
        if not (own_name := self._kept.pop(key, None)):
            version = self._catalog.find(name, task, voice)
            own_name = version.model.name
            if not version.pool.is_ready:
                return own_name
        self._kept[key] = own_name
        if len(self._kept) > _MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        return own_name
