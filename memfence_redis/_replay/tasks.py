"""A handler's asyncio tasks. A task factory wraps each one's coroutine, which then notes what it awaits."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any

from ..errors import Suspended
from .underway import Underway, innermost

of_handler: ContextVar["Tasks | None"] = ContextVar("tasks", default=None)
# An agent framework's tasks hand work to each other through queues, and do all that lasts in memos and effects.
in_framework = ContextVar("in_framework", default=False)


class Tasks:
    def __init__(self) -> None:
        self.live: dict[object, Watched] = {}
        self.held: dict[object, int] = Counter()  # the tasks and threads that are in a call which is held
        self.stirs = 0  # rises whenever any other takes a step
        self.loop: asyncio.AbstractEventLoop | None = None
        self.root: asyncio.Task[Any] | None = None
        self.thread: object = None  # of a plain handler

    def watch(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        if not isinstance(factory := loop.get_task_factory(), _Factory):
            loop.set_task_factory(_Factory(factory))


class _Factory:
    def __init__(self, chained: Callable[..., Any] | None) -> None:
        self._chained = chained

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        tasks = of_handler.get()
        if tasks and tasks.loop is loop and asyncio.iscoroutine(coroutine):
            coroutine = Watched(coroutine, tasks)
        if self._chained:
            task = self._chained(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if type(coroutine) is Watched and not task.done():
            coroutine.runs_in(task)
        return task


class Watched(Coroutine[Any, Any, Any]):
    def __init__(self, coroutine: Any, tasks: Tasks) -> None:
        self.coroutine, self._tasks = coroutine, tasks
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
            if isinstance(ending, Suspended):  # of several that were raced, the handler looks at only one
                self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._task = self.awaited = None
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
