"""Three shards: an even spread, resharding, a shard that is down, and a failover."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from deploying import both_clients, bump, closed_port, echo_app, events, exercise, opened, partition_of, task_on
from harness import BINARIES, eventually, unwrapped, usable

from memfence_redis import ConfigError, OutcomeUnknown, RolledBack, Unavailable, Worker
from memfence_redis._load.servers.cluster import Cluster
from memfence_redis._operator.doctor import examine
from memfence_redis._store import keys


@pytest.fixture(scope="module")
def cluster():
    with Cluster(usable(BINARIES[-1]), replicas=1, append_only=True, acl=keys.acl_rule("test")) as started:
        yield started


def steps_taken(cluster):
    return [
        cluster.primary(shard).admin.info("commandstats").get("cmdstat_xdel", {}).get("calls", 0) for shard in range(3)
    ]


def test_one_roles_work_spreads_evenly(cluster):
    before = steps_taken(cluster)
    with opened("blocking", cluster.url) as fence, Worker(echo_app(), fence):
        runs = [fence.submit("echo", number, task_id=f"user:{number}") for number in range(300)]
        assert [run.result(timeout=60) for run in runs] == list(range(300))
    landed = [after - earlier for after, earlier in zip(steps_taken(cluster), before, strict=True)]
    assert all(0.25 < share / sum(landed) < 0.42 for share in landed), landed


@pytest.mark.parametrize("shards", range(1, 17))
def test_partitions_divide_evenly_among_equal_shards(shards):
    shares = Counter(partition.slot * shards // keys.SLOTS for partition in keys.Layout("any", 16).partitions)
    assert len(shares) == shards
    assert max(shares.values()) - min(shares.values()) <= 1


@both_clients
def test_a_seed_may_be_down_or_a_replica(kind, cluster):
    replica = cluster.replicas(0)[0]
    with closed_port() as port:
        seeds = f"127.0.0.1:{port},127.0.0.1:{replica.port}"
        with opened(kind, f"valkey+cluster://{replica.credentials}{seeds}") as fence:
            exercise(fence)
        with opened(kind, f"redis+cluster://:wrong@{seeds}") as fence, pytest.raises(ConfigError, match="login"):
            bump(fence)


@both_clients
def test_the_users_own_cluster_client(kind, cluster):
    node = cluster.nodes[0]
    settings = {"host": "127.0.0.1", "port": node.port, "password": node.password, "decode_responses": True}
    with redis.RedisCluster(**settings) as blocking:
        for client in blocking, redis.asyncio.RedisCluster(**settings, protocol=3):
            with opened(kind, client) as fence, Worker(echo_app(), unwrapped(fence)):
                exercise(fence)
                assert fence.submit("echo", 1).result(timeout=30) == 1


def test_a_plain_url_for_a_cluster_is_explained(cluster):
    with opened("blocking", cluster.primary(0).url) as fence:
        with pytest.raises(ConfigError, match=r"redis\+cluster://"):
            bump(fence, task_on(cluster, 1))
        assert ("cluster", "failed") in [(found.check, found.verdict.status) for found in examine(fence)]


def test_doctor_examines_every_primary(cluster):
    with opened("blocking", cluster.url, replicas=1) as fence:
        found = {result.check: result for result in examine(fence)}
    assert len(found["permissions"].nodes) == 3
    assert [check for check in found if found[check].verdict.status != "ok"] == ["persistence", "cluster"]  # no CONFIG
    assert sorted(found["placement"].verdict.detail.rstrip(".").split(": ")[1].split(", ")) == ["5", "5", "6"]


@both_clients
def test_work_carries_on_through_resharding(kind, cluster):
    task_id = task_on(cluster, 0)
    slot = partition_of("any", task_id).slot

    def work():
        return fence.submit("echo", bump(fence, task_id).payload, task_id=task_id).result(timeout=60)

    with (
        opened(kind, cluster.url, replicas=1) as fence,
        Worker(echo_app(), unwrapped(fence)),
        events() as seen,
        ThreadPoolExecutor(1) as thread,
    ):
        assert work() == 1
        with cluster.migrating(slot, 1):
            held_up = thread.submit(work)
            # The write is held up, or only its confirmation: that depends on which key has moved.
            eventually(lambda: any(re.search("moved|ASK|non local", fields.get("error", "")) for _, fields in seen))
            assert bump(fence, task_on(cluster, 2)).payload == 1
        assert held_up.result() == 2
        cluster.migrate_slot(slot, 0)
        assert work() == 3
        assert fence.verify(task_id).ok


@both_clients
def test_a_shard_that_is_down_stalls_only_its_partitions(kind, cluster):
    tasks = [task_on(cluster, shard) for shard in range(3)]
    with opened(kind, cluster.url, patience=0.5) as fence, Worker(echo_app(), unwrapped(fence)) as worker:
        bump(fence, tasks[0])
        cluster.stop_shard(0)  # the seed, and the workers' register
        try:
            with pytest.raises(Unavailable):
                bump(fence, tasks[0])
            eventually(lambda: worker.trouble)
            for task_id in tasks[1:]:
                assert fence.submit("echo", 1, task_id=task_id).result(timeout=30) == 1
            assert ("connection", "failed") in [
                (found.check, found.verdict.status) for found in examine(unwrapped(fence))
            ]
        finally:
            cluster.start_shard(0)
        assert fence.submit("echo", 1, task_id=tasks[0]).result(timeout=30) == 1
        assert bump(fence, tasks[0]).payload == 2
        eventually(lambda: not worker.trouble)


def test_a_silent_shard_costs_the_others_no_lease_and_no_timer(any_binary):
    with Cluster(any_binary) as cluster, opened("blocking", f"{cluster.url}?socket_timeout=60") as fence:
        silent, well, doomed = (task_on(cluster, shard) for shard in range(3))
        primary, stored = cluster.primary(0), cluster.primary(1).admin
        memory = partition_of(fence.prefix, well).task_key("memory", well)
        bump(fence, doomed)
        with fence.lock(silent, "n", agent_id="a", lease=3), fence.lock(well, "n", agent_id="a", lease=3) as lock:
            primary.suspend()
            try:
                fence.expire(doomed, 0.1)
                eventually(lambda: not fence.namespaces(doomed))
                renewals = set()
                eventually(lambda: renewals.add(stored.hget(memory, "ns:n")) or len(renewals) > 2)
                assert lock.commit(1).mem_rev == 1
            finally:
                primary.resume()


def test_replicas_are_asked_on_the_shard_that_was_written_and_a_failover_is_followed(cluster):
    cut, whole = task_on(cluster, 1), task_on(cluster, 2)
    with (
        opened("blocking", cluster.url, patience=60, replicas=0) as trusting,
        opened("asyncio", cluster.url, prefix=trusting.prefix, replicas=1, patience=0) as careful,
        Worker(echo_app(), trusting),
    ):
        bump(trusting, cut)
        cluster.cut_replication(1)
        bump(trusting, cut)
        with pytest.raises(OutcomeUnknown, match="0 of 1 replicas"):
            bump(careful, cut)
        assert bump(careful, whole).payload == 1
        cluster.failover(1)
        with pytest.raises(RolledBack):
            trusting.head(cut, "count")
        assert trusting.submit("echo", 1, task_id=cut).result(timeout=60) == 1
