"""Running a tool at most once under a key: claim it, run it under a lease, and record how it ended."""

import asyncio
import contextlib
import inspect
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, cast

from .._redis.requests import (
    Abandoned,
    Afterwards,
    Invoke,
    Lease,
    Op,
    Overdue,
    ReadyToRenew,
    Sleep,
    backoff,
    to_the_end,
)
from .._replay.scripts import Conditions
from .._runs import waking
from .._store import lapses, places, records
from .._store.addresses import Address
from .._store.receipts import new_id
from .._store.script import without_unset
from .._store.store import Store
from .._util import checks, log
from .._util.callables import unrun_generator
from .._util.outcomes import Outcome, as_ordinary, outcome_of, summary_of, text_of
from ..errors import (
    Denied,
    EffectUnknown,
    LockBusy,
    MemFenceError,
    OutcomeUnknown,
    Suspended,
)
from . import refusals, renames
from .intents import Intent
from .refusals import Exhausted, Misused
from .scripts import (
    CLAIM_EFFECT,
    DECIDE_EFFECT,
    FINISH_EFFECT,
    RENEW_EFFECT,
    ClaimArgs,
    ClaimReply,
    DecideArgs,
    Ending,
    FinishArgs,
    FinishReply,
)
from .tools import BoundCall, Tool, Verdict, direct_calls, stricter

_RECORDING_PATIENCE = 60  # giving up on a result turns a known outcome into an unknown one
_UNSTARTED = "it was never started"
_NOWHERE = Address("nowhere", None)


class Caller(Protocol):
    """The lock or the step inside which an effect is called. The effect starts only while its lease is live."""

    agent_id: str

    @property
    def untrusted(self) -> bool | str: ...

    @property
    def waiter(self) -> str | None:
        """Its name in the effect's record, if it can be woken when the effect is settled."""

    def origin(self) -> records.Origin: ...

    def check(self, request: Address | None = None, business: str | None = None) -> Op[None]:
        """Raises unless its lease is live. A step notes the `request`, which is withdrawn when the step goes.

        Its task notes `business`, the key of the effect that is about to be claimed and its `keep`, for an erasure.
        """

    def tool_returned(self, call: "EffectCall") -> None: ...


class StepCaller(Caller, Protocol):
    """A step's own effects are in its task, where the script that claims one can check the step too."""

    incarnation: str

    def conditions(self, request: Address | None) -> Op[Conditions]: ...

    def has_gone(self) -> Op[bool]: ...

    def is_set_aside_by(self, error: BaseException) -> bool:
        """Whether that has unwound its tool while it was waiting for something or somebody."""

    @property
    def has_acted(self) -> bool:
        """Whether its tool has made an effect or called a child."""

    def tool_runs_on(self, thread: Future[Any]) -> None: ...

    def tool_ended(self, failed: bool) -> Op[None]:
        """Stores what the tool has emitted."""

    def require_met(self, conditions: Conditions, outcome: str, moved: str | None) -> None: ...


def under_key(
    store: Store,
    tool: Callable[..., Any] | BoundCall[Any],
    arguments: Mapping[str, Any] | None,
    key: str,
    lease: float,
    wait: float | None,
    keep: float | None,
    agent_id: str | None = None,
    caller: Caller | None = None,
) -> Op[Any]:
    store.key(key)
    call = EffectCall(store, Intent(tool, arguments, store), lease, key, wait, keep, agent_id, caller)
    if not store.layout:
        yield from store.open(create=True)
    yield from call.locate()
    return (yield from call.run())


