"""A function as a LangGraph tool whose calls are memfence effects."""

import copy
import inspect
import json
from collections.abc import Callable
from hashlib import sha256
from typing import Any, get_origin, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic_core import to_jsonable_python

from memfence_redis import AsyncMemFence, InvalidInput, MemFence, Tool

_RESERVED = ("runtime", "config", "run_manager", "self")


def effect_tool(
    fence: MemFence | AsyncMemFence,
    function: Callable[..., Any],
    *,
    key: Callable[..., str] | None = None,
    lease: float = 30,
    keep: float | None = None,
    agent_id: str | None = None,
) -> BaseTool:
    """A tool for a ToolNode that runs `function` once for each tool call, however often the node is run again.

    function: plain, async, or declared with memfence's @tool. Its docstring and parameters are what the model sees.
    key: from the arguments to a business key, for an action that happens once whichever call or thread asks for it.
    lease, keep, agent_id: as for fence.effect(). A tool declared with roles= needs one of them as agent_id.
    """
    declared = function if isinstance(function, Tool) else Tool(function)
    if declared.roles is not None and agent_id not in declared.roles:
        raise InvalidInput(
            f"{declared.name} may be called only by: {', '.join(declared.roles)}.", "Pass one of them as agent_id=."
        )
    blocking, aio = MemFence.sharing(fence), AsyncMemFence.sharing(fence)

    def effect(client: Any, runtime: ToolRuntime[Any, Any], arguments: dict[str, Any]) -> Any:
        name = key(**arguments) if key else _call_key(runtime)
        tool, stored = _given(declared, arguments), to_jsonable_python(arguments)
        return client.effect(tool, stored, key=name, lease=lease, keep=keep, agent_id=agent_id)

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


def _given(declared: Tool[..., Any], parsed: dict[str, Any]) -> Tool[..., Any]:
    """The effect's record holds JSON, while the user's functions get the values as parsed: a date as a date."""
    tool, policy, reconcile = copy.copy(declared), declared.policy, declared.reconcile
    tool.function = lambda **stored: declared.function(**stored | parsed)
    if callable(policy):
        tool.policy = lambda **_: policy(**parsed)
    if reconcile:
        tool.reconcile = lambda effect_key, _: reconcile(effect_key, parsed)
    return tool


def _flaw(parameter: inspect.Parameter, hint: Any) -> str | None:
    """What to do about a parameter that no call could fill."""
    from_the_model = "An effect's arguments are stored as JSON. Get anything else from a closure or get_config()."
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return "A model passes each argument by its own name: use no *args, **kwargs or positional-only parameters."
    if hint is RunnableConfig or (get_origin(hint) or hint) is ToolRuntime:
        return from_the_model
    if parameter.name in _RESERVED or parameter.name.startswith("_"):
        return f"Rename it: LangChain reserves {', '.join(_RESERVED)}, and names that start with an underscore."
    try:
        schema = json.dumps(TypeAdapter(hint).json_schema())
    except PydanticUserError:
        return from_the_model
    return (
        "Use a list: a set's order can differ when the call is repeated." if '"uniqueItems": true' in schema else None
    )


def _schema(declared: Tool[..., Any]) -> type[BaseModel]:
    """The function's parameters, without the one that memfence fills in and with the one that LangGraph does."""
    own, hints = inspect.signature(declared.function).parameters, get_type_hints(declared.function, include_extras=True)
    for name, parameter in own.items():
        if flaw := _flaw(parameter, hints.get(name, Any)):
            raise InvalidInput(f"{declared.name} cannot take the parameter {name!r}.", flaw)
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
