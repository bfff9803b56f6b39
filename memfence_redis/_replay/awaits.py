"""Judging what a suspended task awaits, by its chain of coroutines.

asyncio tells nobody which futures `gather` or `as_completed` stand for, so some of its private names are read. Where
one is missing, the await cannot be judged and counts as work. That makes a step park later, and nothing else.
"""

import asyncio
import gc
from collections.abc import Container, Iterator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any

from .tasks import Watched

_PARTS: dict[type, tuple[str, str]] = {
    CoroutineType: ("cr_frame", "cr_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
}
_Link = tuple[Any, FrameType]


def _chain(task: Watched) -> list[_Link]:
    """From the outermost coroutine to the innermost."""
    links, link = [], task.coroutine
    while link is not None:
        if parts := _PARTS.get(type(link)):
            links += [(link, frame)] if (frame := getattr(link, parts[0])) else []
            link = getattr(link, parts[1])
        else:  # such as one step of an async generator
            link = next((each for each in gc.get_referents(link) if type(each) in _PARTS), None)
    return links


def _is_in(frame: FrameType, package: str) -> bool:
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] == package)


def _combinator(links: list[_Link]) -> tuple[Any, float | None]:
    """The futures that a function of asyncio is waiting for, if they are known, and its time-out."""
    start = next((at + 1 for at in reversed(range(len(links))) if not _is_in(links[at][1], "asyncio")), 0)
    if start == len(links):
        return None, None
    frame = links[start][1]
    if frame.f_code is asyncio.TaskGroup.__aexit__.__code__:
        return (), None  # its tasks are all the handler's
    if frame.f_code is asyncio.wait.__code__:
        return frame.f_locals["fs"], frame.f_locals["timeout"]
    if frame.f_code is asyncio.wait_for.__code__:
        return [frame.f_locals["fut"]], frame.f_locals["timeout"]
    if frame.f_code.co_name == "_wait_for_one":
        if (iterator := frame.f_locals.get("self")) and hasattr(iterator, "_timeout_handle"):
            timer = iterator._timeout_handle
            return getattr(iterator, "_todo", None), timer and timer.when() - asyncio.get_running_loop().time()
        for each in gc.get_referents(*(link for link, _ in links[:start])):
            if type(each) is GeneratorType and each.gi_code is asyncio.as_completed.__code__ and each.gi_frame:
                return each.gi_frame.f_locals.get("todo"), each.gi_frame.f_locals["timeout"]
    return None, None


def futures_of(task: Watched) -> list[Any] | None:
    """What alone can wake it, a time-out aside, if that is known."""

    def leaves(future: Any) -> list[Any]:
        inner = getattr(future, "_children", None)
        return [leaf for each in inner for leaf in leaves(each)] if isinstance(inner, list) else [future]

    if not asyncio.isfuture(task.awaited) or task.awaited.done():
        return None
    is_direct = isinstance(task.awaited, asyncio.Task) or hasattr(task.awaited, "_children")
    futures = [task.awaited] if is_direct else _combinator(_chain(task))[0]
    return None if futures is None else [leaf for future in futures for leaf in leaves(future)]


def awaits_only(task: Watched, own: Container[object]) -> bool:
    return (futures := futures_of(task)) is not None and all(future.done() or future in own for future in futures)


def time_outs(task: Watched) -> Iterator[tuple[float, bool]]:
    """In how many seconds each of the handler's own time-outs will wake it, and whether that cancels what it awaits."""
    links = _chain(task)
    callers = [frame for _, frame in links if not _is_in(frame, "asyncio")]
    if not (callers and _is_in(callers[-1], "memfence_redis")) and (seconds := _combinator(links)[1]) is not None:
        timers = (frame.f_locals.get("timeout_handle") for _, frame in links if _is_in(frame, "asyncio"))
        seconds = next((timer.when() - asyncio.get_running_loop().time() for timer in timers if timer), seconds)
        yield seconds, any(frame.f_code is asyncio.wait_for.__code__ for _, frame in links)
    pending = [link for link, frame in links if not _is_in(frame, "memfence_redis")]
    for holder in pending:
        for each in gc.get_referents(holder):
            manager = each.__self__ if type(each).__name__ == "method" else each
            if type(manager) is asyncio.Timeout and (when := manager.when()) and "active" in repr(manager):
                yield when - asyncio.get_running_loop().time(), True
            elif type(manager).__name__ == "_AsyncGeneratorContextManager" and manager.gen not in pending:
                pending.append(manager.gen)


def place_of(task: Watched) -> str:
    """Where in the user's code it is."""
    frames = [frame for _, frame in _chain(task)]
    own = [frame for frame in frames if not (_is_in(frame, "asyncio") or _is_in(frame, "memfence_redis"))] or frames
    return f"{own[-1].f_code.co_qualname} ({own[-1].f_code.co_filename}:{own[-1].f_lineno})" if own else "a task"
