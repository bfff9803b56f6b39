"""Runs functions on daemon threads.

The standard pool joins its threads at exit, so one endless tool or handler would keep the process alive.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from ._process import PerProcess
from .errors import Unavailable

T = TypeVar("T")
_Ending = tuple[Any, BaseException | None]  # what a function returned, or else raised
_Job = tuple[contextvars.Context, Callable[[], Any], Callable[[_Ending], None], Callable[[], None] | None]
_IDLE_SECONDS = 30

_idle = PerProcess(list[SimpleQueue[_Job]])


class NoThread(Unavailable, RuntimeError):
    """The system refused a thread. Python says so with a RuntimeError."""

    tip = "Try again, or raise the process's limit on threads or on memory."


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise NoThread(f"No thread could be started: {error}.") from None
    return thread


def in_thread(function: Callable[[], T], then: Callable[[], None] | None = None, *, or_here: bool = False) -> Future[T]:
    """With `or_here`, a function that can get no thread runs on the caller's, since it must not be left undone."""
    future: Future[T] = _running_future()
    _hand_over((contextvars.copy_context(), function, partial(_settle, future), then), or_here)
    return future


class Errand(Generic[T]):
    """As in_thread() with `or_here`, for a caller that waits. A future costs more than the rest of the hand-over,
    so one is made only if the caller leaves."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._ending: _Ending | None = None
        self._left: Future[T] | None = None
        self._changing, self._running = threading.Lock(), threading.Lock()
        self._running.acquire()
        _hand_over((contextvars.copy_context(), function, self._end, self._running.release), or_here=True)

    def _end(self, ending: _Ending) -> None:
        with self._changing:
            self._ending, left = ending, self._left
        if left:
            _settle(left, ending)

    def ends_within(self, seconds: float) -> bool:
        return self._running.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))

    def result(self) -> T:
        assert self._ending
        result, error = self._ending
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def leave(self) -> Future[T]:
        with self._changing:
            self._left = _running_future()
            if self._ending:
                _settle(self._left, self._ending)
        return self._left


def _running_future() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _settle(future: Future[Any], ending: _Ending) -> None:
    result, error = ending
    return future.set_result(result) if error is None else future.set_exception(error)


def _hand_over(job: _Job, or_here: bool) -> None:
    try:
        _spare_inbox().put(job)
    except NoThread:
        if not or_here:
            raise
        _run(job, lambda: None)


def _spare_inbox() -> SimpleQueue[_Job]:
    try:
        return _idle().pop()
    except IndexError:
        inbox: SimpleQueue[_Job] = SimpleQueue()
        start_thread("memfence-call", lambda: _serve(inbox))
        return inbox


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def strand() -> object:
    """The task that is running, or outside an event loop, the thread."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()


def _serve(inbox: SimpleQueue[_Job]) -> None:
    idle = _idle()
    while True:
        try:
            _run(inbox.get(timeout=_IDLE_SECONDS), lambda: idle.append(inbox))
        except Empty:
            try:
                return idle.remove(inbox)
            except ValueError:
                continue  # a caller has just picked this thread


def _run(job: _Job, free_thread: Callable[[], None]) -> None:
    context, function, deliver, then = job
    try:
        result = context.run(function)
    except BaseException as error:
        deliver((None, error))
    else:
        deliver((result, None))
    free_thread()
    if then:
        then()
