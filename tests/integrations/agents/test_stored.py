"""What a turn stores can be read in its run's history, and what 0.2 stored is still replayed."""

import hashlib
import json
import math

import agents
import pytest
from agent_kits import OpenAIAgents, Script, app_of, approve_all, call, each_kit
from harness import stored_keys

from memfence_redis import MemFence
from memfence_redis.integrations._agents import stored
from memfence_redis.testing import run_to_end

ASK = {"pay": {"policy": "ask"}}


@pytest.fixture
def run(client):
    return client.submit("a", "Hi", task_id="t")


def pay() -> str:
    return "paid"


@each_kit
def test_a_reply_and_a_result_are_plain_json(kit, run):
    def look() -> dict:
        return {"stock": [7]}

    run_to_end(app_of(kit, kit.agent(Script([[call("look")], ["It is ", "there."]]), look)), run)
    (step,) = run.history()
    _, first, effect, second = step.calls
    assert (first.result["text"], second.result["text"]) == ("", "It is there.")
    assert second.result["usage"].keys() == {"input_tokens", "output_tokens"}
    assert second.result["usage"]["input_tokens"] > 0
    assert json.dumps(second.result).count("It is there.") == 1
    assert {"stock": [7]} in effect.result["$outcome"].values()


def test_what_json_cannot_hold_is_replayed_too(run):
    kit, script = OpenAIAgents(), Script([[call("look")], ["Done."]])
    run_to_end(app_of(kit, kit.agent(script, kit.tool(lambda: [math.inf], name_override="look"))), run, crash="a")
    assert (run.result(), script.results) == ("Done.", ["[inf]"])


@each_kit
def test_a_turn_that_0_2_left_in_flight_goes_on(kit, client, run, monkeypatch):
    script = Script([[call("look")], [call("pay")], ["Done."]])
    if isinstance(kit, OpenAIAgents):  # 0.2 called on_handoff in each attempt, and did not store that
        handoff = agents.handoff(kit.agent(script, pay, name="b"), "look", on_handoff=lambda context: None)
        agent = kit.agent(script, handoffs=[handoff])
    else:
        agent = kit.agent(script, kit.tool(lambda: "found", name="look"), pay)
    with monkeypatch.context() as old:
        old.setattr(stored, "pack", lambda value, journal: value.get("name") or json.dumps(value))
        run_to_end(app_of(kit, agent, ASK), run)
    approve_all(client)
    run_to_end(app_of(kit, agent, ASK), run)
    assert (run.result(), len(script.shown), script.results[-1]) == ("Done.", 3, "paid")


@each_kit
@pytest.mark.parametrize("encrypt", [True, False])
def test_an_encrypted_store_holds_no_value_of_a_turn_and_no_plain_hash(kit, client, one_backend, tmp_path, encrypt):
    def pay(to: str) -> str:
        return f"paid {to}"

    agent = kit.agent(Script([[call("pay", to="Zebedee")], ["Done, Zebedee."]]), pay, name="agent")
    app, raw = app_of(kit, agent, ASK), one_backend.raw
    read = {b"hash": raw.hgetall, b"zset": lambda key: raw.zrange(key, 0, -1), b"stream": raw.xrange}
    with MemFence.from_url(client.url, prefix=client.prefix, secret="s", encrypt=encrypt) as fence:
        run, seen = fence.submit("a", "I am Zebedee", task_id="t"), []
        for state in "blocked", "done":
            assert run_to_end(app, run).state == state
            seen += [(key, read.get(raw.type(key), raw.get)(key)) for key in stored_keys(one_backend, fence.prefix)]
            approve_all(fence)
        fence.export("t", tmp_path / "t")
    guesses = "Zebedee", hashlib.sha256(repr(("agent", "I am Zebedee")).encode()).hexdigest()[:16]
    for text in repr(seen), (tmp_path / "t").read_text():
        assert [guess in text for guess in guesses] == [not encrypt] * 2
