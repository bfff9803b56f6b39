"""The orders scenario: many cheap steps with typed inputs, in runs of which half have a group and a priority.

order ─┬─ line × LINES, in one lane, each of which appends to a list
       └─ close, which waits for a signal, calls price (which sleeps), emits an event, and submits ledger elsewhere
"""

import contextlib
import random
from functools import partial
from typing import Any

from pydantic import BaseModel

from .._store.records import PRIORITIES
from ..aio import AsyncMemFence
from ..app import App
from ..step import Step
from .evidence import Evidence
from .journal import Journal
from .payloads import following
from .stored import Task
from .transcripts import CLOCK_SLACK, shown

TASK, LEDGER, SIGNAL = "basket-", "ledger-", "paid"
LINES = 16
WRITERS = {"lines": "line", "entries": "ledger"}
NOTES = "order", "ordered", "dozing", "woke"
_GROUPS = 8
_NAP = 0.02


class Line(BaseModel):
    order: str
    number: int


class Order(BaseModel):
    lines: list[Line]


def ledger_of(task_id: str) -> str:
    return LEDGER + task_id.removeprefix(TASK)


def add_roles(app: App, journal: Journal, size: int) -> None:
    role = partial(app.role, attempts=1000, backoff=0.01)

    @role("line", writes="lines")
    async def line(step: Step[Line]) -> None:
        step.append([following(None, f"{step.input.order}/{step.input.number}", size)])

    @role("price")
    async def price(step: Step[Order]) -> int:
        journal.note("dozing", step.task_id)
        await step.sleep("think", _NAP)
        journal.note("woke", step.task_id)
        return len(step.input.lines)

    @role("ledger", writes="entries")
    async def ledger(step: Step[Line]) -> None:
        step.append([following(None, f"{step.input.order}/{step.input.number}", size)])

    @role("close")
    async def close(step: Step[Order]) -> None:
        payer = "nobody"
        with contextlib.suppress(TimeoutError):  # only if a failover has lost the signal
            payer = await step.wait(SIGNAL, timeout=1)
        total = await step.call(price, step.input)
        step.emit([payer, total])
        step.submit(ledger, Line(order=payer, number=total), task_id=ledger_of(step.task_id))

    @role("order")
    async def order(step: Step[Order]) -> None:
        for each in step.input.lines:
            step.send(line, each)
        step.send(close, step.input)


async def play(fence: AsyncMemFence, journal: Journal, task_id: str, chance: random.Random, patience: float) -> None:
    order = Order(lines=[Line(order=task_id, number=number) for number in range(LINES)])
    standing: dict[str, Any] = {"group": f"shop{chance.randrange(_GROUPS)}", "priority": chance.choice(PRIORITIES)}
    journal.note("order", task_id)
    await fence.signal(task_id, SIGNAL, task_id)
    run = await fence.submit("order", order, task_id=task_id, **chance.choice([standing, {}]))
    journal.note("ordered", task_id)
    await run.wait(patience)


def check(task_id: str, task: Task, ledger: Task, notes: dict[str, list[list[Any]]], evidence: Evidence) -> None:
    runs, expect = task.runs(), partial(evidence.expect, at=evidence.losses_since(notes["order"][0][0]))
    if not expect("atomic-step", "lost-run", runs or not notes["ordered"], task_id) or not runs:
        return
    if not expect("atomic-step", "stuck-run", runs[0]["state"] == "done", f"{task_id}: {runs[0]} {task.work}"):
        return
    lines, wanted = task.writes("lines"), [f"{task_id}/{number}" for number in range(LINES)]
    if expect("atomic-step", "partial-step", len(runs) == 1 and sorted(lines) == sorted(wanted), f"{task_id}: {lines}"):
        expect("in-order", "out-of-order", lines == wanted, f"{task_id}: {lines}")
    entries = ledger.writes("entries")
    detail = f"{task_id} landed one submit, and its target has {len(ledger.runs())} runs: {entries}"
    if expect("submit-once", "lost-run", entries, detail):
        expect("submit-once", "extra-run", len(entries) == len(ledger.runs()) == 1, detail)
        expect("signal-once", "lost-signal", entries[0].startswith(f"{task_id}/"), detail)
    expect("signal-once", "extra-signal", not task.signals(SIGNAL), f"{task_id} still has its signal")
    slept = min(notes["woke"])[0] - min(notes["dozing"])[0]
    expect("same-replay", "short-sleep", slept >= _NAP - CLOCK_SLACK, f"{task_id} slept for {slept:.3f} s")
    if "events_expired" not in runs[0]:
        left = shown(task.events())
        expect("true-stream", "false-stream", left == [[task_id, LINES]], f"{task_id} shows {left}")
    expect("tidy", "scraps", not (scraps := task.scraps() + ledger.scraps()), f"{task_id}: {scraps}")
