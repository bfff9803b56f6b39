"""The Redis under test, and the faults that are done to it if this process started it."""

import contextlib
import random
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import redis

from .._embedded import binaries
from .._embedded.embedded import FAKEREDIS, Embedded
from .._embedded.server import Server
from .._embedded.workspace import LOOPBACK, Host, wait_until
from .._redis.requests import slot_of
from .._store.keys import tags
from .._store.store import DEFAULT_PARTITIONS
from ..errors import ConfigError, InvalidInput
from .plan import CLIENT_FAULTS, Plan
from .servers import replication
from .servers.cluster import SHARDS, Cluster
from .servers.network import Network
from .servers.sentinel import SentinelGroup

REPLICATION_LAG = 0.2
_OUT_OF_MEMORY, _HALF_MOVED = 0.3, 0.1
_TWO_PRIMARIES = 0.5
_EVICTIONS, _EVICT_EVERY = 25, 0.02
_CLIENT_HOSTS = 2


class Target:
    """A server of the user's. It is only ever a client's server: no fault is done to it."""

    faults: tuple[str, ...] = ()
    replicated = False
    client_hosts: Sequence[Host] = (LOOPBACK,)
    nodes: Sequence[Server] = ()

    def __init__(self, url: str, description: str) -> None:
        self.url, self.description = url, description

    def choose(self, plan: Plan) -> tuple[str, ...]:
        wanted, possible = plan.faults, tuple(f for f in (*CLIENT_FAULTS, *self.faults) if f in plan.known_faults)
        for fault in wanted or ():
            if fault not in possible:
                raise InvalidInput(
                    f"The fault {fault!r} cannot be done to {self.description}.",
                    f"Choose from {', '.join(possible)}; or give no URL, and a --topology that has it.",
                )
        return possible if wanted is None else wanted

    def versions(self) -> list[str]:
        """What the private servers say that they are. Valkey gives a version of Redis too."""
        infos = (node.admin.info("server") for node in self.nodes)
        return sorted(
            {f"Valkey {i['valkey_version']}" if "valkey_version" in i else f"Redis {i['redis_version']}" for i in infos}
        )

    def inflict(self, fault: str, chance: random.Random) -> None:
        """Returns once the servers have recovered."""
        getattr(self, f"_{fault}")(chance)

    def full(self, chance: random.Random) -> contextlib.AbstractContextManager[None]:
        """Keeps a primary over `maxmemory`, whatever is freed meanwhile."""
        raise NotImplementedError

    def evict(self, chance: random.Random) -> int:
        """Has a primary evict every key that has a TTL, again and again. Returns how many it says it evicted."""
        raise NotImplementedError

    def partition(self, chance: random.Random) -> int:
        """Cuts a primary off, with some clients, until it is replaced. Returns the writes that it took meanwhile."""
        raise NotImplementedError


class _Fake(Target):
    faults = ("flush",)

    def _flush(self, chance: random.Random) -> None:
        with redis.Redis.from_url(self.url, protocol=2) as admin:
            admin.script_flush()


class _Real(Target):
    faults: tuple[str, ...] = ("flush", "restart", "oom", "full", "evict")

    def _primary(self, chance: random.Random) -> Server:
        raise NotImplementedError

    def _primary_for(self, key: str, chance: random.Random) -> Server:
        return self._primary(chance)

    def _settle(self) -> None:
        pass

    def _flush(self, chance: random.Random) -> None:
        self._primary(chance).admin.script_flush()

    def _restart(self, chance: random.Random) -> None:
        self._primary(chance).restart()
        self._settle()

    def _oom(self, chance: random.Random) -> None:
        with self.full(chance):
            time.sleep(_OUT_OF_MEMORY)

    @contextlib.contextmanager
    def full(self, chance: random.Random) -> Iterator[None]:
        admin = self._primary(chance).admin
        admin.config_set("maxmemory", 1)
        try:
            yield
        finally:
            admin.config_set("maxmemory", 0)

    def evict(self, chance: random.Random) -> int:
        ballast = f"ballast:{{{chance.choice(tags(DEFAULT_PARTITIONS))}}}"  # so that there is always a key to take
        admin = self._primary_for(ballast, chance).admin
        before = admin.info("stats")["evicted_keys"]
        # At this tenacity, the server evicts all that it can before it runs the next command.
        admin.config_set("maxmemory-policy", "volatile-lru", "maxmemory-eviction-tenacity", 100)
        try:
            for _ in range(_EVICTIONS):
                # A steady limit would spare the keys in use. This takes them too, and leaves room for the clients.
                squeeze = admin.pipeline(transaction=False)
                squeeze.set(ballast, 1, ex=60)
                squeeze.config_set("maxmemory", 1)
                squeeze.config_set("maxmemory", 0)
                squeeze.execute(raise_on_error=False)  # a primary that was replaced meanwhile refuses the ballast
                time.sleep(_EVICT_EVERY)
        finally:
            admin.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
        return int(admin.info("stats")["evicted_keys"] - before)


