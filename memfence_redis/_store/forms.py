"""The JSON form of a pydantic model, or of a value of a declared type.

pydantic writes what it can: stars for a secret, a subclass without its own fields, a set in any order. So a form is
read back before it is used, and refused unless that gives the value again.
"""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import pydantic
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from .._util.dependencies import private
from ..errors import InvalidInput

Path = tuple[Any, ...]  # what the whole value is to its caller, then keys and indexes
_COLLECTIONS = (list, tuple, deque, set, frozenset)
# Unless a type is declared for one of these, its caller is given the JSON form itself. That must then hold all of
# the value, but need not read back as it: a provider's reply often would not.
_GIVEN_AS_JSON = ("memo", "result")


def spell(path: Path) -> str:
    return str(path[0]) + "".join(f"[{part!r}]" for part in path[1:])


def adapter_for(hint: Any) -> TypeAdapter[Any]:
    try:
        return _adapter(hint)
    except TypeError:  # an Annotated type may hold something that cannot be hashed
        return _adapter.__wrapped__(hint)


@lru_cache(512)
def _adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        adapter = TypeAdapter(hint)
        if not getattr(adapter, "pydantic_complete", True):  # it would put off its complaint until it is used
            adapter.rebuild()
    except NameError as error:
        tip = "Define the types that it names at the top of its module."
        raise InvalidInput(f"pydantic cannot validate {hint!r}: {str(error).splitlines()[0]}.", tip) from None
    except PydanticUserError as error:
        tip = "Use a model, a dataclass or a JSON type."
        if error.code == "typed-dict-version":
            tip = "Before Python 3.12, import TypedDict from typing_extensions."
        raise InvalidInput(f"pydantic cannot validate {hint!r}.", tip) from None
    return adapter


def form_of(value: Any, path: Path, hint: Any = None) -> Any:
    """`hint` is the type that it will be read as. A model needs none."""
    adapter = adapter_for(type(value) if hint is None else hint)
    as_json = hint is None and path[0] in _GIVEN_AS_JSON

    def dump(**options: Any) -> Any:
        options |= {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}
        try:
            return value.model_dump(**options) if hint is None else adapter.dump_python(value, **options)
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"{spell(path)} has no JSON form: {error}", "Give the field a serializer.") from None

    form = dump()
    _settle(value, form, path)
    try:
        back = adapter.validate_json(json.dumps(form))
    except ValidationError as error:
        flaw = error.errors()[0]
        try:  # `name: str = None` is wrong, but common, and loses nothing
            back = adapter.validate_json(json.dumps(dump(exclude_none=True)))
        except ValidationError:
            if not as_json:
                tip = "Give it a valid value, and a field one name for both reading and writing."
                raise _refusal((*path, *flaw["loc"]), f"could not be read back ({flaw['msg']})", tip) from None
            _compare_fields(value, form, path, as_json)
            return form
    _compare(value, back, path, as_json)
    return form


def _is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def _is_root_model(value: Any) -> bool:
    """RootModel takes 15 ms to build, so it is looked up last."""
    return isinstance(value, BaseModel) and "root" in type(value).model_fields and isinstance(value, pydantic.RootModel)


def _fields(record: Any) -> dict[str, tuple[str, Any]]:
    """By name, each field's key in the JSON form and its value."""
    if not isinstance(record, BaseModel):
        return {field.name: (field.name, getattr(record, field.name, None)) for field in dataclasses.fields(record)}
    values = dict(BaseModel.__iter__(record))  # getattr() warns of a deprecated field
    declared = {
        name: (field.serialization_alias or field.alias or name, values.get(name))
        for name, field in type(record).model_fields.items()
    }
    return declared | {name: (name, value) for name, value in (record.model_extra or {}).items()}


def _settle(value: Any, form: Any, path: Path) -> None:
    """Sorts the sets in a form, whose order differs between processes, and refuses NaN, which it has as null."""
    parts: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, float):
        finite(value, path)
    elif _is_root_model(value):
        _settle(value.root, form, path)
    elif _is_record(value) and isinstance(form, dict):
        parts = [(key, part) for key, part in _fields(value).values() if key in form]
    elif isinstance(value, Mapping) and isinstance(form, dict) and len(value) == len(form):
        parts = zip(form, value.values(), strict=True)
    elif isinstance(value, _COLLECTIONS) and isinstance(form, list) and len(value) == len(form):
        parts = enumerate(value)
    for key, part in parts:
        _settle(part, form[key], (*path, key))
    if isinstance(value, set | frozenset) and isinstance(form, list):
        form.sort(key=lambda item: (0, item) if type(item) in (int, float) else (1, json.dumps(item, sort_keys=True)))


