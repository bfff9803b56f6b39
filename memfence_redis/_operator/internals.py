"""All that the operator layer takes from the private core, so that a change there is followed in one place."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from .._base import engine_of
from .._effects import decisions
from .._effects.listing import describe, describe_all, effect_in
from .._engine import Engine
from .._memory import listing, replies, verification
from .._steps import awaited, locating, rivals, runs, signals
from .._steps import listing as step_listing
from .._store import canonical, inspection, reads, records, seals
from .._store.addresses import Address
from .._store.messages import EventId
from .._store.scripts.effects import EFFECT
from .._tasks import erasure, schedules
from ..client import MemFence
from ..errors import Damaged
from ..models import Effect, Entry, Trust

Standing = listing.Standing
"""A namespace's name, revision, owners and lock holder, read without checking them against its log."""

Wait = awaited.Wait
Asked = awaited.Asked
Inbox = awaited.Inbox
KeptSignal = awaited.KeptSignal
Sent = signals.Sent

SUBMIT_ROLE = records.OUTBOX
"""The role under which a submit made by a step waits to be carried out. Every worker serves it."""

DEPTHS = step_listing.DEPTHS
Depth = step_listing.Depth
Holder = locating.Holder
Leads = locating.Leads
Rival = rivals.Rival
Verdict = records.Verdict


@contextlib.contextmanager
def with_patience(fence: MemFence, seconds: float) -> Iterator[MemFence]:
    """A client of the same store, with connections of its own, that re-sends a call for no longer than that."""
    twin, engine = MemFence.sharing(fence), engine_of(fence)
    twin._engine = Engine(engine.store, engine.topology, engine.replicas, min(seconds, engine.patience))
    with contextlib.closing(twin._engine):
        yield twin


def standings(fence: MemFence, task_id: str) -> list[Standing]:
    return engine_of(fence).blocking.run(listing.standings(engine_of(fence).store, task_id))


def namespaces_with_head_or_log(fence: MemFence, task_id: str) -> set[str]:
    return engine_of(fence).blocking.run(verification.all_namespaces(engine_of(fence).store, task_id))


def find_effect(fence: MemFence, effect_id: str) -> Effect | None:
    return engine_of(fence).blocking.run(describe(engine_of(fence).store, Address.parse(effect_id)))


def last_decision(fence: MemFence, effect_id: str) -> tuple[Effect | None, records.Decision | None, str]:
    """The effect, its last decision, and both in words."""
    address = Address.parse(effect_id)
    reply = engine_of(fence).blocking.run(EFFECT(engine_of(fence).store, address, {}))
    effect = effect_in(reply, address)
    return effect, reply.get("decision"), decisions.story_of(reply) if effect else "The effect has been removed."


def decide(
    fence: MemFence,
    effect_id: str,
    verdict: Verdict,
    by: str | None,
    expect: str | None,
    reason: str | None,
    result: Any,
) -> decisions.Ruling:
    engine = engine_of(fence)
    return engine.blocking.run(decisions.decide(engine.store, effect_id, verdict, by, expect, reason, result))


def rivals_of(fence: MemFence, effect: Effect) -> list[Rival]:
    if not (effect.mismatch or (effect.state == "pending" and effect.key)):
        return []
    return engine_of(fence).blocking.run(rivals.rivals(engine_of(fence).store, Address.parse(effect.id)))


def business_effects(fence: MemFence, task_id: str) -> list[Address]:
    """Those that the task has called, closed ones too."""
    store = engine_of(fence).store
    return engine_of(fence).blocking.run(reads.business_effects(store, store.task_id(task_id)))


def effects_at(fence: MemFence, addresses: Sequence[Address]) -> list[Effect]:
    return engine_of(fence).blocking.run(describe_all(engine_of(fence).store, addresses))


def count_open_effects(fence: MemFence) -> int:
    return engine_of(fence).blocking.run(inspection.count_open_effects(engine_of(fence).store))


