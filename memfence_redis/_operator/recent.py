"""A task's newest runs and effects, and all that are open, without fetching the others.

No index lists them by task. So Redis picks them out, a page of the task's records a call, and the choice is
remembered until the task changes.
"""

import time
from typing import NamedTuple

from .._effects.listing import describe_all
from .._redis.requests import Call, Op
from .._store import reads
from .._store.addresses import Address
from .._store.store import Store
from ..client import MemFence
from .asking import ask
from .lookups import lost_heads
from .remembering import Remembered

# For each kind: how many the page has, those that are open or damaged, and of the others the ARGV[2] newest, if they
# are newer than its time in ARGV.
_PICK = """
local cursor, fields = unpack(redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 300))
local found, since = { run = { 0, {}, {} }, effect = { 0, {}, {} } }, { run = ARGV[3], effect = ARGV[4] }
local closed = { done = true, denied = true, failed = true }
for at = 1, #fields, 2 do
  local kind, name = fields[at]:match('^(%a+):(.*)$')
  if found[kind] then
    found[kind][1] = found[kind][1] + 1
    local is_json, record = pcall(cjson.decode, fields[at + 1])
    if not (is_json and type(record) == 'table' and type(record.changed) == 'number') or record.open
      or (kind == 'effect' and (not closed[record.state] or record.duplicate or record.waiting)) then
      table.insert(found[kind][2], name)
    elseif record.changed >= tonumber(since[kind]) then
      table.insert(found[kind][3], { record.changed, name })
    end
  end
end
for _, of_kind in pairs(found) do
  table.sort(of_kind[3], function(a, b) return a[1] > b[1] or (a[1] == b[1] and a[2] > b[2]) end)
  while #of_kind[3] > tonumber(ARGV[2]) do table.remove(of_kind[3]) end
end
return { cursor, found.run, found.effect }
"""
_SMALL = 200  # records; such a task is simply read again
_SECONDS = 10  # a closed effect can be reopened, or a head be lost, with no other sign


class Recent(NamedTuple):
    run_ids: list[str]
    run_count: int
    effects: list[Address]
    effect_count: int
    business_effects: int  # how many it has called
    lost_heads: list[str]


_last = Remembered[tuple[object, float, Recent]](64)


def recent(fence: MemFence, task_id: str, with_head: list[str], runs: int, effects: int) -> Recent:
    size = ask(fence, reads.size, task_id, "records")
    state = size, ask(fence, reads.field, task_id, "memory", "task"), with_head
    seen, at, found = _last.get(fence, (task_id, runs, effects)) or (None, 0, None)
    if found and size > _SMALL and seen == state and time.monotonic() < at + _SECONDS:
        return found
    found = ask(fence, _pick, task_id, runs, effects)._replace(lost_heads=lost_heads(fence, task_id, with_head))
    _last.put(fence, (task_id, runs, effects), (state, time.monotonic(), found))
    return found


class _Choice:
    def __init__(self, most: int) -> None:
        self.most, self.count, self.open, self.newest = most, 0, set[bytes](), list[tuple[int, bytes]]()

    @property
    def since(self) -> int:
        return self.newest[-1][0] if len(self.newest) == self.most else 0

    @property
    def names(self) -> list[str]:
        return [name.decode(errors="replace") for name in self.open | {name for _, name in self.newest}]

    def add(self, count: int, still_open: list[bytes], newest: list[tuple[int, bytes]]) -> None:
        self.count, self.open = self.count + count, self.open | {*still_open}
        self.newest = sorted({*self.newest, *((at, name) for at, name in newest)}, reverse=True)[: self.most]


def _pick(store: Store, task_id: str, most_runs: int, most_effects: int) -> Op[Recent]:
    partition, cursor = (yield from store.open()).partition_of(task_id), None
    runs, effects = _Choice(most_runs), _Choice(most_effects)
    while cursor != b"0":
        arguments = cursor or 0, max(most_runs, most_effects), runs.since, effects.since
        command = "EVAL", _PICK, 1, partition.task_key("records", task_id), *arguments
        cursor, of_runs, of_effects = yield Call(partition.slot, command)
        runs.add(*of_runs)
        effects.add(*of_effects)
    called = yield from reads.business_effects(store, task_id)
    shared = yield from _newest_or_open(store, called, most_effects)
    chosen = [*(Address(key, task_id) for key in effects.names), *shared]
    return Recent(runs.names, runs.count, chosen, effects.count + len(called), len(called), [])


def _newest_or_open(store: Store, called: list[Address], most: int) -> Op[list[Address]]:
    """Those under business keys are in other partitions, so each has to be read."""
    if len(called) <= most:
        return called
    found = sorted((yield from describe_all(store, called)), key=lambda effect: effect.changed, reverse=True)
    return [
        Address.parse(effect.id)
        for place, effect in enumerate(found)
        if place < most or effect.state not in ("done", "denied", "failed") or effect.duplicate or effect.mismatch
    ]
