"""The roles of the pipeline scenario.

plan ─┬─ fetch × WIDTH ── merge ── solve, which has an effect
      └─ note × NOTES, in one lane, the first of which fails once
"""

import asyncio
import secrets
from functools import partial
from typing import Any

from .._effects.tools import Tool, tool
from ..app import App
from ..step import Step
from . import contests, races, replays, talks, tenants, ticks
from .journal import Journal
from .payloads import following

WIDTH, NOTES = 4, 3
WRITERS = {"plan": "plan", "found": "merge", "notes": "note", "answer": "solve"}


def charging(journal: Journal) -> Tool[..., Any]:
    """The outside world: each run leaves a line in the journal, and returns a receipt that no other run has."""

    async def charge(order: str) -> str:
        receipt = secrets.token_hex(8)
        journal.note("effect", order, receipt)
        await asyncio.sleep(0.002)  # for other writers and faults to find it running
        return receipt

    return tool(charge)


def build(journal: Journal, size: int) -> App:
    """With the roles of the other scenarios that have steps, since the same workers serve them all."""
    app, charge = App(), charging(journal)
    role = partial(app.role, attempts=1000, backoff=0.01)  # faults must not make dead letters

    def next_payload(step: Step, label: object = "") -> dict[str, Any]:
        return following(step.head.payload, f"{step.agent_id}{label}", size)

    @role("plan", writes="plan")
    async def plan(step: Step) -> None:
        step.write(next_payload(step))
        step.fan_out("fetch", range(WIDTH), join="merge")
        for number in range(NOTES):
            step.send("note", number)

    @role("note", writes="notes")
    async def note(step: Step) -> None:
        if step.input == 0 and step.attempt == 1:
            raise RuntimeError("a planned failure, which the rest of the lane has to wait out")
        step.write(next_payload(step, step.input))

    @role("fetch", writes="found")
    async def fetch(step: Step) -> None:
        step.write(next_payload(step, step.input))

    @role("merge", writes="found")
    async def merge(step: Step) -> None:
        step.bridge([branch.entry for branch in step.branches if branch.entry], next_payload(step))
        step.send("solve")

    @role("solve", writes="answer")
    async def solve(step: Step) -> Any:
        await step.read("found")
        receipt = await step.effect(charge, {"order": step.task_id})
        step.write(next_payload(step, receipt))
        return receipt

    races.add_roles(app, charge, size)
    talks.add_roles(app, journal, size)
    tenants.add_roles(app, journal)
    ticks.add_roles(app, journal)
    replays.add_roles(app, journal)
    contests.add_roles(app, journal, size)
    return app
