"""The archive scenario: tasks pass through an encrypted store of their own, and get a write just as they expire."""

import asyncio
import random
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..aio import AsyncMemFence
from ..app import App
from ..client import MemFence
from ..step import Step
from ..worker import Worker
from . import journal
from .evidence import Evidence
from .journal import Journal
from .plan import Plan
from .stored import Stored

NAME, RETENTION = "archive", 0.25
_MARK, _STUCK_AFTER = "in the clear", 60
app = App()


@app.role(NAME, writes="notes", attempts=1000, backoff=0.01)
async def _note(step: Step[str]) -> str:
    step.emit(step.input)
    step.append([await step.memo("copy", lambda: step.input)])
    return step.input


def settings(plan: Plan, folder: Path) -> dict[str, Any]:
    return _encrypted(plan, "archived") | {"retention": RETENTION, "archive": str(folder / NAME)}


def _encrypted(plan: Plan, name: str) -> dict[str, Any]:
    return {"prefix": f"{plan.prefix}:_{name}", "replicas": plan.replicas, "secret": plan.prefix, "encrypt": True}


async def play(fence: AsyncMemFence, notes: Journal, task_id: str, chance: random.Random, patience: float) -> None:
    run = await fence.submit(NAME, first := f"{_MARK} 1", task_id=task_id)
    notes.note("archived", task_id, first)
    await run.wait(patience)
    await asyncio.sleep(RETENTION * chance.uniform(0.8, 1.6))
    await fence.append(task_id, "notes", [late := f"{_MARK} 2"], agent_id=NAME)
    notes.note("archived", task_id, late)


def check(plan: Plan, folder: Path, evidence: Evidence) -> int:
    """Once every task has expired, the archive must have all that was acknowledged, and nothing in the clear.

    Returns how many tasks it restored.
    """
    assert plan.url
    written, restored = defaultdict[str, dict[str, float]](dict), set()
    for at, task_id, item in journal.read(folder, "archived"):
        written[task_id][item] = at
    with (
        MemFence.from_url(plan.url, patience=30, **settings(plan, folder)) as fence,
        MemFence.from_url(plan.url, patience=30, **_encrypted(plan, "restored")) as other,
    ):
        fence.sweep()
        _expire_all(fence, evidence)
        for task_id, items in written.items():
            found = []
            for export in fence.archived(task_id):
                evidence.expect("tidy", "clear-text", _MARK not in Path(export).read_text("utf-8"), export)
                other.restore(export)
                restored.add(task_id)
                found += (kept := other.items(task_id, "notes"))
                evidence.expect("resend-safe", "applied-twice", len(set(kept)) == len(kept), export)
                other.delete(task_id)
            for item, at in items.items():
                detail = f"{task_id} was archived with {found}"
                evidence.expect("linear-head", "lost-update", item in found, detail, evidence.losses_since(at))
    return len(restored)


def _expire_all(fence: MemFence, evidence: Evidence) -> None:
    stored, fewest, give_up = Stored(fence), float("inf"), 0.0
    with Worker(app, fence, concurrency=64, lease=10):
        while left := stored.task_ids():
            if len(left) < fewest:
                fewest, give_up = len(left), time.monotonic() + _STUCK_AFTER
            if time.monotonic() > give_up:
                break
            time.sleep(0.2)
    evidence.expect("tidy", "unarchived-task", not left, sorted(left)[:3])
