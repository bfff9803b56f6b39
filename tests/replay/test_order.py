"""Races have one winner, and a step parks when its tasks are stuck."""

import asyncio
import contextlib
import json
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from harness import eventually, lasting
from racing import app_of, first_of, until_step

from memfence_redis import App, NoRetry, Worker, current_step, tool
from memfence_redis._redis.requests import Sleep
from memfence_redis._replay import order
from memfence_redis._replay.checkpoints import Checkpoints
from memfence_redis._store import reads
from memfence_redis.testing import run_to_end


@pytest.fixture
def done():
    return []


@pytest.fixture
def act(done):
    def act(what):
        if what == "refused" and "mended" not in done:
            raise ConnectionRefusedError
        done.append(what)

    return lambda what: current_step().effect(tool(act, harmless=ConnectionRefusedError), {"what": what})


@pytest.mark.parametrize("names", ["xy", "yx"])
def test_the_wait_that_ended_first_wins_however_late_the_worker_is(client, names):
    async def handler(step):
        winner = await first_of(x=step.wait("x"), y=step.wait("y"))
        await step.sleep("a replay", 0.02)
        return [winner, await step.wait(names[1], timeout=0)]

    with Worker(app_of(handler), client):
        run = client.submit("a", task_id="t")
        until_step(client, "parked")
    for name in names:
        client.signal("t", name, name)
    with Worker(app_of(handler), client):
        assert run.result(30) == list(names)


def test_losers_give_their_signals_back_in_order(client):
    async def handler(step):
        await first_of(**{name: step.wait("n") for name in "abc"})
        return [await step.wait("n") for _ in range(3)]

    for number in range(4):
        client.signal("t", "n", number)
    with Worker(app_of(handler), client):
        assert client.submit("a", task_id="t").result(30) == [1, 2, 3]


def test_a_reply_goes_to_no_other_wait(client):
    app = app_of(lambda step: step.wait("sure", question=step.input))
    with Worker(app, client):
        asked = next(client.submit("a", "one draft", task_id="t").events(timeout=30))
        until_step(client, "parked")
    client.signal("t", "sure", "yes", reply_to=asked.id)
    run = client.submit("a", "the account", task_id="t", if_busy="cancel")
    with Worker(app, client):
        next(run.events(timeout=30))
        client.signal("t", "sure", "no")
        assert run.result(30) == "no"


def test_a_dead_letter_keeps_no_signal_that_it_was_not_given(client):
    async def dies(step):
        async def fail():
            await step.wait("first")
            raise NoRetry("on purpose")

        return await (step.wait("n") if step.input else asyncio.gather(fail(), step.wait("n")))

    client.signal("t", "first"), client.signal("t", "n", "kept")
    with Worker(app_of(dies), client):
        assert client.submit("a", task_id="t").wait(30).state == "failed"
        assert client.submit("a", 1, task_id="t").result(30) == "kept"


def test_a_write_that_is_overtaken_does_not_undo_the_order(client, monkeypatch):
    """As when a memo's write is sent again after an outage, with its siblings' entries as they were before."""
    overtaken, pin, orders = Future(), Checkpoints._pin, []

    def late(self, args):
        yield Sleep(30, unless=overtaken)
        return (yield from pin(self, args))

    async def handler(step):
        async def sleep():
            await step.sleep("first", 0)
            seen.append("sleep")
            await step.sleep("which stores that the first has ended", 0)
            overtaken.done() or overtaken.set_result(None)

        async def memo():
            await step.memo("m", str)
            seen.append("memo")

        orders.append(seen := [])
        await asyncio.gather(sleep(), memo())
        if step.attempt == 1:
            raise RuntimeError("on purpose")

    monkeypatch.setattr(Checkpoints, "_pin", late)
    with Worker(app_of(handler), client):
        client.submit("a", task_id="t").result(30)
    assert orders == [["sleep", "memo"]] * 2


def test_a_write_that_is_overtaken_by_other_entries_is_stored(client):
    """The later call has a full page, which leaves out the entry that the earlier one depends on."""

    def handler(step):
        claim, checkpoints, run = step._claim, step._running.journal.checkpoints, step._engine.blocking.run

        def next_call(*changes):
            for number, memo in changes:
                checkpoints.note(number, {"memo": memo}, False)
            return checkpoints._pin(checkpoints._as_they_are(None, False))

        run(next_call((1, "first")))
        overtaken = next_call((1, "second"))
        run(next_call(*((number, "other") for number in range(2, 202)), (1, "third")))
        run(overtaken)
        return json.loads(run(reads.field(claim.store, "t", "data", f"journal:{claim.step_id}:1")))["memo"]

    run = client.submit("a", task_id="t")
    run_to_end(app_of(handler), run)
    assert run.result(0) == "second"


