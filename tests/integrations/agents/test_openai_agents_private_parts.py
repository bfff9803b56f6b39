"""A release of the OpenAI Agents SDK may change the private parts that run_agent relies on."""

import dataclasses
import functools
import importlib
import json
import sys

import agents
import httpx2
import pytest
from agent_kits import OpenAIAgents, Script, app_of, call
from agents.testing import ModelStep, ScriptedModel, assistant_message
from harness import lasting
from openai import AsyncOpenAI
from openai.types.responses import Response, ResponseCompletedEvent

from memfence_redis import ConfigError
from memfence_redis.testing import run_to_end

kit, PACKAGE = OpenAIAgents(), "memfence_redis.integrations.openai_agents"
from_0_30 = pytest.mark.skipif(not hasattr(agents.Model, "with_turn_decision"), reason="needs openai-agents 0.30")


@pytest.fixture
def run(client):
    return client.submit("a", "Hi", task_id="t")


def assert_refused_at_once(run, needed, **of_the_agent):
    model = ScriptedModel()
    reason = run_to_end(app_of(kit, agents.Agent("agent", model=model, **of_the_agent)), run).reason
    assert needed in reason and "has changed in openai-agents" in reason
    assert model.calls == ()


def with_a_renamed_option(self, resolve_run_config=None, memory=None, conversation_id=None):
    async def runs(context, text):
        return self, resolve_run_config, memory, conversation_id

    return runs


def with_a_helper(self, resolve_run_config=None, session=None, conversation_id=None):
    def child():
        return self

    async def runs(context, text):
        return self, resolve_run_config, session, conversation_id, child()

    return runs


def with_an_opaque_decorator(self, resolve_run_config=None, session=None, conversation_id=None):
    async def runs(context, text):
        return self, resolve_run_config, session, conversation_id

    return functools.wraps(runs)(lambda *args, inner=runs: inner(*args))


@pytest.mark.parametrize("closure", [with_a_renamed_option, with_a_helper, with_an_opaque_decorator])
def test_an_as_tool_that_keeps_its_agent_another_way_is_refused(run, monkeypatch, closure):
    def as_tool(self, *args, as_it_was=agents.Agent.as_tool):
        tool = as_it_was(self, *args)
        tool.on_invoke_tool._invoke_tool_impl = closure(self)
        return tool

    monkeypatch.setattr(agents.Agent, "as_tool", as_tool)
    assert_refused_at_once(run, "Agent.as_tool()", tools=[agents.Agent("inner").as_tool("inner", "")])


def test_an_agents_tool_that_does_not_name_its_agent_is_not_taken_for_a_function(run):
    tool = agents.Agent("inner").as_tool("inner", "")
    tool._agent_instance = None
    assert_refused_at_once(run, "_agent_instance", tools=[tool])


def test_a_handoff_whose_agent_has_moved_is_refused(run, monkeypatch):
    handoff = agents.handoff(agents.Agent("inner"))
    del handoff._agent_ref
    monkeypatch.delattr(agents.Handoff, "_agent_ref")
    assert_refused_at_once(run, "_agent_ref", handoffs=[handoff])


def test_a_result_whose_agent_has_moved_is_refused(run, monkeypatch):
    monkeypatch.setattr(f"{PACKAGE}._run.RunResult", dataclasses.make_dataclass("RunResult", ["_agent"]))
    assert_refused_at_once(run, "_last_agent")


def test_a_helper_that_has_moved_is_not_taken_for_a_missing_extra(monkeypatch):
    monkeypatch.delattr("agents.tool.set_function_tool_failure_error_function")
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ConfigError, match=r"a name in agents\.tool"):
        importlib.import_module(PACKAGE)


def test_a_chat_stream_whose_chunks_cannot_be_watched_gives_way_to_a_plain_request(run):
    class PassingBy(agents.OpenAIChatCompletionsModel):
        def __getattribute__(self, name):
            return getattr(super(), name) if name == "_fetch_response" else super().__getattribute__(name)

    def serve(request):
        if json.loads(request.content).get("stream"):
            chunk = {"id": "1", "choices": [{"index": 0, "delta": {"content": "Hal"}}]}
            return httpx2.Response(200, text=f"data: {json.dumps(chunk)}\n\n")
        return httpx2.Response(200, json={"choices": [{"message": {"role": "assistant", "content": "Done."}}]})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(serve))
    model = PassingBy("m", AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http))
    run_to_end(app_of(kit, agents.Agent("agent", model=model)), run)
    assert (run.result(), lasting(run.events())) == ("Done.", ["Done."])


def going_on():
    return ScriptedModel([ModelStep([assistant_message("Wait.")], end_turn=False), [assistant_message("Done.")]])


@from_0_30
@pytest.mark.parametrize("is_readable", [True, False])
def test_a_model_can_go_on_after_a_message(run, monkeypatch, is_readable):
    if not is_readable:
        monkeypatch.setattr(agents.Model, "with_turn_decision", staticmethod(lambda event, **_: event))
    model = going_on()
    run_to_end(app_of(kit, agents.Agent("agent", model=model)), run, crash="a")
    assert (run.result(), [each.streamed for each in model.calls]) == ("Done.", [is_readable] * 2)


@from_0_30
def test_so_can_that_of_an_agent_whose_events_are_streamed(run):
    inner = agents.Agent("inner", model=going_on()).as_tool("inner", "", on_stream=lambda event: None)
    script = Script([[call("inner", input="Hi")], ["All done."]])
    run_to_end(app_of(kit, kit.agent(script, inner)), run)
    assert script.results == ["Done."]


@from_0_30
@pytest.mark.parametrize("stream", [True, False])
def test_an_item_that_a_replay_would_lose_is_refused(run, stream):
    update = {"type": "configuration_update", "id": "1", "reasoning": {"effort": "low"}}
    response = Response.construct(output=[update])
    streamed = ModelStep.stream([ResponseCompletedEvent.construct(type="response.completed", response=response)])
    model = ScriptedModel([streamed if stream else response.output])
    reason = run_to_end(app_of(kit, agents.Agent("agent", model=model), stream=stream), run).reason
    assert "has a configuration_update" in reason
