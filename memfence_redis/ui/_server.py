"""The web server. The token is the first part of every path: a cookie would also go to other ports of the host."""

import contextlib
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import wait
from pathlib import Path

import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._operator import values
from .._operator.asking import with_patience
from .._operator.lookups import NotFound
from .._util.threads import in_thread
from ..client import MemFence
from ..errors import ConfigError, InvalidInput, MemFenceError, OutcomeUnknown, Unavailable
from . import _api

_STATIC = Path(__file__).with_name("static")
# Spelled out, since a system's own table may call scripts plain text, which browsers then refuse.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for the near end of a tunnel
# The page asks again by itself. And a decision that waited for Redis to return would run after its maker gave up.
_PATIENCE = 0.4
_STATUSES = {NotFound: 404, InvalidInput: 400, Unavailable: 503, OutcomeUnknown: 503}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
Handler = Callable[[Request], Awaitable[Response]]


@contextlib.contextmanager
def serving(fence: MemFence, port: int) -> Iterator[str]:
    if not isinstance(fence, MemFence):
        raise InvalidInput("The web view needs a blocking client.", "Pass a MemFence.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"The web view cannot listen on port {port}: {error}.", "Choose another port.") from None
    with listener, with_patience(fence, _PATIENCE) as impatient, _running(impatient, listener) as url:
        yield url


@contextlib.contextmanager
def _running(fence: MemFence, listener: socket.socket) -> Iterator[str]:
    token = secrets.token_urlsafe(24)
    app = _guarded(_application(fence, token), token)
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


def _application(fence: MemFence, token: str) -> Starlette:
    routes = [Route("/", _file(_STATIC / "index.html"))]
    routes += [Route(f"/{path.name}", _file(path)) for path in _STATIC.iterdir() if path.suffix in _MEDIA_TYPES]
    for method, endpoints in ("GET", _api.QUESTIONS), ("POST", _api.ACTIONS):
        routes += [Route(f"/api/{one.__name__}", _endpoint(fence, one), methods=[method]) for one in endpoints]
    return Starlette(routes=[Mount(f"/{token}", routes=routes)])


def _file(path: Path) -> Handler:
    async def handle(_: Request) -> Response:
        return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])

    return handle


def _endpoint(fence: MemFence, endpoint: _api.Endpoint) -> Handler:
    async def handle(request: Request) -> Response:
        try:
            fields = dict(request.query_params)
            if request.method == "POST":
                fields = values.parse((await request.body()).decode(errors="replace"), "The request")
            if not isinstance(fields, dict):
                raise InvalidInput("The request is not a JSON object.")
            reply, status = await run_in_threadpool(endpoint, fence, _api.Fields(fields)), 200
            reply["prefix"] = fence.prefix
        except MemFenceError as error:
            reply = _complaint(error, request.method == "POST")
            status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 409)
        return Response(orjson.dumps(reply, default=dict), status, media_type="application/json")

    return handle


def _complaint(error: MemFenceError, is_action: bool) -> _api.Reply:
    """`kind` is the error's class. Its tip is left out where that is advice to a program, or speaks of writing."""
    is_outage = isinstance(error, OutcomeUnknown) or (isinstance(error, Unavailable) and not is_action)
    text = error.args[0] if is_outage else str(error)
    return {"error": text.encode(errors="backslashreplace").decode(), "kind": type(error).__name__}


def _refusal(scope: Scope, token: str) -> str | None:
    headers = Headers(scope=scope)
    host, origin = headers.get("host", ""), headers.get("origin")
    if not _LOOPBACK.fullmatch(host):
        return "This page answers only at 127.0.0.1 or localhost."
    if origin != f"http://{host}" and (origin is not None or scope["method"] not in ("GET", "HEAD")):
        return "Only the page itself may ask for that."
    if not secrets.compare_digest(scope["path"][1:].partition("/")[0].encode(), token.encode()):
        return "Open the whole address that `memfence ui` printed. Its token changes at each start."
    return None


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(scope, token)
        await (PlainTextResponse(refusal, 403) if refusal else app)(scope, receive, send_with_headers)

    return guard
