"""Reading and writing heads."""

import logging
from collections.abc import Iterable
from typing import Any

from .._redis.requests import Op
from .._runs.retention import after_any_delete
from .._store.seals import Labels
from .._store.store import Store
from .._util import checks, log
from ..models import Entry
from . import replies
from .scripts import COMMIT, GRANT, HEAD, CommitArgs, GrantArgs
from .typed import as_model
from .writes import Sealed, draft


class OutOfTurn(Exception):
    """Another update has the next turn."""


def head(store: Store, task_id: str, mem_ns: str, model: Any = None) -> Op[Entry]:
    entry, _ = yield from look_up(store, store.task_id(task_id), store.namespace(mem_ns))
    return as_model(entry, model)


def look_up(store: Store, task_id: str, mem_ns: str, key: str | None = None) -> Op[tuple[Entry, bool]]:
    """The entry that `key` already made and True, or else the head and False."""
    seen = store.heads_seen.get((task_id, mem_ns))
    # The write that a key made may never have reached the replicas.
    reply = yield from HEAD(store, task_id, {"ns": mem_ns, "key": key}, confirm_read=bool(key))
    if reply["first"]:
        return store.sealer.open(task_id, mem_ns, reply["rev"], reply["first"]), True
    entry = replies.head_from(store, task_id, mem_ns, reply)
    replies.notice_rollback(store, seen, entry, reply.get("incarnation"))
    return entry, reply["outcome"] == "duplicate"  # a key outlives its pruned entry


def read(store: Store, task_id: str, mem_ns: str, expect: str, model: Any) -> Op[Entry]:
    expect = checks.identifier(expect, "expect")
    return as_model(require_hash((yield from head(store, task_id, mem_ns)), expect), model)


def require_hash(entry: Entry, expect: str | None) -> Entry:
    if expect is not None and entry.mem_hash != checks.exact(expect):
        raise replies.refusal("stale", entry, {}, "")
    return entry


def write(
    store: Store,
    head: Entry,
    payload: Any,
    labels: Labels,
    key: str | None,
    parents: Iterable[Entry] | None = None,
    dropped: Iterable[str] = (),
) -> Op[Entry]:
    if not store.layout:
        yield from store.prepare()
    return (yield from commit(store, draft(store, head, payload, labels, parents, dropped), key))


def commit(
    store: Store, sealed: Sealed, key: str | None, *, holder: str | None = None, updater: str | None = None
) -> Op[Entry]:
    """Lands a write, or raises why it may not. `holder` is the lock it is made under, and `updater` the update."""
    entry = sealed.entry
    task_id, mem_ns = entry.task_id, entry.mem_ns
    seen = store.heads_seen.get((task_id, mem_ns))
    key = None if key is None else store.key(key)
    args: CommitArgs = {
        "write": sealed.write,
        "entry": sealed.stored,
        "key": key,
        "holder": holder,
        "updater": updater,
        "retention": store.retention,
    }
    if not store.layout:
        yield from store.adopt(create=True)
    store.require_secret()
    reply = yield from after_any_delete(COMMIT, store, task_id, args)
    outcome = reply["outcome"]
    if outcome == "committed":
        replies.remember(store, entry, reply["incarnation"])
        if log.wanted(logging.DEBUG):
            appended = {"appended": len(entry.payload)} if entry.appended else {}
            _report("commit", entry, mem_rev=entry.mem_rev, mem_hash=entry.mem_hash, **appended)
        return entry
    if outcome == "duplicate":
        return (yield from look_up(store, task_id, mem_ns, key))[0]
    if outcome == "yield":
        raise OutOfTurn
    _report("write_refused", entry, why=outcome)
    if outcome == "lost":
        raise replies.lease_lost(task_id, mem_ns)
    real = replies.head_from(store, task_id, reply["ns"], reply)
    if outcome == "desync":
        raise replies.desync(task_id, mem_ns)
    if real.mem_ns != mem_ns:
        raise replies.refusal(outcome, real, reply, entry.agent_id)
    replies.notice_rollback(store, seen, real, reply.get("incarnation"))
    own_parent = any(parent.mem_ns == mem_ns for parent in entry.parents)
    raise replies.refusal(outcome, real, reply, entry.agent_id, None if own_parent else entry.mem_rev - 1)


def _report(event: str, entry: Entry, **fields: Any) -> None:
    log.emit(logging.DEBUG, event, task_id=entry.task_id, mem_ns=entry.mem_ns, agent_id=entry.agent_id, **fields)


def grant(store: Store, task_id: str, mem_ns: str, agent_id: str) -> Op[None]:
    task_id, mem_ns = store.task_id(task_id), store.namespace(mem_ns, writing=True)
    args: GrantArgs = {
        "ns": mem_ns,
        "agent": store.role(agent_id),
        "retention": store.retention,
    }
    if (yield from after_any_delete(GRANT, store, task_id, args))["outcome"] == "desync":
        raise replies.desync(task_id, mem_ns)
