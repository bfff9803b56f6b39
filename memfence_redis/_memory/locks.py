"""A write lock on one namespace."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any

from .._effects.calls import EffectCall
from .._redis.requests import Lease, Op, ReadyToRenew, Sleep, backoff
from .._runs import waking
from .._runs.retention import after_any_delete
from .._store import records, seals
from .._store.receipts import new_id
from .._store.seals import Labels
from .._store.store import Store
from .._util import checks
from ..errors import InvalidInput, MemFenceError
from ..models import Entry
from . import heads, replies, writes
from .scripts import LOCK, RENEW_LOCK, UNLOCK, LockArgs, RenewLockArgs
from .trust import Label, Taint


class Holder:
    """One holder of the lock. Effects called under the lock have it as their caller."""

    waiter: str | None = None

    def __init__(self, store: Store, task_id: str, mem_ns: str, agent_id: str, lease: float, wait: float) -> None:
        self.store, self.task_id, self.agent_id = store, store.task_id(task_id), store.role(agent_id)
        self.mem_ns = store.namespace(mem_ns, writing=True)
        self._lease_ms, self._wait = checks.milliseconds(lease, "lease"), checks.seconds(wait, "wait", zero=True)
        self.id, self.token, self._taint = "", 0, Taint()
        self.lease: Lease | None = None
        self._head: Entry | None = None

    @property
    def head(self) -> Entry:
        if self._head is None:
            raise InvalidInput("The lock has not been taken.", "Use it in a `with` block.")
        return self._head

    def acquire(self) -> Op[None]:
        if self.lease and self.lease.held:
            raise InvalidInput("This lock is already held.", "Call lock() again for each holder.")
        self.lease = None
        yield ReadyToRenew()
        store, give_up, pauses = self.store, time.monotonic() + self._wait, backoff(0.002, 0.05)
        while True:
            self.id = new_id()
            args: LockArgs = {"ns": self.mem_ns, "agent": self.agent_id, "holder": self.id, "lease": self._lease_ms}
            args["retention"] = store.retention
            try:
                reply = yield from after_any_delete(LOCK, store, self.task_id, args)
                head = replies.head_from(store, self.task_id, self.mem_ns, reply)
            except GeneratorExit:
                raise
            except BaseException:
                yield from self.release(patience=0)  # it may have been taken
                raise
            outcome = reply["outcome"]
            if outcome == "locked":
                break
            left = give_up - time.monotonic()
            if outcome == "not_owner" or left <= 0:
                raise replies.refusal("not_owner" if outcome == "not_owner" else "busy", head, reply, self.agent_id)
            yield Sleep(min(left, next(pauses)))
        self._taint = Taint()
        self._head, self.token = self._taint.see(head), reply["head"]["token"]
        self.lease = Lease(self.renew, self._lease_ms / 1000)
        yield self.lease

    def renew(self, milliseconds: int | None = None, business: str | None = None) -> Op[bool]:
        lease = milliseconds or self._lease_ms
        args: RenewLockArgs = {"ns": self.mem_ns, "holder": self.id, "lease": lease, "business": business}
        reply = yield from RENEW_LOCK(self.store, self.task_id, args)
        return reply["outcome"] == "renewed"

    def release(self, patience: float | None = None) -> Op[None]:
        """Never raises: what was committed stands, and a lock that cannot be released lapses."""
        if self.lease:
            if self.lease.inherited:  # a forked child is leaving its parent's `with` block
                return
            self.lease.release()
        if self.store.layout:
            with contextlib.suppress(MemFenceError):
                reply = yield from UNLOCK(
                    self.store, self.task_id, {"ns": self.mem_ns, "holder": self.id}, patience=patience
                )
                yield from waking.act_on_named_timers(self.store, reply)

    def commit(
        self,
        payload: Any,
        labels: Labels,
        key: str | None,
        parents: Iterable[Entry] | None = None,
        dropped: Iterable[str] = (),
    ) -> Op[Entry]:
        sealed = writes.draft(self.store, self.head, payload, labels, parents, dropped)
        entry = yield from heads.commit(self.store, sealed, key, holder=self.id)
        if entry.mem_rev > self.head.mem_rev:  # a key may have returned an older one
            self._head = entry
        return entry

    # What an effect asks of its caller:

    @property
    def untrusted(self) -> Label:
        return self._taint.label

    def origin(self) -> records.Origin:
        head, step_id = self.head, self.head.mem_rev + 1
        return {
            "task_id": self.task_id,
            "mem_ns": self.mem_ns,
            "agent_id": self.agent_id,
            "step_id": step_id,
            "mem_rev": head.mem_rev,
            "mem_hash": head.mem_hash,
            "dedupe_key": seals.dedupe_key(self.task_id, step_id, head.mem_hash),
            "timestamp": seals.timestamp(),
        }

    def check(self, request: object = None, business: str | None = None) -> Op[None]:
        if not (yield from self.renew(business=business)):
            raise replies.lease_lost(self.task_id, self.mem_ns)

    def tool_returned(self, call: EffectCall) -> None:
        pass
