"""A worker's life: it starts its loops, and drains when it is stopped."""

import asyncio
import contextlib
import contextvars
import logging
import os
import secrets
import socket
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Self

from ._base import Client, engine_of
from ._engine import Engine
from ._redis.background import SWEEP_SECONDS
from ._replay.claim import HandedBack
from ._store import queues
from ._store.keys import Layout
from ._util import checks, log
from ._util.outcomes import run_to_completion
from ._util.process import PerProcess
from ._util.threads import in_thread
from ._worker import offers, scheduler
from ._worker.attempt import Attempt
from ._worker.context import Context
from ._worker.heartbeat import Heartbeat
from ._worker.intake import Intake
from ._worker.notices import Notices
from ._worker.slots import Slots
from ._worker.watch import Watch
from .app import App
from .errors import InvalidInput

_CANCEL_GRACE = 0.5


class Worker:
    """Runs an App's steps: `await worker.run()`, or in the background of a `with` or `async with` block."""

    def __init__(
        self,
        app: App,
        fence: Client,
        *,
        roles: Iterable[str] | None = None,
        concurrency: int = 16,
        lease: float = 30,
        drain: float = 25,
    ) -> None:
        """Takes either client.

        roles: the ones to serve. By default, all.
        concurrency: how many steps it runs at once.
        lease: seconds until a dead worker's steps are taken over. Too short, and a pause looks like a death.
        drain: seconds that running steps get to finish when it stops. Keep it below your platform's kill delay.
        """
        if not isinstance(app, App) or not isinstance(fence, Client):
            raise InvalidInput("A worker needs an App and a client.", "Write Worker(app, fence).")
        names = tuple(app._roles) if roles is None else checks.names(roles, "roles")
        if unknown := [name for name in names if name not in app._roles]:
            raise InvalidInput(f"The app has no role {unknown[0]!r}.", f"It has: {', '.join(app._roles)}.")
        if not (names or app._on_attention):
            raise InvalidInput("The worker has no roles to serve.", "Register handlers with @app.role.")
        served = {name: app._roles[name].checked() for name in names}
        lease_ms, self._drain = checks.milliseconds(lease, "lease"), checks.seconds(drain, "drain", zero=True)
        slots = Slots(checks.count(concurrency, "concurrency"))
        self._name_here = PerProcess(lambda: f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}")
        self.name = self._name_here()
        theirs = engine_of(fence)
        self._schedules = tuple(app._schedules.values())
        for schedule in self._schedules:
            schedule.check(theirs.store)
        # A finished step is worth re-sending for as long as its lease might still be live.
        self._engine = Engine(theirs.store, theirs.topology, theirs.replicas, max(theirs.patience, lease))
        self._engine.background.sweep_every = min(SWEEP_SECONDS, lease / 2)
        self._context = Context(self.name, self._engine, served, app._hooks, lease_ms, slots)
        self._stopping, self._leaving = self._context.stopping, self._context.leaving
        self._namespaces = {name: role.rules.writes for name, role in app._roles.items()}
        self._lifespan, self._on_attention = app._lifespan, app._on_attention
        self._heartbeat = Heartbeat(self._context)
        self._watches: list[Watch] = []
        self._loops: list[asyncio.Task[None]] = []
        self._attempts: set[Attempt] = set()
        self._was_told_to_stop = False
        self._started: Future[None] = Future()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def trouble(self) -> str | None:
        """Why the worker is not consuming, or None while it is healthy. Any thread may ask."""
        if self._stopping.is_set():
            return "stopping"
        return self._heartbeat.trouble or next((each.trouble for each in self._watches if each.trouble), None)

    def stop(self) -> None:
        """Takes no more steps and lets the running ones drain. Called again, hands them back at once."""
        self._was_told_to_stop = True
        if self._loop is None:
            return self._stop()
        with contextlib.suppress(RuntimeError):  # it has already ended
            self._loop.call_soon_threadsafe(self._stop)
        return None

    def _stop(self) -> None:
        (self._leaving if self._stopping.is_set() else self._stopping).set()

    async def run(self) -> None:
        """Works until stop() is called. It raises if it cannot reach Redis at first, and outlives any later outage."""
        if self._loop:
            raise InvalidInput("This worker has already been run.", "Make a new one.")
        self._loop = asyncio.get_running_loop()
        self.name = self._context.name = self._name_here()  # it may have been made before a fork
        async with contextlib.AsyncExitStack() as resources:
            await self._work(resources)

    async def _open(self, resources: contextlib.AsyncExitStack) -> None:
        """Enters the app's lifespan. Steps see the context variables that it sets."""
        try:
            manager = self._lifespan() if self._lifespan else contextlib.nullcontext()
            if isinstance(manager, contextlib.AbstractAsyncContextManager):
                self._context.resources = await resources.enter_async_context(manager)
            elif isinstance(manager, contextlib.AbstractContextManager):
                self._context.resources = resources.enter_context(manager)
            else:
                getattr(manager, "close", list)()  # a coroutine, or Python would warn that it was never awaited
                raise InvalidInput(
                    "The lifespan gave no context manager.", "Put @contextlib.asynccontextmanager on it."
                )
        except Exception as error:
            log.emit(logging.ERROR, "lifespan_failed", worker=self.name, error=type(error).__name__)
            error.add_note("The app's lifespan failed, so the worker has taken no steps.")
            raise
        self._context.variables = contextvars.copy_context()

    async def _open_unless_stopped(self, resources: contextlib.AsyncExitStack) -> bool:
        """A lifespan may wait for ever for what it opens. It is entered in this task, which will also leave it."""

        async def cut_short() -> None:
            await self._stopping.wait()
            opening.reschedule(0)

        try:
            async with asyncio.timeout(None) as opening:
                watching = asyncio.create_task(cut_short())
                try:
                    await self._open(resources)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not opening.expired():
                raise
        return not opening.expired()

    async def _work(self, resources: contextlib.AsyncExitStack) -> None:
        engine, heartbeat = self._engine, None
        try:
            engine.background.start()
            layout = await engine.aio.run(engine.store.adopt(create=True))
            engine.store.require_secret()
            if not await self._open_unless_stopped(resources):
                self._started.set_result(None)
                return
            await engine.aio.run(queues.declare_namespaces(engine.store, self._namespaces))
            await self._heartbeat.beat()
            await self._watch(layout)
            heartbeat = asyncio.create_task(self._heartbeat.run(self._mend_intake))
            engine.background.sweep_within(0)
            await scheduler.start(self._context, self._schedules, layout)
            if self._on_attention:
                self._context.spawn(Notices(self._context, self._on_attention, self._attempts).run())
            log.emit(logging.INFO, "worker_started", worker=self.name, roles=list(self._context.roles))
            self._started.set_result(None)
            await self._stopping.wait()
            self._context.may_need_attention.set()
            await self._stop_watching()
            if self._attempts:
                log.emit(logging.INFO, "worker_draining", worker=self.name, steps=len(self._attempts))
            await self._wait_for_tasks(self._drain, self._leaving)
        except BaseException as error:
            if not self._started.done():
                self._started.set_exception(error)
            raise
        finally:
            if heartbeat:
                heartbeat.cancel()
            await self._leave()

    async def _watch(self, layout: Layout) -> None:
        self._layout, engine = layout, self._engine
        shards = await engine.aio.run(offers.waiting_groups(layout.partitions, engine.topology.sharded))
        if self._stopping.is_set():
            return
        intake = Intake(self._context, self._attempts, shards)
        self._watches = intake.watches
        self._loops = [*map(asyncio.create_task, (intake.run(), *(watch.run() for watch in intake.watches)))]
        for watch in intake.watches:
            await watch.tried.wait()

    async def _stop_watching(self) -> None:
        for task in self._loops:
            task.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)

    async def _mend_intake(self) -> None:
        """Starts it again if one of its loops has ended, or if the store was made anew with other partitions."""
        layout, crashed = self._engine.store.layout or self._layout, any(task.done() for task in self._loops)
        if (crashed or layout is not self._layout) and not self._stopping.is_set():
            log.emit(logging.WARNING, "intake_restarted", partitions=len(layout.partitions))
            await self._stop_watching()
            await self._watch(layout)

    async def _wait_for_tasks(self, seconds: float, unless: asyncio.Event) -> None:
        give_up, interrupted = time.monotonic() + seconds, asyncio.create_task(unless.wait())
        try:
            while self._context.tasks and not interrupted.done() and (left := give_up - time.monotonic()) > 0:
                await asyncio.wait(
                    {*self._context.tasks, interrupted}, timeout=left, return_when=asyncio.FIRST_COMPLETED
                )
        finally:
            interrupted.cancel()

    async def _leave(self) -> None:
        self._stopping.set()
        self._leaving.set()
        try:
            await self._stop_watching()
            for attempt in self._attempts:
                attempt.interrupt(HandedBack())
            await self._wait_for_tasks(_CANCEL_GRACE, asyncio.Event())
            await asyncio.gather(*(attempt.hand_back() for attempt in list(self._attempts)), return_exceptions=True)
            for task in self._context.tasks:
                task.cancel()
            if self._lifespan:  # a tool that was left to finish may need the resources to wind up
                await self._wait_for_tasks(_CANCEL_GRACE, asyncio.Event())
            if self._heartbeat.last:
                await self._heartbeat.sign_off()
                log.emit(logging.INFO, "worker_stopped", worker=self.name)
        finally:
            await self._engine.aclose()

    async def __aenter__(self) -> Self:
        self._running = asyncio.create_task(self.run())
        try:
            await asyncio.shield(asyncio.wrap_future(self._started))
        except BaseException:
            self._running.cancel()
            await asyncio.gather(self._running, return_exceptions=True)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stopping.set()
        await self._running

    def __enter__(self) -> Self:
        self._thread = in_thread(lambda: run_to_completion(self.run()))
        self._started.result()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.name != self._name_here():  # a forked child is leaving its parent's `with` block
            return
        if not self._was_told_to_stop:
            self.stop()
        self._thread.result()
