import asyncio
import contextvars
import gc
import threading
import uuid

import pytest
from harness import eventually, unwrapped

from memfence_redis import App, Denied, InvalidInput, MemFence, NoRetry, QueueFull, RetryLater, RunFailed, Worker, tool
from memfence_redis._embedded.server import Server

AWKWARD = {
    "id": 1234567890123456789,
    "at": 1798179302.123456,
    "none": [[], {}, None, 1.0, 10**30],
    "text": "👩‍👧 \x00/",
}


@pytest.fixture
def app():
    return App()


@pytest.fixture
def work(app, fence):
    return lambda **options: Worker(app, unwrapped(fence), **options)


def test_a_step_writes_sends_and_returns(app, fence, work):
    @app.role("planner", writes="plan")
    async def planner(step):
        step.write(step.input)
        step.send("solver", "go")
        return "early"

    @app.role("solver", writes="reason")
    def solver(step):
        step.write([step.read("plan").payload, step.input])
        return step.dedupe_key

    with work():
        run = fence.submit("planner", "q")
        answer = run.result(30)

    entry = fence.head(run.task_id, "reason")
    assert (entry.payload, entry.agent_id, entry.step_id, entry.dedupe_key) == (["q", "go"], "solver", 2, answer)
    assert uuid.UUID(run.task_id).version == 4
    assert fence.run(run.task_id, run.run_id).status().landed == 2


def test_nothing_staged_lands_when_the_handler_fails(app, fence, work):
    @app.role("a", writes="n", attempts=2, backoff=0)
    async def a(step):
        step.write(1)
        step.send("a")
        raise KeyError("oops")

    with work():
        run = fence.submit("a", "in")
        with pytest.raises(RunFailed, match="KeyError: 'oops'"):
            run.result(30)

    (dead,) = fence.steps(run.task_id)
    assert (dead.state, dead.failures, dead.input) == ("dead", 2, "in") and "raise KeyError" in dead.traceback
    assert fence.head(run.task_id, "n").mem_rev == 0 and fence.queues()[0].dead == 1


def test_values_survive_commit_send_delay_retry_and_redrive(app, fence, work):
    seen = []

    @app.role("a", writes="n")
    async def a(step):
        step.write(step.input)
        step.send("b", step.input, delay=0.01)

    @app.role("b", attempts=2, backoff=0.01)
    async def b(step):
        seen.append(step.input)
        if len(seen) < 3:
            raise ValueError
        return (await step.read("n")).payload

    with work():
        run = fence.submit("a", AWKWARD)
        assert run.wait(30).state == "failed"
        assert run.retry() == 1
        seen.append(run.result(30))
    assert {repr(sorted(value.items())) for value in seen} == {repr(sorted(AWKWARD.items()))} and len(seen) == 4


def test_a_lane_keeps_its_order_through_retries_and_leaves_dead_letters_behind(app, fence, work):
    started = []

    @app.role("a", writes="n", backoff=0.01)
    async def a(step):
        started.append(step.input)
        if step.input == 1 and step.attempt < 3:
            raise ValueError
        if step.input == 2:
            raise NoRetry("never")
        step.write([*(step.head.payload or []), step.input])
        return step.input

    runs = [fence.submit("a", number, task_id="t") for number in range(5)]
    with work(), work():
        assert [run.wait(30).state for run in runs] == ["done", "done", "failed", "done", "done"]
    assert started == [0, 1, 1, 1, 2, 3, 4]
    assert fence.head("t", "n").payload == [0, 1, 3, 4] and runs[3].result() == 3


def test_a_step_runs_again_when_what_it_read_has_moved(app, fence, work):
    seen = []

    @app.role("a", attempts=1)
    def a(step):
        seen.append(step.read("facts").payload)
        if len(seen) == 1:
            fence.update("t", "facts", lambda old: "new", agent_id="other")
        return seen[-1]

    with work():
        assert fence.submit("a", task_id="t").result(30) == "new"
    assert seen == [None, "new"]


