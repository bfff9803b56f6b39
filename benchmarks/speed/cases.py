"""The cases, and how they are run: each in a fresh process on an emptied server, round after round."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import redis

from memfence_redis._embedded.server import Server
from memfence_redis._store import contracts

from .peers import PEERS, python_of
from .probes.bench import Bench, Figures, child_environment, run_probe
from .services import SERVICES

SLOWLOG_FLOOR_US = 500
SERVER_SETTINGS = (("slowlog-log-slower-than", SLOWLOG_FLOOR_US), ("slowlog-max-len", 100_000))
ON_REDIS_PY = "memfence on redis-py"
_ROOT = Path(__file__).parents[2]
_TIME_LIMIT = 900


class Case(NamedTuple):
    name: str
    probe: str
    label: str = "memfence"
    once: bool = False
    """Slow, and either steady or repeated within itself."""
    needs: str | None = None
    """A program, which is started for the case if it is a server."""

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]

    @property
    def peer(self) -> str | None:
        contender = self.name.partition(".")[2].partition("-")[0]
        return contender if contender in PEERS else None


CASES = (
    Case("agents.memfence", "turn:capacity", once=True),
    Case("agents.bare", "streaming:bare", "XADD and XREAD", once=True),
    Case("agents.dbos", "streaming:dbos", "DBOS streams", once=True, needs="postgres"),
    Case("turn", "turn:alone", once=True),
    Case("waiting", "turn:waiting", once=True),
    Case("commit.memfence", "writes:commit"),
    Case("commit.watch", "by_hand:commit", "WATCH/MULTI"),
    Case("commit.redis-py", "transport:commit", ON_REDIS_PY),
    Case("update.memfence", "writes:update"),
    Case("update.watch", "by_hand:update", "WATCH/MULTI"),
    Case("writers.memfence", "writes:writers"),
    Case("writers.script", "by_hand:writers", "bare script"),
    Case("writers.redis-py", "transport:writers", ON_REDIS_PY),
    Case("effect.memfence", "writes:effect"),
    Case("effect.powertools", "powertools:effect", "Powertools"),
    Case("steps.memfence", "steps:chained"),
    Case("steps.queued", "steps:queued"),
    Case("steps.taskiq", "queues:taskiq", "taskiq"),
    Case("steps.arq", "queues:arq", "arq"),
    Case("steps.saq", "queues:saq", "SAQ"),
    Case("steps.docket", "queues:docket", "docket"),
    Case("steps.streaq", "queues:streaq", "streaq"),
    Case("steps.dbos-queued", "engines:dbos_queued", "DBOS, queued", needs="postgres"),
    Case("steps.dbos-called", "engines:dbos_called", "DBOS, called", needs="postgres"),
    Case("steps.temporal", "engines:temporal", "Temporal dev server", needs="temporal"),
    Case("steps.celery-solo", "engines:celery_solo", "Celery, solo"),
    Case("steps.celery-prefork", "engines:celery_prefork", "Celery, prefork"),
    Case("instructions.server", "instructions:on_the_server", "callgrind", once=True, needs="valgrind"),
    Case("instructions.python", "instructions:in_python", "callgrind", once=True, needs="valgrind"),
    Case("latency", "steps:latency"),
    Case("idle", "steps:idle", once=True),
    Case("crowd", "steps:crowd", once=True),
    Case("growth", "growth:growth", once=True),
    Case("memory", "writes:memory", once=True),
    Case("import", "imports:imports"),
)


@dataclass
class Results:
    rounds: defaultdict[str, list[Figures]] = field(default_factory=lambda: defaultdict(list))
    slow_scripts: list[tuple[float, str]] = field(default_factory=list)
    """Milliseconds, and which script in which case."""
    failed: list[str] = field(default_factory=list)

    def of(self, case: str, figure: str) -> list[float]:
        return [figures[figure] for figures in self.rounds.get(case, ())]


def run(cases: Sequence[Case], server: Server, rounds: int, scale: float, *, in_process: bool) -> Results:
    pythons = {case: python_of(case.peer) if case.peer else Path(sys.executable) for case in cases}
    results = Results()
    for number in range(rounds):
        # Every other round runs backwards, so that nobody always follows the same neighbour.
        for case in reversed(cases) if number % 2 else cases:
            if (case.once and number < rounds - 1) or case.name in results.failed:
                continue
            server.call("FLUSHALL", "SYNC")
            server.admin.slowlog_reset()
            started = time.monotonic()
            with SERVICES[case.needs]() if case.needs in SERVICES else nullcontext("") as service:
                bench = Bench(server.url, server.binary, scale, service)
                here = in_process and not case.peer
                figures = run_probe(case.probe, bench) if here else _in_child(pythons[case], case.probe, bench)
            if figures is None:
                results.failed.append(case.name)
                results.rounds.pop(case.name, None)
            else:
                results.rounds[case.name].append(figures)
                if case.label == "memfence":
                    results.slow_scripts += _slow_scripts(server, case)
            shown = " ".join(f"{name}={value:.5g}" for name, value in figures.items()) if figures else "FAILED"
            print(f"{number + 1}/{rounds} {case.name:21}{time.monotonic() - started:5.1f} s  {shown}", file=sys.stderr)
    return results


def _in_child(python: Path, probe: str, bench: Bench) -> Figures | None:
    command = [str(python), "-m", f"{__package__}.probes", probe, *bench.arguments()]
    with subprocess.Popen(
        command, cwd=_ROOT, env=child_environment(), stdout=subprocess.PIPE, process_group=0
    ) as child:
        try:
            output, _ = child.communicate(timeout=_TIME_LIMIT * max(bench.scale, 0.2))
        except subprocess.TimeoutExpired:
            print(f"{probe} did not finish in time.", file=sys.stderr)
            return None
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)  # with any writers that it forked
    return None if child.returncode else json.loads(output.splitlines()[-1])


def _slow_scripts(server: Server, case: Case) -> list[tuple[float, str]]:
    names = {contracts.load(name).sha: name.partition("/")[2] for name in contracts.names()}
    with redis.Redis.from_url(server.url) as client:  # not server.admin, which would decode binary arguments
        entries = [(entry["duration"], entry["command"].split()) for entry in client.slowlog_get(-1)]
    return [
        (microseconds / 1000, f"{names.get(words[1], 'a first call')} in {case.name}")
        for microseconds, words in entries
        if words[0].upper().startswith(b"EVAL")
    ]
