"""Which effect a step's call is: one that an earlier attempt made, or a new one."""

from .._effects import refusals, renames
from .._effects.intents import Intent
from .._effects.renames import is_namesake
from .._store.addresses import Address, address_in_step
from .._store.records import JournalEntry
from .journal import Journal
from .underway import Underway
from .unmatched import Recorded


class Matcher:
    """For one call. `name` has the spellings of its `id=` or `key=`, if any. Use it under the journal's lock."""

    def __init__(self, journal: Journal, call: Underway, intent: Intent, name: tuple[str, ...]) -> None:
        self._journal, self._unmatched, self._call = journal, journal.unmatched, call
        self._intent, self._name = intent, name
        self._just_raised = journal.last_raised.pop(intent.tool.name, None)
        if (last := journal.last_call.pop(intent.tool.name, None)) and last[1].is_given_up:
            self._just_raised = last[0]
            self._unmatched.keys_in_use.discard(last[0].entry["key"])
        if not name:
            journal.require_order(intent.tool.name, intent.hash, call.inside)
        # For a call with `key=`: where it is claimed, then where else it may be.
        self.business: tuple[Address, ...] = ()

    def is_plain(self) -> bool:
        """Whether there is nothing to wait for: it has its match, or no earlier call could be taken for it."""
        with self._journal.lock:
            return bool(self._equal()) or not (self.lookalike(()) or self._next_of_its_tool() or self.child())

    def child(self) -> Recorded | None:
        return self._unmatched.bound_call(children_only=True)

    def take_match(self) -> Recorded | None:
        return self._take(self._equal())

    def take_moved(self) -> Recorded | None:
        """An equal call that was in another memo, or whose function has moved."""
        return None if self._name else self._take(self._unmatched.equal_call(self._intent, None))

    def borrow_failure(self) -> Recorded | None:
        """If its tool's next call raised and was caught, this may be that call with other arguments: so it raises the
        same. If it was another call after all, that exception ends the attempt, and the next attempt runs it."""
        calls = [] if self._name else list(self._unmatched.calls_of(self._intent))
        was_given_back = any("borrowed" in each.entry and "failure" not in each.entry for each in calls)
        lender = next((each for each in calls if not each.is_accounted_for), None)
        if was_given_back or not lender or "failure" not in lender.entry or lender.was_refused:
            return None
        lender.is_accounted_for = True
        self._journal.order.pass_over([lender])
        return self.add({"failure": lender.entry["failure"], "attempt": -1, "borrowed": True})

    def lookalike(self, ruled_out: tuple[Recorded, ...]) -> Recorded | None:
        found = self._unmatched.unrepeated(self._intent)
        return next((item for item in found if item not in ruled_out), None)

    def replace_or_add(self) -> Recorded:
        """Takes the place of a call that failed or was only asked for, so that no request is left behind."""
        for item in () if self._name else self._unmatched.calls_of(self._intent):
            was_denied = item.was_refused and "borrowed" not in item.entry
            if not item.may_have_happened and ("failure" not in item.entry or was_denied):
                for name in "failure", "cancelled", "ended":
                    item.entry.pop(name, None)  # type: ignore[misc]
                return self._journal.take(self._call, item, self._entry())
        return self.add()

    def add(self, more: JournalEntry | None = None) -> Recorded:
        entry, last, known = self._entry() | (more or {}), self._just_raised, self._unmatched.known_keys
        if self._name:
            keys = self._keys_by_name()
            entry["key"] = keys[0] if self.business else next((key for key in keys if key in known), keys[0])
        elif last and self._repeats(last):
            entry["key"], entry["count"] = last.entry["key"], last.entry["count"]
        else:
            tool, counts = entry["tool"], self._journal.counts
            counts[tool] += 1
            while (key := self._key_of(tool, counts[tool])) in known:
                counts[tool] += 1
            entry["key"], entry["count"] = key, counts[tool]

        known.add(entry["key"])
        return self._journal.add(self._call, entry)

    def _repeats(self, last: Recorded) -> bool:
        """Trying the same again straight after it raised or was cancelled is the same effect, under the same key."""
        is_free = last.entry["key"] not in self._unmatched.keys_in_use
        is_same = (last.entry["args"], last.entry.get("of")) == (self._intent.hash, self._intent.tool._of)
        return is_free and not last.is_named and is_same

    def _equal(self) -> Recorded | None:
        if self._name:
            keys, tool = self._keys_by_name(), self._intent.tool
            item = self._unmatched.at(keys)
            if tool._of and (other := self._journal.functions.setdefault(keys[0], tool._of)) != tool._of:
                raise refusals.namesake(tool, other)
            if item and is_namesake(item.entry.get("of"), tool):
                raise refusals.namesake(tool, item.entry["of"])
            return item
        return self._unmatched.equal_call(self._intent, self._call.inside)

    def _next_of_its_tool(self) -> Recorded | None:
        return None if self._name else next(self._unmatched.calls_of(self._intent), None)

    def _take(self, item: Recorded | None) -> Recorded | None:
        return item and self._journal.take(self._call, item, self._entry())

    def _entry(self) -> JournalEntry:
        entry: JournalEntry = {"tool": self._intent.tool.name, "args": self._intent.hash, "shown": self._intent.shown}
        if of := self._intent.tool._of:
            entry["of"] = of
        if self._intent.tool.returns == "untrusted":
            entry["untrusted"] = True
        if self.business:
            entry["business"], entry["key"] = self._name[0], self.business[0].key
        elif self._name:
            entry["id"] = self._name[0]
        return entry

    def _keys_by_name(self) -> list[str]:
        if self.business:
            return [address.key for address in self.business]
        return [self._key_of(tool, id) for tool in renames.names_of(self._intent.tool) for id in self._name]

    def _key_of(self, tool: str, call: int | str) -> str:
        claim = self._journal.claim
        return address_in_step(claim.store.prefix, claim.step, tool, call).key
