"""A pytest plugin. In conftest.py: `pytest_plugins = ["memfence_redis.testing.fixtures"]`."""

import uuid
from collections.abc import Iterator

import pytest

from .._embedded.embedded import Embedded
from ..client import MemFence


@pytest.fixture(scope="session")
def memfence_url() -> Iterator[str]:
    """A private server for the session. Override this fixture to test against another."""
    with Embedded() as server:
        yield server.url


@pytest.fixture
def fence(memfence_url: str) -> Iterator[MemFence]:
    """A client under a prefix that no other test has. Its tasks are deleted afterwards."""
    prefix = f"test:{uuid.uuid4().hex}"
    with MemFence.from_url(memfence_url, prefix=prefix) as client:
        yield client
        for task_id in list(client.tasks()):
            client.delete(task_id)
