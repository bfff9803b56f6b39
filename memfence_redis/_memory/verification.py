"""Verifying a task's chains, and rebuilding a head from a log that verifies."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .._redis.requests import Op
from .._store import reads, seals
from .._store.seals import Sealer, Stored
from .._store.store import Store
from .._util import checks
from ..errors import Damaged, InvalidInput
from ..models import EMPTY_HASH, Entry, Problem, Verification
from . import history, writes
from .heads import head as head_of
from .scripts import HEAD, REBUILD, RebuildArgs

_PROBLEMS_REPORTED = 1000
_NO_SECRET = Sealer(None)
_START = Stored(seals.NO_SEAL, b"", b"", b"", b"", {}, bytes.fromhex(EMPTY_HASH))


class _Neighbours(NamedTuple):
    previous: Stored | None  # only if it was sound
    following: Stored | None
    mem_hash: str | None  # what the following entry, or the head, says that the content's hash is


def _follows(stored: Stored, previous: Stored | None) -> bool:
    return previous is None or (stored.prev_seal, stored.prev_hash) == (previous.seal, previous.mem_hash)


@dataclass
class _Walk:
    """One pass over one namespace's log, in constant memory."""

    store: Store
    task_id: str
    mem_ns: str
    problems: list[Problem] = field(default_factory=list)
    entries: int = 0
    last: int = 0
    last_raw: bytes | None = None
    bridged: int = 0
    writers: set[str] = field(default_factory=set)

    def report(self, rev: int, kind: str, detail: str) -> None:
        if len(self.problems) < _PROBLEMS_REPORTED:
            self.problems.append(Problem(mem_ns=self.mem_ns, mem_rev=rev, kind=kind, detail=detail))

    def log(self, last: int, head_hash: str | None = None) -> Op[None]:
        """Checks the entries up to `last`."""
        try:
            note = yield from reads.pruning_note(self.store, self.task_id, self.mem_ns)
            rev, first_seal = self.store.sealer.open_floor(self.task_id, self.mem_ns, note)
        except Damaged:
            self.report(0, "forged", "the note of what was pruned is forged, or sealed with a secret this client lacks")
            rev, first_seal = 1, None
        previous = _START if rev == 1 else None
        while rev <= last and len(self.problems) < _PROBLEMS_REPORTED:
            # One entry more than is checked: the next one vouches for the last one's content.
            page = yield from history.stored_page(self.store, self.task_id, self.mem_ns, range(rev, last + 2))
            parts = [*map(self._split, page), None]
            for index, raw in enumerate(page[: max(1, len(page) - 1)]):
                stored, following = parts[index : index + 2]
                if raw is None:
                    if not (yield from self._was_removed(self.mem_ns, rev)):
                        self.report(rev, "missing", "the entry was removed")
                else:
                    self.entries, self.last, self.last_raw = self.entries + 1, rev, raw
                    promised = following.prev_hash.hex() if following else head_hash if rev == last else None
                    if not (yield from self._is_sound(rev, stored, _Neighbours(previous, following, promised))):
                        stored = None
                    elif stored:
                        if first_seal and stored.seal.hex() != first_seal:
                            self.report(rev, "broken_link", "this is not the entry that pruning left as the oldest")
                        yield from self._check_parents(rev, stored)
                rev, previous, first_seal = rev + 1, stored, None

    def headless_log(self) -> Op[None]:
        """With no head to say where the log ends, only a scan can tell its end from a gap."""
        yield from self.log((yield from reads.last_logged(self.store, self.task_id, self.mem_ns)))

    def _was_removed(self, mem_ns: str, rev: int, *, by_pruning: bool = False) -> Op[bool]:
        try:
            if by_pruning:
                return rev < (yield from history.oldest(self.store, self.task_id, mem_ns))
            return (yield from history.was_removed(self.store, self.task_id, mem_ns, rev))
        except Damaged:
            return False  # a forged note excuses nothing, and is reported with its own namespace

    def _split(self, raw: bytes | None) -> Stored | None:
        return seals.split(raw, self.store.vault, self.task_id, self.mem_ns) if raw else None

    def _sealed(self, stored: Stored) -> bool:
        return self.store.sealer.is_sealed(self.task_id, self.mem_ns, stored)

    def _is_sound(self, rev: int, stored: Stored | None, around: _Neighbours) -> Op[bool]:
        if stored is None:
            self.report(rev, "unreadable", "the entry is not in the stored format")
            return False
        sealed, claimed = self._sealed(stored), stored.mem_rev
        if sealed and claimed == rev:
            if not _follows(stored, around.previous):
                self.report(rev, "broken_link", f"the entry does not follow revision {rev - 1}")
            self.writers.add(str(stored.agent_id))
            return True
        if isinstance(claimed, int) and claimed != rev and self.store.sealer.accepts(stored.key_id):
            self.report(rev, *(yield from self._misplacement(rev, claimed, stored)))
        else:
            self.report(rev, *self._alteration(stored, around))
        return False

    def _misplacement(self, rev: int, claimed: int, stored: Stored) -> Op[tuple[str, str]]:
        """What happened to an entry that names another revision."""
        raw = yield from reads.entry(self.store, self.task_id, self.mem_ns, claimed)
        there = self._split(raw)
        if there and there.mem_rev == rev:
            return "swapped", f"the entry was swapped with revision {claimed}"
        if claimed < rev and (there is None or there.seal == stored.seal):
            return "replayed", f"revision {claimed} was replayed here"
        return "misplaced", f"revision {claimed} was moved here: entries were removed or reordered"

    def _alteration(self, stored: Stored, around: _Neighbours) -> tuple[str, str]:
        """Why an entry does not match its seal, claiming no more than its neighbours prove."""
        previous, following, mem_hash = around
        vouched = following if following and self._sealed(following) else None
        if self.store.sealer.key_id and _NO_SECRET.is_sealed(self.task_id, self.mem_ns, stored._replace(fields={})):
            return "forged", "the entry was written or rewritten without the secret: its seal is a plain hash"
        if not self.store.sealer.accepts(stored.key_id):
            return "unknown_secret", "the entry is forged, or sealed with a secret that this client lacks"
        if vouched and self._sealed(stored._replace(seal=vouched.prev_seal)):
            return "changed_metadata", "its seal was changed"
        if previous and self._sealed(stored._replace(prev_seal=previous.seal, prev_hash=previous.mem_hash)):
            return "changed_metadata", "its link to the entry before was changed"
        if not _follows(stored, previous) or (vouched and vouched.prev_seal != stored.seal):
            return "foreign", "the entry comes from another task or namespace, or is forged"
        if mem_hash not in (None, stored.mem_hash.hex()):
            return "changed_content", "the content was changed"
        if vouched:
            return "changed_metadata", "the metadata was changed"
        return "changed", "the metadata was changed, or the content with its hash, or the whole entry was put here"

    def _check_parents(self, rev: int, stored: Stored) -> Op[None]:
        parents = stored.parents
        self.bridged = rev if parents else self.bridged
        parents = [parent for parent in parents if parent[1]]
        while parents:
            page = yield from reads.entries(self.store, self.task_id, (parent[:2] for parent in parents))
            for (name, parent_rev, _, seal), raw in zip(parents, page, strict=False):
                if raw is None and (yield from self._was_removed(name, parent_rev, by_pruning=True)):
                    continue
                if raw is None or seals.seal_of(raw) != seal:
                    self.report(rev, "parent", f"its parent, revision {parent_rev} of {name}, is gone or different")
            parents = parents[len(page) :]

    def chain(self) -> Op[None]:
        reply = yield from HEAD(self.store, self.task_id, {"ns": self.mem_ns})
        head, raw = reply["head"], reply["entry"]
        if reply.get("synced"):
            yield from self.log(head["rev"], head.get("hash"))
            stored = self._split(raw)
            start = stored.items_from if stored else None
            if isinstance(start, int) and (yield from self._was_removed(self.mem_ns, start, by_pruning=True)):
                self.report(start, "missing", "the list's first items were pruned")
            if (
                self.problems
                or not stored
                or (stored.seal.hex(), stored.mem_hash.hex()) == (head["seal"], head.get("hash"))
            ):
                return
        else:
            yield from self.headless_log()
        self.report(head["rev"], "desync", f"the head disagrees with the log, which ends at revision {self.last}")

    def kept(self, head: Entry) -> Op[None]:
        """A head from outside Redis is the only witness to a dropped tail or a rollback."""
        raw = yield from reads.entry(self.store, self.task_id, self.mem_ns, head.mem_rev)
        if raw is None and head.mem_rev > self.last:
            self.report(head.mem_rev, "rollback", f"the log now ends at {self.last}: a dropped tail, or a rollback")
        elif raw is not None and seals.seal_of(raw) != head.seal:
            self.report(head.mem_rev, "rollback", "the log holds another entry than the head you kept: a rollback")


