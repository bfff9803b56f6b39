"""One attempt at one step: begins it, calls its handler, and lands or suspends it."""

import asyncio
import contextlib
import inspect
import logging
import time
import traceback
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from .._memory.scripts import Write
from .._redis.requests import Lease
from .._replay.claim import Claim, Failed, HandedBack, Lost, TimedOut
from .._replay.running import Begun, RunningStep
from .._replay.tasks import Watched, of_handler
from .._runs import hooks
from .._runs.handlers import UNTYPED
from .._store.keys import Partition
from .._util import log
from .._util.callables import unrun_generator
from .._util.outcomes import awaited
from .._util.threads import in_thread
from ..app import Role
from ..errors import InvalidInput, MemFenceError, Suspended
from ..step import Step, SyncStep, async_calls_of, call_handler
from . import landing, outbox
from .context import Context
from .offers import Message
from .permits import Permit
from .scripts import BEGIN, BeginArgs, BeginReply
from .setbacks import setback_for

# A chain of quick steps keeps its slot for this long, since the queue would cost more than they do.
# Then it goes to the back of the queue, so that it starves nothing.
_TIME_SLICE = 0.1
# Where there have lately been priorities or groups, every step waits its turn: a full worker would not hear of them.
_LINES_LINGER = 60
_TOOLS_GRACE = 3
_NO_HOOKS = contextlib.nullcontext()


class _HandlerRaised(Exception):
    """Carries it, since it may be anything: a GeneratorExit, say."""


