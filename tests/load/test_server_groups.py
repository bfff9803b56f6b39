import pytest
import redis

from memfence_redis._embedded.workspace import HOST
from memfence_redis._load.servers.cluster import Cluster
from memfence_redis._load.servers.sentinel import SERVICE, SentinelGroup


def test_a_failover_loses_what_was_written_after_replication_was_cut(each_binary):
    with SentinelGroup(each_binary, password="data", sentinel_password="watch") as group:
        assert group.url.startswith("redis+sentinel://:data@")
        assert group.url.endswith(f"/{SERVICE}/0?sentinel_password=watch")
        old = group.primary
        old.admin.set("key", "replicated")
        group.cut_replication()
        old.admin.set("key", "lost")
        new = group.failover()
        assert new is not old
        assert [node.admin.get("key") for node in group.nodes] == ["replicated"] * 3
        with redis.Redis(HOST, group.sentinels[0].port, password="watch") as sentinel:
            assert sentinel.sentinel_masters()[SERVICE]["port"] == new.port


def test_a_slot_moves_with_its_keys_and_a_stopped_shard_stalls_only_itself(each_binary):
    with Cluster(each_binary, append_only=True, password="data") as cluster:
        slot = cluster.slot_of("{a}")
        source = cluster.shard_of(slot)
        target = (source + 1) % 3
        cluster.primary(source).admin.mset({"{a}1": 1, "{a}2": 2})
        with cluster.migrating(slot, target), pytest.raises(redis.exceptions.TryAgainError):
            cluster.primary(source).admin.mget("{a}1", "{a}2")
        assert cluster.shard_of(slot) == target

        cluster.stop_shard(source)
        cluster.settle()
        assert cluster.primary(target).admin.mget("{a}1", "{a}2") == ["1", "2"]
        cluster.start_shard(source)
        with redis.RedisCluster.from_url(cluster.url.replace("+cluster", "")) as client:
            assert all(client.set(f"key{number}", 1) for number in range(20))


def test_a_shard_fails_over_and_back(any_binary):
    with Cluster(any_binary, replicas=1) as cluster:
        shard = cluster.shard_of(cluster.slot_of("key"))
        first = cluster.primary(shard)
        first.admin.set("key", "replicated")
        cluster.cut_replication(shard)
        first.admin.set("key", "lost")
        assert cluster.failover(shard) is not first
        assert cluster.failover(shard, crash=False) is first
        assert first.admin.get("key") == "replicated"
