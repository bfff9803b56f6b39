"""What a thread costs, and looking after it."""

import json
import secrets

import pytest

pytest.importorskip("langgraph")

from harness import eventually
from langgraph.types import Command
from saver_graphs import STATES, Delta, Plain, Transcript, ask, calling, chain, note, reply, stored, texts, thread

from memfence_redis import Damaged, InvalidInput, MemFence, StaleHead
from memfence_redis.integrations.langgraph import MemFenceSaver


@pytest.fixture
def saver(client):
    return MemFenceSaver(client)


def size(client):
    return sum(len(json.dumps(entry.payload)) for entry in client.history("t", "langgraph"))


def talk(graph, turns, first=0):
    for turn in range(first, first + turns):
        graph.invoke(note(str(turn)), {"configurable": {"thread_id": "t", "run_id": f"run {turn}"}})
    return [text for turn in range(first + turns) for text in (str(turn), f"re {turn}")]


def spy(monkeypatch, before=lambda: None):
    """Records how many entries each find() returns."""
    counts, find = [], MemFence.find

    def counting(*args):
        before()
        found = find(*args)
        counts.append(sum(map(bool, found)))
        return found

    monkeypatch.setattr(MemFence, "find", counting)
    return counts


def test_an_unchanged_channel_is_not_stored_again_by_later_runs_or_other_workers(saver, client):
    document = secrets.token_hex(50_000)
    chain(saver, reply).invoke(note("a") | {"document": document}, thread())
    before = size(client)
    graph = chain(MemFenceSaver(client), reply)
    talk(graph, 5)
    assert size(client) - before < len(document)
    assert graph.get_state(thread()).values["document"] == document


def test_a_transcript_stores_each_message_once_however_long_it_gets(saver, client):
    graph = chain(saver, reply, state=Transcript)
    talk(graph, 20)
    half = size(client)
    assert talk(graph, 20, first=20) == stored(graph)
    assert size(client) < 2.2 * half


def test_loading_reads_no_more_as_the_thread_grows(saver, monkeypatch):
    graph = chain(saver, lambda state: {})
    graph.invoke({"document": "d"}, thread())
    first, counts = graph.get_state(thread()).config, spy(monkeypatch)
    for _ in range(30):
        graph.invoke({"log": []}, thread(), durability="sync")
    for config in (thread(), first):
        counts.clear()
        assert saver.get_tuple(config).checkpoint["channel_values"]["document"] == "d"
        assert len(counts) <= 2
        assert sum(counts) <= 4


def test_a_long_history_is_listed_whole_and_in_pages(saver):
    talk(chain(saver, lambda state: {}), 50)
    config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    everything = list(saver.list(config))
    assert [found.metadata["step"] for found in everything] == list(range(148, -2, -1))
    assert list(saver.list(config, before=everything[99].config, limit=20)) == everything[100:120]
    assert list(saver.list(everything[7].config)) == [everything[7]]
    assert list(saver.list(config, limit=0)) == []


@pytest.mark.parametrize("state", STATES)
def test_a_pruned_thread_is_smaller_verifies_and_goes_on(saver, client, state):
    graph = chain(saver, reply, state=state)
    expected, before = talk(graph, 9), size(client)
    saver.prune(["t"])
    pruned = client.head("t", "langgraph")
    saver.prune(["t"])
    assert client.head("t", "langgraph") == pruned
    assert size(client) < before / 2
    assert [texts(found.values) for found in graph.get_state_history(thread())] == [expected]
    assert talk(graph, 2, first=9) == stored(graph)
    assert client.verify("t").ok


@pytest.mark.parametrize("state", STATES)
def test_deleting_runs_and_copying_leave_every_other_checkpoint_whole(saver, client, state):
    graph = chain(saver, reply, state=state)
    talk(graph, 6)
    before = [(found.metadata["run_id"], found.values) for found in graph.get_state_history(thread())]
    saver.delete_for_runs(["run 0", "run 3", "run 5"])
    saver.copy_thread("t", "copy")
    for name in ("t", "copy"):
        after = [(found.metadata["run_id"], found.values) for found in graph.get_state_history(thread(name))]
        assert after == [pair for pair in before if pair[0] in ("run 1", "run 2", "run 4")]
        assert texts(graph.invoke(note("z"), thread(name)))[-4:] == ["4", "re 4", "z", "re z"]
        assert client.verify(name).ok
    with pytest.raises(InvalidInput, match="already has checkpoints"):
        saver.copy_thread("t", "copy")


