"""Every writing script's reply is lost once, after it ran."""

import asyncio
import hashlib

import pytest
from harness import SCRIPTS, eventually, unwrapped

from memfence_redis import App, ApprovalRequired, MemFence, NoRetry, RunFailed, Worker, tool
from memfence_redis._effects.calls import under_key
from memfence_redis._load.servers.relay import Relay
from memfence_redis._redis.requests import Call, Invoke, to_the_end
from memfence_redis._runs import forgetting, runs
from memfence_redis._util.outcomes import Outcome
from memfence_redis.testing import run_to_end

WRITING = {script.contract.sha: name.partition("/")[2] for name, script in SCRIPTS.items() if script.writes}


@pytest.fixture
def relay(backend):
    if backend.name == "cluster":
        pytest.skip("a relay stands in front of one server")
    with Relay(backend.url) as relay:
        yield relay


def script_of(command):
    return WRITING.get(
        command[1] if command[0].upper() == b"EVALSHA" else hashlib.sha1(command[1]).hexdigest().encode()
    )


def test_a_lost_reply_changes_nothing(connect, relay, backend, tmp_path):
    for script in SCRIPTS.values():
        backend.raw.script_load(script.contract.source)
    fence, app, calls, told = connect(relay.url), App(), [], []
    dropped = {
        name: relay.drop_reply(lambda command, name=name: script_of(command) == name) for name in WRITING.values()
    }

    @app.role("a", writes="n", concurrency=1)
    def a(step):
        calls.append("a")
        step.memo("m", lambda: calls.append("memo"))
        step.effect(tool(lambda: calls.append("effect"), name="send", policy="ask"))
        if calls.count("a") == 2:
            raise NoRetry("once")
        step.write("a")
        step.send("b", delay=0.01)

    app.role("ask")(lambda step: step.effect(tool(lambda: None, name="send", policy="ask")))
    app.role("limited", group_rate=20)(lambda step: None)
    app.role("b")(lambda step: calls.append("b"))
    app.role("submits")(lambda step: step.submit("nobody", task_id="other"))
    app.role("varies", backoff=0)(lambda step: step.effect(dict, {"attempt": step.attempt}) and 1 / 0)
    app.role("crowd")(lambda step: step.fan_out("asks", range(20)))
    app.role("asks")(lambda step: step.effect(tool(lambda: None, name="send", policy="ask"), key="all"))

    app.role("waits", attempts=1)(lambda step: [step.wait("n"), step.wait("n"), step.call("nobody", timeout=0)])

    app.role("long", attempts=1)(
        lambda step: [step.memo(str(number), list) for number in range(260)] and step.call("nobody", timeout=0.3)
    )
    app.role("recalls")(
        lambda step: [step.interrupted(), step.effect(dict, {"a": 1}, key="recalled"), step.effect(dict)]
    )
    app.role("times-out")(lambda step: step.effect(tool(list, name="mail", policy="ask", ask_timeout=60)))
    app.on_attention(told.append)
    app.role("ticks")(lambda step: None)
    app.schedule("often", "ticks", every=0.25)

    head = fence.commit(fence.head("m", "n"), 1, agent_id="x")
    interfere = [lambda: rival.commit(head, 2, agent_id="x")]
    with MemFence.from_url(backend.url, prefix=fence.prefix) as rival:
        fence.update("m", "n", lambda old: (interfere and interfere.pop()(), old + 1)[1], agent_id="x")
    fence.grant("m", "n", "y")
    with fence.lock("m", "n", agent_id="y", wait=0) as lock:
        assert (lock.token, lock.commit(4).mem_rev) == (1, 4)
        assert lock.effect(tool(lambda: "paid", name="pay", was=["charge"]), key="k") == "paid"
    assert [entry.payload for entry in fence.history("m", "n")] == [1, 2, 3, 4]
    assert fence.prune("m", "n", keep=1) == 3 and fence.rebuild("m", "n").mem_rev == 4
    assert fence.expire("m", None) and fence.delete("m", erase_effects=True)

    run = fence.submit("a", task_id="t")
    with Worker(app, unwrapped(fence)):
        run.wait(30)
        fence.approve(next(fence.effects()).id)
        eventually(lambda: run.status().state == "failed")
        assert run.retry(budget=99) == 1 and run.wait(30).state == "done"
        asking = fence.submit("ask")
        assert asking.wait(30).state == "blocked" and asking.cancel() and list(fence.effects()) == []
        assert fence.submit("submits").wait(30).state == "done" and len(list(fence.runs("other"))) == 1
        crowd = fence.submit("crowd")
        assert crowd.wait(30).blocked == 20 and fence.approve(next(fence.effects()).id) and crowd.wait(20).landed == 21
        assert fence.submit("varies").wait(30).state == "blocked"
        assert {each.wait(30).landed for each in [fence.submit("limited", group="g") for _ in range(4)]} == {1}
        assert fence.signal("w", "n", 1) and fence.signal("w", "n", 2)
        with pytest.raises(RunFailed, match="did not end in time"):
            fence.submit("waits", task_id="w").result(30)
        eventually(lambda: any(task_id.startswith("often:") for task_id in fence.tasks()))
        assert dropped["fire_schedule"].wait(30)
        recalls = fence.submit("recalls")
        assert recalls.result(30) == [[], {"a": 1}, {}]
        assert recalls.fork(1).result(30) == [[], {"a": 1}, {}]
        fence.export(recalls.task_id, tmp_path / "t"), fence.delete(recalls.task_id, erase_effects=False)
        assert fence.restore(tmp_path / "t") and len(list(fence.runs(recalls.task_id))) == 1
        fence._engine.blocking.run(forgetting.forget_now(fence._store, recalls.task_id, recalls.run_id))
        long = fence.submit("long")
        eventually(lambda: long.status().steps == 2)
    eventually(lambda: fence.sweep() or dropped["overdue"].is_set() or long.status().dead)
    assert long.cancel() and fence.pause("a") and fence.resume("a") and told
    late = MemFence.sharing(unwrapped(fence)).submit("times-out")
    assert run_to_end(app, late, skip_time=True).state == "failed"
    with pytest.raises(ApprovalRequired):
        fence.effect(tool(list, name="mail", policy="ask", ask_timeout=0.001), key="brief")
    eventually(lambda: fence.sweep() or dropped["review_effect"].is_set())

    assert calls == ["a", "memo", "a", "effect", "a", "b"]
    assert fence.head("t", "n").mem_rev == 1 and run.status().steps == 2
    assert [name for name, event in dropped.items() if not event.is_set()] == []


