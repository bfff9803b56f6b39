"""A turn that is cancelled or fails still tells the next one what was said and done."""

import asyncio
import contextlib
import threading

import agents
import pydantic_ai
import pytest
from agent_kits import OpenAIAgents, PydanticAI, Script, app_of, call, each_kit, states
from harness import eventually

from memfence_redis import App, NoRetry, Step, Worker, current_step
from memfence_redis.integrations._agents.summaries import is_summary
from memfence_redis.testing import run_to_end

ASK = {"policy": "ask"}
REFUND = call("refund", cents=5)
REFUNDED = [("user", "Refund me"), ("call", "refund"), ("result", "refunded")]
NEXT = [("user", "Hello?"), ("text", "Hello.")]


@pytest.fixture
def done():
    return []


@pytest.fixture
def refund(done):
    async def refund(cents: int) -> str:
        done.append(cents)
        return "refunded"

    return refund


@pytest.fixture
def run(client):
    return client.submit("a", "Refund me", task_id="t")


def down(conversation):
    raise NoRetry("The model is down.")


def next_turn(kit, client, **options):
    """What its model is shown before its own message. That must be what the conversation then holds."""
    script = Script([["Hello."]])
    app = app_of(kit, kit.agent(script), **options)
    assert run_to_end(app, client.submit("a", "Hello?", task_id="t"), crash="a").state == "done"
    (shown,) = ([each for each in shown if "<system>" not in str(each)] for shown in script.shown)
    before = shown[: max(at for at, each in enumerate(shown) if each == NEXT[0])]
    assert kit.conversation(client.items("t", "chat")) == [*before, *NEXT]
    assert not any(map(is_summary, client.items("t", "chat")))
    return before


@each_kit
@pytest.mark.parametrize("last", [None, 2])
def test_a_failed_turn_is_told_once(kit, client, run, refund, last):
    run_to_end(app_of(kit, kit.agent(Script([["One moment.", REFUND], down]), refund)), run)
    told = [REFUNDED[0], ("text", "One moment."), *REFUNDED[1:]]
    assert next_turn(kit, client, last=last) == told
    assert next_turn(kit, client) == [*told, *NEXT]


@each_kit
@pytest.mark.parametrize(("ends", "told"), [(True, "refunded"), (False, "not known whether")])
def test_a_tool_that_is_still_running_is_given_some_time(kit, client, run, ends, told, monkeypatch):
    started, may_end, interrupted = threading.Event(), threading.Event(), Step.interrupted

    async def then_it_ends(step):
        if (past := await interrupted(step)) and ends:
            may_end.set()
        return past

    monkeypatch.setattr(Step, "interrupted", then_it_ends)
    monkeypatch.setattr("memfence_redis.integrations._agents.history._FOR_RUNNING_TOOLS", 30 if ends else 0)

    def refund(cents: int) -> str:
        started.set()
        may_end.wait(30)
        return "refunded"

    script = Script([lambda shown: [REFUND] if len(shown) == 1 else ["Hello."]])
    with Worker(app_of(kit, kit.agent(script, refund)), client):
        assert started.wait(30)
        run.cancel()
        client.submit("a", "Hello?", task_id="t").result(30)
        may_end.set()
        eventually(lambda: states(client) == [("refund", "done")])
    assert told in script.results[0]
    for _ in range(2):  # a later turn learns how it ended, once
        results = [content for kind, content in next_turn(kit, client) if kind == "result"]
        assert len(results) == (1 if ends else 2) and "refunded" in results[-1]


@each_kit
@pytest.mark.parametrize(("applied", "told"), [(True, 'refund ran, and gave "paid"'), (False, "did not take effect")])
def test_a_later_turn_learns_how_a_doubt_was_resolved(kit, client, run, applied, told):
    def refund(cents: int) -> str:
        raise OSError

    run_to_end(app_of(kit, kit.agent(Script([[REFUND]]), refund)), run)
    run.cancel()
    before = next_turn(kit, client)
    client.resolve(next(client.effects()).id, applied=applied, **({"result": "paid"} if applied else {}))
    *same, (_, result) = next_turn(kit, client)
    assert same == [*before, *NEXT, ("call", "refund")] and told in result


