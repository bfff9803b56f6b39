"""The loops that keep an app's schedules: one for each partition that holds any, so a lost shard delays no other."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable

from .._runs import schedules
from .._runs.schedules import Schedule
from .._store.keys import Layout
from .._util import log
from ..errors import OutcomeUnknown, Unavailable
from .context import Context

_LONGEST_SLEEP = 60  # it then reads the server's clock again, which may have been set, or run at another pace
_RETRY = 1
_SET_ASIDE_MS = 60_000


async def start(context: Context, declared: Iterable[Schedule], layout: Layout) -> None:
    """Returns once each loop has tried to declare its schedules. They end when the worker is stopped."""
    groups = defaultdict(list)
    for schedule in declared:
        groups[layout.partition_of(schedule.name)].append(schedule)
    keepers = [_Keeper(context, group) for group in groups.values()]
    for keeper in keepers:
        context.spawn(keeper.run())
    for keeper in keepers:
        await keeper.tried.wait()


class _Keeper:
    def __init__(self, context: Context, group: list[Schedule]) -> None:
        self._context, self._store, self._run = context, context.engine.store, context.engine.aio.run
        self._schedules = {schedule.name: schedule for schedule in group}
        self._due: dict[str, int] = {}  # each one's next instant, once it is declared
        self._wake_at = dict.fromkeys(self._schedules, 0)
        self._trouble: str | None = None
        self.tried = asyncio.Event()

    async def run(self) -> None:
        # An instant is one script, so it does no harm to be cancelled at any point.
        working = asyncio.create_task(self._repeat())
        try:
            await self._context.stopping.wait()
        finally:
            self.tried.set()
            working.cancel()
            await asyncio.wait([working])

    async def _repeat(self) -> None:
        while True:
            try:
                pause, self._trouble = await self._round(), None
            except Exception as error:
                pause, trouble = _RETRY, log.describe(error)
                if trouble != self._trouble:
                    log.emit(logging.WARNING, "schedules_delayed", error=trouble)
                self._trouble = trouble
            self.tried.set()
            await asyncio.sleep(min(pause, _LONGEST_SLEEP))

    async def _round(self) -> float:
        """Attends to those whose time has come, the earliest first. Returns the seconds until the next round."""
        names = sorted(self._wake_at, key=self._wake_at.__getitem__)
        now = await self._run(schedules.clock(self._store, names[0], _RETRY))
        wait = (self._wake_at[names[0]] - now) / 1000
        for name in [name for name in names if self._wake_at[name] <= now]:
            try:
                self._wake_at[name] = self._due[name] = await self._attend(self._schedules[name], now)
            except (Unavailable, OutcomeUnknown):
                raise
            except Exception as error:  # such as a damaged record, which must hold up no other
                role = self._schedules[name].role
                log.emit(logging.ERROR, "schedule_failed", schedule=name, agent_id=role, error=log.describe(error))
                self._wake_at[name] = now + _SET_ASIDE_MS
        return max(wait, 0)

    async def _attend(self, schedule: Schedule, now: int) -> int:
        if schedule.name not in self._due:
            return await self._run(schedules.declare(self._store, schedule, now, _RETRY))
        return await self._run(schedules.fire(self._store, schedule, self._due[schedule.name], now))
