"""Reading one task's records and values. Each is a lookup or a paged scan of that task; none scans the keyspace."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from .._redis.requests import Call, Op, Page
from ..errors import Damaged
from . import records
from .addresses import Address
from .keys import Partition, entry_field
from .messages import EventId
from .scanning import literally, scan, scan_pairs
from .scripts import ENTRIES, LOGGED
from .store import Store

PAGE = 200


def server_time(partition: Partition, patience: float | None = None) -> Op[int]:
    seconds, micros = yield Call(partition.slot, ("TIME",), patience=patience)
    return int(seconds) * 1000 + int(micros) // 1000


def task(store: Store, task_id: str) -> Op[dict[str, Any] | None]:
    """None too if it is being deleted."""
    raw = yield from _ask(store, task_id, "HGET", "memory", "task")
    return None if raw is None or "deleting" in (record := records.parse(raw, "a task")) else record


def size(store: Store, task_id: str, key: str) -> Op[int]:
    return _ask(store, task_id, "HLEN", key)


def run(store: Store, task_id: str, run_id: str) -> Op[records.Run | None]:
    raw = yield from _ask(store, task_id, "HGET", "records", f"run:{run_id}")
    return None if raw is None else records.parse(raw, f"run {run_id}")


def runs(store: Store, task_id: str) -> Op[dict[str, records.Run]]:
    return _records(store, task_id, "records", "run")


def step(store: Store, task_id: str, step_id: int) -> Op[records.Step | None]:
    raw = yield from _ask(store, task_id, "HGET", "work", f"step:{step_id}")
    return None if raw is None else records.parse(raw, f"step {step_id}")


def steps(store: Store, task_id: str) -> Op[list[records.Step]]:
    return list((yield from _records(store, task_id, "work", "step")).values())


def requests(store: Store, task_id: str) -> Op[set[Address]]:
    """The effects that the task's unfinished steps have asked approval for or waited on."""
    listed: dict[str, records.Request] = yield from _records(store, task_id, "work", "request")
    return {Address.parse(request["address"]) for request in listed.values()}


def joins(store: Store, task_id: str) -> Op[list[records.Join]]:
    return list((yield from _records(store, task_id, "work", "join")).values())


def waits(store: Store, task_id: str) -> Op[list[records.Wait]]:
    return list((yield from _records(store, task_id, "work", "wait")).values())


def inboxes(store: Store, task_id: str) -> Op[dict[str, records.Inbox]]:
    return _records(store, task_id, "work", "inbox")


def signals(store: Store, task_id: str, places: Iterable[tuple[str, int]]) -> Op[list[bytes | None]]:
    return values(store, task_id, [f"signal:{number}:{name}" for name, number in places])


def events(store: Store, task_id: str, ids: Iterable[EventId]) -> Op[list[bytes | None]]:
    return values(store, task_id, [f"event:{each.run}:{each.number}" for each in ids])


def journal_entries(
    store: Store, task_id: str, places: Iterable[tuple[int, int]]
) -> Op[list[records.JournalEntry | None]]:
    found = yield from values(store, task_id, [f"journal:{step_id}:{number}" for step_id, number in places])
    return [records.parse(raw, "a step's journal") if raw else None for raw in found]


def business_effects(store: Store, task_id: str) -> Op[list[Address]]:
    """Those that its steps and locks have called, whoever ran them."""
    found = yield from _scan(store, store.task_id(task_id), "records", "business")
    return [Address(key, None) for key in found | (yield from _scan(store, task_id, "left", "business"))]


def incidents(store: Store, task_id: str) -> Op[list[records.Incident]]:
    return list((yield from _records(store, task_id, "memory", "incident")).values())


def effects(store: Store, task_id: str) -> Op[list[Address]]:
    return [Address(key, task_id) for key in (yield from _scan(store, task_id, "records", "effect"))]


def namespaces(store: Store, task_id: str) -> Op[dict[str, records.Namespace | None]]:
    """Those that have a head. A damaged one is None."""

    def parsed(raw: bytes) -> records.Namespace | None:
        try:
            return records.parse(raw, "a namespace")  # type: ignore[no-any-return]
        except Damaged:
            return None

    return {name: parsed(raw) for name, raw in (yield from _scan(store, task_id, "memory", "ns")).items()}


