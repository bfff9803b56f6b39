"""A step wakes one worker, and is not left waiting if that one cannot run it. Costs are Redis's own counts."""

import contextlib
import threading

import pytest
import redis
from harness import eventually, unwrapped

from memfence_redis import App, MemFence, Worker, worker
from memfence_redis._embedded.server import Server
from memfence_redis._redis import background
from memfence_redis._store import keys
from memfence_redis._store.records import OUTBOX
from memfence_redis._worker import heartbeat, offers, watch


def app_of(roles):
    app = App()
    for number in range(roles):
        app.role(f"role-{number}")(lambda step: step.input)
    return app


@pytest.fixture
def no_looks(monkeypatch):
    """Only a wake-up can start a step, and an idle worker sends nothing."""
    monkeypatch.setattr(watch, "_LOOK_EVERY", 600)
    monkeypatch.setattr(heartbeat, "_SECONDS", 600)
    for module in background, worker:
        monkeypatch.setattr(module, "SWEEP_SECONDS", 600)


def test_a_lone_step_costs_a_fleet_what_it_costs_one_worker(any_binary, no_looks):
    def cost(workers, roles):
        with contextlib.ExitStack() as stack:
            fence = stack.enter_context(MemFence.from_url(server.url, prefix=f"p{workers}-{roles}"))
            for _ in range(workers):
                stack.enter_context(Worker(app_of(roles), fence, lease=1200))
            for counted in False, True:
                if counted:
                    server.admin.config_resetstat()
                for number in range(20):
                    assert fence.submit("role-0", number).result(30) == number
            stats = server.admin.info("all")
            return stats["total_net_input_bytes"], stats["cmdstat_evalsha"]["calls"]

    with Server(any_binary) as server:
        one, many_workers, many_roles = cost(1, 2), cost(20, 2), cost(1, 200)
    assert max(many_workers[0], many_roles[0]) < 1.5 * one[0]
    assert max(many_workers[1], many_roles[1]) < 1.5 * one[1]


def test_a_step_is_found_when_the_worker_that_was_woken_has_died(connect, backend, monkeypatch):
    fence, app = connect(partitions=1), app_of(1)
    monkeypatch.setattr(watch, "_LOOK_EVERY", 0.2)
    stream, wait = keys.Layout(fence.prefix, 1).partitions[0].key("ready"), offers.wait
    group = offers.group_of(["role-0", OUTBOX])

    def after_a_rival(*args):
        with contextlib.suppress(redis.ResponseError):
            swallowed.extend(backend.raw.xreadgroup(group, "worker", {stream: ">"}, noack=True) or ())
        return wait(*args)

    def submitting(*args):
        monkeypatch.setattr(offers, "wait", wait)
        with MemFence.from_url(backend.url, prefix=fence.prefix) as other:
            runs.append(other.submit("role-0", 7, task_id="t").run_id)
        return after_a_rival(*args)

    swallowed, runs = [], []
    monkeypatch.setattr(offers, "wait", submitting)
    with Worker(app, unwrapped(fence)):
        assert fence.run("t", eventually(lambda: runs)[0]).result(30) == 7
    assert swallowed


@pytest.mark.parametrize("fanned_out", [False, True])
def test_a_worker_with_no_room_passes_its_wake_up_on(fence, no_looks, fanned_out):
    app, together = App(), threading.Barrier(4)
    app.role("a")(lambda step: together.wait(30) + 1)
    app.role("fan")(lambda step: step.fan_out("a", range(4)))
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(Worker(app, unwrapped(fence), concurrency=1, lease=1200))
        for _ in range(3):
            runs = [fence.submit("fan")] if fanned_out else [fence.submit("a") for _ in range(4)]
            assert {run.wait(40).state for run in runs} == {"done"} and not together.broken


def test_workers_of_other_roles_do_not_swallow_a_wake_up(fence, no_looks):
    app = app_of(3)
    with contextlib.ExitStack() as stack:
        for roles in ["role-0"], ["role-1"], ["role-1", "role-2"]:
            stack.enter_context(Worker(app, unwrapped(fence), roles=roles, lease=1200))
        assert [fence.submit(f"role-{number % 3}", number).result(30) for number in range(9)] == list(range(9))
