"""Before a step does anything that lasts, Redis checks its claim and its reads, and stores its new journal entries."""

import threading
from itertools import count, islice
from typing import cast

from .._memory.trust import Taint
from .._redis.requests import Op, Sleep, backoff
from .._store import records
from .._store.addresses import Address
from .._store.records import JournalEntry
from .claim import Claim, Lost, Moved
from .emitter import Emitter
from .reads import Reads
from .scripts import PIN, Conditions, PinArgs, PinReply, Progress

_MOST_SENT_ALONG, _PAGE = 8, 200


class Checkpoints:
    def __init__(self, claim: Claim, reads: Reads, taint: Taint, emitter: Emitter) -> None:
        self._claim, self._reads, self._taint, self._emitter = claim, reads, taint, emitter
        self._unsent: dict[str, str] = {}  # in the order of their last changes, which is how they are stored
        self.taken: set[int] = set()  # those of them whose signals the handler has been given
        self._failed: set[str] = set()  # and those that have failed or were cancelled
        self._changes = count(1)
        self._lock, self._storing = threading.Lock(), threading.Lock()
        self.last_entry = claim.record["replay"].get("journal", 0)
        self.kinds: set[str] = set()  # of the attempt's calls

    def note(self, number: int, entry: JournalEntry, took_a_signal: bool) -> None:
        """Adds or changes an entry. It is stored before anything that lasts can follow from it."""
        entry = {**entry, "by": self._claim.id.partition(".")[0], "change": next(self._changes)}
        text = records.journal_text(entry, self._claim.store.vault, self._claim.task_id)
        with self._lock:
            self._unsent.pop(str(number), None)
            self._unsent[str(number)] = text
            if took_a_signal:
                self.taken.add(number)
            if "failure" in entry or "cancelled" in entry:
                self._failed.add(str(number))

    def failures(self) -> dict[str, str]:
        """The entries that the history still lacks. What has gone well, it finds in values and records."""
        with self._lock:
            return {n: self._unsent[n] for n in self._failed if n in self._unsent and self._claim.keeps_history}

    def conditions(self, request: Address | None = None, *, is_ending: bool = False) -> Op[Conditions]:
        """`request` is an effect that the step asks for or waits on, to be withdrawn by whatever ends the step."""
        yield from self._emitter.flush()
        yield from self.store_all_but(_MOST_SENT_ALONG, is_ending)  # or each parallel call would carry them all
        return self._as_they_are(request, is_ending)

    def store_all_but(self, few: int = _PAGE, is_ending: bool = True) -> Op[None]:
        pauses = backoff(0.001, 0.01)
        while len(self._unsent) > few:
            if self._storing.acquire(blocking=False):
                try:
                    while len(self._unsent) > _PAGE:
                        yield from self._pin(self._as_they_are(None, is_ending))
                    if len(self._unsent) > few:
                        yield from self._pin(self._as_they_are(None, is_ending))
                finally:
                    self._storing.release()
                break
            yield Sleep(next(pauses))

    def progress(self) -> Progress:
        """A page of what has yet to be stored."""
        with self._lock:
            journal = dict(islice(self._unsent.items(), _PAGE))
            taken = [int(number) for number in journal if int(number) in self.taken] if self.taken else None
        # Whatever is kept may have come from the head, and the step gives up its lock between attempts.
        sources = self._reads.has_seen_own_head + ("memo" in self.kinds) + ("wait" in self.kinds)
        return {
            "journal": journal or None,
            "taken": taken or None,
            "pin_head": sources > 1,
            "saw_items": self._reads.has_seen_own_items,
        }

    def _as_they_are(self, request: Address | None, is_ending: bool) -> Conditions:
        claim = self._claim
        if not is_ending:
            claim.raise_if_interrupted()
        return {
            "step": claim.step_id,
            "claim": claim.id,
            "reads": None if is_ending else self._reads.watched() or None,
            "untrusted": self._taint.label,
            "request": request and str(request),
            **self.progress(),
        }

    def require_met(self, conditions: Conditions, outcome: str, moved: str | None) -> None:
        """Ends the attempt if a script found that its conditions no longer hold."""
        require_claim(self._claim, outcome, moved)
        self._reads.pinned(conditions["reads"] or [])
        with self._lock:
            for number, text in (conditions["journal"] or {}).items():
                if self._unsent.get(number) is text:
                    del self._unsent[number]
                    self.taken.discard(int(number))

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
