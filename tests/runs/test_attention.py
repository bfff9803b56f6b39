"""What needs a person is listed, counted and told to the app's hook."""

import asyncio
import threading

import pytest
from harness import eventually, stored_keys, unwrapped

from memfence_redis import App, ApprovalRequired, ConfigError, MemFence, NoRetry, StaleDecision, Worker, tool
from memfence_redis._effects.calls import under_key
from memfence_redis._operator.report import report
from memfence_redis._redis.requests import Call, Invoke
from memfence_redis._runs import attention
from memfence_redis._store import indexes
from memfence_redis._store.migration import passes
from memfence_redis.testing import run_to_end

refund = tool(lambda cents: None, name="refund", policy="ask")


def troubled():
    app = App()
    app.role("approval")(lambda step: step.effect(refund, {"cents": 5}, key=step.input))
    app.role("doubt")(lambda step: step.effect(tool(lambda: 1 / 0, name="pay")))
    app.role("question")(lambda step: step.wait("colour", question="Which colour?"))
    app.role("dead_letter")(lambda step: step.call("child"))
    app.role("blocked", backoff=0)(lambda step: step.effect(dict, {"attempt": step.attempt}) and 1 / 0)
    app.role("child", attempts=1)(lambda step: 1 / 0)
    app.role("sleeps")(lambda step: step.sleep("nap", 600))
    app.role("waits")(lambda step: step.wait("unasked"))
    return app


def counted(fence):
    return {kind: count for kind, count in fence._engine.blocking.run(attention.counts(fence._store)).items() if count}


def test_each_thing_is_one_item_until_it_is_dealt_with(fence):
    app, told = troubled(), []
    app.on_attention(told.append)
    with Worker(app, unwrapped(fence)), Worker(app, unwrapped(fence)):
        runs = {role: fence.submit(role, task_id=role) for role in (*attention.KINDS, "sleeps", "waits")}
        eventually(lambda: len(told) == 5)
        items = {item.kind: item for item in fence.attention()}
        assert sorted(told, key=repr) == sorted(items.values(), key=repr) and counted(fence) == dict.fromkeys(items, 1)
        assert all((item.task_id, item.run_id) == (kind, runs[kind].run_id) for kind, item in items.items())
        assert items["approval"].summary == 'refund {"cents":5} needs approval.'
        assert "Which colour?" in items["question"].summary and "ZeroDivisionError" in items["doubt"].summary
        assert list(fence.attention("doubt")) == [items["doubt"]]

        fence.approve(items["approval"].id, expect=items["approval"].version)
        fence.resolve(items["doubt"].id, applied=True)
        fence.signal("question", items["question"].name, "red", reply_to=items["question"].id)
        runs["blocked"].cancel(), runs["dead_letter"].retry(int(items["dead_letter"].id))
        eventually(lambda: len(told) == 6 and counted(fence) == {"dead_letter": 1})
    assert [item.kind for item in told[5:]] == ["dead_letter"]


def test_many_steps_behind_one_request_are_one_item_and_all_goes_with_its_task(client):
    with Worker(troubled(), client):
        runs = [client.submit("approval", "same key") for _ in range(3)]
        runs += [client.submit(role) for role in ("doubt", "question", "dead_letter", "blocked") for _ in range(2)]
        expected = {"approval": 1, "doubt": 2, "question": 2, "dead_letter": 2, "blocked": 2}
        eventually(lambda: counted(client) == expected and sum(queue.blocked for queue in client.queues()) == 7)
    for run in runs:
        client.delete(run.task_id)
    assert counted(client) == {}


def test_a_halted_child_s_question_is_not_listed_until_it_can_be_answered(client):
    app, failures = troubled(), [NoRetry("on purpose")]

    @app.role("parent")
    async def parent(step):
        async def fail():
            await step.wait("fail")
            if failures:
                raise failures.pop()

        return (await asyncio.gather(step.call("question"), fail()))[0]

    with Worker(app, client):
        run = client.submit("parent", task_id="t")
        [asked] = eventually(lambda: list(client.attention()))
        client.signal("t", "fail")
        eventually(lambda: counted(client) == {"dead_letter": 1})
        assert "question" not in [finding.kind for finding in report(client, "t").findings]
        run.retry()
        eventually(lambda: counted(client) == {"question": 1})
        assert client.signal("t", "colour", "red", reply_to=asked.id) and run.result(30) == "red"


def add_a_parent_that_fails_when_told(app, child):
    @app.role("parent")
    async def parent(step):
        async def fail():
            await step.wait("fail")
            raise NoRetry("on purpose")

        await asyncio.gather(step.call(child), fail())


def test_nor_is_one_that_the_child_asked_long_before(client):
    app = App()

    @app.role("busy")
    async def busy(step):
        async def work():
            await asyncio.gather(*(step.memo(str(number), str) for number in range(250)))
            for name in "shape", "weight", "size":
                await step.wait(name, question=f"Which {name}?")

        await asyncio.gather(step.wait("colour", question="Which colour?"), work())

    add_a_parent_that_fails_when_told(app, "busy")
    with Worker(app, client):
        client.submit("parent", task_id="t")
        client.signal("t", "shape"), client.signal("t", "weight")
        eventually(lambda: {item.name for item in client.attention()} == {"colour", "size"})
        client.signal("t", "fail")
        eventually(lambda: counted(client) == {"dead_letter": 1})
    assert [item.kind for item in client.attention()] == ["dead_letter"]


