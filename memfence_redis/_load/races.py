"""The races scenario: a run submits to another task and asks for approval, while a cancel or its deadline comes.

offer ─┬─ receive × SUBMITS, each a run of its own on another task
       └─ ask, whose refund under a business key needs approval
"""

import asyncio
import contextlib
import random
import time
from functools import partial
from typing import Any

from .._effects.tools import Tool, tool
from ..aio import AsyncMemFence, AsyncRun
from ..app import App
from ..client import MemFence
from ..errors import ApprovalRequired, EffectUnknown, InvalidInput
from ..models import RunStatus
from ..step import Step
from .journal import Journal
from .payloads import following

SENDER, TARGET, TOOL = "race-", "target-", "refund"
SUBMITS = 2
WRITERS = {"offered": "offer", "received": "receive"}
_POLL = 0.005


def target_of(sender: str) -> str:
    return TARGET + sender.removeprefix(SENDER)


def add_roles(app: App, charge: Tool[..., Any], size: int) -> None:
    role = partial(app.role, attempts=1000, backoff=0.01)

    @tool(name=TOOL, policy="ask")
    async def refund(order: str) -> Any:
        return await charge(order)

    @role("offer", writes="offered")
    async def offer(step: Step) -> None:
        step.write(following(step.head.payload, "offer", size))  # how the checker knows that the step landed
        for number in range(SUBMITS):
            step.submit("receive", number, task_id=target_of(step.task_id))
        step.send("ask")
        await asyncio.sleep(_POLL)  # for a cancel to find all that staged

    @role("receive", writes="received")
    async def receive(step: Step) -> None:
        step.write(following(step.head.payload, f"receive{step.input}", size))

    @role("ask")
    async def ask(step: Step) -> None:
        await step.effect(refund, {"order": step.task_id}, key=step.task_id)


async def play(
    fence: AsyncMemFence, journal: Journal, task_id: str, chance: random.Random, patience: float
) -> RunStatus:
    """Lets the run get some way, approves what it has asked for by then, and cancels it unless it has a deadline."""
    deadline = chance.choice([None, 2 ** chance.uniform(-8, 0)])  # spread, so that some fit any machine's pace
    journal.note("race", task_id)
    run = await fence.submit("offer", task_id=task_id, deadline=deadline)
    if deadline is None and chance.random() < 0.5:
        await _until_landed(run, chance.randrange(1 + SUBMITS), patience)
    elif (await run.wait(timeout=patience)).state == "blocked":
        approvals = [
            _approve(fence, journal, task_id, effect.id) for effect in [e async for e in fence.effects(task_id)]
        ]
        await asyncio.gather(*approvals, *([] if deadline else [_cancel_soon(run, chance)]))
    await (run.wait(timeout=patience) if deadline else run.cancel())
    return await run.status()


async def _until_landed(run: AsyncRun, steps: int, patience: float) -> None:
    give_up = time.monotonic() + patience
    while (await run.status()).landed < steps and time.monotonic() < give_up:
        await asyncio.sleep(_POLL)


async def _approve(fence: AsyncMemFence, journal: Journal, task_id: str, effect_id: str) -> None:
    journal.note("approval", task_id)  # first, since this process may not live to hear the answer
    with contextlib.suppress(InvalidInput):  # it has just been withdrawn
        await fence.approve(effect_id, by="memfence load")


async def _cancel_soon(run: AsyncRun, chance: random.Random) -> None:
    await asyncio.sleep(chance.choice([0, 2 ** chance.uniform(-10, -3)]))
    await run.cancel()


def runs_unasked(fence: MemFence, order: str) -> bool:
    """Whether a new caller, whom nobody has approved, gets to run that order's refund."""
    ran = []
    with contextlib.suppress(ApprovalRequired, EffectUnknown):
        fence.effect(tool(lambda order: ran.append(order), name=TOOL, policy="ask"), {"order": order}, key=order)
    return bool(ran)
