"""Import time in a fresh interpreter, with bytecode cached."""

import statistics
import subprocess
import sys

from .bench import Bench, Figures, child_environment

_MODULES = {"memfence_ms": "memfence_redis", "dependencies_ms": "redis, pydantic, structlog"}


def _milliseconds(modules: str) -> float:
    program = f"import time; started = time.perf_counter(); import {modules}; print(time.perf_counter() - started)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", program], env=child_environment()))


def imports(bench: Bench) -> Figures:
    # The first pass writes the bytecode.
    _, *passes = [
        {name: _milliseconds(modules) for name, modules in _MODULES.items()} for _ in range(1 + bench.sized(3))
    ]
    return {name: statistics.median(times[name] for times in passes) for name in _MODULES}
