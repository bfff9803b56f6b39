"""Finding the runs that hold the steps that `queues` counts.

Dead letters are in the index of what needs a person. No index lists other steps by state, which would cost every step
a write. But each partition counts them, so its unfinished runs are searched only until that count is made up.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .._redis.requests import Op, Page, for_each
from .._runs.listing import DEPTHS, Depth, run_status, steps_of_run
from .._store import reads
from .._store.keys import Partition
from .._store.store import Store
from ..client import MemFence
from ..errors import InvalidInput
from ..models import RunState, RunStatus
from . import inspection
from .asking import ask, each_of
from .causes import causes
from .listings import Listing, Paging

_AT_ONCE = 20


class Holder(NamedTuple):
    """A run with so many of the steps that were asked for. `error` is the first one's, of so many `causes`."""

    run: RunStatus
    steps: int
    roles: list[str]
    error: str | None
    causes: int


def runs_holding(
    fence: MemFence, paging: Paging, depth: str, role: str | None = None, cause: str | None = None
) -> Listing[Holder]:
    """The runs behind one count of `queues`, or without `role`, behind a whole column."""
    if depth not in DEPTHS:
        raise InvalidInput(f"{depth[:20]!r} is not a column of the queues.", f"Name one of {', '.join(DEPTHS)}.")
    if depth != "dead":
        return paging.take(_unfinished(fence, depth, role))
    groups = [group for group in causes(fence) if role in (None, group.role) and cause in (None, group.text)]
    letters = sorted((letter for group in groups for letter in group.letters), key=lambda letter: -letter.died)
    ids, more = paging.take(dict.fromkeys((letter.task_id, letter.run_id) for letter in letters))
    return Listing(ask(fence, _holders, ids, depth, role), more)


def _unfinished(fence: MemFence, depth: Depth, role: str | None) -> Iterator[Holder]:
    states: tuple[RunState, ...] = "blocked", "running"
    for partition, missing in ask(fence, _counts, depth, role).items():
        for state in states:
            for holder in each_of(fence, _walk, inspection.runs_in(partition, state), depth, role) if missing else ():
                yield holder
                if not (missing := max(missing - holder.steps, 0)):
                    break


def _counts(store: Store, depth: Depth, role: str | None) -> Op[dict[Partition, int]]:
    partitions = (yield from store.open()).partitions
    return {
        partition: sum(count for (of, state), count in tallies.items() if state in DEPTHS[depth] and role in (None, of))
        for partition, tallies in zip(partitions, (yield from for_each(inspection.tallies, partitions)), strict=True)
    }


def _walk(store: Store, runs: Op[inspection.RunsPage], depth: Depth, role: str | None) -> Op[Page[Holder]]:
    def page(ids: list[tuple[str, str]], more: Op[inspection.RunsPage] | None) -> Op[Page[Holder]]:
        found, rest = (yield from _holders(store, ids[:_AT_ONCE], depth, role)), ids[_AT_ONCE:]
        return found, page(rest, more) if rest else more and _walk(store, more, depth, role)

    return (yield from page(*(yield from runs)))


def _holders(store: Store, ids: list[tuple[str, str]], depth: Depth, role: str | None) -> Op[list[Holder]]:
    def holder(both: tuple[str, str]) -> Op[Holder | None]:
        run, steps = (yield from reads.run(store, *both)), (yield from steps_of_run(store, *both))
        wanted = [step for step in steps if step["state"] in DEPTHS[depth] and role in (None, step["role"])]
        if not (run and wanted):
            return None
        roles, errors = sorted({step["role"] for step in wanted}), [step["attempts"].get("error") for step in wanted]
        return Holder(run_status(*both, run), len(wanted), roles, errors[0], len({*errors} - {None}))

    return [found for found in (yield from for_each(holder, ids)) if found]
