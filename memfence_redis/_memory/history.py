"""Walking, searching and pruning a namespace's log."""

from collections.abc import Iterable
from typing import Any

from .._redis.requests import Op, Page
from .._store import reads, seals
from .._store.store import Store
from .._util import checks
from ..errors import Damaged
from ..models import Entry
from . import replies, writes
from .scripts import FIND, HEAD, PRUNE, PruneArgs
from .typed import as_model


def stored_page(
    store: Store, task_id: str, mem_ns: str, revisions: range, seem_small: bool = False
) -> Op[list[bytes | None]]:
    """The first of these revisions, and as many more as make a page."""
    if seem_small and len(revisions) <= 64:
        return reads.few_entries(store, task_id, mem_ns, revisions)
    return reads.entries(store, task_id, ((mem_ns, rev) for rev in revisions))


def oldest(store: Store, task_id: str, mem_ns: str) -> Op[int]:
    return store.sealer.open_floor(task_id, mem_ns, (yield from reads.pruning_note(store, task_id, mem_ns)))[0]


def history(
    store: Store,
    task_id: str,
    mem_ns: str,
    after: int | None,
    reverse: bool,
    limit: int | None,
    model: Any,
) -> Op[Page[Entry]]:
    task_id, mem_ns = store.task_id(task_id), store.namespace(mem_ns)
    above = 0 if after is None else checks.count(after, "after", 0)
    most = None if limit is None else checks.count(limit, "limit", 0)

    def first_page() -> Op[Page[Entry]]:
        reply = yield from HEAD(store, task_id, {"ns": mem_ns})
        if not reply.get("synced"):
            raise replies.desync(task_id, mem_ns, reply["head"]["rev"])
        revisions = range(max(above + 1, (yield from oldest(store, task_id, mem_ns))), reply["head"]["rev"] + 1)
        return (yield from page((revisions[::-1] if reverse else revisions)[:most], None))

    def page(revisions: range, previous: Entry | None) -> Op[Page[Entry]]:
        entries: list[Entry] = []
        found = (yield from stored_page(store, task_id, mem_ns, revisions)) if revisions else []
        for rev, raw in zip(revisions, found, strict=False):
            try:
                if raw is None and (yield from was_removed(store, task_id, mem_ns, rev)):
                    continue
                entry = store.sealer.open(task_id, mem_ns, rev, raw)
                if previous and abs(previous.mem_rev - rev) == 1:
                    check_link(*((entry, previous) if reverse else (previous, entry)))
            except Damaged:
                if not entries:
                    raise
                return entries, page(revisions[revisions.index(rev) :], previous)  # the good ones first
            entries.append(as_model(entry, model))
            previous = entry
        rest = revisions[len(found) :]
        return entries, page(rest, previous) if rest else None

    return first_page()


def check_link(earlier: Entry, later: Entry) -> None:
    if later.prev_hash != earlier.mem_hash:
        raise Damaged(f"Revision {later.mem_rev} of {later.mem_ns!r} does not follow revision {earlier.mem_rev}.")


def was_removed(store: Store, task_id: str, mem_ns: str, rev: int) -> Op[bool]:
    """Whether a missing entry went with pruning or with its task, rather than being lost."""
    if rev < (yield from oldest(store, task_id, mem_ns)):
        return True
    reply = yield from HEAD(store, task_id, {"ns": mem_ns})
    return bool(reply.get("synced")) and reply["head"]["rev"] < rev


def find(store: Store, task_id: str, mem_ns: str, wanted: Iterable[int | str]) -> Op[list[Entry | None]]:
    task_id, mem_ns = store.task_id(task_id), store.namespace(mem_ns)
    names: list[int | str] = [
        store.key(name) if isinstance(name, str) else checks.count(name, "A revision")
        for name in checks.names(wanted, "wanted")
    ]
    entries: list[Entry | None] = []
    while page := names[len(entries) : len(entries) + reads.PAGE]:
        for rev, raw in (yield from FIND(store, task_id, {"ns": mem_ns, "wanted": page}))["found"]:
            absent = raw is None and (not rev or (yield from was_removed(store, task_id, mem_ns, rev)))
            entries.append(None if absent else store.sealer.open(task_id, mem_ns, rev, raw))
    return entries


def _oldest_needed(store: Store, head: Entry) -> Op[int]:
    """By a graph's thread, or by an unfinished step. One that pins a revision later can only pin a newer one."""
    task_id, mem_ns, needed = head.task_id, head.mem_ns, [head.mem_rev]
    if mem_ns.partition("/")[0] == "langgraph" and isinstance(head.payload, dict) and "edition" in head.payload:
        needed.append(head.payload.get("first", 1))  # its checkpoints refer to each other
    for rev in {step["replay"].get("pins", {}).get(mem_ns) for step in (yield from reads.steps(store, task_id))}:
        if rev and (stored := seals.split((yield from reads.entry(store, task_id, mem_ns, rev)) or b"")):
            needed.append(stored.items_from or rev)
    return min(needed)


def prune(store: Store, task_id: str, mem_ns: str, keep: int, head: Entry | None) -> Op[int]:
    task_id, mem_ns = store.task_id(task_id), store.namespace(mem_ns)
    checks.count(keep, "keep")
    removed, target = 0, None
    while True:
        reply = yield from HEAD(store, task_id, {"ns": mem_ns})
        real = replies.head_from(store, task_id, mem_ns, reply)
        latest = real.mem_rev
        if head is not None:
            latest = writes.require_entry(head, "head").mem_rev
            raw = yield from reads.entry(store, task_id, mem_ns, latest)
            if raw is None or seals.seal_of(raw) != head.seal:
                return removed
        # Later writes can only move the start of the items forward, so it is safe to go by this head's.
        target = min(
            target or (yield from _oldest_needed(store, head or real)), latest - keep + 1, real.items_from or latest
        )
        old_note = yield from reads.pruning_note(store, task_id, mem_ns)
        start = store.sealer.open_floor(task_id, mem_ns, old_note)[0]
        if start >= target:
            return removed
        first = min(target, start + reads.PAGE)
        raw = yield from reads.entry(store, task_id, mem_ns, first)
        if raw is None and (yield from was_removed(store, task_id, mem_ns, first)):
            continue
        seal = store.sealer.open(task_id, mem_ns, first, raw).seal
        if not reply.get("incarnation"):
            raise replies.desync(task_id, mem_ns)
        args: PruneArgs = {
            "ns": mem_ns,
            "incarnation": reply["incarnation"],
            "oldest": start,
            "first": first,
            "floor": (old_note or b"").decode(),
            "note": store.sealer.floor(task_id, mem_ns, first, seal),
        }
        if (yield from PRUNE(store, task_id, args))["outcome"] == "pruned":
            removed += first - start
