"""Keeping an exception that a handler caught, so that a replay can raise it again.

Its data is kept: its arguments, its attributes, its cause, and the status, headers and text of an HTTP response. Any
other object is not, since it may hold a connection or a secret. No module is imported and no exception's constructor
is called because of stored text.
"""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import types
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticCustomError

from .._store import forms
from .._store.records import KeptError
from .._util.outcomes import outcome_of, text_of
from .claim import Blocked

_DEEPEST, _LONGEST = 8, 100_000
_PLAIN = (str, int, float, bool, type(None))
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_TYPED = (BaseModel, enum.Enum, datetime.date, datetime.timedelta, decimal.Decimal, uuid.UUID, pathlib.PurePath)
_OF_A_RESPONSE = ("status_code", "reason", "reason_phrase", "ok", "is_error", "is_success", "text")


def pack(error: BaseException, depth: int = _DEEPEST) -> KeptError:
    kind = type(error)
    parts = {"args": error.args, "__cause__": error.__cause__, **_slots(error), **vars(error)}
    if isinstance(error, ValidationError):
        parts = {"title": error.title, "errors": error.errors(include_url=False)}
    return {
        "module": kind.__module__,
        "name": kind.__qualname__,
        "message": text_of(error)[:_LONGEST],
        "parts": {name: _pack_part(value, depth - 1) for name, value in parts.items() if type(name) is str},
    }


def _slots(error: BaseException) -> dict[str, Any]:
    """What it holds outside its __dict__, such as errno."""
    members = (item for kind in type(error).__mro__[:-2] for item in vars(kind).items())
    names = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    return {name: value for name in names if (value := outcome_of(getattr, error, name).value) is not None}


def _pack_part(value: Any, depth: int) -> Any:
    packed, failure = outcome_of(_packed, value, depth)
    return packed if failure is None and len(json.dumps(packed)) <= _LONGEST else {"lost": type(value).__name__}


def _packed(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if depth <= 0:
        return {"lost": kind.__name__}
    if isinstance(value, BaseException):
        return {"error": pack(value, depth)}
    if kind is bytes:
        return {"bytes": value.decode("latin-1")}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: [_packed(item, depth - 1) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_packed(key, depth - 1), _packed(item, depth - 1)] for key, item in value.items()]}
    if isinstance(value, _TYPED) or dataclasses.is_dataclass(value):
        return {"typed": [kind.__module__, kind.__qualname__, forms.form_of(value, ("",), kind)]}
    if isinstance(getattr(value, "status_code", None), int):
        found = {name: outcome_of(getattr, value, name).value for name in _OF_A_RESPONSE}
        headers = {name: text for name, text in getattr(value, "headers", {}).items() if name.lower() != "set-cookie"}
        return {"response": {name: part for name, part in found.items() if part is not None} | {"headers": headers}}
    return {"lost": kind.__name__}


def rebuild(kept: KeptError, expected: Iterable[type[Exception]] = ()) -> Any:
    """Of the same class, if that is still loaded. `expected` says which is meant where several have its name."""
    kind = _loaded(kept["module"], kept["name"], expected) or _loaded(kept["module"], kept["name"], [BaseException])
    kind = kind or _loaded(None, kept["name"], expected) or RuntimeError  # a deploy may have moved it
    parts = {name: _unpacked(value) for name, value in kept["parts"].items()}
    if kind is ValidationError and isinstance(parts.get("errors"), list):
        return ValidationError.from_exception_data(parts["title"], [_line_error(line) for line in parts["errors"]])
    parts.setdefault("args", (kept["message"],))
    for base in kind.__mro__:  # a compiled class may refuse to be made without its constructor
        error = outcome_of(_made, base, parts).value
        if error is not None and text_of(error) != kept["message"]:
            speaking = outcome_of(type, base.__name__, (base,), {"__str__": lambda _: kept["message"]}).value
            error = outcome_of(_made, speaking, parts).value
        if error is not None:
            return error
    return RuntimeError(kept["message"])


def _made(kind: type[BaseException], parts: dict[str, Any]) -> BaseException:
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))
    is_group = issubclass(kind, BaseExceptionGroup)
    error = builtin.__new__(kind, parts["message"], parts["exceptions"]) if is_group else builtin.__new__(kind)
    for name, value in parts.items():
        try:
            object.__setattr__(error, name, value)
        except (AttributeError, TypeError):
            vars(error)[name] = value
    return error


def _line_error(line: dict[str, Any]) -> Any:
    """One of pydantic's own types words its message itself."""
    with contextlib.suppress(KeyError, TypeError):
        if ValidationError.from_exception_data("", [line]).errors()[0]["msg"] == line["msg"]:  # type: ignore[list-item]
            return line
    return {**line, "type": PydanticCustomError(line["type"], line["msg"], line.get("ctx"))}


def _unpacked(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    ((tag, content),) = packed.items()
    if tag == "error":
        return rebuild(content)
    if tag == "bytes":
        return content.encode("latin-1")
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](map(_unpacked, content))
    if tag == "dict":
        return {_unpacked(key): _unpacked(item) for key, item in content}
    if tag == "typed":
        return _typed(*content)
    return _Response(content) if tag == "response" else _NotKept(content)


def _typed(module: str, name: str, form: Any) -> Any:
    kind = _loaded(module, name, [object])
    if not (kind and (issubclass(kind, _TYPED) or dataclasses.is_dataclass(kind))):
        return _NotKept(name)
    value, error = outcome_of(lambda: forms.adapter_for(kind).validate_json(json.dumps(form)))
    return value if error is None else _NotKept(name)


def _loaded(module: str | None, name: str, bases: Iterable[type]) -> Any:
    """The class of that name among these and their subclasses. Of several, the one that was defined last."""
    found, pending, seen = None, list(bases), set[int]()
    for kind in pending:
        if id(kind) not in seen and kind.__qualname__ == name and module in (None, kind.__module__):
            if kind in bases:
                return kind
            found = kind
        pending += type.__subclasses__(kind) if id(kind) not in seen else ()
        seen.add(id(kind))
    return found


class _NotKept:
    """Stands for an object that was not kept. A replay that uses it cannot go on as the first attempt did."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def _block(self, *_: object) -> NoReturn:
        raise Blocked(
            f"The handler uses the {self._kind} of an exception that it caught in an earlier attempt, and that was "
            "not kept. Have the tool put what is needed in the exception's own attributes. `memfence retry --fresh` "
            "forgets the exception, and tries its call again."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._block()

    __getitem__ = __iter__ = __call__ = __str__ = _block

    def __repr__(self) -> str:
        return f"<{self._kind}>"


class _Headers(dict[str, str]):
    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__({name.lower(): text for name, text in headers.items()})

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)


class _Response(_NotKept):
    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__("response")
        vars(self).update(parts, headers=_Headers(parts["headers"]))

    def json(self) -> Any:
        return json.loads(self.text)

    def __bool__(self) -> bool:
        return bool(vars(self).get("ok", True))  # as in requests
