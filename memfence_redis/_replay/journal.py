"""What a step's memos, effects and waits have in common: the entries that an attempt adds, and the next one replays.

order.py decides when each may go on, and matching.py which entry is whose.
"""

import asyncio
import contextlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from .._memory.trust import Taint
from .._redis.requests import Op
from .._runs import waking
from .._runs.hooks import Hook
from .._store import records
from .._store.addresses import Address
from .._store.records import JournalEntry
from .._util.outcomes import Outcome
from .._util.threads import strand
from ..errors import InvalidInput, MemFenceError, Suspended
from . import caught
from .checkpoints import Checkpoints
from .claim import Claim
from .emitter import Emitter
from .failures import Failures
from .loading import Remembered
from .open_waits import OpenWaits
from .order import Order
from .reads import Reads
from .tasks import Tasks
from .underway import Kind, Underway, innermost
from .unmatched import Recorded, Unmatched


class Journal:
    """`lock` guards the matching, since a plain handler may call from several threads."""

    def __init__(self, claim: Claim, reads: Reads, taint: Taint, hooks: Sequence[Hook], tasks: Tasks) -> None:
        self.claim, self.taint, self.hooks, self._tasks = claim, taint, hooks, tasks
        self.emitter, self.failures, self.remembered = Emitter(claim), Failures(claim.failures), Remembered()
        self.checkpoints = Checkpoints(claim, reads, taint, self.emitter)
        self.waits = OpenWaits(claim, self.checkpoints)
        self.order = Order(claim, tasks, self.waits)
        self.unmatched, self.lock = Unmatched(()), threading.RLock()
        self.counts = Counter[str]()  # by tool, the highest number that an unnamed call has had
        self._numbered = Counter[tuple[str, int]]()  # by name, and by the memo or the tool that asked
        self._unordered: dict[object, object] = {}  # by what was asked for, the task that did
        self.last_raised: dict[str, Recorded] = {}  # by tool, until it is called again
        self.last_call: dict[str, tuple[Recorded, Underway]] = {}  # by tool
        self.requests: dict[Address, Recorded] = {}  # the last call of each effect
        self.key_holders: dict[Address, object] = {}  # the calls of tools that may wait
        self.effect_existed: bool | None = None  # whether one had been claimed before; None while there are none
        self.functions: dict[str, str] = {}  # by the key of a call with a name, the function that asked for it
        self.unawaited: dict[Underway, bool] = {}  # and whether it acts, as an effect or a child does
        self.memos: dict[str, bytes] = {}
        self.done_calls: set[tuple[str, str]] = set()  # the tool and the arguments' hash of each with no id or key,
        self.stale_calls: dict[tuple[str, str], str] = {}  # until a memo's name is used again; then with that name
        self.lost_memos: set[Recorded] = set()  # those whose values the handler has not been given
        self.late_tools: list[Future[Any]] = []  # still running on their threads, though their calls have ended

    def load(self, remembered: Remembered) -> Op[None]:
        self.remembered = remembered
        items = yield from remembered.load(self.claim)
        yield from self.emitter.load([item.number for item in items if item.spoke], remembered.events)
        self.memos = {item.entry["memo"]: item.result for item in items if "memo" in item.entry and item.result}
        self.unmatched, self.waits.items = Unmatched(items), {item.number: item for item in items if item.wait}
        skipped, expected = set(), []  # what is inside a finished memo or tool is not asked for again
        for item in items:
            entry = item.entry
            if "count" in entry:
                self.counts[entry["tool"]] = max(self.counts[entry["tool"]], entry["count"])
            if entry.get("inside") in skipped or (item.is_finished and "wait" not in entry):
                skipped.add(item.number)
            if "asked" in entry and entry.get("inside") not in skipped and not entry.keys() & {"loose", "aside"}:
                expected.append(item)
        self.order.expect(expected, max((item.entry.get("ended", 0) for item in items), default=0))

    def size(self) -> int:
        return sum(map(len, self.memos.values()))

    def _around(self) -> Underway | None:
        """The memo or the tool that started this code. A pool's thread has no context, so it is known by its age."""
        if (call := innermost.get()) and call.owner is self:
            return call
        if not self._tasks.thread or strand() == self._tasks.thread:
            return None
        thread, calls = threading.current_thread(), self.order.open.copy()
        around = (call for call in calls if call.older_threads and thread not in call.older_threads)
        return max(around, key=lambda call: call.number, default=None)

    def _innermost(self) -> Underway | None:
        return next((each for each in call.and_outer() if each.opened), None) if (call := self._around()) else None

    def require_order(self, *asked: object) -> None:
        """For a call that only its order tells from equal ones."""
        mine = (task := self._tasks.current()) and task.unordered
        if mine and self._unordered.setdefault(asked, mine) is not mine:
            raise InvalidInput(
                "Tasks that as_completed() starts in no fixed order make equal calls, which a replay would mix up.",
                "Give as_completed() a list.",
            )

    def numbered(self, name: str) -> str:
        inside = owner.number if (owner := self._innermost()) else 0
        self.require_order(name, inside)
        with self.lock:
            self._numbered[name, inside] += 1
            return f"{name} #{f'{inside}.' if inside else ''}{self._numbered[name, inside]}"

    def new_call(self, kind: Kind, *, acts: bool = False) -> Underway:
        self.claim.raise_if_interrupted()
        task, parent = self._tasks.current(), self._around()
        call = Underway(self, kind, self.order.place, parent, sys.exception() or (task.handling if task else None))
        if kind != "wait" and (parent.older_threads if parent else strand() == self._tasks.thread):
            call.older_threads = set(threading.enumerate())
        self.checkpoints.kinds.add(kind)
        for outer in call.parent.and_outer() if call.parent and acts else ():
            outer.has_acted = True
        return call

    def add(self, call: Underway, entry: JournalEntry) -> Recorded:
        with self.lock:
            if self.checkpoints.last_entry >= (limit := self.claim.store.limits.journal):
                raise InvalidInput(
                    f"The step would have more than the limit of {limit:,} memos, effects and waits.",
                    "Go on in a new step with step.send(), or raise Limits(journal=) and retry.",
                )
            self.checkpoints.last_entry += 1
            return self.take(call, Recorded(self.checkpoints.last_entry, {**entry, "began": self.claim.now()}))

    def take(self, call: Underway, item: Recorded, changes: JournalEntry | None = None) -> Recorded:
        """Makes the item this call's."""
        call.number, before = item.number, item.entry
        if not item.is_taken:
            self.unmatched.take(item)
            self.failures.asked.append((item, call))
            item.entry = {**before, **(changes or {}), "inside": call.inside}
            if not self.order.reach(item):
                item.entry |= {"asked": call.asked, **self._time()}
            for flag in "loose", "aside", "stale":
                item.entry.pop(flag, None)  # type: ignore[misc]
            if item.entry != before:
                self.note(item)
        return item

    def _time(self) -> JournalEntry:
        return {"at": round(1000 * since)} if (since := time.monotonic() - self.claim.taken_at) > 1 else {}

    def time_taken(self, item: Recorded) -> JournalEntry:
        return {"took": max(self.claim.now() - item.entry["began"], 0)} if "began" in item.entry else {}

    def note(self, item: Recorded, *, took_a_signal: bool = False) -> None:
        self.remembered.rows.pop(item.number, None)
        self.checkpoints.note(item.number, item.entry, took_a_signal)

    def see_through(self, call: Underway, item: Recorded, work: Op[Outcome]) -> Op[Any]:
        """Gives the outcome of the work in its turn. What the work raises instead is no outcome, and is not kept."""
        try:
            if "cancelled" in item.entry and not item.is_given:
                yield from self.order.await_cancellation(call, item)
                self.order.pass_over([item])
                item.entry.pop("ended", None), item.entry.pop("cancelled", None)
                self.note(item)
            outcome = yield from work
            try:
                yield from self._give(call, item, outcome.error)
            except Suspended:
                # A tool that has started needs its own calls' results to finish.
                if call.kind == "wait" or not (call.parent and call.parent.is_in_a_tool):
                    raise
        except asyncio.CancelledError as cancelled:
            call.is_cancelled = True
            if not (self.claim.interruption or self.order.is_closing):
                with contextlib.suppress(Suspended, asyncio.CancelledError):
                    yield from self._cancel(call, item, cancelled)
            raise
        return outcome.result()

    def _give(self, call: Underway, item: Recorded, error: BaseException | None) -> Op[None]:
        wait = item.wait if error is None or not isinstance(error, asyncio.CancelledError) else None
        self.order.pass_over(self.unmatched.within(item))
        if item.is_given:
            return
        place = yield from self.order.await_turn(call, item, wait and (wait.get("ended", 0), wait.get("line", 0)))
        with self.lock:
            before, item.is_given = item.entry.copy(), True
            item.entry["ended"] = place
            item.entry.pop("again", None)
            if isinstance(error, asyncio.CancelledError):
                item.entry |= {} if "cancelled" in before else {"cancelled": True, **self._time()}
            elif error is not None and "failure" not in before:
                item.entry |= {"failure": records.failure_text(caught.pack(error)), "attempt": self.claim.failures}
            if error is not None:
                item.entry |= {} if "failure" in before or "cancelled" in before else self.time_taken(item)
                self.failures.note(item, error)
            if item.entry != before:
                self.note(item, took_a_signal=bool(wait and wait["state"] == "offered"))
            if wait and wait["state"] == "offered":
                wait["state"] = "done"

    def _cancel(self, call: Underway, item: Recorded, cancelled: BaseException) -> Op[None]:
        if "ended" in item.entry and "cancelled" not in item.entry:  # an earlier attempt was given its outcome
            self.order.pass_over([item])
            with self.lock:
                return self.unmatched.put_back(item)
        if call.kind == "wait":
            if not self.waits.drop(item, call):
                return None
        elif "cancelled" in item.entry:
            self.stand_for(item)
        elif call.kind == "memo" and item.entry["memo"] not in self.memos:
            with contextlib.suppress(MemFenceError):  # the landing will
                yield from self.emitter.take_back(item.number)
        yield from self._give(call, item, cancelled)

    def replayed_failure(self, item: Recorded, expected: Iterable[type[Exception]]) -> Outcome:
        self.stand_for(item)
        return Outcome(error=caught.rebuild(records.failure_from(item.entry["failure"]), expected))

    def stand_for(self, item: Recorded) -> None:
        """A memo or a call that is replayed stands for all that happened inside it."""
        with self.lock:
            inside = [self.unmatched.take(inner) for inner in self.unmatched.within(item)]
            self.order.pass_over(inside)
            self.emitter.keep(each.number for each in (item, *inside))
            self.lost_memos.update(each for each in inside if "memo" in each.entry and each.has_failed)

    def emit(self, data: bytes) -> None:
        """A tool that has started must be able to finish, so it is not told that its events go nowhere."""
        around, owner = self._around(), self._innermost()
        if around and around.is_cancelled and around.kind == "memo":  # its thread runs on
            return
        if not (owner and owner.is_in_a_tool):
            self.claim.raise_if_interrupted()
            self.emitter.require_room()
            if self.order.is_closing:
                return
        self.emitter.emit(owner.number if owner else 0, data)

    def finish_events(self, *numbers: int, failed: bool = False) -> Op[None]:
        """A memo or a tool has run again. What it has not come to this time, and what was inside that, did not last.

        If it has failed, a retry may yet replay what was inside it.
        """
        with self.lock:
            inside = [inner.number for number in numbers for inner in self.unmatched.within(Recorded(number, {}))]
        return self.emitter.finish(numbers if failed else [*numbers, *inside])

    @property
    def has_forgotten_an_await(self) -> bool:
        """A task that is cancelled may never come to its call. One that only waits may be left before it starts."""
        tasks = self._tasks
        is_missed = any(acts or not tasks.live for acts in self.unawaited.copy().values())
        return is_missed and not (tasks.were_cancelled or any(task.cancelling() for task in tasks.live))  # type: ignore[attr-defined]

    @property
    def has_tools_going(self) -> bool:
        return any(call.kind == "effect" for call in self.order.open.copy())

    def wind_up(self, *, is_landing: bool) -> Op[None]:
        """The attempt has gone on from all that it was given. So the children that it gave up on are discarded, and
        what they and its lost memos have emitted is retracted. Its cancelled calls' requests are withdrawn."""
        for address, item in () if is_landing else self.requests.copy().items():
            if "cancelled" in item.entry:
                yield from waking.withdraw_from(self.claim.store, address, self.claim.waiter)
        children = [item for item in self.waits.items.copy().values() if item.entry["wait"].startswith("child:")]
        children = [item for item in children if "retracted" not in item.entry and (is_landing or item.is_given)]
        for item in children:
            if (state := item.wait["state"] if item.wait else "open") == "open" or (
                state == "dropped" and not is_landing
            ):
                self.waits.drop(item, for_good=True)
        yield from self.waits.send_drops()
        lost = [item for item in children if item.wait and (item.wait["state"] != "done" or item.has_failed)]
        yield from self.emitter.take_back_children([item.wait for item in lost if item.wait and "spoke" in item.wait])
        for item in () if is_landing else lost:
            item.entry["retracted"] = True
            self.note(item)
        for item in list(self.lost_memos) if is_landing else ():
            yield from self.emitter.take_back(item.number)
