"""A doubt stops the graph whatever handles its errors, and a tool starts only once its call is saved."""

import contextlib
import threading

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from saver_agent import THREAD, agent
from saver_graphs import ainvoke, invoke

from memfence_redis import ApprovalRequired, ConfigError, EffectUnknown, StaleHead, Unavailable, tool
from memfence_redis.integrations.langgraph import MemFenceSaver, _gates, effect_tool

GO = {"messages": "ada"}
both_ways = pytest.mark.parametrize("call", [invoke, ainvoke])


class Insistent(FakeMessagesListChatModel):
    """Calls the tool again whenever it hears of an error."""

    responses: list = []  # noqa: RUF012
    heard: list = []  # noqa: RUF012

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *args, **options):
        self.heard.append(messages[-1].content)
        call = {"name": "send_mail", "args": {"to": "ada"}, "id": f"call-{len(self.heard)}"}
        is_over = messages[-1].content == "sent" or len(self.heard) > 2
        self.responses = [AIMessage("Done.") if is_over else AIMessage("", tool_calls=[call])]
        return super()._generate(messages, *args, **options)


class CatchAll(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        with contextlib.suppress(Exception):
            return handler(request)
        return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        with contextlib.suppress(Exception):
            return await handler(request)
        return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])


def with_middleware(middleware):
    return lambda model, mail, saver: create_agent(model, [mail], middleware=[middleware], checkpointer=saver)


def with_tool_node(model, mail, saver):
    builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_node("tools", ToolNode([mail], handle_tool_errors=True)).add_edge("tools", "model")
    return builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).compile(saver)


def inside(subgraph, saver):
    return StateGraph(MessagesState).add_node("inner", subgraph).add_edge(START, "inner").compile(saver)


retrying, catching = with_middleware(ToolRetryMiddleware(initial_delay=0)), with_middleware(CatchAll())
HANDLERS = {
    "retry": retrying,
    "catch all": catching,
    "tool node": with_tool_node,
    "subgraph": lambda model, mail, saver: inside(catching(model, mail, None), saver),
}


def mailer(sent, failures=0, **options):
    def send_mail(to: str, effect_key: str) -> str:
        """Sends the invoice."""
        sent.append(effect_key)
        if len(sent) <= failures:
            raise TimeoutError
        return "sent"

    return tool(send_mail, **options)


@both_ways
@pytest.mark.parametrize("handler", HANDLERS)
def test_a_doubt_stops_the_graph_until_it_is_settled(client, handler, call):
    model = Insistent()
    graph = HANDLERS[handler](model, effect_tool(client, mailer(sent := [], 1)), MemFenceSaver(client))
    for given in GO, None:
        with pytest.raises(EffectUnknown) as doubt:
            call(graph, given, THREAD)
    client.resolve(doubt.value.effect_id, applied=True, result="sent")
    assert call(graph, None, THREAD)["messages"][-1].content == "Done."
    assert model.heard == ["ada", "sent"]
    assert len(sent) == 1


@pytest.mark.wide
@both_ways
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_caught_doubt_under_a_business_key_is_not_saved_in_any_mode(client, durability, call):
    model, mail = Insistent(), effect_tool(client, mailer([], 1), key=lambda to: to)
    graph = catching(model, mail, MemFenceSaver(client))
    with pytest.raises(EffectUnknown):
        call(graph, GO, THREAD, durability=durability)
    assert model.heard == ["ada"]
    assert "It failed." not in str(graph.get_state(THREAD).values)


def test_the_retry_middleware_lets_a_doubt_pass_under_another_saver(client):
    graph = retrying(model := Insistent(), effect_tool(client, mailer([], 1)), InMemorySaver())
    with pytest.raises(EffectUnknown):
        graph.invoke(GO, THREAD)
    assert model.heard == ["ada"]


@pytest.mark.parametrize("handler", ["retry", "catch all"])
def test_the_model_does_not_hear_that_approval_is_awaited(client, handler):
    model = Insistent()
    graph = HANDLERS[handler](model, effect_tool(client, mailer([], policy="ask")), MemFenceSaver(client))
    with pytest.raises(ApprovalRequired) as pending:
        graph.invoke(GO, THREAD)
    client.approve(pending.value.effect_id)
    graph.invoke(None, THREAD)
    assert model.heard == ["ada", "sent"]


@pytest.mark.parametrize("failures", [1, 3])
def test_an_idempotent_tool_is_tried_again_only_under_its_key(client, failures):
    model, mail = Insistent(), effect_tool(client, mailer(sent := [], failures, idempotent=True))
    graph = retrying(model, mail, MemFenceSaver(client))
    with pytest.raises(TimeoutError) if failures == 3 else contextlib.nullcontext():
        graph.invoke(GO, THREAD)
    graph.invoke(None, THREAD)
    assert sent == sent[:1] * (failures + 1)
    assert model.heard == ["ada", "sent"]


