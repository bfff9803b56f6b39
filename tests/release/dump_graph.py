"""A LangGraph thread that stops to ask."""

import operator
from typing import Annotated, TypedDict

from dump_app import happen
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from memfence_redis.integrations.langgraph import MemFenceSaver

THREAD = {"configurable": {"thread_id": "graph"}}


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def build_graph(fence):
    builder = StateGraph(State)
    builder.add_node("draft", lambda state: {"log": [happen("graph", "draft")]})
    builder.add_node("ask", lambda state: {"log": [interrupt("Send it?")]})
    return builder.add_edge(START, "draft").add_edge("draft", "ask").compile(MemFenceSaver(fence))