def holders(fence: MemFence, depth: Depth, role: str | None, most: int, leads: Leads) -> list[Holder]:
    return engine_of(fence).blocking.run(locating.holders(engine_of(fence).store, depth, role, most, leads))


def starting_with(fence: MemFence, index: str, start: str, most: int) -> list[str]:
    store = engine_of(fence).store
    return engine_of(fence).blocking.run(inspection.starting_with(store, index, store.key(start, "The search"), most))


def check_effect_id(effect_id: str) -> None:
    """Raises InvalidInput if it is malformed."""
    Address.parse(effect_id)


def stored_schedules(fence: MemFence) -> dict[str, records.Schedule | None]:
    return engine_of(fence).blocking.run(schedules.stored(engine_of(fence).store))


def forget_schedule(fence: MemFence, name: str) -> None:
    store = engine_of(fence).store
    engine_of(fence).blocking.run(schedules.forget(store, store.role(name, "The schedule's name")))


def schedule_clock(fence: MemFence, name: str) -> int:
    return engine_of(fence).blocking.run(schedules.clock(engine_of(fence).store, name, None))


def waits(fence: MemFence, task_id: str, step_ids: Collection[int] | None) -> Iterator[Wait]:
    return engine_of(fence).blocking.iterate(awaited.waits(engine_of(fence).store, task_id, step_ids))


def open_questions(fence: MemFence, task_ids: Sequence[str]) -> list[Asked]:
    return engine_of(fence).blocking.run(awaited.open_questions(engine_of(fence).store, task_ids))


def was_signalled(fence: MemFence, task_id: str, name: str, key: str) -> bool:
    return engine_of(fence).blocking.run(awaited.was_signalled(engine_of(fence).store, task_id, name, key))


def inboxes(fence: MemFence, task_id: str) -> list[Inbox]:
    return engine_of(fence).blocking.run(awaited.inboxes(engine_of(fence).store, task_id))


def kept_signals(fence: MemFence, task_id: str) -> Iterator[KeptSignal]:
    return engine_of(fence).blocking.iterate(awaited.kept_signals(engine_of(fence).store, task_id))


def send_signal(
    fence: MemFence, task_id: str, name: str, value: Any, key: str | None, trust: Trust, reply_to: str | None
) -> Sent:
    engine = engine_of(fence)
    return engine.blocking.run(signals.send(engine.store, task_id, name, value, key, trust, reply_to))


def before_last_events(fence: MemFence, task_id: str, run_id: str, count: int) -> str | None:
    engine = engine_of(fence)
    return engine.blocking.run(awaited.before_last_events(runs.reference(engine.store, task_id, run_id), count))


def event_position(event_id: str) -> EventId | None:
    return EventId.parse(event_id)


def erasure_progress(fence: MemFence, task_id: str, addresses: Sequence[Address]) -> tuple[int, list[str], int]:
    return engine_of(fence).blocking.run(erasure.progress(engine_of(fence).store, task_id, addresses))


def timestamp(milliseconds: int) -> str:
    return seals.timestamp(milliseconds)


def has_found_store(fence: MemFence) -> bool:
    """Whether the client's calls so far have found a store under its prefix."""
    return engine_of(fence).store.layout is not None


def server_address(fence: MemFence) -> str:
    """Without the login, so that it can be shown."""
    dialer = engine_of(fence).topology.dialer
    return dialer.describe(dialer.node)


def canonical_json(value: Any) -> str:
    """The value as it would be stored, but with no limit on its size."""
    return canonical.encode(value, canonical.NO_LIMITS)[0].decode()


def empty_head(task_id: str, mem_ns: str) -> Entry:
    return seals.empty_head(task_id, mem_ns)


def lost_head_error(task_id: str, mem_ns: str) -> Damaged:
    return replies.desync(task_id, mem_ns)


def first_flaw(error: ValidationError) -> str:
    return canonical.first_flaw(error)
