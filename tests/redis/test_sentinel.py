"""A primary, two replicas and three sentinels with a password of their own."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import redis
import redis.asyncio
from deploying import both_clients, bump, closed_port, echo_app, exercise, opened
from harness import BINARIES, eventually, unwrapped, usable

from memfence_redis import ConfigError, Worker
from memfence_redis._base import engine_of
from memfence_redis._load.servers import replication
from memfence_redis._load.servers.sentinel import SERVICE, SentinelGroup
from memfence_redis._operator.doctor import examine
from memfence_redis._store import keys

IDLE = 1.1  # seconds without a call, after which a client asks the sentinels before it writes


@pytest.fixture(scope="module")
def group():
    with SentinelGroup(usable(BINARIES[0]), acl=keys.acl_rule("test"), sentinel_password="watch/word") as started:
        yield started


@both_clients
def test_a_url_whose_first_sentinel_is_down(kind, group):
    with closed_port() as port, opened(kind, group.url.replace("@", f"@127.0.0.1:{port},")) as fence:
        exercise(fence)


@both_clients
@pytest.mark.parametrize("library", [redis, redis.asyncio], ids=["redis", "redis.asyncio"])
def test_the_users_own_master_for(kind, library, group):
    places = [("127.0.0.1", sentinel.port) for sentinel in group.sentinels]
    manager = library.Sentinel(places, sentinel_kwargs={"password": "watch/word"})
    client = manager.master_for(SERVICE, username="app", password=group.primary.password, decode_responses=True)
    with opened(kind, client) as fence, Worker(echo_app(), unwrapped(fence)):
        exercise(fence)
        assert fence.submit("echo", 1).result(timeout=30) == 1


def test_a_sentinel_user_needs_one_command(group):
    for sentinel in group.sentinels:
        sentinel.call("ACL", "SETUSER", "finder", "on", ">own", "+sentinel|get-master-addr-by-name")
    with opened("blocking", group.url.partition("?")[0] + "?sentinel_username=finder&sentinel_password=own") as fence:
        exercise(fence)


def test_mistakes_are_told_apart(group):
    mistakes = {
        group.url.partition("?")[0]: "sentinel_password=",
        group.url + "x": "sentinel_password=",
        group.url.replace("@", "x@"): f"{group.primary.port} refused the login",
        group.url.replace(f"/{SERVICE}/", "/other/"): "No sentinel knows the service 'other'",
        group.sentinels[0].url: r"redis\+sentinel://",
    }
    for url, advice in mistakes.items():
        with opened("blocking", url) as fence, pytest.raises(ConfigError, match=advice):
            bump(fence)


@pytest.mark.parametrize(("replicas", "status"), [(0, "warning"), (2, "ok"), (3, "failed")])
def test_doctor_compares_replicas_with_those_that_confirm(group, replicas, status):
    with opened("blocking", group.url, replicas=replicas) as fence:
        assert {found.check: found.verdict.status for found in examine(fence)}["replication"] == status


def test_everything_carries_on_when_a_replica_is_promoted(group):
    promoted = Event()

    def count(fence, task_id):
        counts = [bump(fence, task_id).payload]
        while not promoted.is_set():
            counts.append(bump(fence, task_id).payload)
            assert fence.submit("echo", counts[-1]).result(timeout=60) == counts[-1]
        return counts

    with (
        opened("blocking", group.url, replicas=2, patience=60) as blocking,
        opened("asyncio", group.url, prefix=blocking.prefix, replicas=2, patience=60) as awaited,
        Worker(echo_app(), blocking, lease=3),
        ThreadPoolExecutor(4) as threads,
    ):
        jobs = [threads.submit(count, fence, str(number)) for number, fence in enumerate([blocking, *[awaited] * 3])]
        try:
            eventually(lambda: blocking.head("3", "count").mem_rev > 2)
            group.failover()
        finally:
            promoted.set()
        for number, job in enumerate(jobs):
            assert job.result() == list(range(1, blocking.head(str(number), "count").payload + 1))


def test_an_idle_client_does_not_write_to_a_primary_that_was_replaced(any_binary):
    with SentinelGroup(any_binary) as group, opened("blocking", group.url) as fence:
        old, _ = group.primary, bump(fence)
        replication.wait_for_replicas(old, group.replicas)
        eventually(lambda: group.sentinels[0].ask("FAILOVER"))
        eventually(lambda: all(sentinel.primary_port() != old.port for sentinel in group.sentinels))
        time.sleep(IDLE)
        bump(fence)
        with opened("blocking", group.primary.url, prefix=fence.prefix) as direct:
            assert direct.head("t", "count").payload == 2


def test_a_client_outlives_its_sentinels(group):
    with opened("blocking", group.url, patience=0) as fence:
        bump(fence)
        for sentinel in group.sentinels:
            sentinel.kill()
        try:
            time.sleep(IDLE)
            assert bump(fence).payload == 2
        finally:
            for sentinel in group.sentinels:
                sentinel.start()
            group.settle()


@pytest.mark.parametrize(
    ("named", "agreeing", "is_running", "has_failed"), [(3, 1, False, False), (1, 1, True, False), (3, 2, False, True)]
)
def test_a_stale_sentinel_alone_cannot_end_the_wait_for_a_replica(group, named, agreeing, is_running, has_failed):
    """One that was cut off with the primary has a quorum again before it hears that a replica was promoted."""
    with opened("blocking", group.url) as fence, closed_port() as port, pytest.MonkeyPatch.context() as patch:
        sentinels, address = (
            engine_of(fence).blocking.topology,
            f"127.0.0.1:{group.replicas[0].port if is_running else port}",
        )
        patch.setattr(sentinels, "_sentinels", sentinels._sentinels[:named])
        patch.setattr(sentinels, "_views", lambda: ({address: 5000 if n < agreeing else -1} for n in range(named)))
        assert sentinels.failed_replicas(group.primary.address, {address}, 0) == ({address} if has_failed else set())
