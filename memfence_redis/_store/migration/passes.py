"""Going over a whole store, between marking its manifest and removing the mark."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, NamedTuple

import orjson

from ..._redis.requests import Call, Op, Sleep, for_each
from ..._runs.scripts import INDEX_TASK
from ..._worker.scripts import TAKE
from ...errors import ConfigError, Damaged
from .. import indexes, queues
from ..addresses import Address
from ..keys import Layout, Partition
from ..scanning import scan
from ..store import FORMAT, Store
from .effects import migrate_business_effect
from .tasks import Task

_MOST_PASSES = 5
_AT_ONCE = 100
_LISTED_FOR = 10.5  # a worker that was killed is listed as alive for up to 10 s
_WITHOUT_TTL = """
local left, time = redis.call('PTTL', KEYS[1]), redis.call('TIME')
if left < 0 then return 0 end
redis.call('PERSIST', KEYS[1])
redis.call('ZADD', KEYS[2], time[1] * 1000 + math.floor(time[2] / 1000) + left, ARGV[1])
return 1
"""


class Migrated(NamedTuple):
    """`was` is the format that the store had. The counts are of records; one that is unreadable is left as it is."""

    was: int
    changed: int = 0
    unreadable: int = 0


Progress = Callable[[int, int], None]
"""Is told the number of the pass, and how many tasks and effects that has looked at."""


def migrate(store: Store, server_of: Callable[[int], Hashable], progress: Progress, again: bool) -> Op[Migrated]:
    """`server_of` gives a slot's server, so that each is scanned once however many partitions it has.

    `again` goes over a store that has been migrated before.
    """
    found = yield from store.read_manifest()
    if found is None:
        raise ConfigError(f"There is no store under the prefix {store.prefix!r}.", "Check the URL and the prefix.")
    raw, manifest = found
    was = manifest.get("migrating_from", manifest["format"])
    if was == FORMAT and not (again or "migrating_from" in manifest):
        return Migrated(was)
    store.layout, changed = Layout(store.prefix, manifest["partitions"]), 0
    done = {name: value for name, value in manifest.items() if name != "migrating_from"}
    done |= {"format": FORMAT, "sealed": bool(manifest.get("sealed")), "migrated": True}
    marked = orjson.dumps(done | {"migrating_from": was})

    yield from _require_no_workers(store)
    yield from store.replace_manifest(raw, marked)
    for number in range(1, _MOST_PASSES + 1):
        yield from _require_no_workers(store)  # one may have been starting
        counts = yield from _one_pass(store, server_of, lambda seen, number=number: progress(number, seen))  # type: ignore[misc]
        changed += counts["changed"]
        if not counts["changed"]:
            yield from _index_tasks(store)
            yield from store.replace_manifest(marked, orjson.dumps(done))
            return Migrated(was, changed, counts["unreadable"])
    raise ConfigError(
        "A program of an earlier release is still writing to the store.", "Stop it, and run `memfence migrate` again."
    )


def _require_no_workers(store: Store) -> Op[None]:
    give_up = time.monotonic() + _LISTED_FOR
    while workers := (yield from queues.live_workers(store)):
        if time.monotonic() > give_up:
            raise ConfigError(
                f"Workers are still using the store: {', '.join(islice(workers, 3))}{'...' * (len(workers) > 3)}.",
                "Stop them and every other program that uses it, and run `memfence migrate` again.",
            )
        yield Sleep(0.2)


def _one_pass(store: Store, server_of: Callable[[int], Hashable], progress: Callable[[int], None]) -> Op[Counter[str]]:
    partitions, counts = (yield from store.open()).partitions, Counter[str]()
    for role in sorted((yield from queues.known_roles(store))):
        yield from for_each(lambda partition, role=role: _migrate_queue(store, partition, role), partitions)  # type: ignore[misc]
    wanted = re.compile(rf"{re.escape(store.prefix)}:{{(\d+)}}:(records|effect|delivery):(.*)", re.DOTALL)
    for slot in {server_of(each.slot): each.slot for each in partitions}.values():
        page: Op[Any] | None = scan(slot, ["SCAN"], f"{store.prefix}:{{*", 4 * _AT_ONCE)
        while page:
            names, page = yield from page
            found = [match for name in names if (match := wanted.fullmatch(name.decode(errors="replace")))]
            for some in (yield from for_each(lambda match: _migrate_key(store, *match.groups()), found)):
                counts.update(some, seen=1)
            progress(counts["seen"])
    return counts


def _index_tasks(store: Store) -> Op[None]:
    """Earlier releases had no index of labels, and none of what needs a person."""

    def index(task_id: str) -> Op[None]:
        with contextlib.suppress(Damaged):
            reply = yield from INDEX_TASK(store, task_id, {"start": True})
            while reply["outcome"] == "more":
                reply = yield from INDEX_TASK(store, task_id, {})

    page: Op[Any] | None = indexes.tasks(store)
    while page:
        task_ids, page = yield from page
        yield from for_each(index, task_ids)


def _migrate_key(store: Store, tag: str, kind: str, name: str) -> Op[Counter[str]]:
    if kind == "records":
        return (yield from Task(store, name).migrate())
    home = (yield from store.open()).tagged(tag)
    lapsing = home.key(f"{kind}:{name}"), home.key("lapses")
    counts = Counter(changed=(yield Call(home.slot, ("EVAL", _WITHOUT_TTL, 2, *lapsing, f"{kind}:{name}"))))
    if kind == "effect":
        counts += yield from migrate_business_effect(store, Address(name, None))
    return counts


def _migrate_queue(store: Store, partition: Partition, role: str) -> Op[None]:
    """Steps' timers do the work of its consumer group. And 0.1 made no offers: a take of no steps makes one."""
    queue = partition.queue(role)
    if (yield Call(partition.slot, ("EXISTS", queue))):
        yield Call(partition.slot, ("XGROUP", "DESTROY", queue, "workers"))
    yield from TAKE(store, "", {"roles": [role], "count": 0, "lease": 0}, partition=partition)
