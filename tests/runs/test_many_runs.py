"""Finding runs, acting on many, and pausing a role."""

import threading

import pytest
import redis
from harness import eventually, unwrapped

from memfence_redis import App, InvalidInput, MemFence, NoRetry, StaleDecision, Worker, tool
from memfence_redis._embedded.server import Server
from memfence_redis._runs import hooks
from memfence_redis._store import indexes, reads


def ids(statuses):
    return sorted(status.task_id for status in statuses)


def test_tags_and_the_group_pass_to_all_that_follows(fence):
    app, seen, logged = App(), [], []

    class Listener(hooks.Hook):
        def hear(self, event, fields):
            logged.extend([(fields["group"], fields["tags"])] if event == "step" else [])

    app.role("looks")(lambda step: seen.append((step.group, step.priority, step.tags)))

    @app.role("starts")
    def starts(step):
        step.call("looks"), step.fan_out("looks", [1], join="looks"), step.submit("looks", task_id="other")

    tags = {"invoice": "INV:77=é", "batch": "1"}
    with hooks.install(Listener()), Worker(app, unwrapped(fence)):
        run = fence.submit("starts", task_id="t", group="acme", priority="high", tags=tags)
        run.result(30), eventually(lambda: len(seen) == 4)
    assert seen == [("acme", "high", tags)] * 4 and logged == [("acme", tags)] * len(logged) != []
    assert ids(fence.runs(tags={"invoice": "INV:77=é"})) == ["other", "t"] and run.status().tags == tags
    assert run.fork(1).status().tags == tags


def test_runs_are_found_by_any_mix_of_labels(fence):
    for number in range(12):
        role, group = "ab"[number % 2], [None, "g", "g:1"][number % 3]
        fence.submit(role, task_id=f"t{number:02}", group=group, tags={"n": str(number), "low": str(number < 4)})
    next(fence.run(each.task_id, each.run_id) for each in fence.runs("t01")).cancel(), fence.delete("t03")
    assert ids(fence.runs(tags={"n": "1"})) == ["t01"] == ids(fence.runs(group="g", state="cancelled"))
    assert ids(fence.runs(group="g")) == ["t01", "t04", "t07", "t10"]
    assert ids(fence.runs(role="b", tags={"low": "True"})) == ["t01"] == ids(fence.runs("t01", role="b"))
    assert ids(fence.runs(role="a", group="g:1", tags={"low": "False", "n": "8"})) == ["t08"]
    assert ids(fence.runs(tags={"n": "3"})) == [] == ids(fence.runs("t01", role="a"))


@pytest.mark.parametrize("runs", [350, pytest.param(100_000, marks=[pytest.mark.wide, pytest.mark.timeout(600)])])
def test_a_search_costs_what_it_finds(any_binary, runs):
    with Server(any_binary) as server, MemFence.from_url(server.url) as fence, redis.Redis.from_url(server.url) as raw:
        for number in range(runs):
            fence.submit("a", tags={"n": str(number), "early": str(number < 250)})
        raw.config_resetstat()
        assert len(list(fence.runs(role="a", state="running", tags={"n": "7"}))) == 1
        assert raw.info("stats")["total_commands_processed"] < 150
        found = list(fence.runs(tags={"early": "True"}))
        assert len({run.task_id for run in found}) == 250 and found == sorted(
            found, key=lambda r: r.created, reverse=True
        )


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (["a"], "Pass a dict"),
        ({"a": 1}, "The tag a"),
        ({"a b": "c"}, "not a valid name"),
        ({"a": "x" * 257}, "256"),
        ({str(number): "x" for number in range(17)}, "limit of 16"),
    ],
)
def test_bad_tags_are_refused(client, tags, message):
    with pytest.raises(InvalidInput, match=message):
        client.submit("a", tags=tags)
    assert list(client.tasks()) == []


class Outage:
    def __init__(self):
        self.app, self.is_over = App(), False
        self.app.role("plans")(lambda step: step.send("solves", step.input))
        self.app.role("calls")(lambda step: step.call("solves", step.input))
        self.app.role("asks")(lambda step: step.effect(tool(list, name="mail", policy="ask")))

        @self.app.role("solves", attempts=1)
        def solves(step):
            if step.input == "bad" or not self.is_over:
                raise NoRetry("bad input") if step.input == "bad" else ConnectionError("down")


