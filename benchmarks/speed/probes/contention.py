"""Several processes that write one head as fast as they can."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

from .bench import Bench, Figures, expect

PROCESSES = 8
Connect = Callable[[str], Callable[[], object]]

_start_line: Barrier


def _keep(barrier: Barrier) -> None:
    global _start_line  # a barrier reaches a pool's process only through its initializer
    _start_line = barrier


def _contend(connect: Connect, url: str, seconds: float) -> tuple[int, float, float]:
    """How many updates this process made, the longest of them, and how long it ran."""
    update = connect(url)
    update()
    _start_line.wait(60)
    started = now = time.perf_counter()
    count, longest = 0, 0.0
    while now - started < seconds:
        update()
        before, now = now, time.perf_counter()
        count, longest = count + 1, max(longest, now - before)
    return count, longest, now - started


def contend(bench: Bench, connect: Connect, stored_count: Callable[[], int]) -> Figures:
    """All run for the same time, not the same count, so that a starved writer cannot catch up at the end."""
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(PROCESSES, context, _keep, (context.Barrier(PROCESSES),)) as pool:
        writers = [pool.submit(_contend, connect, bench.url, max(0.5, 2 * bench.scale)) for _ in range(PROCESSES)]
        counts, longest, seconds = zip(*(writer.result() for writer in writers), strict=True)
    expect(stored_count(), sum(counts) + PROCESSES, "updates stored")
    return {
        "rate": sum(counts) / max(seconds),
        "longest_ms": 1000 * max(longest),
        "least_share": min(counts) * PROCESSES / sum(counts),
    }
