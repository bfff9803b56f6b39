"""One task as an operator sees it. A damaged part becomes a finding, and hides nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from .._effects.listing import describe_all, find_effect
from .._memory.listing import Standing
from .._store import reads
from ..client import MemFence
from ..errors import Damaged
from ..models import Effect, Entry, Incident, RunState, RunStatus, StepStatus
from . import awaited
from .asking import ask, each_of
from .awaited import Wait
from .conflicts import conflicting_calls
from .families import sort_key
from .findings import Finding, about_damage, about_locks, about_lost_heads, about_waits, explain
from .lookups import lost_heads, no_task, standings

T = TypeVar("T")
INCIDENTS = {
    "stale": "refused: the head had moved",
    "busy": "refused: another holder had the lock",
    "not_owner": "refused: another role owns the namespace",
    "lost": "fenced: its lease had lapsed",
    "faded": "refused: the chain is too long without a bridge",
    "desync": "refused: the head disagrees with the log",
    "takeover": "taken over: its worker's lease lapsed",
}


@dataclass
class Report:
    task_id: str
    state: RunState | None
    findings: list[Finding]
    namespaces: dict[str, Standing]
    runs: list[RunStatus]
    steps: list[StepStatus]
    effects: list[Effect]
    incidents: list[Incident]
    waits: list[Wait]

    @property
    def heading(self) -> str:
        """A heading for its findings."""
        stuck = {finding.kind for finding in self.findings if finding.stuck}
        if not stuck:
            return "Where it stands"
        return "What needs a person" if self.state == "done" or stuck == {"question"} else "Why it is stuck"

    def standing(self, mem_ns: str) -> Standing:
        """An empty namespace's, for one that only an effect or an incident names."""
        return self.namespaces.get(mem_ns) or Standing(mem_ns, 0)

    def unless_damaged(self, read: Callable[[], T], otherwise: T) -> T:
        try:
            return read()
        except Damaged as error:
            self.add_damage(error)
            return otherwise

    def add_damage(self, error: Damaged) -> None:
        """It goes after the other stuck findings, so that a thousand damaged branches do not bury them."""
        self.findings.insert(sum(f.stuck for f in self.findings), about_damage(self.task_id, error.args[0]))


def report(fence: MemFence, task_id: str) -> Report:
    findings: list[Finding] = []

    def unless_damaged(read: Callable[[], Iterable[T]]) -> list[T]:
        try:
            return list(read())
        except Damaged as error:
            findings.append(about_damage(task_id, error.args[0]))
            return []

    places = unless_damaged(lambda: standings(fence, task_id))
    runs = unless_damaged(lambda: fence.runs(task_id))
    steps = unless_damaged(lambda: fence.steps(task_id))
    incidents = unless_damaged(lambda: fence.incidents(task_id))
    effects = unless_damaged(lambda: effects_of(fence, task_id, steps))
    with_head = [place.mem_ns for place in places if place.mem_rev != 0]
    if lost := unless_damaged(lambda: lost_heads(fence, task_id, with_head)):
        findings.append(about_lost_heads(task_id, lost))
    if not (places or runs or steps or incidents or effects or findings or ask(fence, awaited.inboxes, task_id)):
        raise no_task(fence, task_id)
    at_odds = {effect.id: unless_damaged(partial(ask, fence, conflicting_calls, effect)) for effect in effects}
    cancelled = {run.run_id for run in runs if run.state == "cancelled"}
    waits = unless_damaged(lambda: each_of(fence, awaited.waits, task_id, None)) if steps else []
    waits = [wait for wait in waits if wait.run_id not in cancelled]
    waiting = {wait.step_id for wait in waits if wait.state == "open"}
    others = [step for step in steps if not (step.state == "parked" and step.step_id in waiting)]
    findings += explain(runs, others, effects, unless_damaged(fence.queues) if others else [], at_odds, task_id)
    findings += about_waits(task_id, waits)
    findings += about_locks(places, steps)
    findings.sort(key=lambda finding: not finding.stuck)
    namespaces = {place.mem_ns: place for place in sorted(places, key=lambda place: sort_key(place.mem_ns))}
    return Report(task_id, state_of(runs), findings, namespaces, runs, steps, effects, incidents, waits)


def read_heads(fence: MemFence, task: Report, names: list[str]) -> list[Entry]:
    """The heads of those namespaces. A damaged one is left out, and added to the task's findings."""
    return [head for name in names if (head := task.unless_damaged(partial(fence.head, task.task_id, name), None))]


def effects_of(fence: MemFence, task_id: str, steps: list[StepStatus]) -> list[Effect]:
    """The effects of the task's steps, and those under a business key that it has called or waits on."""
    shared = ask(fence, describe_all, ask(fence, reads.business_effects, task_id))
    found = {effect.id: effect for effect in (*fence.effects(task_id), *shared)}
    for effect_id in {step.effect for step in steps if step.effect} - found.keys():
        if blocking := ask(fence, find_effect, effect_id):
            found[blocking.id] = blocking
    return sorted(found.values(), key=lambda effect: effect.changed, reverse=True)


def state_of(runs: list[RunStatus]) -> RunState | None:
    """A task's state: blocked or running if any run is, else that of its latest run. None if it has no runs."""
    blocked = [run for run in runs if run.state == "blocked"]
    running = [run for run in runs if run.state == "running"]
    return (blocked or running or runs)[0].state if runs else None
