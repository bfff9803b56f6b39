"""LangGraph's features behave as they do on its own in-memory saver."""

import copy
import json

import pytest

pytest.importorskip("langgraph")

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from saver_graphs import (
    DURABILITIES,
    STATES,
    Plain,
    ainvoke,
    ask,
    calling,
    chain,
    invoke,
    note,
    reply,
    stored,
    texts,
    thread,
)

from memfence_redis import ConfigError, InvalidInput
from memfence_redis.integrations.langgraph import MemFenceSaver


@pytest.fixture
def saver(client):
    return MemFenceSaver(client)


def history(graph):
    return [
        (texts(state.values), state.next, state.metadata.get("source"), state.metadata["step"], len(state.interrupts))
        for state in graph.get_state_history(thread())
    ]


def travel(saver, state, call, durability):
    graph, seen = chain(saver, reply, ask, reply, state=state), []

    def go(input_, config):
        seen.append((texts(call(graph, input_, config, durability=durability)), stored(graph)))
        return graph.get_state(thread()).config

    asked = go(note("a"), thread())
    done = go(Command(resume="one"), thread())
    go(note("b"), thread())
    go(None, asked)  # a replay
    go(Command(resume="two"), thread())
    go(note("c"), done)  # new input on an old checkpoint
    go(Command(resume="three", update=note("extra")), thread())
    go(None, graph.update_state(asked, note("edited"), as_node="n1"))
    graph.update_state(thread(), {"log": [note("rewritten")["log"][0].model_copy(update={"id": "a"})]})
    go(note("d"), graph.update_state(done, None, as_node="__copy__"))
    graph.bulk_update_state(thread(), [[(note("x"), "n1", None)], [(note("y"), "n2", None)]])
    return seen, history(graph)


@pytest.mark.parametrize(("call", "durability"), [(invoke, "sync"), (ainvoke, "async"), (invoke, "exit")])
@pytest.mark.parametrize("state", STATES)
def test_interrupts_time_travel_forks_and_updates(saver, client, state, call, durability):
    assert travel(saver, state, call, durability) == travel(InMemorySaver(), state, call, durability)
    assert client.verify("t").ok


def travel_in_subgraph(saver, persistent, durability):
    graph, seen = chain(saver, reply, chain(persistent, reply, ask, reply)), []

    def go(input_, config):
        seen.append(texts(graph.invoke(input_, config, durability=durability)))
        return graph.get_state(thread(), subgraphs=True)

    asked = go(note("a"), thread())
    go(Command(resume="one"), thread())
    inner = go(note("b"), thread()).tasks[0].state.config
    graph.update_state(inner, note("edited"), as_node="n0")
    go(Command(resume="two"), thread())
    go(None, asked.config)
    go(Command(resume="three"), thread())
    go(None, inner)
    go(Command(resume="four"), thread())
    return seen, history(graph)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("persistent", [None, True])
def test_subgraphs(saver, client, persistent, durability):
    assert travel_in_subgraph(saver, persistent, durability) == travel_in_subgraph(
        InMemorySaver(), persistent, durability
    )
    assert client.verify("t").ok


@pytest.mark.parametrize("call", [invoke, ainvoke])
@pytest.mark.parametrize("persistent", [None, True])
def test_a_runs_own_parallel_tasks_and_subgraphs_do_not_conflict(saver, call, persistent):
    builder = StateGraph(Plain).add_node("each", calling(chain(persistent, reply)))
    builder.add_conditional_edges(START, lambda _: [Send("each", note(str(number))) for number in range(20)])
    graph = builder.compile(saver)
    assert texts(call(graph, {"log": []}, thread())) == stored(graph) == [f"sub re {number}" for number in range(20)]
    assert len(saver.get_tuple(graph.get_state(thread()).parent_config).pending_writes) == 20


def test_a_blocking_subgraph_called_on_the_event_loop_does_not_deadlock(saver):
    blocking_node = calling(chain(None, reply))

    async def node(state):
        return blocking_node(state)

    assert texts(ainvoke(chain(saver, reply, node), note("a"), thread()))[-1] == "sub re re a"


def test_finished_tasks_are_not_run_again_on_resuming(saver):
    runs = []

    @task
    def double(number):
        runs.append(number)
        return number * 2

    @entrypoint(checkpointer=saver)
    def flow(numbers):
        return [future.result() for future in map(double, numbers)] + [interrupt("one"), interrupt("two")]

    flow.invoke([1, 2], thread())
    flow.invoke(Command(resume=5), thread())
    assert flow.invoke(Command(resume=6), thread()) == [2, 4, 5, 6]
    assert sorted(runs) == [1, 2]


def test_nothing_of_the_savers_shows_in_configs_metadata_or_streams(saver):
    def node(state, config):
        copy.deepcopy({name: part for name, part in config["configurable"].items() if "memfence" in name})

    graph, config = chain(saver, node), thread()
    assert "memfence" not in str(list(graph.stream(note("a"), config, stream_mode="debug")))
    state = graph.get_state(config)
    assert config == thread()
    assert state.config["configurable"].keys() == {"thread_id", "checkpoint_ns", "checkpoint_id"}
    assert "memfence" not in json.dumps([state.metadata, state.parent_config, graph.update_state(config, note("b"))])


@pytest.mark.parametrize("text", ["user:{42} é/#1 %41\n\0", "", "x" * 600, "\ud800", "a//b", "=" * 170], ids=range(6))
def test_any_text_names_a_thread_or_a_namespace(saver, text):
    places = {(text, ""), (text, text), ("t", text), (text + "!", text + "!")}
    for name, namespace in places:
        config = saver.put(
            {"configurable": {"thread_id": name, "checkpoint_ns": namespace}}, empty_checkpoint(), {}, {}
        )
        assert saver.get_tuple(config).config == config
    saver.copy_thread(text + "!", "copy")
    saver.prune([text])
    listed = [found.config["configurable"] for found in saver.list(None)]
    assert {(names["thread_id"], names["checkpoint_ns"]) for names in listed} == places | {("copy", text + "!")}
    saver.delete_thread(text)
    assert list(saver.list(thread(text))) == []


def test_the_serializer_sees_every_value(client):
    class Cipher:
        def encrypt(self, plaintext):
            return "reversed", plaintext[::-1]

        def decrypt(self, name, ciphertext):
            return ciphertext[::-1]

    for state in STATES:
        graph = chain(MemFenceSaver(client, serde=EncryptedSerializer(Cipher())), reply, state=state)
        graph.invoke(note("a"), thread(state.__name__))
        assert stored(graph, thread(state.__name__)) == ["a", "re a"]
        payloads = str([entry.payload for entry in client.history(state.__name__, "langgraph")])
        assert "msgpack+reversed:" in payloads
        assert "msgpack:" not in payloads


def test_mistakes_are_named(saver, client):
    with pytest.raises(InvalidInput, match="not a memfence client"):
        MemFenceSaver("redis://localhost")
    with pytest.raises(InvalidInput, match="names no thread"):
        saver.get_tuple({"configurable": {}})
    with pytest.raises(InvalidInput, match="keep_latest"):
        saver.prune(["t"], strategy="all")
    client.commit(client.head("t", "langgraph"), "mine", agent_id="me")
    with pytest.raises(ConfigError, match="other than checkpoints"):
        saver.get_tuple(thread())
