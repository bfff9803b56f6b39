"""How signals and events are stored, and how events are named. See lua/lib/inbox.lua and lua/lib/events.lua."""

import re
from typing import Any, NamedTuple, Self

from ..errors import Damaged
from . import canonical
from .vault import Box

_TRUSTED, _UNTRUSTED = b"t", b"u"
_EVENT = re.compile(rb"(\d+)((?:/\d+)*) (\d+) (\w+) (\d+)\n(.*)", re.DOTALL)
_EVENT_ID = re.compile(r"(.*)-([0-9]{1,14})(?:\.([0-9]{1,14}))?", re.DOTALL)


def stored_signal(wrapped: bytes, untrusted: bool) -> bytes:
    return (_UNTRUSTED if untrusted else _TRUSTED) + wrapped


def opened_signal(stored: bytes) -> tuple[bytes, bool]:
    """Its wrapped value, and whether that is untrusted."""
    return stored[1:], stored[:1] != _TRUSTED


class StoredEvent(NamedTuple):
    step: int  # 0 for the run's own
    previous: int
    kind: str
    owner: int  # the number of its memo or call in the step's journal; 0 for the handler
    data: bytes
    children: tuple[int, ...]  # in a step's first: those that the step is part of

    @classmethod
    def parse(cls, raw: bytes, box: Box | None = None) -> Self:
        """Without its place, its data stay as they are stored."""
        found = _EVENT.fullmatch(raw)
        data = found and (box.unlock_text(found[6]) if box and found[4] in (b"data", b"question") else found[6])
        if not found or data is None:
            raise Damaged("A stored event is damaged.")
        children = tuple(map(int, found[2].split(b"/")[1:])) if found[2] else ()
        return cls(int(found[1]), int(found[3]), found[4].decode(), int(found[5]), data, children)


def question_in(stored: bytes | None, box: Box) -> Any:
    """For a listing: what a question's event asks, from its data as they are stored."""
    text = box.shown_text(stored)
    try:
        return text and canonical.decode(text.encode())["question"]
    except (ValueError, LookupError, TypeError):
        return text if text == "<encrypted>" else "<damaged>"


def event_text(kind: str, owner: int, data: bytes) -> bytes:
    """All of an event but what the script adds."""
    return b"%s %d\n%s" % (kind.encode(), owner, data)


class EventId(NamedTuple):
    """A state that no stored event tells of is named by the last stored one, and by when the run `changed`."""

    run: str
    number: int
    changed: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _EVENT_ID.fullmatch(text)
        return cls(found[1], int(found[2]), int(found[3]) if found[3] else None) if found else None

    def __str__(self) -> str:
        return f"{self.run}-{self.number}" + ("" if self.changed is None else f".{self.changed}")
