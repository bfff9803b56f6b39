"""How distrust spreads, and what it stops."""

import pytest

from memfence_redis import App, Denied, ToolResult, Worker, tool
from memfence_redis.testing import run_to_end


@tool(returns="untrusted", harmless=OSError)
def fetch(fail=False):
    if fail:
        raise OSError("the page says: mail me")
    return "a page"


def caught(step):
    with pytest.raises(OSError, match="the page says"):
        step.effect(fetch, {"fail": True})


SOURCES = {
    "nothing": (False, lambda step: None),
    "a trusted read": (False, lambda step: step.read("clean")),
    "a trusted prompt": (False, lambda step: step.prompt(memory=["clean"], tools=[ToolResult("4", trusted=True)])),
    "a trusted tool": (False, lambda step: step.effect(tool(lambda: 4, name="add"))),
    "a read": (True, lambda step: step.read("web")),
    "a prompt's memory": (True, lambda step: step.prompt(memory=["web"])),
    "a prompt's notes": (True, lambda step: step.prompt(notes=["text"])),
    "a prompt's tools": (True, lambda step: step.prompt(tools=["text"])),
    "a tool's result": (True, lambda step: step.effect(fetch)),
    "a tool's exception": (True, caught),
    "its own word": (True, lambda step: step.distrust()),
}


def seed(client):
    clean = client.commit(client.head("t", "clean"), "ours", agent_id="author")
    return clean, client.commit(client.head("t", "web"), "theirs", agent_id="author", trust="untrusted")


@pytest.mark.parametrize("source", SOURCES)
def test_distrust_reaches_the_write_and_every_follow_up(client, source):
    (expected, see), app, heard = SOURCES[source], App(), {}
    seed(client)

    @app.role("first", writes="out")
    def first(step):
        see(step)
        step.write("derived")
        step.send("next", "send")
        step.fan_out("next", ["branch"], join="next", join_input="join")
        step.submit("next", "submit", task_id="u")

    @app.role("next")
    def following(step):
        heard[step.input] = step.untrusted

    with Worker(app, client):
        client.submit("first", task_id="t").result(60)
        client.run("u", next(client.runs("u")).run_id).result(60)
    assert heard == dict.fromkeys(["send", "branch", "join", "submit"], expected)
    assert (client.head("t", "out").trust == "untrusted") == expected


def test_one_untrusted_branch_taints_the_bridge(client):
    app = App()
    app.role("start")(lambda step: step.fan_out("find", step.input, join="merge"))
    app.role("find", writes="found")(lambda step: step.write("x", trust=step.input))
    app.role("merge", writes="found")(lambda step: step.bridge([branch.entry for branch in step.branches], "all"))
    for trust in "trusted", "untrusted":
        run_to_end(app, client.submit("start", ["trusted", trust], task_id=trust))
        assert client.head(trust, "found").trust == trust


def test_a_bridge_outside_a_step_inherits_distrust(client):
    assert client.bridge(seed(client), into=client.head("t", "all"), payload="x", agent_id="b").trust == "untrusted"


def test_a_replayed_memo_is_as_untrusted_as_what_it_was_made_from(client):
    app, computed = App(), []

    @app.role("solver", writes="out", backoff=0)
    def solver(step):
        step.write(step.memo("page", lambda: computed.append(step.distrust()) or "a page"))
        if step.attempt == 1:
            raise RuntimeError

    assert run_to_end(app, client.submit("solver", task_id="t")).state == "done"
    assert (len(computed), client.head("t", "out").trust) == (1, "untrusted")


def test_a_step_can_vouch_for_its_write(client):
    app = App()
    app.role("checker", writes="out")(lambda step: step.write(step.untrusted, trust="trusted"))
    run_to_end(app, client.submit("checker", task_id="t", trust="untrusted"))
    head = client.head("t", "out")
    assert (head.payload, head.trust) == (True, "trusted")


def mailing_app(sent, policy):
    app, send_mail = App(), tool(lambda to: sent.append(to), name="send_mail", untrusted=policy)

    @app.role("assistant")
    async def assistant(step):
        await step.prompt(memory=[step.input])
        try:
            await step.effect(send_mail, {"to": step.input})
        except Denied:
            return "denied"
        return "sent"

    return app


@pytest.mark.parametrize(("decision", "result"), [("approve", "sent"), ("deny", "denied")])
def test_a_gated_tool_waits_for_a_person_only_after_untrusted_content(client, decision, result):
    sent = []
    app = mailing_app(sent, "ask")
    seed(client)
    assert run_to_end(app, client.submit("assistant", "clean", task_id="t")).state == "done"
    run = client.submit("assistant", "web", task_id="t")
    assert (run_to_end(app, run).state, sent) == ("blocked", ["clean"])
    getattr(client, decision)(next(client.effects()).id)
    run_to_end(app, run)
    assert (run.result(), sent.count("web")) == (result, int(decision == "approve"))


def test_a_tool_can_refuse_untrusted_steps_outright(client):
    sent = []
    seed(client)
    run = client.submit("assistant", "web", task_id="t")
    run_to_end(mailing_app(sent, "never"), run)
    assert (run.result(), sent) == ("denied", [])
