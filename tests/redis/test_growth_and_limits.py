"""What grows with the work, and a server that is full. Costs are the server's own counts, so each test has its own."""

import pytest
from harness import eventually

from memfence_redis import App, MemFence, Unavailable, Worker, tool
from memfence_redis._embedded.server import Server
from memfence_redis._runs import sweep
from memfence_redis.testing import run_to_end


@pytest.fixture
def server(any_binary):
    with Server(any_binary) as started:
        yield started


@pytest.fixture
def fence(server):
    with MemFence.from_url(server.url, patience=0, partitions=1) as client:
        yield client


def cost(server, action, counter="total_commands_processed"):
    before = server.admin.info("stats")[counter]
    action()
    return server.admin.info("stats")[counter] - before


def test_a_small_run_costs_the_same_in_a_busy_task(server, fence):
    def of_one_run_among(others):
        *_, run = [fence.submit("a", task_id=f"inbox {others}") for _ in range(others)]
        return cost(server, lambda: (run.status(), run.retry(), run.cancel()))

    of_one_run_among(2)  # which loads the scripts
    assert of_one_run_among(500) == of_one_run_among(50)


def test_deadlines_in_one_task_cost_in_proportion(server, fence):
    def of_deadlines(count):
        runs = [fence.submit("a", task_id=f"inbox {count}", deadline=0.001) for _ in range(count)]
        spent = cost(server, fence.sweep)
        assert runs[-2].status().state == "failed"
        return spent

    assert of_deadlines(400) < 12 * of_deadlines(40)


@pytest.mark.parametrize("trouble", ["approval", "mismatch"])
def test_branches_that_wait_on_one_effect_cost_in_proportion_and_all_go_on(server, fence, trouble):
    app, unlock = App(), tool(dict, name="unlock", policy="ask" if trouble == "approval" else "allow")
    app.role("start")(lambda step: step.fan_out("branch", range(step.input)))
    app.role("branch")(lambda step: step.effect(unlock, {"by": "branch"}, key=step.task_id))

    def of_branches(count):
        if trouble == "mismatch":
            fence.effect(unlock, {"by": "hand"}, key=str(count))
        run = fence.submit("start", count, task_id=str(count))
        spent = cost(server, lambda: run_to_end(app, run), "total_net_output_bytes")
        (effect,) = fence.effects()
        fence.approve(effect.id) if trouble == "approval" else fence.resolve(effect.id, applied=True)
        assert run.status().blocked == 0 and run_to_end(app, run).state == "done"
        return spent

    assert of_branches(300) < 12 * of_branches(30)


def fill(server, write):
    """Until the server refuses; then its limit is lowered a little, as client buffers do to one at the edge."""
    server.admin.config_set("maxmemory", server.admin.info("memory")["used_memory"] + 3_000_000)
    with pytest.raises(Unavailable, match="OOM"):
        for number in range(1000):
            write(number)
    server.admin.config_set("maxmemory", server.admin.info("memory")["maxmemory"] - 1_000_000)


def test_workers_drain_the_backlog_that_filled_the_server(server, fence):
    app, runs = App(), []

    @app.role("first", writes="notes", concurrency=4)
    async def first(step):
        await step.memo("size", lambda: len(step.input))
        await step.effect(list), await step.effect(list, key=step.task_id)
        step.write("seen")
        step.submit("last", step.input, task_id=f"after {step.task_id}")

    app.role("last")(lambda step: None)
    fill(server, lambda number: runs.append(fence.submit("first", "x" * 20_000)))
    with Worker(app, fence) as worker:
        assert worker.trouble is None
        eventually(lambda: sum(run.state == "done" for run in fence.runs()) == 2 * len(runs), 100)


def test_a_full_server_takes_what_frees_it_and_refuses_what_does_not(server, fence):
    app = App()
    app.role("grows", writes="big")(lambda step: step.write("x" * 200_000))
    cancelled, grows = fence.submit("a"), fence.submit("grows", task_id="grows")
    for task_id in "expired", "deleted":
        fence.update(task_id, "log", lambda old: 1, agent_id="a")
    fill(server, lambda number: fence.update("chat", "log", lambda old: [number, "x" * 20_000], agent_id="a"))
    assert cancelled.cancel() and fence.delete("deleted") and fence.expire("expired", 0)
    eventually(lambda: fence.sweep() or "expired" not in fence.tasks())
    with Worker(app, fence, lease=0.3):
        eventually(lambda: fence.steps("grows")[0].state == "delayed")
        assert fence.head("grows", "big").mem_rev == 0 and fence.prune("chat", "log", keep=1) > 50
        assert grows.wait(30).state == "done"


def test_timers_that_fail_hold_up_no_other(fence, monkeypatch):
    def fails(store, timer):
        raise Unavailable("on purpose")
        yield

    for _ in range(150):
        fence.submit("a", task_id="busy", delay=0.001)
    fence.update("old", "log", lambda old: 1, agent_id="a")
    monkeypatch.setitem(sweep._ACTIONS, "step", fails)
    fence.expire("old", 0.002)
    eventually(lambda: fence.sweep() or list(fence.tasks()) == ["busy"])


def test_a_rate_recovers_when_the_servers_clock_steps_back(server, fence):
    app = App()
    app.role("a", rate=100)(lambda step: "ran")
    run = fence.submit("a")
    an_hour_ahead = (server.admin.time()[0] + 3600) * 10**6
    server.admin.set(fence._store.layout.partitions[0].task_key("pace", "a"), an_hour_ahead)
    with Worker(app, fence):
        assert run.result(30) == "ran"


def test_steps_that_a_full_server_has_no_room_for_leave_their_slots_to_those_that_make_some(server, fence):
    app = App()
    app.role("grows", writes="n")(lambda step: step.write("y" * 8000))
    app.role("frees")(lambda step: None)
    growing = [fence.submit("grows") for _ in range(32)]
    fill(server, lambda number: fence.submit("frees", "x" * 50_000))
    with Worker(app, fence, concurrency=1, lease=600, drain=0):
        assert [run.wait(60).state for run in growing] == ["done"] * 32
