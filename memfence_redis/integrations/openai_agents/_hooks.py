"""Hooks that are not called again for a reply or a call that is replayed."""

from functools import partial
from typing import Any

from agents.lifecycle import AgentHooksBase, RunHooksBase

from .._agents.turn import Turn


def called_once(hooks: Any, turn: Turn) -> Any:
    base = next((each for each in (RunHooksBase, AgentHooksBase) if isinstance(hooks, each)), None)
    if not base:
        return hooks

    async def call(name: str, context: Any, *args: Any, **named: Any) -> None:
        call_id = getattr(context, "tool_call_id", None)
        what = f"{base.__name__}.{name}" + (f" for {turn.name_of(call_id)}" if call_id else "")
        await turn.once(what, lambda: getattr(hooks, name)(context, *args, **named))

    twin = base()
    for name in (name for name in vars(base) if name.startswith("on_")):
        if getattr(getattr(hooks, name), "__func__", None) is not getattr(base, name):
            setattr(twin, name, partial(call, name))
    return twin
