"""Retrying or cancelling many runs. They are found first, so one that fails again is not tried twice."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from .._redis.requests import Op, all_pages, for_each
from .._store import reads, records
from .._store.store import Store
from ..errors import InvalidInput, OutcomeUnknown, Unavailable
from ..models import RunState
from . import attention, listing, runs, stopping
from .following import RunRef
from .labels import RunLabels

_PAGE = 200
_UNFINISHED: tuple[RunState, ...] = ("running", "blocked", "failed")


class Filter(NamedTuple):
    labels: RunLabels
    error: str | None

    @classmethod
    def checked(cls, store: Store, role: Any, error: Any, group: Any, tags: Any, *, required: bool = True) -> Self:
        error = error.__name__ if isinstance(error, type) else error
        wanted = cls(RunLabels.checked(store, role, group, tags), None if error is None else store.key(error, "error"))
        if required and not (wanted.error or any(wanted.labels)):
            raise InvalidInput(
                "No filter was given, so that would be every run.", "Pass role=, error=, group= or tags=."
            )
        return wanted

    def fits(self, step: records.Step) -> bool:
        return self.labels.role in (None, step["role"]) and (self.error or "") in step["attempts"].get("error", "")


class Found(NamedTuple):
    """A run, and those of its steps that are dead or blocked and fit the filter."""

    task_id: str
    run_id: str
    steps: list[records.Step]


def retry_all(store: Store, wanted: Filter, fresh: bool) -> Op[int]:
    return (yield from retry(store, (yield from to_retry(store, wanted)), fresh))


def cancel_all(store: Store, wanted: Filter) -> Op[int]:
    return (yield from cancel(store, (yield from to_cancel(store, wanted))))


def to_retry(store: Store, wanted: Filter) -> Op[list[Found]]:
    """The runs with dead letters, or with blocked steps that no decision would free."""

    def look_at(ids: tuple[str, str]) -> Op[Found | None]:
        run = yield from reads.run(store, *ids)
        if not run or "stopped" in run or not wanted.labels._replace(role=None).fit(run):
            return None
        steps = yield from listing.steps_of_run(store, *ids)
        stuck = [
            step for step in steps if ("dead" in step or step.keys() >= {"blocked", "attention"}) and wanted.fits(step)
        ]
        return Found(*ids, stuck) if stuck else None

    stuck = yield from all_pages(attention.stuck_steps(store))
    steps = yield from _in_pages(lambda ids: reads.step(store, *ids), stuck)
    ids = dict.fromkeys((task_id, step["run"]) for (task_id, _), step in zip(stuck, steps, strict=True) if step)
    return [found for found in (yield from _in_pages(look_at, list(ids)[::-1])) if found]


def to_cancel(store: Store, wanted: Filter) -> Op[list[Found]]:
    """With an error, those that to_retry() finds. Without, also any unfinished run of the role or with its step."""

    def with_role(ids: tuple[str, str]) -> Op[bool]:
        run = yield from reads.run(store, *ids)
        if not run or wanted.labels.role in (None, run["role"]):
            return bool(run)
        return any(map(wanted.fits, (yield from listing.steps_of_run(store, *ids))))

    found = {(each.task_id, each.run_id): each for each in (yield from to_retry(store, wanted))}
    if not wanted.error:
        pages = listing.find(store, _UNFINISHED, wanted.labels._replace(role=None), at_once=True)
        ids = [ids for ids, run in (yield from all_pages(pages)) if run["open"] and ids not in found]
        fitting = yield from _in_pages(with_role, ids)
        found |= {each: Found(each[0], each[1], []) for each, fits in zip(ids, fitting, strict=True) if fits}
    return list(found.values())


def retry(store: Store, found: Sequence[Found], fresh: bool) -> Op[int]:
    """Returns how many steps."""

    def one(each: Found) -> Op[int]:
        return runs.redrive(RunRef(store, each.task_id, each.run_id), each.steps, fresh, with_parents=True)

    return sum((yield from act_on_each(one, found)))


def cancel(store: Store, found: Sequence[Found]) -> Op[int]:
    """Returns how many runs."""
    return sum((yield from act_on_each(lambda each: stopping.stop(store, *each[:2], cancel=True), found)))


def act_on_each(act: Callable[[Any], Op[Any]], subjects: Sequence[Any]) -> Op[list[Any]]:
    """That one call wrote nothing says nothing of the others."""
    try:
        return (yield from _in_pages(act, subjects))
    except (Unavailable, OutcomeUnknown) as error:
        raise OutcomeUnknown(f"It may be partly done. {error.args[0]}", "Call it again once Redis answers.") from None


def _in_pages(act: Callable[[Any], Op[Any]], subjects: Sequence[Any]) -> Op[list[Any]]:
    results: list[Any] = []
    while page := subjects[len(results) : len(results) + _PAGE]:
        results += yield from for_each(act, page)
    return results
