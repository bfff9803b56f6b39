"""One demo from start to end: a server, a run, its workers, and what came of it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from memfence_redis._base import engine_of
from memfence_redis._embedded.embedded import Embedded
from memfence_redis.client import MemFence, Run
from memfence_redis.errors import MemFenceError, RunFailed

from .processes import Event, WorkerProcesses


@contextlib.contextmanager
def connected(url: str | None, prefix: str, connect: Callable[[str, str], MemFence]) -> Iterator[tuple[MemFence, str]]:
    """A client, and what to call its server. Without a URL, that is a private one."""
    if url:
        with connect(url, prefix) as fence:
            yield fence, engine_of(fence).topology.address
    else:
        with Embedded() as server, connect(server.url, prefix) as fence:
            yield fence, f"a private {server.kind}"


@contextlib.contextmanager
def submitted(fence: MemFence, request: dict[str, Any]) -> Iterator[Run]:
    """An interrupted run is cancelled. On a lasting server, it would otherwise wait for the next demo's workers."""
    run = fence.submit("planner", request)
    try:
        yield run
    finally:
        with contextlib.suppress(MemFenceError):
            if run.status().state in ("running", "blocked"):
                run.cancel()


def follow(
    fence: MemFence, run: Run, chaos: bool, on_event: Callable[[Event], object], on_note: Callable[[str], object]
) -> dict[str, Any]:
    """Starts the workers and passes on what they log until the run ends. Returns its result, with the checks on it."""
    landed = 0
    with WorkerProcesses(fence, run, chaos) as workers:
        for event in workers.events():
            landed += event["event"] == "step" and event.get("outcome") == "landed"
            on_event(event)
    status = run.status()
    if status.state != "done":
        raise RunFailed(f"The run is {status.state}: {status.reason}")
    if unseen := status.landed - landed:
        on_note(f"Other workers on this prefix ran {unseen} of the steps. Use --prefix to keep the demo apart.")
    if note := fence.head(run.task_id, "plan").payload["note"]:
        on_note(note)
    return {
        "task_id": run.task_id,
        **run.result(),
        "deliveries": sum(effect.runs for effect in fence.effects(run.task_id)),
        "incidents": fence.incidents(run.task_id),
        "verification": fence.verify(run.task_id),
    }