def finite(value: float, path: Path) -> float:
    if not math.isfinite(value):
        raise InvalidInput(f"{spell(path)} is {value} (NaN and infinity are not JSON).", "Use None or text.")
    return float(value)


def _compare(value: Any, back: Any, path: Path, as_json: bool) -> None:
    """Raises at the first place where `back` is not `value`. No message quotes a value, which may be a secret."""
    if isinstance(value, BaseModel) and not isinstance(back, BaseModel):
        if form_of(value, path) != back:  # where no type is declared, a model is its own form, as it is at the top
            raise _changed_type(value, back, path)
    elif _is_record(value) and not (as_json and isinstance(back, dict)):
        if _class_of(value) is not _class_of(back):
            raise _changed_type(value, back, path)
        _compare_fields(value, back, path, as_json)
    elif _is_record(value):
        _compare_fields(value, back, path, as_json)
    elif isinstance(value, Mapping) and isinstance(back, Mapping) and len(value) == len(back):
        for (key, part), (key_back, part_back) in zip(value.items(), back.items(), strict=True):
            if not as_json and key not in back:
                raise _changed_type(key, key_back, (*path, key))
            _compare(part, back.get(key, part_back), (*path, key), as_json)
    elif isinstance(value, list | tuple | deque) and isinstance(back, list | tuple | deque) and len(value) == len(back):
        if isinstance(value, tuple) != isinstance(back, tuple) and not as_json:
            raise _changed_type(value, back, path)
        for index, (part, part_back) in enumerate(zip(value, back, strict=True)):
            _compare(part, part_back, (*path, index), as_json)
    elif hasattr(value, "get_secret_value") and value != back:
        raise _refusal(path, "is a secret, which would be stored as stars", "Pass a name to look it up by.")
    elif not (equal(value, back) or (as_json and _is_json_of(value, back))):
        if type(value) is not type(back):
            raise _changed_type(value, back, path)
        raise _refusal(path, "would come back changed", "Check its aliases, exclude=, serializers and validators.")


def _compare_fields(record: Any, back: Any, path: Path, as_json: bool) -> None:
    """`back` is a record of the same class, or the JSON form."""
    theirs = _fields(back) if _is_record(back) else None
    if _is_root_model(record) and theirs is None:
        return _compare(record.root, back, path, as_json)
    for name, (key, part) in _fields(record).items():
        part_back = back.get(key) if theirs is None else theirs.get(name, (key, None))[1]
        _compare(part, part_back, (*path, name), as_json)
    if path[0] == "arguments" and isinstance(record, BaseModel):  # the tool would see what no approver did
        given, stored = (private(each, "__pydantic_private__", "pydantic") or {} for each in (record, back))
        for name, part in given.items():
            if not equal(part, stored.get(name)):
                raise _refusal((*path, name), "is private, so it would not be stored", "Make it a field.")
    return None


def _class_of(value: Any) -> Any:
    """Box[int] and Box are one class here."""
    generic = private(value, "__pydantic_generic_metadata__", "pydantic") if isinstance(value, BaseModel) else {}
    return generic.get("origin") or type(value)


def equal(value: Any, back: Any) -> bool:
    """Of a class that cannot say, such as an array's, the user's own serializer and validator are believed."""
    comparable = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    try:
        return bool(value == back) if comparable else type(value) is type(back)
    except (ValueError, TypeError):
        return type(value) is type(back)


def _is_json_of(value: Any, back: Any) -> bool:
    try:
        form = to_jsonable_python(value)
    except ValueError:
        return False
    _settle(value, form, ("",))
    return bool(form == back)


def _changed_type(value: Any, back: Any, path: Path) -> InvalidInput:
    both_records = _is_record(value) and _is_record(back)
    lost = [name for name in _fields(value) if name not in _fields(back)] if both_records else []
    change = f"is a {type(value).__name__}, and would come back as a {type(back).__name__}"
    return _refusal(
        path,
        f"{change}, without {', '.join(lost)}" if lost else change,
        "Declare that exact type for it, or a discriminated union; or convert it first.",
    )


def _refusal(path: Path, what: str, tip: str) -> InvalidInput:
    return InvalidInput(f"{spell(path)} {what}.", tip)
