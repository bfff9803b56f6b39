"""Sending a signal to a task."""

import logging
from typing import Any, Literal, NamedTuple

from .._redis.requests import Op
from .._store import canonical, messages, places, seals
from .._store.store import Store
from .._util import checks, log
from ..errors import InvalidInput, QueueFull, StaleDecision
from ..models import Trust
from . import waking
from .retention import after_any_delete
from .scripts import SIGNAL, SeenWait, SignalArgs


class Sent(NamedTuple):
    """A wait has "taken" it, it is "kept" as number `place` of its name, or its key made it a "duplicate"."""

    outcome: Literal["taken", "kept", "duplicate"]
    place: int | None = None


def stored_key(store: Store, name: str, key: str) -> str:
    return seals.digest_of(name, store.key(key))[:32]


def signal(
    store: Store, task_id: str, name: str, value: Any, key: str | None, trust: Trust, reply_to: str | None
) -> Op[bool]:
    return (yield from send(store, task_id, name, value, key, trust, reply_to)).outcome != "duplicate"


def send(
    store: Store,
    task_id: str,
    name: str,
    value: Any,
    key: str | None,
    trust: Trust,
    reply_to: str | None,
    wait: SeenWait | None = None,
) -> Op[Sent]:
    task_id, name = store.task_id(task_id), store.key(name, "A signal's name")
    untrusted = checks.one_of(trust, "trust", "trusted", "untrusted") == "untrusted"
    data = canonical.encode(value, store.limits, "signal")[0]
    yield from store.open(create=True)
    args: SignalArgs = {
        "name": name,
        "signal": messages.stored_signal(places.signals(store.vault, task_id, name).wrap(data), untrusted),
        "most": store.limits.inbox,
        "key": None if key is None else stored_key(store, name, key),
        "reply_to": None if reply_to is None else store.key(reply_to, "reply_to"),
        "wait": wait,
        "retention": store.retention,
    }
    reply = yield from after_any_delete(SIGNAL, store, task_id, args)
    kept = reply.get("kept")
    sent = Sent("duplicate") if reply["outcome"] == "duplicate" else Sent("kept", kept) if kept else Sent("taken")
    if log.wanted(logging.DEBUG):
        outcome = sent.outcome if reply["outcome"] == "sent" else reply["outcome"]
        log.emit(logging.DEBUG, "signal", task_id=task_id, signal=name, outcome=outcome)
    if reply["outcome"] == "full":
        raise QueueFull(
            f"Task {task_id!r} already holds {store.limits.inbox:,} signals named {name!r} that no wait has taken.",
            "This one was not sent. Send it again once a step has taken some, or raise Limits(inbox=).",
        )
    if reply["outcome"] == "unasked" and wait:
        why = "It was answered, timed out, withdrawn or retried since you saw it."
        raise StaleDecision(f"Step {wait['step']} no longer waits for this {name}, so yours was not sent. {why}", "")
    if reply["outcome"] == "unasked":
        raise InvalidInput(
            f"No step of task {task_id!r} is waiting for {name!r} in reply to {reply_to!r}.",
            "The question was answered, timed out or withdrawn. Without reply_to=, it is kept for the next wait.",
        )
    yield from waking.act_on_named_timers(store, reply)
    return sent
