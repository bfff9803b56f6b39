"""What do history, the archive and encryption cost?

    python -m benchmarks.history [--only NAME...] [--rounds N] [--scale X] [--rate N] [--server BINARY]

Exits with 1 if a target is missed. `step`, `commit` and the longest script are timed, and need an idle machine.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import uvloop

from benchmarks import retention
from benchmarks.speed.probes.bench import CONCURRENCY, Bench, Payload, expect, payload
from benchmarks.speed.probes.steps import all_through_the_queue, landed, run_chains
from benchmarks.speed.probes.writes import appender
from memfence_redis import App, AsyncMemFence, Limits, MemFence, MemFenceError, Step, Worker, tool
from memfence_redis._embedded.server import Server

WITHOUT = Limits(history_kept=0)
SLOWLOG_FLOOR_US = 500


class Row(NamedTuple):
    measure: str
    found: str
    target: str
    is_met: bool


def emptied(server: Server, scale: float) -> Bench:
    server.admin.flushall()
    return Bench(server.url, "", scale)


def slowdown(measure: str, rate: Callable[[bool], float], rounds: int, most: int) -> Row:
    """`rate` is told whether to use the feature. Every other round is in reverse order."""
    rates = [{on: rate(on) for on in ((False, True) if n % 2 else (True, False))} for n in range(rounds)]
    percents = [100 * (each[False] / each[True] - 1) for each in rates]
    median, (on, off) = statistics.median(percents), (statistics.median(r[on] for r in rates) for on in (True, False))
    found = f"{median:.0f}% slower ({min(percents):.0f} to {max(percents):.0f}); {on:,.0f}/s against {off:,.0f}/s"
    return Row(measure, found, f"≤ {most}%", median <= most)


def step(server: Server, options: argparse.Namespace) -> Iterator[Row]:
    async def rate(keeps: bool) -> float:
        bench = emptied(server, options.scale)
        async with AsyncMemFence.from_url(bench.url, limits=None if keeps else WITHOUT) as fence:
            return (await run_chains(bench, fence, [f"task-{n}" for n in range(bench.sized(1000))]))["rate"]

    with all_through_the_queue():
        yield slowdown("a queued step with history", lambda keeps: uvloop.run(rate(keeps)), options.rounds, 15)


def commit(server: Server, options: argparse.Namespace) -> Iterator[Row]:
    def rate(encrypt: bool) -> float:
        bench = emptied(server, options.scale)
        with MemFence.from_url(bench.url, secret="benchmark", encrypt=encrypt) as fence:
            return bench.repeat(appender(fence, "task"), bench.sized(3000))["rate"]

    yield slowdown("a 1 KB commit, encrypted, against sealed", rate, options.rounds, 25)


async def run_turns(server: Server, limits: Limits | None, runs: int, pairs: int) -> float:
    """Runs of one step, which makes so many `pairs` of a memo and an effect. Returns Redis's bytes for each run.

    If the history is brief, that is once it has gone. Each input, memo and effect's arguments is 1 KB.
    """
    app = App()

    @tool
    async def send(order: Payload) -> None:
        pass

    @app.role("turn", writes="notes")
    async def turn(step: Step) -> None:
        for n in range(pairs):
            await step.effect(send, {"order": await step.memo(f"reply-{n}", lambda n=n: payload(n))})  # type: ignore[misc]
        step.write(step.input)

    server.admin.flushall()
    async with AsyncMemFence.from_url(server.url, limits=limits) as fence:
        async with Worker(app, fence, concurrency=CONCURRENCY):
            started = [await fence.submit("turn", payload(n), task_id=f"task-{n}") for n in range(runs)]
            await landed(fence)
            if limits:
                await asyncio.sleep(limits.history_kept)
        await fence.sweep()
        calls = [len(step.calls) async for step in started[-1].history()]
        expect(calls, [] if limits else [2 * pairs], "calls in the last run's history")
    sizes = server.admin.pipeline(transaction=False)
    for key in server.admin.scan_iter(count=1000):
        if not key.endswith((":receipts", ":changes")):  # these follow the traffic of the last few minutes
            sizes.memory_usage(key, samples=0)
    return float(sum(sizes.execute()) / runs)


def memory(server: Server, options: argparse.Namespace) -> Iterator[Row]:
    runs, size = max(1, round(500 * options.scale)), len(orjson.dumps(payload(0)))
    for pairs in 0, 1, 10:
        on, off = (uvloop.run(run_turns(server, limits, runs, pairs)) for limits in (None, WITHOUT))
        allowed = 1.3 * size * (1 + 2 * pairs) + 300 * 2 * pairs
        measure = f"memory of the history of a step with {2 * pairs} calls"
        yield Row(measure, f"{on - off:,.0f} bytes", f"≤ {allowed:,.0f} bytes", on - off <= allowed)


def expiry(server: Server, options: argparse.Namespace) -> Iterator[Row]:
    longest = 0
    server.admin.config_set("slowlog-log-slower-than", SLOWLOG_FLOOR_US, "slowlog-max-len", 10_000)
    for runs, pairs in (max(1, round(500 * options.scale)), 10), (2, max(1, round(2500 * options.scale))):
        off = uvloop.run(run_turns(server, WITHOUT, runs, pairs))
        server.admin.slowlog_reset()
        after = uvloop.run(run_turns(server, Limits(history_kept=2), runs, pairs))
        slow: list[dict[str, Any]] = server.admin.slowlog_get(-1)
        longest = max([longest, *(each["duration"] for each in slow if each["command"].startswith(b"EVAL"))])
        measure = f"memory after the history of {2 * pairs:,} calls has gone"
        yield Row(measure, f"{after / off:.2f}× that without", "≤ 1.05×", after <= 1.05 * off)
    found = f"{longest / 1000:.1f} ms" if longest else f"under {SLOWLOG_FLOOR_US / 1000} ms"
    yield Row("the longest script meanwhile", found, "≤ 10 ms", longest <= 10_000)


def archive(server: Server, options: argparse.Namespace) -> Iterator[Row]:
    tasks, started = max(2000, round(100_000 * options.scale)), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        growth = retention.growth(uvloop.run(retention.measure(server, tasks, 1, folder, options.rate)))
        seconds, files = time.monotonic() - started, [[*each.iterdir()] for each in Path(folder).iterdir()]
    once = sum([file.suffix for file in each] == [".jsonl"] for each in files)
    measure = f"Redis's memory while {tasks:,} tasks are archived, at {tasks / seconds:.0f} a second"
    yield Row(measure, f"{growth:.2f}× its early peak", f"≤ {retention.FLAT}×", growth <= retention.FLAT)
    yield Row("tasks that are in the archive once", f"{once:,}", f"{tasks:,}", once == len(files) == tasks)


PARTS = {part.__name__: part for part in (step, memory, expiry, archive, commit)}


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    parser.add_argument("--scale", type=float, default=1, metavar="X")
    parser.add_argument("--rate", type=float, default=200, metavar="N", help="tasks a second, for `archive`; 0 for any")
    parser.add_argument("--server", metavar="BINARY")
    options = parser.parse_args()
    rows: list[Row] = []
    try:
        for name in options.only:
            with Server(options.server) as server:
                rows += PARTS[name](server, options)
    except (MemFenceError, OSError) as error:
        return str(error)
    print("| measure | found | target | |\n|---|---|---|---|")
    for row in rows:
        print(f"| {row.measure} | {row.found} | {row.target} | {'met' if row.is_met else 'missed'} |")
    return 0 if all(row.is_met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
