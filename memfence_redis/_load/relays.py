"""Puts a relay of this process between a client and each server that it finds, in any topology."""

import socket
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import redis

from .._embedded.workspace import Closing
from .._redis import targets
from .._util.dependencies import private
from .servers.relay import Command, Relay


class Relays(Closing):
    """Give `topology` to a client in place of a URL. Logins and TLS pass through untouched."""

    def __init__(self, url: str, timeout: float | None = None) -> None:
        self.topology = targets.from_url(url)
        if timeout:
            self.topology.dialer.timeout = self.topology.dialer.settings["socket_timeout"] = timeout
        self._relays: dict[str, Relay] = {}
        self._lock = threading.Lock()
        direct: Any = self.topology.dialer._class
        private(direct, "_connect", "redis")  # or no relay would be in the way, and no fault would happen
        relayed = {"_connect": lambda connection: self._connect(connection)}
        if issubclass(direct, redis.SSLConnection):  # it wraps the socket that the next class in line makes
            self.topology.dialer._class = type("Secure", (direct, type("Relayed", (redis.Connection,), relayed)), {})
        else:
            self.topology.dialer._class = type("Relayed", (direct,), relayed)

    def drop_reply(self, chosen: Callable[[Command], bool] = lambda command: True) -> Callable[[], bool]:
        """Has each relay lose its next reply to a script. The result calls that off, and says if any did."""
        relays = list(self._relays.values())
        traps = [relay.drop_reply(chosen) for relay in relays]

        def dropped() -> bool:
            for relay in relays:
                relay.restore()
            return any(trap.is_set() for trap in traps)

        return dropped

    def cut_connections(self) -> bool:
        return sum(relay.cut_connections() for relay in list(self._relays.values())) > 0

    def silence(self) -> bool:
        """As a NAT that forgets its table: the open connections go dead without a word, and new ones work."""
        silenced = 0
        for relay in list(self._relays.values()):
            silenced += relay.go_silent()
            relay.restore()
        return silenced > 0

    def close(self) -> None:
        for relay in list(self._relays.values()):
            relay.close()

    def _connect(self, connection: Any) -> socket.socket:
        if isinstance(connection, redis.UnixDomainSocketConnection):
            url = f"unix://{quote(connection.path)}"
        else:
            scheme = "rediss" if isinstance(connection, redis.SSLConnection) else "redis"
            host = f"[{connection.host}]" if ":" in connection.host else connection.host
            url = f"{scheme}://{host}:{connection.port}"
        with self._lock:
            relay = self._relays[url] = self._relays.get(url) or Relay(url, listen=False)
        return relay.attach(connection.socket_timeout)
