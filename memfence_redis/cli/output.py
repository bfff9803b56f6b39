"""Tables and lines for a terminal. Everything goes through `text`, so nothing stored is obeyed as markup or code."""

import shlex
import sys
import textwrap
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from .._operator.attention import NOUNS, Needs
from .._operator.findings import Finding, counted
from .._operator.lists import ListItem
from .._operator.values import clipped, compact, gist, pretty, revealed
from ..models import Entry, RunStatus
from .common import plain, print_json

_STATES = {
    "done": "green",
    "landed": "green",
    "approved": "green",
    "running": "cyan",
    "blocked": "yellow",
    "pending": "yellow",
    "timed_out": "yellow",
    "unknown": "red",
    "failed": "red",
    "dead": "red",
    "denied": "red",
}
_IDS = "#", "step", "rev", "branch"  # columns whose numbers are copied into commands, so they get no commas
_LEAST_PROSE = 20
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


def note(message: str) -> None:
    """A remark on standard error, which keeps it out of piped results."""
    print(plain(message), file=sys.stderr)


def outcome(as_json: bool, value: object, sentence: str) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def heading(title: str) -> None:
    say()
    say(text(title, "bold underline"))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], spare: Sequence[str] = ()) -> None:
    """Empty columns are left out, and in a narrow terminal the `spare` ones too. Only the last one wraps."""
    from rich.table import Table

    console, cells, widths, numeric = _console(), {}, {}, set()
    for name, values in zip(columns, zip(*rows, strict=True), strict=False):
        if any(value not in (None, "") for value in values):
            numeric |= {name for value in values if isinstance(value, int)}
            cells[name] = [text(f"{v:,}" if isinstance(v, int) and name not in _IDS else v) for v in values]
            widths[name] = max(len(name), *(cell.cell_len for cell in cells[name]))
    last = columns[-1]

    def too_wide() -> bool:
        least = (min(widths[name], _LEAST_PROSE) if name == last else widths[name] for name in cells)
        return sum(width + 2 for width in least) - 2 > console.width

    for name in spare:
        if too_wide():
            cells.pop(name, None)
    if too_wide():
        # Rather than cut an id short, give each row a line or two of its own.
        for row in zip(*cells.values(), strict=True):
            say(text("  ").join(Text.assemble(text(f"{n} ", "dim"), c) for n, c in zip(cells, row, strict=True) if c))
        return
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for name in cells:
        grid.add_column(name, justify="right" if name in numeric else "left", overflow="fold", no_wrap=name != last)
    for row in zip(*cells.values(), strict=True):
        grid.add_row(*row)
    console.print(grid)


def headline(reason: str | None) -> str:
    """The reason's first sentence. A table has no room for the advice that follows."""
    return clipped((reason or "").partition(". ")[0], 100)


def no_rows(sentence: str, page: int) -> None:
    """An empty later page says nothing about the pages before it."""
    say(sentence if page == 1 else f"Page {page} is past the end. Leave --page out to see the first.")


def next_page(more: bool, page: int) -> None:
    if more:
        note(f"There are more: add --page {page + 1}, or raise --limit.")


def duration(seconds: float) -> str:
    return next((f"{seconds / size:.0f} {unit}" for unit, size in _UNITS if seconds >= 2 * size), f"{seconds:.0f} s")


def ago(timestamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
    return f"{duration(max(seconds, 0))} ago" if seconds > -1 else f"in {duration(-seconds)}"


def needs_a_person(needs: Needs) -> None:
    """Where to find the steps that need one, whatever the state of their runs."""
    places = {"dead_letter": "runs --steps dead", "question": "questions", "blocked": "attention"}
    for kind, count in needs.counts.items():
        if count:
            note(f"{counted(count, NOUNS[kind])}: see `memfence {places.get(kind, 'effects')}`.")
    held_up(needs)


def held_up(needs: Needs) -> None:
    for role in needs.paused:
        note(f"{role} is paused: its steps wait for `memfence resume {shlex.quote(role)}`.")
    for role, held in needs.unserved.items():
        runs = f"memfence runs --steps {held} --role {shlex.quote(role)}"
        note(f"Steps of {role} are {held}, and no live worker serves that role: see `{runs}`.")
    if needs.schedules:
        note(f"{counted(len(needs.schedules), 'schedule')} overdue or damaged: see `memfence schedules`.")


def finding(found: Finding) -> None:
    sign = text("! ", "bold yellow") if found.stuck else text("- ", "dim")
    for index, line in enumerate(textwrap.wrap(plain(found.text), _console().width - 2, break_on_hyphens=False)):
        say("  " if index else sign, line)
    for command in found.commands:
        say("    ", text(command, "cyan"))


def content(entry: Entry) -> Text:
    labels = [f"bridge of {len(entry.parents):,}"] if entry.parents else []
    labels += ["append"] if entry.appended else []
    labels += ["untrusted"] if entry.trust == "untrusted" else []
    return Text.assemble(*(text(f"({label}) ", "magenta") for label in labels), text(gist(entry.payload)))


def entries(found: Iterable[Entry]) -> None:
    table(
        ("namespace", "rev", "written by", "step", "when", "hash", "content"),
        ((e.mem_ns, e.mem_rev, e.agent_id, e.step_id, ago(e.timestamp), e.mem_hash[:8], content(e)) for e in found),
        spare=("hash", "step"),
    )


def whole_entry(entry: Entry) -> None:
    say(text(f"{entry.mem_ns} revision {entry.mem_rev}", "bold"))
    facts = {
        "written by": f"{entry.agent_id}, in step {entry.step_id}",
        "at": f"{entry.timestamp} ({ago(entry.timestamp)})",
        "mem_hash": entry.mem_hash,
        "dedupe_key": entry.dedupe_key,
        "trust": entry.trust + (", internal" if entry.internal else ""),
        "reason": entry.reason,
        "appends to": entry.appended and f"the list that starts at revision {entry.items_from}",
        "parents": ", ".join(f"{parent.mem_ns} revision {parent.mem_rev}" for parent in entry.parents),
        "dropped": ", ".join(entry.dropped),
    }
    for name, value in facts.items():
        if value:
            say(text(f"{name:<12}", "dim"), value)
    print(plain(revealed(pretty(entry.payload)), lines=True))


def runs(found: Iterable[RunStatus], *, with_task: bool) -> None:
    def row(run: RunStatus) -> tuple[Any, ...]:
        branches = f"{run.branches_ended:,}/{run.branches:,}" if run.branches else None
        progress = f"{run.landed:,}/{run.steps:,}", branches, ago(run.changed)
        tags = " ".join(f"{name}={value}" for name, value in run.tags.items())
        standing = None if run.priority == "normal" else run.priority, run.group, tags
        ids = run.task_id if with_task else None, run.run_id
        return *ids, run.role, state(run.state), *standing, *progress, headline(run.reason)

    columns = "task", "run", "role", "state", "priority", "group", "tags", "steps", "branches", "changed", "reason"
    table(columns, map(row, found), spare=("branches", "steps", "tags", "role", "run", "changed"))


def items(found: Sequence[ListItem], longest: int | None = None) -> None:
    def row(item: ListItem) -> tuple[object, ...]:
        trust = text(item.trust, "magenta") if item.trust == "untrusted" else None
        value = text(item.damage, "red") if item.damage else clipped(compact(item.value), longest or sys.maxsize)
        return item.position, item.mem_rev, item.agent_id, item.timestamp and ago(item.timestamp), trust, value

    table(("#", "rev", "written by", "when", "trust", "item"), map(row, found), spare=("when",))
