"""The server for one person. Its token starts every path: a cookie would also go to other ports of the host."""

import contextlib
import re
import secrets
import socket
from collections.abc import Iterator
from concurrent.futures import wait

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from .._base import engine_of
from .._operator.asking import impatient
from .._util.threads import in_thread
from ..client import MemFence
from ..errors import ConfigError, InvalidInput
from ._app import HEADERS, PATIENCE, View

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for the near end of a tunnel


@contextlib.contextmanager
def serving(fence: MemFence, port: int) -> Iterator[str]:
    if not isinstance(fence, MemFence):
        raise InvalidInput("The web view needs a blocking client.", "Pass a MemFence.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"The web view cannot listen on port {port}: {error}.", "Choose another port.") from None
    twin = impatient(fence, PATIENCE)
    with listener, contextlib.closing(engine_of(twin)), _running(twin, listener) as url:
        yield url


@contextlib.contextmanager
def _running(fence: MemFence, listener: socket.socket) -> Iterator[str]:
    token = secrets.token_urlsafe(24)
    app = _guarded(Router([Mount(f"/{token}", View(fence, None, lambda user, action: True))]), token)
    # No logging of its own: every path holds the token, and a library does not configure logging.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False, server_header=False
    )
    server = uvicorn.Server(config)
    running = in_thread(lambda: server.run([listener]))
    try:
        while not server.started:
            if wait([running], timeout=0.01).done:
                raise ConfigError(f"The web view did not start: {running.exception()!r}.")
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
    finally:
        server.should_exit = True
        wait([running], timeout=10)


def _refusal(scope: Scope, token: str) -> str | None:
    if not _LOOPBACK.fullmatch(Headers(scope=scope).get("host", "")):
        return "This page answers only at 127.0.0.1 or localhost."
    if not secrets.compare_digest(scope["path"][1:].partition("/")[0].encode(), token.encode()):
        return "Open the whole address that `memfence ui` printed. Its token changes at each start."
    return None


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(scope, token)
        await (PlainTextResponse(refusal, 403, HEADERS) if refusal else app)(scope, receive, send)

    return guard
