"""Are waiting steps and readers woken at once, and do they cost nothing meanwhile?

    python -m benchmarks.waits [--server BINARY] [--parked N]

Times signals and events, counts what waiting costs Redis, and streams from 200 steps to 1,000 readers in another
process. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.synchronize import Event
from statistics import median

from memfence_redis import App, AsyncMemFence, MemFence, MemFenceError, Step, Worker
from memfence_redis._embedded.server import Server

ROUNDS, PAUSE, IDLE = 100, 0.02, 5
STEPS, READERS, TOKENS, TOKEN_EVERY = 200, 1000, 20, 0.25
app = App()


@app.role("starts")
async def starts(step: Step) -> float:
    return time.monotonic()


@app.role("waits")
async def waits(step: Step) -> float:
    await step.wait("go")
    return time.monotonic()


@app.role("emits")
async def emits(step: Step) -> None:
    await step.wait("go", question="Ready?")
    for _ in range(step.input["tokens"]):
        await asyncio.sleep(step.input["every"])
        step.emit(time.monotonic())


def until_parked(fence: MemFence, count: int) -> None:
    while sum(queue.parked for queue in fence.queues()) < count:
        time.sleep(PAUSE)


def delays(fence: MemFence) -> bool:
    started, resumed = [], []
    for _ in range(ROUNDS):
        time.sleep(PAUSE)
        sent = time.monotonic()
        started.append(fence.submit(starts).result() - sent)
        run = fence.submit(waits)
        until_parked(fence, 1)
        time.sleep(PAUSE)
        sent = time.monotonic()
        fence.signal(run.task_id, "go")
        resumed.append(run.result() - sent)
    stream = fence.submit(emits, {"tokens": ROUNDS, "every": 2 * PAUSE})
    fence.signal(stream.task_id, "go")
    heard = [time.monotonic() - event.data for event in stream.events() if event.kind == "data"]
    ratio = median(resumed) / median(started)
    print(f"submit to start {median(started) * 1e3:.1f} ms, signal to resumed {median(resumed) * 1e3:.1f} ms: ", end="")
    print(f"{ratio:.1f}x (target ≤ 3)")
    print(f"emit to reader: median {median(heard) * 1e3:.1f} ms (target ≤ 60), longest {max(heard) * 1e3:.1f} ms")
    return ratio <= 3 and median(heard) <= 0.06


def commands_a_second(server: Server, idle: Callable[[], object]) -> float:
    server.admin.config_resetstat()
    started = time.monotonic()
    idle()
    return float(server.admin.info("stats")["total_commands_processed"] - 1) / (time.monotonic() - started)


def reader_alone(server: Server, fence: MemFence) -> bool:
    run = fence.submit("nobody")
    rate = commands_a_second(server, lambda: run.wait(4 * IDLE))
    print(f"run.wait() for {4 * IDLE} s: {rate:.1f} commands a second, those inside scripts included")
    return rate < 13 / 3


def parked(server: Server, fence: MemFence, count: int) -> bool:
    with Worker(app, fence, concurrency=1000):
        time.sleep(IDLE)
        before = commands_a_second(server, lambda: time.sleep(2 * IDLE))
        for _ in range(count):
            fence.submit(waits)
        until_parked(fence, count)
        time.sleep(IDLE)
        after = commands_a_second(server, lambda: time.sleep(2 * IDLE))
    with Worker(app, fence, concurrency=1):
        fence.submit(starts).result(30)
    print(f"an idle worker: {before:.1f} commands a second, and {after:.1f} beside {count:,} parked steps")
    return after <= 1.15 * before


def serve(url: str, stop: Event) -> None:
    with MemFence.from_url(url, prefix="crowd") as fence, Worker(app, fence, concurrency=STEPS):
        stop.wait()


async def crowd(server: Server) -> bool:
    async with AsyncMemFence.from_url(server.url, prefix="crowd") as fence:
        runs = [await fence.submit(emits, {"tokens": TOKENS, "every": TOKEN_EVERY}) for _ in range(STEPS)]

        async def read(number: int) -> list[float]:
            heard = []
            async for event in runs[number % STEPS].events():
                if event.kind == "question" and number < STEPS:
                    await fence.signal(runs[number].task_id, "go")
                elif event.kind == "data":
                    heard.append(time.monotonic() - event.data)
            return heard

        stalled = runs[0].events()
        await anext(stalled)  # and no further
        readers = asyncio.gather(*map(read, range(READERS)))
        await asyncio.sleep(TOKENS * TOKEN_EVERY / 2)
        connections = server.admin.info("clients")["connected_clients"] - 1
        heard = sorted(delay for delays in await readers for delay in delays)
    print(f"{READERS:,} readers of {STEPS} steps: {len(heard):,} deliveries on {connections} connections, ", end="")
    print(f"median {median(heard) * 1e3:.0f} ms, 99th percentile {heard[len(heard) * 99 // 100] * 1e3:.0f} ms")
    return len(heard) == READERS * TOKENS and connections <= 16


def measure(server: Server, count: int) -> bool:
    with MemFence.from_url(server.url) as fence:
        met = [reader_alone(server, fence)]
        with Worker(app, fence):
            met.append(delays(fence))
    processes = multiprocessing.get_context("spawn")
    stop = processes.Event()
    worker = processes.Process(target=serve, args=(server.url, stop))
    worker.start()
    try:
        met.append(asyncio.run(crowd(server)))
    finally:
        stop.set()
        worker.join()
    with MemFence.from_url(server.url) as fence:
        met.append(parked(server, fence, count))
    return all(met)


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--server", metavar="BINARY")
    parser.add_argument("--parked", type=int, default=100_000, metavar="N")
    options = parser.parse_args()
    try:
        with Server(options.server) as server:
            return 0 if measure(server, options.parked) else 1
    except (MemFenceError, OSError) as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main())
