"""Reading what a step's earlier attempts left. A worker remembers what can no longer change, or a step that waits in a
loop would read it all in each round."""

from collections import OrderedDict

from .._redis.requests import Op
from .._store import records
from .._store.addresses import StepId
from .claim import Claim
from .scripts import FORGET, JOURNAL, Row
from .unmatched import Recorded

_PAGE, _SHELF_BYTES = 500, 64 * 2**20


class Remembered:
    def __init__(self) -> None:
        self.rows: dict[int, Row] = {}
        self.events: list[tuple[int, bytes]] = []  # the handler's own, with their numbers
        self._version: object = None
        self._heard = self._newest = 0

    def size(self) -> int:
        rows = sum(300 + sum(len(part or b"") for part in row) for row in self.rows.values())
        return 1000 + rows + sum(150 + len(raw) for _, raw in self.events)

    def load(self, claim: Claim) -> Op[list[Recorded]]:
        replay, first = claim.record["replay"], 1
        while first and "afresh" in replay:
            reply = yield from claim.unless_lost(FORGET(claim.store, claim.task_id, {**claim.proof, "first": first}))
            first = reply.get("next", 0)
        version, ends = (replay.get("round"), replay.get("revised")), replay.get("ends", 0)
        if version != self._version or not (yield from self._catch_up(claim, ends)):
            self.rows = {}
        self._version, self._heard = version, ends
        numbers = range(1, replay.get("journal", 0) + 1)
        rows = self.rows | (yield from _read(claim, [number for number in numbers if number not in self.rows]))
        items = [_item(number, *rows[number]) for number in numbers if rows[number][0] is not None]
        settled = [item for item in items if item.is_settled]
        self.rows = {item.number: rows[item.number] for item in settled}
        self._newest = max(((item.entry.get("ended", 0), item.number) for item in settled), default=(0, 0))[1]
        return items

    def _catch_up(self, claim: Claim, ends: int) -> Op[bool]:
        """Forgets the waits that have closed. Returns whether the rest still stands, as after a failover it may not."""
        while self.rows and self._heard < ends:
            page = yield from claim.unless_lost(
                JOURNAL(
                    claim.store,
                    claim.task_id,
                    {"step": claim.step_id, "claim": claim.id, "numbers": [], "heard": self._heard},
                )
            )
            if not page["ended"]:
                return False
            self._heard += len(page["ended"])
            for number in page["ended"]:
                self.rows.pop(int(number), None)
        found = yield from _read(claim, sorted({max(self.rows, default=0), self._newest} & self.rows.keys()))
        return all(row[0] == self.rows[number][0] for number, row in found.items())


class Shelf:
    """A worker's, of the steps that it has lately parked."""

    def __init__(self) -> None:
        self._kept, self._size = OrderedDict[StepId, tuple[Remembered, int]](), 0

    def take(self, step: StepId) -> Remembered:
        remembered, size = self._kept.pop(step, (Remembered(), 0))
        self._size -= size
        return remembered

    def put(self, step: StepId, remembered: Remembered) -> None:
        self.take(step)
        if remembered.rows or remembered.events:
            self._kept[step] = remembered, (size := remembered.size())
            self._size += size
        while self._size > _SHELF_BYTES:
            self.take(next(iter(self._kept)))


def _read(claim: Claim, numbers: list[int]) -> Op[dict[int, Row]]:
    rows: dict[int, Row] = {}
    while page := numbers[len(rows) : len(rows) + _PAGE]:
        spoke = "spoke" in claim.record["replay"]
        reply = yield from claim.unless_lost(
            JOURNAL(
                claim.store, claim.task_id, {"step": claim.step_id, "claim": claim.id, "numbers": page, "spoke": spoke}
            )
        )
        rows.update(zip(page, reply["entries"], strict=False))
    return rows


def _item(number: int, raw: bytes | None, record: bytes | None, value: bytes | None, said: bytes | None) -> Recorded:
    item = Recorded(number, records.parse(raw or b"", "a journal entry"), result=value, spoke=bool(said))
    if record is not None and "wait" in item.entry:
        item.wait = records.parse(record, "a wait")
    elif record is not None:
        item.effect = effect = records.parse(record, "an effect")
        if "failure" not in item.entry:
            item.entry["args"] = effect["args"]  # a request may have been replaced since
    return item
