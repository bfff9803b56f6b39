"""Shows, once in a process, that this LangGraph carries a run's ThreadWriter to each of its writes.

That rests on how LangGraph copies its configs, which it does not promise. A write that had lost its writer would pass
for a direct call, and land unguarded.
"""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langsmith import tracing_context

from memfence_redis._util.dependencies import unsupported

from ._places import Place
from ._writers import ThreadWriter, root_writer


class _State(TypedDict):
    count: int


class _Witness(InMemorySaver):
    """Leaves and finds writers as MemFenceSaver does. Its async methods call these."""

    def __init__(self) -> None:
        super().__init__()
        self._left: list[ThreadWriter] = []
        self.found: list[bool] = []

    def get_tuple(self, config: RunnableConfig) -> Any:
        place = Place.of(config)
        self._left.append(ThreadWriter(place, root=root_writer(config, place)).begin(config))
        return super().get_tuple(config)

    def put(self, config: RunnableConfig, *args: Any, **rest: Any) -> Any:
        self._look(config)
        return super().put(config, *args, **rest)

    def put_writes(self, config: RunnableConfig, *args: Any, **rest: Any) -> None:
        self._look(config)
        super().put_writes(config, *args, **rest)

    def _look(self, config: RunnableConfig) -> None:
        writer = ThreadWriter.of(config)
        self.found.append(writer in self._left and bool(writer.root) == bool(writer.place.checkpoint_ns))


def _writes_are_guarded() -> bool:
    def graph_of(node: Any) -> Any:
        return StateGraph(_State).add_node("node", node).add_edge(START, "node")

    witness, state, config = _Witness(), {"count": 0}, {"configurable": {"thread_id": "memfence self-test"}}
    graph = graph_of(graph_of(lambda state: state).compile()).compile(witness)

    async def awaited() -> None:
        await graph.ainvoke(state, config)
        await graph.aupdate_state(config, state)

    with tracing_context(enabled=False):
        graph.invoke(state, config)
        graph.update_state(config, state)
        asyncio.run(awaited())
    return bool(witness.found) and all(witness.found)


@cache
def require_guarded_writes() -> None:
    with ThreadPoolExecutor(1) as apart:  # from the caller's event loop, and from any graph that it is running
        if not apart.submit(contextvars.Context().run, _writes_are_guarded).result():
            raise unsupported("langgraph", "the way in which a run's config reaches its writes, to stop lost updates")
