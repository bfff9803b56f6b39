"""Metrics from events, and from the queues.

Their labels are bounded: roles and tools, but never a task, a group, or the name of a signal or a schedule.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter

from .._base import Client
from .._replay.claim import Claim
from .._runs.hooks import Hook
from .._runs.listing import DEPTHS
from .._store import records
from ..client import MemFence
from ..errors import MemFenceError
from ..models import QueueStatus
from . import _conventions as conventions

_STEP_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900]
_STATES = (*DEPTHS, "unreadable")
_EFFECTS = ("effect_done", "effect_replayed", "effect_unknown", "effect_duplicate")
_INSTANTS = ("schedule_started", "schedule_skipped", "schedule_failed")
_STEP_REFUSALS = {"rerun": "stale", "StaleHead": "stale", "lost": "lost", "NotOwner": "not_owner"}
_FRESH_SECONDS = 1  # the gauges of one scrape share one look at Redis


class Metrics(Hook):
    def __init__(self, provider: MeterProvider | None, fence: Client | None) -> None:
        meter = get_meter("memfence", meter_provider=provider)
        self._fence, self._looked_at, self._found = fence, -float("inf"), list[QueueStatus]()
        self._commits = meter.create_counter("memfence.commits", description="Revisions written.")
        self._conflicts = meter.create_counter("memfence.conflicts", description="Writes that met another writer.")
        self._fenced = meter.create_counter("memfence.fenced_writes", description="Writers with no lease or no right.")
        self._effects = meter.create_counter("memfence.effects", description="Calls to tools, by outcome.")
        self._takeovers = meter.create_counter("memfence.takeovers", description="Steps whose lease lapsed.")
        self._appended = meter.create_counter("memfence.appended_items", description="Items added to lists.")
        self._events = meter.create_counter("memfence.events", description="Events emitted, and retracted.")
        self._waits = meter.create_counter("memfence.waits", description="Waits that began, and that ended.")
        self._signals = meter.create_counter("memfence.signals", description="Signals sent, by outcome.")
        self._limited = meter.create_counter("memfence.group.limited", description="Permits refused to groups.")
        self._instants = meter.create_counter("memfence.schedule.instants", description="Instants, by outcome.")
        self._erasures = meter.create_counter("memfence.erasures", description="Effects erased, or marked to be.")
        self._consumed = meter.create_counter("messaging.client.consumed.messages", "{message}", "Attempts begun.")
        seconds = partial(meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_STEP_SECONDS)
        self._steps = seconds("memfence.step.duration", description="Attempts at steps.")
        self._processing = seconds("messaging.process.duration", description="Attempts at steps.")
        self._latency = seconds("memfence.step.latency", description="From a step's sending to its first attempt.")
        meter.create_observable_gauge("memfence.queue.depth", [self._depths], description="Steps, by state.")
        meter.create_observable_gauge("memfence.queue.age", [self._ages], "s", "The oldest queued step's wait.")
        meter.create_observable_gauge("memfence.queue.workers", [self._workers], description="Live workers.")

    def close(self) -> None:
        """OpenTelemetry cannot remove a gauge, so they go quiet."""
        self._fence = None

    def around_attempt(self, claim: Claim) -> AbstractContextManager[object]:
        record, role, is_child = claim.record, claim.rules.name, bool(records.child_of(claim.record))
        sort = {"priority": claim.priority or "normal", "grouped": _word(bool(claim.group)), "child": _word(is_child)}
        self._consumed.add(1, conventions.processing(role) | {f"memfence.{name}": sort[name] for name in sort})
        if not (record["attempts"]["crashes"] or record["attempts"].get("suspensions")):
            self._latency.record(max(claim.began - record["created"], 0) / 1000, {"role": role, **sort})
        return super().around_attempt(claim)

    def hear(self, event: str, fields: dict[str, Any]) -> None:
        role = {"role": fields.get("agent_id", "")}
        if event == "commit" or (event == "step" and "next_mem_rev" in fields):
            self._commits.add(1, role)
            if "appended" in fields:
                self._appended.add(fields["appended"], role)
        if event == "step":
            self._attempted(fields, role)
        elif event == "write_refused":
            self._refused(fields["why"], role)
        elif event == "takeover":
            self._takeovers.add(1, role)
        elif event in _EFFECTS:
            self._effects.add(1, {"tool": fields["tool"], "outcome": event.removeprefix("effect_")})
        elif event in ("wait_began", "wait_ended"):
            self._waits.add(1, role | {"kind": fields["kind"], "outcome": fields.get("outcome", "began")})
        elif event == "signal":
            self._signals.add(1, {"outcome": fields["outcome"]})
        elif event == "group_limited":
            self._limited.add(1, role)
        elif event in _INSTANTS:
            self._instants.add(1, role | {"outcome": event.removeprefix("schedule_")})
        elif event == "effect_erased":
            self._erasures.add(1)

    def _attempted(self, fields: dict[str, Any], role: dict[str, str]) -> None:
        failure = {"error.type": error} if (error := conventions.error_type("step", fields)) else {}
        self._steps.record(fields["seconds"], role | {"outcome": fields["outcome"]})
        self._processing.record(fields["seconds"], conventions.processing(fields["agent_id"]) | failure)
        self._refused(_STEP_REFUSALS.get(fields.get("error", fields["outcome"])), role)
        for outcome in "emitted", "retracted":
            if count := fields.get(outcome):
                self._events.add(count, role | {"outcome": outcome})

    def _refused(self, why: str | None, role: dict[str, str]) -> None:
        if why in ("stale", "busy"):
            self._conflicts.add(1, role | {"reason": why})
        elif why in ("lost", "not_owner"):
            self._fenced.add(1, role | {"reason": why})

    def _queues(self) -> list[QueueStatus]:
        if (fence := self._fence) is None:
            return []
        if time.monotonic() - self._looked_at > _FRESH_SECONDS:
            try:
                self._found = MemFence.sharing(fence).queues()
            except MemFenceError:
                self._found = []  # a gap is truer than the last known depth
            self._looked_at = time.monotonic()
        return self._found

    def _depths(self, _: CallbackOptions) -> Iterator[Observation]:
        for queue in self._queues():
            yield from (Observation(getattr(queue, state), {"role": queue.role, "state": state}) for state in _STATES)

    def _ages(self, _: CallbackOptions) -> Iterator[Observation]:
        return (Observation(queue.oldest, {"role": queue.role}) for queue in self._queues())

    def _workers(self, _: CallbackOptions) -> Iterator[Observation]:
        return (Observation(len(queue.workers), {"role": queue.role}) for queue in self._queues())


def _word(flag: bool) -> str:
    """Exporters disagree on how to spell a boolean label."""
    return "true" if flag else "false"
