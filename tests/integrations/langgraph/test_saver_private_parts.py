"""A LangGraph release may change the private parts that the saver relies on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("langgraph")

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptWrite
from saver_graphs import Transcript, ainvoke, chain, note, reply, thread

from memfence_redis import ConfigError
from memfence_redis.integrations.langgraph import MemFenceSaver, _self_test, _writers

PROGRAM = """
import sys

import langgraph.graph, langgraph.prebuilt, langgraph.channels.transcript, langgraph.checkpoint.memory
from langgraph.checkpoint.serde import types

del types._TranscriptRef

from saver_graphs import Plain, Transcript, chain, note, reply, thread
from memfence_redis import ConfigError, MemFence
from memfence_redis.integrations.langgraph import MemFenceSaver

with MemFence.from_url(sys.argv[1], prefix=sys.argv[2]) as fence:
    graph, config = chain(MemFenceSaver(fence), reply, state=Plain), {"configurable": {"thread_id": "plain"}}
    graph.invoke(note("a"), config)
    print(len(graph.invoke(note("b"), config)["log"]))
    try:
        chain(MemFenceSaver(fence), reply, state=Transcript).get_state(thread())
    except ConfigError as error:
        print(error)
"""


def test_only_threads_with_a_transcript_fail(client):
    chain(MemFenceSaver(client), reply, state=Transcript).invoke(note("a"), thread())
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-c", PROGRAM, client.url, client.prefix]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.startswith("4\nmemfence relies on the form in which a TranscriptChannel"), done.stderr


def test_a_transcript_with_a_new_field_is_not_stored_without_it(client, monkeypatch):
    monkeypatch.setattr(_TranscriptWrite, "_fields", (*_TranscriptWrite._fields, "removed"))
    with pytest.raises(ConfigError, match="TranscriptChannel"):
        chain(MemFenceSaver(client), reply, state=Transcript).invoke(note("a"), thread())


@pytest.fixture
def untested():
    _self_test.require_guarded_writes.cache_clear()


@pytest.mark.parametrize(("name", "value"), [("_IN_A_RUN", "__pregel_renamed"), ("_FILLED_IN", {"dropped"})])
def test_a_langgraph_that_fills_in_its_configs_another_way_is_refused(client, untested, monkeypatch, name, value):
    monkeypatch.setattr(_writers, name, value)
    with pytest.raises(ConfigError, match=r"lost updates, which has changed in langgraph \d"):
        MemFenceSaver(client)


@pytest.mark.parametrize("method", ["get_tuple", "aget_tuple"])
def test_a_langgraph_that_loads_with_a_copy_of_its_config_is_refused(client, untested, monkeypatch, method):
    load = getattr(_self_test._Witness, method)

    def with_a_copy(saver, config):
        return load(saver, {**config, "configurable": {**config["configurable"]}})

    monkeypatch.setattr(_self_test._Witness, method, with_a_copy)
    with pytest.raises(ConfigError, match="lost updates"):
        MemFenceSaver(client)


def test_the_self_test_stays_out_of_a_graph_that_is_running(client, untested):
    async def node(state):
        MemFenceSaver(client)
        return note("b")

    ainvoke(chain(saver := InMemorySaver(), node), note("a"), thread())
    assert {saved.config["configurable"]["checkpoint_ns"] for saved in saver.list(None)} == {""}
