"""State that must not cross a fork."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Called, it gives this process's own value, which `make` makes at first use.

    It goes by the process id, since uWSGI forks from C and runs no at-fork hook. A child keeps its parent's value
    untouched: its locks may be held, and closing its connections could disturb the parent.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}
        self._inherited: list[T | None] = []

    def __call__(self) -> T:
        pid = os.getpid()
        try:
            return self._values[pid]
        except KeyError:
            # Out of reach, since a later descendant may be given the id of an ancestor that has ended.
            self._inherited += [self._values.pop(other, None) for other in list(self._values) if other != pid]
            return self._values.setdefault(pid, self._make())


class cached_property(Generic[T]):
    """Python 3.11's holds one lock for all instances. A child that is forked meanwhile would wait for it for ever."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))  # type: ignore[no-any-return]
