"""Time in tests: skipping it for one run, and saying what a run is waiting for."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager

from .._base import engine_of
from .._effects.scripts import SKIP_EFFECT
from .._redis.requests import Op
from .._replay.claim import Claim
from .._runs import sweep
from .._runs.following import RunRef
from .._runs.hooks import Hook
from .._runs.scripts import SKIP, SkipArgs
from .._store.addresses import Address
from .._store.records import OUTBOX
from ..client import Run
from ..models import RunStatus

_LOOK_EVERY = 0.005
_RECHECKS = 3  # a step that stays blocked for the same reason is only looking again, and would for ever


class Offspring(Hook):
    """The tasks to which a task has submitted, directly or not. Its time waits for their work, which may answer it."""

    def __init__(self, task_id: str) -> None:
        self._origin, self.tasks = task_id, frozenset[str]()

    def around_attempt(self, claim: Claim) -> AbstractContextManager[object]:
        if "outbox" in claim.record and (claim.task_id == self._origin or claim.task_id in self.tasks):
            self.tasks |= {claim.record["outbox"]["task"]}
        return super().around_attempt(claim)


def wait_skipping(run: Run, roles: Iterable[str], offspring: Offspring, timeout: float) -> RunStatus:
    give_up, drive = time.monotonic() + timeout, engine_of(run._client).blocking.run
    args: SkipArgs = {"run": run.run_id, "served": dict.fromkeys([*roles, OUTBOX], True)}
    reasons: list[str | None] = []
    while (status := run.wait(_LOOK_EVERY)).state in ("running", "blocked") and time.monotonic() < give_up:
        is_blocked = status.state == "blocked"
        if is_blocked and reasons.count(status.reason) >= _RECHECKS:
            break
        has_skipped = drive(_skip(run._ref, args, offspring))
        if has_skipped:
            reasons.append(status.reason if is_blocked else None)
        elif has_skipped is False and is_blocked and run.status() == status:
            break
    return status


def _skip(run: RunRef, args: SkipArgs, offspring: Offspring) -> Op[bool | None]:
    """None if the run is busy, and False if it waits for no time. Effects go first, since steps look at them."""
    for task_id in (others := offspring.tasks):
        if (yield from SKIP(run.store, task_id, args))["outcome"] == "busy":
            return None
    reply = yield from SKIP(run.store, run.task_id, args)
    if offspring.tasks != others:
        return None
    if "ahead" not in reply:
        return None if reply["outcome"] == "busy" else False
    if (by := reply["ahead"]) > 0:
        for address in reply.get("effects", ()):
            yield from SKIP_EFFECT(run.store, Address.parse(address), {"origin": run.task_id, "by": by})
        yield from SKIP(run.store, run.task_id, {**args, "by": by})
    yield from sweep.sweep_once(run.store)
    return True if by > 0 else None


def what_it_waits_for(run: Run, status: RunStatus) -> str:
    if status.reason:
        return f"{status.reason[0].upper()}{status.reason[1:]}"
    steps = list(run.history())
    for step in steps:
        waits = [call for call in step.calls if call.state == "open" and step.state == "parked"]
        for call in sorted(waits, key=lambda call: call.kind):
            if call.kind == "signal":
                return (
                    f"{step.role} is waiting for the signal {call.name!r}. "
                    "Send it first, or if the wait has a time-out, pass skip_time=True."
                )
            if call.kind == "sleep":
                return f"{step.role} is sleeping ({call.name!r}). Pass skip_time=True."
        if step.state == "delayed":
            return f"{step.role} is waiting for a delay or a retry. Pass skip_time=True."
    if {step.state for step in steps} - {"landed"} == {"waiting"}:
        return "It is behind another run's step of the same role and task. Take that run to its end first."
    return "A handler is still working, or waiting for its role's limits. Raise timeout=."
