"""Real worker processes, and real signals."""

import json
import multiprocessing
import random
import signal
import subprocess

import pytest
from harness import eventually, stored_keys

from memfence_redis import App, MemFence, Worker


@pytest.fixture
def worker(memfence):
    def start(*options, lease=1.5, **popen):
        popen.setdefault("stderr", subprocess.DEVNULL)
        return memfence.start("worker", "crash_app:app", "--lease", lease, *options, **popen)

    return start


@pytest.fixture
def lines(tmp_path):
    return lambda name: (tmp_path / name).read_text().split() if (tmp_path / name).exists() else []


def increment(url, prefix):
    with MemFence.from_url(url, prefix=prefix) as fence:
        for _ in range(50):
            fence.update("t", "n", lambda old: (old or 0) + 1, agent_id="a")


def test_eight_processes_count_to_400_on_one_chain(client):
    with multiprocessing.get_context("spawn").Pool(8) as pool:
        pool.starmap(increment, [(client.url, client.prefix)] * 8)
    assert [entry.payload for entry in client.history("t", "n")] == list(range(1, 401))
    assert client.verify("t").ok


def test_a_crash_after_an_effect_replays_it_on_the_pinned_read(client, worker, lines):
    client.update("t", "facts", lambda old: "old", agent_id="x")
    run = client.submit("dies_after_effect", task_id="t")
    assert worker().wait(60) == -signal.SIGKILL
    client.update("t", "facts", lambda old: "new", agent_id="x")

    worker()
    run.result(60)
    assert client.head("t", "out").payload == ["old", 1] and len(lines("mailbox")) == 1
    assert "takeover" in [incident.kind for incident in client.incidents("t")]


def test_a_crash_inside_an_effect_leaves_it_unknown(client, worker, lines):
    run = client.submit("dies_in_effect")
    worker().wait(60)
    worker()

    assert run.wait(60).state == "blocked"
    (effect,) = client.effects()
    assert effect.state == "unknown" and effect.origin.task_id == run.task_id
    client.resolve(effect.id, applied=True, result="it arrived")
    assert run.result(60) == "it arrived" and len(lines("mailbox")) == 1


@pytest.mark.parametrize("then", ["land", "effect"])
def test_a_suspended_worker_wakes_to_find_itself_fenced(client, worker, lines, tmp_path, then):
    run = client.submit("pauses", then, task_id="t")
    sleeper = worker("--json", "--role", "pauses", stderr=subprocess.PIPE)
    eventually(lambda: lines("starts"), 60)
    worker(lease=30)
    eventually(lambda: len(lines("starts")) == 2, 60)  # the successor holds the lock and has not written

    sleeper.send_signal(signal.SIGCONT)
    assert next(event for event in map(json.loads, sleeper.stderr) if event["event"] == "step")["outcome"] == "lost"
    (tmp_path / "go").touch()

    run.result(60)
    assert [entry.payload for entry in client.history("t", "out")] == [2]
    assert len(lines("quick")) == 1 and lines("mailbox") == []


@pytest.mark.parametrize("blocking", [False, True])
def test_a_long_handler_keeps_its_lease_until_it_is_killed(client, one_backend, worker, lines, tmp_path, blocking):
    run = client.submit("long", {"until": "go", "blocking": blocking})
    workers = {str(process.pid): process for process in (worker(), worker())}
    (busy,) = eventually(lambda: lines("starts"), 60)
    started = one_backend.raw.time()[0]
    eventually(lambda: one_backend.raw.time()[0] > started + 5 * 1.5)
    assert lines("starts") == [busy]

    workers[busy].kill()
    (tmp_path / "go").touch()
    run.result(60)
    assert sorted(lines("starts")) == sorted(workers)


def test_all_work_ends_though_workers_are_killed_at_random(client, worker):
    runs, chance = [client.submit("fan") for _ in range(25)], random.Random(1)

    def landed():
        return sum(run.status().landed for run in runs)

    for _ in range(4):
        target, victim = min(landed() + chance.randint(5, 60), 25 * 14), worker("--concurrency", 10, lease=0.5)
        eventually(lambda target=target: landed() >= target, 60)
        victim.kill()
    worker()

    assert [run.wait(60).state for run in runs] == ["done"] * 25
    assert {(head.mem_rev, head.payload) for head in (client.head(run.task_id, "total") for run in runs)} == {(1, 12)}


def test_ten_steps_of_a_dead_worker_finish_and_restarts_leave_no_consumers(
    client, one_backend, worker, lines, tmp_path
):
    runs, victim = [client.submit("long", {"until": "go"}) for _ in range(10)], worker()
    eventually(lambda: len(lines("starts")) == 10, 60)
    victim.kill()
    app = App()
    app.role("long", writes="out")(lambda step: "taken over")

    for _ in range(100):
        with Worker(app, client):
            pass
    with Worker(app, client):
        assert {run.result(60) for run in runs} == {"taken over"}
    offers = [key for key in stored_keys(one_backend, client.prefix) if key.endswith(":ready")]
    assert max(group["consumers"] for key in offers for group in one_backend.raw.xinfo_groups(key)) <= 1


@pytest.mark.parametrize("second_signal", [False, True])
def test_sigterm_drains_then_hands_back_at_no_cost(client, worker, lines, tmp_path, second_signal):
    short, endless = (client.submit("long", {"until": name}) for name in ("short", "endless"))
    process = worker("--drain", 600 if second_signal else 3, lease=600)
    eventually(lambda: len(lines("starts")) == 2, 60)

    process.terminate()
    (tmp_path / "short").touch()
    short.result(60)
    if second_signal:
        process.terminate()

    assert process.wait(60) == 0
    (step,) = client.steps(endless.task_id)
    assert (step.state, step.failures, step.crashes) == ("queued", 0, 0)


def test_a_step_that_kills_workers_dies_alone_and_can_be_redriven(client, worker, tmp_path):
    poison, neighbours = client.submit("poison"), [client.submit("neighbour") for _ in range(3)]
    process = worker(lease=0.5)

    def supervise():
        nonlocal process
        if process.poll() is not None:
            process = worker(lease=0.5)
        return all(run.status().state != "running" for run in (poison, *neighbours))

    eventually(supervise, 100)
    assert "worker died" in poison.status().reason and [run.result() for run in neighbours] == [1, 1, 1]

    (tmp_path / "cured").touch()
    assert poison.retry() == 1 and poison.wait(60).state == "done"
