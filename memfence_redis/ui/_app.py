"""The web view as an ASGI app: its routes, and who may use them."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import orjson
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from .._operator import values
from .._operator.lookups import NotFound
from .._util import log
from ..client import MemFence
from ..errors import InvalidInput, MemFenceError, OutcomeUnknown, Unavailable
from . import _api

# The page asks again by itself. And a decision that waited for Redis to return would run after its maker gave up.
PATIENCE = 0.4
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATIC = Path(__file__).with_name("static")
# Spelled out, since a system's own table may call scripts plain text, which browsers then refuse.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_USER = "memfence.user"
Handler = Callable[[Request], Awaitable[Response]]


class NotAllowed(MemFenceError):
    tip = "Nothing was done."


_STATUSES = {NotAllowed: 403, NotFound: 404, InvalidInput: 400, Unavailable: 503, OutcomeUnknown: 503}


class View:
    """Without `user`, whoever reaches it acts under the login name of this process."""

    def __init__(self, fence: MemFence, user: Callable[[Request], Any] | None, allow: Callable[..., Any]) -> None:
        self._fence, self._user, self._allow = fence, user, allow
        routes = [Route("/", _file(_STATIC / "index.html")), Route("/api/rights", self._rights)]
        routes += [Route(f"/{path.name}", _file(path)) for path in _STATIC.iterdir() if path.suffix in _MEDIA_TYPES]
        for method, endpoints in ("GET", _api.QUESTIONS), ("POST", _api.ACTIONS):
            routes += [Route(f"/api/{one.__name__}", self._handler(one), methods=[method]) for one in endpoints]
        self._routes = Starlette(routes=routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if scope["type"] != "http":  # no route takes a web socket
            return await self._routes(scope, receive, send)
        name = await _called(self._user, Request(scope)) if self._user else None
        if not isinstance(name, str | None):
            raise TypeError(f"user() returned a {type(name).__name__}. Return the user's name, or None.")
        if self._user and not (name and name.strip()):
            refusal = "You are not signed in. Sign in, and load this page again."
        else:
            refusal = "" if _is_from_the_page(scope) else "Only the page itself may ask for that."
        app = PlainTextResponse(refusal, 403) if refusal else self._routes
        return await app({**scope, _USER: name}, receive, send_with_headers)

    async def _rights(self, request: Request) -> Response:
        user = request.scope[_USER]
        allowed = {action: await _called(self._allow, user, action) for action in set(_api.ACTIONS.values())}
        may = [endpoint.__name__ for endpoint, action in _api.ACTIONS.items() if allowed[action]]
        return _json({"user": user, "may": may, "prefix": self._fence.prefix}, 200)

    def _handler(self, endpoint: _api.Endpoint) -> Handler:
        async def handle(request: Request) -> Response:
            user, action, fields = request.scope[_USER], _api.ACTIONS.get(endpoint), dict(request.query_params)
            try:
                if action:
                    if not await _called(self._allow, user, action):
                        raise NotAllowed(f"{user} may not {action} here.")
                    fields = values.parse((await request.body()).decode(errors="replace"), "The request")
                if not isinstance(fields, dict):
                    raise InvalidInput("The request is not a JSON object.")
                reply = await run_in_threadpool(endpoint, self._fence, _api.Fields(fields, user))
            except MemFenceError as error:
                status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 409)
                return _json(_complaint(error, bool(action)), status)
            if action:
                ids = {name: fields[name] for name in ("task", "run", "id", "role") if name in fields}
                log.emit(logging.INFO, "view_action", user=user, action=endpoint.__name__, **ids)
            return _json(reply | {"user": user}, 200)

        return handle


async def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    """A plain function may block, as on a look-up in a database."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await run_in_threadpool(function, *arguments)
    return await result if inspect.isawaitable(result) else result


def _is_from_the_page(scope: Scope) -> bool:
    """A proxy may change Host. But no page can set Origin or Sec-Fetch-Site, which browsers send over HTTPS."""
    headers = Headers(scope=scope)
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    if origin is None:
        return scope["method"] in ("GET", "HEAD")
    if site is not None:
        return site == "same-origin"
    hosts = headers.get("host", ""), headers.get("x-forwarded-host", "").partition(",")[0].strip()
    return any(origin.lower() == f"{scheme}://{host.lower()}" for host in hosts if host for scheme in ("http", "https"))


def _file(path: Path) -> Handler:
    async def handle(_: Request) -> Response:
        return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])

    return handle


def _json(reply: _api.Reply, status: int) -> Response:
    return Response(orjson.dumps(reply, default=dict), status, media_type="application/json")


def _complaint(error: MemFenceError, is_action: bool) -> _api.Reply:
    """`kind` is the error's class. Its tip is left out where that is advice to a program, or speaks of writing."""
    is_outage = isinstance(error, OutcomeUnknown) or (isinstance(error, Unavailable) and not is_action)
    text = error.args[0] if is_outage else str(error)
    return {"error": text.encode(errors="backslashreplace").decode(), "kind": type(error).__name__}
