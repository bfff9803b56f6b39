"""What a handler is given."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, Unpack, cast, overload

from typing_extensions import TypeForm

from ._effects.tools import BoundCall
from ._engine import Engine
from ._memory.heads import require_hash
from ._memory.lists import items_of
from ._memory.typed import as_model
from ._redis.requests import Invoke, Op
from ._replay import recall, waits
from ._replay.claim import Blocked, Failed, Lost, Moved, Parked
from ._replay.effects import StepCall
from ._replay.running import RunningStep
from ._runs.handlers import HasInput
from ._store import canonical
from ._util.callables import is_async
from ._util.hints import AS_JSON, In, In_co, In_contra, Out, Out_co, T
from ._util.outcomes import Outcome, outcome_of
from ._util.threads import strand
from .errors import InvalidInput
from .models import Branch, Entry, PastStep, Priority, Trust
from .prompt import Prompt

if TYPE_CHECKING:
    from .diagnostics import Drift, Embed, Stability, Thresholds


_current: ContextVar[Any] = ContextVar("step", default=None)


def current_step() -> Any:
    """The Step or SyncStep whose handler is running, in its memos and tools too. Elsewhere, None."""
    return _current.get()


def call_handler(handler: Callable[[Any], Any], step: BaseStep) -> Outcome:
    """In the handler's own task or thread."""
    _current.set(step)
    if isinstance(step, SyncStep):
        step._running.tasks.thread = strand()
    return outcome_of(handler, step)


def async_calls_of(step: Step) -> set[asyncio.Task[Any]]:
    return step._async_calls


