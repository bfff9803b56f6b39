"""What a model is told of a function: its description and its parameters."""

import functools
import inspect
import json
from typing import Any, get_origin

from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from memfence_redis import InvalidInput, Tool
from memfence_redis._util.callables import hints_of, layers_of, local_types, signature_of

_RESERVED = ("runtime", "config", "run_manager", "self")


def description_of(declared: Tool[..., Any]) -> str:
    for layer in layers_of(declared.function):
        if (text := inspect.getdoc(layer)) and text != inspect.getdoc(functools.partial):
            return text
    raise InvalidInput(f"{declared.name} has no docstring.", "Add one: it tells the model what the tool does.")


def schema_of(declared: Tool[..., Any]) -> type[BaseModel]:
    """The function's parameters, without those that memfence or a partial fills in, and with LangGraph's runtime."""
    function = declared.function
    if (signature := signature_of(function)) is None:
        raise InvalidInput(f"{declared.name} has no signature.", "Call it from a function that has one.")
    partials = [layer for layer in layers_of(function) if isinstance(layer, functools.partial)]
    filled = {"effect_key", *(name for layer in partials for name in layer.keywords)}
    hints = hints_of(function, local_types(function))
    fields: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if name not in filled:
            if flaw := _flaw(parameter, hints):
                raise InvalidInput(f"{declared.name} cannot take the parameter {name!r}.", flaw)
            fields[name] = hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default
    # LangChain passes nothing at all, not even the runtime, to a tool whose schema is empty.
    fields["runtime"] = ToolRuntime, Field(exclude=True)
    return create_model(declared.name, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def _flaw(parameter: inspect.Parameter, hints: dict[str, Any]) -> str | None:
    """What to do about a parameter that no call could fill."""
    from_the_model = "An effect's arguments are stored as JSON. Get anything else from a closure or get_config()."
    hint = hints.get(parameter.name, Any)
    if parameter.annotation is not parameter.empty and parameter.name not in hints:
        return "Its annotation names something that is not imported when the program runs."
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
