"""Commands that read a task's revisions: `log`, `items`, `diff` and `tail`."""

import contextlib
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from .._operator import listings, lists, search, values
from .._operator.findings import counted
from .._operator.follower import Follower, time_of
from .._operator.listings import Paging
from .._operator.lookups import revision
from .._operator.marks import Piece
from ..errors import InvalidInput, MemFenceError, Unavailable
from ..models import Entry, RunStatus
from . import common, events, output
from .common import DEFAULT_PREFIX, AsJson, Limit, Namespace, Page, Prefix, TaskId, Url

OnlyNamespace = Annotated[str | None, typer.Argument(metavar="[NAMESPACE]", help="Only this namespace.")]
_POLL_SECONDS = 0.25
_EARLIER_LINES = 10
_ITEMS_OF_AN_APPEND = 4


def register(app: typer.Typer) -> None:
    common.add(app, "Look", log, "log user:42", "log user:42 plan --limit 3 --full")
    common.add(app, "Look", items, "items chat:ada chat", "items chat:ada chat --limit 100 --json")
    common.add(app, "Look", diff, "diff user:42 plan", "diff user:42 plan 2 5")
    common.add(app, "Look", tail, "tail", "tail user:42", "tail user:42 plan --json", "tail chat:ada --events")


def log(
    task_id: TaskId,
    mem_ns: OnlyNamespace = None,
    limit: Limit = 20,
    page: Page = 1,
    full: Annotated[bool, typer.Option("--full", help="Whole payloads and hashes.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """List a task's revisions and who wrote them, newest first."""
    with common.connect(url, prefix) as fence:
        task_id = search.task_meant(fence, task_id)
        (entries, more), damage = listings.revisions(fence, Paging(limit, page), task_id, mem_ns)
    if as_json:
        common.print_json(entries)
    elif not entries:
        output.say("No revisions to show.")
    elif full:
        for entry in entries:
            output.whole_entry(entry)
            output.say()
    else:
        output.entries(row for entry in entries for row in _by_item(entry))
    output.next_page(more, page)
    if damage:
        raise damage[0]


def _by_item(entry: Entry) -> Iterator[Entry]:
    """An append gets a row for each of its last few items. Like the log, they are newest first."""
    if not (entry.appended and entry.payload):
        yield entry
        return
    shown = entry.payload[: -_ITEMS_OF_AN_APPEND - 1 : -1]
    if hidden := len(entry.payload) - len(shown):
        shown.append({"summary": f"and {counted(hidden, 'earlier item')}"})
    yield from (entry.model_copy(update={"payload": item}) for item in shown)


def items(
    task_id: TaskId,
    mem_ns: Namespace,
    start: Annotated[
        int | None, typer.Option("--from", min=1, help="Start at this position. Later pages go on from there.")
    ] = None,
    limit: Limit = 20,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Show the last items of a list, oldest first. Later pages go further back."""
    first, damage = start + (page - 1) * limit if start else -page * limit, list[MemFenceError]()
    with common.connect(url, prefix) as fence:
        task_id = search.task_meant(fence, task_id)
        found, total = lists.items(fence, task_id, mem_ns, limit, first, damage.append)
    if as_json:
        common.print_json([item._asdict() for item in found])
    elif found:
        output.items(found)
        output.note(f"Items {found[0].position} to {found[-1].position} of {total:,}.")
    else:
        output.say(f"No items to show. The list has {total:,}.")
    output.next_page(first + limit <= total if start else page * limit < total, page)
    if damage:
        raise damage[0]


def diff(
    task_id: TaskId,
    mem_ns: Namespace,
    old: Annotated[int | None, typer.Argument(metavar="[FROM]", min=0, help="By default, the last but one.")] = None,
    new: Annotated[int | None, typer.Argument(metavar="[TO]", min=0, help="By default, the head.")] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Show what changed between two revisions of a namespace."""
    with common.connect(url, prefix) as fence:
        task_id = search.task_meant(fence, task_id)
        after = revision(fence, task_id, mem_ns, new)
        before = revision(fence, task_id, mem_ns, after.mem_rev - 1 if old is None else old)
        changes = list(lists.diff(fence, before, after))
    if as_json:
        place = {"task_id": task_id, "mem_ns": mem_ns}
        return common.print_json(place | {"from": before.mem_rev, "to": after.mem_rev, "changes": changes})
    for sign, entry in ("---", before), ("+++", after):
        by = f"by {entry.agent_id} in step {entry.step_id}, {output.ago(entry.timestamp)}" if entry.mem_rev else "empty"
        output.say(output.text(f"{sign} {mem_ns} revision {entry.mem_rev}, {by}", "bold"))
    for change in changes:
        output.say(output.text(change["path"], "cyan"))
        for pieces, sign, colour in zip(values.sides(change), "-+", ("red", "green"), strict=True):
            if pieces:
                output.say(output.text(f"{sign} ", colour), *(_piece(piece, sign, colour) for piece in pieces))
    return None if changes else output.say("The payloads are the same.")


def _piece(piece: Piece, sign: str, colour: str) -> object:
    """A change is marked as by `git diff --word-diff`, so that it also shows without colours."""
    text = piece.text.replace("\n", f"\n{sign} ")
    if piece.is_changed:
        return output.text(f"[-{text}-]" if sign == "-" else f"{{+{text}+}}", f"bold {colour}", lines=True)
    return output.text(text, colour, lines=True)


def tail(
    task_id: Annotated[str | None, typer.Argument(metavar="[TASK]", help="By default, every task's runs.")] = None,
    mem_ns: Annotated[
        str | None, typer.Argument(metavar="[NAMESPACE|RUN]", help="Only this namespace. With --events, the run.")
    ] = None,
    last: Annotated[
        int | None,
        typer.Option("--last", "-n", min=0, max=10**9, help="Earlier lines to start with: 10, or all of the events."),
    ] = None,
    of_run: Annotated[bool, typer.Option("--events", help="Follow one run's events instead, to its end.")] = False,
    after: Annotated[str | None, typer.Option(metavar="EVENT", help="Follow its run's events from there on.")] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Follow a task's revisions and runs as they happen, until Ctrl-C. Or follow what a run emits and asks."""
    if after is not None and last is not None:
        raise InvalidInput("There are two places to start from.", "Give --after or --last.")
    with common.connect(url, prefix) as fence, contextlib.suppress(KeyboardInterrupt):
        task_id = task_id and search.task_meant(fence, task_id)
        if of_run or after is not None:
            if task_id is None:
                raise InvalidInput("Events are those of one task's run.", "Name the task.")
            return events.follow(fence, task_id, mem_ns, after, last, as_json)
        follower = Follower(fence, task_id, mem_ns, on_damage=lambda error: output.note(f"memfence: {error}"))
        for event in follower.begin(_EARLIER_LINES if last is None else last):
            _print_event(event, as_json)
        output.note("Following. Ctrl-C stops.")
        while True:
            started = time.monotonic()
            try:
                for event in follower.news():
                    _print_event(event, as_json)
            except Unavailable as error:
                events.still_following(error)
            # A task with thousands of namespaces is asked less often.
            time.sleep(max(_POLL_SECONDS, 2 * (time.monotonic() - started)))


def _print_event(event: Entry | RunStatus, as_json: bool) -> None:
    if as_json:
        return common.print_json({"event": "entry" if isinstance(event, Entry) else "run", **dict(event)})
    at = output.text(f"{time_of(event)[11:19]}Z  ", "dim")
    if isinstance(event, Entry):
        return output.say(at, f"{event.mem_ns} revision {event.mem_rev} by {event.agent_id}: ", output.content(event))
    reason = f": {values.clipped(event.reason, 200)}" if event.reason else ""
    return output.say(at, f"run {event.run_id} of {event.task_id} is ", output.state(event.state), reason)
