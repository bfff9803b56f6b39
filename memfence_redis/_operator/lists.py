"""A namespace as a list: its items, and which of them differ between two revisions."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from ..client import MemFence
from ..errors import InvalidInput
from ..models import Entry, Trust
from . import logs, values
from .asking import each_of
from .listings import Listing, Paging
from .logs import Lost, OnDamage
from .lookups import require_namespace, revision
from .remembering import Remembered
from .values import Change


class ListItem(NamedTuple):
    """With the revision that holds it. Its trust is that of the whole list at that revision.

    An append that cannot be read counts as one item, which has its `damage` and no value.
    """

    mem_rev: int
    value: Any = None
    agent_id: str | None = None
    step_id: int | None = None
    timestamp: str | None = None
    trust: Trust | None = None
    damage: str | None = None
    position: int | None = None  # the first item is number 1


class Items(NamedTuple):
    """Some of a list's items, oldest first."""

    rows: list[ListItem]
    total: int


# The seal of a list's last revision, and how many items the list had at each.
_counts = Remembered[tuple[str, list[int]]](32)


def last_items(fence: MemFence, paging: Paging, task_id: str, mem_ns: str, on_damage: OnDamage) -> Listing[ListItem]:
    """Newest first, and without their positions, for which the whole list has to be read."""

    def newest_first() -> Iterator[ListItem]:
        first = 1
        for found in logs.newest_first(fence, task_id, mem_ns, paging.rows_needed, on_damage):
            yield from reversed(_items_in(found))
            if found.mem_rev <= (first := first if isinstance(found, Lost) else found.items_from or found.mem_rev):
                return

    return paging.take(newest_first())


def items(fence: MemFence, task_id: str, mem_ns: str, count: int, first: int, on_damage: OnDamage) -> Items:
    """So many from the position `first` on, which counts from the end if it is negative, as -1 is the last."""
    revisions = _revisions_of_list(fence, task_id, mem_ns, on_damage)
    counts = _count(fence, task_id, mem_ns, revisions)
    total = counts[-1] if counts else 0
    first = first if first > 0 else total + first + 1
    wanted, rows = range(max(first, 1), min(first + count, total + 1)), list[ListItem]()
    holding = revisions[bisect_left(counts, wanted[0]) : bisect_left(counts, wanted[-1]) + 1] if wanted else range(0)
    for found in each_of(fence, logs.read, task_id, mem_ns, holding):
        if isinstance(found, Lost):
            on_damage(found.error)
        before = counts[found.mem_rev - revisions.start - 1] if found.mem_rev > revisions.start else 0
        rows += [item._replace(position=at) for at, item in enumerate(_items_in(found), before + 1) if at in wanted]
    return Items(rows, total)


def _revisions_of_list(fence: MemFence, task_id: str, mem_ns: str, on_damage: OnDamage) -> range:
    """The newest revision that can be read says where the list starts."""
    log = logs.newest_first(fence, task_id, mem_ns, 2, on_damage)
    if (last := next(log, None)) is None:
        require_namespace(fence, task_id, mem_ns)
        return range(0)
    intact = next((found for found in chain([last], log) if not isinstance(found, Lost)), None)
    if intact is None:
        return range(last.mem_rev, last.mem_rev + 1)
    return range(intact.items_from or intact.mem_rev, last.mem_rev + 1)


def _count(fence: MemFence, task_id: str, mem_ns: str, revisions: range) -> list[int]:
    """No entry says how many items came before it, so the list is read once, and from then on only its new end."""
    key = task_id, mem_ns, revisions.start
    seal, known = _counts.get(fence, key) or ("", [])
    last = next(each_of(fence, logs.read, task_id, mem_ns, revisions[len(known) - 1 : len(known)]), None)
    counts, is_whole = [*known] if isinstance(last, Entry) and last.seal == seal else [], True
    for found in each_of(fence, logs.read, task_id, mem_ns, revisions[len(counts) :]):
        counts.append((counts[-1] if counts else 0) + _size(found))
        is_whole, seal = (False, "") if isinstance(found, Lost) else (is_whole, found.seal)
    if is_whole:
        _counts.put(fence, key, (seal, counts))
    return counts


def _size(found: Entry | Lost) -> int:
    if isinstance(found, Lost):
        return 1
    if not isinstance(found.payload, list):
        where = f"{found.mem_ns!r} in task {found.task_id!r}"
        raise InvalidInput(f"{where} is not a list.", "`memfence show` prints its payload.")
    return len(found.payload)


def _items_in(found: Entry | Lost) -> list[ListItem]:
    if isinstance(found, Lost):
        return [ListItem(found.mem_rev, damage=found.error.args[0])]
    about = found.agent_id, found.step_id, found.timestamp, found.trust
    return [ListItem(found.mem_rev, found.payload[at], *about) for at in range(_size(found))]


def diff(fence: MemFence, before: Entry, after: Entry) -> Iterator[Change]:
    """As `values.diff`, but an append stands for the whole list up to it, and not only for its own items.

    Within one list, only the appends between the two are read, so those items are counted from its end.
    """
    if not (before.appended or after.appended):
        yield from values.diff(before, after)
        return
    older, newer = sorted((before, after), key=lambda entry: entry.mem_rev)
    if newer.items_from is not None and newer.items_from <= max(older.mem_rev, 1):
        added = _items_since(fence, older.mem_rev, newer)
        for index, value in enumerate(added, -len(added)):
            path = f"items[{index}]"
            yield {"path": path, "after": value} if newer is after else {"path": path, "before": value}
    else:
        yield from values.changes(_whole(fence, before), _whole(fence, after), "items")


def _items_since(fence: MemFence, mem_rev: int, entry: Entry) -> list[Any]:
    """The items of the revisions after that one, up to this entry."""
    place = entry.task_id, entry.mem_ns
    if mem_rev < entry.mem_rev:
        revision(fence, *place, mem_rev + 1)  # which says so if it was pruned
    between = fence.history(*place, after=mem_rev, limit=entry.mem_rev - mem_rev)
    return [value for each in between for value in each.payload]


def _whole(fence: MemFence, entry: Entry) -> Any:
    if entry.items_from is not None:
        return _items_since(fence, entry.items_from - 1, entry)
    return entry.payload if entry.mem_rev else []