def test_a_retry_replays_memos_and_effects_on_the_reads_it_pinned(app, fence, work):
    calls = []

    def mail(body):
        calls.append("mail")
        return len(calls)

    def fax(body):
        calls.append("fax")

    @app.role("a", writes="n", backoff=0)
    def a(step):
        facts = step.read("facts").payload
        draft = step.memo("draft", lambda: calls.append("model") or facts)
        receipts = [step.effect(send, {"body": facts}) for send in (mail, fax, mail)]
        if step.attempt == 1:
            fence.update("t", "facts", lambda old: "new", agent_id="other")
            raise ValueError
        step.write([draft, receipts])

    fence.update("t", "facts", lambda old: "old", agent_id="other")
    with work():
        fence.submit("a", task_id="t").result(30)

    assert calls == ["model", "mail", "fax", "mail"]
    entry = fence.head("t", "n")
    assert entry.payload == ["old", [2, None, 4]]
    assert {effect.origin.dedupe_key for effect in fence.effects("t")} == {entry.dedupe_key}


@pytest.mark.parametrize("key", [None, "order-1"])
def test_approval_blocks_the_run_and_a_tool_loop_cannot_swallow_it(app, fence, work, key):
    paid, amounts = [], [10, 1000, 1000]
    refund = tool(lambda amount: paid.append(amount), name="refund", policy="ask")

    @app.role("agent", attempts=1)
    async def agent(step):
        amount = amounts.pop(0) if step.input else None
        for _ in range(2 if amount else 0):
            try:
                return await step.effect(refund, {"amount": amount}, key=key) or amount
            except BaseException:
                continue
        return "no refund"

    with work():
        run, behind = fence.submit("agent", True, task_id="t"), fence.submit("agent", False, task_id="t")
        assert "needs approval" in run.wait(30).reason and behind.wait(30).state == "blocked"
        fence.approve(next(fence.effects()).id)
        (asked,) = eventually(lambda: [e for e in fence.effects() if e.arguments == {"amount": 1000}])
        assert paid == []
        fence.approve(asked.id), fence.approve(asked.id)
        eventually(lambda: run.status().state == "done")
        assert (run.result(), behind.result(30), paid) == (1000, "no refund", [1000])


def test_a_denial_can_be_caught(app, fence, work):
    @app.role("agent")
    async def agent(step):
        try:
            await step.effect(tool(lambda: 1 / 0, name="refund", policy="ask"))
        except Denied as denial:
            return str(denial)

    with work():
        run = fence.submit("agent")
        run.wait(30)
        fence.deny(next(fence.effects()).id, by="ops", reason="too late")
        assert "denied by ops: too late" in run.result(30)


@pytest.mark.parametrize("settled_by", ["person", "reconciler"])
def test_an_unknown_effect_blocks_without_using_attempts(app, fence, work, settled_by):
    calls = []

    @tool(reconcile=(lambda key, arguments: "found") if settled_by == "reconciler" else None, settle=0.01)
    def send():
        calls.append("send")
        raise ConnectionError

    @app.role("a", attempts=1)
    async def a(step):
        calls.append("handler")
        return await step.effect(send)

    with work():
        run = fence.submit("a")
        if settled_by == "person":
            assert run.wait(30).state == "blocked"
            fence.resolve(next(fence.effects()).id, applied=True, result="found")
        assert run.result(30) == "found"
    assert calls == ["handler", "send", "handler"]


def test_other_arguments_on_a_retry_block_until_a_person_accepts_the_first_result(app, fence, work):
    sent = []

    @app.role("a", backoff=0)
    async def a(step):
        result = await step.effect(tool(lambda n: sent.append(n) or n, name="send"), {"n": step.attempt})
        return result if step.attempt > 1 else 1 / 0

    with work():
        run = fence.submit("a")
        assert "other arguments" in run.wait(30).reason
        fence.resolve(next(effect for effect in fence.effects() if effect.mismatch).id, applied=True)
        assert run.result(30) == 1 and sent == [1]


