"""What a step emits: it skips what earlier attempts have emitted, retracts what did not last, and sends the rest."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import islice

from .._redis.requests import Op
from .._store import canonical
from .._store.messages import EventId, StoredEvent, event_text
from ..errors import InvalidInput
from .claim import Claim, Lost
from .scripts import EMIT, EMITTED, EmitArgs

_BATCH, _BATCH_BYTES = 500, 2**20


class Emitter:
    """An owner is the number of a memo or a call in the step's journal, or 0 for the handler.

    The handler and a background thread may both be sending. Each sends all that is not known to be stored, and the
    script skips what is.
    """

    def __init__(self, claim: Claim) -> None:
        self._claim, self._limits, self._lock = claim, claim.store.limits, threading.Lock()
        self.kept_ms = math.ceil(self._limits.events_kept * 1000)
        self._earlier: dict[int, deque[tuple[str, bytes]]] = {}  # by owner, what this attempt has yet to confirm
        self._unsent, self._sent = deque[bytes](), 0
        self._is_full = False
        self.emitted = self.retracted = 0  # by this attempt, without what it skipped

    def load(self) -> Op[None]:
        claim, run = self._claim, self._claim.record["run"]
        earlier, retracted = defaultdict[int, deque[tuple[str, bytes]]](deque), set[str]()
        number = claim.record["replay"].get("event", 0)
        while (
            number
            and (page := (yield from EMITTED(claim.store, claim.task_id, {"run": run, "last": number})))["events"]
        ):
            for event in map(StoredEvent.parse, page["events"]):
                if event.kind == "retract":
                    retracted.update(canonical.decode(event.data))
                elif (event_id := str(EventId(run, number))) not in retracted:
                    earlier[event.owner].appendleft((event_id, event.data))
                number = event.previous
        self._earlier = dict(earlier)

    def emit(self, owner: int, data: bytes) -> None:
        with self._lock:
            if (earlier := self._earlier.get(owner)) and earlier[0][1] == data:
                earlier.popleft()
            elif len(self._unsent) < self._limits.events:
                self._retract([owner])
                self._unsent.append(event_text("data", owner, data))
                self.emitted += 1
            else:
                self._is_full = True

    def keep(self, owners: Iterable[int]) -> None:
        """They were replayed, so their events stay."""
        with self._lock:
            for owner in owners:
                self._earlier.pop(owner, None)

    def finish(self, owners: Iterable[int] | None = None) -> None:
        """They have run again, and what they have not emitted this time did not last. By default, the whole step."""
        with self._lock:
            self._retract(list(self._earlier) if owners is None else owners)

    def _retract(self, owners: Iterable[int]) -> None:
        if ids := [event_id for owner in owners for event_id, _ in self._earlier.pop(owner, ())]:
            self._unsent.append(event_text("retract", 0, canonical.encode(ids, canonical.NO_LIMITS)[0]))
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
        while self._sent < emitted and (yield from self.send_some()):
            pass
        self.require_room()

    def send_some(self) -> Op[bool]:
        """Returns whether there is more to send."""
        claim, events, size = self._claim, [], 0
        with self._lock:
            first = self._sent
            for event in islice(self._unsent, _BATCH):
                events.append(event)
                if (size := size + len(event)) > _BATCH_BYTES:
                    break
        if not events or self._is_full:
            return False
        args: EmitArgs = {
            "step": claim.step_id,
            "claim": claim.id,
            "first": first,
            "count": len(events),
            "most": self._limits.events,
            "events_kept": self.kept_ms,
            "events": events,
        }
        outcome = (yield from EMIT(claim.store, claim.task_id, args))["outcome"]
        if outcome == "lost":
            claim.interrupt(Lost())  # the script that is to follow will be refused too
        self._is_full |= outcome == "full"
        with self._lock:
            while outcome == "emitted" and self._sent < first + len(events):
                self._unsent.popleft()
                self._sent += 1
            return outcome == "emitted" and bool(self._unsent)
