"""Migrating effects' records."""

from collections import Counter

from ..._requests import Call, Op
from .. import reads, records
from ..addresses import Address
from ..store import Store
from .changes import UNREADABLE, Change


def migrate_business_effect(store: Store, address: Address) -> Op[Counter[str]]:
    home, field = (yield from store.open()).partition_of(address.key), f"effect:{address.key}"
    raw = yield Call(home.slot, ("HGET", home.effect(address.key), field))
    counts = Counter[str]()
    try:
        if raw and (origin := records.parse(raw, field).get("origin")):
            counts["changed"] += yield from _note_in_task(store, address, origin["task_id"])
    except UNREADABLE:
        counts["unreadable"] += 1
    return counts


def _note_in_task(store: Store, address: Address, task_id: str) -> Op[bool]:
    """0.1 kept no such note, which is how an erasure finds the effect. Returns whether it was missing."""
    field = f"business:{address.key}"
    if (yield from reads.field(store, task_id, "records", field)):
        return False
    task = yield from reads.field(store, task_id, "memory", "task")
    if not task or "deleting" in records.parse(task, "the task"):
        return False
    yield from Change({("memory", "task"): task}, {("records", field): b"1"}).store(store, task_id)
    return True
