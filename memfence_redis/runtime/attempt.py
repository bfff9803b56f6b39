"""Runs one step: begins it, calls its handler, and lands or suspends it."""

import asyncio
import contextlib
import inspect
import logging
import random
import time
import traceback
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import _events
from .._keys import Partition
from .._ops import landing
from .._ops.claims import Blocked, Claim, Interrupted, Lost, Moved
from .._ops.requests import Lease
from .._ops.store import Record, new_id, script_call
from .._threads import in_thread
from ..errors import (
    ConfigError,
    Damaged,
    Denied,
    GuardTripped,
    InvalidInput,
    MemFenceError,
    NoRetry,
    NotOwner,
    RetryLater,
    Unavailable,
)
from ..models import Entry
from .app import Role
from .step import Step, SyncStep

if TYPE_CHECKING:
    from .worker import Worker

_NEVER_RETRIED = (NoRetry, InvalidInput, NotOwner, Denied, GuardTripped)
_REPAIR_RECHECK = 5.0


class HandedBack(Interrupted):
    """The worker is stopping."""


class Attempt:
    def __init__(self, worker: "Worker", role: Role, partition: Partition, message: str) -> None:
        self._worker, self._role, self._partition = worker, role, partition
        self._message, _, timer = message.partition(" ")
        _, step_id, _, self._task_id = timer.split(":", 3)
        self._step_id = int(step_id)
        self._claim: Claim | None = None
        self._handling: asyncio.Task[Any] | None = None
        self._alone = False

    async def run(self) -> bool:
        """Returns whether a handler was started."""
        try:
            reply, found = await self._begin()
            if reply["outcome"] == "suspect" and not self._worker._has_suspect:
                self._alone = self._worker._has_suspect = True
                reply, found = await self._begin()
            if reply["outcome"] == "begun":
                await self._under_lease(reply, found)
                return "outbox" not in reply["step"]
            if reply["outcome"] == "suspect":
                self._worker._drivers.background.sweep_within(0.5)
        except MemFenceError as error:
            # Nothing is lost: the step's timer sends it round again.
            _events.emit(
                logging.WARNING,
                "step_abandoned",
                task_id=self._task_id,
                step_id=self._step_id,
                error=str(error),
            )
        finally:
            if self._alone:
                self._worker._has_suspect = False
        return self._claim is not None

    async def _begin(self) -> tuple[Record, list[Any]]:
        worker, rules = self._worker, self._role.rules
        args = {
            "step": self._step_id,
            "message": self._message,
            "roles": [rules.name],
            "claim": new_id(),
            "lease": worker._lease_ms,
            "attempts": rules.attempts,
            "worker": worker.name,
            "writes": rules.writes,
            "alone": self._alone,
        }
        return await worker._drivers.aio.run(
            worker._store.script("begin", self._task_id, args, partition=self._partition, confirm=False)
        )

    async def _under_lease(self, reply: Record, found: list[Any]) -> None:
        worker, started = self._worker, time.monotonic()
        claim = self._claim = Claim(worker._store, self._role.rules, self._task_id, reply, worker._lease_ms / 1000)
        lease = Lease(self._renewal, claim.lease, self._role.timeout, partial(self._lose, asyncio.get_running_loop()))
        worker._drivers.background.keep(lease)
        entry, failure = None, None
        with (
            _events.step_span(claim.origin(), claim.carry.get("trace"))
            if _events.step_span
            else contextlib.nullcontext()
        ):
            try:
                outcome, entry = await self._handle_and_land(claim, reply, found)
            except GeneratorExit:
                raise
            except BaseException as error:
                failure = claim.interruption or error
                claim.interrupt(Lost())  # a handler that is still running can do no more
                outcome = await self._suspend(claim, failure)
            finally:
                lease.release()
            self._report(claim, outcome, entry, failure, time.monotonic() - started)

    def _renewal(self) -> Any:
        assert self._claim
        args = {"step": self._step_id, "claim": self._claim.record["claim"], "lease": self._worker._lease_ms}
        return script_call("renew_step", self._partition, self._task_id, args)

    def _lose(self, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self.interrupt, Lost())

    def interrupt(self, interruption: Interrupted) -> None:
        """Cancels the handler, if that is where the attempt is."""
        if self._claim and self._handling:
            self._claim.interrupt(interruption)
            self._handling.cancel()

    async def hand_back(self) -> None:
        """For a handler that ignores being cancelled."""
        if self._claim:
            await self._suspend(self._claim, self._claim.interrupt(HandedBack()))

    async def _handle_and_land(self, claim: Claim, reply: Record, found: list[Any]) -> tuple[str, Entry | None]:
        run, staged, result = self._worker._drivers.aio.run, landing.Staged(claim), None
        await run(claim.load(reply, *found))
        if self._worker._leaving.is_set():
            raise HandedBack
        if "outbox" in claim.record:
            await run(landing.deliver(claim))
        else:
            result = await self._handle(claim, staged)
        return await run(staged.land(result, _events.current_trace()))

    async def _handle(self, claim: Claim, staged: landing.Staged) -> Any:
        role, drivers = self._role, self._worker._drivers
        self._handling = asyncio.current_task()
        try:
            async with asyncio.timeout(role.timeout) as limit:
                if role.is_async:
                    return await role.handler(Step(claim, staged, drivers))
                result = await asyncio.wrap_future(
                    in_thread(partial(_call, role.handler, SyncStep(claim, staged, drivers)))
                )
        except TimeoutError:
            if limit.expired():
                raise TimeoutError(f"the handler ran for more than {role.timeout} s") from None
            raise
        finally:
            self._handling = None
        if inspect.iscoroutine(result):
            result.close()
            raise InvalidInput(
                "A plain handler returned a coroutine.", "Make it, and any decorator on it, `async def`."
            )
        return result

    async def _suspend(self, claim: Claim, cause: BaseException) -> str:
        outcome, state, options = self._plan(claim, cause)
        if state:
            try:
                await self._worker._drivers.aio.run(landing.suspend(claim, state, **options))
            except Lost:
                return "lost"
            if options.get("delay"):
                self._worker._drivers.background.sweep_within(options["delay"])
        return outcome

    def _plan(self, claim: Claim, cause: BaseException) -> tuple[str, str | None, Record]:
        """The outcome to report, the step's next state, and how it gets there."""
        if isinstance(cause, Lost):
            return "lost", None, {}
        if isinstance(cause, HandedBack):
            return "handed_back", "paused", {"patience": 1}
        if isinstance(cause, Moved):
            reruns = claim.record.get("suspensions", 0)
            return "rerun", "paused", {"delay": _jittered(0.01 * 2 ** min(reruns, 7)) if reruns > 2 else None}
        if isinstance(cause, Blocked):
            return (
                "blocked",
                "blocked",
                {"error": str(cause), "effect": cause.effect, "delay": cause.rerun_in},
            )
        if isinstance(cause, RetryLater):
            valid = isinstance(cause.seconds, int | float) and cause.seconds < 1e9
            return "postponed", "paused", {"delay": max(cause.seconds, 0) if valid else 60}
        if isinstance(cause, Unavailable):
            return "postponed", "paused", {"delay": _jittered(1)}
        error = f"{type(cause).__name__}: {cause}"
        if isinstance(cause, Damaged | ConfigError):
            return "blocked", "blocked", {"error": error, "delay": _REPAIR_RECHECK}
        failed, failures = (
            {"error": error, "traceback": "".join(traceback.format_exception(cause))},
            claim.record["failures"],
        )
        if isinstance(cause, _NEVER_RETRIED) or failures + 1 >= self._role.rules.attempts:
            return "dead", "dead", failed
        delay = min(self._role.backoff * 2 ** min(failures, 20), max(60, self._role.backoff))
        return "retry", "paused", {**failed, "delay": _jittered(delay)}

    def _report(
        self, claim: Claim, outcome: str, entry: Entry | None, failure: BaseException | None, seconds: float
    ) -> None:
        level = logging.WARNING if outcome in ("lost", "retry", "dead", "blocked", "over_budget") else logging.INFO
        if not _events.wanted(level):
            return
        fields = {
            **claim.origin(),
            "run_id": claim.record["run"],
            "outcome": outcome,
            "attempt": claim.record["failures"] + 1,
        }
        if entry:
            fields |= {"next_mem_rev": entry.mem_rev, "next_mem_hash": entry.mem_hash}
        if claim.effect_existed is not None:
            fields["effect_existed"] = claim.effect_existed
        if failure and not isinstance(failure, Interrupted):
            # The message may quote a payload, so it is kept in Redis only.
            frame = traceback.extract_tb(failure.__traceback__)[-1]
            fields |= {"error": type(failure).__name__, "raised_at": f"{frame.filename}:{frame.lineno}"}
        _events.emit(level, "step", **fields, **claim.measures, seconds=round(seconds, 6))


def _call(handler: Any, step: SyncStep) -> Any:
    try:
        return handler(step)
    except StopIteration as error:  # a future cannot carry it
        raise RuntimeError("the handler raised StopIteration") from error


def _jittered(seconds: float) -> float:
    return random.uniform(seconds / 2, seconds)