@each_kit
def test_each_call_is_answered_though_one_awaited_approval_and_one_was_refused(kit, client, run, refund, done):
    def ship() -> None: ...

    script = Script([[call("refund", cents="many")], [REFUND, call("ship")]])
    run_to_end(app_of(kit, kit.agent(script, refund, ship), {"ship": ASK}), run)
    run.cancel()
    results = [content for kind, content in next_turn(kit, client) if kind == "result"]
    assert results == [script.results[0], "refunded", "The turn was cut short, and this call was not carried out."]


@each_kit
def test_a_tool_that_waits_tells_of_its_questions_and_answers(kit, client, run):
    async def ask() -> None:
        for question in "Which order?", "Sure?":
            await current_step().wait("answer", question=question)

    client.signal("t", "answer", "A7")
    with Worker(app_of(kit, kit.agent(Script([[call("ask")]]), ask)), client):
        eventually(lambda: [step.state for step in client.steps("t")] == ["parked"])
    run.cancel()
    assert next_turn(kit, client)[-1][1].endswith('It asked "Which order?", and was answered "A7". It asked "Sure?".')


@each_kit
def test_so_does_one_that_runs_an_agent_of_its_calls(kit, client, run, refund):
    def ship() -> None: ...

    async def billing() -> None:
        inner = kit.agent(Script([[REFUND], [call("ship")]]), refund, ship)
        await kit.run_agent(current_step(), inner, "Do it", tool_options={"ship": ASK})

    run_to_end(app_of(kit, kit.agent(Script([[call("billing")]]), billing)), run)
    run.cancel()
    *said, (_, result) = next_turn(kit, client)
    assert said == [("user", "Refund me"), ("call", "billing")]
    assert result.endswith('Meanwhile refund({"cents": 5}) ran, and gave "refunded".')


@each_kit
@pytest.mark.parametrize("wrap", [str, lambda text: {"channel": "web", "text": text}], ids=["text", "dict"])
def test_several_turns_are_told_in_order_and_one_that_never_began(kit, client, refund, wrap):
    app, script = App(), Script([lambda shown: ["Hello."] if ("user", "Hello?") in shown else [REFUND], down])

    @app.role("a", writes="chat")
    async def a(step):
        await kit.run_agent(step, kit.agent(script, refund), step.input if wrap is str else step.input["text"])

    for _ in range(2):
        run_to_end(app, client.submit("a", wrap("Refund me"), task_id="t"))
    client.submit("a", wrap("Wait"), task_id="t")
    run_to_end(app, client.submit("a", wrap("Hello?"), task_id="t", if_busy="cancel"))
    assert kit.conversation(client.items("t", "chat")) == [*REFUNDED, *REFUNDED, ("user", "Wait"), *NEXT]


@each_kit
def test_a_dead_letter_that_is_retried_after_it_was_told_of_adds_only_the_rest(kit, client, run, refund, done):
    def ship() -> str:
        return "shipped"

    script = Script([[REFUND], down, down])
    app = app_of(kit, kit.agent(script, refund, ship))
    run_to_end(app, run)
    next_turn(kit, client)
    script.replies[1] = [call("ship")]
    run.retry()
    run_to_end(app, run)
    told = [*REFUNDED, *NEXT, ("call", "ship"), ("result", "shipped")]
    assert next_turn(kit, client) == told
    script.replies[2] = ["Done."]
    run.retry()
    run_to_end(app, run, crash="a")
    assert (kit.conversation(client.items("t", "chat")), done) == ([*told, *NEXT, ("text", "Done.")], [5])


