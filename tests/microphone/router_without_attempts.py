"""`tokenwire-router`, to which no place ever looks free, so that it begins nothing in a pause."""

from importlib import import_module

from tokenwire_router.fleet.pool import Pool

assert isinstance(Pool.has_free_place, property)
Pool.has_free_place = False
import_module("tokenwire_router.cli").router()
