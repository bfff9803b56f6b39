"""A relay in front of one server, which loses replies and connections on request."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from ..._embedded.workspace import HOST, Closing
from ...errors import ConfigError

Command = list[bytes]
_CHUNK = 65536


@dataclass(eq=False)
class _Link:
    """One client's connection, and the relay's own to the server."""

    client: socket.socket
    server: socket.socket
    silent: bool
    unanswered: deque[Command] = field(default_factory=deque)

    def cut(self) -> None:
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Relay(Closing):
    """Listens on loopback, on threads of this process. `url` is the server's URL with the relay's address.

    `commands` counts what was passed on to the server, by upper-case name, and `dropped` the lost replies.
    TLS is passed on unread: nothing is counted, and a drop takes whatever the server says next.
    Without `listen` it has no port and no `url`, and only this process can reach it, through `attach`.
    """

    def __init__(self, url: str, *, listen: bool = True) -> None:
        parts = self._upstream = urlsplit(url)
        if parts.scheme not in ("redis", "rediss", "unix"):
            raise ConfigError(f"A relay cannot follow {parts.scheme}://.", "Use the URL of one server.")
        self._opaque = parts.scheme == "rediss"
        self.commands: Counter[str] = Counter()
        self.dropped = 0
        self._lock = threading.Lock()
        self._links: dict[_Link, threading.Thread] = {}
        self._traps: list[tuple[Callable[[Command], bool], threading.Event]] = []
        self._silent = self._closed = False
        self._listener = socket.create_server((HOST, 0), backlog=1024) if listen else None
        if self._listener:
            self.port: int = self._listener.getsockname()[1]
            login = "".join(parts.netloc.rpartition("@")[:2])
            scheme, path = ("redis", "") if parts.scheme == "unix" else (parts.scheme, parts.path)
            self.url = f"{scheme}://{login}{HOST}:{self.port}{path}{'?' if parts.query else ''}{parts.query}"
            self._acceptor = _start(self._accept, self._listener)

    def attach(self, timeout: float | None) -> socket.socket:
        """A socket that leads through the relay to the server."""
        server = self._connect(timeout)
        near, far = socket.socketpair()
        near.settimeout(timeout)
        self._join(far, server)
        return near

    def drop_reply(self, chosen: Callable[[Command], bool] = lambda command: True) -> threading.Event:
        """Let the next script that `chosen` accepts run, then cut its connection instead of answering.

        `chosen` gets the words of an EVAL or EVALSHA. The event is set when the reply has been dropped.
        """
        sprung = threading.Event()
        with self._lock:
            self._traps.append((chosen, sprung))
        return sprung

    def cut_connections(self) -> int:
        """Returns how many there were."""
        with self._lock:
            for link in self._links:
                link.cut()
            return len(self._links)

    def go_silent(self) -> int:
        """Swallow all traffic and close nothing, as a dead network does. Returns how many connections there were."""
        with self._lock:
            self._silent = True
            for link in self._links:
                link.silent = True
            return len(self._links)

    def restore(self) -> None:
        """Serve new connections again, and call off waiting drops. Silenced connections stay dead."""
        with self._lock:
            self._silent = False
            self._traps.clear()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._listener:
            socket.create_connection((HOST, self.port)).close()  # closing a listener does not wake accept()
            self._acceptor.join()
            self._listener.close()
        self.cut_connections()
        for thread in list(self._links.values()):
            thread.join()

    def _accept(self, listener: socket.socket) -> None:
        while not self._closed:
            client, _ = listener.accept()
            try:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server = self._connect()
            except OSError:
                client.close()
                continue
            self._join(client, server)

    def _join(self, client: socket.socket, server: socket.socket) -> None:
        with self._lock:
            link = _Link(client, server, self._silent)
            self._links[link] = _start(self._serve, link)

    def _connect(self, timeout: float | None = None) -> socket.socket:
        if self._upstream.scheme != "unix":
            server = socket.create_connection((self._upstream.hostname, self._upstream.port or 6379), timeout)
            server.settimeout(None)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
        server = socket.socket(socket.AF_UNIX)
        try:
            server.connect(unquote(self._upstream.path))
        except OSError:
            server.close()
            raise
        return server

    def _serve(self, link: _Link) -> None:
        with link.client, link.server:
            replies = _start(self._pass_replies, link)
            self._pass_commands(link)
            link.cut()
            replies.join()
            with self._lock:
                del self._links[link]

    def _pass_commands(self, link: _Link) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError), link.client.makefile("rb") as stream:
            while self._opaque and (chunk := link.client.recv(_CHUNK)):
                if not link.silent:
                    link.server.sendall(chunk)
            while not self._opaque:
                command: Command = []
                frame = _read_frame(stream, command)
                if command and not link.silent:
                    with self._lock:
                        self.commands[command[0].decode(errors="replace").upper()] += 1
                    link.unanswered.append(command)
                    link.server.sendall(frame)

    def _pass_replies(self, link: _Link) -> None:
        with contextlib.suppress(OSError, EOFError), link.server.makefile("rb") as stream:
            while self._opaque and (chunk := link.server.recv(_CHUNK)) and not self._springs(None):
                if not link.silent:
                    link.client.sendall(chunk)
            while not self._opaque:
                frame = _read_frame(stream, [])
                if link.silent:
                    continue
                is_answer = link.unanswered and not frame.startswith(b">")
                if is_answer and self._springs_trap(link.unanswered.popleft(), frame):
                    break
                link.client.sendall(frame)
        if not link.silent:
            link.cut()

    def _springs_trap(self, command: Command, reply: bytes) -> bool:
        return command[0].upper().startswith(b"EVAL") and not reply.startswith(b"-NOSCRIPT") and self._springs(command)

    def _springs(self, command: Command | None) -> bool:
        with self._lock:
            for chosen, sprung in self._traps:
                if command is None or chosen(command):
                    self._traps.remove((chosen, sprung))
                    self.dropped += 1
                    sprung.set()
                    return True
        return False


def _start(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="memfence-relay", daemon=True)
    thread.start()
    return thread


def _read_frame(stream: BinaryIO, strings: list[bytes]) -> bytes:
    """Read one whole RESP2 or RESP3 value as it was sent, and add the strings in it to `strings`."""
    pieces, missing = [], 1
    while missing:
        line = stream.readline()
        if not line.endswith(b"\r\n"):
            raise EOFError
        pieces.append(line)
        missing -= 1
        kind = line[:1]
        if kind in b"$=!" and (size := int(line[1:])) >= 0:
            body = stream.read(size + 2)
            if len(body) < size + 2:
                raise EOFError
            pieces.append(body)
            strings.append(body[:-2])
        elif kind in b"*~>%":
            missing += max(int(line[1:]), 0) * (2 if kind == b"%" else 1)
    return b"".join(pieces)
