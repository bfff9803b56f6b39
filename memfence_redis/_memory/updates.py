"""Updates and appends: read the head, draft a write and commit it, again and again until it lands."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._redis.requests import Invoke, Op, Sleep, backoff, pause_after
from .._store import canonical, seals
from .._store.receipts import new_id
from .._store.seals import Labels
from .._store.store import Store
from .._util import checks
from ..errors import InvalidInput, LockBusy, RolledBack, StaleHead
from ..models import Entry
from . import heads, lists, replies, writes
from .scripts import TURN
from .typed import as_model, written_as

_TRIES = 200
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.048
_HOT_FOR = 0.25
_FRESH_FOR = 0.001
_HOT_HEADS = 64


@dataclass
class _Contention:
    """A head on which this client has lately lost races.

    Writers there get most done by taking turns: a loser stands back, for longer the more often it loses, and
    the winner goes on from the entry it has just written instead of reading it back. The commit still compares, so a
    wrong guess is only a conflict. It makes eight processes on one head 1.5 times as fast (the benchmark's `update`).
    """

    losses: int = 0
    lost_at: float = 0
    written: tuple[float, writes.Sealed] | None = None

    def stand_back(self) -> float:
        self.losses = self.losses + 1 if time.monotonic() - self.lost_at < _HOT_FOR else 1
        self.lost_at, self.written = time.monotonic(), None
        return pause_after(self.losses, _SHORTEST_PAUSE, _LONGEST_PAUSE)

    def likely_head(self) -> Entry | None:
        written, self.written = self.written, None
        if written and time.monotonic() < min(written[0] + _FRESH_FOR, self.lost_at + _HOT_FOR):
            return seals.reopened(written[1].entry, written[1].data)
        return None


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
        return writes.draft(store, head, new, labels._replace(replace=True), hint=written_as(model))

    return (yield from _land(store, task_id, mem_ns, draft, key, model, wait))


def append(
    store: Store, task_id: str, mem_ns: str, items: Any, labels: Labels, key: str | None, wait: float
) -> Op[Entry]:
    labels = writes.check_labels(labels._replace(agent_id=store.role(labels.agent_id), append=True))
    encoded, owners = canonical.encode(lists.require_items(items), store.limits), (labels.agent_id,)

    def draft(head: Entry) -> Op[writes.Sealed]:
        yield from ()
        lists.require_list(head)
        return writes.seal(store, head, encoded, labels, False, writes.NO_BRIDGE, owners, store.max_chain)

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
    give_up = time.monotonic() + checks.seconds(wait, "wait", zero=True)
    yield from store.prepare()
    contention: _Contention | None = store.contended.get((task_id, mem_ns))
    current = contention.likely_head() if contention and key is None else None
    is_guess = current is not None
    if current is None:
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
            current, is_guess = replaced.head, False
            continue
        except Exception:
            if is_guess and (real := (yield from heads.look_up(store, task_id, mem_ns))[0]).seal != current.seal:
                current, is_guess = real, False  # it objected to a payload that was not the head's
                continue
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
            if contention and entry is sealed.entry and len(sealed.stored) < 2**16:
                contention.written = time.monotonic(), sealed
            return typed if entry is sealed.entry else as_model(entry, model)
        if len(store.contended) >= _HOT_HEADS:
            store.contended.clear()
        contention = store.contended.setdefault((task_id, mem_ns), contention or _Contention())
        hold = min(30_000, 50 + int(3000 * (time.monotonic() - started)))
        yield Sleep(contention.stand_back())
        current, is_guess = (yield from _take_turn(store, task_id, mem_ns, updater, hold)), False


def _take_turn(store: Store, task_id: str, mem_ns: str, updater: str, hold: int) -> Op[Entry]:
    """The head, which other updates then leave alone for `hold` milliseconds."""
    for pause in backoff(_SHORTEST_PAUSE, 0.016):
        reply = yield from TURN(store, task_id, {"ns": mem_ns, "updater": updater, "hold": hold})
        if reply["outcome"] == "head":
            break
        yield Sleep(pause)
    return replies.head_from(store, task_id, mem_ns, reply)
