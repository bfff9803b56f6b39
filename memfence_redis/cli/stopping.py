"""`memfence retry` and `memfence cancel`, for one task or for many runs at once."""

import sys
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .._operator import bulk, decisions, search
from .._operator.findings import counted
from .._operator.values import tags_in
from .._runs.bulk import Target
from ..client import MemFence
from ..errors import InvalidInput, MemFenceError
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Prefix, Url

OneTask = Annotated[str | None, typer.Argument(metavar="[TASK]", help="The task's id, unless --all is given.")]
RunId = Annotated[str | None, typer.Argument(metavar="[RUN]", help="One run. By default, all that it applies to.")]
Expect = Annotated[
    str | None, typer.Option(metavar="VERSION", help="The run's, from `runs --json`. If it has changed, do nothing.")
]
_MANY = "With --all"
All = Annotated[bool, typer.Option("--all", help="In every task, whatever fits the filters.", rich_help_panel=_MANY)]
Role = Annotated[str | None, typer.Option(help="Only steps of this role.", rich_help_panel=_MANY)]
Error = Annotated[str | None, typer.Option(help="Only steps whose error holds this text.", rich_help_panel=_MANY)]
Group = Annotated[str | None, typer.Option(help="Only this group's runs.", rich_help_panel=_MANY)]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="NAME=VALUE", help="Only runs with it.", rich_help_panel=_MANY)
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list them.", rich_help_panel=_MANY)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.", rich_help_panel=_MANY)]
_NOTE_EVERY = 2000


def register(app: typer.Typer) -> None:
    examples = "retry user:42", "retry user:42 --step 7 --fresh", "retry --all --role solver --error ConnectionError"
    common.add(app, "Decide", retry, *examples)
    common.add(app, "Decide", cancel, "cancel user:42", "cancel user:42 9f2c41d07be35a68", "cancel --all --tag batch=7")


def retry(
    task_id: OneTask = None,
    run_id: RunId = None,
    step: Annotated[int | None, typer.Option(help="Only this step, which may also be waiting to retry.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget the steps' memos and pinned reads.")] = False,
    budget: Annotated[int | None, typer.Option(help="The most steps that the run may have in all.")] = None,
    expect: Expect = None,
    everything: All = False,
    role: Role = None,
    error: Error = None,
    group: Group = None,
    tags: Tags = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Send dead letters and blocked steps round again. Effects that are done are not repeated."""
    _check(everything, task_id, [step, budget, expect], [role, error, group, tags, dry_run or None])
    with common.connect(url, prefix) as fence:
        if task_id is None:
            targets = bulk.choose(fence, "retry", role, error, group, tags_in(tags or ()))
            return _many(fence, "retry", targets, dry_run, yes, as_json, fresh)
        task_id = search.task_meant(fence, task_id)
        retried = decisions.retry_runs(fence, task_id, run_id, step, fresh=fresh, budget=budget, expect=expect)
    if not retried:
        raise MemFenceError("There is nothing to retry.", "`memfence show` lists the task's dead and blocked steps.")
    said = f"Sent {counted(retried, 'step')} round again."
    return output.outcome(as_json, {"task_id": task_id, "retried": retried}, said)


def cancel(
    task_id: OneTask = None,
    run_id: RunId = None,
    expect: Expect = None,
    everything: All = False,
    role: Role = None,
    error: Error = None,
    group: Group = None,
    tags: Tags = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Stop unfinished runs, and discard their steps and all dead letters."""
    _check(everything, task_id, [expect], [role, error, group, tags, dry_run or None])
    with common.connect(url, prefix) as fence:
        if task_id is None:
            targets = bulk.choose(fence, "cancel", role, error, group, tags_in(tags or ()))
            return _many(fence, "cancel", targets, dry_run, yes, as_json)
        task_id = search.task_meant(fence, task_id)
        stopped = decisions.cancel_runs(fence, task_id, run_id, expect)
    if not stopped:
        raise MemFenceError("There is nothing to cancel.", "No run is unfinished or has dead letters.")
    said = f"Cancelled {counted(len(stopped), 'run')}."
    return output.outcome(as_json, {"task_id": task_id, "cancelled": stopped}, said)


def _check(everything: bool, task_id: str | None, for_one: list[Any], for_many: list[Any]) -> None:
    if everything == (task_id is not None):
        raise InvalidInput("Say which runs are meant.", "Give either TASK or --all.")
    if everything and any(option is not None for option in for_one):
        raise InvalidInput("--step, --budget and --expect are for one task.", "Leave them out, or name a task.")
    if not everything and any(option is not None for option in for_many):
        raise InvalidInput("Filters and --dry-run go with --all, so nothing was done.", "Give --all in place of TASK.")


def _many(
    fence: MemFence,
    action: bulk.Action,
    targets: list[Target],
    dry_run: bool,
    yes: bool,
    as_json: bool,
    fresh: bool = False,
) -> None:
    size = bulk.size_of(action, targets)
    if dry_run:
        _list(targets, as_json)
        return output.note(f"That would {action} {size}.")
    if targets and not yes:
        _confirm(f"{action.capitalize()} {size}?")
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        line = bar.add_task("Runs", total=len(targets))

        def progress(runs: int) -> None:
            bar.update(line, completed=runs)
            if bar.disable and runs % _NOTE_EVERY == 0:
                output.note(f"{runs:,} of {len(targets):,} runs.")

        try:
            done = bulk.carry_out(fence, action, targets, fresh=fresh, progress=progress)
        except KeyboardInterrupt:
            dealt_with = f"{bar.tasks[0].completed:,.0f} of {counted(len(targets), 'run')}"
            raise MemFenceError(f"Interrupted after at least {dealt_with}.", "Run it again for the rest.") from None
    counts = {"retried" if action == "retry" else "cancelled": done.total, "changed": done.changed}
    return output.outcome(as_json, counts, bulk.story_of(action, done))


def _confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MemFenceError("Nothing was done.", "Answer y, or add --yes.")


def _list(targets: list[Target], as_json: bool) -> None:
    if as_json:
        return common.print_json([one._asdict() | {"steps": [step["id"] for step in one.steps]} for one in targets])
    for one in targets:  # without rich, which is slow over thousands of rows
        stuck = "".join(f"  {step['role']}: {output.headline(step['attempts'].get('error'))}" for step in one.steps[:1])
        print(common.plain(f"{one.task_id}  {one.run_id}  {one.state}{stuck}"))
    return None
