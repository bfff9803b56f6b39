"""`memfence ui`."""

import contextlib
import signal
import time
from typing import Annotated

import typer

from ..ui import serve
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Prefix, Url


def register(app: typer.Typer) -> None:
    common.add(app, "Look", ui, "ui --open", "ui --port 8765")


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. By default, any free one.")] = 0,
    launch: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Serve the web view on this machine, until Ctrl-C. Its address holds the token."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        fence = stack.enter_context(common.connect(url, prefix))
        with common.needs_extra("ui"):
            address = stack.enter_context(serve(fence, port))
        fence.queues()  # a wrong URL is better told here than on the page
        output.outcome(as_json, {"url": address}, address)
        output.note("Whoever has this address can read every task and approve effects. Ctrl-C stops.")
        if launch:
            typer.launch(address)
        while True:
            time.sleep(0.2)
