"""The hooks of the user's capabilities, which a replay does not call again."""

import contextlib
import copy
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterator
from dataclasses import replace
from functools import cache, partial, partialmethod
from typing import Any

from pydantic_ai import RunContext, exceptions
from pydantic_ai.capabilities import (
    AbstractCapability,
    HandleDeferredToolCalls,
    Hooks,
    ProcessEventStream,
    ProcessHistory,
    WrapperCapability,
)

from memfence_redis._util.callables import is_async
from memfence_redis._util.dependencies import private

from .._agents.checks import Arguments, Checks
from .._agents.hooks import Watch, once
from .._agents.names import short
from .._agents.turn import Turn

_STAGES = {  # and the keyword for what each passes on
    "node_run": "node",
    "model_request": "request_context",
    "tool_validate": "args",
    "tool_execute": "args",
    "output_validate": "output",
    "output_process": "output",
}
AROUND = frozenset(f"wrap_{stage}" for stage in _STAGES)
PLAIN = frozenset(
    [f"{when}_{stage}" for when in ("before", "after") for stage in ("run", *_STAGES)]
    + [f"on_{stage}_error" for stage in _STAGES if stage != "node_run"]
    + ["process_history", "compact_history", "prepare_model_request", "handle_deferred_tool_calls", "on_event"]
)
_CALLS_THE_USER = {ProcessHistory: "process_history", HandleDeferredToolCalls: "handle_deferred_tool_calls"}
# How a hook steers a run: what it may raise, and what it may ask of its context.
SIGNALS: tuple[type[Exception], ...] = (
    exceptions.ModelRetry,
    exceptions.ToolRetryError,
    exceptions.ToolFailed,
    exceptions.ApprovalRequired,
    exceptions.CallDeferred,
    exceptions.RetryModelRequest,
    exceptions.SkipModelRequest,
    exceptions.SkipToolValidation,
    exceptions.SkipToolExecution,
)
_REQUESTS = "emit", "enqueue", "request_compaction", "load_capability", "cancel", "submit_output"


def call_once(root: AbstractCapability[Any], turn: Turn, checks: Checks) -> set[str]:
    """Takes the run's own tree of capabilities. Returns the names of the user's hooks."""
    members, found = list(private(root, "_dispatch", "pydantic-ai-slim")), set[str]()
    for at, member in enumerate(members):
        if isinstance(member, ProcessEventStream):
            members[at] = replace(member, handler=given_new_events(member.handler, turn))
        elif hooks := frozenset(name for each in within(member) for name in _hooks_of(each)):
            members[at] = _wrapper_for(hooks)(member)
            found.update(hooks)
            members[at].turn, members[at].label = turn, f"{type(_innermost(member)).__name__} {at}"
            members[at].checks, members[at].all_hooks = checks, found
    vars(root)["_dispatch"] = members
    return found


def within(capability: AbstractCapability[Any]) -> Iterator[AbstractCapability[Any]]:
    leaves: list[AbstractCapability[Any]] = []
    capability.apply(leaves.append)
    for leaf in leaves:
        yield leaf
        if isinstance(leaf, WrapperCapability):
            yield from within(leaf.wrapped)


def is_the_frameworks(kind: type) -> bool:
    """Its own capabilities, and those of its harness, are written to be replayed."""
    return kind.__module__.startswith(("pydantic_ai", "memfence_redis.integrations"))


def _hooks_of(capability: AbstractCapability[Any]) -> set[str]:
    names = {name for kind in type(capability).__mro__ if not is_the_frameworks(kind) for name in vars(kind)}
    names |= {name for kind, name in _CALLS_THE_USER.items() if isinstance(capability, kind)}
    if isinstance(capability, Hooks):
        names |= {name for name, entries in private(capability, "_registry", "pydantic-ai-slim").items() if entries}
    elif not is_the_frameworks(type(capability)) and capability.has_on_event:
        names.add("on_event")
    return names & (PLAIN | AROUND)


def _innermost(capability: Any) -> Any:
    while isinstance(capability, WrapperCapability) and is_the_frameworks(type(capability)):
        capability = capability.wrapped
    return capability


