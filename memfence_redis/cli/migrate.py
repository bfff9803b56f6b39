"""`memfence migrate`."""

import sys
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from .._operator.migration import FORMAT, migrate_store
from . import common, output

_NOTE_EVERY = 10_000


def register(app: typer.Typer) -> None:
    common.add(app, "Maintain", migrate, "migrate", "migrate --prefix shop --json")


def migrate(
    again: Annotated[bool, typer.Option("--again", help="Also if it has been migrated before.")] = False,
    url: common.Url = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    as_json: common.AsJson = False,
) -> None:
    """Bring an earlier release's store to this one's format. Stop all that uses it first. It is safe to run again."""
    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    noted = set[tuple[int, int]]()

    def show(number: int, seen: int) -> None:
        said = f"{'Migrating' if number == 1 else 'Checking'}: {seen:,} tasks and effects so far."
        bar.update(line, description=said)
        if bar.disable and (stage := (number, seen // _NOTE_EVERY)) not in noted:
            noted.add(stage)
            output.note(said)

    with common.connect(url, prefix) as fence, bar:
        line = bar.add_task("Making sure that no worker is running.")
        done = migrate_store(fence, show, again)
    said = f"The store has format {FORMAT} already."
    if done.was != FORMAT or done.changed:
        said = f"Migrated the store to format {FORMAT}. {done.changed:,} records were rewritten."
    if done.unreadable:
        said += f" {done.unreadable:,} were damaged before, and are left as they were."
    output.outcome(as_json, {"format": FORMAT, **done._asdict()}, said)
