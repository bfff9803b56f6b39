"""The asyncio driver: one connection for each node, however many callers."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from hiredis import ReplyError
from tenacity import AsyncRetrying

from .._util.callables import is_async
from .._util.outcomes import Outcome, awaited, outcome_of
from .._util.process import PerProcess
from .._util.threads import NoThread, in_thread, running_loop
from ..errors import MemFenceError, OutcomeUnknown, Unavailable
from . import failures
from .batching import Batcher
from .dialer import Node
from .failures import LoginRefused, Resending, Retry
from .link import Link, link_for
from .replicas import Replicas
from .requests import Abandoned, BatchMember, Call, Invoke, MakeRoom, Op, Overdue, Page, Pipeline, ServerFull, Sleep
from .topology import Topology

T = TypeVar("T")
_Route = tuple[asyncio.AbstractEventLoop, Node]


@dataclass
class _Links:
    open: dict[_Route, Link] = field(default_factory=dict)
    retiring: set[Link] = field(default_factory=set)
    dialing: dict[_Route, asyncio.Future[Link]] = field(default_factory=dict)


class Async:
    def __init__(
        self,
        topology: Topology,
        replicas: Replicas | None,
        patience: float,
        background: Callable[[Any], None],
        blocks_for: float = 0,
    ) -> None:
        self.topology, self._replicas, self._patience, self._background = (
            topology,
            replicas,
            patience,
            background,
        )
        self._extra_time = blocks_for + bool(replicas and replicas.fixed != 0)
        self._links = PerProcess(_Links)
        self._batcher = Batcher(self.run)

    async def run(self, op: Op[T]) -> T:
        try:
            request = next(op)
            while True:
                try:
                    reply = await (self.call(request) if type(request) is Call else self._serve(request))
                except GeneratorExit:
                    raise
                except BaseException as error:
                    request = op.throw(error)
                else:
                    request = op.send(reply)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]

    async def iterate(self, op: Op[Page[T]] | None) -> AsyncIterator[T]:
        while op:
            items, op = await self.run(op)
            for item in items:
                yield item

    async def _serve(self, request: Any) -> Any:
        if isinstance(request, BatchMember):
            return await self._batcher.join(request)
        if isinstance(request, Invoke):
            return await _invoke(request)
        if isinstance(request, Sleep):
            if request.unless:
                return await _sleep_unless(request.unless, request.seconds)
            return await asyncio.sleep(request.seconds)
        if isinstance(request, Pipeline) and request.insists:
            return await self._all_surely(request.calls)
        if isinstance(request, Pipeline):
            return await asyncio.gather(*map(self._once, request.calls))
        return self._background(request)

    async def _all_surely(self, calls: list[Call]) -> list[Any]:
        """It raises only once all have ended, or a write could land after what its caller does next."""
        replies = await asyncio.gather(*(self._surely(call) if call.writes else self._once(call) for call in calls))
        for call, reply in zip(calls, replies, strict=True):
            if call.writes and isinstance(reply, Unavailable | OutcomeUnknown):
                raise reply
        return replies

    async def _surely(self, call: Call) -> Any:
        try:
            return await self.call(call)
        except MemFenceError as error:
            return error

    async def _once(self, call: Call) -> Any:
        try:
            return await self._send(call)
        except (Retry, MemFenceError) as error:
            return error.final() if isinstance(error, Retry) else error

    async def call(self, call: Call) -> Any:
        started = time.time()
        try:
            return await self._send(call)
        except Retry as first:
            resending = Resending(first, call, self._patience, self.topology.reached, started)
            if first.kind is ServerFull:
                self._background(MakeRoom(call.slot))

        async def send_again() -> Any:
            resending.before_each()
            return await self._send(call)

        try:
            return await AsyncRetrying(**resending.options())(send_again)
        except (Retry, MemFenceError) as error:
            raise resending.final(error) from None

    async def _send(self, call: Call) -> Any:
        topology, command, confirmed, glanced = self.topology, call.command, list[Any](), list[Any]()
        try:
            node = topology.known(call.slot)
            if node is None:
                node = await asyncio.wrap_future(in_thread(partial(topology.find, call.slot), or_here=True))
            replicas = self._replicas if call.confirm_key else None
            if (count := replicas.known(node) if replicas else 0) is None:
                assert replicas
                finding = partial(replicas.find, node, at_any_rate=call.at_any_rate)
                count = await asyncio.wrap_future(in_thread(finding, or_here=True))
            route = asyncio.get_running_loop(), node
            link = self._links().open.get(route)
            if link is None or link.closed or link.cohort.lost:
                link = await self._connect(route)
            try:
                glancing = [link.send(each) for each in replicas.glance(node)] if replicas else ()
                while True:
                    if replicas and count:
                        reply, *confirmed = await link.send_confirmed(command, replicas.confirmation(node, call, count))
                    else:
                        reply = await link.send(command)
                    if type(reply) is not ReplyError or not failures.lacks_script(reply):
                        break
                    if call.source not in link.loading:  # or else this goes again behind the call that loads it
                        command = failures.with_source(call)
                        link.loading.add(call.source)
                if glancing:
                    glanced = [await each for each in glancing]
            except OSError as error:
                link.cohort.lost = True
                raise failures.lost_connection(topology.dialer.describe(node), error, call) from None
            finally:
                if command is not call.command:
                    link.loading.discard(call.source)
            topology.reached = True
            if type(reply) is ReplyError:
                failure = failures.meaning(reply, topology.dialer.describe(node), topology.sharded)
                moved = isinstance(failure, Retry) and failure.reroute and not topology.sharded
                if moved or isinstance(failure, LoginRefused):  # the name may lead elsewhere now, or the token expired
                    self._retire(route, link)
                raise failure
            if replicas and (confirmed or glanced):
                replicas.check(node, call, glanced, confirmed, count)
            return reply
        except Retry as failure:
            if failure.reroute:
                topology.doubt(call.slot)
            raise

    def _retire(self, route: _Route, link: Link) -> None:
        """The link takes no more calls, and closes once those on it have their replies."""
        links = self._links()
        if links.open.get(route) is link and not link.closed:
            links.retiring.add(links.open.pop(route))
            last = link.send(("PING",))
            last.add_done_callback(lambda _: link.close())
            last.add_done_callback(lambda _: links.retiring.discard(link))

    async def _connect(self, route: _Route) -> Link:
        links = self._links()
        if route not in links.dialing:
            if suspect := links.open.get(route):
                self._retire(route, suspect)
            dialing = links.dialing[route] = asyncio.ensure_future(self._dial(route, links.open))
            dialing.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(links.dialing[route])

    async def _dial(self, route: _Route, links: dict[_Route, Link]) -> Link:
        try:
            for old in [old for old in list(links) if old[0].is_closed()]:
                if stale := links.pop(old, None):
                    stale.close()
            dialing = in_thread(partial(self.topology.dial, route[1]), or_here=True)
            try:
                wire = await asyncio.wrap_future(dialing)
                link = links[route] = link_for(wire, self._extra_time)
            except asyncio.CancelledError:
                dialing.add_done_callback(lambda done: None if done.exception() else done.result().close())
                raise
            except NoThread as error:
                wire.close()
                raise Retry(error.args[0], reroute=False, tip=error.tip) from None
            if links is not self._links().open:  # closed meanwhile
                link.close()
            return link
        finally:
            self._links().dialing.pop(route, None)

    def close(self) -> None:
        self._batcher.close()
        own = self._links()
        links, own.open = own.open, {}
        for (loop, _), dialing in list(own.dialing.items()):
            if not loop.is_closed():
                loop.call_soon_threadsafe(dialing.cancel)
        for link in [*links.values(), *own.retiring]:
            if link.loop.is_running() and link.loop is not running_loop():
                link.loop.call_soon_threadsafe(link.close)
            else:
                link.close()


async def _sleep_unless(done: Future[Any], seconds: float) -> None:
    """A reader does this for each page of events, and asyncio.wait() would cost as much as the read."""
    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(woken.set)

    timer = loop.call_later(seconds, woken.set)
    done.add_done_callback(wake)
    try:
        await woken.wait()
    finally:
        timer.cancel()


async def _invoke(request: Invoke) -> Outcome:
    function = request.function
    if request.inline:
        return await awaited(outcome_of(function))
    future = None if is_async(function) else in_thread(partial(outcome_of, function), or_here=True)
    try:
        async with asyncio.timeout(request.timeout):
            outcome = outcome_of(function) if future is None else await asyncio.wrap_future(future)
            future = None
            return await awaited(outcome)
    except (TimeoutError, asyncio.CancelledError) as error:
        cause = Overdue() if isinstance(error, TimeoutError) else error
        raise (Abandoned(cause, future) if future else cause) from None
