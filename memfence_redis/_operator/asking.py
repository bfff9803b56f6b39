"""Running the engine's operations for a client, where its public methods cannot tell."""

import weakref
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec, TypeVar

from .._base import Client, engine_of
from .._engine import Engine
from .._redis.requests import Op, Page
from .._store.store import Store
from ..client import MemFence

P = ParamSpec("P")
T = TypeVar("T")


def ask(fence: MemFence, operation: Callable[Concatenate[Store, P], Op[T]], *args: P.args, **options: P.kwargs) -> T:
    engine = engine_of(fence)
    return engine.blocking.run(operation(engine.store, *args, **options))


def each_of(
    fence: MemFence, listing: Callable[Concatenate[Store, P], Op[Page[T]]], *args: P.args, **options: P.kwargs
) -> Iterator[T]:
    engine = engine_of(fence)
    return engine.blocking.iterate(listing(engine.store, *args, **options))


def impatient(fence: Client, seconds: float) -> MemFence:
    """A client of the same store, with connections of its own, that re-sends a call for no longer than that."""
    twin, engine = MemFence.sharing(fence), engine_of(fence)
    twin._engine = Engine(engine.store, engine.topology, engine.replicas, min(seconds, engine.patience))
    weakref.finalize(twin, twin._engine.close).atexit = False
    return twin
