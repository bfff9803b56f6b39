"""`memfence worker`."""

import asyncio
import logging
import signal
from typing import Annotated

import typer

from ..runtime.worker import Worker
from . import common


def register(app: typer.Typer) -> None:
    app.command()(worker)


def worker(
    target: Annotated[str, typer.Argument(metavar="MODULE:APP", help="The App, imported from the current folder.")],
    role: Annotated[list[str] | None, typer.Option(help="Serve only this role. Repeat it for more.")] = None,
    concurrency: Annotated[int, typer.Option(help="Steps run at once.")] = 16,
    lease: Annotated[float, typer.Option(help="Seconds until a dead worker's steps are taken over.")] = 30,
    drain: Annotated[float, typer.Option(help="Seconds that running steps get after SIGTERM.")] = 25,
    url: common.Url = common.DEFAULT_URL,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    as_json: Annotated[bool, typer.Option("--json", help="Log JSON lines.")] = False,
) -> None:
    """Run an app's steps until stopped. One signal drains; a second hands everything back at once."""
    common.configure_logging(logging.INFO, as_json=as_json)
    with common.connect(url, prefix) as fence:
        runner = Worker(common.import_app(target), fence, roles=role, concurrency=concurrency, lease=lease, drain=drain)
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: runner.stop())
        asyncio.run(runner.run())
