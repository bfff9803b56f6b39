"""The private server behind `MemFence.embedded()`, and behind commands that are given no URL."""

from __future__ import annotations

import os
import secrets
import sys
from pathlib import Path

from ..errors import ConfigError
from . import binaries
from .server import Server
from .workspace import Closing

FAKEREDIS = "fakeredis"
# Windows has no Unix sockets that Python can serve. A loopback port is open to every local user, so it
# gets a password.
_HAS_UNIX_SOCKETS = os.name == "posix"


class Embedded(Closing):
    """A server that keeps nothing on disk, that only this user can reach, and that ends with this process.

    `kind` is "valkey-server", "redis-server" or "fakeredis". By default it is the first that is installed.
    """

    def __init__(self, kind: str | None = None) -> None:
        if kind is None:
            binary = binaries.find()
        elif kind in binaries.NAMES:
            binary = binaries.require(kind)
        elif kind == FAKEREDIS:
            binary = None
        else:
            raise ConfigError(
                f"There is no embedded server called {kind!r}.",
                f"Choose {', '.join(binaries.NAMES)} or {FAKEREDIS}.",
            )
        self.kind: str = Path(binary).stem if binary else FAKEREDIS
        self._server = (Server if binary else _FakeServer)(
            binary or FAKEREDIS,
            unix=_HAS_UNIX_SOCKETS,
            password=None if _HAS_UNIX_SOCKETS else secrets.token_hex(16),
        )
        self.url: str = self._server.url

    def close(self) -> None:
        self._server.close()


class _FakeServer(Server):
    def _command(self) -> list[str | Path]:
        # By path, so that it does not import the rest of memfence.
        return [sys.executable, "-P", Path(__file__).with_name("fake.py"), self._config]
