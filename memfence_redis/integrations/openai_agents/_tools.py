"""A function tool whose calls are effects."""

import contextlib
import copy
import json
import typing
from functools import partial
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
    ToolInputGuardrailData,
    ToolInputGuardrailTripwireTriggered,
    ToolOriginType,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    ToolSearchTool,
    WebSearchTool,
)
from agents.function_schema import function_schema
from agents.tool import (
    get_function_tool_origin,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from jsonschema.validators import validator_for
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from memfence_redis import InvalidInput

from .._agents.checks import Checks
from .._agents.hooks import Declined
from .._agents.options import Options
from .._agents.turn import Refused, Settled, Turn, is_mcp_refusal
from ._hooks import guarding_once, memoised
from ._usage import USAGE, count, start_counting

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
    if tool.qualified_name != tool.name:
        defaults["was"] = [tool.name]
    defaults["also_harmless"] = Declined, *([ToolInputGuardrailTripwireTriggered] if tool.tool_input_guardrails else [])
    if tool.tool_output_guardrails:
        defaults["is_judged"] = True
    if tool.timeout_seconds is not None:
        defaults["timeout"] = tool.timeout_seconds

    judged: set[str] = set()

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        arguments, has_run, call = arguments_in(text), False, turn.name_of(context.tool_call_id)

        async def told(error: Exception) -> str:
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if message is None:
                raise error
            return message

        async def run() -> dict[str, Any]:
            nonlocal has_run
            has_run, used = True, start_counting(turn)
            if call not in judged and (objection := await _objection(tool, context)) is not None:
                return {"json": objection}
            await due.run()
            outcome = await outcome_of_a_run()
            return {**outcome, "usage": USAGE.dump_python(used, mode="json")} if used.requests else outcome

        async def outcome_of_a_run() -> dict[str, Any]:
            try:
                return _stored(await bare.on_invoke_tool(context, text), tool, inner)
            except Exception as error:
                if inner:
                    turn.end_if_stranded(error)
                if turn.has_ended or not (inner or _never_started(error, context)):
                    raise
                return {"json": await told(error)}

        decide = partial(_needs_approval, tool, text)
        asks = await (memoised(decide, turn, "needs_approval") if callable(tool.needs_approval) else decide)(context)
        name, checks = tool.qualified_name, Checks(turn)
        as_parsed = _as_parsed(tool, arguments) if callable(turn.options.of(name).get("policy")) else None
        for_its_policy = dict(arguments if as_parsed is None else as_parsed)
        if asks:
            checks.to_ask.add(call)
        for what, hook in turn.starts.pop((turn.position, context.tool_call_id), {}).items():
            await checks.make(hook, what, name, context.tool_call_id, for_its_policy)
        due = checks.due(name, context.tool_call_id, for_its_policy)
        try:
            async with due.objecting():
                stored = await turn.call(
                    name, context.tool_call_id, arguments, run, asks=asks, as_parsed=as_parsed, **defaults
                )
            await due.repeat()
        except Refused as refused:
            return _in_its_place(tool, "error", str(refused))
        except Settled as settled:
            return _in_its_place(tool, "result", settled.result)
        except Exception as error:
            if turn.has_ended or due.has_objected or isinstance(error, ToolInputGuardrailTripwireTriggered):
                raise
            return await told(error)
        if "usage" in stored:
            count(turn, used := USAGE.validate_python(stored["usage"]))
            if not has_run:
                context.usage.add(used)
        return _loaded(stored, tool, inner)

    guarded = set_function_tool_failure_error_function(copy.copy(tool), None)
    guarded.on_invoke_tool, guarded.needs_approval, guarded.timeout_seconds = invoke, False, None
    guarded.tool_input_guardrails = guarding_once(tool.tool_input_guardrails, turn, "tool input", judged)
    guarded.tool_output_guardrails = guarding_once(tool.tool_output_guardrails, turn, "tool output")
    if adapter := getattr(tool, "_output_type_adapter", None):
        guarded._output_type_adapter = typing.cast(Any, _Lenient(adapter))
    return guarded


class _Told(str):
    """What the model is told of a call that has no result of the tool's type."""


class _Lenient:
    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._adapter = adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_adapter"), name)

    def validate_json(self, text: str) -> Any:
        return text if isinstance(text, _Told) else self._adapter.validate_json(text)

    def dump_python(self, value: Any, **options: Any) -> Any:
        return json.loads(value) if isinstance(value, _Told) else self._adapter.dump_python(value, **options)


def _in_its_place(tool: FunctionTool, kind: str, value: Any) -> Any:
    return _Told(json.dumps({kind: value})) if tool.output_json_schema and not isinstance(value, dict) else value


def _as_parsed(tool: FunctionTool, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """None if the tool is no function of the SDK's, or will refuse them."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        return dict(function_schema(tool.__wrapped__).params_pydantic_model(**copy.deepcopy(arguments)))
    return None


def arguments_in(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(text or "{}", parse_constant=int), dict):  # NaN is no JSON, and no int
            return parsed
    return {"input": text}


async def _needs_approval(tool: FunctionTool, text: str, context: ToolContext[Any]) -> bool:
    """The SDK's own approvals end the run, so the effect asks in their place."""
    schema = tool.params_json_schema
    if callable(tool.needs_approval) and not validator_for(schema)(schema).is_valid(arguments_in(text)):
        return True  # an MCP server may make other values of them
    return (await evaluate_function_tool_approval(tool, context, text, context.tool_call_id)).outcome != "invoke"


async def _objection(tool: FunctionTool, context: ToolContext[Any]) -> str | None:
    """Its guardrails let the call pass in an earlier attempt, and an approval may have taken days."""
    for guardrail in tool.tool_input_guardrails or ():
        verdict = await guardrail.run(ToolInputGuardrailData(context, typing.cast(Agent[Any], context.agent)))
        if verdict.behavior["type"] == "raise_exception":
            raise ToolInputGuardrailTripwireTriggered(guardrail, verdict)
        if verdict.behavior["type"] == "reject_content":
            return verdict.behavior["message"]
    return None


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
            return {"model": json.loads(text)}
    parts = output if isinstance(output, list | tuple) else [output]
    if tool.output_json_schema or any(isinstance(part, _CONTENT) for part in parts):
        return {"json": to_jsonable_python(output, fallback=str)}
    return {"json": output if isinstance(output, str) else str(output)}


def _loaded(stored: dict[str, Any], tool: FunctionTool, inner: Agent[Any] | None) -> Any:
    if "json" in stored:
        return stored["json"]
    return _type_of(tool, inner).validate_json(stored.get("typed") or json.dumps(stored["model"]))  # 0.2 kept text
