"""What a tool call must find again when its node runs a second time.

A note is an effect that does nothing but return a value, so the first value offered under its key stands.
"""

import copy
import dataclasses
import json
from hashlib import sha256
from operator import methodcaller
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from memfence_redis import AsyncMemFence, Denied, InvalidInput, MemFence, Tool
from memfence_redis._redis.requests import Op
from memfence_redis._store.vault import Vault

from ._drive import Rule

_PREFIX = "langgraph:"
_NOTE: Tool[..., Any] = Tool(dict, name="langgraph_note", idempotent=True)


def key_of(*parts: Any) -> str:
    return _PREFIX + sha256(json.dumps(parts).encode()).hexdigest()


def _key_of_values(*parts: Any) -> Rule[str]:
    """A key is not encrypted, so it must not let anyone try guesses at a user's values."""
    vault = yield _vault_of
    return _PREFIX + str(vault.keyed(key_of(*parts).removeprefix(_PREFIX)))


def _vault_of(fence: MemFence | AsyncMemFence) -> Any:
    def opened() -> Op[Vault]:
        yield from fence._store.open(create=True)  # only the store knows whether it is encrypted
        return fence._store.vault

    return (fence._engine.aio if isinstance(fence, AsyncMemFence) else fence._engine.blocking).run(opened())


def note(key: str, value: Any, keep: float | None) -> Rule[Any]:
    """The note under this key, which is `value` unless there was one."""
    offer = copy.copy(_NOTE)
    offer.function = lambda **_: value
    return (yield methodcaller("effect", offer, key=key, keep=keep))


def look_up(key: str) -> Rule[Any]:
    """The note under this key, or None."""
    reader = copy.copy(_NOTE)
    reader.policy = "never"  # what is done is replayed, whatever the policy says
    try:
        return (yield methodcaller("effect", reader, key=key))
    except Denied:
        return None


def as_first_parsed(
    key: str, given: dict[str, Any], parsed: dict[str, Any], keep: float | None
) -> Rule[dict[str, Any]]:
    """A default_factory or a validator can make something new each time the model's arguments are parsed."""
    form = _form(parsed)
    first = yield from note((yield from _key_of_values(key, json.dumps(_form(given), sort_keys=True))), form, keep)
    try:
        restored: dict[str, Any] = _restored(parsed, first)
        if _form(restored) == first:
            return restored
    except (ValidationError, PydanticUserError, KeyError, TypeError):
        pass
    raise InvalidInput(
        "This call's arguments come out differently than they did the first time, and cannot be put back.",
        "Make such values inside the tool. If its parameters have changed since, have the model call it again.",
    )


def _form(value: Any) -> Any:
    return to_jsonable_python(value, by_alias=False)


def _field_names(record: Any) -> list[str]:
    if isinstance(record, BaseModel):
        return list(type(record).model_fields)
    return [field.name for field in dataclasses.fields(record)]


def _restored(value: Any, first: Any) -> Any:
    """Only what differs is replaced: parsing the whole again would run each validator on its own output."""
    if _form(value) == first:
        return value
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        clone = copy.copy(value)
        for name in _field_names(value):
            if name in first:
                object.__setattr__(clone, name, _restored(getattr(value, name), first[name]))
        return clone
    if isinstance(value, dict) and _form(value).keys() == set(first):
        return {name: _restored(value[name], first[stored]) for name, stored in zip(value, _form(value), strict=True)}
    if type(value) in (list, tuple) and len(value) == len(first):
        return type(value)(map(_restored, value, first))
    return TypeAdapter(type(value)).validate_python(first)
