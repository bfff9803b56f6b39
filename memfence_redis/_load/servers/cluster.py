"""A Cluster of three primaries, in which a shard that is down stalls only its own slots."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from ..._embedded import binaries
from ..._embedded.server import Server
from ..._embedded.workspace import LOOPBACK, Closing, Host, Workspace, wait_until
from ...errors import ConfigError
from . import replication

SHARDS = 3
SLOTS = 16384


class Cluster(Closing):
    """Serves every slot when the constructor returns. Shards are numbered from 0.

    `replicas` is the number for each shard. The nodes take the `hosts` in turn. Other options are those of `Server`.
    """

    def __init__(
        self,
        binary: str | None = None,
        *,
        replicas: int = 0,
        append_only: bool = False,
        password: str | None = None,
        acl: str | None = None,
        hosts: Sequence[Host] = (LOOPBACK,),
    ) -> None:
        binary = binary or binaries.require()
        password = password or (secrets.token_hex(16) if acl else None)
        self.nodes: list[Server] = []
        self._bus_ports: dict[Server, int] = {}
        with contextlib.ExitStack() as stack:
            workspace = stack.enter_context(Workspace())
            for number in range(SHARDS * (1 + replicas)):
                bus_port = workspace.reserve_port()
                settings = (
                    ("cluster-enabled", "yes"),
                    ("cluster-port", bus_port),
                    ("cluster-node-timeout", 2000),
                    ("cluster-require-full-coverage", "no"),
                    ("cluster-allow-replica-migration", "no"),
                    ("cluster-replica-validity-factor", 0),
                    *replication.SETTINGS,
                )
                node = Server(
                    binary,
                    append_only=append_only,
                    password=password,
                    acl=acl,
                    settings=settings,
                    workspace=workspace,
                    host=hosts[number % len(hosts)],
                )
                self.nodes.append(stack.enter_context(node))
                self._bus_ports[node] = bus_port
            self.shards = [self.nodes[shard::SHARDS] for shard in range(SHARDS)]
            self._ids = {node: _cluster(node, "MYID") for node in self.nodes}
            self._form()
            self._stack = stack.pop_all()
        self.url = f"redis+cluster://{self.nodes[0].credentials}{hosts[0].address}:{self.nodes[0].port}"

    def primary(self, shard: int) -> Server:
        for node in self.shards[shard]:
            if node.running and replication.is_primary(node):
                return node
        raise ConfigError(f"Shard {shard} has no running primary.", "Call start_shard() first.")

    def replicas(self, shard: int) -> list[Server]:
        return [node for node in self.shards[shard] if node.running and not replication.is_primary(node)]

    def slot_of(self, key: str) -> int:
        return int(_cluster(self._running()[0], "KEYSLOT", key))

    def shard_of(self, slot: int) -> int:
        ranges = _cluster(self._running()[0], "SLOTS")
        port = next(owner[1] for first, last, owner, *_ in ranges if first <= slot <= last)
        return next(index for index, node in enumerate(self.nodes) if node.port == port) % SHARDS

    @contextlib.contextmanager
    def migrating(self, slot: int, to_shard: int) -> Iterator[None]:
        """Hold a slot half moved, with one of its keys on the new shard. The move ends with the block."""
        source, target = self.primary(self.shard_of(slot)), self.primary(to_shard)
        if source is target:
            raise ConfigError(f"Slot {slot} is already on shard {to_shard}.", "Choose another shard.")
        _cluster(target, "SETSLOT", slot, "IMPORTING", self._ids[source])
        _cluster(source, "SETSLOT", slot, "MIGRATING", self._ids[target])
        _move_keys(slot, source, target, count=1)
        try:
            yield
        finally:
            while _move_keys(slot, source, target, count=100):
                pass
            # The target first: were it the source, each would send clients to the other.
            primaries = filter(replication.is_primary, self._running())
            for node in dict.fromkeys([target, source, *primaries]):
                _cluster(node, "SETSLOT", slot, "NODE", self._ids[target])
        self.settle()

    def migrate_slot(self, slot: int, to_shard: int) -> None:
        with self.migrating(slot, to_shard):
            pass

    def stop_shard(self, shard: int) -> None:
        """Kill the shard's primary and replicas."""
        for node in self.shards[shard]:
            node.kill()

    def start_shard(self, shard: int) -> None:
        for node in self.shards[shard]:
            node.start()
        self.settle()

    def cut_replication(self, shard: int) -> None:
        """From now until `heal_replication` or a failover by crash, writes stay on the shard's primary."""
        replication.cut(self.primary(shard), self.replicas(shard))

    def heal_replication(self, shard: int) -> None:
        replication.heal(self.replicas(shard))
        replication.wait_for_replicas(self.primary(shard), self.replicas(shard))

    def failover(self, shard: int, *, crash: bool = True) -> Server:
        """Replace a shard's primary, wait until the Cluster is whole again, and return the new primary.

        With `crash` the primary is killed, and comes back as a replica. Without, no write is lost.
        """
        old, candidates = self.primary(shard), self.replicas(shard)
        if not candidates:
            raise ConfigError(f"Shard {shard} has no replica to promote.", "Start the Cluster with replicas=1.")
        if crash:
            old.kill()
        else:
            self.heal_replication(shard)
            _cluster(candidates[0], "FAILOVER")
        wait_until(lambda: any(map(replication.is_primary, candidates)), "a replica to be promoted")
        replication.heal(candidates)
        self.start_shard(shard)
        return self.primary(shard)

    def settle(self) -> None:
        """Wait until the running nodes agree on who serves each slot, and the replicas follow."""

        def whole() -> bool:
            views = [self._view(node) for node in self._running()]
            return (
                all(view == views[0] for view in views)
                and all("cluster_state:ok" in _cluster(node, "INFO") for node in self._running())
                and all(
                    sum(map(replication.is_primary, running)) == 1
                    and all(replication.follows(node, self.primary(shard)) for node in self.replicas(shard))
                    for shard, nodes in enumerate(self.shards)
                    if (running := [node for node in nodes if node.running])
                )
            )

        wait_until(whole, "the Cluster's nodes to agree")

    def close(self) -> None:
        self._stack.close()

    def _running(self) -> list[Server]:
        return [node for node in self.nodes if node.running]

    def _view(self, node: Server) -> list[list[str]]:
        """Each node's id, flags, primary and slots, as `node` has them."""
        rows = (line.replace("myself,", "").split() for line in _cluster(node, "NODES").splitlines())
        return sorted([row[0], *row[2:4], *row[8:]] for row in rows)

    def _form(self) -> None:
        for shard, (primary, *_) in enumerate(self.shards):
            _cluster(primary, "ADDSLOTSRANGE", SLOTS * shard // SHARDS, SLOTS * (shard + 1) // SHARDS - 1)
        for index, node in enumerate(self.nodes):
            _cluster(node, "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:  # quicker than leaving it to gossip
                _cluster(node, "MEET", *other.address, self._bus_ports[other])
        everyone = set(self._ids.values())
        wait_until(
            lambda: all({row[0] for row in self._view(node)} == everyone for node in self.nodes),
            "the Cluster's nodes to meet",
        )
        for primary, *replicas in self.shards:
            for replica in replicas:
                _cluster(replica, "REPLICATE", self._ids[primary])
        self.settle()


def _cluster(node: Server, *words: object) -> Any:
    """Send a CLUSTER command and return the reply as it came."""
    return node.call("CLUSTER", *words)


def _move_keys(slot: int, source: Server, target: Server, count: int) -> bool:
    keys = _cluster(source, "GETKEYSINSLOT", slot, count)
    if keys:
        source.admin.migrate(*target.address, keys, 0, 5000, auth=target.password)
    return bool(keys)
