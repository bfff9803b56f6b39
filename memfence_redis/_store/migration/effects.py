"""Migrating effects' records."""

from collections import Counter, defaultdict

from ..._redis.requests import Call, Op
from .. import reads, records
from ..addresses import Address
from ..scanning import scan_pairs
from ..store import Store
from ..timers import Timer
from .changes import UNREADABLE, Change
from .shapes import Record, part

_OLD_FIELDS = {"by", "reason", "asker", "ask_till", "overdue", "waiters", "conflicts", "admitted", "distinct"}
_OLD_FIELDS |= {"crowded", "round", "admitted_round"}


def reshape(address: Address, raw: bytes, overflow: dict[str, Record]) -> Change | None:
    """`overflow` has the waiters for which the old record had no room, by step."""
    field = f"effect:{address.key}"
    old = records.parse(raw, field)
    is_asked = old["state"] in ("pending", "approved", "denied")
    if old.keys().isdisjoint(_OLD_FIELDS) and ("request" in old or not is_asked):
        return None
    new, change = {name: old[name] for name in old.keys() - _OLD_FIELDS}, Change({("records", field): raw})
    if (request := part(old, "asker", till="ask_till", timed_out="overdue")) or is_asked:
        new["request"] = request
    if "by" in old:
        new["decided"] = part(old, "by", "reason")
    if waiters := _waiters(old, overflow):
        conflicts = [waiter["conflict"] for waiter in waiters.values() if "conflict" in waiter]
        disputes = sum("call" in conflict for conflict in conflicts)
        new["waiting"] = {"round": 1, "mismatches": len(conflicts) - disputes, "disputes": disputes, "changes": 0}
        new["waiting"] |= {"anyone": True} if "waiters" in old else {}
    for step, waiter in waiters.items():
        change.put(
            ("records", f"waiter:{address.key}" + ("" if address.task_id else f":{step}")), {"step": step} | waiter
        )
    change.put(("records", field), new)
    return change


def _waiters(old: Record, overflow: dict[str, Record]) -> dict[str, Record]:
    """Those that are still blocked are in round 1, and the others in round 0."""
    waiters = defaultdict[str, Record](lambda: {"round": 0})
    for step, each in overflow.items():
        is_forgotten = each.get("conflict") and "conflicts" not in old  # nobody is asked about it, so it comes again
        if "waiters" in old and each["round"] == old.get("round", 0) and not is_forgotten:
            waiters[step]["round"] = 1
        if each.get("conflict") and each["round"] <= old.get("admitted_round", -1):
            waiters[step]["admitted"] = True
        elif each.get("conflict") and "conflicts" in old:
            waiters[step]["conflict"] = {"rulings_before": 0}
    for step in old.get("waiters", ()):
        waiters[step]["round"] = 1
    for step, call in old.get("conflicts", {}).items():
        waiters[step]["conflict"] = {"rulings_before": 0} | ({} if call is True else {"call": call})
    for step in old.get("admitted", ()):
        waiters[step]["admitted"] = True
    for step, _, call in (text.rpartition(" ") for text in old.get("distinct", ())):
        waiters[step].setdefault("distinct", {})[call] = True
    return waiters


def migrate_business_effect(store: Store, address: Address) -> Op[Counter[str]]:
    home, field = (yield from store.open()).partition_of(address.key), f"effect:{address.key}"
    raw = yield Call(home.slot, ("HGET", home.effect(address.key), field))
    if raw is None:  # it has just expired
        return Counter()
    try:
        effect = records.parse(raw, field)
        overflow = yield from scan_pairs(home.slot, ["HSCAN", home.effect(address.key)], "waiter:step:*")
        by_step = {name.removeprefix("waiter:"): records.parse(each, name) for name, each in overflow.items()}
        # The old waiters' fields go only once the record no longer needs them.
        removal = Change({("records", field): raw}, {("records", name): b"" for name in overflow})
        change = reshape(address, raw, by_step) or (removal if overflow else None)
        if change:
            yield from change.store(store, address)
        noted = "origin" in effect and (yield from _note_in_task(store, address, effect["origin"]["task_id"]))
        asker = effect.get("request", {}).get("asker") if effect["state"] == "approved" else None
        listed = asker and (yield from _list_with_asker(store, address, Timer.parse(asker)))
    except UNREADABLE:
        return Counter(unreadable=1)
    return Counter(changed=int(bool(change or noted or listed)))


def _list_with_asker(store: Store, address: Address, asker: Timer) -> Op[bool]:
    """0.1 forgot a step's request once it was approved, so it would outlast the step. Returns whether it had."""
    field = f"step:{asker.id}"
    raw = yield from reads.field(store, asker.task_id, "work", field)
    if not raw or (yield from reads.field(store, asker.task_id, "work", f"request:{asker.id}:{address}")):
        return False
    step, change = records.parse(raw, field), Change({("work", field): raw})
    add_request(step, step.get("replay", step), str(address), change)
    change.put(("work", field), step)
    yield from change.store(store, asker.task_id)
    return True


def add_request(step: Record, holder: Record, address: str, change: Change) -> None:
    """`holder` is the part of the step that names its last request."""
    request = {"id": step["id"], "role": step["role"], "address": address, **part(holder, next="request")}
    change.put(("work", f"request:{step['id']}:{address}"), request)
    holder["request"] = address


def _note_in_task(store: Store, address: Address, task_id: str) -> Op[bool]:
    """0.1 kept no such note, which is how an erasure finds the effect. Returns whether it was missing."""
    field = f"business:{address.key}"
    if (yield from reads.field(store, task_id, "records", field)):
        return False
    task = yield from reads.field(store, task_id, "memory", "task")
    if not task or "deleting" in records.parse(task, "the task"):
        return False
    yield from Change({("memory", "task"): task}, {("records", field): b"1"}).store(store, task_id)
    return True
