"""One client process. It follows the lines that the parent adds to its file of orders."""

import asyncio
import contextlib
import gc
import json
import logging
from collections.abc import Callable
from pathlib import Path

import structlog

from .._redis import targets
from ..aio import AsyncMemFence
from ..app import App
from ..errors import OutcomeUnknown, Unavailable
from ..worker import Worker
from . import archives, pipeline, ticks
from .journal import Journal
from .plan import KNOWN_SCENARIOS, STEP_SCENARIOS, Plan
from .relays import Relays
from .scenarios import Actor

_POLL = 0.02
_DROP_WITHIN = 0.2
_SILENCE_NOTICED_AFTER = 1.0  # or this process would do little but wait for its connections to time out


class Child:
    def __init__(self, plan: Plan, folder: Path, journal: Journal, relays: Relays | None) -> None:
        assert plan.url
        self._plan, self._journal, self._relays = plan, journal, relays
        topology = relays.topology if relays else targets.from_url(plan.url)
        self._fence = AsyncMemFence(topology, prefix=plan.prefix, replicas=plan.replicas)
        self._archiving = (
            AsyncMemFence(topology, **archives.settings(plan, folder)) if archives.NAME in plan.phases else None
        )
        self._scenario: str | None = None
        self._stopping, self._idle = asyncio.Event(), asyncio.Event()

    async def run(self, name: str, orders: Path) -> None:
        async with self._fence, asyncio.TaskGroup() as tasks:
            if set(STEP_SCENARIOS) & set(self._plan.phases):
                app = pipeline.build(self._journal, self._plan.payload)
                ticks.declare(app)
                tasks.create_task(self._work(app, self._fence))
            if self._archiving:
                tasks.create_task(self._work(archives.app, self._archiving))
            actors = [
                tasks.create_task(
                    self._act(Actor(self._fence, self._plan, self._journal, f"{name}.{number}", self._archiving))
                )
                for number in range(self._plan.concurrency)
            ]
            with orders.open() as lines:
                orders.with_suffix(".ready").touch()
                while (order := lines.readline().strip()) != "stop":
                    if order in KNOWN_SCENARIOS:
                        self._scenario = order
                    elif order:
                        tasks.create_task(self._disturb(order))
                    else:
                        await asyncio.sleep(_POLL)
            self._stopping.set()
            await asyncio.wait(actors)
            self._idle.set()

    async def _act(self, actor: Actor) -> None:
        while not self._stopping.is_set():
            await (actor.play(self._scenario) if self._scenario else asyncio.sleep(_POLL))

    async def _work(self, app: App, fence: AsyncMemFence) -> None:
        plan = self._plan
        while not self._idle.is_set():
            with contextlib.suppress(Unavailable, OutcomeUnknown):  # it was started in the middle of an outage
                async with Worker(app, fence, concurrency=4 * plan.concurrency, lease=plan.lease):
                    await self._idle.wait()

    async def _disturb(self, fault: str) -> None:
        """A fault counts only if it hit something."""
        assert self._relays
        hit: Callable[[], bool] = self._relays.silence if fault == "silence" else self._relays.cut_connections
        if fault == "drop":
            hit = self._relays.drop_reply()
            await asyncio.sleep(_DROP_WITHIN)
        if hit():
            self._journal.note("fault", fault)


def prepare(folder: Path) -> Plan:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    return Plan(**json.loads((folder / "plan.json").read_bytes()))


def main(folder: Path, name: str, relayed: bool) -> None:
    gc.set_threshold(10_000)  # as `memfence worker` does
    plan = prepare(folder)
    assert plan.url
    timeout = _SILENCE_NOTICED_AFTER if "silence" in (plan.faults or ()) else None
    relays = Relays(plan.url, timeout) if relayed else None
    with Journal(folder, name) as journal:
        child = Child(plan, folder, journal, relays)
        with asyncio.Runner(loop_factory=None if relayed else _worker_loop) as runner:  # so that both loops are tested
            runner.run(child.run(name, folder / f"{name}.orders"))


def _worker_loop() -> asyncio.AbstractEventLoop:
    """The one that `memfence worker` runs on."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
