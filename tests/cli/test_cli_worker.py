"""`memfence worker` as a real process, with real signals."""

import json
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import pytest
from harness import eventually

AGENTS = """
import asyncio, gc, pathlib, threading, time
from memfence_redis import App

app = App()
assert gc.get_threshold()[0] == 10_000, "the command sets it before the app can"

@app.role("agent", writes="notes")
async def agent(step):
    pathlib.Path("begun").touch()
    if step.input == "stall":
        time.sleep(1000)
    if step.input == "thread":
        await asyncio.to_thread(threading.Event().wait)
    while not pathlib.Path("go").exists():
        try:
            await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            pass
    return type(asyncio.get_running_loop()).__module__
"""


@pytest.fixture
def busy(memfence, client, tmp_path):
    """Starts a worker and gives it once it is inside a step, with that run and a way to probe its health."""
    (tmp_path / "agents.py").write_text(AGENTS)

    def start(behaviour, *options):
        process = memfence.start("worker", "agents:app", "--json", "--health-port", 0, *options, stderr=subprocess.PIPE)
        listening = json.loads(process.stderr.readline())
        assert listening["host"] == "127.0.0.1"

        def probe(path="/healthz"):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                reply = opener.open(f"http://127.0.0.1:{listening['port']}{path}", timeout=30)
            except urllib.error.HTTPError as error:
                reply = error
            with reply:
                return reply.status, reply.read().decode().strip()

        run = client.submit("agent", behaviour)
        eventually((tmp_path / "begun").exists)
        return process, run, probe

    return start


def test_one_signal_drains_and_the_probe_says_so(busy, tmp_path):
    pytest.importorskip("uvloop")
    process, run, probe = busy("wait")
    eventually(lambda: probe() == (200, "ok"))
    assert probe("/")[0] == 404
    process.send_signal(signal.SIGTERM)
    eventually(lambda: probe() == (503, "stopping"))
    (tmp_path / "go").touch()
    assert process.wait(60) == 0
    *_, step, stopped = (line for line in map(json.loads, process.stderr) if line["event"] != "worker_draining")
    assert (step["event"], stopped["event"]) == ("step", "worker_stopped")
    assert run.status().state == "done", step
    assert run.result(0) == "uvloop"


@pytest.mark.parametrize("behaviour", ["ignore cancellation", "thread"])
def test_a_second_signal_hands_back_an_endless_handler(busy, client, behaviour):
    process, run, probe = busy(behaviour, "--drain", 1000, "--lease", 1000)
    process.send_signal(signal.SIGTERM)
    eventually(lambda: probe() == (503, "stopping"))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert [(step.state, step.failures) for step in client.steps(run.task_id)] == [("queued", 0)]


def test_a_stalled_event_loop_does_not_keep_the_process(busy):
    process, _, _ = busy("stall", "--drain", 0)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 1
    assert "worker_abandoned" in process.stderr.read()


SLOW_TO_CLOSE = """
import asyncio, contextlib, os, signal
from memfence_redis import App
from memfence_redis.cli import worker

@contextlib.asynccontextmanager
async def resources():
    yield
    worker._HAND_BACK_SECONDS = 0
    os.kill(os.getpid(), signal.SIGTERM)
    await asyncio.Event().wait()

app = App(lifespan=resources)
app.role("stops")(lambda step: os.kill(os.getpid(), signal.SIGTERM))
"""


def test_a_lifespan_that_does_not_close_is_named(memfence, client, tmp_path):
    (tmp_path / "agents.py").write_text(SLOW_TO_CLOSE)
    client.submit("stops")
    done = memfence("worker", "agents:app")
    assert done.returncode == 1 and "lifespan did not close" in done.stderr


def test_a_taken_health_port_is_one_line(memfence, tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = memfence("worker", "agents:app", "--health-port", taken.getsockname()[1])
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "cannot listen" in done.stderr


def test_a_missing_extra_is_one_line(memfence, tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS + "import sys; sys.modules['opentelemetry.sdk.metrics'] = None\n")
    done = memfence("worker", "agents:app", "--metrics-port", 0)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "telemetry" in done.stderr
