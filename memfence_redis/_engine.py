"""A store, with the drivers that run operations on it."""

from functools import partial

from ._redis.aio import Async
from ._redis.background import Background
from ._redis.blocking import Blocking
from ._redis.topology import Topology
from ._runs.sweep import sweep_once
from ._store.store import Store


class Engine:
    """Each client has one, and so has each worker. Nothing connects until it is used."""

    def __init__(self, store: Store, topology: Topology, replicas: int, patience: float) -> None:
        self.store, self.topology, self.replicas, self.patience = store, topology, replicas, patience
        self.background = Background(topology, replicas, patience, partial(sweep_once, store))
        self.blocking = Blocking(topology, replicas, patience, self.background.serve)
        self.aio = Async(topology, replicas, patience, self.background.serve)

    def close(self) -> None:
        self.background.close()
        self.blocking.close()
        self.aio.close()
