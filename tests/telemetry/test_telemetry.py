"""Spans and metrics, as a collector and Prometheus receive them."""

import http.client
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import eventually

from memfence_redis import App, ConfigError, InvalidInput, NotOwner, StaleHead, Worker, tool
from memfence_redis._runs import hooks
from memfence_redis._util import log
from memfence_redis.telemetry import instrument, serve
from memfence_redis.testing import run_to_end

sdk = pytest.importorskip("opentelemetry.sdk.trace")
export = pytest.importorskip("opentelemetry.sdk.trace.export")
in_memory = pytest.importorskip("opentelemetry.sdk.trace.export.in_memory_span_exporter")
metrics = pytest.importorskip("opentelemetry.sdk.metrics")
metering = pytest.importorskip("opentelemetry.sdk.metrics.export")
otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
parser = pytest.importorskip("prometheus_client.parser")

WORKER = """
import sys
from memfence_redis._runs import hooks
from memfence_redis import App, MemFence, Worker
from memfence_redis.telemetry import serve

url, prefix, run_id = sys.argv[1:]
app = App()
app.role("first")(lambda step: step.fan_out("branch", [1, 2], join="join"))
app.role("branch")(lambda step: None)
app.role("join")(lambda step: None)
with MemFence.from_url(url, prefix=prefix) as fence, serve(fence), Worker(app, fence):
    fence.run("t", run_id).result(60)
"""


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector():
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = otlp.ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def scrape(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/metrics")
    families = parser.text_string_to_metric_families(connection.getresponse().read().decode())
    connection.close()
    samples = [sample for family in families for sample in family.samples]
    return lambda name, **labels: sum(
        sample.value
        for sample in samples
        if sample.name in (name, f"memfence_{name}") and labels.items() <= sample.labels.items()
    )


def test_a_trace_follows_a_task_into_another_process(client, collector):
    (endpoint, spans), provider = collector, sdk.TracerProvider(shutdown_on_exit=False)
    with instrument(tracer_provider=provider), provider.get_tracer("web").start_as_current_span("request") as request:
        run = client.submit("first", task_id="t")
    command = [sys.executable, "-c", WORKER, client.url, client.prefix, run.run_id]
    subprocess.run(command, env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}, check=True, timeout=100)

    names = {span.span_id: span.name for span in spans} | {request.context.span_id.to_bytes(8): "request"}
    assert {int.from_bytes(span.trace_id) for span in spans} == {request.context.trace_id}
    assert sorted((span.name, names[span.parent_span_id]) for span in spans) == [
        ("step branch", "step first"),
        ("step branch", "step first"),
        ("step first", "request"),
        ("step join", "step first"),
    ]


@pytest.fixture
def tracing():
    provider, exporter = sdk.TracerProvider(shutdown_on_exit=False), in_memory.InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    return provider, exporter


def test_a_span_tells_the_outcome_and_no_content(client, tracing):
    app, (provider, exporter) = App(), tracing

    @app.role("solver", writes="reason", backoff=0)
    def solver(step):
        step.write(step.effect(tool(lambda text: text, name="echo"), {"text": step.input}))
        if step.attempt == 1:
            raise ValueError(step.input)

    with instrument(tracer_provider=provider):
        run_to_end(app, client.submit("solver", "CONFIDENTIAL", task_id="t"))
    spans = sorted(exporter.get_finished_spans(), key=lambda span: span.attributes["memfence.attempt"])
    assert [
        (span.attributes["memfence.outcome"], span.status.description, [event.name for event in span.events])
        for span in spans
    ] == [("retry", "ValueError", ["effect_done"]), ("landed", None, ["effect_replayed"])]
    assert [span.attributes.get("error.type") for span in spans] == ["ValueError", None]
    assert all("CONFIDENTIAL" not in span.to_json() for span in spans)


