"""The loop that calls an app's hook for each thing that needs a person. See lua/worker/notices.lua."""

import asyncio
import contextlib
import logging
from collections.abc import Collection
from functools import partial

from .._redis.requests import Abandoned, Call, Invoke, Lease, Op, Overdue, in_lockstep, pause_after
from .._runs import attention, reviews
from .._store import reads
from .._store.keys import Partition
from .._util import log
from ..app import AttentionHook
from ..errors import MemFenceError
from .context import Context
from .scripts import END_NOTICE, NOTICES, EndNoticeArgs, NoticesArgs

_LOOK_EVERY, _AT_ONCE = 1.0, 16
_GATHER = 0.02  # or each step that parks would cost a look


class Notices:
    def __init__(self, context: Context, hook: AttentionHook, attempts: Collection[object]) -> None:
        self._attempts = attempts
        self._context, self._hook, self._store = context, hook, context.engine.store
        self._calls, self._turn = set[asyncio.Task[None]](), 0

    async def run(self) -> None:
        """It looks once more when the worker stops, for what its last steps have raised."""
        changed = self._context.may_need_attention
        while True:
            is_last = self._context.leaving.is_set() or (self._context.stopping.is_set() and not self._attempts)
            changed.clear()
            if not self._context.leaving.is_set():
                with contextlib.suppress(MemFenceError):
                    await self._context.engine.aio.run(self._take())
            if is_last:
                return
            await asyncio.sleep(_GATHER)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), 0 if self._context.stopping.is_set() else _LOOK_EVERY)

    def _take(self) -> Op[None]:
        """It leases only what it starts at once, and the partitions take turns."""
        partitions = list((yield from self._store.open()).partitions)
        yield from reviews.review(self._store)
        self._turn = (self._turn + 1) % len(partitions)
        partitions = partitions[self._turn :] + partitions[: self._turn]
        has_any = yield from in_lockstep(map(_has_any, partitions))
        for partition in (each for each, found in zip(partitions, has_any, strict=True) if found is True):
            if room := _AT_ONCE - len(self._calls):
                args: NoticesArgs = {"count": room, "lease": self._context.lease_ms}
                reply = yield from NOTICES(self._store, "", args, partition=partition, patience=1)
                for notice in reply.get("notices", ()):
                    self._calls.add(call := self._context.spawn(self._tell(partition, notice)))
                    call.add_done_callback(self._ended)

    def _ended(self, call: asyncio.Task[None]) -> None:
        self._calls.discard(call)
        self._context.may_need_attention.set()

    async def _tell(self, partition: Partition, notice: str) -> None:
        with contextlib.suppress(MemFenceError):  # its lease lapses, and it is taken again
            await self._context.engine.aio.run(self._call_hook(partition, notice))

    def _call_hook(self, partition: Partition, notice: str) -> Op[None]:
        (failures, score, name), hook = notice.split(" ", 2), self._hook
        yield (lease := Lease(partial(self._renew, partition, notice), self._context.lease_ms / 1000))
        try:
            now = yield Call(partition.slot, ("ZSCORE", partition.key("attention"), name))
            is_open = now is not None and float(now) == float(score)
            item = (yield from attention.describe(self._store, name, int(score))) if is_open else None
            error = (yield from _invoke(partial(hook.function, item), hook.timeout)) if item else None
        finally:
            lease.release()
        args: EndNoticeArgs = {"notice": notice}
        if item and error is not None:
            attempt = int(failures) + 1
            fields = {"kind": item.kind, "task_id": item.task_id, "attempt": attempt, "error": type(error).__name__}
            if attempt < hook.attempts:
                delay = pause_after(attempt, hook.backoff, max(60, hook.backoff))
                args |= {"again": f"{attempt} {score} {name}", "after": int(1000 * delay)}
            log.emit(logging.WARNING if "again" in args else logging.ERROR, "notice_failed", **fields)
        yield from END_NOTICE(self._store, "", args, partition=partition)

    def _renew(self, partition: Partition, notice: str) -> Op[bool]:
        until = (yield from reads.server_time(partition)) + self._context.lease_ms
        yield Call(partition.slot, ("ZADD", partition.key("notices"), "XX", "GT", until, notice))
        return True


def _has_any(partition: Partition) -> Op[bool]:
    """Much cheaper than the script, and most partitions have nothing most of the time."""
    return bool((yield Call(partition.slot, ("EXISTS", partition.key("attention"), partition.key("notices")))))


def _invoke(call: partial[object], timeout: float | None) -> Op[BaseException | None]:
    try:
        return (yield Invoke(call, timeout)).error  # type: ignore[no-any-return]
    except (Overdue, Abandoned) as stopped:
        if isinstance(stopped, Abandoned) and not isinstance(stopped.cause, Overdue):
            raise stopped.cause from None
        return TimeoutError()
