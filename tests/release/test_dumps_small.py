"""The small dumps that each release made of itself open whole, and their work goes on."""

import dumps
import pytest
from dump_app import PAYLOAD
from harness import eventually, lasting

from memfence_redis import App, NotOwner, StaleDecision, Worker, tool

IN_EVERY_DUMP = "fanned", "done", "dead", "blocked", "delayed", "queued"


@pytest.fixture(params=["fakeredis", "real"])
def opened(request, backends):
    return lambda number: dumps.opened(backends(request.param), dumps.read_small(number), dumps.PREFIX)


def build_app(calls):
    app = App()

    def mail(to):
        calls.append(f"mail {to}")
        return "sent"

    @app.role("fan")
    def fan(step):
        step.fan_out("branch", ["quick", "slow"], join="join")

    @app.role("branch", writes="work")
    def branch(step):
        draft = step.memo("draft", lambda: calls.append("model") or step.input)
        step.write([draft, step.effect(mail, {"to": step.input})])

    @app.role("join", writes="work")
    def join(step):
        step.bridge([branch.entry for branch in step.branches], "joined")
        return [branch.entry.payload for branch in step.branches]

    @app.role("echo")
    def echo(step):
        if step.input == "refund":
            return step.effect(tool(mail, name="refund", policy="ask"), {"to": "customer"})
        return step.input

    @app.role("asks", writes="chat")
    def asks(step):
        step.emit(step.memo("greeting", lambda: calls.append("model") or "hello"))
        order = step.wait("order", question={"text": "Which order?"})
        step.append([order])
        return step.items("chat")

    @app.role("sleeps")
    def sleeps(step):
        step.sleep("cool off", 600)
        return step.wait("early")

    @app.role("calls")
    def parent(step):
        return step.call("waits")

    app.role("waits")(lambda step: step.wait("late"))
    app.role("ticks")(lambda step: None)
    app.schedule("yearly", "ticks", cron="0 0 1 1 *")

    return app, mail


def runs_of(fence, *task_ids):
    return [fence.run(run.task_id, run.run_id) for task_id in task_ids for run in fence.runs(task_id=task_id)]


@pytest.mark.parametrize("number", [1, 2])
def test_memory_effects_and_steps_in_flight(opened, number):
    calls = []
    app, mail = build_app(calls)
    app.role("later")(lambda step: calls.append(f"later {step.input}"))

    with opened(number) as fence:
        assert [(e.mem_rev, e.payload) for e in fence.history("memory", "notes")] == [(n, PAYLOAD) for n in (2, 3)]
        assert fence.update("memory", "notes", lambda old: 1 / 0, agent_id="solver", key="message 1").mem_rev == 2
        with pytest.raises(NotOwner):
            fence.update("memory", "notes", lambda old: 0, agent_id="stranger")
        assert fence.effect(mail, {"to": "billing"}, key="invoice-42") == "sent"
        states = sorted(step.state for task_id in IN_EVERY_DUMP for step in fence.steps(task_id))
        assert states == ["blocked", "dead", "delayed", "joining", "queued", "running", "waiting", "waiting"]

        runs = runs_of(fence, *IN_EVERY_DUMP)
        (request,) = fence.effects("blocked")
        fence.approve(request.id)
        assert sum(run.retry() for run in runs) == 1
        with Worker(app, fence):
            eventually(lambda: all(run.status().state == "done" for run in runs))

        results = {str(run.result()) for run in runs}
        assert results == {"done", "dead", "sent", "held", "delayed", "None", "[['quick', 'sent'], ['slow', 'sent']]"}
        assert [call for call in calls if call != "mail customer"] == ["later 0", "later 1"] and len(calls) == 3
        assert all(fence.verify(task_id).ok for task_id in fence.tasks())


def test_parked_steps_events_lists_priorities_and_schedules(opened):
    calls = []
    app, _ = build_app(calls)
    app.role("fair")(lambda step: step.input)

    with opened(2) as fence:
        asks, sleeps, parent, low, high = runs_of(fence, "asks", "sleeps", "calls", "low", "high")
        assert sum(queue.parked for queue in fence.queues()) == 4
        assert [(run.status().priority, run.status().group) for run in (low, high)] == [
            ("low", "tenant"),
            ("high", "tenant"),
        ]
        assert fence.items("asks", "chat") == ["first", PAYLOAD]
        (gift,) = (effect for effect in fence.effects() if effect.tool == "gift")
        with pytest.raises(StaleDecision, match="grace approved it"):
            fence.deny(gift.id, expect="0")
        events = asks.events(timeout=30)
        greeting, question = next(events), next(events)
        assert (greeting.data, question.data["question"]) == ("hello", {"text": "Which order?"})
        assert not fence.signal("sleeps", "early", "again", key="once")
        assert fence.signal("asks", "order", "A7", reply_to=question.id) and fence.signal("calls", "late", "answer")

        with Worker(app, fence):
            results = [run.result(30) for run in (asks, sleeps, parent, low, high)]
            # It was declared ten years ago, so its latest instant is made up.
            eventually(lambda: any(task_id.startswith("yearly:") for task_id in fence.tasks()))

        assert results == [["first", PAYLOAD], "kept", "answer", "low", "high"]
        assert fence.items("asks", "chat") == ["first", PAYLOAD, "A7"]
        assert lasting([greeting, *events]) == ["hello"] and "model" not in calls
        assert all(fence.verify(task_id).ok for task_id in fence.tasks())
