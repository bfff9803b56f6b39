"""Priorities, groups and their limits."""

import asyncio
import threading
from collections import Counter
from itertools import pairwise

import pytest
from harness import eventually, stored_keys, unwrapped

from memfence_redis import App, AsyncMemFence, InvalidInput, MemFence, NoRetry, RetryLater, Worker
from memfence_redis._base import engine_of
from memfence_redis._runs.forgetting import make_room
from memfence_redis._worker import intake
from memfence_redis._worker.scripts import TAKE


def submit_all(client, role, jobs):
    """Each job is the options of a submit, and also its input."""

    async def submit():
        async with AsyncMemFence.from_url(client.url, prefix=client.prefix) as fence:
            await asyncio.gather(*(fence.submit(role, job, **job) for job in jobs))

    client.submit("nobody", priority="low")  # which makes the store, with this client's partitions
    asyncio.run(submit())


def first_starts(fence, app, count, concurrency=1, **limits):
    """The inputs of the first so many steps of the role `a`."""
    started, enough = [], threading.Event()

    @app.role("a", **limits)
    async def a(step):
        started.append(step.input)
        if len(started) == count:
            enough.set()

    with Worker(app, unwrapped(fence), concurrency=concurrency):
        assert enough.wait(60)
    return started[:count]


def test_priorities_go_in_order_and_none_starves(connect):
    fence = connect(partitions=1)
    for priority, count in ("low", 4), ("normal", 4), ("high", 30):
        for number in range(count):
            fence.submit("a", [priority, number], priority=priority)
    assert fence.queues()[0].queued == 38 and fence.queues()[0].oldest > 0

    started = first_starts(fence, App(), 38)

    lower = {place: each for place, each in enumerate(started) if each[0] != "high"}
    assert list(lower) == [14, 15, 29, 30, 34, 35, 36, 37]
    assert [priority[0] for priority, _ in lower.values()] == list("nlnlnnll")
    for priority in "high", "normal", "low":
        numbers = [number for its, number in started if its == priority]
        assert numbers == sorted(numbers)


@pytest.mark.parametrize("limits", [{}, {"group_concurrency": 5}, {"rate": 1e5, "group_rate": 1e5}])
def test_groups_take_turns_and_runs_without_one_are_one(connect, limits):
    fence = connect(partitions=1)
    for group, count in ("big", 6), (None, 4), ("sm:all 👩", 2):
        for _ in range(count):
            fence.submit("a", group and group[0], group=group)
    assert first_starts(fence, App(), 12, **limits) == ["b", "s", None] * 2 + ["b", None] * 2 + ["b"] * 2


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize("behind", ["low", "normal"])
def test_a_high_step_overtakes_a_backlog_in_every_partition(client, behind, concurrency):
    submit_all(client, "a", [{"priority": behind}] * 160 + [{"priority": "high"}])
    assert {"priority": "high"} in first_starts(client, App(), 2, concurrency)


def test_a_full_worker_takes_the_high_step_that_came_meanwhile(fence):
    app, started, gate = App(), [], threading.Event()
    app.role("a")(lambda step: started.append(step.input) or gate.wait(30))
    runs = [fence.submit("a", "normal") for _ in range(20)]
    with Worker(app, unwrapped(fence), concurrency=1):
        eventually(lambda: started)
        runs.append(fence.submit("a", "high", priority="high"))
        gate.set()
        assert all(run.result(30) for run in runs)
    assert started.index("high") < 16


def test_lower_priorities_get_their_starts_across_partitions(client):
    submit_all(client, "a", [{"priority": "low"}] * 20 + [{"priority": "high"}] * 100)
    lows = [place for place, job in enumerate(first_starts(client, App(), 100)) if job["priority"] == "low"]
    assert 6 <= len(lows) <= 12 and max(later - earlier for earlier, later in pairwise([-1, *lows])) <= 16


def test_a_small_group_is_not_stuck_behind_a_large_one(client):
    submit_all(client, "a", [{"group": "large"}] * 400 + [{"group": "small"}] * 5)
    assert first_starts(client, App(), 170, 16).count({"group": "small"}) == 5


