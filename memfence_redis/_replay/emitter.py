"""What a step emits: it skips what earlier attempts have emitted, retracts what did not last, and sends the rest."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import islice

from .._redis.requests import Op
from .._store import canonical, reads, records
from .._store.messages import EventId, StoredEvent, event_text
from ..errors import InvalidInput
from .claim import Claim, Lost
from .scripts import EMIT, EMITTED, EmitArgs, EmittedArgs

_BATCH, _BATCH_BYTES = 500, 2**20


class Emitter:
    """An owner is the number of a memo or a call in the step's journal, or 0 for the handler.

    The handler and a background thread may both be sending. Each sends all that is not known to be stored, and the
    script skips what is.
    """

    def __init__(self, claim: Claim) -> None:
        self._claim, self._limits, self._lock = claim, claim.store.limits, threading.Lock()
        self.kept_ms, self._box = math.ceil(self._limits.events_kept * 1000), claim.events
        # By owner: the numbers and data of what this attempt has yet to confirm, and the numbers of what it has.
        self._earlier = defaultdict[int, deque[tuple[int, bytes]]](deque)
        self._confirmed = defaultdict[int, list[int]](list)
        self._unread: set[int] = set()  # the owners whose earlier events have not been needed yet
        self._speakers: set[int] = set()  # those that have events, other than retracted ones
        self._unsent, self._sent = deque[bytes](), 0
        self._is_full = False
        self.emitted = self.retracted = 0  # by this attempt, without what it skipped

    def load(self, speakers: Iterable[int], known: list[tuple[int, bytes]]) -> Op[None]:
        """Reads the handler's own events, which it adds to those that are `known` already."""
        self._unread.update(speakers), self._speakers.update(self._unread)  # type: ignore[func-returns-value]
        last = self._claim.record["replay"].get("event")
        chain = (yield from self._read(0, last, known[-1][0] if known else 0)) if last else []
        if known and chain[:1] == known[-1:]:
            known += chain[1:]
        else:
            known[:] = (yield from self._read(0, last)) if known and last else chain
        self._note_earlier(known)

    def recall(self, owner: int) -> Op[None]:
        """For a memo or a tool that is about to run again."""
        if owner in self._unread:
            self._note_earlier((yield from self._read(owner)))
            self._unread.discard(owner)

    def _read(self, owner: int, last: int | None = None, known: int = 0) -> Op[list[tuple[int, bytes]]]:
        """An owner's events and their numbers, oldest first."""
        claim, chain = self._claim, list[tuple[int, bytes]]()
        args: EmittedArgs = {**claim.proof, "run": claim.record["run"], "owner": owner, "known": known, "last": None}
        while last != 0 and not (chain and chain[-1][0] <= known):
            args["last"] = last
            page = yield from claim.unless_lost(EMITTED(claim.store, claim.task_id, args))
            last = page["last"] if page["events"] else 0
            for raw in page["events"]:
                chain.append((last, raw))
                last = StoredEvent.parse(raw).previous
        return chain[::-1]

    def _note_earlier(self, chain: list[tuple[int, bytes]]) -> None:
        events = [(number, StoredEvent.parse(raw, self._box)) for number, raw in chain]
        retracted = _retracted_by(event for _, event in events)
        with self._lock:
            for number, event in events:
                if event.kind == "data":
                    self._earlier[event.owner].append((number, event.data))
                    self._speakers.add(event.owner)
            for owner in list(self._earlier) if retracted else ():
                self._earlier[owner] = deque(each for each in self._earlier[owner] if each[0] not in retracted)

    def emit(self, owner: int, data: bytes) -> None:
        with self._lock:
            if (earlier := self._earlier.get(owner)) and earlier[0][1] == data:
                self._confirmed[owner].append(earlier.popleft()[0])
            elif len(self._unsent) < self._limits.events:
                self._retract(owner, [number for number, _ in self._earlier.pop(owner, ())])
                self._unsent.append(event_text("data", owner, self._box.lock_as_text(data)))
                self._speakers.add(owner)
                self.emitted += 1
            else:
                self._is_full = True

    def keep(self, owners: Iterable[int]) -> None:
        """They were replayed, so their events stay."""
        with self._lock:
            for owner in owners:
                self._confirmed[owner] += [number for number, _ in self._earlier.pop(owner, ())]
                self._unread.discard(owner)

    def finish(self, owners: Iterable[int] | None = None) -> Op[None]:
        """They have run again, and what they have not emitted this time did not last. By default, the whole step."""
        for owner in sorted({*self._earlier, *self._unread}) if owners is None else owners:
            yield from self.recall(owner)
            with self._lock:
                self._retract(owner, [number for number, _ in self._earlier.pop(owner, ())])

    def take_back(self, owner: int) -> Op[None]:
        """Retracts all that it has emitted, in any attempt."""
        if owner in self._speakers:
            yield from self.flush()
            events = {number: StoredEvent.parse(raw) for number, raw in (yield from self._read(owner))}
            self.keep([owner])
            numbers = {*self._confirmed.pop(owner), *(number for number in events if events[number].kind == "data")}
            with self._lock:
                self._retract(owner, sorted(numbers - _retracted_by(events.values())))
                self._speakers.discard(owner)
            yield from self.flush()

    def take_back_children(self, waits: Sequence[records.Wait]) -> Op[None]:
        """Retracts what their steps have emitted. The first event of each step says which children it is part of."""
        if not waits:
            return
        yield from self.flush()
        claim, children, steps, numbers = self._claim, {wait["child"] for wait in waits}, set(), set()
        run = yield from reads.run(claim.store, claim.task_id, claim.record["run"])
        for first in range(min(wait["spoke"] for wait in waits), (run.get("events", 0) if run else 0) + 1, _BATCH):
            ids = [EventId(claim.record["run"], number) for number in range(first, first + _BATCH)]
            for number, raw in enumerate((yield from reads.events(claim.store, claim.task_id, ids)), first):
                if event := raw and StoredEvent.parse(raw):
                    steps |= {event.step} if children.intersection(event.children) else set()
                    numbers |= {number} if event.kind == "data" and event.step in steps else set()
                    numbers -= _retracted_by([event])
        with self._lock:
            self._retract(0, sorted(numbers))

    def _retract(self, owner: int, numbers: list[int]) -> None:
        if ids := [str(EventId(self._claim.record["run"], number)) for number in numbers]:
            self._unsent.append(event_text("retract", owner, canonical.encode(ids, canonical.NO_LIMITS)[0]))
            self.retracted += len(ids)

    def require_room(self) -> None:
        if self._is_full:
            raise InvalidInput(
                f"The run would have more than the limit of {self._limits.events:,} events.",
                "Those so far are kept. Emit larger pieces, or raise Limits(events=), and retry the run.",
            )

    def flush(self) -> Op[None]:
        """Before anything that a replay would skip is stored, its events are."""
        emitted = self._sent + len(self._unsent)
        while self._sent < emitted and (yield from self.send_some()) is not None:
            pass
        self.require_room()

    def send_some(self) -> Op[int | None]:
        """Returns how many did not fit in, or None if it could send nothing."""
        claim, events, size = self._claim, [], 0
        with self._lock:
            first = self._sent
            for event in islice(self._unsent, _BATCH):
                events.append(event)
                if (size := size + len(event)) > _BATCH_BYTES:
                    break
            left = len(self._unsent) - len(events)
        if not events or self._is_full:
            return None
        args: EmitArgs = {
            "step": claim.step_id,
            "claim": claim.id,
            "first": first,
            "count": len(events),
            "most": self._limits.events,
            "events_kept": self.kept_ms,
            "events": events,
        }
        outcome = (yield from EMIT(claim.store, claim.task_id, args, waits_for_room=False))["outcome"]
        if outcome == "lost":
            claim.interrupt(Lost())  # the script that is to follow will be refused too
        self._is_full |= outcome == "full"
        with self._lock:
            while outcome == "emitted" and self._sent < first + len(events):
                self._unsent.popleft()
                self._sent += 1
        return left if outcome == "emitted" else None


def _retracted_by(events: Iterable[StoredEvent]) -> set[int]:
    ids = (each for event in events if event.kind == "retract" for each in canonical.decode(event.data))
    return {int(each.rpartition("-")[2]) for each in ids}