def test_all_the_dead_letters_of_one_cause_are_retried_and_the_rest_cancelled(fence):
    outage = Outage()
    with Worker(outage.app, unwrapped(fence)):
        down = [fence.submit("plans", group=group) for group in "aab"] + [fence.submit("calls", group="a")]
        bad, asking = fence.submit("plans", "bad", tags={"k": "v"}), fence.submit("asks", group="a")
        assert [run.wait(30).state for run in (*down, bad, asking)] == ["failed"] * 5 + ["blocked"]
        assert fence.retry_all(role="solves", error="ConnectionError", group="b") == 1
        assert down[2].wait(30).state == "failed" and fence.retry_all(role="plans") == 0
        outage.is_over = True
        assert fence.retry_all(role="solves", error=ConnectionError) == 4
        assert {run.wait(30).state for run in down} == {"done"} and fence.retry_all(error="Connection") == 0
    queued = fence.submit("plans", tags={"k": "v"})
    assert fence.cancel_all(tags={"k": "v"}, error="bad input") == 1 and queued.status().state == "running"
    assert [fence.cancel_all(role="plans"), fence.cancel_all(group="a"), fence.cancel_all(group="a")] == [1, 1, 0]
    assert {run.status().state for run in (bad, asking, queued)} == {"cancelled"} and not list(fence.attention())
    for act in fence.retry_all, fence.cancel_all:
        for nothing in {}, {"tags": {}}:
            with pytest.raises(InvalidInput, match="No filter"):
                act(**nothing)


def test_runs_that_change_their_state_while_they_are_being_found_are_cancelled_too(client, monkeypatch):
    monkeypatch.setattr(indexes, "_PAGE", 3)
    runs, read_run, has_worked = [client.submit("asks") for _ in range(8)], reads.run, threading.Event()

    def after_a_worker(*args):
        if not has_worked.is_set():
            has_worked.set()
            with Worker(Outage().app, client):
                assert {run.wait(30).state for run in runs} == {"blocked"}
        return read_run(*args)

    monkeypatch.setattr(reads, "run", after_a_worker)
    assert client.cancel_all(role="asks") == 8


def test_a_pause_holds_for_every_way_in_which_a_step_begins(fence):
    app, filed, is_filing, may_end = App(), [], threading.Event(), threading.Event()

    @app.role("filer", backoff=0, group_concurrency=2)
    def filer(step):
        filed.append(step.input)
        if step.input == "running" and step.attempt == 1:
            is_filing.set(), may_end.wait(30)
            raise ConnectionError

    app.role("sends")(lambda step: step.send("filer", "sent"))
    app.role("calls")(lambda step: step.call("filer", "child"))
    app.role("submits")(lambda step: step.submit("filer", "submitted", task_id="other"))
    with Worker(app, unwrapped(fence)):
        runs = [fence.submit("filer", "running")]
        assert is_filing.wait(30) and fence.pause("filer") and not fence.pause(filer)
        may_end.set()
        runs += [fence.submit(role) for role in ("sends", "calls", "submits")]
        runs += [fence.submit("filer", "plain"), fence.submit("filer", "grouped", group="g")]
        runs += [fence.submit("filer", "delayed", delay=0.01)]
        eventually(lambda: [queue.queued for queue in fence.queues() if queue.paused] == [7])
    with Worker(app, unwrapped(fence)):
        assert fence.submit("submits").wait(30).state == "done" and filed == ["running"]
        assert (runs[1].status().state, runs[1].status().reason) == ("running", "the role filer is paused.")
        assert [step.reason for step in fence.steps(runs[1].task_id)] == ["the role filer is paused."]
        assert fence.resume("filer") and not fence.resume("filer")
        assert {run.wait(30).state for run in runs} == {"done"} and eventually(lambda: len(filed) == 9)


def test_a_step_that_was_taken_before_the_pause_does_not_begin(client, monkeypatch):
    from memfence_redis._worker.attempt import Attempt

    app, ran, begin, refused = App(), [], Attempt.begin, []
    app.role("a", concurrency=1)(lambda step: ran.append(1))

    async def pause_first(self, **options):
        refused or client.pause("a")
        refused.append(reply := await begin(self, **options))
        return reply

    monkeypatch.setattr(Attempt, "begin", pause_first)
    with Worker(app, client):
        run = client.submit("a")
        assert eventually(lambda: refused)[0]["outcome"] == "gone" and not ran
        assert client.resume("a") and run.wait(30).state == "done"


def test_an_action_falls_only_on_what_was_seen(fence):
    outage = Outage()
    with Worker(outage.app, unwrapped(fence)):
        run = fence.submit("solves", task_id="t")
        seen, task_seen = run.wait(30).version, fence.task_version("t")
        assert run.retry(expect=seen) == 1 and run.wait(30).state == "failed"
    for act in run.cancel, run.retry:
        with pytest.raises(StaleDecision, match="has changed since"):
            act(expect=seen)
    assert run.cancel(expect=run.status().version)
    for change in list, lambda: fence.append("t", "n", [1], agent_id="x"), lambda: fence.submit("a", task_id="t"):
        change()
        with pytest.raises(StaleDecision, match="not deleted"):
            fence.delete("t", expect=task_seen)
        task_seen = fence.task_version("t")
    assert fence.delete("t", expect=task_seen)
