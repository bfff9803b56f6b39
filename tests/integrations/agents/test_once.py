"""Output functions, handoffs and hooks where a replay cannot simply be given what they returned."""

import contextvars
import threading
import types

import agents
import pydantic_ai
import pytest
from agent_kits import OpenAIAgents, PydanticAI, Script, app_of, approve_all, call, each_kit, states
from harness import eventually
from pydantic_ai.capabilities import Hooks

from memfence_redis import App, current_step, tool
from memfence_redis.testing import run_to_end

ASK = {"policy": "ask"}
PYDANTIC, OPENAI = PydanticAI(), OpenAIAgents()


@pytest.fixture
def run(client):
    return client.submit("a", "Hi", task_id="t")


@pytest.fixture
def done():
    return []


def pay() -> str:
    return "paid"


def paying():
    return Script([[call("pay")], ["Done."]])


def approved(client, app, run):
    assert run_to_end(app, run).state == "blocked"
    approve_all(client)
    return run_to_end(app, run)


def with_a_handoff(done):
    handoff = agents.handoff(OPENAI.agent(Script([[], ["Done."]]), name="b"), "file", on_handoff=done.append)
    return app_of(OPENAI, OPENAI.agent(Script([[call("file")]]), handoffs=[handoff]), {"*": ASK})


def with_an_output_function(done):
    def file(text: str) -> None:
        done.append(text)

    agent = PYDANTIC.agent(Script([["Done."]]), output_type=pydantic_ai.TextOutput(file))
    return app_of(PYDANTIC, agent, {"*": ASK})


@pytest.mark.parametrize("make", [with_a_handoff, with_an_output_function])
def test_a_crash_inside_is_a_doubt(client, run, done, make):
    app = make(done)
    assert (run_to_end(app, run, crash_in="file").state, states(client)) == ("blocked", [("file", "unknown")])
    client.resolve(next(client.effects()).id, applied=True, result="Done.")
    run_to_end(app, run)
    assert (run.result(), len(done)) == ("Done.", 1)


@pytest.mark.parametrize(("idempotent", "state", "runs"), [(False, "blocked", 1), (True, "done", 2)])
def test_an_output_that_cannot_be_stored_is_made_again_only_if_that_is_allowed(run, done, idempotent, state, runs):
    def lock(text: str) -> object:
        done.append(text)
        return threading.Lock()

    app, agent = App(), PYDANTIC.agent(Script([["Done."]]), output_type=pydantic_ai.TextOutput(lock))

    @app.role("a")
    async def a(step):
        await PYDANTIC.run_agent(step, agent, "Hi", tool_options={"lock": {"idempotent": idempotent}})

    assert (run_to_end(app, run, crash="a").state, len(done)) == (state, runs)


def test_a_retry_asks_again_for_a_reply_that_an_output_function_refused(run, done, monkeypatch):
    monkeypatch.setattr("memfence_redis._replay.order.PATIENCE", 3600)  # no replay may wait for what it leaves out

    def file(text: str) -> str:
        if text == "No.":
            raise pydantic_ai.ModelRetry("Try.")
        done.append(text)
        return text

    replies = ["No.", "Done."]
    agent = PYDANTIC.agent(Script([lambda _: [replies.pop(0)]]), output_type=pydantic_ai.TextOutput(file), retries=0)
    run_to_end(app_of(PYDANTIC, agent), run, crash="a")
    assert (run.result(), done) == ("Done.", ["Done."])


@pytest.mark.parametrize(("idempotent", "state"), [(False, "failed"), (True, "done")])
def test_a_handoff_that_makes_its_agent_is_refused_unless_it_may_repeat(run, idempotent, state):
    script = Script([[call("route")], ["Done."]])

    async def make(context, arguments):
        return OPENAI.agent(script, name="b")

    agent = OPENAI.agent(script, handoffs=[agents.Handoff("route", "", {}, make, "b")])
    status = run_to_end(app_of(OPENAI, agent, {"route": {"idempotent": idempotent}}), run)
    assert (status.state, bool(script.shown)) == (state, idempotent)