class _Once(WrapperCapability[Any]):
    turn: Turn
    label: str
    checks: Checks
    all_hooks: set[str]  # the run's

    def listens_to(self, event: Any) -> bool:
        return self.wrapped.listens_to(event)

    def _name(self, hook: str, named: dict[str, Any]) -> str:
        """Parallel calls come in any order, so each has a name of its own."""
        call = named.get("call") or getattr(named.get("output_context"), "tool_call", None)
        about = getattr(call or named.get("event"), "tool_call_id", None)
        kind = f" {named['event'].event_kind}" if "event" in named else ""
        return f"{self.turn.position} {self.label} {hook}{kind}" + (f" for {short(about)}" if about else "")

    def _as_the_wrapped(self, ctx: RunContext[Any]) -> RunContext[Any]:
        """The run knows a capability by its identity."""
        ctx = copy.copy(ctx)
        vars(ctx)["_capability"] = next(within(self.wrapped))
        return ctx

    def _owner(self) -> object:
        return None if is_the_frameworks(type(owner := _innermost(self.wrapped))) else owner

    async def _plain(self, hook: str, ctx: RunContext[Any], *args: Any, **named: Any) -> Any:
        ctx, method, name = self._as_the_wrapped(ctx), getattr(super(), hook), self._name(hook, named)

        async def call(memo: str | None, named: dict[str, Any]) -> Any:
            given = {"messages": ctx.messages, **{f"argument {at}": each for at, each in enumerate(args)}, **named}
            steering = Steering(ctx)
            noted = partial(steering.noted, partial(method, steering.ctx, *args, **named))
            return await steering.outcome(
                await once(self.turn, name, noted, given=given, owner=self._owner(), memo=memo)
            )

        async def check(memo: str, arguments: Arguments) -> Any:
            return await call(memo, {**named, "args": arguments})

        # A wrap_tool_execute hook comes between these two, and must get the arguments that the first one gives.
        is_next = hook == "after_tool_validate" and "wrap_tool_execute" not in self.all_hooks
        if hook == "before_tool_execute" or (is_next and self.checks.asks(named["call"].tool_call_id)):
            return await self.checks.make(
                check, name, named["call"].tool_name, named["call"].tool_call_id, named["args"]
            )
        return await call(None, named)

    async def _around(self, hook: str, ctx: RunContext[Any], *, handler: Any, **named: Any) -> Any:
        watch, steering = Watch(self.turn, self._name(hook, named), self._owner()), Steering(self._as_the_wrapped(ctx))
        subject, results = named[_STAGES[hook.removeprefix("wrap_")]], list[Any]()

        call = named["call"] if hook == "wrap_tool_execute" else None
        if call and self.checks.holds_back(call.tool_name, call.tool_call_id, subject):
            first_runs = await handler(subject)  # it returns only in a fork, which has that result

            async def handler(_: Any) -> Any:
                return first_runs

        async def inner(passed: Any) -> Any:
            watch.stop()
            watch.only_looked &= passed is subject and not results
            results.append(Exception)  # unless it returns
            try:
                results[-1] = await handler(passed)
                return results[-1]
            finally:
                watch.start(messages=ctx.messages, result=results[-1])

        if watch.is_done:
            result = await handler(subject)
        else:
            watch.start(messages=ctx.messages, **named)
            try:
                result = await getattr(super(), hook)(steering.watched, handler=inner, **named)
            finally:
                if call and not results:
                    self.turn.journal.pass_over_request(self.turn.name_of(call.tool_call_id))
            watch.stop()
            watch.only_looked &= bool(results) and result is results[0] and not steering.requests
        await watch.note()
        return result


@cache
def _wrapper_for(hooks: frozenset[str]) -> Any:
    """Pydantic AI goes by the methods that a class has. A listener to events, for one, makes it stream."""
    methods = {hook: partialmethod(_Once._around if hook in AROUND else _Once._plain, hook) for hook in hooks}
    return type("Once", (_Once,), methods)


class Steering:
    """Notes what a function does to the run through its context, and does the same in its place."""

    def __init__(self, ctx: RunContext[Any]) -> None:
        self._real, self._has_run, self.requests = ctx, False, list[Any]()
        self.watched = copy.copy(ctx)
        for name in _REQUESTS:
            setattr(self.watched, name, partial(self._request, name))
        self.ctx = copy.copy(self.watched)
        self.ctx.usage = copy.deepcopy(ctx.usage)  # parallel calls add to the run's own

    def _request(self, name: str, /, *args: Any, **named: Any) -> Any:
        self.requests.append([name, list(args), named])
        return getattr(self._real, name)(*args, **named)

    async def noted(self, function: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
        self._has_run, before = True, copy.deepcopy(self.ctx.usage)
        try:
            noted: dict[str, Any] = {"value": await function()}
        except SIGNALS as signal:
            noted = {"signal": signal}
        if self.ctx.usage != before:
            noted["used"] = self.ctx.usage - before
        return noted | ({"requests": self.requests} if self.requests else {})

    async def outcome(self, noted: dict[str, Any]) -> Any:
        for name, args, named in () if self._has_run else noted.get("requests", ()):
            if inspect.isawaitable(asked := getattr(self._real, name)(*args, **named)):
                await asked
        if "used" in noted:
            self._real.usage.incr(noted["used"])
        if "signal" in noted:
            raise noted["signal"]
        return noted["value"]


def after_the_approval(validator: Callable[..., Any], checks: Checks) -> Callable[..., Any]:
    """Pydantic AI calls an args_validator again once a call is approved."""

    async def validate(ctx: RunContext[Any], /, **arguments: Any) -> None:
        async def call(ctx: RunContext[Any], arguments: Arguments) -> None:
            if inspect.isawaitable(outcome := validator(ctx, **arguments)):
                await outcome

        async def check(memo: str, passed_on: Arguments) -> Arguments:
            steering = Steering(ctx)
            noted = partial(steering.noted, partial(call, steering.ctx, arguments))
            await steering.outcome(await once(checks.turn, "args_validator", noted, memo=memo))
            return passed_on

        if ctx.tool_name and ctx.tool_call_id and checks.asks(ctx.tool_call_id):
            name = f"{checks.turn.position} args_validator for {short(ctx.tool_call_id)}"
            await checks.make(check, name, ctx.tool_name, ctx.tool_call_id, arguments)
        else:
            await call(ctx, arguments)

    return validate


def given_new_events(handler: Any, turn: Turn) -> Any:
    """A handler of the run's events. One that yields events of its own must see them all."""

    async def new(ctx: RunContext[Any], events: AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
        async for event in events:
            about = short(getattr(event, "tool_call_id", None) or "")
            watch = Watch(turn, f"{turn.name} {label} step {ctx.run_step} {event.event_kind} {about}".rstrip())
            if not watch.is_done:
                watch.start()
                yield event
                watch.stop()
            await watch.note()

    async def handle(ctx: RunContext[Any], events: AsyncIterable[Any]) -> None:
        async with contextlib.aclosing(new(ctx, events)) as stream:
            await handler(ctx, stream)

    label = turn.step.numbered(f"{turn.name} events").removeprefix(f"{turn.name} ")
    return handle if is_async(handler) else handler
