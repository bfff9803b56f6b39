"""memfence's commits with its own transport taken out: the same operations and script calls, sent by redis-py."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import redis
import redis.asyncio

from memfence_redis._redis.aio import Async
from memfence_redis._redis.blocking import Blocking
from memfence_redis._redis.requests import Call
from memfence_redis._store import contracts

from . import writes
from .bench import Bench, Figures


@contextmanager
def _sending_with(client: Any, driver: type, bench: Bench) -> Iterator[None]:
    for name in contracts.names():
        bench.redis.script_load(contracts.load(name).source)
    client.response_callbacks.clear()  # operations read replies as Redis gives them
    was_used = False

    def send(_: object, call: Call) -> Any:
        nonlocal was_used
        was_used = True
        return client.execute_command(*call.command)

    with mock.patch.object(driver, "call", send):
        yield
    if not was_used:
        raise RuntimeError(f"The calls did not pass through {driver.__name__}.call, so redis-py sent none of them.")


def commit(bench: Bench) -> Figures:
    with redis.Redis.from_url(bench.url, protocol=2) as client, _sending_with(client, Blocking, bench):
        return writes.commit(bench)


async def writers(bench: Bench) -> Figures:
    async with redis.asyncio.Redis.from_url(bench.url, protocol=2) as client:
        with _sending_with(client, Async, bench):
            return await writes.writers(bench)
