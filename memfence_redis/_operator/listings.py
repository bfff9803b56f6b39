"""Tasks, runs, effects and revisions, a page at a time."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Generic, Literal, NamedTuple, TypeVar

from .._memory.replies import desync
from ..client import MemFence
from ..errors import Damaged, MemFenceError
from ..models import Effect, Entry, RunState, RunStatus
from . import logs
from .lookups import lost_heads, require_namespace, require_task
from .report import report, state_of

T = TypeVar("T")


class Listing(NamedTuple, Generic[T]):
    """One page of rows, and whether another follows."""

    rows: list[T]
    more: bool


class Paging(NamedTuple):
    """Which page is wanted. The first is number 1."""

    size: int
    number: int = 1

    @property
    def rows_needed(self) -> int:
        """Those up to the page's end, and one that shows whether there are more."""
        return self.number * self.size + 1

    def numbers(self, last: int = 10**18) -> range:
        """Those of its rows, in a list that is numbered from 1 to `last`."""
        return range((self.number - 1) * self.size + 1, min(self.rows_needed, last + 1))

    def take(self, items: Iterable[T]) -> Listing[T]:
        rows = list(islice(items, (self.number - 1) * self.size, self.rows_needed))
        return Listing(rows[: self.size], len(rows) > self.size)


class TaskSummary(NamedTuple):
    task_id: str
    state: RunState | Literal["damaged"] | None
    runs: int | None = None
    namespaces: int | None = None
    changed: str | None = None


def task_ids(fence: MemFence, paging: Paging, state: RunState | None = None) -> Listing[str]:
    """Every task, or those that have a run in that state."""
    return paging.take(_tasks_with_a_run_in(fence, state) if state else fence.tasks())


def _tasks_with_a_run_in(fence: MemFence, state: RunState) -> Iterator[str]:
    seen = set()
    for run in fence.runs(state=state):
        if run.task_id not in seen:
            seen.add(run.task_id)
            yield run.task_id


def summary(fence: MemFence, task_id: str) -> TaskSummary:
    try:
        found, names = list(fence.runs(task_id)), fence.namespaces(task_id)
    except Damaged:
        return TaskSummary(task_id, "damaged")
    return TaskSummary(task_id, state_of(found), len(found), len(names), found[0].changed if found else None)


class RunFilter(NamedTuple):
    task_id: str | None = None
    state: RunState | None = None
    role: str | None = None
    group: str | None = None
    tags: dict[str, str] | None = None


def runs(fence: MemFence, paging: Paging, wanted: RunFilter, until: str = "") -> Listing[RunStatus]:
    """With `until`, only those that have not changed since then."""
    listed = fence.runs(wanted.task_id, state=wanted.state, role=wanted.role, group=wanted.group, tags=wanted.tags)
    found = paging.take(run for run in listed if not until or run.changed <= until)
    if wanted.task_id is not None and not found.rows:
        require_task(fence, wanted.task_id)
    return found


def effects(fence: MemFence, paging: Paging, task_id: str | None = None) -> Listing[Effect]:
    """The store's open effects, or all of one task's."""
    if task_id is None:
        return paging.take(fence.effects())
    return paging.take(report(fence, task_id).effects)


def revisions(
    fence: MemFence, paging: Paging, task_id: str, mem_ns: str | None = None
) -> tuple[Listing[Entry], list[MemFenceError]]:
    """The intact revisions of a task or of one namespace, newest first, and the damage that was met among them."""
    damage: list[MemFenceError] = []
    names = fence.namespaces(task_id) if mem_ns is None else [mem_ns]
    if mem_ns is None and (lost := lost_heads(fence, task_id, names)):
        damage.append(desync(task_id, lost[0]))

    def intact(name: str) -> Iterator[Entry]:
        log = logs.newest_first(fence, task_id, name, paging.rows_needed, damage.append)
        return (entry for entry in log if isinstance(entry, Entry))

    found = paging.take(heapq.merge(*map(intact, names), key=lambda entry: entry.timestamp, reverse=True))
    if not found.rows and not damage:
        require_task(fence, task_id)
        if mem_ns is not None:
            require_namespace(fence, task_id, mem_ns)
    return found, damage
