"""One task as an operator sees it. A damaged part becomes a finding, and hides nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from .._base import engine_of
from .._effects.listing import describe_all
from .._memory.listing import Standing
from .._redis.requests import Op, for_each
from .._runs.listing import run_status, with_unserved_roles
from .._store import reads, records
from .._store.addresses import Address
from .._store.store import Store
from ..client import MemFence
from ..errors import Damaged, MemFenceError
from ..models import Effect, Entry, Incident, RunState, RunStatus, StepStatus
from . import awaited
from .asking import ask, each_of
from .awaited import Wait
from .conflicts import conflicting_calls
from .families import sort_key
from .findings import Finding, about_damage, about_locks, about_lost_heads, about_waits, explain
from .logs import UNREADABLE, OnDamage
from .lookups import no_task, standings
from .recent import recent

T = TypeVar("T")
_ALL = 10**9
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
    run_count: int
    effect_count: int
    business_effects: int  # how many it has called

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
        except UNREADABLE as error:
            self.add_damage(error)
            return otherwise

    def add_damage(self, error: MemFenceError) -> None:
        """It goes after the other stuck findings, so that a thousand damaged branches do not bury them."""
        _add_damage(self.findings, about_damage(self.task_id, error.args[0]))


def _add_damage(findings: list[Finding], new: Finding) -> None:
    if not any(old == new or old.kind == new.kind == "unknown_secret" for old in findings):
        findings.insert(sum(finding.stuck for finding in findings), new)


def report(fence: MemFence, task_id: str, most_runs: int = _ALL, most_effects: int = _ALL) -> Report:
    """Of its runs and effects, it has those that are open and so many of the newest."""
    task_id = engine_of(fence).store.task_id(task_id)
    findings: list[Finding] = []

    def note(error: MemFenceError) -> None:
        _add_damage(findings, about_damage(task_id, error.args[0]))

    def unless_damaged(read: Callable[[], Iterable[T]]) -> list[T]:
        try:
            return list(read())
        except UNREADABLE as error:
            if not engine_of(fence).store.layout:  # it is the store that cannot be used
                raise
            note(error)
            return []

    places = unless_damaged(lambda: standings(fence, task_id))
    chosen = recent(fence, task_id, [place.mem_ns for place in places if place.mem_rev != 0], most_runs, most_effects)
    steps = unless_damaged(lambda: fence.steps(task_id))
    run_ids = {*chosen.run_ids, *(step.run_id for step in steps)}
    runs = unless_damaged(lambda: ask(fence, _runs, task_id, run_ids, note))
    incidents = unless_damaged(lambda: fence.incidents(task_id))
    effects = unless_damaged(lambda: ask(fence, _effects, task_id, chosen.effects, steps))
    if chosen.lost_heads:
        findings.append(about_lost_heads(task_id, chosen.lost_heads))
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
    counts = max(chosen.run_count, len(runs)), max(chosen.effect_count, len(effects)), chosen.business_effects
    return Report(task_id, state_of(runs), findings, namespaces, runs, steps, effects, incidents, waits, *counts)


def read_heads(fence: MemFence, task: Report, names: list[str]) -> list[Entry]:
    """The heads of those namespaces. A damaged one is left out, and added to the task's findings."""
    return [head for name in names if (head := task.unless_damaged(partial(fence.head, task.task_id, name), None))]


def _runs(store: Store, task_id: str, run_ids: set[str], on_damage: OnDamage) -> Op[list[RunStatus]]:
    def read(run_id: str) -> Op[records.Run | None]:
        try:
            return (yield from reads.run(store, task_id, run_id))
        except Damaged as error:
            on_damage(error)
            return None

    found = yield from for_each(read, ids := sorted(run_ids, reverse=True))
    statuses = [run_status(task_id, run_id, run) for run_id, run in zip(ids, found, strict=True) if run]
    return sorted((yield from with_unserved_roles(store, statuses)), key=lambda run: run.changed, reverse=True)


def _effects(store: Store, task_id: str, chosen: list[Address], steps: list[StepStatus]) -> Op[list[Effect]]:
    """With those that its steps wait on."""
    blocking = {Address.parse(step.effect) for step in steps if step.effect}
    found = yield from describe_all(store, [*{*chosen, *blocking, *(yield from reads.requests(store, task_id))}])
    return sorted(found, key=lambda effect: (effect.changed, effect.id), reverse=True)


def state_of(runs: list[RunStatus]) -> RunState | None:
    """A task's state: blocked or running if any run is, else that of its latest run. None if it has no runs."""
    blocked = [run for run in runs if run.state == "blocked"]
    running = [run for run in runs if run.state == "running"]
    return (blocked or running or runs)[0].state if runs else None
