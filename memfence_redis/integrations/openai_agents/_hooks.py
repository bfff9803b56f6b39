"""Hooks, guardrails and the like, which a replay does not call again."""

import copy
import dataclasses
import inspect
from collections.abc import Iterable
from functools import partial, wraps
from typing import Any

from agents.lifecycle import AgentHooksBase, RunHooksBase
from agents.tool_context import ToolContext

from .._agents.checks import Arguments
from .._agents.hooks import once
from .._agents.names import short
from .._agents.turn import Turn
from .._agents.values import Given, Unfit


def called_once(hooks: Any, turn: Turn) -> Any:
    base = next((each for each in (RunHooksBase, AgentHooksBase) if isinstance(hooks, each)), None)
    if not base:
        return hooks

    async def call(name: str, context: Any, *args: Any, **named: Any) -> None:
        async def hook() -> None:
            await getattr(hooks, name)(context, *args, **named)

        async def check(memo: str, arguments: Arguments) -> Arguments:
            await once(turn, what, hook, owner=hooks, memo=memo)
            return arguments

        what = f"{turn.position} {base.__name__}.{name}{_for_its_call(context)}"
        of_call = (turn.position, context.tool_call_id) if isinstance(context, ToolContext) else None
        if of_call and name == "on_tool_start":  # the tool calls it, once it knows whether it needs an approval
            turn.starts.setdefault(of_call, {})[what] = check
        elif not (name == "on_tool_end" and of_call in turn.denied):
            await once(turn, what, hook, owner=hooks)

    twin = base()
    for name in (name for name in vars(base) if name.startswith("on_")):
        if getattr(getattr(hooks, name), "__func__", None) is not getattr(base, name):
            setattr(twin, name, partial(call, name))
    return twin


def memoised(
    function: Any,
    turn: Turn,
    what: str,
    *,
    follows_a_reply: bool = True,
    edits: bool = False,
    **options: Any,
) -> Any:
    """Anything but a function is left as it is. One that runs beside the model's request follows no reply.

    With `edits`, it makes its result from its arguments, and only the difference is stored.
    """

    async def call(*args: Any) -> Any:
        async def hook() -> Any:
            return await value if inspect.isawaitable(value := function(*args)) else value

        about = _for_its_call(getattr(args[0], "context", None)) or _for_its_call(args[0])
        name = f"{turn.position if follows_a_reply else turn.name} {what}{about}"
        given = {f"argument {at}": each for at, each in enumerate(args)} if edits else {}
        return await once(turn, name, hook, given=given, **options)

    return wraps(function, updated=())(call) if callable(function) else function


def guarding_once(guardrails: Iterable[Any] | None, turn: Turn, kind: str, seen: set[str] | None = None) -> Any:
    """`seen` gets the names of the tool calls that they judge in this attempt."""

    def twin_of(guardrail: Any) -> Any:
        twin, what = copy.copy(guardrail), f"{kind} guardrail {guardrail.get_name()}"
        twin.name = guardrail.get_name()

        def judge(*args: Any) -> Any:
            if seen is not None:
                seen.add(turn.name_of(args[0].context.tool_call_id))
            return guardrail.guardrail_function(*args)

        twin.guardrail_function = memoised(
            judge, turn, what, follows_a_reply=kind != "input", declines=_has_tripped, to_store=_storable
        )
        return twin

    return guardrails and [twin_of(each) for each in guardrails]


def _storable(verdict: Any) -> Any:
    """The verdict must be kept, even if the information that came with it cannot be."""
    try:
        Given({}).dump(verdict)
    except Unfit:
        return dataclasses.replace(verdict, output_info=None)
    return verdict


def _has_tripped(verdict: Any) -> bool:
    behavior = getattr(verdict, "behavior", {})
    return bool(getattr(verdict, "tripwire_triggered", False)) or behavior.get("type") == "raise_exception"


def _for_its_call(context: Any) -> str:
    """Parallel calls come in any order, so each has a name of its own."""
    return f" for {short(context.tool_call_id)}" if isinstance(context, ToolContext) else ""
