"""What one simulated client does in each scenario. It judges nothing: it notes what it was told."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from .._base import engine_of
from .._store.keys import tags
from .._store.store import DEFAULT_PARTITIONS
from ..aio import AsyncMemFence
from ..errors import (
    Damaged,
    EffectUnknown,
    InvalidInput,
    LeaseLost,
    LockBusy,
    OutcomeUnknown,
    RolledBack,
    RunFailed,
    StaleHead,
    Unavailable,
)
from ..models import Entry
from . import archives, contests, payloads, pipeline, races, replays, talks, tenants
from .journal import Journal
from .plan import Plan
from .stored import ask, call_on

WRITER, NAMESPACE = "writer", "count"
_MANY_HEADS, _LOCKS, _LISTS = 1000, 4, 4
_KEPT_FOR = 7 * 86_400  # longer than any run
_KEYS_A_SECOND = 500
_CONFLICTS = (StaleHead, LockBusy, LeaseLost)


@dataclass
class Tally:
    """Counts for one pass through a scenario: calls that Redis answered, tries, and tries that met a conflict.

    Steps are counted afterwards, in census.py.
    """

    operations: int = 0
    tries: int = 1
    conflicts: int = 0


class Actor:
    def __init__(
        self, fence: AsyncMemFence, plan: Plan, journal: Journal, name: str, archiving: AsyncMemFence | None = None
    ) -> None:
        self._fence, self._plan, self._journal, self._archiving = fence, plan, journal, archiving
        self._random = random.Random(f"{plan.seed}/{name}")
        self._write_ids = (f"{name}.{number}" for number in itertools.count())
        self._charge = pipeline.charging(journal)

    async def play(self, scenario: str) -> None:
        tally, started, outcome = Tally(), time.perf_counter(), "answered"
        try:
            await getattr(self, f"_{scenario}")(tally)
        except RolledBack:
            outcome = "rolled_back"
        except (*_CONFLICTS, EffectUnknown):
            tally.operations += 1
            tally.conflicts += 1
        except (Unavailable, OutcomeUnknown):
            outcome = "unanswered"
        except Damaged as error:
            outcome = "damaged"
            self._journal.note("read", False, error.args[0])
        seconds = time.perf_counter() - started
        self._journal.note("round", scenario, outcome, seconds, tally.operations, tally.tries, tally.conflicts)

    async def _hot(self, tally: Tally) -> None:
        draw = 1 if self._plan.naive else self._random.random()
        if draw < 0.25:
            await self._update(tally, "hot")
        elif draw < 0.5:
            await self._append(tally, f"list-{self._random.randrange(_LISTS)}")
        else:
            await self._read_then_write(tally, "hot")

    async def _many(self, tally: Tally) -> None:
        await self._read_then_write(tally, f"many-{self._random.randrange(_MANY_HEADS)}")

    async def _locks(self, tally: Tally) -> None:
        task_id, lease = f"lock-{self._random.randrange(_LOCKS)}", self._plan.lease
        async with self._fence.lock(task_id, NAMESPACE, agent_id=WRITER, lease=lease, wait=0.05) as lock:
            tally.operations += 1
            self._saw(lock.head)
            for _ in range(2):
                await self._write(
                    tally, task_id, lambda write_id: lock.commit(self._after(lock.head.payload, write_id, lock.token))
                )

    async def _effects(self, tally: Tally) -> None:
        # The clock is all that the processes share, so it picks the few keys that they race for.
        number = int(time.time() * _KEYS_A_SECOND) + self._random.randrange(4)
        order, lease, ran = f"order-{number}", self._plan.lease, False

        async def charge(order: str) -> Any:
            nonlocal ran
            ran = True
            return await self._charge(order)

        keep = _KEPT_FOR if number % 2 else None  # one that is kept for a time must not be evicted early
        receipt = await self._fence.effect(charge, {"order": order}, key=order, lease=lease, wait=2 * lease, keep=keep)
        self._journal.note("receipt", order, receipt)
        tally.operations, tally.conflicts = 1, int(not ran)

    async def _pipeline(self, tally: Tally) -> None:
        task_id = f"run-{next(self._write_ids)}"
        run = await self._fence.submit("plan", task_id=task_id)
        self._journal.note("submit", task_id)
        tally.operations += 1
        with self._unless_rolled_back():
            if (await run.wait(timeout=3 * self._plan.lease)).state == "done":
                self._journal.note("receipt", task_id, await run.result(timeout=0))

    async def _races(self, tally: Tally) -> None:
        task_id = f"{races.SENDER}{next(self._write_ids)}"
        with self._unless_rolled_back():
            status = await races.play(self._fence, self._journal, task_id, self._random, 3 * self._plan.lease)
        tally.operations, tally.conflicts = 1, int(status.state != "done")

    async def _talks(self, tally: Tally) -> None:
        task_id = f"{talks.TASK}{next(self._write_ids)}"
        with self._unless_rolled_back():
            signals = await talks.play(self._fence, self._journal, task_id, self._random, 3 * self._plan.lease)
        tally.operations = 1 + signals

    async def _tenants(self, tally: Tally) -> None:
        task_id = f"{tenants.TASK}{next(self._write_ids)}"
        with self._unless_rolled_back():
            await tenants.play(self._fence, self._journal, task_id, self._random, 3 * self._plan.lease)
        tally.operations = 1

    async def _replays(self, tally: Tally) -> None:
        task_id = f"{replays.TASK}{next(self._write_ids)}"
        with self._unless_rolled_back():
            await replays.play(self._fence, self._journal, task_id, self._random, 3 * self._plan.lease)
        tally.operations = 1

    async def _contests(self, tally: Tally) -> None:
        task_id = f"{contests.TASK}{next(self._write_ids)}"
        with self._unless_rolled_back():  # it waits for longer, or a backlog would grow without end
            signals = await contests.play(self._fence, self._journal, task_id, self._random, 30 * self._plan.lease)
        tally.operations = 1 + signals

    async def _archive(self, tally: Tally) -> None:
        assert self._archiving
        with contextlib.suppress(InvalidInput):  # it had expired, or was just being deleted
            await archives.play(self._archiving, self._journal, next(self._write_ids), self._random, self._plan.lease)
            tally.operations += 1
        tally.operations += 1

    @contextlib.contextmanager
    def _unless_rolled_back(self) -> Iterator[None]:
        try:
            yield
        except (InvalidInput, RunFailed) as error:  # the run is gone or no longer done; the checker judges that
            raise RolledBack(error.args[0]) from error

    async def _read_then_write(self, tally: Tally, task_id: str) -> None:
        if self._plan.naive:
            return await self._get_then_set(tally, task_id)
        head = self._saw(await self._fence.head(task_id, NAMESPACE))
        tally.operations += 1
        return await self._write(
            tally,
            task_id,
            lambda write_id: self._fence.commit(head, self._after(head.payload, write_id), agent_id=WRITER),
        )

    async def _update(self, tally: Tally, task_id: str) -> None:
        def change(write_id: str, old: Any) -> Any:
            tally.conflicts, tally.tries = tally.tries, tally.tries + 1
            return self._after(old, write_id)

        tally.tries = 0
        await self._write(
            tally,
            task_id,
            lambda write_id: self._fence.update(task_id, NAMESPACE, partial(change, write_id), agent_id=WRITER),
        )

    async def _append(self, tally: Tally, task_id: str) -> None:
        """Half are keyed and sent twice, as a message that is delivered again while its first copy is being handled."""

        def append(write_id: str, key: str | None = None) -> Awaitable[Entry]:
            return self._fence.append(task_id, NAMESPACE, [self._after(None, write_id)], agent_id=WRITER, key=key)

        async def copy_of(write_id: str, after: float) -> None:
            await asyncio.sleep(after)
            self._written(tally, task_id, write_id, await append(write_id, key=write_id))

        if self._random.random() < 0.5:
            await self._write(tally, task_id, append)
        else:
            write_id, delays = next(self._write_ids), (0, 2 ** self._random.uniform(-12, -5))
            self._journal.note("repeated", task_id, write_id)
            for error in await asyncio.gather(*(copy_of(write_id, after) for after in delays), return_exceptions=True):
                if error:
                    raise error
        items = await self._fence.items(task_id, NAMESPACE, last=3)
        self._journal.note("read", all(payloads.is_whole(item, self._plan.payload) for item in items), task_id)
        tally.operations += 1

    async def _get_then_set(self, tally: Tally, task_id: str) -> None:
        """The same counter without memfence."""
        key, run = naive_key(self._fence.prefix, task_id), engine_of(self._fence).aio.run
        old = await run(ask(call_on(key, "GET")))
        new = self._after(old and orjson.loads(old), next(self._write_ids))
        await run(ask(call_on(key, "SET", orjson.dumps(new))))
        self._journal.note("naive", task_id)
        tally.operations += 2

    async def _write(self, tally: Tally, task_id: str, write: Callable[[str], Awaitable[Entry]]) -> None:
        write_id = next(self._write_ids)
        try:
            entry = await write(write_id)
        except (*_CONFLICTS, Unavailable):
            self._journal.note("refused", task_id, write_id)
            raise
        self._written(tally, task_id, write_id, entry)

    def _written(self, tally: Tally, task_id: str, write_id: str, entry: Entry) -> None:
        self._journal.note("written", task_id, write_id, entry.mem_rev, entry.mem_hash)
        tally.operations += 1

    def _after(self, old: Any, write_id: str, token: int = 0) -> Any:
        return payloads.following(old, write_id, self._plan.payload, token)

    def _saw(self, head: Entry) -> Entry:
        if head.mem_rev:
            whole = payloads.is_whole(head.payload, self._plan.payload)
            self._journal.note("read", whole, f"{head.task_id} revision {head.mem_rev}")
        return head


def naive_key(prefix: str, task_id: str) -> str:
    return f"{prefix}:{{{tags(DEFAULT_PARTITIONS)[0]}}}:naive:{task_id}"
