"""What Redis holds under a prefix, read with plain commands.

Key names, the entry's layout and its seal are spelled out here a second time on purpose: a checker that
borrowed the client's would share its mistakes.
"""

import json
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from redis.crc import key_slot

from .._base import engine_of
from .._redis.requests import Call, Op, Pipeline
from ..client import MemFence

_PAGE = 1000
_TASK_KINDS = ("memory", "data", "work", "records")
_STORE_KINDS = ("effect", "schedules", "receipts", "lapses", "replicas", "declared", "archiving", "notices")
_OF_A_STEP = ("input", "memo", "journal", "traceback", "errors", "given", "returned", "output", "branched")
_SCRAPS = ("listed", "cause", "said", "ended")


class Revision(NamedTuple):
    seal: bytes
    prev_seal: bytes
    prev_hash: bytes
    hash: bytes
    sealed: bool
    metadata: dict[str, Any]
    payload: Any


class Task(NamedTuple):
    """`logs` has each namespace's revisions by number. The other fields are the task's hashes, as stored."""

    logs: dict[str, dict[int, Revision]]
    memory: dict[str, bytes]
    data: dict[str, bytes]
    work: dict[str, bytes]
    records: dict[str, bytes]

    def payloads(self, mem_ns: str) -> list[Any]:
        return [revision.payload for _, revision in sorted(self.logs.get(mem_ns, {}).items())]

    def writes(self, mem_ns: str) -> list[str]:
        """The ids of the writes in a namespace, or of the items in a list."""
        return [each["op"] for payload in self.payloads(mem_ns) if payload for each in items_in(payload)]

    def result(self) -> Any:
        """For a task with one run. Like arguments, it is stored behind a checksum."""
        run_id = next(field for field in self.records if field.startswith("run:")).removeprefix("run:")
        return json.loads(self.data[f"result:{run_id}"][8:])

    def arguments_of(self, tool: str) -> list[Any]:
        effects = {field[7:]: json.loads(raw) for field, raw in self.records.items() if field.startswith("effect:")}
        return [json.loads(self.data[f"arguments:{key}"][8:]) for key, each in effects.items() if each["tool"] == tool]

    def runs(self) -> list[dict[str, Any]]:
        return [json.loads(raw) for field, raw in self.records.items() if field.startswith("run:")]

    def signals(self, name: str) -> list[Any]:
        """Those that no wait has taken, oldest first. Each is stored behind a byte of trust and a checksum."""
        fields = ((field.split(":", 2), raw) for field, raw in self.data.items() if field.startswith("signal:"))
        kept = {int(number): raw for (_, number, each), raw in fields if each == name}
        return [json.loads(raw[9:]) for _, raw in sorted(kept.items())]

    def events(self) -> list[list[Any]]:
        """The id, kind and data of each, for a task with one run."""
        found = {}
        for field, raw in self.data.items():
            if field.startswith("event:"):
                (_, run_id, number), (header, _, data) = field.split(":"), raw.partition(b"\n")
                found[int(number)] = [f"{run_id}-{number}", header.split()[2].decode(), json.loads(data)]
        return [event for _, event in sorted(found.items())]

    def scraps(self) -> list[str]:
        """What only unfinished work should have, or a step in a run's history."""
        past = {str(json.loads(raw)["id"]) for field, raw in self.data.items() if field.startswith("past:")}
        fields = [(field, *field.split(":")[:2]) for field in self.data if ":" in field]
        locked = [field for field, raw in self.memory.items() if field.startswith("ns:") and "lock" in json.loads(raw)]
        return [
            *self.work,
            *locked,
            *(field for field, kind, step in fields if kind in _SCRAPS or (kind in _OF_A_STEP and step not in past)),
        ]


def items_in(payload: Any) -> list[Any]:
    return payload if isinstance(payload, list) else [payload]


def ask(request: object) -> Op[Any]:
    return (yield request)


def call_on(key: str, command: str, *args: object) -> Call:
    return Call(key_slot(key.encode()), (command, key, *args))