class _Standalone(_Real):
    def __init__(self, server: Server, program: str) -> None:
        super().__init__(server.url, f"a private {program}")
        self.nodes = [server]

    def _primary(self, chance: random.Random) -> Server:
        return self.nodes[0]


class _Replicated(_Real):
    faults: tuple[str, ...] = (*_Real.faults, "failover")
    replicated = True

    def __init__(self, url: str, description: str, nodes: Sequence[Server], network: Network | None) -> None:
        super().__init__(url, f"{description} in network namespaces" if network else description)
        self.nodes, self._network = nodes, network
        if network:
            self.faults, self.client_hosts = (*self.faults, "partition"), network.hosts[-_CLIENT_HOSTS:]

    def partition(self, chance: random.Random) -> int:
        assert self._network
        self._settle()
        old = self._primary(chance)
        heirs = [node for node in self.nodes if replication.follows(node, old)]
        with self._network.partitioned([old.host, chance.choice(self.client_hosts)]):
            before = replication.changes(old)
            wait_until(lambda: any(map(replication.is_primary, heirs)), "the majority to promote a replica")
            time.sleep(_TWO_PRIMARIES)
            stranded = replication.changes(old) - before
        self._rejoin(old)
        return max(stranded, 0)

    def _rejoin(self, old: Server) -> None:
        self._settle()


class _Watched(_Replicated):
    def __init__(self, group: SentinelGroup, program: str, network: Network | None) -> None:
        super().__init__(group.url, f"a private Sentinel group of {program}", group.nodes, network)
        self._group = group

    def _rejoin(self, old: Server) -> None:
        self._group.rejoin(old)

    def _primary(self, chance: random.Random) -> Server:
        return self._group.primary

    def _settle(self) -> None:
        self._group.settle()

    def _failover(self, chance: random.Random) -> None:
        self._settle()  # on a busy machine, a failover may have begun unasked
        self._group.cut_replication()  # on loopback, a replica is otherwise hardly ever behind
        time.sleep(REPLICATION_LAG)
        self._group.failover()


class _Sharded(_Replicated):
    faults = (*_Replicated.faults, "reshard")

    def __init__(self, cluster: Cluster, program: str, network: Network | None) -> None:
        super().__init__(cluster.url, f"a private Cluster of {program}", cluster.nodes, network)
        self._cluster = cluster

    def _primary(self, chance: random.Random) -> Server:
        return self._cluster.primary(chance.randrange(SHARDS))

    def _primary_for(self, key: str, chance: random.Random) -> Server:
        return self._cluster.primary(self._cluster.shard_of(slot_of(key)))

    def _settle(self) -> None:
        self._cluster.settle()

    def _failover(self, chance: random.Random) -> None:
        shard = chance.randrange(SHARDS)
        self._settle()
        self._cluster.cut_replication(shard)
        time.sleep(REPLICATION_LAG)
        self._cluster.failover(shard)

    def _reshard(self, chance: random.Random) -> None:
        slot = slot_of(chance.choice(tags(DEFAULT_PARTITIONS)))
        with self._cluster.migrating(slot, (self._cluster.shard_of(slot) + chance.randrange(1, SHARDS)) % SHARDS):
            time.sleep(_HALF_MOVED)


def start(plan: Plan, stack: contextlib.ExitStack) -> Target:
    if plan.url:
        return Target(plan.url, "the Redis at the given URL")
    grouped = plan.topology in ("sentinel", "cluster")
    binary = binaries.require() if grouped else binaries.find()
    if not binary:
        return _Fake(stack.enter_context(Embedded(FAKEREDIS)).url, f"a private {FAKEREDIS}")
    program, password = f"{Path(binary).stem} {'.'.join(map(str, binaries.version(binary)))}", secrets.token_hex(16)
    if plan.topology == "sentinel":
        network, hosts = _hosts(plan, stack, 3)
        group = SentinelGroup(binary, append_only=True, password=password, sentinel_password=password, hosts=hosts)
        return _Watched(stack.enter_context(group), program, network)
    if plan.topology == "cluster":
        network, hosts = _hosts(plan, stack, 2 * SHARDS)
        cluster = Cluster(binary, replicas=1, append_only=True, password=password, hosts=hosts)
        return _Sharded(stack.enter_context(cluster), program, network)
    return _Standalone(stack.enter_context(Server(binary, append_only=True, password=password)), program)


def _hosts(plan: Plan, stack: contextlib.ExitStack, servers: int) -> tuple[Network | None, Sequence[Host]]:
    """The servers' hosts. Only for a partition do they leave loopback, and this thread then goes with them."""
    if plan.faults is None or "partition" in plan.faults:
        try:
            network = stack.enter_context(Network(servers + _CLIENT_HOSTS))
            stack.enter_context(network.entered())
            return network, network.hosts[:servers]
        except ConfigError:
            if plan.faults:
                raise
    return None, [LOOPBACK] * servers