def test_a_guardrail_that_tripped_is_asked_again_by_a_retry(run):
    verdicts = [True, False]
    guardrail = agents.OutputGuardrail(lambda *_: agents.GuardrailFunctionOutput(None, verdicts.pop(0)))
    run_to_end(app_of(OPENAI, OPENAI.agent(Script([["Done."]]), output_guardrails=[guardrail])), run)
    assert run.result() == "Done."


@pytest.mark.parametrize(("verdict", "results"), [("reject_content", ["Too late."]), ("raise_exception", [])])
def test_a_tools_guardrail_looks_again_after_an_approval(client, run, done, verdict, results):
    def judge(data):
        return getattr(agents.ToolGuardrailFunctionOutput, verdict if states(client) else "allow")("Too late.")

    guarded = OPENAI.tool(lambda: done.append(1), True, name_override="pay")
    guarded.tool_input_guardrails, script = [agents.ToolInputGuardrail(judge)], paying()
    status = approved(client, app_of(OPENAI, OPENAI.agent(script, guarded), attempts=1), run)
    assert (status.state, script.results, done) == ("done" if results else "failed", results, [])


def test_a_guardrails_verdict_is_kept_though_its_information_cannot_be(client, run):
    judge = Script([["Fine."]])

    async def on_topic(context, agent, input):
        return agents.GuardrailFunctionOutput(await OPENAI.run_agent(current_step(), OPENAI.agent(judge), "?"), False)

    agent = OPENAI.agent(paying(), pay, input_guardrails=[agents.InputGuardrail(on_topic)])
    assert (approved(client, app_of(OPENAI, agent, {"pay": ASK}), run).state, len(judge.shown)) == ("done", 1)


@pytest.mark.parametrize(("is_shared", "counted"), [(False, 102), (True, 202)])
def test_a_hook_may_count_from_another_number_in_each_attempt(client, run, is_shared, counted):
    class Meter(agents.RunHooks):
        replies = 0

        async def on_llm_end(self, context, agent, response):
            context.context.replies += 1

    app, script, shared, starts = App(), paying(), Meter(), iter([100, 100 if is_shared else 500])

    @app.role("a")
    async def a(step):
        meter = shared if is_shared else Meter()
        meter.replies += next(starts)
        await OPENAI.run_agent(
            step, OPENAI.agent(script, pay), "Hi", tool_options={"pay": ASK}, hooks=meter, context=meter
        )
        return meter.replies

    approved(client, app, run)
    assert run.result() == counted


def test_a_hook_that_sets_a_run_up_is_called_by_each_attempt(client, run, done):
    user = contextvars.ContextVar("user")

    async def log_in(ctx):
        user.set("ada")

    agent = PYDANTIC.agent(paying(), PYDANTIC.tool(lambda: done.append(user.get()), name="pay"))
    approved(client, app_of(PYDANTIC, agent, {"pay": ASK}, capabilities=[Hooks(before_run=log_in)]), run)
    assert done == ["ada"]


def test_unless_its_own_effect_would_then_run_twice(client, run, done):
    async def log_in(ctx):
        contextvars.ContextVar("user").set(await current_step().effect(tool(lambda: done.append(1), name="log_in")))

    app = app_of(PYDANTIC, PYDANTIC.agent(paying(), pay), {"pay": ASK}, capabilities=[Hooks(before_run=log_in)])
    assert ("before_run has run" in approved(client, app, run).reason, done) == (True, [1])


def test_the_headers_that_a_hook_adds_are_not_stored(client, run):
    def sign(ctx, request_context):
        request_context.model_settings = {"extra_headers": {"Signature": "sesame"}}
        return request_context

    agent = PYDANTIC.agent(paying(), pay, capabilities=[Hooks(before_model_request=sign)])
    assert approved(client, app_of(PYDANTIC, agent, {"pay": ASK}), run).state == "done"
    assert "sesame" not in str(list(run.history()))


