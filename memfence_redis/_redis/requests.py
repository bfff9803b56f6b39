"""What an operation can ask of the transport.

An operation is a generator that does no I/O: it yields these requests, and is sent each one's reply. So it is
written once, and both the blocking and the asyncio driver can run it.
"""

import os
import random
from binascii import crc_hqx
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias, TypeVar

from ..errors import MemFenceError, Unavailable

S = TypeVar("S")
T = TypeVar("T")
Op: TypeAlias = Generator[Any, Any, T]
# A page of a listing, and the operation that fetches the next.
Page: TypeAlias = tuple[list[T], "Op[Any] | None"]
FIRST_RENEWAL = 0.6
SLOTS = 16384
RESEND_WINDOW = 300.0  # seconds for which Redis keeps a receipt


def slot_of(tag: str) -> int:
    return crc_hqx(tag.encode(), 0) % SLOTS


@dataclass(slots=True)
class Call:
    """One command, which must be safe to send twice."""

    slot: int
    command: tuple[Any, ...]
    source: bytes | None = None  # of the script that it runs, for a server that has not loaded it
    writes: bool = False
    confirm_key: str | None = None  # a scratch key in the slot, where replicas must confirm before the caller goes on
    at_any_rate: bool = False  # it records what has happened, so it is sent even if a replica is missing
    patience: float | None = None
    waits_for_room: bool = True  # whether it is sent again to a server that is full


@dataclass(slots=True)
class Pipeline:
    """Calls that are sent together, once. Each gets its reply, or the MemFenceError that stands for it."""

    calls: list[Call]
    insists: bool = False  # writes are sent again and confirmed, as they would be alone


@dataclass(slots=True)
class BatchMember:
    """Asks for `send` to be run once for this member and others who ask at the same moment under the same key.

    It gives a list of their replies, in order. A member that the list does not reach gets None.
    """

    key: Hashable
    member: Any
    send: Callable[[list[Any]], Op[list[Any]]]


@dataclass(slots=True)
class Sleep:
    seconds: float
    unless: Future[None] | None = None  # ends it early


@dataclass(eq=False)
class Watch:
    """Asks for `changed` to be set when `topic` is next added to `stream`, or may have been. It lasts while held."""

    streams: tuple[tuple[str, int], ...]  # all that could be watched, with their slots
    stream: str
    topic: bytes
    changed: Future[None] = field(default_factory=Future)


@dataclass(slots=True)
class Invoke:
    """Runs the user's function, plain or async, and replies with its Outcome. Raises Overdue after `timeout`."""

    function: Callable[[], Any]
    timeout: float | None = None
    inline: bool = False  # it is quick, or the user's own business: not worth a thread


class ServerFull(Unavailable):
    """Redis is at maxmemory."""

    tip = "Nothing was written. Let workers drain the backlog; cancel, prune or delete; or raise maxmemory."


class Overdue(Exception):
    """The function ran out of time."""


class Abandoned(BaseException):
    """The caller stopped waiting, because of `cause`, for a function that is still running on its thread."""

    def __init__(self, cause: BaseException, future: Future[Any]) -> None:
        self.cause, self.future = cause, future


@dataclass(slots=True, eq=False)
class Lease:
    """Asks for `renew` to be run in the background until it fails, this is released or `limit` seconds have passed."""

    renew: Callable[[], Op[bool]]
    seconds: float
    limit: float | None = None
    on_end: Callable[[bool], object] | None = None  # told whether it was the limit, rather than a lapse
    stops: Callable[[], Watch] | None = None  # for a holder that must soon hear if it is stopped
    watch: Watch | None = None
    kept_in: "set[Lease] | None" = None
    due: float = 0
    ends: float = float("inf")
    pid: int = field(default_factory=os.getpid)

    @property
    def interval(self) -> float:
        """One that can be stopped is watched from its first renewal on, which most never come to."""
        return min(self.seconds / 3, FIRST_RENEWAL) if self.stops and not self.watch else self.seconds / 3

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy of its parent's lease."""
        return self.pid != os.getpid()

    @property
    def held(self) -> bool:
        return self in (self.kept_in or ()) and not self.inherited

    def release(self) -> None:
        self.watch = None
        if self.kept_in:
            self.kept_in.discard(self)

    def end(self, *, overdue: bool) -> None:
        if self.held:
            self.release()
            if self.on_end:
                self.on_end(overdue)


class ReadyToRenew:
    """Asks for the thread that renews leases, before one is taken. Raises Unavailable if there can be none."""


@dataclass(slots=True)
class Afterwards:
    """Runs an operation in the background: at once, or when the future is done."""

    op: Op[Any]
    future: Future[Any] | None = None


@dataclass(slots=True)
class KeepSwept:
    """Asks for timers to be acted on in the background from now on, and first `within` so many seconds."""

    within: float = float("inf")


@dataclass(slots=True)
class MakeRoom:
    """Tells the background that the server of this slot is full."""

    slot: int


@dataclass(slots=True)
class KeepArchived:
    """Asks for expired tasks to be archived in the background from now on."""

    is_urgent: bool


def to_the_end(op: Op[T], request: Any = None) -> Op[T]:
    """Runs an operation that only makes calls. If its caller is cancelled, it goes on in the background.

    The call that was cut short is then sent again, and its receipt gives the reply that was missed.
    """
    try:
        request = request or next(op)
        while True:
            try:
                reply = yield request
            except Exception as error:
                request = op.throw(error)
            except GeneratorExit:
                raise
            except BaseException:
                yield Afterwards(to_the_end(op, request))
                raise
            else:
                request = op.send(reply)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


def in_lockstep(ops: Iterable[Op[T]], *, insists: bool = False) -> Op[list[T | MemFenceError]]:
    """Runs operations that only make calls side by side, a batch a round. Gives each one's result or error."""
    replies: dict[Op[T], Any] = dict.fromkeys(ops)
    results = replies.copy()
    while replies:
        calls = {}
        for op, reply in replies.items():
            try:
                calls[op] = op.throw(reply) if isinstance(reply, MemFenceError) else op.send(reply)
            except StopIteration as done:
                results[op] = done.value
            except MemFenceError as error:
                results[op] = error
        replies = dict(zip(calls, (yield Pipeline(list(calls.values()), insists)), strict=True)) if calls else {}
    return list(results.values())


def for_each(read: Callable[[S], Op[T]], subjects: Sequence[S]) -> Op[list[T]]:
    """Deals with all the subjects in lockstep. One that fails is begun again alone, with the usual patience."""
    results = []
    for subject, result in zip(subjects, (yield from in_lockstep(map(read, subjects), insists=True)), strict=True):
        results.append((yield from read(subject)) if isinstance(result, MemFenceError) else result)
    return results


def all_pages(page: Op[Page[T]] | None) -> Op[list[T]]:
    found: list[T] = []
    while page:
        items, page = yield from page
        found += items
    return found


def pause_after(failures: int, first: float, longest: float) -> float:
    """Seconds to back off: up to `first` after the first failure, then twice as long each time. Half is by chance."""
    return random.uniform(0.5, 1) * min(first * 2.0 ** min(failures - 1, 30), longest)


def backoff(first: float, longest: float) -> Iterator[float]:
    return (pause_after(failures, first, longest) for failures in count(1))
