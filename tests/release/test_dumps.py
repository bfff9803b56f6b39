"""What the old releases stored reads back whole, and its work goes on without repeating anything."""

import contextlib
import json
import subprocess
import sys
import uuid
from collections import Counter

import dump_cases
import dump_cases_2
import dumps
import pytest
from dump_app import PAYLOAD, Old, build_app, charge, fails_after, has_happened, mail, named_by_enum, refund, world
from dump_reading import read_store
from harness import eventually, lasting, leaked_keys

from memfence_redis import (
    ApprovalRequired,
    Denied,
    EffectUnknown,
    InvalidInput,
    NotOwner,
    StaleDecision,
    Unavailable,
    Worker,
)
from memfence_redis._store import reads

CASES = dump_cases.RESTING | dump_cases.INTERRUPTED | dump_cases.RELAYED
CASES |= dump_cases_2.RESTING | dump_cases_2.INTERRUPTED
# The tasks that are no case of their own: their calls, and their runs' results.
OTHERS = {
    "addressee": (["first", "second"], ["first", "second"]),
    "tenant": (["sent"], ["sent"]),
}
EVENTS = {
    "questioning": ["hello", "thanks"],
    "streamed": ["one", "two"],
    "streaming": ["one", "two"],
    "old_step_waits": ["one"],
}
LISTS = {"questioning": ["first", "second", "answer"], "old_step_waits": ["whole", "answer"]}
only_0_2 = pytest.mark.parametrize("dump", ["0.2"], indirect=True)


@pytest.fixture(params=dumps.NAMES)
def dump(request):
    dump = dumps.read(request.param)
    world.calls = list(dump["calls"])
    return dump


def new_prefix():
    return f"test:{uuid.uuid4().hex[:12]}"


@pytest.fixture
def anywhere(backend, dump):
    with dumps.opened(backend, dump, new_prefix()) as fence:
        yield fence


@pytest.fixture
def store(one_backend, dump):
    """Under its own prefix, so that each effect has the very key that the old release gave it."""
    with dumps.opened(one_backend, dump, dumps.PREFIX) as fence:
        yield fence


def runs_of(fence, task_id):
    return [fence.run(task_id, run.run_id) for run in fence.runs(task_id)]


def answer_everything(fence):
    """Does what a person would, once. So a step that asked again would never end."""
    for task_id in fence.tasks():
        steps = fence.steps(task_id)
        if any(step.state == "dead" for step in steps):
            for run in fence.runs(task_id, state="failed"):
                fence.run(task_id, run.run_id).retry()
        if any(step.state == "parked" for step in steps) or task_id == "old_step_waits":
            for _ in range(2):  # one has two waits
                fence.signal(task_id, "signal", "answer")
    for effect in list(fence.effects()):
        if effect.mismatch:
            fence.resolve(effect.id, applied=True)
        elif effect.state == "pending":
            fence.approve(effect.id)
        elif effect.state == "unknown" and effect.tool not in ("wire", "hangs_before"):  # which need no person
            applied = has_happened(**effect.arguments)
            fence.resolve(effect.id, applied=applied, **{"result": effect.arguments["word"]} if applied else {})


def ending(run):
    state = run.status().state
    return run.result() if state == "done" else state


def finish(fence, dump):
    """Returns the calls and the results that each task should have had, and those that it has had."""
    wanted = {}
    for task_id in dump["read"]["tasks"]:
        if case := CASES.get(task_id.partition("~")[0]):
            wanted[task_id] = case.calls, case.results
        elif task_id in OTHERS:
            wanted[task_id] = OTHERS[task_id]
    if "old_new" in wanted:  # 0.2 has added a run to the crowd
        wanted["crowd"] = ["paid"], [dump_cases.CROWD, "paid"]

    def has_ended(task_id):
        ended = [run for run in fence.runs(task_id) if run.state not in ("running", "blocked")]
        return len(ended) == len(wanted[task_id][1]) and all(step.state == "dead" for step in fence.steps(task_id))

    answer_everything(fence)
    with Worker(build_app(), fence), contextlib.suppress(Unavailable):  # after a time-out, the results say more
        for task_id in wanted:
            eventually(lambda task_id=task_id: has_ended(task_id))
        eventually(lambda: not any(fence.runs(state="running")))  # the schedule's
        eventually(lambda: not {"deleting", "erasing", "expiring"} & {*fence.tasks()})

    def summary(calls, results):
        return sorted(calls), sorted(results, key=repr)

    def calls_of(task_id):
        return [word for task, word in map(str.split, world.calls) if task == task_id]

    found = {task_id: summary(calls_of(task_id), map(ending, runs_of(fence, task_id))) for task_id in wanted}
    return {task_id: summary(*each) for task_id, each in wanted.items()}, found


