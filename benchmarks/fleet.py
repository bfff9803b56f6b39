"""Is the queue fair, and what does a large fleet cost Redis?

    python -m benchmarks.fleet [--server BINARY]

Finds where a step starts behind a backlog, and counts the bytes that Redis is sent for a lone step. Exits with 1 if a
target is missed.
"""

import argparse
import asyncio
import contextlib
import sys
import time
from collections.abc import Sequence
from itertools import count
from typing import Any

from memfence_redis import App, AsyncMemFence, MemFenceError, Step, Worker
from memfence_redis._embedded.server import Server

LONE_STEPS, PAUSE, IDLE = 100, 0.02, 5
prefixes = map("fleet-{}".format, count())


def report(what: str, figure: str, met: bool) -> bool:
    print(f"{what}: {figure}{'' if met else '  MISSED'}", flush=True)
    return met


async def submit_all(fence: AsyncMemFence, jobs: Sequence[dict[str, Any]]) -> None:
    """Each job is the options of a submit, and also its input."""
    for first in range(0, len(jobs), 500):
        await asyncio.gather(*(fence.submit("job", job, **job) for job in jobs[first : first + 500]))


async def last_start(server: Server, backlog: list[dict[str, Any]], few: list[dict[str, Any]], late: bool) -> int:
    """How many steps start, once the few are queued, until they all have. If `late`, they come as a worker runs."""
    app, started, all_started = App(), list[bool](), asyncio.Event()

    @app.role("job")
    async def job(step: Step) -> None:
        started.append(step.input in few)
        if step.input in few and sum(started) == len(few):
            all_started.set()
        await asyncio.sleep(PAUSE)

    async with AsyncMemFence.from_url(server.url, prefix=next(prefixes)) as fence:
        await submit_all(fence, backlog + ([] if late else few))
        async with Worker(app, fence):
            if late:
                await asyncio.sleep(10 * PAUSE)
                await submit_all(fence, few)
            before = len(started) if late else 0
            await all_started.wait()
    return max(len(started) - started[::-1].index(True) - before, 0)


def counter(server: Server, name: str) -> int:
    return int(server.admin.info("stats")[name])


async def after_groups(server: Server, groups: int) -> tuple[float, int]:
    """An idle worker's commands a second, and the keys that are left, once so many groups have had a step each."""
    app, prefix = App(), next(prefixes)
    app.role("job", group_concurrency=1, group_rate=100)(echo)
    async with AsyncMemFence.from_url(server.url, prefix=prefix) as fence, Worker(app, fence, concurrency=64):
        await submit_all(fence, [{"group": f"tenant-{number}"} for number in range(groups)])
        while any(queue.queued or queue.running for queue in await fence.queues()):
            await asyncio.sleep(0.1)
        await asyncio.sleep(2)  # a rate is remembered for a second more
        before = counter(server, "total_commands_processed")
        await asyncio.sleep(IDLE)
        commands = (counter(server, "total_commands_processed") - before - 1) / IDLE
        await fence.sweep()  # as the worker would within half a minute
    return commands, len(server.admin.keys(f"{prefix}:*tenant-*") + server.admin.keys(f"{prefix}:*:lines"))


async def echo(step: Step) -> Any:
    return step.input


async def lone_step(server: Server, workers: int, roles: int) -> tuple[float, float]:
    """The bytes and the script calls for each, with all that the workers send while they idle between them."""
    app = App()
    for number in range(roles):
        app.role(f"role-{number}")(echo)
    async with contextlib.AsyncExitStack() as stack:
        fence = await stack.enter_async_context(AsyncMemFence.from_url(server.url, prefix=next(prefixes)))
        for _ in range(workers):
            await stack.enter_async_context(Worker(app, fence))
        await (await fence.submit("role-0")).result(30)
        server.admin.config_resetstat()
        for number in range(LONE_STEPS):
            ends = time.monotonic() + PAUSE
            await fence.submit("role-0", number)
            await asyncio.sleep(ends - time.monotonic())
        stats = server.admin.info("all")
    return stats["total_net_input_bytes"] / LONE_STEPS, stats["cmdstat_evalsha"]["calls"] / LONE_STEPS


async def measure(server: Server) -> bool:
    met = []
    for what, backlog, few, target in (
        ("a high step behind 1,000 low", [{"priority": "low"}] * 1000, [{"priority": "high"}], 40),
        ("five of one group behind 5,000 of another", [{"group": "large"}] * 5000, [{"group": "small"}] * 5, 300),
    ):
        places = [await last_start(server, backlog, few, late) for late in (False, True)]
        met.append(report(what, "start {}, or {} if the worker is already busy".format(*places), max(places) <= target))

    (none, _), (many, keys) = await after_groups(server, 0), await after_groups(server, 10_000)
    figure = f"{many:.1f} commands a second against {none:.1f} with none, and {keys} keys"
    met.append(report("10,000 idle groups", figure, many <= none + 4 and not keys))

    base, calls = await lone_step(server, 1, 2)
    report("a lone step, 1 worker, 2 roles", f"{base:,.0f} bytes, {calls:.1f} script calls", True)
    for workers, roles in (20, 2), (50, 2), (1, 200):
        sent, calls = await lone_step(server, workers, roles)
        figure = f"{sent / base:.2f}× the bytes, {calls:.1f} script calls"
        met.append(report(f"… {workers} workers, {roles} roles", figure, sent <= 4 * base))
    return all(met)


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--server", metavar="BINARY")
    try:
        with Server(parser.parse_args().server) as server:
            return 0 if asyncio.run(measure(server)) else 1
    except (MemFenceError, OSError) as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main())
