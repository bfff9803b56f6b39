"""A run's history, and the steps that were cut short."""

import asyncio
import threading

import pytest
import redis
from harness import eventually, unwrapped

from memfence_redis import App, CallFailed, Denied, Limits, MemFence, NoRetry, Worker, tool
from memfence_redis._embedded.server import Server


def fields(backend, fence, task_id):
    return sorted(field.decode() for field in backend.raw.hkeys(backend.key(fence, "data", task_id)))


def told(call):
    return call.kind, call.name, call.state, call.arguments, call.result


def test_a_finished_run_shows_all_that_it_was_given_and_did(fence):
    app, ticket = App(), tool(lambda title: f"T-{title}", name="ticket")

    @app.role("reads", backoff=0)
    def reads(step):
        if step.attempt == 1:
            raise ConnectionError("no model")
        step.memo("reply", lambda: {"title": step.memo("inner", lambda: "é")})
        with pytest.raises(ZeroDivisionError):
            step.memo("bad", lambda: 1 / 0)
        step.effect(ticket, {"title": "a"}, id="first")
        step.effect(ticket, {"title": "b"}, key="b")
        with pytest.raises(Denied):
            step.effect(tool(lambda to: None, name="mail", policy="never"), {"to": "ada"})
        step.wait("ok", question="Go on?")
        step.sleep("nap", 0.01)
        step.send("ends", step.call("double", 4))
        return "read"

    app.role("double")(lambda step: 2 * step.input)
    app.role("ends")(lambda step: f"got {step.input}")
    fence.signal("t", "ok", "yes")
    with Worker(app, unwrapped(fence)):
        run = fence.submit("reads", {"doc": 1}, task_id="t")
        assert run.result(30) == "got 8"

    first, child, last = steps = list(run.history())
    assert [(step.role, step.state, step.input, step.result, step.branch, step.parent) for step in steps] == [
        ("reads", "landed", {"doc": 1}, "read", None, None),
        ("double", "landed", 4, 8, 0, first.step_id),
        ("ends", "landed", 8, "got 8", None, first.step_id),
    ]
    assert list(map(told, first.calls)) == [
        ("memo", "reply", "done", None, {"title": "é"}),
        ("memo", "inner", "done", None, "é"),
        ("memo", "bad", "failed", None, None),
        ("effect", "ticket", "done", {"title": "a"}, "T-a"),
        ("effect", "ticket", "done", {"title": "b"}, "T-b"),
        ("effect", "mail", "denied", {"to": "ada"}, None),
        ("signal", "ok", "done", "Go on?", "yes"),
        ("sleep", "nap", "done", None, None),
        ("child", "double", "done", 4, 8),
    ]
    assert (first.calls[1].inside, first.calls[3].id, first.calls[-1].child) == (1, "first", child.step_id)
    assert first.calls[2].error == "ZeroDivisionError: division by zero"
    assert first.errors == ("ConnectionError: no model",) and "raise ConnectionError" in first.traceback
    assert all(first.started <= call.started <= call.ended for call in first.calls) and first.ended <= last.ended


def test_a_failure_that_nothing_follows_is_in_the_history(client):
    app = App()

    @app.role("a")
    async def a(step):
        await asyncio.gather(*(step.memo(f"m{n}", lambda: 1 / 0) for n in range(step.input)), return_exceptions=True)

    with Worker(app, client):
        runs = [client.submit("a", count) for count in (1, 300)]
        assert [run.wait(30).state for run in runs] == ["done", "done"]
    assert [[call.state for call in next(run.history()).calls] for run in runs] == [["failed"], ["failed"] * 300]


