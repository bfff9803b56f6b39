"""Reads a namespace's log past any damage, which the client's `history` stops at."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._memory import history
from .._memory.listing import standings
from .._redis.requests import Op, Page
from .._store import reads
from .._store.store import Store
from ..client import MemFence
from ..errors import ConfigError, Damaged, MemFenceError
from ..models import Entry
from .asking import ask, each_of

UNREADABLE = Damaged, ConfigError  # the second, in an encrypted store without its secret
OnDamage = Callable[[MemFenceError], object]
_MOST_LOST_IN_A_ROW = 200  # with the wrong secret, all are


class Lost(NamedTuple):
    """Stands for a revision that cannot be read."""

    mem_rev: int
    error: MemFenceError


def newest_first(fence: MemFence, task_id: str, mem_ns: str, step: int, on_damage: OnDamage) -> Iterator[Entry | Lost]:
    """It reads `step` revisions at a time. `on_damage` hears of a damaged head, and of each revision that is lost."""
    try:
        last = fence.head(task_id, mem_ns).mem_rev
    except UNREADABLE as error:
        on_damage(error)
        last = ask(fence, _last_revision, task_id, mem_ns)
    try:
        first = ask(fence, history.oldest, task_id, mem_ns)
    except UNREADABLE as error:
        on_damage(error)
        first = 1
    lost = 0
    for found in each_of(fence, read, task_id, mem_ns, range(last, first - 1, -1), step):
        if isinstance(found, Lost):
            on_damage(found.error)
        yield found
        if (lost := lost + 1 if isinstance(found, Lost) else 0) == _MOST_LOST_IN_A_ROW:
            return


def read(
    store: Store, task_id: str, mem_ns: str, revisions: range, step: int = reads.PAGE, previous: Entry | None = None
) -> Op[Page[Entry | Lost]]:
    """Those that have been pruned are left out."""
    stored = (yield from history.stored_page(store, task_id, mem_ns, revisions[:step])) if revisions else []
    found: list[Entry | Lost] = []
    for mem_rev, raw in zip(revisions, stored, strict=False):
        try:
            if raw is None and (yield from history.was_removed(store, task_id, mem_ns, mem_rev)):
                continue
            entry = store.sealer.open(task_id, mem_ns, mem_rev, raw)
            if previous and abs(previous.mem_rev - mem_rev) == 1:
                history.check_link(*sorted((entry, previous), key=lambda each: each.mem_rev))
            found.append(previous := entry)
        except UNREADABLE as error:
            found.append(Lost(mem_rev, error))
    rest = revisions[len(stored) :]
    return found, read(store, task_id, mem_ns, rest, step, previous) if rest else None


def _last_revision(store: Store, task_id: str, mem_ns: str) -> Op[int]:
    claimed = next((place.mem_rev for place in (yield from standings(store, task_id)) if place.mem_ns == mem_ns), None)
    return claimed if isinstance(claimed, int) else (yield from reads.last_logged(store, task_id, mem_ns))
