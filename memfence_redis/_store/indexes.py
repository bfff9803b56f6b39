"""The indexes of tasks, runs and open effects: a sorted set in each partition, merged here newest first."""

import heapq
from collections.abc import Callable, Collection, Sequence
from itertools import chain, product
from typing import Any, TypeVar

from .._redis.requests import Call, Op, Page, for_each
from ..models import RunState
from .addresses import Address
from .keys import Partition
from .store import Store

T = TypeVar("T")
DescribeRuns = Callable[[list[tuple[str, str]]], Op[list[T]]]
DescribeRows = Callable[[list[tuple[str, int]]], Op[list[T]]]
_PAGE = 100
# A score is a time. In the index of runs, each state has a band of scores of its own, as in lua/lib/run.lua.
BAND = 10**13
RUN_RANK: dict[RunState, int] = {"running": 0, "blocked": 1, "failed": 2, "cancelled": 3, "done": 4}


def tasks(store: Store) -> Op[Page[str]]:
    def as_they_are(rows: list[tuple[str, int]]) -> Op[list[str]]:
        yield from ()
        return [task_id for task_id, _ in rows]

    return newest_first(store, "tasks", [0], as_they_are)


def runs(
    store: Store, states: Collection[RunState], labels: list[str], describe: DescribeRuns[T], *, at_once: bool = False
) -> Op[Page[T]]:
    """Those in these states, or if there are fewer, those with one of the labels. `describe` is given each page, as
    task ids and run ids, and leaves out what is not wanted.

    A run that changes its state moves to the front, where later pages miss it. With `at_once`, none is missed.
    """

    def with_ids(rows: list[tuple[str, int]]) -> Op[list[T]]:
        return describe([(task_id, run_id) for run_id, _, task_id in (member.partition(":") for member, _ in rows)])

    bands, partitions = [RUN_RANK[state] * BAND for state in states], (yield from store.open()).partitions
    starts = [b"%d:%b:" % (len(label.encode()), label.encode()) for label in labels]
    sizes = []
    for start in starts:
        sizes.append((yield from _count(partitions, "ZLEXCOUNT", "labels", [(b"[" + start, b"(" + start + b":")])))
    if not starts or min(sizes) > (yield from _count(partitions, "ZCOUNT", "runs", [(b, b + BAND - 1) for b in bands])):
        if at_once:
            return (yield from _in_pages((yield from _all_runs(partitions, bands)), with_ids))
        return (yield from newest_first(store, "runs", bands, with_ids))
    start = starts[sizes.index(min(sizes))]
    return (yield from _with_label(start, dict.fromkeys(partitions, b":"), with_ids))


def _all_runs(partitions: Sequence[Partition], bands: list[int]) -> Op[list[tuple[str, int]]]:
    def rows_in(partition: Partition) -> Op[list[tuple[str, int]]]:
        scores = min(bands), max(bands) + BAND - 1, "BYSCORE", "WITHSCORES"
        flat = yield Call(partition.slot, ("ZRANGE", partition.key("runs"), *scores))
        return [(member.decode(), int(float(score))) for member, score in zip(flat[::2], flat[1::2], strict=True)]

    return sorted(chain(*(yield from for_each(rows_in, partitions))), key=lambda row: -(row[1] % BAND))


def _in_pages(rows: list[tuple[str, int]], describe: DescribeRows[T], start: int = 0) -> Op[Page[T]]:
    end = start + _PAGE
    return (yield from describe(rows[start:end])), _in_pages(rows, describe, end) if end < len(rows) else None


def _count(partitions: Sequence[Partition], command: str, index: str, ranges: list[tuple[Any, Any]]) -> Op[int]:
    def count(place: tuple[Partition, tuple[Any, Any]]) -> Op[int]:
        return int((yield Call(place[0].slot, (command, place[0].key(index), *place[1]))))

    return sum((yield from for_each(count, list(product(partitions, ranges)))))


def _with_label(start: bytes, before: dict[Partition, bytes], describe: DescribeRows[T]) -> Op[Page[T]]:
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


def newest_first(store: Store, index: str, bands: list[int], describe: DescribeRows[T]) -> Op[Page[T]]:
    """`describe` is given each page, as members and their scores.

    All bands go on from one place: a time, and what was given with that time. So a member that moves up a band and
    keeps its time, as one does when the app's hook is told of it, is given exactly once.
    """

    def page(partitions: Sequence[Partition], time: int, given: frozenset[bytes]) -> Op[Page[T]]:
        def rows_at(place: tuple[Partition, int]) -> Op[dict[bytes, int]]:
            partition, band = place
            scores, limit = (band + time, band, "BYSCORE", "REV"), ("LIMIT", 0, _PAGE + len(given))
            flat = yield Call(partition.slot, ("ZRANGE", partition.key(index), *scores, *limit, "WITHSCORES"))
            pairs = zip(flat[::2], flat[1::2], strict=True)
            return {member: int(float(score)) for member, score in pairs if member not in given}

        places = list(product(partitions, bands))
        found = yield from for_each(rows_at, places)
        scores = {member: score for rows in found for member, score in rows.items()}
        newest = heapq.nlargest(_PAGE, ((score % BAND, member) for member, score in scores.items()))
        described = yield from describe([(member.decode(), scores[member]) for _, member in newest])
        if not newest:
            return described, None
        last = newest[-1][0]
        at_last = frozenset(member for when, member in newest if when == last)
        unfinished = dict.fromkeys(partition for (partition, _), rows in zip(places, found, strict=True) if rows)
        return described, page(list(unfinished), last, at_last | given if last == time else at_last)

    return (yield from page((yield from store.open()).partitions, BAND - 1, frozenset()))
