"""What a step has promised or asked for is dealt with, however the step or its run ends."""

import asyncio
import threading
import time
from datetime import datetime

import pytest
from harness import eventually

from memfence_redis import App, ApprovalRequired, MemFence, NoRetry, RunFailed, Worker, tool
from memfence_redis._runs.hooks import Hook
from memfence_redis._runs.scripts import STOP
from memfence_redis.app import with_hook
from memfence_redis.testing import run_to_end
from memfence_redis.testing._faults import Crashed

refund = tool(lambda amount: amount, name="refund", policy="ask")


def app_of(**handlers):
    app = App()
    for role, handler in handlers.items():
        app.role(role, backoff=0)(handler)
    return app


def pass_deadline(backend, fence, run):
    """Without the wait."""
    key, field = backend.key(fence, "records", run.task_id), f"run:{run.run_id}"
    backend.raw.hset(key, field, b'{"deadline":1,' + backend.raw.hget(key, field)[1:])
    backend.raw.zadd(fence._store.layout.partition_of(run.task_id).key("due"), {f"{field}::{run.task_id}": 1})
    fence.sweep()


@pytest.mark.parametrize("brake", ["cancel", "deadline"])
def test_a_landed_submit_outlives_its_senders_run(client, one_backend, brake):
    def sender(step):
        for number in range(3):
            step.submit("shipper", number, task_id="warehouse")
        step.send("nobody")
        first.stop()

    shipped = []
    app = app_of(sender=sender, shipper=lambda step: shipped.append(step.input))
    with Worker(app, client) as first:
        run = client.submit("sender")
        eventually(lambda: run.status().landed)
    run.cancel() if brake == "cancel" else pass_deadline(one_backend, client, run)
    assert {step.role for step in client.steps(run.task_id)} == {"@outbox"}
    with Worker(app, client):
        eventually(lambda: len(shipped) == 3 and not client.steps(run.task_id))
    assert (shipped, run.status().state) == ([0, 1, 2], "cancelled" if brake == "cancel" else "failed")


@pytest.mark.parametrize("brake", ["cancel", "deadline"])
def test_a_submit_from_a_branch_fires_no_join_once_its_run_has_stopped(client, one_backend, brake):
    def branch(step):
        step.submit("shipper", task_id="warehouse")
        first.stop()

    app = app_of(start=lambda step: step.fan_out("branch", [1], join="start"), branch=branch)
    with Worker(app, client) as first:
        run = client.submit("start")
        eventually(lambda: run.status().landed == 2)
    run.cancel() if brake == "cancel" else pass_deadline(one_backend, client, run)
    with Worker(app, client):
        eventually(lambda: run.status().landed == 3)
    assert client.steps(run.task_id) == [] and len(list(client.runs("warehouse"))) == 1
    client.expire(run.task_id, 0), client.sweep()
    assert list(client.tasks()) == ["warehouse"]


def test_a_spent_budget_does_not_reach_a_landed_submit(client):
    def sender(step):
        for number in range(30):
            step.submit("shipper", number, task_id="warehouse")
        step.send("spender")

    with Worker(app_of(sender=sender, spender=lambda step: step.fan_out("spender", range(100))), client):
        run = client.submit("sender", budget=40)
        eventually(lambda: len(list(client.runs("warehouse"))) == 30 and run.status().state == "failed")
    assert "budget" in run.status().reason


def test_a_target_that_has_gone_is_not_started_again(client, one_backend):
    def proof_lapses_in():
        (proof,) = one_backend.raw.keys(f"{client.prefix}:*:delivery:*")
        lapses, _, _ = proof.rpartition(b"delivery:")
        assert one_backend.raw.ttl(proof) == -1  # or it could be evicted
        (at,) = (at for name, at in one_backend.raw.zscan_iter(lapses + b"lapses") if b"delivery:" in name)
        return at / 1000 - time.time()

    class DiesAfterDelivering(Hook):
        def handler_returned(self, claim, staged):
            if claim.rules.name == "@outbox" and not kept_for:
                kept_for.append(proof_lapses_in())
                assert client.delete("warehouse")
                raise claim.interrupt(Crashed())

    app, kept_for = app_of(sender=lambda step: step.submit("shipper", task_id="warehouse")), []
    with Worker(with_hook(app, DiesAfterDelivering()), client, lease=0.5):
        assert client.submit("sender").wait(30).state == "done"
    assert "warehouse" not in client.tasks() and 0 < proof_lapses_in() <= 301 < kept_for[0]


@pytest.mark.parametrize("approved", [False, True])
@pytest.mark.parametrize("way", ["cancel", "deadline", "delete", "land", "dead", "canceller dies"])
def test_every_way_out_withdraws_all_of_a_steps_requests(client, one_backend, way, approved):
    async def asks(step):
        await asyncio.gather(*(step.effect(refund, {"amount": 80}, key=f"order {number}") for number in range(3)))

    def gives_up(step):
        raise NoRetry("new code")

    run_to_end(app_of(a=asks), run := client.submit("a", task_id="t"))
    assert [effect.state for effect in client.effects("t")] == ["pending"] * 3
    for effect in list(client.effects()) if approved else ():
        client.approve(effect.id)
    if way in ("land", "dead"):
        run.retry()
        run_to_end(app_of(a=gives_up if way == "dead" else lambda step: None), run)
    elif way == "canceller dies":
        args = {"run": run.run_id, "cancel": True, "cursor": "0", "roles": ["a"]}
        timers = client._engine.blocking.run(STOP(client._store, "t", args))["wake"]
        one_backend.raw.zadd(client._store.layout.partition_of("t").key("due"), dict.fromkeys(timers, 1), xx=True)
        client.sweep()
    else:
        {"cancel": run.cancel, "delete": lambda: client.delete("t")}.get(
            way, lambda: pass_deadline(one_backend, client, run)
        )()
    assert list(client.effects()) == []
    with pytest.raises(ApprovalRequired):
        client.effect(refund, {"amount": 80}, key="order 1")


