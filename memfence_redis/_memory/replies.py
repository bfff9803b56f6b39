"""Reading Redis's answer about a namespace: the head that it reports, or why it refused a write."""

import logging

from .._store import seals
from .._store.store import Store
from .._util import log
from ..errors import Damaged, GuardTripped, LeaseLost, LockBusy, MemFenceError, NotOwner, RolledBack, StaleHead
from ..models import Entry
from .scripts import WithHead

Seen = tuple[str, int, str]  # a head's incarnation, revision and seal
_HEADS_REMEMBERED = 4096


def desync(task_id: str, mem_ns: str, mem_rev: int | None = None) -> Damaged:
    head = f"head (revision {mem_rev})" if mem_rev else "head"
    return Damaged(
        f"Desync: the {head} of {mem_ns!r} in task {task_id!r} is missing or disagrees with its log.",
        "Writes are blocked. Run `memfence rebuild` to verify the log and restore the head.",
    )


def head_from(store: Store, task_id: str, mem_ns: str, reply: WithHead) -> Entry:
    """The head in a script's reply, checked against its entry."""
    head = reply["head"]
    if not reply.get("synced"):
        raise desync(task_id, mem_ns, head["rev"])
    if head["rev"] == 0:
        return seals.empty_head(task_id, mem_ns)
    entry = store.sealer.open(task_id, mem_ns, head["rev"], reply.get("entry"))
    if entry.seal != head["seal"] or entry.mem_hash != head.get("hash"):
        raise desync(task_id, mem_ns, head["rev"])
    return entry


def remember(store: Store, head: Entry, incarnation: str | None) -> None:
    if incarnation:
        if len(store.heads_seen) >= _HEADS_REMEMBERED:
            store.heads_seen = dict(list(store.heads_seen.items())[_HEADS_REMEMBERED // 2 :])
        store.heads_seen[head.task_id, head.mem_ns] = incarnation, head.mem_rev, head.seal


def notice_rollback(store: Store, seen: Seen | None, head: Entry, incarnation: str | None) -> None:
    """Raises, once, if the head is behind the one this client had `seen` before it asked."""
    remember(store, head, incarnation)
    if seen and seen[0] == incarnation and head.mem_rev <= seen[1] and head.seal != seen[2]:
        log.emit(logging.ERROR, "rollback", task_id=head.task_id, mem_ns=head.mem_ns, mem_rev=head.mem_rev)
        raise RolledBack(
            f"Rollback: {head.mem_ns!r} in task {head.task_id!r} is at revision {head.mem_rev}, and no longer "
            f"holds the revision {seen[1]} that Redis had acknowledged.",
            head=head,
        )


def refusal(outcome: str, head: Entry, reply: WithHead, agent_id: str, expected: int | None = None) -> MemFenceError:
    where = f"{head.mem_ns!r} in task {head.task_id!r}"
    if outcome == "not_owner":
        owners = ", ".join(sorted(reply["head"].get("owners", ())))
        return NotOwner(f"{where} belongs to {owners}, not to {agent_id}.", head=head)
    if outcome == "busy":
        lock = reply["head"].get("lock")
        return LockBusy(f"{where} is locked by {lock['agent'] if lock else 'another'}.", head=head)
    if outcome == "faded":
        return GuardTripped(
            f"Boundary fade: {where} has reached its cap on revisions since the last bridge.",
            "Summarise it with a bridge whose one parent is the head, then carry on.",
            head,
            "boundary_fade",
        )
    message = f"{where} is at revision {head.mem_rev} ({head.mem_hash[:12]}), not at the head you passed."
    if expected is not None and head.mem_rev <= expected:
        message += " That head is not in its history: the task was deleted, or Redis had a rollback."
    return StaleHead(message, head=head)


def lease_lost(task_id: str, mem_ns: str) -> LeaseLost:
    return LeaseLost(f"The lock on {mem_ns!r} in task {task_id!r} has lapsed or was released.")
