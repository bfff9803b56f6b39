"""A namespace as a list: its items, and which of them differ between two revisions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..client import MemFence
from ..errors import InvalidInput
from ..models import Entry, Trust
from . import values
from .listings import Listing, Paging
from .lookups import require_namespace, revision
from .values import Change


class ListItem(NamedTuple):
    """With the revision that holds it. Its trust is that of the whole list at that revision."""

    value: Any
    mem_rev: int
    agent_id: str
    step_id: int
    timestamp: str
    trust: Trust


def items(fence: MemFence, paging: Paging, task_id: str, mem_ns: str) -> Listing[ListItem]:
    """Newest first. It reads back from the head only as far as the page needs."""
    found = paging.take(_newest_first(fence, task_id, mem_ns))
    if not found.rows:
        require_namespace(fence, task_id, mem_ns)
    return found


def _newest_first(fence: MemFence, task_id: str, mem_ns: str) -> Iterator[ListItem]:
    for entry in fence.history(task_id, mem_ns, reverse=True):
        if not isinstance(entry.payload, list):
            raise InvalidInput(f"{mem_ns!r} in task {task_id!r} is not a list.", "`memfence show` prints its payload.")
        for value in reversed(entry.payload):
            yield ListItem(value, entry.mem_rev, entry.agent_id, entry.step_id, entry.timestamp, entry.trust)
        if not entry.appended:
            return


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