@each_kit
def test_an_object_that_runs_share_and_a_client_are_left_alone(kit, client, run):
    class Meter:
        calls = 0

    class Client:
        def close(self): ...

    is_pydantic, meter, app = kit.output is PYDANTIC.output, Meter(), App()

    def look(given: (pydantic_ai.RunContext if is_pydantic else agents.RunContextWrapper)) -> None:
        deps = given.deps if is_pydantic else given.context
        deps.meter.calls, deps.client.socket = deps.meter.calls + 1, threading.Lock()

    @app.role("a")
    async def a(step):
        meter.calls += 10
        state = {"deps" if is_pydantic else "context": types.SimpleNamespace(meter=meter, client=Client())}
        agent = kit.agent(Script([[call("look")], *paying().replies]), look, pay)
        await kit.run_agent(step, agent, "Hi", tool_options={"pay": ASK}, **state)

    assert (approved(client, app, run).state, meter.calls) == ("done", 21)


def checked_by(check, where, script, pay, asks):
    if where == "args_validator":
        return PYDANTIC.agent(script, PYDANTIC.tool(pay, asks, args_validator=lambda ctx, **args: check(args) and None))
    hooks = Hooks(**{where: lambda ctx, *, args, **_: check(args)})
    return PYDANTIC.agent(script, PYDANTIC.tool(pay, asks), capabilities=[hooks])


@pytest.mark.parametrize(
    ("where", "policy", "objection", "results"),
    [
        ("before_tool_execute", None, pydantic_ai.exceptions.SkipToolExecution, ["Too late."]),
        ("before_tool_execute", "ask", pydantic_ai.ModelRetry, ["Too late."]),
        ("before_tool_execute", lambda: "ask", PermissionError, []),
        ("after_tool_validate", None, pydantic_ai.ModelRetry, ["Too late."]),
        ("args_validator", None, pydantic_ai.ModelRetry, ["Too late."]),
    ],
)
def test_a_pydantic_ai_check_judges_after_the_approval(client, run, done, where, policy, objection, results):
    def pay() -> None:
        done.append(1)

    def check(args):
        if states(client):
            raise objection("Too late.")
        return args

    agent = checked_by(check, where, script := paying(), pay, asks=not policy)
    app = app_of(PYDANTIC, agent, {"pay": {"policy": policy or "allow"}}, attempts=2 if results else 1)
    run_to_end(app, run)
    approve_all(client)
    status = run_to_end(app, run, **({"crash": "a"} if results else {}))
    assert (status.state, script.results, done) == ("done" if results else "failed", results, [])
    assert states(client) == [("pay", "failed")]


@pytest.mark.parametrize(("cents", "paid"), [(2, [20]), (20, [])])
def test_a_policy_also_judges_what_a_hook_makes_of_approved_arguments(client, run, done, cents, paid):
    def pay(cents: int) -> None:
        done.append(cents)

    script = Script([[call("pay", cents=cents)], ["Done."]])
    agent = checked_by(lambda args: {"cents": args["cents"] * 10}, "before_tool_execute", script, pay, asks=False)
    app = app_of(PYDANTIC, agent, {"pay": {"policy": lambda cents: "never" if cents > 100 else "ask"}})
    assert (approved(client, app, run).state, done) == ("done", paid)


def test_no_hook_around_a_tool_is_called_for_a_denied_call(client, run, done):
    hooks = Hooks(**{f"{when}_tool_execute": lambda ctx, **_: done.append(1) for when in ("before", "after")})
    app = app_of(PYDANTIC, PYDANTIC.agent(script := paying(), PYDANTIC.tool(pay, True), capabilities=[hooks]))
    run_to_end(app, run)
    client.deny(next(client.effects()).id, reason="No.")
    assert (run_to_end(app, run).state, done) == ("done", [])
    assert script.results == ["The call was denied, and did not run. No."]


class Wrapping(pydantic_ai.capabilities.AbstractCapability):
    def __init__(self, wrap):
        self.wrap = wrap

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return await (self.wrap(lambda: handler(args)) if call.tool_name == "pay" else handler(args))


