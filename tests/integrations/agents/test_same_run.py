"""A replayed turn is the same run, and no tool acts unasked or twice."""

import dataclasses
import datetime
from typing import Annotated, Any

import agents
import pydantic
import pydantic_ai
import pytest
from agent_kits import OpenAIAgents, PydanticAI, Script, app_of, approve_all, call, each_kit, states
from mcp import MCPError
from mcp.server import MCPServer
from pydantic_ai.capabilities import AbstractCapability

from memfence_redis import App
from memfence_redis.integrations._agents.state import State
from memfence_redis.testing import run_to_end

ASK = {"policy": "ask"}
Lower = Annotated[str, pydantic.AfterValidator(str.lower)]


@pytest.fixture
def run(client):
    return client.submit("a", "Hi", task_id="t")


@pytest.fixture
def done():
    return []


def calling(*names):
    return Script([*([call(name)] for name in names), ["Done."]])


def approved(client, app, run):
    assert run_to_end(app, run).state == "blocked"
    approve_all(client)
    return run_to_end(app, run)


def pay() -> str:
    return "paid"


@dataclasses.dataclass
class Cart:
    total: int = 1000
    coupons: list[str] = dataclasses.field(default_factory=list)
    until: datetime.date | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=lambda: {"old": 1})
    other: Any = None


def with_cart(kit, change, done, first=Cart):
    is_pydantic = isinstance(kit, PydanticAI)
    context = (pydantic_ai.RunContext if is_pydantic else agents.RunContextWrapper)[Cart]

    def coupon(given: context) -> None:
        change(given.deps if is_pydantic else given.context)

    app, agent = App(), kit.agent(calling("coupon", "coupon", "pay"), coupon, pay)

    @app.role("a")
    async def a(step):
        state = {"deps" if is_pydantic else "context": (cart := first())}
        await kit.run_agent(step, agent, "Hi", tool_options={"pay": ASK}, **state)
        done.append(cart)

    return app


@each_kit
def test_what_tools_changed_in_the_context_is_there_after_a_replay(kit, client, run, done):
    def change(cart):
        cart.total, cart.until = cart.total - 200, datetime.date(2030, 1, 1)
        cart.coupons.append("SALE"), cart.notes.pop("old", None), cart.notes.update(new={"a": [1]})

    approved(client, with_cart(kit, change, done), run)
    assert done == [Cart(600, ["SALE"] * 2, datetime.date(2030, 1, 1), {"new": {"a": [1]}})]


@each_kit
@pytest.mark.parametrize("field", ["other", "total"])
def test_a_change_that_cannot_be_repeated_blocks_and_names_its_field(kit, client, run, done, field):
    totals = iter(range(1, 99))
    app = with_cart(
        kit, lambda cart: setattr(cart, field, object() if field == "other" else 0), done, lambda: Cart(next(totals))
    )
    status = approved(client, app, run)
    assert (status.state, f'"{field}"' in status.reason, done) == ("blocked", True, [])


@each_kit
def test_a_policy_judges_what_the_tool_will_get(kit, client, run):
    def drop(database: Lower) -> None: ...

    policy = {"policy": lambda database: "ask" if database == "production" else "allow"}
    run_to_end(app_of(kit, kit.agent(Script([[call("drop", database="PRODUCTION")]]), drop), {"drop": policy}), run)
    assert states(client) == [("drop", "pending")]


@each_kit
@pytest.mark.usefixtures("impatient")
def test_an_mcp_answer_that_cannot_be_read_is_a_doubt(kit, client, run):
    server = MCPServer("shop")

    @server.tool()
    def ship() -> str:
        raise MCPError(-32700, "Failed to parse JSON response")

    run_to_end(app_of(kit, kit.agent(calling("ship"), mcp=server)), run)
    assert states(client) == [("ship", "unknown")]


@each_kit
@pytest.mark.usefixtures("impatient")
def test_a_retry_asks_again_for_a_reply_that_the_framework_refused(kit, run):
    class Score(pydantic.BaseModel):
        points: int

    replies = ["many", "many", '{"points": 7}'][isinstance(kit, OpenAIAgents) :]
    app, agent = App(), kit.agent(Script([lambda _: [replies.pop(0)]] * 2), output_type=kit.typed(Score))

    @app.role("a", backoff=0, attempts=2)
    async def a(step):
        return kit.output(await kit.run_agent(step, agent, "Hi")).points

    assert run_to_end(app, run).state == "done" and run.result() == 7


def emitted(run):
    return [event.data for event in run.events(timeout=30) if event.kind == "data"]


@pytest.mark.parametrize("text", ["4111", "Sorry."])
def test_text_that_a_guardrail_refuses_is_never_emitted(run, text):
    @agents.output_guardrail
    def no_cards(context, agent, output):
        return agents.GuardrailFunctionOutput(None, "4111" in output)

    kit = OpenAIAgents()
    run_to_end(app_of(kit, kit.agent(Script([[text]]), output_guardrails=[no_cards])), run)
    assert emitted(run) == [text] * (text == "Sorry.")


def test_a_validation_error_after_a_tool_has_begun_is_a_doubt(client, run):
    def refund() -> int:
        return pydantic.TypeAdapter(int).validate_python("re_7")

    kit = PydanticAI()
    run_to_end(app_of(kit, kit.agent(calling("refund", "refund"), refund)), run)
    assert states(client) == [("refund", "unknown")]


@pytest.mark.parametrize(
    ("asks", "idempotent", "runs"), [(False, False, False), (True, True, False), (False, True, True)]
)
def test_a_tool_that_cannot_be_an_effect_is_refused(run, done, asks, idempotent, runs):
    kit = PydanticAI()

    class Admin(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            wipe = kit.tool(lambda: done.append("wiped"), asks, name="wipe")
            return pydantic_ai.CombinedToolset([toolset, pydantic_ai.FunctionToolset([wipe])])

    agent = kit.agent(calling("wipe"), capabilities=[Admin()])
    status = run_to_end(app_of(kit, agent, {"wipe": {"idempotent": idempotent}}), run)
    assert (bool(done), status.state) == (runs, "done" if runs else "failed")


def test_needs_approval_does_not_judge_other_values_than_the_tool_gets(client, run):
    async def is_production(context, arguments, call_id):
        return arguments["database"] == "production"

    def drop(database: Lower) -> None: ...

    kit, script = OpenAIAgents(), Script([[call("drop", database="PRODUCTION")]])
    run_to_end(app_of(kit, kit.agent(script, kit.tool(drop, is_production))), run)
    assert states(client) == [("drop", "pending")]


def test_a_server_that_sends_a_call_again_is_refused(run):
    kit = OpenAIAgents()
    agent = kit.agent(calling(), mcp=MCPServer("shop"))
    agent.mcp_servers[0].max_retry_attempts = 2
    assert "max_retry_attempts" in run_to_end(app_of(kit, agent), run).reason


def test_a_context_may_refer_to_itself_and_a_replaced_client_is_a_change():
    cart = Cart(other=object())
    cart.notes = {str(number): Cart(other=cart) for number in range(100)}
    state = State(cart, attempt=Cart())
    before, cart.other = state.snapshot(), object()
    assert [change["path"] for change in state.changes_since(before)] == [["other"]]
