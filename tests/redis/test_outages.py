"""One server that misbehaves: calls are re-sent, and workers resume by themselves."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from deploying import both_clients, bump, closed_port, echo_app, events, opened
from harness import eventually

from memfence_redis import AsyncMemFence, ConfigError, OutcomeUnknown, Unavailable, Worker
from memfence_redis._embedded.server import Server
from memfence_redis._load.servers.relay import Relay


@pytest.fixture
def server(any_binary):
    with Server(any_binary) as started:
        yield started


def echoes(fence):
    return fence.submit("echo", "hello").result(timeout=60) == "hello"


@both_clients
def test_scripts_flushed_under_load(kind, server):
    def work(name):
        for number in range(10):
            assert bump(fence, name).payload == number + 1
            with fence.lock(name, "held", agent_id="a") as lock:
                lock.commit(number)
        return echoes(fence)

    with (
        opened(kind, server.url) as fence,
        opened("blocking", server.url, prefix=fence.prefix) as theirs,
        Worker(echo_app(), theirs),
        ThreadPoolExecutor(8) as threads,
    ):
        jobs = [threads.submit(work, str(number)) for number in range(8)]
        while not all(job.done() for job in jobs):
            server.admin.script_flush()
        assert all(job.result() for job in jobs)
    assert server.admin.info("errorstats")["errorstat_NOSCRIPT"]["count"] > 20


def test_a_crowd_of_callers_loads_a_script_once(server):
    async def crowd():
        async with AsyncMemFence.from_url(server.url) as fence:
            await fence.submit("a")
            server.admin.script_flush()
            server.admin.config_resetstat()
            return await asyncio.gather(*(fence.head(str(number), "n") for number in range(200)))

    assert [head.mem_rev for head in asyncio.run(crowd())] == [0] * 200
    assert server.admin.info("commandstats")["cmdstat_eval"]["calls"] == 1


def test_a_lease_is_renewed_after_a_flush(server):
    with opened("blocking", server.url) as fence, fence.lock("t", "n", agent_id="a", lease=3) as lock:
        server.admin.script_flush()
        eventually(lambda: server.admin.info("memory")["number_of_cached_scripts"])
        assert lock.commit(1).mem_rev == 1


def test_an_idle_worker_outlasts_its_socket_time_out_and_notices_a_dead_connection(server):
    with (
        Relay(server.url) as relay,
        opened("blocking", server.url) as fence,
        opened("blocking", f"{relay.url}?socket_timeout=1", prefix=fence.prefix) as theirs,
        events() as seen,
        Worker(echo_app(), theirs, lease=2) as worker,
    ):
        eventually(lambda: relay.commands["XREADGROUP"] > 3)
        assert "intake_stalled" not in dict(seen)
        assert echoes(fence)
        relay.go_silent()
        eventually(lambda: worker.trouble)
        relay.restore()
        assert echoes(fence)
        eventually(lambda: not worker.trouble)


@contextlib.contextmanager
def read_only(server):
    with closed_port() as port:
        server.call("REPLICAOF", "127.0.0.1", port)
        yield "read only"
        server.call("REPLICAOF", "NO", "ONE")


@contextlib.contextmanager
def out_of_memory(server):
    server.admin.config_set("maxmemory", 1)
    yield "OOM"
    server.admin.config_set("maxmemory", 0)


@contextlib.contextmanager
def loading(server):
    server.admin.mset({f"filler:{number}": "x" * 2000 for number in range(2000)})
    server.admin.config_set("rdbcompression", "no")
    server.admin.save()
    server.kill()
    slowly = ("key-load-delay", 50_000), ("loading-process-events-interval-bytes", 1024)
    with ThreadPoolExecutor(1) as thread:
        started = thread.submit(server.start, *slowly)
        try:
            yield "LOADING"
        finally:
            server.admin.config_set("key-load-delay", 0)
        started.result()


@pytest.mark.parametrize("refusing", [read_only, out_of_memory, loading])
def test_a_worker_reports_refused_writes_and_resumes(server, refusing):
    with (
        opened("blocking", server.url) as fence,
        opened("asyncio", server.url, prefix=fence.prefix, patience=0) as hasty,
        Worker(echo_app(), fence) as worker,
    ):
        head = bump(fence)
        assert worker.trouble is None
        with refusing(server) as cause:
            if refusing is out_of_memory:  # it goes on consuming, since that is what frees memory
                beat = worker._heartbeat.last
                eventually(lambda: worker._heartbeat.last > beat)
                assert worker.trouble is None
            else:
                eventually(lambda: cause in (worker.trouble or ""))
            with pytest.raises(Unavailable, match=cause):
                hasty.commit(head, 2, agent_id="counter")
        assert echoes(fence)
        eventually(lambda: not worker.trouble)
        assert bump(hasty).payload == 2


def test_a_worker_outlives_a_server_that_comes_back_empty(server):
    with opened("blocking", server.url, partitions=4) as fence, Worker(echo_app(), fence) as worker:
        assert echoes(fence)
        server.kill()
        eventually(lambda: worker.trouble)
        server.start()
        assert echoes(fence)
        eventually(lambda: server.admin.exists(f"{fence.prefix}:manifest"))
        with opened("blocking", server.url, prefix=fence.prefix) as newcomer:
            assert all(echoes(newcomer) for _ in range(8))


def test_a_worker_follows_a_newcomer_who_refounds_the_empty_store(server):
    with Relay(server.url) as relay, opened("blocking", relay.url, partitions=4) as old, Worker(echo_app(), old):
        relay.go_silent()
        server.restart()
        with opened("blocking", server.url, prefix=old.prefix) as newcomer:
            runs = [newcomer.submit("echo", number) for number in range(16)]
            relay.restore()
            relay.cut_connections()
            assert [run.result(timeout=60) for run in runs] == list(range(16))


@both_clients
def test_a_restart_between_calls_goes_unnoticed(kind, any_binary):
    with Server(any_binary, append_only=True) as server, opened(kind, server.url) as fence:
        bump(fence)
        server.restart()
        assert bump(fence).payload == 2


@both_clients
def test_giving_up_says_whether_the_write_may_have_landed(kind, server):
    with Relay(server.url) as relay, opened(kind, relay.url, patience=0) as fence:
        head = bump(fence)
        relay.drop_reply()
        with pytest.raises(OutcomeUnknown):
            fence.commit(head, 2, agent_id="counter")
        assert fence.head("t", "count").payload == 2
    with opened(kind, server.url, patience=0.1) as fence:
        server.kill()
        with pytest.raises(Unavailable):
            fence.commit(head, 2, agent_id="counter")


@both_clients
def test_a_denied_key_is_not_taken_for_an_outage(kind, each_binary):
    with (
        Server(each_binary, acl="~*:manifest +@all") as server,
        opened(kind, server.url, prefix="OOM") as fence,
        pytest.raises(ConfigError, match="memfence doctor"),
    ):
        bump(fence, "READONLY")