async def by_gather(wait):
    await asyncio.gather(asyncio.gather(wait), asyncio.sleep(0))


async def by_wait(wait):
    await asyncio.wait([asyncio.create_task(wait)])


async def by_task_group(wait):
    async with asyncio.TaskGroup() as group:
        group.create_task(wait)


async def by_as_completed(wait):
    for each in asyncio.as_completed([wait]):
        await each


async def by_generator(wait):
    async def answers():
        yield await asyncio.gather(wait)

    return [answer async for answer in answers()]


async def by_memo(wait):
    task = asyncio.create_task(wait)

    async def compute():
        await task

    await current_step().memo("m", compute)


@pytest.mark.parametrize("way", [by_gather, by_wait, by_task_group, by_as_completed, by_generator, by_memo])
def test_a_step_whose_tasks_are_stuck_parks_with_no_help_from_the_clock(client, monkeypatch, way):
    monkeypatch.setattr(order, "PATIENCE", 3600)

    async def handler(step):
        await way(step.wait("n"))

    with Worker(app_of(handler), client, drain=0):
        client.submit("a", task_id="t")
        assert until_step(client, "parked").error is None


@pytest.mark.parametrize(
    "way", [lambda reply: asyncio.wait([reply]), lambda reply: asyncio.gather(asyncio.gather(reply))]
)
def test_a_task_whose_reply_has_just_come_is_not_stuck(client, monkeypatch, way):
    """A memo awaits its write like this where replicas must confirm it."""
    replies, work = [], order.Order._work

    def as_the_reply_comes(self, is_ending):
        while replies:
            replies.pop().set_result(None)
        return work(self, is_ending)

    async def handler(step):
        replies.append(reply := asyncio.get_running_loop().create_future())
        never = asyncio.create_task(step.wait("never"))
        await way(reply)
        never.cancel()

    monkeypatch.setattr(order.Order, "_work", as_the_reply_comes)
    with Worker(app_of(handler), client):
        assert client.submit("a", task_id="t").wait(10).state == "done"


@pytest.mark.parametrize("kind", ["task", "thread", "plain"])
def test_other_work_is_not_cut_off_and_outcomes_come_meanwhile(client, kind):
    heard = threading.Event()

    def ask():
        client.signal("t", "first")
        assert heard.wait(30)
        client.signal("t", "second", "yes")

    async def handler(step):
        async def listen():
            await step.wait("first")
            heard.set()
            return await step.wait("second")

        work = asyncio.to_thread(ask) if kind == "task" else asyncio.get_running_loop().run_in_executor(None, ask)
        return [(await asyncio.gather(listen(), work))[0], step.attempt, starts.append(0) or len(starts)]

    def plain(step):
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(lambda: [step.wait("first"), heard.set(), step.wait("second")][2])
            ask()
            return [answer.result(), step.attempt, starts.append(0) or len(starts)]

    starts = []
    with Worker(app_of(plain if kind == "plain" else handler), client):
        assert client.submit("a", task_id="t").result(30) == ["yes", 1, 1]


def test_an_await_that_cannot_be_judged_is_named_once_it_is_cut_off(client, impatient):
    async def handler(step):
        answered = asyncio.Event()
        answer = asyncio.create_task(step.wait("n"))
        answer.add_done_callback(lambda task: task.cancelled() or task.exception() or answered.set())
        await answered.wait()
        return answer.result()

    with Worker(app_of(handler), client):
        run = client.submit("a", task_id="t")
        assert "handler (" in until_step(client, "parked").error and "cut off" in run.status().reason
        client.signal("t", "n", 1)
        assert run.result(30) == 1 and run.status().reason is None


@contextlib.asynccontextmanager
async def limited(seconds):
    async with asyncio.timeout(seconds):
        yield


async def under_timeout(wait, seconds):
    async with asyncio.timeout(seconds):
        await wait


async def under_own_manager(wait, seconds):
    async with limited(seconds):
        await wait


