"""One order: when each call of a step may go on, and when the step must park or block.

A call that cannot go on is held, in one of these states:

    CANCELLED  An earlier attempt's handler cancelled it, and this one is expected to do the same.
    MATCH      It matches nothing, and a sibling may yet repeat the earlier call that it resembles.
    START      It would start a tool, and the replay has yet to catch up with the journal.
    OPEN       It is a wait that has not ended, or a sibling that waits has its key.
    BLOCKED    It needs a person.
    TURN       It has its outcome, and has yet to be given it.

Each outcome that is given gets a place, `ended`, and each entry has the place after which it was `asked` for. A replay
*expects* those entries: nothing is given until all that was asked for before its place has been asked for again.

One of the held calls conducts. It lets the handler's tasks come to rest, and makes the first move that is possible:

    1. If the replay has caught up, it tells Redis of new and cancelled waits, and hears which have ended.
    2. It lets one call go: a stored TURN by its place, a new one by when it ended, a START, or a MATCH.
    3. If some task is still at work, it waits.
    4. All are stuck, so what is expected will not come. It stops expecting that, or else lets a MATCH go.
    5. Nothing can go on, so the step blocks or parks.

Neither the event loop nor the clock has a say, but for PATIENCE: an await that cannot be judged counts as work for
that long.
"""

import asyncio
import contextlib
import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import reduce
from typing import Any, NamedTuple

from .._redis.requests import Invoke, Op, Sleep
from .._util.outcomes import outcome_of
from .._util.threads import running_loop, strand
from ..errors import MemFenceError
from . import awaits
from .claim import Blocked, Claim, Failed, Parked
from .open_waits import OpenWaits
from .tasks import Tasks
from .underway import Underway, innermost
from .unmatched import Recorded

PATIENCE = 10.0
# An outcome takes a turn of the event loop to get through each gather() or wait(). A task that spins never rests.
_TURNS_OF_REST, _MOST_TURNS = 8, 100
_LOOK_EVERY = 0.5  # while siblings keep a step running
_STORED, _NEW, _START, _MATCH = range(4)

_Look = Callable[[], Op[bool]]


class _Work(NamedTuple):
    is_busy: bool = False  # a memo, a tool or a call to Redis is going, and will end
    unjudged: dict[Any, str] = {}  # noqa: RUF012 - the tasks in other awaits, and where they are
    time_out: str | None = None  # where one waits under a time-out that parking would drop
    fires_in: float = math.inf  # the first time-out that would cancel a call whose outcome is kept back


