"""What is the OpenAI Agents SDK's own."""

import datetime

import agents
import pytest
from agent_kits import OpenAIAgents, Script, app_of, approve_all, call, states
from agents.sandbox import SandboxAgent
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from harness import lasting
from openai.types.responses import Response, ResponseFailedEvent, ResponseTextDeltaEvent
from pydantic import BaseModel

from memfence_redis import App, RetryLater
from memfence_redis.testing import run_to_end

kit, ASK = OpenAIAgents(), {"policy": "ask"}


class Receipt(BaseModel):
    day: datetime.date


RECEIPT = Receipt(day=datetime.date(2026, 1, 2))


@pytest.fixture
def run(client):
    return client.submit("a", "Hi", task_id="t")


@pytest.fixture
def done():
    return []


@pytest.fixture
def refund(done):
    def refund(cents: int) -> str:
        done.append(cents)
        return "refunded"

    return refund


def calling(*calls):
    return Script([*([each] for each in calls), ["Done."]])


class Provider(agents.ModelProvider):
    def __init__(self, model):
        self.model = model

    def get_model(self, model_name):
        return self.model


@pytest.mark.parametrize("hand_off", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_an_agent_that_is_handed_the_run_is_covered_too(client, run, refund, done, hand_off):
    script, app, last_agents = calling(call("transfer_to_billing"), call("refund", cents=5)), App(), []
    billing = kit.agent(script, refund, name="billing")
    triage = kit.agent(script, name="triage", handoffs=[hand_off(billing)])
    billing.handoffs.append(triage)
    before = [dict(vars(each)) for each in (billing, triage, *billing.tools)]

    @app.role("a")
    async def a(step):
        last_agents.append((await kit.run_agent(step, triage, "Hi", tool_options={"refund": ASK})).last_agent)

    assert run_to_end(app, run).state == "blocked"
    approve_all(client)
    run_to_end(app, run, crash="a")
    assert (done, len(script.shown), last_agents[-1] is billing) == ([5], 3, True)
    assert [vars(each) for each in (billing, triage, *billing.tools)] == before


@pytest.mark.parametrize("how", ["plain", "streamed", "own config"])
def test_agents_that_are_used_as_tools_are_covered_and_keep_their_options(client, run, refund, done, how):
    inner, events = calling(call("refund", cents=5)), []
    billing = kit.agent(inner, refund, name="billing")
    options = {"streamed": {"on_stream": events.append}, "own config": {"run_config": {"model": billing.model}}}

    async def extract(result):
        return result.final_output.upper()

    as_tool = billing.as_tool("billing", "", custom_output_extractor=extract, **options.get(how, {}))
    outer = Script([[call("billing", input="one"), call("billing", input="two")], ["All done."]])
    app = app_of(kit, kit.agent(outer, as_tool), {"refund": ASK})
    run_to_end(app, run)
    assert [effect.tool for effect in client.effects()] == ["refund", "refund"]
    approve_all(client)
    run_to_end(app, run, crash="a")
    assert (done, len(inner.shown), outer.results) == ([5, 5], 4, ["DONE.", "DONE."])
    assert (lasting(run.events()), bool(events)) == (["All done."], how == "streamed")


def test_a_crash_inside_an_agent_that_is_used_as_a_tool_needs_no_person(run, refund, done):
    inner = calling(call("refund", cents=5))
    outer = kit.agent(calling(call("billing", input="")), kit.agent(inner, refund).as_tool("billing", ""))
    run_to_end(app_of(kit, outer), run, crash_in="billing")
    assert (run.result(), done, len(inner.shown)) == ("Done.", [5], 2)


@pytest.mark.parametrize(("error", "state"), [(RetryLater(0), "done"), (TimeoutError(), "blocked")])
def test_an_inner_agents_trouble_does_not_become_text(run, error, state):
    errors = [error]

    def refund() -> str:
        if errors:
            raise errors.pop()
        return "refunded"

    outer = calling(call("billing", input=""))
    app = app_of(kit, kit.agent(outer, kit.agent(calling(call("refund")), refund).as_tool("billing", "")))
    assert (run_to_end(app, run).state, outer.results) == (state, ["Done."] * (state == "done"))


def test_an_inner_agent_that_gives_up_is_told_of_as_usual(run, refund, done):
    inner = kit.agent(calling(call("refund", cents=5)), refund)
    as_tool = inner.as_tool("billing", "", max_turns=1, failure_error_function=lambda _, error: type(error).__name__)
    outer = calling(call("billing", input=""))
    run_to_end(app_of(kit, kit.agent(outer, as_tool)), run, crash="a")
    assert (outer.results, done) == (["MaxTurnsExceeded"], [5])


@pytest.mark.parametrize(("failing", "told", "refunds"), [(0, "OSError", []), (1, "Done.", [5])])
def test_an_inner_model_that_fails_after_a_call_is_asked_again(run, refund, done, failing, told, refunds):
    inner, outer = calling(call("refund", cents=5)), calling(call("billing", input=""))
    reply = inner.replies[failing]

    def fail_once(conversation):
        inner.replies[failing] = reply
        raise OSError("reset")

    inner.replies[failing] = fail_once
    as_tool = kit.agent(inner, refund).as_tool("billing", "", failure_error_function=lambda _, e: type(e).__name__)
    run_to_end(app_of(kit, kit.agent(outer, as_tool)), run)
    assert (run.result(), outer.results, done) == ("Done.", [told], refunds)


def test_a_stored_reply_that_the_sdk_refuses_is_got_past_with_a_setting(client, run, refund, done):
    agent = kit.agent(calling(call("refund", cents=5), call("made_up")), refund)
    assert run_to_end(app_of(kit, agent), run).state == "failed"
    run.retry()
    run_to_end(app_of(kit, agent, run_config={"tool_not_found_behavior": "return_error_to_model"}), run)
    assert (run.result(), done) == ("Done.", [5])


def test_needs_approval_may_be_a_function(client, run, refund, done):
    async def is_large(context, arguments, call_id):
        return arguments["cents"] != 5

    script = Script([[call("refund", cents=cents) for cents in (5, 500, "5")], ["Done."]])
    run_to_end(app_of(kit, kit.agent(script, kit.tool(refund, asks=is_large))), run)
    assert (done, len(list(client.effects()))) == ([5], 2)


@pytest.mark.parametrize(
    "output",
    [{"z": 1, "a": [None]}, RECEIPT, (1, 2), agents.ToolOutputImage(image_url="data:,"), datetime.UTC, None],
    ids=repr,
)
def test_the_model_is_shown_a_result_as_the_sdk_alone_would_show_it(run, output):
    script = calling(call("look"))
    agent = kit.agent(script, kit.tool(lambda: output, name_override="look"))
    run_to_end(app_of(kit, agent), run)
    shown = agents.ItemHelpers.tool_call_output_item(function_call("look", "{}", call_id="1"), output)
    assert script.results == [shown["output"]]


def test_a_result_that_ends_the_run_keeps_its_declared_type(run, done):
    def receipt() -> Receipt:
        return RECEIPT

    agent = kit.agent(calling(call("receipt")), receipt, tool_use_behavior="stop_on_first_tool", output_type=Receipt)
    app = App()

    @app.role("a")
    async def a(step):
        result = await kit.run_agent(step, agent, "Hi")
        done.append((result.final_output, result.context_wrapper.usage.input_tokens))

    run_to_end(app, run, crash="a")
    assert done == [(RECEIPT, 3)] * 2


@pytest.mark.parametrize("where", ["provider", "config"])
def test_a_model_that_is_not_the_agents_own_is_paid_once(run, where):
    model = ScriptedModel([[assistant_message("Done.")]])
    config = agents.RunConfig(**{"model": model} if where == "config" else {"model_provider": Provider(model)})
    run_to_end(app_of(kit, agents.Agent("agent", model="small"), run_config=config), run, crash="a")
    assert (run.result(), len(model.calls), lasting(run.events())) == ("Done.", 1, ["Done."])
    assert model.calls[0].model_settings.include_usage


def test_a_stream_that_fails_is_not_stored_and_its_text_is_taken_back(run):
    failed = ResponseFailedEvent.construct(type="response.failed", response=Response.construct())
    piece = ResponseTextDeltaEvent.construct(type="response.output_text.delta", delta="Hal")
    steps = [ModelStep.stream([piece, failed]), ModelStep.stream([piece]), [assistant_message("Done.")]]
    run_to_end(app_of(kit, agents.Agent("agent", model=ScriptedModel(steps)), attempts=3), run)
    assert (run.result(), lasting(run.events())) == ("Done.", ["Done."])


def test_a_tripped_guardrail_leaves_nothing_in_the_history(client, run):
    trips = agents.output_guardrail(lambda *_: agents.GuardrailFunctionOutput(None, True), name="trips")
    script = calling()
    status = run_to_end(app_of(kit, kit.agent(script, output_guardrails=[trips])), run)
    assert ("Tripwire" in status.reason, len(script.shown), client.items("t", "chat")) == (True, 1, [])


def test_a_hosted_tool_is_untrusted_and_takes_no_policy(client, run):
    search = Response.construct(output=[{"type": "web_search_call", "id": "1", "status": "completed"}]).output
    agent = agents.Agent(
        "agent", model=ScriptedModel([[*search, assistant_message("Found.")]]), tools=[agents.WebSearchTool()]
    )
    assert "runs at the model's provider" in run_to_end(app_of(kit, agent, {"*": ASK}), run).reason
    run.retry()
    run_to_end(app_of(kit, agent, {"*": ASK, "web_search": {}}, stream=False), run)
    assert (run.result(), client.head("t", "chat").trust, states(client)) == ("Found.", "untrusted", [])


def _out_of_reach():
    tool = agents.Agent("inner").as_tool("inner", "")
    tool.on_invoke_tool = lambda context, text: None
    return tool


@pytest.mark.parametrize(
    ("of_the_agent", "of_the_run", "refusal"),
    [
        ({}, {"session": object()}, "With session="),
        ({}, {"conversation_id": "c"}, "With conversation_id="),
        ({}, {"previous_response_id": "r"}, "would be a second one"),
        ({"tools": [agents.Agent("inner").as_tool("inner", "", session=object())]}, {}, "With session="),
        ({"tools": [_out_of_reach()]}, {}, "cannot be reached"),
        ({"tools": [agents.ShellTool(executor=print)]}, {}, "is a ShellTool"),
        ({"tools": [agents.CustomTool("raw", "", print)]}, {}, "is a CustomTool"),
        ({"tools": [agents.HostedMCPTool({"type": "mcp", "server_label": "shop"})]}, {}, "wants approvals"),
        ({"handoffs": [SandboxAgent("box")]}, {}, "is a SandboxAgent"),
    ],
)
def test_what_a_replay_would_repeat_is_refused(run, of_the_agent, of_the_run, refusal):
    model = ScriptedModel()
    app = app_of(kit, agents.Agent("agent", model=model, **of_the_agent), **of_the_run)
    assert (refusal in run_to_end(app, run).reason, model.calls) == (True, ())
