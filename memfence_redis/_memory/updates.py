"""Updates and appends: read the head, draft a write and commit it, again and again until it lands."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import _checks
from .._requests import Invoke, Op, Sleep, backoff, pause_after
from .._store import canonical
from .._store.receipts import new_id
from .._store.scripts.memory import TURN
from .._store.seals import Labels
from .._store.store import Store
from ..errors import InvalidInput, LockBusy, RolledBack, StaleHead
from ..models import Entry
from . import heads, lists, replies, writes
from .typed import as_model, written_as

_TRIES = 200
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.048
_HOT_FOR = 0.25
_HOT_HEADS = 64


@dataclass
class _Contention:
    """A head on which this client has lately lost races.

    Writers there get most done by taking turns: a loser stands back, for longer the more often it loses.
    """

    losses: int = 0
    lost_at: float = 0

    def stand_back(self) -> float:
        self.losses = self.losses + 1 if time.monotonic() - self.lost_at < _HOT_FOR else 1
        self.lost_at = time.monotonic()
        return pause_after(self.losses, _SHORTEST_PAUSE, _LONGEST_PAUSE)


def update(
    store: Store,
    task_id: str,
    mem_ns: str,
    change: Callable[[Any], Any],
    labels: Labels,
    key: str | None,
    model: Any,
    wait: float,
) -> Op[Entry]:
    store.role(labels.agent_id)
    if not callable(change):
        raise InvalidInput("update() needs a function.", "Pass one from the old payload to the new, or commit().")

    def draft(head: Entry) -> Op[writes.Sealed]:
        old = as_model((yield from lists.unfold(store, head)), model).payload
        new = (yield Invoke(partial(change, old), inline=True)).result()
        return writes.draft(store, head, new, labels, hint=written_as(model))

    return (yield from _land(store, task_id, mem_ns, draft, key, model, wait))


def append(
    store: Store, task_id: str, mem_ns: str, items: Any, labels: Labels, key: str | None, wait: float
) -> Op[Entry]:
    labels = writes.check_labels(labels._replace(agent_id=store.role(labels.agent_id), append=True))
    encoded, owners = canonical.encode(lists.require_items(items), store.limits), (labels.agent_id,)

    def draft(head: Entry) -> Op[writes.Sealed]:
        yield from ()
        lists.require_list(head)
        return writes.seal(store, head, encoded, labels, head.trust, writes.NO_BRIDGE, owners, store.max_chain)

    return (yield from _land(store, task_id, mem_ns, draft, key, None, wait))


def _land(
    store: Store,
    task_id: str,
    mem_ns: str,
    draft: Callable[[Entry], Op[writes.Sealed]],
    key: str | None,
    model: Any,
    wait: float,
) -> Op[Entry]:
    task_id, mem_ns = store.task_id(task_id), store.namespace(mem_ns, writing=True)
    key = None if key is None else store.key(key)
    give_up = time.monotonic() + _checks.seconds(wait, "wait", zero=True)
    current, applied = yield from heads.look_up(store, task_id, mem_ns, key)
    if applied:
        return as_model(current, model)

    updater, conflicts = new_id(), 0
    while True:
        started = time.monotonic()
        try:
            sealed = yield from draft(current)
            typed = as_model(sealed.entry, model)  # before the commit, so that what no reader could read is not written
        except lists.Replaced as replaced:
            current = replaced.head
            continue
        except Exception:
            if conflicts:
                yield from TURN(store, task_id, {"ns": mem_ns, "updater": updater})
            raise
        try:
            entry = yield from heads.commit(store, sealed, key, updater=updater)
        except LockBusy:
            if time.monotonic() >= give_up:
                raise
            yield Sleep(0.02)
        except (StaleHead, heads.OutOfTurn) as error:
            conflicts += 1
            if isinstance(error, RolledBack) or (conflicts >= _TRIES and isinstance(error, StaleHead)):
                raise
        else:
            return typed if entry is sealed.entry else as_model(entry, model)
        if len(store.contended) >= _HOT_HEADS:
            store.contended.clear()
        contention = store.contended.setdefault((task_id, mem_ns), _Contention())
        hold = min(30_000, 50 + int(3000 * (time.monotonic() - started)))
        yield Sleep(contention.stand_back())
        current = yield from _take_turn(store, task_id, mem_ns, updater, hold)


def _take_turn(store: Store, task_id: str, mem_ns: str, updater: str, hold: int) -> Op[Entry]:
    """The head, which other updates then leave alone for `hold` milliseconds."""
    for pause in backoff(_SHORTEST_PAUSE, 0.016):
        reply = yield from TURN(store, task_id, {"ns": mem_ns, "updater": updater, "hold": hold})
        if reply["outcome"] == "head":
            break
        yield Sleep(pause)
    return replies.head_from(store, task_id, mem_ns, reply)
