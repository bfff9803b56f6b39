"""Listing a task's namespaces, and the writes that were refused in it."""

from typing import NamedTuple

from .._redis.requests import Op
from .._store import reads, records, seals
from .._store.store import Store
from ..models import Incident
from .scripts import HEAD


class Standing(NamedTuple):
    """A namespace's record, unchecked. A damaged one has no revision."""

    mem_ns: str
    mem_rev: int | None
    owners: tuple[str, ...] = ()
    locked_by: str | None = None


def standings(store: Store, task_id: str) -> Op[list[Standing]]:
    task_id = store.task_id(task_id)
    found = yield from reads.namespaces(store, task_id)
    now = yield from reads.server_time((yield from store.open()).partition_of(task_id))
    return [_standing(name, found[name], now) for name in sorted(found)]


def _standing(mem_ns: str, record: records.Namespace | None, now: int) -> Standing:
    try:
        if record:
            lock = record.get("lock")
            holder = lock["agent"] if lock and lock["till"] > now else None
            return Standing(mem_ns, record["rev"], tuple(sorted(record.get("owners", ()))), holder)
    except (LookupError, TypeError):
        pass
    return Standing(mem_ns, None)


def namespaces(store: Store, task_id: str) -> Op[list[str]]:
    return [standing.mem_ns for standing in (yield from standings(store, task_id)) if standing.mem_rev != 0]


def incidents(store: Store, task_id: str) -> Op[list[Incident]]:
    found = yield from reads.incidents(store, store.task_id(task_id))
    return [
        Incident(
            kind=record["kind"],
            agent_id=record["agent"],
            mem_ns=record.get("ns"),
            step_id=record.get("step"),
            timestamp=seals.timestamp(record["at"]),
        )
        for record in sorted(found, key=lambda record: record["number"])
    ]


def owners(store: Store, task_id: str, mem_ns: str) -> Op[list[str]]:
    reply = yield from HEAD(store, store.task_id(task_id), {"ns": store.namespace(mem_ns)})
    return sorted(reply["head"].get("owners", ()))
