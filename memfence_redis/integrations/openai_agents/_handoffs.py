"""A handoff that calls a function of the user's is an effect. What it stores is the name of the next agent."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from agents import Agent, Handoff, ModelBehaviorError, RunContextWrapper

from memfence_redis import ConfigError, InvalidInput
from memfence_redis._util.dependencies import private

from .._agents.hooks import act, idempotent_remedy
from .._agents.turn import Settled, Turn
from ._tools import arguments_in

_DEEPEST = 4


def target_of(handoff: Handoff[Any, Any]) -> Any:
    """None if only calling it tells."""
    reference = private(handoff, "_agent_ref", "openai-agents")
    return reference and reference()


def require_replayable(handoff: Handoff[Any, Any], turn: Turn) -> None:
    turn.options.set_apart(name := handoff.tool_name)
    if not (_candidates(handoff) or turn.options.may_repeat(name) or turn.is_from_0_2):
        raise InvalidInput(
            f"The handoff {name} makes its agent when it is called, so a replay would have to call it again.",
            f"Have it choose among agents that exist. {idempotent_remedy(name)}.",
        )


async def next_agent(handoff: Handoff[Any, Any], turn: Turn, context: RunContextWrapper[Any], text: str) -> Any:
    name, candidates, chosen = handoff.tool_name, _candidates(handoff), []
    if _only_hands_over(handoff):
        return await handoff.on_invoke_handoff(context, text)

    async def invoke() -> Any:
        try:
            agent: Any = await handoff.on_invoke_handoff(context, text)
        except ModelBehaviorError as refusal:  # of its input
            return refusal
        chosen.append(agent)
        return next((each for each in candidates if candidates[each] is agent), None)

    try:
        call_id = turn.call_ids.get(name, name)
        outcome = await act(turn, name, call_id, arguments_in(text), invoke, given={}, declines=_is_a_refusal)
    except Settled as settled:
        outcome = next(iter(candidates)) if len(candidates) == 1 else str(settled.result)
    if _is_a_refusal(outcome):
        raise outcome
    if agent := next(iter(chosen), candidates.get(outcome)):
        return agent
    flaw = f"The handoff {name} has run, and a replay cannot find the agent that it chose."
    raise turn.ended_by(ConfigError(flaw, f"{idempotent_remedy(name)}."))


def _is_a_refusal(outcome: Any) -> bool:
    return isinstance(outcome, ModelBehaviorError)


def _only_hands_over(handoff: Handoff[Any, Any]) -> bool:
    """Whether handoff() made it, with no on_handoff. If that cannot be seen, it counts as having one."""
    invoker = handoff.on_invoke_handoff
    functions = [invoker.func, *invoker.args] if isinstance(invoker, partial) else [invoker]
    if not all(inspect.isfunction(each) and each.__module__ == Handoff.__module__ for each in functions):
        return False
    return any(inspect.getclosurevars(each).nonlocals.get("on_handoff", True) is None for each in functions)


def _candidates(handoff: Handoff[Any, Any]) -> dict[str, Agent[Any]]:
    """The agents that its function can see, by name, unless two share one."""
    agents = {id(agent): agent for agent in _agents_in([target_of(handoff), handoff.on_invoke_handoff], _DEEPEST + 1)}
    names = [agent.name for agent in agents.values()]
    return {agent.name: agent for agent in agents.values() if names.count(agent.name) == 1}


def _agents_in(value: Any, depth: int) -> Iterator[Agent[Any]]:
    held: list[Any] = []
    if isinstance(value, Agent):
        yield value
    elif isinstance(value, partial):
        held = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        held = [value.__func__, *getattr(value.__self__, "__dict__", {}).values()]
    elif inspect.isfunction(value):
        with contextlib.suppress(ValueError):  # a variable has no value yet
            seen = inspect.getclosurevars(value)
            held = [*seen.nonlocals.values(), *seen.globals.values(), *(value.__defaults__ or ())]
    elif isinstance(value, Mapping | list | tuple):
        held = list(value.values() if isinstance(value, Mapping) else value)
    for each in held if depth else ():
        yield from _agents_in(each, depth - 1)
