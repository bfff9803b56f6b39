"""Putting an exported task into a store, under any prefix and any number of partitions."""

from collections.abc import Iterator
from itertools import groupby
from typing import IO, Any

import orjson

from .._effects.scripts import RESTORE_EFFECT, RestoreArgs
from .._redis.requests import Op
from .._store import export_format, files, reads, records, seals
from .._store.addresses import business_address
from .._store.export_format import Field
from .._store.files import on_files
from .._store.store import FORMAT, Store
from .._store.vault import Encrypting
from ..errors import Damaged, InvalidInput
from .drafts import Draft, in_use
from .exports import spool
from .scripts import PublishArgs

_OF_A_TASK = ("steps", "incidents", "kept", "layouts", "drift", "unlanded")


def restore(store: Store, path: Any) -> Op[str]:
    location = files.location(path, "The path")
    with spool() as copy:
        header = yield from on_files(_checked, store, location, copy)
        task_id = store.task_id(header["task_id"])
        yield from _require_same_keys(store, location, header.get("hashing_key"))
        if (yield from reads.task(store, task_id)):
            raise in_use(task_id)
        draft = Draft(store, task_id)
        yield from draft.publish(_write(draft, export_format.fields_in(copy)))
    return task_id


def _checked(store: Store, location: str, copy: IO[bytes]) -> dict[str, Any]:
    with files.reading(location) as source:
        header = export_format.checked_copy(source, location, store.sealer, copy)
    if header["format"] > FORMAT:
        raise InvalidInput(f"{location} is from a later release.", "Upgrade memfence.")
    for field in export_format.fields_in(copy):
        stored = seals.split(field.value) if field.hash == "data" and field.name[:1].isdigit() else None
        if stored and stored.key_id and not store.sealer.accepts(stored.key_id):
            raise export_format.other_secret(f"An entry in {location}")
    return header


def _require_same_keys(store: Store, location: str, wrapped_keys: dict[str, str] | None) -> Op[None]:
    """A new store takes over the export's hashing key, under which its heads and its effects are known."""
    theirs = None if wrapped_keys is None else Encrypting(store.sealer.secrets, wrapped_keys)
    if theirs and not (yield from store.read_manifest()):
        store.sealer.vault = theirs
    if theirs or not store.vault.encrypts:
        yield from store.open(create=True)
    store.require_secret()
    if (theirs and theirs.hashing_key) != store.vault.hashing_key:
        cause = (
            f"{location} is {'' if theirs else 'not '}encrypted, and this store is{' not' if theirs else ''}."
            if bool(theirs) != store.vault.encrypts
            else f"{location} comes from an encrypted store that was created under another secret than this one."
        )
        raise InvalidInput(cause, "Nothing was written. Restore it under a new prefix, which will be like its own.")


def _write(draft: Draft, fields: Iterator[Field]) -> Op[PublishArgs]:
    moved: dict[str, str] = {}  # the keys of effects under business keys, which the prefix is part of
    for name, some in groupby(fields, lambda field: field.hash):
        if name.startswith("effect:"):
            parts = {field.name.partition(b":")[0].decode(): field.value for field in some}
            moved[name.partition(":")[2]] = yield from _restore_effect(draft.store, parts)
        else:
            for field in some:
                yield from draft.put(*_adapted(field, moved))
    return {"beside": draft.keys, "roles": [], "retention": draft.store.retention}


def _restore_effect(store: Store, parts: dict[str, bytes]) -> Op[str]:
    """Under each name that its tool has had. What only concerned the steps that waited for it is left behind."""
    effect: records.Effect = records.parse(parts["effect"], "an effect")
    tools = [effect["tool"], *effect.get("copies", {}).values()]
    addresses = [business_address(store.prefix, tool, effect.get("key") or "") for tool in tools]
    effect.pop("waiting", None)
    effect["address"] = addresses[0].key
    copies = {address.key: tool for address, tool in zip(addresses[1:], tools[1:], strict=True)}
    effect |= {"copies": copies} if copies else {}
    for address, tool in zip(addresses, tools, strict=True) if effect["state"] not in ("pending", "approved") else ():
        record = effect if address is addresses[0] else records.copy_of(effect, address.key, tool)
        args: RestoreArgs = {"effect": orjson.dumps(record), "result": parts.get("result")}
        if record is effect:
            args |= {"arguments": parts.get("arguments"), "decision": parts.get("decision")}
        yield from RESTORE_EFFECT(store, address, args)
    return addresses[0].key


def _adapted(field: Field, moved: dict[str, str]) -> Field:
    kind, _, rest = field.name.decode(errors="replace").partition(":")
    if (field.hash, kind) == ("records", "business"):
        return field._replace(name=f"business:{moved.get(rest, rest)}".encode())
    if (field.hash, kind) not in (("memory", "task"), ("memory", "ns"), ("data", "journal"), ("work", "step")):
        return field
    try:
        record = records.parse(field.value, kind)
    except Damaged:
        return field
    if kind == "task":
        record = {name: record[name] for name in _OF_A_TASK if name in record}
    elif kind == "ns":  # nobody holds the copy's lock
        if record.pop("lock", None) is None:
            return field
    elif kind == "step":  # a dead letter that its run has done without, or a halted child of one
        record["uncounted"] = True
        if record.pop("queued", None) is not None:
            record |= {"state": "parked", "parked": {}}
    elif "business" in record:
        record["key"] = moved.get(record["key"], record["key"])
    return field._replace(value=orjson.dumps(record))
