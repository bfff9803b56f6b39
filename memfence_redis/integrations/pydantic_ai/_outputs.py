"""An output function is an effect. Validators of output that has none are a memo."""

import typing
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from pydantic_ai import ModelResponse, RunContext, RunUsage
from pydantic_ai.capabilities import OutputContext

from .._agents.hooks import act, once
from .._agents.names import short
from .._agents.turn import Settled, Turn
from ._hooks import SIGNALS


async def processed(
    turn: Turn,
    ctx: RunContext[Any],
    about: OutputContext,
    output: Any,
    process: Callable[[], Awaitable[Any]],
    acts: bool,
    used_by_tools: RunUsage,
) -> Any:
    has_run, call = False, about.tool_call

    async def noted() -> dict[str, Any]:
        nonlocal has_run
        has_run, before = True, ctx.usage - used_by_tools  # which may be running beside it
        try:
            outcome = {"value": await process()}
        except SIGNALS as signal:
            outcome = {"signal": signal}
        return outcome | ({"used": used} if (used := ctx.usage - used_by_tools - before).requests else {})

    call_id, given = call.tool_call_id if call else "output", {"output": output}
    if acts:
        text = next((each.text for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
        name, arguments = about.function_name or "output", call.args_as_dict() if call else {"text": text}
        try:
            outcome = await act(turn, name, call_id, arguments, noted, given=given, declines=lambda it: "signal" in it)
        except Settled as settled:
            return settled.result
    else:
        outcome = await once(turn, f"{turn.position} validators for {short(call_id)}", noted, given=given)
    if not has_run:
        ctx.usage.incr(outcome.get("used", RunUsage()))
    if "signal" in outcome:
        raise outcome["signal"]
    return outcome["value"]


def has_a_function(about: OutputContext, output_type: Any) -> bool:
    """Pydantic AI does not count the actions of Choices()."""
    keys = [each.keys_type for each in _alternatives(output_type) if hasattr(each, "keys_type")]
    return about.has_function or (bool(keys) and about.output_type in (None, *keys))


def _alternatives(output_type: Any) -> Iterator[Any]:
    yield output_type
    if isinstance(output_type, list | tuple):
        inner = output_type
    else:
        marked = [getattr(output_type, name) for name in ("output", "outputs") if hasattr(output_type, name)]
        inner = typing.get_args(output_type) or ([] if isinstance(output_type, type) else marked)
    for each in inner:
        yield from _alternatives(each)
