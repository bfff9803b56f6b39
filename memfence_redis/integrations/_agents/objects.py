"""Which of the user's objects are a turn's own data, and which are clients or are shared between runs."""

import enum
import sys
import weakref
from types import SimpleNamespace
from typing import Any

_OF_A_CLIENT = "close", "aclose", "__enter__", "__aenter__", "__next__"

_first_seen_by: dict[int, weakref.ref[Any]] = {}  # an attempt, by the object's id


def is_plain_data(value: object, package: str = "") -> bool:
    """Whether its class is the application's, and it holds nothing open. `package` is known to be the application."""
    kind = type(value)
    if kind is SimpleNamespace:
        return True
    if not kind.__dictoffset__ or isinstance(value, type | enum.Enum | str | int | list | dict | tuple | set):
        return False
    top = kind.__module__.partition(".")[0]
    if top in sys.stdlib_module_names or top == "memfence_redis" or any(hasattr(kind, each) for each in _OF_A_CLIENT):
        return False
    return top == package or "-packages" not in (getattr(sys.modules.get(kind.__module__), "__file__", None) or "")


def is_shared(value: object, attempt: object) -> bool:
    """Whether another attempt has had this very object. Then it has kept what was done to it."""
    if (key := id(value)) not in _first_seen_by:
        try:
            weakref.finalize(value, _first_seen_by.pop, key, None)
        except TypeError:
            return False
        _first_seen_by[key] = weakref.ref(attempt)
    return _first_seen_by[key]() is not attempt
