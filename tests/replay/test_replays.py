"""A step that runs again takes the path it took, and every way of being blocked has a way out."""

import asyncio
import itertools
import time

import pytest
from harness import eventually

from memfence_redis import App, Denied, NoRetry, Worker, tool


class Refused(Exception):
    def __init__(self, code):
        super().__init__(f"refused with {code}")
        self.code = code


@pytest.fixture
def app():
    return App()


def flaky(calls, failures=1, **options):
    def send(to, effect_key):
        calls.append((to, effect_key))
        if len(calls) <= failures:
            raise Refused(503)
        return "sent"

    return tool(send, **(options or {"harmless": Refused}))


@pytest.mark.parametrize("options", [{"harmless": Refused}, {"idempotent": True}])
@pytest.mark.parametrize("second", ["a", "fallback"])
def test_a_caught_failure_is_replayed_rather_than_tried_again(app, client, options, second):
    calls, caught = [], []
    send = flaky(calls, **options)

    @app.role("a", backoff=0)
    def a(step):
        try:
            step.effect(send, {"to": "a"})
        except Refused as error:
            caught.append((str(error), error.code))
            step.effect(send, {"to": second})
        assert step.attempt == 3

    with Worker(app, client):
        client.submit("a").result(30)
    assert [to for to, _ in calls] == ["a", second] and caught == [("refused with 503", 503)] * 3
    assert (calls[0][1] == calls[1][1]) == (second == "a")
    assert list(client.effects()) == []


def test_a_failure_that_ends_the_attempt_is_tried_again(app, client):
    calls = []
    send = flaky(calls)

    @app.role("a", backoff=0)
    def a(step):
        try:
            return step.effect(send, {"to": "a"})
        finally:
            step.memo("noted", lambda: 1)

    with Worker(app, client):
        assert client.submit("a").result(30) == "sent"


def test_a_tool_that_never_lands_ends_in_the_dead_letters(app, client):
    calls = []
    send = flaky(calls, 100, reconcile=lambda key, arguments: False, settle=0)
    app.role("a", attempts=2)(lambda step: step.effect(send, {"to": "a"}))
    with Worker(app, client):
        run = client.submit("a")
        eventually(lambda: run.status().state == "failed")
    assert "refused with 503" in run.status().reason and len(calls) == 2


def test_a_stricter_policy_does_not_deny_what_has_happened(app, client):
    pay = tool(lambda: "paid", name="pay", untrusted="never")

    @app.role("a", backoff=0)
    def a(step):
        paid = step.effect(pay)
        step.distrust()
        with pytest.raises(Denied, match="untrusted"):
            step.effect(pay)
        return paid if step.attempt > 1 else 1 / 0

    with Worker(app, client):
        assert client.submit("a").result(30) == "paid"


def test_two_steps_with_one_key_are_decided_one_after_the_other(app, client):
    pay = tool(lambda n: n, name="pay", policy="ask")

    @app.role("a")
    def a(step):
        try:
            return step.effect(pay, {"n": step.input}, key="order")
        except Denied:
            return "denied"

    with Worker(app, client):
        first = client.submit("a", 1)
        first.wait(30)
        second = client.submit("a", 2)
        second.wait(30)
        client.deny(next(effect.id for effect in client.effects() if effect.arguments == {"n": 1}))
        assert first.result(30) == "denied"
        client.approve(eventually(lambda: [e.id for e in client.effects() if e.arguments == {"n": 2}])[0])
        eventually(lambda: second.status().state == "done")
    assert second.result() == 2


@pytest.mark.parametrize("remedy", ["resolve", "fix"])
def test_a_mismatch_has_two_ways_out(app, client, remedy):
    numbers = [itertools.count()]

    @app.role("a", backoff=0)
    def a(step):
        result = step.effect(tool(lambda n: n, name="send"), {"n": next(numbers[0])})
        return result if step.attempt > 1 else 1 / 0

    with Worker(app, client):
        run = client.submit("a")
        assert run.wait(30).state == "blocked"
        if remedy == "resolve":
            client.resolve(next(client.effects()).id, applied=True)
        else:
            numbers[0] = itertools.repeat(0)
            run.retry()
        assert run.result(30) == 0 and list(client.effects()) == []


