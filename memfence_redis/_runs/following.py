"""Following a run: waiting for it to change, and reading its events."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from .._redis.requests import Op, Page, Sleep, Watch
from .._store import canonical, places, reads, records
from .._store.messages import EventId, StoredEvent
from .._store.store import Store
from .._util import checks
from ..errors import InvalidInput, OutcomeUnknown, Unavailable
from ..models import Event, EventKind
from .listing import HELD_UP
from .scripts import FOLLOW, FollowArgs, FollowReply

T = TypeVar("T")
# A reader is woken. It also looks by itself, in case the hint is lost.
_FIRST_LOOK, _LONGEST_SLEEP = 0.5, 5.0


class RunRef(NamedTuple):
    store: Store
    task_id: str
    run_id: str
    result_type: Any = None

    def missing(self) -> InvalidInput:
        return InvalidInput(
            f"Task {self.task_id!r} has no run {self.run_id!r}.",
            "Check the ids and the prefix; the task may have been deleted or have expired.",
        )

    def record(self) -> Op[records.Run]:
        if (record := (yield from reads.run(self.store, self.task_id, self.run_id))) is None:
            raise self.missing()
        return record


def deadline(timeout: float | None) -> float:
    return time.monotonic() + (1e9 if timeout is None else checks.seconds(timeout, "timeout", zero=True))


def follow(
    run: RunRef,
    give_up: float,
    found_in: Callable[[records.Run, list[bytes], Watch | None], T],
    after: int | None = None,
    watch: Watch | None = None,
) -> Op[tuple[records.Run, T]]:
    """Reads the run, and its events `after` that number, until something is found in them or the time is up.

    With the `watch` of a read that left nothing unread, it first waits for a change.
    """
    layout, pause = (yield from run.store.open()), _FIRST_LOOK
    while True:
        if watch and not watch.changed.done() and (left := give_up - time.monotonic()) > 0:
            yield Sleep(min(left, pause), unless=watch.changed)
            pause = min(2 * pause, _LONGEST_SLEEP)
        if time.monotonic() < give_up:  # a new one even if the last is unspent, since a fork may have left that deaf
            watch = layout.watch("changes", run.task_id, f"{run.run_id}:{run.task_id}")
            yield watch  # first, or a change just after the read would be missed
        reply = yield from _read(run, after)
        if "run" not in reply:
            raise run.missing()
        found = found_in(reply["run"], reply["events"], watch)
        if found or time.monotonic() >= give_up:
            return reply["run"], found


def _read(run: RunRef, after: int | None) -> Op[FollowReply]:
    """Events wait for the replicas, since one that a failover took back could never be retracted."""
    args: FollowArgs = {"run": run.run_id, "after": after}
    try:
        return (yield from FOLLOW(run.store, run.task_id, args, confirm_read=after is not None))
    except OutcomeUnknown as error:  # a reader has written nothing, so it may simply try again
        raise Unavailable(error.args[0], "Once the replicas are back, go on with after=.") from None


def events(run: RunRef, after: str | None, timeout: float | None) -> Op[Page[Event]]:
    position = None if after is None else EventId.parse(checks.identifier(after, "after"))
    if after is not None and (position is None or position.run != run.run_id):
        raise _unknown(run, after)
    return _next_events(run, position, deadline(timeout))


def _unknown(run: RunRef, after: object) -> InvalidInput:
    return InvalidInput(
        f"Run {run.run_id} has no event {checks.brief.repr(str(after))}.",
        "Pass the id of one of this run's events, or none to read from the start.",
    )


def _next_events(run: RunRef, after: EventId | None, give_up: float, watch: Watch | None = None) -> Op[Page[Event]]:
    def page_from(record: records.Run, stored: list[bytes], watch: Watch | None) -> Page[Event] | None:
        last, expired, state = record.get("events", 0), record.get("events_expired", 0), record["state"]
        if after and after.number > last:
            raise _unknown(run, after)
        if after and (after.number < expired or (after.number == expired > 0 and after.changed is None)):
            raise InvalidInput(
                f"The events of run {run.run_id} have expired.", "Use its result, or raise Limits(events_kept=)."
            )
        position, found = after or EventId(run.run_id, expired), []
        box = places.events(run.store.vault, run.task_id, run.run_id)
        for event in (StoredEvent.parse(raw, box) for raw in stored):
            position = EventId(run.run_id, position.number + 1)
            if event.kind != "end" or (position.number == last and state not in ("running", "blocked")):
                found.append(_event(position, event.kind, canonical.decode(event.data), event.step))
        if last == expired and state != "running" and position.changed != record["changed"]:
            position = position._replace(changed=record["changed"])
            is_blocked = state == "blocked"
            found.append(
                _event(position, state if is_blocked else "end", record.get("waiting") if is_blocked else state)
            )
        if position.number == last and state not in ("running", "blocked"):
            return found, None
        watch = watch if position.number == last else None
        return (found, _next_events(run, position, give_up, watch)) if found or stored else None

    _, page = yield from follow(run, give_up, page_from, after.number if after else 0, watch)
    if page is None:
        raise TimeoutError(f"Run {run.run_id} has not ended in time. Go on with after= and its last event's id.")
    return page


def _event(position: EventId, kind: str, data: Any, step: int = 0) -> Event:
    data = data or HELD_UP if kind == "blocked" else data
    return Event(id=str(position), kind=cast(EventKind, kind), data=data, step_id=step or None)
