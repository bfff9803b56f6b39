"""What is known of the roles and their workers."""

import contextlib

import orjson

from .._redis.requests import Call, Op, ServerFull, for_each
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


def declare_namespaces(store: Store, by_role: dict[str, str | None]) -> Op[None]:
    """So that others can leave a role's namespace alone while it is still empty."""
    home = (yield from store.open()).partitions[0]
    before, key = (yield from declared_namespaces(store)), home.key("declared")
    for role, name in by_role.items():
        if before.get(role) != name:
            with contextlib.suppress(ServerFull):  # a worker must be able to start and drain it
                command = ("HSET", key, role, name) if name else ("HDEL", key, role)
                yield Call(home.slot, command, waits_for_room=False)


def declared_namespaces(store: Store) -> Op[dict[str, str]]:
    home = (yield from store.open()).partitions[0]
    words = [word.decode() for word in (yield Call(home.slot, ("HGETALL", home.key("declared"))))]
    return dict(zip(words[::2], words[1::2], strict=True))


def live_workers(store: Store) -> Op[dict[str, list[str]]]:
    """The roles that each serves."""
    home = (yield from store.open()).partitions[0]
    now = yield from server_time(home)
    return dict(map(orjson.loads, (yield Call(home.slot, ("ZRANGE", home.key("workers"), now, "+inf", "BYSCORE")))))