@each_kit
def test_a_call_that_was_told_of_as_not_run_is_shown_again_once_it_has(kit, client, run, done):
    def refund(cents: int) -> str:
        done.append(cents)
        if len(done) == 1:
            raise NoRetry("Not today.")
        return "refunded"

    app = app_of(kit, kit.agent(Script([[REFUND], ["Done."]]), refund), {"refund": {"idempotent": True}})
    assert run_to_end(app, run).state == "failed"
    told = next_turn(kit, client)
    run.retry()
    run_to_end(app, run)
    assert kit.conversation(client.items("t", "chat")) == [*told, *NEXT, *REFUNDED[1:], ("text", "Done.")]


@each_kit
def test_a_retried_turn_that_has_nothing_new_appends_nothing(kit, client, run):
    app, caught = App(), []

    @app.role("a", writes="chat")
    async def a(step):
        with contextlib.suppress(*caught):
            await kit.run_agent(step, kit.agent(Script([down])), step.input)

    run_to_end(app, run)
    next_turn(kit, client)
    caught.append(NoRetry)
    run.retry()
    assert run_to_end(app, run).state == "done"
    assert kit.conversation(client.items("t", "chat")) == [REFUNDED[0], *NEXT]


@each_kit
def test_a_turn_without_the_conversation_neither_tells_nor_is_told(kit, client, run, refund):
    failing = kit.agent(Script([[REFUND], down]), refund)
    run_to_end(app_of(kit, failing), run)
    run_to_end(app_of(kit, failing, history=False), client.submit("a", "Aside", task_id="t"))
    assert next_turn(kit, client) == REFUNDED


@each_kit
@pytest.mark.parametrize("ending", ["failure", "time-out"])
def test_a_handler_that_catches_the_end_of_a_turn_lands_what_it_did(kit, client, run, refund, ending):
    app, script = App(), Script([[REFUND], down if ending == "failure" else ["Do", "ne."]])

    @app.role("a", writes="chat")
    async def a(step):
        try:
            async with asyncio.timeout(None) as limit:

                async def run_out():
                    limit.reschedule(0)
                    await asyncio.Event().wait()

                script.between_pieces = run_out
                await kit.run_agent(step, kit.agent(script, refund), step.input)
        except (NoRetry, TimeoutError):
            return "Sorry."

    assert run_to_end(app, run).state == "done"
    assert next_turn(kit, client) == REFUNDED


def test_the_system_prompt_is_there_though_the_first_turn_was_cut_short(client, run):
    kit, script = PydanticAI(), Script([["Hello."]])
    run_to_end(app_of(kit, kit.agent(Script([down]))), run)
    for _ in range(2):
        run_to_end(app_of(kit, kit.agent(script, system_prompt="Be brief.")), client.submit("a", "Hi", task_id="t"))
    assert [shown[:2] for shown in script.shown] == [[("system", "Be brief."), ("user", "Refund me")]] * 2


@each_kit
def test_a_result_is_told_only_as_its_guard_let_it_through(kit, client, run, refund):
    script = Script([[REFUND], down])
    if isinstance(kit, OpenAIAgents):
        hide = agents.ToolOutputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.reject_content("hidden"))
        agent = kit.agent(script, kit.tool(refund, tool_output_guardrails=[hide]))
    else:
        hide = pydantic_ai.capabilities.Hooks(after_tool_execute=lambda ctx, **_: "hidden")
        agent = kit.agent(script, refund, capabilities=[hide])
    run_to_end(app_of(kit, agent), run)
    assert next_turn(kit, client)[-1] == ("result", "hidden")


def test_text_that_a_guardrail_refused_is_not_told(client, run):
    kit, trips = OpenAIAgents(), agents.OutputGuardrail(lambda *_: agents.GuardrailFunctionOutput(None, True))
    run_to_end(app_of(kit, kit.agent(Script([["4111"]]), output_guardrails=[trips])), run)
    assert next_turn(kit, client) == [("user", "Refund me")]
