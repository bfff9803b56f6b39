"""Before a step does anything that lasts, Redis checks its claim and its reads, and stores its new journal entries."""

import threading
from typing import cast

from .._memory.trust import Taint
from .._redis.requests import Op, Sleep, backoff
from .._store import records
from .._store.addresses import Address
from .._store.records import JournalEntry
from .claim import Claim, Lost, Moved
from .emitter import Emitter
from .reads import Reads
from .scripts import PIN, Conditions, PinArgs, PinReply

_MOST_SENT_ALONG = 8


class Checkpoints:
    def __init__(self, claim: Claim, reads: Reads, taint: Taint, emitter: Emitter) -> None:
        self._claim, self._reads, self._taint, self._emitter = claim, reads, taint, emitter
        self._unsent: dict[str, str] = {}
        self._storing = threading.Lock()
        self.last_entry = claim.record["replay"].get("journal", 0)

    def note(self, number: int, entry: JournalEntry) -> None:
        """Adds or changes an entry. It is stored with the step's next memo or effect."""
        self._unsent[str(number)] = records.journal_text(entry)

    def conditions(self, request: Address | None = None) -> Op[Conditions]:
        """`request` is an effect that the step asks for or waits on, to be withdrawn by whatever ends the step."""
        yield from self._emitter.flush()
        pauses = backoff(0.001, 0.01)
        while len(self._unsent) > _MOST_SENT_ALONG:  # or each of many parallel calls would carry them all
            if self._storing.acquire(blocking=False):
                try:
                    yield from self._pin(self._as_they_are(None))
                finally:
                    self._storing.release()
                break
            yield Sleep(next(pauses))
        return self._as_they_are(request)

    def _as_they_are(self, request: Address | None) -> Conditions:
        claim = self._claim
        claim.raise_if_interrupted()
        return {
            "step": claim.step_id,
            "claim": claim.id,
            "reads": self._reads.watched() or None,
            "untrusted": self._taint.untrusted,
            "journal": self._unsent.copy() or None,
            "request": request and str(request),
        }

    def require_met(self, conditions: Conditions, outcome: str, moved: str | None) -> None:
        """Ends the attempt if a script found that its conditions no longer hold."""
        require_claim(self._claim, outcome, moved)
        self._reads.pinned(conditions["reads"] or [])
        for number, text in (conditions["journal"] or {}).items():
            if self._unsent.get(number) is text:
                self._unsent.pop(number, None)

    def pin(
        self,
        *,
        memo: str | None = None,
        value: bytes | None = None,
        layout: str | None = None,
        request: Address | None = None,
        business: str | None = None,
    ) -> Op[PinReply]:
        conditions = yield from self.conditions(request)
        args: PinArgs = {**conditions, "memo": memo, "value": value, "layout": layout, "business": business}
        return (yield from self._pin(args))

    def _pin(self, args: PinArgs | Conditions) -> Op[PinReply]:
        reply = yield from PIN(self._claim.store, self._claim.task_id, cast(PinArgs, args))
        self.require_met(args, reply["outcome"], reply.get("ns"))
        return reply


def require_claim(claim: Claim, outcome: str, moved: str | None) -> None:
    if outcome in ("lost", "moved"):
        raise claim.interrupt(Lost() if outcome == "lost" else Moved(moved))
