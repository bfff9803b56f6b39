"""The work that a full server has to get through before it is given room again."""

import secrets
import time
from contextlib import AbstractContextManager

from .._effects.tools import tool
from ..app import App
from ..client import MemFence
from ..errors import Unavailable
from ..step import Step
from ..worker import Worker
from .evidence import Evidence

_RUNS = 16  # enough to meet every shard
_DRAINS_WITHIN = 30


def drain(fence: MemFence, full: AbstractContextManager[None], lease: float, evidence: Evidence) -> None:
    """Inside `full`, the server takes no new work. It must still finish, cancel and delete what it has."""
    batch = secrets.token_hex(4)
    senders = [f"backlog-{batch}.{number}" for number in range(_RUNS)]
    tasks = [*senders, *map(_target_of, senders)]
    unserved = []
    for task_id in senders:
        fence.submit("backlog", task_id=task_id)
        unserved.append(fence.submit("unserved", task_id=task_id))

    def unfinished() -> list[str]:
        return [task_id for task_id in tasks if not any(fence.runs(task_id, state="done"))]

    trouble, give_up = "", time.monotonic() + _DRAINS_WITHIN + 3 * lease
    try:
        with full, Worker(_app(), fence, concurrency=_RUNS, lease=lease):
            for run in unserved:
                run.cancel()
            while (left := unfinished()) and time.monotonic() < give_up:
                time.sleep(0.02)
            trouble = f"{len(left)} of {len(tasks)} runs did not end" if left else ""
            for task_id in tasks:
                fence.delete(task_id)
    except Unavailable as error:
        trouble = error.args[0]
    if not evidence.expect("atomic-step", "stuck-when-full", not trouble, trouble):
        for task_id in tasks:
            fence.delete(task_id)


def _target_of(sender: str) -> str:
    return f"{sender}.target"


def _app() -> App:
    """No client process has these roles, so the backlog stays whole until the server is full."""
    app, stamp = App(), tool(lambda: "stamped", name="stamp", idempotent=True)

    @app.role("backlog", writes="notes", attempts=1000, backoff=0.01)
    async def backlog(step: Step) -> None:
        await step.memo("draft", str)
        await step.effect(stamp)
        step.write("seen")
        step.submit("backlog-end", task_id=_target_of(step.task_id))

    app.role("backlog-end", attempts=1000, backoff=0.01)(lambda step: None)
    return app
