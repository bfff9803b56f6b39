"""Each framework with a real model: a turn ends badly after an approved refund, and the next turn knows of it."""

import asyncio

import agents
import pydantic_ai
import pytest
from harness import eventually
from langchain_core.messages import convert_to_messages, convert_to_openai_messages
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from llama import ASKING, FOLLOWING_UP, PATIENCE, check_the_next_turn_knew, each_ending, llama_fixture, model_fixture  # noqa: F401
from openai import AsyncOpenAI, BadRequestError
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from memfence_redis import App, ApprovalRequired, Worker, tool
from memfence_redis.integrations import openai_agents as for_openai
from memfence_redis.integrations import pydantic_ai as for_pydantic_ai
from memfence_redis.integrations.langgraph import MemFenceSaver, effect_tool

pytestmark = [each_ending, pytest.mark.timeout(3 * PATIENCE)]
ASK_FIRST = {"refund": {"policy": "ask"}}


def refunder(paid):
    def refund(order_id: str, cents: int) -> str:
        """Refund all or part of an order."""
        paid.append((order_id, cents))
        return f"refunded {cents} cents"

    return refund


def openai_for(model):
    return AsyncOpenAI(base_url=model.url, api_key="none", max_retries=0)


async def pydantic_ai_turn(step, openai, refund):
    agent = pydantic_ai.Agent(OpenAIChatModel("small", provider=OpenAIProvider(openai_client=openai)), tools=[refund])
    return (await for_pydantic_ai.run_agent(step, agent, step.input, tool_options=ASK_FIRST)).output


async def openai_agents_turn(step, openai, refund):
    model, tools = agents.OpenAIChatCompletionsModel("small", openai), [agents.function_tool(refund)]
    agent, offline = agents.Agent("support", model=model, tools=tools), agents.RunConfig(tracing_disabled=True)
    return (
        await for_openai.run_agent(step, agent, step.input, tool_options=ASK_FIRST, run_config=offline)
    ).final_output


@pytest.mark.parametrize("turn", [pydantic_ai_turn, openai_agents_turn])
def test_run_agent(client, model, ending, turn):
    app, paid = App(), []

    @app.role("support", writes="chat", attempts=1)
    async def support(step):
        async with openai_for(model) as openai:
            return await turn(step, openai, refunder(paid))

    with Worker(app, client):
        first = client.submit("support", ASKING, task_id="chat")
        assert first.wait(PATIENCE).state == "blocked"
        client.approve(next(client.effects()).id)
        assert model.reached.wait(PATIENCE)
        if ending == "stop":
            first.cancel()
        eventually(lambda: first.status().state == {"stop": "cancelled", "failure": "failed"}[ending])
        answer = client.submit("support", FOLLOWING_UP, task_id="chat").result(PATIENCE)
    print("The model said:", answer)
    check_the_next_turn_knew(model)
    assert paid == [("A1", 4000)]


async def test_langgraph(client, model, ending):
    refund = effect_tool(client, tool(refunder(paid := []), policy="ask"))

    async def ask(state):
        messages, tools = convert_to_openai_messages(state["messages"]), [convert_to_openai_tool(refund)]
        async with openai_for(model) as openai:
            reply = await openai.chat.completions.create(model="small", messages=messages, tools=tools)
        return {"messages": convert_to_messages([reply.choices[0].message.model_dump(exclude_none=True)])}

    builder = StateGraph(MessagesState).add_node(ask).add_node("tools", ToolNode([refund])).add_edge("tools", "ask")
    graph = builder.add_edge(START, "ask").add_conditional_edges("ask", tools_condition).compile(MemFenceSaver(client))
    thread = {"configurable": {"thread_id": "chat"}}
    with pytest.raises(ApprovalRequired) as pending:
        await graph.ainvoke({"messages": ASKING}, thread)
    client.approve(pending.value.effect_id)
    first = asyncio.create_task(graph.ainvoke(None, thread))
    assert await asyncio.to_thread(model.reached.wait, PATIENCE)
    if ending == "stop":
        first.cancel()
    with pytest.raises(asyncio.CancelledError if ending == "stop" else BadRequestError):
        await first
    state = await graph.ainvoke({"messages": FOLLOWING_UP}, thread)
    print("The model said:", state["messages"][-1].content)
    check_the_next_turn_knew(model)
    assert paid == [("A1", 4000)]
