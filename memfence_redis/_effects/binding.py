"""Checking a call's arguments against its function's signature and annotations."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from .._store.forms import adapter_for
from .._util.callables import hints_of, signature_of
from ..errors import InvalidInput


def bound_arguments(
    function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments by name, as their types validate them, and those types."""
    signature, hints = signature_of(function), hints_of(function)
    if signature is None:
        raise InvalidInput(f"{name} has no signature to bind.", "Pass a dict of its arguments to effect().")
    given_by_caller = [each for each in signature.parameters.values() if each.name != "effect_key"]
    try:
        bound = signature.replace(parameters=given_by_caller).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise InvalidInput(f"{name}: {error}.", f"It takes {signature}.") from None
    arguments: dict[str, Any] = {}
    for parameter, value in bound.items():
        if signature.parameters[parameter].kind is signature.parameters[parameter].VAR_KEYWORD:
            arguments |= value
            hints.pop(parameter, None)
            continue
        try:
            valid = adapter_for(hints.get(parameter, Any)).validate_python(value)
            arguments[parameter] = value if (type(value), type(valid)) == (int, float) else valid
        except ValidationError as error:
            flaw = error.errors()[0]
            where = ".".join(map(str, (parameter, *flaw["loc"])))
            raise InvalidInput(f"{name}: {where}: {flaw['msg']}.", f"It takes {signature}.") from None
    if "return" in hints:
        adapter_for(hints["return"])  # fails now, rather than after the tool has run
    return arguments, hints
