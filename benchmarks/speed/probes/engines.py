"""The chained workload on DBOS, Temporal and Celery. Each is imported late, from an environment of its own.

They run fewer chains than memfence does, so that each case takes about as long.
"""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

from .bench import CHAIN_LENGTH, CONCURRENCY, Bench, Figures, Payload, expect, payload


class Tally:
    """Counts handlers on any thread or forked process, and times them from the first to the last."""

    def __init__(self, chains: int) -> None:
        self.chains, self._steps = chains, chains * CHAIN_LENGTH
        self.complete = multiprocessing.Event()
        self._shared = multiprocessing.Array("d", 3)

    def count(self) -> None:
        with self._shared.get_lock():
            now, cells = time.monotonic(), self._shared.get_obj()
            cells[:] = cells[0] + 1, cells[1] or now, now
            if cells[0] == self._steps:
                self.complete.set()

    def figures(self) -> Figures:
        handled, first, last = self._shared[:]
        expect(handled, self._steps, "steps handled")
        return {"rate": handled / (last - first)}


async def _call_each(chains: int, run_chain: Callable[[int], Awaitable[Payload]]) -> None:
    room = asyncio.Semaphore(CONCURRENCY)

    async def call(n: int) -> None:
        async with room:
            expect(await run_chain(n), payload(n), "a chain's result")

    await asyncio.gather(*map(call, range(chains)))


def configure_dbos(bench: Bench) -> Any:
    """With no Conductor key and no exporter, it talks only to Postgres."""
    from dbos import DBOS

    DBOS(
        config={
            "name": "bench",
            "application_version": "1",
            "system_database_url": bench.service,
            "sys_db_pool_size": CONCURRENCY + 8,
            "max_executor_threads": CONCURRENCY + 8,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    return DBOS


def dbos_queued(bench: Bench) -> Figures:
    from dbos import DBOSClient

    dbos, tally = configure_dbos(bench), Tally(bench.sized(400))

    @dbos.step()
    def link(body: Payload) -> Payload:
        tally.count()
        return body

    @dbos.workflow(name="chain")
    def chain(body: Payload) -> Payload:
        for _ in range(CHAIN_LENGTH):
            body = link(body)
        return body

    dbos.launch()
    client, target = DBOSClient(system_database_url=bench.service), {"workflow_name": "chain", "queue_name": "chains"}
    handles = [client.enqueue({**target, "app_version": "1"}, payload(n)) for n in range(tally.chains)]
    dbos.register_queue("chains", worker_concurrency=CONCURRENCY, polling_interval_sec=0.01)  # only now is it served
    tally.complete.wait()
    expect(handles[-1].get_result(), payload(tally.chains - 1), "the last chain's result")
    return tally.figures()


async def dbos_called(bench: Bench) -> Figures:
    dbos, tally = configure_dbos(bench), Tally(bench.sized(400))

    @dbos.step()
    async def link(body: Payload) -> Payload:
        tally.count()
        return body

    @dbos.workflow()
    async def chain(body: Payload) -> Payload:
        for _ in range(CHAIN_LENGTH):
            body = await link(body)
        return body

    dbos.launch()
    await _call_each(tally.chains, lambda n: chain(payload(n)))
    return tally.figures()


async def temporal(bench: Bench) -> Figures:
    from temporalio import activity
    from temporalio.client import Client
    from temporalio.runtime import Runtime, TelemetryConfig
    from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

    from .temporal_chain import Chain

    tally = Tally(bench.sized(200))

    @activity.defn
    async def link(body: Payload) -> Payload:
        tally.count()
        return body

    runtime = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=None, disable_environment_info=True)
    client = await Client.connect(bench.service, runtime=runtime)

    def run_chain(n: int) -> Awaitable[Payload]:
        return client.execute_workflow(Chain.run, payload(n), id=str(n), task_queue="chains", request_eager_start=True)

    async with Worker(
        client,
        task_queue="chains",
        workflows=[Chain],
        activities=[link],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=CONCURRENCY,
        max_concurrent_workflow_tasks=2 * CONCURRENCY,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(16),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(8),
    ):
        await _call_each(tally.chains, run_chain)
    return tally.figures()


def _celery(bench: Bench, pool: str, processes: int) -> Figures:
    from celery import Celery

    app, tally = Celery(broker=bench.url), Tally(bench.sized(750))
    app.conf.task_acks_late = app.conf.task_reject_on_worker_lost = True
    app.conf.task_ignore_result = app.conf.worker_disable_rate_limits = True
    app.conf.worker_enable_remote_control = app.conf.worker_redirect_stdouts = False
    app.conf.worker_prefetch_multiplier = 0  # no limit, or it would wait for its own late acknowledgements

    @app.task(name="link")
    def link(position: int, body: Payload) -> None:
        if position < CHAIN_LENGTH:
            link.delay(position + 1, body)
        tally.count()

    def stop_when_complete() -> None:
        tally.complete.wait()
        os.kill(os.getpid(), signal.SIGTERM)

    for n in range(tally.chains):
        link.delay(1, payload(n))
    threading.Thread(target=stop_when_complete, daemon=True).start()
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    with contextlib.suppress(SystemExit):
        app.worker_main(["-q", "worker", f"--pool={pool}", f"--concurrency={processes}", "--loglevel=ERROR", *alone])
    return tally.figures()


def celery_solo(bench: Bench) -> Figures:
    return _celery(bench, "solo", 1)


def celery_prefork(bench: Bench) -> Figures:
    return _celery(bench, "prefork", os.cpu_count() or 1)
