"""Tables and lines for a terminal. Everything goes through `text`, so nothing stored is obeyed as markup or code."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeVar

from rich.console import Console
from rich.text import Text

from ..models import Entry, RunStatus
from ..ui._findings import Finding
from ..ui._values import clipped, gist
from .common import plain, print_json

T = TypeVar("T")
_STATES = {
    "done": "green",
    "approved": "green",
    "running": "cyan",
    "blocked": "yellow",
    "pending": "yellow",
    "unknown": "red",
    "failed": "red",
    "dead": "red",
    "denied": "red",
}
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def text(value: object, style: str = "", *, lines: bool = False) -> Text:
    return value if isinstance(value, Text) else Text(plain("" if value is None else value, lines=lines), style)


def state(name: str | None) -> Text:
    return text(name or "no runs", _STATES.get(name or "", "dim"))


def _console() -> Console:
    # Into a pipe or a file, rows stay on one line, for grep.
    return Console(width=None if sys.stdout.isatty() else 10_000)


def say(*parts: object) -> None:
    """One line, left to the terminal to wrap, so that an id or a command in it can be copied."""
    _console().print(Text.assemble(*map(text, parts)), soft_wrap=True)


def note(message: str | None) -> None:
    """For the person, not for the pipe."""
    if message:
        print(plain(message), file=sys.stderr)


def outcome(as_json: bool, value: object, sentence: str) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def heading(title: str) -> None:
    say()
    say(text(title, "bold underline"))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers go to the right. Columns with nothing in them are left out, and the last one gives way first."""
    from rich.table import Table

    cells, console = list(rows), _console()
    used = [index for index in range(len(columns)) if any(row[index] not in (None, "") for row in cells)]
    grid = Table(box=None, pad_edge=False, header_style="dim")
    lines = [[text(f"{row[i]:,}" if isinstance(row[i], int) else row[i]) for i in used] for row in cells]
    widths = [max(len(columns[i]), *(line[at].cell_len for line in lines)) for at, i in enumerate(used)]
    room = console.width - sum(widths[:-1]) - 2 * (len(used) - 1)
    if used and room < min(widths[-1], 24):
        # Too narrow: rather than break ids in two, the last column goes under its row.
        for line in [[text(columns[index], "dim") for index in used], *lines]:
            for cell, width in zip(line, widths[:-1], strict=False):
                cell.pad_right(width - cell.cell_len + 2)
            say(*line[:-1])
            if line[-1] and line[-1].plain != columns[used[-1]]:
                say("  ", text(f"{columns[used[-1]]}: ", "dim"), line[-1])
        return
    for index in used:
        numbers = any(isinstance(row[index], int) for row in cells)
        grid.add_column(
            columns[index], justify="right" if numbers else "left", overflow="fold", no_wrap=index != used[-1]
        )
    for line in lines:
        grid.add_row(*line)
    console.print(grid)


def page_of(items: Iterable[T], limit: int, page: int) -> tuple[list[T], str | None]:
    """The rows, and a hint if there are more."""
    rows = list(islice(items, (page - 1) * limit, page * limit + 1))
    return rows[:limit], f"There are more: add --page {page + 1}, or raise --limit." if len(rows) > limit else None


def duration(seconds: float) -> str:
    return next((f"{seconds / size:.0f} {unit}" for unit, size in _UNITS if seconds >= 2 * size), f"{seconds:.0f} s")


def ago(timestamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
    return f"{duration(max(seconds, 0))} ago" if seconds > -1 else f"in {duration(-seconds)}"


def finding(found: Finding) -> None:
    say(text("! ", "bold yellow") if found.stuck else text("- ", "dim"), found.text)
    for command in found.commands:
        say("    ", text(command, "cyan"))


def content(entry: Entry) -> Text:
    labels = [f"bridge of {len(entry.parents):,}"] if entry.parents else []
    labels += ["untrusted"] if entry.trust == "untrusted" else []
    return Text.assemble(*(text(f"({label}) ", "magenta") for label in labels), text(gist(entry.payload)))


def entries(found: Iterable[Entry]) -> None:
    table(
        ("namespace", "rev", "written by", "step", "when", "hash", "content"),
        ((e.mem_ns, e.mem_rev, e.agent_id, e.step_id, ago(e.timestamp), e.mem_hash[:8], content(e)) for e in found),
    )


def runs(found: Iterable[RunStatus], *, with_task: bool) -> None:
    def row(run: RunStatus) -> tuple[Any, ...]:
        branches = f"{run.branches_ended:,}/{run.branches:,}" if run.branches else None
        progress = f"{run.landed:,}/{run.steps:,}", branches, ago(run.changed)
        ids = run.task_id if with_task else None, run.run_id
        return *ids, run.role, state(run.state), *progress, clipped(run.reason or "", 100)

    table(("task", "run", "role", "state", "steps", "branches", "changed", "reason"), map(row, found))
