"""Deleting a task, now or when it expires."""

from typing import Literal

from .._redis.requests import KeepSwept, Op
from .._store.script import Args, Reply, Script
from .._store.store import Store
from .._util import checks
from ..errors import InvalidInput
from . import erasure, waking
from .scripts import DELETE, EXPIRE, DeleteArgs, turn_page


def after_any_delete(script: Script[Args, Reply], store: Store, task_id: str, args: Args) -> Op[Reply]:
    """Runs a script that may create the task. If the task is still being deleted, it finishes that first."""
    if store.retention:
        yield KeepSwept()
    while (reply := (yield from script(store, task_id, args)))["outcome"] == "deleting":
        yield from _delete(store, task_id, None)
    return reply


def delete(store: Store, task_id: str, erase_effects: bool = True) -> Op[bool]:
    task_id = store.task_id(task_id)
    if not isinstance(erase_effects, bool):
        raise InvalidInput(f"erase_effects is {checks.brief.repr(erase_effects)}.", "Pass True or False.")
    return (yield from _delete(store, task_id, "now", erase_effects))


def delete_if_expired(store: Store, task_id: str) -> Op[bool]:
    return _delete(store, task_id, "if_expired")


def _delete(store: Store, task_id: str, start: Literal["now", "if_expired"] | None, erase: bool = False) -> Op[bool]:
    args: DeleteArgs = {"start": start, "erase": erase, "cursor": "0", "roles": []}
    while True:
        reply = yield from DELETE(store, task_id, args)
        yield from waking.act_on_named_timers(store, reply)
        if reply["outcome"] not in ("more", "checking"):
            return reply["outcome"] == "deleted" or args["start"] != start
        if reply["outcome"] == "more" and args["start"]:
            args["start"], args["cursor"] = None, "0"  # or a later page could delete a new task of the same name
        for key in reply.get("erase", ()):
            yield from erasure.erase(store, task_id, key)
        args["erased"] = reply.get("erase")
        turn_page(args, reply)


def expire(store: Store, task_id: str, seconds: float | None) -> Op[bool]:
    after = None if seconds is None else checks.milliseconds(seconds, "seconds", zero=True)
    reply = yield from EXPIRE(store, store.task_id(task_id), {"after": after})
    if after is not None:
        yield KeepSwept()
    return reply["outcome"] == "set"
