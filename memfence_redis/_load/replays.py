"""The replays scenario: one step whose attempts all differ, and which must still do what one attempt would have done.

Its first attempt may fail at a chosen point, and the later ones run a new version of its code, in which a tool has been
renamed and two finished calls have changed places. Each attempt starts its parallel calls in an order of its own.
Last, it asks approval for awkward values, through a wrapped tool.
"""

import asyncio
import contextlib
import copy
import functools
import random
import secrets
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from .._effects.tools import Tool, tool
from ..aio import AsyncMemFence
from ..app import App
from ..errors import InvalidInput
from ..models import Effect
from ..step import Step
from .evidence import Evidence
from .journal import Journal
from .payloads import AWKWARD, spelled
from .stored import Task

TASK, GATED = "replay-", "checkout"  # not "pay", which the probes leave unknown on purpose
TOOLS = "reserve", "reserve_seat", "confirm", "book", "courier", "post", GATED
CALLS = "reserve", "quote", "leg0", "leg1", "leg2", "deliver", "confirm", GATED
NOTES = "replay", "replaying", "called", "shown"
VALUES: list[Any] = [*AWKWARD, 10**40, -0.0, 1e300, 1e-7, {"b": [1, 1.0], "a": {"1": "1"}}, "4\u200b2", "e\u0301"]
_STAGES = 4


class Script(BaseModel):
    fails_after: int
    wrapper: int
    values: list[int]  # places in VALUES, so that what the step asks for owes nothing to how its input was stored


def _decorated(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    return wrapper


# Each gives a tool in a wrapper, and the arguments that are left for its caller to pass.
WRAPPERS: list[Callable[[Tool[..., Any], dict[str, Any]], tuple[Callable[..., Any], dict[str, Any]]]] = [
    lambda inner, arguments: (_decorated(inner), arguments),
    lambda inner, arguments: (functools.partial(inner, **arguments), {}),
    lambda inner, arguments: (tool(inner, policy="allow", timeout=60), arguments),
]


def _asking(**arguments: Any) -> Any:
    arguments["detail"].clear()  # a policy's copy is its own
    return "ask"


def add_roles(app: App, journal: Journal) -> None:
    async def act(order: str, call: str, detail: Any = None) -> str:
        receipt = secrets.token_hex(8)
        journal.note("called", order, call, receipt, spelled(detail))
        await asyncio.sleep(random.random() / 500)
        return receipt

    async def unless_busy(order: str, call: str) -> str:
        if random.random() < 0.5:
            raise ConnectionRefusedError
        return await act(order, call)

    reserve, renamed = tool(act, name="reserve"), tool(act, name="reserve_seat", was=["reserve"])
    confirm, book, post = (tool(act, name=name) for name in ("confirm", "book", "post"))
    courier, pay = tool(unless_busy, name="courier", harmless=OSError), tool(act, name=GATED, policy=_asking)

    @app.role("replay", attempts=1000, backoff=0.01)
    async def replay(step: Step[Script]) -> Any:
        is_new, got = step.attempt > 1, dict[str, Any]()

        async def call(which: Tool[..., Any], name: str, key: str | None = None, **more: Any) -> Any:
            receipt = await step.effect(which, {"order": step.task_id, "call": name, **more}, key=key)
            return [receipt, spelled(more.get("detail"))]

        async def reserving() -> None:
            moved = functools.partial(step.memo, "seat", functools.partial(call, renamed, "reserve"))
            got["reserve"] = await (moved() if is_new else call(reserve, "reserve"))

        async def confirming() -> None:
            got["confirm"] = await call(confirm, "confirm", key=step.task_id)

        async def leg(name: str) -> None:
            draft = await step.memo(name, _draft)
            got[name] = await call(book, name, detail=draft)

        async def travelling() -> None:
            got["quote"] = await step.memo("quote", functools.partial(call, book, "quote"))
            await asyncio.gather(*(leg(f"leg{number}") for number in random.sample(range(3), 3)))

        async def delivering() -> None:
            try:
                got["deliver"] = await call(courier, "deliver")
            except ConnectionRefusedError:
                got["deliver"] = await call(post, "deliver", detail="instead")

        is_swapped = is_new and step.input.fails_after == _STAGES - 1  # a new call before a finished one would block
        first, last = (confirming, reserving) if is_swapped else (reserving, confirming)
        for number, stage in enumerate([first, travelling, delivering, last]):
            await stage()
            if not is_new and number == step.input.fails_after:
                raise RuntimeError("a planned failure, after which the new code takes over")

        detail = copy.deepcopy([VALUES[place] for place in step.input.values])
        paying = step.effect(
            *WRAPPERS[step.input.wrapper](pay, {"order": step.task_id, "call": GATED, "detail": detail})
        )
        asked = spelled(detail)
        detail.append("an afterthought")
        return got | {GATED: [await paying, asked]}


async def _draft() -> str:
    await asyncio.sleep(random.random() / 500)
    return secrets.token_hex(4)


async def play(fence: AsyncMemFence, journal: Journal, task_id: str, chance: random.Random, patience: float) -> None:
    script = Script(
        fails_after=chance.randrange(_STAGES + 1),
        wrapper=chance.randrange(len(WRAPPERS)),
        values=chance.sample(range(len(VALUES)), 4),
    )
    journal.note("replay", task_id, script.values)
    run = await fence.submit("replay", script, task_id=task_id)
    journal.note("replaying", task_id)
    if (await run.wait(patience)).state != "blocked":
        return
    for request in [effect async for effect in fence.effects(task_id) if effect.state == "pending"]:
        note_shown(journal, request)
        with contextlib.suppress(InvalidInput):  # a failover has lost it
            await fence.approve(request.id, by="memfence load")
    await run.wait(patience)


def note_shown(journal: Journal, request: Effect) -> None:
    """Before the approval, since this process may not live to hear the answer."""
    assert request.origin
    journal.note("shown", request.origin.task_id, spelled(request.arguments.get("detail")))


def check(task_id: str, task: Task, notes: dict[str, list[list[Any]]], evidence: Evidence) -> None:
    """An uninterrupted step makes each of CALLS once, and returns their receipts and what it had passed them."""
    (began, places), runs = notes["replay"][0], task.runs()
    expect = functools.partial(evidence.expect, at=evidence.losses_since(began))
    if not expect("atomic-step", "lost-run", runs or not notes["replaying"], task_id) or not runs:
        return
    if not expect("atomic-step", "stuck-run", runs[0]["state"] == "done", f"{task_id}: {runs[0]} {task.work}"):
        return
    made = {name: [[receipt, seen] for _, call, receipt, seen in notes["called"] if call == name] for name in CALLS}
    result = task.result()
    for name, calls in made.items():
        detail = f"{task_id} made the call {name} as {calls}, and returned {result.get(name)}"
        if expect("same-replay", "repeated-call" if calls else "missing-call", len(calls) == 1, detail):
            expect("same-replay", "other-result", result.get(name) == calls[0], detail)

    asked = spelled([VALUES[place] for place in places])
    views = {
        "the tool": [seen for _, seen in made[GATED]],
        "the approver": [seen for _, seen in notes["shown"]],
        "Redis": [spelled(arguments.get("detail")) for arguments in task.arguments_of(GATED)] or ["nothing"],
    }
    for who, seen in views.items():
        expect("faithful", "changed-value", set(seen) <= {asked}, f"{task_id} asked for {asked}; {who} had {seen}")
    expect("faithful", "lost-safeguard", notes["shown"], f"{task_id} paid without approval")
    expect("tidy", "scraps", not task.scraps(), f"{task_id}: {task.scraps()}")