def test_retry_later_and_lock_waits_cost_no_attempt_and_no_slot(app, fence, work):
    postponed = []

    @app.role("a", writes="n", attempts=1)
    async def a(step):
        if len(postponed) < 3:
            postponed.append(1)
            raise RetryLater(0.01)
        step.write(step.attempt)

    with work(concurrency=1):
        with fence.lock("locked", "n", agent_id="a"):
            waiting = fence.submit("a", task_id="locked")
            fence.submit("a", task_id="free").result(30)
            assert waiting.status().state == "running"
        waiting.result(20)
    assert fence.head("locked", "n").payload == fence.head("free", "n").payload == 1


def test_roles_that_declare_one_namespace_share_it_and_others_are_refused(app, fence, work):
    for name in "ab":
        app.role(name, writes="n")(lambda step: step.write(step.agent_id))
    fence.update("taken", "n", lambda old: 1, agent_id="stranger")

    with work():
        runs = [fence.submit(name, task_id="t") for name in "abab"]
        assert [run.wait(30).state for run in runs] == ["done"] * 4
        assert "belongs to stranger" in fence.submit("a", task_id="taken").wait(30).reason
    assert fence.head("t", "n").mem_rev == 4


def test_submit_is_idempotent_under_a_key_and_can_push_back(fence):
    first, again = (fence.submit("a", 1, key="order-1", max_depth=1) for _ in range(2))
    assert (first.task_id, first.run_id) == (again.task_id, again.run_id)
    fence.submit("a", task_id=first.task_id, max_depth=2)
    with pytest.raises(QueueFull):
        fence.submit("a", max_depth=2)
    with pytest.raises(RunFailed, match="still running"):
        first.result(0)
    with pytest.raises(InvalidInput, match="no run"):
        fence.run(first.task_id, "other").status()


def test_a_staged_submit_starts_a_run_on_another_task_once(app, fence, work):
    @app.role("chat", backoff=0)
    async def chat(step):
        for number in 1, 2:
            step.submit("remember", number, task_id="user:1")
        assert step.attempt > 1

    app.role("remember", writes="facts")(lambda step: step.write(step.input))
    with work():
        fence.submit("chat").result(30)
        assert [fence.run("user:1", run.run_id).wait(30).state for run in fence.runs("user:1")] == ["done"] * 2
    assert [entry.payload for entry in fence.history("user:1", "facts")] == [1, 2]


def test_cancel_stops_every_step_of_one_run(app, fence, work):
    running, cancelled = threading.Event(), threading.Event()

    @app.role("a")
    async def a(step):
        if step.input == "fan":
            step.send("a", delay=600)
            step.send("a", "ask")
            step.send("a")
            step.fan_out("unserved", range(150), join="a")
            step.send("endless")
        elif step.input == "ask":
            await step.effect(tool(lambda: 0, name="refund", policy="ask"))
        return step.input

    @app.role("endless", writes="n")
    async def endless(step):
        running.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with work(lease=2):
        run = fence.submit("a", "fan", task_id="t")
        assert running.wait(30) and eventually(lambda: run.status().blocked == 2)
        other = fence.submit("a", "other", task_id="t")
        assert run.cancel() and not run.cancel()
        assert other.result(30) == "other" and cancelled.wait(30)
    assert run.status().state == "cancelled" and fence.steps("t") == [] == list(fence.effects())


@pytest.mark.parametrize(("limit", "reason"), [({"budget": 5}, "budget of 5"), ({"deadline": 0.1}, "deadline")])
def test_a_runaway_is_stopped(app, fence, work, limit, reason):
    app.role("a")(lambda step: step.send("a", delay=0.01))
    with work():
        run = fence.submit("a", **limit)
        assert reason in run.wait(30).reason and run.status().state == "failed"
        eventually(lambda: [step.state for step in fence.steps(run.task_id)] == ["dead"] * ("budget" in limit))


