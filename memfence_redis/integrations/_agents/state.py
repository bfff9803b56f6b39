"""What a tool or a hook changes in the agent's `deps` or `context`, so that a replay, which skips it, can do the same.

Dicts, dataclasses, models and the application's own objects are looked into. A client, or a plain object that is shared
between runs, only counts as changed if it is replaced.
"""

import contextlib
import dataclasses
import json
import typing
from hashlib import sha256
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from memfence_redis import ConfigError

from ..._util.process import cached_property
from .objects import is_plain_data, is_shared
from .values import Given, Unfit

Path = tuple[str | int, ...]
Change = dict[str, Any]
Snapshot = dict[Path, tuple[Any, str | None]]  # each part, and the digest of one that is not looked into

_DEEPEST = 8
_ABSENT = object()
_SHARED = "shared"


class State:
    def __init__(self, root: object, attempt: object) -> None:
        self._root, self._attempt, self._package = root, attempt, type(root).__module__.partition(".")[0]
        self._at_first, self._changes = self.snapshot(), 0
        self._last_change: dict[Path, int] = {}

    def snapshot(self) -> Snapshot:
        found, seen = Snapshot(), set[int]()

        def look(value: Any, path: Path) -> None:
            is_plain = is_plain_data(value, self._package)
            if path and is_plain and _parts(value, False) is None and is_shared(value, self._attempt):
                found[path] = value, _SHARED
                return
            parts = _parts(value, is_plain or not path) if len(path) < _DEEPEST else None
            if parts is not None and id(value) in seen:
                found[path] = value, "also elsewhere"
                return
            seen.add(id(value))
            found[path] = value, self._digest(value) if parts is None else None
            for name, part in (parts or {}).items():
                look(part, (*path, name))

        look(self._root, ())
        return found

    def changes_since(self, before: Snapshot) -> list[Change]:
        after, changes, replaced = self.snapshot(), list[Change](), set[Path]()
        self._changes += 1
        for path in before | after:  # each comes after what holds it
            (old, was), (new, now) = (each.get(path, (_ABSENT, "")) for each in (before, after))
            if path and path[:-1] in replaced:
                replaced.add(path)
            elif was != now or (old is not new and (now is None or not _equal(old, new))):
                replaced.add(path)
                self._holder_is_shared(after, path)  # so that a later attempt can tell
                change = {"path": list(path), "number": self._changes, "at_first": self._first_of(path)}
                changes.append(change | ({"gone": True} if new is _ABSENT else _stored(new, _type_at(after, path))))
        return changes

    def repeat(self, changes: list[Change], whose: str, *, of_a_hook: bool = False) -> None:
        """Hooks count and take the time, so what they change may well begin with another value in each attempt."""
        now = self.snapshot() if changes else {}
        for change in changes:
            path, number = tuple(change["path"]), change["number"]
            self._changes = max(self._changes, number)
            if number < self._last_change.get(path, 0):  # parallel calls may be replayed in another order
                continue
            if any(now.get(path[:end], (None, None))[1] == _SHARED for end in range(len(path))):
                continue
            self._last_change[path], present = number, now.get(path, (_ABSENT,))[0]
            if not can_be_repeated([change]):
                raise _cannot_repeat(whose, path, "its value cannot be stored", "Give it a type that pydantic can read")
            value = _ABSENT if "gone" in change else _loaded(change, _type_at(now, path))
            if _equal(present, value) or (isinstance(value, list) and value and _starts_with(present, value)):
                continue
            shared = self._holder_is_shared(now, path) if of_a_hook else None
            if shared:
                continue
            if (shared is None and self._first_of(path) != change["at_first"]) or (path and path[:-1] not in now):
                raise _cannot_repeat(whose, path, "it began with another value this time", "Make it in a memo")
            _put(now[path[:-1]][0], path, value)

    def _holder_is_shared(self, snapshot: Snapshot, path: Path) -> bool | None:
        """That of the nearest object around it. None if there are only dicts, of which it cannot be told."""
        holders = (snapshot[path[:end]][0] for end in reversed(range(len(path))) if path[:end] in snapshot)
        return next((is_shared(each, self._attempt) for each in holders if type(each).__weakrefoffset__), None)

    def _first_of(self, path: Path) -> str | None:
        return self._at_first[path][1] if path in self._at_first else ""

    def _digest(self, value: Any) -> str:
        def within(other: Any) -> Any:
            is_own = is_plain_data(other, self._package) and not is_shared(other, self._attempt)
            return vars(other) if is_own and all(map(_is_data, vars(other).values())) else f"a {type(other).__name__}"

        try:
            text = to_json(value, fallback=within) if _is_data(value) else b""
        except ValueError:
            text = b""
        return sha256(text or str(id(value)).encode()).hexdigest()[:16]


def can_be_repeated(changes: list[Change]) -> bool:
    return all(change.keys() & {"value", "object", "gone"} for change in changes)


def _parts(value: Any, is_plain: bool) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value.copy() if all(type(name) in (str, int) for name in value) else None
    if isinstance(value, BaseModel):
        return dict(value)
    attributes = getattr(value, "__dict__", None) if is_plain else None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        attributes = {**fields, **(attributes or {})}
    if attributes is None:
        return None
    kind = type(value)
    return {name: each for name, each in attributes.items() if type(getattr(kind, name, None)) is not cached_property}


def _is_data(value: Any) -> bool:
    """Serialising an iterator would use it up."""
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_data, value))
    return not hasattr(value, "__next__")


def _type_at(snapshot: Snapshot, path: Path) -> Any:
    if not path or path[:-1] not in snapshot:
        return Any
    if isinstance(holder := snapshot[path[:-1]][0], dict):
        return (typing.get_args(_type_at(snapshot, path[:-1])) or (Any,))[-1]
    with contextlib.suppress(NameError, TypeError):
        return typing.get_type_hints(type(holder)).get(str(path[-1]), Any)
    return Any


def _stored(value: Any, kind: Any) -> Change:
    with contextlib.suppress(Exception):
        adapter = TypeAdapter(kind)
        if adapter.validate_json(text := adapter.dump_json(value, by_alias=True, warnings=False)) == value:
            return {"value": text.decode()}
    with contextlib.suppress(Unfit):
        return {"object": Given({}).dump(value)}
    return {}


def _loaded(change: Change, kind: Any) -> Any:
    return TypeAdapter(kind).validate_json(change["value"]) if "value" in change else Given({}).load(change["object"])


def _equal(one: Any, other: Any) -> bool:
    with contextlib.suppress(ValueError):  # an array's answer is no bool
        return bool(one == other)
    return False


def _starts_with(present: Any, items: list[Any]) -> bool:
    return isinstance(present, list) and present[: len(items)] == items


def _put(holder: Any, path: Path, value: Any) -> None:
    """In place where it can be, since the handler may hold that list too."""
    name = path[-1] if path else None
    present = holder if not path else holder.get(name) if isinstance(holder, dict) else getattr(holder, str(name), None)
    if isinstance(present, list) and isinstance(value, list):
        present[:] = value
    elif isinstance(holder, dict):
        holder.pop(name, None) if value is _ABSENT else holder.update({name: value})
    else:
        delattr(holder, str(name)) if value is _ABSENT else setattr(holder, str(name), value)


def _cannot_repeat(whose: str, path: Path, why: str, remedy: str) -> ConfigError:
    field = json.dumps(".".join(map(str, path)))
    return ConfigError(
        f"{whose} changed {field} in the agent's context, and a replay cannot do the same, since {why}.",
        f"{remedy}, or keep it in a client: an object with a close() method is left alone.",
    )
