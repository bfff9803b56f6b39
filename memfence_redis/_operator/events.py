"""A run's events: a page of those that it has, or all of them as they come."""

import contextlib
import time
from collections.abc import Callable, Iterator
from itertools import islice

from ..client import MemFence
from ..errors import InvalidInput, Unavailable
from ..models import Event
from . import internals
from .listings import Listing
from .lookups import NotFound, named_runs

_AFTER_AN_OUTAGE = 0.25


def events(fence: MemFence, task_id: str, run_id: str, after: str | None = None, limit: int = 200) -> Listing[Event]:
    """Oldest first, without waiting for more. The next page comes `after` the id of this one's last row."""
    rows: list[Event] = []
    with contextlib.suppress(TimeoutError):  # the run is still going, and these are all so far
        for event in islice(fence.run(task_id, run_id).events(after, timeout=0), limit + 1):
            rows.append(event)
    return Listing(rows[:limit], len(rows) > limit)


def before_last(fence: MemFence, task_id: str, run_id: str, count: int) -> str | None:
    """What to pass as `after` for the run's last so many events."""
    return internals.before_last_events(fence, task_id, run_id, count)


def expired_before(first: Event) -> int:
    """How many events have expired, given the first of those that were read from the run's start."""
    position = internals.event_position(first.id)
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
    """The run that is named, or that the event is of. Or else the oldest that is still going, or else the newest."""
    if after is not None and run_id is None:
        if not (position := internals.event_position(after)):
            raise InvalidInput(f"{after!r} is not an event's id.", "Give one as `memfence tail --events` printed it.")
        run_id = position.run
    runs = sorted(named_runs(fence, task_id, run_id), key=lambda run: run.created)
    if not runs:
        raise NotFound(f"Task {task_id!r} has no runs.", "Only a run has events.")
    return next((run for run in runs if run.state in ("running", "blocked")), runs[-1]).run_id
