"""Reads that only an operator's questions need."""

from collections import Counter

from .._redis.requests import Call, Op, Page, for_each
from .._store import reads, records
from .._store.indexes import BAND, RUN_RANK
from .._store.keys import Partition
from .._store.scanning import literally, scan_pairs
from .._store.store import Store
from ..models import RunState

RunsPage = Page[tuple[str, str]]
_RUNS_AT_ONCE = 500
_JOURNAL_SEARCHED = 200
_SCANNED_AT_ONCE = 2000


def tallies(partition: Partition) -> Op[Counter[tuple[str, str]]]:
    """How many steps each role has in each state."""
    flat = yield Call(partition.slot, ("HGETALL", partition.key("counts")))
    found = Counter[tuple[str, str]]()
    for field, count in zip(flat[::2], flat[1::2], strict=True):
        role, _, state = field.decode().partition(":")
        if count.isdigit():
            found[role, state] = int(count)
    return found


def runs_in(partition: Partition, state: RunState, start: int = BAND - 1, skip: int = 0) -> Op[RunsPage]:
    """One partition's runs in that state, newest first, as task ids and run ids. It skips so many at `start`."""
    band = RUN_RANK[state] * BAND
    scores = band + start, band, "BYSCORE", "REV", "LIMIT", skip, _RUNS_AT_ONCE, "WITHSCORES"
    flat = yield Call(partition.slot, ("ZRANGE", partition.key("runs"), *scores))
    ids = [(task_id, run_id) for run_id, _, task_id in (member.decode().partition(":") for member in flat[::2])]
    if len(ids) < _RUNS_AT_ONCE:
        return ids, None
    last = int(float(flat[-1])) - band
    return ids, runs_in(partition, state, last, flat[1::2].count(flat[-1]) + (skip if last == start else 0))


def last_call(store: Store, task_id: str, step: records.Step, key: str) -> Op[records.JournalEntry | None]:
    """The step's latest call under that effect key. What blocks a step is among its last entries."""
    last = step["replay"].get("journal", 0)
    fields = [f"journal:{step['id']}:{number}" for number in range(last, max(last - _JOURNAL_SEARCHED, 0), -1)]
    stored = yield from reads.values(store, task_id, fields)
    entries = (records.parse(raw, "a step's journal") for raw in stored if raw)
    return next((entry for entry in entries if entry.get("key") == key), None)


def starting_with(store: Store, index: str, start: str, most: int) -> Op[list[str]]:
    """The first members of an index by name. No index is in that order, so Redis scans it, in small steps."""
    pattern = literally(store.key(start, "The search")) + "*"

    def first_in(partition: Partition) -> Op[list[str]]:
        found = yield from scan_pairs(partition.slot, ["ZSCAN", partition.key(index)], pattern, _SCANNED_AT_ONCE)
        return sorted(found)[:most]

    pages = yield from for_each(first_in, (yield from store.open()).partitions)
    return sorted(member for page in pages for member in page)[:most]
