"""The indexes of tasks, runs and open effects: a sorted set in each partition, merged here newest first."""

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from .._redis.requests import Call, Op, Page, for_each
from ..models import RunState
from .addresses import Address
from .keys import Partition
from .store import Store

T = TypeVar("T")
_PAGE = 100
# A score is a time. In the index of runs, each state has a band of scores of its own, as in lua/lib/run.lua.
_BAND = 10**13
_RUN_RANK: dict[RunState, int] = {"running": 0, "blocked": 1, "failed": 2, "cancelled": 3, "done": 4}


class _Cursor(NamedTuple):
    """A place in one band of one partition's index: the time to go on from, and what was given with that time."""

    partition: Partition
    band: int
    time: int = _BAND - 1
    given: frozenset[bytes] = frozenset()


def tasks(store: Store) -> Op[Page[str]]:
    def as_they_are(task_ids: list[str]) -> Op[list[str]]:
        yield from ()
        return task_ids

    return _newest_first(store, "tasks", [0], as_they_are)


def runs(
    store: Store, states: Iterable[RunState], describe: Callable[[list[tuple[str, str]]], Op[list[T]]]
) -> Op[Page[T]]:
    """`describe` is given each page, as task ids and run ids."""

    def with_ids(members: list[str]) -> Op[list[T]]:
        return describe([(task_id, run_id) for run_id, _, task_id in (member.partition(":") for member in members)])

    return _newest_first(store, "runs", [_RUN_RANK[state] * _BAND for state in states], with_ids)


def open_effects(store: Store, describe: Callable[[list[Address]], Op[list[T]]]) -> Op[Page[T]]:
    return _newest_first(store, "open", [0], lambda members: describe([Address.parse(text) for text in members]))


def _newest_first(
    store: Store, index: str, bands: list[int], describe: Callable[[list[str]], Op[list[T]]]
) -> Op[Page[T]]:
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
        return (yield from describe([member.decode() for _, member, _ in newest])), page(unfinished) if newest else None

    partitions = (yield from store.open()).partitions
    return (yield from page([_Cursor(partition, band) for partition in partitions for band in bands]))
