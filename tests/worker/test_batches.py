"""Begins and landings share a call, and nothing else."""

import asyncio
import threading

import orjson
import pytest
from harness import eventually, unwrapped

from memfence_redis import App, Worker
from memfence_redis._load.servers.relay import Relay
from memfence_redis._store import keys
from memfence_redis._store.script import BatchedScript
from memfence_redis._worker.scripts import BEGIN, LAND


@pytest.fixture
def sizes(monkeypatch):
    """For each script, how many members each of its calls has had."""
    seen, call_for = {BEGIN: [], LAND: []}, BatchedScript._call_for

    def counted(script, partition, members, receipt):
        seen[script].append(len(members))
        return call_for(script, partition, members, receipt)

    monkeypatch.setattr(BatchedScript, "_call_for", counted)
    return seen


def landing_together(count, before=lambda: None):
    app, attempts, barrier = App(), [], asyncio.Barrier(count)

    @app.role("a", writes="n")
    async def a(step):
        attempts.append(step.task_id)
        if len(attempts) <= count:
            if len(attempts) == count:
                before()
            await barrier.wait()
        step.write(step.input)
        step.send("b", step.input)

    app.role("b")(lambda step: step.input)
    return app, attempts


def test_a_backlog_is_begun_and_landed_in_batches(connect, sizes):
    fence, (app, _) = connect(partitions=1), landing_together(20)
    runs = [fence.submit("a", number, task_id=f"t{number}") for number in range(20)]
    with Worker(app, unwrapped(fence), concurrency=20):
        assert [run.result(30) for run in runs] == list(range(20))
    assert [fence.head(f"t{number}", "n").payload for number in range(20)] == list(range(20))
    assert max(sizes[BEGIN]) == max(sizes[LAND]) == 16


@pytest.mark.parametrize("when", ["begin", "land"])
def test_a_damaged_member_touches_no_other(connect, backend, sizes, when):
    fence, records = connect(partitions=1), {}
    key = keys.Layout(fence.prefix, 1).partitions[0].task_key("records", "t2")

    def damage():
        records.update(backend.raw.hgetall(key))
        backend.raw.hset(key, mapping=dict.fromkeys(records, "damaged"))

    app, attempts = landing_together(4) if when == "begin" else landing_together(5, damage)
    runs = [fence.submit("a", number, task_id=f"t{number}") for number in range(5)]
    if when == "begin":
        damage()
    with Worker(app, unwrapped(fence), lease=1):
        assert [run.result(30) for run in runs[:2] + runs[3:]] == [0, 1, 3, 4]
        assert fence.head("t2", "n").mem_rev == 0
        backend.raw.hset(key, mapping=records)
        fence.run("t2", runs[2].run_id).cancel()
    assert max(sizes[LAND if when == "land" else BEGIN]) >= 4 and attempts.count("t1") == 1


@pytest.mark.parametrize("script", [BEGIN, LAND], ids=["begin", "land"])
def test_a_batch_whose_reply_is_lost_happens_once(client, one_backend, script):
    app, attempts = landing_together(4)
    one_backend.raw.script_load(script.contract.source)

    def is_batch(command):
        return command[1:2] == [script.contract.sha] and len(orjson.loads(command[3 + int(command[2])])["members"]) > 1

    with (
        Relay(client.url) as relay,
        type(client).from_url(relay.url, prefix=client.prefix, partitions=1) as fence,
    ):
        dropped = relay.drop_reply(lambda command: is_batch(list(command)))
        runs = [fence.submit("a", number, task_id=f"t{number}") for number in range(4)]
        with Worker(app, fence, lease=300):
            assert [run.result(30) for run in runs] == list(range(4))
        assert [run.status().steps for run in runs] == [2] * 4
    assert dropped.is_set() and len(attempts) == 4


def test_a_call_leaves_the_rest_for_another_once_it_has_done_enough(connect, sizes):
    fence, app, text, seen = connect(partitions=1), App(), "x" * 250_000, []
    app.role("a")(lambda step: seen.append(step.input == text))
    runs = [fence.submit("a", text) for _ in range(5)]
    with Worker(app, unwrapped(fence)):
        assert {run.wait(30).state for run in runs} == {"done"}
    assert seen == [True] * 5 and sizes[BEGIN] == [1, 4, 1, 1]


def test_a_member_that_is_cancelled_takes_no_other_along(connect):
    fence, app, attempts, barrier, done = connect(partitions=1), App(), [], asyncio.Barrier(3), threading.Event()

    @app.role("a", backoff=0)
    async def a(step):
        attempts.append(step.input)
        if len(attempts) <= 3:
            await barrier.wait()
        if step.input == attempts[2] and not done.is_set():  # the last to come goes on first, and opens the batch
            done.set()
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    runs = [fence.submit("a", number) for number in range(3)]
    with Worker(app, unwrapped(fence)):
        eventually(lambda: {run.status().state for run in runs} == {"done"})
    assert attempts.count(attempts[0]) == attempts.count(attempts[1]) == 1