async def under_wait(wait, seconds):
    if (await asyncio.wait([asyncio.create_task(wait)], timeout=seconds))[1]:
        raise TimeoutError


async def under_as_completed(wait, seconds):
    for each in asyncio.as_completed([wait], timeout=seconds):
        await each


TIME_OUTS = [under_timeout, under_own_manager, under_wait, under_as_completed, asyncio.wait_for]


@pytest.mark.parametrize("under", TIME_OUTS)
def test_a_time_out_of_asyncios_fires_on_every_attempt(client, act, done, under):
    async def handler(step):
        try:
            await under(step.wait("n"), 0.1)
        except TimeoutError:
            await act("gave up")
            client.signal("t", "n")
        else:
            await act("heard")

    assert run_to_end(app_of(handler), client.submit("a", task_id="t"), crash="a").state == "done"
    assert done == ["gave up"]


@pytest.mark.parametrize("under", TIME_OUTS)
def test_one_that_parking_would_drop_blocks_the_step_until_its_wait_ends(client, impatient, under):
    async def handler(step):
        await under(step.wait("n"), 3600)

    with Worker(app_of(handler), client):
        run = client.submit("a", task_id="t")
        assert "Use timeout=" in run.wait(30).reason
        client.signal("t", "n")
        assert run.wait(30).state == "done"


def test_a_memo_that_waits_for_a_blocked_call_does_not_fail_the_step(client):
    async def handler(step):
        await asyncio.gather(step.memo("m", asyncio.Event().wait), step.effect(tool(list, policy="ask")))

    assert "needs approval" in run_to_end(app_of(handler, timeout=0.5, attempts=1), client.submit("a")).reason


def test_a_sibling_that_polls_does_not_keep_a_step_from_blocking(client, impatient):
    async def handler(step):
        async def poll():
            while True:
                await step.memo(step.numbered("poll"), lambda: time.sleep(0.02))

        await asyncio.gather(poll(), step.effect(tool(list, policy="ask")))

    assert "needs approval" in run_to_end(app_of(handler), client.submit("a")).reason


def test_the_loops_own_task_factory_is_still_used(client):
    made = []

    async def handler(step):
        return await asyncio.create_task(step.memo("m", int), name="mine")

    async def main():
        def factory(loop, coroutine, **options):
            made.append(task := asyncio.Task(coroutine, loop=loop, **options))
            return task

        asyncio.get_running_loop().set_task_factory(factory)
        async with Worker(app_of(handler), client):
            return await asyncio.to_thread(client.submit("a").result, 30)

    assert asyncio.run(main()) == 0 and "mine" in [task.get_name() for task in made]


@pytest.mark.parametrize("second", ["effect", "child"])
@pytest.mark.parametrize("first", ["effect", "child"])
def test_a_replay_that_strays_blocks_whatever_the_two_calls_are(client, done, first, second):
    app = App()
    app.role("old")(lambda step: done.append("old"))
    app.role("new")(lambda step: done.append("new"))

    @app.role("a", backoff=0)
    def a(step):
        kind, name = (first, "old") if step.attempt == 1 else (second, "new")
        step.call(name) if kind == "child" else step.effect(tool(lambda: done.append(name), name=name))
        assert step.attempt > 1

    reason = run_to_end(app, client.submit("a")).reason
    assert done == ["old"] and "new" in reason and "old" in reason


@pytest.mark.parametrize("cause", ["a call", "the handler", "a task group"])
def test_a_notice_of_a_failure_is_not_waited_for(client, monkeypatch, act, done, cause):
    monkeypatch.setattr(order, "PATIENCE", 3600)

    async def handler(step):
        async def fail():
            assert step.attempt > 1

        try:
            if cause == "a task group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(step.sleep("beside", 0.05))
                    group.create_task(step.memo("m", fail))
            await (act("refused") if cause == "a call" else fail())
        except Exception:
            await act("mended")
            raise
        await act("went on")

    assert run_to_end(app_of(handler), client.submit("a")).state == "done"
    assert [each for each in done if each != "refused"] == ["mended", "went on"]


def test_a_failure_in_an_except_block_does_not_undo_the_fallback(client, act, done):
    async def handler(step):
        try:
            await act("refused")
        except ConnectionRefusedError:
            await act("mended")
            assert step.attempt > 1

    assert run_to_end(app_of(handler), client.submit("a")).state == "done" and done == ["mended"]


