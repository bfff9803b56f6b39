"""Carries out what an operator decided, and says truly what came of it."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._effects import decisions as rulings
from .._effects.listing import find_effect
from .._store.records import Verdict
from ..client import MemFence
from ..errors import OutcomeUnknown, Unavailable
from ..models import Effect
from .asking import ask
from .lookups import named_runs

_REVERSES = {"approved": "denied", "denied": "approved", "applied": "failed", "not_applied": "done"}
_DONE: dict[Verdict, str] = {
    "approved": "Approved {}.",
    "denied": "Denied {}.",
    "applied": "Marked {} as applied.",
    "not_applied": "Marked {} as not applied.",
}


class Decided(NamedTuple):
    effect: Effect
    said: str


def decide(
    fence: MemFence,
    effect_id: str,
    verdict: Verdict,
    expect: str | None,
    by: str | None = None,
    reason: str | None = None,
    result: Any = None,
) -> Decided:
    """Without `expect`, the decision falls on the effect as it is now, unless it would reverse another."""
    before = ask(fence, find_effect, effect_id)  # if Redis is silent, it is better to find that out by a read
    if before is None and effect_id != effect_id.strip():  # white space that a paste brought
        return decide(fence, effect_id.strip(), verdict, expect, by, reason, result)
    if not expect and before and not (before.decided_by and before.state == _REVERSES[verdict]):
        expect = before.version
    try:
        ruling = ask(fence, rulings.decide, effect_id, verdict, by, expect, reason, result)
    except OutcomeUnknown as error:
        message = f"It is not known whether the decision was recorded. {error.args[0]}"
        tip = f"Give it again with --expect {expect}: that cannot count twice, and tells what came of it."
        raise OutcomeUnknown(message, tip if expect else "") from None
    if not ruling.is_new:
        return Decided(ruling.effect, f"That was settled already, so nothing more was done. {ruling.story}")
    said = _DONE[verdict].format(ruling.effect.tool)
    if before and before.state in ("approved", "denied"):
        said += f" That overturns the word of {before.decided_by}, by which it was {before.state}."
    return Decided(ruling.effect, said)


def cancel_runs(fence: MemFence, task_id: str, run_id: str | None) -> list[str]:
    """Cancels one run or all of the task's. Returns the ids of those that had anything to cancel."""
    runs = named_runs(fence, task_id, run_id)
    with in_several_calls("cancelled"):
        return [run.run_id for run in runs if fence.run(task_id, run.run_id).cancel()]


def retry_runs(
    fence: MemFence, task_id: str, run_id: str | None, step_id: int | None, *, fresh: bool, budget: int | None = None
) -> int:
    """Retries the steps of one run or of all the task's, the dead branches of a done one too. Returns how many."""
    runs = [run for run in named_runs(fence, task_id, run_id) if run.state != "cancelled" and run.landed < run.steps]
    with in_several_calls("retried"):
        return sum(fence.run(task_id, run.run_id).retry(step_id, fresh=fresh, budget=budget) for run in runs)


@contextlib.contextmanager
def in_several_calls(done: str) -> Iterator[None]:
    """That the last call wrote nothing says nothing of those before it."""
    try:
        yield
    except (Unavailable, OutcomeUnknown) as error:
        message = f"It is not known how much was {done}. {error.args[0]}"
        raise OutcomeUnknown(message, "Look with `memfence show` once Redis answers.") from None
