"""Retrying or cancelling many runs. They are found first, so one that fails again is not tried twice."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from .._redis.requests import Op, all_pages, for_each
from .._store import reads, records
from .._store.store import Store
from ..errors import InvalidInput, OutcomeUnknown, Unavailable
from ..models import RunState
from . import attention, listing, runs, stopping
from .following import RunRef
from .labels import RunLabels

S = TypeVar("S")
T = TypeVar("T")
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


class Target(NamedTuple):
    """A run as it was when it was chosen, with the stuck steps that it was chosen for."""

    task_id: str
    run_id: str
    version: str
    role: str
    state: str
    steps: list[records.Step]

    @classmethod
    def of(cls, ids: tuple[str, str], run: records.Run, steps: list[records.Step]) -> Self:
        """The run is to be read first, so that its version is no newer than the steps are."""
        return cls(*ids, listing.version_of(run), run["role"], run["state"], steps)


def retry_all(store: Store, wanted: Filter, fresh: bool) -> Op[int]:
    return sum((yield from act_on_each(partial(retry, store, fresh=fresh), (yield from to_retry(store, wanted)))))


def cancel_all(store: Store, wanted: Filter) -> Op[int]:
    return sum((yield from act_on_each(partial(cancel, store), (yield from to_cancel(store, wanted)))))


def to_retry(store: Store, wanted: Filter) -> Op[list[Target]]:
    """The runs with dead letters, or with blocked steps that no decision would free."""

    def look_at(ids: tuple[str, str]) -> Op[Target | None]:
        run = yield from reads.run(store, *ids)
        if not run or "stopped" in run or not wanted.labels._replace(role=None).fit(run):
            return None
        steps = yield from listing.steps_of_run(store, *ids)
        stuck = [
            step for step in steps if ("dead" in step or step.keys() >= {"blocked", "attention"}) and wanted.fits(step)
        ]
        return Target.of(ids, run, stuck) if stuck else None

    stuck = yield from all_pages(attention.stuck_steps(store))
    steps = yield from in_pages(lambda ids: reads.step(store, *ids), stuck)
    ids = dict.fromkeys((task_id, step["run"]) for (task_id, _), step in zip(stuck, steps, strict=True) if step)
    return [target for target in (yield from in_pages(look_at, list(ids)[::-1])) if target]


def to_cancel(store: Store, wanted: Filter) -> Op[list[Target]]:
    """With an error, those that to_retry() finds. Without, also any unfinished run of the role or with its step."""

    def look_at(ids: tuple[str, str]) -> Op[Target | None]:
        if not (run := (yield from reads.run(store, *ids))) or not run["open"]:
            return None
        has_role = wanted.labels.role in (None, run["role"])
        if has_role or any(map(wanted.fits, (yield from listing.steps_of_run(store, *ids)))):
            return Target.of(ids, run, [])
        return None

    stuck = yield from to_retry(store, wanted)
    if wanted.error:
        return stuck
    taken = {(each.task_id, each.run_id) for each in stuck}
    pages = listing.find(store, _UNFINISHED, wanted.labels._replace(role=None), at_once=True)
    others = dict.fromkeys(ids for ids, _ in (yield from all_pages(pages)) if ids not in taken)
    return [*stuck, *filter(None, (yield from in_pages(look_at, list(others))))]


def retry(store: Store, target: Target, expect: str | None = None, *, fresh: bool) -> Op[int]:
    """Returns how many steps."""
    run = RunRef(store, target.task_id, target.run_id)
    return runs.redrive(run, target.steps, fresh, with_parents=True, expect=expect)


def cancel(store: Store, target: Target, expect: str | None = None) -> Op[int]:
    return int((yield from stopping.stop(store, target.task_id, target.run_id, cancel=True, expect=expect)))


def act_on_each(act: Callable[[S], Op[T]], subjects: Sequence[S]) -> Op[list[T]]:
    """That one call wrote nothing says nothing of the others."""
    try:
        return (yield from in_pages(act, subjects))
    except (Unavailable, OutcomeUnknown) as error:
        raise OutcomeUnknown(f"It may be partly done. {error.args[0]}", "Call it again once Redis answers.") from None


def in_pages(act: Callable[[S], Op[T]], subjects: Sequence[S]) -> Op[list[T]]:
    results: list[T] = []
    while page := subjects[len(results) : len(results) + _PAGE]:
        results += yield from for_each(act, page)
    return results
