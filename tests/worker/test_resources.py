"""An app's lifespan, and limits that roles share."""

import asyncio
import contextlib
import contextvars
import signal
import subprocess
import threading
import time

import pytest
from harness import eventually

from memfence_redis import App, InvalidInput, Worker
from memfence_redis.testing import run_to_end

REGION = contextvars.ContextVar("region")


def test_resources_open_before_the_first_step_and_close_after_the_last(client):
    log, may_end = [], threading.Event()

    @contextlib.asynccontextmanager
    async def resources():
        log.append("open"), REGION.set("eu")
        yield {"pool": len(log)}
        log.append("close")

    app = App(lifespan=resources)
    app.role("plain")(lambda step: [step.resources, REGION.get()])

    @app.role("slow")
    async def slow(step):
        log.append("begun")
        await asyncio.to_thread(may_end.wait, 30)
        log.append(step.resources)

    assert run_to_end(app, run := client.submit("plain")).state == "done" and run.result() == [{"pool": 1}, "eu"]
    with Worker(app, client) as worker:
        client.submit("slow")
        eventually(lambda: "begun" in log)
        worker.stop(), may_end.set()
    assert log == ["open", "close", "open", "begun", {"pool": 3}, "close"]


def test_a_lifespan_that_fails_takes_nothing_and_says_why(client):
    @contextlib.contextmanager
    def refused():
        raise ConnectionRefusedError("no database")
        yield

    async def undecorated():
        yield

    run = client.submit("a")
    for lifespan, message in (refused, "(?s)no database.*lifespan failed"), (undecorated, "asynccontextmanager"):
        app = App(lifespan=lifespan)
        app.role("a")(lambda step: None)
        with pytest.raises(Exception, match=message), Worker(app, client):
            pass
    assert [step.state for step in run.history()] == ["queued"] and not client.queues()[0].workers
    with pytest.raises(InvalidInput, match="not resources"):
        App(lifespan=refused())


async def test_a_stop_cuts_short_a_lifespan_that_is_still_opening(client):
    log = []

    @contextlib.asynccontextmanager
    async def hangs():
        try:
            worker.stop()
            yield await asyncio.sleep(600)
        finally:
            log.append("unwound")

    app, run = App(lifespan=hangs), client.submit("a")
    app.role("a")(log.append)
    await (worker := Worker(app, client)).run()
    assert log == ["unwound"] and [step.state for step in run.history()] == ["queued"]


AGENTS = """
import contextlib
from memfence_redis import App

@contextlib.asynccontextmanager
async def resources():
    print("open", flush=True)
    yield
    print("close", flush=True)

app = App(lifespan=resources)
app.role("a")(lambda step: None)
"""


def test_sigterm_closes_it(memfence, client, tmp_path):
    (tmp_path / "agents_app.py").write_text(AGENTS)
    worker = memfence.start("worker", "agents_app:app", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert client.submit("a").wait(60).state == "done"
    worker.send_signal(signal.SIGTERM)
    assert (worker.stdout.read(), worker.wait(30)) == ("open\nclose\n", 0)


class Provider:
    def __init__(self, seconds=0.0, **limit):
        self.app, self.starts, self.running, self.most = App(), [], set(), 0
        shared = self.app.limit("provider", **limit)

        async def call(step):
            self.starts.append((step.agent_id, time.monotonic())), self.running.add(step)
            self.most = max(self.most, len(self.running))
            await asyncio.sleep(seconds)
            self.running.remove(step)

        self.app.role("busy", limit=shared)(call), self.app.role("rare", limit=[shared], concurrency=5)(call)


@pytest.mark.parametrize("limit", [{"concurrency": 2}, {"rate": 100}], ids=["concurrency", "rate"])
def test_roles_share_a_limit_across_workers_and_none_starves(client, limit):
    provider = Provider(0.01, **limit)
    with Worker(provider.app, client, roles=["busy"]), Worker(provider.app, client, roles=["rare"]):
        client.pause("busy")
        for _ in range(300):
            client.submit("busy")
        client.resume("busy")
        eventually(lambda: len(provider.starts) > 5)
        assert {run.wait(60).state for run in [client.submit("rare") for _ in range(5)]} == {"done"}
        assert client.cancel_all(role="busy") > 0
    if "rate" in limit:
        assert provider.starts[-1][1] - provider.starts[0][1] > (len(provider.starts) - 1) / 100 / 2
    else:
        assert provider.most == 2


@pytest.mark.parametrize(
    "limits",
    [({"concurrency": 1}, {"concurrency": 1}), ({"rate": 2.5}, {"concurrency": 1}), ({"rate": 2.5}, {"rate": 3})],
    ids=["concurrencies", "mixed", "rates"],
)
def test_a_role_that_needs_two_busy_limits_gets_its_turn(client, limits):
    app, started, has_run = App(), [], threading.Event()
    first, second = (app.limit(name, **limit) for name, limit in zip("ab", limits, strict=True))

    async def works(step):
        started.append(step.agent_id)
        await asyncio.sleep(0.4)

    app.role("a", limit=first)(works), app.role("b", limit=second)(works)
    app.role("both", limit=[first, second])(lambda step: has_run.set())
    for role in "ab" * 30:
        client.submit(role)
    with Worker(app, client, drain=0):
        eventually(lambda: {"a", "b"} <= set(started))
        client.submit("both")
        assert has_run.wait(60) and max(map(started.count, "ab")) < 30


def test_a_role_that_must_wait_long_for_one_limit_keeps_no_permit_of_another(client):
    app = App()
    provider, hourly = app.limit("provider", concurrency=1, rate=100), app.limit("hourly", rate=1 / 3600)
    app.role("both", limit=[provider, hourly])(lambda step: None), app.role("one", limit=provider)(lambda step: None)
    with Worker(app, client):
        client.submit("both").result(30), client.submit("both")
        assert {client.submit("one").wait(30).state for _ in range(3)} == {"done"}


def test_a_bad_limit_is_refused():
    app = App()
    app.limit("taken", rate=1)
    for message, declare in {
        "limits nothing": lambda: app.limit("a"),
        "already a limit": lambda: app.limit("taken", rate=2),
        "concurrency": lambda: app.limit("a", concurrency=0),
        r"what app.limit\(\) returned": lambda: app.role("a", limit="taken"),
        "limit is 5": lambda: app.role("a", limit=5),
    }.items():
        with pytest.raises(InvalidInput, match=message):
            declare()


def test_a_held_permit_is_listed_for_a_sweep_in_case_its_holder_dies(client, one_backend):
    app, raw = App(), one_backend.raw

    @app.role("a", limit=app.limit("provider", concurrency=1))
    def handler(step):
        (key,) = raw.keys(f"{client.prefix}:*:permits:@provider")
        stem, _, name = key.partition(b"}:")
        return raw.zscore(stem + b"}:lapses", name) >= raw.zrange(key, 0, 0, withscores=True)[0][1]

    with Worker(app, client):
        assert client.submit("a").result(30) is True
