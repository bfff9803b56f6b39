"""Commands about runs: `runs` and `submit`."""

from enum import StrEnum
from typing import Annotated, cast, get_args

import typer

from .._operator import listings, locating, search
from .._operator.findings import command
from .._operator.listings import Paging
from .._operator.values import parse, pretty, tags_in
from .._util.hints import IfBusy
from ..errors import InvalidInput, RunFailed
from ..models import Priority
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, InState, Limit, Page, Prefix, Url
from .output import headline

PriorityChoice = StrEnum("PriorityChoice", get_args(Priority))  # type: ignore[misc]
BusyChoice = StrEnum("BusyChoice", get_args(IfBusy))  # type: ignore[misc]


def register(app: typer.Typer) -> None:
    common.add(
        app,
        "Look",
        runs,
        "runs --state failed",
        "runs --tag invoice=INV-77",
        "runs --steps dead",
        "runs user:42 --json",
    )
    common.add(
        app,
        "Run",
        submit,
        """submit planner '{"question": "Why?"}' --wait""",
        "submit support --file message.json --task user:42 --key message-7",
        """submit chat '"Never mind."' --task chat:ada --if-busy cancel --priority high --group acme""",
    )


def runs(
    task_id: Annotated[str | None, typer.Argument(metavar="[TASK]", help="Only this task's.")] = None,
    state: InState = None,
    steps: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Those with steps in this column of `queues`, such as dead.")
    ] = None,
    role: Annotated[str | None, typer.Option(help="Those that began with it. With --steps, its steps.")] = None,
    group: Annotated[str | None, typer.Option(help="Only this group's.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", metavar="NAME=VALUE", help="Only those with it.")] = None,
    limit: Limit = 20,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    if steps and (state or task_id or group or tags):
        raise InvalidInput("Those options do not go together.", "With --steps, give no filter but --role.")
    if steps:
        return _runs_holding(steps, role, Paging(limit, page), url, prefix, as_json)
    with common.connect(url, prefix) as fence:
        task_id = task_id and search.task_meant(fence, task_id)
        wanted = listings.RunFilter(task_id, common.run_state(state), role, group, tags_in(tags or ()))
        found, more = listings.runs(fence, Paging(limit, page), wanted)
    if as_json:
        common.print_json(found)
    elif found:
        output.runs(found, with_task=task_id is None)
    else:
        output.no_rows(f"No such runs under the prefix {prefix!r}.", page)
    return output.next_page(more, page)


def _runs_holding(depth: str, role: str | None, paging: Paging, url: str | None, prefix: str, as_json: bool) -> None:
    with common.connect(url, prefix) as fence:
        found, more = locating.runs_holding(fence, paging, depth, role)
    if as_json:
        common.print_json([one.run for one in found])
    elif found:
        rows = (
            (run.task_id, run.run_id, output.state(run.state), count, ", ".join(roles), causes or None, headline(error))
            for run, count, roles, error, causes in found
        )
        output.table(("task", "run", "state", depth, "role", "causes", "first cause"), rows, ("role", "run"))
    else:
        output.no_rows(f"No such steps under the prefix {prefix!r}.", paging.number)
    output.next_page(more, paging.number)


def submit(
    role: Annotated[str, typer.Argument(metavar="ROLE", help="The role of the first step.")],
    given: Annotated[str | None, typer.Argument(metavar="[INPUT]", help="Its input, as JSON.")] = None,
    file: Annotated[str | None, typer.Option(help="Read the input from this file; - is standard input.")] = None,
    task_id: Annotated[
        str | None, typer.Option("--task", help="A new or existing task. By default, a new one.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Submitting again under it gives the first run.")] = None,
    delay: Annotated[float | None, typer.Option(help="Seconds before the step is due.")] = None,
    budget: Annotated[int | None, typer.Option(help="The most steps the run may have.")] = None,
    deadline: Annotated[float | None, typer.Option(help="Seconds after which the run fails.")] = None,
    max_depth: Annotated[int | None, typer.Option(help="Refuse if so many of the role's steps wait.")] = None,
    priority: Annotated[PriorityChoice | None, typer.Option(help="Within its role. By default, normal.")] = None,
    group: Annotated[str | None, typer.Option(help="Such as a tenant's id. Groups take turns.")] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="NAME=VALUE", help="To find the run by. Repeat it for more.")
    ] = None,
    if_busy: Annotated[
        BusyChoice | None, typer.Option(help="If the task has an unfinished run of this role. By default, queue.")
    ] = None,
    untrusted: Annotated[bool, typer.Option("--untrusted", help="The input is outside content.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Print the result. Exits 1 if there is none.")] = False,
    timeout: Annotated[float | None, typer.Option(min=0, help="Wait, for at most so many seconds.")] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Start a run."""
    if given is not None and file is not None:
        raise InvalidInput("There are two inputs.", "Give INPUT or --file.")
    value = parse(*common.read_input(file)) if file is not None else None if given is None else parse(given, "INPUT")
    with common.connect(url, prefix) as fence:
        run = fence.submit(
            role,
            value,
            task_id=task_id,
            key=key,
            delay=delay,
            budget=budget,
            deadline=deadline,
            max_depth=max_depth,
            trust="untrusted" if untrusted else "trusted",
            priority=cast(Priority, priority.value if priority else "normal"),
            group=group,
            tags=tags_in(tags or ()),
            if_busy=cast(IfBusy, if_busy.value if if_busy else "queue"),
        )
        ids, said = {"task_id": run.task_id, "run_id": run.run_id}, f"Submitted run {run.run_id} of task {run.task_id}"
        waits = wait or timeout is not None
        if waits:
            output.note(said)
        else:
            output.outcome(as_json, ids, said)
        queues = [queue for queue in fence.queues() if queue.role == role]
        if any(queue.paused for queue in queues):
            output.note(f"{role} is paused. The step waits for `{command('resume', role)}`.")
        if not any(queue.workers for queue in queues):
            output.note(f"No live worker serves {role}. The step waits for one: see `memfence worker`.")
        if not waits:
            return
        try:
            result = run.result(timeout)
        except RunFailed as error:
            if as_json:
                common.print_json(ids | {"state": error.state, "result": None})
            raise
    if as_json:
        common.print_json(ids | {"state": "done", "result": result})
    else:
        print(common.plain(result if isinstance(result, str) else pretty(result), lines=True))
