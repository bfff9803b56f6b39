"""The server behind `MemFence.embedded(path=)`, which keeps its data in a folder.

All who open a folder share one server, which runs until the last of them has gone. Two locks see to that, which the
system releases however a process ends. They are on the data's own folders, so there is no lock file to lose.

- The server holds the lock of its log's folder. Whoever can take it knows that none is running, and starts one.
- Each user holds the store's lock, shared. Whoever can take it alone knows that nobody is left, and stops the server.
  keeper.py does so if the last user is killed, and starts the server again if that is.
"""

import atexit
import contextlib
import os
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

import redis

from ..errors import ConfigError, Unavailable
from . import binaries
from .workspace import Closing

if os.name == "posix":
    import fcntl

_STORE, _LOG = "memfence-data", "appendonlydir"
_SILENT_SECONDS = 10
_SETTINGS = (
    *("--port", "0", "--unixsocketperm", "700", "--save", "", "--appendonly", "yes", "--appendfsync", "always"),
    *("--aof-use-rdb-preamble", "no"),  # plain commands, which any version of Redis or Valkey can load
)


def holds_store(path: str | os.PathLike[str]) -> bool:
    return Path(path, _STORE).is_dir()


class FolderServer(Closing):
    """This process's share in the server of a folder, which is ready when the constructor returns."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.name != "posix":
            raise ConfigError("A store in a folder needs Linux, macOS or WSL.", "Run a Redis, and use from_url().")
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"path={path!r} is not a folder's name.", 'Give one, such as path=".memfence".')
        self.folder = Path(path).expanduser().absolute()
        self._store = self.folder / _STORE
        if not holds_store(self.folder):
            _real_server()  # a refusal leaves no folder behind
        with contextlib.ExitStack() as on_failure:
            try:
                for folder in self.folder, self._store, self._store / _LOG:
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.share = on_failure.enter_context(_opened(self._store))  # a process that inherits it is a user
                fcntl.flock(self.share, fcntl.LOCK_SH)  # waits for a server that is being stopped
                self._socket = _socket_for(self.share)
                self.url = f"unix://{quote(str(self._socket))}"
                self._start_or_join()
            except OSError as error:
                raise ConfigError(
                    f"Cannot keep a store in {self.folder}: {error.strerror}.", "Choose a folder that you can write to."
                ) from None
            self._held: contextlib.ExitStack | None = on_failure.pop_all()
        atexit.register(self.close)

    def is_in_place(self) -> bool:
        return self._store.is_dir() and os.path.samestat(self._store.stat(), os.fstat(self.share))

    def close(self) -> None:
        """If this was the last user, the server has stopped by the time it returns."""
        held, self._held = self._held, None
        if held is None:
            return
        atexit.unregister(self.close)
        with contextlib.suppress(OSError, redis.RedisError), held, _opened(".", self.share) as users:
            held.close()  # a fork has a share of its own in this lock, which it keeps
            fcntl.flock(users, fcntl.LOCK_SH)  # waits for the keeper, if that was quicker
            if _take(users):
                with _opened(_LOG, users) as server, self._client() as client:
                    while not _take(server):
                        client.shutdown()
                        time.sleep(0.005)

    def _start_or_join(self) -> None:
        has_started, give_up = False, time.monotonic() + _SILENT_SECONDS
        while time.monotonic() < give_up:
            with _opened(_LOG, self.share) as server:
                if _take(server):
                    if has_started:
                        raise self._failure()
                    self._start(server)
                    has_started = True
            for socket in f"{self._socket}~", self._socket:  # the keeper's first load, and the one that serves
                try:
                    with self._client(socket) as client:
                        client.dbsize()
                    if socket is self._socket:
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

    def _start(self, lock: int) -> None:
        keeper = sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py"), str(lock), self._socket
        with self._create(".gitignore") as ignored:
            ignored.write("*\n")
        with self._create("server.log") as log:
            subprocess.run(
                [*keeper, Path(_real_server()).absolute(), *_SETTINGS],
                cwd=self._store,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,  # Ctrl-C must not reach it while a worker drains
                umask=0o077,
                check=False,
            )

    def _failure(self) -> ConfigError:
        log = self._store / "server.log"
        last_words = " ".join(log.read_text("utf-8", errors="replace").splitlines()[-2:])
        return ConfigError(f"The server of {self.folder} ended at once: {last_words}", f"{log} has its whole log.")

    def _create(self, name: str) -> TextIO:
        return open(self._store / name, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600))

    def _client(self, socket: str | Path | None = None) -> redis.Redis:
        url = f"unix://{quote(str(socket or self._socket))}"
        return redis.Redis.from_url(url, socket_timeout=_SILENT_SECONDS, protocol=2)


def _real_server() -> str:
    if binary := binaries.find():
        return binary
    raise ConfigError(
        "A store in a folder needs Redis 7.0+ or Valkey, and neither is on PATH. fakeredis keeps nothing.",
        binaries.HOW_TO_INSTALL,
    )


@contextlib.contextmanager
def _opened(folder: str | Path, inside: int | None = None) -> Iterator[int]:
    lowest = os.open(folder, os.O_RDONLY, dir_fd=inside)
    descriptor = fcntl.fcntl(lowest, fcntl.F_DUPFD_CLOEXEC, 3)  # a program may have closed its standard streams
    os.close(lowest)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _socket_for(lock: int) -> Path:
    """Not in the folder, since a socket's path is limited to about 100 bytes.

    It is named after the store's inode, so every path to the folder gives the same one, and a copy another.
    """
    sockets = Path(f"/tmp/memfence-{os.getuid()}")
    sockets.mkdir(mode=0o700, exist_ok=True)
    found, identity = sockets.lstat(), os.fstat(lock)
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise ConfigError(f"{sockets} is not a folder that only you can use.", "Remove it; it holds only sockets.")
    return sockets / f"{identity.st_dev}-{identity.st_ino}"
