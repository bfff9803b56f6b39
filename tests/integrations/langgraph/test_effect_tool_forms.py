"""effect_tool with functions that ask, that are wrapped, or whose arguments are not the same twice."""

import dataclasses
import datetime
import uuid
from functools import partial
from typing import Annotated

import pytest

pytest.importorskip("langgraph")

from harness import stored_keys
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from saver_agent import THREAD
from saver_graphs import ainvoke, invoke

from memfence_redis import ApprovalRequired, ConfigError, EffectMismatch, InvalidInput, MemFence, tool
from memfence_redis._store.addresses import business_address
from memfence_redis.integrations.langgraph import MemFenceSaver, effect_tool
from memfence_redis.integrations.langgraph._notes import key_of

GO = {"messages": "go"}


def calling(client, function, *arguments, **options):
    """A graph whose model makes one call with each of the arguments, in one message."""
    wrapped = effect_tool(client, function, **options)
    calls = [{"name": wrapped.name, "args": given, "id": f"c{number}"} for number, given in enumerate(arguments)]
    nodes = [("model", lambda state: {"messages": AIMessage("", tool_calls=calls)}), ("tools", ToolNode([wrapped]))]
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "model").compile(MemFenceSaver(client))


def approve(client, graph, given):
    with pytest.raises(ApprovalRequired) as pending:
        graph.invoke(given, THREAD)
    return client.approve(pending.value.effect_id).arguments


def booker(booked):
    def book(hotel: str) -> str:
        """Books a room."""
        if hotel == "free" or interrupt(hotel) == "yes":
            booked.append(hotel)
        return "done"

    return book


@pytest.mark.parametrize("call", [invoke, ainvoke])
def test_an_interrupt_pauses_the_graph_and_leaves_nothing_in_doubt(client, call):
    graph = calling(client, booker(booked := []), {"hotel": "Inn"})
    assert call(graph, GO, THREAD)["__interrupt__"][0].value == "Inn"
    assert list(client.effects()) == booked == []
    call(graph, Command(resume="yes"), THREAD)
    call(graph, None, graph.get_state(THREAD).parent_config)
    assert booked == ["Inn"]


def test_an_answer_reaches_only_the_call_that_asked(client):
    graph = calling(client, booker(booked := []), {"hotel": "Inn"}, {"hotel": "Ritz"}, {"hotel": "free"})
    (asked,) = graph.invoke(GO, THREAD)["__interrupt__"]
    results = [message.content for message in graph.invoke(Command(resume="yes"), THREAD)["messages"][-3:]]
    assert sorted(booked) == [asked.value, "free"]
    assert results.count("done") == 2 and "Make this call again" in results[asked.value == "Inn"]

    graph.invoke(None, graph.get_state(THREAD).parent_config)  # where the one that asked is only replayed
    assert len(booked) == 2


@pytest.mark.parametrize("change", [("_SCRATCHPAD", "__pregel_renamed"), ("interrupt", lambda question: "yes")])
def test_a_call_is_refused_if_anothers_answer_cannot_be_hidden_from_it(client, monkeypatch, change):
    graph = calling(client, booker(booked := []), {"hotel": "Inn"}, {"hotel": "Ritz"})
    (asked,) = graph.invoke(GO, THREAD)["__interrupt__"]
    monkeypatch.setattr(f"memfence_redis.integrations.langgraph._tools.{change[0]}", change[1])
    with pytest.raises(ConfigError, match="where interrupt"):
        graph.invoke(Command(resume="yes"), THREAD)
    assert set(booked) <= {asked.value}


def test_a_tool_that_asks_and_needs_approval_is_approved_for_each_start(client):
    graph = calling(client, tool(booker(booked := []), policy="ask"), {"hotel": "Inn"})
    approve(client, graph, GO)
    assert graph.invoke(None, THREAD)["__interrupt__"]
    approve(client, graph, Command(resume="yes"))
    graph.invoke(None, THREAD)
    assert booked == ["Inn"]


