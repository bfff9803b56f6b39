"""Deleting a task, now or when it expires."""

from typing import Literal

from .._redis.requests import KeepSwept, Op
from .._store import reads
from .._store.files import on_files
from .._store.script import Args, Reply, Script
from .._store.store import Store
from .._util import checks
from ..errors import InvalidInput
from . import erasure, waking
from .scripts import DELETE, EXPIRE, DeleteArgs, DeleteReply, turn_page
from .stopping import has_changed


def after_any_delete(script: Script[Args, Reply], store: Store, task_id: str, args: Args) -> Op[Reply]:
    """Runs a script that may create the task. If the task is still being deleted, it finishes that first."""
    if store.retention:
        yield KeepSwept()
    while (reply := (yield from script(store, task_id, args)))["outcome"] == "deleting":
        yield from _delete(store, task_id, {"cursor": "0", "roles": []})
    return reply


def delete(store: Store, task_id: str, erase_effects: bool = True, expect: str | None = None) -> Op[bool]:
    task_id = store.task_id(task_id)
    if not isinstance(erase_effects, bool):
        raise InvalidInput(f"erase_effects is {checks.brief.repr(erase_effects)}.", "Pass True or False.")
    args: DeleteArgs = {"cursor": "0", "roles": [], "start": "now", "erase": erase_effects}
    reply = yield from _delete(
        store, task_id, args | {"expect": None if expect is None else store.key(expect, "expect")}
    )
    if reply["outcome"] == "stale":
        raise has_changed(f"Task {task_id!r}", "deleted")
    was_there = reply["outcome"] == "deleted"
    for archive in (yield from store.archives_in_use()) if "has_archive" in reply else ():
        was_there |= yield from on_files(archive.remove, task_id)
    return was_there


def version_of(store: Store, task_id: str) -> Op[str]:
    """As lua/runs/delete.lua works it out."""
    if not (task := (yield from reads.task(store, store.task_id(task_id)))):
        return "none"
    size = 0 if task["open"] else (yield from reads.size(store, task_id, "data"))
    return f"{task['incarnation']}-{task.get('runs', 0)}-{task['open']}-{size}"


def delete_if_expired(
    store: Store,
    task_id: str,
    archive: Literal["claim", "take"] | None = None,
    archived: str | None = None,
    deleted: str | None = None,
) -> Op[DeleteReply]:
    args: DeleteArgs = {"cursor": "0", "roles": [], "start": "if_expired", "archive": archive, "archived": archived}
    return _delete(store, task_id, args | {"deleted": deleted})


def _delete(store: Store, task_id: str, args: DeleteArgs) -> Op[DeleteReply]:
    """The reply of its last call, or once it has begun, of its first as "deleted"."""
    begun: DeleteReply | None = None
    while True:
        reply = yield from DELETE(store, task_id, args)
        yield from waking.act_on_named_timers(store, reply)
        if reply["outcome"] not in ("more", "checking"):
            return begun or reply
        if reply["outcome"] == "more" and args.get("start"):  # or a later page could delete a new task of the same name
            begun, args = (
                {**reply, "outcome": "deleted"},
                {"cursor": "0", "roles": args["roles"], "erase": args.get("erase", False)},
            )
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