def test_a_kept_task_stays_kept_when_it_is_written_again(client):
    with MemFence.from_url(client.url, prefix=client.prefix, retention=0.001) as brief:
        client.update("held", "notes", lambda old: 1, agent_id="a")
        client.expire("held", None)
        for task_id in "held", "other":
            brief.update(task_id, "notes", lambda old: 2, agent_id="a")
        eventually(lambda: client.sweep() or list(client.tasks()) == ["held"])
        client.expire("held", 0)
        eventually(lambda: client.sweep() or not list(client.tasks()))


def test_a_task_does_not_expire_with_an_effect_that_nobody_has_settled(client):
    def handler(step):
        for number in range(700):  # more than a page
            step.effect(tool(dict, timeout=None), {"number": number})
        step.effect(tool(lambda: 1 / 0, name="charge"))

    run_to_end(app_of(a=handler), run := client.submit("a", task_id="t"), timeout=100)
    run.cancel(), client.expire("t", 0), client.sweep()
    (doubt,) = client.effects()
    client.resolve(doubt.id, applied=True), client.expire("t", 0), client.sweep()
    assert list(client.tasks()) == []


def test_retention_keeps_a_cancelled_runs_tool_while_it_runs_and_once_it_is_in_doubt(client):
    app, started, fail = App(), threading.Event(), threading.Event()
    charge = tool(lambda: started.set() or fail.wait(30) / 0, name="charge")

    @app.role("a")
    async def handler(step):
        await step.effect(charge)

    def states_after_expiry():
        client.expire("t", 0), client.sweep()
        return [effect.state for effect in client.effects("t")]

    with Worker(app, client):
        run = client.submit("a", task_id="t")
        assert started.wait(30) and run.cancel()
        assert states_after_expiry() == ["running"]
        fail.set()
        eventually(lambda: states_after_expiry() == ["unknown"])


def test_a_brief_retention_does_not_spin_on_an_effect_that_nobody_has_settled(client, one_backend):
    app = app_of(a=lambda step: step.effect(tool(lambda: 1 / 0, name="charge")))
    with MemFence.from_url(client.url, prefix=client.prefix, retention=0.001) as brief:
        run_to_end(app, run := brief.submit("a", task_id="t"))
        run.cancel()
        cancelled = datetime.fromisoformat(run.status().changed).timestamp()
        due = brief._store.layout.partition_of("t").key("due")
    eventually(lambda: client.sweep() or one_backend.raw.zscore(due, "task:::t") / 1000 > cancelled + 4, 3)
    assert [effect.state for effect in client.effects()] == ["unknown"]


def test_a_runs_reason_follows_its_present_blockers(client):
    answers = []
    mail = tool(lambda: 1 / 0, name="mail", reconcile=lambda key, arguments: answers[0] if answers else None, settle=0)
    app = app_of(
        start=lambda step: [step.fan_out("pay", [1, 2]), step.send("mail")],
        pay=lambda step: step.effect(refund, {"amount": step.input}),
        mail=lambda step: step.effect(mail),
    )
    with Worker(app, client):
        run = client.submit("start")
        for left in 3, 2:
            eventually(lambda left=left: run.status().blocked == left)
            with pytest.raises(RunFailed, match="needs approval") as blocked:
                run.result(60)
            (named,) = [each for each in client.effects() if each.id in str(blocked.value)]
            assert client.approve(named.id).state != "pending"
            eventually(lambda left=left: run.status().landed == 5 - left)
        assert "whether mail happened" in eventually(lambda: run.status().reason)
        answers.append("sent")
        assert run.result(60) == "sent"


def test_a_failed_runs_reason_is_a_dead_letter_that_is_still_there(client):
    def part(step):
        if step.input not in mended:
            raise NoRetry(f"part {step.input}")

    mended, app = set(), app_of(start=lambda step: step.fan_out("part", ["a", "b"]), part=part)
    named = run_to_end(app, run := client.submit("start")).reason[-1]
    mended.add(named)
    run.retry(next(step.step_id for step in client.steps(run.task_id) if step.input == named))
    assert run_to_end(app, run).reason[-1] == {"a": "b", "b": "a"}[named]


def test_a_ruling_is_not_for_a_later_task_of_the_same_name(client):
    app, pay = App(), tool(lambda amount: amount, name="pay")
    app.role("payer")(lambda step: step.effect(pay, {"amount": step.input}, key="order"))
    with Worker(app, client):
        assert client.submit("payer", 1).result(10) == 1
        run = client.submit("payer", 2, task_id="t")
        assert run.wait(10).state == "blocked"
        client.resolve(next(iter(client.effects())).id, applied=True, by="ann")
        eventually(lambda: run.status().state == "done")
        client.delete("t", erase_effects=False)
        assert client.submit("payer", 3, task_id="t").wait(10).state == "blocked"
