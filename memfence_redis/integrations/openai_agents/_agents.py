"""The SDK has no hook around a model or a tool, so a turn runs copies of the user's agents that have them."""

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from types import CellType, FunctionType
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    HostedMCPTool,
    Model,
    RunConfig,
    RunContextWrapper,
    Tool,
    ToolOriginType,
)
from agents.sandbox import SandboxAgent
from agents.tool import get_function_tool_origin

from memfence_redis import InvalidInput
from memfence_redis._util.dependencies import unsupported

from .._agents.turn import Turn
from ._features import require_known, require_known_as_tool
from ._handoffs import next_agent, require_replayable, target_of
from ._hooks import called_once, guarding_once, memoised
from ._models import Memoised, MemoisedProvider
from ._tools import as_effect, require_hosted

_REPLACED = {"self", "resolve_run_config", "hooks", "on_stream"}
_OUTSIDE_HISTORY = ("session", "conversation_id")


class Copies:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._copies: dict[int, Agent[Any]] = {}  # by the original's id. A run tells agents apart by identity.
        self._originals: dict[int, Agent[Any]] = {}

    def original_of(self, agent: Agent[Any]) -> Agent[Any]:
        return self._originals.get(id(agent), agent)

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        agent = self.original_of(agent)
        if id(agent) not in self._copies:
            if isinstance(agent, SandboxAgent):
                raise InvalidInput(
                    f"{agent.name} is a SandboxAgent, whose commands a replay would run again.",
                    "Run it inside a function tool.",
                )
            if any(
                getattr(server, "max_retry_attempts", 0) for server in agent.mcp_servers
            ) and not self._turn.options.may_repeat("*"):
                raise InvalidInput(
                    f"An MCP server of {agent.name} has max_retry_attempts, so it could send one call twice.",
                    'Leave that out, and give the tools that can be repeated {"idempotent": True}.',
                )
            require_known(agent)
            turn, twin = self._turn, copy.copy(agent)
            self._copies[id(agent)] = twin
            self._originals[id(twin)] = agent
            self._turn.borrows_connections |= bool(agent.mcp_servers)
            twin.model, twin.hooks = self._of_model(agent.model), called_once(agent.hooks, self._turn)
            twin.input_guardrails = guarding_once(agent.input_guardrails, turn, "input")
            twin.output_guardrails = guarding_once(agent.output_guardrails, turn, "output")
            for name in "instructions", "prompt", "tool_use_behavior":
                setattr(twin, name, memoised(getattr(agent, name), turn, name))
            if any(callable(getattr(each, "is_enabled", None)) for each in agent.tools):
                twin.tools = list(map(self._enabled_once, agent.tools))
            twin.handoffs = [
                self._of_handoff(each) if isinstance(each, Handoff) else self.of(each) for each in agent.handoffs
            ]

            async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
                return [self._of_tool(tool) for tool in await type(agent).get_all_tools(twin, run_context)]

            vars(twin)["get_all_tools"] = get_all_tools
        return self._copies[id(agent)]

    def of_config(self, config: RunConfig | Mapping[str, Any]) -> RunConfig:
        config = RunConfig(**config) if isinstance(config, Mapping) else config
        provider = MemoisedProvider(config.model_provider, self._turn)
        require_known(config)
        return dataclasses.replace(
            config,
            model=self._of_model(config.model),
            model_provider=provider,
            input_guardrails=guarding_once(config.input_guardrails, self._turn, "input"),
            output_guardrails=guarding_once(config.output_guardrails, self._turn, "output"),
            **self._filters_of(config, "call_model_input_filter", "handoff_input_filter", "session_input_callback"),
        )

    def _filters_of(self, holder: Any, *names: str) -> dict[str, Any]:
        return {name: memoised(getattr(holder, name), self._turn, name, edits=True) for name in names}

    def _enabled_once(self, tool: Any) -> Any:
        """Or a replay might not find a tool that the model has called."""
        if not callable(getattr(tool, "is_enabled", None)):
            return tool
        twin = copy.copy(tool)
        twin.is_enabled = memoised(tool.is_enabled, self._turn, f"has {getattr(tool, 'name', None) or tool.tool_name}")
        return twin

    def _of_model(self, model: Model | str | None) -> Model | str | None:
        return Memoised(model, self._turn) if isinstance(model, Model) else model

    def _of_handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def on_invoke_handoff(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.of(await next_agent(handoff, self._turn, context, arguments))

        require_known(handoff)
        twin: Handoff[Any, Any] = copy.copy(self._enabled_once(handoff))
        vars(twin).update(self._filters_of(handoff, "input_filter"))
        twin.on_invoke_handoff = on_invoke_handoff
        return twin

    def _of_tool(self, tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            require_hosted(tool, self._turn.options)
            if isinstance(tool, HostedMCPTool):
                decide = memoised(tool.on_approval_request, self._turn, "on_approval_request")
                return dataclasses.replace(tool, on_approval_request=decide)
            return tool
        require_known(tool)
        inner = _agent_within(tool)
        return as_effect(self._running_a_copy(tool, inner) if inner else tool, self._turn, inner)

    def _running_a_copy(self, tool: FunctionTool, inner: Agent[Any]) -> FunctionTool:
        """as_tool() keeps its agent and its options in a closure, and offers no other way to them."""
        twin = copy.copy(tool)
        if not (held := _held_by(twin, tool, inner)):
            plain = Agent[Any]("plain")
            if not _held_by(copy.copy(untouched := plain.as_tool(None, None)), untouched, plain):
                raise unsupported("openai-agents", "the closure in which Agent.as_tool() keeps its agent")
            raise InvalidInput(
                f"The tools of {inner.name}, which is used as the tool {tool.name}, cannot be reached.",
                "Use Agent.as_tool() as it is, or call run_agent(current_step(), ...) in a function tool.",
            )
        refuse_outside_history(held)
        require_known_as_tool(held)

        def resolve_run_config(parent: RunConfig) -> RunConfig:
            config = held["resolve_run_config"](parent)
            return parent if config is parent else self.of_config(config)

        invoker: Any = twin.on_invoke_tool
        values = {
            "self": self.of(inner),
            "resolve_run_config": resolve_run_config,
            "hooks": called_once(held["hooks"], self._turn),
            "on_stream": memoised(held["on_stream"], self._turn, "on_stream", follows_a_reply=False),
        }
        invoker._invoke_tool_impl = _holding(invoker._invoke_tool_impl, values)
        return twin

    async def check_options(self, agent: Agent[Any], context: Any) -> None:
        """Before anything is paid for. It stops short at a handoff that picks its agent when it is called."""
        agents = list(_reachable(agent, set()))
        tools = [tool for each in agents if each for tool in each.tools]
        for tool in tools:
            self._of_tool(tool)
        for handoff in (one for each in agents if each for one in each.handoffs if isinstance(one, Handoff)):
            require_replayable(handoff, self._turn)
        for each in filter(None, agents):
            self.of(each)
        if all(agents) and self._turn.options.unknown(_names(tools)):
            for each in filter(None, agents):
                tools += await each.get_mcp_tools(RunContextWrapper(context))
            self._turn.options.require_known(_names(tools))


def _names(tools: list[Tool]) -> set[str]:
    return {name for tool in tools for name in (tool.name, getattr(tool, "qualified_name", tool.name))}


def is_judged(agent: Agent[Any], config: RunConfig) -> bool:
    return bool(config.output_guardrails) or any(each and each.output_guardrails for each in _reachable(agent, set()))


def refuse_outside_history(keywords: Mapping[str, Any]) -> None:
    for name in _OUTSIDE_HISTORY:
        if keywords.get(name) is not None:
            raise InvalidInput(
                f"With {name}=, each replay of the step could add its messages to the conversation again.",
                "Leave it out, and give the role a namespace for the conversation: writes='chat'.",
            )


def _agent_within(tool: Tool) -> Agent[Any] | None:
    if not isinstance(tool, FunctionTool):
        return None
    if isinstance(inner := getattr(tool, "_agent_instance", None), Agent):
        return inner
    if (origin := get_function_tool_origin(tool)) and origin.type is ToolOriginType.AGENT_AS_TOOL:
        raise unsupported("openai-agents", "the attribute _agent_instance")  # or its tools would pass their policies by
    return None


def _held_by(twin: FunctionTool, tool: FunctionTool, inner: Agent[Any]) -> Mapping[str, Any] | None:
    """The closure of a copy of an agent's tool, if changing it changes all that the copy runs, and nothing else."""
    runs = inspect.unwrap(getattr(twin.on_invoke_tool, "_invoke_tool_impl", twin.on_invoke_tool))
    if twin.on_invoke_tool is tool.on_invoke_tool or not inspect.isfunction(runs):
        return None
    held = inspect.getclosurevars(runs).nonlocals
    helpers = [each for each in held.values() if inspect.isfunction(each) and each.__module__ == runs.__module__]
    is_shared = any(_REPLACED.intersection(helper.__code__.co_freevars) for helper in helpers)
    return held if held.keys() >= {*_REPLACED, *_OUTSIDE_HISTORY} and held["self"] is inner and not is_shared else None


def _reachable(agent: Agent[Any] | None, seen: set[int]) -> Iterator[Agent[Any] | None]:
    if id(agent) not in seen:
        seen.add(id(agent))
        yield agent
        for each in [*agent.handoffs, *filter(None, map(_agent_within, agent.tools))] if agent else ():
            yield from _reachable(target_of(each) if isinstance(each, Handoff) else each, seen)


def _holding(function: Any, values: Mapping[str, Any]) -> Any:
    """A copy of `function` that sees these values. If it is a decorator's wrapper, what it wraps does."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if wrapped := getattr(function, "__wrapped__", None):
        values = {name: _holding(wrapped, values) for name, cell in cells.items() if cell.cell_contents is wrapped}
        if not values:
            raise unsupported("openai-agents", "the decorator around the function of Agent.as_tool()")
    cells |= {name: CellType(value) for name, value in values.items()}
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(cells.values()))
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
