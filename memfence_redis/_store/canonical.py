"""A JSON value's stored bytes: compact UTF-8, keys in their own order, one spelling for each float."""

import json
from copy import deepcopy
from decimal import Decimal
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError

from ..errors import InvalidInput
from ..models import Limits
from .forms import adapter_for, equal, finite, form_of, spell

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19
NO_LIMITS = Limits.model_construct(payload=2**40, nesting=250)
_ATOMS = {str, int, float, bool, type(None)}
_REMEDIES = {
    "tuple": "Pass a list.",
    "set": "Pass a sorted list.",
    "frozenset": "Pass a sorted list.",
    "bytes": "Decode it, or encode it as base64 text.",
    "datetime": "Pass its isoformat().",
    "date": "Pass its isoformat().",
    "coroutine": "Await it first.",
}


def encode(value: Any, limits: Limits, what: str = "payload", hint: Any = None) -> tuple[bytes, Any]:
    """The value's bytes, and the value as a reader will get it.

    With `hint`, the type that it will be read as, it may be anything that pydantic can validate as that type.
    """
    try:
        data = orjson.dumps(value, option=_OPTIONS)
        copy = orjson.loads(data)
        # orjson quietly turns NaN, tuples and UUIDs into something else; the round trip shows it.
        plain = copy == value
    except (TypeError, ValueError):
        plain = False
    if not plain and hint is not None:
        value = form_of(value, (what,), hint)
    if not plain or _brackets_in(data) > limits.nesting:
        data = orjson.dumps(_checked(value, (what,), limits.nesting), option=_OPTIONS)
        copy = decode(data)
    if len(data) > limits.payload:
        raise InvalidInput(
            f"The {what} is {len(data):,} bytes, over the limit of {limits.payload:,}.",
            "Store it elsewhere and pass a reference, or raise Limits(payload=).",
        )
    return data, copy


def in_order(value: Any) -> bytes:
    """A JSON value's bytes with its keys sorted by code point, for comparing it with another."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # it has an integer past 64 bits
        return orjson.dumps(_checked(value, ("value",), NO_LIMITS.nesting), option=orjson.OPT_SORT_KEYS)


def brief(data: bytes, size: int) -> str:
    """The start of a value, for a person. Its shortest members come first, so that a document hides no amount."""
    if len(data) <= size:
        return data.decode()
    if data.startswith(b"{"):
        members = [encode(dict([pair]), NO_LIMITS)[0][1:-1] for pair in decode(data).items()]
        members.sort(key=len)
        data = b"{" + b",".join(members)
    return data[: size + 1].decode(errors="ignore") + "..."


def _brackets_in(data: bytes) -> int:
    """A bound on its depth. replace() skips from one to the next, and is several times quicker than count()."""
    return len(data) - len(data.replace(b"[", b"").replace(b"{", b""))


def decode(data: bytes) -> Any:
    # orjson reads integers past 64 bits as floats, and int() refuses very long digit strings.
    # Such a run has three digits in a row among every sixth byte, which are much quicker to look through.
    if b"000" in data[::6].translate(_DIGITS_AS_ZERO) and _LONG_NUMBER in data.translate(_DIGITS_AS_ZERO):
        return json.loads(data, parse_int=lambda digits: int(Decimal(digits)))
    return orjson.loads(data)


def _checked(value: Any, path: tuple[Any, ...], depth: int) -> Any:
    """The value in types that orjson writes faithfully."""
    if value is None or value is True or value is False:
        return value
    if isinstance(value, str):
        return _text(value, path)
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else orjson.Fragment(format(Decimal(value), "f"))
    if isinstance(value, float):
        return finite(value, path)
    if isinstance(value, BaseModel):
        return _checked(form_of(value, path), path, depth)
    if not isinstance(value, dict | list):
        kind = type(value).__name__
        remedy = _REMEDIES.get(kind, "Convert it to text, a number, a list, a dict or a pydantic model.")
        raise InvalidInput(f"{spell(path)} is a {kind}, which JSON cannot hold.", remedy)
    if depth == 0:
        raise InvalidInput(
            f"{spell(path[:4])}... is nested more than {len(path) - 1} deep, or contains itself.",
            "Flatten it, or raise Limits(nesting=).",
        )
    if isinstance(value, list):
        return [_checked(item, (*path, index), depth - 1) for index, item in enumerate(value)]
    for key in value:
        if not isinstance(key, str):
            raise InvalidInput(f"{spell(path)} has the key {key!r}, which is not text.", "Use str(key).")
    return {_text(key, path): _checked(item, (*path, key), depth - 1) for key, item in value.items()}


def _text(value: str, path: tuple[Any, ...]) -> str:
    try:
        return value.encode().decode()
    except UnicodeEncodeError as error:
        raise InvalidInput(
            f"{spell(path)} holds the lone surrogate {value[error.start]!r}, which UTF-8 cannot encode.",
            "Decode its source with errors='replace'.",
        ) from None


def read_as(value: Any, hint: Any, what: str, tip: str) -> Any:
    """A JSON value as that type. `what` names it in the error."""
    try:
        return adapter_for(hint).validate_json(encode(value, NO_LIMITS)[0])
    except ValidationError as error:
        name = hint.__name__ if isinstance(hint, type) else hint
        raise InvalidInput(f"{what} is not a {name}: {first_flaw(error)}.", tip) from None


def settled(data: bytes, validated: Any, limits: Limits, what: str, hint: Any) -> bytes:
    """Bytes that always read as `validated`, which `data` gave once. A default, such as a random id, may differ."""
    return data if reads_as(data, validated, hint) else encode(validated, limits, what, hint)[0]


def reads_as(data: bytes, validated: Any, hint: Any) -> bool:
    return equal(validated, adapter_for(hint).validate_json(data))


def first_flaw(error: ValidationError) -> str:
    flaw = error.errors()[0]
    return f"{'.'.join(map(str, flaw['loc'])) or 'the value'}: {flaw['msg']}"


def own_copy(value: Any) -> Any:
    """A copy of a value that encode() has accepted, with its own types and its own order of keys."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return value if kind in _ATOMS else deepcopy(value)
    copy = value.copy()
    for place, item in value.items() if kind is dict else enumerate(value):
        if type(item) not in _ATOMS:
            copy[place] = own_copy(item)
    return copy
