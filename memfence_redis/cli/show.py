"""`memfence show`: why a task is stuck, and who wrote what."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from .._operator import search
from .._operator.families import few_of
from .._operator.findings import Finding, counted
from .._operator.lookups import NotFound, revision
from .._operator.report import INCIDENTS, Report, read_heads, report
from .._operator.values import clipped, to_judge
from ..client import MemFence
from ..errors import InvalidInput
from ..models import Effect, Entry, Incident, StepStatus
from . import common, output
from .common import DEFAULT_PREFIX, DEFAULT_URL, AsJson, Prefix, TaskId, Url

T = TypeVar("T")
_BRANCHES = 3
_ROWS = 8
_NAMESPACES = 40


def register(app: typer.Typer) -> None:
    common.add(app, "Look", show, "show user:42", "show user:42 plan", "show user:42 plan --rev 3 --json")


def show(
    task_id: TaskId,
    mem_ns: Annotated[str | None, typer.Argument(metavar="[NAMESPACE]", help="Show its head in full.")] = None,
    rev: Annotated[int | None, typer.Option(min=1, help="That revision rather than the head.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row, owners and tracebacks.")] = False,
    url: Url = DEFAULT_URL,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Say why a task is stuck and who wrote its memory, or show one revision in full."""
    if rev is not None and mem_ns is None:
        raise InvalidInput("--rev needs a namespace.", "Name one after the task.")
    with common.connect(url, prefix) as fence:
        task_id = search.task_meant(fence, task_id)
        if mem_ns is not None:
            return (common.print_json if as_json else output.whole_entry)(revision(fence, task_id, mem_ns, rev))
        task = _report(fence, task_id)
        written = [name for name, place in task.namespaces.items() if place.mem_rev != 0]
        names = written if everything or as_json else few_of(written, _BRANCHES, _NAMESPACES)
        names += [name for name in written if task.namespaces[name].mem_rev is None and name not in names]
        heads = read_heads(fence, task, names)
    if as_json:
        findings, places = ([row._asdict() for row in rows] for rows in (task.findings, task.namespaces.values()))
        return common.print_json(vars(task) | {"findings": findings, "namespaces": places, "heads": heads})
    return _print_task(task, heads, len(written) - len(names), everything)


def _report(fence: MemFence, task_id: str) -> Report:
    try:
        return report(fence, task_id)
    except NotFound as error:
        if found := search.matches(fence, task_id):
            more = " `memfence tasks START` lists more." if len(found) > _ROWS else ""
            error.tip = f"Did you mean {' or '.join(map(repr, found[:_ROWS]))}?{more}"
        raise


def _print_task(task: Report, heads: list[Entry], hidden: int, everything: bool) -> None:
    def more(count: int) -> None:
        if count > 0:
            output.say(output.text(f"and {count:,} more: add --all", "dim"))

    def section(title: str, rows: list[T], print_rows: Callable[[list[T]], None]) -> None:
        if rows:
            output.heading(title)
            print_rows(rows if everything else rows[:_ROWS])
            more(0 if everything else len(rows) - _ROWS)

    def findings(found: list[Finding]) -> None:
        for one in found:
            output.finding(one)

    output.say(output.text(f"Task {task.task_id}", "bold"), "  ", output.state(task.state))
    section(task.heading, task.findings, findings)
    if heads:
        output.heading("Memory")
        output.entries(sorted(heads, key=lambda head: head.timestamp))
        more(hidden)
    if everything:
        places = [(p.mem_ns, ", ".join(p.owners), p.locked_by) for p in task.namespaces.values()]
        section("Owners", places, lambda rows: output.table(("namespace", "owners", "locked by"), rows))
    section("Runs", task.runs, lambda runs: output.runs(runs, with_task=False))
    section("Steps that have not landed", sorted(task.steps, key=lambda step: not step.error), _steps)
    section("Effects", task.effects, _effects)
    section("Refused writes and takeovers", task.incidents[::-1], _incidents)
    for step in task.steps if everything else ():
        if step.traceback:
            output.heading(f"Last failure of step {step.step_id}{f', in branch {step.branch}' if step.branch else ''}")
            if step.branch_input is not None:
                output.say("its branch's input: ", to_judge(step.branch_input))
            if step.state == "dead":
                output.say("input: ", to_judge(step.input))
            output.say(output.text(step.traceback.rstrip(), lines=True))
    if not everything and (failed := sum(bool(step.traceback) for step in task.steps)):
        output.say()
        output.say(output.text(f"Add --all for {counted(failed, 'traceback')}.", "dim"))


def _steps(steps: list[StepStatus]) -> None:
    def row(step: StepStatus) -> tuple[object, ...]:
        who = step.step_id, step.role, output.state(step.state), step.branch
        detail = step.worker if step.state == "running" else output.headline(step.error)
        return *who, step.failures or None, step.crashes or None, step.until and output.ago(step.until), detail

    output.table(("step", "role", "state", "branch", "failures", "crashes", "until", "detail"), map(row, steps))


def _effects(effects: list[Effect]) -> None:
    def row(effect: Effect) -> tuple[object, ...]:
        caller = (effect.origin.agent_id, effect.origin.step_id) if effect.origin else (None, None)
        detail = effect.error or effect.reason or (to_judge(effect.result) if effect.state == "done" else "")
        when = output.ago(effect.changed)
        return effect.tool, output.state(effect.state), *caller, when, effect.decided_by, clipped(detail, 80)

    output.table(("tool", "state", "called by", "step", "when", "decided by", "outcome"), map(row, effects))


def _incidents(incidents: list[Incident]) -> None:
    output.table(
        ("namespace", "writer", "step", "when", "what"),
        ((i.mem_ns, i.agent_id, i.step_id, output.ago(i.timestamp), INCIDENTS.get(i.kind, i.kind)) for i in incidents),
    )