class Stored:
    def __init__(self, fence: MemFence) -> None:
        engine = engine_of(fence)
        self._prefix, self._run, self._topology = fence.prefix, engine.blocking.run, engine.topology
        self._layout = self._run(engine.store.open())

    def call(self, key: str, command: str, *args: object) -> Any:
        return self._run(ask(call_on(key, command, *args)))

    def key(self, kind: str, task_id: str) -> str:
        return f"{self._layout.partition_of(task_id).stem}{kind}:{task_id}"

    def keys(self, match: str = "[^_]*") -> Iterator[str]:
        """The keys under the prefix, on every primary that can have one. By default, not those of a store below it."""
        slots = [key_slot(f"{self._prefix}:manifest".encode()), *(p.slot for p in self._layout.partitions)]
        for slot in slots:
            self._run(ask(Call(slot, ("PING",))))  # which finds the slot's node, however long that takes
        for slot in {self._topology.known(slot) or slot: slot for slot in slots}.values():
            cursor = None
            while cursor != b"0":
                scan = Call(slot, ("SCAN", cursor or 0, "MATCH", f"{self._prefix}:{match}", "COUNT", _PAGE))
                cursor, keys = self._run(ask(scan))
                yield from (key.decode() for key in keys)

    def task_ids(self) -> set[str]:
        return {name for kind, name in map(_kind_and_name, self.keys()) if kind in _TASK_KINDS}

    def expired_task_ids(self) -> set[str]:
        """Those that have left an index of their effects, for a later delete to erase."""
        return {name for kind, name in map(_kind_and_name, self.keys()) if kind == "left"}

    def task(self, task_id: str) -> Task:
        keys = [self.key(kind, task_id) for kind in _TASK_KINDS]
        pages = self._run(ask(Pipeline([call_on(key, "HSCAN", 0, "COUNT", _PAGE) for key in keys])))
        memory, data, work, records = map(self._hash, keys, pages)
        logs: dict[str, dict[int, Revision]] = {}
        for field, raw in data.items():
            rev, _, mem_ns = field.partition(":")
            if rev.isdigit():
                logs.setdefault(mem_ns, {})[int(rev)] = _revision(task_id, mem_ns, raw)
        return Task(logs, memory, data, work, records)

    def pending_chores(self) -> int:
        """Above 0 while a submit is still to be delivered or a request to be withdrawn. Those outlast their runs."""
        count = 0
        for partition in self._layout.partitions:
            outbox = [raw for field, raw in self._hash(partition.key("counts")).items() if field.startswith("@outbox:")]
            count += sum(int(raw) if raw.isdigit() else 1 for raw in outbox)  # a tally, or a sign that some are queued
            count += sum(timer.startswith(b"withdraw:") for timer in self.call(partition.key("due"), "ZRANGE", 0, -1))
        return count

    def unfinished(self, key: str) -> bool:
        """Whether the key holds a step's message, timer or tally."""
        kind, _ = _kind_and_name(key)
        if kind in ("queue", "ready"):
            return bool(self.call(key, "XLEN"))
        if kind == "due":
            return not all(timer.startswith((b"history:", b"forget:")) for timer in self.call(key, "ZRANGE", 0, -1))
        return kind == "lines" or (kind == "counts" and any(":" in field for field in self._hash(key)))

    def outlives_tasks(self, key: str) -> bool:
        """Whether the key may still be there when every task has been deleted."""
        kind, _ = _kind_and_name(key)
        if kind in ("queue", "ready", "counts"):
            return not self.unfinished(key)
        if kind in ("open", "attention"):  # effects under business keys stay
            return not any(b"@" in each or each.startswith((b"step", b"q")) for each in self.call(key, "ZRANGE", 0, -1))
        if kind in ("delivery", "permits", "pace"):
            stem, _, name = key.partition("}:")
            if self.call(f"{stem}}}:lapses", "ZSCORE", name) is not None:  # a sweep will remove it
                return True
        if kind in _STORE_KINDS or key in (f"{self._prefix}:manifest", f"{self._prefix}:replicas"):
            return True
        return bool(self.call(key, "PTTL") != -1)

    def remove_all(self) -> None:
        """Until none is left, since a killed client's last calls may still be on their way."""
        while keys := list(self.keys("*")):
            self.call(keys[0], "UNLINK")  # a batch hides its errors, and this raises them
            for start in range(1, len(keys), _PAGE):
                self._run(ask(Pipeline([call_on(key, "UNLINK") for key in keys[start : start + _PAGE]])))

    def _hash(self, key: str, first_page: object = None) -> dict[str, bytes]:
        """A first page that a batch failed to get is asked for again."""
        cursor, flat = first_page if isinstance(first_page, list) else (0, [])
        while cursor != b"0":
            cursor, more = self.call(key, "HSCAN", cursor, "COUNT", _PAGE)
            flat += more
        return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


def _kind_and_name(key: str) -> tuple[str, str]:
    kind, _, name = key.partition("}:")[2].partition(":")
    return kind, name


def _revision(task_id: str, mem_ns: str, raw: bytes) -> Revision:
    metadata, _, payload = raw[96:].partition(b"\n")
    digest = sha256(payload).digest()
    parts = b"entry", task_id.encode(), mem_ns.encode(), raw[32:96], digest, metadata
    sealed = sha256(b"".join(b"%d:%b" % (len(part), part) for part in parts)).digest() == raw[:32]
    fields, value = (json.loads(metadata), json.loads(payload)) if sealed else ({}, None)
    return Revision(raw[:32], raw[32:64], raw[64:96], digest, sealed, fields, value)
