"""Reading a namespace as a list: the items of its last whole write, and of every append since.

Each append is sealed with the revision at which the items start, and with the lowest trust among them. So the head
alone says what to read, what to keep and how far to trust it.
"""

import math
from typing import Any

from .._redis.requests import Op
from .._store import canonical, reads, seals
from .._store.forms import adapter_for
from .._store.store import Store
from .._util import checks
from ..errors import Damaged, InvalidInput
from ..models import Entry
from . import heads, history

_SMALL = 16_000  # characters in the last append


class Replaced(Exception):
    """The items of an entry are gone, and the namespace has gone on without them to this head."""

    def __init__(self, head: Entry) -> None:
        self.head = head


def items(store: Store, task_id: str, mem_ns: str, last: int | None, model: Any) -> Op[list[Any]]:
    head = yield from heads.head(store, task_id, mem_ns)
    while True:
        try:
            return items_of((yield from unfold(store, head, last)), last, model)
        except Replaced as replaced:
            head = replaced.head


def require_list(head: Entry) -> None:
    if head.mem_rev and not isinstance(head.payload, list):
        raise InvalidInput(
            f"{head.mem_ns!r} in task {head.task_id!r} holds a {type(head.payload).__name__}, not a list.",
            "Keep the items in another namespace, or write a list to this one first.",
        )


def require_items(new: Any) -> Any:
    if not isinstance(new, list):
        raise InvalidInput(f"append() takes a list, not a {type(new).__name__}.", "For one item, pass [item].")
    return new


def items_of(unfolded: Entry, last: int | None, model: Any) -> list[Any]:
    """The caller's own copy of them."""
    require_list(unfolded)
    found = unfolded.payload or []
    found = found if last is None else found[max(0, len(found) - last) :]
    if model is None:
        return found if unfolded.appended else canonical.own_copy(found)
    adapter_for(model)  # a type that cannot work is refused while the list is still empty
    where, tip = f"from the end of {unfolded.mem_ns!r}", "Pass one item's type as model=, or read without it."
    return [canonical.read_as(item, model, f"Item {len(found) - at} {where}", tip) for at, item in enumerate(found)]


def unfold(store: Store, head: Entry, last: int | None = None) -> Op[Entry]:
    """The entry, with new copies of all the items up to it, or at least of the `last`. A whole write is as it was."""
    wanted = math.inf if last is None else checks.count(last, "last", 0)
    if head.items_from is None:
        return head
    if len(head.payload) >= wanted:
        return head.model_copy(update={"payload": canonical.own_copy(head.payload)})
    revisions, seal = range(head.mem_rev, head.items_from - 1, -1), head.seal
    is_small = len(repr(head.payload)) <= _SMALL
    parts, count = list[list[Any]](), 0
    while revisions and count < wanted:
        # As many revisions as should do, if they are like those seen so far.
        each = max(1, count / len(parts) if parts else len(head.payload))
        page = revisions[: math.ceil(min((wanted - count) / each, reads.PAGE))]
        stored = yield from history.stored_page(store, head.task_id, head.mem_ns, page, is_small)
        for rev, raw in zip(page, stored, strict=False):
            if raw is None or seals.seal_of(raw) != seal:
                raise (yield from _why_broken(store, head, rev))
            parts.append(store.sealer.payload(head.task_id, head.mem_ns, rev, raw))
            seal, count = seals.previous_seal_of(raw), count + len(parts[-1])
        revisions = revisions[len(stored) :]
    return head.model_copy(update={"payload": [item for part in reversed(parts) for item in part]})


def _why_broken(store: Store, head: Entry, rev: int) -> Op[Exception]:
    """Between two reads, the list may have been compacted and pruned, or its task deleted. Anything else is damage."""
    task_id, mem_ns = head.task_id, head.mem_ns
    raw = yield from reads.entry(store, task_id, mem_ns, head.mem_rev)
    is_pruned = rev < (yield from history.oldest(store, task_id, mem_ns))
    now = yield from heads.head(store, task_id, mem_ns)
    if raw is None or seals.seal_of(raw) != head.seal or (is_pruned and now.items_from != head.items_from):
        return Replaced(now)
    return Damaged(f"Revision {rev} of {mem_ns!r} in task {task_id!r}, which holds items, is missing or was replaced.")
