"""What the blocking and the asyncio client share: their options, and the ways to make one."""

import os
import weakref
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from ._engine import Engine
from ._memory.locks import Holder
from ._redis import targets
from ._redis.topology import Topology
from ._runs.following import RunRef
from ._store.seals import Secret
from ._store.store import Store
from ._util import checks
from .errors import InvalidInput
from .models import Entry, Limits

if TYPE_CHECKING:
    from ._embedded.workspace import Closing


class Options(TypedDict, total=False):
    prefix: str
    secret: Secret | None
    replicas: int | None
    partitions: int | None
    retention: float | None
    max_chain: int | None
    limits: Limits | None
    patience: float
    archive: str | os.PathLike[str] | None
    encrypt: bool


class Client:
    url: str | None = None
    """What from_url() was given, or the embedded server's address: for starting workers elsewhere."""

    def __init__(
        self,
        redis: Any,
        *,
        prefix: str = "memfence",
        secret: Secret | None = None,
        replicas: int | None = None,
        partitions: int | None = None,
        retention: float | None = None,
        max_chain: int | None = None,
        limits: Limits | None = None,
        patience: float = 8,
        archive: str | os.PathLike[str] | None = None,
        encrypt: bool = False,
    ) -> None:
        """Works with the server that a redis-py client, blocking or asyncio, points at.

        prefix: starts every key. Two prefixes share nothing.
        secret: seals entries with an HMAC. To rotate, pass [new, old]: the first seals, and all verify.
        replicas: how many must confirm a write before it counts. By default, every one that could be promoted.
        partitions: for a new store only; 16 by default. A cluster can use no more shards than this.
        retention: seconds after which an idle task that this client wrote is deleted.
        max_chain: the most revisions a namespace may have since its last bridge.
        limits: the sizes past which input is refused.
        patience: seconds for which a call is re-sent during an outage. Below a failover's length, callers see it.
        archive: a folder or an fsspec URL, to which a task is exported before it expires. The store remembers it.
        encrypt: for a new store, encrypts all values with keys derived from the secret. Later clients need only that.
        """
        topology = redis if isinstance(redis, Topology) else targets.from_client(redis)
        self._store = Store(prefix, secret, partitions, retention, max_chain, limits, encrypt, archive)
        replicas, patience = (
            None if replicas is None else checks.count(replicas, "replicas", 0),
            checks.seconds(patience, "patience", zero=True),
        )
        self._engine = Engine(self._store, topology, replicas, patience)
        self._server: Closing | None = None
        weakref.finalize(self, self._engine.close).atexit = False

    @classmethod
    def from_url(cls, url: str, **options: Unpack[Options]) -> Self:
        """A client for that URL, with the constructor's options. It connects when it is first used."""
        url = checks.exact(url)
        client = cls(targets.from_url(url), **options)
        client.url = url
        return client

    @classmethod
    def embedded(cls, path: str | os.PathLike[str] | None = None, **options: Unpack[Options]) -> Self:
        """A client with a private server, which ends when the client is closed and keeps nothing.

        With `path`, a folder, the data is kept there, also through a crash. That needs Redis or Valkey on PATH.
        Clients that open the same folder, in any of your processes, share one server until the last is closed.
        """
        from ._embedded.embedded import Embedded
        from ._embedded.folder import FolderServer

        server = Embedded() if path is None else FolderServer(path)
        try:
            client = cls.from_url(server.url, **options)
        except BaseException:
            server.close()
            raise
        client._server = server
        return client

    @classmethod
    def sharing(cls, fence: "Client") -> Self:
        """A client of this kind with the store, options and connections of one of either kind. They close together."""
        if not isinstance(fence, Client):
            raise InvalidInput(
                f"A {type(fence).__name__} is not a memfence client.",
                "Pass a MemFence, such as MemFence.from_url(url).",
            )
        twin = cls.__new__(cls)
        vars(twin).update(vars(fence), _origin=fence)  # collecting the origin would close the connections
        return twin

    @property
    def prefix(self) -> str:
        return self._store.prefix

    def _close_server(self) -> None:
        if self._server:
            self._server.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.prefix!r} at {self._engine.topology.address}>"


def engine_of(client: Client) -> Engine:
    """For the parts of memfence that run operations of their own."""
    return client._engine


class RunHandle:
    def __init__(self, client: Client, ref: RunRef) -> None:
        self._client, self._engine, self._ref = client, client._engine, ref

    @property
    def task_id(self) -> str:
        return self._ref.task_id

    @property
    def run_id(self) -> str:
        return self._ref.run_id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.run_id} of task {self.task_id!r}>"


class LockHandle:
    def __init__(self, client: Client, holder: Holder) -> None:
        self._client, self._engine, self._holder = client, client._engine, holder

    @property
    def head(self) -> Entry:
        """The namespace's head, which only this holder can move."""
        return self._holder.head

    @property
    def token(self) -> int:
        """Rises with each holder. A failover can reissue one, so memfence itself also checks a random id."""
        return self._holder.token
