"""Reading what a step's earlier attempts left, a page at a time."""

from .._redis.requests import Op
from .._store import records
from .claim import Claim
from .replay import Item
from .scripts import JOURNAL, JournalArgs


def load_journal(claim: Claim) -> Op[list[Item]]:
    items, number = [], 0
    while (left := claim.record["replay"].get("journal", 0) - number) > 0:
        args: JournalArgs = {"step": claim.step_id, "first": number + 1, "count": left}
        for entry, record, value in (yield from JOURNAL(claim.store, claim.task_id, args))["entries"]:
            number += 1
            if entry is not None:
                items.append(_item(number, records.parse(entry, "a journal entry"), record, value))
    return items


def _item(number: int, entry: records.JournalEntry, record: bytes | None, value: bytes | None) -> Item:
    if record is None:
        return Item(number, entry, result=value)
    if "wait" in entry:
        return Item(number, entry, result=value, wait=records.parse(record, "a wait"))
    effect = records.parse(record, "an effect")
    if "failure" not in entry:
        entry["args"] = effect["args"]  # a request may have been replaced since
    return Item(number, entry, effect, value)
