"""What a worker's loops share."""

import asyncio
import contextvars
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._engine import Engine
from .._replay.loading import Shelf
from .._runs.hooks import Hook
from .._store.receipts import new_id
from ..app import Role
from .backlog import Backlog
from .scripts import Claimant
from .slots import Slots

T = TypeVar("T")


@dataclass
class Context:
    name: str
    engine: Engine
    roles: dict[str, Role]
    hooks: Sequence[Hook]
    lease_ms: int
    slots: Slots
    stopping: asyncio.Event = field(default_factory=asyncio.Event)  # take no more steps
    leaving: asyncio.Event = field(default_factory=asyncio.Event)  # hand back those that are running
    may_need_attention: asyncio.Event = field(default_factory=asyncio.Event)
    resources: Any = None
    has_suspect: bool = False  # one of its steps may have crashed other workers, and it runs only one such at a time
    backlog: Backlog = field(default_factory=Backlog)
    shelf: Shelf = field(default_factory=Shelf)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    variables: contextvars.Context = field(default_factory=contextvars.Context)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that a stopping worker waits for. No task sees another's context variables."""
        task = asyncio.create_task(work, context=self.variables.copy())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def claimant(self, role: Role) -> Claimant:
        rules = role.rules
        claimant: Claimant = {
            "claim": new_id(),
            "lease": self.lease_ms,
            "attempts": rules.attempts,
            "worker": self.name,
        }
        if rules.writes:
            claimant["writes"] = rules.writes
        if (history := self.engine.store.history) is not None:
            claimant["history"] = history
        return claimant
