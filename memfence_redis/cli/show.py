"""`memfence show`: why a task is stuck, and who wrote what."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import typer

from .._operator import events, search
from .._operator.awaited import KeptSignal, Wait
from .._operator.families import few_of
from .._operator.findings import Finding, command, counted
from .._operator.listings import Listing, Paging
from .._operator.lists import ListItem
from .._operator.lookups import Archived, NotFound, revision
from .._operator.report import INCIDENTS, Report, read_heads, report
from .._operator.surroundings import Surroundings, surroundings
from .._operator.values import clipped, to_judge
from ..client import MemFence
from ..errors import InvalidInput
from ..models import Effect, Entry, Incident, StepStatus
from . import common, output, schedules
from .common import DEFAULT_PREFIX, AsJson, Prefix, TaskId, Url

T = TypeVar("T")
_BRANCHES = 3
_ROWS = 8
_ROWS_OF_ALL = 1000  # of signals, items and events, which may be large and have no bound
_NAMESPACES = 40


def register(app: typer.Typer) -> None:
    common.add(app, "Look", show, "show user:42", "show user:42 plan", "show user:42 plan --rev 3 --json")


def show(
    task_id: TaskId,
    mem_ns: Annotated[str | None, typer.Argument(metavar="[NAMESPACE]", help="Show its head in full.")] = None,
    rev: Annotated[int | None, typer.Option(min=1, help="That revision rather than the head.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row, owners and tracebacks.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Say why a task is stuck and who wrote its memory, or show one revision in full."""
    if rev is not None and mem_ns is None:
        raise InvalidInput("--rev needs a namespace.", "Name one after the task.")
    with common.connect(url, prefix) as fence:
        task_id = search.task_meant(fence, task_id)
        if mem_ns is not None:
            return _print_entry(revision(fence, task_id, mem_ns, rev), as_json)
        try:
            task = _report(fence, task_id)
        except Archived as archived:
            return _print_archived(task_id, archived.exports, as_json)
        written = [name for name, place in task.namespaces.items() if place.mem_rev != 0]
        names = written if everything or as_json else few_of(written, _BRANCHES, _NAMESPACES)
        names += [name for name in written if task.namespaces[name].mem_rev is None and name not in names]
        heads = read_heads(fence, task, names)
        around = surroundings(fence, task, heads, rows := _ROWS_OF_ALL if everything else _ROWS)
    if as_json:
        return common.print_json(_fields(task, heads, around, rows))
    return _print_task(task, heads, around, len(written) - len(names), everything)


def _print_entry(entry: Entry, as_json: bool) -> None:
    (common.print_json if as_json else output.whole_entry)(entry)
    if entry.appended and not as_json:
        output.note(f"That is only what it appended. For the list: {command('items', entry.task_id, entry.mem_ns)}")


def _print_archived(task_id: str, exports: list[str], as_json: bool) -> None:
    if as_json:
        return common.print_json({"task_id": task_id, "state": "archived", "exports": exports})
    output.say(output.text(f"Task {task_id}", "bold"), "  ", output.state("archived"))
    which = "it" if len(exports) == 1 else "one of its exports, of which the last is the newest"
    output.say(f"It has expired, and is in the archive. To bring back {which}:")
    for location in exports:
        output.say("    ", output.text(command("restore", location), "cyan"))
    return None


def _fields(task: Report, heads: list[Entry], around: Surroundings, most: int) -> dict[str, Any]:
    return vars(task) | {
        "findings": [finding._asdict() for finding in task.findings],
        "namespaces": [place._asdict() for place in task.namespaces.values()],
        "waits": [wait._asdict() for wait in task.waits],
        "heads": heads,
        "signals": {"rows": [signal._asdict() for signal in around.signals.rows], "more": around.signals.more},
        "items": {
            name: {"rows": [item._asdict() for item in reversed(rows)], "more": more}
            for name, (rows, more) in around.items.items()
        },
        "events": {"run_id": around.run_id, "rows": around.events[-most:], "more": len(around.events) > most},
        "schedule": around.schedule and around.schedule.fields(),
    }


def _report(fence: MemFence, task_id: str) -> Report:
    try:
        return report(fence, task_id)
    except NotFound as error:
        if not isinstance(error, Archived) and (found := [*map(_suggestion, search.matches(fence, task_id))]):
            more = " `memfence tasks START` lists more." if len(found) > _ROWS else ""
            error.tip = f"Did you mean {' or '.join(found[:_ROWS])}?{more}"
        raise


def _suggestion(match: search.Match) -> str:
    if match.effect_id:
        return f"an effect, which `memfence effects --key {match.effect_id}` shows"
    if match.run_id:
        return f"a run of {match.task_id!r}, which `{command('history', match.task_id or '', match.run_id)}` shows"
    return repr(match.task_id)


