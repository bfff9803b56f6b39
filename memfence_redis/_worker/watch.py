"""The loop that finds the offers of some partitions: all of them, unless Redis has shards."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence

from .._redis.aio import Async
from .._redis.failures import CrossSlot
from .._redis.requests import backoff, for_each
from .._store.keys import Partition
from .._util import log
from ..app import Role
from . import offers
from .backlog import Queue
from .context import Context
from .scripts import WATCH, WatchArgs

_LOOK_EVERY = 2.0  # in case the worker that was woken has died
_FRESH = 0.005  # for so long, a busy worker goes by the offers that it knows
# Offers for other roles wake this worker too. Past a burst, it lets them gather.
_FOREIGN_GAP, _FOREIGN_BURST = 0.005, 0.1


class Watch:
    """An idle worker waits, and is the only one of its kind to be woken. A busy one looks, which deprives nobody."""

    def __init__(self, context: Context, roles: Sequence[Role], partitions: Sequence[Partition]) -> None:
        self._context, self._partitions, self._slot = context, partitions, partitions[0].slot
        self._backlog = context.backlog
        self._streams = [each.key("ready").encode() for each in partitions]
        self._queues = {
            (stream, role.rules.name): Queue(partition, role)
            for stream, partition in zip(self._streams, partitions, strict=True)
            for role in roles
        }
        self._served = [role.rules.name for role in roles]
        self._group = offers.group_of(self._served)
        self._fresh_until = self._next_look = self._foreign_until = -math.inf
        self._has_room, self._looking = asyncio.Event(), False
        self.trouble: str | None = "starting"
        self.tried = asyncio.Event()
        engine = context.engine
        self._longest_wait = min(_LOOK_EVERY, engine.topology.dialer.timeout)
        self._waiter = Async(engine.topology, None, 0, engine.background.serve, blocks_for=self._longest_wait)

    @property
    def is_stale(self) -> bool:
        return not (self.trouble or self._has_room.is_set() or self._looking or time.monotonic() < self._fresh_until)

    def listen(self) -> None:
        """Waits for the next offer, unless it is doing so."""
        self._has_room.set()

    async def run(self) -> None:
        pauses = backoff(0.05, 1)
        try:
            while True:
                try:
                    if self.trouble:
                        await asyncio.sleep(next(pauses) if self.tried.is_set() else 0)
                        await self._join()
                    else:
                        await self._wait()
                        pauses = pauses if self.trouble else backoff(0.05, 1)
                    if time.monotonic() >= self._next_look:
                        await self._look()
                    self._has_room.clear()
                    self._context.slots.changed.set()
                    await self._has_room.wait()
                except Exception as error:
                    self.fail(error)
                    if isinstance(error, CrossSlot):
                        return  # the worker starts others, with the partitions divided anew
        finally:
            self._waiter.close()

    def fail(self, error: Exception) -> None:
        """Forgets its offers until Redis answers again."""
        if self.trouble in (None, "starting"):
            log.emit(logging.WARNING, "intake_stalled", error=log.describe(error))
        self.trouble = log.describe(error)
        for queue in self._queues.values():
            queue.woken = False
            self._backlog.note(queue, None)
        self._has_room.set()
        self.tried.set()

    async def _join(self) -> None:
        engine = self._context.engine
        args: WatchArgs = {"group": self._group, "served": self._served}
        await engine.aio.run(
            for_each(lambda each: WATCH(engine.store, "", args, partition=each, patience=1), self._partitions)
        )
        await self._look()
        if self.trouble != "starting":
            log.emit(logging.INFO, "intake_resumed")
        self.trouble = None
        self.tried.set()

    async def _wait(self) -> None:
        seconds = min(max(self._next_look - time.monotonic(), 0.001), self._longest_wait)
        reply = await self._waiter.call(offers.wait(self._slot, self._streams, self._group, seconds))
        now, is_foreign = time.monotonic(), bool(reply)
        for stream, role, offer in offers.offers_in(reply):
            if queue := self._queues.get((stream, role)):
                queue.woken, is_foreign = True, False
                self._backlog.note(queue, offer)
        if is_foreign:
            self._foreign_until = max(self._foreign_until, now - _FOREIGN_BURST) + _FOREIGN_GAP
            await asyncio.sleep(self._foreign_until - now)
        self._fresh_until = time.monotonic() + _FRESH

    async def refresh(self) -> None:
        self._looking = True
        try:
            await self._look()
        except Exception as error:
            self.fail(error)
        finally:
            self._looking = False
            self._context.slots.changed.set()

    async def _look(self) -> None:
        backlog, call = self._backlog, self._context.engine.aio.call
        self._next_look = time.monotonic() + _LOOK_EVERY
        found = {
            queue: offer
            for stream, role, offer in offers.offers_in(await call(offers.look(self._slot, self._streams)))
            if (queue := self._queues.get((stream, role)))
        }
        for queue in backlog.offered():
            if queue.partition in self._partitions and queue not in found and not queue.woken:
                backlog.note(queue, None)
        for queue, offer in found.items():
            backlog.note(queue, offer)
        self._fresh_until = time.monotonic() + _FRESH * (1 + len(found) / 100)
