"""The two ways in which an attempt at a step ends: it lands, or it is suspended."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._memory import replies
from .._memory.scripts import Write
from .._redis.requests import KeepSwept, Op, Sleep
from .._replay.checkpoints import require_claim
from .._replay.claim import Claim, Lost, Spent
from .._replay.running import Begun, RunningStep
from .._runs import waking
from .._runs.hooks import trace_context
from .._store import places, reads, records
from .._store.addresses import Address
from .._store.timers import Timer
from .._util import checks
from ..errors import InvalidInput, MemFenceError, StaleHead
from .scripts import LAND, SUSPEND, Claimant, LandArgs, SuspendArgs, Suspension

_DRIFTS_KEPT = 6
_SMALL = 4096  # bytes that a landing may add to a full server, or a step that passes its input on could never drain
_LARGE, _MANY = 32_000, 16  # a landing of more bytes, or more follow-ups, has a call to itself
_BLOCKED_RECHECK_MS = 30_000


class PinnedParentMoved(StaleHead):
    """No retry on the same pinned reads can land."""

    tip = "Run `memfence retry --fresh`, which reads and computes anew; finished effects are not repeated."


class Landing(NamedTuple):
    outcome: str
    write: Write | None = None
    follow_up: Begun | None = None


def land(step: RunningStep, result: Any = None, claimant: Claimant | None = None) -> Op[Landing]:
    """With `claimant`, also tries to begin the sole follow-up."""
    claim, staged, store = step.claim, step.staged, step.claim.store
    claim.raise_if_interrupted()
    if staged.is_whole_write and step.reads.own_head_has_moved():
        raise PinnedParentMoved(f"{claim.mem_ns!r} moved after the step pinned it: a whole write would undo that.")
    if journal := step.begun_journal:
        yield from journal.wind_up(is_landing=True)
        yield from journal.emitter.finish()
        yield from journal.emitter.flush()
        if len(journal.checkpoints.taken) + len(journal.checkpoints.failures()) > _MANY:
            yield from journal.checkpoints.store_all_but(0)
    sealed, in_branch = staged.seal(), "branch" in claim.record
    write = sealed.write if sealed else None
    args: LandArgs = {
        "step": claim.step_id,
        "claim": claim.id,
        "reads": step.reads.watched() or None,
        "untrusted": step.taint.label,
        "roles": list(staged.roles),
        "sends": staged.sends or None,
        "fans": staged.fans or None,
        "inputs": staged.inputs,
        "retention": store.retention,
        "claimant": claimant,
    }
    if journal:
        args["taken"], args["journal"] = list(journal.checkpoints.taken) or None, journal.checkpoints.failures() or None
    if sealed:
        args["write"], args["entry"] = sealed.write, sealed.stored
    if result is not None:
        args["result"] = claim.results.wrap(_encoded_result(step, result))
    trail, trace = None if write and "parents" in write else step.trail.marks, trace_context(step.hooks)
    if step.taint.untrusted or trail or trace:
        args["inherited"] = records.inheritance({"untrusted": step.taint.label, "trail": trail, "trace": trace})
    if "λ_state" in step.measures and not in_branch:
        args["drift"] = records.drift_text(step.drift[-_DRIFTS_KEPT:])
    args["grows"] = staged.size > _SMALL and staged.size > step.stored_size() + _SMALL

    if args["grows"] or staged.size > _LARGE or len(staged.inputs) > _MANY:
        # A landing for which there is no room must not keep its slot from the steps that would make some.
        reply = yield from LAND(store, claim.task_id, args, waits_for_room=not args["grows"])
    else:
        layout = store.layout or (yield from store.open())
        reply = yield from LAND.batched(store, claim.task_id, args, layout.partition_of(claim.task_id))
    outcome = reply["outcome"]
    if outcome == "over_budget":
        raise Spent(reply["why"])
    if outcome != "landed":
        require_claim(claim, outcome, reply.get("ns"))
        real = replies.head_from(store, claim.task_id, reply["ns"], reply)
        if outcome == "stale" and step.reads.is_pinned(real.mem_ns):
            raise PinnedParentMoved(f"{real.mem_ns!r}, a parent of the bridge, moved after the step pinned it.")
        raise replies.refusal(outcome, real, reply, claim.rules.name)
    if "wake" in reply:
        yield from waking.act_on_named_timers(store, reply)
    if "step" in reply:
        head = sealed.entry if sealed and "head" not in reply else None
        return Landing(outcome, write, Begun(reply, staged.inputs[0], head, staged.first_sent))
    if delays := [send["delay"] for send in staged.sends if "delay" in send]:
        yield KeepSwept(min(delays) / 1000)
    return Landing(outcome, write)


def _encoded_result(step: RunningStep, result: Any) -> bytes:
    """A fan-out's branch may return anything, since its join need not look."""
    try:
        return step.staged.encode(result, "result")[0]
    except InvalidInput:
        if records.branch_of(step.claim.record) == records.child_of(step.claim.record):
            raise
        return b"null"