@pytest.mark.parametrize("kind", ["async", "plain"])
def test_a_handler_that_times_out_has_failed_and_is_fenced(app, client, kind):
    go, refused = threading.Event(), threading.Event()

    async def waits(step):
        await asyncio.Event().wait()

    def blocks(step):
        go.wait()
        try:
            step.effect(tool(lambda: 0, name="send"))
        except BaseException:
            refused.set()

    app.role("a", timeout=0.5, attempts=1)(waits if kind == "async" else blocks)
    with Worker(app, client):
        assert "more than 0.5 s" in client.submit("a").wait(30).reason
    go.set()
    assert kind == "async" or refused.wait(30)


def test_undecodable_messages_are_set_aside_and_the_worker_lives(app, fence, work, backend):
    app.role("a")(lambda step: step.input)
    damaged = fence.submit("a", 1, task_id="t")
    backend.raw.hset(backend.key(fence, "data", "t"), "input:1", "00000000{")
    backend.raw.xadd(backend.key(fence, "queue", "t").removesuffix("t") + "a", {"junk": b"\xff"})

    with work():
        assert "damaged" in damaged.wait(30).reason
        assert fence.submit("a", 2, task_id="t").result(30) == 2
    assert (fence.queues()[0].dead, fence.queues()[0].unreadable) == (1, 1)


@pytest.mark.parametrize("timer", ["step:0000000007:a:nobody", "step:0000000001:b:t", "step:x", "step:0000000001:a:t"])
def test_a_message_that_cannot_begin_leaves_the_queue(app, fence, work, backend, timer):
    app.role("a")(lambda step: step.input)
    queue = backend.key(fence, "queue", "t").removesuffix("t") + "a"
    with work():
        assert fence.submit("a", 1, task_id="t").result(30) == 1
        backend.raw.xadd(queue, {"step": timer})
        assert fence.submit("a", 2, task_id="t").result(30) == 2
    assert backend.raw.xlen(queue) == 0


def test_a_lone_step_whose_begin_fails_comes_back_after_the_repair(app, fence, work, backend):
    app.role("a", writes="n")(lambda step: step.input)
    memory, queue = backend.key(fence, "memory", "t"), backend.key(fence, "queue", "t").removesuffix("t") + "a"
    run = fence.submit("a", 1, task_id="t")
    backend.raw.hset(memory, "ns:n", '{"rev":0,"seal":"","token":0,"lock":{}}')
    with work(lease=1):
        eventually(lambda: backend.raw.xlen(queue) == 0)
        backend.raw.hdel(memory, "ns:n")
        assert run.result(30) == 1
    assert backend.raw.xlen(queue) == 0


def test_a_message_that_a_failover_brings_back_starts_nothing_twice(app, fence, work, backend):
    queue, starts = backend.key(fence, "queue", "t").removesuffix("t") + "a", []

    @app.role("a")
    def undo_the_take(step):
        starts.append(step.input)
        if step.input == 1:
            backend.raw.delete(queue)
            backend.raw.xadd(queue, fields, id=message)

    run = fence.submit("a", 1, task_id="t")
    [(message, fields)] = backend.raw.xrange(queue)
    with work():
        run.result(30), fence.submit("a", 2, task_id="t").result(30)
    assert (starts, backend.raw.xlen(queue)) == ([1, 2], 0)


def test_a_send_after_the_handler_has_returned_reaches_no_other_step(app, fence, work):
    app.role("b")(lambda step: step.input)

    @app.role("a")
    async def leave_a_straggler(step):
        step.send("b", "in time")
        asyncio.get_running_loop().call_soon(step.send, "c", "too late")

    with work():
        assert fence.submit("a").result(30) == "in time"


