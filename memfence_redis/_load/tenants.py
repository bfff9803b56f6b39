"""The tenants scenario: runs of a few groups and all priorities, for roles that limit each group.

capped (CONCURRENCY at once for each group) -> paced (RATE a second for each group) -> one of SHARERS

Those share one limit of CONCURRENCY.
"""

import asyncio
import random
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from .._store.records import PRIORITIES
from ..aio import AsyncMemFence
from ..app import App
from ..step import Step
from . import journal
from .evidence import Evidence
from .journal import Journal
from .stored import Task

TASK, GROUPS, CONCURRENCY, RATE = "tenant-", ("large", "large", "large", "small", "other"), 2, 40
SHARERS, _SHARED = ("sharer-a", "sharer-b"), "the shared limit"
_HOLDS_FOR = 0.02
_BURST = 0.05  # seconds' worth of starts that a rate lets come together


def add_roles(app: App, notes: Journal) -> None:
    role = partial(app.role, attempts=1000, backoff=0.01)

    @role("capped", group_concurrency=CONCURRENCY)
    async def capped(step: Step) -> None:
        started = time.time()
        await asyncio.sleep(_HOLDS_FOR)
        notes.note("held", step.input, started)
        step.send("paced", step.input)

    @role("paced", group_rate=RATE)
    async def paced(step: Step) -> None:
        notes.note("paced", step.input)
        step.send(random.choice(SHARERS))

    async def share(step: Step) -> None:
        started = time.time()
        await asyncio.sleep(_HOLDS_FOR)
        notes.note("held", _SHARED, started)

    shared = app.limit("provider", concurrency=CONCURRENCY)
    for name in SHARERS:
        role(name, limit=shared)(share)


async def play(fence: AsyncMemFence, notes: Journal, task_id: str, chance: random.Random, patience: float) -> None:
    group = chance.choice(GROUPS)
    run = await fence.submit("capped", group, task_id=task_id, group=group, priority=chance.choice(PRIORITIES))
    notes.note("tenant", task_id)
    await run.wait(patience)


def check_run(task_id: str, task: Task, submits: list[Any], evidence: Evidence) -> None:
    states, at = [run["state"] for run in task.runs()], [noted for noted, *_ in submits]
    if evidence.expect("atomic-step", "lost-run", states or not submits, task_id, at):
        evidence.expect("atomic-step", "stuck-run", set(states) <= {"done"}, f"{task_id} is {states}")


def check_limits(folder: Path, lease: float, evidence: Evidence) -> None:
    """Counts handlers that really ran. A permit surely lasts for the first half lease of one, unless it was suspended
    just as it began."""
    suspensions = [at for at, fault in journal.read(folder, "fault") if fault == "suspend"]

    def is_sure(started: float) -> bool:
        return not any(at + lease < started < at + 1.5 * lease + 0.25 for at in suspensions)

    changes, starts = defaultdict[str, list[tuple[float, int]]](list), defaultdict[str, list[float]](list)
    for ended, group, started in journal.read(folder, "held"):
        if is_sure(started):
            changes[group] += (started, 1), (min(ended, started + lease / 2), -1)
    for group, its_changes in changes.items():
        running = 0
        for _, change in sorted(its_changes):
            running += change
            if change > 0:
                check = "shared-concurrency" if group == _SHARED else "group-concurrency"
                evidence.expect("in-order", check, running <= CONCURRENCY, f"{running} of {group}")

    for started, group in journal.read(folder, "paced"):
        if is_sure(started):
            starts[group].append(started)
    for group, its_starts in starts.items():
        due = 0.0  # the earliest that the next could have had its permit
        for started in sorted(its_starts):
            early = due - started
            evidence.expect("in-order", "group-rate", early <= _BURST, f"{group} was {early:.2f} s ahead of its rate")
            due = max(due, started - lease / 2) + 1 / RATE
