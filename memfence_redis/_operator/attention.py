"""Whatever needs a person, across the store. The engine's index has all of it but roles and schedules."""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._effects.listing import find_effect
from .._runs import attention as index
from .._runs.listing import Depth
from .._store import reads
from ..client import MemFence
from ..models import Attention, AttentionKind, Effect, QueueStatus
from . import awaited
from .asking import ask, each_of
from .awaited import Wait
from .findings import about_effect
from .listings import Listing, Paging
from .schedules import unkept

NOUNS: dict[AttentionKind, str] = {
    "approval": "approval",
    "doubt": "doubt",
    "question": "open question",
    "dead_letter": "dead letter",
    "blocked": "blocked step",
}


class Needs(NamedTuple):
    counts: dict[AttentionKind, int]
    unserved: dict[str, Depth]
    paused: list[str]
    schedules: list[str]  # those that are overdue or damaged


class Item(NamedTuple):
    """With the effect that is to be decided, or the wait that asks, if it has one."""

    about: Attention
    effect: Effect | None = None
    wait: Wait | None = None


def needs(fence: MemFence, queues: Sequence[QueueStatus]) -> Needs:
    paused = [queue.role for queue in queues if queue.paused]
    return Needs(ask(fence, index.counts), unserved(queues), paused, unkept(fence))


def unserved(queues: Sequence[QueueStatus]) -> dict[str, Depth]:
    """The roles whose steps cannot go on for want of a live worker, each with a column that holds some of them.

    Not only queued ones count: with no worker at all, no lapsed lease, retry or sleep ever reaches a queue.
    """
    depths: tuple[Depth, ...] = "queued", "running", "delayed", "parked"
    held = {queue.role: [depth for depth in depths if getattr(queue, depth)] for queue in queues if not queue.workers}
    return {role: found[0] for role, found in held.items() if found}


def items(fence: MemFence, paging: Paging, kinds: Iterable[AttentionKind], until: str = "") -> Listing[Item]:
    """Newest first, from the time `until` back. One that has just been dealt with is left out."""
    newest = heapq.merge(*map(fence.attention, kinds), key=lambda about: about.since, reverse=True)
    rows, more = paging.take(about for about in newest if not until or about.since <= until)
    return Listing([item for about in rows if (item := _in_full(fence, about))], more)


def _in_full(fence: MemFence, about: Attention) -> Item | None:
    if not about.name:  # its record is damaged
        return Item(about)
    if about.kind in ("approval", "doubt"):
        effect = ask(fence, find_effect, about.id)
        return Item(about, effect) if effect and about_effect(effect) else None
    assert about.task_id and about.step_id
    if about.kind == "question":
        waits = each_of(fence, awaited.waits, about.task_id, [about.step_id])
        return next((Item(about, wait=w) for w in waits if (w.question_id, w.state) == (about.id, "open")), None)
    step = ask(fence, reads.step, about.task_id, about.step_id) if about.kind == "blocked" else None
    if step and "effect" in step.get("blocked", ()):
        effect = ask(fence, find_effect, step["blocked"]["effect"])
        return Item(about, effect if effect and effect.mismatch else None)
    return Item(about)
