"""Copying a task's memory into a fork's, as it was at an earlier instant."""

import orjson

from .._redis.requests import Op
from .._store import keys, reads, records, seals
from ..errors import Damaged, InvalidInput
from .drafts import Draft

_TIMES_IN_A_FIELD = 8  # as in lua/lib/namespace.lua


class Rewinding:
    """A seal names its task, so each entry is checked and sealed anew. Revisions, hashes and labels stay."""

    def __init__(self, draft: Draft, task_id: str, instant: float) -> None:
        self._draft, self._store, self._task_id, self._instant = draft, draft.store, task_id, instant
        self._left: dict[str, range] = {}
        self._heads: dict[str, records.Namespace] = {}
        self._seals: dict[tuple[str, int], str] = {}

    def copy(self) -> Op[None]:
        for name, ns in (yield from reads.namespaces(self._store, self._task_id)).items():
            if ns is None:
                raise Damaged(f"The head of {name!r} is damaged.", "Run `memfence rebuild`.")
            last = yield from self._revision_then(name, ns)
            note = yield from reads.pruning_note(self._store, self._task_id, name)
            first = self._store.sealer.open_floor(self._task_id, name, note)[0]
            if 0 < last < first:
                raise _pruned(name)
            self._left[name] = range(first, last + 1)
            if last or "#" not in name:
                self._heads[name] = {"rev": 0, "seal": "", "token": 0, "owners": ns.get("owners", {})}
        ranges = self._left.copy()
        for name, revisions in ranges.items():
            yield from self._copy_up_to(name, revisions.stop - 1)
            if revisions and revisions.start > 1:
                floor = self._draft.task_id, name, revisions.start, self._seals[name, revisions.start]
                yield from self._draft.put("data", f"floor:{name}", self._store.sealer.floor(*floor))
        for name, head in self._heads.items():
            yield from self._draft.put("memory", f"ns:{name}", orjson.dumps(head))
        for field, rev in (yield from reads.fields(self._store, self._task_id, "data", "key:*")).items():
            if int(rev) < ranges.get(field.removeprefix("key:").partition(" ")[0], range(0)).stop:
                yield from self._draft.put("data", field, rev)

    def _revision_then(self, name: str, ns: records.Namespace) -> Op[int]:
        """A revision that has no time landed before the task had any step."""

        def later_ones(times: bytes | None) -> list[int]:
            stamps = (stamp.split(b"@") for stamp in (times or b"").split())
            return [int(rev) for rev, instant in stamps if int(instant) > self._instant]

        def field(rev: int) -> Op[bytes | None]:
            return reads.field(self._store, self._task_id, "data", f"times:{keys.entry_field(name, rev)}")

        last = min(later_ones(ns.get("times", "").encode()), default=ns["rev"] + 1) - 1
        if ns["rev"] >= _TIMES_IN_A_FIELD and 1 in later_ones((yield from field(_TIMES_IN_A_FIELD))):
            return 0  # whatever has been pruned since
        while last and last % _TIMES_IN_A_FIELD == 0 and (later := later_ones((yield from field(last)))):
            last = min(later) - 1
        return last

    def _copy_up_to(self, name: str, rev: int) -> Op[None]:
        """A bridge names its parents' seals, so they come first."""
        wanted = [(name, rev)]
        while wanted:
            name, rev = wanted.pop()
            revisions = range(self._left[name].start, rev + 1)
            page = (
                (yield from reads.entries(self._store, self._task_id, ((name, r) for r in revisions)))
                if revisions
                else []
            )
            for each, raw in zip(revisions, page, strict=False):
                if raw is None:
                    raise _pruned(name)
                stored = self._store.sealer.verified(self._task_id, name, each, raw)
                if missing := [(p[0], p[1]) for p in stored.parents if p[1] in self._left.get(p[0], ())]:
                    wanted += [(name, rev), *missing]
                    break
                yield from self._copy_entry(name, stored)
            else:
                wanted += [(name, rev)] if len(page) < len(revisions) else []

    def _copy_entry(self, name: str, stored: seals.Stored) -> Op[None]:
        head, rev, fields = self._heads[name], stored.mem_rev, stored.fields.copy()
        if stored.parents:
            fields["parents"] = [(*p[:3], self._seals.get((p[0], p[1]), p[3])) for p in stored.parents]
            head["bridged"] = rev
        before = {"mem_rev": rev - 1, "mem_hash": stored.prev_hash.hex(), "seal": head["seal"]}
        previous = seals.empty_head(self._draft.task_id, name).model_copy(update=before)
        head["hash"], head["seal"], raw = self._store.sealer.seal(previous, stored.payload, fields)
        head["rev"], self._seals[name, rev], self._left[name] = rev, head["seal"], self._left[name][1:]
        start = stored.items_from
        if start and not self._left[name] and (name, start) not in self._seals:
            raise _pruned(name)
        yield from self._draft.put("data", keys.entry_field(name, rev), raw)


def _pruned(name: str) -> InvalidInput:
    return InvalidInput(
        f"A revision of {name!r} that the fork needs has been pruned or deleted.", "Fork a later step, or submit anew."
    )
