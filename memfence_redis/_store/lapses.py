"""Removing the keys and receipts whose time is up. See lua/lib/lapses.lua."""

import time
from collections.abc import Iterable

from .._redis.requests import Op, in_lockstep
from .keys import Partition
from .scripts import LAPSE, LapseArgs
from .store import Store

_EVERY = 30


def remove(store: Store, partitions: Iterable[Partition], *, at_once: bool = False) -> Op[None]:
    """In those of the partitions where this client has not lately done so. One that fails is left for next time."""
    now = time.monotonic()
    due = [each for each in partitions if at_once or now >= store.lapses_due.get(each, 0)]
    store.lapses_due.update(dict.fromkeys(due, now + _EVERY))
    yield from in_lockstep(_remove(store, each) for each in due)


def _remove(store: Store, partition: Partition) -> Op[None]:
    args: LapseArgs = {"beside": [], "cursor": "0"}
    while True:
        reply = yield from LAPSE(store, "", args, partition=partition)
        args = {"beside": reply.get("due", []), "cursor": reply["cursor"]}
        if not args["beside"] and args["cursor"] == "0":
            return
