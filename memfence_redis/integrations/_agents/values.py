"""What a hook returns, and what it changes in its arguments, as JSON that gives the same objects back.

Whatever the hook was given is stored as the path to it. So a hook that passes a conversation on stores none of it.
"""

import contextlib
import dataclasses
import sys
from typing import Any

from pydantic import BaseModel, TypeAdapter

from memfence_redis._replay.caught import _loaded

from .objects import is_plain_data

Path = tuple[Any, ...]

_ATOMS = (str, int, float, bool, type(None))
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
# Models, agents and the contexts of runs hold clients and their keys.
_OF_LIVE_OBJECTS = "__aenter__", "get_all_tools", "approve_tool"


class Unfit(Exception):
    """The value cannot be stored, or what was stored does not fit this attempt."""


class Given:
    def __init__(self, arguments: dict[str, Any]) -> None:
        self._at: dict[Path, Any] = {}
        self._paths: dict[int, Path] = {}
        self._before: dict[Path, dict[Any, Any]] = {}
        self._made: list[Any] = []  # the new objects so far, since one may appear twice
        self._numbers: dict[int, int] = {}  # their places, by their ids
        for name, value in arguments.items():
            self._look(value, (name,))
            self._paths.setdefault(id(value), (name,))

    def _look(self, value: Any, path: Path) -> None:
        self._at[path] = value
        if type(value) in _ATOMS or id(value) in self._paths:
            return
        self._paths[id(value)] = path
        if not str(path[-1]).startswith("_") and (parts := _parts(value)) is not None:
            self._before[path] = parts
            for name, part in parts.items():
                self._look(part, (*path, name))

    def edits(self) -> list[dict[str, Any]]:
        edits: list[dict[str, Any]] = []
        for path, before in self._before.items():
            now = _parts(value := self._at[path]) or {}
            changed = {name: part for name, part in now.items() if name not in before or before[name] is not part}
            if (gone := [name for name in before if name not in now]) or changed:
                if isinstance(value, list | set):
                    edits.append({"path": path, "items": self.dump(list(value))})
                else:
                    edits.append({"path": path, "set": self.dump(changed), "gone": gone})
        return edits

    def repeat(self, edits: list[dict[str, Any]]) -> None:
        """It changes nothing unless it can do all."""
        loaded = [(self._find(each["path"]), self.load(each.get("items", each.get("set"))), each) for each in edits]
        for target, new, edit in loaded:
            if isinstance(target, list):
                target[:] = new
            elif isinstance(target, set):
                target.clear()
                target.update(new)
            elif isinstance(target, dict):
                target.update(new)
                for name in edit["gone"]:
                    target.pop(name, None)
            else:
                _fill(target, new)

    def dump(self, value: Any) -> Any:
        try:
            return self._dump(value)
        except RecursionError:
            raise Unfit from None

    def _dump(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._paths and (kind is str or kind not in _ATOMS):
            return {"$same": self._paths[id(value)]}
        if kind in _ATOMS:
            return value
        if kind is list:
            return self._dump_all(value)
        if kind is dict and all(type(name) is str and not name.startswith("$") for name in value):
            return {name: self._dump(part) for name, part in value.items()}
        if kind is dict:
            return {"$dict": [self._dump_all(pair) for pair in value.items()]}
        if kind in _COLLECTIONS.values():
            return {f"${kind.__name__}": self._dump_all(value)}
        if kind is bytes:
            return {"$bytes": value.decode("latin-1")}
        if id(value) in self._numbers:
            return {"$again": self._numbers[id(value)]}
        named = {"$class": [kind.__module__, kind.__qualname__]}
        fields = {**vars(value), "args": value.args} if isinstance(value, Exception) else _parts(value)
        if fields is not None and not isinstance(value, list | dict | set):
            named["fields"] = self._dump(fields)
            self._numbers[id(value)] = len(self._made)
            self._made.append(value)
            return named
        with contextlib.suppress(Exception):
            adapter = TypeAdapter(kind)
            if not hasattr(value, "__next__"):  # which would be used up
                as_json = adapter.dump_python(value, mode="json", warnings=False)
                if adapter.validate_python(as_json) == value:
                    return {**named, "json": as_json}
        raise Unfit

    def _dump_all(self, values: Any) -> list[Any]:
        """Neighbours in a list that was given are stored as one span."""
        dumped: list[Any] = []
        for each in map(self._dump, values):
            path = each.get("$same") if isinstance(each, dict) else None
            span = dumped[-1] if path and dumped and isinstance(dumped[-1], dict) and "$same" in dumped[-1] else None
            if span and isinstance(span["$same"][-1], int) and _moved(span["$same"], span.get("count", 1)) == path:
                span["count"] = span.get("count", 1) + 1
            else:
                dumped.append(each)
        return dumped

    def load(self, stored: Any) -> Any:
        match stored:
            case list():
                return [value for each in stored for value in self._load_span(each)]
            case {"$same": path}:
                return self._find(path)
            case {"$dict": pairs}:
                return dict(self.load(pairs))
            case {"$bytes": text}:
                return text.encode("latin-1")
            case {"$class": [module, name], "json": as_json}:
                return TypeAdapter(_class_named(module, name)).validate_python(as_json)
            case {"$class": [module, name], "fields": fields}:
                self._made.append(made := _made(_class_named(module, name), self.load(fields)))
                return made
            case {"$again": at}:
                return self._made[at]
            case dict():
                for name, kind in _COLLECTIONS.items():
                    if f"${name}" in stored:
                        return kind(self.load(stored[f"${name}"]))
                return {name: self.load(part) for name, part in stored.items()}
        return stored

    def _load_span(self, stored: Any) -> list[Any]:
        if isinstance(stored, dict) and stored.keys() == {"$same", "count"}:
            return [self._find(_moved(stored["$same"], by)) for by in range(stored["count"])]
        return [self.load(stored)]

    def _find(self, path: Any) -> Any:
        if tuple(path) not in self._at:
            raise Unfit
        return self._at[tuple(path)]


def _moved(path: Any, by: int) -> Path:
    return *path[:-1], path[-1] + by


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, list | set):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value) if all(type(name) in _ATOMS for name in value) else None
    if isinstance(value, BaseModel):
        return {**dict(value), **(value.__pydantic_private__ or {})}
    kind = type(value)
    if isinstance(value, type) or any(hasattr(kind, name) for name in _OF_LIVE_OBJECTS):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return dict(vars(value)) if is_plain_data(value) else None


def _class_named(module: str, name: str) -> Any:
    """Among those that are loaded. Nothing is imported because of stored text."""
    if not isinstance(found := getattr(sys.modules.get(module), name, None) or _loaded(module, name, [object]), type):
        raise Unfit
    return found


def _made(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, BaseModel):
        private = {name: fields.pop(name) for name in kind.__private_attributes__.keys() & fields.keys()}
        return _fill(kind.model_construct(**fields), private)
    return _fill(Exception.__new__(kind) if issubclass(kind, Exception) else object.__new__(kind), fields)


def _fill(target: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        if isinstance(target, BaseModel) and name not in vars(target):
            setattr(target, name, value)
        else:
            object.__setattr__(target, name, value)  # it may be frozen
    return target