def test_a_failed_branch_keeps_its_input_and_its_index(fence):
    app = App()
    app.role("split")(lambda step: step.fan_out("first", ["a", "b", "c"], join="join", on_failure="partial"))
    app.role("first")(lambda step: step.send("second", step.input * 2) or "first")
    app.role("second", attempts=1)(lambda step: 1 / 0 if step.input == "bb" else step.input)
    app.role("join")(lambda step: [branch.result for branch in step.branches])
    with Worker(app, unwrapped(fence)):
        run = fence.submit("split")
        assert run.result(30) == ["aa", "first", "cc"]
    assert sorted((s.branch, s.role, s.input, s.state, s.result) for s in run.history() if s.branch == 1) == [
        (1, "first", "b", "landed", "first"),
        (1, "second", "bb", "dead", None),
    ]
    assert [step.result for step in run.history() if step.branch == 2] == ["first", "cc"]
    assert [step.branch_input for step in fence.steps(run.task_id)] == ["b"]


def test_an_unfinished_step_and_a_cancelled_one_show_their_calls(fence):
    app = App()
    pay = tool(lambda cents: None, name="pay", policy="ask")
    app.role("a")(lambda step: [step.memo("m", lambda: 1), step.effect(pay, {"cents": 5})])
    with Worker(app, unwrapped(fence)):
        run = fence.submit("a", "in")
        assert run.wait(30).state == "blocked"
    [step] = run.history()
    assert (step.state, step.ended, "needs approval" in step.error) == ("blocked", None, True)
    assert told(step.calls[1]) == ("effect", "pay", "open", {"cents": 5}, None)
    run.cancel()
    [step] = run.history()
    assert (step.state, step.input, step.calls[0].result, step.calls[1].state) == ("cancelled", "in", 1, "failed")


@pytest.mark.parametrize("kept", [0, 0.05])
def test_when_its_time_is_up_only_what_a_run_without_history_leaves_is_left(connect, backend, kept):
    fence, app = connect(limits=Limits(history_kept=kept)), App()
    echo = tool(lambda text: len(text), name="echo")

    @app.role("a", backoff=0)
    def a(step):
        [step.memo(f"m{number}", list) for number in range(300)]
        step.effect(echo, {"text": "mine"}), step.effect(echo, {"text": "shared"}, key="k"), 1 / (step.attempt - 1)
        step.wait("go", question="?"), step.call("b")
        step.fan_out("b", [1, 2], join="b")
        return 1

    app.role("b")(lambda step: 2)
    fence.signal("t", "go")
    with Worker(app, unwrapped(fence)):
        run = fence.submit("a", task_id="t")
        eventually(lambda: run.status().state == "done" and not list(run.history()))
    assert {field.partition(":")[0] for field in fields(backend, fence, "t")} == {"result", "event"}
    [key] = backend.raw.scan_iter(f"{fence.prefix}:*:effect:*")
    eventually(lambda: not any(field.startswith(b"arguments:") for field in backend.raw.hkeys(key)))


def test_the_shorter_time_that_anyone_names_holds(client, one_backend):
    app = App()
    app.role("a")(lambda step: 1)
    with MemFence.from_url(client.url, prefix=client.prefix, limits=Limits(history_kept=0)) as forgetful:
        for submitter, worker in (client, forgetful), (forgetful, client):
            with Worker(app, worker):
                run = submitter.submit("a", "private")
                run.result(30)
            assert fields(one_backend, client, run.task_id) == [f"result:{run.run_id}"]


def test_an_erasure_reaches_what_the_history_shows_of_a_business_effect(fence, backend):
    app, greet = App(), tool(lambda name: f"Hello {name}", name="greet")
    app.role("a")(lambda step: step.effect(greet, {"name": "Lovelace"}, key="k", keep=600) and None)
    with Worker(app, unwrapped(fence)):
        run = fence.submit("a", task_id="t")
        run.result(30)
    assert fence.erase_effect(greet, "k")
    [call] = next(run.history()).calls
    assert (call.arguments, call.result, "erased" in call.error) == (None, None, True)
    assert b"Lovelace" not in b"".join(backend.raw.hvals(backend.key(fence, "data", "t")))


