"""Ready providers: one that Prometheus scrapes, and one that sends spans over OTLP."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client import start_http_server

from ..errors import ConfigError


@contextmanager
def prometheus(host: str, port: int) -> Iterator[tuple[MeterProvider, int]]:
    try:
        server, thread = start_http_server(port, host)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot serve metrics on {host}:{port}: {error}.", "Choose another port.") from None
    with ExitStack() as stack:
        for undo in thread.join, server.server_close, server.shutdown:
            stack.callback(undo)
        provider = MeterProvider([PrometheusMetricReader()], _resource(), shutdown_on_exit=False)
        stack.callback(provider.shutdown)
        yield provider, server.server_port


@contextmanager
def otlp(protocol: str | None) -> Iterator[TracerProvider]:
    if isinstance(own := trace.get_tracer_provider(), TracerProvider):
        yield own  # the app has set up its own export
        return
    if protocol not in (None, "http/protobuf"):
        raise ConfigError(
            f"Spans cannot be exported over {protocol}.",
            "Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, or set a global tracer provider in your app.",
        )
    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield provider
    finally:
        provider.shutdown()


def _resource() -> Resource:
    found = Resource.create()
    unnamed = str(found.attributes[SERVICE_NAME]).startswith("unknown_service")
    return found.merge(Resource({SERVICE_NAME: "memfence"})) if unnamed else found