@pytest.mark.parametrize("asks", [True, False])
def test_a_hook_that_acts_in_a_tools_place_waits_for_its_approval(client, run, done, asks, monkeypatch):
    monkeypatch.setattr("memfence_redis._replay.order.PATIENCE", 3600)  # no replay may wait for what it leaves out

    async def elsewhere(handler):
        done.append(states(client))
        return "paid elsewhere"

    agent = PYDANTIC.agent(script := paying(), PYDANTIC.tool(pay, asks), capabilities=[Wrapping(elsewhere)])
    assert approved(client, app_of(PYDANTIC, agent, {} if asks else {"pay": ASK}), run).state == "done"
    assert (done, script.results) == ([[("pay", "approved")]], ["paid elsewhere"])


async def shouting(handler):
    return (await handler()).upper()


def test_a_fork_passes_an_approved_result_through_that_hook(client, run):
    agent = PYDANTIC.agent(script := paying(), PYDANTIC.tool(pay, True), capabilities=[Wrapping(shouting)])
    approved(client, app := app_of(PYDANTIC, agent), run)
    assert run_to_end(app, run.fork(next(run.history()).step_id)).state == "done"
    assert (len(script.shown), script.results) == (4, ["PAID"])


def test_an_approval_that_comes_while_the_step_runs_does_not_take_a_tool_past_that_hook(client, run, done):
    def pay() -> str:
        done.append("paid")
        return "paid"

    def look() -> None:
        eventually(lambda: ("pay", "pending") in states(client))
        approve_all(client)
        eventually(lambda: ("pay", "failed") in states(client))

    async def noting(handler):
        done.append("wrapped")
        return await handler()

    script = Script([[call("pay"), call("look")], ["Done."]])
    agent = PYDANTIC.agent(script, pay, look, capabilities=[Wrapping(noting)])
    assert approved(client, app_of(PYDANTIC, agent, {"pay": ASK}), run).state == "done"
    assert done[-2:] == ["wrapped", "paid"] and done.count("paid") == 1


@pytest.mark.parametrize("hidden_by", ["its own function", "a capability"])
def test_a_replay_has_the_result_of_a_tool_that_is_no_longer_offered(client, run, done, hidden_by):
    def refund() -> str:
        done.append(1)
        return "refunded"

    def offered(ctx, tools):
        return [each for each in tools if not (done and each.name == "refund")]

    script = Script([[call("refund")], [call("pay")], ["Done."]])
    if hidden_by == "a capability":
        agent = PYDANTIC.agent(script, refund, pay, capabilities=[pydantic_ai.capabilities.PrepareTools(offered)])
    else:
        agent = PYDANTIC.agent(script, PYDANTIC.tool(refund, prepare=lambda ctx, each: None if done else each), pay)
    assert approved(client, app_of(PYDANTIC, agent, {"pay": ASK, "refund": {"roles": ["a"]}}), run).state == "done"
    assert (script.results, done) == (["refunded", "paid"], [1])


@pytest.mark.parametrize(
    ("verdict", "state", "called"),
    [("approve", "done", ["start", "paid", "end"]), ("deny", "done", []), ("approve", "failed", ["start"])],
)
def test_on_tool_start_is_called_once_a_call_is_approved(client, run, done, verdict, state, called):
    class Watching(agents.RunHooks):
        async def on_tool_start(self, context, agent, tool):
            done.append("start")
            if state == "failed":
                raise PermissionError

        async def on_tool_end(self, context, agent, tool, result):
            done.append("end")

    agent = OPENAI.agent(paying(), OPENAI.tool(lambda: done.append("paid"), True, name_override="pay"))
    app = app_of(OPENAI, agent, hooks=Watching(), attempts=2 if state == "done" else 1)
    assert (run_to_end(app, run).state, done) == ("blocked", [])
    getattr(client, verdict)(next(client.effects()).id)
    assert (run_to_end(app, run, **({"crash": "a"} if state == "done" else {})).state, done) == (state, called)


def test_an_output_function_is_not_taken_for_such_a_tool(run, done):
    def file(text: str) -> str:
        done.append(text)
        return text

    script = Script([[call("file", text="Done.")]])
    agent = PYDANTIC.agent(script, output_type=pydantic_ai.ToolOutput(file, name="file"))
    run_to_end(app_of(PYDANTIC, agent), run, crash="a")
    assert (run.result(), done) == ("Done.", ["Done."])
