"""Schedules. Each worker that declares one tries its instants, and Redis lets the first of them start the run.

Nothing is due unless a live worker says so. A schedule that leaves the code therefore stops, and needs no timer.
"""

import logging
from dataclasses import dataclass
from itertools import count
from typing import Any

import orjson

from .._redis.requests import Call, Op, for_each
from .._store import canonical, places, reads, records, seals
from .._store.addresses import ids_by_role
from .._store.keys import Layout
from .._store.scanning import scan_pairs
from .._store.store import Store
from .._util import log
from .._util.process import cached_property
from ..errors import Damaged
from .retention import after_any_delete
from .scripts import DECLARE_SCHEDULE, FIRE_SCHEDULE, DeclareArgs, FireArgs
from .timing import Timing

LONGEST_NAME = 200  # its tasks' ids start with it
_LEEWAY_MS = 1000  # for a call to reach Redis, even if a later instant comes meanwhile


@dataclass(frozen=True)
class Schedule:
    name: str
    role: str
    input: bytes
    timing: Timing
    options: dict[str, Any]  # its runs' priority, group and tags

    @cached_property
    def version(self) -> str:
        """Differs once anything in the declaration is edited."""
        options = orjson.dumps({name: value for name, value in sorted(self.options.items()) if value is not None})
        return seals.digest_of(self.role, canonical.in_order(canonical.decode(self.input)), self.timing.text, options)[
            :16
        ]

    def check(self, store: Store) -> None:
        """Against the client's limits, which are not known where it is declared."""
        store.role(self.role, "role")
        if group := self.options.get("group"):
            store.key(group, "group")
        store.task_id(f"{self.name}:{seals.timestamp(0)}:00000")
        canonical.encode(canonical.decode(self.input), store.limits, f"input of the schedule {self.name}")


def clock(store: Store, name: str, patience: float | None = None) -> Op[int]:
    """The time on the server that holds this schedule."""
    return (yield from reads.server_time((yield from store.open()).partition_of(name), patience))


def declare(store: Store, schedule: Schedule, now: int, patience: float | None) -> Op[int]:
    """Returns the first instant that still needs a run. After a downtime, it is in the past."""
    args: DeclareArgs = {
        "version": store.vault.keyed(schedule.version),
        "since": now,
        "next": schedule.timing.after(now),
        "definition": {"role": schedule.role, "timing": schedule.timing.text},
    }
    reply = yield from DECLARE_SCHEDULE(store, schedule.name, args, patience=patience)
    return schedule.timing.after(int(reply["after"]))


def fire(store: Store, schedule: Schedule, due: int, now: int) -> Op[int]:
    """Tries the latest instant from `due` up to now. Returns the one to try next."""
    instant = schedule.timing.latest(due, now)
    following = schedule.timing.after(instant)
    task_id = _task_beside((yield from store.open()), schedule.name, instant)
    run_id = ids_by_role(schedule.role, task_id)[1]
    args: FireArgs = {
        "schedule": schedule.name,
        "version": store.vault.keyed(schedule.version),
        "instant": instant,
        "next": following,
        "latest": max(following, now + _LEEWAY_MS),
        "run": run_id,
        "roles": [schedule.role],
        "input": places.inputs(store.vault, task_id, run_id).wrap(schedule.input),
        "retention": store.retention,
        "history": store.history,
        **schedule.options,  # type: ignore[typeddict-item]
    }
    outcome = (yield from after_any_delete(FIRE_SCHEDULE, store, task_id, args))["outcome"]
    named = {"schedule": schedule.name, "agent_id": schedule.role}
    if outcome == "undeclared":
        yield from declare(store, schedule, now, None)
    elif outcome == "started":
        log.emit(logging.INFO, "schedule_started", **named, task_id=task_id, run_id=args["run"])
    elif outcome == "skipped":
        log.emit(logging.WARNING, "schedule_skipped", **named, instant=seals.timestamp(instant))
    return instant if outcome in ("undeclared", "untimely") else following


def _task_beside(layout: Layout, name: str, instant: int) -> str:
    """An id for the instant's task, whose last number puts it in the schedule's partition."""
    home, stem = layout.partition_of(name), f"{name}:{seals.timestamp(instant)}"
    return next(task_id for number in count() if layout.partition_of(task_id := f"{stem}:{number}") is home)


def stored(store: Store) -> Op[dict[str, records.Schedule | None]]:
    """Every schedule that a worker has declared, by name. A damaged one is None."""

    def parsed(raw: bytes) -> records.Schedule | None:
        try:
            return records.parse(raw, "a schedule")  # type: ignore[no-any-return]
        except Damaged:
            return None

    partitions = (yield from store.open()).partitions
    pages = yield from for_each(lambda each: scan_pairs(each.slot, ["HSCAN", each.key("schedules")]), partitions)
    named = sorted(pair for page in pages for pair in page.items())
    return {name: parsed(raw) for name, raw in named}


def forget(store: Store, name: str) -> Op[None]:
    home = (yield from store.open()).partition_of(store.role(name, "The schedule's name"))
    yield Call(home.slot, ("HDEL", home.key("schedules"), name))
