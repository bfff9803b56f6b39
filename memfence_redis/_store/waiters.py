"""Reading which steps an effect has blocked. See lua/lib/waiters.lua."""

from .._redis.requests import Op, Page
from . import reads, records
from .addresses import Address
from .scanning import scan
from .store import Store


def waiters(store: Store, address: Address) -> Op[Page[records.Waiter]]:
    """Those of earlier rounds too, until their steps have gone."""
    if address.task_id:
        raw = yield from reads.field(store, address.task_id, "records", f"waiter:{address.key}")
        return [records.parse(raw, "a waiter")] if raw else [], None
    home = (yield from store.open()).partition_of(address.key)
    return (yield from _parsed(scan(home.slot, ["HSCAN", home.effect(address.key)], "waiter:*")))


def _parsed(page: Op[Page[bytes]]) -> Op[Page[records.Waiter]]:
    words, following = yield from page
    return [records.parse(raw, "a waiter") for raw in words[1::2]], following and _parsed(following)


def has_conflicts(effect: records.Effect) -> bool:
    return "waiting" in effect and effect["waiting"]["mismatches"] + effect["waiting"]["disputes"] > 0


def open_conflict(effect: records.Effect, waiter: records.Waiter) -> records.Conflict | None:
    """The waiter's conflict, unless a person has ruled on it since."""
    if (conflict := waiter.get("conflict")) is None:
        return None
    since = effect["waiting"].get("rulings", [])[conflict["rulings_before"] :]
    return None if any(ruling != "new" or "call" in conflict for ruling in since) else conflict
