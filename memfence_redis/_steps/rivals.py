"""The calls that are at odds with an effect: steps that came under its key with other arguments, or may be it."""

from typing import NamedTuple

from .._requests import Op, for_each
from .._store import inspection, reads, records
from .._store.addresses import Address
from .._store.scripts.effects import EFFECT
from .._store.store import Store
from .._store.timers import Timer
from .disputes import ADVICE


class Rival(NamedTuple):
    """`account` says what the step asks for, as far as its journal or its error tells: the start of its arguments."""

    task_id: str
    step_id: int
    role: str
    account: str
    may_be_new: bool  # it has no id or key that makes it this effect, so it can be ruled a call of its own


def rivals(store: Store, address: Address) -> Op[list[Rival]]:
    if not (effect := (yield from EFFECT(store, address, {})).get("effect")):
        return []
    waiters = dict(effect.get("conflicts", {}))
    if effect["state"] == "pending":  # a request is not replaced while its asker waits
        waiters |= {waiter: False for waiter in effect.get("waiters", ()) if waiter != effect.get("asker")}
    found = yield from for_each(lambda one: _rival(store, address, effect, *one), sorted(waiters.items()))
    return [rival for rival in found if rival]


def _rival(
    store: Store, address: Address, effect: records.Effect, waiter: str, conflict: bool | str
) -> Op[Rival | None]:
    _, number, role, task_id = Timer.parse(waiter)
    step, account = (yield from reads.step(store, task_id, int(number))), ""
    if step and isinstance(conflict, str):
        said, _, advice = step["attempts"].get("error", "").rpartition(f" {ADVICE} ")
        account = said if address.key in advice else ""  # a step gives only its first reason
    elif step:
        call = yield from inspection.last_call(store, task_id, step, address.key)
        if call and call["args"] != effect["args"] and "shown" in call:
            account = f"The step now calls {call['tool']} {call['shown']} under the same key."
    if not (account or conflict):
        return None
    account = account or "The step makes another call, whose arguments were not kept."
    return Rival(task_id, int(number), role, account, isinstance(conflict, str))
