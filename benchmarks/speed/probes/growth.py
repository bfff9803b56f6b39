"""A small store and a large one, on a server each, measured in turns so that noise hits both alike."""

import asyncio
import random
import statistics
import tracemalloc
from collections import defaultdict
from collections.abc import Callable

from memfence_redis import AsyncMemFence, MemFence, Worker
from memfence_redis._embedded.server import Server

from .bench import CONCURRENCY, Bench, Figures, expect, payload
from .steps import landed, note_taker, run_chains
from .writes import appender

SMALL, LARGE = 1000, 100_000
_LONG = "long-history"


async def _fill(url: str, size: int) -> None:
    """Leaves `size` finished tasks, and one more whose history has `size` revisions."""
    async with AsyncMemFence.from_url(url) as fence, Worker(note_taker(), fence, concurrency=CONCURRENCY):
        for first in range(0, size, SMALL):
            numbers = range(first, min(size, first + SMALL))
            await asyncio.gather(*(fence.submit("note", payload(n), task_id=f"task-{n}") for n in numbers))
            await landed(fence)
    with MemFence.from_url(url) as blocking:
        append = appender(blocking, _LONG)
        for n in range(size):
            append(n)


def _peak_kb(walk: Callable[[], object], wanted: object) -> float:
    tracemalloc.start()
    try:
        expect(walk(), wanted, "the walk's result")
        return tracemalloc.get_traced_memory()[1] / 1000
    finally:
        tracemalloc.stop()


def _walks(url: str, size: int) -> Figures:
    with MemFence.from_url(url) as fence:
        fence.verify("task-0")  # connects, and loads what is loaded on first use
        return {
            "history_kb": _peak_kb(lambda: sum(1 for _ in fence.history(_LONG, "notes")), size),
            "verify_kb": _peak_kb(lambda: fence.verify(_LONG).ok, True),
        }


async def _costs(bench: Bench, size: int) -> Figures:
    """Adds no task and prunes what it appends, so that the small store stays small."""
    with MemFence.from_url(bench.url) as blocking:
        commits = bench.repeat(appender(blocking, _LONG), 400)
        blocking.prune(_LONG, "notes", keep=size)
    async with AsyncMemFence.from_url(bench.url) as fence:
        steps = await run_chains(bench, fence, [f"task-{n}" for n in random.sample(range(size), 200)])
    return {"commit_us": 1e6 / commits["rate"], "step_us": 1e6 / steps["rate"]}


async def growth(bench: Bench) -> Figures:
    large = max(2 * SMALL, bench.sized(LARGE) // (1 if bench.scale >= 1 else 4))
    samples = defaultdict(list)

    def record(store: str, figures: Figures) -> None:
        for name, value in figures.items():
            samples[f"{store}_{name}"].append(value)

    with Server(bench.binary) as second:
        stores = [("small", Bench(second.url, bench.binary, bench.scale), SMALL), ("large", bench, large)]
        for store, its_bench, size in stores:
            await _fill(its_bench.url, size)
            record(store, {"size": size, **_walks(its_bench.url, size)})
        for _ in range(max(2, bench.sized(9))):
            stores.reverse()
            for store, its_bench, size in stores:
                record(store, await _costs(its_bench, size))
    with MemFence.from_url(bench.url) as fence:
        fence.delete(_LONG)  # so that the slow log sees this too
    return {name: statistics.median(values) for name, values in samples.items()}
