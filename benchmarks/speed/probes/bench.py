"""What all probes share. Peers import this in their own environments, so it must not import memfence."""

import asyncio
import gc
import importlib
import inspect
import os
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import redis
import uvloop

Figures = dict[str, float]
Payload = dict[str, Any]

PAYLOAD_BYTES = 1000
CONCURRENCY = 64
CHAINS, CHAIN_LENGTH = 3000, 4
WARM_UP = 100

_USER_CACHE = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or _USER_CACHE) / "memfence" / "benchmarks"

_EVIDENCE = [
    {"snippet_id": f"note-{n}", "source_url": f"https://example.com/notes/{n}", "offsets": [100 * n, 100 * n + 80]}
    for n in range(1, 5)
]
_ROOM = PAYLOAD_BYTES - len(orjson.dumps({"n": 0, "summary": "", "evidence": _EVIDENCE}))
_SUMMARY = ("The parcel left the depot on Monday. " * 30)[:_ROOM]


def payload(n: int) -> Payload:
    """1 KB of JSON in the conventional shape."""
    return {"n": n, "summary": _SUMMARY, "evidence": _EVIDENCE}


@dataclass
class Bench:
    """An empty scratch server, and how much work to do on it."""

    url: str
    binary: str
    scale: float
    service: str = ""
    """The address of the peer's own server, if it needs one."""

    def __post_init__(self) -> None:
        self.redis = redis.Redis.from_url(self.url)

    def arguments(self) -> list[str]:
        """For the command line of a probe."""
        return [self.url, self.binary, str(self.scale), self.service]

    def sized(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def counter(self, name: str) -> int:
        return int(self.redis.info()[name])

    def server_seconds(self) -> float:
        cpu = self.redis.info("cpu")
        return float(cpu["used_cpu_user"] + cpu["used_cpu_sys"])

    def repeat(self, call: Callable[[int], object], times: int) -> Figures:
        """Calls a second, and the round trips of each: how often the server had to read from a socket."""
        for n in range(WARM_UP):
            call(n)
        reads, started = self.counter("total_reads_processed"), time.perf_counter()
        for n in range(WARM_UP, WARM_UP + times):
            call(n)
        seconds = time.perf_counter() - started
        reads = self.counter("total_reads_processed") - reads - 1  # one was the INFO that asks
        return {"rate": times / seconds, "round_trips": reads / times}

    async def side_by_side(self, write: Callable[[int, int], Awaitable[object]]) -> Figures:
        """Calls `write(writer, n)` from many coroutines at once, and then from one alone."""

        async def rate(writers: range, numbers: range) -> float:
            async def keep_writing(writer: int) -> None:
                for n in numbers:
                    await write(writer, n)

            started = time.perf_counter()
            await asyncio.gather(*map(keep_writing, writers))
            return len(writers) * len(numbers) / (time.perf_counter() - started)

        await rate(range(CONCURRENCY), range(2))  # opens the connections
        return {
            "rate": await rate(range(CONCURRENCY), range(2, 2 + self.sized(150))),
            "lone_rate": await rate(range(CONCURRENCY, CONCURRENCY + 1), range(self.sized(1500))),
        }


class Chains:
    """Counts the steps of the chained workload. Its clock starts with the first handler, not with the worker."""

    def __init__(self, count: int) -> None:
        self.count, self.steps = count, count * CHAIN_LENGTH
        self.all_handled = asyncio.Event()
        self._handled, self._started = 0, 0.0

    def goes_on(self, position: int) -> bool:
        self._started = self._started or time.perf_counter()
        return position < CHAIN_LENGTH

    def handled(self) -> None:
        self._handled += 1
        if self._handled == self.steps:
            self.all_handled.set()

    def rate(self) -> float:
        return self.steps / (time.perf_counter() - self._started)


def expect(found: object, wanted: object, what: str) -> None:
    """A figure counts only if the work was really done."""
    if found != wanted:
        raise RuntimeError(f"{what}: expected {wanted!r}, found {found!r}")


def child_environment() -> dict[str, str]:
    """Bytecode is cached, and no setting of the user's can point a peer at another server, a proxy or AWS."""
    dropped = ("PYTHONDONTWRITEBYTECODE", "AWS_", "POWERTOOLS_", "DOCKET_", "REDIS_", "OTEL_", "MEMFENCE_")
    dropped += ("DBOS", "PG", "TEMPORAL", "CELERY", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "GRPC_PROXY")
    kept = {name: value for name, value in os.environ.items() if not name.upper().startswith(dropped)}
    return {**kept, "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"), "AWS_EC2_METADATA_DISABLED": "true"}


def run_probe(probe: str, bench: Bench) -> Figures:
    module, function = probe.split(":")
    gc.set_threshold(10_000)  # as in `memfence worker`, and for the peers too
    figures = getattr(importlib.import_module(f"{__package__}.{module}"), function)(bench)
    # Not uvloop.run(), which would wait for a peer's worker to end.
    result: Figures = uvloop.new_event_loop().run_until_complete(figures) if inspect.iscoroutine(figures) else figures
    return result
