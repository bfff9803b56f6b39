"""The four guards, met by real steps."""

import json

import pytest

from memfence_redis import App, Damaged, Worker, tool
from memfence_redis.testing import run_to_end


def ping_pong(heard, *, guard=True, bridging=False, varying=False):
    app = App()

    @app.role("a", writes="a", echo_guard=guard)
    def a(step):
        heard.append(step.input)
        if bridging and step.head.mem_rev:
            step.bridge([step.head], "so far")
        else:
            step.write("again")
        if len(heard) < 5:
            step.send("b", len(heard) if varying else "same")

    app.role("b")(lambda step: step.send("a", step.input))
    return app


def test_a_message_that_comes_round_a_third_time_is_refused(client):
    heard = []
    status = run_to_end(ping_pong(heard), client.submit("a", "same"))
    assert (status.state, len(heard)) == ("failed", 2)
    assert "Echo loop" in status.reason
    assert "Break the loop with a bridge" in status.reason


@pytest.mark.parametrize("options", [{"guard": False}, {"bridging": True}, {"varying": True}])
def test_polling_bridging_and_progress_are_no_echo(client, options):
    heard = []
    assert run_to_end(ping_pong(heard, **options), client.submit("a", "same")).state == "done"
    assert len(heard) == 5


@pytest.mark.parametrize(("queries", "state"), [("ababa", "failed"), ("abab", "done")])
def test_a_third_equal_tool_call_is_refused_and_a_redelivery_does_not_count(client, queries, state):
    app, asked = App(), []
    search = tool(lambda query: asked.append(query), name="search")
    app.role("agent", echo_guard=True)(lambda step: [step.effect(search, {"query": query}) for query in queries])
    status = run_to_end(app, client.submit("agent"), redeliver=["agent"] if state == "done" else [])
    assert (status.state, "".join(asked)) == (state, "abab")


def test_a_bridge_must_keep_or_name_its_parents_citations(client):
    app = App()
    client.commit(client.head("t", "found"), {"evidence": [{"snippet_id": "a"}, {"snippet_id": "b"}]}, agent_id="r")

    @app.role("merge", writes="merged")
    def merge(step):
        step.bridge([step.read("found")], {"evidence": [{"snippet_id": "a"}]}, dropped=step.input)

    status = run_to_end(app, client.submit("merge", [], task_id="t"))
    assert "Signal drop" in status.reason
    assert "dropped=['b']" in status.reason
    assert client.head("t", "merged").mem_rev == 0
    run_to_end(app, client.submit("merge", ["b"], task_id="t"))
    assert client.head("t", "merged").dropped == ("b",)


def test_a_capped_chain_goes_on_only_after_a_bridge(client):
    app = App()

    @app.role("writer", writes="notes", max_chain=2)
    def writer(step):
        step.bridge([step.head], "summary") if step.input == "bridge" else step.write("more")

    with Worker(app, client):
        ends = [client.submit("writer", kind, task_id="t").wait(60) for kind in ["w", "w", "w", "bridge", "w"]]
    assert [end.state for end in ends] == ["done", "done", "failed", "done", "done"]
    assert "Boundary fade" in ends[2].reason
    assert "Summarise it with a bridge" in ends[2].reason


@pytest.mark.parametrize("damage", ["behind", "wrong hash", "missing"])
def test_a_desync_blocks_writes_until_the_head_is_rebuilt(client, one_backend, damage):
    app, raw, key = App(), one_backend.raw, one_backend.key(client, "memory", "t")
    app.role("writer", writes="notes")(lambda step: step.write(step.input))
    run_to_end(app, client.submit("writer", 1, task_id="t"))
    first = raw.hget(key, "ns:notes")
    run_to_end(app, client.submit("writer", 2, task_id="t"))
    if damage == "missing":
        raw.hdel(key, "ns:notes")
    else:
        wrong = json.dumps(json.loads(raw.hget(key, "ns:notes")) | {"hash": "0" * 64})
        raw.hset(key, "ns:notes", first if damage == "behind" else wrong)

    run = client.submit("writer", 3, task_id="t")
    status = run_to_end(app, run)
    assert status.state == "blocked"
    assert "memfence rebuild" in status.reason
    with pytest.raises(Damaged, match="Desync"):
        client.update("t", "notes", lambda old: 0, agent_id="writer")

    assert client.rebuild("t", "notes").payload == 2
    run.retry()
    assert run_to_end(app, run).state == "done"
    assert [entry.payload for entry in client.history("t", "notes")] == [1, 2, 3]
    assert client.verify("t").ok