def test_idle_workers_that_wake_for_one_message_run_it_once(app, fence, work):
    calls = []
    app.role("a")(lambda step: calls.append(step.input))
    with work(lease=600, concurrency=1), work(lease=600, concurrency=1), work(lease=600, concurrency=1):
        for number in range(0, 40, 2):
            for run in [fence.submit("a", each, task_id=f"t{each % 4}") for each in (number, number + 1)]:
                run.result(30)
    assert sorted(calls) == list(range(40))


def test_a_follow_up_gets_its_own_copy_of_the_input(app, fence, work):
    app.role("b")(lambda step: step.input)

    @app.role("a")
    def change_after_sending(step):
        step.send("b", step.input)
        step.input["none"].clear()

    with work():
        assert fence.submit("a", AWKWARD).result(30) == AWKWARD


def test_concurrency_is_fleet_wide_and_holds_up_no_other_role(app, fence, work):
    inside, most, go = [], [], threading.Event()

    @app.role("limited", concurrency=2, attempts=1)
    def limited(step):
        inside.append(1)
        most.append(len(inside))
        go.wait()
        inside.pop()

    app.role("free")(lambda step: "ok")
    with work(concurrency=3), work(concurrency=3):
        runs = [fence.submit("limited") for _ in range(8)]
        eventually(lambda: len(inside) == 2)
        assert [fence.submit("free").result(30) for _ in range(3)] == ["ok"] * 3
        go.set()
        assert {run.wait(30).state for run in runs} == {"done"}
    assert max(most) == 2


def test_rate_is_fleet_wide(app, client, one_backend):
    def now():
        seconds, micros = one_backend.raw.time()
        return seconds + micros / 1e6

    app.role("a", rate=20)(lambda step: now())
    runs, before = [client.submit("a") for _ in range(8)], now()
    with Worker(app, client), Worker(app, client):
        starts = sorted(run.result(30) for run in runs)
    assert all(start - before >= index / 20 - 0.025 for index, start in enumerate(starts))


async def test_a_worker_runs_in_the_callers_own_loop(app, client):
    loop = asyncio.get_running_loop()

    @app.role("a")
    async def a(step):
        return asyncio.get_running_loop() is loop

    async with Worker(app, client) as worker:
        assert await asyncio.to_thread(client.submit("a").result, 30) is True
        assert worker.trouble is None
    assert worker.trouble == "stopping"


def test_steps_delayed_together_keep_their_order(app, fence, work):
    seen = []
    app.role("a")(lambda step: [step.send("b", number, delay=0.01) for number in range(12)] and None)
    app.role("b")(lambda step: seen.append(step.input))
    with work():
        fence.submit("a").result(30)
    assert seen == list(range(12))


def test_a_quick_endless_chain_does_not_starve_the_queue(app, client):
    app.role("spin")(lambda step: step.send("spin"))
    app.role("other")(lambda step: "served")
    with Worker(app, client, concurrency=1):
        spinning = client.submit("spin", budget=10**9)
        eventually(lambda: spinning.status().landed > 3)
        assert client.submit("other").result(30) == "served"
        spinning.cancel()


def test_a_follow_up_sees_no_context_variable_of_the_step_before(app, client):
    user = contextvars.ContextVar("user", default="nobody")

    @app.role("a")
    async def a(step):
        if step.input:
            return user.get()
        user.set("somebody")
        return step.send("a", True)

    with Worker(app, client):
        assert client.submit("a").result(30) == "nobody"


def test_stopped_workers_and_closed_clients_leave_no_connection(app, any_binary):
    app.role("a")(lambda step: None)
    with Server(any_binary) as server:
        gc.disable()  # or the collector would close what we forgot to
        try:
            for _ in range(30):
                with MemFence.from_url(server.url) as fence, Worker(app, fence):
                    fence.submit("a")
            eventually(lambda: server.admin.info("clients")["connected_clients"] == 1, timeout=10)
        finally:
            gc.enable()
