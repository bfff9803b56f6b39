"""Pausing a role. Each partition keeps the pause itself, so that no script there begins a step of that role."""

from typing import Any

from .._redis.requests import Op
from .._store.store import Store
from .._worker.scripts import PAUSE, PauseArgs
from . import bulk, handlers


def set_paused(store: Store, role: Any, paused: bool) -> Op[bool]:
    args: PauseArgs = {"roles": [handlers.resolve(store, role)[0]], "paused": paused}
    partitions = (yield from store.open(create=True)).partitions
    replies = yield from bulk.act_on_each(lambda partition: PAUSE(store, "", args, partition=partition), partitions)
    return any(reply["outcome"] == "changed" for reply in replies)
