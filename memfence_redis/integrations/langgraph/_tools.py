"""A function as a LangGraph tool whose calls are memfence effects."""

import inspect
import json
from collections.abc import Callable
from hashlib import sha256
from typing import Any, get_type_hints

from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, create_model

from memfence_redis import AsyncMemFence, InvalidInput, MemFence, Tool


def effect_tool(
    fence: MemFence | AsyncMemFence,
    function: Callable[..., Any],
    *,
    key: Callable[..., str] | None = None,
    lease: float = 30,
    keep: float | None = None,
) -> BaseTool:
    """A tool for a ToolNode that runs `function` once for each tool call, however often the node is run again.

    function: plain, async, or declared with memfence's @tool. Its docstring and parameters are what the model sees.
    key: from the arguments to a business key, for an action that happens once whichever call or thread asks for it.
    lease, keep: as for fence.effect().
    """
    declared = function if isinstance(function, Tool) else Tool(function)
    blocking, aio = MemFence.sharing(fence), AsyncMemFence.sharing(fence)

    def effect(client: Any, runtime: ToolRuntime[Any, Any], arguments: dict[str, Any]) -> Any:
        name = key(**arguments) if key else _call_key(runtime)
        return client.effect(declared, arguments, key=name, lease=lease, keep=keep)

    def call(runtime: ToolRuntime[Any, Any], **arguments: Any) -> Any:
        return effect(blocking, runtime, arguments)

    async def acall(runtime: ToolRuntime[Any, Any], **arguments: Any) -> Any:
        return await effect(aio, runtime, arguments)

    description = inspect.getdoc(declared.function)
    if not description:
        raise InvalidInput(f"{declared.name} has no docstring.", "Add one: it tells the model what the tool does.")
    return StructuredTool.from_function(
        call, acall, name=declared.name, description=description, args_schema=_schema(declared)
    )


def _schema(declared: Tool[..., Any]) -> type[BaseModel]:
    """The function's parameters, without the one that memfence fills in and with the one that LangGraph does."""
    own, hints = inspect.signature(declared.function).parameters, get_type_hints(declared.function, include_extras=True)
    if "runtime" in own:
        raise InvalidInput(f"{declared.name} has a parameter named 'runtime'.", "Rename it: LangGraph reserves it.")
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in own.items()
        if name != "effect_key"
    }
    # LangChain passes nothing at all, not even the runtime, to a tool whose schema is empty.
    fields["runtime"] = ToolRuntime, Field(exclude=True)
    return create_model(declared.name, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def _call_key(runtime: ToolRuntime[Any, Any]) -> str:
    """Some models reuse call ids, so the key also names the message that asked, or else the graph's task."""
    names, state = runtime.config.get("configurable", {}), runtime.state
    messages = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", state)
    asking = (
        message.id
        for message in (reversed(messages) if isinstance(messages, list) else ())
        if any(call["id"] == runtime.tool_call_id for call in getattr(message, "tool_calls", ()))
    )
    parts = str(names.get("thread_id")), next(asking, None) or names.get("checkpoint_ns"), runtime.tool_call_id
    return f"langgraph:{sha256(json.dumps(parts).encode()).hexdigest()}"