def test_a_large_take_that_meets_lines_does_only_so_much(client):
    with MemFence.from_url(client.url, prefix=client.prefix, partitions=1) as fence:
        submit_all(fence, "a", [{"group": "g"}] * 60)
        reply = engine_of(fence).blocking.run(TAKE(fence._store, "", {"roles": ["a"], "count": 256, "lease": 1}))
    assert len(reply["messages"]) == 50 and reply["offer"] == "n 10"


def test_a_chain_of_quick_steps_lets_a_high_one_in(client):
    app, started = App(), []

    @app.role("a")
    async def a(step):
        started.append(step.input)
        if step.input == 1:
            await asyncio.to_thread(client.submit, "a", "high", priority="high", task_id="t2")
        if step.input in range(60):
            step.send("a", step.input + 1)

    run = client.submit("a", 0, priority="low", task_id="t1")
    with Worker(app, client, concurrency=1):
        assert run.wait(30).state == "done"
    assert started.index("high") < 18


def test_all_that_follows_a_run_keeps_its_priority_and_group(connect):
    fence, app, seen, failed = connect(partitions=1), App(), [], set()

    def line_of(step):
        seen.append((step.agent_id, (step._claim.priority, step._claim.group) == ("high", "g")))

    def once(error):
        if type(error) not in failed:
            failed.add(type(error))
            raise error

    @app.role("a", backoff=0)
    def a(step):
        line_of(step)
        once(ValueError()), once(RetryLater(0.01)), once(NoRetry("dead"))
        step.sleep("nap", 0.01), step.call("child")
        step.fan_out("branch", [1], join="join"), step.send("sent", delay=0.01), step.submit("other", task_id="u")

    for role in "child", "branch", "join", "sent", "other":
        app.role(role)(line_of)
    run = fence.submit("a", task_id="t", priority="high", group="g")
    with Worker(app, unwrapped(fence)):
        assert run.wait(30).state == "failed" and run.retry() == 1 and run.wait(30).state == "done"
        (other,) = fence.runs("u")
        assert fence.run("u", other.run_id).wait(30).state == "done"
    assert set(seen) == {(role, True) for role in ("a", "child", "branch", "join", "sent", "other")}
    assert {(each.priority, each.group) for each in (run.status(), other)} == {("high", "g")}


def test_a_lane_keeps_its_order_whatever_the_priorities(fence):
    for priority in "low", "high", "normal":
        fence.submit("a", priority, task_id="t", priority=priority)
    assert first_starts(fence, App(), 3) == ["low", "high", "normal"]


def test_a_group_at_its_limit_holds_no_slot_and_delays_no_other(fence):
    app, running, most, gate, lock = App(), Counter(), Counter(), threading.Event(), threading.Lock()

    @app.role("a", group_concurrency=2)
    def a(step):
        with lock:
            running[step.input] += 1
            most[step.input] = max(most[step.input], running[step.input])
        assert step.input != "slow" or gate.wait(60)
        with lock:
            running[step.input] -= 1

    slow = [fence.submit("a", "slow", group="slow") for _ in range(12)]
    options = {"concurrency": 2, "lease": 300}  # so no timer helps
    with Worker(app, unwrapped(fence), **options), Worker(app, unwrapped(fence), **options):
        eventually(lambda: running["slow"] == 2)
        others = [fence.submit("a", group, group=group) for group in ("quick", None) * 4]
        assert {run.wait(30).state for run in others} == {"done"}
        gate.set()
        assert {run.wait(30).state for run in slow} == {"done"}
    assert most["slow"] == 2


def test_a_limited_group_starts_its_high_steps_first(connect):
    fence = connect(partitions=1)
    for priority in ["low"] * 2 + ["high"] * 16:
        fence.submit("a", priority, group="g", priority=priority)
    assert first_starts(fence, App(), 18, 8, group_concurrency=1) == ["high"] * 14 + ["low"] + ["high"] * 2 + ["low"]


def resting(backend, prefix):
    """How many places the groups have on the lists of those that wait for a permit."""
    return sum(backend.raw.zcard(key) for key in stored_keys(backend, prefix) if ":waiters:" in key)


