"""Starting a run, and following it."""

import contextlib
import time
from collections.abc import Iterable, Mapping
from typing import Any

from .._redis.requests import Op, Sleep
from .._store import canonical, places, reads, records, seals
from .._store.addresses import ids_by_role, ids_of_run
from .._store.records import PRIORITIES
from .._store.store import Store
from .._util import checks
from .._util.hints import IfBusy
from ..errors import InvalidInput, MemFenceError, QueueFull, RunFailed
from ..models import Priority, RunStatus, Trust
from . import following, handlers, hooks, labels, listing, stopping, waking
from .following import RunRef
from .retention import after_any_delete
from .scripts import BUDGET, REDRIVE, RESULT, SUBMIT, RedriveArgs, SubmitArgs


def reference(store: Store, task_id: str, run_id: str) -> RunRef:
    return RunRef(store, store.task_id(task_id), store.key(run_id, "run_id"))


def _key_in_use(key: str | None) -> InvalidInput:
    return InvalidInput(
        f"The key {key!r} has been used for a run with another role, input or group.",
        "Nothing was submitted. Give each piece of work a key of its own: put its tenant and its role in it.",
    )


def submit(
    store: Store,
    role: Any,
    input: Any,
    task_id: str | None,
    key: str | None,
    delay: float | None,
    budget: int | None,
    deadline: float | None,
    max_depth: int | None,
    trust: Trust,
    if_busy: IfBusy = "queue",
    priority: Priority = "normal",
    group: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> Op[RunRef]:
    role, types = handlers.resolve(store, role)
    if flaw := types.result_flaw:
        raise InvalidInput(flaw.args[0], flaw.tip)
    trust = checks.one_of(trust, "trust", "trusted", "untrusted")
    data, copy = canonical.encode(input, store.limits, "input", types.input)
    task_id, key = None if task_id is None else store.task_id(task_id), None if key is None else store.key(key)
    if key is not None and (yield from store.open(create=True)) and store.was_migrated:
        earlier_task, earlier_run = ids_by_role(role, key)
        if earlier := (yield from reads.run(store, task_id or earlier_task, earlier_run)):
            if earlier.get("group") != group:  # its input was not kept
                raise _key_in_use(key)
            return RunRef(store, task_id or earlier_task, earlier_run, types.result)
    task_id, run_id = ids_of_run(task_id, key)
    trace = hooks.trace_context(hooks.installed)
    args: SubmitArgs = {
        "run": run_id,
        "roles": [role],
        "input": b"",
        "delay": checks.delay(delay),
        "budget": None if budget is None else checks.count(budget, "budget"),
        "deadline": None if deadline is None else checks.milliseconds(deadline, "deadline"),
        "inherited": records.inheritance({"untrusted": trust == "untrusted" and "the run's input", "trace": trace}),
        "retention": store.retention,
        "history": store.history,
        "tags": labels.checked_tags(tags),
    }
    if_busy = checks.one_of(if_busy, "if_busy", "queue", "cancel", "reject")
    if if_busy != "queue":
        args["if_busy"] = if_busy
    priority = checks.one_of(priority, "priority", *PRIORITIES)
    if priority != "normal" or group is not None:
        args["priority"], args["group"] = priority, None if group is None else store.key(group, "group")
    max_depth = None if max_depth is None else checks.count(max_depth, "max_depth")
    yield from store.open(create=True)
    args["input"] = places.inputs(store.vault, task_id, run_id).wrap(data)
    if key is not None:
        args["of"] = store.vault.keyed(seals.digest_of(role, args.get("group"), canonical.in_order(copy)))[:32]
    if max_depth is not None:
        depth, *_ = yield from listing.depth(store, role)
        args["full"] = depth["queued"] + depth["waiting"] + depth["held"] >= max_depth
    reply = yield from after_any_delete(SUBMIT, store, task_id, args)
    if reply["outcome"] == "other":
        raise _key_in_use(key)
    if reply["outcome"] == "full":
        raise QueueFull(f"The queue of {role} has reached max_depth.")
    if reply["outcome"] == "busy":
        raise QueueFull(f"Task {task_id!r} is busy with a run of {role}.", "Nothing was submitted. Wait for that run.")
    with contextlib.suppress(MemFenceError):  # their timers will do it
        for cancelled in reply.get("cancelled", ()):
            yield from stopping.stop(store, task_id, cancelled, cancel=False)
    return RunRef(store, task_id, run_id, types.result)


def status(run: RunRef) -> Op[RunStatus]:
    return (yield from _status(run, (yield from run.record())))


def _status(run: RunRef, record: records.Run) -> Op[RunStatus]:
    return (yield from listing.with_unserved_roles(run.store, [listing.run_status(run.task_id, run.run_id, record)]))[0]


def wait(run: RunRef, timeout: float | None) -> Op[RunStatus]:
    return _wait(run, following.deadline(timeout), for_reconcilers=False)


def _wait(run: RunRef, give_up: float, *, for_reconcilers: bool) -> Op[RunStatus]:
    def has_stopped(record: records.Run, *_: object) -> bool:
        settling = for_reconcilers and record["state"] == "blocked" and "reconciling" in record
        return not (record["state"] == "running" or settling)

    while True:
        record = (yield from following.follow(run, give_up, has_stopped))[0]
        is_held_up = for_reconcilers and record["state"] == "blocked" and "waiting" not in record
        if not (is_held_up and time.monotonic() < give_up and (yield from _is_behind_reconcilers(run))):
            return (yield from _status(run, record))
        yield Sleep(0.2)


def _is_behind_reconcilers(run: RunRef) -> Op[bool]:
    """Whether no person is needed at the front of any lane that the run has steps in."""
    steps = {step["id"]: step for step in (yield from reads.steps(run.store, run.task_id))}
    for step in [step for step in steps.values() if step["run"] == run.run_id]:
        while step.get("previous") in steps:
            step = steps[step["previous"]]
        if "blocked" in step and "reconciling" not in step["blocked"]:
            return False
    return True


class StillGoing(RunFailed, TimeoutError):
    """The caller's time is up, and the run goes on."""


_TIPS = {
    "running": "Wait longer. `memfence show` lists failed attempts, and `memfence queues` roles that have no worker.",
    "blocked": "It goes on by itself once that is settled; `memfence show` for the task says how.",
    "failed": "See `memfence show` for the task. Dead letters can be sent round again with `memfence retry`.",
    "cancelled": "Submit it again if it is still wanted.",
}


def result(run: RunRef, timeout: float | None) -> Op[Any]:
    give_up = following.deadline(timeout)
    while (ended := (yield from _wait(run, give_up, for_reconcilers=True))).state == "done":
        reply = yield from RESULT(run.store, run.task_id, {"run": run.run_id})
        if reply["outcome"] == "done":
            what = f"result of run {run.run_id}"
            box = places.results(run.store.vault, run.task_id, run.run_id)
            value = None if reply["result"] is None else box.unwrap(reply["result"], what)
            tip = "Correct the handler's return annotation, or get the JSON from run(task_id, run_id).result()."
            return value if run.result_type is None else canonical.read_as(value, run.result_type, f"The {what}", tip)
    verb = "has" if ended.state == "failed" else "is"
    why = f"is still running after {timeout} s" if ended.state == "running" else f"{verb} {ended.state}"
    why += f": {ended.reason}" if ended.reason else "."
    goes_on = ended.state == "running" or (ended.state == "blocked" and (yield from _is_behind_reconcilers(run)))
    kind = StillGoing if goes_on else RunFailed
    raise kind(f"Run {run.run_id} of task {run.task_id!r} {why}", _TIPS[ended.state], ended.state)


def cancel(run: RunRef, expect: str | None = None) -> Op[bool]:
    yield from run.record()
    expect = None if expect is None else run.store.key(expect, "expect")
    return (yield from stopping.stop(run.store, run.task_id, run.run_id, cancel=True, expect=expect))


def retry(run: RunRef, step_id: int | None, fresh: bool, budget: int | None, expect: str | None = None) -> Op[int]:
    record = yield from run.record()
    if expect is not None and run.store.key(expect, "expect") != listing.version_of(record):
        raise stopping.has_changed(f"Run {run.run_id}", "retried")  # the script checks too, if there is a step for it
    if budget is not None:
        yield from BUDGET(run.store, run.task_id, {"run": run.run_id, "budget": checks.count(budget, "budget")})
    steps = yield from listing.steps_of_run(run.store, run.task_id, run.run_id)
    stuck = [
        step for step in steps if (step["state"] in ("dead", "blocked") if step_id is None else step["id"] == step_id)
    ]
    return (yield from redrive(run, stuck, fresh, with_parents=step_id is not None, expect=expect))


def redrive(
    run: RunRef, steps: Iterable[records.Step], fresh: bool, *, with_parents: bool, expect: str | None = None
) -> Op[int]:
    # Those in children come first: once their parents have asked for them again, they could not start afresh.
    stuck = sorted((records.child_of(step) is None, step["id"], step["role"]) for step in steps)
    redriven, listed = 0, {number for _, number, _ in stuck}
    for _, number, role in stuck:
        args: RedriveArgs = {"step": number, "roles": [role], "fresh": fresh, "expect": None if redriven else expect}
        reply = yield from REDRIVE(run.store, run.task_id, args)
        if reply["outcome"] == "stale":
            raise stopping.has_changed(f"Run {run.run_id}", "retried")
        yield from waking.act_on_named_timers(run.store, reply)
        redriven += reply["outcome"] == "redriven"
        if "parent" in reply and with_parents and reply["parent"][0] not in listed:
            stuck.append((False, *reply["parent"]))
            listed.add(reply["parent"][0])
    return redriven