@pytest.mark.parametrize("script", ["begin", "land"])
def test_a_lost_reply_in_a_worker_needs_no_takeover(connect, relay, script):
    fence, app, calls = connect(relay.url), App(), []
    app.role("a")(lambda step: calls.append(1))
    with Worker(app, unwrapped(fence), lease=600):
        fence.submit("a").result(30)
        dropped = relay.drop_reply(lambda command: script_of(command) == script)
        fence.submit("a").result(30)
    assert dropped.is_set() and calls == [1, 1]


def test_a_lost_reply_to_a_take_needs_no_takeover(connect, relay):
    fence, app, calls = connect(relay.url, partitions=1), App(), []
    app.role("a")(lambda step: calls.append(step.input))
    queued = [fence.submit("a", number) for number in range(3)]
    dropped = relay.drop_reply(lambda command: script_of(command) == "take" and b'"count":0' not in command[-2])
    with Worker(app, unwrapped(fence), lease=600):
        assert [run.wait(30).state for run in queued] == ["done"] * 3
    assert dropped.is_set() and sorted(calls) == [0, 1, 2]


@pytest.mark.parametrize("arrived", [False, True])
def test_a_caller_cancelled_while_recording_a_result_still_records_it_and_wakes_the_step(client, arrived):
    app, engine = App(), client._engine
    mail = tool(lambda: "sent again", name="mail")
    app.role("a")(lambda step: step.effect(mail, key="k"))

    caller = under_key(client._store, mail, None, "k", lease=0.001, wait=None, keep=None)
    request = next(caller)
    while not isinstance(request, Invoke):  # its lease is never renewed, as if it were paused
        request = caller.send(engine.blocking.call(request) if isinstance(request, Call) else None)
    with Worker(app, client):
        run = client.submit("a")
        assert run.wait(30).state == "blocked"
        recording = caller.send(Outcome("sent"))
        if arrived:
            engine.blocking.call(recording)
        engine.background.serve(caller.throw(asyncio.CancelledError()))
        with pytest.raises(asyncio.CancelledError):
            next(caller)
        eventually(lambda: run.status().state == "done", 25)  # the step's own timer would take 30 s
    assert run.result() == "sent"


def test_a_run_that_a_failover_sets_back_has_no_result_yet(client):
    run, driver = client.submit("a"), client._engine.blocking
    asking = runs.result(run._ref, 0)
    from_the_old_primary = driver.call(next(asking))
    from_the_old_primary[0] = from_the_old_primary[0].replace(b'"running"', b'"done"')

    with pytest.raises(RunFailed, match="still running"):
        driver.run(to_the_end(asking, asking.send(from_the_old_primary)))
    run.cancel()


def test_a_straggling_copy_of_an_old_call_is_ignored(client, one_backend):
    with Relay(one_backend.url) as relay, MemFence.from_url(relay.url, prefix=client.prefix) as fence:
        sent = []
        relay.drop_reply(lambda command: sent.append(command) and False)
        fence.commit(fence.head("t", "n"), 1, agent_id="a")
        fence.delete("t")
    (*_, commit) = [command for command in sent if script_of(command) == "commit"]

    assert one_backend.raw.execute_command(*commit) == [b'{"outcome":"abandoned"}']
    assert list(client.tasks()) == []