def test_a_migration_halts_the_child_of_a_dead_letter(lua, client):
    bury = lua / "lib/bury.lua"
    bury.write_text(bury.read_text().replace("review(step.run, step.replay.children)", ""))  # as in 0.2
    app = troubled()
    add_a_parent_that_fails_when_told(app, "question")
    with Worker(app, client):
        client.submit("parent", task_id="t")
        eventually(lambda: counted(client) == {"question": 1})
        client.signal("t", "fail")
        eventually(lambda: counted(client) == {"question": 1, "dead_letter": 1})
    client._engine.blocking.run(passes._index_tasks(client._store))
    client.sweep()
    assert counted(client) == {"dead_letter": 1}


def test_what_arose_while_no_worker_had_a_hook_is_told_later(client, one_backend):
    app, told = troubled(), []
    with Worker(app, client):
        for _ in range(60):
            client.submit("question", task_id="t").status(), client.submit("child")
        eventually(lambda: counted(client) == {"question": 1, "dead_letter": 60})
    assert not [key for key in stored_keys(one_backend, client.prefix) if key.endswith(":notices")]
    only_a_hook = App()

    @only_a_hook.on_attention
    async def notify(item):
        await asyncio.sleep(0)
        told.append((item.task_id, item.id))

    with Worker(only_a_hook, client):
        eventually(lambda: len(told) >= 61)
    assert len(set(told)) == len(told) == 61


def test_a_hook_that_fails_is_tried_again_and_raises_no_notice(client):
    app, calls = troubled(), []
    app.on_attention(attempts=3, backoff=0)(lambda item: calls.append(item.kind) or 1 / 0)
    with Worker(app, client):
        client.submit("approval")
        eventually(lambda: len(calls) == 3)
    with Worker(app, client):
        pass
    assert calls == ["approval"] * 3 and counted(client) == {"approval": 1}


def test_a_notice_whose_worker_has_gone_is_given_to_another(client):
    stalls, is_stalled, takes_over, told = troubled(), threading.Event(), troubled(), []
    takes_over.on_attention(told.append)

    @stalls.on_attention
    async def stall(item):
        is_stalled.set()
        await asyncio.sleep(600)

    with Worker(stalls, client, lease=0.5, drain=0):
        client.submit("approval")
        assert is_stalled.wait(30)
    with Worker(takes_over, client):
        assert eventually(lambda: told)[0].kind == "approval"


def test_a_step_that_only_looks_again_is_told_of_once(client):
    app, told = App(), []
    app.on_attention(told.append)

    @app.role("a")
    def a(step):
        told.append("attempt")
        raise ConfigError("no key")

    assert run_to_end(app, client.submit("a"), skip_time=True).state == "blocked"
    assert told.count("attempt") > 2 and [item.kind for item in told if item != "attempt"] == ["blocked"]


def test_what_a_caller_outside_any_step_has_left_is_found(client):
    with pytest.raises(ApprovalRequired):
        client.effect(tool(list, name="mail", policy="ask", ask_timeout=0.3), key="brief")
    dies = under_key(client._store, tool(list, name="pay"), None, "k", lease=0.001, wait=None, keep=None)
    request = next(dies)
    while not isinstance(request, Invoke):
        request = dies.send(client._engine.blocking.call(request) if isinstance(request, Call) else None)
    eventually(
        lambda: [(item.kind, item.name, item.task_id) for item in client.attention()] == [("doubt", "pay", None)]
    )
    dies.close()


def test_a_doubt_is_left_to_its_reconciler_for_a_while(client, lua):
    effect = lua / "lib/effect.lua"
    effect.write_text(effect.read_text().replace("RECONCILERS_HAVE = 60000", "RECONCILERS_HAVE = 1000"))
    app = App()
    app.role("a")(lambda step: step.effect(tool(lambda: 1 / 0, name="pay", settle=0, reconcile=lambda *_: None)))
    with Worker(app, client):
        client.submit("a")
        [item] = eventually(lambda: list(client.attention()))
    assert item.kind == "doubt" and item.since[:22] > next(client.effects()).changed[:22]


def test_a_request_that_timed_out_can_be_approved_by_one_who_has_seen_that(client):
    app, sent = App(), []
    mail = tool(lambda: sent.append(1), name="mail", ask_timeout=3600)
    app.role("a")(lambda step: step.effect(mail))
    run = client.submit("a", trust="untrusted")
    run_to_end(app, run)
    [request] = client.effects()
    assert request.times_out > request.changed and request.untrusted == "the run's input"
    assert run_to_end(app, run, skip_time=True).state == "failed" and counted(client) == {"dead_letter": 1}
    with pytest.raises(StaleDecision):
        client.approve(request.id)
    client.approve(request.id, expect=next(client.effects(run.task_id)).version)
    assert run.retry() and run_to_end(app, run).state == "done" and sent == [1]


def test_a_client_s_first_listing_finds_it_too(client):
    dies = under_key(client._store, tool(list, name="pay"), None, "k", lease=0.001, wait=None, keep=None)
    request = next(dies)
    while not isinstance(request, Invoke):
        request = dies.send(client._engine.blocking.call(request) if isinstance(request, Call) else None)
    eventually(lambda: next(client.effects()).state == "unknown")
    with MemFence.from_url(client.url, prefix=client.prefix) as fresh:
        assert [item.kind for item in fresh.attention()] == ["doubt"]
    dies.close()


def test_a_listing_has_each_item_once_though_the_hook_is_told_meanwhile(client, monkeypatch):
    monkeypatch.setattr(indexes, "_PAGE", 3)
    app, told = troubled(), []
    with Worker(app, client):
        runs = [client.submit("child") for _ in range(10)]
        eventually(lambda: counted(client) == {"dead_letter": 10})
    listing = client.attention()
    first = next(listing)
    app.on_attention(told.append)
    with Worker(app, client):
        eventually(lambda: len(told) == 10)
    assert sorted(item.run_id for item in (first, *listing)) == sorted(run.run_id for run in runs)
