"""A schedule that every client process keeps, from the start of the load to its end."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import pairwise
from typing import Any

from ..app import App
from ..step import Step
from .evidence import Evidence
from .journal import Journal

NAME = "tick"
TASK = f"{NAME}:"
_EVERY = 0.1


def add_roles(app: App, journal: Journal) -> None:
    @app.role(NAME, attempts=1000, backoff=0.01)
    async def tick(step: Step) -> None:
        await step.memo("begun", str)  # unlike the beginning of a step, this waits for the replicas
        journal.note("ticked", step.task_id)


def declare(app: App) -> None:
    app.schedule(NAME, NAME, every=_EVERY)


def instant_of(task_id: str) -> datetime:
    return datetime.fromisoformat(task_id.removeprefix(TASK).rpartition(":")[0])


def check(runs: Mapping[str, list[dict[str, Any]]], ticked: Iterable[list[Any]], evidence: Evidence) -> None:
    """`runs` has the runs of each of the schedule's tasks."""
    for at, task_id in ticked:
        evidence.expect("atomic-step", "lost-run", runs.get(task_id), task_id, [at])
    by_instant = defaultdict[datetime, list[dict[str, Any]]](list)
    for task_id, its_runs in runs.items():
        by_instant[instant_of(task_id)] += its_runs
    for instant, started in by_instant.items():
        states = [run["state"] for run in started]
        evidence.expect("submit-once", "instant-twice", len(started) == 1, f"{instant} has {len(started)} runs")
        evidence.expect("atomic-step", "stuck-run", set(states) <= {"done"}, f"the run of {instant} is {states}")
    in_turn = [(instant, run) for instant in sorted(by_instant) for run in by_instant[instant]]
    for (_, earlier), (instant, later) in pairwise(in_turn):
        evidence.expect("in-order", "overlapping-runs", earlier["changed"] <= later["created"], instant)
