"""The chat's HTTP side. It keeps no state: conversations, streams and approvals are all in Redis."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from memfence_redis import AsyncMemFence, AsyncRun, InvalidInput, MemFenceError, StaleDecision, Unavailable

from .. import shop
from .agent import MESSAGES_KEPT
from .progress import progress

USER = "ada"  # a real shop takes this from its login, and checks that the conversation is that user's
HERE = Path(__file__).parent
POLICY = {"Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"}
STREAM_SECONDS = 1  # a browser has six connections to a server, for all its tabs, so no stream keeps one for long
NOT_FOUND = '<!doctype html><title>Support chat</title><p>There is no chat at this address. <a href="/">New chat</a>'


class Said(BaseModel):
    """A message, or an answer to the question whose event id is `reply_to`. Sent twice, a `key` counts once."""

    text: str = Field(min_length=1, max_length=4000)
    key: str = Field(min_length=1, max_length=100)
    reply_to: str | None = None


def website(fence: AsyncMemFence, port: int, kill_worker: Callable[[], None]) -> ASGIApp:
    def task_of(request: Request) -> str:
        return f"webchat:{request.path_params['chat']}"

    def run_of(request: Request) -> AsyncRun:
        return fence.run(task_of(request), request.path_params["run"])

    async def messages(request: Request) -> Response:
        return JSONResponse(await fence.items(task_of(request), "sent", last=MESSAGES_KEPT))

    async def say(request: Request) -> Response:
        task_id, said = task_of(request), Said.model_validate_json(await request.body())
        if said.reply_to:
            await fence.signal(task_id, "answer", said.text, key=said.key, reply_to=said.reply_to)
            return JSONResponse(None)
        incoming = {"user": USER, "text": said.text}
        run = await fence.submit("chat", incoming, task_id=task_id, key=said.key, if_busy="cancel")
        sent = {"run": run.run_id, "text": said.text}
        await fence.append(task_id, "sent", [sent], agent_id="web", key=said.key)
        return JSONResponse(sent)

    async def events(request: Request) -> Response:
        run, after = run_of(request), request.headers.get("last-event-id") or None
        stream = lines(fence, run, after)
        first = await anext(stream)  # an unknown run or id raises here, while it can still be an HTTP error

        async def body() -> AsyncIterator[str]:
            yield f"retry: 200\n\n{first}"
            async for line in stream:
                yield line

        return StreamingResponse(body(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})

    async def orders(request: Request) -> Response:
        return JSONResponse(await asyncio.to_thread(shop.list_orders, USER))

    async def stop(request: Request) -> Response:
        return JSONResponse(await run_of(request).cancel())

    async def decide(request: Request) -> Response:
        """Stands for the staff's own page. Never give this route to customers."""
        wanted, verdict = request.query_params.get("effect", ""), request.query_params.get("verdict", "")
        verdicts = {"approve": fence.approve, "deny": fence.deny}
        for refund in (await progress(fence, run_of(request)))["refunds"]:
            if (refund["id"], refund["state"]) == (wanted, "pending") and verdict in verdicts:
                await verdicts[verdict](wanted, by="chat page", expect=refund["version"])  # unless another was first
                return JSONResponse(None)
        return PlainTextResponse("No such refund is waiting for that decision.", 400)

    async def kill(request: Request) -> Response:
        kill_worker()
        return JSONResponse(None)

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, ValidationError):
            return PlainTextResponse("Send JSON with a key, and a text of 1 to 4,000 characters.", 400)
        return PlainTextResponse(str(error), 400 if isinstance(error, InvalidInput | StaleDecision) else 503)

    routes = [
        Route("/", lambda request: FileResponse(HERE / "page.html", headers=POLICY)),
        Route("/page.js", lambda request: FileResponse(HERE / "page.js", media_type="text/javascript")),
        Route("/chats/{chat:uuid}", messages),
        Route("/chats/{chat:uuid}", say, methods=["POST"]),
        Route("/chats/{chat:uuid}/{run}/events", events),
        Route("/chats/{chat:uuid}/{run}/stop", stop, methods=["POST"]),
        Route("/chats/{chat:uuid}/{run}/decide", decide, methods=["POST"]),
        Route("/orders", orders),
        Route("/kill-worker", kill, methods=["POST"]),
    ]
    handlers: dict[Any, Any] = {ValidationError: refuse, MemFenceError: refuse}
    handlers[404] = lambda request, error: HTMLResponse(NOT_FOUND, 404)
    return local_only(Starlette(routes=routes, exception_handlers=handlers), port)


async def lines(fence: AsyncMemFence, run: AsyncRun, after: str | None) -> AsyncIterator[str]:
    """The run's next events, and where it stands. The browser comes back for more until it is told `over`."""

    def line(kind: str, data: Any = None) -> str:
        return f"data: {json.dumps({'kind': kind, 'data': data})}\n\n"

    try:
        try:
            async for event in run.events(after, timeout=STREAM_SECONDS):
                yield f"id: {event.id}\n{line(event.kind, event.data)}"
                if event.kind in ("question", "blocked"):
                    yield line("progress", await progress(fence, run))
        except TimeoutError:
            yield line("progress", await progress(fence, run))
            return
        yield line("progress", now := await progress(fence, run))
        if all(refund["state"] != "running" for refund in now["refunds"]):  # one that has started outlasts a Stop
            yield line("over")
    except Unavailable:  # not an HTTP error, after which a browser would give up
        yield line("outage")


def local_only(app: ASGIApp, port: int) -> ASGIApp:
    """Binding to loopback is not enough: any site that is open in the browser can send requests there."""
    hosts = {name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Request(scope).headers
        host = headers.get("host")
        local = host in hosts and headers.get("origin") in (None, f"http://{host}")
        await (app if local else PlainTextResponse("This chat answers only its own page.", 403))(scope, receive, send)

    return guarded