def all_namespaces(store: Store, task_id: str) -> Op[set[str]]:
    """Those with a head, and those with only a log."""
    return set((yield from reads.namespaces(store, task_id))) | (yield from reads.logged_namespaces(store, task_id))


def verify(store: Store, task_id: str, heads: Iterable[Entry]) -> Op[Verification]:
    task_id = store.task_id(task_id)
    kept = [
        writes.require_entry(head, "A head")
        for head in ([heads] if isinstance(heads, Entry) else checks.names(heads, "heads"))
    ]
    if any(head.task_id != task_id for head in kept):
        raise InvalidInput(f"One of the heads is not from task {task_id!r}.", "Verify one task at a time.")
    problems: list[Problem] = []
    namespaces = entries = 0
    for mem_ns in sorted((yield from all_namespaces(store, task_id)) | {head.mem_ns for head in kept}):
        walk = _Walk(store, task_id, mem_ns)
        yield from walk.chain()
        for head in kept:
            if head.mem_ns == mem_ns and head.mem_rev:
                yield from walk.kept(head)
        problems += walk.problems[: _PROBLEMS_REPORTED - len(problems)]
        namespaces, entries = namespaces + bool(walk.entries), entries + walk.entries
    return Verification(
        task_id=task_id, ok=not problems, namespaces=namespaces, entries=entries, problems=tuple(problems)
    )


def rebuild(store: Store, task_id: str, mem_ns: str) -> Op[Entry]:
    task_id, mem_ns = store.task_id(task_id), store.namespace(mem_ns)
    while True:
        before = yield from HEAD(store, task_id, {"ns": mem_ns})
        walk = _Walk(store, task_id, mem_ns)
        yield from walk.headless_log()
        if walk.problems:
            raise Damaged(f"The log does not verify: {walk.problems[0]}.", "Restore the task from a backup.")
        if not walk.last_raw:
            if before.get("synced"):
                return seals.empty_head(task_id, mem_ns)
            raise Damaged(f"{mem_ns!r} has no log left to rebuild from.", "Restore the task, or delete it.")
        entry = store.sealer.open(task_id, mem_ns, walk.last, walk.last_raw)
        args: RebuildArgs = {
            **writes.head_ref(entry),
            "hash": entry.mem_hash,
            "owners": sorted(walk.writers),
            "bridged": walk.bridged,
            "entry": walk.last_raw,
        }
        reply = yield from REBUILD(store, task_id, args)
        if reply["outcome"] == "rebuilt":
            store.heads_seen.pop((task_id, mem_ns), None)
            return (yield from head_of(store, task_id, mem_ns))
