"""`memfence history` and `memfence fork`: what a run did, and running it again from a step."""

import textwrap
from enum import StrEnum
from typing import Annotated, Any, cast, get_args

import typer

from .._operator import conversations, events, search
from .._operator import history as past
from .._operator.findings import command, counted
from .._operator.listings import Paging
from .._operator.lookups import named_runs
from .._operator.values import clipped, compact, parse, pretty, revealed
from .._util.hints import UNCHANGED, NewEffects
from ..models import PastCall, RunStatus
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Limit, Page, Prefix, TaskId, Url

EffectsChoice = StrEnum("EffectsChoice", get_args(NewEffects))  # type: ignore[misc]
_CALLS = 20


def register(app: typer.Typer) -> None:
    common.add(app, "Look", history, "history user:42", "history user:42 9f2c41d07be35a68 --step 3")
    common.add(
        app,
        "Run",
        fork,
        "fork user:42 9f2c41d07be35a68 3",
        """fork user:42 9f2c41d07be35a68 1 --input '"Try again."' --task user:42-b""",
    )


def history(
    task_id: TaskId,
    run_id: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="By default, the oldest that is going, or else the newest.")
    ] = None,
    step: Annotated[int | None, typer.Option(min=1, help="Only this step, in full. Pages are of its calls.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Whole values and conversations.")] = False,
    limit: Limit = 50,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Show a run's steps and their calls, with inputs, results and durations, and the run's answer."""
    paging, gone = Paging(limit, page), None
    with common.connect(url, prefix) as fence:
        task_id = search.task_meant(fence, task_id)
        run = events.run_meant(fence, task_id, run_id)
        if step is None:
            (steps, more), gone = past.steps(fence, run, paging, 10**9 if as_json else _CALLS)
        else:
            steps = [past.step(fence, run, step, paging.numbers())]
            more = steps[0].last_call >= paging.rows_needed
        answer = past.answer(fence, run)
    if as_json:
        common.print_json({"run": run, "steps": [one.step for one in steps], "answer": answer, "gone": gone})
    else:
        _print_run(run)
        for one in steps:
            _print_step(one, full or step is not None)
            if step is None and one.last_call > _CALLS:
                rest = f"    and {counted(one.last_call - _CALLS, 'more call')}: add --step {one.step.step_id}"
                output.say(output.text(rest, "dim"))
        if gone or not steps:
            output.say(gone or f"Page {page} is past the end.")
        if run.state == "done":
            output.heading("Answer")
            _print_value("", answer, True, "")
    output.next_page(more, page)


def _print_run(run: RunStatus) -> None:
    name = output.text(f"Run {run.run_id} of task {run.task_id}", "bold")
    output.say(name, "  ", output.state(run.state), f"  {counted(run.steps, 'step')}")
    if run.forked_from:
        task_id, run_id, step_id = run.forked_from
        output.say(f"Forked from step {step_id} of run {run_id} of task {task_id}.")
    if run.reason:
        output.say(run.reason)


def _print_step(one: past.Past, full: bool) -> None:
    step = one.step
    notes = [
        past.took(step),
        step.branch is not None and f"branch {step.branch}, after step {step.parent}",
        step.trust == "untrusted" and step.trust,
    ]
    output.say()
    output.say(output.text(f"step {step.step_id}  {step.role}", "bold"), "  ", output.state(step.state), _dim(notes))
    _print_value("input", step.input, full, "    ")
    for call in step.calls:
        _print_call(call, full)
    for error in step.errors:
        _print_text("failed", error, full, "    ")
    if step.error and step.error not in step.errors:
        _print_text(step.state, step.error, full, "    ")
    if full and step.traceback:
        _print_text("traceback", step.traceback.rstrip(), full, "    ")
    _print_value("result", step.result, full, "    ")


def _print_call(call: PastCall, full: bool) -> None:
    notes = [
        past.took(call),
        conversations.usage_in(call.result),
        call.child and f"step {call.child}",
        call.inside and f"inside call {call.inside}",
    ]
    name = output.text(f"    {call.number}. {call.kind} {call.name}", "cyan")
    output.say(name, "  ", output.state(call.state), _dim(notes))
    _print_value("question" if call.kind == "signal" else "arguments", call.arguments, full, " " * 8)
    _print_value("result", call.result, full, " " * 8)
    if call.error:
        _print_text("error", call.error, full, " " * 8)


def _dim(notes: list[Any]) -> object:
    return output.text("".join(f"  {note}" for note in notes if note), "dim")


def _print_value(label: str, value: Any, full: bool, indent: str) -> None:
    if messages := conversations.messages_in(value):
        shown = messages if full else conversations.latest(messages)
        if earlier := len(messages) - len(shown):
            _print_text(label, f"({counted(earlier, 'earlier message')}: add --full)", full, indent)
        for role, text in shown:
            _print_text(f"{role}:", text, True, indent)
        if rest := conversations.beside_messages(value):
            _print_text(label, revealed(pretty(rest) if full else compact(rest)), full, indent)
    elif value is not None or not label:
        text = value if isinstance(value, str) else revealed(pretty(value) if full else compact(value))
        _print_text(label, text, full, indent)


def _print_text(label: str, text: str, full: bool, indent: str) -> None:
    """Later lines are indented, so that stored text cannot pass for a step or a speaker."""
    start = indent + (label and f"{common.plain(label):<10} ")
    lines = common.plain(text, lines=True) if full else common.plain(clipped(text, 200))
    print(start + textwrap.indent(lines, " " * len(start), lambda _: True)[len(start) :])


def fork(
    task_id: TaskId,
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run to fork.")],
    step: Annotated[int, typer.Argument(metavar="STEP", min=1, help="The step to start from, as in its history.")],
    given: Annotated[str | None, typer.Option("--input", metavar="JSON", help="In place of the step's own.")] = None,
    new_task: Annotated[
        str | None, typer.Option("--task", help="The new task's id. Forking again under it gives the first fork.")
    ] = None,
    redo: Annotated[str | None, typer.Option(metavar="MEMO", help="Keep the step's memos before this one.")] = None,
    new_effects: Annotated[
        EffectsChoice | None, typer.Option(help="Whether an effect that the run did not have asks. By default, ask.")
    ] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Run again from a step, on a new task with the memory of that moment. No effect is repeated."""
    value = UNCHANGED if given is None else parse(given, "--input")
    rule = cast(NewEffects, new_effects.value if new_effects else "ask")
    with common.connect(url, prefix) as fence:
        (run,) = named_runs(fence, search.task_meant(fence, task_id), run_id)
        again = fence.run(run.task_id, run.run_id).fork(
            step, input=value, task_id=new_task, redo=redo, new_effects=rule
        )
    said = f"Forked run {again.run_id} of task {again.task_id}. To see it: {command('history', again.task_id)}"
    output.outcome(as_json, {"task_id": again.task_id, "run_id": again.run_id}, said)
