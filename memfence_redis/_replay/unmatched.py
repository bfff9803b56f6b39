"""Matching an attempt's memos and calls with those of the attempts before it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from .._effects.intents import Intent
from .._effects.renames import is_namesake, names_of
from .._store import records
from .._store.records import ANYWHERE, JournalEntry
from .._store.waiters import has_conflicts
from .underway import Underway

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
    spoke: bool = False  # it has events
    is_taken: bool = False  # by this attempt, which has also given its outcome if it `is_given`
    is_given: bool = False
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

    @property
    def has_failed(self) -> bool:
        return "failure" in self.entry or "cancelled" in self.entry

    @property
    def is_finished(self) -> bool:
        """Whether a replay has its outcome, and does not run it."""
        return self.has_failed or self.result is not None or ("business" in self.entry and "ended" in self.entry)

    @property
    def is_settled(self) -> bool:
        """Whether it changes only if the step's log names it, or an attempt fails."""
        if "asked" not in self.entry or self.entry.keys() & {"loose", "aside", "stale"}:
            return False
        if self.effect:
            return "ended" in self.entry and self.effect["state"] == "done" and not has_conflicts(self.effect)
        return "ended" in self.entry or bool(self.wait and self.wait["state"] == "open")

    @property
    def is_asked_again(self) -> bool:
        """For a wait that has given nothing, in a step that a person has retried."""
        is_left = self.wait and "child" in self.wait and self.wait["state"] in ("open", "dropped", "failed")
        return bool(is_left or "again" in self.entry)


def _wait_key(entry: JournalEntry, inside: int) -> str:
    return repr((entry["wait"], entry["id"]) if "id" in entry else (entry["wait"], entry.get("args"), inside))


class Unmatched:
    """The items of earlier attempts that this one has not come to yet."""

    def __init__(self, items: Iterable[Recorded]) -> None:
        self._by_memo, self._by_tool, self._by_args, self._by_key = (_Index(dict) for _ in range(4))
        self._by_wait = _Index(dict)
        # Those that may have changed the world, and that a handler which keeps to its path will repeat.
        self._effects, self._children = dict[int, Recorded](), dict[int, Recorded]()
        self._waits_by_id: dict[str, tuple[Recorded, Underway]] = {}
        self._inside: defaultdict[int, list[Recorded]] = defaultdict(list)
        self.known_keys: set[str] = set()
        self.keys_in_use: set[str] = set()  # by a call of this attempt that has not raised
        for item in items:
            self.known_keys.add(item.entry.get("key", ""))
            self._inside[item.entry.get("inside", 0)].append(item)
            self.put_back(item)

    def put_back(self, item: Recorded) -> None:
        item.is_taken = False
        for items_alike in self._places(item):
            items_alike[item.number] = item

    def _places(self, item: Recorded) -> list[dict[int, Recorded]]:
        entry = item.entry
        if "memo" in entry:
            return [self._by_memo[entry["memo"]]]
        if "wait" in entry:
            is_bound = item.wait and "child" in item.wait and not entry.keys() & {"loose", "aside"}
            return [self._by_wait[_wait_key(entry, entry.get("inside", 0))], *([self._children] if is_bound else [])]
        bound = [self._effects] if item.may_have_happened and "aside" not in entry else []
        return [self._by_tool[entry["tool"]], self._by_args[entry["args"]], self._by_key[entry["key"]], *bound]

    def take(self, item: Recorded) -> Recorded:
        """Marks it as matched. If its call is to succeed, the later tries at its effect will not come, and go too."""
        taken, item.is_taken = [item], True
        if "key" in item.entry and not item.has_failed:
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

    def waits_like(self, entry: JournalEntry, inside: int) -> Iterable[Recorded]:
        """Such waits in that memo. One with an id may be anywhere, and is shared unless it has been given up."""
        key = _wait_key(entry, inside)
        item, call = self._waits_by_id.get(key, (None, None))
        return [item] if item and call and not call.is_given_up else self._by_wait[key].values()

    def remember_wait(self, item: Recorded, call: Underway) -> Recorded:
        if "id" in item.entry:
            self._waits_by_id[_wait_key(item.entry, 0)] = item, call
        return item

    def bound_call(self, *, children_only: bool) -> Recorded | None:
        """An earlier child that has not been repeated, or else such an effect, unless a person has freed the step."""
        effects = () if children_only else self._effects.values()
        bound = (item for item in effects if "loose" not in item.entry and item.entry.get("inside") != ANYWHERE)
        return next((item for item in chain(self._children.values(), bound) if not item.is_accounted_for), None)

    def at(self, keys: Iterable[str]) -> Recorded | None:
        """The first call under one of these effect keys."""
        return next((item for key in keys for item in self._by_key[key].values()), None)

    def equal_call(self, intent: Intent, inside: int | None) -> Recorded | None:
        """The first unnamed call with that tool and those arguments: in that memo or tool, or with None, anywhere."""
        names = names_of(intent.tool)
        for item in self._by_args[intent.hash].values():
            in_place = inside is None or item.entry.get("inside", 0) in (inside, ANYWHERE)
            of = item.entry.get("of")
            is_its = not is_namesake(of, intent.tool) if inside is None else not of or intent.tool._of in (None, of)
            if in_place and is_its and not item.is_named and item.entry["tool"] in names:
                return item
        return None

    def calls_of(self, intent: Intent) -> Iterator[Recorded]:
        """The unnamed calls of that tool."""
        return (item for name in names_of(intent.tool) for item in self._by_tool[name].values() if not item.is_named)

    def unrepeated(self, intent: Intent) -> Iterator[Recorded]:
        """The calls that may have happened, any of which this one may be in another form. The likeliest come first."""
        alike = chain(
            self._by_args[intent.hash].values(), *(self._by_tool[name].values() for name in names_of(intent.tool))
        )
        # If it is not known where one was made, it may have been in a memo that has been replayed.
        others = (item for item in self._effects.values() if item.entry.get("inside") != ANYWHERE)
        return (item for item in chain(alike, others) if item.number in self._effects and not item.is_accounted_for)
