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
from pathlib import Path
from unittest import mock

from memfence_redis import AsyncMemFence, MemFence
from memfence_redis._embedded.server import Server
from memfence_redis._worker import watch

from . import steps, writes
from .bench import CHAIN_LENGTH, WARM_UP, Bench, Figures, expect

_CHAINS, _COMMITS = 500, 500
# What a worker does by the clock. Slowed fifty times, it would do fifty times as much of that for each step.
_INTERVALS = ("_worker.attempt._HEARS_WITHIN", "_worker.heartbeat._SECONDS", "worker.SWEEP_SECONDS")
_PATIENT = "?socket_timeout=120"


def _callgrind(folder: Path, mark: str) -> list[str]:
    return ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={folder}/count", f"--dump-before={mark}"]


def _between_marks(folder: Path) -> int:
    """Takes the counts away, so that more can be made."""
    dumps = sorted(folder.glob("count.*"), key=lambda dump: int(dump.suffix[1:]))
    expect(len(dumps), 2, "marks that callgrind saw (it needs the program's symbols)")
    (count,) = re.findall(r"^totals: (\d+)", dumps[1].read_text(), re.MULTILINE)
    for dump in dumps:
        dump.unlink()
    return int(count)


class _CountedServer(Server):
    def _command(self) -> list[str | Path]:
        return [*_callgrind(self.folder, "lastsaveCommand"), *super()._command()]


async def marked_steps(bench: Bench) -> Figures:
    def mark() -> None:
        bench.redis.lastsave()
        os.getppid()

    async with AsyncMemFence.from_url(bench.url + _PATIENT) as fence:
        with steps.all_through_the_queue(), ExitStack() as patches:
            for interval in _INTERVALS:
                patches.enter_context(mock.patch(f"memfence_redis.{interval}", 60))
            patches.enter_context(mock.patch("memfence_redis._worker.watch._FRESH", 50 * watch._FRESH))
            await steps.run_chains(bench, fence, [f"warm-{n}" for n in range(8)])
            await steps.run_chains(bench, fence, [f"task-{n}" for n in range(bench.sized(_CHAINS))], mark)
    return {}


def on_the_server(bench: Bench) -> Figures:
    with _CountedServer(bench.binary) as server, MemFence.from_url(server.url + _PATIENT) as fence:
        append, commits = writes.appender(fence, "task"), bench.sized(_COMMITS)
        for times in WARM_UP, commits:
            for n in range(times):
                append(n)
            server.admin.lastsave()
        commit = _between_marks(server.folder) / commits
        asyncio.run(marked_steps(replace(bench, url=server.url)))
        step = _between_marks(server.folder) / (bench.sized(_CHAINS) * CHAIN_LENGTH)
    return {"commit_k": commit / 1000, "step_k": step / 1000}


def in_python(bench: Bench) -> Figures:
    probe = [sys.executable, "-m", str(__package__), "instructions:marked_steps", *bench.arguments()]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*_callgrind(Path(folder), "getppid"), *probe], stdout=subprocess.DEVNULL, check=True)
        return {"step_k": _between_marks(Path(folder)) / (bench.sized(_CHAINS) * CHAIN_LENGTH) / 1000}
