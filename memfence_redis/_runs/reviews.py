"""Looking at the open effects whose time has come: a lease has lapsed, or a request or a reconciler is overdue."""

import time

from .._effects.scripts import REVIEW_EFFECT
from .._redis.requests import Call, Op, in_lockstep
from .._store import reads
from .._store.addresses import Address
from .._store.keys import Partition
from .._store.store import Store

_EVERY, _PAGE = 5, 100


def review(store: Store, *, at_once: bool = False) -> Op[None]:
    """Unless this client has lately done so. What fails is left for next time."""
    if store.layout and (at_once or time.monotonic() >= store.review_due):
        store.review_due, partitions = time.monotonic() + _EVERY, store.layout.partitions
        yield from in_lockstep(_review(store, partition) for partition in partitions)


def _review(store: Store, partition: Partition) -> Op[None]:
    if not (yield Call(partition.slot, ("EXISTS", partition.key("open")))):
        return
    seen, now = set[bytes](), (yield from reads.server_time(partition))  # its own, since another shard may be silent
    command = "ZRANGE", partition.key("open"), 0, now, "BYSCORE", "LIMIT", 0, _PAGE
    while due := set((yield Call(partition.slot, command))) - seen:
        for address in map(bytes.decode, due):
            yield from REVIEW_EFFECT(store, Address.parse(address), {"address": address})
        seen |= due
