"""Running a run again from one of its steps."""

import asyncio
import itertools

import pytest
from harness import eventually, stored_keys, unwrapped

from memfence_redis import App, InvalidInput, Limits, Worker, tool


@pytest.fixture(params=["plain", "encrypted"])
def either(request, connect):
    return connect(**({"secret": "s", "encrypt": True} if request.param == "encrypted" else {}))


class Pipeline:
    """Extracts a title, files a ticket under it, and reports."""

    def __init__(self):
        self.app, self.filed, self.titles, self.seen = App(), [], ["Broken"], []

        @tool
        def file_ticket(title):
            self.filed.append(title)
            return f"T-{len(self.filed)}"

        @self.app.role("extract", writes="notes")
        def extract(step):
            step.write({"doc": step.input})
            step.send("file", step.input)

        @self.app.role("file", writes="tickets")
        def file(step):
            self.seen.append((step.read("notes").payload, step.read("outside").payload, step.head.mem_rev))
            first = step.memo("first", lambda: len(self.seen))
            title = step.memo("title", lambda: self.titles[-1])
            step.write(ticket := step.effect(file_ticket, {"title": title}))
            step.send("report", [step.input, first, ticket])

        self.app.role("report")(lambda step: step.input)


def step_of(run, role):
    return next(step.step_id for step in run.history() if step.role == role)


def test_a_fork_has_the_memory_of_then_and_repeats_no_effect(either, backend):
    fence, work = either, Pipeline()
    fence.commit(fence.head("t", "outside"), "before", agent_id="x", key="once")
    with Worker(work.app, unwrapped(fence)):
        run = fence.submit("extract", "doc", task_id="t", group="acme")
        assert run.result(30) == ["doc", 1, "T-1"]
        for number in range(20):
            fence.update("t", "outside", lambda old: "after", agent_id="x", key=str(number))
        before = backend.raw.hgetall(backend.key(fence, "data", "t"))
        again = run.fork(step_of(run, "file"))
        assert again.result(30) == ["doc", 2, "T-1"]
    assert work.filed == ["Broken"] and work.seen == [({"doc": "doc"}, "before", 0)] * 2
    assert fence.verify(again.task_id).ok and backend.raw.hgetall(backend.key(fence, "data", "t")) == before
    assert [bool(entry) for entry in fence.find(again.task_id, "outside", ["once", "0"])] == [True, False]
    assert (again.status().group, again.status().forked_from) == ("acme", ("t", run.run_id, step_of(run, "file")))
    assert next(again.history()).calls[-1].arguments == {"title": "Broken"}


def test_any_other_effect_asks_unless_it_is_allowed(fence):
    work = Pipeline()
    with Worker(work.app, unwrapped(fence)):
        run = fence.submit("extract", "doc")
        run.result(30)
        work.titles.append("Mended")
        asking = run.fork(step_of(run, "extract"), input="other")
        assert "is a fork" in asking.wait(30).reason and work.filed == ["Broken"]
        fence.approve(next(fence.effects()).id)
        eventually(lambda: asking.status().state == "done")
        assert asking.result() == ["other", 2, "T-2"]
        work.titles.append("Third")
        assert run.fork(step_of(run, "file"), new_effects="allow", redo="title").result(30) == ["doc", 1, "T-3"]
        work.titles.append("Broken")  # which only the first run has filed
        assert asking.fork(step_of(asking, "file"), new_effects="allow").result(30)[2] == "T-1"
    assert work.filed == ["Broken", "Mended", "Third"]


def test_a_doubt_stays_a_doubt_under_the_key_that_the_provider_knows(either):
    fence, app, keys = either, App(), []
    pay = tool(lambda effect_key: keys.append(effect_key) or 1 / 0, name="pay")
    app.role("a")(lambda step: step.effect(pay))
    with Worker(app, unwrapped(fence)):
        run = fence.submit("a")
        assert run.wait(30).state == "blocked"
        again = run.fork(step_of(run, "a"), new_effects="allow")
        assert "Nobody knows" in again.wait(30).reason and "ZeroDivisionError" in again.status().reason
        [doubt] = fence.effects(again.task_id)
        assert [doubt.effect_key] == keys
        fence.resolve(doubt.id, applied=True, result="paid")
        eventually(lambda: again.status().state == "done")
    assert (again.result(), len(keys), run.status().state) == ("paid", 1, "blocked")


def test_business_keys_keep_their_rules(client):
    app, sent = App(), []
    mail = tool(lambda to: sent.append(to) or to, name="mail")
    app.role("a")(lambda step: step.effect(mail, {"to": step.input[1]}, key=step.input[0]))
    with Worker(app, client):
        run = client.submit("a", ["k", "ada"])
        assert run.result(30) == run.fork(1).result(30) == "ada"
        assert "other arguments" in run.fork(1, input=["k", "bob"]).wait(30).reason
        assert "needs approval" in run.fork(1, input=["new", "ada"]).wait(30).reason
    assert sent == ["ada"]


def test_branches_and_children_get_their_own_results_and_signals(either):
    fence, app, numbers = either, App(), itertools.count()
    draw = tool(lambda: next(numbers), name="draw")
    app.role("start")(lambda step: step.send("split", step.wait("n")))
    app.role("split")(lambda step: step.fan_out("branch", list("abc"), join="join"))
    app.role("child")(lambda step: [step.effect(draw), step.effect(draw)])

    @app.role("branch")
    async def branch(step):
        await asyncio.sleep(0.02 * "abc".index(step.input) * (step.task_id != "t"))
        return [await step.wait("n", question=step.input), await step.call("child", step.input)]

    app.role("join")(lambda step: [branch.result for branch in step.branches])
    for value in "first", "x", "y", "z":
        fence.signal("t", "n", value)
    with Worker(app, unwrapped(fence)):
        run = fence.submit("start", task_id="t")
        assert run.result(30) == run.fork(step_of(run, "split")).result(30)
        with pytest.raises(InvalidInput, match=f"Fork step {step_of(run, 'split')},"):
            run.fork(step_of(run, "child"))
    assert next(numbers) == 6


