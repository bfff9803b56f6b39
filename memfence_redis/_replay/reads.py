"""What a step has read.

A read is watched: if its head moves, the step runs again. From the step's first memo or effect on it is pinned
instead: every later attempt reads that same revision, so that it asks for the same effects.
"""

from .._memory import heads, history, lists, writes
from .._memory.scripts import HeadRef
from .._redis.requests import Op
from .._store import reads, records, seals
from ..errors import NotOwner
from ..models import Entry
from .claim import Claim, Moved
from .scripts import NEAREST, NearestArgs


class Reads:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._entries: dict[str, Entry] = {}
        self._pins = claim.record["replay"].get("pins", {})
        self.own_head: Entry | None = None  # as the handler sees it
        self.has_seen_own_head, self.has_seen_own_items = False, "saw_items" in claim.record["replay"]

    def watched(self) -> list[HeadRef]:
        return [writes.head_ref(entry) for name, entry in self._entries.items() if name not in self._pins]

    def pinned(self, watched: list[HeadRef]) -> None:
        """Notes that Redis has pinned these."""
        self._pins |= {read["ns"]: read["rev"] for read in watched}

    def is_pinned(self, mem_ns: str) -> bool:
        return mem_ns in self._pins

    def require_allowed(self, mem_ns: str) -> None:
        rules = self._claim.rules
        if rules.reads is None or mem_ns in (self._claim.mem_ns, rules.writes):
            return
        if not any(f"{mem_ns}/".startswith(f"{name}/") for name in rules.reads):
            raise NotOwner(f"{rules.name} may not read {mem_ns!r}.", "Add it to the role's reads=.")

    def read(self, mem_ns: str, task_id: str | None = None, root: bool = False, as_list: bool = False) -> Op[Entry]:
        """The same entry each time. It leaves the step's trust alone, since a prompt may yet leave the entry out."""
        claim = self._claim
        claim.raise_if_interrupted()
        mem_ns = claim.store.namespace(mem_ns)
        self.require_allowed(mem_ns)
        if task_id is not None and claim.store.task_id(task_id) != claim.task_id:
            return (yield from heads.head(claim.store, task_id, mem_ns))
        branch, own = records.branch_of(claim.record), self.own_head
        if branch and not root and "#" not in mem_ns:
            if not (own and mem_ns == claim.rules.writes):
                return (yield from self._nearest(mem_ns, branch))
            if not (
                own.mem_rev or as_list or type((outer := (yield from self._nearest(mem_ns, branch))).payload) is list
            ):
                return outer
            mem_ns = own.mem_ns  # a branch's own list starts empty
        if own and mem_ns == own.mem_ns:
            self.has_seen_own_head = True
            return own
        return (yield from self._watch(mem_ns))

    def _nearest(self, mem_ns: str, branch: int) -> Op[Entry]:
        """The step's own branch is watched even if it has not written the name, and that marks the choice as made."""
        claim, own = self._claim, f"{mem_ns}/#{branch}"
        known = self._known(mem_ns, own)
        args: NearestArgs = {**claim.proof, "branch": claim.record["branch"], "ns": mem_ns, "known": known}
        found = (yield from claim.unless_lost(NEAREST(claim.store, claim.task_id, args))).get("branch")
        entry = yield from self._watch(f"{mem_ns}/#{found}" if found else mem_ns)
        yield from self._watch(own, seals.empty_head(claim.task_id, own))
        return entry

    def _known(self, mem_ns: str, own: str) -> list[str] | None:
        """Once it has chosen, the branches whose namespaces of that name it has read."""
        revisions = {**self._pins, **{name: entry.mem_rev for name, entry in self._entries.items()}}
        prefix = f"{mem_ns}/#"
        return (
            [name for name, rev in revisions.items() if rev and name.startswith(prefix)] if own in revisions else None
        )

    def items(self, mem_ns: str, task_id: str | None, root: bool, last: int | None) -> Op[Entry]:
        """As read(), unfolded. The role's own items are pinned too, since an append does not depend on them."""
        entry = yield from self.read(mem_ns, task_id, root, as_list=True)
        if entry is self.own_head:
            entry = yield from self._watch(entry.mem_ns, entry)
        unfolded = yield from self.unfold(entry, last)
        if entry.appended and (entry.task_id, entry.mem_ns) == (self._claim.task_id, self._claim.mem_ns):
            self.has_seen_own_items |= last is None or len(unfolded.payload) < last
        return unfolded

    def unfold(self, entry: Entry, last: int | None = None) -> Op[Entry]:
        while True:
            try:
                return (yield from lists.unfold(self._claim.store, entry, last))
            except lists.Replaced as replaced:
                if entry is self._entries.get(entry.mem_ns):
                    if not self.is_pinned(entry.mem_ns):
                        raise self._claim.interrupt(Moved(entry.mem_ns)) from None
                    self._entries[entry.mem_ns] = replaced.head  # as for any pinned revision that was pruned
                entry = replaced.head

    def own_head_has_moved(self) -> bool:
        """Whether the step has pinned an older revision of its own namespace than it would write onto."""
        head = self._claim.head
        return head is not None and self._pins.get(head.mem_ns, head.mem_rev) != head.mem_rev

    def _watch(self, mem_ns: str, head: Entry | None = None) -> Op[Entry]:
        claim = self._claim
        if mem_ns not in self._entries:
            entry = (yield from self._read_pinned(mem_ns)) or head
            self._entries.setdefault(mem_ns, entry or (yield from heads.head(claim.store, claim.task_id, mem_ns)))
        return self._entries[mem_ns]

    def load_own_head(self) -> Op[None]:
        self.own_head = head = self._claim.head
        if head and self.own_head_has_moved():
            self.own_head = (yield from self._read_pinned(head.mem_ns)) or head

    def _read_pinned(self, mem_ns: str) -> Op[Entry | None]:
        store, task_id, rev = self._claim.store, self._claim.task_id, self._pins.get(mem_ns)
        if not rev:
            return None if rev is None else seals.empty_head(task_id, mem_ns)
        raw = yield from reads.entry(store, task_id, mem_ns, rev)
        if raw is None and (yield from history.was_removed(store, task_id, mem_ns, rev)):
            return None  # the task was rolled back, or an earlier release has pruned it
        return store.sealer.open(task_id, mem_ns, rev, raw)
