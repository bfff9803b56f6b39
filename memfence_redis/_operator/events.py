"""A run's events: a page of those that it has, or all of them as they come."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._store.messages import EventId
from ..client import MemFence
from ..errors import InvalidInput, Unavailable
from ..models import Event, RunStatus
from . import awaited
from .asking import ask
from .findings import counted
from .listings import Listing, Paging
from .lookups import NotFound, named_runs
from .values import compact, revealed

_AFTER_AN_OUTAGE = 0.25


class Told(NamedTuple):
    """A page of a run's events, newest first, and how many of its first ones are known to have expired."""

    page: Listing[Event]
    expired: int


def lasting(fence: MemFence, paging: Paging, task_id: str, run_id: str) -> Told:
    """Without those that were retracted. A retraction follows what it takes back, so it reads from the page on."""
    count = paging.rows_needed
    while True:
        after, read = ask(fence, awaited.before_last_events, task_id, run_id, count), list[Event]()
        with contextlib.suppress(TimeoutError):  # the run is still going, and these are all so far
            read.extend(fence.run(task_id, run_id).events(after, timeout=0))
        retracted = {event_id for event in read if event.kind == "retract" for event_id in event.data}
        kept = [event for event in reversed(read) if event.id not in retracted]
        if after is None or len(kept) >= paging.rows_needed:
            return Told(paging.take(kept), expired_before(read[0]) if read and after is None else 0)
        count *= 4


def gist(event: Event) -> str:
    """Its data, for a reader who is not shown what was retracted."""
    if event.kind == "retract":
        return f"{counted(len(event.data), 'event')} taken back"
    if event.kind in ("blocked", "end"):
        return str(event.data)
    return revealed(compact(event.data["question"] if event.kind == "question" else event.data))


def has_said_anything(told: Told) -> bool:
    """Even a run that emits nothing tells its readers that it is blocked or has ended."""
    return told.expired > 0 or told.page.more or any(event.step_id for event in told.page.rows)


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
