"""What is known of the roles and their workers."""

import orjson

from .._requests import Call, Op, for_each
from .keys import Partition
from .reads import server_time
from .receipts import RESEND_WINDOW
from .scripts.steps import ANNOUNCE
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


def announce(store: Store, worker: str, roles: list[str], seconds: float | None) -> Op[None]:
    """Lists a worker as alive for so long, or with None, no longer."""
    home = (yield from store.open()).partitions[0]
    key, member = home.key("workers"), orjson.dumps([worker, roles])
    if seconds is None:
        yield Call(home.slot, ("ZREM", key, member), patience=0)
        return
    yield from ANNOUNCE(
        store, "", {"worker": member.decode(), "lease": int(seconds * 1000)}, partition=home, patience=0
    )


def shorten_delivery(store: Store, task_id: str, run_id: str) -> Op[None]:
    """Once its outbox step has landed, a proof of delivery is needed only against re-sends."""
    partition = (yield from store.open()).partition_of(task_id)
    yield Call(partition.slot, ("PEXPIRE", partition.delivery(run_id), int(RESEND_WINDOW * 1000)), patience=1)
