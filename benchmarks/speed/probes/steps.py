"""memfence's worker: busy, idle and crowded."""

import asyncio
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from unittest import mock

from memfence_redis import App, AsyncMemFence, Limits, Step, Worker

from .bench import CHAIN_LENGTH, CHAINS, CONCURRENCY, Bench, Chains, Figures, expect, payload

CROWD = 1000
_PAUSE = 0.005  # the worker goes back to waiting, and the processor to sleep


async def landed(fence: AsyncMemFence) -> None:
    """A handler's return proves nothing yet: this waits until Redis holds no unfinished step."""
    while True:
        queues = await fence.queues()
        expect(sum(queue.dead + queue.blocked for queue in queues), 0, "steps that failed")
        if not any(queue.queued or queue.running or queue.waiting for queue in queues):
            return
        await asyncio.sleep(0.001)


async def run_chains(
    bench: Bench, fence: AsyncMemFence, task_ids: Sequence[str], mark: Callable[[], None] = lambda: None
) -> Figures:
    """Queues a chain on each task, then times one worker until every step has landed. `mark` is called around that."""
    app, chains = App(), Chains(len(task_ids))

    @app.role("note", writes="notes")
    async def note(step: Step) -> None:
        position, body = step.input
        if chains.goes_on(position):
            step.send("note", [position + 1, body])
        step.write(body)
        chains.handled()

    async def revisions() -> int:
        return sum(head.mem_rev for head in await asyncio.gather(*(fence.head(task, "notes") for task in task_ids)))

    before = await revisions()
    await asyncio.gather(*(fence.submit("note", [1, payload(n)], task_id=task) for n, task in enumerate(task_ids)))
    server_seconds = bench.server_seconds()
    mark()
    async with Worker(app, fence, concurrency=CONCURRENCY):
        await asyncio.wait_for(chains.all_handled.wait(), 300 + chains.steps / 100)
        await landed(fence)
        rate, server_seconds = chains.rate(), bench.server_seconds() - server_seconds
        mark()
    expect(await revisions() - before, len(task_ids) * CHAIN_LENGTH, "revisions written")
    return {"rate": rate, "server_us": 1e6 * server_seconds / chains.steps}


async def chained(bench: Bench, limits: Limits | None = None) -> Figures:
    async with AsyncMemFence.from_url(bench.url, limits=limits or Limits()) as fence:
        return await run_chains(bench, fence, [f"task-{n}" for n in range(bench.sized(CHAINS))])


def all_through_the_queue() -> AbstractContextManager[object]:
    """As when each follow-up is for another worker."""
    return mock.patch("memfence_redis._worker.attempt._TIME_SLICE", 0)


async def queued(bench: Bench) -> Figures:
    """Without history, like the job queues that it is set against."""
    with all_through_the_queue():
        return await chained(bench, Limits(history_kept=0))


def note_taker() -> App:
    app = App()

    @app.role("note", writes="notes")
    async def note(step: Step) -> None:
        step.write(step.input)

    return app


async def latency(bench: Bench) -> Figures:
    app, starts = App(), asyncio.Queue[float]()
    waits, first_pings, pings = [], [], []

    def ping() -> float:
        sent = time.perf_counter()
        bench.redis.ping()
        return time.perf_counter() - sent

    @app.role("note", writes="notes")
    async def note(step: Step) -> None:
        starts.put_nowait(time.perf_counter())
        step.write(step.input)

    async with AsyncMemFence.from_url(bench.url) as fence, Worker(app, fence, concurrency=CONCURRENCY):
        for n in range(max(30, bench.sized(150))):
            await asyncio.sleep(_PAUSE)
            submitted = time.perf_counter()
            run = await fence.submit("note", payload(n))
            waits.append(await starts.get() - submitted)
            await run.result(30)
            await asyncio.sleep(_PAUSE)
            first_pings.append(ping())
            pings += [ping() for _ in range(10)]
    timed = {"start_us": waits, "ping_us": pings, "first_ping_us": first_pings}
    return {name: 1e6 * statistics.median(seconds) for name, seconds in timed.items()}


async def idle(bench: Bench) -> Figures:
    async with AsyncMemFence.from_url(bench.url) as fence, Worker(note_taker(), fence, concurrency=CONCURRENCY):
        await (await fence.submit("note", payload(0))).result(30)
        await asyncio.sleep(0.5)  # past its start-up
        before, started = bench.counter("total_commands_processed"), time.perf_counter()
        await asyncio.sleep(max(3, 10 * bench.scale))
        commands = bench.counter("total_commands_processed") - before - 1  # one was the INFO that asks
        return {"commands": commands / (time.perf_counter() - started)}


async def crowd(bench: Bench) -> Figures:
    app, everyone = App(), asyncio.Barrier(CROWD)

    @app.role("wait", writes="notes")
    async def wait(step: Step) -> None:
        await everyone.wait()
        await step.read("plan")  # all of them call Redis at the same moment
        step.write(step.input)

    before = bench.counter("total_connections_received")
    async with AsyncMemFence.from_url(bench.url) as fence, Worker(app, fence, concurrency=CROWD):
        runs = await asyncio.gather(*(fence.submit("wait", payload(n)) for n in range(CROWD)))
        states = [(await run.wait()).state for run in runs]
    expect(states.count("done"), CROWD, "runs done")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"connections": bench.counter("total_connections_received") - before, "peak_mb": peak / 1e6}