def test_a_step_with_another_input_is_not_given_what_an_earlier_step_was(client):
    app, numbers, version = App(), itertools.count(), ["old"]
    draw = tool(lambda: next(numbers), name="draw")
    app.role("a")(lambda step: step.send("b", [version[-1], step.effect(draw)]))
    app.role("b")(lambda step: [*step.input, step.effect(draw)])
    with Worker(app, client):
        run = client.submit("a")
        assert run.result(30) == ["old", 0, 1]
        version.append("new")
        assert run.fork(1).result(30) == ["new", 0, 1]


def test_a_join_is_given_its_branches_again(either):
    fence, app = either, App()
    app.role("split")(lambda step: step.fan_out("branch", [1, 0, 2], join="join", on_failure="partial"))
    app.role("branch", writes="part", attempts=1)(lambda step: step.write(2 // step.input) or step.input)

    @app.role("join", writes="whole")
    def join(step):
        step.bridge([branch.entry for branch in step.branches if branch.entry], "joined")
        step.send("last", [[b.input, b.entry and b.entry.payload, b.result, b.error] for b in step.branches])

    app.role("last")(lambda step: step.input)
    with Worker(app, unwrapped(fence)):
        run = fence.submit("split")
        assert run.result(30)[1][3].startswith("ZeroDivisionError")
        again = run.fork(step_of(run, "join"))
        assert again.result(30) == run.result() == again.fork(step_of(again, "join")).result(30)
        assert [row[:3] for row in again.result()] == [[1, 2, 1], [0, None, None], [2, 1, 2]]
        last = run.fork(step_of(run, "last"))
    assert fence.verify(last.task_id).ok and len(fence.head(last.task_id, "whole").parents) == 2


def test_a_submit_asks_and_goes_with_a_cancel(client):
    app = App()
    app.role("a")(lambda step: step.submit("nobody", "hello", task_id="other"))
    with Worker(app, client):
        run = client.submit("a")
        run.result(30)
        cancelled, denied, approved = forks = [run.fork(1) for _ in range(3)]
        assert {fork.wait(30).state for fork in forks} == {"blocked"} and cancelled.cancel()
        [request] = client.effects(approved.task_id)
        assert request.arguments == {"role": "nobody", "input": "hello", "task_id": "other", "delay": None}
        client.approve(request.id), client.deny(next(client.effects(denied.task_id)).id)
        eventually(lambda: denied.status().state == approved.status().state == "done")
        assert len(list(client.runs("other"))) == 2 and not list(client.effects())
        run.fork(1, new_effects="allow").result(30)
    assert len(list(client.runs("other"))) == 3


def test_untrusted_content_stays_untrusted(client):
    app = App()
    app.role("a")(lambda step: [step.untrusted, step.memo("m", step.distrust), step.memo("n", list)][0])
    with Worker(app, client):
        given, fetched = client.submit("a", trust="untrusted"), client.submit("a")
        assert [given.result(30), fetched.result(30)] == [True, False]
        forks = given.fork(1), fetched.fork(1), fetched.fork(1, redo="n")
        assert [fork.result(30) for fork in forks] == [True, False, True]


def test_forking_again_under_one_id_gives_the_first_fork(client):
    run = client.submit("a", 1, task_id="t")
    assert run.fork(1, task_id="again").run_id == run.fork(1, task_id="again").run_id
    for other in {"task_id": "again", "input": None}, {"task_id": "t"}:
        with pytest.raises(InvalidInput, match="already a task"):
            run.fork(1, **other)
    assert sorted(client.tasks()) == ["again", "t"] and len(list(client.runs())) == 2


def test_what_cannot_be_forked_is_refused_and_leaves_nothing(connect, backend):
    fence, app = connect(), App()
    app.role("a", writes="n")(lambda step: step.write(step.memo("m", lambda: 1)))
    with Worker(app, unwrapped(fence)):
        first, second = [fence.submit("a", task_id="t") for _ in range(2)]
        forgotten = connect(limits=Limits(history_kept=0)).submit("a")
        second.result(30), forgotten.result(30)
    for _ in range(30):
        fence.update("t", "n", lambda old: old + 1, agent_id="a")
    fence.prune("t", "n", keep=1)
    for message, fork in {
        "has no step 9": lambda: first.fork(9),
        r"no memo 'x'.*\['m'\]": lambda: first.fork(1, redo="x"),
        "new_effects": lambda: first.fork(1, new_effects="yes"),
        "has been pruned": lambda: second.fork(2),
        "has gone": lambda: forgotten.fork(1),
    }.items():
        with pytest.raises(InvalidInput, match=message):
            fork()
    assert len(list(fence.tasks())) == 2 and not [key for key in stored_keys(backend, fence.prefix) if "draft" in key]
    assert fence.head(first.fork(1).task_id, "n").mem_rev == 0  # it needs nothing that was pruned


def test_a_pruned_list_is_forked_from_what_is_left(client):
    app = App()
    app.role("a")(lambda step: step.items("n"))
    for number in range(3):
        client.update("t", "n", lambda old, number=number: [number], agent_id="x")
    for number in range(250):
        client.append("t", "n", [number], agent_id="x")
    client.prune("t", "n", keep=1)
    with Worker(app, client):
        run = client.submit("a", task_id="t")
        run.result(30), client.append("t", "n", ["later"], agent_id="x")
        again = run.fork(1)
        assert again.result(30) == [2, *range(250)] and client.verify(again.task_id).ok
