"""What a task has besides its report: kept signals, items, events, and the schedule that started it."""

from functools import partial
from typing import Any, NamedTuple

from ..client import MemFence
from ..models import Entry, Event
from . import events, lists, schedules, waiting
from .awaited import KeptSignal
from .listings import Listing, Paging
from .report import Report


class Surroundings(NamedTuple):
    """Items are the last ones, newest first."""

    signals: Listing[KeptSignal]
    items: dict[str, Listing[lists.ListItem]]  # of each namespace whose head is an append
    run_id: str | None  # the current run, whose events these are
    events: list[Event]
    schedule: schedules.Outlook | None


def surroundings(fence: MemFence, task: Report, heads: list[Entry], rows: int) -> Surroundings:
    paging, nothing = Paging(rows), Listing[Any]([], False)
    signals = task.unless_damaged(partial(waiting.kept_signals, fence, paging, task.task_id), nothing)
    items = {
        head.mem_ns: lists.last_items(fence, paging, task.task_id, head.mem_ns, task.add_damage)
        for head in heads
        if head.appended
    }
    run = events.current_run(task.runs) if task.runs else None
    told = task.unless_damaged(partial(events.lasting, fence, run), None) if run else None
    said = told.events if told and told.has_said_anything else []
    return Surroundings(signals, items, run.run_id if run else None, said, schedules.behind(fence, task.task_id))
