"""The fork fault: a process uses a client, then forks, and all go on using that client side by side."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..client import MemFence
from ..errors import OutcomeUnknown, RolledBack, StaleHead, Unavailable
from . import payloads
from .child import prepare
from .journal import Journal
from .plan import Plan
from .scenarios import NAMESPACE, WRITER

_CHILDREN, _ROUNDS = 2, 5


def main(folder: Path, name: str) -> None:
    plan = prepare(folder)
    assert plan.url
    with (
        Journal(folder, name) as journal,
        MemFence.from_url(plan.url, prefix=plan.prefix, replicas=plan.replicas) as fence,
    ):

        def play(who: str, rounds: int = _ROUNDS) -> None:
            for number in range(rounds):
                with contextlib.suppress(Unavailable, OutcomeUnknown, RolledBack):
                    _round(fence, plan, journal, f"{name}.{who}", number)

        play("before", 1)  # so that there is a connection and a receipt to inherit
        children = [_fork(partial(play, f"child{number}")) for number in range(_CHILDREN)]
        play("parent")
        statuses = [os.waitpid(child, 0)[1] for child in children]
        if any(statuses):
            sys.exit(1)
        journal.note("fault", "fork")


def _fork(work: Callable[[], None]) -> int:
    """Not through libc, as uWSGI does: Python itself can then hang, if one of the client's threads is busy."""
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    return child


def _round(fence: MemFence, plan: Plan, journal: Journal, who: str, number: int) -> None:
    """Each has tasks of its own, so the checker misses whatever was answered with another's reply."""
    write_id, task_id = f"{who}.{number}", f"fork-{who}"
    fence.submit("plan", task_id=f"run-{write_id}")
    journal.note("submit", f"run-{write_id}")
    head = fence.head(task_id, NAMESPACE)
    journal.note("read", not head.mem_rev or head.payload["op"].startswith(who), f"{task_id} revision {head.mem_rev}")
    with contextlib.suppress(StaleHead):  # an earlier commit that was in doubt has landed
        entry = fence.commit(head, payloads.following(head.payload, write_id, plan.payload), agent_id=WRITER)
        journal.note("written", task_id, write_id, entry.mem_rev, entry.mem_hash)
