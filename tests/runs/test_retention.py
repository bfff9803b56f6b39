import pytest
from harness import eventually, stored_keys, unwrapped

from memfence_redis import App, MemFence, NoRetry, Worker
from memfence_redis._runs.scripts import DELETE


def write(fence, task_id):
    return fence.update(task_id, "n", lambda old: 1, agent_id="a")


def test_a_task_expires_without_any_worker(client):
    write(client, "t")
    assert client.expire("t", 0.01) and not client.expire("other", 1)
    eventually(lambda: list(client.tasks()) == [])
    assert client.head("t", "n").mem_rev == 0


@pytest.mark.parametrize("activity", ["commit", "submit", "keep"])
def test_new_work_cancels_an_expiry(fence, backend, activity):
    write(fence, "t")
    fence.expire("t", 600)
    due = backend.key(fence, "due", "t").removesuffix(":t")
    assert backend.raw.zcard(due) == 1

    {
        "commit": lambda: write(fence, "t"),
        "submit": lambda: fence.submit("a", task_id="t"),
        "keep": lambda: fence.expire("t", None),
    }[activity]()

    assert backend.raw.zcard(due) == 0
    backend.raw.zadd(due, {"task:::t": 0})  # a sweep that read the timer just before
    fence.sweep()
    assert list(fence.tasks()) == ["t"]


def test_unfinished_work_is_never_trimmed(connect):
    fence, app = connect(), App()

    @app.role("fails")
    def fails(step):
        raise NoRetry("kept")

    fence.submit("unserved", task_id="queued")
    with Worker(app, unwrapped(fence)):
        fence.submit("fails", task_id="dead").wait(30)
    write(fence, "idle")
    with fence.lock("locked", "n", agent_id="a"):
        for task_id in list(fence.tasks()):
            fence.expire(task_id, 0)
        fence.sweep()
        eventually(lambda: sorted(fence.tasks()) == ["dead", "locked", "queued"])


@pytest.mark.parametrize("tasks", [2_000, pytest.param(10_000, marks=pytest.mark.wide)])
def test_keys_return_to_the_baseline(real_backend, client, tasks):
    app = App()
    app.role("a", writes="n")(lambda step: step.write(1))

    def lasting_keys():
        return [key for key in stored_keys(real_backend, client.prefix) if real_backend.raw.pttl(key) == -1]

    with (
        MemFence.from_url(client.url, prefix=client.prefix, retention=0.5) as fence,
        Worker(app, fence, concurrency=64),
    ):
        baseline = lasting_keys()
        for _ in range(tasks):
            fence.submit("a")
        eventually(lambda: next(fence.tasks(), None) is None, timeout=100)
        assert lasting_keys() == baseline
    assert not any(real_backend.raw.xlen(key) for key in baseline if ":queue:" in key)


def test_a_commit_finishes_a_delete_that_was_cut_short(fence, backend):
    for _ in range(3):
        fence.submit("a", task_id="t")
    write(fence, "t")
    engine = unwrapped(fence)._engine
    reply = engine.blocking.run(DELETE(engine.store, "t", {"start": "now", "cursor": "0", "roles": []}))

    assert reply["outcome"] == "more" and fence.head("t", "n").mem_rev == 0
    assert write(fence, "t").mem_rev == 1
    assert fence.steps("t") == [] == list(fence.runs()) and fence.queues()[0].queued == 0
