import datetime
import signal
import socket
import subprocess
import sys

import pytest

pytest.importorskip("langgraph")

import saver_agent
from langchain_core.runnables import RunnableConfig
from saver_agent import THREAD, agent, mailer
from saver_graphs import ainvoke, invoke

from memfence_redis import ApprovalRequired, EffectUnknown, InvalidInput, tool
from memfence_redis.integrations.langgraph import MemFenceSaver, effect_tool


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


def killed(client, outbox, when):
    """The same graph, after a process running it was killed."""
    command = [sys.executable, saver_agent.__file__, client.url, client.prefix, outbox, when]
    assert subprocess.run(command, timeout=100).returncode == -signal.SIGKILL
    graph = agent(MemFenceSaver(client), effect_tool(client, mailer(outbox)))
    assert graph.get_state(THREAD).next == ("tools",)
    assert outbox.read_text() == "ada\n"
    return graph


def test_killed_between_the_tool_and_its_checkpoint_the_tool_runs_once(client, outbox):
    graph = killed(client, outbox, "after")
    stopped = graph.get_state(THREAD).config
    for config in (THREAD, stopped):  # resuming, and then replaying
        assert graph.invoke(None, config)["messages"][-1].content == "done: sent to ada"
    assert outbox.read_text() == "ada\n"


def test_killed_inside_the_tool_it_waits_for_a_person(client, outbox):
    graph = killed(client, outbox, "inside")
    with pytest.raises(EffectUnknown) as unknown:
        graph.invoke(None, THREAD)
    client.resolve(unknown.value.effect_id, applied=True, result="it was sent")
    assert graph.invoke(None, THREAD)["messages"][-1].content == "done: it was sent"
    assert outbox.read_text() == "ada\n"


@pytest.mark.parametrize("call", [invoke, ainvoke])
def test_separate_calls_all_run_even_when_the_model_reuses_their_ids(client, outbox, call):
    graph = agent(MemFenceSaver(client), effect_tool(client, mailer(outbox)), lambda: ["call_0", "call_1"])
    for _ in range(2):
        call(graph, {"messages": "ada"}, THREAD)
    assert outbox.read_text() == "ada\n" * 4


def test_a_business_key_holds_across_calls_and_threads(client, outbox):
    graph = agent(MemFenceSaver(client), effect_tool(client, mailer(outbox), key=lambda to: f"welcome {to}"))
    for thread_id, to in enumerate(["ada", "ada", "bob"]):
        graph.invoke({"messages": to}, {"configurable": {"thread_id": thread_id}})
    assert outbox.read_text() == "ada\nbob\n"


@pytest.mark.parametrize("call", [invoke, ainvoke])
def test_a_declared_async_tool_keeps_its_policy_and_gets_its_key(client, call):
    @tool(policy="ask")
    async def refund(to: str, effect_key: str, cents: int = 5) -> list:
        """Pays back."""
        return [to, cents, len(effect_key) > 0]

    wrapped = effect_tool(client, refund)
    assert (wrapped.description, list(wrapped.tool_call_schema.model_fields)) == ("Pays back.", ["to", "cents"])
    graph = agent(MemFenceSaver(client), wrapped)
    with pytest.raises(ApprovalRequired) as pending:
        call(graph, {"messages": "ada"}, THREAD)
    client.approve(pending.value.effect_id)
    assert call(graph, None, THREAD)["messages"][-1].content == 'done: ["ada", 5, true]'


def test_a_tool_needs_a_description(client):
    def nameless(to: str): ...

    with pytest.raises(InvalidInput, match="no docstring"):
        effect_tool(client, nameless)


def test_a_tool_without_parameters_runs(client):
    def ping() -> str:
        """Pings."""
        return "pong"

    graph = agent(MemFenceSaver(client), effect_tool(client, ping))
    assert graph.invoke({"messages": "ada"}, THREAD)["messages"][-1].content == "done: pong"


@pytest.mark.parametrize("call", [invoke, ainvoke])
def test_a_date_reaches_the_tool_and_its_policy_as_a_date(client, call):
    @tool(policy=lambda to: "allow" if to.year == 2026 else "never", roles=["clerk"])
    def postpone(to: datetime.date) -> int:
        """Postpones."""
        return to.day

    with pytest.raises(InvalidInput, match="agent_id="):
        effect_tool(client, postpone)
    graph = agent(MemFenceSaver(client), effect_tool(client, postpone, agent_id="clerk"))
    assert call(graph, {"messages": "2026-01-02"}, THREAD)["messages"][-1].content == "done: 2"


def injected(settings: RunnableConfig): ...
def reserved(config: str): ...
def open_ended(to: str, **extra): ...
def positional(to: str, /): ...
def live(link: socket.socket): ...
def unordered(to: set[str]): ...


@pytest.mark.parametrize("function", [injected, reserved, open_ended, positional, live, unordered])
def test_a_signature_that_no_call_could_fill_is_refused_at_once(client, function):
    function.__doc__ = "Does it."
    with pytest.raises(InvalidInput, match="cannot take the parameter"):
        effect_tool(client, function)
