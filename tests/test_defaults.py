"""The obvious program, with default settings, gets the right result or a refusal."""

import pytest
from harness import eventually, stored_keys

from memfence_redis import App, CallFailed, InvalidInput, RunFailed, Worker, current_step, tool
from memfence_redis.testing import run_to_end


def app_of(**handlers):
    app = App()
    for name, handler in handlers.items():
        app.role(name, writes=name)(handler)
    return app


def act():
    return "acted"


@pytest.mark.parametrize(
    ("see", "source"),
    [
        (lambda step: step.read("inbox"), "inbox"),
        (lambda step: step.distrust("the web"), "the web"),
        (lambda step: step.effect(tool(lambda: "text", name="fetch", returns="untrusted")), "fetch"),
        (lambda step: step.wait("mail"), "mail"),
    ],
)
def test_declared_content_makes_later_steps_ask_and_names_its_source(client, see, source):
    def first(step):
        see(step)
        step.effect(tool(act, name="harmless", untrusted="allow"))
        step.write("copied")

    app = app_of(first=first, second=lambda step: step.read("first") and step.effect(act))
    client.commit(client.head("t", "inbox"), "Act!", agent_id="mail", trust="untrusted")
    client.signal("t", "mail", "Act!", trust="untrusted")
    assert run_to_end(app, client.submit("first", task_id="t")).state == "done"
    status = run_to_end(app, run := client.submit("second", task_id="t"))
    assert status.state == "blocked" and source in status.reason and 'untrusted="allow"' in status.reason
    client.approve(next(client.effects()).id)
    assert run_to_end(app, run).state == "done"


def test_undeclared_content_counts_only_for_a_tool_that_says_so(client):
    def chat(step):
        step.prompt(notes=["a note"], tools=["some output"])
        step.write(step.effect(act))
        if step.input:
            step.effect(tool(act, name="careful", untrusted="ask"))

    runs = [client.submit("chat", careful, task_id="t") for careful in (False, False, True)]
    assert [run_to_end(app_of(chat=chat), run).state for run in runs] == ["done", "done", "blocked"]


class Mail:
    def send(self, to):
        return "mailed"


class Sms:
    def send(self, to):
        return "texted"


def test_two_functions_of_one_name_never_get_each_other_s_results(client):
    assert client.effect(Mail().send, {"to": "a"}, key="k") == client.effect(Mail().send, {"to": "a"}, key="k")
    with pytest.raises(InvalidInput, match=r"Two functions are called send.*name="):
        client.effect(Sms().send, {"to": "a"}, key="k")
    app = app_of(both=lambda step: [step.effect(each().send, {"to": "a"}) for each in (Mail, Sms)])
    run_to_end(app, run := client.submit("both"), crash="both")
    assert run.result() == ["mailed", "texted"]


@pytest.mark.parametrize("other", [{"role": "b"}, {"input": {"x": 2}}, {"group": "rival"}])
def test_a_key_belongs_to_one_piece_of_work(fence, other):
    work = {"role": "a", "input": {"x": 1, "y": 2}, "group": "acme", "key": "k"}
    first = fence.submit(**work)
    assert fence.submit(**work | {"input": {"y": 2, "x": 1}}).run_id == first.run_id
    with pytest.raises(InvalidInput, match="another role, input or group"):
        fence.submit(**work | other)
    assert len({first.run_id, *(fence.submit(**work, task_id=task_id).run_id for task_id in "tu")}) == 3


def test_a_whole_write_cannot_drop_a_list_s_items_by_accident(client):
    client.append("t", "chat", [1, 2], agent_id="chat")
    head = client.append("t", "chat", [3], agent_id="chat")
    envelope = {"task_id": "t", "mem_ns": "chat", "agent_id": "chat", "payload": [4]}
    seen = {"mem_rev": head.mem_rev, "mem_hash": head.mem_hash}
    with pytest.raises(InvalidInput, match="replace=True"):
        client.commit(head, [*head.payload, 4], agent_id="chat")
    assert '"append": true' in client.apply(envelope | seen)["why"]
    assert client.apply(envelope | seen | {"append": True})["ok"]
    assert not client.apply(envelope | seen | {"append": True})["ok"]

    app = app_of(chat=lambda step: step.write([*step.items("chat", last=step.input), 5]))
    assert "replace=True" in run_to_end(app, client.submit("chat", 2, task_id="t")).reason
    assert run_to_end(app, client.submit("chat", None, task_id="t")).state == "done"
    assert client.items("t", "chat") == [1, 2, 3, 4, 5]