def test_a_limited_group_keeps_the_order_of_priorities_across_partitions(client, one_backend):
    app, started, gate = App(), [], threading.Event()
    app.role("a", group_concurrency=1)(lambda step: started.append(step.input) or gate.wait(60))
    app.role("fan")(lambda step: step.fan_out("a", ["high"] * 16, join="nobody"))

    def submit_low(task_id):
        return client.submit("a", "low", group="g", priority="low", task_id=task_id)

    with Worker(app, client, lease=300):
        submit_low("first")
        eventually(lambda: started)
        for task_id in "abcd":  # in four partitions
            submit_low(task_id)
        eventually(lambda: resting(one_backend, client.prefix) == 4)
        client.submit("fan", group="g", priority="high", task_id="d")  # where the group is resting already
        eventually(lambda: resting(one_backend, client.prefix) == 5)
        gate.set()
        eventually(lambda: len(started) == 21)
    # A partition that is asking just as the permit comes back may get it out of turn.
    assert started[1:17].count("high") >= 12


def test_a_limited_group_does_not_starve_its_own_low_steps(client):
    submit_all(client, "a", [{"priority": "low", "group": "g"}] * 20 + [{"priority": "high", "group": "g"}] * 100)
    assert {"priority": "low", "group": "g"} in first_starts(client, App(), 40, 16, group_concurrency=1)


def test_a_limit_that_is_not_reached_costs_a_group_no_priority(connect, monkeypatch):
    monkeypatch.setattr(intake, "_SLOW_LOOK", 60)
    fence = connect(partitions=1)
    for priority in ["low"] * 8 + ["high"] * 8:
        fence.submit("a", priority, priority=priority, group=priority)
    assert first_starts(fence, App(), 16, 16, group_concurrency=100)[:7] == ["high"] * 7


@pytest.mark.parametrize("partitions", [1, 16])
def test_groups_at_their_limit_do_not_use_up_the_low_turns(client, partitions):
    with MemFence.from_url(client.url, prefix=client.prefix, partitions=partitions) as fence:
        spent = [{"priority": "low", "group": f"spent{number}"} for number in range(12)]
        submit_all(fence, "a", spent)
        first_starts(fence, App(), len(spent), group_rate=1e-4)
        submit_all(fence, "a", spent)
        submit_all(fence, "a", [{"priority": "low"}] * 2 + [{"priority": "high"}] * 40)
        assert first_starts(fence, App(), 34, group_rate=1e-4).count({"priority": "low"}) == 2


def test_a_group_that_is_refused_spends_none_of_the_roles_rate(client):
    app = App()
    app.role("a", group_rate=1e-4)(lambda step: None)
    with Worker(app, client):
        assert client.submit("a", group="spent").wait(30).state == "done"
    for task_id in "abc":
        client.submit("a", group="spent", priority="high", task_id=task_id)
    client.submit("a", "free", priority="low")
    assert first_starts(client, App(), 1, 4, rate=1e-4, group_rate=1e-4) == ["free"]


def test_a_permit_passes_over_a_partition_whose_steps_were_cancelled(client, one_backend):
    app, gate = App(), threading.Event()
    app.role("a", group_concurrency=1)(lambda step: gate.wait(60))
    with Worker(app, client, lease=300):
        runs = []
        for number, task_id in enumerate("abc"):
            runs.append(client.submit("a", group="g", task_id=task_id))
            eventually(lambda: client.queues()[0].running == 1 and resting(one_backend, client.prefix) == number)  # noqa: B023
        assert runs[1].cancel()
        gate.set()
        assert runs[2].result(30)


def test_a_permit_passes_on_when_the_step_that_it_was_meant_for_is_cancelled_late(client, one_backend):
    app, started, gate = App(), [], threading.Event()
    app.role("a", group_concurrency=1)(lambda step: started.append(step.input) or gate.wait(60))
    with Worker(app, client, lease=300) as worker:
        client.submit("a", "first", group="g")
        eventually(lambda: started)
        runs = []
        for number, task_id in enumerate("ab", 1):
            runs.append(client.submit("a", group="g", task_id=task_id))
            eventually(lambda: resting(one_backend, client.prefix) == number)  # noqa: B023
        worker.stop()
        eventually(lambda: worker.trouble)
        gate.set()  # it resumes the first partition as it leaves
    assert runs[0].cancel()
    with Worker(app, client, lease=300):
        assert runs[1].result(30)


