"""An agent's turn, as each contender streams it, and the search for how many can take one at once."""

import asyncio
import random
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import redis.asyncio

from .bench import Bench, Figures, expect
from .engines import configure_dbos

MESSAGE = {"role": "assistant", "content": "The parcel left the depot on Monday. " * 26}  # 1 KB
REPLIES, TOKENS, GAP = 3, 200, 0.02
HISTORY = 40
LATEST = 0.25
Turn = Callable[[str], AsyncIterator[float]]


async def reply(emit: Callable[[float], Awaitable[object] | None], tokens: int = TOKENS, gap: float = GAP) -> object:
    """A model does not wait for its caller. So a token is the time at which it was due, and lateness adds up."""
    started = time.time()
    for number in range(1, tokens + 1):
        due = started + number * gap
        await asyncio.sleep(due - time.time())
        if sending := emit(due):
            await sending
    return MESSAGE


async def delays(turn: Turn, names: list[str]) -> list[float]:
    async def read(name: str) -> list[float]:
        await asyncio.sleep(2 * random.random())
        found = [time.time() - due async for due in turn(name)]
        expect(len(found), REPLIES * TOKENS, "tokens read")
        return found

    return [delay for found in await asyncio.gather(*map(read, names)) for delay in found]


async def capacity(
    bench: Bench, turn: Turn, first: int, prepare: Callable[[str], Awaitable[object]] | None = None
) -> Figures:
    """Grows the crowd until the 99th percentile is too late, and then narrows it down to within a tenth."""
    carried, too_many, agents, figures = 0, None, first, {"rate": 0.0, "median_ms": 0.0, "server_share": 0.0}
    while agents > carried * (1.1 if bench.scale >= 1 else 2):
        names = [f"turn-{agents}-{number}" for number in range(agents)]
        for name in names if prepare else ():
            await prepare(name)
        busy, started = bench.server_seconds(), time.monotonic()
        found = await delays(turn, names)
        if statistics.quantiles(found, n=100)[-1] < LATEST:
            share = (bench.server_seconds() - busy) / (time.monotonic() - started)
            carried = agents
            figures = {"rate": agents, "median_ms": 1000 * statistics.median(found), "server_share": share}
        else:
            too_many = agents
        agents = (carried + too_many) // 2 if too_many else agents * 3 // 2 + 1
        if bench.scale < 1:
            break
    return figures


async def bare(bench: Bench) -> Figures:
    """An XADD for each token, and a blocking XREAD for each reader. It keeps nothing else of the turn."""
    client = redis.asyncio.Redis.from_url(bench.url, max_connections=10_000)

    async def speak(name: str) -> None:
        for _ in range(REPLIES):
            await reply(lambda due: client.xadd(name, {"due": due}))
        await client.xadd(name, {"end": 1})

    async def turn(name: str) -> AsyncIterator[float]:
        speaking, position = asyncio.create_task(speak(name)), b"0"
        while True:
            for _, entries in await client.xread({name: position}, block=2000):
                for position, fields in entries:  # noqa: B007
                    if b"end" in fields:
                        await speaking
                        return
                    yield float(fields[b"due"])

    return await capacity(bench, turn, 40)


async def dbos(bench: Bench) -> Figures:
    """A workflow of three steps that write to its stream, and two more for the tools."""
    dbos = configure_dbos(bench)

    @dbos.step()
    async def model() -> object:
        return await reply(lambda due: dbos.write_stream_async("tokens", due))

    @dbos.step()
    async def look_up() -> object:
        return MESSAGE

    @dbos.workflow()
    async def agent() -> None:
        for number in range(REPLIES):
            await model()
            if number < REPLIES - 1:
                await look_up()
        await dbos.close_stream_async("tokens")

    async def turn(name: str) -> AsyncIterator[float]:
        handle = await dbos.start_workflow_async(agent)
        async for due in dbos.read_stream_async(handle.workflow_id, "tokens"):
            yield due

    dbos.launch()
    return await capacity(bench, turn, 3)
