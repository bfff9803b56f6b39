"""What is known of the roles and their workers."""

import orjson

from .._redis.requests import Call, Op, for_each
from .keys import Partition
from .reads import server_time
from .store import Store


def known_roles(store: Store) -> Op[set[str]]:
    """Every role that has been served or sent a step."""

    def counted_in(partition: Partition) -> Op[list[bytes]]:
        return list((yield Call(partition.slot, ("HKEYS", partition.key("counts")))))

    pages = yield from for_each(counted_in, (yield from store.open()).partitions)
    return {field.decode().partition(":")[0] for page in pages for field in page}


def live_workers(store: Store) -> Op[dict[str, list[str]]]:
    """The roles that each serves."""
    home = (yield from store.open()).partitions[0]
    now = yield from server_time(home)
    return dict(map(orjson.loads, (yield Call(home.slot, ("ZRANGE", home.key("workers"), now, "+inf", "BYSCORE")))))
