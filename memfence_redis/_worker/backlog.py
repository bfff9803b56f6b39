"""The offers that a worker knows of, and which of them it takes up next.

Within a partition, lua/lib/admission.lua gives the exact order. This keeps roughly to it across partitions.
"""

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from .._redis.batching import MOST_MEMBERS
from .._store.keys import Partition
from .._store.records import PRIORITIES
from ..app import Role
from ..models import Priority
from .offers import Offer

_OWED_AFTER = 14
_MISSED = 1000  # as a count of times passed over: its turn went to a group that could not use it
_LARGEST_TAKE = 256


@dataclass(eq=False)
class Queue:
    """A role's steps in one partition."""

    partition: Partition
    role: Role
    offer: Offer | None = None
    woken: bool = False  # this worker alone was told of the offer, so it must take it up or pass it on
    taking: bool = False
    last_served: int = 0


class Share(NamedTuple):
    """So many of the worker's free slots, for one take from one queue."""

    queue: Queue
    steps: int
    owed: Priority | None


class Backlog:
    def __init__(self) -> None:
        self._offered: dict[str, dict[Queue, Offer]] = {}  # by role, the one that was served longest ago first
        self._passed = defaultdict[str, Counter[Priority]](Counter)
        self._asking = defaultdict[str, dict[Queue, set[Priority]]](dict)
        self._numbers = count(1)
        self.held_back: dict[str, float] = {}  # roles that wait for a permit, and until when
        self.lines_seen = -math.inf

    def note(self, queue: Queue, offer: Offer | None) -> None:
        name, queue.offer = queue.role.rules.name, offer
        if offer:
            self._offered.setdefault(name, {})[queue] = offer
            if offer.has_lines:
                self.lines_seen = time.monotonic()
        elif self._offered.get(name, {}).pop(queue, None) and not self._offered[name]:
            del self._offered[name]

    def offered(self) -> list[Queue]:
        return [queue for queues in self._offered.values() for queue in queues]

    @contextlib.contextmanager
    def asking(self, queue: Queue, priorities: set[Priority]) -> Iterator[None]:
        """These count as waiting meanwhile. They are not on offer, since their groups rest until they have a permit."""
        asking = self._asking[queue.role.rules.name]
        asking[queue] = priorities
        try:
            yield
        finally:
            del asking[queue]

    def missed(self, queue: Queue, priority: Priority) -> None:
        """A group was refused its permit. If the turn was owed to its priority, it still is."""
        name = queue.role.rules.name
        if priority in self._waiting(name)[1:]:
            self._passed[name][priority] = _MISSED

    def _waiting(self, name: str) -> list[Priority]:
        on_offer = (offer.priorities for offer in self._offered.get(name, {}).values())
        waiting = set[Priority]().union(*on_offer, *self._asking[name].values())
        return [each for each in PRIORITIES if each in waiting]

    def share_out(self, free: int) -> Iterator[Share]:
        """Shares out so many slots. Each share must be begun before the next is asked for."""
        roles, now = list(self._offered), time.monotonic()
        for name in roles:  # which grows, so that they take turns until none can use another
            share = self._share_of(name, free) if free and self.held_back.get(name, 0) <= now else None
            if share:
                share.queue.last_served, free = next(self._numbers), free - share.steps
                self._offered[name] = self._offered.pop(name)
                roles.append(name)
                yield share

    def _share_of(self, name: str, free: int) -> Share | None:
        offers = self._offered[name]
        if not (self._asking[name] or any(offer.has_lines for offer in offers.values())):
            # A backlog is taken a batch at a time, since begins and landings share a call only within a partition.
            return _share_among(offers, offers, min(free, max(MOST_MEMBERS, free // len(offers))))
        waiting, passed = self._waiting(name), self._passed[name]
        owed = max((each for each in waiting[1:] if passed[each] >= _OWED_AFTER), key=passed.__getitem__, default=None)
        priority = owed or waiting[0]
        queues = [queue for queue, offer in offers.items() if priority in offer.priorities]
        if not queues:
            return None
        most = min([math.ceil(free / len(queues)), *(max(_OWED_AFTER - passed[each], 1) for each in waiting[1:])])
        share = _share_among(queues, offers, min(most, MOST_MEMBERS))
        if share:
            self._passed[name] = Counter({each: passed[each] + share.steps for each in waiting if each != priority})
        # One partition keeps the count itself, but does not know of a miss.
        return share and share._replace(owed=owed if len(offers) > 1 or passed[priority] >= _MISSED else None)


def _share_among(queues: Iterable[Queue], offers: dict[Queue, Offer], most: int) -> Share | None:
    queue = min((each for each in queues if not each.taking), key=lambda each: each.last_served, default=None)
    if queue is None:
        return None
    return Share(queue, 1 if queue.role.limits else min(offers[queue].steps, most, _LARGEST_TAKE), None)
