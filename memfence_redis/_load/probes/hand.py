"""A worker that a probe plays one transition at a time."""

from typing import Any

from ..._replay.claim import Claim, Lost, Rules
from ..._replay.running import Begun, RunningStep
from ..._runs import waking
from ..._store.receipts import new_id
from ..._store.records import OUTBOX
from ..._store.timers import Timer
from ..._worker import landing
from ..._worker.offers import Message
from ..._worker.scripts import BEGIN, TAKE, BeginArgs, Claimant, TakeArgs
from ...step import SyncStep
from .bench import LONG_LEASE, Bench, Broken, refused, require

_LEASE_MS = 1000 * LONG_LEASE


class Hand:
    """A worker for one role, which does only what it is told."""

    def __init__(self, bench: Bench, role: str = "first", writes: str | None = None) -> None:
        self._bench, self.role = bench, role if role == OUTBOX else f"{bench.name}-{role}"
        self._rules = Rules(self.role, writes, (self.role, "owner"), None, 5, False, None)

    def submit(self, value: Any = None, key: str | None = None) -> None:
        self._bench.fence.submit(self.role, value, task_id=self._bench.task_id, key=key)

    def take(self) -> list[Message]:
        bench = self._bench
        args: TakeArgs = {"roles": [self.role], "count": 100, "lease": _LEASE_MS}
        reply = bench.run(TAKE(bench.store, "", args, partition=bench.partition))
        return [Message(id, Timer.parse(step)) for id, step in reply.get("messages", ())]

    def begin(self, message: Message) -> SyncStep | None:
        bench, step_id = self._bench, int(message.step.id)
        args: BeginArgs = {"step": step_id, "message": message.id, "roles": [self.role], "claimant": self._claimant()}
        reply = bench.run(BEGIN(bench.store, bench.task_id, args))
        if "step" not in reply:
            return None
        claim = Claim(bench.store, self._rules, bench.task_id, reply, _LEASE_MS)
        running = RunningStep(claim, Begun(reply, reply["input"]))
        bench.run(running.load())
        return SyncStep(running, bench.engine)

    def _claimant(self) -> Claimant:
        claimant: Claimant = {"claim": new_id(), "lease": _LEASE_MS, "attempts": 5, "worker": "probe"}
        return {**claimant, "writes": self._rules.writes} if self._rules.writes else claimant

    def follows_on(self, step: SyncStep) -> bool:
        """Lands the step with a follow-up for this role, and says whether that began in the same script."""
        step.send(self.role)
        return self._bench.run(landing.land(step._running, None, self._claimant())).follow_up is not None

    def ready(self) -> list[SyncStep]:
        """Begins every step that can run now."""
        return [step for step in map(self.begin, self.take()) if step]

    def only(self, otherwise: str = "a step that was due did not run exactly once") -> SyncStep:
        steps = self.ready()
        if len(steps) != 1:
            raise Broken(otherwise)
        return steps[0]

    def started(self) -> SyncStep:
        self.submit()
        return self.only()

    def land(self, step: SyncStep) -> None:
        self._bench.run(landing.land(step._running))

    def retry(self, step: SyncStep) -> None:
        self._bench.run(landing.suspend(step._running, landing.Setback("paused", None, "planned", "planned")))

    def park(self, step: SyncStep) -> None:
        self._bench.run(landing.suspend(step._running, landing.Setback("parked")))

    def renew(self, step: SyncStep, lease: int = _LEASE_MS) -> bool:
        return self._bench.run(step._claim.renew(lease))

    def lapse(self, step: SyncStep) -> None:
        self._bench.lapse(lambda lease: self.renew(step, lease))

    def take_over(self, step: SyncStep) -> SyncStep:
        self.lapse(step)
        self._bench.run(waking.wake(self._bench.store, Timer.parse(step._claim.waiter)))
        return self.only("a lapsed step was not taken over")

    def require_powerless(self, step: SyncStep) -> None:
        require(not self.renew(step), "a lapsed step was renewed")
        step.send(self.role)
        for action, otherwise in (
            (lambda: step.effect(self._bench.pay), "ran an effect"),
            (lambda: step.memo("draft", str), "stored a memo"),
            (lambda: self.land(step), "landed"),
            (lambda: self.retry(step), "was put back by its old worker"),
        ):
            step._claim.interruption = None  # so that Redis has to refuse it, not the client
            refused(Lost, action, f"a lapsed step {otherwise}")
        require(not self._bench.runs, "a lapsed step ran an effect")
