"""What steps emit, and what readers get."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, lasting, unwrapped

from memfence_redis import (
    App,
    InvalidInput,
    Limits,
    MemFence,
    NoRetry,
    RunFailed,
    Unavailable,
    Worker,
    current_step,
    tool,
)
from memfence_redis._redis import background
from memfence_redis._redis.listener import Listener
from memfence_redis._replay.emitter import Emitter
from memfence_redis._runs import following


def say(*pieces):
    for piece in pieces:
        current_step().emit(piece)


def test_events_reach_a_reader_while_the_handler_blocks_its_loop(fence):
    app, heard = App(), threading.Event()

    @app.role("a")
    async def a(step):
        step.emit({"text": "Hel\nlo é"})
        assert heard.wait(10)
        step.emit(None)

    with Worker(app, unwrapped(fence)):
        run = fence.submit("a")
        first = next(iter(run.events(timeout=10)))
        heard.set()
        rest = list(run.events(after=first.id, timeout=10))
    assert (first.kind, first.data, first.step_id) == ("data", {"text": "Hel\nlo é"}, 1)
    assert [(event.kind, event.data) for event in rest] == [("data", None), ("end", "done")]
    assert list(run.events()) == [first, *rest] and list(run.events(after=rest[-1].id)) == []


def test_a_retry_skips_what_is_equal_and_retracts_what_did_not_last(fence):
    app = App()

    @app.role("a", backoff=0)
    def a(step):
        def reply():
            say("The", "order")
            if step.attempt == 1:
                say("is", "lo")
                raise ConnectionError
            say("shipped")

        step.emit("start")
        step.effect(tool(lambda: say("looking"), name="look"))
        step.memo("reply", reply)
        if step.attempt == 2:
            step.emit("too much")
            raise ConnectionError

    with Worker(app, unwrapped(fence)):
        events = list(fence.submit("a").events(timeout=10))
    assert lasting(events) == ["start", "looking", "The", "order", "shipped"]
    assert [len(event.data) for event in events if event.kind == "retract"] == [4, 1]
    assert sum(event.kind == "data" for event in events) == 10


def test_a_memo_that_was_tried_twice_keeps_its_last_events_through_a_wait(client):
    app, tries = App(), []

    def reply():
        tries.append(0)
        say(len(tries))
        return 1 / (len(tries) - 1)

    @app.role("a", backoff=0)
    def a(step):
        for _ in range(2):
            with contextlib.suppress(ZeroDivisionError):
                step.memo("reply", reply)
        assert step.attempt == 2
        step.sleep("a little", 0.05)

    with Worker(app, client):
        assert lasting(client.submit("a").events(timeout=10)) == [2]


def test_parallel_owners_keep_their_own_order(client):
    app, spoken = App(), []

    @app.role("a", backoff=0)
    async def a(step):
        async def speak(name):
            for number in range(3):
                step.emit([name, number])
                await asyncio.sleep(0)
            spoken.append(name)
            await (asyncio.Event().wait() if step.attempt == 1 else asyncio.sleep(0))

        async def fail():
            await asyncio.to_thread(eventually, lambda: len(spoken) >= 2)
            assert step.attempt == 2

        names = "xy" if step.attempt == 1 else "yx"
        await asyncio.gather(*(step.memo(n, lambda n=n: speak(n)) for n in names), fail())

    with Worker(app, client):
        events = list(client.submit("a").events(timeout=10))
    assert [event.kind for event in events] == ["data"] * 6 + ["end"]


@pytest.mark.parametrize("emits", [True, False])
def test_readers_hear_of_blocks_and_ends_and_go_on_after_a_redrive(fence, emits):
    app, broken = App(), [True]

    @app.role("a")
    def a(step):
        say(*["hi"] * emits)
        step.effect(tool(lambda: None, name="send", policy="ask"))
        if broken:
            raise NoRetry("broken")

    with Worker(app, unwrapped(fence)):
        run, seen = fence.submit("a", task_id="t"), []
        for event in run.events(timeout=10):
            seen.append(event)
            if event.kind == "blocked":
                assert "needs approval" in event.data
                fence.approve(next(iter(fence.effects())).id)
        assert [event.kind for event in seen] == ["data"] * emits + ["blocked", "end"] and seen[-1].data == "failed"
        broken.clear()
        run.retry()
        assert [event.data for event in run.events(after=seen[-1].id, timeout=10)] == ["done"]
        assert [event.data for event in run.events() if event.kind == "end"] == ["done"]


def test_a_stopped_handler_can_emit_no_more(client):
    app, go_on, ended = App(), threading.Event(), threading.Event()

    @app.role("a")
    def a(step):
        step.emit("before")
        go_on.wait(10)
        try:
            step.emit("after")
            step.memo("m", dict)
        finally:
            ended.set()

    with Worker(app, client):
        run = client.submit("a")
        next(run.events(timeout=10))
        run.cancel()
        go_on.set()
        assert ended.wait(10)
    assert [event.data for event in run.events()] == ["before", "cancelled"]


def test_a_stream_past_its_limit_fails_clearly_and_a_retry_completes_it(client):
    app = App()
    app.role("a")(lambda step: say(*range(1200)))
    with MemFence.from_url(client.url, prefix=client.prefix, limits=Limits(events=1100)) as small, Worker(app, small):
        run = client.submit("a")
        with pytest.raises(RunFailed, match=r"Limits\(events=\)"):
            run.result(10)
    with Worker(app, client):
        run.retry()
        assert lasting(run.events(timeout=10)) == list(range(1200))


def test_unknown_and_expired_ids_are_refused(connect):
    fence, app = connect(limits=Limits(events_kept=0.05)), App()
    app.role("a")(lambda step: say("hi") or step.wait("go"))
    with Worker(app, unwrapped(fence), lease=1):
        run = fence.submit("a", task_id="t")
        first = next(iter(run.events(timeout=10)))
        for after in "nonsense", f"{run.run_id}-7", "0123-1":
            with pytest.raises(InvalidInput, match="has no event"):
                list(run.events(after=after))
        with pytest.raises(TimeoutError):
            list(run.events(timeout=0))
        fence.signal("t", "go")
        run.result(10)
        eventually(lambda: [event.kind for event in run.events()] == ["end"])
        with pytest.raises(InvalidInput, match="expired"):
            list(run.events(after=first.id))


def test_readers_are_woken_and_need_not_look(fence, monkeypatch):
    monkeypatch.setattr(following, "_FIRST_LOOK", 3600)
    app = App()
    app.role("a")(lambda step: step.wait("go", question="?"))
    with Worker(app, unwrapped(fence)), ThreadPoolExecutor(8) as pool:
        runs = [fence.submit("a", task_id=f"t{number}") for number in range(8)]
        results = [pool.submit(run.result, 40) for run in runs]
        for run in runs:
            fence.signal(run.task_id, "go", run.task_id, reply_to=next(iter(run.events(timeout=40))).id)
        assert [result.result(20) for result in results] == [run.task_id for run in runs]


def test_a_step_that_dies_before_it_comes_to_a_finished_memo_keeps_that_memos_events(client):
    app, down = App(), []

    @app.role("a", attempts=1)
    def a(step):
        assert not down
        step.memo("reply", lambda: say("Hel", "lo"))
        step.wait("ok")

    with Worker(app, client):
        run = client.submit("a", task_id="t")
        eventually(lambda: client.steps("t")[0].state == "parked")
        down.append(True)
        client.signal("t", "ok")
        assert run.wait(10).state == "failed"
        down.clear()
        run.retry()
        assert lasting(run.events(timeout=10)) == ["Hel", "lo"]


def test_the_first_token_goes_at_once_and_later_ones_together(client, monkeypatch):
    monkeypatch.setattr(background, "_SEND_EVERY", 3600)
    monkeypatch.setattr(following, "_FIRST_LOOK", 3600)
    app, heard, pages, read = App(), threading.Event(), [], following._read

    def counted(run, after):
        reply = yield from read(run, after)
        pages.append(len(reply["events"]))
        return reply

    @app.role("a")
    def a(step):
        say("first")
        assert heard.wait(30)
        eventually(lambda: any(step._engine.background._senders().values()))
        for number in range(20):
            say(number), time.sleep(0.001)

    with Worker(app, client):
        monkeypatch.setattr(following, "_read", counted)
        events = iter(client.submit("a").events(timeout=30))
        assert next(events).data == "first"
        heard.set()
        assert [event.data for event in events] == [*range(20), "done"]
    assert [size for size in pages if size] in ([1, 21], [1, 20, 1])


def test_a_token_whose_sending_failed_does_not_wait_for_the_next(client, monkeypatch):
    app, sends = App(), []
    send_some = Emitter.send_some

    def failing_once(emitter):
        sends.append(emitter)
        if len(sends) == 1:
            raise Unavailable("Redis is restarting.")
        return (yield from send_some(emitter))

    @app.role("a")
    async def a(step):
        say("last")
        await asyncio.sleep(600)

    monkeypatch.setattr(Emitter, "send_some", failing_once)
    with Worker(app, client, drain=0):
        run = client.submit("a")
        assert next(iter(run.events(timeout=10))).data == "last"
        run.cancel()


def test_a_reader_whose_watch_is_dead_gets_a_new_one(client, monkeypatch):
    """As in a forked process, which has its parent's watch and not its listener."""
    watches, add = [], Listener.add
    monkeypatch.setattr(following, "_FIRST_LOOK", 0.01)
    monkeypatch.setattr(Listener, "add", lambda self, watch: add(self, watch) if watches else watches.append(watch))
    run, listener = client.submit("nobody"), client._engine.background._listener()
    with ThreadPoolExecutor(1) as pool:
        events = pool.submit(list, run.events(timeout=30))
        try:
            eventually(lambda: listener._listening, 10)
        finally:
            run.cancel()
        assert [event.data for event in events.result()] == ["cancelled"]


def test_a_reader_that_is_abandoned_leaves_no_watch(client):
    app = App()
    app.role("a")(lambda step: step.wait("go", question="?"))
    with Worker(app, client):
        events = iter(client.submit("a").events(timeout=30))
        assert next(events).kind == "question"
    watches = client._engine.background._listener()._watches
    del events
    assert not any(held() for topics in watches.copy().values() for each in topics.copy().values() for held in each)
