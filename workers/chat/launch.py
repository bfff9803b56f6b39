"""Starts the chat: Redis, a web server, and a worker process that is replaced when it dies."""

import argparse
import asyncio
import multiprocessing
import os
import signal
import socket
import sqlite3
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from memfence_redis import AsyncMemFence, MemFence, MemFenceError, Worker

from .. import shop
from .agent import app

LEASE = 2  # seconds until a killed worker's reply goes on. In production, keep the default: a pause looks like a death.
ORDERS = ("A1", "kettle", 4000), ("A2", "toaster", 2500)


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description="A support chat in your browser.")
    setting = os.environ.get
    parser.add_argument("--port", type=int, default=8765, help="on 127.0.0.1; 0 picks a free one")
    parser.add_argument("--url", default=setting("MEMFENCE_URL"), help="your Redis, in place of a private one")
    parser.add_argument("--prefix", default=setting("MEMFENCE_PREFIX", "memfence"), help="what every key starts with")
    parser.add_argument("--llm-url", default=setting("MEMFENCE_LLM_URL", ""), help="an OpenAI-compatible endpoint")
    parser.add_argument("--model", default=setting("MEMFENCE_LLM_MODEL", ""), help="the model's name there")
    options = parser.parse_args()
    if options.llm_url and not options.model:
        parser.error("--llm-url needs --model.")
    for package, extra in [("starlette", "ui"), ("uvicorn", "ui")] + [("openai", "llm")] * bool(options.llm_url):
        if not find_spec(package):
            sys.exit(f"The {package} package is not installed. Install memfence's `{extra}` extra.")
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except (OSError, OverflowError):
        sys.exit(f"Cannot listen on port {options.port}. Choose another with --port.")
    os.environ.update(MEMFENCE_LLM_URL=options.llm_url, MEMFENCE_LLM_MODEL=options.model)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with listener, tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        if not options.url:  # a private Redis forgets everything at the end, so its shop does too
            os.environ.setdefault("SHOP_DB", str(Path(folder, "shop.db")))
        try:
            asyncio.run(serve(listener, options.url, options.prefix))
        except MemFenceError as error:
            sys.exit(str(error))


async def serve(listener: socket.socket, url: str | None, prefix: str) -> None:
    import uvicorn

    from .server import USER, website

    options: dict[str, Any] = {"prefix": prefix, "secret": os.environ.get("MEMFENCE_SECRET") or None}
    hasty: dict[str, Any] = options | {"patience": 2}  # the page should soon hear of an outage
    async with AsyncMemFence.from_url(url, **hasty) if url else AsyncMemFence.embedded(**hasty) as fence:
        await fence.queues()  # a wrong URL fails here, rather than in the page
        for order_id, item, cents in ORDERS:
            with suppress(sqlite3.IntegrityError):
                shop.add_order(order_id, USER, item, cents)

        def start_worker() -> BaseProcess:
            process = multiprocessing.get_context("spawn").Process(target=work, args=(url or fence.url, options))
            process.start()
            print(f"The worker is process {process.pid}.", flush=True)
            return process

        worker, port = start_worker(), listener.getsockname()[1]

        async def replace_dead_workers() -> None:
            nonlocal worker
            while True:
                await asyncio.sleep(0.5)
                if not worker.is_alive():
                    worker = start_worker()

        supervisor = asyncio.create_task(replace_dead_workers())
        try:
            site = website(fence, port, kill_worker=lambda: worker.kill())
            config = uvicorn.Config(site, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=5)
            print(f"Open http://127.0.0.1:{port}/ and press Ctrl-C here when you are done.", flush=True)
            await uvicorn.Server(config).serve([listener])
        finally:
            supervisor.cancel()
            worker.kill()
            worker.join()


def work(url: str, options: dict[str, Any]) -> None:
    """The worker's process, which ends with its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent
    with MemFence.from_url(url, **options) as fence, Worker(app, fence, lease=LEASE, drain=0):
        parent.join()
