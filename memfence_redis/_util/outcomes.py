"""Calling a user's function and describing what it raised, whatever that is.

An exception cannot be trusted to travel: a future takes StopIteration for a bug and a false exception for none, a
task takes CancelledError for its own cancellation and lets SystemExit end its loop. So it is carried as a value.
"""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ..errors import Suspended


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def outcome_of(function: Callable[..., Any], *args: Any) -> Outcome:
    try:
        return Outcome(function(*args))
    except BaseException as error:
        return Outcome(error=error)


async def awaited(outcome: Outcome) -> Outcome:
    """The outcome of awaiting its value, if that is awaitable. It raises only if the caller is cancelled."""
    if not inspect.isawaitable(pending := outcome.value):
        return outcome
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        return Outcome(await pending)
    except BaseException as error:
        closed = isinstance(error, GeneratorExit) and error.__traceback__ and not error.__traceback__.tb_next
        if closed or (isinstance(error, asyncio.CancelledError) and task.cancelling() > cancellations):
            raise
        return Outcome(error=error)


def run_to_completion(main: Awaitable[Any], loop_factory: Callable[[], asyncio.AbstractEventLoop] | None = None) -> Any:
    """As asyncio.run(), except that a sys.exit() in some other task ends only that task."""
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        loop = runner.get_loop()
        task = asyncio.ensure_future(main, loop=loop)
        while not task.done():
            outcome_of(loop.run_until_complete, task)
        return task.result()


def as_ordinary(error: BaseException, what: str) -> BaseException:
    """One that `except Exception` catches, and that neither a task nor a generator takes for an order."""
    if isinstance(error, Suspended) or (isinstance(error, Exception) and not isinstance(error, StopIteration)):
        return error
    ordinary = RuntimeError(f"{what} raised {summary_of(error)}")
    ordinary.__cause__ = error
    return ordinary


def text_of(error: BaseException) -> str:
    text, failure = outcome_of(str, error)
    return "<its message cannot be printed>" if failure is not None else text.encode(errors="backslashreplace").decode()


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {text_of(error)}"


def traceback_of(error: BaseException) -> str:
    lines = outcome_of(traceback.format_exception, error).value
    return "".join(lines or [*traceback.format_tb(error.__traceback__), summary_of(error)])


def chain_of(error: BaseException | None, *, context: bool = True) -> set[int]:
    """The ids of the exception, of all that it holds or was raised from, and of what was being handled then."""
    seen, pending = set[int](), [error]
    while pending:
        if (link := pending.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            pending += [link.__cause__, link.__context__ if context else None]
            pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
    return seen
