"""The schedules that workers have declared, with their last and next instants."""

import re
from typing import Any, NamedTuple

from .._runs import schedules as declared
from .._store.seals import timestamp
from ..client import MemFence
from ..errors import Damaged, InvalidInput
from ..models import RunStatus
from .asking import ask
from .listings import Listing, Paging
from .lookups import NotFound

_GRACE_MS = 5000  # a worker that keeps a schedule moves its next instant on within moments
_SCHEDULED_TASK = re.compile(r"(.+):\d{4}-\d\d-\d\dT[\d:.]+\+00:00:\d+")


class ScheduleStatus(NamedTuple):
    """Times are ISO 8601, in UTC."""

    name: str
    role: str
    timing: str
    last: str | None  # the last instant, whether it started a run or was skipped
    next: str | None  # None if its record is damaged; in the past, if no live worker declares it
    started: str | None = None  # the last instant that started a run
    task_id: str | None = None  # that run's, though it may have been deleted since
    run_id: str | None = None


class Outlook(NamedTuple):
    schedule: ScheduleStatus
    overdue: bool  # its next instant has passed, and no worker has tried it
    last_run: RunStatus | None  # None if it has started none, or that run's task has gone

    def fields(self) -> dict[str, Any]:
        return self.schedule._asdict() | {"overdue": self.overdue, "last_run": self.last_run}


def schedules(fence: MemFence) -> list[ScheduleStatus]:
    """In the order of their names."""
    found, when = [], timestamp
    for name, record in ask(fence, declared.stored).items():
        if record is None:
            found.append(ScheduleStatus(name, "", "", None, None))
            continue
        definition, last = record["definition"], when(record["last"]) if record["last"] else None
        status = ScheduleStatus(name, definition["role"], definition["timing"], last, when(record["next"]))
        if started := record.get("started"):
            status = status._replace(started=when(started["instant"]), task_id=started["task"], run_id=started["run"])
        found.append(status)
    return found


def outlooks(fence: MemFence, paging: Paging) -> Listing[Outlook]:
    """A page of the schedules, each with how its last run stands."""
    rows, more = paging.take(schedules(fence))
    overdue = _overdue(fence, rows)
    return Listing([Outlook(row, row.name in overdue, _last_run(fence, row)) for row in rows], more)


def unkept(fence: MemFence) -> list[str]:
    """The names of those that start nothing until a person acts: the overdue and the damaged."""
    found = schedules(fence)
    return sorted(_overdue(fence, found) | {row.name for row in found if row.next is None})


def behind(fence: MemFence, task_id: str) -> Outlook | None:
    """The schedule that started the task, going by its id, if that is still declared."""
    named = _SCHEDULED_TASK.fullmatch(task_id)
    found = [row for row in schedules(fence) if row.name == named[1]] if named else []
    return Outlook(found[0], bool(_overdue(fence, found)), _last_run(fence, found[0])) if found else None


def _overdue(fence: MemFence, rows: list[ScheduleStatus]) -> set[str]:
    late = timestamp(ask(fence, declared.clock, rows[0].name) - _GRACE_MS) if rows else ""
    return {row.name for row in rows if row.next and row.next < late}


def _last_run(fence: MemFence, schedule: ScheduleStatus) -> RunStatus | None:
    if schedule.task_id is None or schedule.run_id is None:
        return None
    try:
        return fence.run(schedule.task_id, schedule.run_id).status()
    except (InvalidInput, Damaged):
        return None


def forget(fence: MemFence, name: str) -> None:
    """For one that has left the code. A worker that still declares it brings it back at its next instant."""
    if name not in ask(fence, declared.stored):
        raise NotFound(f"There is no schedule {name!r}.", "`memfence schedules` lists those that were declared.")
    ask(fence, declared.forget, name)