@pytest.mark.parametrize("ending", ["fails", "is cancelled", "times out", "is left"])
@pytest.mark.parametrize("speaker", ["memo", "child"])
def test_what_a_lost_memo_or_child_emitted_is_retracted(client, speaker, ending):
    app, spoke = App(), threading.Event()

    async def speak():
        current_step().emit("half")
        await current_step().memo("flush", list)
        spoke.set()
        if ending == "fails":
            raise NoRetry("on purpose")
        await current_step().wait("never")

    app.role("says")(lambda step: step.emit("deep"))

    @app.role("child")
    async def child(step):
        await step.call("says")
        await speak()

    @app.role("a")
    async def a(step):
        step.emit("before")
        call = asyncio.create_task(step.memo("m", speak) if speaker == "memo" else step.call("child"))
        with contextlib.suppress(Exception):
            await (call if ending == "fails" else step.memo("heard", lambda: spoke.wait(30)))
            if ending == "times out":
                await asyncio.wait_for(call, 0.01)
        if ending == "is cancelled":
            call.cancel()
            await step.sleep("a replay", 0.02)
        step.emit("after")

    with Worker(app, client):
        assert lasting(client.submit("a").events(timeout=30)) == ["before", "after"]


@pytest.mark.parametrize("how", ["question", "memo and retry"])
def test_a_whole_write_does_not_undo_what_came_while_the_step_held_no_lock(client, how):
    def add(word):
        client.update("t", "doc", lambda old: [*(old or []), word], agent_id="a")

    def handler(step):
        if how == "question":
            return step.write(step.wait("edited", question=step.head.payload))
        edited = step.memo("edit", lambda: [*step.head.payload, "edited"])
        if not mended:
            raise NoRetry("on purpose")
        return step.write(edited)

    mended = []
    add("first")
    with Worker(app_of(handler, writes="doc"), client):
        run = client.submit("a", task_id="t")
        until_step(client, "parked" if how == "question" else "dead")
        add("second"), mended.append(True), run.retry()
        for event in run.events(timeout=30):
            if event.kind == "question":
                client.signal("t", "edited", [*event.data["question"], "edited"], reply_to=event.id)
    assert client.head("t", "doc").payload == ["first", "second", "edited"]


@pytest.mark.parametrize("ending", ["answered", "cancelled"])
def test_a_tool_that_waits_keeps_its_key(client, act, done, ending):
    @tool(waits=True)
    async def refund():
        await act("paid")
        return await current_step().wait("cleared")

    async def handler(step):
        return await step.effect(refund, key="A7")

    with Worker(app_of(handler), client):
        first = client.submit("a", task_id="t")
        until_step(client, "parked")
        second = client.submit("a")
        assert "Another step has begun refund" in second.wait(30).reason
        if ending == "answered":
            client.signal("t", "cleared", "ok")
        else:
            first.cancel()
            eventually(lambda: "Nobody knows" in second.status().reason if second.status().reason else False)
            client.resolve(next(client.effects()).id, applied=True, result="ok")
        assert (second.result(30), done) == ("ok", ["paid"])


@pytest.mark.parametrize("ending", ["cancel", "the tool's time-out"])
def test_a_permit_is_held_until_its_tool_has_ended(client, ending):
    started, finish = threading.Event(), threading.Event()
    slow = tool(lambda: started.set() or finish.wait(30), name="slow", timeout=60 if ending == "cancel" else 0.05)

    async def handler(step):
        return finish.is_set() if step.input else await step.effect(slow)

    with Worker(app_of(handler, concurrency=1), client):
        first = client.submit("a")
        assert started.wait(30) and (first.cancel() if ending == "cancel" else first.wait(30))
        second = client.submit("a", 1)
        assert second.wait(1).state == "running"  # by when the first step's worker has heard
        finish.set()
        assert second.result(30) is True


def test_a_wait_with_an_id_can_be_asked_for_twice_and_after_a_cancel(client):
    async def handler(step):
        await first_of(first=step.wait("n", id="once"), second=step.sleep("brief", 0))
        client.signal("t", "n", 1, key="k")
        return [*await asyncio.gather(*(step.wait("n", id="once") for _ in range(2))), await step.wait("n", id="once")]

    run = client.submit("a", task_id="t")
    run_to_end(app_of(handler), run, crash="a")
    assert run.result(0) == [1, 1, 1]