@pytest.mark.parametrize("keys", [[None, None], ["order"]])
def test_cancel_withdraws_requests_for_approval(app, client, keys):
    pay = tool(lambda: 0, name="pay", policy="ask")

    @app.role("a")
    async def a(step):
        await asyncio.gather(*(step.effect(pay, key=key) for key in keys), return_exceptions=True)

    with Worker(app, client):
        run = client.submit("a")
        run.wait(30)
    assert len(list(client.effects())) == len(keys)
    assert run.cancel() and list(client.effects()) == []


def test_cancel_discards_the_dead_branches_of_a_run_that_is_done(app, client):
    app.role("fan")(lambda step: step.fan_out("branch", [1], on_failure="partial"))
    app.role("branch", attempts=1)(lambda step: 1 / 0)
    with Worker(app, client):
        run = client.submit("fan")
        run.result(30)
    assert run.cancel() and not run.cancel()
    assert run.status().state == "done" and client.steps(run.task_id) == []


def test_a_dead_letter_outlives_its_deadline_and_can_be_redriven(app, client, one_backend):
    broken = [True]

    @app.role("a")
    def a(step):
        if broken:
            raise NoRetry("broken")
        return "mended"

    with Worker(app, client):
        run = client.submit("a", deadline=3, task_id="t")
        eventually(lambda: run.status().dead)
        eventually(lambda: not one_backend.raw.zcard(one_backend.key(client, "due", "t").removesuffix(":t")))
        broken.clear()
        assert run.retry() == 1 and run.result(30) == "mended"


def test_a_staged_submit_does_not_wait_for_the_senders_rate(app, client):
    app.role("a", rate=1 / 3600)(lambda step: step.submit("b", task_id="other"))
    with Worker(app, client):
        client.submit("a").result(30)
    assert [run.role for run in client.runs("other")] == ["b"]


@pytest.mark.parametrize("with_effect", [False, True])
def test_a_bridge_whose_pinned_parent_moved_starts_afresh_if_that_is_safe(app, client, with_effect):
    def summarise(chat):
        if chat == 1:
            client.update("t", "chat", lambda old: 2, agent_id="user")
        return f"summary of {chat}"

    @app.role("a", writes="summary", backoff=0)
    def a(step):
        chat = step.read("chat")
        step.bridge([chat], step.memo("summary", lambda: summarise(chat.payload)))
        if with_effect:
            step.effect(tool(lambda: None, name="notify"))

    client.update("t", "chat", lambda old: 1, agent_id="user")
    with Worker(app, client):
        run = client.submit("a", task_id="t")
        if with_effect:
            assert "--fresh" in run.wait(30).reason
            run.retry(fresh=True)
        run.result(30)
    assert [entry.payload for entry in client.history("t", "summary")] == ["summary of 2"]


def test_in_a_task_group_a_suspension_lets_started_tools_finish(app, client):
    calls = []

    @app.role("a")
    async def a(step):
        inside = asyncio.Event()

        async def send():
            calls.append("send")
            inside.set()
            await asyncio.to_thread(eventually, lambda: any(each.tool == "pay" for each in client.effects()))

        async with asyncio.TaskGroup() as group:
            group.create_task(step.effect(send))
            await (asyncio.sleep(0) if calls else inside.wait())
            group.create_task(step.effect(tool(lambda: None, name="pay", policy="ask")))

    with Worker(app, client):
        run = client.submit("a")
        run.wait(30)
        client.approve(next(effect.id for effect in client.effects() if effect.tool == "pay"))
        run.result(30)
    assert calls == ["send"]


@pytest.mark.parametrize("mistake", ["never awaited", "return await", "in a group", "more than 0.2 s"])
def test_a_handlers_mistake_is_named(app, client, mistake):
    @app.role("a", attempts=1, timeout=0.2 if "0.2" in mistake else 60)
    async def a(step):
        if mistake == "never awaited":
            step.effect(tool(lambda: None, name="send")).close()
        elif mistake == "return await":
            return step.memo("draft", str)
        elif mistake == "in a group":
            raise ExceptionGroup("tasks", [NoRetry(mistake)])
        else:
            time.sleep(0.3)
        return None

    with Worker(app, client):
        assert mistake in client.submit("a").wait(30).reason


def test_a_method_can_be_a_tool(client):
    class Mailer:
        sender = "shop"

        @tool(timeout=5)
        def send(self, to):
            return [self.sender, to]

    assert client.effect(Mailer().send, {"to": "a"}, key="k") == ["shop", "a"]
