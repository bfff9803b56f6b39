"""Reading a run's history: its unfinished steps as they are, and what the others have left. See lua/lib/past.lua."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson

from .._effects.scripts import EFFECT
from .._redis.requests import Op, Page, for_each
from .._store import messages, places, records, seals
from .._store.addresses import Address
from .._store.vault import Box
from ..models import PastCall, PastStep
from .following import RunRef
from .listing import state_of
from .scripts import HISTORY, HISTORY_CALLS

_OF_EFFECTS = {"done": "done", "failed": "failed", "denied": "denied", "unknown": "unknown"}
_OF_WAITS = {"open": "open", "offered": "done", "done": "done", "failed": "failed", "timed_out": "failed"}


@dataclass
class StoredCall:
    number: int
    entry: records.JournalEntry
    result: bytes | None
    arguments: bytes | None
    effect: records.Effect | None = None
    wait: records.Wait | None = None

    @property
    def label(self) -> bool | str:
        """Whether what it gave is untrusted."""
        if self.effect:
            is_outside = "untrusted" in self.entry or "untrusted" in self.effect
            return is_outside and f"the result of {self.entry['tool']}"
        if self.wait and "child" not in self.wait and self.result:
            return messages.opened_signal(self.result)[1] and f"the signal {self.entry['wait'].partition(':')[2]!r}"
        return self.wait.get("untrusted", False) if self.wait else False


@dataclass
class StoredStep:
    run: RunRef
    record: records.PastStep
    unfinished: records.Step | None
    input: bytes | None
    result: bytes | None
    errors: bytes | None
    traceback: bytes | None
    calls: list[StoredCall] = field(default_factory=list)

    @property
    def inputs(self) -> Box:
        return places.inputs(self.run.store.vault, self.run.task_id, self.run.run_id)

    @property
    def results(self) -> Box:
        return places.results(self.run.store.vault, self.run.task_id, self.run.run_id)

    @property
    def label(self) -> bool | str:
        """Whether anything in it is untrusted. An error can quote anything."""
        labels = [records.inherited_by(self.record).get("untrusted"), self.record.get("untrusted")]
        labels += [call.label for call in self.calls]
        return next((label for label in labels if isinstance(label, str)), any(labels) or bool(self.errors))


def history(run: RunRef) -> Op[Page[PastStep]]:
    def page(steps: list[StoredStep], more: Op[Page[StoredStep]] | None) -> Op[Page[PastStep]]:
        """A step at a time where there are calls, so that a long run takes little memory."""
        while not steps and more:
            steps, more = yield from more
        described: list[PastStep] = []
        while steps and not (described and described[-1].calls):
            described.append((yield from describe(steps.pop(0))))
        return described, page(steps, more) if steps or more else None

    return page([], stored_steps(run))


def stored_steps(run: RunRef, first: int = 1, last: int | None = None) -> Op[Page[StoredStep]]:
    """Without their calls."""
    reply = yield from HISTORY(run.store, run.task_id, {"run": run.run_id, "first": first, "last": last})
    if "run" not in reply:
        raise run.missing()
    steps = [_stored_step(run, *row) for row in reply["steps"] if row[0] or row[1]]
    following = first + len(reply["steps"])
    return steps, stored_steps(run, following, last) if following <= (last or reply["run"]["steps"]) else None


def read_step(run: RunRef, number: int) -> Op[list[StoredStep]]:
    """The run's step of that number, unless it has gone."""
    return (yield from stored_steps(run, number, number))[0]


def _stored_step(run: RunRef, raw: bytes | None, past: bytes | None, *values: Any) -> StoredStep:
    if raw is None:
        return StoredStep(run, records.parse(past or b"", "a past step"), None, *values)
    step: records.Step = records.parse(raw, "a step")
    return StoredStep(run, {**step["attempts"], **step["replay"], **step}, step, *values)  # type: ignore[typeddict-item]


def load_calls(step: StoredStep, numbers: range | None = None) -> Op[None]:
    """All of them, or those of these numbers."""
    (store, task_id, *_), first, last = step.run, 1, step.record.get("journal", 0)
    if numbers is not None:
        first, last = numbers.start, min(numbers.stop - 1, last)
    while first <= last:
        page = yield from HISTORY_CALLS(store, task_id, {"step": step.record["id"], "first": first, "last": last})
        calls = [_stored_call(number, page["now"], *row) for number, row in enumerate(page["calls"], first) if row[0]]
        yield from for_each(partial(_load_business_effect, step.run), [c for c in calls if "business" in c.entry])
        step.calls += calls
        first += len(page["calls"])


def _stored_call(number: int, now: int, raw: Any, record: bytes | None, *values: Any) -> StoredCall:
    call = StoredCall(number, records.parse(raw, "a journal entry"), *values)
    if "wait" in call.entry:
        call.wait = records.parse(record, "a wait") if record else call.entry.get("over")
    elif record:
        call.effect = effect = records.parse(record, "an effect")
        if effect["state"] == "running" and effect["till"] <= now:
            effect["state"] = "unknown"
    return call


def _load_business_effect(run: RunRef, call: StoredCall) -> Op[None]:
    reply = yield from EFFECT(run.store, Address(call.entry["key"], None), {})
    call.effect, call.result, call.arguments = reply.get("effect"), reply["result"], reply["arguments"]


