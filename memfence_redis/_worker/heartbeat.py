"""The loop that lists a worker as alive, and so finds out whether Redis takes its writes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

import orjson

from .._redis.requests import Call, Op
from .._store.store import Store
from .._util import log
from ..errors import MemFenceError
from .context import Context
from .scripts import ANNOUNCE

_SECONDS = 2.0
_LISTED_FOR = 5 * _SECONDS


class Heartbeat:
    def __init__(self, context: Context) -> None:
        self._context, self._engine = context, context.engine
        self._trouble: str | None = "starting"
        self.last = 0.0

    @property
    def trouble(self) -> str | None:
        if not self._trouble and time.monotonic() - self.last > max(self._context.lease_ms / 1000, _LISTED_FOR):
            return "its event loop is stalled, or Redis is silent"
        return self._trouble

    async def run(self, after_each: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(_SECONDS)
            await self.beat()
            try:
                if not self._trouble:
                    with contextlib.suppress(MemFenceError):
                        # A server that came back empty needs its manifest again, unless a newcomer wrote one first.
                        await self._engine.aio.run(self._engine.store.adopt(create=True))
                await after_each()
            except Exception as error:
                log.emit(logging.ERROR, "chore_failed", chore="memfence-heartbeat", error=type(error).__name__)

    async def beat(self) -> None:
        try:
            await self._announce(_LISTED_FOR)
            self._trouble = None
        except Exception as error:
            self._trouble = log.describe(error)
        self.last = time.monotonic()

    async def sign_off(self) -> None:
        with contextlib.suppress(MemFenceError):
            await self._announce(None)

    async def _announce(self, seconds: float | None) -> None:
        context = self._context
        await self._engine.aio.run(announce(self._engine.store, context.name, list(context.roles), seconds))


def announce(store: Store, worker: str, roles: list[str], seconds: float | None) -> Op[None]:
    """Lists a worker as alive for so long, or with None, no longer."""
    home = (yield from store.open()).partitions[0]
    key, member = home.key("workers"), orjson.dumps([worker, roles])
    if seconds is None:
        yield Call(home.slot, ("ZREM", key, member), patience=0)
        return
    yield from ANNOUNCE(
        store, "", {"worker": member.decode(), "lease": int(seconds * 1000)}, partition=home, patience=0
    )