def test_steps_that_were_cancelled_keep_no_claim_on_the_rate(client, one_backend):
    app = App()
    app.role("a", group_rate=1 / 1000)(lambda step: None)

    def seconds_of_rest():
        keys = [key for key in stored_keys(one_backend, client.prefix) if key.endswith(":due")]
        timers = [
            at
            for key in keys
            for name, at in one_backend.raw.zrange(key, 0, -1, withscores=True)
            if not name.startswith(b"history:")
        ]
        return [at / 1000 - one_backend.raw.time()[0] for at in timers]

    with Worker(app, client):
        assert client.submit("a", group="g").wait(30).state == "done"
        runs = [client.submit("a", group="g", task_id=task_id) for task_id in "abc"]
        eventually(lambda: len(rests := seconds_of_rest()) == 3 and min(rests) > 900)
        assert all(run.cancel() for run in runs)
        client.submit("a", group="g", task_id="d")
        eventually(lambda: len(rests := seconds_of_rest()) == 1 and 900 < rests[0] < 1002)


def test_a_parked_step_holds_no_permit(fence):
    app = App()
    app.role("a", group_concurrency=1)(lambda step: step.input or step.wait("go"))
    with Worker(app, unwrapped(fence)):
        waiting = fence.submit("a", group="g", task_id="t")
        eventually(lambda: fence.queues()[0].parked)
        assert fence.submit("a", 1, group="g").result(30) == 1
        assert fence.signal("t", "go", 2) and waiting.result(30) == 2


def test_each_group_has_a_rate_of_its_own(client, one_backend):
    app = App()
    app.role("a", group_rate=20)(lambda step: None)
    app.role("hourly", group_rate=1 / 3600)(lambda step: None)
    before = one_backend.raw.time()
    with Worker(app, client), Worker(app, client):
        assert {run.wait(30).state for run in [client.submit("a", group="g") for _ in range(11)]} == {"done"}
        after = one_backend.raw.time()
        for group in "g", "h", None, None:
            assert client.submit("hourly", group=group).wait(30).state == "done"
        assert client.submit("hourly", group="g").wait(0.2).state == "running"
    assert after[0] - before[0] + (after[1] - before[1]) / 1e6 >= 0.47


def test_groups_that_have_finished_or_were_cancelled_leave_nothing(client, one_backend):
    submit_all(client, "a", [{"group": f"g{n}", "priority": ("high", "low")[n % 2]} for n in range(150)])
    runs = list(client.runs())
    for cancelled, deleted in zip(runs[:45], runs[45:90], strict=True):
        assert client.run(cancelled.task_id, cancelled.run_id).cancel() and client.delete(deleted.task_id)
    app = App()
    app.role("a", group_concurrency=1)(lambda step: None)
    app.role("nobody")(lambda step: None)

    def leftovers():
        keys = stored_keys(one_backend, client.prefix)
        fields = [field for key in keys if key.endswith(":counts") for field in one_backend.raw.hkeys(key)]
        return [key for key in keys if key.split(":")[3:4] in (["lines"], ["due"], ["permits"], ["waiters"])] + [
            field for field in fields if b":" in field
        ]

    with Worker(app, client):
        eventually(
            lambda: (
                client._engine.blocking.run(make_room(client._store, client._store.layout.partitions))
                or not leftovers()
            )
        )
    assert not list(client.runs(state="running"))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"priority": 1}, "high, normal, low"), ({"group": ""}, "group is empty"), ({"group": 7}, "group must be text")],
)
def test_a_bad_priority_or_group_is_refused(client, options, message):
    with pytest.raises(InvalidInput, match=message):
        client.submit("a", **options)
    assert list(client.runs()) == []


@pytest.mark.parametrize("limit", [{"group_rate": 0}, {"group_concurrency": 0}, {"group_concurrency": 1.5}])
def test_a_bad_limit_is_refused_when_declared(limit):
    with pytest.raises(InvalidInput, match=next(iter(limit))):
        App().role("a", **limit)
