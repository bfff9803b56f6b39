"""What a person can do. Each reply has a sentence, `said`, on what came of it."""

from typing import Any

from ..._operator import decisions, deletion, values, waiting
from ..._operator.findings import counted
from ..._store.records import Verdict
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


def answer(fence: MemFence, fields: Fields) -> Reply:
    name, typed = fields.text("name"), fields.text("value").strip()
    value = waiting.value_of(typed, "The value") if typed else None
    wait = fields.text("task"), fields.number("step", 0), fields.number("wait", 0)
    return {"said": waiting.story_of(waiting.answer(fence, *wait, name, value, fields.text("key")), name, value)}


def delete(fence: MemFence, fields: Fields) -> Reply:
    task_id, erase = fields.text("task"), fields.text("erase") == "yes"
    left = deletion.delete(fence, task_id, erase_effects=erase)
    return {"said": deletion.story_of(left, task_id, erase_effects=erase)}
