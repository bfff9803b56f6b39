"""A worker's claim on one step: who it is, and whether it may still act."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from .._redis.requests import Op, Watch
from .._store import places, records, seals, timers
from .._store.addresses import Address, StepId
from .._store.script import Reply
from .._store.store import Store
from .._store.vault import Box
from ..errors import NoRetry, Suspended
from ..models import EMPTY_HASH, Entry
from .scripts import RENEW_STEP, ClaimedStep, WithStep


@dataclass(frozen=True)
class Rules:
    """What a role may do."""

    name: str
    writes: str | None
    owners: tuple[str, ...]
    reads: tuple[str, ...] | None
    attempts: int
    echo_guard: bool
    max_chain: int | None


class Spent(NoRetry):
    """The run has no room for more steps. That is no failure of the step's, so its branch goes on waiting for it."""


class Lost(Suspended):
    """The lease has lapsed, or the run was stopped."""


class Moved(Suspended):
    """Something the step read is no longer the head."""


class Blocked(Suspended):
    """The step needs a person, perhaps for some effects. With `rerun_in`, it looks again after so many seconds.

    It `is_explained` if those effects show all that the person need see.
    """

    def __init__(
        self,
        reason: str,
        effects: Sequence[Address] = (),
        rerun_in: float | None = None,
        needs_a_person: bool = True,
        is_explained: bool = False,
    ) -> None:
        super().__init__(reason)
        self.effects, self.rerun_in, self.needs_a_person = effects, rerun_in, needs_a_person
        self.is_explained = is_explained or not needs_a_person

    def joined(self, other: "Blocked") -> "Blocked":
        """Blocked on the effects of both, for the reason of the first that needs a person."""
        rerun_in = min((each.rerun_in for each in (self, other) if each.rerun_in is not None), default=None)
        first, second = (other, self) if other.needs_a_person and not self.needs_a_person else (self, other)
        effects, is_explained = [*first.effects, *second.effects], self.is_explained and other.is_explained
        return Blocked(str(first), effects, rerun_in, first.needs_a_person, is_explained)


class Parked(Suspended):
    """The step waits for a signal, a time or a child."""


class Failed(Suspended):
    """Redis could not be told of the step's waits. The argument is the error."""


class TimedOut(Suspended):
    """The role's time-out has passed."""


class HandedBack(Suspended):
    """The worker is stopping."""


class Claim:
    """Redis acts for a step only when shown its claim's id, and only while that claim's lease lasts."""

    def __init__(self, store: Store, rules: Rules, task_id: str, reply: WithStep, lease_ms: int) -> None:
        self.store, self.rules, self.task_id, self.lease_ms = store, rules, task_id, lease_ms
        self.record, self._incarnation = reply["step"], reply["incarnation"]
        self.id, self.step_id = self.record["running"]["claim"], self.record["id"]
        self.mem_ns, self.failures = self.record["running"].get("ns"), self.record["attempts"]["failures"]
        self.priority, self.group = reply.get("priority"), reply.get("group")
        self.tags = reply.get("tags")
        self.new_effects = reply.get("new_effects")
        self.likeness: str | None = None  # in a fork, what finds this step's precedents
        self.keeps_history = "history" in self.record["replay"]
        self.head: Entry | None = None  # of the namespace whose lock came with the claim
        self.taken_at = time.monotonic()
        self.interruption: Suspended | None = None

    @property
    def step(self) -> StepId:
        return StepId(self.task_id, self._incarnation, self.step_id)

    @property
    def waiter(self) -> str:
        return timers.waiter(self.task_id, self.step_id, self.rules.name)

    @property
    def inputs(self) -> Box:
        return places.inputs(self.store.vault, self.task_id, self.record["run"])

    @property
    def results(self) -> Box:
        return places.results(self.store.vault, self.task_id, self.record["run"])

    @property
    def events(self) -> Box:
        return places.events(self.store.vault, self.task_id, self.record["run"])

    @property
    def began(self) -> int:
        return self.record["till"] - self.lease_ms

    def now(self) -> int:
        """By the server's clock."""
        return self.began + int(1000 * (time.monotonic() - self.taken_at))

    @property
    def start_hash(self) -> str:
        return self.record["replay"]["start_hash"] or EMPTY_HASH

    def origin(self) -> records.Origin:
        return {
            "task_id": self.task_id,
            "mem_ns": self.mem_ns or "",
            "agent_id": self.rules.name,
            "step_id": self.step_id,
            "mem_rev": self.head.mem_rev if self.head else 0,
            "mem_hash": self.head.mem_hash if self.head else EMPTY_HASH,
            "dedupe_key": seals.dedupe_key(self.task_id, self.step_id, self.start_hash),
            "timestamp": seals.timestamp(self.began),
        }

    def watch_for_stops(self) -> Watch:
        assert self.store.layout
        return self.store.layout.watch("stops", self.task_id, self.task_id)

    def renew(self, milliseconds: int | None = None) -> Op[bool]:
        return (yield from self.extend(self.lease_ms if milliseconds is None else milliseconds)) == "renewed"

    def extend(self, lease: int, *, confirm: bool = False) -> Op[str]:
        reply = yield from RENEW_STEP(self.store, self.task_id, {**self.proof, "lease": lease}, confirm_read=confirm)
        return reply["outcome"]

    def unless_lost(self, call: Op[Reply]) -> Op[Reply]:
        """For a script that answers only while the claim holds."""
        reply = yield from call
        if reply["outcome"] == "lost":
            raise self.interrupt(Lost())
        return reply

    @property
    def proof(self) -> ClaimedStep:
        return {"step": self.step_id, "claim": self.id}

    def interrupt(self, interruption: Suspended) -> Suspended:
        """Remembers the first one, so that a handler that swallows it can still do nothing more."""
        self.interruption = self.interruption or interruption
        return self.interruption

    def raise_if_interrupted(self) -> None:
        if self.interruption:
            raise self.interruption
