"""The page about one run: its history as a timeline. A row has only a gist, and is read in full when it is opened."""

from typing import Any

from ..._operator import conversations, history, values
from ..._operator.listings import Paging
from ..._operator.lookups import NotFound, named_runs
from ...client import MemFence
from ...models import PastCall, PastStep, RunStatus
from . import shapes
from .fields import Fields, Reply

_STEPS, _FIRST_CALLS, _CALLS = 25, 12, 100


def run(fence: MemFence, fields: Fields) -> Reply:
    """A page of its steps, each with its first calls. The one that is `step` has the page `calls` of them."""
    status = _status(fence, fields)
    paging = Paging(_STEPS, min(fields.number("page", 0), max(status.steps - 1, 0) // _STEPS) + 1)
    (found, more), gone = history.steps(fence, status, paging, _FIRST_CALLS)
    first, rows = paging.numbers().start, []
    for past in found:
        calls = None
        if past.step.step_id == fields.number("step", 0):
            of_calls = Paging(_CALLS, min(fields.number("calls", 0), max(past.last_call - 1, 0) // _CALLS) + 1)
            past = history.step(fence, status, past.step.step_id, of_calls.numbers(), first)
            calls = _page(of_calls, past.last_call)
        rows.append(_step(past) | {"can_fork": past.can_fork and not gone, "page": calls})
    may_have_steps = status.state == "done" and status.landed < status.steps  # dead branches, to be discarded
    has_steps = may_have_steps and any(step.run_id == status.run_id for step in fence.steps(status.task_id))
    return {
        "run": dict(status) | {"has_steps": has_steps},
        "steps": _page(paging, status.steps) | {"rows": rows, "more": more},
        "gone": gone,
        "answer": shapes.value(history.answer(fence, status)),
    }


def part(fence: MemFence, fields: Fields) -> Reply:
    """One step in full, or its call of that number. `near` is the number of the first step on its page."""
    number, near = fields.number("call", 0), fields.number("near", 1, 1)
    calls = range(number, number + 1) if number else range(1, 1)
    step = history.step(fence, _status(fence, fields), fields.number("step", 0), calls, near).step
    if not number:
        errors = [*step.errors, *([step.error] if step.error and step.error not in step.errors else [])]
        given = {"Input": shapes.value(step.input), "Result": shapes.value(step.result)}
        return {"values": given, "errors": errors, "traceback": step.traceback}
    if not step.calls:
        raise NotFound("That call is no longer in the history.", "")
    (call,) = step.calls
    label = {"signal": "Question", "child": "Input"}.get(call.kind, "Arguments")
    given = {label: shapes.value(call.arguments), "Result": shapes.value(call.result)}
    return {"values": given, "errors": [call.error] if call.error else [], "effect": call.effect}


def _status(fence: MemFence, fields: Fields) -> RunStatus:
    return named_runs(fence, fields.text("task"), fields.required("run"))[0]


def _page(paging: Paging, total: int) -> Reply:
    numbers = paging.numbers(total)
    place = {"page": paging.number - 1, "first": numbers.start, "last": numbers.stop - 1, "size": paging.size}
    return place | {"total": total, "more": numbers.stop <= total}


def _step(past: history.Past) -> Reply:
    step = past.step
    return _row(step, [step.input], step.error) | {
        **{name: getattr(step, name) for name in ("step_id", "role", "branch", "parent", "trust")},
        "failures": len(step.errors),
        "calls": [*map(_call, step.calls)],
        "last_call": past.last_call,
    }


def _call(call: PastCall) -> Reply:
    shown = [call.result] if call.arguments is None else [call.arguments, call.result]
    named = {name: getattr(call, name) for name in ("number", "kind", "name", "inside", "child")}
    return _row(call, shown, call.error) | named | {"usage": conversations.usage_in(call.result)}


def _row(part: PastStep | PastCall, shown: list[Any], error: str | None) -> Reply:
    """The first value gives its gist, and the last any messages."""
    first, said = shown[0], conversations.latest(conversations.messages_in(shown[-1]))
    is_told = first is None or (said and len(shown) == 1)
    gist = "" if is_told else first if isinstance(first, str) else values.compact(first)
    return {
        **{name: getattr(part, name) for name in ("state", "started", "ended")},
        "took": history.took(part),
        "gist": values.clipped(error or gist, 200),
        "messages": [message._asdict() for message in said],
    }
