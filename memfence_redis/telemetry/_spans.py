"""A span for each attempt at a step. Its parent's context travels with the step, through Redis."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .._replay.claim import Claim
from .._runs.hooks import Hook
from .._store import records
from . import _conventions as conventions

_SPAN_EVENTS = ("commit", "write_refused", "wait_began", "wait_ended")
_PRODUCER, _INTERNAL = trace.SpanKind.PRODUCER, trace.SpanKind.INTERNAL
# Not the global propagator, whose baggage would be stored in Redis with every step.
_W3C = TraceContextTextMapPropagator()
_step_span: ContextVar[trace.Span] = ContextVar("step_span", default=trace.INVALID_SPAN)


class Spans(Hook):
    def __init__(self, provider: trace.TracerProvider | None) -> None:
        self._tracer = trace.get_tracer("memfence", tracer_provider=provider)

    def trace_context(self) -> dict[str, str] | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier or None

    @contextmanager
    def around_attempt(self, claim: Claim) -> Iterator[None]:
        record, priority, group = claim.record, claim.priority or "normal", claim.group
        parent = records.inherited_by(record).get("trace")
        own = {
            **claim.origin(),
            "priority": priority,
            "group": group,
            "tags": claim.tags,
            "child": records.child_of(record),
        }
        message = {
            "messaging.message.id": f"{record['run']}:{claim.step_id}",
            "messaging.message.conversation_id": claim.task_id,
            "messaging.client.id": record["attempts"]["worker"],
        }
        with self._tracer.start_as_current_span(
            f"step {claim.rules.name}",
            context=_W3C.extract(parent or {}, Context()),
            kind=trace.SpanKind.CONSUMER,
            attributes=_attributes(own) | conventions.processing(claim.rules.name) | message,
            record_exception=False,  # an exception's message may quote a payload
            set_status_on_exception=False,
        ) as span:
            token = _step_span.set(span)
            try:
                yield
            finally:
                _step_span.reset(token)

    def hear(self, event: str, fields: dict[str, Any]) -> None:
        span = trace.get_current_span()
        if not span.is_recording():  # as a handler's own span is, if there is no global provider
            span = _step_span.get()
        if event == "signal":
            sending = conventions.signalling() | {"messaging.message.conversation_id": fields["task_id"]}
            self._mark("signal", _attributes(fields) | sending, conventions.error_type(event, fields), _PRODUCER)
        elif event in ("schedule_started", "schedule_skipped"):
            outcome = {"outcome": event.removeprefix("schedule_")}
            self._mark(f"schedule {fields['agent_id']}", _attributes(fields | outcome))
        elif event == "effect_erased":
            self._mark("erase", _attributes(fields))
        elif not span.is_recording():
            return
        elif event == "step":
            span.set_attributes(_attributes(fields))
            _fail(span, conventions.error_type(event, fields))
        elif event.startswith("effect_") or event in _SPAN_EVENTS:
            span.add_event(event, _attributes(fields))

    def _mark(
        self, name: str, attributes: dict[str, Any], error: str | None = None, kind: trace.SpanKind = _INTERNAL
    ) -> None:
        """A span with no length, for what may happen outside any other."""
        span = self._tracer.start_span(name, kind=kind, attributes=attributes)
        _fail(span, error)
        span.end()


def _fail(span: trace.Span, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR, error)


def _attributes(fields: Mapping[str, Any]) -> dict[str, Any]:
    tags = {f"tag.{name}": value for name, value in (fields.get("tags") or {}).items()}
    return {f"memfence.{name}": value for name, value in {**fields, "tags": None, **tags}.items() if value is not None}
