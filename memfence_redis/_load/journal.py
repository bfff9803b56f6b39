"""The record kept outside Redis: what each client was told, and each effect that really happened."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from .._embedded.workspace import Closing


class Journal(Closing):
    """One process's file. Each line is one unbuffered write, so a kill loses nothing that was noted."""

    def __init__(self, folder: Path, name: str) -> None:
        self._file = (folder / f"{name}.journal").open("ab", buffering=0)

    def note(self, kind: str, *fields: object) -> None:
        self._file.write(orjson.dumps((kind, time.time(), *fields), option=orjson.OPT_APPEND_NEWLINE))

    def close(self) -> None:
        self._file.close()


def read(folder: Path, kind: str) -> Iterator[list[Any]]:
    """Every process's notes of one kind, each as its time and its fields."""
    start = b'["%b",' % kind.encode()
    for path in sorted(folder.glob("*.journal")):
        with path.open("rb") as lines:
            yield from (orjson.loads(line)[1:] for line in lines if line.startswith(start) and line.endswith(b"\n"))


def by_name(folder: Path, kind: str) -> defaultdict[str, list[list[Any]]]:
    """The same by their first fields, each as its time and its other fields."""
    notes = defaultdict(list)
    for at, name, *fields in read(folder, kind):
        notes[name].append([at, *fields])
    return notes
