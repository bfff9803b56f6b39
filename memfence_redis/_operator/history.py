"""A run's history, a page of steps or of one step's calls at a time, so that a long run costs what a short one does."""

from datetime import datetime
from typing import Any, NamedTuple

from .._redis.requests import Op, Page, all_pages
from .._runs import history
from .._runs.following import RunRef
from .._runs.history import StoredStep
from .._store.records import OUTBOX
from .._store.store import Store
from ..client import MemFence
from ..errors import ConfigError, Damaged
from ..models import PastCall, PastStep, RunStatus
from .asking import ask
from .findings import counted
from .listings import Listing, Paging
from .lookups import NotFound

_KEPT = "A history lasts for Limits(history_kept=) after its run ends; a full server keeps none."


class Past(NamedTuple):
    """A step with only some of its calls. Those are numbered from 1 to `last_call`."""

    step: PastStep
    last_call: int

    @property
    def can_fork(self) -> bool:
        return self.step.branch is None and self.step.role != OUTBOX


class Steps(NamedTuple):
    """`gone` says so if steps that belong on this page are no longer kept."""

    page: Listing[Past]
    gone: str | None


def steps(fence: MemFence, run: RunStatus, paging: Paging, calls: int) -> Steps:
    """Oldest first, each with its first so many calls."""
    wanted = paging.numbers(run.steps)
    found = ask(fence, _steps, run, wanted, calls) if wanted else []
    gone = None
    if lacking := len(wanted) - len(found):
        gone = f"The history of {counted(lacking, 'step') if found else 'this run'} has gone. {_KEPT}"
    return Steps(Listing(found, paging.rows_needed <= run.steps), gone)


def step(fence: MemFence, run: RunStatus, step_id: int, calls: range, near: int = 1) -> Past:
    """One step with those of its calls. It is looked for from the run's step number `near` on."""
    if found := ask(fence, _step, run, step_id, calls, near):
        return found
    raise NotFound(f"The history of run {run.run_id} has no step {step_id}.", f"Check the id. {_KEPT}")


def answer(fence: MemFence, run: RunStatus) -> Any:
    """None unless it is done."""
    try:
        return fence.run(run.task_id, run.run_id).result(0) if run.state == "done" else None
    except (Damaged, ConfigError) as error:
        return f"<{error.args[0]}>"


def took(part: PastStep | PastCall) -> str | None:
    if not (part.started and part.ended):
        return None
    seconds = max((datetime.fromisoformat(part.ended) - datetime.fromisoformat(part.started)).total_seconds(), 0)
    for unit, size in ("d", 86400), ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def _steps(store: Store, run: RunStatus, numbers: range, calls: int) -> Op[list[Past]]:
    stored = yield from all_pages(history.stored_steps(RunRef(store, run.task_id, run.run_id), numbers[0], numbers[-1]))
    found = []
    for one in stored:
        found.append((yield from _with_calls(range(1, calls + 1), one)))
    return found


def _step(store: Store, run: RunStatus, step_id: int, calls: range, near: int) -> Op[Past | None]:
    page: Op[Page[StoredStep]] | None = history.stored_steps(RunRef(store, run.task_id, run.run_id), near)
    while page:
        some, page = yield from page
        for stored in some:
            if stored.record["id"] == step_id:
                return (yield from _with_calls(calls, stored))
    return None


def _with_calls(numbers: range, stored: StoredStep) -> Op[Past]:
    return Past((yield from history.describe(stored, numbers)), stored.record.get("journal", 0))
