"""Archiving the tasks whose time is up, and then deleting them.

Such a task waits in its partition's set `archiving`. Its export is named after its version, and it is deleted only if
it is still at that version. So two workers may do the same, or one may die at any point, and it is archived once.
"""

import logging
from functools import partial

from .._effects.scripts import EFFECT
from .._redis.requests import Call, Lease, Op, for_each
from .._store import export_format, files, reads, seals
from .._store.addresses import Address
from .._store.files import Archive, on_files
from .._store.keys import Partition
from .._store.store import Store
from .._util import log
from ..errors import InvalidInput, MemFenceError
from . import exports, retention

_LEASE, _PAGE = 15, 50  # the first as in lua/runs/delete.lua


def archive_some(store: Store, *, at_any_rate: bool = False) -> Op[float | None]:
    """A page of each partition. Returns 0, as the seconds to pause, if there may be more.

    `at_any_rate`, it also takes the tasks that another is working on or has failed at.
    """
    partitions = (yield from store.adopt(create=False)).partitions
    if not (archive := store.archive):
        return None
    if store.given_archive:
        yield from on_files(archive.create)
    now = "(+inf" if at_any_rate else (yield from reads.server_time(partitions[0]))

    def waiting(partition: Partition) -> Op[list[bytes]]:
        return list(
            (yield Call(partition.slot, ("ZRANGE", partition.key("archiving"), 0, now, "BYSCORE", "LIMIT", 0, _PAGE)))
        )

    pages, has_moved = (yield from for_each(waiting, partitions)), False
    for partition, page in zip(partitions, pages, strict=True):
        for task_id in page:
            try:
                has_moved |= yield from _archive(store, archive, partition, task_id.decode(), at_any_rate)
            except MemFenceError as error:
                log.emit(logging.ERROR, "archive_failed", task_id=task_id.decode(), error=str(error))
                break  # the next would most likely fail too, and this one has gone to the back
    return 0 if has_moved else None


def _archive(store: Store, archive: Archive, partition: Partition, task_id: str, at_any_rate: bool) -> Op[bool]:
    reply = yield from retention.delete_if_expired(store, task_id, "take" if at_any_rate else "claim")
    if reply["outcome"] != "unarchived":
        return True
    version = reply["version"]
    name = f"{seals.timestamp(reply['expires'])[:23].replace(':', '')}Z-{seals.digest_of(version)[:8]}.jsonl"
    yield (lease := Lease(partial(_renew, partition, task_id), _LEASE))
    try:
        with exports.spool() as file:
            try:
                keys = yield from exports.write(store, task_id, file, for_archive=True)
            except InvalidInput:  # it has been deleted, or has new work
                return True
            if archive.location not in store.archives:
                yield from on_files(archive.exports_of, task_id)  # one that was never reached need not be searched
                yield from store.note_archive_in_use(archive.location)
            yield from on_files(archive.add, task_id, name, file)
    finally:
        lease.release()
    for key in keys:  # an erasure that came meanwhile has not seen this file
        effect = (yield from EFFECT(store, Address(key, None), {})).get("effect")
        if effect and effect.get("erasure", "answered") != "answered":
            yield from on_files(_erase_in, store, f"{archive.folder_of(task_id)}/{name}", key)
    outcome = (yield from retention.delete_if_expired(store, task_id, archived=version))["outcome"]
    if outcome == "outdated":
        yield from on_files(archive.remove, task_id, name)
    elif outcome == "deleted":
        log.emit(logging.DEBUG, "task_archived", task_id=task_id)
    return True


def _renew(partition: Partition, task_id: str) -> Op[bool]:
    until = (yield from reads.server_time(partition)) + 1000 * _LEASE
    yield Call(partition.slot, ("ZADD", partition.key("archiving"), "XX", "GT", until, task_id))
    return True


def exports_of(store: Store, task_id: str) -> Op[list[str]]:
    """Where the task's archived exports are, oldest first in each archive."""
    found: list[str] = []
    for archive in (yield from store.archives_in_use()):
        found += yield from on_files(archive.exports_of, task_id)
    return found


def erase(store: Store, task_id: str, key: str) -> Op[None]:
    """Takes the values of an effect under a business key out of the exports of the task that ran it."""
    for location in (yield from exports_of(store, task_id)):
        yield from on_files(_erase_in, store, location, key)


def _erase_in(store: Store, location: str, key: str) -> None:
    with exports.spool() as old, exports.spool() as new:
        with files.reading(location) as source:
            header = export_format.checked_copy(source, location, store.sealer, old)
        writer, has_values = export_format.Writer(new, store.sealer, header), False
        for field in export_format.fields_in(old):
            if field.hash != f"effect:{key}":
                writer.add([field])
            elif field.name.startswith(b"effect:"):
                writer.add([exports.erased(field)])
            else:
                has_values = True
        writer.finish()
        if has_values:
            files.save(new, location)
