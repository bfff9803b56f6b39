"""memfence's commits and effects."""

from collections.abc import Callable

from memfence_redis import AsyncMemFence, MemFence, tool

from .bench import CONCURRENCY, WARM_UP, Bench, Figures, Payload, expect, payload
from .contention import contend


def appender(fence: MemFence, task_id: str) -> Callable[[int], None]:
    head = fence.head(task_id, "notes")

    def append(n: int) -> None:
        nonlocal head
        head = fence.commit(head, payload(n), agent_id="writer")

    return append


def commit(bench: Bench) -> Figures:
    with MemFence.from_url(bench.url) as fence:
        return bench.repeat(appender(fence, "task"), bench.sized(3000))


def _updater(url: str) -> Callable[[], object]:
    fence = MemFence.from_url(url)
    return lambda: fence.update("task", "notes", lambda old: payload(old["n"] + 1 if old else 1), agent_id="writer")


def update(bench: Bench) -> Figures:
    with MemFence.from_url(bench.url) as fence:
        return contend(bench, _updater, lambda: fence.head("task", "notes").payload["n"])


async def writers(bench: Bench) -> Figures:
    async with AsyncMemFence.from_url(bench.url) as fence:
        heads = [await fence.head(f"task-{writer}", "notes") for writer in range(CONCURRENCY + 1)]

        async def write(writer: int, n: int) -> None:
            heads[writer] = await fence.commit(heads[writer], payload(n), agent_id="writer")

        return await bench.side_by_side(write)


def effect(bench: Bench) -> Figures:
    times, sent = bench.sized(2000), []

    def send(order: Payload) -> Payload:
        sent.append(order["n"])
        return {"sent": True}

    inline = tool(send, timeout=None)
    with MemFence.from_url(bench.url) as fence:

        def call(n: int) -> None:
            fence.effect(send, {"order": payload(n)}, key=f"order-{n}")

        def call_inline(n: int) -> None:
            fence.effect(inline, {"order": payload(n)}, key=f"inline-{n}")

        new, replayed, unboxed = (bench.repeat(each, times) for each in (call, call, call_inline))
    expect(len(sent), 2 * (WARM_UP + times), "calls of the tool")
    return {**new, "replay_round_trips": replayed["round_trips"], "inline_rate": unboxed["rate"]}


def memory(bench: Bench) -> Figures:
    revisions = bench.sized(10_000)
    with MemFence.from_url(bench.url) as fence:
        append = appender(fence, "task")
        for n in range(WARM_UP):
            append(n)
        before = bench.counter("used_memory")
        for n in range(revisions):
            append(n)
        return {"bytes": (bench.counter("used_memory") - before) / revisions}