class BaseStep(HasInput[In_co]):
    """Writes, sends, fan-outs and submits are staged, and land together when the handler returns."""

    def __init__(self, running: RunningStep, engine: Engine) -> None:
        claim = running.claim
        self._running, self._claim, self._staged, self._engine = running, claim, running.staged, engine
        self.input = running.input
        self.task_id: str = claim.task_id
        self.run_id: str = claim.record["run"]
        self.step_id: int = claim.step_id
        self.agent_id: str = claim.rules.name
        self.attempt: int = claim.failures + 1

    @property
    def resources(self) -> Any:
        """What the app's lifespan has yielded in this worker."""
        return self._running.resources

    @property
    def group(self) -> str | None:
        return self._claim.group

    @property
    def priority(self) -> Priority:
        return self._claim.priority or "normal"

    @property
    def tags(self) -> dict[str, str]:
        return dict(self._claim.tags or {})

    @property
    def head(self) -> Entry:
        """The head of the namespace this role writes."""
        if (head := self._running.reads.own_head) is None:
            raise InvalidInput(f"The role {self.agent_id} has no namespace of its own.", "Declare one with writes=.")
        self._running.reads.has_seen_own_head = True
        return self._running.taint.see(head)

    @property
    def branches(self) -> list[Branch]:
        """In a join, how each branch ended, in the order of the inputs."""
        self._running.taint.add(self._running.branches_untrusted)
        return self._running.branches

    @property
    def untrusted(self) -> bool:
        """Whether the step has seen untrusted content. If so, all that it writes and sends is untrusted."""
        return self._running.taint.untrusted

    @property
    def mem_ns(self) -> str:
        return self._claim.origin()["mem_ns"]

    @property
    def mem_rev(self) -> int:
        return self._claim.origin()["mem_rev"]

    @property
    def mem_hash(self) -> str:
        return self._claim.origin()["mem_hash"]

    @property
    def dedupe_key(self) -> str:
        return self._claim.origin()["dedupe_key"]

    @property
    def timestamp(self) -> str:
        return self._claim.origin()["timestamp"]

    @property
    def λ_state(self) -> str | None:
        """The trend of this role's ΔS in the task, after drift(): →, <>, ← or ×. None until there are two values."""
        return self._running.measures.get("λ_state")

    def record_stability(self, stability: Stability) -> None:
        """Puts a stability probe's findings into the step's event."""
        self._running.measures |= {
            "λ_stability": stability.state.value,
            "λ_after_reorder": stability.after_reorder.value,
            "seed_variance": stability.seed_variance,
        }

    def distrust(self, source: str = "what the handler has fetched") -> None:
        """Says that the handler has itself fetched outside content, such as a web page. Approvers see `source`."""
        self._running.taint.add(self._claim.store.key(source, "source"))

    def numbered(self, name: str) -> str:
        """`name` with its next number, for a memo or an `id=`.

        Each memo and each tool counts by itself, so the numbers stay the same when a replay skips one.
        """
        return self._running.journal.numbered(self._claim.store.key(name, "A name"))

    def emit(self, data: Any) -> None:
        """Sends a JSON value to the readers of the run's events(). A replay skips it, or retracts it."""
        journal = self._running.journal
        journal.emit(canonical.encode(data, self._claim.store.limits, "event")[0])
        self._engine.background.send_soon(journal.emitter.send_some)

    def write(
        self,
        payload: Any,
        *,
        reason: str | None = None,
        trust: Trust | None = None,
        internal: bool | None = None,
        replace: bool = False,
    ) -> None:
        """Stages the next revision of the role's namespace. To replace a list, read its items or pass `replace`."""
        self._staged.write(payload, reason, trust, internal, replace)

    def append(
        self,
        items: list[Any],
        *,
        reason: str | None = None,
        trust: Trust | None = None,
        internal: bool | None = None,
    ) -> None:
        """Stages items for the end of the role's list, in place of a write. A step's appends make one revision."""
        self._staged.append(items, reason, trust, internal)

    def bridge(
        self,
        parents: Iterable[Entry],
        payload: Any,
        *,
        reason: str = "fan-in",
        dropped: Iterable[str] = (),
        trust: Trust | None = None,
        internal: bool | None = None,
        replace: bool = False,
    ) -> None:
        """Stages that revision as a bridge. Its evidence keeps the parents' citations, except those `dropped`."""
        self._staged.write(payload, reason, trust, internal, replace, parents or (), dropped)

    @overload
    def send(self, role: RoleOf[None], *, delay: float | None = None) -> None: ...
    @overload
    def send(self, role: RoleOf[In], input: In, *, delay: float | None = None) -> None: ...
    def send(self, role: RoleOf[Any], input: Any = None, *, delay: float | None = None) -> None:
        """Stages a follow-up step in this run, and in this branch. `role` is a name or a handler."""
        self._staged.send(role, input, delay)

    def fan_out(
        self,
        role: RoleOf[In],
        inputs: Iterable[In],
        *,
        join: RoleOf[T] | None = None,
        join_input: T | None = None,
        on_failure: Literal["fail", "partial"] = "fail",
    ) -> None:
        """Stages a branch for each input, and a step of `join` once they have all ended.

        If a branch becomes a dead letter, "fail" fails the run, until a redrive completes that branch;
        "partial" lets the join go on without it.
        """
        self._staged.fan_out(role, inputs, join, join_input, on_failure)

    @overload
    def submit(self, role: RoleOf[None], *, task_id: str, delay: float | None = None) -> None: ...
    @overload
    def submit(self, role: RoleOf[In], input: In, *, task_id: str, delay: float | None = None) -> None: ...
    def submit(self, role: RoleOf[Any], input: Any = None, *, task_id: str, delay: float | None = None) -> None:
        """Stages a new run on another task. It starts once, after this step has landed."""
        self._staged.submit(role, input, task_id, delay)

    def _read(self, mem_ns: str, expect: str | None, task_id: str | None, root: bool, model: Any) -> Op[Entry]:
        entry = yield from self._running.reads.read(mem_ns, task_id, root)
        return as_model(self._running.taint.see(require_hash(entry, expect)), model)

    def _items(self, mem_ns: str, last: int | None, task_id: str | None, root: bool, model: Any) -> Op[list[Any]]:
        entry = yield from self._running.reads.items(mem_ns, task_id, root, last)
        return items_of(self._running.taint.see(entry), last, model)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.step_id} of task {self.task_id!r} for {self.agent_id}>"