class Attempt:
    """`work` is a message from the queue, or a follow-up that the step before began as it landed."""

    def __init__(
        self,
        context: Context,
        role: Role,
        partition: Partition,
        task_id: str,
        work: Message | Begun,
        slice_ends: float | None = None,
    ) -> None:
        self._context, self.role, self._partition, self._task_id = context, role, partition, task_id
        self._work, self._slice_ends = work, slice_ends or time.monotonic() + _TIME_SLICE
        self._step: RunningStep | None = None
        self._handling: asyncio.Task[Any] | None = None
        self._async_calls: Collection[asyncio.Task[Any]] = ()
        self._alone = self._landing = False
        self.permits: Sequence[Permit] = ()
        self.successor: Attempt | None = None

    async def run(self) -> bool:
        """Returns whether a handler was started."""
        context = self._context
        try:
            if isinstance(self._work, Message) and (await self.begin())["outcome"] == "suspect":
                if context.has_suspect:
                    context.engine.background.sweep_within(0.5)
                else:
                    self._alone = context.has_suspect = True
                    await self.begin()
            if isinstance(self._work, Begun):
                await self._under_lease(self._work)
        except MemFenceError as error:
            # Nothing is lost: the step's timer sends it round again.
            log.emit(logging.WARNING, "step_abandoned", task_id=self._task_id, error=str(error))
        finally:
            if self._alone:
                context.has_suspect = False
        return self._step is not None

    async def begin(self, *, untaken: bool = False, patience: float | None = None) -> BeginReply:
        """Claims the message's step. With `untaken`, it takes the message first."""
        assert isinstance(self._work, Message)
        engine, claimant = self._context.engine, self._context.claimant(self.role)
        if self._alone:
            claimant["alone"] = True
        args: BeginArgs = {
            "step": int(self._work.step.id),
            "message": self._work.id,
            "roles": [self.role.rules.name],
            "claimant": claimant,
            "untaken": untaken,
        }
        if untaken:
            beginning = BEGIN(engine.store, self._task_id, args, partition=self._partition, patience=patience)
        else:
            beginning = BEGIN.batched(engine.store, self._task_id, args, self._partition)
        reply = await engine.aio.run(beginning)
        if "step" in reply:
            self._work = Begun(reply, reply["input"])
        return reply

    async def _under_lease(self, begun: Begun) -> None:
        context, started = self._context, time.monotonic()
        claim = Claim(context.engine.store, self.role.rules, self._task_id, begun.reply, context.lease_ms)
        step = self._step = RunningStep(claim, begun, (*hooks.installed, *context.hooks))
        step.resources = context.resources
        on_end = partial(self._lease_ended, asyncio.get_running_loop())
        lease = Lease(claim.renew, claim.lease_ms / 1000, self.role.timeout, on_end, claim.watch_for_stops)
        context.engine.background.keep(lease)
        write, failure = None, None
        with _inside(step.hooks, claim) if step.hooks else _NO_HOOKS:
            try:
                outcome, write, _ = await self._handle_and_land(step, lease)
            except GeneratorExit:
                raise
            except BaseException as caught:
                error = caught.args[0] if isinstance(caught, _HandlerRaised) else caught
                failure = claim.interruption or _first_leaf(error)
                if isinstance(failure, Failed):
                    failure = failure.args[0]
                if isinstance(failure, TimedOut) and step.begun_journal:  # a memo may be waiting for a blocked call
                    failure = step.journal.order.blocked or failure
                if isinstance(failure, TimedOut):
                    failure = TimeoutError(f"the handler ran for more than {self.role.timeout} s")
                    failure = failure.with_traceback(error.__traceback__)  # which says where it hung
                claim.interrupt(Lost())  # a handler that is still running can do no more
                outcome = await self._suspend(step, failure, error)
                if outcome in ("parked", "blocked") and step.begun_journal:
                    context.shelf.put(claim.step, step.journal.remembered)
                if outcome == "lost" and step.begun_journal:
                    await context.engine.aio.run(landing.finish_tools(step))
                    context.spawn(self._cancel_slow_tools(step))
            finally:
                lease.release()
            _report(step, outcome, write, failure, time.monotonic() - started)

    async def _cancel_slow_tools(self, step: RunningStep) -> None:
        """If its run was stopped. A tool that is cut short is in doubt, so a quick one is left to finish."""
        if self._async_calls and (await asyncio.wait(self._async_calls, timeout=_TOOLS_GRACE))[1]:
            with contextlib.suppress(MemFenceError):
                if await self._context.engine.aio.run(landing.was_stopped(step.claim)):
                    for call in self._async_calls:
                        call.cancel()

    async def outlast_tools(self) -> bool:
        """Keeps its permits until the tools that it started have ended. Returns False if the worker leaves first."""
        if not (journal := self._step and self._step.begun_journal):
            return True
        while journal.has_tools_going or not all(tool.done() for tool in journal.late_tools):
            if self._context.leaving.is_set():
                return False
            for permit in self.permits:
                permit.keep_on(self._context.engine.background.keep)
            await asyncio.sleep(0.01)
        return True

    def _lease_ended(self, loop: asyncio.AbstractEventLoop, overdue: bool) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self.interrupt, TimedOut() if overdue else Lost())

    def interrupt(self, interruption: Suspended) -> None:
        """Cancels the handler, or keeps it from starting. A landing that has been sent goes on."""
        if self._step and not self._landing:
            self._step.claim.interrupt(interruption)
            if self._handling:
                self._handling.cancel()

    async def hand_back(self) -> None:
        """For a handler that ignores being cancelled."""
        if self._step:
            await self._suspend(self._step, self._step.claim.interrupt(HandedBack()))

    async def _handle_and_land(self, step: RunningStep, lease: Lease) -> landing.Landing:
        context, run, result = self._context, self._context.engine.aio.run, None
        await run(step.load(context.shelf))
        if context.leaving.is_set() or (self.permits and any(permit.is_stale for permit in self.permits)):
            raise HandedBack
        if "outbox" in step.claim.record:
            await run(outbox.deliver(step))
        else:
            result = await self._handle(step)
        step.claim.raise_if_interrupted()
        for hook in step.hooks:
            hook.handler_returned(step.claim, step.staged)
        if time.monotonic() > lease.ends:
            raise step.claim.interrupt(TimedOut())  # it kept the event loop to itself, so it could not be cancelled
        if step.begun_journal and step.begun_journal.has_forgotten_an_await:
            raise InvalidInput(
                "An effect, a call, a wait or a sleep was never awaited, so it did not happen.", "Await it."
            )
        role, self._landing = self._successor_role(step), True
        landed = await run(landing.land(step, result, context.claimant(role) if role else None))
        if "outbox" in step.claim.record:
            await run(outbox.close_delivery(step))
        if role and landed.follow_up:
            self.successor = Attempt(context, role, self._partition, self._task_id, landed.follow_up, self._slice_ends)
        return landed

    def _successor_role(self, step: RunningStep) -> Role | None:
        """The follow-up's role, if it may skip the queue and have this attempt's slot."""
        role = self._context.roles.get(step.staged.sole_follow_up() or "")
        if not role or role.limits or self.role.limits or self._context.stopping.is_set():
            return None
        now = time.monotonic()
        return role if self._context.backlog.lines_seen + _LINES_LINGER < now < self._slice_ends else None

    async def _handle(self, step: RunningStep) -> Any:
        role, context = self.role, self._context
        self._handling = step.tasks.root = asyncio.current_task()
        try:
            step.claim.raise_if_interrupted()
            if role.types != UNTYPED:
                await context.engine.aio.run(step.use_types(role.types))
            if role.is_async:
                given: Step = Step(step, context.engine, context.tasks)
                self._async_calls = async_calls_of(given)
                step.tasks.watch(asyncio.get_running_loop())
                of_handler.set(step.tasks)
                result, error = await Watched(awaited(call_handler(role.handler, given)), step.tasks)
            else:
                calling = partial(call_handler, role.handler, SyncStep(step, context.engine))
                result, error = await asyncio.wrap_future(in_thread(calling))
        finally:
            self._handling = step.tasks.root = None  # its task holds the step: no cycle is left to collect
            of_handler.set(None)
        if error is not None:
            raise _HandlerRaised(error)
        if inspect.iscoroutine(result):
            result.close()
            if role.is_async:
                raise InvalidInput("The handler returned a call that was never awaited.", "Write `return await ...`.")
            raise InvalidInput(
                "A plain handler returned a coroutine.", "Make it, and any decorator on it, `async def`."
            )
        if unrun := unrun_generator(result, "The handler"):
            raise unrun
        if journal := step.begun_journal:
            journal.order.close()
            while journal.has_tools_going and not step.claim.interruption:  # that it did not wait for
                await asyncio.sleep(0.001)
        return result

    async def _suspend(self, step: RunningStep, cause: BaseException, raised: BaseException | None = None) -> str:
        engine = self._context.engine
        outcome, setback = setback_for(cause, step, self.role)
        if setback:
            try:
                await engine.aio.run(landing.suspend(step, setback, None if isinstance(cause, Suspended) else raised))
            except Lost:
                return "lost"
            if setback.state != "paused":
                self._context.may_need_attention.set()
            if setback.delay:
                engine.background.sweep_within(setback.delay)
        return outcome


