"""A store, with the drivers that run operations on it."""

import asyncio
from functools import partial

from ._redis.aio import Async
from ._redis.background import Background
from ._redis.blocking import Blocking
from ._redis.dialer import Node
from ._redis.replicas import Replicas
from ._redis.requests import Op
from ._redis.topology import Topology
from ._runs.archiving import archive_some
from ._runs.forgetting import make_room
from ._runs.sweep import sweep_once
from ._store.store import Store
from ._util.threads import in_thread


class Engine:
    """Each client has one, and so has each worker. Nothing connects until it is used."""

    def __init__(self, store: Store, topology: Topology, replicas: Replicas | int | None, patience: float) -> None:
        if not isinstance(replicas, Replicas):
            replicas = Replicas(topology, replicas, partial(_key_of_replicas, store, topology))
        self.store, self.topology, self.replicas, self.patience = store, topology, replicas, patience
        chores = partial(sweep_once, store), partial(_make_room, store, topology), partial(archive_some, store)
        self.background = Background(topology, replicas, patience, *chores)
        self.blocking = Blocking(topology, replicas, patience, self.background.serve)
        self.aio = Async(topology, replicas, patience, self.background.serve)

    def close(self) -> None:
        self.background.close()
        self.blocking.close()
        self.aio.close()

    async def aclose(self) -> None:
        """The background's calls are waited for on a thread, so that a silent server does not stall the loop."""
        try:
            await asyncio.wrap_future(in_thread(self.background.close, or_here=True))
        finally:
            self.blocking.close()
            self.aio.close()


def _make_room(store: Store, topology: Topology, slot: int) -> Op[None]:
    partitions = store.layout.partitions if store.layout else ()
    if topology.sharded:
        partitions = tuple(each for each in partitions if topology.last_known(each.slot) == topology.last_known(slot))
    return make_room(store, partitions)


def _key_of_replicas(store: Store, topology: Topology, node: Node) -> str | None:
    """On a Cluster it is in the node's first partition."""
    if not topology.sharded:
        return f"{store.prefix}:replicas"
    partitions = store.layout.partitions if store.layout else ()
    return next((each.key("replicas") for each in partitions if topology.last_known(each.slot) == node), None)