class Order:
    def __init__(self, claim: Claim, tasks: Tasks, waits: OpenWaits) -> None:
        self._claim, self._tasks, self._waits = claim, tasks, waits
        self._lock, self._arrivals = threading.RLock(), itertools.count()
        self.place = self._last_place = 0  # the last that this attempt has given, and that any has
        self._expected: dict[int, int] = {}  # by entry: no later place than this is given until it has come
        self._soonest: list[tuple[int, int, Recorded]] = []
        self._is_replaying = self.is_closing = False
        self.open: set[Underway] = set()
        self._held: dict[Underway, None] = {}
        self._queue: list[tuple[tuple[Any, ...], Underway]] = []
        self._let_go: set[Underway] = set()  # and yet to wake
        self._cancelled: dict[Underway, Recorded] = {}
        self._blocked: dict[Underway, float] = {}  # and since when
        self._conductor: Underway | None = None
        self._moved = claim.taken_at  # when a call last began or ended
        self.cut_off: str | None = None

    # What a replay expects:

    def expect(self, items: Iterable[Recorded], last_place: int) -> None:
        self._is_replaying, self._last_place = True, last_place
        for item in items:
            self._expect(item, item.entry["asked"])

    def _expect(self, item: Recorded, place: int) -> None:
        self._expected[item.number] = place
        heapq.heappush(self._soonest, (place, item.number, item))

    def reach(self, item: Recorded) -> bool:
        """It has been asked for again, and now its outcome is expected, if it had one. Returns whether it was."""
        with self._lock:
            was_expected = self._expected.pop(item.number, None) is not None
            if was_expected and item.entry.get("ended", 0) > item.entry["asked"]:
                self._expect(item, item.entry["ended"])
            return was_expected

    def pass_over(self, items: Iterable[Recorded]) -> None:
        with self._lock:
            for item in items:
                self._expected.pop(item.number, None)

    def _expected_before(self, place: float) -> Recorded | None:
        while self._soonest and self._expected.get(self._soonest[0][1]) != self._soonest[0][0]:
            heapq.heappop(self._soonest)
        return self._soonest[0][2] if self._soonest and self._soonest[0][0] < place else None

    # What a call does:

    @contextlib.contextmanager
    def running(self, call: Underway) -> Iterator[None]:
        """What is started in the block is inside the call."""
        outer, call.strand = innermost.get(), strand()
        innermost.set(call)
        self.count_open(call, +1)
        try:
            yield
        finally:
            innermost.set(outer)
            self.count_open(call, -1)

    def count_open(self, call: Underway, change: int) -> None:
        with self._lock:
            call.opened, self._moved = call.opened + change, time.monotonic()
            (self.open.add if call.opened else self.open.discard)(call)
            if self._conductor:
                self._conductor.ring()

    def admit(self, call: Underway) -> Op[None]:
        """A sibling that polls must not keep a blocked step running for ever."""
        self._claim.raise_if_interrupted()
        if (self.is_closing or self._blocked) and not (call.parent and call.parent.is_in_a_tool):
            if self.is_closing:
                raise asyncio.CancelledError
            if time.monotonic() > min(self._blocked.copy().values(), default=math.inf) + 6 * PATIENCE:
                yield from self._hold(call, "BLOCKED")

    def await_cancellation(self, call: Underway, item: Recorded) -> Op[None]:
        """Returns if it has not come."""
        self._cancelled[call] = item
        yield from self._hold(call, "CANCELLED")

    def await_match(self, call: Underway, unless: Callable[[], bool]) -> Op[None]:
        call.unless = unless
        yield from self._hold(call, "MATCH", (_MATCH,))

    def await_start(self, call: Underway) -> Op[None]:
        if self._is_replaying and not self._goes_at_once(math.inf):
            yield from self._hold(call, "START", (_START,))

    def await_end(self, call: Underway, is_free: _Look | None = None) -> Op[None]:
        return self._hold(call, "OPEN", is_free=is_free)

    def block(self, call: Underway, blocked: Blocked, is_free: _Look | None = None) -> Op[None]:
        """Returns if it is freed. Else it raises, once its siblings have finished and asked for their approvals."""
        call.blocked, self._blocked[call] = blocked, time.monotonic()
        yield from self._hold(call, "BLOCKED", is_free=is_free)

    def await_turn(self, call: Underway, item: Recorded, ended: tuple[int, int] | None = None) -> Op[int]:
        """Returns its outcome's place. A wait gives when it `ended` on the server."""
        self._claim.raise_if_interrupted()
        stored = item.entry.get("ended")
        self.pass_over([item])
        if not self._goes_at_once(math.inf if stored is None else stored):
            rank = (_NEW, *(ended or (self._waits.now(), 0))) if stored is None else (_STORED, stored)
            yield from self._hold(call, "TURN", rank)
        with self._lock:
            if stored is None or stored <= self.place:
                stored = self._last_place = self._last_place + 1
            self.place = stored
            return stored

    def close(self) -> None:
        """The handler has returned. Its effects may finish, and its waits are given nothing more."""
        self.is_closing = True
        self._ring_all()

    @property
    def blocked(self) -> Blocked | None:
        reasons = [call.blocked for call in self._blocked.copy() if call.blocked]
        return reduce(Blocked.joined, reasons) if reasons else None

    # Holding:

    def _goes_at_once(self, place: float) -> bool:
        with self._lock:
            is_alone = not self._held and len(self._tasks.live) <= 1
            return is_alone and not self._expected_before(place) and not self._waits.has_news

    def _hold(
        self, call: Underway, state: str, rank: tuple[Any, ...] | None = None, is_free: _Look | None = None
    ) -> Op[None]:
        here = strand()  # a tool on another thread holds up the task or the thread that is waiting for it
        strands = [here] if here in self._tasks.live else [each.strand for each in call.and_outer() if each.opened]
        with self._lock:
            call.state, call.rank, self._held[call] = state, rank and (*rank, next(self._arrivals)), None
            if call.rank:
                heapq.heappush(self._queue, (call.rank, call))
            self._count_held(call, strands, +1)
        look_at = time.monotonic() + _LOOK_EVERY if is_free else math.inf
        try:
            while True:
                call.bell = bell = Future[None]()
                self._claim.raise_if_interrupted()
                if self.is_closing and (call.kind == "wait" or state == "CANCELLED"):
                    raise asyncio.CancelledError
                if not call.state:
                    return
                if is_free and (state == "OPEN" or time.monotonic() >= look_at):
                    if (yield from is_free()):
                        return
                    look_at = time.monotonic() + _LOOK_EVERY
                seconds = (yield from self._conduct()) if self._conductor is call else 3600
                if seconds and not bell.done():
                    yield Sleep(max(min(seconds, look_at - time.monotonic()), 0), unless=bell)
        except BaseException as error:
            for outer in call.and_outer():
                outer.cut_by = error
            raise
        finally:
            with self._lock:
                call.state = call.rank = call.bell = None
                del self._held[call]
                self._let_go.discard(call), self._cancelled.pop(call, None)  # type: ignore[func-returns-value]
                if not self._claim.interruption:
                    self._blocked.pop(call, None)
                self._count_held(call, strands, -1)

    def _count_held(self, call: Underway, strands: list[object], change: int) -> None:
        held = self._tasks.held
        for outer in call.and_outer():
            outer.held_inside += change
        for each in strands:
            held[each] += change
            if not held[each]:
                del held[each]
        self._tasks.stirs += 1
        if self._conductor not in self._held:
            self._conductor = next(reversed(self._held), None)
        if self._conductor:
            self._conductor.ring()

    def _release(self, call: Underway) -> None:
        with self._lock:
            if call.state:
                call.state = call.rank = None
                self._let_go.add(call)
                call.ring()

    def _ring_all(self) -> None:
        with self._lock:
            for call in self._held:
                call.ring()

    # Conducting:

    def _conduct(self) -> Op[float]:
        """Makes one move. Returns the seconds until it is worth looking for the next."""
        if self._conductor in self._let_go:
            return 0
        yield from self._come_to_rest()
        self._claim.raise_if_interrupted()
        with self._lock:
            while self._queue and self._queue[0][1].rank is not self._queue[0][0]:
                heapq.heappop(self._queue)
            rank, first = self._queue[0] if self._queue else ((math.inf,), None)
            place = rank[1] if rank[0] == _STORED else math.inf
            expected = self._expected_before(place)
            self._is_replaying &= bool(expected) or rank[0] < _START
        if not expected and rank[0] != _STORED and self._waits.is_due and not self.is_closing:
            return (yield from self._hear_from_redis())
        if first and not expected and (rank[0] != _MATCH or (first.unless and first.unless())):
            self._release(first)
            return 0

        idle = time.monotonic() - self._moved
        pause = min(max(idle / 4, 0.002), self._waits.due_in(is_heeded=not expected))
        awaited = {item: call for call, item in self._cancelled.copy().items()}  # to be cancelled
        cancelled = expected if expected in awaited else None if expected else next(iter(awaited), None)
        is_ending = not (expected or first or cancelled)
        if is_ending and not self._blocked and idle < self._waits.linger:
            return pause
        stirs, work = self._tasks.stirs, (yield from self._judge(is_ending))
        if not (work.is_busy or work.unjudged):
            yield from self._come_to_rest()  # a task looks stuck for a few turns after what it awaits has ended
        # What was asked for late in an earlier attempt may take as long again.
        late = next((item.entry.get("at", 0) / 1000 for item in (expected, cancelled) if item), 0)
        has_patience = time.monotonic() < max(self._moved, self._claim.taken_at + late) + PATIENCE
        has_patience &= bool(cancelled) or work.fires_in > idle  # a replay must not fire a time-out by being slow
        if work.is_busy or (has_patience if work.unjudged or cancelled else stirs != self._tasks.stirs):
            return pause
        if cancelled:
            self._release(awaited[cancelled])
        elif expected:
            with self._lock:
                while (missing := self._expected_before(place)) and missing not in awaited:
                    del self._expected[missing.number]
        elif first:
            self._release(first)
        else:
            self._suspend(work)
        return 0

    def _come_to_rest(self) -> Op[None]:
        tasks = self._tasks
        if not (tasks.loop and running_loop() is tasks.loop):  # of threads, only that they have woken can be seen
            for _ in range(_MOST_TURNS):
                if not self._let_go - {self._conductor}:
                    return
                yield Sleep(0.001)
        elif len(tasks.live) > 1:
            rested = 0
            for _ in range(_MOST_TURNS):
                stirs = tasks.stirs
                yield Sleep(0)
                rested = rested + 1 if stirs == tasks.stirs and not self._let_go else 0
                if rested == _TURNS_OF_REST:
                    return

    def _hear_from_redis(self) -> Op[float]:
        try:
            for call in (yield from self._waits.exchange()):
                self._release(call)
        except MemFenceError as error:  # which is no outcome of the call that happens to conduct
            raise self._claim.interrupt(Failed(error)) from None
        return 0

    def _judge(self, is_ending: bool) -> Op[_Work]:
        """From a callback, since the conductor's own task can only be looked into while it is suspended."""
        if not ((loop := self._tasks.loop) and running_loop() is loop):
            return self._work(is_ending)
        judged = loop.create_future()

        def judge() -> None:
            if not judged.done():
                judged.set_result(outcome_of(self._work, is_ending))

        loop.call_soon(judge)
        return (yield Invoke(lambda: judged, inline=True)).value.result()  # type: ignore[no-any-return]

    def _work(self, is_ending: bool) -> _Work:
        tasks, unjudged, time_out, fires_in = self._tasks, {}, None, math.inf
        if self._let_go or any(call.is_going and call.strand not in tasks.live for call in self.open.copy()):
            return _Work(is_busy=True)
        # What a finished memo or tool has left running would not be there on a replay.
        own = {task: each for task, each in tasks.live.copy().items() if not each.call or each.call.opened}
        heeded = {
            task: each for task, each in own.items() if not (self.is_closing or (is_ending and each.is_framework))
        }
        for task, each in own.items():
            if task not in tasks.held and not awaits.awaits_only(each, own):
                if each.call and each.call.is_going:
                    return _Work(is_busy=True)
                if task in heeded:
                    unjudged[task] = awaits.place_of(each)
        kept_back = {call.strand for call in self._held.copy() if call.state == "TURN" and not call.is_cancelled}
        for task, each in heeded.items() if running_loop() is tasks.loop else ():
            for seconds, cancels in awaits.time_outs(each):
                if cancels and (task in kept_back or (kept_back and awaits.awaits_only(each, kept_back))):
                    fires_in = min(fires_in, seconds)
                if seconds <= PATIENCE or not (is_ending and self._blocked):
                    unjudged[task] = awaits.place_of(each)
                    time_out = unjudged[task] if seconds > PATIENCE or task in tasks.held else time_out
        if tasks.thread and tasks.thread not in tasks.held and not self.is_closing:
            unjudged[tasks.root] = "the handler's thread, which was waiting for another"
        return _Work(False, unjudged, time_out, fires_in)

    def _suspend(self, work: _Work) -> None:
        blocked = self.blocked
        if work.unjudged:
            places = ", ".join(list(dict.fromkeys(work.unjudged.values()))[:3])
            self.cut_off = f"An await was cut off after {PATIENCE:g} s, in {places}. Put slow work in a memo."
        if work.time_out and not blocked:
            self.cut_off, blocked = (
                None,
                Blocked(
                    f"The step waits under a time-out of asyncio's, in {work.time_out}, which cannot outlast parking. "
                    "Use timeout= on the wait instead. The step still goes on when its wait ends."
                ),
            )
        self._claim.interrupt(blocked or Parked())
        self._ring_all()
        # One that nobody awaits may serve the whole process, and would outlive the handler's return too.
        awaited = {each for task in self._tasks.live.copy().values() for each in awaits.futures_of(task) or ()}
        for task in (work.unjudged.keys() - self._tasks.held.keys()) & {*awaited, self._tasks.root}:
            task.get_loop().call_soon_threadsafe(task.cancel)
