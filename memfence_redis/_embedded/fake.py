"""A program that serves fakeredis to other processes. Usage: fake.py CONFIG, in the form of redis.conf.

fakeredis's own server listens only on TCP and asks for no password, though its Lua is not sandboxed. This one passes
each client's commands to a fakeredis connection, by the public interface that it shares with redis-py.
"""

import contextlib
import hmac
import re
import shlex
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import hiredis
import redis
from fakeredis import FakeRedisConnection, FakeServer

BACKLOG = 4096


def commands(client: socket.socket) -> Iterator[list[bytes]]:
    reader = hiredis.Reader()
    while data := client.recv(2**20):
        reader.feed(data)
        yield from iter(reader.gets, False)


def encode(value: Any, resp3: bool) -> bytes:
    match value:
        case bytes():
            return b"$%d\r\n%b\r\n" % (len(value), value)
        case int():
            return b":%d\r\n" % value
        case None:
            return b"_\r\n" if resp3 else b"$-1\r\n"
        case list() | tuple() | set():
            return b"*%d\r\n" % len(value) + b"".join(encode(item, resp3) for item in value)
        case dict():
            return b"%%%d\r\n" % len(value) + b"".join(encode(part, resp3) for pair in value.items() for part in pair)
        case float() if resp3:
            return b",%r\r\n" % value
        case Exception():
            return b"-%b\r\n" % " ".join(with_code(value).split()).encode(errors="replace")
    return encode(str(value).encode(), resp3)


def with_code(error: Exception) -> str:
    """redis-py cuts the codes that it knows off an error's text."""
    if isinstance(error, redis.exceptions.NoScriptError):
        return f"NOSCRIPT {error}"
    return str(error) if re.match("[A-Z]+ ", str(error)) else f"ERR {error}"


def logged_in(command: list[bytes], password: bytes) -> list[bytes]:
    """The command without its login, which must be right."""
    match command[0].upper(), command[1:]:
        case b"AUTH", [*_, offered]:
            rest = [b"ECHO", b"OK"]
        case b"HELLO", [protocol, b"AUTH", _, offered, *options]:
            rest = [b"HELLO", protocol, *options]
        case _:
            raise redis.ResponseError("NOAUTH Authentication required.")
    if not hmac.compare_digest(offered, password):
        raise redis.ResponseError("WRONGPASS invalid username-password pair or user is disabled.")
    return rest


def answer(client: socket.socket, server: FakeServer, password: bytes | None) -> None:
    """One client's commands, in order. fakeredis runs each under its lock, and waits here in one that blocks."""
    connection: Any = FakeRedisConnection(server=server, protocol=2, socket_timeout=None)
    resp3 = False
    # Replies go out from another thread, since a client may write all of a long pipeline before it reads any.
    with client, ThreadPoolExecutor(1) as sender, contextlib.suppress(OSError, hiredis.ProtocolError):
        for command in commands(client):
            try:
                if password is not None:
                    command, password = logged_in(command, password), None
                connection.send_packed_command([encode(command, resp3=False)])
                reply = connection.read_response()
            except redis.RedisError as error:
                reply = error
            except Exception as error:  # a fault in one command must not end the connection
                reply = redis.ResponseError(f"fakeredis failed: {error!r}")
            else:
                resp3 = isinstance(reply, dict) if command[0].upper() == b"HELLO" else resp3
            sender.submit(client.sendall, encode(reply, resp3))
    connection.disconnect()


def serve(config: dict[str, str]) -> None:
    server = FakeServer(version=(7, 0))  # the oldest that memfence supports
    password = config["requirepass"].encode() if "requirepass" in config else None
    if "unixsocket" in config:
        listener = socket.create_server(config["unixsocket"], family=socket.AF_UNIX, backlog=BACKLOG)
    else:
        listener = socket.create_server((config["bind"], int(config["port"])), backlog=BACKLOG)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
    while True:
        client, _ = listener.accept()
        threading.Thread(target=answer, args=(client, server, password), daemon=True).start()


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    serve(dict(map(shlex.split, lines)))
