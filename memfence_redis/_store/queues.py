"""What is known of the roles and their workers."""

import orjson

from .._redis.requests import Call, Op, for_each
from .keys import Partition
from .reads import server_time
from .store import Store


def known_roles(store: Store) -> Op[set[str]]:
    """Every role that has been served, sent a step or paused."""
    return set((yield from roles_and_pauses(store)))


def roles_and_pauses(store: Store) -> Op[dict[str, bool]]:
    def counted_in(partition: Partition) -> Op[list[bytes]]:
        return list((yield Call(partition.slot, ("HKEYS", partition.key("counts")))))

    pages = yield from for_each(counted_in, (yield from store.open()).partitions)
    fields = {field.decode() for page in pages for field in page}
    return {role: f"{role}:pause" in fields for role in {field.partition(":")[0] for field in fields}}


def live_workers(store: Store) -> Op[dict[str, list[str]]]:
    """The roles that each serves."""
    home = (yield from store.open()).partitions[0]
    now = yield from server_time(home)
    return dict(map(orjson.loads, (yield Call(home.slot, ("ZRANGE", home.key("workers"), now, "+inf", "BYSCORE")))))
