"""The calls that are at odds with an effect: steps that came under its key with other arguments, or may be it."""

from typing import NamedTuple

from .._effects.scripts import EFFECT
from .._redis.requests import Op, for_each
from .._replay.disputes import ADVICE
from .._store import reads, records, waiters
from .._store.addresses import Address
from .._store.store import Store
from .._store.timers import Timer
from ..models import Effect
from . import inspection

_MOST = 16


class ConflictingCall(NamedTuple):
    """`account` says what the step asks for, as far as its journal or its error tells: the start of its arguments."""

    task_id: str
    step_id: int
    role: str
    account: str
    may_be_new: bool  # it has no id or key that makes it this effect, so it can be ruled a call of its own


def conflicting_calls(store: Store, listed: Effect) -> Op[list[ConflictingCall]]:
    if not (listed.mismatch or (listed.state == "pending" and listed.key)):
        return []
    address = Address.parse(listed.id)
    if not (effect := (yield from EFFECT(store, address, {})).get("effect")):
        return []
    found: list[records.Waiter] = []
    page = waiters.waiters(store, address) if "waiting" in effect else None
    while page and len(found) < _MOST:
        some, page = yield from page
        found += [each for each in some if waiters.open_conflict(effect, each) or _is_behind_a_request(effect, each)]
    found = sorted(found, key=lambda each: each["step"])[:_MOST]
    return [
        conflict
        for conflict in (yield from for_each(lambda each: _described(store, address, effect, each), found))
        if conflict
    ]


def _is_behind_a_request(effect: records.Effect, waiter: records.Waiter) -> bool:
    """A request is not replaced while its asker waits, so another step with other arguments waits too."""
    is_waiting = effect["state"] == "pending" and waiter.get("round") == effect["waiting"]["round"]
    return is_waiting and waiter["step"] != effect["request"].get("asker")


def _described(
    store: Store, address: Address, effect: records.Effect, waiter: records.Waiter
) -> Op[ConflictingCall | None]:
    (_, number, role, task_id), stored = Timer.parse(waiter["step"]), waiters.open_conflict(effect, waiter)
    step, account = (yield from reads.step(store, task_id, int(number))), ""
    is_disputed = "call" in (stored or ())
    if step and is_disputed:
        said, _, advice = step["attempts"].get("error", "").rpartition(f" {ADVICE} ")
        account = said if address.key in advice else ""  # a step gives only its first reason
    elif step:
        call = yield from inspection.last_call(store, task_id, step, address.key)
        if call and call["args"] != effect["args"] and "shown" in call:
            account = f"The step now calls {call['tool']} {call['shown']} under the same key."
    if not (account or stored):
        return None
    account = account or "The step makes another call, whose arguments were not kept."
    return ConflictingCall(task_id, int(number), role, account, is_disputed)
