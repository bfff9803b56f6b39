"""What a probe works with: a task of its own, and ways to stage a lapsed lease or a lost reply at will."""

import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..._base import engine_of
from ..._store.script import Script
from ...client import Lock, MemFence
from ...models import Entry
from ..relays import Relays
from ..stored import Stored, Task

T = TypeVar("T")
Scene = Callable[["Bench"], bool | None]
"""Raises Broken at a violation, and returns False if it could not be staged."""

LONG_LEASE = 600


class Broken(Exception):
    """A guarantee did not hold."""


class Probes(list[tuple[str, str, Scene]]):
    def add(self, scenario: str, guarantee: str) -> Callable[[Scene], None]:
        return lambda scene: self.append((scenario, guarantee, scene))


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def refused(refusal: type[BaseException], action: Callable[[], object], otherwise: str) -> None:
    try:
        action()
    except refusal:
        return
    raise Broken(otherwise)


class Bench:
    def __init__(self, fence: MemFence, stored: Stored, relays: Relays, name: str) -> None:
        self.fence, self.stored, self._relays = fence, stored, relays
        self.name, self.task_id, self.other_task_id = name, f"probe-{name}", f"probe-{name}-other"
        self.engine = engine_of(fence)
        self.store, self.run = self.engine.store, self.engine.blocking.run
        self.partition = self.run(self.store.open()).partition_of(self.task_id)
        self.runs: list[int] = []

    def head(self, mem_ns: str = "notes") -> Entry:
        return self.fence.head(self.task_id, mem_ns)

    def commit(self, head: Entry, payload: Any = "text", **options: Any) -> Entry:
        return self.fence.commit(head, payload, **{"agent_id": "owner", **options})

    def write(self, mem_ns: str = "notes", payload: Any = "text") -> Entry:
        return self.commit(self.head(mem_ns), payload)

    def lock(self, agent_id: str = "owner") -> Lock:
        return self.fence.lock(self.task_id, "notes", agent_id=agent_id, lease=LONG_LEASE, wait=0)

    def task(self) -> Task:
        return self.stored.task(self.task_id)

    def leftovers(self, *names: str) -> list[str]:
        """Those of the partition's keys that hold traces of a step."""
        keys = map(self.partition.key, names)
        return [key for key in keys if self.stored.call(key, "EXISTS") and self.stored.unfinished(key)]

    def pay(self, amount: int = 1) -> int:
        """A tool that counts its runs."""
        self.runs.append(amount)
        return len(self.runs)

    def lapse(self, renew: Callable[[int], object]) -> None:
        """Renews a lease for one millisecond. Redis then sees what it would after its holder had stalled."""
        renew(1)
        time.sleep(0.005)

    def pass_deadline(self, run_id: str) -> None:
        """Dates the run's deadline back. Redis then sees what it would just before a sweep stops the run."""
        key, field = self.stored.key("records", self.task_id), f"run:{run_id}"
        self.stored.call(key, "HSET", field, json.dumps(json.loads(self.task().records[field]) | {"deadline": 1}))

    def losing_reply(self, script: Script[Any, Any], action: Callable[[], T]) -> tuple[T, bool]:
        """The action's result, and whether the reply to that script was really lost on the way."""
        loaded = script.contract
        dropped = self._relays.drop_reply(lambda command: command[1] in (loaded.sha, loaded.source))
        try:
            result = action()
        finally:
            was_dropped = dropped()
        return result, was_dropped