@dataclasses.dataclass(frozen=True)
class Line:
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class Order(BaseModel):
    model_config = ConfigDict(frozen=True)
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]
    lines: list[Line]
    placed: datetime.datetime = Field(default_factory=datetime.datetime.now, alias="placedAt")


ORDER = {"order": {"cents": 3, "lines": [{}]}}


def payer(paid, policy):
    @tool(policy=policy)
    def pay(order: Order, slip: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> None:
        """Pays."""
        lines = [{"id": str(line.id)} for line in order.lines]
        placed = order.placed.isoformat()
        paid.append({"order": {"cents": order.cents, "lines": lines, "placedAt": placed}, "slip": str(slip)})

    return pay


@pytest.mark.parametrize("key", [None, lambda order, slip: "order 1", lambda order, slip: str(slip)])
def test_generated_values_are_made_once_and_run_as_approved(client, key):
    graph = calling(client, payer(paid := [], "ask"), ORDER, key=key)
    shown = approve(client, graph, GO)
    ainvoke(graph, None, THREAD)
    graph.invoke(None, graph.get_state(THREAD).parent_config)
    assert paid == [shown] and shown["order"]["cents"] == 300


def test_a_business_key_ignores_generated_values_but_not_the_models(client):
    pay, key = payer(paid := [], "allow"), lambda order, slip: "order 1"
    for _ in range(2):
        calling(client, pay, ORDER, key=key).invoke(GO, THREAD)
    with pytest.raises(EffectMismatch):
        calling(client, pay, {"order": {"cents": 4, "lines": [{}]}}, key=key).invoke(GO, THREAD)
    assert len(paid) == 1


def postpone(shop, to: datetime.date, user: str) -> str:
    """Postpones a delivery."""
    return f"{shop} {to.day} {user}"


class Postponer:
    """Postpones a delivery."""

    def __call__(self, to: "datetime.date") -> str:
        return postpone("north", to, "ada")


CHECKED = tool(postpone, policy=lambda shop, to, user: "allow" if (to.year, user) == (2026, "ada") else "never")


@pytest.mark.parametrize(
    "function",
    [
        tool(partial(postpone, "north", user="ada"), name="later"),
        partial(CHECKED, "north", user="ada"),
        tool(Postponer(), name="later"),
    ],
)
def test_the_model_sees_only_what_a_wrapper_leaves_open(client, function):
    wrapped = effect_tool(client, function)
    assert (wrapped.description, list(wrapped.tool_call_schema.model_fields)) == ("Postpones a delivery.", ["to"])
    graph = calling(client, function, {"to": "2026-01-02", "user": "bo"})
    assert graph.invoke(GO, THREAD)["messages"][-1].content == "north 2 ada"


def unresolved(to: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(("function", "cause"), [(partial(postpone, "north"), "no name"), (unresolved, "not imported")])
def test_what_cannot_be_described_is_refused(client, function, cause):
    with pytest.raises(InvalidInput, match=cause):
        effect_tool(client, function)


@pytest.mark.parametrize(("call", "encrypt"), [(invoke, True), (ainvoke, True), (invoke, False)])
def test_an_encrypted_store_holds_no_plain_hash_of_the_arguments(client, one_backend, call, encrypt):
    def greet(name: Annotated[str, AfterValidator(str.upper)]) -> str:
        """Greets."""
        return name

    with MemFence.from_url(client.url, prefix=client.prefix, secret="s", encrypt=encrypt) as fence:
        call(calling(fence, greet, {"name": "ada"}, key=lambda name: "greeting"), GO, THREAD)
    guess = business_address(client.prefix, "langgraph_note", key_of("greeting", '{"name": "ada"}')).key
    assert (guess in repr(list(stored_keys(one_backend, client.prefix)))) == (not encrypt)
