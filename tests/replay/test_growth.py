"""What a step costs Redis as it grows, by Redis's own counts."""

import asyncio
import contextlib

import pytest
import redis
from harness import eventually, lasting

from memfence_redis import App, MemFence, Worker
from memfence_redis._embedded.server import Server
from memfence_redis._runs import forgetting


@pytest.fixture
def server(any_binary):
    """Of its own, since the counts are the whole server's."""
    with Server(any_binary) as server, redis.Redis.from_url(server.url, protocol=2) as raw:
        server.raw = raw
        yield server


async def piece():
    return "x" * 1000


async def loops(step):
    for number in range(step.input):
        step.emit("y" * 1000)
        await step.memo(str(number), piece)
        await step.call("leaf", number)


async def nests(step):
    return step.input and await step.call("nests", step.input - 1)


async def gathers(step):
    await asyncio.gather(*(step.call("leaf", number) for number in range(step.input)))


async def streams(step):
    await step.memo("reply", lambda: [step.emit("token") for _ in range(step.input)] and None)
    await step.wait("go")


async def remembers(step):
    for number in range(step.input):
        await step.memo(str(number), piece)


@contextlib.contextmanager
def serving(server):
    app = App()
    app.role("leaf")(lambda step: None)
    for handler in loops, nests, gathers, streams, remembers:
        app.role(handler.__name__)(handler)
    with MemFence.from_url(server.url) as fence, Worker(app, fence):
        fence.submit("loops", 1).result(30)  # which loads the scripts
        yield fence


def spent(server):
    stats = server.raw.info("stats")
    return stats["total_commands_processed"], stats["total_net_output_bytes"]


@pytest.mark.parametrize(("role", "size"), [("loops", 12), ("nests", 25), ("gathers", 220)])
def test_five_times_the_size_costs_about_five_times_as_much(server, role, size):
    with serving(server) as fence:
        marks = [spent(server)]
        for each in size, 5 * size:
            fence.submit(role, each).result(90)
            marks.append(spent(server))
    for before, between, after in zip(*marks, strict=True):
        assert after - between < 8 * (between - before)


def test_a_resume_does_not_read_the_events_of_a_finished_memo(server):
    with serving(server) as fence:
        run = fence.submit("streams", 5000, task_id="t")
        eventually(lambda: fence.steps("t")[0].state == "parked")
        before = server.raw.info("commandstats")["cmdstat_hget"]["calls"]
        fence.signal("t", "go"), run.result(30)
        assert server.raw.info("commandstats")["cmdstat_hget"]["calls"] - before < 500
        assert len(lasting(run.events())) == 5000


def test_a_long_journal_is_cleared_a_page_at_a_time(server):
    with serving(server) as fence:
        server.raw.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)
        (run := fence.submit("remembers", 800, task_id="t")).result(60)
        assert len(next(run.history()).calls) == 800
        fence._engine.blocking.run(forgetting.forget_now(fence._store, "t", run.run_id))
    removals = [entry["command"] for entry in server.raw.slowlog_get(100_000) if entry["command"].startswith(b"HDEL")]
    assert sum(b"memo:" in each for each in removals) == 4
    assert server.raw.keys("*:data:t") == server.raw.keys("*:work:t") == []


def test_a_steps_events_do_not_take_a_full_server_far_past_its_limit(server):
    app = App()
    app.role("a")(lambda step: [step.emit("x" * 10_000) for _ in range(2000)] and None)
    with MemFence.from_url(server.url, patience=0.2) as fence:
        run = fence.submit("a", task_id="t")
        server.raw.config_set("maxmemory", limit := server.raw.info("memory")["used_memory"] + 3 * 2**20)
        with Worker(app, fence):
            eventually(lambda: "Redis is full" in (fence.steps("t")[0].error or ""))
            assert server.raw.info("memory")["used_memory_peak"] < limit + 6 * 2**20
            server.raw.config_set("maxmemory", 0)
            assert len(lasting(run.events(timeout=60))) == 2000


def test_what_a_worker_remembers_gives_way_to_a_server_that_went_back(server):
    app, values = App(), ["first"]
    app.role("a")(lambda step: [step.wait("n"), step.memo("m", values.pop), step.wait("n"), step.wait("n")][1])

    def go_on():
        fence.signal("t", "n")
        eventually(lambda: [step.state for step in fence.steps("t")] in (["parked"], []))

    with MemFence.from_url(server.url) as fence, Worker(app, fence) as remembering:
        run = fence.submit("a", task_id="t")
        eventually(lambda: fence.steps("t")[0].state == "parked")
        saved = {key: server.raw.dump(key) for key in server.raw.keys("*:t")}
        go_on(), go_on()
        with pytest.MonkeyPatch.context() as patch:  # as if another worker had the step meanwhile
            patch.setattr(remembering._context, "shelf", type(remembering._context.shelf)())
            for key, value in saved.items():
                server.raw.restore(key, 0, value, replace=True)
            values.append("second")
            go_on(), go_on()
        go_on()
        assert run.result(30) == "second"
