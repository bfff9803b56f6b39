"""Calls beside each other: one is cancelled, fails, waits or asks, and the others go on."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, lasting
from racing import app_of, first_of, until_step

from memfence_redis import NoRetry, Worker, current_step, tool
from memfence_redis.testing import run_to_end


@pytest.fixture
def done():
    return []


@pytest.fixture
def act(done):
    return lambda what: current_step().effect(tool(lambda what: done.append(what), name="act"), {"what": what})


@pytest.mark.parametrize("container", [list, iter])
def test_equal_calls_under_as_completed_are_never_mixed_up(client, container):
    async def handler(step):
        async def one(word):
            return word, await step.memo(step.numbered("reply"), lambda: word)

        return dict([await each for each in asyncio.as_completed(container([one(word) for word in "abcdefgh"]))])

    status = run_to_end(app_of(handler), run := client.submit("a"), crash=["a"] * (container is list))
    assert run.result() == {word: word for word in "abcdefgh"} if container is list else "a list" in status.reason


def test_a_wait_with_an_id_may_lose_many_races(client):
    async def handler(step):
        winners = []
        while "message" not in winners:
            winners.append(await first_of(message=step.wait("message", id="m"), stop=step.wait("stop")))
        return winners

    with Worker(app_of(handler), client):
        run = client.submit("a", task_id="t")
        for name in "stop", "stop", "stop", "message":
            until_step(client, "parked")
            client.signal("t", name)
        assert run.result(30) == ["stop", "stop", "stop", "message"]


@pytest.mark.parametrize("group", ["gather", "TaskGroup"])
def test_a_tool_that_is_only_waiting_is_not_in_doubt_when_a_sibling_fails(client, done, group):
    @tool(waits=True)
    async def ask():
        return await current_step().wait("answer", question="?")

    def fail_once():
        if not done:
            done.append(next(event for event in run.events(timeout=30) if event.kind == "question"))
            raise ConnectionError
        client.signal("t", "answer", "yes")

    async def handler(step):
        if group == "gather":
            return (await asyncio.gather(step.effect(ask, key="k"), step.memo("m", fail_once)))[0]
        async with asyncio.TaskGroup() as tasks:
            asking, _ = tasks.create_task(step.effect(ask, key="k")), tasks.create_task(step.memo("m", fail_once))
        return asking.result()

    run = client.submit("a", task_id="t")
    with Worker(app_of(handler), client):
        assert run.result(30) == "yes"


def test_two_calls_of_a_waiting_tool_under_one_key_park(client):
    ask = tool(lambda: current_step().wait("answer"), name="ask", waits=True)

    async def handler(step):
        return await asyncio.gather(step.effect(ask, key="k"), step.effect(ask, key="k"))

    with Worker(app_of(handler), client):
        run = client.submit("a", task_id="t")
        until_step(client, "parked")
        client.signal("t", "answer", 1)
        assert run.result(30) == [1, 1]


def test_an_effect_that_is_cancelled_and_asked_for_again_runs_once(client, done):
    finish = threading.Event()
    charge = tool(lambda: done.append("charged") or finish.wait(30), name="charge")

    async def handler(step):
        first = asyncio.create_task(step.effect(charge))
        await step.memo("until it runs", lambda: eventually(lambda: done))
        first.cancel()
        again = step.effect(charge)
        finish.set()
        return await again

    with Worker(app_of(handler), client):
        run = client.submit("a")
        eventually(lambda: run.status().state == "done")
    assert (run.result(), done) == (True, ["charged"])


def test_a_replay_does_not_fire_a_time_out_by_keeping_an_outcome_back(client, act, done):
    async def handler(step):
        is_replay, noted = "replay" in done, asyncio.Event()
        done.append("replay")

        async def note():
            await asyncio.sleep(2.5 * is_replay)
            await act("note")
            noted.set()

        async def answer():
            await noted.wait()
            return "in time"

        timed = asyncio.wait_for(step.memo("m", answer), 2 if is_replay else 30)
        return (await asyncio.gather(timed, note()))[0]

    run_to_end(app_of(handler, attempts=1), run := client.submit("a"), crash="a")
    assert run.result() == "in time"


def test_a_pool_that_a_memo_starts_is_inside_it(client, done):
    send = tool(lambda to: done.append(to), name="send")

    def handler(step):
        def send_all():
            with ThreadPoolExecutor(2) as pool:
                return list(pool.map(lambda to: step.effect(send, {"to": to}), "ab"))

        step.memo("all", send_all)
        step.sleep("park", 0.05)
        step.effect(send, {"to": "a"})

    assert run_to_end(app_of(handler), client.submit("a")).state == "done" and sorted(done) == ["a", "a", "b"]


def test_a_child_that_lost_a_race_stays_lost_in_a_fresh_retry(client, act, done):
    async def handler(step):
        await first_of(child=step.call("child"), memo=step.memo("m", lambda: eventually(lambda: done)))
        await step.sleep("park", 0.05)
        if "mended" not in done:
            raise NoRetry("not yet")

    app = app_of(handler)
    app.role("child")(lambda step: [act("child"), step.wait("never")])
    run = client.submit("a")
    assert run_to_end(app, run).state == "failed"
    done.append("mended"), run.retry(fresh=True)
    assert run_to_end(app, run).state == "done" and done == ["child", "mended"]


def test_an_approval_is_heard_while_a_sibling_is_at_work(client, done):
    async def handler(step):
        def approve_and_wait():
            client.approve(eventually(lambda: next(client.effects(), None)).id)
            eventually(lambda: done)

        pay = tool(lambda: done.append("paid"), name="pay", policy="ask")
        await asyncio.gather(step.effect(pay), step.memo("m", approve_and_wait))

    assert run_to_end(app_of(handler, attempts=1), client.submit("a")).state == "done"


def test_a_cancelled_call_s_request_is_withdrawn(client):
    async def handler(step):
        asked = step.memo("asked", lambda: bool(eventually(lambda: list(client.effects()))))
        await first_of(pay=step.effect(tool(list, policy="ask")), asked=asked)
        await step.wait("never")

    with Worker(app_of(handler), client):
        client.submit("a", task_id="t")
        until_step(client, "parked")
        assert list(client.effects()) == []


def test_what_a_cancelled_memo_s_thread_goes_on_to_emit_is_dropped(client):
    cancelled, emitted = threading.Event(), threading.Event()

    async def handler(step):
        def stream():
            cancelled.wait(30), step.emit("late"), emitted.set()

        streaming = asyncio.create_task(step.memo("reply", stream))
        await step.memo("a moment", lambda: time.sleep(0.05))
        streaming.cancel()
        await asyncio.wait([streaming])
        cancelled.set()
        await step.memo("until it has", lambda: emitted.wait(5))

    run_to_end(app_of(handler), run := client.submit("a"))
    assert lasting(run.events()) == []


def test_notices_that_tasks_send_for_an_exception_are_not_expected_of_the_retry(client, act, done):
    async def notify(whom):
        await act(whom)

    async def handler(step):
        try:
            1 / (step.attempt - 1)
        except ZeroDivisionError:
            await asyncio.gather(notify("ops"), notify("user"))
            raise
        await act("work")

    assert run_to_end(app_of(handler), client.submit("a")).state == "done" and sorted(done) == ["ops", "user", "work"]


def test_parking_leaves_a_task_that_nobody_awaits(client, done, impatient):
    async def handler(step):
        done.append(asyncio.create_task(asyncio.Event().wait()))
        await step.wait("never")

    with Worker(app_of(handler), client):
        client.submit("a", task_id="t")
        until_step(client, "parked")
        assert not done[0].cancelling()


@pytest.mark.parametrize(("method", "arguments"), [("call", ["a"]), ("wait", ["answer"]), ("sleep", ["nap", 60])])
def test_a_step_that_forgets_to_await_does_not_land(client, method, arguments):
    async def handler(step):
        getattr(step, method)(*arguments).close()

    assert "never awaited" in run_to_end(app_of(handler), client.submit("a")).reason


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_wait_whose_task_has_yet_to_start_is_no_forgotten_await(client, done):
    async def handler(step):
        done.append(asyncio.create_task(step.wait("stop")))

    assert run_to_end(app_of(handler), client.submit("a")).state == "done"


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_effect_that_is_cancelled_before_it_starts_is_no_forgotten_await(client, act, done):
    async def handler(step):
        asyncio.create_task(act("never")).cancel()

    assert run_to_end(app_of(handler), client.submit("a")).state == "done" and done == []
