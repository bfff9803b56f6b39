"""Runs functions on daemon threads.

The standard pool joins its threads at exit, so one endless tool or handler would keep the process alive.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ..errors import Unavailable
from .process import PerProcess

T = TypeVar("T")
_Job = tuple[contextvars.Context, Callable[[], Any], Future[Any], Callable[[], None] | None]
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
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    job = contextvars.copy_context(), function, future, then
    try:
        _spare_inbox().put(job)
    except NoThread:
        if not or_here:
            raise
        _run(job, lambda: None)
    return future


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
    context, function, future, then = job
    try:
        result = context.run(function)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)
    free_thread()
    if then:
        then()