@only_0_2
def test_the_loader_restores_pending_messages_and_ttls(backend, dump):
    prefix, raw = new_prefix(), backend.raw
    stored = {prefix + key.removeprefix(dumps.PREFIX): value for key, value in dump["keys"].items()}
    streams = {key: value["stream"] for key, value in stored.items() if ":queue:" in key}
    pending = {key: len(group["pending"]) for key, stream in streams.items() for group in stream["groups"].values()}
    proofs = [key for key in stored if ":delivery:" in key]

    with dumps.restored(raw, dump, prefix):
        assert {key: raw.xlen(key) for key in streams} == {key: len(each["entries"]) for key, each in streams.items()}
        assert {key: raw.xpending(key, "workers")["pending"] for key in pending} == pending
        assert [raw.pttl(key) for key in proofs] == [pytest.approx(stored[key]["ttl"], abs=100_000) for key in proofs]
    assert proofs and any(pending.values())


def depths(queue):
    """A step that was taken and not begun counted as running then, and is queued now."""
    role, queued, waiting, running, *others = json.loads(queue)
    return role, queued + running, waiting, others


def test_everything_reads_as_it_did(anywhere, dump):
    found = read_store(anywhere)
    tasks = json.loads(json.dumps(dump["read"]["tasks"]))
    for task in (task for task in tasks.values() if "steps" in task):  # two states are now shown under other names
        task["steps"] = sorted(
            line.replace('"held"', '"waiting"').replace('"paused"', '"delayed"') for line in task["steps"]
        )
    assert found["tasks"] == tasks
    states = [json.loads(line)[3] for task in tasks.values() for line in task.get("steps", ())]
    kinds = {item.kind for item in anywhere.attention()}
    assert {"approval", "doubt", "dead_letter"} <= kinds and ("question" in kinds) == ("parked" in states)
    roles = [run.role for run in anywhere.runs() if run.task_id != "deleting"]
    assert all(len(list(anywhere.runs(role=role))) == roles.count(role) for role in set(roles))
    assert found["open effects"] == dump["read"]["open effects"]
    assert list(map(depths, found["queues"])) == list(map(depths, dump["read"]["queues"]))
    assert [task_id for task_id in found["tasks"] if not anywhere.verify(task_id).ok] == []


def test_all_work_in_flight_ends_well_and_repeats_nothing(anywhere, backend, dump):
    wanted, found = finish(anywhere, dump)

    assert found == wanted
    assert [call for call, times in Counter(world.calls).items() if times > 1] == []
    assert [task_id for task_id in anywhere.tasks() if not anywhere.verify(task_id).ok] == []
    assert {"retained", "kept", "expiring", "deleting", "erasing"} & {*anywhere.tasks()} == {"retained", "kept"}
    for task_id in EVENTS.keys() & wanted.keys():
        assert lasting(runs_of(anywhere, task_id)[0].events(timeout=30)) == EVENTS[task_id]
    for task_id in LISTS.keys() & wanted.keys():
        assert [item for item in anywhere.items(task_id, "work") if item != "appended"] == LISTS[task_id]
    assert {queue.role: queue.dead for queue in anywhere.queues() if queue.dead}.keys() == {"agent"}
    assert not any(queue.queued + queue.waiting + queue.running + queue.blocked for queue in anywhere.queues())


def test_it_ends_as_well_under_its_own_prefix_and_leaves_nothing_behind(store, one_backend, dump):
    wanted, found = finish(store, dump)

    assert found == wanted
    for task_id in "landed_by_old", "unlisted_by_old":  # 0.1 landed steps there, and left the fields that 0.2 gave them
        store.delete(task_id)
    assert leaked_keys(one_backend, store.prefix) == []


