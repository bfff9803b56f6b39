"""How all of an agent's tools come to pass through the kit: Gate, then the kit's wrapper, then AllTools."""

import copy
import sys
import traceback
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    AbstractToolset,
    FunctionToolset,
    ModelRetry,
    RunContext,
    RunUsage,
    ToolDefinition,
    ToolDenied,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.toolsets import DynamicToolset
from pydantic_core import SchemaValidator, core_schema

from memfence_redis import InvalidInput

from .._agents.checks import Checks, Due
from .._agents.options import Options
from .._agents.turn import Refused, Settled, is_mcp_refusal
from ._hooks import after_the_approval

_GATED = "memfence"  # in the metadata of each tool that passes through the gate
_ANY_ARGUMENTS = SchemaValidator(core_schema.any_schema())


@dataclass
class Passing:
    """A call on its way through the kit."""

    name: str
    options: dict[str, Any]
    lets_the_model_retry: bool  # after a ValidationError
    due: Due
    used: RunUsage = field(default_factory=RunUsage)  # by the agents that its tool has run


passing: ContextVar[Passing] = ContextVar("passing")


class InvalidData(Exception):
    """Pydantic AI takes any ValidationError for bad arguments, though the tool may have acted before it."""


class AllTools(FunctionToolset[Any]):
    """Stands for the run's toolset. It is inside the effect."""

    target: AbstractToolset[Any]

    def __init__(self) -> None:
        super().__init__(id="tools")
        self.used = RunUsage()  # what all calls have added to the run's usage

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {name: _kept_durable(tool) for name, tool in (await self.target.get_tools(ctx)).items()}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if tool.args_validator is _ANY_ARGUMENTS:
            raise ModelRetry(f"The tool {name} is no longer available.")
        call, before, usage = passing.get(), copy.deepcopy(ctx.usage), copy.deepcopy(ctx.usage)
        tool_args = call.due.arguments if call.due.checks else tool_args
        try:
            return await self.target.call_tool(name, tool_args, replace(ctx, usage=usage), tool)
        except ValidationError as error:
            if call.lets_the_model_retry:
                raise
            raise InvalidData(f"a {error.title} was not valid") from error
        except ModelRetry as retry:
            if cut_off := _what_cut_off(retry):
                raise cut_off from None
            raise
        finally:
            call.used = RunUsage() if usage == before else usage - before


@dataclass
class Gate(WrapperToolset[Any]):
    """What the agent calls. It is outside the effect."""

    tools: AllTools
    durable: AbstractToolset[Any]
    options: Options
    checks: Checks

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        is_first, self.tools.target = not hasattr(self.tools, "target"), self.wrapped
        listed = await self.durable.get_tools(ctx)
        begun = self.checks.turn.tools_begun()
        listed = {name: self._withdrawn(name) for name in begun - listed.keys()} | listed
        if is_first:
            self._check_options(set(listed), ctx)
        return {name: self._validating_late(_marked(tool)) for name, tool in listed.items()}

    def _withdrawn(self, name: str) -> ToolsetTool[Any]:
        """A tool may be offered only until it has acted. A replay must still come to that call's result."""
        return ToolsetTool(
            toolset=self.tools, tool_def=ToolDefinition(name=name), max_retries=1, args_validator=_ANY_ARGUMENTS
        )

    def _validating_late(self, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        validator = tool.args_validator_func
        return replace(tool, args_validator_func=after_the_approval(validator, self.checks)) if validator else tool

    def _check_options(self, listed: set[str], ctx: RunContext[Any]) -> None:
        """A tool that is hidden for now counts as known. One that is listed with a prefix is known only by that."""
        leaves: list[AbstractToolset[Any]] = []
        for toolset in self.wrapped, *(ctx.agent.toolsets if ctx.agent else ()):
            toolset.apply(leaves.append)
        if not any(isinstance(leaf, DynamicToolset) for leaf in leaves):  # which may bring any tool later
            declared = (name for leaf in leaves if isinstance(leaf, FunctionToolset) for name in leaf.tools)
            hidden = (name for name in declared if not any(each.endswith(f"_{name}") for each in listed))
            self.options.require_known(listed.union(hidden))

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        options = {"as_parsed": tool_args, **({"returns": "untrusted"} if _is_from_mcp(tool) else {})}
        is_harmless = self.options.is_harmless(name, ValidationError.from_exception_data("", []))
        due = self.checks.due(name, ctx.tool_call_id or "", tool_args)
        outer = passing.set(Passing(name, options, is_harmless or bool(self.options.of(name).get("idempotent")), due))
        try:
            async with due.objecting():
                result = await self.durable.call_tool(name, tool_args, ctx, _kept_durable(tool))
        except Refused as refused:
            self.tools.used.tool_calls += 1
            raise SkipToolExecution(ToolDenied(str(refused))) from None  # the hooks after a tool are not for a denial
        except Settled as settled:
            result = settled.result
        finally:
            passing.reset(outer)
        self.tools.used.tool_calls += 1
        return result


def _marked(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    return replace(tool, tool_def=replace(tool.tool_def, metadata={**(tool.tool_def.metadata or {}), _GATED: True}))


def is_gated(tool: ToolDefinition) -> bool:
    return _GATED in (tool.metadata or {})


def not_an_effect(name: str) -> InvalidInput:
    return InvalidInput(
        f"A capability adds the tool {name} by wrapping the toolset, where its calls cannot be effects.",
        "Add it with get_toolset(). If it needs no approval and can run twice, make it idempotent in tool_options.",
    )


def _is_from_mcp(tool: ToolsetTool[Any]) -> bool:
    leaves: list[AbstractToolset[Any]] = []
    tool.toolset.apply(leaves.append)
    mcp = sys.modules.get("pydantic_ai.mcp")  # which needs an extra
    return bool(mcp) and any(isinstance(leaf, mcp.MCPToolset) for leaf in leaves)  # type: ignore[union-attr]


def _kept_durable(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """`durable=False` would take a tool past its policy."""
    return replace(tool, tool_def=replace(tool.tool_def, durable=True)) if tool.tool_def.durable is False else tool


def _what_cut_off(retry: ModelRetry) -> Exception | None:
    """Pydantic AI also says "try again" after a tool's time-out and a lost MCP connection, which are doubts."""
    if _is_a_time_out(retry):
        return TimeoutError(retry.message)
    cause = retry.__cause__
    if isinstance(cause, ExceptionGroup):
        return cause.subgroup(lambda error: is_mcp_refusal(error) is False)
    return cause if isinstance(cause, Exception) and is_mcp_refusal(cause) is False else None


def _is_a_time_out(retry: ModelRetry) -> bool:
    """It has no type of its own, and neither its cause nor its wording is promised. So either one is enough."""
    *_, (frame, _line) = traceback.walk_tb(retry.__traceback__)
    is_the_frameworks = frame.f_globals.get("__name__", "").startswith("pydantic_ai.")
    return is_the_frameworks and (isinstance(retry.__context__, TimeoutError) or retry.message.startswith("Timed out"))