def test_an_interrupted_subgraph_resumes_after_pruning_and_in_a_copy(saver, client):
    graph = chain(saver, calling(chain(None, reply, ask)))
    graph.invoke(note("a"), thread())
    saver.prune(["t"])
    saver.copy_thread("t", "copy")
    for name in ("t", "copy"):
        assert texts(graph.invoke(Command(resume=name), thread(name))) == ["a", f"sub answer {name}"]
        assert client.verify(name).problems == ()


@pytest.mark.parametrize("state", [Plain, Delta])
def test_a_read_survives_a_prune_in_the_middle_of_it(saver, monkeypatch, state):
    graph = chain(saver, reply, state=state)
    if state is Plain:
        graph.invoke({"document": "stored long ago"}, thread(), interrupt_before=["n0"])
    expected, prunes = talk(graph, 2), [lambda: saver.prune(["t"])]
    graph.invoke(note("x"), thread(), interrupt_before=["n0"])
    spy(monkeypatch, before=lambda: prunes and prunes.pop()())
    assert stored(graph) == [*expected, "x"]
    assert not prunes


@pytest.mark.parametrize("commits", [1, 2])
def test_a_run_in_the_middle_of_a_prune_wins_and_loses_nothing(saver, client, monkeypatch, commits):
    graph, commit, seen = chain(saver, reply), MemFence.commit, []
    graph.invoke(note("a"), thread(), durability="exit")
    graph.invoke(note("b"), thread(), durability="exit")

    def interleaved(*args, **options):
        seen.append(args)
        if len(seen) == commits:
            graph.invoke(note("c"), thread())
        return commit(*args, **options)

    monkeypatch.setattr(MemFence, "commit", interleaved)
    with pytest.raises(StaleHead, match="Nothing was lost"):
        saver.prune(["t"])
    assert stored(graph) == ["a", "re a", "b", "re b", "c", "re c"]
    assert len(list(saver.list(thread()))) == 5


def test_a_run_just_after_a_prunes_last_commit_keeps_what_it_refers_to(saver, monkeypatch):
    graph, prune = chain(saver, reply), MemFence.prune
    graph.invoke(note("a") | {"document": "d"}, thread())
    monkeypatch.setattr(MemFence, "prune", lambda *args, **options: (talk(graph, 1), prune(*args, **options))[1])
    saver.prune(["t"])
    assert graph.get_state(thread()).values["document"] == "d"


def test_damage_is_raised_and_verify_names_it(saver, client, one_backend, memfence):
    graph = chain(saver, reply)
    graph.invoke(note("a") | {"document": "d"}, thread())
    assert memfence("verify", "t").returncode == 0
    assert "langgraph" in memfence("show", "t").stdout
    (home,) = [
        e.mem_rev
        for e in client.history("t", "langgraph")
        if isinstance(e.payload.get("values", {}).get("document"), str)
    ]
    key, field = one_backend.key(client, "data", "t"), f"{home}:langgraph"
    one_backend.raw.hset(key, field, one_backend.raw.hget(key, field).replace(b"document", b"documenT"))
    with pytest.raises(Damaged):
        graph.get_state(thread())
    assert [problem.mem_rev for problem in client.verify("t").problems] == [home]


def test_pruning_behind_the_savers_back_keeps_the_thread_whole(saver, client):
    graph = chain(saver, reply)
    graph.invoke(note("a") | {"document": "d"}, thread())
    talk(graph, 2)
    before = list(graph.get_state_history(thread()))
    assert client.prune("t", "langgraph", keep=3) == 0
    assert list(graph.get_state_history(thread())) == before


def test_a_thread_expires_like_any_task(saver, client):
    graph = chain(saver, reply)
    talk(graph, 1)
    assert client.expire("t", 0)
    eventually(lambda: (client.sweep(), not list(client.tasks()))[1])
    assert stored(graph) == []
    assert talk(graph, 1) == stored(graph)


def test_a_client_that_limits_chains_is_refused(client):
    with MemFence.from_url(client.url, max_chain=9) as limited, pytest.raises(InvalidInput, match="max_chain"):
        MemFenceSaver(limited)