def logged_namespaces(store: Store, task_id: str) -> Op[set[str]]:
    """Those that have a log, whether or not they still have a head."""
    names, cursor = set[str](), None
    while cursor != "0":
        page = yield from LOGGED(store, task_id, {"cursor": cursor or "0"})
        names.update(name.decode(errors="replace") for name in page["names"])
        cursor = str(page["cursor"])
    return names


def last_logged(store: Store, task_id: str, mem_ns: str) -> Op[int]:
    """The highest revision in a namespace's log, found without its head."""
    pattern = "[1-9]*:" + literally(mem_ns)
    last, partition = 0, (yield from store.open()).partition_of(task_id)
    page: Op[Page[bytes]] | None = scan(
        partition.slot, ["HSCAN", partition.task_key("data", task_id)], pattern, count=20
    )
    while page:  # which holds the entries too, so only one is kept at a time
        words, page = yield from page
        for rev, _, name in (field.partition(b":") for field in words[::2]):
            if rev.isdigit() and name == mem_ns.encode():
                last = max(last, int(rev))
    return last


def entries(store: Store, task_id: str, wanted: Iterable[tuple[str, int]]) -> Op[list[bytes | None]]:
    """The stored entry of the first of these namespaces and revisions, and of as many more as make a page."""
    return _values(store, task_id, [entry_field(mem_ns, rev) for mem_ns, rev in islice(wanted, PAGE)])


def few_entries(store: Store, task_id: str, mem_ns: str, revisions: range) -> Op[list[bytes | None]]:
    """All of them, however large. A script, which could stop early, takes ten times as long."""
    return _ask(store, task_id, "HMGET", "data", *(entry_field(mem_ns, rev) for rev in revisions))


def entry(store: Store, task_id: str, mem_ns: str, mem_rev: int) -> Op[bytes | None]:
    return (yield from _values(store, task_id, [entry_field(mem_ns, mem_rev)]))[0]


def pruning_note(store: Store, task_id: str, mem_ns: str) -> Op[bytes | None]:
    return _ask(store, task_id, "HGET", "data", f"floor:{mem_ns}")


def step_input(store: Store, task_id: str, step_id: int) -> Op[bytes | None]:
    return _ask(store, task_id, "HGET", "data", f"input:{step_id}")


def traceback(store: Store, task_id: str, step_id: int) -> Op[bytes | None]:
    return _ask(store, task_id, "HGET", "data", f"traceback:{step_id}")


def _values(store: Store, task_id: str, fields: Sequence[str]) -> Op[list[bytes | None]]:
    return (yield from ENTRIES(store, task_id, {"fields": fields}))["values"]


def values(store: Store, task_id: str, fields: Sequence[str]) -> Op[list[bytes | None]]:
    found: list[bytes | None] = []
    while page := fields[len(found) : len(found) + PAGE]:
        found += yield from _values(store, task_id, page)
    return found


def _records(store: Store, task_id: str, key: str, kind: str) -> Op[dict[str, Any]]:
    found = yield from _scan(store, task_id, key, kind)
    return {name: records.parse(raw, f"{kind} {name}") for name, raw in found.items()}


def _scan(store: Store, task_id: str, key: str, kind: str) -> Op[dict[str, bytes]]:
    """The fields `kind:<name>` of one of the task's hashes, by name."""
    found = yield from fields(store, task_id, key, f"{kind}:*")
    return {field[len(kind) + 1 :]: raw for field, raw in found.items()}


def fields(store: Store, task_id: str, key: str, match: str = "*") -> Op[dict[str, bytes]]:
    partition = (yield from store.open()).partition_of(task_id)
    found = yield from scan_pairs(partition.slot, ["HSCAN", partition.task_key(key, task_id)], match)
    return {name: store.vault.reveal(task_id, raw) for name, raw in found.items()}


def field(store: Store, task_id: str, key: str, name: str) -> Op[bytes | None]:
    return _ask(store, task_id, "HGET", key, name)


def _ask(store: Store, task_id: str, command: str, key: str, *args: Any) -> Op[Any]:
    partition = (yield from store.open()).partition_of(task_id)
    return store.vault.reveal(task_id, (yield Call(partition.slot, (command, partition.task_key(key, task_id), *args))))
