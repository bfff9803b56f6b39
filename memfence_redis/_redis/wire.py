"""One blocking connection."""

import contextlib
import re
import select
import socket
import ssl
from collections.abc import Sequence
from typing import Any

import hiredis
import redis
from hiredis import ReplyError
from redis import exceptions

DEFAULT_TIMEOUT = 5.0
_CHUNK = 2**20
# redis-py cuts these codes off an error's text, and tells them by the exception's class.
_CODES: dict[type, str] = {
    exceptions.AskError: "ASK",
    exceptions.AuthenticationError: "NOAUTH",
    exceptions.BusyLoadingError: "LOADING",
    exceptions.ClusterCrossSlotError: "CROSSSLOT",
    exceptions.ClusterDownError: "CLUSTERDOWN",
    exceptions.ExecAbortError: "EXECABORT",
    exceptions.MasterDownError: "MASTERDOWN",
    exceptions.MovedError: "MOVED",
    exceptions.NoPermissionError: "NOPERM",
    exceptions.NoScriptError: "NOSCRIPT",
    exceptions.OutOfMemoryError: "OOM",
    exceptions.ReadOnlyError: "READONLY",
    exceptions.TryAgainError: "TRYAGAIN",
}
_HAS_CODE = re.compile(r"[A-Z]+ ")


def pack(commands: Sequence[tuple[Any, ...]]) -> bytes:
    return b"".join(map(hiredis.pack_command, commands))


class Cohort:
    """The connections to one node, of every driver, that were opened since one of them was last lost.

    What drops one, such as a NAT that forgets, has likely dropped them all, and each would take a time-out to say so.
    """

    lost = False


class Wire:
    """Speaks through a redis-py connection of any kind. Errors from Redis are replies; the rest are OSError."""

    def __init__(self, connection: Any) -> None:
        self.connection, self.cohort = connection, Cohort()
        self.timeout: float = connection.socket_timeout or DEFAULT_TIMEOUT

    def send(self, data: bytes) -> None:
        try:
            self.connection.send_packed_command([data], check_health=False)
        except redis.RedisError as error:
            raise OSError(str(error)) from None

    def receive(self, extra_time: float = 0) -> Any:
        try:
            # Older redis-py takes no time-out for one read.
            if extra_time and not self.connection.can_read(self.timeout + extra_time):
                raise TimeoutError("timed out")
            return self.connection.read_response(disable_decoding=True)
        except redis.RedisError as error:
            if code := _CODES.get(type(error)):
                return ReplyError(f"{code} {error}")
            if isinstance(error, redis.ResponseError):
                code = getattr(error, "status_code", None) or "ERR"  # a later redis-py may cut off more codes
                return ReplyError(str(error) if _HAS_CODE.match(str(error)) else f"{code} {error}")
            raise OSError(str(error)) from None

    def ask(self, *command: Any) -> Any:
        self.send(pack([command]))
        return self.receive()

    def is_stale(self) -> bool:
        return self.cohort.lost

    def plain_socket(self) -> socket.socket | None:
        """The socket, if an event loop can take it over."""
        return None

    def interrupt(self) -> None:
        """From another thread, ends a read that is blocked, where that is safe."""

    def close(self) -> None:
        with contextlib.suppress(OSError, redis.RedisError):
            self.connection.disconnect()


class SocketWire(Wire):
    """Speaks on the connection's socket directly."""

    def __init__(self, connection: Any, sock: socket.socket) -> None:
        super().__init__(connection)
        self._socket, self._reader = sock, hiredis.Reader()
        sock.settimeout(self.timeout)
        self._poller = select.poll() if hasattr(select, "poll") else None
        if self._poller:
            self._poller.register(sock, select.POLLIN)

    def send(self, data: bytes) -> None:
        if len(data) <= _CHUNK:
            return self._socket.sendall(data)
        for start in range(0, len(data), _CHUNK):  # the time-out is for each piece, not for the whole
            self._socket.sendall(data[start : start + _CHUNK])
        return None

    def receive(self, extra_time: float = 0) -> Any:
        if extra_time:
            self._socket.settimeout(self.timeout + extra_time)
        try:
            while (reply := self._reader.gets()) is False:
                data = self._socket.recv(65536)
                if not data:
                    raise ConnectionResetError("the connection was closed")
                self._reader.feed(data)
        except hiredis.ProtocolError:
            raise OSError("what answered is not Redis") from None
        if extra_time:
            self._socket.settimeout(self.timeout)
        return reply

    def is_stale(self) -> bool:
        """Whether the server hung up while it lay idle. Finding out by sending would leave a write in doubt."""
        hung_up = self._poller.poll(0) if self._poller else select.select([self._socket], [], [], 0)[0]
        return bool(hung_up) or self.cohort.lost

    def plain_socket(self) -> socket.socket | None:
        return None if isinstance(self._socket, ssl.SSLSocket) else self._socket

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # below TLS, whose state is the reader's


def wire_for(connection: Any) -> Wire:
    """The socket is private to redis-py, and only a shortcut: Wire gives the same replies by public methods."""
    sock = getattr(connection, "_sock", None)
    return SocketWire(connection, sock) if isinstance(sock, socket.socket) else Wire(connection)
