"""A child lives inside its call."""

import asyncio
import contextlib
import threading

import pytest
from harness import eventually, unwrapped

from memfence_redis import App, CallFailed, Limits, MemFence, NoRetry, RunFailed, Worker, tool


@pytest.fixture
def acts():
    return []


@pytest.fixture
def app(acts):
    """Its `child` calls a `leaf`, which acts once it is told to go."""
    app = App()
    app.role("child")(lambda step: step.call("leaf", step.input))
    app.role("leaf")(lambda step: [step.wait("go"), step.effect(tool(lambda: acts.append(step.input), name="act"))])
    return app


def states(fence):
    return {step.role: step.state for step in fence.steps("t")}


def until(fence, **wanted):
    eventually(lambda: states(fence) == wanted)


def test_a_time_out_stops_a_child_though_no_worker_serves_its_parent(fence, app, acts):
    app.role("parent")(lambda step: step.call("child", timeout=1))
    with Worker(app, unwrapped(fence)):
        fence.submit("parent", task_id="t")
        eventually(lambda: fence.steps("t")[0].state == "parked")
    with Worker(app, unwrapped(fence), roles=["child", "leaf"]):
        until(fence, parent="queued")
    assert acts == []


def test_a_cancelled_call_stops_its_child_while_the_parent_goes_on(fence, app):
    @app.role("parent")
    async def parent(step):
        call = asyncio.create_task(step.call("child"))
        await step.wait("stop")
        call.cancel()
        return await step.wait("go")

    with Worker(app, unwrapped(fence)):
        run = fence.submit("parent", task_id="t")
        until(fence, parent="parked", child="parked", leaf="parked")
        fence.signal("t", "stop")
        until(fence, parent="parked")
        fence.signal("t", "go", "mine")
        assert run.result(30) == "mine"


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("fresh", [False, True])
def test_a_dead_letters_children_start_nothing_until_it_is_retried(fence, app, acts, grouped, fresh):
    inputs = ["first"]

    @app.role("parent")
    async def parent(step):
        async def fail():
            await step.wait("fail")
            if len(inputs) == 1:
                raise NoRetry("on purpose")

        calls = step.call("child", inputs[-fresh], id="only"), fail()
        if not grouped:
            return await asyncio.gather(*calls)
        async with asyncio.TaskGroup() as group:
            list(map(group.create_task, calls))
        return None

    with Worker(app, unwrapped(fence)):
        run = fence.submit("parent", task_id="t")
        until(fence, parent="parked", child="parked", leaf="parked")
        fence.signal("t", "fail")
        assert run.wait(30).state == "failed"
        fence.signal("t", "go")
        assert (run.status().state, states(fence)["leaf"], acts) == ("failed", "parked", [])
        inputs.append("second")
        assert run.retry(fresh=fresh) == 1
        eventually(lambda: run.status().state == "done")
    assert (acts, run.status().steps, states(fence)) == ([inputs[fresh]], 5 if fresh else 3, {})


def test_a_halted_childs_time_does_not_run_out(client, app, acts):
    mended = []

    @app.role("parent")
    async def parent(step):
        async def fail():
            await step.sleep("until it has started", 0)
            if not mended:
                raise NoRetry("on purpose")

        await asyncio.gather(step.call("leaf", timeout=1.5), fail())

    app.role("clock")(lambda step: step.sleep("pass", 1.5))
    with Worker(app, client):
        run = client.submit("parent", task_id="t")
        assert run.wait(30).state == "failed" and client.submit("clock").wait(30)
        mended.append(True), client.signal("t", "go"), run.retry()
        assert (run.wait(30).state, run.status().steps, acts) == ("done", 2, [None])


def test_a_run_ends_although_a_failed_child_has_left_a_child(fence, app):
    app.role("broken", attempts=1)(lambda step: 1 / 0)

    @app.role("middle")
    async def middle(step):
        await asyncio.gather(step.call("child"), step.call("broken"))

    @app.role("parent")
    def parent(step):
        with contextlib.suppress(CallFailed):
            step.call("middle")

    with Worker(app, unwrapped(fence)):
        assert fence.submit("parent", task_id="t").wait(30).state == "done"
        until(fence, middle="dead", broken="dead")


@pytest.mark.parametrize("fresh", [False, True])
def test_a_retry_revives_only_the_child_that_the_parent_died_of(client, app, acts, fresh):
    mended = []
    app.role("pays", attempts=1)(lambda step: acts.append(step.input) if mended else 1 / 0)

    @app.role("parent")
    def parent(step):
        try:
            step.call("pays", "card")
        except CallFailed:
            step.call("pays", "invoice")

    with Worker(app, client):
        run = client.submit("parent", task_id="t")
        assert run.wait(30).state == "failed"
        mended.append(True)
        assert run.retry(3 if fresh else None, fresh=fresh) == 1  # by way of the child, or of the run
        assert (run.wait(30).state, run.retry(), acts) == ("done", 0, ["invoice"])


@pytest.mark.parametrize("call", ["child", "signal"])
def test_a_retry_asks_again_where_a_time_out_ended_the_step(client, app, acts, call):
    timeouts = [0]

    @app.role("parent", attempts=2, backoff=0)
    def parent(step):
        step.call("leaf", timeout=timeouts[0]) if call == "child" else step.wait("go", timeout=timeouts[0])

    with Worker(app, client):
        run = client.submit("parent", task_id="t")
        assert (run.wait(30).state, run.status().steps) == ("failed", 1 + (call == "child"))
        timeouts[0] = 60
        client.signal("t", "go"), run.retry()
        assert run.wait(30).state == "done"


def test_a_running_child_is_fenced_as_soon_as_its_parent_is_dead(client, app, acts):
    started, go_on, ended = threading.Event(), threading.Event(), threading.Event()

    @app.role("slow")
    def slow(step):
        started.set(), go_on.wait(30)
        try:
            step.effect(tool(lambda: acts.append(1), name="act"))
        finally:
            ended.set()

    @app.role("parent", attempts=1)
    async def parent(step):
        await asyncio.gather(step.call("slow"), step.memo("m", lambda: started.wait(30) / 0))

    with Worker(app, client):
        assert client.submit("parent", task_id="t").wait(30).state == "failed"
        go_on.set()
        assert ended.wait(30) and acts == []


@pytest.mark.parametrize("limit", ["depth", "journal"])
def test_limits_are_refused_clearly(client, limit):
    app = App()
    app.role("depth")(lambda step: step.call("depth"))
    app.role("journal")(lambda step: [step.memo(str(number), list) for number in range(6)])
    small = MemFence.from_url(client.url, prefix=client.prefix, limits=Limits(**{limit: 5}))
    with small, Worker(app, small), pytest.raises(RunFailed, match=rf"(?s)5 .*Limits\({limit}=\)"):
        client.submit(limit).result(30)