class Step(BaseStep[In_co]):
    """A step, for an `async def` handler."""

    def __init__(self, running: RunningStep, engine: Engine, tasks: set[asyncio.Task[Any]]) -> None:
        super().__init__(running, engine)
        self._tasks = tasks  # that a stopping worker waits for
        self._async_calls: set[asyncio.Task[Any]] = set()  # of those, its calls of tools that can be cancelled

    async def read(
        self,
        /,
        mem_ns: str,
        *,
        expect: str | None = None,
        task_id: str | None = None,
        root: bool = False,
        model: TypeForm[T] = AS_JSON,
    ) -> Entry[T]:
        """A namespace's head. If it moves before the step lands, the step runs again; another task's is not watched.

        In a branch or a child, it is the nearest one around the step that has been written; with `root`, the task's.
        """
        return await self._engine.aio.run(self._read(mem_ns, expect, task_id, root, model))

    async def items(
        self,
        /,
        mem_ns: str,
        *,
        last: int | None = None,
        task_id: str | None = None,
        root: bool = False,
        model: TypeForm[T] = AS_JSON,
    ) -> list[T]:
        """A namespace's items, or the `last` so many, oldest first; watched like a read. `model` is one item's type."""
        return await self._engine.aio.run(self._items(mem_ns, last, task_id, root, model))

    async def interrupted(self, /) -> list[PastStep]:
        """The earlier steps of this role on the task that never landed, oldest first, with what they had done.

        They were cancelled, or are dead letters. Each is given until a step that has been given it lands, so that step
        can write down what happened. Ask before you act: only a step that has asked, or was replaced by
        `if_busy="cancel"`, is remembered in its turn. In a branch or a child there are none.
        """
        return await self._engine.aio.run(self._running.interrupted())

    async def memo(self, /, name: str, compute: Callable[[], Any], *, model: TypeForm[T] = AS_JSON) -> T:
        """What `compute()` gave the first time this step asked for `name`: a retry replays it and pays nothing.

        It comes back as JSON, or as `model`.
        """
        return cast(T, await self._engine.aio.run(self._running.memo(name, compute, model)))

    async def prompt(
        self,
        /,
        *,
        system: str = "",
        user: str = "",
        memory: Iterable[str | Entry] | None = None,
        notes: Iterable[Any] = (),
        tools: Iterable[Any] = (),
        clamp: bool = False,
        **options: Unpack[recall.PromptOptions],
    ) -> Prompt:
        """A Prompt of what this role may read. If it shows untrusted content, the step is untrusted from here on.

        memory: namespaces by name, which are read and watched, or entries. By default, the role's `reads`.
            A name outside `reads` is refused; one that nothing was written to adds nothing.
        notes: texts or JSON values to show after them. Nobody vouches for these, so they are untrusted.
        clamp: put memory in a stable order, and refuse any layout but the one this role first used in the task.
        """
        return await self._engine.aio.run(
            recall.prompt(self._running, system, user, memory, notes, tools, clamp, options)
        )

    async def drift(
        self,
        /,
        question: str,
        retrieved: str | Iterable[str],
        anchor: str | None = None,
        *,
        embed: Embed | None,
        thresholds: Thresholds | None = None,
        gate: bool = False,
    ) -> Drift:
        """ΔS from what was retrieved to the question and the anchor. It sets `λ_state` and goes into the step's event.

        With `embed=None`, nothing is measured. With `gate`, a verdict of "stop" raises GuardTripped.
        """
        return await self._engine.aio.run(
            recall.drift(self._running, question, retrieved, anchor, embed, thresholds, gate)
        )

    def effect(
        self,
        tool: BoundCall[T] | Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        key: str | None = None,
        keep: float | None = None,
    ) -> Coroutine[Any, Any, T]:
        """Runs the tool once for this step, however often the step runs, and returns its result.

        Pass `tool.bind(...)` for checked arguments and a result of the tool's return type, or a dict for JSON.
        A replay knows a call by its tool and arguments, or by `id`. Equal calls are told apart by their order.
        With `key`, it runs once across all tasks instead, and is remembered for `keep` seconds or for good.
        """
        # Not `async def`: calls are counted when they are made, not when the event loop gets to them.
        call = self._running.effect(tool, arguments, id, key, keep)
        self._running.journal.unawaited[call.underway] = True
        return self._see_through(call)

    def wait(
        self,
        /,
        name: str,
        *,
        question: Any = None,
        timeout: float | None = None,
        model: TypeForm[T] = AS_JSON,
        id: str | None = None,
    ) -> Coroutine[Any, Any, T]:
        """The value of the task's next signal of that name. Until it comes, the step is parked and holds no worker.

        question: any JSON value, for the run's readers. `timeout`: seconds until it raises TimeoutError.
        A replay knows a wait by its name and its order, or by `id`.
        """
        return self._engine.aio.run(waits.for_signal(self._running.journal, name, question, timeout, model, id))

    def sleep(self, /, name: str, seconds: float) -> Coroutine[Any, Any, None]:
        """Parks the step. A replay keeps the time at which it is to wake."""
        return self._engine.aio.run(waits.for_time(self._running.journal, name, seconds))

    @overload
    def call(
        self, /, role: AsyncHandler[In, Out], input: In, *, id: str | None = None, timeout: float | None = None
    ) -> Coroutine[Any, Any, Out]: ...
    @overload
    def call(
        self, /, role: SyncHandler[In, Out], input: In, *, id: str | None = None, timeout: float | None = None
    ) -> Coroutine[Any, Any, Out]: ...
    @overload
    def call(
        self, /, role: RoleOf[None], input: None = None, *, id: str | None = None, timeout: float | None = None
    ) -> Coroutine[Any, Any, Any]: ...
    @overload
    def call(
        self, /, role: str, input: Any, *, id: str | None = None, timeout: float | None = None
    ) -> Coroutine[Any, Any, Any]: ...
    def call(
        self, /, role: RoleOf[Any], input: Any = None, *, id: str | None = None, timeout: float | None = None
    ) -> Coroutine[Any, Any, Any]:
        """Starts a child in this run, parks the step, and returns the child's result or raises CallFailed.

        After `timeout` seconds the child is discarded, and it raises TimeoutError.
        A replay knows a child by its role and its input, or by `id`.
        """
        return self._engine.aio.run(self._running.call(role, input, id, timeout))

    async def _see_through(self, call: StepCall) -> Any:
        del self._running.journal.unawaited[call.underway]

        def apart(op: Op[Any]) -> Op[Any]:
            return (yield Invoke(partial(self._run_apart, call, op), inline=True)).result()

        return await self._engine.aio.run(call.run(apart))

    async def _run_apart(self, call: StepCall, op: Op[Any]) -> Any:
        """When the step is unwound, a TaskGroup cancels its calls. One that has started should finish."""
        order, running = self._running.journal.order, asyncio.create_task(self._engine.aio.run(op))
        self._tasks.add(running)
        if is_async(call.intent.tool.function):
            self._async_calls.add(running)
        order.count_open(call.underway, +1)
        running.add_done_callback(lambda _: order.count_open(call.underway, -1))
        running.add_done_callback(self._forget)
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            if not isinstance(self._claim.interruption, Blocked | Parked | Moved | Lost | Failed):
                running.cancel()
                await asyncio.wait([running])  # it records that it was cut short
            raise
        return running.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._async_calls.discard(task)
        if not task.cancelled():
            task.exception()  # nobody may be left to look


