"""What is Pydantic AI's own."""

import asyncio
import contextlib
import dataclasses

import pytest
from agent_kits import PydanticAI, Script, app_of, approve_all, call, states
from harness import eventually, lasting
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    FunctionToolset,
    ModelAPIError,
    ModelMessage,
    ModelResponse,
    ModelRetry,
    NativeToolCallPart,
    RunContext,
    TextPart,
    ToolReturn,
    WebSearchTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import Hooks, NativeTool
from pydantic_ai.external_events import wait_for_external_event
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel

from memfence_redis import App, Worker
from memfence_redis.testing import run_to_end

kit, ASK = PydanticAI(), {"policy": "ask"}


@pytest.fixture
def run(client):
    return client.submit("a", "Hi", task_id="t")


def calling(*calls):
    return Script([*([each] for each in calls), ["Done."]])


def ship() -> str:
    return "shipped"


class Own(WrapperToolset):
    def apply(self, visitor):
        visitor(self)

    def visit_and_replace(self, visitor):
        return visitor(self)


@pytest.mark.parametrize("how", ["no id", "dynamic", "own class", "for the run", "not durable", "hidden at first"])
def test_a_tool_is_an_effect_however_it_is_given(client, run, how):
    toolset = FunctionToolset([ship])
    of_the_agent = {
        "no id": toolset,
        "dynamic": lambda ctx: toolset if ctx.run_step > 1 else FunctionToolset(),
        "own class": Own(toolset),
        "not durable": FunctionToolset([kit.tool(ship, durable=False)]),
        "hidden at first": toolset.filtered(lambda ctx, definition: ctx.run_step > 1),
    }.get(how)
    agent = kit.agent(
        calling(call("look"), call("ship")), kit.tool(lambda: "", name="look"), toolsets=of_the_agent and [of_the_agent]
    )
    app = app_of(kit, agent, {"ship": ASK}, toolsets=None if of_the_agent else [toolset])
    run_to_end(app, run)
    assert states(client) == [("look", "done"), ("ship", "pending")]
    approve_all(client)
    assert run_to_end(app, run).state == "done"


def test_a_prefixed_tool_goes_by_the_name_that_the_model_sees(client, run):
    agent = kit.agent(calling(call("shop_ship")), toolsets=[FunctionToolset([ship]).prefixed("shop")])
    assert "It runs: shop_ship" in run_to_end(app_of(kit, agent, {"ship": ASK}), run).reason
    run.retry()
    run_to_end(app_of(kit, agent, {"shop_ship": ASK}), run)
    assert states(client) == [("shop_ship", "pending")]


