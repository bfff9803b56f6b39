"""How long `memfence migrate` takes at two sizes, and its longest call. Needs the project's git history.

A real earlier release writes each store. For a size of N it has N finished tasks, each with an effect under a business
key; N queued runs; one run with N branches that are blocked on one approval; and one step with N memos.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import redis

from memfence_redis import MemFence
from memfence_redis._embedded.server import Server
from memfence_redis._operator.migration import migrate_store

RELEASES = {"0.1": "1726196", "0.2": "7a763a4"}
FILL = """
import logging, sys
from memfence_redis import App, Limits, MemFence, Worker, tool
logging.disable()
size, app, ask = int(sys.argv[2]), App(), tool(lambda: None, name="pay", policy="ask")

@app.role("done", writes="notes")
async def done(step):
    step.write(await step.effect(tool(lambda: 1, name="mail"), key=step.task_id))

@app.role("branch")
async def branch(step):
    await step.effect(ask, key="shared")

@app.role("memos")
async def memos(step):
    for number in range(size):
        await step.memo(str(number), int)
    await step.effect(ask)

app.role("split")(lambda step: step.fan_out("branch", range(size)))
with MemFence.from_url(sys.argv[1], limits=Limits(fan_out=size)) as fence, Worker(app, fence, lease=300):
    for role, times in ("queued", size), ("done", size), ("split", 1), ("memos", 1):
        for run in [fence.submit(role) for _ in range(times)]:
            assert role == "queued" or run.wait(900).state in ("done", "blocked")
"""


def measure(folder: str, binary: str | None, size: int) -> str:
    with Server(binary, settings=(("slowlog-log-slower-than", -1), ("slowlog-max-len", 10**6))) as server:
        subprocess.run([sys.executable, "-c", FILL, server.url, str(size)], cwd=folder, check=True)
        with MemFence.from_url(server.url) as fence, redis.Redis.from_url(server.url) as client:
            client.config_set("slowlog-log-slower-than", 100)
            started = time.perf_counter()
            done = migrate_store(fence, lambda *progress: None)
            seconds = time.perf_counter() - started
            longest = max(entry["duration"] for entry in client.slowlog_get(-1)) / 1000
    return f"{done.changed:,} records in {seconds:.1f} s; the longest call took {longest:.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.migration", description=__doc__)
    parser.add_argument("--server", metavar="BINARY", help="by default, valkey-server or redis-server from PATH")
    parser.add_argument("--size", type=int, default=300, help="the smaller size; the other is ten times that")
    options = parser.parse_args()
    for name, commit in RELEASES.items():
        with tempfile.TemporaryDirectory() as folder:
            archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[1])
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
            for size in options.size, 10 * options.size:
                print(f"From {name}, size {size:,}: {measure(folder, options.server, size)}", flush=True)


if __name__ == "__main__":
    main()
