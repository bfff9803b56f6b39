"""The memos, calls and waits that an attempt has under way side by side, and waiting until none of them can go on."""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, Self

from .._redis.requests import Invoke, Op, Sleep, backoff
from .._util.threads import strand
from .claim import Blocked, Claim, Parked

_BETWEEN_CALLS = 0.01  # how long a sibling that has ended one call is given to make its next
# A sibling that polls would keep a blocked step from being suspended, and so would a memo that waits for the blocked
# call. After this long, siblings start nothing new, and memos are no longer waited for.
_LONGEST_WIND_DOWN = 60.0
# How long its siblings must have been still before a call with no match stops expecting them to match the earlier
# calls. One from the handler's own task has hardly any. Others' may be in an await that is no memo and no effect.
STILL_IN_SEQUENCE, STILL_IN_PARALLEL = 0.1, 5.0
# On a busy event loop, time passes while a sibling only waits for its turn. So stillness must also last some turns.
_STILL_TURNS = 50
_LOOK_AGAIN, _LOOKS_A_SECOND = 0.25, 200  # while siblings keep a step running: for each of its waits, and for all

_innermost: ContextVar["Underway | None"] = ContextVar("innermost", default=None)


class Awaited(NamedTuple):
    till: int | None
    is_child: bool


class Underway:
    """A memo, a call or a wait, for as long as its `with` block lasts. What is started in the block is inside it."""

    def __init__(self, siblings: "Siblings", parent: "Underway | None", is_memo: bool) -> None:
        self.siblings, self.parent, self.is_memo = siblings, parent, is_memo
        self.number = 0  # of its journal entry, once it has one
        self.is_open, self.waiters, self.may_wait = False, 0, is_memo

    def __enter__(self) -> Self:
        self._outer = _innermost.get()
        _innermost.set(self)
        self.is_open = True
        self.siblings.update(self, opened=+1)
        return self

    def __exit__(self, *exception: object) -> None:
        _innermost.set(self._outer)
        self.is_open = False
        self.siblings.update(self, opened=-1)

    @property
    def inside(self) -> int:
        return self.parent.number if self.parent else 0

    @property
    def is_in_a_tool(self) -> bool:
        return any(each.is_open and not each.is_memo for each in self.and_outer())

    def and_outer(self) -> Iterator["Underway"]:
        yield self
        if self.parent:
            yield from self.parent.and_outer()


class Siblings:
    def __init__(self, claim: Claim) -> None:
        self._claim, self._lock = claim, threading.Lock()
        self._going: dict[bool, set[Underway]] = {True: set(), False: set()}  # the memos, and the calls
        self._changed = time.monotonic()
        self._give_up, self._suspending = math.inf, 0
        self.blocked: Blocked | None = None
        self.were_parallel, self._open = False, 0
        self.begun = 0  # how many memos, calls and waits the handler has asked for
        self.awaited: dict[Underway, Awaited] = {}  # the waits that are open
        self.waits_underway, self.handler_has_returned = 0, False
        self.handler_has_raised = False

    @property
    def have_calls_going(self) -> bool:
        return bool(self._going[False])

    def innermost(self) -> Underway | None:
        """The memo or the call that this code is running in."""
        call = _innermost.get()
        return (
            next((each for each in call.and_outer() if each.is_open), None) if call and call.siblings is self else None
        )

    def new(self, *, is_memo: bool) -> Underway:
        parent, self.begun = _innermost.get(), self.begun + 1
        return Underway(self, parent if parent and parent.siblings is self else None, is_memo)

    def update(self, call: Underway, waiters: int = 0, opened: int = 0) -> None:
        """One cannot go on while it, or something inside it, is waiting for the others."""
        with self._lock:
            call.waiters, self._open = call.waiters + waiters, self._open + opened
            if opened > 0 and not self.were_parallel:
                self.were_parallel = self._open > len(list(call.and_outer()))
            going = self._going[call.is_memo]
            (going.add if call.is_open and not call.waiters else going.discard)(call)
            self._changed = time.monotonic()

    def _are_still(self, seconds: float) -> bool:
        now = time.monotonic()
        memos_going = self._going[True] and now < self._give_up
        reading = self._claim.reads_underway and now < self._give_up
        changed = max(self._changed, self._claim.last_read)
        return not (self._going[False] or memos_going or reading) and now - changed >= seconds

    async def _let_others_run(self, seconds: float) -> None:
        for _ in range(_STILL_TURNS):
            if self._are_still(seconds):
                await asyncio.sleep(0)

    def wait(self, call: Underway, still_for: Callable[[], float], unless: Callable[[], object]) -> Op[None]:
        """Waits until no sibling has gone on for some seconds, unless the need for that passes first."""
        for each in call.and_outer():
            self.update(each, +1)
        try:
            for pause in backoff(0.004, 0.05):
                self._claim.raise_if_interrupted()
                if self.handler_has_returned and self.waits_underway:
                    raise asyncio.CancelledError
                if unless():
                    return
                if self._are_still(still_for()):
                    if isinstance(strand(), asyncio.Task):
                        yield Invoke(partial(self._let_others_run, still_for()), inline=True)
                        self._claim.raise_if_interrupted()
                    if self._are_still(still_for()):
                        return
                yield Sleep(pause)
        finally:
            for each in call.and_outer():
                self.update(each, -1)

    def suspend(self, call: Underway, blocked: Blocked) -> Op[None]:
        """Unwinds the handler, once the calls in flight have finished and have asked for their approvals too."""
        with self._lock:
            self.blocked = self.blocked.joined(blocked) if self.blocked else blocked
            self._give_up = min(self._give_up, time.monotonic() + _LONGEST_WIND_DOWN)
            self._suspending += 1
        try:
            yield from self.wait(call, lambda: _BETWEEN_CALLS, lambda: False)
        finally:
            with self._lock:
                self._suspending -= 1
        raise self._claim.interrupt(self.blocked)

    @contextlib.contextmanager
    def keeping_track(self) -> Iterator[None]:
        """Of a wait, so that the step does not land while one is still giving its signal back."""
        with self._lock:
            self.waits_underway += 1
        try:
            yield
        finally:
            with self._lock:
                self.waits_underway -= 1

    def park(self, call: Underway, awaited: Awaited) -> Op[None]:
        """Unwinds the handler once no sibling can go on. Until then, it returns whenever it is time to look again."""
        self.awaited[call] = awaited
        started = time.monotonic()

        def is_time() -> bool:
            return time.monotonic() - started > max(_LOOK_AGAIN, len(self.awaited) / _LOOKS_A_SECOND)

        yield from self.wait(call, lambda: _BETWEEN_CALLS, is_time)
        if not is_time():
            raise self._claim.interrupt(self.blocked or Parked())

    def require_room(self, call: Underway) -> Op[None]:
        """A call may start while its step winds down, but not for ever, nor once the blocked call was cancelled."""
        self._claim.raise_if_interrupted()
        if self.blocked and (not self._suspending or time.monotonic() > self._give_up):
            yield from self.suspend(call, self.blocked)
