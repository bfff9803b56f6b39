"""With retention on, does Redis memory stay flat while tasks keep passing through a worker?

    python -m benchmarks.retention [--tasks N] [--retention SECONDS | --keep] [--server BINARY]

Exits with 1 if it does not. --keep turns retention off, which shows what growth looks like.
"""

import argparse
import asyncio
import itertools
import statistics
import sys
import time

import uvloop

from benchmarks.speed.probes.bench import CONCURRENCY, payload
from benchmarks.speed.probes.steps import landed
from memfence_redis import App, AsyncMemFence, MemFenceError, Step, Worker
from memfence_redis._embedded.server import Server

SAMPLES = 20
# What is alive at one moment follows the task rate, which wobbles. Steady growth gives about twice this.
FLAT = 1.25


def sample(server: Server, moment: str, started: float) -> float:
    megabytes = float(server.admin.info("memory")["used_memory"]) / 1e6
    print(f"{moment:>12} {time.monotonic() - started:8.1f} {megabytes:9.2f} {server.admin.dbsize():9,}", flush=True)
    return megabytes


async def measure(
    server: Server, tasks: int, retention: float | None, archive: str | None = None, rate: float | None = None
) -> list[float]:
    """The server's memory at even intervals. Nothing but the worker removes expired tasks.

    They arrive as fast as it takes them, or at `rate` a second.
    """
    app, numbers, started = App(), iter(range(tasks)), time.monotonic()
    marks, samples = {tasks * part // SAMPLES for part in range(1, SAMPLES + 1)}, []
    room, handled = asyncio.Semaphore(2 * CONCURRENCY), itertools.count(1)

    @app.role("note", writes="notes")
    async def note(step: Step) -> None:
        step.write(step.input)
        room.release()
        if (count := next(handled)) in marks:
            samples.append(sample(server, f"{count:,}", started))

    async def keep_submitting() -> None:
        for n in numbers:
            if rate:
                await asyncio.sleep(started + n / rate - time.monotonic())
            await room.acquire()  # a backlog would be memory too
            await fence.submit("note", payload(n))

    async with (
        AsyncMemFence.from_url(server.url, retention=retention, archive=archive) as fence,
        Worker(app, fence, concurrency=CONCURRENCY),
    ):
        print(f"{'tasks':>12} {'seconds':>8} {'Redis MB':>9} {'keys':>9}")
        sample(server, "0", started)
        await asyncio.gather(*(keep_submitting() for _ in range(CONCURRENCY)))
        await landed(fence)
        if retention:
            await asyncio.sleep(retention + 3)
            while archive and time.monotonic() < started + tasks / 10 and await anext(fence.tasks(), None):
                await asyncio.sleep(0.5)
            sample(server, "at rest", started)
            print(f"Tasks left: {sum([1 async for _ in fence.tasks()]):,}. Receipts of calls expire after 5 minutes.")
    return samples


def growth(samples: list[float]) -> float:
    return statistics.median(samples[-(SAMPLES // 3) :]) / max(samples[: SAMPLES // 3])


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=100_000, metavar="N")
    parser.add_argument("--retention", type=float, default=1, metavar="SECONDS")
    parser.add_argument("--keep", action="store_true")
    parser.add_argument("--server", metavar="BINARY")
    options = parser.parse_args()
    if options.tasks < 2000:
        parser.error("--tasks must be at least 2000, or growth is lost in the server's own memory")
    try:
        with Server(options.server) as server:
            samples = uvloop.run(measure(server, options.tasks, None if options.keep else options.retention))
    except (MemFenceError, OSError) as error:
        return str(error)
    flat = growth(samples) <= FLAT
    print(
        f"{'Flat' if flat else 'Not flat'}: the last third's median is {growth(samples):.2f}× "
        f"the first third's peak (target ≤ {FLAT}×)."
    )
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
