"""Carries out what an operator decided, and says truly what came of it."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._effects import decisions as rulings
from .._effects.listing import find_effect
from .._store import reads
from .._store.records import Verdict
from ..client import MemFence
from ..errors import InvalidInput, MemFenceError, OutcomeUnknown, Unavailable
from ..models import Effect, RunStatus, StateKeys
from .asking import ask
from .findings import call_of, command, has_timed_out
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
    origin = ruling.effect.origin
    call = call_of(before if before and before.arguments and before.id == ruling.effect.id else ruling.effect, 80)
    said = _DONE[verdict].format(f"{call} in task {origin.task_id}" if origin else call)
    if verdict == "approved" and before and has_timed_out(before):
        said += " It had timed out." + (_retry_asker(fence, origin) if origin else "")
    elif before and before.state in ("approved", "denied"):
        said += f" That overturns the word of {before.decided_by}, by which it was {before.state}."
    return Decided(ruling.effect, said)


def _retry_asker(fence: MemFence, origin: StateKeys) -> str:
    try:
        step = ask(fence, reads.step, origin.task_id, origin.step_id)
        if step and "dead" in step and fence.run(origin.task_id, step["run"]).retry(step["id"]):
            return f" Sent step {origin.step_id} round again."
    except MemFenceError as error:  # which must not pass for a failure of the approval
        return f" Its step may still need `{command('retry', origin.task_id)}`. {error.args[0]}"
    return " Its step has gone on without it."


def cancel_runs(fence: MemFence, task_id: str, run_id: str | None, expect: str | None = None) -> list[str]:
    """Cancels one run or all of the task's. Returns the ids of those that had anything to cancel."""
    runs = _runs_seen(fence, task_id, run_id, expect)
    with in_several_calls("cancelled"):
        return [run.run_id for run in runs if fence.run(task_id, run.run_id).cancel(expect=expect)]


def retry_runs(
    fence: MemFence,
    task_id: str,
    run_id: str | None,
    step_id: int | None,
    *,
    fresh: bool,
    budget: int | None = None,
    expect: str | None = None,
) -> int:
    """Retries the steps of one run or of all the task's, the dead branches of a done one too. Returns how many."""
    runs = _runs_seen(fence, task_id, run_id, expect)
    runs = [run for run in runs if expect or (run.state != "cancelled" and run.landed < run.steps)]
    with in_several_calls("retried"):
        handles = (fence.run(task_id, run.run_id) for run in runs)
        return sum(run.retry(step_id, fresh=fresh, budget=budget, expect=expect) for run in handles)


def _runs_seen(fence: MemFence, task_id: str, run_id: str | None, expect: str | None) -> list[RunStatus]:
    if expect is not None and run_id is None:
        raise InvalidInput("A version is that of one run.", "Name the run after the task.")
    return named_runs(fence, task_id, run_id)


@contextlib.contextmanager
def in_several_calls(done: str) -> Iterator[None]:
    """That the last call wrote nothing says nothing of those before it."""
    try:
        yield
    except (Unavailable, OutcomeUnknown) as error:
        message = f"It is not known how much was {done}. {error.args[0]}"
        raise OutcomeUnknown(message, "Look with `memfence show` once Redis answers.") from None
