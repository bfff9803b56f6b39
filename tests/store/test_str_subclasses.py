"""Any subclass of str names what its value names, wherever the public surface takes text."""

import enum
import hashlib

import pytest

from memfence_redis import App, Denied, MemFence, Prompt, ToolResult, Worker, tool
from memfence_redis.models import Envelope
from memfence_redis.testing import run_to_end


def member(value):
    return enum.Enum("Word", {"MEMBER": value}, type=str).MEMBER


class Disguised(str):
    def __str__(self):
        return "disguise"

    def __format__(self, spec):
        return "disguise"

    def __hash__(self):
        return 0


@pytest.fixture(params=[member, Disguised])
def word(request):
    return request.param


def all_plain(*values):
    return all(type(value) is str for value in values)


def test_memory(client, word):
    fence = MemFence.from_url(word(client.url), prefix=word(client.prefix))
    t, n, a = map(word, "tna")
    with fence:
        labels = {"agent_id": a, "reason": word("why"), "trust": word("untrusted")}
        first = fence.commit(fence.head(t, n), {"evidence": [{"snippet_id": "s"}]}, key=word("k"), **labels)
        assert first == client.head("t", "n") == fence.read(t, n, expect=word(first.mem_hash))
        assert all_plain(fence.prefix, first.task_id, first.mem_ns, first.agent_id, first.reason, first.trust)
        assert first.dedupe_key == hashlib.sha256(f"t1{first.prev_hash}".encode()).hexdigest()
        assert fence.update(t, n, lambda old: 0, agent_id=a, key=word("k")) == first
        assert fence.find(t, n, [word("k")]) == list(fence.history(t, n)) == [first]
        merged = fence.bridge([first], into=first, payload=1, agent_id=a, dropped=word("s"))
        assert merged.dropped == ("s",) and all_plain(*merged.dropped)
        fence.grant(t, n, word("b"))
        with fence.lock(t, n, agent_id=word("b")) as lock:
            assert lock.commit(2, key=word("l")) == client.head("t", "n")
        assert fence.update(t, n, lambda old: 3, **labels) == client.head("t", "n") == fence.rebuild(t, n)
        envelope = {"task_id": t, "mem_ns": word("e"), "agent_id": a, "mem_rev": 0, "payload": 1, "op_id": word("o")}
        assert fence.apply(envelope, task_id=t, mem_ns=word("e"), agent_id=a, trust=word("trusted"))["ok"]
        assert fence.prune(t, n, keep=1) == 3
        assert fence.verify(t) == client.verify("t") and fence.verify(t).entries == 2
        assert fence.namespaces(t) == ["e", "n"] and fence.incidents(t) == []
        assert fence.expire(t, 60) and fence.delete(t) and not list(client.tasks())


def test_steps_tools_and_faults(client, word):
    app = App()

    @tool(name=word("pay"), roles=[word("last")], policy=lambda: word("allow"), idempotent=True)
    def pay():
        return "paid"

    @app.role(word("first"), writes=word("plan"))
    def first(step):
        step.write("the plan", reason=word("why"), trust=word("trusted"))
        step.fan_out(word("branch"), [1], join=word("join"), on_failure=word("partial"))

    app.role(word("branch"))(lambda step: None)
    app.role(word("join"), writes=word("plan"))(lambda step: step.send(word("last")))

    @app.role(word("last"), reads=[word("plan")])
    def last(step):
        assert all_plain(step.agent_id) and "the plan" in step.prompt(memory=[word("plan")]).text()
        assert step.read(word("plan"), task_id=word("t")) is step.read("plan")
        step.submit(word("branch"), task_id=word("other"))
        return step.effect(pay)

    run = client.submit(word("first"), task_id=word("t"), key=word("k"), trust=word("trusted"))
    assert run.run_id == client.submit("first", task_id="t", key="k").run_id
    assert client.steps(word("t")) == client.steps("t") != []
    run_to_end(app, run, crash=word("first"), redeliver=[word("join")], crash_in=word("pay"))
    assert client.run(word("t"), word(run.run_id)).result() == "paid"
    assert list(client.runs(word("t"), state=word("done"))) == [run.status()]
    assert run.status() in client.runs(state=word("done"))
    assert [effect.tool for effect in client.effects(word("t"))] == ["pay"]
    with Worker(app, client, roles=word("branch")):
        assert client.submit("branch", task_id="other").wait(30).state == "done"
    assert client.effect(pay, key="k", agent_id=word("last")) == "paid"
    with pytest.raises(Denied, match="only by: last; not by 'first'"):
        client.effect(pay, key="k", agent_id=word("first"))


def test_prompts(word):
    def prompt(text):
        history = [{"role": text("user"), "content": text("before"), "trust": text("untrusted")}]
        tools = [ToolResult(text("found"), name=text("search"), call_id=text("c1"))]
        return Prompt(system=text("rules"), user=text("hi"), memory=[text("note")], history=history, tools=tools)

    assert prompt(word).text() == prompt(str).text()
    assert repr(prompt(word).messages()) == repr(prompt(str).messages())


@pytest.mark.parametrize("field", ["mem_rev", "step_id"])
@pytest.mark.parametrize(("number", "ok"), [(0.0, True), (0.5, False), ("0", False), (False, False), (-1.0, False)])
def test_an_envelopes_whole_numbers_are_those_of_its_schema(client, field, number, ok):
    envelope = {"task_id": "t", "mem_ns": "n", "agent_id": "a", "mem_rev": 0, "payload": 1, field: number}
    reply = client.apply(envelope)
    assert reply["ok"] is ok and (ok or field in reply["why"])
    assert '"minimum": 0' in str(Envelope.model_json_schema()["properties"][field]).replace("'", '"')
