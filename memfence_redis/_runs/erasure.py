"""Erasing what effects under business keys hold. They are in other slots than tasks, so each takes a call."""

import logging
from collections.abc import Sequence

from .._effects.scripts import EFFECT, ERASE_EFFECT, FINISH_EFFECT, FinishArgs
from .._redis.requests import Op, for_each
from .._store import records
from .._store.addresses import Address
from .._store.store import Store
from .._util import log


def erase(store: Store, task_id: str | None, key: str, seen: tuple[str, ...] = ()) -> Op[bool]:
    """Safe to repeat. For a task, it leaves alone an effect that another ran, whose result this one only got."""
    reply = yield from ERASE_EFFECT(store, Address(key, None), {"origin": task_id})
    if reply["outcome"] == "erased":
        log.emit(logging.INFO, "effect_erased", task_id=task_id, effect=key)
    if (effect := reply.get("effect")) is None:
        return reply["outcome"] == "erased"
    for copy_key, tool in effect["copies"].items():
        # A copy may still be on its way. An erased one takes its place first.
        copy: records.Effect = {**records.copy_of(effect, copy_key, tool), "erasure": "due"}
        args: FinishArgs = {"effect": copy, "state": "done", "standalone": True}
        yield from FINISH_EFFECT(store, Address(copy_key, None), args)
        if copy_key not in seen:  # a tool may have been given an old name back
            yield from erase(store, task_id, copy_key, (*seen, key))
    return True


def progress(store: Store, task_id: str, addresses: Sequence[Address]) -> Op[tuple[int, list[str], int]]:
    """How many of these are erased, the ids of those that will be when they close, and how many another task ran."""
    erased, due, foreign = 0, [], 0
    replies = yield from for_each(lambda address: EFFECT(store, address, {}), addresses)
    for address, effect in zip(addresses, (reply.get("effect") for reply in replies), strict=True):
        if effect is None:  # it has expired, or was never claimed
            continue
        if (origin := effect.get("origin")) is None or origin["task_id"] != task_id:
            foreign += 1
        elif effect.get("erasure") == "due":
            due.append(address.public_id(effect["args"]))
        elif "erasure" in effect:
            erased += 1
    return erased, due, foreign
