"""Archiving the tasks whose time is up, and then deleting them.

Such a task waits in its partition's set `archiving`. Its export is named after its version, and it is deleted only if
it is still at that version. So two workers may do the same, or one may die at any point, and it is archived once.
A task that is deleted while it waits leaves a marker in the set, so that an export that was on its way is removed too.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._effects.scripts import EFFECT
from .._redis.requests import Call, Invoke, Lease, Op, Pipeline, for_each, in_lockstep
from .._store import export_format, files, reads, seals
from .._store.addresses import Address
from .._store.files import Archive, on_files
from .._store.keys import Partition
from .._store.store import Store
from .._util import log
from .._util.outcomes import outcome_of
from .._util.threads import in_thread
from ..errors import InvalidInput, MemFenceError
from . import exports, retention

_LEASE, _DELETED = 15, b"\xff"  # as in lua/runs/delete.lua. No task's id starts with that byte
_AT_ONCE = 32


def archive_some(
    store: Store, is_stopped: Callable[[], bool] = lambda: False, *, at_any_rate: bool = False
) -> Op[float | None]:
    """A page of each partition. Returns 0, as the seconds to pause, if there may be more.

    `at_any_rate`, it also takes the tasks that another is working on or has failed at.
    """
    partitions = (yield from store.adopt(create=False)).partitions
    if not (archive := store.archive):
        return None
    if store.given_archive:
        yield from on_files(archive.create)
    now = "(+inf" if at_any_rate else (yield from reads.server_time(partitions[0]))

    def waiting(partition: Partition) -> Op[list[tuple[Partition, bytes]]]:
        command = "ZRANGE", partition.key("archiving"), 0, now, "BYSCORE", "LIMIT", 0, _AT_ONCE
        return [(partition, member) for member in (yield Call(partition.slot, command))]

    def deal_with(partition: Partition, member: bytes) -> Op[bool]:
        if member.startswith(_DELETED):
            return _remove_late_exports(store, partition, member)
        return _archive(store, archive, partition, member.decode(), at_any_rate)

    found, has_moved = [each for page in (yield from for_each(waiting, partitions)) for each in page], False
    for first in range(0, len(found), _AT_ONCE):
        if is_stopped():  # only here, so that each upload is checked against erasures
            break
        some = found[first : first + _AT_ONCE]
        results = yield from _side_by_side([deal_with(*each) for each in some])
        has_moved |= True in results
        failed = [(member, error) for (_, member), error in zip(some, results, strict=True) if type(error) is not bool]
        for member, error in failed[:1]:
            why = str(error) if isinstance(error, MemFenceError) else type(error).__name__
            log.emit(logging.ERROR, "archive_failed", task_id=member.decode(errors="replace"), error=why)
        if len(failed) == len(some):
            break  # the next would most likely fail too, and these have gone to the back
    return 0 if has_moved else None


def backlog(partition: Partition) -> Op[int]:
    """How many tasks wait. The member without a name only says that the store has an archive."""
    tasks, seen = 0, 0
    while page := (yield Call(partition.slot, ("ZRANGE", partition.key("archiving"), seen, seen + 999))):
        tasks, seen = tasks + sum(member[:1] not in (b"", _DELETED) for member in page), seen + len(page)
    return tasks


def _side_by_side(ops: Sequence[Op[bool]]) -> Op[list[bool | Exception]]:
    """Runs them `in_lockstep`, though they also wait for files and take leases."""

    def caught(op: Op[bool]) -> Op[bool | Exception]:
        try:
            return (yield from op)
        except Exception as error:  # or those beside it would fail with it, each time
            return error

    rounds = in_lockstep(map(caught, ops))
    try:
        asked = next(rounds)
        while True:
            asked = rounds.send((yield from _serve(asked.calls)))
    except StopIteration as done:
        return list(done.value)
    finally:
        for op in ops:
            op.close()


def _serve(requests: list[Any]) -> Op[list[Any]]:
    """A round's calls are sent together, and its jobs on files each get a thread."""
    calls = {at: request for at, request in enumerate(requests) if isinstance(request, Call)}
    jobs = {at: request for at, request in enumerate(requests) if isinstance(request, Invoke)}
    replies = dict(zip(calls, (yield Pipeline(list(calls.values()), True)), strict=True)) if calls else {}
    if jobs:
        replies |= zip(jobs, (yield from on_files(_in_threads, list(jobs.values()))), strict=True)
    for at in set(range(len(requests))).difference(replies):
        replies[at] = yield requests[at]
    return [replies[at] for at in range(len(requests))]


def _in_threads(jobs: list[Invoke]) -> list[Any]:
    futures = [in_thread(partial(outcome_of, job.function), or_here=True) for job in jobs]
    return [future.result() for future in futures]


