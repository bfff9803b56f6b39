"""Which role a handler stands for, and the types that its annotations declare."""

import functools
import inspect
import re
import weakref
from collections.abc import Callable
from typing import Annotated, Any, Generic, NamedTuple, get_args, get_origin

from .._store.forms import adapter_for
from .._store.store import Store
from .._util import checks
from .._util.callables import hints_of, layers_of, local_types, signature_of
from .._util.hints import In_co
from ..errors import InvalidInput

_TYPED_STEP = re.compile(r"(\b|Sync)Step\[")


class HasInput(Generic[In_co]):
    """The base of `Step` and `SyncStep`, by which their annotations are known."""

    input: In_co


class Types(NamedTuple):
    """Each is None where values stay JSON."""

    input: Any = None
    result: Any = None
    result_flaw: InvalidInput | None = None  # why its return annotation is of no use


UNTYPED = Types()


class Declaration:
    """What is known of one registered handler. It does not keep the handler alive."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.roles: set[str] = set()
        self._local_types = local_types(handler)
        self._types: Types | None = None

    def types(self, handler: Callable[..., Any]) -> Types:
        """Read on first use, since an annotation may name a class that is defined below the handler."""
        if self._types is None:
            hints = hints_of(handler, self._local_types)
            self._types = Types(_input_type(handler, hints), *_result_type(handler, hints))
        return self._types


_declarations: dict[tuple[int, int], Declaration] = {}
_kept: list[object] = []


def _identity(handler: Any) -> tuple[int, int]:
    """A callable object need not be hashable, and a bound method is a new object each time it is named."""
    return (id(handler.__self__), id(handler.__func__)) if inspect.ismethod(handler) else (id(handler), 0)


def declare(handler: Callable[..., Any], role: str) -> Declaration:
    if (identity := _identity(handler)) not in _declarations:
        _declarations[identity] = Declaration(handler)
        owner = handler.__self__ if inspect.ismethod(handler) else handler
        try:
            weakref.finalize(owner, _declarations.pop, identity, None)
        except TypeError:  # nothing would say when its id is free for another object
            _kept.append(owner)
    _declarations[identity].roles.add(role)
    return _declarations[identity]


def resolve(store: Store, role: Any, what: str = "role") -> tuple[str, Types]:
    """The name of a role that was given by name or by handler. Only a handler brings types."""
    if not callable(role):
        return store.role(role, what), UNTYPED
    for layer in layers_of(role):  # a decorator may stand above @app.role
        if declared := _declarations.get(_identity(layer)):
            if len(declared.roles) > 1:
                roles = ", ".join(sorted(declared.roles))
                raise InvalidInput(f"{_name(role)} handles several roles: {roles}.", "Pass the role's name.")
            return store.role(min(declared.roles), what), declared.types(layer)
        if isinstance(layer, functools.partial):
            break  # its arguments would not reach the worker
    raise InvalidInput(f"{_name(role)} is no role's handler.", "Register it with @app.role, or pass the role's name.")


def _name(handler: Any) -> str:
    return getattr(handler, "__name__", None) or checks.brief.repr(handler)


def _input_type(handler: Callable[..., Any], hints: dict[str, Any]) -> Any:
    signature = signature_of(handler)
    for name, parameter in signature.parameters.items() if signature else ():  # a decorator may supply the others
        if name not in hints and _TYPED_STEP.search(str(written := parameter.annotation)):
            raise _unresolved(handler, written)
        hint = getattr(hints.get(name), "__value__", hints.get(name))  # what a `type` statement names
        hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
        if isinstance(origin := get_origin(hint), type) and issubclass(origin, HasInput):
            return _validated_as(get_args(hint)[0])
    return None


def _result_type(handler: Callable[..., Any], hints: dict[str, Any]) -> tuple[Any, InvalidInput | None]:
    """A flaw is not raised here: it matters only to a caller that asks for a result of that type."""
    signature = signature_of(handler)
    if "return" not in hints and signature and (written := signature.return_annotation) is not signature.empty:
        return None, _unresolved(handler, written)
    try:
        # A handler that returns nothing leaves the run's result to a later step.
        return None if hints.get("return") is type(None) else _validated_as(hints.get("return", Any)), None
    except InvalidInput as error:
        tip = "Change its return annotation, or submit it by its role's name to get JSON."
        return None, InvalidInput(f"The result of {_name(handler)} cannot be read: {error.args[0]}", tip)


def _unresolved(handler: Callable[..., Any], annotation: Any) -> InvalidInput:
    return InvalidInput(
        f"The annotation {getattr(annotation, '__forward_arg__', annotation)} of {_name(handler)} cannot be resolved.",
        "Define or import its names at the top of the handler's module, outside `if TYPE_CHECKING`.",
    )


def _validated_as(hint: Any) -> Any:
    if hint is Any:
        return None
    adapter_for(hint)
    return hint