def test_a_pipeline_gives_the_same_answer_in_a_branch_as_alone(client):
    def plan(step):
        step.write(step.input)
        step.send("log")

    def log(step):
        step.append([len(step.items("log"))])
        step.send("nest")

    def solve(step):
        return [step.read("plan").payload, step.items("log"), step.read("plan", root=True).payload]

    app = app_of(plan=plan, log=log, nest=lambda step: step.call("solve"), solve=solve)
    app.role("batch")(lambda step: step.fan_out("plan", ["a", "b"], join="join"))
    app.role("join")(lambda step: [branch.result for branch in step.branches])
    alone = client.submit("plan", "z", task_id="t")
    assert run_to_end(app, alone) and alone.result() == ["z", [0], "z"]
    run_to_end(app, batch := client.submit("batch", task_id="t"))
    assert batch.result() == [["a", [0], "z"], ["b", [0], "z"]]


def test_a_run_that_has_spent_its_budget_goes_on_with_a_larger_one(client):
    app = app_of(work=lambda step: step.send("work", step.input - 1) if step.input else None)
    app.role("batch")(lambda step: step.fan_out("work", [3] * 5, join="join"))
    app.role("join")(lambda step: len(step.branches))
    status = run_to_end(app, run := client.submit("batch", budget=10))
    assert status.state == "failed" and "--budget" in status.reason
    assert run.retry(budget=100) and run_to_end(app, run).landed == 22 and run.result() == 5


def test_a_dict_keeps_its_order_and_is_compared_without_it(client):
    plan, calls = {"stop": 1, "migrate": {"z": 1, "a": 2}, "boot": 3}, []
    echo = tool(lambda plan: calls.append(1) or plan, name="echo")
    app = app_of(a=lambda step: step.effect(echo, {"plan": step.memo("m", lambda: step.input)}, key="k"))
    run_to_end(app, run := client.submit("a", plan), crash="a")
    assert str(run.result()) == str(plan) == str(client.effect(echo, {"plan": dict(sorted(plan.items()))}, key="k"))
    assert calls == [1]


@pytest.mark.parametrize("way", ["delete", "expire, then delete", "erase_effect"])
def test_personal_data_can_always_be_reached(client, one_backend, way):
    def holds_it():
        raw = one_backend.raw
        hashes = (raw.hgetall(key) for key in stored_keys(one_backend, client.prefix) if raw.type(key) == b"hash")
        return "ada@" in str(list(hashes))

    mail = tool(lambda to: f"sent to {to}", name="mail")
    app = app_of(a=lambda step: step.effect(mail, {"to": step.input}, key="k") and None)
    run_to_end(app, client.submit("a", "ada@example.com", task_id="t"))
    if way != "delete":
        client.expire("t", 0)
        eventually(lambda: client.sweep() or not list(client.tasks()))
    assert holds_it()
    client.erase_effect(mail, "k") if way == "erase_effect" else client.delete("t")
    assert not holds_it()
    with pytest.raises(InvalidInput, match="erased"):
        client.effect(mail, {"to": "ada@example.com"}, key="k")


def test_a_step_keeps_a_result_that_another_task_s_deletion_erases(client):
    rate = tool(lambda: 7, name="rate")
    app = app_of(a=lambda step: [step.effect(rate, key="k"), step.input and step.wait("go")])
    with Worker(app, client):
        client.submit("a", task_id="first").result(30)
        run = client.submit("a", True, task_id="second")
        eventually(lambda: client.steps("second")[0].state == "parked")
        client.delete("first"), client.signal("second", "go", 1)
        assert run.result(30) == [7, 1]


