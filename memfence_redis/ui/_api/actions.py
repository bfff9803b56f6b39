"""What a person can do. Each reply has a sentence, `said`, on what came of it."""

from typing import Any

from ..._operator import decisions, internals, values
from ..._operator.findings import counted
from ..._operator.internals import Verdict
from ..._operator.lookups import named_runs
from ...client import MemFence
from .fields import Fields, Reply


def _decide(fence: MemFence, fields: Fields, verdict: Verdict, **details: Any) -> Reply:
    return {"said": decisions.decide(fence, fields.text("id"), verdict, fields.text("expect"), **details).said}


def approve(fence: MemFence, fields: Fields) -> Reply:
    return _decide(fence, fields, "approved")


def deny(fence: MemFence, fields: Fields) -> Reply:
    return _decide(fence, fields, "denied", reason=fields.text("reason") or None)


def applied(fence: MemFence, fields: Fields) -> Reply:
    result = values.parse(fields.text("result"), "The result") if fields.text("result").strip() else None
    return _decide(fence, fields, "applied", result=result)


def not_applied(fence: MemFence, fields: Fields) -> Reply:
    return _decide(fence, fields, "not_applied")


def retry(fence: MemFence, fields: Fields) -> Reply:
    step_id = fields.number("step", 0) or None
    count = decisions.retry_runs(fence, fields.text("task"), fields.text("run"), step_id, fresh=False)
    return {"said": f"Sent {counted(count, 'step')} round again." if count else "There was nothing left to retry."}


def cancel(fence: MemFence, fields: Fields) -> Reply:
    changed = decisions.cancel_runs(fence, fields.text("task"), fields.text("run"))
    return {"said": "Cancelled what was left of the run." if changed else "There was nothing left to cancel."}


def outcome(fence: MemFence, fields: Fields) -> Reply:
    """What came of an action whose reply was lost, given its fields. Until it is `final`, it is worth asking again."""
    if not fields.text("id"):
        (run,) = named_runs(fence, fields.text("task"), fields.text("run"))
        states = [step.state for step in fence.steps(run.task_id) if step.run_id == run.run_id]
        stuck = f"{counted(states.count('dead'), 'dead letter')} and {counted(states.count('blocked'), 'blocked step')}"
        return {"said": f"The run is now {run.state}, with {stuck}.", "final": True}
    effect, last, story = internals.last_decision(fence, fields.text("id"))
    if effect and effect.version == fields.text("expect"):  # a network can deliver it late
        return {"said": f"So far it has not been recorded: {effect.tool} is still {effect.state}.", "final": False}
    is_next = last and last["on"] == fields.text("expect")
    return {"said": f"{'A decision was recorded.' if is_next else 'It has changed since.'} {story}", "final": True}
