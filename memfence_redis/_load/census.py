"""Counts the steps that landed during the load, from the runs' own records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..models import RunStatus
from . import contests, journal, races, ticks

# By the role that a run starts with.
_SCENARIOS = {
    "plan": "pipeline",
    "offer": "races",
    "receive": "races",
    "talk": "talks",
    "capped": "tenants",
    "replay": "replays",
    contests.ROLE: "contests",
    ticks.NAME: ticks.NAME,  # it runs beside the scenarios
}
_CARRIERS = {"offer": races.SUBMITS}  # the steps that memfence adds to carry a submit are not counted


@dataclass
class Census:
    by_scenario: Counter[str] = field(default_factory=Counter)
    replayed_programs: int = 0


def take(done: Iterable[RunStatus], folder: Path) -> Census:
    """Of the runs that were done when the clients stopped. What landed in the others is left out."""
    census, saw = Census(), journal.by_name(folder, "saw")
    for run in (run for run in done if run.role in _SCENARIOS):
        census.by_scenario[_SCENARIOS[run.role]] += run.landed - _CARRIERS.get(run.role, 0)
        census.replayed_programs += contests.replayed(saw.get(run.task_id, ()))
    return census
