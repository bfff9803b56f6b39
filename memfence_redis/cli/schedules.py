"""`memfence schedules`: when each runs next, and how its last run went."""

from typing import Annotated

import typer

from .._operator.findings import moment
from .._operator.listings import Paging
from .._operator.schedules import Outlook, forget, outlooks
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Limit, Page, Prefix, Url


def register(app: typer.Typer) -> None:
    common.add(app, "Look", schedules, "schedules", "schedules --forget nightly")


def schedules(
    name: Annotated[
        str | None, typer.Option("--forget", metavar="NAME", help="Remove the record of one that has left the code.")
    ] = None,
    limit: Limit = 20,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """List the schedules that workers have declared, with their next and last runs."""
    with common.connect(url, prefix) as fence:
        if name is not None:
            forget(fence, name)
            said = f"Forgot the schedule {name}. That does not stop it: a worker that still declares it brings it back."
            return output.outcome(as_json, {"name": name, "forgotten": True}, said)
        found, more = outlooks(fence, Paging(limit, page))
    if as_json:
        common.print_json([each.fields() for each in found])
    elif found:
        print_table(found)
    else:
        output.say(f"No such schedules under the prefix {prefix!r}.")
    if any(each.overdue for each in found):
        output.note("No worker is keeping an overdue schedule. Start one, or --forget it if it has left the code.")
    if any(each.schedule.next is None for each in found):
        output.note("A damaged schedule starts nothing. After --forget, a worker declares it anew.")
    return output.next_page(more, page)


def print_table(found: list[Outlook]) -> None:
    columns = "schedule", "role", "timing", "next", "last run", "state", "skipped", "task"
    output.table(columns, map(_row, found), spare=("role",))


def _row(outlook: Outlook) -> tuple[object, ...]:
    schedule, overdue, run = outlook
    if schedule.next is None:
        coming = output.text("damaged", "bold red")
    else:
        when = f"{moment(schedule.next)}, {output.ago(schedule.next)}"
        coming = output.text(f"{when} (overdue)", "bold red") if overdue else output.text(when)
    state = output.state(run.state) if run else schedule.started and output.text("gone", "dim")
    skipped = output.ago(schedule.last) if schedule.last and schedule.last != schedule.started else None
    last = output.ago(schedule.started) if schedule.started else "never"
    return schedule.name, schedule.role, schedule.timing, coming, last, state, skipped, schedule.task_id
