"""An agent that sends one mail. Run as a program, it is killed inside the tool or just after it."""

import os
import signal
import sys
import uuid
from pathlib import Path

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from memfence_redis import MemFence
from memfence_redis.integrations.langgraph import MemFenceSaver, effect_tool

THREAD = {"configurable": {"thread_id": "t"}}


def agent(saver, tool, call_ids=lambda: [uuid.uuid4().hex]):
    def model(state):
        last = state["messages"][-1]
        if isinstance(last, ToolMessage):
            return {"messages": AIMessage(f"done: {last.content}")}
        calls = [{"name": tool.name, "args": {"to": last.content}, "id": call_id} for call_id in call_ids()]
        return {"messages": AIMessage("", tool_calls=calls)}

    builder = StateGraph(MessagesState).add_node("model", model).add_node("tools", ToolNode([tool]))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(saver)


def mailer(outbox, then=lambda: None):
    def send_mail(to: str) -> str:
        """Sends a mail."""
        with outbox.open("a") as file:
            print(to, file=file)
        then()
        return f"sent to {to}"

    return send_mail


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class DiesBeforeSavingTheResult(MemFenceSaver):
    def put_writes(self, config, writes, *rest):
        if "sent to" in str(writes):
            die()
        super().put_writes(config, writes, *rest)

    def put(self, config, checkpoint, *rest):
        if "sent to" in str(checkpoint):
            die()
        return super().put(config, checkpoint, *rest)


if __name__ == "__main__":
    url, prefix, outbox, when = sys.argv[1:]
    fence = MemFence.from_url(url, prefix=prefix)
    tool = effect_tool(
        fence, mailer(Path(outbox), die if when == "inside" else lambda: None), lease=0.5 if when == "inside" else 30
    )
    agent(DiesBeforeSavingTheResult(fence), tool).invoke({"messages": "ada"}, THREAD)
