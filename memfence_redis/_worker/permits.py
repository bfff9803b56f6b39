"""Fleet-wide limits on rate and concurrency: a role's, each of its groups', and those that roles share.

A permit is taken before the step is, so a step that must wait stays queued and holds nothing.
"""

import contextlib
import logging
import math
import time
from collections.abc import Callable

from .._redis.requests import Lease, Op
from .._runs import waking
from .._runs.waking import PERMIT_PATIENCE
from .._store.receipts import new_id
from .._store.store import Store
from .._store.timers import Timer
from .._util import log
from ..app import Limit, Role
from ..errors import MemFenceError
from ..models import Priority
from .scripts import PERMIT, RENEW_PERMIT, RETURN_PERMIT, PermitArgs, ReturnPermitArgs

_OVERDUE_MS = 1000


class Permit:
    """One of the role's, or with `rest`, that of the group which is resting for want of it."""

    def __init__(self, store: Store, role: Role, limit: Limit, lease_ms: int, rest: Timer | None = None) -> None:
        self._store, self._role, self._lease_ms, self._rest, self._holder = store, role, lease_ms, rest, new_id()
        self._limit = limit
        self._subject = rest.role_and_group if rest else f"@{limit.name}" if limit.name else role.rules.name
        self._interval = round(1_000_000 / self._limit.rate) if self._limit.rate else None
        self._lease: Lease | None = None
        self._confirmed = time.monotonic()
        self.wait: float | None = None  # after a refusal, the seconds until it is worth asking again, if that is known
        self.priority: Priority = "normal"  # of the step that a group's permit is for
        self.is_next = False  # the group's next permit is meant for the same partition

    @property
    def is_stale(self) -> bool:
        """Whether it is too old to start a step on, as after a pause: the fleet may soon give it to another."""
        return time.monotonic() > self._confirmed + self._lease_ms / 2000

    def ask(self, steps: dict[Priority, int] | None = None) -> Op[bool]:
        """A group gives the `steps` that it has where it rests. If it is refused, it is resumed in its turn."""
        args: PermitArgs = {
            "holder": self._holder,
            "lease": self._lease_ms,
            "concurrency": self._limit.concurrency,
            "interval": self._interval,
            "waiter": ":".join(self._rest) if self._rest else None,
            "steps": steps,
            "turn": self._limit.name and self._role.rules.name,
        }
        if self._limit.name:
            args["detour"] = self._detour()
        reply = yield from PERMIT(self._store, self._subject, args, patience=PERMIT_PATIENCE)
        if self._rest and reply["outcome"] != "granted" and log.wanted(logging.DEBUG):
            log.emit(logging.DEBUG, "group_limited", agent_id=self._role.rules.name, group=self._rest.task_id)
        if "priority" in reply:
            self.priority, self.is_next = reply["priority"], reply.get("next") == args["waiter"]
        if reply["outcome"] == "granted" and self._limit.concurrency:
            self._lease = Lease(self._renew, self._lease_ms / 1000, self._role.timeout)
            yield self._lease
        with contextlib.suppress(MemFenceError):  # the groups' timers will do
            if "wait" in reply:
                self.wait = reply["wait"] / 1000
                if self._rest and reply.get("next") != args["waiter"]:
                    # It should be resumed well before this, but the one ahead may be on a shard that goes down.
                    yield from waking.resume(self._store, self._rest, 2 * reply["wait"] + _OVERDUE_MS)
            if not self.is_next:  # or else the take resumes it
                yield from self._hand_on(reply.get("next"), reply.get("after"))
        return reply["outcome"] == "granted"

    def _detour(self) -> int:
        """For how many milliseconds the shared limits that the role asks first may keep it from asking this one."""
        earlier = self._role.shared[: self._role.shared.index(self._limit)]
        return round(sum(1000 / limit.rate for limit in earlier if limit.rate))

    def _renew(self) -> Op[bool]:
        sent = time.monotonic()
        reply = yield from RENEW_PERMIT(self._store, self._subject, {"holder": self._holder, "lease": self._lease_ms})
        if reply["outcome"] == "renewed":
            self._confirmed = sent
        return reply["outcome"] == "renewed"

    def keep_on(self, keep: Callable[[Lease], None]) -> None:
        """Past the role's time-out."""
        if (lease := self._lease) and lease.limit is not None:
            lease.limit, lease.ends = None, math.inf
            keep(lease)

    def give_back(self, used: bool, back_in: float = 0) -> Op[None]:
        """`back_in` is for a role that a later limit has refused: it keeps its place for so many seconds."""
        if self._lease:
            self._lease.release()
        if self._lease or not used:
            args: ReturnPermitArgs = {"holder": self._holder, "refund": None if used else self._interval}
            if back_in and self._limit.name:
                args |= {"turn": self._role.rules.name, "back_in": round(1000 * back_in) + self._detour()}
            with contextlib.suppress(MemFenceError):  # it lapses by itself
                reply = yield from RETURN_PERMIT(self._store, self._subject, args, patience=PERMIT_PATIENCE)
                yield from self._hand_on(reply.get("next"))

    def _hand_on(self, waiter: str | None, after: int | None = None) -> Op[None]:
        rest = Timer.parse(waiter) if waiter else None
        while rest:
            try:
                return (yield from waking.hand_on(self._store, rest, after))
            except MemFenceError:  # a shard that is down holds up no other, and its own timer lists it again
                rest = yield from waking.strike_off(self._store, rest)
