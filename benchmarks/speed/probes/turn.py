"""memfence's agent: a turn that reads its conversation, streams three replies, calls two tools and appends."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from memfence_redis import App, AsyncMemFence, Step, Worker, tool

from . import streaming
from .bench import Bench, Figures, expect
from .streaming import GAP, HISTORY, MESSAGE, REPLIES, TOKENS

WAITING = 2000


@tool
async def look_up(order: int) -> object:
    return MESSAGE


def agent(tokens: int = TOKENS, gap: float = GAP) -> App:
    app = App()

    @app.role("agent", writes="chat")
    async def turn(step: Step) -> None:
        expect(len(await step.items("chat", last=HISTORY)), HISTORY, "items read")
        for number in range(REPLIES):
            await step.memo(f"model {number}", partial(streaming.reply, step.emit, tokens, gap))
            if number < REPLIES - 1:
                await step.effect(look_up, {"order": number})
        step.append([MESSAGE])

    return app


async def converse(fence: AsyncMemFence, task_id: str) -> None:
    for _ in range(HISTORY):
        await fence.append(task_id, "chat", [MESSAGE], agent_id="agent")


async def tokens(fence: AsyncMemFence, task_id: str) -> AsyncIterator[float]:
    run = await fence.submit("agent", MESSAGE, task_id=task_id)
    async for event in run.events():
        if event.kind == "data":
            yield event.data


async def capacity(bench: Bench) -> Figures:
    async with AsyncMemFence.from_url(bench.url) as fence, Worker(agent(), fence, concurrency=10_000):
        return await streaming.capacity(bench, partial(tokens, fence), 100, partial(converse, fence))


async def crowd_of(url: str, agents: int, mark: Callable[[], object], slower: float = 1) -> list[float]:
    """The delays of so many turns. `mark` is called around them."""
    names = [f"task-{number}" for number in range(agents)]
    async with AsyncMemFence.from_url(url) as fence:
        for name in "warm", *names:
            await converse(fence, name)
        async with Worker(agent(20), fence):
            _ = [due async for due in tokens(fence, "warm")]
        async with Worker(agent(gap=GAP * slower), fence):
            await asyncio.sleep(1)  # past its start-up
            mark()
            found = await streaming.delays(partial(tokens, fence), names)
            mark()
    return found


async def alone(bench: Bench) -> Figures:
    calls = []
    found = await crowd_of(
        bench.url, 1, lambda: calls.append(bench.redis.info("commandstats")["cmdstat_evalsha"]["calls"])
    )
    app = App()

    @app.role("agent")
    async def hesitate(step: Step) -> None:
        for _ in range(20):
            await asyncio.sleep(0.3)
            step.emit(time.time())
        await asyncio.sleep(0.3)

    async with AsyncMemFence.from_url(bench.url) as fence, Worker(app, fence):
        first = [time.time() - emitted async for emitted in tokens(fence, "hesitant")]
    return {
        "scripts": calls[1] - calls[0],
        "first_ms": 1000 * statistics.median(first),
        "median_ms": 1000 * statistics.median(found),
    }


async def waiting(bench: Bench) -> Figures:
    """Steps that only await a slow model, over two whole rounds of renewals."""
    app, everyone, answer = App(), asyncio.Barrier(WAITING + 1), asyncio.Event()

    @app.role("agent", writes="chat")
    async def wait(step: Step) -> None:
        await everyone.wait()
        await answer.wait()

    async with AsyncMemFence.from_url(bench.url) as fence, Worker(app, fence, concurrency=WAITING):
        await asyncio.gather(*(fence.submit("agent", number) for number in range(WAITING)))
        await everyone.wait()
        await asyncio.sleep(2)  # past each one's first renewal
        before, started = bench.counter("total_commands_processed"), time.monotonic()
        await asyncio.sleep(20 * min(bench.scale, 1))
        commands = (bench.counter("total_commands_processed") - before) / (time.monotonic() - started)
        answer.set()
    return {"commands": commands}
