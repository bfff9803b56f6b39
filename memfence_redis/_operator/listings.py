"""Tasks, runs, effects and revisions, a page at a time."""

import heapq
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Generic, Literal, NamedTuple, TypeVar

from .._memory.replies import desync
from ..client import MemFence
from ..errors import Damaged
from ..models import Effect, Entry, RunState, RunStatus
from .findings import about_effect
from .lookups import intact, lost_heads, require_namespace, require_task
from .report import effects_of, state_of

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


def runs(
    fence: MemFence, paging: Paging, task_id: str | None = None, state: RunState | None = None
) -> Listing[RunStatus]:
    found = paging.take(fence.runs(task_id, state=state))
    if task_id is not None and not found.rows:
        require_task(fence, task_id)
    return found


def effects(fence: MemFence, paging: Paging, task_id: str | None = None) -> Listing[Effect]:
    """The store's open effects, or all of one task's."""
    if task_id is None:
        return paging.take(fence.effects())
    found = paging.take(effects_of(fence, task_id, fence.steps(task_id)))
    if not found.rows:
        require_task(fence, task_id)
    return found


def effects_to_decide(fence: MemFence, paging: Paging) -> Listing[Effect]:
    return paging.take(filter(about_effect, fence.effects()))


def revisions(
    fence: MemFence, paging: Paging, task_id: str, mem_ns: str | None = None
) -> tuple[Listing[Entry], list[Damaged]]:
    """The intact revisions of a task or of one namespace, newest first, and the damage that hid any others."""
    damage: list[Damaged] = []
    names = fence.namespaces(task_id) if mem_ns is None else [mem_ns]
    if mem_ns is None and (lost := lost_heads(fence, task_id, names)):
        damage.append(desync(task_id, lost[0]))
    newest = partial(fence.history, task_id, reverse=True, limit=min(paging.rows_needed, 10**12))
    logs = (intact(partial(newest, name), damage.append) for name in names)
    found = paging.take(heapq.merge(*logs, key=lambda entry: entry.timestamp, reverse=True))
    if not found.rows and not damage:
        require_task(fence, task_id)
        if mem_ns is not None:
            require_namespace(fence, task_id, mem_ns)
    return found, damage
