"""Counts the steps that landed during the load, from the runs' own records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..models import RunStatus
from . import orders, pipeline, ticks

_GROUPED = "priorities and groups"
# By the role that a run starts with: its scenario, and for each of its steps, the features that the step uses.
# The steps that memfence adds to carry a submit are not counted at all.
RUNS: dict[str, tuple[str, list[set[str]]]] = {
    "plan": ("pipeline", [set()] * (3 + pipeline.WIDTH + pipeline.NOTES)),
    "offer": ("races", [{"step.submit"}, set()]),
    "receive": ("races", [set()]),
    "talk": ("talks", [{"waits and signals", "children", "events"}, {"children", "events"}]),
    "capped": ("tenants", [set(), set(), set()]),
    "replay": ("replays", [{"replay matching"}]),  # it always runs again, after its approval
    "order": (
        "orders",
        [
            set(),
            *[{"lists"}] * orders.LINES,
            {"waits and signals", "children", "events", "step.submit"},
            {"children", "sleeps"},
        ],
    ),
    "ledger": ("orders", [{"lists"}]),
    ticks.NAME: (ticks.NAME, [{"schedules"}]),  # it runs beside the scenarios
}


@dataclass
class Census:
    """`featured` counts a step once if it used any feature, and `by_feature` once for each."""

    by_scenario: Counter[str] = field(default_factory=Counter)
    by_feature: Counter[str] = field(default_factory=Counter)
    featured: int = 0


def take(done: Iterable[RunStatus]) -> Census:
    """Of the runs that were done when the clients stopped. What landed in the others is left out."""
    census = Census()
    for run in (run for run in done if run.role in RUNS):
        scenario, steps = RUNS[run.role]
        census.by_scenario[scenario] += len(steps)
        for features in steps:
            used = features | {_GROUPED} if run.group else features
            census.by_feature.update(used)
            census.featured += bool(used)
    return census