def converse(client):
    """A run that streams, asks, sleeps, calls a child and appends. Its first attempt says what the others take back."""
    app, attempts = App(), []
    find = tool(lambda order: order, name="find", untrusted="allow")
    app.role("look_up")(lambda step: step.effect(find, {"order": step.input}, key="k"))

    @app.role("support", writes="chat")
    def support(step):
        attempts.append(step)
        step.emit(f"CONFIDENTIAL {len(attempts) > 1}")
        order = step.wait("order-of-acme", question="CONFIDENTIAL")
        step.sleep("breathe", 0)
        with pytest.raises(TimeoutError):
            step.wait("more", timeout=0)
        step.append([order, step.call("look_up", order)])

    run = client.submit(
        "support", task_id="t", priority="high", group="acme:eu", tags={"invoice": "77"}, trust="untrusted"
    )
    with Worker(app, client):
        eventually(lambda: client.steps("t")[0].state == "parked")
        for _ in range(2):
            client.signal("t", "order-of-acme", "CONFIDENTIAL", key="once")
        with pytest.raises(InvalidInput):
            client.signal("t", "order-of-acme", reply_to="nothing")
        run.result(30)
    assert client.head("t", "chat").trust == "untrusted"  # storing the trace kept all else that the step inherited
    client.append("t", "chat", ["CONFIDENTIAL"], agent_id="support")
    client.delete("t", erase_effects=True)


def test_a_trace_that_a_step_began_follows_its_run_through_a_wait_and_into_a_child(client, tracing):
    provider, exporter = tracing
    with instrument(tracer_provider=provider):
        converse(client)
    spans = sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
    steps = [span for span in spans if span.name.startswith("step ")]
    (first, second, child), last = steps[:3], [span for span in steps if span.name == "step support"][-1]
    assert {span.context.trace_id for span in steps} == {first.context.trace_id}
    assert (first.parent, last.parent) == (None, second.parent)
    assert (second.parent.span_id, child.parent.span_id) == (first.context.span_id, second.context.span_id)
    assert [(e.name, e.attributes["memfence.kind"], e.attributes.get("memfence.outcome")) for e in second.events] == [
        ("wait_ended", "signal", "done"),
        ("wait_began", "sleep", None),
        ("wait_ended", "sleep", "done"),
        ("wait_began", "signal", None),
        ("wait_ended", "signal", "timed_out"),
        ("wait_began", "child", None),
    ]
    assert second.events[-1].attributes["memfence.child"] == child.attributes["memfence.child"]
    assert {
        "messaging.system": "memfence",
        "messaging.operation.type": "process",
        "messaging.destination.name": "look_up",
        "messaging.message.conversation_id": "t",
        "memfence.priority": "high",
        "memfence.group": "acme:eu",
        "memfence.tag.invoice": "77",
    }.items() <= child.attributes.items()
    assert (second.attributes["memfence.retracted"], last.attributes["memfence.appended"]) == (1, 2)
    assert [
        (span.name, span.attributes.get("memfence.outcome"), span.attributes.get("error.type"))
        for span in spans
        if span not in steps
    ] == [
        ("signal", "taken", None),
        ("signal", "duplicate", None),
        ("signal", "unasked", "InvalidInput"),
        ("erase", None, None),
    ]
    assert all("CONFIDENTIAL" not in span.to_json() for span in spans)


def test_a_handlers_span_that_records_nothing_hides_no_effect_or_wait(client, tracing):
    app, (provider, exporter) = App(), tracing
    tracer = pytest.importorskip("opentelemetry.trace").NoOpTracer()  # what a library gets with no global provider

    @app.role("solver")
    async def solver(step):
        with tracer.start_as_current_span("agent"):
            await step.effect(tool(lambda: 1, name="one"))
            await step.wait("go")

    with instrument(tracer_provider=provider), Worker(app, client):
        run = client.submit("solver", task_id="t")
        eventually(exporter.get_finished_spans)
        client.signal("t", "go", None)
        run.result(60)
    events = {event.name for span in exporter.get_finished_spans() for event in span.events}
    assert events >= {"effect_done", "wait_began", "wait_ended"}


