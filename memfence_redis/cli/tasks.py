"""Commands about whole tasks and the store: `tasks`, `queues`, `expire`, `delete` and `sweep`."""

import sys
from typing import Annotated

import typer

from .._operator import attention, deletion, listings, search
from .._operator.findings import counted
from .._operator.listings import Paging, TaskSummary
from .._operator.lookups import no_task
from .._runs.listing import DEPTHS
from ..errors import InvalidInput
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, InState, Limit, Page, Prefix, TaskId, Url

_KEPT = "They keep their arguments and results."


def register(app: typer.Typer) -> None:
    common.add(app, "Look", tasks, "tasks --state blocked", "tasks user:4", "tasks --limit 100 --page 2 --json")
    common.add(app, "Look", queues, "queues", "queues --json")
    common.add(app, "Maintain", expire, "expire user:42 86400", "expire user:42 --never")
    common.add(app, "Maintain", delete, "delete user:42", "delete user:42 --keep-effects")
    common.add(app, "Maintain", sweep, "sweep")


def tasks(
    start: Annotated[str | None, typer.Argument(metavar="[START]", help="Only ids that start so, by name.")] = None,
    state: InState = None,
    limit: Limit = 20,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    if start and state:
        raise InvalidInput("START and --state do not go together.", "Give one of them.")
    paging = Paging(limit, page)
    with common.connect(url, prefix) as fence:
        if start:
            ids, more = paging.take(search.tasks_starting(fence, start, paging.rows_needed))
        else:
            ids, more = listings.task_ids(fence, paging, common.run_state(state))
        found = [listings.summary(fence, task_id) for task_id in ids]
    if as_json:
        common.print_json([task._asdict() for task in found])
    elif found:
        output.table(("task", "state", "runs", "namespaces", "changed"), map(_row, found))
    else:
        output.no_rows(f"No such tasks under the prefix {prefix!r}.", page)
    output.next_page(more, page)


def _row(task: TaskSummary) -> tuple[object, ...]:
    return task.task_id, output.state(task.state), task.runs, task.namespaces, task.changed and output.ago(task.changed)


def queues(url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: AsJson = False) -> None:
    """Show each role's depth, the age of its oldest queued step, and its live workers."""
    with common.connect(url, prefix) as fence:
        found = fence.queues()
        needs = None if as_json else attention.needs(fence, found)
    if needs is None:
        return common.print_json(found)
    if not found:
        return output.say(f"No step has been sent under the prefix {prefix!r}.")
    output.table(
        ("role", *DEPTHS, "unreadable", "oldest", "paused", "workers"),
        (
            (
                queue.role,
                *(getattr(queue, depth) for depth in DEPTHS),
                queue.unreadable or None,
                output.duration(queue.oldest) if queue.queued else "-",
                output.text("paused", "bold yellow") if queue.paused else None,
                len(queue.workers) or output.text("none", "bold red" if queue.role in needs.unserved else "dim"),
            )
            for queue in found
        ),
    )
    if workers := sorted({worker for queue in found for worker in queue.workers}):
        output.say()
        output.table(("worker", "roles"), ((w, ", ".join(q.role for q in found if w in q.workers)) for w in workers))
    return output.needs_a_person(needs)


def expire(
    task_id: TaskId,
    seconds: Annotated[float | None, typer.Argument(metavar="[SECONDS]", help="How long from now.")] = None,
    never: Annotated[bool, typer.Option("--never", help="Keep the task, whatever its retention.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Delete a task later, once its work has ended. A submit or a commit before then cancels that."""
    if never == (seconds is not None):
        raise InvalidInput("Say when the task expires.", "Give either SECONDS or --never.")
    with common.connect(url, prefix) as fence:
        if not fence.expire(task_id, seconds):
            raise no_task(fence, task_id)
    said = "is kept" if seconds is None else f"expires in {output.duration(seconds)}"
    output.outcome(as_json, {"task_id": task_id, "seconds": seconds}, f"Task {task_id} {said}.")


def delete(
    task_id: TaskId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Only a terminal is asked.")] = False,
    erase_effects: Annotated[
        bool,
        typer.Option(
            "--erase-effects/--keep-effects", help="The arguments and results of its effects under business keys."
        ),
    ] = True,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Remove a task now: its memory, runs, steps, in-step effects, and its exports in the archive."""
    with common.connect(url, prefix) as fence:
        seen = None
        if not yes and sys.stdin.isatty():
            seen = fence.task_version(task_id)  # so that a run which arrives during the question is not lost
            if called := deletion.business_effects(fence, task_id):
                fate = "Those that it ran lose their arguments and results." if erase_effects else _KEPT
                output.note(f"It called {counted(called, 'effect')} under business keys. {fate}")
            typer.confirm(f"Delete task {common.plain(task_id)} for good?", abort=True, err=True)
        left = deletion.delete(fence, task_id, erase_effects=erase_effects, expect=seen)
    said = deletion.story_of(left, task_id, erase_effects=erase_effects)
    output.outcome(as_json, {"task_id": task_id, "deleted": True, **left._asdict()}, said)


def sweep(url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: AsJson = False) -> None:
    """Act on what is due: retention, delays, deadlines and lapsed leases. Workers do this anyway."""
    with common.connect(url, prefix) as fence:
        fence.sweep()
    output.outcome(as_json, {"swept": True}, "Swept.")
