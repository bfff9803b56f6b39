"""A handler's asyncio tasks. A task factory wraps each one's coroutine, which then notes what it awaits."""

import asyncio
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from typing import Any

from .._util.threads import strand
from ..errors import Suspended
from .underway import Underway, innermost

of_handler: ContextVar["Tasks | None"] = ContextVar("tasks", default=None)
# An agent framework's tasks hand work to each other through queues, and do all that lasts in memos and effects.
in_framework = ContextVar("in_framework", default=False)


class Tasks:
    def __init__(self) -> None:
        self.live: dict[object, Watched] = {}
        self.held: dict[object, int] = defaultdict(int)  # the tasks and threads that are in a call which is held
        self.stirs = 0  # rises whenever any other takes a step
        self.loop: asyncio.AbstractEventLoop | None = None
        self.root: asyncio.Task[Any] | None = None
        self.thread: object = None  # of a plain handler
        self.were_cancelled = False
        self.started_early: dict[object, asyncio.Task[Any]] = {}

    def current(self) -> "Watched | None":
        return self.live.get(strand())

    def watch(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        if not isinstance(factory := loop.get_task_factory(), _Factory):
            loop.set_task_factory(_Factory(factory))


class _Factory:
    def __init__(self, chained: Callable[..., Any] | None) -> None:
        self._chained = chained

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        tasks = of_handler.get()
        if not (tasks and tasks.loop is loop and asyncio.iscoroutine(coroutine)):
            return self._start(loop, coroutine, options)
        # as_completed starts its tasks in the order of a set, which differs from one attempt to the next.
        if coroutine not in tasks.started_early and isinstance(given := _given_to_as_completed(), Sequence):
            for each in dict.fromkeys(filter(asyncio.iscoroutine, given)):
                tasks.started_early[each] = self._start(loop, Watched(each, tasks), options)
        if task := tasks.started_early.pop(coroutine, None):
            return task
        return self._start(loop, Watched(coroutine, tasks, is_unordered=given is not None), options)

    def _start(self, loop: asyncio.AbstractEventLoop, coroutine: Any, options: dict[str, Any]) -> Any:
        if self._chained:
            task = self._chained(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if type(coroutine) is Watched and not task.done():
            coroutine.runs_in(task)
        return task


def _given_to_as_completed() -> object:
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    while frame and frame.f_globals.get("__name__", "").startswith("asyncio."):
        if frame.f_code is asyncio.as_completed.__code__:
            return frame.f_locals.get("fs", True)
        frame = frame.f_back
    return None


class Watched(Coroutine[Any, Any, Any]):
    def __init__(self, coroutine: Any, tasks: Tasks, *, is_unordered: bool = False) -> None:
        self.coroutine, self._tasks, starter = coroutine, tasks, tasks.current()
        self.handling: BaseException | None = sys.exception() or (starter.handling if starter else None)
        # The task around it, if any, whose place among its siblings is left to chance.
        self.unordered: object = object() if is_unordered else starter and starter.unordered
        self.awaited: object = None
        self.call: Underway | None = None
        self.is_framework = False
        self._task: Any = None

    def runs_in(self, task: Any) -> None:
        self._task, self._tasks.live[task] = task, self
        self._tasks.stirs += 1

    def _step(self, resume: Callable[..., Any], *given: Any) -> Any:
        tasks = self._tasks
        if self._task is None:
            self.runs_in(asyncio.current_task())
        elif self._task not in tasks.held:
            tasks.stirs += 1
        try:
            self.awaited = resume(*given)
        except BaseException as ending:
            tasks.live.pop(self._task, None)
            tasks.were_cancelled |= isinstance(ending, asyncio.CancelledError)
            if isinstance(ending, Suspended):  # of several that were raced, the handler looks at only one
                self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._task = self.awaited = self.handling = None
            raise
        self.call, self.is_framework = innermost.get(), in_framework.get()
        return self.awaited

    def send(self, value: Any = None) -> Any:
        return self._step(self.coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self.coroutine.throw, *error)

    def close(self) -> None:
        self.coroutine.close()

    def __await__(self) -> Any:
        return self

    __iter__, __next__ = __await__, send

    def __getattr__(self, name: str) -> Any:
        return getattr(self.coroutine, name)  # for tracebacks, debuggers and anyio
