"""What a client does on threads of its own, so that neither a busy caller nor a stalled event loop delays it."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from .._util import log
from .._util.process import PerProcess
from .._util.threads import NoThread, in_thread, start_thread
from ..errors import MemFenceError, OutcomeUnknown, Unavailable
from .blocking import Blocking
from .listener import Listener
from .replicas import Replicas
from .requests import Afterwards, KeepArchived, KeepSwept, Lease, MakeRoom, Op, ReadyToRenew, Watch, in_lockstep
from .topology import Topology

T = TypeVar("T")
SWEEP_SECONDS = 1.25
_BATCH_WAIT, _BATCH = 0.5, 2000  # seconds, for up to so many calls
_SEND_WITHIN, _SEND_EVERY, _SEND_EARLY = 0.005, 0.11, 0.01  # the first piece; later ones; and those that go along
_HEAR_WITHIN = 0.1  # so that many stops in one task cost its other steps one renewal
_ASK_AGAIN = 0.5  # a renewal that failed may have been the one to tell of a stop, and a piece may have been the last
_ARCHIVE_WITHIN = 5.0
_LAST_WORDS = 1.0  # how long closing waits for the calls that are being made, since the process may be about to end


class Chore:
    """Runs `work` on a thread, again after the seconds that it returns, if any, or sooner if asked."""

    def __init__(self, name: str, work: Callable[[], float | None]) -> None:
        self._name, self._work = name, work
        self._thread: threading.Thread | None = None
        self._due, self._changed = float("inf"), threading.Condition()
        self._working: set[threading.Thread] = set()

    def start(self) -> None:
        if not self._thread:
            with self._changed:
                self._thread = self._thread or start_thread(self._name, self._repeat)

    def run_within(self, seconds: float) -> None:
        """If its thread cannot be started, the work stays due, and the next request tries again."""
        due = time.monotonic() + seconds
        if due < self._due:
            with self._changed:
                self._due = min(due, self._due)
                self._changed.notify()
        try:
            self.start()
        except NoThread as error:
            log.emit(logging.ERROR, "chore_failed", chore=self._name, error=str(error))

    def _repeat(self) -> None:
        changed, thread = self._changed, threading.current_thread()
        while True:
            with changed:
                while self._thread is thread and (left := self._due - time.monotonic()) > 0:
                    changed.wait(min(left, 3600))
                if self._thread is not thread:
                    return
                self._due = float("inf")
                self._working.add(thread)
            try:
                pause = self._work()
            except BaseException as error:  # whatever went wrong, leases and timers must go on
                log.emit(logging.ERROR, "chore_failed", chore=self._name, error=type(error).__name__)
                pause = 1
            with changed:
                self._working.remove(thread)
                if self._thread is not thread:
                    changed.notify_all()
                elif pause is not None:
                    self._due = min(self._due, time.monotonic() + pause)

    def is_stopped(self) -> bool:
        """For its own work to ask."""
        return self._thread is not threading.current_thread()

    def until_stopped(self, op: Op[T]) -> Op[T | None]:
        """The operation makes no further request once the chore has been stopped."""
        advance: Callable[[Any], Any] = op.send
        reply: Any = None
        with contextlib.closing(op):
            while True:
                try:
                    request = advance(reply)
                except StopIteration as done:
                    return done.value  # type: ignore[no-any-return]
                if self.is_stopped():
                    return None
                try:
                    advance, reply = op.send, (yield request)
                except Exception as error:
                    advance, reply = op.throw, error

    def stop(self, seconds: float) -> None:
        """Waits up to so long for work that has begun."""
        with self._changed:
            thread, self._thread, self._due = self._thread, None, float("inf")
            self._changed.notify_all()
            if thread is not threading.current_thread():
                self._changed.wait_for(lambda: thread not in self._working, seconds)


class Background:
    """`sweep` acts on the timers that are due, and gives the seconds until the next."""

    def __init__(
        self,
        topology: Topology,
        replicas: Replicas,
        patience: float,
        sweep: Callable[[], Op[float | None]],
        make_room: Callable[[int], Op[None]],
        archive: Callable[[Callable[[], bool]], Op[float | None]],
    ) -> None:
        self._sweep_once, self._make_room_in, self._archive_some, self._full = sweep, make_room, archive, 0
        self._renewals = Blocking(topology, None, 0, self.serve)
        self._sends = Blocking(topology, None, 0, self.serve)
        self._sends.batch_wait = _BATCH_WAIT if topology.sharded else None
        self._chores = Blocking(topology, replicas, min(patience, 1), self.serve)
        self._renewals.share_connections_of(self._chores)  # so a worker that is out of files has one open
        if topology.sharded:  # or one silent shard would hold up the timers of all the others
            self._chores.batch_wait = _BATCH_WAIT
        self._leases = PerProcess(set[Lease])
        self._finishing = PerProcess(set[Future[None]])
        self._renewer = PerProcess(partial(Chore, "memfence-leases", self._renew))
        self._sweeper = PerProcess(partial(Chore, "memfence-sweep", self._sweep))
        self._room_maker = PerProcess(partial(Chore, "memfence-room", self._make_room))
        self._archiver = PerProcess(partial(Chore, "memfence-archive", self._archive))
        self._senders = PerProcess(dict[Callable[[], Op[int | None]], float])
        self._sender = PerProcess(partial(Chore, "memfence-send", self._send))
        self._listener = PerProcess(partial(Listener, topology))
        self.sweep_every = SWEEP_SECONDS

    def start(self) -> None:
        """Starts the threads now, for a worker, which must not find out later that it cannot have them."""
        self._renewer().start()
        self._sweeper().start()
        self._sender().start()

    def serve(self, request: Lease | ReadyToRenew | Afterwards | KeepSwept | KeepArchived | MakeRoom | Watch) -> None:
        if isinstance(request, Lease):
            self.keep(request)
        elif isinstance(request, Watch):
            self._listener().add(request)
        elif isinstance(request, ReadyToRenew):
            self._renewer().start()
        elif isinstance(request, KeepArchived):
            self._archiver().run_within(0 if request.is_urgent else _ARCHIVE_WITHIN)
        elif isinstance(request, MakeRoom):
            self._full = request.slot
            self._room_maker().run_within(0)
        elif isinstance(request, Afterwards):
            if request.future:
                request.future.add_done_callback(lambda _: self.serve(Afterwards(request.op)))
            else:
                finishing = in_thread(lambda: self._finish(request.op), or_here=True)
                self._finishing().add(finishing)
                finishing.add_done_callback(self._finishing().discard)
        else:
            self.sweep_within(min(request.within, self.sweep_every))

    def keep(self, lease: Lease) -> None:
        now, first = time.monotonic(), lease.interval
        if lease.limit is not None:
            lease.ends, first = now + lease.limit, min(first, lease.limit)
        lease.kept_in, lease.due = self._leases(), now + first
        lease.kept_in.add(lease)
        self._renewer().run_within(first)

    def sweep_within(self, seconds: float) -> None:
        self._sweeper().run_within(seconds)

    def send_soon(self, send_some: Callable[[], Op[int | None]]) -> None:
        """Runs the operation at once, and then at intervals until it has nothing to send. It says how much is left."""
        if send_some not in self._senders():
            self._senders()[send_some] = 0
            self._sender().run_within(_SEND_WITHIN)

    def _send(self) -> float | None:
        senders, now = self._senders(), time.monotonic()
        due = [send_some for send_some, at in senders.copy().items() if at <= now + _SEND_EARLY]
        for send_some in due:
            del senders[send_some]  # first, so that a piece that comes too late for this call asks for another
        for send_some, left in zip(due, self._sends.run(in_lockstep(each() for each in due)), strict=True):
            if isinstance(left, int):
                senders[send_some] = 0 if left else now + _SEND_EVERY
            elif isinstance(left, Unavailable | OutcomeUnknown):
                senders[send_some] = time.monotonic() + _ASK_AGAIN
        return min(waiting) - time.monotonic() if (waiting := senders.copy().values()) else None

    def _finish(self, op: Op[Any]) -> Any:
        with contextlib.suppress(MemFenceError):
            return self._chores.run(op)

    def _make_room(self) -> None:
        self._finish(self._room_maker().until_stopped(self._make_room_in(self._full)))

    def _archive(self) -> Any:
        return self._finish(self._archive_some(self._archiver().is_stopped))

    def _renew(self) -> float:
        now, due = time.monotonic(), []
        for lease in self._leases().copy():
            if now >= lease.ends:
                lease.end(overdue=True)
            elif lease.due <= now + 0.3 * lease.interval or ((watch := lease.watch) and watch.changed.done()):
                due.append(lease)
                self._watch(lease)
        # A silent shard or connection is given up while there is still time to renew on another.
        # A large batch gets longer, or its replies would be dropped as late each time that it was sent.
        allowed = _BATCH_WAIT * max(1, len(due) / _BATCH)
        self._renewals.batch_wait = min([allowed, *(lease.seconds / 4 for lease in due)])
        replies = self._renewals.run(in_lockstep(lease.renew() for lease in due)) if due else []
        for lease, reply in zip(due, replies, strict=True):
            if isinstance(reply, MemFenceError):
                # Only Redis can say that it lapsed: the renewal may have arrived.
                pause = lease.seconds / 10 + min(lease.seconds / 20, 0.2)
                lease.due = time.monotonic() + (min(pause, _ASK_AGAIN) if lease.stops else pause)
            elif reply:
                lease.due = now + lease.interval
            else:
                lease.end(overdue=False)
        wake = min((min(lease.due, lease.ends) for lease in self._leases().copy()), default=now + 3600)
        return wake - time.monotonic()

    def _watch(self, lease: Lease) -> None:
        """Before it is renewed, or a stop just after that would be missed. Without a watch, it is renewed often."""
        if lease.stops and (not lease.watch or lease.watch.changed.done()):
            watch = lease.stops()
            watch.changed.add_done_callback(self._hear)
            lease.watch = watch if self._listener().add(watch) else None

    def _hear(self, _: object) -> None:
        if self._leases():  # or else the client has closed
            self._renewer().run_within(_HEAR_WITHIN)

    def _sweep(self) -> float:
        try:
            due = self._chores.run(self._sweeper().until_stopped(self._sweep_once()))
        except MemFenceError:
            due = None
        return self.sweep_every if due is None else min(due, self.sweep_every)

    def close(self) -> None:
        give_up = time.monotonic() + _LAST_WORDS
        wait(self._finishing().copy(), _LAST_WORDS)
        self._leases().clear()
        # Each one is stopped after those that can start it again.
        for chore in self._sweeper(), self._archiver(), self._room_maker(), self._sender(), self._renewer():
            chore.stop(give_up - time.monotonic())
        self._listener().close()
        for transport in self._renewals, self._sends, self._chores:
            transport.close()
