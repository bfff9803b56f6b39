"""The blocking driver. It is safe across threads and forks."""

import inspect
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar

from hiredis import ReplyError, pack_command
from tenacity import Retrying

from .._util.outcomes import Outcome, awaited, outcome_of, run_to_completion
from .._util.process import PerProcess
from .._util.threads import in_thread
from ..errors import MemFenceError, OutcomeUnknown, Unavailable
from . import failures
from .dialer import Node
from .failures import Resending, Retry
from .replicas import Replicas
from .requests import Abandoned, BatchMember, Call, Invoke, MakeRoom, Op, Overdue, Page, Pipeline, ServerFull, Sleep
from .topology import Topology
from .wire import Wire, pack

T = TypeVar("T")
_CONNECTIONS_PER_NODE = 32


class _Pool:
    """A node's connections. Callers past the limit wait for one, rather than fail."""

    def __init__(self, dial: Callable[[], Wire], closed: threading.Event) -> None:
        self._dial, self._closed = dial, closed
        self._idle: list[Wire] = []
        self._room = _CONNECTIONS_PER_NODE
        self._changed = threading.Condition(threading.Lock())
        self._waiting = 0

    def borrow(self) -> Wire:
        while True:
            try:
                wire = self._idle.pop()
            except IndexError:
                if self._make_room():
                    break
                continue
            if not wire.is_stale():
                return wire
            self.discard(wire)
        try:
            return self._dial()
        except BaseException:
            self.discard(None)
            raise

    def _make_room(self) -> bool:
        with self._changed:
            self._waiting += 1
            try:
                self._changed.wait_for(lambda: self._room or self._idle)
            finally:
                self._waiting -= 1
            if self._idle or not self._room:
                return False
            self._room -= 1
            return True

    def give_back(self, wire: Wire) -> None:
        self._idle.append(wire)
        if self._closed.is_set():  # while a background thread was using it
            self.close()
        elif self._waiting:
            with self._changed:
                self._changed.notify()

    def discard(self, wire: Wire | None) -> None:
        if wire:
            wire.close()
        with self._changed:
            self._room += 1
            self._changed.notify()

    def close(self) -> None:
        while True:
            try:
                self.discard(self._idle.pop())
            except IndexError:
                return


