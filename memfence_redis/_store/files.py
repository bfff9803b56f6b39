"""Where exports are: a file, or a folder of them for each task in an archive. Either may be any URL that fsspec knows.

These functions block, so an operation runs them through `on_files`.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

from .._redis.requests import Invoke, Op
from .._util.outcomes import summary_of
from ..errors import ConfigError, InvalidInput, MemFenceError, Unavailable
from .seals import digest_of

T = TypeVar("T")


def on_files(function: Callable[..., T], *arguments: Any) -> Op[T]:
    return (yield Invoke(partial(function, *arguments))).result()  # type: ignore[no-any-return]


def location(given: Any, what: str) -> str:
    """A URL as it is, or an absolute path."""
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not text or not isinstance(text, str) or "\0" in text:
        raise InvalidInput(f"{what} is neither a path nor a URL.", "Pass one, such as s3://bucket/tasks.")
    return text.rstrip("/") if "://" in text else str(Path(text).expanduser().absolute())


def archive_location(given: Any) -> str:
    text = location(given, "archive")
    if "://" in text and (urlsplit(text).password or urlsplit(text).query):
        raise InvalidInput(
            "The archive's URL may hold a credential, and the store would remember it.",
            "Give credentials through the environment or fsspec's configuration.",
        )
    return text


def _system_of(location: str) -> tuple[Any, str]:
    import fsspec

    try:
        if "://" not in location:  # fsspec would take "::" in a name for a chain of URLs
            return fsspec.filesystem("file"), location
        return fsspec.core.url_to_fs(location, use_listings_cache=False)  # type: ignore[no-any-return]
    except (ImportError, ValueError) as error:
        tip = "For s3://, install memfence-redis[archive]; for others, the package that fsspec names."
        raise ConfigError(f"{location.partition('://')[0]}:// cannot be used: {error}", tip) from None


@contextlib.contextmanager
def _using(location: str, kind: type[MemFenceError], tip: str) -> Iterator[tuple[Any, str]]:
    try:
        yield _system_of(location)
    except MemFenceError:
        raise
    except Exception as error:  # each kind of storage has its own
        why = error.strerror if isinstance(error, OSError) and error.strerror else summary_of(error)
        raise kind(f"Cannot use {re.sub(r'//[^/]*@|[?].*', '', location)}: {why}.", tip) from None


@contextlib.contextmanager
def reading(location: str) -> Iterator[IO[bytes]]:
    with (
        _using(location, InvalidInput, "Give a readable file.") as (system, path),
        system.open(path, "rb") if "://" in location else Path(path).open("rb") as file,  # fsspec cannot read a pipe
    ):
        yield file


def save(source: IO[bytes], location: str, kind: type[MemFenceError] = InvalidInput) -> None:
    """The file is there whole and durable, or not at all. An object store does that by itself."""
    source.seek(0)
    with _using(location, kind, "Check that it can be written to, and has room.") as (system, path):
        if system.async_impl:
            system.put_file(source.name, path)
            return
        if "://" not in location:
            if (given := Path(path)).is_fifo() or given.is_char_device():  # such as /dev/stdout, which must stay
                with given.open("wb") as file:
                    shutil.copyfileobj(source, file)
                return
            path = os.path.realpath(path) if given.is_symlink() else path
        part = f"{path}.{os.urandom(4).hex()}.part"
        try:
            with system.open(part, "wb") as file:
                shutil.copyfileobj(source, file)
            _sync(system, part)
            if system.isdir(path):
                raise IsADirectoryError(21, "it is a folder")
            system.mv(part, path)
            _sync(system, path.rpartition("/")[0] or "/")
        finally:
            if system.exists(part):
                system.rm_file(part)


def _sync(system: Any, path: str) -> None:
    if "file" in system.protocol and os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Archive:
    """Each task has a folder, named after its id and, since ids can be long or differ only in case, its digest."""

    def __init__(self, location: str, prefix: str) -> None:
        self.location, self._prefix = location, prefix

    def folder_of(self, task_id: str) -> str:
        readable = re.sub(r"[^A-Za-z0-9_-]+", "_", task_id)[:64]
        return f"{self.location}/{readable}-{digest_of(self._prefix, task_id)[:16]}"

    def create(self) -> None:
        if "://" not in self.location:
            with contextlib.suppress(OSError):  # the first export will say what is wrong
                Path(self.location).mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def _folder(self, task_id: str) -> Iterator[tuple[Any, str]]:
        tip = "Make the archive reachable from this machine, and try again."
        if "://" not in self.location and not Path(self.location).is_dir():  # perhaps it is on another machine
            raise Unavailable(f"The archive {self.location} is not a folder here.", tip)
        with _using(self.folder_of(task_id), Unavailable, tip) as found:
            yield found

    def _names(self, task_id: str) -> list[str]:
        with self._folder(task_id) as (system, folder), contextlib.suppress(FileNotFoundError):
            return sorted(path.rpartition("/")[2] for path in system.ls(folder, detail=False))
        return []

    def exports_of(self, task_id: str) -> list[str]:
        """Oldest first."""
        return [f"{self.folder_of(task_id)}/{name}" for name in self._names(task_id) if name.endswith(".jsonl")]

    def add(self, task_id: str, name: str, source: IO[bytes]) -> None:
        """Unless it is there. What a worker that died has left half written goes."""
        names = self._names(task_id)
        if name not in names:
            with self._folder(task_id) as (system, folder):
                if not system.async_impl:  # an object store has no folders, and would make the bucket
                    system.makedirs(folder, exist_ok=True)
            save(source, f"{self.folder_of(task_id)}/{name}", Unavailable)
            with self._folder(task_id) as (system, folder):
                _sync(system, folder.rpartition("/")[0])
        for part in names:
            if part.endswith(".part"):
                self.remove(task_id, part)

    def remove(self, task_id: str, named: str = "") -> bool:
        """The task's files that have that in their names. Returns whether there was any."""
        names = [name for name in self._names(task_id) if named in name]
        with self._folder(task_id) as (system, folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    system.rm_file(f"{folder}/{name}")
            if not system.async_impl:
                with contextlib.suppress(OSError):  # it is not empty
                    system.rmdir(folder)
        return bool(names)
