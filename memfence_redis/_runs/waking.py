"""Waking a step: because its timer is due, or because the effect that blocked it was settled or withdrawn."""

import contextlib
import logging
from collections.abc import Callable

from .._effects.scripts import EFFECT, FORGET_EFFECT, WITHDRAW_EFFECT, Freeing
from .._redis.requests import KeepSwept, Op
from .._store import timers, waiters
from .._store.addresses import Address
from .._store.scripts import Waking
from .._store.store import Store
from .._store.timers import Timer
from .._util import log
from .._worker.scripts import RESUME, RETURN_PERMIT, ResumeArgs
from ..errors import MemFenceError
from .scripts import CLEAR_REMAINS, DISCARD, INDEX_TASK, OVERDUE, WAKE, DiscardArgs

PERMIT_PATIENCE = 2  # a timer makes up for what fails
_RESUME_PATIENCE = 0.2  # the group's other partitions wait meanwhile


def wake(store: Store, step: Timer, settled: Address | None = None) -> Op[None]:
    step_id = int(step.id)
    reply = yield from WAKE(
        store, step.task_id, {"step": step_id, "roles": [step.role], "settled": settled and str(settled)}
    )
    if reply["outcome"] == "taken_over":
        log.emit(logging.WARNING, "takeover", task_id=step.task_id, step_id=step_id, agent_id=step.role)
    elif reply["outcome"] == "blocked" and "effect" in reply:
        yield from wake_if_settled(
            store, timers.waiter(step.task_id, step_id, step.role), Address.parse(reply["effect"])
        )
    yield from act_on_named_timers(store, reply)


def wake_if_settled(store: Store, waiter: str, address: Address) -> Op[None]:
    """Settling an effect wakes its steps, unless that caller died or a step was not blocked yet."""
    if "waiting" not in (yield from EFFECT(store, address, {"waiter": waiter})):
        yield from wake(store, Timer.parse(waiter), address)


def withdraw(store: Store, timer: Timer) -> Op[None]:
    """Takes back what a step that has gone had asked of an effect."""
    yield from withdraw_from(store, *timer.withdrawal())
    yield from timers.remove((yield from store.open()).partition_of(timer.task_id), timer)


def withdraw_from(store: Store, address: Address, waiter: str, *, late: bool = False) -> Op[None]:
    reply = yield from WITHDRAW_EFFECT(store, address, {"waiter": waiter, "late": late})
    yield from free_waiters(store, address, reply)


def forget_arguments(store: Store, timer: Timer) -> Op[None]:
    yield from FORGET_EFFECT(store, Address(timer.id, None), {"origin": timer.task_id})
    yield from timers.remove((yield from store.open()).partition_of(timer.task_id), timer)


def discard(store: Store, timer: Timer) -> Op[None]:
    """Removes, halts or resumes the steps of a run's children."""
    args: DiscardArgs = {"run": timer.id, "roles": []}
    while True:
        reply = yield from DISCARD(store, timer.task_id, args)
        yield from act_on_named_timers(
            store, {"wake": [name for name in reply.get("wake", ()) if name != ":".join(timer)]}
        )
        if reply["outcome"] == "discarded":
            return
        args["roles"] += [reply["need"]] if "need" in reply else []


def time_out_child(store: Store, timer: Timer) -> Op[None]:
    yield from act_on_named_timers(store, (yield from OVERDUE(store, timer.task_id, {"child": int(timer.id)})))


def clear_remains(store: Store, timer: Timer) -> Op[None]:
    """Clears the long journal of a step that has gone."""
    named: list[str] = []
    while True:
        reply = yield from CLEAR_REMAINS(store, timer.task_id, {"step": int(timer.id)})
        named += reply.get("wake", ())
        if reply["outcome"] == "cleared":
            return (yield from act_on_named_timers(store, {"wake": named}))


def index_restored(store: Store, timer: Timer) -> Op[None]:
    while (yield from INDEX_TASK(store, timer.task_id, {}))["outcome"] == "more":
        pass


def resume(store: Store, rest: Timer, after: int | None = None) -> Op[bool]:
    """Gives a resting group its turns again, at once or so many milliseconds later. Returns whether it has steps."""
    args: ResumeArgs = {"roles": [rest.role], "group": rest.task_id, "after": after}
    partition = (yield from store.open()).tagged(rest.id)
    reply = yield from RESUME(store, "", args, partition=partition, patience=_RESUME_PATIENCE)
    return reply["outcome"] == "resumed"


def hand_on(store: Store, rest: Timer, after: int | None = None) -> Op[None]:
    """Resumes the group in that partition. If it has no steps there, then in the next that waits for its permits."""
    while not (yield from resume(store, rest, after)):
        following = yield from strike_off(store, rest)
        yield from resume(store, rest)  # a step may have come meanwhile, and have lost its place just now
        if not following:
            return
        rest = following
    if after:
        yield KeepSwept(after / 1000)


def strike_off(store: Store, rest: Timer) -> Op[Timer | None]:
    """Takes the partition off the list of those that wait for the group's permits. Returns the next."""
    reply = yield from RETURN_PERMIT(store, rest.role_and_group, {"gone": ":".join(rest)}, patience=PERMIT_PATIENCE)
    return Timer.parse(reply["next"]) if "next" in reply else None


NAMED_BY_SCRIPTS: dict[str, Callable[[Store, Timer], Op[None]]] = {
    "step": wake,
    "withdraw": withdraw,
    "forget": forget_arguments,
    "discard": discard,
    "overdue": time_out_child,
    "restored": index_restored,
    "remains": clear_remains,
}


def act_on_named_timers(store: Store, reply: Waking) -> Op[None]:
    """Acts on the timers that a script has named: it queues steps, withdraws requests and discards children."""
    with contextlib.suppress(MemFenceError):  # the caller's own work is done, and a sweep will do this
        for timer in map(Timer.parse, dict.fromkeys(reply.get("wake", ()))):
            yield from NAMED_BY_SCRIPTS[timer.kind](store, timer)


def free_waiters(store: Store, address: Address, reply: Freeing) -> Op[None]:
    """Frees the steps that were blocked on an effect."""
    page = waiters.waiters(store, address) if "released" in reply else None
    with contextlib.suppress(MemFenceError):  # their timers will ask about the effect
        while page:
            some, page = yield from page
            for waiter in some:
                if waiter.get("round") == reply["released"]:
                    yield from wake(store, Timer.parse(waiter["step"]), address)
