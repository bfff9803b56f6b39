"""Looking at a user's function, through whatever wraps it."""

import contextlib
import functools
import inspect
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import InvalidInput

_MOST_LAYERS = 50
_GENERATOR_TIP = "Its body would never run. Do the work in the function itself, and return a value."
_LAZY_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # where an annotation may name what only a type checker imports
    import annotationlib

    _LAZY_ANNOTATIONS["annotation_format"] = annotationlib.Format.FORWARDREF

# Each bind() needs its function's signature, which is slow to read.
_signatures: weakref.WeakKeyDictionary[Any, inspect.Signature] = weakref.WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        if not inspect.isfunction(function):
            return inspect.signature(function, **_LAZY_ANNOTATIONS)
        if function not in _signatures:
            _signatures[function] = inspect.signature(function, **_LAZY_ANNOTATIONS)
        return _signatures[function]
    except ValueError:  # some built-ins have none
        return None


def hints_of(function: Callable[..., Any], local_names: dict[str, Any] | None = None) -> dict[str, Any]:
    """Its annotations as types, by parameter and as "return". One that names what is not imported is left out."""
    if (signature := signature_of(function)) is None:
        return {}
    names = getattr(_core_of(function), "__globals__", {}), dict(local_names or {})
    written = {name: each.annotation for name, each in signature.parameters.items()}
    hints: dict[str, Any] = {}
    for name, annotation in (written | {"return": signature.return_annotation}).items():
        if annotation is not signature.empty:
            with contextlib.suppress(NameError, AttributeError, SyntaxError, TypeError):
                holder = types.SimpleNamespace(__annotations__={name: annotation})
                hints |= typing.get_type_hints(holder, *names, include_extras=True)
    return hints


def local_types(function: Callable[..., Any]) -> dict[str, Any]:
    """The types in the running functions that enclose its definition, which annotations kept as text cannot reach."""
    core, frame = _core_of(function), inspect.currentframe()
    module, path = getattr(core, "__globals__", None), getattr(core, "__qualname__", "")
    found: dict[str, Any] = {}
    while frame := frame and frame.f_back:
        if frame.f_globals is module and path.startswith(f"{frame.f_code.co_qualname}."):
            found = {name: value for name, value in frame.f_locals.items() if _is_for_annotations(value)} | found
    return found


def _is_for_annotations(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, type | types.ModuleType) or kind.__module__ in ("types", "typing", "typing_extensions")


def _core_of(function: Any) -> Any:
    *_, core = layers_of(function)
    return core if inspect.isroutine(core) else type(core).__call__


def layers_of(function: Any) -> Iterator[Any]:
    """The function, then what it wraps, and so on: through partials, methods and `functools.wraps`."""
    for _ in range(_MOST_LAYERS):
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif (function := getattr(function, "__dict__", {}).get("__wrapped__")) is None:
            return


def _is(kind: Callable[[Any], bool], function: Any) -> bool:
    """Whether calling it calls a function of that kind. A decorator in between may change the kind."""
    while isinstance(function, functools.partial):
        function = function.func
    return kind(function) or (not inspect.isroutine(function) and kind(type(function).__call__))


def is_async(function: Any) -> bool:
    return _is(inspect.iscoroutinefunction, function)


def refuse_generator(function: Any, what: str) -> None:
    if _is(inspect.isgeneratorfunction, function) or _is(inspect.isasyncgenfunction, function):
        raise InvalidInput(f"{what} is a generator function.", _GENERATOR_TIP)


def unrun_generator(result: Any, what: str) -> InvalidInput | None:
    """The error for a generator function that a decorator hid. A generator expression is just a bad result."""
    if (inspect.isgenerator(result) or inspect.isasyncgen(result)) and result.__name__ != "<genexpr>":
        return InvalidInput(f"{what} returned a generator.", _GENERATOR_TIP)
    return None