class Setback(NamedTuple):
    """What becomes of a step whose attempt did not land. It costs an attempt only if there is a traceback."""

    state: Suspension
    delay: float | None = None
    error: str | None = None
    traceback: str | None = None
    effects: Sequence[Address] = ()
    reconciling: bool = False
    fresh: bool = False
    patience: float | None = None
    spent: bool = False
    explained: bool = False


def suspend(step: RunningStep, setback: Setback, raised: BaseException | None = None) -> Op[None]:
    """`raised` is the exception that left the handler."""
    claim = step.claim
    args: SuspendArgs = {
        "step": claim.step_id,
        "claim": claim.id,
        "roles": [claim.rules.name],
        "state": setback.state,
        "delay": checks.delay(setback.delay),
        "rerun": setback.state == "blocked" and setback.delay is not None,
        "reconciling": setback.reconciling,
        "fresh": setback.fresh,
        "spent": setback.spent,
        "explained": setback.explained,
        "untrusted": setback.state == "dead" and step.taint.label,
    }
    if "trace" not in step.inherited and (trace := trace_context(step.hooks)):
        # This attempt began a trace. Unless that is stored, each later one would begin another.
        args["inherited"] = records.inheritance({**step.inherited, "trace": trace})
    if journal := step.begun_journal:
        if raised is not None:
            for item in list(journal.failures.forget(raised, journal.unmatched)):
                journal.note(item)
        if setback.patience is None:
            with contextlib.suppress(MemFenceError):  # a replay does these again
                if setback.state == "dead":
                    yield from journal.waits.give_signals_back()
                    yield from journal.emitter.finish([0])
                elif raised is None and setback.state != "paused":
                    yield from journal.wind_up(is_landing=False)
                yield from journal.emitter.flush()
            yield from journal.checkpoints.store_all_but()
        awaited = journal.waits.still_open()
        args = {**args, **journal.checkpoints.progress(), "cut_off": journal.order.cut_off}
        args["heard"] = 0 if journal.waits.has_missed_an_end else journal.waits.heard
        args["till"] = min((wait["till"] for wait in awaited if "till" in wait), default=None)
        args["for_children"] = bool(awaited) and all("child" in wait for wait in awaited)
        if setback.error and journal.order.cut_off:
            setback = setback._replace(error=f"{setback.error} {journal.order.cut_off}")
    if setback.effects:
        args["effect"], args["delay"] = str(setback.effects[0]), args["delay"] or _BLOCKED_RECHECK_MS
    if setback.error:
        args["error"] = claim.store.vault.hide(claim.task_id, _printable(setback.error[:1000]).decode())
    if setback.traceback:
        box = places.traceback(claim.store.vault, claim.task_id, claim.step_id)
        args["traceback"] = box.lock_as_text(_printable(setback.traceback[-20_000:]))
    reply = yield from SUSPEND(claim.store, claim.task_id, args, patience=setback.patience)
    if reply["outcome"] == "lost":
        raise Lost
    yield from waking.act_on_named_timers(claim.store, reply)
    if setback.state != "dead" and (till := args.get("till")):
        yield KeepSwept(max(till - claim.began, 0) / 1000 - (time.monotonic() - claim.taken_at))
    for effect in dict.fromkeys(setback.effects):
        yield from waking.wake_if_settled(claim.store, claim.waiter, effect)


def finish_tools(step: RunningStep) -> Op[None]:
    """For a step that was stopped. If a newer run has replaced its own, that run waits until its tools have ended."""
    claim, renew_at = step.claim, 0.0
    while step.journal.has_tools_going:
        if time.monotonic() >= renew_at:
            if (yield from claim.extend(claim.lease_ms)) != "replaced":
                return
            renew_at = time.monotonic() + claim.lease_ms / 3000
        yield Sleep(0.01)
    if (yield from claim.extend(0)) == "replaced":
        yield from waking.wake(claim.store, Timer.parse(claim.waiter))


def _printable(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def was_stopped(claim: Claim) -> Op[bool]:
    """Whether the step's run has gone, or was stopped other than by a newer run, which waits for its tools."""
    run = yield from reads.run(claim.store, claim.task_id, claim.record["run"])
    return run is None or ("stopped" in run and "successor" not in run)
