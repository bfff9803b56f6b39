"""Probes of heads, owners, locks and stored values."""

from collections import Counter
from functools import partial

from ..._memory.scripts import COMMIT, LOCK, UNLOCK
from ..._store.receipts import new_id
from ...client import Lock
from ...errors import Damaged, LeaseLost, LockBusy, NotOwner, StaleHead
from ...models import EMPTY_HASH
from ...prompt import Prompt
from .. import payloads
from ..stored import ask
from .bench import LONG_LEASE, Bench, Probes, refused, require

probes = Probes()


@probes.add("hot", "linear-head")
def stale_head(bench: Bench) -> None:
    first = bench.write()
    second = bench.commit(first)
    refused(StaleHead, lambda: bench.commit(first), "a write landed on a head that had moved")
    for change in ({"mem_rev": 1}, {"mem_hash": EMPTY_HASH}):
        refused(StaleHead, partial(bench.commit, second.model_copy(update=change)), f"a head with {change} matched")


@probes.add("hot", "linear-head")
def head_of_another_chain(bench: Bench) -> None:
    old = bench.write()
    bench.fence.delete(bench.task_id)
    bench.commit(bench.head(), reason="the same revision and hash, in a new chain")
    refused(StaleHead, lambda: bench.commit(old), "a head from before a delete matched")


@probes.add("hot", "linear-head")
def missing_head(bench: Bench) -> None:
    empty = bench.head()
    bench.commit(empty, "first")
    bench.stored.call(bench.stored.key("memory", bench.task_id), "HDEL", "ns:notes")
    refused(Damaged, lambda: bench.commit(empty, "second"), "a log without its head was written over")


@probes.add("many", "linear-head")
def moved_parent(bench: Bench) -> None:
    def bridge() -> None:
        bench.fence.bridge([parent], into=bench.head("merged"), payload="merged", agent_id="owner")

    parent = bench.write()
    bench.commit(parent)
    refused(StaleHead, bridge, "a bridge landed on a parent that had moved")


@probes.add("hot", "one-writer")
def foreign_role(bench: Bench) -> None:
    head = bench.write()
    refused(NotOwner, lambda: bench.commit(head, agent_id="other"), "another role wrote the namespace")
    refused(NotOwner, bench.lock("other").__enter__, "another role locked the namespace")


@probes.add("hot", "resend-safe")
def resent_commit(bench: Bench) -> bool:
    head = bench.write()
    entry, dropped = bench.losing_reply(COMMIT, lambda: bench.commit(head))
    require(entry.mem_rev == len(bench.task().logs["notes"]) == 2, "a re-sent commit did not land exactly once")
    return dropped


@probes.add("hot", "resend-safe")
def repeated_key(bench: Bench) -> None:
    first = bench.commit(bench.head(), key="message")
    require(bench.commit(first, key="message") == first, "a commit was applied twice under one key")


@probes.add("hot", "resend-safe")
def resent_append(bench: Bench) -> bool:
    append = partial(bench.fence.append, bench.task_id, "notes", agent_id="owner")
    append([1], key="message")
    _, dropped = bench.losing_reply(COMMIT, partial(append, [2]))
    append([1], key="message")
    require(bench.task().payloads("notes") == [[1], [2]], "a re-sent or repeated append did not land exactly once")
    return dropped


@probes.add("locks", "resend-safe")
def straggler(bench: Bench) -> None:
    bench.write()
    partition, task_id, receipt = bench.partition, bench.task_id, new_id()
    lock = LOCK.call(partition, task_id, {"ns": "notes", "agent": "owner", "holder": "gone", "lease": 600_000}, receipt)
    unlock = UNLOCK.call(partition, task_id, {"ns": "notes", "holder": "gone"}, receipt)
    for call in lock, unlock, lock:
        bench.run(ask(call))
    require(not bench.task().scraps(), "a late copy of an old call took the lock again")


@probes.add("locks", "one-writer")
def held_lock(bench: Bench) -> None:
    with bench.lock() as lock:
        refused(LockBusy, bench.lock().__enter__, "a lock had two holders")
        refused(LockBusy, lambda: bench.commit(lock.head), "a write went past somebody's lock")
    with bench.lock() as later:
        require(later.token > lock.token, "the fencing token did not rise")


@probes.add("locks", "one-writer")
def lapsed_lock(bench: Bench) -> None:
    with bench.lock() as lock:
        _lapse(bench, lock)
        _require_powerless(bench, lock)


@probes.add("locks", "one-writer")
def replaced_holder(bench: Bench) -> None:
    with bench.lock() as lock:
        _lapse(bench, lock)
        with bench.lock() as successor:
            _require_powerless(bench, lock)
            successor.commit("text")


def _lapse(bench: Bench, lock: Lock) -> None:
    bench.lapse(lambda lease: bench.run(lock._holder.renew(lease)))


def _require_powerless(bench: Bench, lock: Lock) -> None:
    refused(LeaseLost, lambda: lock.commit("late"), "a lapsed holder wrote")
    refused(LeaseLost, lambda: lock.effect(bench.pay, key=bench.name), "a lapsed holder ran an effect")
    require(not bench.run(lock._holder.renew()), "a lapsed holder renewed its lock")
    released = bench.run(UNLOCK(bench.store, bench.task_id, {"ns": "notes", "holder": lock._holder.id}))
    require(released["outcome"] == "lost", "a lapsed holder released the lock")


@probes.add("many", "intact")
def awkward_values(bench: Bench) -> None:
    value = [*payloads.AWKWARD, 10**40, -0.0, 1e300]
    bench.write(payload=value)
    require(payloads.same(bench.head().payload, value), "a value came back changed")


@probes.add("many", "intact")
def flipped_byte(bench: Bench) -> None:
    bench.write(payload=1000)
    altered = bench.task().data["1:notes"][:-1] + b"1"
    bench.stored.call(bench.stored.key("data", bench.task_id), "HSET", "1:notes", altered)
    refused(Damaged, bench.head, "an altered entry was read without complaint")


@probes.add("many", "contained")
def prompt_in_memory(bench: Bench) -> None:
    """The most hostile text is a whole prompt: it has every heading and delimiter there is."""

    def prompt(text: str) -> str:
        return Prompt(system="Rules.", user="Question?", memory=[bench.write(payload=text).payload]).text()

    harmless = prompt("harmless")
    hostile = prompt(harmless)
    frame, lines = (Counter(text.splitlines()) for text in (harmless, hostile))
    marks = [line for line in frame if line and not line.startswith(">")]  # what is not quoted
    require(marks and all(lines[mark] == frame[mark] for mark in marks), "stored text added a heading or a delimiter")
    require(list(Prompt.parse(hostile).memory) == [harmless], "stored text did not stay one item")


@probes.add("many", "tidy")
def deleted_task(bench: Bench) -> None:
    bench.write()
    bench.fence.submit(bench.name, task_id=bench.task_id)
    bench.fence.submit(bench.name, task_id=bench.task_id, delay=LONG_LEASE)
    bench.fence.delete(bench.task_id)
    require(not any(bench.task()), "a deleted task left some of its keys")
    left = bench.leftovers("due", "counts", f"queue:{bench.name}")
    require(not left, f"a deleted task left something in {left}")
    for index in "tasks", "runs", "labels":
        members = bench.stored.call(bench.partition.key(index), "ZRANGE", 0, -1)
        require(not any(member.endswith(bench.task_id.encode()) for member in members), f"it is still in {index}")
