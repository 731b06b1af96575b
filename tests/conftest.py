import gc
import os
from pathlib import Path
from random import Random

import pytest
from hypothesis import settings

from tests.support.processes import Cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--shuffle", type=int, metavar="SEED", help="run the tests in a random order")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Orders the tests, and keeps those that share servers in one process of a parallel run."""
    if (seed := config.getoption("shuffle")) is not None:
        # Shuffling each level of the tree keeps a file's tests together, so its servers start once.
        items.sort(key=lambda item: [Random(f"{seed}{n}").random() for n in item.listnames()])
    for item in items:
        shares_with_folder = item.path.with_name("conftest.py").exists()
        group = item.path.parent if shares_with_folder else item.path
        item.add_marker(pytest.mark.xdist_group(str(group.relative_to(config.rootpath))))


def pytest_collection_finish():
    """Spares the garbage collector from walking torch and the other imports again and again."""
    gc.freeze()


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def module_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def reference_data():
    """The folder of published files that cannot ship with the project."""
    if not (folder := os.environ.get("TOKENWIRE_REFERENCE_DATA")):
        pytest.skip("TOKENWIRE_REFERENCE_DATA is not set")
    return Path(folder)
