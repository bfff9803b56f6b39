"""Writing a task to a file, a page at a time."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import orjson

from .._redis.requests import Call, Op
from .._store import files, reads, records, seals
from .._store.addresses import Address
from .._store.export_format import Field, Writer
from .._store.files import on_files
from .._store.store import FORMAT, Store
from .._store.vault import Encrypting
from ..errors import Damaged, InvalidInput, Unavailable

_TRIES, _PAGE_BYTES = 3, 2**20


def export(store: Store, task_id: str, path: Any) -> Op[None]:
    task_id, location = store.task_id(task_id), files.location(path, "The path")
    with spool() as file:
        yield from write(store, task_id, file)
        yield from on_files(files.save, file, location)


@contextlib.contextmanager
def spool() -> Iterator[IO[bytes]]:
    try:
        with tempfile.NamedTemporaryFile(prefix="memfence-") as file:
            yield file
    except OSError as error:
        raise Unavailable(f"A temporary file failed: {error.strerror}.", "Make room, or set TMPDIR.") from None


def write(store: Store, task_id: str, file: IO[bytes], *, for_archive: bool = False) -> Op[list[str]]:
    """Starts again if the task changes meanwhile. Returns the keys of its effects under business keys.

    An erasure finds an archive through the effect's record, which names the task that ran it. So in the archive of
    any other task, or if that record is to lapse, the effect is written as erased.
    """
    yield from store.open()
    store.require_secret()
    for _ in range(_TRIES):
        before = yield from _state_of(store, task_id)
        file.seek(0), file.truncate()
        header: dict[str, Any] = {"task_id": task_id, "format": FORMAT, "exported": seals.timestamp()}
        if isinstance(store.vault, Encrypting):
            header["hashing_key"] = store.vault.wrapped_key()
        writer, addresses = Writer(file, store.sealer, header), (yield from reads.business_effects(store, task_id))
        for address in addresses:
            writer.add((yield from _business_effect(store, address, task_id if for_archive else None)))
        for name in "memory", "records", "work", "data":  # a record that says "done" has its result by then
            yield from _write_hash(store, task_id, name, writer)
        if before == (yield from _state_of(store, task_id)):
            yield from on_files(writer.finish)
            return [address.key for address in addresses]
    raise Unavailable(f"Task {task_id!r} kept changing while it was exported.", "Try again when it is idle.")


def _state_of(store: Store, task_id: str) -> Op[object]:
    if not (task := (yield from reads.task(store, task_id))):
        raise InvalidInput(f"There is no task {task_id!r}.", "Check the id and the prefix.")
    if task["open"]:
        raise InvalidInput(
            f"Task {task_id!r} has a run that is unfinished or has dead letters, which a copy could run a second time.",
            "Let it finish, or retry or cancel it.",
        )
    heads = {name: ns and ns["seal"] for name, ns in (yield from reads.namespaces(store, task_id)).items()}
    return task["incarnation"], task["steps"], heads, (yield from reads.size(store, task_id, "data"))


def _business_effect(store: Store, address: Address, only_of: str | None) -> Op[list[Field]]:
    home, key = (yield from store.open()).partition_of(address.key), address.key
    names = [f"{part}:{key}".encode() for part in ("effect", "arguments", "result", "decision")]
    values = yield Call(home.slot, ("HMGET", home.effect(key), *names))
    fields = [Field(f"effect:{key}", name, value) for name, value in zip(names, values, strict=True) if value]
    try:
        effect: records.Effect = records.parse(values[0] or b"", "an effect")
    except Damaged:
        return []
    origin = effect.get("origin")
    is_out_of_reach = only_of is not None and ("keep" in effect or not origin or origin["task_id"] != only_of)
    return [erased(fields[0])] if is_out_of_reach or effect.get("erasure") == "due" else fields


def erased(record: Field) -> Field:
    effect = orjson.loads(record.value) | {"erasure": "done"}
    return record._replace(value=orjson.dumps({name: value for name, value in effect.items() if name != "error"}))


def _write_hash(store: Store, task_id: str, name: str, writer: Writer) -> Op[None]:
    """Each page is sorted, and a small task is one page."""
    partition, cursor, count = (yield from store.open()).partition_of(task_id), b"", 16
    page, size = list[Field](), 0
    while cursor != b"0":
        cursor, words = yield Call(
            partition.slot, ("HSCAN", partition.task_key(name, task_id), cursor or 0, "COUNT", count)
        )
        page += [Field(name, *pair) for pair in zip(words[::2], words[1::2], strict=True)]
        size += (more := sum(map(len, words)))
        count = max(1, min(4 * count, 500, count * _PAGE_BYTES // (more + 1)))
        if size > _PAGE_BYTES:
            yield from on_files(writer.add, sorted(page, key=_in_reading_order))
            page, size = [], 0
    writer.add(sorted(page, key=_in_reading_order))


def _in_reading_order(field: Field) -> list[bytes]:
    parts = [part.zfill(12) if part.isdigit() else part for part in field.name.split(b":")]
    return [b"", *parts[1:], parts[0]] if parts[0].isdigit() else parts
