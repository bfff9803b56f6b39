"""How workers hear of the steps that they can take. See lua/lib/offers.lua."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from .._redis.requests import Call, Op
from .._store.keys import Partition
from .._store.seals import digest_of
from .._store.timers import Timer
from ..errors import MemFenceError
from ..models import Priority

_KINDS: dict[str, Priority] = {"h": "high", "n": "normal", "s": "normal", "l": "low"}
_PATIENCE = 0.5


class Message(NamedTuple):
    """A pointer to a queued step."""

    id: str
    step: Timer


class Offer(NamedTuple):
    """What a role had to take in one partition. More steps may have come since."""

    kinds: str
    steps: int
    only: str = ""  # the id and the text of its message, if it had just one

    @classmethod
    def parse(cls, text: str) -> Self:
        kinds, steps, *only = text.split(" ", 2)
        return cls(kinds, int(steps), *only)

    @property
    def has_lines(self) -> bool:
        return self.kinds != "s"

    @property
    def priorities(self) -> set[Priority]:
        return {_KINDS[kind] for kind in self.kinds if kind in _KINDS}

    def lone_message(self, role: str) -> Message | None:
        """The message, if there is just one and it names a step of this role."""
        message_id, _, name = self.only.partition(" ")
        is_step = re.fullmatch(rf"step:[0-9]{{1,14}}:{re.escape(role)}:.+", name, re.DOTALL)  # Lua keeps 14 digits
        return Message(message_id, Timer.parse(name)) if is_step else None


def group_of(roles: Iterable[str]) -> str:
    """Workers that serve the same roles share a consumer group, so an offer wakes one of them."""
    return digest_of(*sorted(roles))[:12]


def wait(slot: int, streams: Sequence[bytes], group: str, seconds: float) -> Call:
    """For offers that none of the group has had. They own nothing: a worker that dies takes no step along."""
    reader = "XREADGROUP", "GROUP", group, "worker", "NOACK", "BLOCK", math.ceil(seconds * 1000)
    return Call(slot, (*reader, "STREAMS", *streams, *[">"] * len(streams)), patience=_PATIENCE)


def look(slot: int, streams: Sequence[bytes]) -> Call:
    """Reads the streams from their start, and wakes or deprives nobody."""
    return Call(slot, ("XREAD", "STREAMS", *streams, *["0"] * len(streams)), patience=_PATIENCE)


def offers_in(reply: list[Any] | None) -> Iterator[tuple[bytes, str, Offer]]:
    """Each with its stream and its role."""
    for stream, entries in reply or ():
        for _, (role, text) in entries:
            yield stream, role.decode(), Offer.parse(text.decode(errors="replace"))


def waiting_groups(partitions: Sequence[Partition], sharded: bool) -> Op[list[Sequence[Partition]]]:
    """The partitions that can share a wait: all, unless Redis is a Cluster or has shards behind a proxy.

    A proxy passes for one server, so only trying tells. Waiting apart is right everywhere, and costs connections.
    """
    if not sharded:
        with contextlib.suppress(MemFenceError):
            yield look(partitions[0].slot, [partition.scratch.encode() for partition in partitions])
            return [partitions]
    return [[partition] for partition in partitions]