class Blocking:
    batch_wait: float | None = None  # how long a batch waits for a node, where a later batch will ask again

    def __init__(
        self, topology: Topology, replicas: Replicas | None, patience: float, background: Callable[[Any], None]
    ) -> None:
        self.topology, self._replicas, self._patience, self._background = (
            topology,
            replicas,
            patience,
            background,
        )
        self._pools, self._closed = PerProcess(dict[Node, _Pool]), PerProcess(threading.Event)

    def share_connections_of(self, other: "Blocking") -> None:
        self._pools, self._closed = other._pools, other._closed

    def run(self, op: Op[T]) -> T:
        try:
            request = next(op)
            while True:
                try:
                    reply = self.call(request) if type(request) is Call else self._serve(request)
                except BaseException as error:
                    request = op.throw(error)
                else:
                    request = op.send(reply)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    def iterate(self, op: Op[Page[T]] | None) -> Iterator[T]:
        while op:
            items, op = self.run(op)
            yield from items

    def _serve(self, request: Any) -> Any:
        if isinstance(request, Invoke):
            return _invoke(request)
        if isinstance(request, Sleep):
            return wait([request.unless], request.seconds) if request.unless else time.sleep(request.seconds)
        if isinstance(request, Pipeline):
            replies = self._batch(request.calls)
            return list(map(self._made_sure, request.calls, replies)) if request.insists else replies
        if isinstance(request, BatchMember):
            return self.run(request.send([request.member]))[0]
        return self._background(request)

    def _made_sure(self, call: Call, reply: Any) -> Any:
        """Sent again, a write gives the outcome that it had, and waits for the replicas."""
        if not call.writes or (
            isinstance(reply, MemFenceError) and not isinstance(reply, Unavailable | OutcomeUnknown)
        ):
            return reply
        node, replicas = self.topology.known(call.slot), self._replicas if call.confirm_key else None
        is_unconfirmed = replicas and (node is None or not replicas.has_none(node))
        return self.call(call) if is_unconfirmed or isinstance(reply, MemFenceError) else reply

    def call(self, call: Call) -> Any:
        started = time.time()
        try:
            return self._send(call)
        except Retry as first:
            resending = Resending(first, call, self._patience, self.topology.reached, started)
            if first.kind is ServerFull:
                self._background(MakeRoom(call.slot))

        def send_again() -> Any:
            resending.before_each()
            return self._send(call)

        try:
            return Retrying(**resending.options())(send_again)
        except (Retry, MemFenceError) as error:
            raise resending.final(error) from None

    def _pool(self, node: Node) -> _Pool:
        pools = self._pools()
        return pools.get(node) or pools.setdefault(node, _Pool(partial(self.topology.dial, node), self._closed()))

    def _send(self, call: Call) -> Any:
        topology = self.topology
        try:
            node = topology.find(call.slot)
            replicas, count, glance = self._replicas if call.confirm_key else None, 0, []
            if replicas:
                known = replicas.known(node)
                count = replicas.find(node, at_any_rate=call.at_any_rate) if known is None else known
                glance = replicas.glance(node)
            pool, more = (
                self._pool(node),
                [*glance, *(replicas.confirmation(node, call, count) if replicas and count else ())],
            )
            wire = pool.borrow()
            try:
                reply, others = _exchange(wire, call.command, more)
                if type(reply) is ReplyError and failures.lacks_script(reply):
                    reply, others = _exchange(wire, failures.with_source(call), more)
            except BaseException as error:
                pool.discard(wire)
                if isinstance(error, OSError):
                    wire.cohort.lost = True
                    raise failures.lost_connection(topology.dialer.describe(node), error, call) from None
                raise
            topology.reached = True
            if type(reply) is ReplyError:
                pool.discard(wire)  # a name may now lead to another server
                raise failures.meaning(reply, topology.dialer.describe(node), topology.sharded)
            pool.give_back(wire)
            if replicas and others:
                replicas.check(node, call, others[: len(glance)], others[len(glance) :], count)
            return reply
        except Retry as failure:
            if failure.reroute:
                topology.doubt(call.slot)
            raise

    def _batch(self, calls: list[Call]) -> list[Any]:
        """One write for each node, and the nodes side by side, so that a dead one delays no other's calls."""
        replies: list[Any] = [None] * len(calls)
        by_node: dict[Node, list[int]] = {}
        for index, call in enumerate(calls):
            try:
                by_node.setdefault(self.topology.find(call.slot), []).append(index)
            except (Retry, MemFenceError) as error:
                replies[index] = error.final() if isinstance(error, Retry) else error
        jobs = [partial(self._pipeline, node, [calls[index] for index in indexes]) for node, indexes in by_node.items()]
        if self.batch_wait:
            futures = [in_thread(job, or_here=True) for job in jobs]
            wait(futures, self.batch_wait)
            late = [OutcomeUnknown("Redis has not answered yet.")] * len(calls)
            answered = [future.result() if future.done() else late for future in futures]
        else:
            others = [in_thread(job, or_here=True) for job in jobs[1:]]
            answered = [job() for job in jobs[:1]] + [other.result() for other in others]
        for indexes, answers in zip(by_node.values(), answered, strict=True):
            for index, answer in zip(indexes, answers, strict=False):
                replies[index] = answer
        return replies

    def _pipeline(self, node: Node, calls: list[Call]) -> list[Any]:
        pool, where = self._pool(node), self.topology.dialer.describe(node)
        try:
            wire = pool.borrow()
            try:
                wire.send(pack([call.command for call in calls]))
                replies = [wire.receive() for _ in calls]
                if again := [index for index, reply in enumerate(replies) if failures.lacks_script(reply)]:
                    wire.send(pack([failures.with_source(calls[index]) for index in again]))
                    for index in again:
                        replies[index] = wire.receive()
            except BaseException as error:
                wire.cohort.lost |= isinstance(error, OSError)
                pool.discard(wire)
                raise
            pool.give_back(wire)
        except OSError as error:
            replies = [failures.lost_connection(where, error, call) for call in calls]
        except (Retry, MemFenceError) as error:
            replies = [error] * len(calls)
        for index, call in enumerate(calls):
            if isinstance(replies[index], ReplyError):
                replies[index] = failures.meaning(replies[index], where, self.topology.sharded)
            if isinstance(replies[index], Retry):
                if replies[index].reroute:
                    self.topology.doubt(call.slot)
                    pool.close()
                replies[index] = replies[index].final()
        return replies

    def close(self) -> None:
        self._closed().set()
        for pool in list(self._pools().values()):
            pool.close()


def _exchange(wire: Wire, command: tuple[Any, ...], more: list[tuple[Any, ...]]) -> tuple[Any, list[Any]]:
    wire.send(pack([command, *more]) if more else pack_command(command))
    return wire.receive(), [wire.receive(extra_time=1) for _ in more] if more else []


def _invoke(request: Invoke) -> Outcome:
    if request.timeout is None:
        outcome = outcome_of(request.function)
        if not inspect.isawaitable(outcome.value):
            return outcome
        return in_thread(partial(_finished, outcome), or_here=True).result()
    future = in_thread(lambda: _finished(outcome_of(request.function)), or_here=True)
    try:
        return future.result(min(request.timeout, threading.TIMEOUT_MAX))
    except BaseException as error:
        raise Abandoned(Overdue() if isinstance(error, TimeoutError) else error, future) from None


def _finished(outcome: Outcome) -> Outcome:
    if not inspect.isawaitable(outcome.value):
        return outcome
    finished = outcome_of(run_to_completion, awaited(outcome))  # it fails if the function cancels its own task
    return finished if finished.error is not None else finished.value
