"""Whatever needs a person, across the store: counted, and found."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .._runs.listing import DEPTHS, Depth
from ..client import MemFence
from ..errors import InvalidInput
from ..models import QueueStatus
from . import awaited, inspection, locating
from .asking import ask, each_of
from .awaited import Asked, Wait
from .findings import about_effect
from .listings import Listing, Paging
from .locating import Holder, LastSearch
from .schedules import unkept

_EFFECTS_COUNTED = 500
RUNS_SEARCHED = 200  # for questions, unless more are asked for
_SEARCHES_REMEMBERED = 64
_last_searches: WeakKeyDictionary[MemFence, dict[Hashable, LastSearch]] = WeakKeyDictionary()


class Survey(NamedTuple):
    """The open questions that were found, and how many steps were not looked at, which may ask more."""

    asked: list[Asked]
    unsearched: int


class Question(NamedTuple):
    task_id: str
    wait: Wait


class Needs(NamedTuple):
    """`effects` leaves out `uncounted` older open ones, and `questions` those of `unsearched` steps."""

    effects: int
    uncounted: int
    questions: int
    unsearched: int
    dead: int
    blocked: int
    unserved: dict[str, Depth]
    schedules: list[str]  # those that are overdue or damaged


def needs(fence: MemFence, queues: list[QueueStatus], found: Survey) -> Needs:
    newest = list(islice(fence.effects(), _EFFECTS_COUNTED))
    uncounted = ask(fence, inspection.count_open_effects) - len(newest) if len(newest) == _EFFECTS_COUNTED else 0
    return Needs(
        effects=sum(about_effect(effect) is not None for effect in newest),
        uncounted=max(uncounted, 0),
        questions=len(found.asked),
        unsearched=found.unsearched,
        dead=sum(queue.dead for queue in queues),
        blocked=sum(queue.blocked for queue in queues),
        unserved=unserved(queues),
        schedules=unkept(fence),
    )


def unserved(queues: Sequence[QueueStatus]) -> dict[str, Depth]:
    """The roles whose steps cannot go on for want of a live worker, each with a column that holds some of them.

    Not only queued ones count: with no worker at all, no lapsed lease, retry or sleep ever reaches a queue.
    """
    depths: tuple[Depth, ...] = "queued", "running", "delayed", "parked"
    held = {queue.role: [depth for depth in depths if getattr(queue, depth)] for queue in queues if not queue.workers}
    return {role: found[0] for role, found in held.items() if found}


def survey(fence: MemFence, queues: list[QueueStatus], most: int = RUNS_SEARCHED) -> Survey:
    """No index lists questions, so it searches the tasks of `most` runs with parked steps, and as many with blocked."""
    task_ids, unsearched = list[str](), 0
    depths: tuple[Depth, ...] = "parked", "blocked"
    for depth in depths:
        if count := sum(getattr(queue, depth) for queue in queues):
            found = ask(fence, locating.holders, depth, None, most, _last_search(fence, (depth, most)))
            task_ids += [holder.run.task_id for holder in found]
            unsearched += max(count - sum(holder.steps for holder in found), 0) if len(found) == most else 0
    return Survey(ask(fence, awaited.open_questions, list(dict.fromkeys(task_ids))), unsearched)


def questions_in(fence: MemFence, paging: Paging, found: Survey) -> Listing[Question]:
    """Reads a page of them in full. One that has been answered since is left out."""
    rows, more = paging.take(found.asked)
    steps = defaultdict[str, set[int]](set)
    for asked in rows:
        steps[asked.task_id].add(asked.step_id)
    waits = {
        (task_id, wait.question_id): Question(task_id, wait)
        for task_id, step_ids in steps.items()
        for wait in each_of(fence, awaited.waits, task_id, step_ids)
        if wait.state == "open"
    }
    return Listing([waits[task_id, asked] for task_id, _, asked in rows if (task_id, asked) in waits], more)


def questions(fence: MemFence, paging: Paging) -> Listing[Question]:
    """Searches as far as it takes to fill the page."""
    queues, most = fence.queues(), RUNS_SEARCHED
    while (found := survey(fence, queues, most)).unsearched and len(found.asked) < paging.rows_needed:
        most *= 8
    return questions_in(fence, paging, found)


def runs_holding(fence: MemFence, paging: Paging, depth: str, role: str | None = None) -> Listing[Holder]:
    """The runs behind one count of `queues`, or without `role`, behind a whole column."""
    if depth not in DEPTHS:
        raise InvalidInput(f"{depth[:20]!r} is not a column of the queues.", f"Name one of {', '.join(DEPTHS)}.")
    return paging.take(
        ask(fence, locating.holders, depth, role, paging.rows_needed, _last_search(fence, (depth, role)))
    )


def _last_search(fence: MemFence, search: Hashable) -> LastSearch:
    known = _last_searches.setdefault(fence, {})
    if len(known) > _SEARCHES_REMEMBERED:
        known.clear()
    return known.setdefault(search, LastSearch())