@dataclass
class EffectCall:
    """One caller's call of one effect."""

    store: Store
    intent: Intent
    lease: float
    key: str | None = None
    wait: float | None = None
    keep: float | None = None
    agent_id: str | None = None
    caller: Caller | None = None
    most_runs: int | None = None
    run_id: str | None = None
    in_history: bool = False
    always_asks: bool = False  # in a fork
    twin: str | None = None  # the key under which the fork's first run made it, and which its provider knows

    def __post_init__(self) -> None:
        self.tool = self.intent.tool
        self.address = self._present_address = _NOWHERE
        self.is_untrusted = self.tool.returns == "untrusted"
        self.stored: bytes | None = None  # the result that it has given
        self.ran_in: str | None = None  # and the task that it came from
        self.denied_in: float | None = None  # the seconds that its request has left, if it can time out
        self.existed = self.ran = self.raised = False  # it had been claimed before; this call started it; it raised

    def locate(self) -> Op[tuple[Address, ...]]:
        """Finds the address of its business key. A step gives each of its own effects one."""
        assert self.key is not None
        places = yield from renames.locate(self.store, self.tool, self.key)
        self.address, self._present_address = places[:2]
        return places

    def verdict(self, tool: Tool[..., Any] | None = None, arguments: Any = None) -> tuple[Verdict, str]:
        """The policy for this call, or for one that its tool makes directly; and what to say if it is "never"."""
        caller = self.caller
        role, untrusted = (caller.agent_id, caller.untrusted) if caller else (self.agent_id, False)
        untrusted = bool(untrusted) if tool else untrusted  # a default does not override what its caller was given
        asking = partial((tool or self.tool)._verdict, self.intent.arguments if tool is None else lambda: arguments)
        verdict, error = outcome_of(asking, role, untrusted)
        if error is not None:
            raise self._as_ordinary(error, "Its policy")
        if self.always_asks and not tool and verdict[0] == "allow":
            return "ask", "The run is a fork, and the first run made no such call."
        return verdict  # type: ignore[no-any-return]

    def run(self) -> Op[Any]:
        yield ReadyToRenew()
        caller, tool = self.caller, self.tool
        call = tool._applied_to(self.intent.arguments(), self.twin or self.address.key)
        policy, why = self.verdict()
        lease = checks.milliseconds(self.lease, "lease")
        give_up = None if self.wait is None else time.monotonic() + checks.seconds(self.wait, "wait", zero=True)
        record: records.Effect = {
            "tool": tool.name,
            "address": str(self.address),
            "args": self.intent.hash,
            "key": self.key,
            "of": None if self.key is None or tool.was else tool._of,
            "idempotent": bool(tool.idempotent),
            "keep": None if self.keep is None else checks.milliseconds(self.keep, "keep"),
            "origin": caller.origin() if caller else None,
            "in_history": self.in_history,
            "twin": self.twin,
            "run": self.run_id,
            "settle": int(1000 * tool.settle) if tool.reconcile and self.run_id else None,
        }
        record, waiter, pauses = without_unset(record), caller.waiter if caller else None, backoff(0.004, 0.2)
        if waiter and tool.waits:
            record["request"] = {"asker": waiter}  # an approval that it keeps goes with its step
        arguments = places.of_effect(self.store.vault, record, "arguments").wrap(self.intent.data)
        ask_timeout = None if tool.ask_timeout is None else checks.milliseconds(tool.ask_timeout, "ask_timeout")
        while True:
            record["owner"] = new_id()
            reply = yield from self._claim(
                {
                    "effect": record,
                    "lease": lease,
                    "policy": policy,
                    "waiter": waiter,
                    "arguments": arguments,
                    "ask_timeout": ask_timeout,
                    "after": policy == "ask" and caller is not None and caller.untrusted,
                }
            )
            outcome, found = reply["outcome"], reply.get("effect")
            if outcome == "claimed":
                return (yield from self._perform(call, record, lease, policy))
            self.existed |= outcome in ("running", "done", "unknown", "mismatch")
            if outcome == "done" and found:
                copy = yield from self._copy_to_present_name()  # the one that a person would have to give a result
                return self.replayed(copy or found, reply["result"])
            if outcome == "held" and waiter:
                raise refusals.refusal(tool.name, outcome, found or record)
            if outcome in ("running", "held"):
                if give_up is not None and time.monotonic() >= give_up:
                    raise LockBusy(f"{tool.name} is still running under this key.", "Call again, or wait longer.")
                yield Sleep(next(pauses))
            elif outcome == "unknown" and found and found["state"] == "unknown":
                yield from self._reconcile(found, reply["now"], give_up)
            elif outcome == "forbidden":
                raise Denied(why, reason=why)
            elif outcome == "denied":
                raise refusals.refusal(tool.name, outcome, {**record, "decided": reply["denial"]})
            elif outcome == "namesake":
                raise refusals.namesake(tool, (found or record).get("of"))
            elif outcome in ("mismatch", "pending"):
                if found and found["state"] == "pending" and "till" in found["request"]:
                    self.denied_in = max(found["request"]["till"] - reply["now"], 1) / 1000
                raise refusals.refusal(tool.name, outcome, found or record, why)

    def replayed(self, record: records.Effect, stored: bytes | None) -> Any:
        """The result of an effect that is done."""
        self.existed, self.is_untrusted = True, self.is_untrusted or "untrusted" in record
        self._report(logging.DEBUG, "effect_replayed")
        return self._given(record, stored)

    def _given(self, record: records.Effect, stored: bytes | None) -> Any:
        result, self.stored = self.intent.typed(refusals.result_of(self.store.vault, record, stored), record), stored
        self.ran_in = origin["task_id"] if (origin := record.get("origin")) else None
        return result

    def _claim(self, args: ClaimArgs) -> Op[ClaimReply]:
        caller, step = self.caller, cast(StepCaller, self.caller) if self.address.task_id else None
        request = self.address if args["policy"] == "ask" or (self.tool.waits and not step) else None
        if step:
            conditions = yield from step.conditions(request)
            args = {**args, **conditions}
        elif caller:
            yield from caller.check(request, f"{self.address.key} {args['effect'].get('keep', '')}")
            if caller.waiter:
                args = {**args, "incarnation": cast(StepCaller, caller).incarnation}
        try:
            reply = yield from CLAIM_EFFECT(self.store, self.address, args)
            if step:
                step.require_met(conditions, reply["outcome"], reply.get("ns"))
            elif caller and reply["outcome"] == "claimed":
                yield from caller.check()  # the key is in another slot, so no script could check both
        except GeneratorExit:
            raise
        except BaseException:
            # The claim may stand, and only this caller knows that the tool never started.
            with contextlib.suppress(MemFenceError):
                yield from self._finish(args["effect"], "failed", _UNSTARTED, patience=0)
            raise
        if reply["outcome"] == "lapsed":
            yield from self._finish(args["effect"], "failed", _UNSTARTED)
        elif args["waiter"] and reply["outcome"] in ("pending", "mismatch", "unknown", "held"):
            yield from self._wait_as(args["waiter"], cast(StepCaller, caller))
        return reply

    def _wait_as(self, waiter: str, step: StepCaller) -> Op[None]:
        """A step that was stopped while its claim was on the way has had its requests withdrawn without this one."""
        try:
            yield from step.check(self.address)
        except Suspended:
            if (yield from step.has_gone()):
                yield from waking.withdraw_from(self.store, self.address, waiter, late=True)
            raise

    def _renew(self, owner: str, lease: int) -> Op[bool]:
        reply = yield from RENEW_EFFECT(self.store, self.address, {"owner": owner, "lease": lease})
        return reply["outcome"] == "renewed"

    def _perform(self, call: Callable[[], Any], record: records.Effect, lease: int, policy: Verdict) -> Op[Any]:
        held = Lease(partial(self._renew, record["owner"], lease), lease / 1000, self.tool.timeout)
        yield held
        self.ran, outer = True, direct_calls.get()
        direct_calls.set(partial(self._check_direct_call, policy))
        try:
            try:
                result, error = self._looked_over((yield Invoke(call, self.tool.timeout)))
            except GeneratorExit:
                raise
            except Abandoned as left:
                yield Afterwards(self._finish_late(record, left.future), left.future)
                if self.caller and self.caller.waiter:
                    cast(StepCaller, self.caller).tool_runs_on(left.future)
                yield from self._give_up(record, left.cause)
            except BaseException as cause:
                yield from self._set_aside(record, policy, cause)
                yield from self._give_up(record, cause)
            if self.caller and self.caller.waiter:
                yield from self._store_events(record, Outcome(result, error))
                yield from self._set_aside(record, policy, error)
            if error is not None:
                yield from self._fail(record, error)
            return (yield from self._succeed(record, result))
        finally:
            direct_calls.set(outer)
            held.release()

    def _set_aside(self, record: records.Effect, policy: Verdict, error: BaseException | None) -> Op[None]:
        """A tool that was unwound in one of its waits can run again from the top, so it is not in doubt."""
        step = cast(StepCaller, self.caller) if self.caller and self.caller.waiter else None
        if error is not None and self.tool.waits and step and step.is_set_aside_by(error):
            yield from self._finish(record, "approved" if policy == "ask" or self.key else "failed", "it is waiting")
            raise error

    def _store_events(self, record: records.Effect, outcome: Outcome) -> Op[None]:
        """Before its outcome, which a replay would take in their place. The outcome is recorded whatever happens."""
        try:
            with contextlib.suppress(MemFenceError):
                yield from cast(StepCaller, self.caller).tool_ended(outcome.error is not None)
        except asyncio.CancelledError:
            ended = Future[Outcome]()
            ended.set_result(outcome)
            yield Afterwards(self._finish_late(record, ended))
            raise

    def _check_direct_call(
        self, granted: Verdict, tool: Tool[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """A wrapper must not get round the policy of the tool that it calls."""
        arguments = tool._named(args, kwargs)
        if tool in self.tool._layers():  # whose policy has been asked, unless the wrapper has changed the arguments
            asked = self.intent.arguments()
            arguments = {name: arguments.get(name, value) for name, value in asked.items()}
            if arguments == asked:
                return
        self.is_untrusted |= tool.returns == "untrusted"
        verdict, refusal = outcome_of(self.verdict, tool, arguments)
        if isinstance(refusal, Denied) or stricter(granted, Outcome(verdict, refusal).result()[0]) != granted:
            raise Misused(
                f"{self.tool.name} calls {tool.name} directly, with arguments that its policy has not allowed.",
                f"Put @tool outermost, or pass {tool.name} to effect().",
            )

    def _looked_over(self, outcome: Outcome) -> Outcome:
        if outcome.error is not None:
            return outcome
        if unrun := unrun_generator(outcome.value, self.tool.name):
            return Outcome(error=Misused(unrun.args[0], unrun.tip))
        if self.caller:
            self.caller.tool_returned(self)
        return outcome

    def _as_ordinary(self, error: BaseException, what: str) -> BaseException:
        """Outside a step, sys.exit() and Ctrl-C are for the program to hear."""
        in_step = bool(self.caller and self.caller.waiter)
        return error if isinstance(error, SystemExit | KeyboardInterrupt) and not in_step else as_ordinary(error, what)

    def _give_up(self, record: records.Effect, cause: BaseException) -> Op[None]:
        """The caller stopped waiting for the tool. Records that, and raises what the caller should see."""
        if isinstance(cause, Overdue):
            self.raised, why = True, f"it ran for more than {self.tool.timeout} s"
            yield from self._finish(record, "unknown", why)
            raise self._in_doubt({**record, "error": why}, self.tool.settle) from None
        with contextlib.suppress(MemFenceError):
            yield from self._finish(record, "unknown", "its caller was interrupted", patience=0)
        raise cause

    def _fail(self, record: records.Effect, error: BaseException) -> Op[None]:
        """The tool raised. Records that, and raises what the caller should see."""
        ordinary = self._as_ordinary(error, self.tool.name)
        if not isinstance(ordinary, Exception):
            yield from self._give_up(record, error)
        why = f"it raised {type(error).__name__}: {text_of(error)[:300]}".rstrip(".: ")
        self.raised, misused = True, isinstance(error, Misused)
        harmless = isinstance(error, self.tool.harmless) and not misused
        yield from self._finish(record, "failed" if harmless else "unknown", why)
        if harmless or misused or self.tool.idempotent:
            raise ordinary
        raise self._in_doubt({**record, "error": why}, self.tool.settle) from error

    def _succeed(self, record: records.Effect, result: Any) -> Op[Any]:
        stored, flaw = self.intent.stored_result(result, record)
        try:
            reply = yield from self._finish(record, "done", flaw, stored)
        except MemFenceError as error:
            raise OutcomeUnknown(
                f"{self.tool.name} ran, but its result could not be recorded: {error.args[0]}",
                "It will show as unknown in `memfence effects`; resolve it as applied.",
            ) from error
        self._report(logging.DEBUG, "effect_done")
        if (first := reply.get("result")) and reply["effect"]["args"] == record["args"]:
            record, stored = reply["effect"], first  # every caller gets the first result
        elif flaw:
            record = {**record, "error": flaw}
        yield from self._copy_to_present_name()
        if self.keep is not None and self.store.layout:  # in case no worker sweeps this store
            yield Afterwards(lapses.remove(self.store, [self.store.layout.partition_of(self.address.key)]))
        return self._given(record, stored)

    def _copy_to_present_name(self) -> Op[records.Effect | None]:
        """So that what was done under an earlier name is still known once `was=` is gone."""
        if self._present_address not in (_NOWHERE, self.address):
            with contextlib.suppress(MemFenceError):
                return (yield from renames.copy(self.store, self.address, self._present_address, self.tool.name))
        return None

    def _finish_late(self, record: records.Effect, future: Future[Outcome]) -> Op[None]:
        if inspect.iscoroutine(unrun := future.result().value):
            return unrun.close()
        result, error = self._looked_over(future.result())
        if error is None:
            yield from self._succeed(record, result)
        elif isinstance(error, self.tool.harmless):
            yield from self._finish(record, "failed", f"it raised {type(error).__name__}")
        return None

    def _finish(
        self,
        record: records.Effect,
        state: Ending,
        error: str | None,
        result: bytes | None = None,
        patience: float = _RECORDING_PATIENCE,
    ) -> Op[FinishReply]:
        args: FinishArgs = {"effect": record, "state": state, "result": result}
        args["error"] = error and self.store.vault.hide(self.address.task_id or "", error)
        args["standalone"], args["unstarted"] = self.address.task_id is None, error == _UNSTARTED
        args["untrusted"] = self.is_untrusted and self.tool.returns == "trusted"
        if state == "approved":
            args["holds"] = "acted" if cast(StepCaller, self.caller).has_acted else "waited"
        if state == "unknown" and self.caller and not self.tool.idempotent:
            args["waiter"] = self.caller.waiter
        # A worker that was paused is cancelled just as its tool returns, and only it knows the result.
        return to_the_end(self._record(args, patience))

    def _record(self, args: FinishArgs, patience: float) -> Op[FinishReply]:
        reply = yield from FINISH_EFFECT(self.store, self.address, args, patience=patience)
        if reply["outcome"] == "duplicate":
            self._report(logging.ERROR, "effect_duplicate")
        if "released" in reply:
            yield from waking.free_waiters(self.store, self.address, reply)
        return reply

    def _reconcile(self, record: records.Effect, now: int, give_up: float | None) -> Op[None]:
        """Returns once it is worth claiming again."""
        reconcile, ask_in = self.tool.reconcile, self.tool.settle - (now - record["changed"]) / 1000
        if reconcile and ask_in > 0 and give_up is not None and time.monotonic() + ask_in <= give_up:
            return (yield Sleep(min(ask_in, 0.2)))  # type: ignore[no-any-return]
        if not reconcile or ask_in > 0:
            raise self._in_doubt(record, ask_in)
        try:
            answer, error = yield Invoke(
                partial(reconcile, self.twin or self.address.key, self.intent.arguments()), self.tool.timeout
            )
        except (Overdue, Abandoned) as stopped:
            answer, error = None, stopped.cause if isinstance(stopped, Abandoned) else stopped
            if not isinstance(error, Overdue):
                raise error from None
        result, flaw = self.intent.stored_result(None if answer is True else answer, record)
        if error is not None and not isinstance(self._as_ordinary(error, ""), Exception):
            raise error
        if error is not None or flaw:
            trouble = f"gave what cannot be stored: {flaw}" if error is None else f"raised {summary_of(error)[:300]}"
            why = f"{record.get('error')}, and its reconciler {trouble}".rstrip(".: ")
            raise self._in_doubt({**record, "error": why}, self.tool.settle) from error
        if answer is None:
            raise self._in_doubt(record, self.tool.settle)
        args: DecideArgs = {
            "args": record["args"],
            "owner": record["owner"],
            "verdict": "not_applied" if answer is False else "applied",
            "by": "its reconciler",
            "result": result,
        }
        decided = yield from DECIDE_EFFECT(self.store, self.address, args)
        yield from waking.free_waiters(self.store, self.address, decided)
        if answer is False and self.most_runs and record["runs"] >= self.most_runs:
            raise Exhausted(
                f"{self.tool.name} was tried {record['runs']} times and never landed: {record.get('error')}."
            )

    def _in_doubt(self, record: records.Effect, ask_in: float) -> EffectUnknown:
        self._report(logging.WARNING, "effect_unknown")
        return refusals.in_doubt(self.tool, record, ask_in)

    def _report(self, level: int, event: str) -> None:
        if log.wanted(level):
            log.emit(level, event, tool=self.tool.name, effect=str(self.address))
