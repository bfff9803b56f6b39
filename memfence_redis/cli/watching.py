"""Tells `memfence dev` when the code in the current folder has changed."""

import contextlib
import zlib
from collections.abc import Iterator
from importlib.util import cache_from_source
from pathlib import Path

_MOST_FAILURES = 100  # in a row


def code_changes() -> Iterator[set[Path]]:
    """The Python files that have changed, a few times a second. The first answer shows that watching has begun."""
    seen: dict[Path, int | None] = {}
    for touched in _touched():
        now = {path: _checksum(path) for path in touched}
        changed = {path for path in now if now[path] != seen.get(path, -1)}  # an app may rewrite a file as it starts
        seen |= now
        for path in changed:  # Python would take an edit of the same length, in the same second, for no change
            with contextlib.suppress(OSError):
                Path(cache_from_source(path)).unlink()
        yield changed


def _touched() -> Iterator[set[Path]]:
    from watchfiles import Change, DefaultFilter, PythonFilter, watch

    is_ours, is_code = DefaultFilter(ignore_dirs=[*DefaultFilter.ignore_dirs, "site-packages"]), PythonFilter()
    root, failures = Path.cwd(), 0
    while True:
        try:
            # Filtered here: the store's own files change all the time, which would keep watch() from ever answering.
            for changes in watch(
                root,
                watch_filter=None,
                debounce=300,
                rust_timeout=200,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                failures, touched = 0, set()
                for change, name in changes:
                    if is_ours(change, str(path := Path(name).relative_to(root))):
                        files = path.rglob("*.py") if change == Change.added and path.is_dir() else [path]
                        touched |= {file for file in files if is_ours(change, str(file)) and is_code(change, str(file))}
                yield touched
        except RuntimeError:  # it gives up at a file whose name is not Unicode
            if (failures := failures + 1) > _MOST_FAILURES:
                raise


def _checksum(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return zlib.crc32(path.read_bytes())
    return None
