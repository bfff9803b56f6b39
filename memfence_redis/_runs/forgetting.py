"""Removing runs' histories: when their time is up, or to make room for work."""

import math
from collections.abc import Iterable

from .._redis.requests import Op
from .._store import timers
from .._store.keys import Partition
from .._store.store import Store
from .._store.timers import Timer
from . import waking
from .scripts import FORGET_HISTORY

_RUNS_AT_ONCE, _PAGE = 100, 500


def forget_some(store: Store, task_id: str, run_id: str, *, early: bool = False) -> Op[str]:
    reply = yield from FORGET_HISTORY(store, task_id, {"run": run_id, "early": early})
    yield from waking.act_on_named_timers(store, reply)
    return reply["outcome"]


def forget_now(store: Store, task_id: str, run_id: str) -> Op[None]:
    while (yield from forget_some(store, task_id, run_id, early=True)) == "more":
        pass


def make_room(store: Store, partitions: Iterable[Partition]) -> Op[None]:
    """Removes each one's oldest histories: more than one write needs, or the next would have to wait too."""
    for partition in partitions:
        for timer in (yield from _oldest_histories(partition)):
            yield from forget_now(store, timer.task_id, timer.id)


def _oldest_histories(partition: Partition) -> Op[list[Timer]]:
    found, seen = list[Timer](), 0
    while len(found) < _RUNS_AT_ONCE and (names := (yield from timers.due(partition, math.inf, seen, _PAGE))):
        found += [Timer.parse(name.decode()) for name in names if name.startswith(b"history:")]
        seen += len(names)
    return found[:_RUNS_AT_ONCE]
