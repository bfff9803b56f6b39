"""What 0.3 stored reads back whole, and its work goes on without repeating anything."""

from collections import Counter

import dump_cases_3
import dumps
import pytest
from dump_app import happen, mail, world
from dump_reading import read_store_3
from fsspec.implementations.memory import MemoryFileSystem
from harness import eventually, lasting, leaked_keys

from memfence_redis import InvalidInput, Worker

CASES = dump_cases_3.IN_BOTH | dump_cases_3.PLAIN
only_plain = pytest.mark.parametrize("dump", ["0.3"], indirect=True)


@pytest.fixture(params=["0.3", "0.3_encrypted"])
def dump(request, monkeypatch):
    dump = dumps.read(request.param)
    if dump["secret"]:
        pytest.importorskip("cryptography")
    monkeypatch.setattr(MemoryFileSystem, "store", {})  # the archive
    world.calls = list(dump["calls"])
    return dump


@pytest.fixture(params=["default", *(pytest.param(name, marks=pytest.mark.wide) for name in ("cluster", "fakeredis"))])
def server(request, backends):
    return backends(request.param)


@pytest.fixture
def store(server, dump):
    with dumps.opened(server, dump, dumps.PREFIX) as fence:
        yield fence


def runs_of(fence, task_id):
    return [fence.run(task_id, run.run_id) for run in fence.runs(task_id)]


def calls_of(task_id):
    return sorted(word for task, word in map(str.split, world.calls) if task == task_id)


def ending(run):
    state = eventually(lambda: (state := run.status().state) in ("done", "failed", "cancelled") and state)
    return run.result() if state == "done" else state


def answer_everything(fence, task_ids):
    """Does what a person would, once. So a step that asked again would never end."""
    for item in list(fence.attention()):
        if item.kind == "approval":
            fence.approve(item.id, expect=item.version)
        elif item.kind == "doubt":
            fence.resolve(item.id, applied=True, result="sent", expect=item.version)
        elif item.kind == "dead_letter":
            fence.run(item.task_id, item.run_id).retry(budget=10)
    for task_id in task_ids:
        fence.signal(task_id, "signal", "answer")
    fence.resume("halted")


def test_everything_reads_as_it_did(store, dump):
    found = read_store_3(store)
    lapsed = [line for line in found["attention"] if line.startswith('["doubt", "stopped"')]  # its tool was running
    assert len(lapsed) == ("stopped" in found["tasks"])
    assert found == dump["read"] | {"attention": sorted(dump["read"]["attention"] + lapsed)}
    assert [task_id for task_id in store.tasks() if not store.verify(task_id).ok] == []
    assert [run.task_id for run in store.runs(tags={"invoice": "8"})] == ["buried"]
    assert {run.task_id for run in store.runs(group="acme")} == {"finished", "forked"}


def test_all_work_in_flight_ends_well_and_repeats_nothing(store, server, dump):
    cases = {task_id: case for task_id, case in CASES.items() if task_id in dump["read"]["tasks"]}
    answer_everything(store, cases)

    with Worker(dump_cases_3.build_app(), store):
        results = {task_id: sorted(map(ending, runs_of(store, task_id)), key=repr) for task_id in cases}
        assert runs_of(store, "forked")[0].result(30) == ["draft", "sent", "kept", "new"]
        eventually(lambda: "expiring" not in set(store.tasks()))

    assert results == {task_id: sorted(case.results, key=repr) for task_id, case in cases.items()}
    assert {task_id: calls_of(task_id) for task_id in cases} == {name: sorted(cases[name].calls) for name in cases}
    assert calls_of("forked") == ["draft", "new"]
    assert lasting(runs_of(store, "cut_off")[0].events(timeout=30)) == dump_cases_3.WORDS * 2
    assert [task_id for task_id in store.tasks() if not store.verify(task_id).ok] == []
    if dump["secret"]:
        assert store.head(store.restore(*store.archived("expiring")), "notes").payload == "something"
    else:
        events = {"still_racing": [], "child_cancelled": [], "child_overdue": [], "child_halted": ["from the child"]}
        assert {task_id: lasting(runs_of(store, task_id)[0].events(timeout=30)) for task_id in events} == events
        assert leaked_keys(server, store.prefix) == []


@only_plain
def test_the_hook_is_told_once_of_each_item(store):
    items = Counter(f"{item.kind}:{item.task_id}" for item in store.attention())
    assert {item.partition(":")[0] for item in items} == {"approval", "doubt", "question", "dead_letter", "blocked"}
    assert set(calls_of("notice")) & set(items) and set(items) - set(calls_of("notice"))

    with Worker(dump_cases_3.build_app(), store, roles=[]):
        eventually(lambda: Counter(calls_of("notice")) >= items)
    assert {item: calls_of("notice").count(item) for item in items} == items


def test_a_finished_run_is_forked_and_keys_keep_their_owners(store, dump):
    (run,) = runs_of(store, "finished")
    assert store.submit("agent", ["finished"], task_id="finished", key="once", group="acme").run_id == run.run_id
    with pytest.raises(InvalidInput):
        store.submit("agent", ["another"], task_id="finished", key="once", group="acme")
    assert store.effect(mail, {"task": "client", "word": "kept"}, key="kept") == "kept"
    assert store.effect(happen, {"task": "client", "word": "unnamed"}, key="unnamed") == "unnamed"
    assert world.calls == dump["calls"]

    with Worker(dump_cases_3.build_app(), store, roles=["agent"]):
        fork = run.fork(next(run.history()).step_id, task_id="again")
        assert fork.result(30) == ["draft", "sent", "kept"]
    assert calls_of("again") == ["draft"]


@only_plain
def test_each_framework_goes_on_with_its_turn(store):
    for extra in "pydantic_ai", "agents.run", "langgraph":
        pytest.importorskip(extra)
    import dump_agents
    from dump_graph import THREAD, build_graph
    from langgraph.types import Command

    assert build_graph(store).invoke(Command(resume="yes"), THREAD) == {"log": ["hello", "draft", "yes"]}
    assert calls_of("graph") == ["draft"]
    with Worker(dump_agents.build_app(), store):
        for role in dump_agents.ROLES:
            before, (item,) = calls_of(role), (item for item in store.attention() if item.task_id == role)
            store.approve(item.id)
            assert store.run(role, item.run_id).result(30) == ["Refunded.", "look", "refund"]
            assert calls_of(role) == sorted([*before, "second:refund", "second:model:3"])
