"""Which server has a slot, and how to reach it: standalone, Sentinel or Cluster."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import redis
from hiredis import ReplyError

from .._keys import SLOTS
from .._threads import in_thread
from ..errors import ConfigError
from .failures import Retry
from .wire import DEFAULT_TIMEOUT, Wire, pack, wire_for

Node = tuple[str, int]


class Dialer:
    """Opens connections with the user's settings, apart from those that would change what a reply means."""

    def __init__(self, connection_class: Callable[..., Any], settings: dict[str, Any]) -> None:
        self._class = connection_class
        self.settings = {name: value for name, value in settings.items() if value is not None}
        self.timeout: float = self.settings.setdefault("socket_timeout", DEFAULT_TIMEOUT)
        self.settings.setdefault("socket_connect_timeout", min(self.timeout, 3))
        self.node: Node = (
            settings.get("path") or settings.get("host", "localhost"),
            int(settings.get("port", 6379)),
        )

    def describe(self, node: Node) -> str:
        return node[0] if "path" in self.settings else f"{node[0]}:{node[1]}"

    def dial(self, node: Node) -> Wire:
        where = self.describe(node)
        address = {} if "path" in self.settings else {"host": node[0], "port": node[1]}
        try:
            connection = self._class(**{**self.settings, **address}, protocol=2, driver_info=None)
            connection.connect()
        except (redis.AuthenticationError, redis.exceptions.AuthenticationWrongNumberOfArgsError):
            raise refused_login(where) from None
        except redis.ResponseError as error:
            if "AUTH" in str(error) or "password" in str(error).lower():
                raise refused_login(where) from None
            raise ConfigError(f"Redis at {where} refused the connection: {error}.", "Check the URL.") from None
        except (TypeError, ValueError, redis.DataError) as error:
            raise ConfigError(f"The connection settings cannot be used: {error}.", "Check the URL.") from None
        except (redis.RedisError, OSError) as error:
            if "CERTIFICATE" in str(error):
                raise ConfigError(f"TLS with {where} failed: {error}", "Set ssl_ca_certs= in the URL.") from None
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise Retry(f"Cannot reach Redis at {where}: {getattr(cause, 'strerror', None) or cause}") from None
        return wire_for(connection)

    def ask(self, node: Node, *command: Any) -> Any:
        with contextlib.closing(self.dial(node)) as wire:
            try:
                wire.send(pack([command]))
                reply = wire.receive()
            except OSError as error:
                raise Retry(f"Cannot reach Redis at {self.describe(node)}: {error}") from None
        if isinstance(reply, ReplyError):
            if str(reply).startswith("NOAUTH"):
                raise refused_login(self.describe(node))
            if str(reply).startswith(("ERR", "NOPERM")):
                raise ConfigError(
                    f"{self.describe(node)} refused {command[0]} {command[1]}: {reply}.",
                    "Check the URL's scheme and the user's permissions.",
                )
            raise Retry(f"Redis at {self.describe(node)} is not ready: {reply}")
        return reply


def refused_login(where: str) -> ConfigError:
    return ConfigError(
        f"Redis at {where} refused the login: the user name or the password is wrong or missing.",
        "Give them in the URL, percent-encoded.",
    )


class Topology:
    """A single server. `known` never waits; `find` may."""

    sharded = False

    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.reached = False

    def known(self, slot: int) -> Node | None:
        return self.dialer.node

    def find(self, slot: int) -> Node:
        return self.dialer.node

    def doubt(self, slot: int) -> None:
        """The node for this slot failed, or says that the slot is not its own."""

    def primaries(self) -> list[Node]:
        return [self.find(0)]

    def dial(self, node: Node) -> Wire:
        return self.dialer.dial(node)


class Sentinel(Topology):
    # After a manual failover the old primary goes on taking writes, and loses them, until it is told.
    _RECHECK_SECONDS = 0.5

    def __init__(self, dialer: Dialer, sentinels: Sequence[Dialer], service: str) -> None:
        super().__init__(dialer)
        self._sentinels, self._service = list(sentinels), service
        self._primary: Node | None = None
        self._recheck_at = 0.0

    def known(self, slot: int) -> Node | None:
        if self._primary and time.monotonic() > self._recheck_at:
            self._recheck_at = time.monotonic() + 10
            in_thread(self._discover)
        return self._primary

    def find(self, slot: int) -> Node:
        return self.known(slot) or self._discover()

    def doubt(self, slot: int) -> None:
        self._primary = None

    def _discover(self) -> Node:
        failure: Exception = ConfigError(f"No sentinel knows the service {self._service!r}.", "Check the URL.")
        for sentinel in self._sentinels:
            try:
                found = sentinel.ask(sentinel.node, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
            except Retry as error:
                failure = error
                continue
            if found:
                self._sentinels = [sentinel, *(other for other in self._sentinels if other is not sentinel)]
                self._primary = primary = found[0].decode(), int(found[1])
                self._recheck_at = time.monotonic() + self._RECHECK_SECONDS
                return primary
        raise failure


class Cluster(Topology):
    sharded = True

    def __init__(self, dialer: Dialer, seeds: Sequence[Node], remap: Callable[[Node], Node] | None = None) -> None:
        super().__init__(dialer)
        self._seeds, self._remap = list(seeds), remap or (lambda node: node)
        self._owners: list[Node | None] = [None] * SLOTS
        self._lock = threading.Lock()

    def known(self, slot: int) -> Node | None:
        return self._owners[slot]

    def find(self, slot: int) -> Node:
        if not self._owners[slot]:
            # With a time-out, since a forked child may have inherited the lock held.
            locked = self._lock.acquire(timeout=self.dialer.timeout)
            try:
                if not self._owners[slot]:
                    self._discover()
            finally:
                if locked:
                    self._lock.release()
        if node := self._owners[slot]:
            return node
        raise Retry(f"No node of the cluster serves slot {slot}")

    def doubt(self, slot: int) -> None:
        self._owners[slot] = None

    def primaries(self) -> list[Node]:
        self._discover()
        return sorted({node for node in self._owners if node})

    def _discover(self) -> None:
        for seed in self._seeds:
            try:
                ranges = self.dialer.ask(seed, "CLUSTER", "SLOTS")
            except Retry:
                if seed == self._seeds[-1]:
                    raise
                continue
            owners: list[Node | None] = [None] * SLOTS
            members = [seed]
            for first, last, *shard in ranges:
                nodes = [self._remap(((host or b"").decode() or seed[0], port)) for host, port, *_ in shard]
                owners[first : last + 1] = [nodes[0]] * (last + 1 - first)
                members += nodes
            self._owners, self._seeds = owners, list(dict.fromkeys(members + self._seeds))
            return
