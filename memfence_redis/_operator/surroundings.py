"""What a task has besides its report, a page of each: kept signals, items, events, and the schedule that started it."""

from functools import partial
from typing import Any, NamedTuple

from ..client import MemFence
from ..models import Entry, Event
from . import events, lists, schedules, waiting
from .awaited import KeptSignal
from .listings import Listing, Paging
from .report import Report


class Surroundings(NamedTuple):
    """Items and events are the last ones, newest first."""

    signals: Listing[KeptSignal]
    items: dict[str, Listing[lists.ListItem]]  # of each namespace whose head is an append
    run_id: str | None  # the current run, whose events these are
    events: Listing[Event]
    schedule: schedules.Outlook | None


def surroundings(fence: MemFence, task: Report, heads: list[Entry], rows: int) -> Surroundings:
    paging, nothing = Paging(rows), Listing[Any]([], False)
    signals = task.unless_damaged(partial(waiting.kept_signals, fence, paging, task.task_id), nothing)
    items = {
        head.mem_ns: task.unless_damaged(partial(lists.items, fence, paging, task.task_id, head.mem_ns), nothing)
        for head in heads
        if head.appended
    }
    run_id = events.current_run(task.runs).run_id if task.runs else None
    told = task.unless_damaged(partial(events.lasting, fence, paging, task.task_id, run_id), None) if run_id else None
    said = told.page if told and events.has_said_anything(told) else nothing
    return Surroundings(signals, items, run_id, said, schedules.behind(fence, task.task_id))
