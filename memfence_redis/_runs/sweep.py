"""Acting on the timers that are due."""

import contextlib
import logging
from collections.abc import Callable

from .._redis.requests import KeepArchived, Op, in_lockstep
from .._store import lapses, reads, timers
from .._store.keys import Partition
from .._store.store import Store
from .._store.timers import Timer
from .._util import log
from ..errors import MemFenceError, OutcomeUnknown, Unavailable
from . import archiving, forgetting, retention, reviews, stopping, waking
from .scripts import EXPIRE_EVENTS

_PAGE = 100
_SET_ASIDE_MS = 60_000

_ACTIONS: dict[str, Callable[[Store, Timer], Op[object]]] = {
    **waking.NAMED_BY_SCRIPTS,
    "events": lambda store, timer: EXPIRE_EVENTS(store, timer.task_id, {"run": timer.id}),
    "history": lambda store, timer: forgetting.forget_some(store, timer.task_id, timer.id),
    "rest": waking.hand_on,
    "run": lambda store, timer: stopping.stop(store, timer.task_id, timer.id, cancel=False),
    "task": lambda store, timer: _expire(store, timer.task_id),
}


def _expire(store: Store, task_id: str) -> Op[None]:
    if (yield from retention.delete_if_expired(store, task_id))["outcome"] == "unarchived":
        store.has_unarchived = True


def sweep(store: Store) -> Op[None]:
    while (yield from sweep_once(store, archives_itself=True)) == 0:
        pass
    if store.layout:
        yield from lapses.remove(store, store.layout.partitions, at_once=True)
        yield from reviews.review(store, at_once=True)
        while (yield from archiving.archive_some(store, at_any_rate=True)) == 0:
            pass


def sweep_once(store: Store, *, archives_itself: bool = False) -> Op[float | None]:
    """Acts on a page of each partition's due timers. Returns the seconds until the next one, if there is one."""
    partitions = (yield from store.open()).partitions
    if store.layout:
        yield from lapses.remove(store, partitions)
        with contextlib.suppress(MemFenceError):  # a shard that is down holds up no other
            yield from reviews.review(store)
    if (store.archive or store.has_unarchived) and not archives_itself:
        yield KeepArchived(is_urgent=store.has_unarchived)
        store.has_unarchived = False
    firsts = yield from in_lockstep(map(timers.next_due, partitions))
    # A shard that is down holds up no other.
    earliest = {partition: at for partition, at in zip(partitions, firsts, strict=True) if isinstance(at, float)}
    if not earliest:
        return None
    # Servers' clocks agree well enough to decide when to ask; the scripts decide what is due.
    now = yield from reads.server_time(next(iter(earliest)))
    waits: list[float | None] = [(at - now) / 1000 for at in earliest.values() if at > now]
    for partition in [partition for partition, at in earliest.items() if at <= now]:
        try:
            waits.append((yield from _sweep_partition(store, partition)))
        except MemFenceError as error:
            log.emit(logging.WARNING, "sweep_failed", error=str(error))
            waits.append(1)
    return min((wait for wait in waits if wait is not None), default=None)


def _sweep_partition(store: Store, partition: Partition) -> Op[float | None]:
    now, skipped, failed = (yield from reads.server_time(partition)), 0, False
    while page := (yield from timers.due(partition, now, skipped, _PAGE)):
        errors = [
            error for error in (yield from in_lockstep(_act(store, partition, name, now) for name in page)) if error
        ]
        if errors and not failed:
            log.emit(logging.WARNING, "sweep_failed", error=str(errors[0]))
        if len(errors) < len(page):
            return 0
        skipped, failed = skipped + len(page), failed or bool(errors)  # what cannot be done holds up no other
    following = yield from timers.next_due(partition, after=now)
    wait = following and (following - now) / 1000
    return min(wait or 1, 1) if failed else wait


def _act(store: Store, partition: Partition, name: bytes, now: int) -> Op[None]:
    """Raises if the timer is still due."""
    try:
        timer = Timer.parse(name.decode())
        yield from _ACTIONS[timer.kind](store, timer)
    except (Unavailable, OutcomeUnknown):
        raise
    except Exception as error:
        why = str(error) if isinstance(error, MemFenceError) else type(error).__name__
        log.emit(logging.ERROR, "timer_damaged", timer=name.decode(errors="replace"), error=why)
        yield from timers.postpone(partition, name, now + _SET_ASIDE_MS)
