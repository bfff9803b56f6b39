"""OpenTelemetry spans and metrics. The libraries are the `telemetry` extra, and load only when they are needed."""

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