def _inside(step_hooks: Sequence[hooks.Hook], claim: Claim) -> contextlib.ExitStack:
    with contextlib.ExitStack() as stack:
        for hook in step_hooks:
            stack.enter_context(hook.around_attempt(claim))
        return stack.pop_all()


def _report(
    step: RunningStep, outcome: str, write: Write | None, failure: BaseException | None, seconds: float
) -> None:
    level = logging.WARNING if outcome in ("lost", "retry", "dead", "blocked", "over_budget") else logging.INFO
    if not log.wanted(level):
        return
    record = step.claim.record
    fields = {**step.claim.origin(), "run_id": record["run"], "outcome": outcome, "attempt": step.claim.failures + 1}
    fields |= {name: value for name, value in (("group", step.claim.group), ("tags", step.claim.tags)) if value}
    if write:
        fields |= {"next_mem_rev": write["rev"] + 1, "next_mem_hash": write["next_hash"]}
        if step.staged.is_append:
            fields["appended"] = step.staged.items_appended
    if step.begun_journal and ((emitter := step.journal.emitter).emitted or emitter.retracted):
        fields |= {"emitted": emitter.emitted, "retracted": emitter.retracted}
    if step.begun_journal and step.journal.effect_existed is not None:
        fields["effect_existed"] = step.journal.effect_existed
    if failure is not None and not isinstance(failure, Suspended):
        # The message may quote a payload, so it is kept in Redis only.
        fields["error"] = type(failure).__name__
        for frame in traceback.extract_tb(failure.__traceback__)[-1:]:  # one in a group may never have been raised
            fields["raised_at"] = f"{frame.filename}:{frame.lineno}"
    log.emit(level, "step", **fields, **step.measures, seconds=round(seconds, 6))


def _first_leaf(error: BaseException) -> BaseException:
    """A TaskGroup wraps what its tasks raise, and the wrapper says nothing of what to do."""
    return _first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