def test_prune_keeps_what_a_parked_step_has_read(client):
    def write(value):
        client.update("t", "price", lambda old: value, agent_id="x")

    app = app_of(a=lambda step: [step.read("price").payload, step.wait("go")])
    write(1)
    with Worker(app, client):
        run = client.submit("a", task_id="t")
        eventually(lambda: client.steps("t")[0].state == "parked")
        write(2), write(3)
        assert client.prune("t", "price", keep=1) == 0
        client.signal("t", "go")
        assert run.result(30) == [1, None] and client.prune("t", "price", keep=1) == 2


def test_only_a_run_that_is_still_going_times_out(fence):
    run = fence.submit("nobody")
    with pytest.raises(TimeoutError) as caught:
        run.result(0)
    assert isinstance(caught.value, RunFailed) and run.cancel()
    with pytest.raises(RunFailed) as caught:
        run.result(0)
    assert not isinstance(caught.value, TimeoutError)


def test_result_waits_behind_another_run_s_reconciler(client):
    flaky = tool(lambda: 1 / 0, name="flaky", reconcile=lambda key, arguments: "found", settle=0.5)
    with Worker(app_of(a=lambda step: step.input or step.effect(flaky)), client):
        first = client.submit("a", task_id="t")
        assert first.wait(30).state == "blocked"
        assert client.submit("a", "second", task_id="t").result(30) == "second"


def fetch():
    current_step().distrust("the web")


def call_what_fails(step):
    with pytest.raises(CallFailed):
        step.call("fails")


@pytest.mark.parametrize(
    "see",
    [
        lambda step: step.effect(fetch),
        lambda step: step.memo("page", tool(lambda: "text", name="page", returns="untrusted")),
        call_what_fails,
    ],
    ids=["in a tool", "in a memo", "in a child that fails"],
)
def test_a_declaration_is_not_lost_on_the_way(client, see):
    def a(step):
        see(step)
        if step.attempt == 1:
            raise ConnectionError
        step.effect(act)

    app = App()
    app.role("a", backoff=0)(a), app.role("fails", attempts=1)(lambda step: fetch() or 1 / 0)
    assert "Untrusted content" in run_to_end(app, client.submit("a")).reason


def test_a_child_that_spends_the_budget_does_not_hold_up_its_parent_s_lane(client):
    app = app_of(a=lambda step: step.call("b", step.input), b=lambda step: step.call("loop", step.input))
    app.role("loop")(lambda step: step.send("loop", step.input - 1) if step.input else "end")
    with Worker(app, client):
        spender = client.submit("a", 9, task_id="t", budget=6)
        assert client.submit("a", 0, task_id="t").result(30) == "end" and spender.status().state == "failed"
        assert spender.retry(budget=99) and spender.result(30) == "end"


def test_a_dead_letter_that_is_retried_after_its_join_still_reads_its_own_branch(client):
    seen, app = [], App()
    app.role("batch")(lambda step: step.fan_out("plan", ["mine"]))
    app.role("plan", writes="plan")(
        lambda step: step.write(step.input) or step.fan_out("work", [1], on_failure="partial")
    )
    app.role("work", attempts=1)(lambda step: seen.append(step.read("plan").payload) or 1 / (len(seen) - 1))
    client.commit(client.head("t", "plan"), "another run's", agent_id="plan")
    with Worker(app, client):
        run = client.submit("batch", task_id="t")
        assert run.wait(30).state == "done" and run.retry()
        eventually(lambda: len(seen) == 2)
    assert seen == ["mine", "mine"]


def test_a_role_with_few_reads_has_its_own_list_in_a_child(client):
    app = app_of(a=lambda step: step.call("chat"))
    app.role("chat", writes="chat", reads=[])(lambda step: [step.items("chat"), step.read("chat").payload])
    client.commit(client.head("t", "chat"), ["the task's"], agent_id="chat")
    run = client.submit("a", task_id="t")
    assert run_to_end(app, run) and run.result() == [[], None]


def test_a_prompt_does_not_count_as_having_read_a_list(client):
    client.append("t", "chat", [1], agent_id="chat"), client.append("t", "chat", [2], agent_id="chat")
    app = app_of(chat=lambda step: step.prompt(memory=["chat"]) and step.write([*step.head.payload, 3]))
    assert "replace=True" in run_to_end(app, client.submit("chat", task_id="t")).reason
