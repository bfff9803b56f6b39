"""Small graphs for the saver's tests, and ways to call them."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

DURABILITIES = ["sync", "async", "exit"]


def extend(log, batches):
    return [*(log or ()), *(item for batch in batches for item in batch)]


class Plain(TypedDict, total=False):
    log: Annotated[list, operator.add]
    document: str


class Delta(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


class Transcript(TypedDict):
    log: Annotated[list, TranscriptChannel(list)]


STATES = [Plain, Delta, Transcript]


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


def note(*texts):
    return {"log": [AIMessage(text, id=text) for text in texts]}


def texts(values):
    return [message.content for message in values.get("log", ())]


def stored(graph, config=None):
    return texts(graph.get_state(config or thread()).values)


def reply(state):
    return note(f"re {texts(state)[-1]}")


def ask(state):
    return note(f"answer {interrupt('well?')}")


def chain(saver, *nodes, state=Plain):
    builder = StateGraph(state).add_edge(START, "n0")
    return builder.add_sequence([(f"n{number}", node) for number, node in enumerate(nodes)]).compile(saver)


def calling(subgraph):
    """A node that adds the last thing the subgraph said."""
    return lambda state: note(f"sub {texts(subgraph.invoke({'log': state['log'][-1:]}))[-1]}")


def invoke(graph, *args, **options):
    return graph.invoke(*args, **options)


def ainvoke(graph, *args, **options):
    return asyncio.run(graph.ainvoke(*args, **options))
