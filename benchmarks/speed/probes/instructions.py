"""Instructions for each operation, counted by callgrind.

The work is set between two marks. At each, callgrind writes out its count and starts again from 0.
"""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from memfence_redis import AsyncMemFence, MemFence
from memfence_redis._base import engine_of
from memfence_redis._embedded.server import Server
from memfence_redis._memory import lists
from memfence_redis._redis import background
from memfence_redis._worker import watch

from . import steps, streaming, turn, writes
from .bench import CHAIN_LENGTH, WARM_UP, Bench, Figures, expect, payload

_CHAINS, _COMMITS, _READS = 500, 500, 100
# What a worker does by the clock. Slowed fifty times, it would do fifty times as much of that for each step.
_INTERVALS = ("_redis.requests.FIRST_RENEWAL", "_worker.heartbeat._SECONDS", "worker.SWEEP_SECONDS")
_PATIENT = "?socket_timeout=120"
_SLOWER = 4  # a turn and its flushes, so that Python keeps up under callgrind


def _callgrind(folder: Path, mark: str) -> list[str]:
    return ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={folder}/count", f"--dump-before={mark}"]


def _between_marks(folder: Path, less: str | None = None) -> int:
    """Takes the counts away, so that more can be made. `less` is a function whose share is left out."""
    dumps = sorted(folder.glob("count.*"), key=lambda dump: int(dump.suffix[1:]))
    expect(len(dumps), 2, "marks that callgrind saw (it needs the program's symbols)")
    (count,) = re.findall(r"^totals: (\d+)", dumps[1].read_text(), re.MULTILINE)
    listing = less and subprocess.check_output(
        ["callgrind_annotate", "--inclusive=yes", "--auto=no", dumps[1]], text=True
    )
    share = re.search(rf"^ *([\d,]+) .*:{less}\b", listing or "", re.MULTILINE)
    for dump in dumps:
        dump.unlink()
    return int(count) - (int(share[1].replace(",", "")) if share else 0)


class _CountedServer(Server):
    def _command(self) -> list[str | Path]:
        return [*_callgrind(self.folder, "lastsaveCommand"), *super()._command()]


def _mark(bench: Bench) -> None:
    bench.redis.lastsave()
    os.getppid()


async def marked_steps(bench: Bench) -> Figures:
    async with AsyncMemFence.from_url(bench.url + _PATIENT) as fence:
        with steps.all_through_the_queue(), ExitStack() as patches:
            for interval in _INTERVALS:
                patches.enter_context(mock.patch(f"memfence_redis.{interval}", 60))
            patches.enter_context(mock.patch("memfence_redis._worker.watch._FRESH", 50 * watch._FRESH))
            await steps.run_chains(bench, fence, [f"warm-{n}" for n in range(64)])
            await steps.run_chains(
                bench, fence, [f"task-{n}" for n in range(bench.sized(_CHAINS))], partial(_mark, bench)
            )
    return {}


async def marked_turn(bench: Bench, slower: float = _SLOWER) -> Figures:
    with ExitStack() as patches:
        for name in "_SEND_WITHIN", "_SEND_EVERY":
            patches.enter_context(mock.patch.object(background, name, slower * getattr(background, name)))
        await turn.crowd_of(bench.url + _PATIENT, 1, partial(_mark, bench), slower)
    return {}


async def marked_items(bench: Bench) -> Figures:
    """As a step reads them, which is given its head."""
    async with AsyncMemFence.from_url(bench.url + _PATIENT) as fence:
        await turn.converse(fence, "items")
        head, engine = await fence.head("items", "chat"), engine_of(fence)
        for times in 10, _READS:
            for _ in range(times):
                unfolded = await engine.aio.run(lists.unfold(engine.store, head, streaming.HISTORY))
                lists.items_of(unfolded, streaming.HISTORY, None)
            _mark(bench)
    return {}


def marked_effects(bench: Bench) -> Figures:
    def send(order: object) -> object:
        return {"sent": True}

    with MemFence.from_url(bench.url + _PATIENT) as fence:
        for numbers in range(WARM_UP), range(WARM_UP, WARM_UP + _COMMITS):
            for n in numbers:
                fence.effect(send, {"order": payload(n)}, key=f"order-{n}")
            _mark(bench)
    return {}


def on_the_server(bench: Bench) -> Figures:
    with _CountedServer(bench.binary) as server, MemFence.from_url(server.url + _PATIENT) as fence:
        append, commits, counted = writes.appender(fence, "task"), bench.sized(_COMMITS), replace(bench, url=server.url)
        for times in WARM_UP, commits:
            for n in range(times):
                append(n)
            server.admin.lastsave()
        figures = {"commit_k": _between_marks(server.folder) / commits / 1000}
        for name, work, each in (
            ("turn_m", marked_turn(counted, 1), 1e6),
            ("items_k", marked_items(counted), 1000 * _READS),
            ("step_k", marked_steps(counted), 1000 * bench.sized(_CHAINS) * CHAIN_LENGTH),
        ):
            asyncio.run(work)
            # A turn lasts for seconds, in which even an empty server does its housekeeping.
            figures[name] = _between_marks(server.folder, less="serverCron" if name == "turn_m" else None) / each
    return figures


def in_python(bench: Bench) -> Figures:
    def thousands(probe: str) -> float:
        command = [sys.executable, "-m", str(__package__), f"instructions:{probe}", *bench.arguments()]
        bench.redis.flushall()
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*_callgrind(Path(folder), "getppid"), *command], stdout=subprocess.DEVNULL, check=True)
            return _between_marks(Path(folder)) / 1000

    return {
        "token_k": thousands("marked_turn") / (streaming.REPLIES * streaming.TOKENS),
        "items_k": thousands("marked_items") / _READS,
        "step_k": thousands("marked_steps") / (bench.sized(_CHAINS) * CHAIN_LENGTH),
        "effect_k": thousands("marked_effects") / _COMMITS,
    }