def _print_task(task: Report, heads: list[Entry], around: Surroundings, hidden: int, everything: bool) -> None:
    def more(count: int) -> None:
        if count > 0:
            output.say(output.text(f"and {count:,} more: add --all", "dim"))

    def section(title: str, rows: list[T], print_rows: Callable[[list[T]], None]) -> None:
        if rows:
            output.heading(title)
            print_rows(rows if everything else rows[:_ROWS])
            more(0 if everything else len(rows) - _ROWS)

    def part(title: str, found: Listing[T], print_rows: Callable[[list[T]], None], the_rest: str) -> None:
        if found.rows:
            output.heading(title)
            print_rows(found.rows)
            if found.more:
                output.say(output.text(the_rest, "dim"))

    def findings(found: list[Finding]) -> None:
        for one in found:
            output.finding(one)

    output.say(output.text(f"Task {task.task_id}", "bold"), "  ", output.state(task.state))
    section(task.heading, task.findings, findings)
    if heads:
        output.heading("Memory")
        output.entries(sorted(heads, key=lambda head: head.timestamp))
        more(hidden)

    def print_items(newest_first: list[ListItem]) -> None:
        output.items(newest_first[::-1], None if everything else 200)

    for name, items in around.items.items():
        part(f"Items of {name}", items, print_items, f"earlier ones: {command('items', task.task_id, name)}")
    if everything:
        places = [(p.mem_ns, ", ".join(p.owners), p.locked_by) for p in task.namespaces.values()]
        section("Owners", places, lambda rows: output.table(("namespace", "owners", "locked by"), rows))
    section("Runs", task.runs, lambda runs: output.runs(runs, with_task=False))
    section("Started by a schedule", [around.schedule] if around.schedule else [], schedules.print_table)
    section("Steps that have not landed", sorted(task.steps, key=lambda step: not step.error), _steps)
    section("Waits and children", task.waits, _waits)
    part("Signals that no wait has taken", around.signals, _signals, f"and more{'' if everything else ': add --all'}")
    tail = command("tail", task.task_id, around.run_id or "").replace(" tail ", " tail --events ", 1)
    lines = Paging(_ROWS_OF_ALL if everything else _ROWS).take(reversed(events.lines(around.events)))
    part(f"Events of run {around.run_id}", lines, partial(_events, everything), f"earlier ones: {tail}")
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
        detail = step.worker if step.state == "running" else output.headline(step.error or step.reason)
        return *who, step.failures or None, step.crashes or None, step.until and output.ago(step.until), detail

    output.table(("step", "role", "state", "branch", "failures", "crashes", "until", "detail"), map(row, steps))


def _waits(waits: list[Wait]) -> None:
    def row(wait: Wait) -> tuple[object, ...]:
        what = f"{wait.kind} {wait.name}{f' #{wait.child_id}' if wait.child_id else ''}"
        until = output.ago(wait.until) if wait.until and wait.state == "open" else None
        stands = f"its step {wait.child_step} is {wait.child_state}" if wait.child_state else None
        detail = clipped(to_judge(wait.question), 80) if wait.question_id else stands or output.headline(wait.error)
        return wait.step_id, wait.role, what, output.state(wait.state), until, detail

    output.table(("step", "role", "waits for", "state", "until", "detail"), map(row, waits), spare=("role",))


def _signals(signals: list[KeptSignal]) -> None:
    def row(signal: KeptSignal) -> tuple[object, ...]:
        trust = output.text(signal.trust, "magenta") if signal.trust == "untrusted" else None
        return signal.name, f"{signal.place:,} of {signal.out_of:,}", trust, clipped(to_judge(signal.value), 80)

    output.table(("name", "place", "trust", "value"), map(row, signals))


def _events(whole: bool, newest_first: list[events.Line]) -> None:
    output.table(
        ("step", "kind", "data"),
        ((step_id, kind, text if whole else clipped(text, 200)) for step_id, kind, text in reversed(newest_first)),
    )


def _effects(effects: list[Effect]) -> None:
    def row(effect: Effect) -> tuple[object, ...]:
        caller = (effect.origin.agent_id, effect.origin.step_id) if effect.origin else (None, None)
        detail = effect.error or effect.reason or (to_judge(effect.result) if effect.state == "done" else "")
        when = output.ago(effect.changed)
        state = output.state("erased" if effect.erased else effect.state)
        return effect.tool, state, *caller, when, effect.decided_by, clipped(detail, 80)

    output.table(("tool", "state", "called by", "step", "when", "decided by", "outcome"), map(row, effects))


def _incidents(incidents: list[Incident]) -> None:
    output.table(
        ("namespace", "writer", "step", "when", "what"),
        ((i.mem_ns, i.agent_id, i.step_id, output.ago(i.timestamp), INCIDENTS.get(i.kind, i.kind)) for i in incidents),
    )
