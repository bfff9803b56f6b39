"""Steps that wait for a signal, a time or a child."""

import asyncio
import threading

import pytest
from harness import eventually, unwrapped
from pydantic import BaseModel

from memfence_redis import (
    App,
    CallFailed,
    Denied,
    InvalidInput,
    Limits,
    NoRetry,
    QueueFull,
    RunFailed,
    Step,
    Worker,
    current_step,
    tool,
)
from memfence_redis._memory import heads
from memfence_redis._redis.requests import Sleep


class Order(BaseModel):
    number: str


def serving(app, fence, **options):
    return Worker(app, unwrapped(fence), drain=0, **options)


def until_states(fence, *states, task="t"):
    eventually(lambda: sorted(step.state for step in fence.steps(task)) == sorted(states))


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_signals_are_taken_once_and_in_order_whenever_they_come(fence, kind):
    app = App()

    async def waits(step):
        return [await step.wait("n") for _ in range(3)]

    app.role("a")(waits if kind == "async" else lambda step: [step.wait("n") for _ in range(3)])
    assert fence.signal("t", "n", 1, key="k") and not fence.signal("t", "n", 9, key="k")
    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        until_states(fence, "parked")
        assert run.status().state == "running" and fence.queues()[0].parked == 1
        fence.signal("t", "n", None)
        fence.signal("t", "n", 3)
        assert run.result(10) == [1, None, 3]


def test_the_oldest_wait_takes_the_oldest_signal(fence):
    app = App()
    for role in "abc":
        app.role(role)(lambda step: step.wait("n"))
    with serving(app, fence, concurrency=1):
        runs = []
        for role in "bac":
            runs.append(fence.submit(role, task_id="t"))
            until_states(fence, *["parked"] * len(runs))
        runs[1].cancel()
        fence.signal("t", "n", 1)
        fence.signal("t", "n", 2)
        assert (runs[0].result(10), runs[2].result(10)) == (1, 2)


def test_a_time_out_is_journaled_and_a_late_signal_is_kept(fence):
    app = App()

    @app.role("a")
    def a(step):
        with pytest.raises(TimeoutError):
            step.wait("n", timeout=0.05)
        step.wait("go")
        return step.wait("n")

    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        eventually(lambda: [(step.state, step.until) for step in fence.steps("t")] == [("parked", None)])
        fence.signal("t", "n", "late")
        fence.signal("t", "go")
        assert run.result(10) == "late"


def test_a_signal_that_came_in_time_counts_however_late_the_worker_is(client):
    app = App()
    app.role("a")(lambda step: step.wait("paid", timeout=1.5))
    app.role("clock")(lambda step: step.sleep("pass", 1.5))
    with serving(app, client):
        run = client.submit("a", task_id="t")
        until_states(client, "parked")
    client.signal("t", "paid", "yes")
    with serving(app, client, roles=["clock"]):
        client.submit("clock").result(10)
    with serving(app, client):
        assert run.result(10) == "yes"


def test_a_signal_that_a_cancelled_step_never_took_goes_to_the_next(fence):
    app = App()
    app.role("a")(lambda step: step.wait("n"))
    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        until_states(fence, "parked")
    fence.signal("t", "n", 1)
    fence.signal("t", "n", 2)
    run.cancel()
    with serving(app, fence):
        assert [fence.submit("a", task_id="t").result(10) for _ in range(2)] == [1, 2]


def test_a_reply_is_only_for_its_question(fence):
    app = App()

    @app.role("a")
    def a(step):
        with pytest.raises(TimeoutError):
            step.wait("order", question="Which?", timeout=0)
        return step.wait("order", question={"text": "Again?"}, model=Order).number

    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        events = iter(run.events(timeout=10))
        stale, asked = next(events), next(events)
        assert (asked.kind, asked.data) == ("question", {"name": "order", "question": {"text": "Again?"}})
        for name, reply_to in ("order", stale.id), ("other", asked.id), ("order", "nonsense"):
            with pytest.raises(InvalidInput, match="in reply to"):
                fence.signal("t", name, {"number": "A1"}, reply_to=reply_to)
        assert fence.signal("t", "order", {"number": "A7"}, reply_to=asked.id, key="k")
        assert not fence.signal("t", "order", {"number": "A7"}, reply_to=asked.id, key="k")
        assert run.result(10) == "A7" and [event.kind for event in events] == ["end"]


