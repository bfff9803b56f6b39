"""A function tool whose calls are effects."""

import contextlib
import copy
import inspect
import json
import typing
from typing import Any

from agents import (
    Agent,
    CodeInterpreterTool,
    FileSearchTool,
    FunctionTool,
    HostedMCPTool,
    ImageGenerationTool,
    ModelBehaviorError,
    ProgrammaticToolCallingTool,
    ShellTool,
    Tool,
    ToolOriginType,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    ToolSearchTool,
    WebSearchTool,
)
from agents.tool import (
    get_function_tool_origin,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from jsonschema.validators import validator_for
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from memfence_redis import InvalidInput

from .._agents.options import Options
from .._agents.turn import Refused, Settled, Turn, is_mcp_refusal

_HOSTED = (
    CodeInterpreterTool,
    FileSearchTool,
    HostedMCPTool,
    ImageGenerationTool,
    ProgrammaticToolCallingTool,
    ToolSearchTool,
    WebSearchTool,
)
_CONTENT = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)
# An agent does nothing but through its own memos and effects, so it can always be started again.
_OF_AN_AGENT = {"idempotent": True, "harmless": Exception, "timeout": None}


def require_hosted(tool: Tool, options: Options) -> None:
    if not isinstance(tool, _HOSTED) and not (isinstance(tool, ShellTool) and tool.executor is None):
        raise InvalidInput(
            f"{tool.name} is a {type(tool).__name__}, whose calls a replay would make again.",
            "Offer it as a function tool.",
        )
    if isinstance(tool, HostedMCPTool) and not (
        tool.on_approval_request or tool.tool_config.get("require_approval") == "never"
    ):
        raise InvalidInput(
            "A hosted MCP tool wants approvals, and the run would end at the first.",
            "Put the server in mcp_servers=, where its calls are effects.",
        )
    options.require_unguarded(tool.name)


def as_effect(tool: FunctionTool, turn: Turn, inner: Agent[Any] | None) -> FunctionTool:
    """`inner` is the agent that the tool runs, if it is one."""
    # The SDK turns a tool's exception into text. The effect must be below that, or a failure would be stored as done.
    bare = set_function_tool_failure_error_function(copy.copy(tool), None)
    defaults: dict[str, Any] = dict(_OF_AN_AGENT) if inner else {}
    if (origin := get_function_tool_origin(tool)) and origin.type == ToolOriginType.MCP:
        defaults["returns"] = "untrusted"
    if tool.timeout_seconds is not None:
        defaults["timeout"] = tool.timeout_seconds

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        async def told(error: Exception) -> str:
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if message is None:
                raise error
            return message

        async def run() -> dict[str, Any]:
            try:
                return _stored(await bare.on_invoke_tool(context, text), tool, inner)
            except Exception as error:
                if inner:
                    turn.end_if_stranded(error)
                if turn.has_ended or not (inner or _never_started(error, context)):
                    raise
                return {"json": await told(error)}

        arguments = _arguments(text)
        asks = await _needs_approval(tool, context, arguments)
        try:
            stored = await turn.call(tool.name, context.tool_call_id, arguments, run, asks=asks, **defaults)
        except Refused as refused:
            return str(refused)
        except Settled as settled:
            return settled.result
        except Exception as error:
            if turn.has_ended:
                raise
            return await told(error)
        return stored["json"] if "json" in stored else _type_of(tool, inner).validate_json(stored["typed"])

    guarded = set_function_tool_failure_error_function(copy.copy(tool), None)
    guarded.on_invoke_tool, guarded.needs_approval, guarded.timeout_seconds = invoke, False, None
    return guarded


def _arguments(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(text or "{}", parse_constant=int), dict):  # NaN is no JSON, and no int
            return parsed
    return {"input": text}


async def _needs_approval(tool: FunctionTool, context: ToolContext[Any], arguments: dict[str, Any]) -> bool:
    """The SDK's own approvals end the run, so the effect asks in their place."""
    if not callable(tool.needs_approval):
        return tool.needs_approval
    schema = tool.params_json_schema
    if not validator_for(schema)(schema).is_valid(arguments):  # it would judge other values than the tool gets
        return True
    needed: Any = tool.needs_approval(context, arguments, context.tool_call_id)
    return bool(await needed if inspect.isawaitable(needed) else needed)


def _never_started(error: Exception, context: ToolContext[Any]) -> bool:
    """Whether it is the SDK's or an MCP server's refusal of the arguments."""
    if isinstance(error, ModelBehaviorError):
        return error.message.startswith(f"Invalid JSON input for tool {context.tool_name}")
    return bool(is_mcp_refusal(error))


def _type_of(tool: FunctionTool, inner: Agent[Any] | None) -> TypeAdapter[Any]:
    declared: Any = inner.output_type if inner else typing.get_type_hints(tool.__wrapped__)["return"]
    return TypeAdapter(declared)


def _stored(output: Any, tool: FunctionTool, inner: Agent[Any] | None) -> dict[str, Any]:
    """In a form that reads back as the same: JSON, the tool's declared type, or else what the model is shown of it."""
    with contextlib.suppress(TypeError, ValueError):
        if repr(json.loads(json.dumps(output))) == repr(output):
            return {"json": output}
    with contextlib.suppress(Exception):
        declared = _type_of(tool, inner)
        if repr(declared.validate_json(text := declared.dump_json(output, warnings=False))) == repr(output):
            return {"typed": text.decode()}
    parts = output if isinstance(output, list | tuple) else [output]
    if tool.output_json_schema or any(isinstance(part, _CONTENT) for part in parts):
        return {"json": to_jsonable_python(output, fallback=str)}
    return {"json": output if isinstance(output, str) else str(output)}
