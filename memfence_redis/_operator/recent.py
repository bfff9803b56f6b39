"""A task's newest runs and effects, and all that are open, without fetching the others.

No index lists them by task. So Redis picks them out, a page of the task's records a call, and the choice is
remembered until the task changes.
"""

import time
from typing import NamedTuple

from .._effects.listing import describe_all
from .._redis.requests import Op
from .._runs.scripts import RECENT, RecentReply
from .._store import reads
from .._store.addresses import Address
from .._store.store import Store
from ..client import MemFence
from .asking import ask
from .lookups import lost_heads
from .remembering import Remembered

_SMALL = 200  # records; such a task is simply read again
_SECONDS = 10  # a closed effect can be reopened, or a head be lost, with no other sign


class Recent(NamedTuple):
    run_ids: list[str]
    run_count: int
    effects: list[Address]
    effect_count: int
    business_effects: int  # how many it has called
    lost_heads: list[str]


_last = Remembered[tuple[object, float, Recent]](64)


def recent(fence: MemFence, task_id: str, with_head: list[str], runs: int, effects: int) -> Recent:
    size = ask(fence, reads.size, task_id, "records")
    state = size, ask(fence, reads.field, task_id, "memory", "task"), with_head
    seen, at, found = _last.get(fence, (task_id, runs, effects)) or (None, 0, None)
    if found and size > _SMALL and seen == state and time.monotonic() < at + _SECONDS:
        return found
    found = ask(fence, _pick, task_id, runs, effects)._replace(lost_heads=lost_heads(fence, task_id, with_head))
    _last.put(fence, (task_id, runs, effects), (state, time.monotonic(), found))
    return found


class _Choice:
    def __init__(self, most: int) -> None:
        self.most, self.count, self.open, self.newest = most, 0, set[bytes](), list[tuple[int, bytes]]()

    @property
    def since(self) -> int:
        return self.newest[-1][0] if len(self.newest) == self.most else 0

    @property
    def names(self) -> list[str]:
        return [name.decode(errors="replace") for name in self.open | {name for _, name in self.newest}]

    def add(self, count: int, still_open: list[bytes], newest: list[tuple[int, bytes]]) -> None:
        self.count, self.open = self.count + count, self.open | {*still_open}
        self.newest = sorted({*self.newest, *((at, name) for at, name in newest)}, reverse=True)[: self.most]


def _pick(store: Store, task_id: str, most_runs: int, most_effects: int) -> Op[Recent]:
    runs, effects, cursor = _Choice(most_runs), _Choice(most_effects), None
    while cursor != "0":
        since, most = {"run": runs.since, "effect": effects.since}, max(most_runs, most_effects)
        page: RecentReply = yield from RECENT(store, task_id, {"cursor": cursor or "0", "most": most, "since": since})
        cursor = page["cursor"]
        runs.add(*page["runs"])
        effects.add(*page["effects"])
    called = yield from reads.business_effects(store, task_id)
    shared = yield from _newest_or_open(store, called, most_effects)
    chosen = [*(Address(key, task_id) for key in effects.names), *shared]
    return Recent(runs.names, runs.count, chosen, effects.count + len(called), len(called), [])


def _newest_or_open(store: Store, called: list[Address], most: int) -> Op[list[Address]]:
    """Those under business keys are in other partitions, so each has to be read."""
    if len(called) <= most:
        return called
    found = sorted((yield from describe_all(store, called)), key=lambda effect: effect.changed, reverse=True)
    return [
        Address.parse(effect.id)
        for place, effect in enumerate(found)
        if place < most or effect.state not in ("done", "denied", "failed") or effect.duplicate or effect.mismatch
    ]
