"""The indexes of tasks, runs and open effects: a sorted set in each partition, merged here newest first."""

import heapq
from collections.abc import Callable, Collection, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeVar

from .._redis.requests import Call, Op, Page, for_each
from ..models import RunState
from .addresses import Address
from .keys import Partition
from .store import Store

T = TypeVar("T")
DescribeRuns = Callable[[list[tuple[str, str]]], Op[list[T]]]
_PAGE = 100
# A score is a time. In the index of runs, each state has a band of scores of its own, as in lua/lib/run.lua.
BAND = 10**13
_RUN_RANK: dict[RunState, int] = {"running": 0, "blocked": 1, "failed": 2, "cancelled": 3, "done": 4}


class _Cursor(NamedTuple):
    """A place in one band of one partition's index: the time to go on from, and what was given with that time."""

    partition: Partition
    band: int
    time: int = BAND - 1
    given: frozenset[bytes] = frozenset()


def tasks(store: Store) -> Op[Page[str]]:
    def as_they_are(rows: list[tuple[str, int]]) -> Op[list[str]]:
        yield from ()
        return [task_id for task_id, _ in rows]

    return newest_first(store, "tasks", [0], as_they_are)


def runs(store: Store, states: Collection[RunState], labels: list[str], describe: DescribeRuns[T]) -> Op[Page[T]]:
    """Those in these states, or if there are fewer, those with one of the labels. `describe` is given each page, as
    task ids and run ids, and leaves out what is not wanted."""

    def with_ids(rows: list[tuple[str, int]]) -> Op[list[T]]:
        return describe([(task_id, run_id) for run_id, _, task_id in (member.partition(":") for member, _ in rows)])

    bands, partitions = [_RUN_RANK[state] * BAND for state in states], (yield from store.open()).partitions
    starts = [b"%d:%b:" % (len(label.encode()), label.encode()) for label in labels]
    sizes = []
    for start in starts:
        sizes.append((yield from _count(partitions, "ZLEXCOUNT", "labels", [(b"[" + start, b"(" + start + b":")])))
    if not starts or min(sizes) > (yield from _count(partitions, "ZCOUNT", "runs", [(b, b + BAND - 1) for b in bands])):
        return (yield from newest_first(store, "runs", bands, with_ids))
    start = starts[sizes.index(min(sizes))]
    return (yield from _with_label(start, dict.fromkeys(partitions, b":"), with_ids))


def _count(partitions: Sequence[Partition], command: str, index: str, ranges: list[tuple[Any, Any]]) -> Op[int]:
    def count(place: tuple[Partition, tuple[Any, Any]]) -> Op[int]:
        return int((yield Call(place[0].slot, (command, place[0].key(index), *place[1]))))

    return sum((yield from for_each(count, list(product(partitions, ranges)))))


def _with_label(
    start: bytes, before: dict[Partition, bytes], describe: Callable[[list[tuple[str, int]]], Op[list[T]]]
) -> Op[Page[T]]:
    """After a label's `start`, a member has the run's time of birth and its ids. See lua/lib/labels.lua."""

    def rows_in(partition: Partition) -> Op[list[bytes]]:
        bounds = b"(" + start + before[partition], b"[" + start
        command = "ZRANGE", partition.key("labels"), *bounds, "BYLEX", "REV", "LIMIT", 0, _PAGE
        return [member[len(start) :] for member in (yield Call(partition.slot, command))]

    found = dict(zip(before, (yield from for_each(rows_in, list(before))), strict=True))
    newest = heapq.nlargest(_PAGE, ((row, partition) for partition, rows in found.items() for row in rows))
    left = {partition: before[partition] for partition, rows in found.items() if rows} | {p: row for row, p in newest}
    described = yield from describe([(row[14:].decode(), int(row[:13])) for row, _ in newest])
    return described, _with_label(start, left, describe) if len(newest) == _PAGE else None


def open_effects(store: Store, describe: Callable[[list[Address]], Op[list[T]]]) -> Op[Page[T]]:
    return newest_first(store, "open", [0, BAND], lambda rows: describe([Address.parse(text) for text, _ in rows]))


def newest_first(
    store: Store, index: str, bands: list[int], describe: Callable[[list[tuple[str, int]]], Op[list[T]]]
) -> Op[Page[T]]:
    """`describe` is given each page, as members and their scores."""

    def rows_at(cursor: _Cursor) -> Op[list[tuple[int, bytes]]]:
        partition, band, time, given = cursor
        scores, limit = (band + time, band, "BYSCORE", "REV"), ("LIMIT", 0, _PAGE + len(given))
        flat = yield Call(partition.slot, ("ZRANGE", partition.key(index), *scores, *limit, "WITHSCORES"))
        pairs = zip(flat[::2], flat[1::2], strict=True)
        return [(int(float(score)) - band, member) for member, score in pairs if member not in given]

    def page(cursors: list[_Cursor]) -> Op[Page[T]]:
        found = yield from for_each(rows_at, cursors)
        newest = heapq.nlargest(_PAGE, ((*row, source) for source, rows in enumerate(found) for row in rows))
        for time, member, source in newest:
            cursor = cursors[source]
            given = cursor.given if cursor.time == time else frozenset()
            cursors[source] = cursor._replace(time=time, given=given | {member})
        unfinished = [cursor for cursor, rows in zip(cursors, found, strict=True) if rows]
        rows = [(member.decode(), cursors[source].band + time) for time, member, source in newest]
        return (yield from describe(rows)), page(unfinished) if newest else None

    partitions = (yield from store.open()).partitions
    return (yield from page([_Cursor(partition, band) for partition in partitions for band in bands]))