def test_history_gives_way_to_work_on_a_full_server(any_binary):
    app = App()
    app.role("a")(lambda step: len(step.input))
    with Server(any_binary) as server, MemFence.from_url(server.url) as fence, Worker(app, fence):
        fence.submit("a", "").result(30)
        with redis.Redis.from_url(server.url) as raw:
            raw.config_set("maxmemory", raw.info()["used_memory"] + 3_000_000)
        runs = []
        for _ in range(100):
            runs.append(fence.submit("a", "x" * 100_000))
            assert runs[-1].result(30) == 100_000
        assert not list(runs[0].history())
        # Room may have been made in the last round, which leaves none. But later runs have theirs.
        eventually(lambda: (run := fence.submit("a", "x")).result(30) and list(run.history()))


class Chat:
    """Each turn pays, and then does as its input says."""

    def __init__(self):
        self.app, self.paying, self.go_on, self.told = App(), threading.Event(), threading.Event(), {}

        @tool(returns="untrusted", untrusted="allow")
        def pay(what):
            if what == "slow":
                self.paying.set()
                assert self.go_on.wait(30)
            return f"paid {what}"

        @self.app.role("chat")
        def chat(step):
            earlier = step.interrupted()
            self.told[step.input] = [(past.input, [call.result for call in past.calls]) for past in earlier]
            was_untrusted = step.untrusted
            step.effect(pay, {"what": step.input})
            if step.input == "fails" and not self.go_on.is_set():
                raise NoRetry("no model")
            if step.input == "asks":
                step.wait("answer")
            return [was_untrusted, step._running.was_told]


@pytest.mark.parametrize("kept", [0, 86400])
def test_a_step_is_told_of_those_that_were_cut_short(connect, kept):
    fence, chat = connect(limits=Limits(history_kept=kept)), Chat()
    fence.submit("chat", "never began", task_id="t")
    fence.submit("chat", "slow", task_id="t", if_busy="cancel")
    with Worker(chat.app, unwrapped(fence)):
        assert chat.paying.wait(30)
        asks = fence.submit("chat", "asks", task_id="t", if_busy="cancel")
        chat.go_on.set()
        eventually(lambda: [step.state for step in fence.steps("t")] == ["parked"])
        asks.cancel(), fence.sweep()
        assert fence.submit("chat", "hello", task_id="t").result(30) == [True, False]
        assert fence.submit("chat", "again", task_id="t").result(30) == [False, False]
        if not kept:
            eventually(lambda: not list(asks.history()))
    assert chat.told["hello"] == [("never began", []), ("slow", ["paid slow"]), ("asks", ["paid asks", None])]
    assert chat.told["again"] == []


def test_a_dead_letter_is_told_of_once_and_knows_it(fence):
    chat = Chat()
    with Worker(chat.app, unwrapped(fence)):
        failed = fence.submit("chat", "fails", task_id="t")
        assert failed.wait(30).state == "failed"
        fence.submit("chat", "hello", task_id="t").result(30)
        fence.submit("chat", "again", task_id="t").result(30)
        chat.go_on.set()
        assert failed.retry() and failed.result(30)[1] is True
    assert chat.told == {"fails": [], "hello": [("fails", ["paid fails"])], "again": []}


def test_a_dead_parent_keeps_its_child_s_result_when_the_history_goes(connect):
    fence, app, broken = connect(limits=Limits(history_kept=0.01)), App(), [True]
    app.role("split")(lambda step: step.fan_out("parent", [1], on_failure="partial"))
    app.role("child")(lambda step: "from the child")

    @app.role("parent")
    def parent(step):
        result = step.call("child")
        if broken[0]:
            raise CallFailed("not yet")
        broken.append(result)

    with Worker(app, unwrapped(fence)):
        run = fence.submit("split")
        eventually(lambda: [step.state for step in run.history()] == ["dead"])
        broken[0] = False
        assert run.retry() and eventually(lambda: broken[1:]) == ["from the child"]