def describe(step: StoredStep, calls: range | None = None) -> Op[PastStep]:
    yield from load_calls(step, calls)
    record, unfinished = step.record, step.unfinished
    state = state_of(unfinished)[0] if unfinished else "cancelled" if "cancelled" in record else "landed"
    branch, errors = record.get("branch"), orjson.loads(step.errors or b"[]")
    started = record.get("started") or (int(record["as_of"]) // 1000 if "as_of" in record else None)
    ended = record.get("ended") or (errors[-1]["at"] if errors and state == "dead" else None)
    return PastStep(
        task_id=step.run.task_id,
        run_id=step.run.run_id,
        step_id=record["id"],
        role=record["role"],
        state=state,
        input=step.inputs.shown(step.input),
        result=step.results.shown(step.result),
        started=_time(started),
        ended=_time(ended),
        branch=branch.get("index", 0) if branch else None,
        branch_id=branch["id"] if branch else None,
        parent=record.get("from"),
        error=unfinished["attempts"].get("error") if unfinished and state in ("dead", "blocked") else None,
        errors=tuple(each["error"] for each in errors),
        traceback=places.traceback(step.run.store.vault, step.run.task_id, record["id"]).shown_text(step.traceback),
        trust="untrusted" if step.label else "trusted",
        calls=tuple(_describe_call(step, call) for call in step.calls),
    )


def _describe_call(step: StoredStep, call: StoredCall) -> PastCall:
    entry = call.entry
    fields = (_of_memo if "memo" in entry else _of_wait if "wait" in entry else _of_effect)(step, call)
    if "failure" in entry or "cancelled" in entry:
        fields["ended"] = entry.get("began", 0) + entry["took"] if "took" in entry else fields.get("ended")
    if "failure" in entry:
        is_readable = entry["failure"].startswith("{")
        failure = records.failure_from(entry["failure"]) if is_readable else {"name": entry["failure"], "message": ""}
        fields["error"] = f"{failure['name']}: {failure['message']}".rstrip(": ")
        if fields["state"] != "unknown":
            fields |= {"state": "denied" if failure["name"] == "Denied" else "failed", "result": None}
    elif fields["state"] == "open" and (not step.unfinished or "cancelled" in entry):
        is_running = call.effect and call.effect["state"] == "running"  # a tool that has begun is left to finish
        fields["state"] = "unknown" if is_running else "cancelled"
    ended = fields.pop("ended", None)
    return PastCall(
        number=call.number,
        id=entry.get("id"),
        inside=max(entry.get("inside", 0), 0) or None,
        started=_time(entry.get("began")),
        ended=_time(ended and max(ended, entry.get("began", 0))),
        **fields,
    )


def _of_memo(step: StoredStep, call: StoredCall) -> dict[str, Any]:
    entry = call.entry
    return {
        "kind": "memo",
        "name": entry["memo"],
        "state": "done" if call.result else "open",
        "result": places.memo(step.run.store.vault, step.run.task_id, step.record["id"], entry["memo"]).shown(
            call.result
        ),
        "ended": entry["began"] + entry["took"] if call.result and "took" in entry else None,
    }


def _of_effect(step: StoredStep, call: StoredCall) -> dict[str, Any]:
    entry, effect = call.entry, call.effect
    fields: dict[str, Any] = {"kind": "effect", "name": entry["tool"], "state": "open"}
    if not effect:
        if "business" in entry and "cancelled" not in entry:  # it was refused, or its time has passed
            fields |= {"state": "unknown", "error": "There is no record of it under its key."}
        return fields | {"arguments": orjson.loads(shown) if (shown := entry.get("shown", "")).endswith("}") else None}
    state, decided = _OF_EFFECTS.get(effect["state"], "open"), effect.get("decided")
    denial = decided and state == "denied" and f"denied by {decided['by']}: {decided.get('reason', '')}".rstrip(": ")
    erased = effect.get("erasure") == "done" and "its arguments and its result were erased"
    return fields | {
        "state": state,
        "effect": Address.parse(effect["address"]).public_id(effect["args"]),
        "arguments": places.of_effect(step.run.store.vault, effect, "arguments").shown(call.arguments),
        "result": places.of_effect(step.run.store.vault, effect, "result").shown(call.result)
        if state == "done"
        else None,
        "error": denial or erased or effect.get("error"),
        "ended": effect["changed"] if state != "open" else None,
    }


def _of_wait(step: StoredStep, call: StoredCall) -> dict[str, Any]:
    (kind, _, name), wait = call.entry["wait"].partition(":"), call.wait
    fields: dict[str, Any] = {"kind": kind, "name": name, "state": "open"}
    if not wait:
        return fields
    fields |= {"state": _OF_WAITS.get(wait["state"], "cancelled"), "ended": wait.get("ended")}
    if kind == "sleep":
        return fields | ({"state": "done"} if wait["state"] == "timed_out" else {})
    fields["error"] = "it timed out" if wait["state"] == "timed_out" else wait.get("error")
    if kind == "child":
        arguments, result = step.inputs.shown(call.arguments), step.results.shown(call.result)
        return fields | {"child": wait.get("child"), "arguments": arguments, "result": result}
    store, task_id, run_id, _ = step.run
    question = messages.question_in(call.arguments, places.events(store.vault, task_id, run_id))
    signal = call.result and messages.opened_signal(call.result)[0]
    return fields | {"arguments": question, "result": places.signals(store.vault, task_id, name).shown(signal)}


def _time(milliseconds: int | None) -> str | None:
    return seals.timestamp(milliseconds) if milliseconds else None
