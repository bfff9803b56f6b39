"""Stopping a run, and removing its steps."""

from .._redis.requests import Op
from .._store.store import Store
from ..errors import StaleDecision
from . import waking
from .scripts import STOP, StopArgs, turn_page


def has_changed(what: str, done: str) -> StaleDecision:
    return StaleDecision(f"{what} has changed since you saw it, so it was not {done}.", "Look at it again.")


def stop(store: Store, task_id: str, run_id: str, *, cancel: bool, expect: str | None = None) -> Op[bool]:
    """Without `cancel`, only a run that is past its deadline or its budget. Returns whether this call stopped it."""
    args: StopArgs = {"run": run_id, "cancel": cancel, "cursor": "0", "roles": [], "expect": expect}
    stopped = False
    while True:
        reply = yield from STOP(store, task_id, args)
        if reply["outcome"] == "stale":
            raise has_changed(f"Run {run_id}", "cancelled")
        args["expect"] = None
        yield from waking.act_on_named_timers(store, reply)
        stopped = stopped or "first" in reply
        if reply["outcome"] != "more":
            return stopped
        turn_page(args, reply)
