"""Probes of a schedule's instants."""

import contextlib
from collections.abc import Callable, Iterator

from ..._runs import schedules
from ..._runs.timing import Every
from .bench import Bench, Probes, require

probes = Probes()


@contextlib.contextmanager
def _firing(bench: Bench) -> Iterator[Callable[[int], list[str]]]:
    """Gives a function that tries the instant of so many seconds ago, and returns the schedule's tasks."""
    now = bench.run(schedules.clock(bench.store, bench.name, None))

    def tasks() -> list[str]:
        return [task_id for task_id in bench.fence.tasks() if task_id.startswith(f"{bench.name}:")]

    def fire(ago: int) -> list[str]:
        instant = now - 1000 * ago  # as a period, it makes the only instant for decades
        schedule = schedules.Schedule(bench.name, bench.name, b"null", Every(instant / 1000), {})
        bench.run(schedules.declare(bench.store, schedule, now, None))
        bench.run(schedules.fire(bench.store, schedule, instant, now))
        return tasks()

    try:
        yield fire
    finally:
        bench.run(schedules.forget(bench.store, bench.name))
        for task_id in tasks():
            bench.fence.delete(task_id)


@probes.add("tenants", "submit-once")
def repeated_instant(bench: Bench) -> None:
    with _firing(bench) as fire:
        started = fire(1)
        require(len(started) == 1, "an instant started no run")
        bench.fence.delete(started[0])
        require(not fire(1), "an instant started its run again once its task had gone")


@probes.add("tenants", "in-order")
def busy_schedule(bench: Bench) -> None:
    with _firing(bench) as fire:
        require(len(fire(2)) == len(fire(1)) == 1, "an instant was not skipped while the last run was running")