def test_a_tool_that_asks_for_an_approval_itself(client, run):
    def refund(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "refunded"

    script = calling(call("refund"))
    app = app_of(kit, kit.agent(script, refund))
    assert run_to_end(app, run).state == "blocked"
    approve_all(client)
    run_to_end(app, run)
    assert script.results == ["refunded"]


@pytest.mark.parametrize(("options", "state"), [({}, "blocked"), ({"harmless": OSError}, "done")])
def test_an_error_hook_can_tell_the_model_of_a_harmless_failure_but_not_of_a_doubt(run, options, state):
    def refund() -> None:
        raise OSError

    script, hooks = calling(call("refund")), Hooks(tool_execute_error=lambda ctx, **_: "It failed.")
    assert run_to_end(app_of(kit, kit.agent(script, refund, capabilities=[hooks]), {"*": options}), run).state == state
    assert script.results == ["It failed."] * (state == "done")


def test_a_result_with_no_json_form_is_done_and_waits_for_one(client, run):
    script = calling(call("ship"))
    app = app_of(kit, kit.agent(script, kit.tool(lambda: object(), name="ship")))
    assert (run_to_end(app, run).state, states(client)) == ("failed", [("ship", "done")])
    client.resolve(next(client.effects("t")).id, applied=True, result="shipped")
    run.retry()
    run_to_end(app, run)
    assert script.results == ["shipped"]


def test_an_image_from_a_tool_survives_a_replay_and_the_history(client):
    image, seen = BinaryContent(b"\x89PNG\xff", media_type="image/png"), []

    def photo() -> ToolReturn:
        return ToolReturn("taken", content=[image])

    app, agent = App(), Agent(TestModel(), tools=[photo])

    @app.role("a", writes="chat")
    async def a(step):
        seen.append((await kit.run_agent(step, agent, "Hi")).all_messages()[2].parts[-1].content[-1].data)

    for _ in range(2):
        run_to_end(app, client.submit("a", task_id="t"), crash="a")
    assert seen == [image.data] * 4
    assert client.items("t", "chat", model=ModelMessage)[2].parts[-1].content[-1].data == image.data


def test_an_output_tool_gives_its_type_and_is_no_effect(client, run):
    class Answer(BaseModel):
        cents: int

    run_to_end(app_of(kit, Agent(TestModel(), output_type=Answer), {"*": ASK}), run, crash="a")
    assert (run.result(), states(client)) == ({"cents": 0}, [])


@pytest.mark.parametrize("how", ["keyword", "override", "name"])
def test_the_model_may_come_from_the_call_or_an_override(run, how):
    agent, model, app = Agent("test" if how == "name" else None), kit.model(Script([["Done."]])), App()

    @app.role("a")
    async def a(step):
        with agent.override(**{"model": model} if how == "override" else {}):
            return (await kit.run_agent(step, agent, "Hi", model=model if how == "keyword" else None)).output

    run_to_end(app, run, crash="a")
    assert run.result() == "".join(lasting(run.events())) == ("success (no tool calls)" if how == "name" else "Done.")


def is_rude(response: ModelResponse) -> bool:
    return response.text == "Go away."


@pytest.mark.parametrize(("fallback_on", "emitted"), [(is_rude, ["Done."]), (ModelAPIError, ["Go ", "away."])])
def test_a_fallback_model_streams_unless_it_judges_replies(run, fallback_on, emitted):
    models = kit.model(Script([["Go ", "away."]])), kit.model(Script([["Do", "ne."]]))
    run_to_end(app_of(kit, Agent(FallbackModel(*models, fallback_on=[fallback_on]))), run)
    assert (run.result(), lasting(run.events())) == ("".join(emitted), emitted)


@pytest.mark.parametrize("change", ["moved", "a new rule"])
def test_a_fallback_model_whose_rules_are_not_known_does_not_stream(run, change):
    model = FallbackModel(kit.model(Script([["Do", "ne."]])))
    rules = model._predicates
    later = dataclasses.make_dataclass("Later", [("too_short", bool, True)], bases=(type(rules),))

    class Moved:
        def __getattr__(self, name):
            return getattr(rules, name)

    model._predicates = Moved() if change == "moved" else later(**vars(rules))
    run_to_end(app_of(kit, Agent(model)), run)
    assert lasting(run.events()) == ["Done."]


def test_a_stream_is_not_asked_for_if_a_cut_could_not_be_noticed(run, monkeypatch):
    monkeypatch.delattr("pydantic_ai.models.openai.OpenAIStreamedResponse")
    reason = run_to_end(app_of(kit, kit.agent(script := Script([["Done."]]))), run).reason
    assert ("attribute OpenAIStreamedResponse" in reason, script.shown) == (True, [])


@pytest.mark.parametrize(("whose", "state"), [("the framework's", "unknown"), ("the tool's", "done")])
def test_the_frameworks_time_out_is_a_doubt_however_it_is_worded(client, run, monkeypatch, whose, state):
    monkeypatch.setattr("pydantic_ai.toolsets.function.ModelRetry", lambda text: ModelRetry("Too slow."))

    async def refund() -> None:
        try:
            raise TimeoutError
        except TimeoutError:
            if whose == "the tool's":
                raise ModelRetry("Timed out after all.") from None
        await asyncio.Event().wait()

    run_to_end(app_of(kit, kit.agent(calling(call("refund")), kit.tool(refund, timeout=0.2))), run)
    assert states(client) == [("refund", state)]


def test_a_stream_that_says_that_it_is_incomplete_is_asked_for_again(run):
    states = ["incomplete", "complete"]

    class Cut(WrapperModel):
        @contextlib.asynccontextmanager
        async def request_stream(self, *args):
            async with super().request_stream(*args) as stream:
                stream.state = states.pop(0)
                yield stream

    run_to_end(app_of(kit, Agent(Cut(kit.model(Script([["Done."]]))))), run)
    assert (run.result(), states) == ("Done.", [])


def test_the_users_own_event_handler_is_still_called(run):
    kinds = set()

    async def handler(ctx, events):
        kinds.update([event.event_kind async for event in events])

    run_to_end(app_of(kit, kit.agent(calling(call("ship")), ship), event_stream_handler=handler), run)
    assert kinds >= {"part_start", "function_tool_result"}
    assert lasting(run.events()) == ["Done."]


def test_the_system_prompt_outlasts_the_message_that_held_it(client):
    script = Script([["Done."]])
    app = app_of(kit, kit.agent(script, system_prompt="Be brief."), last=2)
    for prompt in "123":
        run_to_end(app, client.submit("a", prompt, task_id="t"))
    assert script.shown[-1] == [("system", "Be brief."), ("user", "2"), ("text", "Done."), ("user", "3")]
    assert len(kit.conversation(client.items("t", "chat"))) == 7


def test_a_second_history_is_refused(run):
    assert "message_history=" in run_to_end(app_of(kit, Agent("test"), message_history=[]), run).reason


def test_a_hosted_tool_is_untrusted_and_takes_no_policy(client, run):
    model = FunctionModel(lambda *_: ModelResponse([NativeToolCallPart("web_search"), TextPart("Found.")]))
    agent = Agent(model, capabilities=[NativeTool(WebSearchTool())])
    assert "runs at the model's provider" in run_to_end(app_of(kit, agent, {"*": ASK}), run).reason
    run.retry()
    run_to_end(app_of(kit, agent, {"*": ASK, "web_search": {}}), run)
    assert (run.result(), client.head("t", "chat").trust) == ("Found.", "untrusted")


def test_an_agent_that_a_tool_runs_by_itself_is_part_of_that_effect(client, run):
    inner = calling(call("ship"))

    async def delegate() -> str:
        return (await kit.agent(inner, ship).run("Ship it")).output

    agent = kit.agent(calling(call("delegate")), delegate)
    assert "run_agent(current_step()" in run_to_end(app_of(kit, agent, {"ship": ASK}), run).reason
    run.retry()
    run_to_end(app_of(kit, agent), run, crash="a")
    assert (len(inner.shown), states(client)) == (2, [("delegate", "done")])


def test_the_wait_for_a_background_reply_parks_the_step(client, run):
    class Polled(FunctionModel):
        def continuation_delay(self, response):
            return 3600

    with Worker(app_of(kit, Agent(Polled(lambda *_: ModelResponse([], state="suspended")))), client):
        eventually(lambda: [step.state for step in client.steps("t")] == ["parked"])


def test_an_external_event_is_a_signal_named_by_its_token(client, run):
    tokens, answers = [], []

    async def before_run(ctx):
        answers.append(await wait_for_external_event("go", ask=tokens.append))

    with Worker(app_of(kit, Agent("test", capabilities=[Hooks(before_run=before_run)])), client):
        eventually(lambda: [step.state for step in client.steps("t")] == ["parked"])
        client.signal("t", tokens[0], "yes")
        run.result(30)
    assert (len(tokens), answers) == (1, ["yes"])