def test_a_call_that_new_input_left_without_a_result_is_not_made_again(client):
    graph = agent(MemFenceSaver(client), effect_tool(client, mailer(sent := [], 1)))
    for _ in range(2):
        with pytest.raises(EffectUnknown) as doubt:
            graph.invoke(GO, THREAD)
    client.resolve(doubt.value.effect_id, applied=True, result="found in the outbox")
    assert graph.invoke(GO, THREAD)["messages"][-1].content == "done: found in the outbox"
    assert len(sent) == 1
    assert graph.invoke(GO, THREAD)["messages"][-1].content == "done: sent"  # the model had heard, so this one is new


def test_an_agent_that_gets_new_input_during_a_doubt_does_not_call_again(client):
    graph = retrying(Insistent(), effect_tool(client, mailer(sent := [], 1)), MemFenceSaver(client))
    for _ in range(2):
        with pytest.raises(EffectUnknown):
            graph.invoke(GO, THREAD)
    assert len(sent) == 1


def test_a_harmless_error_does_reach_the_model(client):
    model, mail = Insistent(), effect_tool(client, mailer([], 1, harmless=TimeoutError))
    catching(model, mail, MemFenceSaver(client)).invoke(GO, THREAD)
    assert model.heard == ["ada", "It failed.", "sent"]


def test_a_tool_whose_own_graph_ends_in_doubt_is_in_doubt_too(client):
    inner = agent(None, effect_tool(client, mailer([], 1)))

    def delegate(to: str) -> None:
        """Has another agent do it."""
        inner.invoke({"messages": to})

    with pytest.raises(EffectUnknown):
        agent(MemFenceSaver(client), effect_tool(client, delegate)).invoke(GO, THREAD)
    assert [effect.state for effect in client.effects()] == ["unknown"] * 2


def test_a_tool_may_run_an_agent_on_another_thread(client):
    inner = agent(MemFenceSaver(client), effect_tool(client, mailer(sent := [])))

    def delegate(to: str) -> None:
        """Has another agent do it."""
        inner.invoke({"messages": to}, {"configurable": {"thread_id": "other"}})

    agent(MemFenceSaver(client), effect_tool(client, delegate)).invoke(GO, THREAD)
    assert len(sent) == 1


class Slow(InMemorySaver):
    """Saves the model's call only once somebody has looked for it in vain."""

    def __init__(self):
        super().__init__()
        self.missed = threading.Event()

    def get_tuple(self, config):
        found = super().get_tuple(config)
        if not found and config["configurable"].get("checkpoint_id"):
            self.missed.set()
        return found

    def put(self, config, checkpoint, *rest):
        if "send_mail" in str(checkpoint):
            assert self.missed.wait(30)
        return super().put(config, checkpoint, *rest)


def test_by_default_a_tool_starts_only_once_its_call_is_saved(client):
    def send_mail(to: str) -> bool:
        """Says whether a crash now would lose its call."""
        return "send_mail" not in str(saver.get_tuple(THREAD).checkpoint)

    graph = agent(saver := Slow(), effect_tool(client, send_mail))
    assert graph.invoke(GO, THREAD)["messages"][-1].content == "done: false"


@both_ways
def test_a_run_that_has_lost_its_thread_starts_no_tool(client, call):
    other = inside(lambda state: None, MemFenceSaver(client))

    def call_ids():
        overtaking = threading.Thread(target=overtake)
        overtaking.start()
        overtaking.join()
        return ["call"]

    def overtake():
        while True:  # the run's first saves may overtake this one
            with contextlib.suppress(StaleHead):
                return other.invoke(GO, THREAD)

    graph = agent(MemFenceSaver(client), effect_tool(client, mailer(sent := [])), call_ids)
    with pytest.raises(StaleHead):
        call(graph, GO, THREAD)
    assert sent == []


def test_where_the_call_is_never_saved_the_tool_is_refused(client, monkeypatch):
    mail, saver = effect_tool(client, mailer(sent := [])), MemFenceSaver(client)
    with pytest.raises(ConfigError, match='durability="exit"'):
        agent(saver, mail).invoke(GO, THREAD, durability="exit")
    with pytest.raises(ConfigError, match="checkpointer=False"):
        inside(agent(False, mail), saver).invoke(GO, THREAD)
    monkeypatch.setattr(_gates, "_PATIENCE", 0)
    monkeypatch.setattr(_gates, "_DURABILITY", "__pregel_renamed")
    with pytest.raises(Unavailable, match="not saved"):
        agent(saver, mail).invoke(GO, THREAD, durability="exit")
    monkeypatch.setattr(_gates, "CONFIG_KEY_CHECKPOINTER", "__pregel_renamed")
    with pytest.raises(ConfigError, match="finds its checkpointer"):
        agent(saver, mail).invoke(GO, THREAD)
    assert sent == []


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_subgraph_that_saves_may_call_a_tool(client, checkpointer):
    graph = inside(agent(checkpointer, effect_tool(client, mailer([]))), MemFenceSaver(client))
    assert graph.invoke(GO, THREAD)["messages"][-1].content == "done: sent"
