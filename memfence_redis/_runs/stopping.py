"""Stopping a run, and removing its steps."""

from .._redis.requests import Op
from .._store.store import Store
from . import waking
from .scripts import STOP, StopArgs, turn_page


def stop(store: Store, task_id: str, run_id: str, *, cancel: bool) -> Op[bool]:
    """Without `cancel`, only a run that is past its deadline or its budget. Returns whether this call stopped it."""
    args: StopArgs = {"run": run_id, "cancel": cancel, "cursor": "0", "roles": []}
    stopped = False
    while True:
        reply = yield from STOP(store, task_id, args)
        yield from waking.act_on_named_timers(store, reply)
        stopped = stopped or "first" in reply
        if reply["outcome"] != "more":
            return stopped
        turn_page(args, reply)
