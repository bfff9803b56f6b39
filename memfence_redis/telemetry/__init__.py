"""OpenTelemetry spans and metrics. The libraries are the `telemetry` extra, and load only when they are needed.

Spans
    `step ROLE` is one attempt, under the step that sent it, called it or fanned out. A parked step has no span open,
    and resumes in the same trace. It has the step event's fields as `memfence.task_id`, `memfence.outcome` and so on,
    and `memfence.priority`, `.group`, `.tag.NAME`, `.child`, `.appended`, `.emitted` and `.retracted`. The outcomes
    retry, dead, lost and over_budget are errors, with `error.type`; a step that is cancelled while it runs is lost.
    Its effects, `wait_began` and `wait_ended` are span events, which a replay does not repeat.
    `signal`, `schedule ROLE` and `erase` have no length, and mark a moment in the current trace.
    Steps and signals follow OpenTelemetry's conventions for messaging: the system is memfence, the conversation is the
    task, the destination is the role, the message is RUN:STEP, and the client is the worker.

Metrics, by their Prometheus names and labels. In OpenTelemetry they are `memfence.commits` and so on.
    memfence_commits_total{role}
    memfence_conflicts_total{role, reason}: stale or busy
    memfence_fenced_writes_total{role, reason}: lost or not_owner
    memfence_effects_total{tool, outcome}: done, replayed, unknown or duplicate
    memfence_takeovers_total{role}
    memfence_step_duration_seconds{role, outcome}
    memfence_step_latency_seconds{role, priority, grouped, child}: from sending to the first attempt, with any delay
    memfence_appended_items_total{role}
    memfence_events_total{role, outcome}: emitted or retracted
    memfence_waits_total{role, kind, outcome}: began, done or timed_out
    memfence_signals_total{outcome}: taken, kept, duplicate, full or unasked
    memfence_group_limited_total{role}
    memfence_schedule_instants_total{role, outcome}: started, skipped or failed
    memfence_erasures_total
    memfence_queue_depth{role, state}, memfence_queue_age_seconds{role}, memfence_queue_workers{role}
    messaging_process_duration_seconds, messaging_client_consumed_messages_total: under the conventions' labels

No label holds a task, a group, or a signal's or a schedule's name, since there may be any number of those. The queue
gauges are read from Redis at each scrape, and are absent while it cannot be reached. Of the commands, only `worker`
reports anything.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from .._base import Client
from .._runs import hooks
from .._util import log
from ..errors import ConfigError, InvalidInput

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument", "serve"]


def instrument(
    fence: Client | None = None,
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> ExitStack:
    """Reports this process's steps, writes and effects to these providers, or to the global ones.

    With `fence`, its queues are measured too. It lasts until the result is closed, or its `with` block ends.
    """
    with _needing_the_extra():
        from ._metrics import Metrics
        from ._spans import Spans
    if any(isinstance(hook, Spans) for hook in hooks.installed):
        raise InvalidInput("This process is already instrumented.", "Close the first instrument() before another.")
    spans, metrics, undo = Spans(tracer_provider), Metrics(meter_provider, fence), ExitStack()
    undo.callback(metrics.close)
    for hook in spans, metrics:
        undo.enter_context(hooks.install(hook))
    return undo


@contextmanager
def serve(fence: Client, metrics_port: int | None = None, host: str = "127.0.0.1") -> Iterator[int | None]:
    """Serves Prometheus metrics on that port, and exports spans if the environment names an OTLP endpoint.

    Yields the port, which with 0 is any free one. Given neither a port nor an endpoint, it does nothing.
    """
    with ExitStack() as stack:
        tracing = _tracing_from_environment(stack)
        metering, port = None, None
        if metrics_port is not None:
            with _needing_the_extra():
                from ._export import prometheus
            metering, port = stack.enter_context(prometheus(host, metrics_port))
        if tracing or metering:
            stack.enter_context(instrument(fence, tracer_provider=tracing, meter_provider=metering))
        yield port


def _tracing_from_environment(stack: ExitStack) -> TracerProvider | None:
    def setting(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")

    if not setting("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    try:
        with _needing_the_extra():
            from ._export import otlp
        return stack.enter_context(otlp(setting("PROTOCOL")))
    except ConfigError as error:
        # Platforms set these variables for every process, which is no reason to keep a worker from starting.
        log.emit(logging.WARNING, "spans_not_exported", error=str(error))
        return None


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"Telemetry needs {error.name}, which is not installed.", "Install memfence's `telemetry` extra."
        ) from None
