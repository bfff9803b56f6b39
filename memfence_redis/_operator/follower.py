"""Follows revisions and runs as they happen, by polling."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile

from .._memory import history
from ..client import MemFence
from ..errors import Damaged, MemFenceError
from ..models import Entry, RunStatus
from . import logs
from .asking import ask, each_of
from .families import family
from .lookups import standings

_OVERLAP = timedelta(seconds=2)
_RUNS_REMEMBERED = 100_000


class Follower:
    """Gives each new revision and each change of a run's state once. `on_damage` hears of each damage once."""

    def __init__(self, fence: MemFence, task_id: str | None, mem_ns: str | None, on_damage: logs.OnDamage) -> None:
        self._fence, self._task_id, self._mem_ns = fence, task_id, mem_ns
        self._on_damage = on_damage
        self._heads: dict[str, tuple[int, str]] = {}
        self._states: dict[tuple[str, str], str] = {}
        self._since = ""
        self._told: set[str] = set()

    def begin(self, last: int) -> list[Entry | RunStatus]:
        """The `last` latest events. Call it once, before `news`."""
        events = self._poll(max(last, 1))
        return events[len(events) - min(last, len(events)) :]

    def news(self) -> list[Entry | RunStatus]:
        return self._poll(None)

    def _poll(self, last: int | None) -> list[Entry | RunStatus]:
        # Nothing is remembered until everything has been read, so that an outage in between loses no line.
        runs = [] if self._mem_ns else list(self._changed_runs(last))
        entries = [e for name in self._moved() for e in self._intact(name, last)]
        self._heads |= {entry.mem_ns: (entry.mem_rev, entry.seal) for entry in entries}
        events = [run for run in runs if self._states.get((run.task_id, run.run_id)) != run.state]
        if runs:
            # Runs change while they are being listed, so the next poll looks back a little. It does not after the
            # first poll, which left out older runs on purpose.
            newest = datetime.fromisoformat(max(run.changed for run in runs))
            overlap = timedelta() if last else _OVERLAP
            self._since = max(self._since, (newest - overlap).isoformat(timespec="microseconds"))
        self._states |= {(run.task_id, run.run_id): run.state for run in runs}
        while len(self._states) > _RUNS_REMEMBERED:
            del self._states[next(iter(self._states))]
        return sorted([*entries, *events], key=time_of)

    def _moved(self) -> list[str]:
        """The namespaces whose head is worth reading.

        Branches, of which there may be thousands, only if their revision has changed. The others always, since
        a task that was deleted and begun again can be back at the same revision.
        """
        return [
            place.mem_ns
            for place in (standings(self._fence, self._task_id) if self._task_id else ())
            if self._mem_ns in (None, place.mem_ns)
            and (place.mem_ns == family(place.mem_ns) or place.mem_rev != self._heads.get(place.mem_ns, (0, ""))[0])
        ]

    def _changed_runs(self, last: int | None) -> Iterator[RunStatus]:
        newest = takewhile(lambda run: run.changed >= self._since, self._fence.runs(self._task_id))
        return islice(newest, last)

    def _intact(self, name: str, last: int | None) -> Iterator[Entry]:
        try:
            yield from self._entries(name, last)
        except Damaged as error:
            self._warn(error)

    def _entries(self, name: str, last: int | None) -> Iterator[Entry]:
        assert self._task_id is not None
        head, (seen, seal) = self._fence.head(self._task_id, name), self._heads.get(name, (0, ""))
        if head.seal == seal or not head.mem_rev:
            return
        if last is not None:
            seen = max(0, head.mem_rev - last)
        # A head that is no further on belongs to a new chain: the task was deleted and begun again.
        first = max(seen + 1 if seen < head.mem_rev else 1, ask(self._fence, history.oldest, self._task_id, name))
        for found in each_of(self._fence, logs.read, self._task_id, name, range(first, head.mem_rev + 1)):
            if isinstance(found, logs.Lost):
                self._warn(found.error)
            else:
                yield found

    def _warn(self, error: MemFenceError) -> None:
        if error.args[0] not in self._told:
            self._told.add(error.args[0])
            self._on_damage(error)


def time_of(event: Entry | RunStatus) -> str:
    return event.timestamp if isinstance(event, Entry) else event.changed
