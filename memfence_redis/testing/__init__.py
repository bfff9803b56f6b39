"""For your own tests: run an App in-process, with faults. The pytest fixtures are in `testing.fixtures`."""

from collections.abc import Iterable

from .._base import RunHandle
from ..app import App, roles_of, with_hook
from ..client import MemFence
from ..errors import InvalidInput
from ..models import RunStatus
from ..worker import Worker
from ._faults import Faults
from ._time import Offspring, wait_skipping, what_it_waits_for

__all__ = ["run_to_end"]


def run_to_end(
    app: App,
    run: RunHandle,
    *,
    redeliver: str | Iterable[str] = (),
    crash: str | Iterable[str] = (),
    crash_in: str | Iterable[str] = (),
    skip_time: bool = False,
    timeout: float = 30,
) -> RunStatus:
    """Works in this process until the run is done, failed, cancelled or blocked, and returns its status.

    redeliver: roles each of whose steps is delivered again after its handler has returned.
    crash: roles each of whose steps loses its worker once, between its handler's end and its landing.
    crash_in: tools whose first call loses its worker after the tool has run, before its result is recorded.
    skip_time: the run's sleeps, delays, time-outs and back-offs end, in order, as soon as nothing else can go on.

    Raises AssertionError if the run is still going after `timeout` seconds, or if a fault never struck.
    """
    if not isinstance(app, App) or not isinstance(run, RunHandle):
        raise InvalidInput("This needs an App and a run.", "Write run_to_end(app, fence.submit(role, input)).")
    fence = MemFence.sharing(run._client)
    faults = Faults(app, fence, redeliver=redeliver, crash=crash, crash_in=crash_in)
    offspring = Offspring(run.task_id)
    with Worker(with_hook(with_hook(app, faults), offspring), fence, drain=timeout) as worker:
        own = fence.run(run.task_id, run.run_id)
        status = wait_skipping(own, roles_of(app), offspring, timeout) if skip_time else own.wait(timeout)
        why = what_it_waits_for(own, status) if status.state == "running" else ""
        worker.stop()  # effects in flight finish, as they would on a worker that goes on
        if status.state == "running":
            worker.stop()
    if status.state == "running":
        raise AssertionError(
            f"The run is still going after {timeout} s, with {status.landed} of {status.steps} steps landed. " + why
        )
    if faults.unused:
        raise AssertionError(
            f"The run is {status.state}, and these faults never struck: {', '.join(sorted(faults.unused))}. "
            f"{status.reason or 'Check the names, and that the run gets that far.'}"
        )
    return status
