"""Describing effects."""

from collections.abc import Sequence
from functools import partial

from .._redis.requests import Op, Page, for_each
from .._store import indexes, places, reads, seals
from .._store.addresses import Address
from .._store.store import Store
from .._store.waiters import has_conflicts
from ..models import Effect, StateKeys
from .refusals import is_erased
from .scripts import EFFECT, InFull


def describe(store: Store, address: Address) -> Op[Effect | None]:
    return effect_in(store, (yield from EFFECT(store, address, {})), address)


def find_effect(store: Store, effect_id: str) -> Op[Effect | None]:
    return describe(store, Address.parse(effect_id))


def effect_in(store: Store, reply: InFull, address: Address) -> Effect | None:
    if not (record := reply.get("effect")):
        return None
    origin, decided, request = record.get("origin"), record.get("decided"), record.get("request", {})
    return Effect(
        id=address.public_id(record["args"]),
        tool=record["tool"],
        state=record["state"],
        key=record.get("key"),
        arguments=places.of_effect(store.vault, record, "arguments").shown(reply["arguments"]),
        result=places.of_effect(store.vault, record, "result").shown(reply["result"]),
        origin=StateKeys(**origin) if origin else None,
        runs=record.get("runs") or 0,
        changed=seals.timestamp(record["changed"]),
        error=record.get("error", "its arguments and its result were erased" if is_erased(record) else None),
        decided_by=decided["by"] if decided else None,
        reason=decided.get("reason") if decided else None,
        duplicate="duplicate" in record,
        mismatch=has_conflicts(record),
        version=reply["version"],
        erased=is_erased(record),
        times_out=seals.timestamp(request["till"]) if "till" in request and record["state"] == "pending" else None,
        untrusted="unlabelled content, such as an error"
        if (seen := request.get("untrusted")) is True
        else seen or None,
        effect_key=record.get("twin") or address.key,
    )


def describe_all(store: Store, addresses: Sequence[Address]) -> Op[list[Effect]]:
    return [effect for effect in (yield from for_each(partial(describe, store), addresses)) if effect]


def effects(store: Store, task_id: str | None) -> Op[Page[Effect]]:
    def of_task(task: str) -> Op[Page[Effect]]:
        addresses = {*(yield from reads.effects(store, task)), *(yield from reads.requests(store, task))}
        found = yield from describe_all(store, list(addresses))
        return sorted(found, key=lambda effect: effect.changed, reverse=True), None

    return (
        indexes.open_effects(store, partial(describe_all, store))
        if task_id is None
        else of_task(store.task_id(task_id))
    )
