"""A private folder, with processes and ports that last no longer than this process does."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Self

import redis

from ..errors import Unavailable

HOST = "127.0.0.1"
# A socket's path may have 103 bytes on macOS, and the folder and file names need their share.
_LONGEST_TEMP_PATH = 60


class Host(NamedTuple):
    """Where a process runs: its address, and the words to put before its command."""

    address: str
    launcher: tuple[str, ...] = ()


LOOPBACK = Host(HOST)


class Closing:
    """Makes a class with `close` a context manager."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Workspace(Closing):
    """Cleans up on `close` or at exit. When this process is killed instead, guardian.py does it."""

    def __init__(self) -> None:
        temp = tempfile.gettempdir()
        if os.name == "posix" and len(os.fsencode(temp)) > _LONGEST_TEMP_PATH:
            temp = "/tmp"
        self.folder = Path(tempfile.mkdtemp(prefix="memfence-", dir=temp))  # mode 0700
        self._owner = os.getpid()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._reservations: list[socket.socket] = []
        self._last_commands: list[list[str]] = []
        program = str(Path(__file__).with_name("guardian.py"))
        guardian = [sys.executable, "-I", "-S", program, str(self.folder), str(self._owner)]
        self._guardian = _detached(guardian, stdin=subprocess.PIPE, output=subprocess.DEVNULL)
        atexit.register(self.close)

    def spawn(self, command: Sequence[str | Path], log: Path) -> subprocess.Popen[bytes]:
        with log.open("ab") as output:
            process = _detached(command, stdin=subprocess.DEVNULL, output=output)
        self._processes.append(process)
        self._tell_guardian(b"+%d\n" % process.pid)
        return process

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        if process in self._processes:
            self._processes.remove(process)
            process.kill()
            self._tell_guardian(b"-%d\n" % process.pid)  # before waiting frees the id for another process
            process.wait()

    def at_the_end(self, command: list[str]) -> None:
        """Runs it once the processes have ended, while the folder is still there."""
        self._last_commands.append(command)
        self._tell_guardian(f"{json.dumps(command)}\n".encode())

    def reserve_port(self) -> int:
        """A loopback port that, on Linux, nobody else is given even while its server is down."""
        reservation = socket.socket()
        reservation.bind((HOST, 0))
        port: int = reservation.getsockname()[1]
        if sys.platform == "linux":
            # A server may listen on a port that is only bound, when both sockets allow reuse.
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._reservations.append(reservation)
        else:
            reservation.close()
        return port

    def close(self) -> None:
        if os.getpid() != self._owner:  # a fork must not take its parent's servers with it
            return
        atexit.unregister(self.close)
        for process in list(self._processes):
            self.kill(process)
        for reservation in self._reservations:
            reservation.close()
        while self._last_commands:
            _detached(self._last_commands.pop(), stdin=subprocess.DEVNULL, output=subprocess.DEVNULL).wait()
        shutil.rmtree(self.folder, ignore_errors=True)
        with self._guardian:
            self._guardian.kill()

    def _tell_guardian(self, line: bytes) -> None:
        assert self._guardian.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._guardian.stdin.write(line)


def _detached(command: Sequence[str | Path], stdin: int, output: int | IO[bytes]) -> subprocess.Popen[bytes]:
    """Start a process that Ctrl-C does not reach, so that its parent can still use it while draining."""
    return subprocess.Popen(
        command,
        bufsize=0,
        stdin=stdin,
        stdout=output,
        stderr=output,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60) -> None:
    """Poll until `condition` holds. An error from Redis counts as "not yet"."""
    deadline, pause = time.monotonic() + timeout, 0.002
    cause = ""
    while time.monotonic() < deadline:
        try:
            if condition():
                return
            cause = ""
        except redis.RedisError as error:
            cause = f" The last answer was: {error}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.025)
    raise Unavailable(f"Waited {timeout:g} s for {what}.{cause}", "Check that the machine is not overloaded.")
