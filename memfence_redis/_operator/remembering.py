"""What the last look at something large found, so that a page which refreshes reads only what is new."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from ..client import MemFence

T = TypeVar("T")


class Remembered(Generic[T]):
    """The `most` latest values for each client. Threads share them, so a value is replaced and never changed."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._values: WeakKeyDictionary[MemFence, dict[Hashable, T]] = WeakKeyDictionary()

    def get(self, fence: MemFence, key: Hashable) -> T | None:
        with self._lock:
            return self._values.get(fence, {}).get(key)

    def put(self, fence: MemFence, key: Hashable, value: T) -> None:
        with self._lock:
            values = self._values.setdefault(fence, {})
            values.pop(key, None)
            values[key] = value
            if len(values) > self._most:
                del values[next(iter(values))]
