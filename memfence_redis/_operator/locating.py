"""Finding the runs that hold the steps that `queues` counts.

No index lists steps by state, which would cost every step a write. But each partition counts them. So only the
partitions that have some are searched, the likeliest runs first, and only until the count is made up.
"""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .._redis.requests import Op, for_each
from .._runs.listing import DEPTHS, Depth, run_status, steps_of_run
from .._store import reads, records
from .._store.keys import Layout, Partition
from .._store.store import Store
from ..models import RunState, RunStatus
from . import inspection

RunId = tuple[str, str]
_AT_ONCE = 20
_SEARCH_AGAIN_AFTER = 60


class Holder(NamedTuple):
    """A run with so many of the steps that were asked for. `error` is the first one's, of so many `causes`."""

    run: RunStatus
    steps: int
    roles: list[str]
    error: str | None
    causes: int


@dataclass
class LastSearch:
    """What the last search learnt, so that a page that keeps asking does not walk old runs each time."""

    runs: list[RunId] = field(default_factory=list)
    in_vain: dict[tuple[str, int], float] = field(default_factory=dict)  # when a partition stayed so many short


def holders(store: Store, depth: Depth, role: str | None, most: int, last: LastSearch) -> Op[list[Holder]]:
    """Up to `most` runs with steps of that kind: those found before, then others."""
    search = _Search(store, (yield from store.open()), depth, role and store.role(role, "role"), most)
    unchecked = yield from search.look_at(last.runs)
    counts = yield from for_each(search.count, search.layout.partitions)
    search.expected = dict(zip(search.layout.partitions, counts, strict=True))
    recent = {short: at for short, at in last.in_vain.items() if at > time.monotonic() - _SEARCH_AGAIN_AFTER}
    partitions = [each for each in search.expected if (each.tag, search.missing(each)) not in recent]
    states: list[RunState] = ["failed", "blocked", "running", "done"] if depth == "dead" else ["blocked", "running"]
    for state in states:
        for partition in partitions:
            yield from search.walk(partition, state)
    if depth == "dead" and len(search.found) < most:  # the others are among unfinished runs, and change all the time
        recent |= {(each.tag, short): time.monotonic() for each in partitions if (short := search.missing(each))}
    last.runs, last.in_vain = list(dict.fromkeys([*search.found, *unchecked])), recent
    return list(search.found.values())[:most]


class _Search:
    def __init__(self, store: Store, layout: Layout, depth: Depth, role: str | None, most: int) -> None:
        self.layout, self._store, self._states, self._role, self._most = layout, store, DEPTHS[depth], role, most
        self.found: dict[RunId, Holder] = {}
        self.expected: dict[Partition, int] = {}
        self._located = Counter[Partition]()

    def count(self, partition: Partition) -> Op[int]:
        tallies = (yield from inspection.tallies(partition)).items()
        return sum(count for (role, state), count in tallies if state in self._states and self._role in (None, role))

    def missing(self, partition: Partition) -> int:
        return max(self.expected[partition] - self._located[partition], 0)

    def walk(self, partition: Partition, state: RunState) -> Op[None]:
        page: Op[inspection.RunsPage] | None = inspection.runs_in(partition, state)
        while page and self.missing(partition) and len(self.found) < self._most:
            ids, page = yield from page
            yield from self.look_at(ids)
            if page:  # what is missing may have gone meanwhile
                self.expected[partition] = yield from self.count(partition)

    def look_at(self, ids: Iterable[RunId]) -> Op[list[RunId]]:
        """Returns those that it had no need to look at."""
        fresh = [both for both in ids if both not in self.found]
        runs = yield from for_each(lambda both: reads.run(self._store, *both), fresh)
        likely = [(both, run) for both, run in zip(fresh, runs, strict=True) if run and self._may_hold(run)]
        while likely and len(self.found) < self._most:
            some, likely = likely[:_AT_ONCE], likely[_AT_ONCE:]
            all_steps = yield from for_each(lambda one: steps_of_run(self._store, *one[0]), some)
            for (both, run), steps in zip(some, all_steps, strict=True):
                self._note(both, run, steps)
        return [both for both, _ in likely]

    def _may_hold(self, run: records.Run) -> bool:
        """A run does not count the dead letters that a partial join tolerates, but they have not landed either."""
        others = run["live"] + run["blocked"] if "dead" in self._states else 0
        return run["steps"] - run["landed"] > others and (run["open"] or "stopped" not in run)

    def _note(self, ids: RunId, run: records.Run, steps: list[records.Step]) -> None:
        if wanted := [step for step in steps if step["state"] in self._states and self._role in (None, step["role"])]:
            roles, errors = (
                sorted({step["role"] for step in wanted}),
                [step["attempts"].get("error") for step in wanted],
            )
            self.found[ids] = Holder(run_status(*ids, run), len(wanted), roles, errors[0], len({*errors} - {None}))
            self._located[self.layout.partition_of(ids[0])] += len(wanted)
