"""A run's events: those that it has, joined into lines, or each as it comes."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._store.messages import EventId
from ..client import MemFence
from ..errors import InvalidInput, Unavailable
from ..models import Event, EventKind, RunStatus
from .findings import counted
from .lookups import NotFound, named_runs
from .remembering import Remembered
from .values import compact, revealed

_AFTER_AN_OUTAGE = 0.25


class Told(NamedTuple):
    """A run's events, oldest first, and how many of its first ones are known to have expired."""

    events: list[Event]
    expired: int

    @property
    def has_said_anything(self) -> bool:
        """Even a run that emits nothing tells its readers that it is blocked or has ended."""
        return self.expired > 0 or any(event.step_id for event in self.events)


class Line(NamedTuple):
    """One event, or all that a step emitted until it asked something or took something back."""

    step_id: int | None
    kind: EventKind
    text: str


_read = Remembered[list[Event]](8)


def lasting(fence: MemFence, status: RunStatus) -> Told:
    """Without those that were retracted. Those that an earlier call read are not read again."""
    run, key = fence.run(status.task_id, status.run_id), (status.task_id, status.run_id, status.created)

    def after(known: list[Event]) -> list[Event]:
        found = [*known]
        with contextlib.suppress(TimeoutError):  # the run is still going, and these are all so far
            found.extend(run.events(known[-1].id if known else None, timeout=0))
        return found

    known = _read.get(fence, key) or []
    try:
        read = after(known[:-1] if known and known[-1].step_id is None else known)  # a retry takes back an end
    except InvalidInput:  # they have expired since
        read = after([])
    _read.put(fence, key, read)
    retracted = {event_id for event in read if event.kind == "retract" for event_id in event.data}
    return Told([event for event in read if event.id not in retracted], expired_before(read[0]) if read else 0)


def lines(events: list[Event]) -> list[Line]:
    """Steps that run side by side each keep a line of their own, so that their tokens read as the texts they are."""
    found, streams = list[tuple[Event, list[str]]](), dict[int | None, list[str]]()
    for event in events:
        if event.kind != "data":
            streams.pop(event.step_id, None)
            found.append((event, [gist(event)]))
            continue
        if event.step_id not in streams:
            found.append((event, streams.setdefault(event.step_id, [])))
        pieces = streams[event.step_id]
        start = "\n" if pieces and not pieces[-1].endswith("\n") else ""
        pieces.append(event.data if isinstance(event.data, str) else f"{start}{gist(event)}\n")
    return [Line(first.step_id, first.kind, "".join(pieces).removesuffix("\n")) for first, pieces in found]


def gist(event: Event) -> str:
    """Its data, for a reader who is not shown what was retracted."""
    if event.kind == "retract":
        return f"{counted(len(event.data), 'event')} taken back"
    if event.kind in ("blocked", "end"):
        return str(event.data)
    return revealed(compact(event.data["question"] if event.kind == "question" else event.data))


def expired_before(first: Event) -> int:
    """How many events have expired, given the first of those that were read from the run's start."""
    position = EventId.parse(first.id)
    assert position
    return position.number - (position.changed is None)  # with `changed`, it has the number of the one before


def follow(
    fence: MemFence, task_id: str, run_id: str, after: str | None, on_outage: Callable[[Unavailable], object]
) -> Iterator[Event]:
    """Each event once, up to the run's end, however long Redis is away in between."""
    while True:
        try:
            for event in fence.run(task_id, run_id).events(after):
                after = event.id
                yield event
            return
        except Unavailable as error:
            on_outage(error)
            time.sleep(_AFTER_AN_OUTAGE)


def run_to_follow(fence: MemFence, task_id: str, run_id: str | None = None, after: str | None = None) -> str:
    """The run that is named, or that the event is of, or else the current one."""
    if after is not None and run_id is None:
        if not (position := EventId.parse(after)):
            raise InvalidInput(f"{after!r} is not an event's id.", "Give one as `memfence tail --events` printed it.")
        run_id = position.run
    return run_meant(fence, task_id, run_id).run_id


def run_meant(fence: MemFence, task_id: str, run_id: str | None) -> RunStatus:
    if not (runs := named_runs(fence, task_id, run_id)):
        raise NotFound(f"Task {task_id!r} has no runs.", "Only a run has events and a history.")
    return current_run(runs)


def current_run(runs: list[RunStatus]) -> RunStatus:
    """The oldest that is still going, or else the newest."""
    runs = sorted(runs, key=lambda run: run.created)
    return next((run for run in runs if run.state in ("running", "blocked")), runs[-1])