def _archive(store: Store, archive: Archive, partition: Partition, task_id: str, at_any_rate: bool) -> Op[bool]:
    claim = yield from retention.delete_if_expired(store, task_id, "take" if at_any_rate else "claim")
    if claim["outcome"] != "unarchived":
        return True
    version = claim["version"]
    incarnation, expired = version.partition(" ")[0], _time_in_a_name(claim["expires"])
    name = f"{expired}Z{_mark_of(incarnation)}{seals.digest_of(version)[:8]}.jsonl"
    members = task_id.encode(), _DELETED + f"{incarnation} {task_id}".encode()
    yield (lease := Lease(partial(_put_off, partition, *members), _LEASE))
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
    for location in (yield from on_files(archive.exports_of, task_id)) if keys else ():
        if _mark_of(incarnation) in location:  # also one whose worker died before it could do this
            yield from _catch_up_with_erasures(store, location, keys)
    reply = yield from retention.delete_if_expired(store, task_id, archived=version, deleted=claim.get("deleted"))
    if reply["outcome"] == "outdated":
        yield from on_files(archive.remove, task_id, name)
    elif reply["outcome"] == "deleted":
        log.emit(logging.DEBUG, "task_archived", task_id=task_id)
    return True


def _time_in_a_name(milliseconds: int) -> str:
    return seals.timestamp(milliseconds)[:23].replace(":", "")


def _mark_of(incarnation: str) -> str:
    """In a file's name, it tells a task's exports from those of a later task of the same id."""
    return f"-{seals.digest_of(incarnation)[:12]}-"


def _put_off(partition: Partition, *members: bytes) -> Op[bool]:
    until = (yield from reads.server_time(partition)) + 1000 * _LEASE
    scored = (word for member in members for word in (until, member))
    yield Call(partition.slot, ("ZADD", partition.key("archiving"), "XX", "GT", *scored))
    return True


def _remove_late_exports(store: Store, partition: Partition, marker: bytes) -> Op[bool]:
    """The marker stays for as long as anyone may still be writing one."""
    (incarnation, _, task_id), key = marker[1:].decode().partition(" "), partition.key("archiving")
    due = float((yield Call(partition.slot, ("ZSCORE", key, marker))) or 0)
    if is_due := due <= (yield from reads.server_time(partition)):
        yield from _put_off(partition, marker)  # to the back, in case this fails
    for archive in (yield from store.archives_in_use()):
        yield from on_files(archive.remove, task_id, _mark_of(incarnation))
    if is_due:
        yield Call(partition.slot, ("ZREM", key, marker))
    return is_due


def exports_of(store: Store, task_id: str) -> Op[list[str]]:
    """Where the task's archived exports are, oldest first in each archive."""
    found: list[str] = []
    for archive in (yield from store.archives_in_use()):
        found += yield from on_files(archive.exports_of, task_id)
    return found


def erase(store: Store, task_id: str, key: str) -> Op[None]:
    """Takes the values of an effect under a business key out of the exports of the task that ran it."""
    for archive in (yield from store.archives_in_use()):
        for location in (yield from on_files(archive.exports_of, task_id)):
            try:
                left = yield from on_files(_erase_in, store, location, [key])
                yield from _catch_up_with_erasures(store, location, left)
            except MemFenceError:
                if not (yield from _remove_if_deleted(store, archive, task_id, location)):
                    raise
            else:
                yield from _remove_if_deleted(store, archive, task_id, location)


def _remove_if_deleted(store: Store, archive: Archive, task_id: str, location: str) -> Op[bool]:
    """Writing an export anew may have brought it back. One of a later task of that id expired after the delete."""
    partition, name = (yield from store.open()).partition_of(task_id), location.rpartition("/")[2]
    deleted = yield Call(partition.slot, ("HGET", partition.receipts, f"deleted {task_id}"))
    if is_deleted := bool(deleted) and name < _time_in_a_name(int(deleted)):
        yield from on_files(archive.remove, task_id, name)
    return is_deleted


def _catch_up_with_erasures(store: Store, location: str, keys: list[str]) -> Op[None]:
    """For a file that may hold these effects' values. An erasure that came as it was written has not seen it."""
    while keys:
        erased = []
        for key in keys:
            effect = (yield from EFFECT(store, Address(key, None), {})).get("effect")
            erased += [key] if effect and effect.get("erasure", "answered") != "answered" else []
        keys = (yield from on_files(_erase_in, store, location, erased)) if erased else []


def _erase_in(store: Store, location: str, keys: list[str]) -> list[str]:
    """If it had to write the file, returns the effects whose values are still in it."""
    with exports.spool() as old, exports.spool() as new:
        with files.reading(location) as source:
            header = export_format.checked_copy(source, location, store.sealer, old)
        writer, with_values = export_format.Writer(new, store.sealer, header), set[str]()
        for field in export_format.fields_in(old):
            key, is_record = field.hash.partition("effect:")[2], field.name.startswith(b"effect:")
            if key and not is_record:
                with_values.add(key)
            if key not in keys:
                writer.add([field])
            elif is_record:
                writer.add([exports.erased(field)])
        writer.finish()
        if with_values.isdisjoint(keys):
            return []
        files.save(new, location)
        return sorted(with_values.difference(keys))
