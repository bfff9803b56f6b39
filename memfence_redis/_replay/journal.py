"""What a step's memos and effects have in common: the entries that an attempt adds, and that the next one replays."""

import asyncio
import math
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from .._memory.trust import Taint
from .._redis.requests import Invoke, Op
from .._runs.hooks import Hook
from .._store import records
from .._store.records import JournalEntry
from .._util.outcomes import chain_of
from .._util.threads import strand
from . import caught
from .checkpoints import Checkpoints
from .claim import Claim
from .emitter import Emitter
from .loading import load_journal
from .order import FirstOrder
from .reads import Reads
from .siblings import Siblings, Underway
from .unmatched import Recorded, Unmatched


class Journal:
    """`lock` guards the matching, since a plain handler may call from several threads."""

    def __init__(self, claim: Claim, reads: Reads, taint: Taint, hooks: Sequence[Hook]) -> None:
        self.claim, self.taint, self.hooks = claim, taint, hooks
        self.emitter = Emitter(claim)
        self.checkpoints, self.siblings = Checkpoints(claim, reads, taint, self.emitter), Siblings(claim)
        self.unmatched, self.lock = Unmatched(()), threading.RLock()
        self.counts = Counter[str]()  # by tool, the highest number that an unnamed call has had
        self._numbered = Counter[tuple[str, int]]()  # by name, and by the memo or the tool that asked
        self.last_raised: dict[str, Recorded] = {}  # by tool, until it is called again
        self.has_waited_in_vain = False  # it has already waited in vain for a sibling to match an earlier call
        self.effect_existed: bool | None = None  # whether one had been claimed before; None while there are none
        self.unawaited: set[Underway] = set()
        self.memos: dict[str, bytes] = {}
        self.failed_children: list[tuple[int, BaseException]] = []  # the numbers of their waits, and what those raised
        # The waits for children that have given no result, and `siblings.begun` when they raised, if they did.
        self.unanswered: dict[int, int | None] = {}
        self._raised: list[tuple[Recorded, BaseException]] = []
        self._unsettled: list[tuple[Recorded, JournalEntry]] = []  # memos' failures that no effect has followed yet
        self._finished: list[Recorded] = []  # by earlier attempts
        self._ends = 0
        self._first_order: FirstOrder | None = None
        self._given_up: list[tuple[Recorded, int]] = []  # cancelled waits, and the last entry at the time

    def load(self) -> Op[None]:
        items = yield from load_journal(self.claim)
        self.memos = {item.entry["memo"]: item.result for item in items if "memo" in item.entry and item.result}
        self.unmatched = Unmatched(items)
        yield from self.emitter.load()
        self._finished = [
            item for item in items if item.result is not None or item.entry.keys() & {"failure", "business"}
        ]
        self._ends = max((item.entry.get("ended", 0) for item in items), default=0)
        self._first_order = FirstOrder() if self._ends else None
        for entry in (item.entry for item in items if "count" in item.entry):
            self.counts[entry["tool"]] = max(self.counts[entry["tool"]], entry["count"])

    def size(self) -> int:
        return sum(map(len, self.memos.values()))

    def numbered(self, name: str) -> str:
        owner = self.siblings.innermost()
        inside = owner.number if owner else 0
        with self.lock:
            self._numbered[name, inside] += 1
            return f"{name} #{f'{inside}.' if inside else ''}{self._numbered[name, inside]}"

    def add(self, call: Underway, entry: JournalEntry) -> Recorded:
        with self.lock:
            self.checkpoints.last_entry += 1
            return self.rewrite(call, Recorded(self.checkpoints.last_entry, {}), entry)

    def rewrite(self, call: Underway, item: Recorded, entry: JournalEntry) -> Recorded:
        """Makes the item this call's."""
        call.number = item.number
        entry = {**item.entry, **entry, "inside": call.inside}
        if entry != item.entry:
            item.entry = entry
            self.checkpoints.note(item.number, entry)
        return item

    def note_end(self, item: Recorded) -> None:
        """Only parallel ones can end in another order than they began."""
        if self.siblings.were_parallel:
            with self.lock:
                self._ends += 1
                item.entry["ended"] = self._ends
                self.checkpoints.note(item.number, item.entry)

    def note_failure(self, item: Recorded, error: BaseException, cancelled_after: float | None = None) -> None:
        """If the handler goes on from it to an effect, a replay fails in the same way. A second try might work, on top
        of the fallback that the handler has already taken."""
        failure: JournalEntry = {"attempt": self.claim.failures}
        if cancelled_after is None:
            failure["failure"] = records.failure_text(caught.pack(error))
        else:
            failure["cancelled"] = math.ceil(cancelled_after * 1000)
        with self.lock:
            self._raised.append((item, error))
            if "memo" in item.entry:
                self._unsettled.append((item, failure))
            else:
                self._store_failure(item, failure)
                if "wait" in item.entry:
                    self._given_up.append((item, self.checkpoints.last_entry))

    def _store_failure(self, item: Recorded, failure: JournalEntry) -> None:
        item.entry = {**item.entry, **failure}
        self.checkpoints.note(item.number, item.entry)

    def go_on_from_failures(self) -> None:
        """An effect or a wait is about to begin. Until then, nothing that lasts depends on a memo's having failed."""
        with self.lock:
            for item, failure in self._unsettled:
                self._store_failure(item, failure)
            self._unsettled = []

    def replay(self, item: Recorded, expected: Iterable[type[Exception]]) -> Op[None]:
        """Returns when it is the item's turn to end, or raises what it raised."""
        if self._first_order and isinstance(strand(), asyncio.Task):
            yield Invoke(partial(self._first_order.wait, item.entry.get("ended", math.inf)), inline=True)
        failure = item.entry.get("failure")
        error = caught.rebuild(records.failure_from(failure), expected) if failure else None
        self.stand_for(item, error)
        if error is not None:
            raise error

    def stand_for(self, item: Recorded, error: BaseException | None = None) -> None:
        """A memo or a call that is replayed stands for all that happened inside it."""
        with self.lock:
            inside = [self.unmatched.take(inner) for inner in self.unmatched.within(item)]
            self.emitter.keep(each.number for each in (item, *inside))
            self._raised += [] if error is None else [(item, error)]

    def emit(self, data: bytes) -> None:
        """A tool that has started must be able to finish, so it is not told that its events go nowhere."""
        owner = self.siblings.innermost()
        if not (owner and owner.is_in_a_tool):
            self.claim.raise_if_interrupted()
            self.emitter.require_room()
        self.emitter.emit(owner.number if owner else 0, data)

    def keep_finished_events(self) -> None:
        """For a step that dies. A redrive replays these without running them, so it could not emit them again."""
        with self.lock:
            for item in self._finished:
                self.emitter.keep(each.number for each in (item, *self.unmatched.within(item)))

    def finish_events(self, *numbers: int, failed: bool = False) -> None:
        """A memo or a tool has run again. What it has not come to this time, and what was inside that, did not last.

        If it has failed, a retry may yet replay what was inside it.
        """
        with self.lock:
            inside = [inner.number for number in numbers for inner in self.unmatched.within(Recorded(number, {}))]
            self.emitter.finish(numbers if failed else [*numbers, *inside])

    def children_to_redrive(self, escaped: BaseException | None) -> set[int]:
        """Those that the step died of, and those beside them, unless the handler has gone on from their failure."""
        chain = chain_of(escaped)
        fatal = {number for number, error in self.failed_children if id(error) in chain}
        latest = self.siblings.begun if fatal else None
        return fatal | {number for number, begun in self.unanswered.copy().items() if begun in (None, latest)}

    def is_left_over(self, error: BaseException) -> bool:
        """Whether it is a replay of what a sibling raised in an attempt that has already been counted as failed."""
        failures = self.claim.failures
        return any(raised is error and item.entry.get("attempt", failures) < failures for item, raised in self._raised)

    def forget_failures(self, escaped: BaseException | None) -> dict[str, str]:
        """The entries to store as the attempt ends. What ended it was not caught, so a retry tries it again."""
        chain, changed = chain_of(escaped), {}
        for item, error in self._raised:
            failure = item.entry.get("failure")
            if id(error) in chain:
                passed_on = [each for each in self.unmatched.within(item) if failure == each.entry.get("failure", "")]
                for each in item, *passed_on:
                    each.entry.pop("failure", None), each.entry.pop("cancelled", None)
                    self.checkpoints.note(each.number, each.entry)
                    changed[str(each.number)] = records.journal_text(each.entry)
        for item, last_entry in self._given_up if escaped else ():
            if last_entry == self.checkpoints.last_entry:  # nothing followed: a TaskGroup cancelled it for the failure
                item.entry.pop("cancelled", None)
                changed[str(item.number)] = records.journal_text(item.entry)
        return changed