def test_bad_signals_get_clear_errors_and_nothing_is_lost(connect):
    fence, app, models = connect(limits=Limits(inbox=1)), App(), [Order]
    app.role("a")(lambda step: [step.wait("n", model=models[0]), step.untrusted])
    fence.signal("t", "n", {"wrong": 1}, trust="untrusted")
    with pytest.raises(QueueFull, match=r"Limits\(inbox=\)"):
        fence.signal("t", "n", 2)
    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        with pytest.raises(RunFailed, match="number: Field required"):
            run.result(10)
        models[0] = dict
        run.retry(fresh=True)
        assert run.result(10) == [{"wrong": 1}, True]


def test_the_loser_of_a_race_takes_no_signal_and_loses_again_on_a_replay(fence):
    app = App()

    @app.role("a")
    async def a(step):
        tasks = {asyncio.create_task(step.wait(name)): name for name in "xy"}
        (winner,), (loser,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await step.wait("go", question=tasks[winner])
        return [winner.result(), await step.wait("x")]

    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        until_states(fence, "parked")
        fence.signal("t", "y", "y")
        assert next(iter(run.events(timeout=10))).data["question"] == "y"
        fence.signal("t", "x", "x")
        fence.signal("t", "go")
        assert run.result(10) == ["y", "x"]


def test_a_wait_ends_while_a_memo_runs_beside_it(client):
    app, started = App(), threading.Event()

    @app.role("a")
    async def a(step):
        work = asyncio.create_task(step.memo("m", lambda: started.set() or asyncio.Event().wait()))
        stop = await step.wait("stop")
        work.cancel()
        return stop

    with serving(app, client):
        run = client.submit("a", task_id="t")
        assert started.wait(10)
        client.signal("t", "stop", "now")
        assert run.result(10) == "now"


def test_a_sleep_keeps_its_wake_time(fence):
    app = App()

    @app.role("a")
    async def a(step):
        await asyncio.gather(step.sleep("long", 3600), step.wait("n"))

    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        until_states(fence, "parked")
        (before,) = fence.steps("t")
        fence.signal("t", "n")
        until_states(fence, "parked")
        assert fence.steps("t")[0].until == before.until and before.failures == 0
        assert run.cancel()


def test_a_write_computed_before_a_wait_does_not_overwrite_what_came_during_it(fence):
    app = App()

    @app.role("a", writes="n", backoff=0)
    def a(step):
        total = step.memo("sum", lambda: step.head.payload + 1)
        step.wait("go")
        step.write(total)

    fence.commit(fence.head("t", "n"), 1, agent_id="a")
    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        until_states(fence, "parked")
        fence.commit(fence.head("t", "n"), 10, agent_id="a")
        fence.signal("t", "go")
        run.result(10)
    assert fence.head("t", "n").payload == 11


def test_a_tool_cannot_wait(client):
    app = App()
    app.role("a")(lambda step: step.effect(tool(lambda: step.wait("n"), name="waits", harmless=InvalidInput)))
    with serving(app, client), pytest.raises(RunFailed, match="A tool cannot wait"):
        client.submit("a").result(10)


@pytest.mark.parametrize("policy", ["allow", "ask"])
def test_a_tool_that_may_wait_runs_again_from_the_top_on_one_approval(client, policy):
    app, sent = App(), []

    @tool(policy="ask")
    def send(text):
        sent.append(text)

    @tool(waits=True, policy=policy)
    async def interview():
        await current_step().effect(send, {"text": "Hello"})
        return [await current_step().wait("answer") for _ in range(2)]

    @app.role("a")
    async def a(step):
        return await step.effect(interview)

    with serving(app, client):
        run = client.submit("a", task_id="t")
        for name in ["interview"] * (policy == "ask") + ["send"]:
            (request,) = eventually(lambda: [e for e in client.effects() if (e.tool, e.state) == (name, "pending")])  # noqa: B023
            client.approve(request.id, by="ada")
        for answer in 1, 2:
            until_states(client, "parked")
            client.signal("t", "answer", answer)
        assert (run.result(10), sent) == ([1, 2], ["Hello"])
    ended = {effect.tool: (effect.state, effect.decided_by) for effect in client.effects("t")}
    assert ended == {"send": ("done", "ada"), "interview": ("done", "ada" if policy == "ask" else None)}


def test_the_approval_of_a_waiting_tool_goes_with_its_step(client):
    app = App()
    app.role("a")(lambda step: step.effect(tool(lambda: step.wait("n"), name="waits", waits=True, policy="ask")))
    with serving(app, client):
        run = client.submit("a", task_id="t")
        client.approve(eventually(lambda: list(client.effects()))[0].id)
        until_states(client, "parked")
        assert [effect.state for effect in client.effects()] == ["approved"]
        run.cancel()
        eventually(lambda: not list(client.effects()))


def test_children_run_side_by_side_on_one_slot_and_in_their_parents_role(fence):
    app = App()

    @app.role("fib", writes="n", concurrency=1)
    async def fib(step: Step[int]) -> int:
        step.write(step.input)
        if step.input < 2:
            return step.input
        return sum(await asyncio.gather(step.call(fib, step.input - 1), step.call(fib, step.input - 2)))

    with serving(app, fence, concurrency=1):
        run = fence.submit(fib, 4, task_id="t")
        assert run.result(30) == 3
    assert (run.status().steps, run.status().branches) == (9, 0)
    assert (fence.head("t", "n").payload, fence.head("t", "n/#2").payload) == (4, 3)


def test_a_childs_result_is_its_last_and_carries_its_trust(fence):
    app = App()
    app.role("parent")(lambda step: [step.call("child"), step.untrusted])
    app.role("child")(lambda step: step.fan_out("leaf", [1, 2, 3], join="join") or "first")
    app.role("leaf")(lambda step: object() if step.input == 3 else step.distrust() or step.input)
    app.role("join")(lambda step: [branch.result for branch in step.branches])
    with serving(app, fence):
        assert fence.submit("parent").result(10) == [[1, 2, None], True]


def test_a_result_taints_a_join_even_if_the_branch_vouched_for_its_entry(client):
    app = App()
    app.role("a")(lambda step: step.fan_out("b", [0], join="join"))
    app.role("b", writes="n")(lambda step: step.distrust() or step.write("clean", trust="trusted") or "raw")
    app.role("join")(lambda s: [s.branches[0].entry.payload, s.untrusted, s.branches[0].result, s.untrusted])
    with serving(app, client):
        assert client.submit("a").result(10) == ["clean", False, "raw", True]


def test_redriving_a_parent_redrives_the_children_that_it_died_of(fence):
    app, broken, sent = App(), [True], []

    @app.role("leaf")
    def leaf(step):
        step.effect(tool(lambda: sent.append(1), name="send"))
        if broken:
            raise NoRetry("broken")
        return "mended"

    @app.role("forgives")
    def forgives(step):
        with pytest.raises(CallFailed, match="broken"):
            step.call("leaf")

    app.role("top")(lambda step: step.call("middle"))
    app.role("middle")(lambda step: step.call("leaf"))
    with serving(app, fence):
        assert fence.submit("forgives").wait(10).state == "done"
        run = fence.submit("top", task_id="t")
        with pytest.raises(RunFailed, match=r"middle failed: .*leaf failed: .*broken"):
            run.result(10)
        broken.clear()
        assert run.retry(1) == 1
        assert run.result(10) == "mended" and len(sent) == 2


def test_a_time_out_discards_a_child_with_all_that_it_started(fence):
    app = App()

    @app.role("parent")
    def parent(step):
        with pytest.raises(TimeoutError):
            step.call("child", timeout=0.5)
        return "went on"

    app.role("child")(lambda step: step.fan_out("middle", [1, 2], join="child"))
    app.role("middle")(lambda step: step.call("leaf") if step.input == 1 else step.wait("never"))
    app.role("leaf")(lambda step: step.effect(tool(lambda: None, name="send", policy="ask")))
    with serving(app, fence):
        run = fence.submit("parent", task_id="t")
        eventually(lambda: run.status().state == "done")
        assert run.result() == "went on" and fence.steps("t") == []
        eventually(lambda: not list(fence.effects()))


def test_a_run_that_waits_only_for_a_blocked_child_is_blocked(fence):
    app = App()
    app.role("parent")(lambda step: step.call("child"))
    app.role("child")(lambda step: step.effect(tool(lambda: "sent", name="send", policy="ask")))
    with serving(app, fence):
        run = fence.submit("parent", task_id="t")
        assert "needs approval" in run.wait(10).reason
        fence.approve(next(iter(fence.effects())).id)
        assert run.result(10) == "sent"
        other = fence.submit("parent", task_id="u")
        assert other.wait(10).state == "blocked" and other.cancel() and fence.steps("u") == []


def test_children_spend_the_budget(client):
    app = App()
    app.role("a")(lambda step: step.call("a"))
    with serving(app, client), pytest.raises(RunFailed, match="budget of 5"):
        client.submit("a", budget=5).result(10)


def test_a_child_whose_input_changes_on_a_replay_is_not_started_again(client):
    app, children, attempts = App(), [], []
    app.role("parent")(lambda step: step.call("child", attempts.append(0) or len(attempts)))
    app.role("named")(lambda step: step.call("child", attempts.append(0) or len(attempts), id="once"))
    app.role("child")(lambda step: children.append(step.input))
    with serving(app, client):
        with pytest.raises(RunFailed, match="another input"):
            client.submit("parent").result(10)
        client.submit("named").result(10)
    assert len(children) == 2


@pytest.mark.parametrize("key", [None, "order-7"])
def test_an_approval_that_nobody_decides_is_denied(fence, key):
    app, ran = App(), []

    @app.role("a")
    def a(step):
        with pytest.raises(Denied) as denied:
            step.effect(tool(lambda: ran.append(1), name="send", policy="ask", ask_timeout=0.2), key=key)
        return [denied.value.by, denied.value.reason]

    with serving(app, fence):
        run = fence.submit("a", task_id="t")
        eventually(lambda: run.status().state == "done")
        assert run.result() == ["ask_timeout", "nobody decided in time"]
    assert not ran and not list(fence.effects())


def test_if_busy_rejects_or_cancels_but_not_for_a_repeated_key(fence):
    app = App()
    refund = tool(lambda: "refunded", name="refund", policy="ask")
    app.role("chat")(lambda step: step.effect(refund) if step.input == "refund" else step.input)
    with serving(app, fence):
        other = fence.submit("other", task_id="t")
        first = fence.submit("chat", "refund", task_id="t", key="1", if_busy="reject")
        assert first.wait(10).state == "blocked"
        with pytest.raises(QueueFull, match="busy"):
            fence.submit("chat", "hello?", task_id="t", if_busy="reject")
        for if_busy in "reject", "cancel":
            assert fence.submit("chat", "refund", task_id="t", key="1", if_busy=if_busy).status().state == "blocked"
        assert fence.submit("chat", "never mind", task_id="t", if_busy="cancel").result(10) == "never mind"
        assert (first.status().state, other.status().state) == ("cancelled", "running")
        assert not list(fence.effects())


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_replaced_runs_tool_finishes_and_is_recorded_before_the_new_run_starts(fence, kind):
    app, started, finish = App(), threading.Event(), threading.Event()
    slow = tool(lambda: started.set() or finish.wait(20), name="slow")

    async def child(step):
        await step.effect(slow)

    app.role("child")(child if kind == "async" else lambda step: step.effect(slow))
    app.role("chat")(lambda s: [e.state for e in fence.effects("t")] if s.input else s.call("child"))
    with serving(app, fence, lease=1):
        fence.submit("chat", task_id="t")
        assert started.wait(10)
        fence.submit("chat", 1, task_id="t", if_busy="cancel")
        last = fence.submit("chat", 2, task_id="t", if_busy="cancel")
        assert last.wait(1.2).state == "running"  # for longer than the lease
        finish.set()
        assert last.result(10) == ["done"]


@pytest.mark.parametrize(("stop", "state"), [("cancel", "unknown"), ("replace", "done")])
def test_a_slow_async_tool_is_cancelled_with_its_run_unless_a_newer_run_waits_for_it(client, monkeypatch, stop, state):
    app, started, finish = App(), threading.Event(), threading.Event()
    monkeypatch.setattr("memfence_redis._worker.attempt._TOOLS_GRACE", 0)

    async def slow():
        started.set()
        await asyncio.to_thread(finish.wait, 20)

    @app.role("chat")
    async def chat(step):
        return step.input or await step.effect(slow)

    with serving(app, client):
        run = client.submit("chat", task_id="t")
        assert started.wait(10)
        if stop == "cancel":
            assert run.cancel()
        else:
            assert client.submit("chat", 1, task_id="t", if_busy="cancel").wait(1).state == "running"
            finish.set()
        eventually(lambda: [effect.state for effect in client.effects("t")] == [state])
        finish.set()


def test_a_cancelled_handler_does_not_wait_for_its_lease(fence):
    app, started, cancelled = App(), threading.Event(), threading.Event()

    @app.role("a")
    async def a(step):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with serving(app, fence, lease=3600):
        run = fence.submit("a")
        assert started.wait(10) and run.cancel() and cancelled.wait(10)


def test_one_retry_mends_a_parent_whose_children_all_failed(client):
    app, down = App(), [True]

    @app.role("child", attempts=1)
    def child(step):
        assert not down
        return step.input

    @app.role("parent")
    async def parent(step):
        return await asyncio.gather(step.call("child", "a"), step.call("child", "b"))

    with serving(app, client):
        run = client.submit("parent", task_id="t")
        until_states(client, "dead", "dead", "dead")
        down.clear()
        run.retry()
        assert run.result(10) == ["a", "b"]


@pytest.mark.parametrize("grouped", [False, True])
def test_a_question_can_be_answered_although_a_sibling_failed_once(client, grouped):
    app = App()

    @app.role("a", backoff=0 if grouped else 3600)
    async def a(step):
        async def pay():
            while not any(event.kind == "question" for event in seen):
                await asyncio.sleep(0.01)
            assert step.attempt > 1

        if not grouped:
            return (await asyncio.gather(step.wait("n", question="?"), step.memo("pay", pay)))[0]
        async with asyncio.TaskGroup() as group:
            answer = group.create_task(step.wait("n", question="?"))
            group.create_task(step.memo("pay", pay))
            group.create_task(step.wait("paid"))
        return answer.result()

    seen = []
    with serving(app, client):
        run = client.submit("a", task_id="t")
        seen.append(next(run.events(timeout=10)))
        until_states(client, "parked" if grouped else "delayed")
        client.signal("t", "n", "A7", reply_to=seen[0].id)
        client.signal("t", "paid")
        run.retry(1)
        assert run.result(10) == "A7"


def test_a_step_does_not_park_while_it_reads_beside_a_wait(client, monkeypatch):
    def slow_head(*args, head=heads.head):
        yield Sleep(0.1)
        return (yield from head(*args))

    monkeypatch.setattr(heads, "head", slow_head)
    app = App()

    @app.role("a")
    async def a(step):
        stop = asyncio.create_task(step.wait("stop"))
        await step.read("notes")
        stop.cancel()

    with serving(app, client):
        assert client.submit("a").wait(10).state == "done"
