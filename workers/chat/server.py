"""The chat's HTTP side. It keeps no state: conversations, streams and approvals are all in Redis."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from memfence_redis import AsyncMemFence, AsyncRun, Event, InvalidInput, MemFenceError, StaleDecision
from memfence_redis.models import Effect

from .agent import MESSAGES_KEPT

USER = "ada"  # a real shop takes this from its login, and checks that the conversation is that user's
HERE = Path(__file__).parent
POLICY = {"Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"}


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
        with suppress(TimeoutError):  # an unknown run or id raises here, while it can still be an HTTP error
            await anext(run.events(after, timeout=0), None)

        async def lines() -> AsyncIterator[str]:
            yield "retry: 500\n\n"
            async for event in run.events(after):
                body = {"kind": event.kind, "data": await details(fence, run, event)}
                yield f"id: {event.id}\ndata: {json.dumps(body)}\n\n"

        return StreamingResponse(lines(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})

    async def stop(request: Request) -> Response:
        return JSONResponse(await run_of(request).cancel())

    async def decide(request: Request) -> Response:
        """Stands for the staff's own page. Never give this route to customers."""
        wanted, verdict = request.query_params.get("effect"), request.query_params.get("verdict", "")
        verdicts = {"approve": fence.approve, "deny": fence.deny}
        for refund in await waiting_refunds(fence, run_of(request)):
            if refund.id == wanted and verdict in verdicts:
                await verdicts[verdict](refund.id, by="chat page", expect=refund.version)  # unless another was first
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
        Route("/kill-worker", kill, methods=["POST"]),
    ]
    return local_only(
        Starlette(routes=routes, exception_handlers={ValidationError: refuse, MemFenceError: refuse}), port
    )


async def details(fence: AsyncMemFence, run: AsyncRun, event: Event) -> Any:
    """The event's data, with what the page needs to show a run that is blocked or has ended."""
    if event.kind == "blocked":
        refunds = [{"id": refund.id, **refund.arguments} for refund in await waiting_refunds(fence, run)]
        return {"reason": event.data, "refunds": refunds}
    if event.kind == "end":
        status = await run.status()
        answer = await run.result() if status.state == "done" else None
        return {"state": event.data, "reason": status.reason, "answer": answer}
    return event.data


async def waiting_refunds(fence: AsyncMemFence, run: AsyncRun) -> list[Effect]:
    blocking = {step.effect for step in await fence.steps(run.task_id) if step.run_id == run.run_id}
    return [
        effect async for effect in fence.effects(run.task_id) if effect.id in blocking and effect.state == "pending"
    ]


def local_only(app: ASGIApp, port: int) -> ASGIApp:
    """Binding to loopback is not enough: any site that is open in the browser can send requests there."""
    hosts = {name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Request(scope).headers
        host = headers.get("host")
        local = host in hosts and headers.get("origin") in (None, f"http://{host}")
        await (app if local else PlainTextResponse("This chat answers only its own page.", 403))(scope, receive, send)

    return guarded