class SyncStep(BaseStep[In_co]):
    """A step, for a plain `def` handler: the same, without awaits."""

    def read(
        self,
        /,
        mem_ns: str,
        *,
        expect: str | None = None,
        task_id: str | None = None,
        root: bool = False,
        model: TypeForm[T] = AS_JSON,
    ) -> Entry[T]:
        """A namespace's head. If it moves before the step lands, the step runs again; another task's is not watched.

        In a branch or a child, it is the nearest one around the step that has been written; with `root`, the task's.
        """
        return self._engine.blocking.run(self._read(mem_ns, expect, task_id, root, model))

    def items(
        self,
        /,
        mem_ns: str,
        *,
        last: int | None = None,
        task_id: str | None = None,
        root: bool = False,
        model: TypeForm[T] = AS_JSON,
    ) -> list[T]:
        """A namespace's items, or the `last` so many, oldest first; watched like a read. `model` is one item's type."""
        return self._engine.blocking.run(self._items(mem_ns, last, task_id, root, model))

    def interrupted(self, /) -> list[PastStep]:
        """The earlier steps of this role on the task that never landed, oldest first, with what they had done.

        They were cancelled, or are dead letters. Each is given until a step that has been given it lands, so that step
        can write down what happened. Ask before you act: only a step that has asked, or was replaced by
        `if_busy="cancel"`, is remembered in its turn. In a branch or a child there are none.
        """
        return self._engine.blocking.run(self._running.interrupted())

    def memo(self, /, name: str, compute: Callable[[], Any], *, model: TypeForm[T] = AS_JSON) -> T:
        """What `compute()` gave the first time this step asked for `name`: a retry replays it and pays nothing.

        It comes back as JSON, or as `model`.
        """
        return cast(T, self._engine.blocking.run(self._running.memo(name, compute, model)))

    def prompt(
        self,
        /,
        *,
        system: str = "",
        user: str = "",
        memory: Iterable[str | Entry] | None = None,
        notes: Iterable[Any] = (),
        tools: Iterable[Any] = (),
        clamp: bool = False,
        **options: Unpack[recall.PromptOptions],
    ) -> Prompt:
        """A Prompt of what this role may read. If it shows untrusted content, the step is untrusted from here on.

        memory: namespaces by name, which are read and watched, or entries. By default, the role's `reads`.
            A name outside `reads` is refused; one that nothing was written to adds nothing.
        notes: texts or JSON values to show after them. Nobody vouches for these, so they are untrusted.
        clamp: put memory in a stable order, and refuse any layout but the one this role first used in the task.
        """
        return self._engine.blocking.run(
            recall.prompt(self._running, system, user, memory, notes, tools, clamp, options)
        )

    def drift(
        self,
        /,
        question: str,
        retrieved: str | Iterable[str],
        anchor: str | None = None,
        *,
        embed: Embed | None,
        thresholds: Thresholds | None = None,
        gate: bool = False,
    ) -> Drift:
        """ΔS from what was retrieved to the question and the anchor. It sets `λ_state` and goes into the step's event.

        With `embed=None`, nothing is measured. With `gate`, a verdict of "stop" raises GuardTripped.
        """
        return self._engine.blocking.run(
            recall.drift(self._running, question, retrieved, anchor, embed, thresholds, gate)
        )

    def effect(
        self,
        /,
        tool: BoundCall[T] | Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        key: str | None = None,
        keep: float | None = None,
    ) -> T:
        """Runs the tool once for this step, however often the step runs, and returns its result.

        Pass `tool.bind(...)` for checked arguments and a result of the tool's return type, or a dict for JSON.
        A replay knows a call by its tool and arguments, or by `id`. Equal calls are told apart by their order.
        With `key`, it runs once across all tasks instead, and is remembered for `keep` seconds or for good.
        """
        return cast(T, self._engine.blocking.run(self._running.effect(tool, arguments, id, key, keep).run()))

    def wait(
        self,
        /,
        name: str,
        *,
        question: Any = None,
        timeout: float | None = None,
        model: TypeForm[T] = AS_JSON,
        id: str | None = None,
    ) -> T:
        """The value of the task's next signal of that name. Until it comes, the step is parked and holds no worker.

        question: any JSON value, for the run's readers. `timeout`: seconds until it raises TimeoutError.
        A replay knows a wait by its name and its order, or by `id`.
        """
        return cast(
            T, self._engine.blocking.run(waits.for_signal(self._running.journal, name, question, timeout, model, id))
        )

    def sleep(self, /, name: str, seconds: float) -> None:
        """Parks the step. A replay keeps the time at which it is to wake."""
        self._engine.blocking.run(waits.for_time(self._running.journal, name, seconds))

    @overload
    def call(
        self, /, role: AsyncHandler[In, Out], input: In, *, id: str | None = None, timeout: float | None = None
    ) -> Out: ...
    @overload
    def call(
        self, /, role: SyncHandler[In, Out], input: In, *, id: str | None = None, timeout: float | None = None
    ) -> Out: ...
    @overload
    def call(
        self, /, role: RoleOf[None], input: None = None, *, id: str | None = None, timeout: float | None = None
    ) -> Any: ...
    @overload
    def call(self, /, role: str, input: Any, *, id: str | None = None, timeout: float | None = None) -> Any: ...
    def call(
        self, /, role: RoleOf[Any], input: Any = None, *, id: str | None = None, timeout: float | None = None
    ) -> Any:
        """Starts a child in this run, parks the step, and returns the child's result or raises CallFailed.

        After `timeout` seconds the child is discarded, and it raises TimeoutError.
        A replay knows a child by its role and its input, or by `id`.
        """
        return self._engine.blocking.run(self._running.call(role, input, id, timeout))


# What a handler is to a type checker.
class AsyncHandler(Protocol[In_contra, Out_co]):
    def __call__(self, step: Step[In_contra], /) -> Awaitable[Out_co]: ...


class SyncHandler(Protocol[In_contra, Out_co]):
    def __call__(self, step: SyncStep[In_contra], /) -> Out_co: ...


Handler: TypeAlias = AsyncHandler[In, Out] | SyncHandler[In, Out]
# Those that need no input. Written as `AsyncHandler[None, Out]`, mypy lets any handler pass for one.
AsyncStarter: TypeAlias = Callable[[Step[None]], Awaitable[Out]]
SyncStarter: TypeAlias = Callable[[SyncStep[None]], Out]
RoleOf: TypeAlias = str | Handler[In, Any]
