"""Reading what a step's earlier attempts left, a page at a time."""

from .._redis.requests import Op
from .._store import records
from .claim import Claim
from .scripts import JOURNAL, JournalArgs
from .unmatched import Recorded


def load_journal(claim: Claim) -> Op[list[Recorded]]:
    items, number = [], 0
    while (left := claim.record["replay"].get("journal", 0) - number) > 0:
        args: JournalArgs = {"step": claim.step_id, "first": number + 1, "count": left}
        for entry, record, value in (yield from JOURNAL(claim.store, claim.task_id, args))["entries"]:
            number += 1
            if entry is not None:
                items.append(_item(number, records.parse(entry, "a journal entry"), record, value))
    return items


def _item(number: int, entry: records.JournalEntry, record: bytes | None, value: bytes | None) -> Recorded:
    if record is None:
        return Recorded(number, entry, result=value)
    if "wait" in entry:
        return Recorded(number, entry, result=value, wait=records.parse(record, "a wait"))
    effect = records.parse(record, "an effect")
    if "failure" not in entry:
        entry["args"] = effect["args"]  # a request may have been replaced since
    return Recorded(number, entry, effect, value)
