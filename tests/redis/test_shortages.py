"""A process that is out of threads or files, and exceptions that nobody expected in a background loop."""

import asyncio
import contextlib
import subprocess
import sys
import threading

import pytest
from deploying import both_clients, bump, echo_app, events, opened
from harness import eventually

from memfence_redis import App, Unavailable, Worker, tool
from memfence_redis._embedded.server import Server
from memfence_redis._redis.failures import Retry
from memfence_redis._store.store import Store
from memfence_redis._util import log, threads
from memfence_redis._worker import heartbeat, offers


@contextlib.contextmanager
def no_threads():
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        patch.setattr(threads, "_idle", list)
        yield


def test_a_lock_that_could_not_be_renewed_is_not_taken_and_the_next_one_is_renewed(client):
    with no_threads(), pytest.raises(Unavailable, match="thread"), client.lock("t", "n", agent_id="a"):
        pass
    with client.lock("t", "n", agent_id="a", lease=1, wait=0) as lock:
        lease = lock._holder.lease
        first = lease.due
        eventually(lambda: lease.due > first, 5)
        lock.commit("renewed")


@both_clients
@pytest.mark.parametrize("tls", [False, True])
def test_an_effect_runs_and_is_recorded_with_no_thread_to_spare(kind, tls, any_binary):
    sent = []
    mail = tool(lambda: sent.append(1) or "sent", name="mail", timeout=30)
    with Server(any_binary, tls=tls) as server, opened(kind, server.url) as fence:
        bump(fence)
        with no_threads(), pytest.raises(Unavailable, match="thread"):  # nothing could renew its lease
            fence.effect(mail, key="k")
        fence.effect(dict, key="first")
        with no_threads():
            assert [fence.effect(mail, key="k") for _ in range(2)] == ["sent", "sent"]
    assert sent == [1]


def test_a_step_streams_and_is_stopped_with_no_thread_to_spare(client):
    app, cancelled, shortage = App(), threading.Event(), contextlib.ExitStack()

    @app.role("a")
    async def a(step):
        shortage.enter_context(no_threads())
        step.emit("token")
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    with Worker(app, client, lease=1200, drain=0) as worker, shortage:
        run, leases = client.submit("a"), worker._engine.background._leases()
        assert next(iter(run.events(timeout=10))).data == "token"
        [first] = [lease.due for lease in leases]
        eventually(lambda: all(lease.due > first for lease in leases), 10)
        run.cancel()
        assert cancelled.wait(10)


OUT_OF_FILES = """
import resource, sys
from memfence_redis import EffectUnknown, MemFence

def charge():
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    if sys.argv[3] == "unknown":
        raise TimeoutError
    return "paid"

try:
    MemFence.from_url(sys.argv[1], prefix=sys.argv[2]).effect(charge, key="k")
except EffectUnknown:
    pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="lowers a limit as Linux does")
@pytest.mark.parametrize("state", ["done", "unknown"])
def test_a_tool_that_uses_up_the_files_still_has_its_outcome_recorded(client, state):
    done = subprocess.run(
        [sys.executable, "-c", OUT_OF_FILES, client.url, client.prefix, state], capture_output=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    assert [effect.state for effect in client.effects()] == ([] if state == "done" else [state])


def test_a_worker_that_can_open_no_connection_still_renews_its_leases(client, monkeypatch):
    def out_of_files(node):
        raise Retry("Too many open files")

    app, attempts = App(), []

    @app.role("slow")
    async def slow(step):
        attempts.append(step)
        await asyncio.sleep(1.5)

    with Worker(app, client, lease=1) as worker:
        pools = worker._engine.background._chores._pools()
        eventually(lambda: any(pool._idle for pool in pools.values()))
        run = client.submit("slow")
        eventually(lambda: attempts)
        monkeypatch.setattr(client._engine.topology.dialer, "dial", out_of_files)
        assert run.wait(10).state == "done"
    assert len(attempts) == 1


@pytest.mark.parametrize(("owner", "name"), [(offers, "offers_in"), (heartbeat, "announce"), (Store, "adopt")])
def test_a_worker_outlives_an_exception_in_its_loops(client, monkeypatch, owner, name):
    raised = []

    def fail(*args, **kwargs):
        raised.append(name)
        raise LookupError("hunter2")

    monkeypatch.setattr(heartbeat, "_SECONDS", 0.02)
    with events() as seen, Worker(echo_app(), client) as worker:
        with monkeypatch.context() as broken:
            broken.setattr(owner, name, fail)
            run = client.submit("echo", 1)
            eventually(lambda: len(raised) > 2, 10)
        assert run.result(10) == 1
        eventually(lambda: worker.trouble is None, 10)
    assert "hunter2" not in str(seen) and "intake_restarted" not in str(seen)


def test_a_log_that_cannot_be_written_stops_no_worker(client, monkeypatch):
    def full_disk(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(log, "listeners", [full_disk])
    with Worker(echo_app(), client):
        assert client.submit("echo", 1).result(10) == 1
