"""The chained workload on five job queues. Each is imported late, since each lives in an environment of its own.

All keep acknowledging their jobs. Results, logs and argument checks are off, and polling is brisk.
"""

import asyncio
import functools
import logging
import secrets
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any

import orjson

from .bench import CHAINS, CONCURRENCY, Bench, Chains, Figures, Payload, payload

Work = Coroutine[Any, Any, None]


def _probe(fill_and_work: Callable[[str, Chains], Work]) -> Callable[[Bench], Coroutine[Any, Any, Figures]]:
    @functools.wraps(fill_and_work)
    async def probe(bench: Bench) -> Figures:
        logging.disable(logging.INFO)
        chains = Chains(bench.sized(CHAINS))
        worker = asyncio.create_task(fill_and_work(bench.url, chains))
        await asyncio.wait([worker, asyncio.create_task(chains.all_handled.wait())], return_when="FIRST_COMPLETED")
        if worker.done():
            raise RuntimeError("The worker ended early.") from worker.exception()
        return {"rate": chains.rate()}

    return probe


@_probe
async def taskiq(url: str, chains: Chains) -> None:
    from taskiq.api import run_receiver_task
    from taskiq.serializers import ORJSONSerializer
    from taskiq_redis import RedisStreamBroker

    broker = RedisStreamBroker(url, consumer_id="0", xread_count=500).with_serializer(ORJSONSerializer())

    @broker.task(task_name="link")
    async def link(position: int, body: Payload) -> None:
        if chains.goes_on(position):
            await link.kiq(position + 1, body)
        chains.handled()

    await broker.startup()
    for n in range(chains.count):
        await link.kiq(1, payload(n))
    await run_receiver_task(broker, max_async_tasks=CONCURRENCY, max_prefetch=CONCURRENCY, validate_params=False)


@_probe
async def arq(url: str, chains: Chains) -> None:
    from arq import Worker, create_pool, func
    from arq.connections import RedisSettings

    pool = await create_pool(RedisSettings.from_dsn(url))

    async def link(_: object, position: int, body: Payload) -> None:
        if chains.goes_on(position):
            await pool.enqueue_job("link", position + 1, body)
        chains.handled()

    for n in range(chains.count):
        await pool.enqueue_job("link", 1, payload(n))
    await Worker(
        [func(link, name="link")],
        redis_pool=pool,
        max_jobs=CONCURRENCY,
        poll_delay=0,
        queue_read_limit=2 * CONCURRENCY,
        keep_result=0,
        log_results=False,
        handle_signals=False,
    ).async_run()


@_probe
async def saq(url: str, chains: Chains) -> None:
    from saq import Queue, Worker

    queue = Queue.from_url(url, dump=orjson.dumps, load=orjson.loads, max_concurrent_ops=CONCURRENCY)

    async def enqueue(position: int, body: Payload) -> None:
        # SAQ's own ids come from uuid1(), which tries the system's UUID daemon on every call.
        await queue.enqueue("link", key=secrets.token_hex(16), ttl=-1, position=position, body=body)

    async def link(_: object, *, position: int, body: Payload) -> None:
        if chains.goes_on(position):
            await enqueue(position + 1, body)
        chains.handled()

    await queue.sweep(lock=3600)  # or the worker's first sweep takes jobs that it has just fetched for stuck ones
    for n in range(chains.count):
        await enqueue(1, payload(n))
    await Worker(queue, [("link", link)], id="worker", concurrency=CONCURRENCY).start()


@_probe
async def docket(url: str, chains: Chains) -> None:
    from docket import Docket, Worker

    async def link(position: int, body: Payload) -> None:
        if chains.goes_on(position):
            await queue.add(link)(position + 1, body)
        chains.handled()

    async with Docket(url=url, execution_ttl=timedelta(0)) as queue:
        queue.register(link)
        for n in range(chains.count):
            await queue.add(link)(1, payload(n))
        async with Worker(queue, concurrency=CONCURRENCY, minimum_check_interval=timedelta(milliseconds=5)) as worker:
            await worker.run_forever()


@_probe
async def streaq(url: str, chains: Chains) -> None:
    from streaq import Worker

    worker = Worker(redis_url=url, concurrency=CONCURRENCY, handle_signals=False)

    @worker.task(ttl=0, silent=True)
    async def link(position: int, body: Payload) -> None:
        if chains.goes_on(position):
            await link.enqueue(position + 1, body)
        chains.handled()

    async with worker:
        await worker.enqueue_many([link.enqueue(1, payload(n)) for n in range(chains.count)])
    await worker.run_async()
