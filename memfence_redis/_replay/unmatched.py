"""Matching an attempt's memos and calls with those of the attempts before it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from .._effects.intents import Intent
from .._effects.renames import names_of
from .._store import records
from .._store.records import ANYWHERE, JournalEntry

_STARTED = ("running", "done", "unknown")
_Index = defaultdict[str, dict[int, "Recorded"]]


@dataclass(eq=False, slots=True)
class Recorded:
    """One memo, call or wait: its numbered journal entry, and what Redis held for it when the attempt began."""

    number: int
    entry: JournalEntry
    effect: records.Effect | None = None
    result: bytes | None = None
    wait: records.Wait | None = None
    is_accounted_for: bool = False  # one of this attempt's calls was taken to be this one

    @property
    def is_named(self) -> bool:
        """Whether it is a call with `id=` or `key=`."""
        return "count" not in self.entry

    @property
    def was_refused(self) -> bool:
        """Whether its exception came from a policy or a person, rather than from its tool."""
        return self.effect is None or self.effect["state"] == "denied"

    @property
    def may_have_happened(self) -> bool:
        """The record of an effect under a business key is in another slot, and was not read with the journal."""
        return "business" in self.entry or bool(self.effect and self.effect["state"] in _STARTED)


def _wait_key(entry: JournalEntry, inside: int) -> str:
    return repr((entry["wait"], entry["id"]) if "id" in entry else (entry["wait"], entry.get("args"), inside))


class Unmatched:
    """The items of earlier attempts that this one has not come to yet."""

    def __init__(self, items: Iterable[Recorded]) -> None:
        self._by_memo, self._by_tool, self._by_args, self._by_key = (_Index(dict) for _ in range(4))
        self._by_wait, self._children = _Index(dict), _Index(dict)
        self._waits_by_id: dict[str, Recorded] = {}
        self._inside: defaultdict[int, list[Recorded]] = defaultdict(list)
        self.known_keys: set[str] = set()
        self.keys_in_use: set[str] = set()  # by a call of this attempt that has not raised
        for item in items:
            self.known_keys.add(item.entry.get("key", ""))
            self._inside[item.entry.get("inside", 0)].append(item)
            for items_alike in self._places(item):
                items_alike[item.number] = item

    def _places(self, item: Recorded) -> list[dict[int, Recorded]]:
        entry = item.entry
        if "memo" in entry:
            return [self._by_memo[entry["memo"]]]
        if "wait" in entry:
            is_bound = "args" in entry and "loose" not in entry
            children = [self._children[f"{entry['wait']} {entry['inside']}"]] if is_bound else []
            return [self._by_wait[_wait_key(entry, entry["inside"])], *children]
        return [self._by_tool[entry["tool"]], self._by_args[entry["args"]], self._by_key[entry["key"]]]

    def take(self, item: Recorded) -> Recorded:
        """Marks it as matched. If its call is to succeed, the later tries at its effect will not come, and go too."""
        taken = [item]
        if "key" in item.entry and "failure" not in item.entry:
            self.keys_in_use.add(item.entry["key"])
            taken += [later for later in self._by_key[item.entry["key"]].values() if later.number > item.number]
        for each in taken:
            for items_alike in self._places(each):
                items_alike.pop(each.number, None)
        return item

    def within(self, item: Recorded) -> Iterator[Recorded]:
        for inner in self._inside.get(item.number, ()):
            yield inner
            yield from self.within(inner)

    def memo(self, name: str, inside: int) -> Recorded | None:
        found = self._by_memo[name].values()
        return next(chain((item for item in found if item.entry.get("inside", 0) == inside), found), None)

    def memos_named(self, name: str) -> list[Recorded]:
        return list(self._by_memo[name].values())

    def take_wait(self, entry: JournalEntry, inside: int) -> Recorded | None:
        """The first such wait in that memo. One with an id may be anywhere, and may be asked for again."""
        key = _wait_key(entry, inside)
        item = self._waits_by_id.get(key) or next(iter(self._by_wait[key].values()), None)
        return item and self.remember_wait(self.take(item))

    def remember_wait(self, item: Recorded) -> Recorded:
        if "id" in item.entry:
            self._waits_by_id[_wait_key(item.entry, 0)] = item
        return item

    def has_child(self, wait: str, inside: int) -> bool:
        return bool(self._children[f"{wait} {inside}"])

    def at(self, keys: Iterable[str]) -> Recorded | None:
        """The first call under one of these effect keys."""
        return next((item for key in keys for item in self._by_key[key].values()), None)

    def equal_call(self, intent: Intent, inside: int | None) -> Recorded | None:
        """The first unnamed call with that tool and those arguments: in that memo or tool, or with None, anywhere."""
        names = names_of(intent.tool)
        for item in self._by_args[intent.hash].values():
            in_place = inside is None or item.entry.get("inside", 0) in (inside, ANYWHERE)
            if in_place and not item.is_named and item.entry["tool"] in names:
                return item
        return None

    def calls_of(self, intent: Intent) -> Iterator[Recorded]:
        """The unnamed calls of that tool."""
        return (item for name in names_of(intent.tool) for item in self._by_tool[name].values() if not item.is_named)

    def lookalikes(self, intent: Intent, name: Collection[str]) -> Iterator[Recorded]:
        """The calls that may have happened, and that this one may be in another form. The likeliest come first.

        `name` has the spellings of its `id=` or `key=`, if it has one. Two different names are two calls.
        """
        tools = names_of(intent.tool)

        def is_alike(item: Recorded) -> bool:
            given = item.entry.get("id") or item.entry.get("business")
            if name and item.is_named:
                return given in name
            return item.entry["tool"] in tools or not intent.is_empty

        alike = chain(filter(is_alike, self._by_args[intent.hash].values()), () if name else self.calls_of(intent))
        return (item for item in alike if item.may_have_happened and not item.is_accounted_for)
