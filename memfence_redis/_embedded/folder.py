"""The server behind `MemFence.embedded(path=)`, which keeps its data in a folder.

All who open a folder share one server, which runs until the last of them has gone. Two file locks see to that, since
the system releases them however a process ends:

- The server holds `server.lock`. Whoever can take it knows that none is running, and starts one.
- Each user holds `users.lock`, shared. Whoever can take it alone knows that nobody is left, and stops the server.
  keeper.py waits to do so, in case the last user is killed.
"""

import atexit
import contextlib
import os
import stat
import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import redis

from ..errors import ConfigError, Unavailable
from . import binaries
from .workspace import Closing

if os.name == "posix":
    import fcntl

_SILENT_SECONDS = 10
_SETTINGS = (
    *("--port", "0", "--unixsocketperm", "700", "--save", "", "--appendonly", "yes", "--appendfsync", "always"),
    *("--aof-use-rdb-preamble", "no"),  # plain commands, which any version of Redis or Valkey can load
)


def holds_store(path: str | os.PathLike[str]) -> bool:
    return Path(path, "server.lock").exists()


class FolderServer(Closing):
    """This process's share in the server of a folder, which is ready when the constructor returns."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.name != "posix":
            raise ConfigError("A store in a folder needs Linux, macOS or WSL.", "Run a Redis, and use from_url().")
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"path={path!r} is not a folder's name.", 'Give one, such as path=".memfence".')
        self.folder = Path(path).expanduser().absolute()
        if not holds_store(self.folder):
            _real_server()  # a refusal leaves no folder behind
        with contextlib.ExitStack() as on_failure:
            try:
                _make(self.folder)
                self._users = on_failure.enter_context(self._open("users.lock"))
                fcntl.flock(self._users, fcntl.LOCK_SH)  # waits for a server that is being stopped
                self._socket = _socket_for(self._users)
                self.url = f"unix://{quote(str(self._socket))}"
                self._start_or_join()
            except OSError as error:
                raise ConfigError(
                    f"Cannot keep a store in {self.folder}: {error.strerror}.", "Choose a folder that you can write to."
                ) from None
            on_failure.pop_all()
        atexit.register(self.close)

    def close(self) -> None:
        """If this was the last user, the server has stopped by the time it returns."""
        if self._users.closed:
            return
        atexit.unregister(self.close)
        self._users.close()  # a fork has a share of its own in this lock, which it keeps
        with contextlib.suppress(OSError, redis.RedisError), (self.folder / "users.lock").open("rb") as users:
            fcntl.flock(users, fcntl.LOCK_SH)  # waits for the keeper, if that was quicker
            if _take(users):
                with self._client() as client:
                    client.shutdown()
                with (self.folder / "server.lock").open("rb") as server:
                    fcntl.flock(server, fcntl.LOCK_SH)

    def _start_or_join(self) -> None:
        has_started, give_up = False, time.monotonic() + _SILENT_SECONDS
        while time.monotonic() < give_up:
            with self._open("server.lock") as server:
                if _take(server):
                    if has_started:
                        raise self._failure()
                    self._start(server)
                    has_started = True
            try:
                with self._client() as client:
                    client.ping()
                return
            except redis.BusyLoadingError:
                give_up = time.monotonic() + _SILENT_SECONDS
            except redis.RedisError:
                pass
            time.sleep(0.01)
        raise Unavailable(
            f"The store in {self.folder} is open in a server that does not answer here.",
            "End the programs that use it, which may be suspended or in another container.",
        )

    def _start(self, lock: BinaryIO) -> None:
        server = Path(_real_server()).absolute(), *_SETTINGS, "--unixsocket", self._socket
        with self._open("server.log") as log:
            log.truncate(0)
            subprocess.run(
                [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py"), str(lock.fileno()), *server],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,  # Ctrl-C must not reach it while a worker drains
                umask=0o077,
                check=False,
            )

    def _failure(self) -> ConfigError:
        log = self.folder / "server.log"
        last_words = " ".join(log.read_text("utf-8", errors="replace").splitlines()[-2:])
        return ConfigError(f"The server of {self.folder} ended at once: {last_words}", f"{log} has its whole log.")

    def _open(self, name: str) -> BinaryIO:
        return open(self.folder / name, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))

    def _client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, socket_timeout=_SILENT_SECONDS, protocol=2)


def _real_server() -> str:
    if binary := binaries.find():
        return binary
    raise ConfigError(
        "A store in a folder needs Redis 7.0+ or Valkey, and neither is on PATH. fakeredis keeps nothing.",
        binaries.HOW_TO_INSTALL,
    )


def _make(folder: Path) -> None:
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700, parents=True)
        (folder / ".gitignore").write_text("*\n", "utf-8")


def _take(lock: BinaryIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _socket_for(lock: BinaryIO) -> Path:
    """Not in the folder, since a socket's path is limited to about 100 bytes.

    It is named after the lock file itself, so every path to the folder gives the same one, and a copy another.
    """
    sockets = Path(f"/tmp/memfence-{os.getuid()}")
    sockets.mkdir(mode=0o700, exist_ok=True)
    found, identity = sockets.lstat(), os.fstat(lock.fileno())
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise ConfigError(f"{sockets} is not a folder that only you can use.", "Remove it; it holds only sockets.")
    return sockets / f"{identity.st_dev}-{identity.st_ino}"