def test_metrics_count_a_wait_once_however_often_it_is_replayed(client):
    with serve(client, 0) as port:
        converse(client)
        total = scrape(port)
    waits = ("signal", "began"), ("signal", "done"), ("signal", "timed_out"), ("sleep", "done"), ("child", "began")
    assert [total("waits_total", kind=kind, outcome=outcome) for kind, outcome in waits] == [2, 1, 1, 1, 1]
    assert total("waits_total") == 7
    assert [total("signals_total", outcome=outcome) for outcome in ("taken", "duplicate", "unasked")] == [1, 1, 1]
    assert [total("events_total", outcome=outcome) for outcome in ("emitted", "retracted")] == [2, 1]
    assert (total("appended_items_total", role="support"), total("erasures_total")) == (3, 1)
    assert total("step_latency_seconds_count", priority="high", grouped="true") == 2
    assert total("messaging_client_consumed_messages_total", memfence_child="true") == 1
    assert total("messaging_process_duration_seconds_count") == total("step_duration_seconds_count") > 2


def test_schedules_and_limited_groups_are_counted_by_role_alone(client, tracing):
    app, go_on, (provider, exporter) = App(), threading.Event(), tracing
    app.role("report", group_concurrency=1)(lambda step: go_on.wait(30))
    app.schedule("of-acme", "report", every=0.02, group="acme")
    reader = metering.InMemoryMetricReader()

    def labels():
        scopes = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [(each.name, dict(point.attributes)) for each in scopes[0].metrics for point in each.data.data_points]

    meters = metrics.MeterProvider([reader], shutdown_on_exit=False)
    with instrument(client, tracer_provider=provider, meter_provider=meters), Worker(app, client):
        client.submit("report", group="acme")
        eventually(lambda: ("memfence.group.limited", {"role": "report"}) in labels())
        eventually(lambda: ("memfence.schedule.instants", {"role": "report", "outcome": "skipped"}) in labels())
        go_on.set()
    assert "acme" not in repr(labels())
    started = next(span for span in exporter.get_finished_spans() if span.name == "schedule report").attributes
    assert client.run(started["memfence.task_id"], started["memfence.run_id"]).status().group == "acme"


def test_prometheus_scrapes_every_metric(client):
    app = App()

    @app.role("till", writes="order")
    def till(step):
        step.write(step.effect(tool(lambda: 5, name="charge")))

    with serve(client, 0) as port:
        client.submit("idle")
        head = client.head("t", "notes")
        entry = client.commit(head, 1, agent_id="author")
        with pytest.raises(StaleHead):
            client.commit(head, 2, agent_id="author")
        with pytest.raises(NotOwner):
            client.commit(entry, 2, agent_id="stranger")
        run_to_end(app, client.submit("till"), crash="till")
        run_to_end(app, client.submit("till"), crash_in="charge")
        total = scrape(port)

    assert (total("commits_total", role="author"), total("commits_total", role="till")) == (1, 1)
    assert total("conflicts_total") == 1
    assert [total("fenced_writes_total", reason=reason) for reason in ("not_owner", "lost")] == [1, 2]
    assert [total("effects_total", outcome=outcome) for outcome in ("done", "replayed", "unknown")] == [1, 1, 1]
    assert total("takeovers_total") == 2
    assert total("step_duration_seconds_count", role="till") == 4
    assert total("messaging_process_duration_seconds_count", error_type="lost") == 2
    assert total("queue_depth", role="idle", state="queued") == total("queue_depth", role="till", state="blocked") == 1
    assert total("queue_age_seconds", role="idle") > 0
    assert (log.listeners, hooks.installed) == ([], [])


def test_mistakes_are_named(client, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="Choose another port"):
        serve(client, taken.getsockname()[1]).__enter__()
    with instrument(), pytest.raises(InvalidInput, match="already instrumented"):
        instrument()
    monkeypatch.setitem(sys.modules, "memfence_redis.telemetry._export", None)
    with pytest.raises(ConfigError, match="`telemetry` extra"), serve(client, 0):
        pass
    with serve(client) as port:
        assert (port, hooks.installed) == (None, [])
