"""Structured events. They carry names, numbers and hashes; never payloads, arguments or secrets."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import structlog

listeners: list[Callable[[str, dict[str, Any]], None]] = []
# Set by the telemetry extra: the current trace context, and a span around a step that continues one.
current_trace: Callable[[], dict[str, str] | None] = lambda: None  # noqa: E731
step_span: Callable[[dict[str, Any], dict[str, str] | None], AbstractContextManager[Any]] | None = None

_standard = logging.getLogger("memfence")
_configured = structlog.get_logger("memfence")
# Unconfigured, structlog prints everything to standard output, which a library must not do.
_fallback = structlog.wrap_logger(_standard, processors=[structlog.processors.KeyValueRenderer(key_order=["event"])])


def wanted(level: int) -> bool:
    """Whether anyone would see an event, for callers that must do work to describe it."""
    return bool(listeners) or structlog.is_configured() or _standard.isEnabledFor(level)


def emit(level: int, event: str, **fields: Any) -> None:
    for listener in listeners:
        listener(event, fields)
    if structlog.is_configured():
        getattr(_configured, logging.getLevelName(level).lower())(event, **fields)
    elif _standard.isEnabledFor(level):
        _fallback.log(level, event, **fields)