def test_cancelling_finds_every_step_and_withdraws_its_requests(store):
    unfinished = {task_id for task_id in store.tasks() if store.steps(task_id)} - {"deleting", "outbox", "replaced"}
    for task_id in unfinished:
        for run in runs_of(store, task_id):
            run.cancel()

    assert [step for task_id in unfinished for step in store.steps(task_id)] == []
    requests = [each for each in store.effects() if each.state in ("pending", "approved") and each.origin]
    assert {each.origin.task_id for each in requests} & unfinished == set()


def test_memory_keeps_its_keys_and_owners(store):
    assert [(entry.mem_rev, entry.payload) for entry in store.history("memory", "notes")] == [
        (2, PAYLOAD),
        (3, PAYLOAD),
    ]
    assert [parent.mem_ns for parent in store.head("memory", "merged").parents] == ["web", "notes"]
    assert store.update("memory", "notes", lambda old: 1 / 0, agent_id="solver", key="message 1").mem_rev == 2
    with pytest.raises(NotOwner):
        store.update("memory", "notes", lambda old: 0, agent_id="stranger")
    assert store.update("memory", "notes", lambda old: 0, agent_id="editor").mem_rev == 4
    assert store.update("contended", "count", lambda old: old + 1, agent_id="counter").payload == 2


def test_business_keys_keep_their_outcomes(anywhere, dump):
    def call(function, word, key=None):
        return anywhere.effect(function, {"task": "client", "word": word}, key=key or f"client {word}")

    assert [call(mail, "done"), call(mail, "kept"), call(named_by_enum, "enum", Old.KEY)] == ["done", "kept", "enum"]
    with pytest.raises(EffectUnknown):
        call(fails_after, "unknown")
    with pytest.raises(ApprovalRequired):
        call(refund, "pending")
    with pytest.raises(Denied, match="fraud"):
        call(refund, "denied")
    assert world.calls == dump["calls"]
    assert [call(refund, "approved"), call(charge, "failed")] == ["approved", "failed"]
    assert world.calls == [*dump["calls"], "client approved", "client failed"]


def test_a_graph_goes_on_from_its_question(store):
    pytest.importorskip("langgraph")
    from dump_graph import THREAD, build_graph
    from langgraph.types import Command

    assert build_graph(store).invoke(Command(resume="yes"), THREAD) == {"log": ["hello", "draft", "yes"]}
    assert world.calls.count("graph draft") == 1


@only_0_2
def test_lists_questions_signals_and_decisions(store):
    assert store.items("questioning", "work") == ["first", "second"]
    events = runs_of(store, "questioning")[0].events(timeout=30)
    greeting, question = next(events), next(events)
    assert (greeting.data, question.data["question"]) == ("hello", {"text": "Which order?"})
    (asking,) = store.steps("questioning")
    record = store._engine.blocking.run(reads.step(store._store, "questioning", asking.step_id))
    assert record["replay"]["question"]  # or a halt would not find it
    assert store.signal("questioning", "signal", "A7", reply_to=question.id)
    assert not store.signal("sleeping", "early", "again", key="once")
    assert {(run.priority, run.group) for run in store.runs("prioritised")} == {("high", None), ("normal", "acme")}
    (approved,) = store.effects("approved")
    with pytest.raises(StaleDecision, match="grace approved it"):
        store.deny(approved.id, expect="0")


@only_0_2
def test_an_erasure_is_finished_and_holds(store):
    store.sweep()
    for task_id in "erased", "erasing":
        with pytest.raises(InvalidInput, match="erased"):
            store.effect(mail, {"task": task_id, "word": "sent"}, key=task_id)
    assert store.effect(fails_after, {"task": "answered", "word": "unknown"}, key="answered") == "given"


@only_0_2
def test_schedules_are_listed_and_make_up_the_instant_that_they_missed(store):
    command = [sys.executable, "-m", "memfence_redis", "schedules", "--json", "--url", store.url, "--prefix", "dump"]
    listed = json.loads(subprocess.check_output(command, timeout=100))
    (tick,) = (task_id for task_id in store.tasks() if task_id.startswith("tick:"))
    assert {each["name"]: each["task_id"] for each in listed} == {"report": None, "tick": tick}

    with Worker(build_app(schedules=True), store, roles=["later"]):
        assert runs_of(store, tick)[0].result(30) == "tick"
        eventually(lambda: any(call.startswith("report:") for call in world.calls))
        eventually(lambda: sum(call.startswith("tick:") for call in world.calls) > 1)
    assert world.calls.count(f"{tick} tick") == 1
