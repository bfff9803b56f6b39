"""What a person can do. Each reply has a sentence, `said`, on what came of it."""

from typing import Any

from ..._operator import bulk, decisions, deletion, pauses, values, waiting
from ..._operator.findings import counted
from ..._runs.scripts import SeenWait
from ..._store.records import Verdict
from ..._util.hints import UNCHANGED
from ...client import MemFence
from .fields import Fields, Reply


def _decide(fence: MemFence, fields: Fields, verdict: Verdict, **details: Any) -> Reply:
    effect_id, seen = fields.text("id"), fields.required("expect")
    return {"said": decisions.decide(fence, effect_id, verdict, seen, fields.user, **details).said}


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
    task_id, step_id, seen = fields.text("task"), fields.number("step", 0) or None, fields.required("expect")
    is_fresh = fields.text("fresh") == "yes"
    count = decisions.retry_runs(fence, task_id, fields.text("run"), step_id, fresh=is_fresh, expect=seen)
    said = f"Sent {counted(count, 'step')} of task {task_id} round again."
    return {"said": said if count else "There was nothing left to retry."}


def cancel(fence: MemFence, fields: Fields) -> Reply:
    task_id, run_id = fields.text("task"), fields.text("run")
    changed = decisions.cancel_runs(fence, task_id, run_id, fields.required("expect"))
    said = f"Cancelled what was left of run {run_id} of task {task_id}."
    return {"said": said if changed else "There was nothing left to cancel."}


def _for_a_cause(fence: MemFence, fields: Fields, action: bulk.Action) -> Reply:
    seen = fields.number("until", 0, most=10**13), fields.number("count", 0)
    targets = bulk.choose_cause(fence, fields.text("role"), fields.text("cause"), *seen)
    return {"said": bulk.story_of(action, bulk.carry_out(fence, action, targets, fresh=fields.text("fresh") == "yes"))}


def retry_all(fence: MemFence, fields: Fields) -> Reply:
    return _for_a_cause(fence, fields, "retry")


def cancel_all(fence: MemFence, fields: Fields) -> Reply:
    return _for_a_cause(fence, fields, "cancel")


def pause(fence: MemFence, fields: Fields) -> Reply:
    return {"said": pauses.set_paused(fence, fields.text("role"), True)[1]}


def resume(fence: MemFence, fields: Fields) -> Reply:
    return {"said": pauses.set_paused(fence, fields.text("role"), False)[1]}


def task_of_fork(fields: Fields) -> str:
    """Named after the dialog's key, so that it is made once, and can be found if the reply is lost."""
    return f"fork-{fields.required('key')[:16]}"


def fork(fence: MemFence, fields: Fields) -> Reply:
    again = fence.run(fields.text("task"), fields.text("run")).fork(
        fields.number("step", 0),
        input=values.parse(fields.text("input"), "The input") if fields.text("input").strip() else UNCHANGED,
        task_id=task_of_fork(fields),
        redo=fields.text("redo") or None,
        new_effects="allow" if fields.text("allow") == "yes" else "ask",
    )
    return {"said": f"Forked to task {again.task_id}.", "task": again.task_id, "run": again.run_id}


def wait_seen(fields: Fields) -> SeenWait:
    return {"step": fields.number("step", 0), "number": fields.number("wait", 0), "version": fields.required("expect")}


def answer(fence: MemFence, fields: Fields) -> Reply:
    name, typed = fields.text("name"), fields.text("value").strip()
    if fields.text("question"):
        waiting.require_an_answer(typed)
    value = waiting.value_of(typed, "The value") if typed else None
    sent = waiting.answer(fence, fields.text("task"), wait_seen(fields), name, value, fields.text("key"))
    return {"said": waiting.story_of(sent, name, value)}


def delete(fence: MemFence, fields: Fields) -> Reply:
    task_id, erase = fields.text("task"), fields.text("erase") == "yes"
    left = deletion.delete(fence, task_id, erase_effects=erase, expect=fields.required("expect"))
    return {"said": deletion.story_of(left, task_id, erase_effects=erase)}
