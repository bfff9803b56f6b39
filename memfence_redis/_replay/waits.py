"""One wait of a step, for a signal, a time or a child."""

from collections.abc import Callable
from typing import Any

from .._redis.requests import Op
from .._runs import handlers, hooks, precedents
from .._store import canonical, messages, places, records, seals
from .._store.records import JournalEntry
from .._store.script import without_unset
from .._util import checks
from .._util.outcomes import Outcome, outcome_of
from ..errors import CallFailed, InvalidInput
from .disputes import stray
from .journal import Journal
from .open_waits import Wanted, report
from .scripts import Ask
from .unmatched import Recorded

# Makes what the handler gets of a wait that has ended, and of what it was given.
_Outcome = Callable[[records.Wait, bytes], Any]


def for_signal(
    journal: Journal, name: str, question: Any, timeout: float | None, model: Any, id: str | None
) -> Op[Any]:
    store, text = journal.claim.store, None
    name = store.key(name, "A signal's name")
    entry = _entry(journal, f"signal:{name}", id)
    if question is not None:
        text = canonical.encode({"name": name, "question": question}, store.limits, "question")[0]
        entry["about"], text = store.vault.keyed(seals.digest_of(text))[:32], journal.claim.events.lock_as_text(text)

    def outcome(wait: records.Wait, given: bytes) -> Any:
        if wait["state"] == "timed_out":
            raise TimeoutError(f"No signal {name!r} came in time.")
        wrapped, untrusted = messages.opened_signal(given)
        journal.taint.add(untrusted and f"the signal {name!r}")
        value = places.signals(store.vault, journal.claim.task_id, name).unwrap(wrapped, f"signal {name!r}")
        tip = "It stays with this step: change the model and retry, or catch InvalidInput and wait again."
        return value if model is None else canonical.read_as(value, model, f"The signal {name!r}", tip)

    lists = precedents.lists_of(like, name) if (like := journal.claim.likeness) else None
    return _Wait(
        journal, entry, {"name": name, "timeout": _milliseconds(timeout), "precedents": lists}, text, outcome
    ).run()


def for_time(journal: Journal, name: str, seconds: float) -> Op[Any]:
    entry = _entry(journal, f"sleep:{journal.claim.store.key(name, 'The name of a sleep')}", None)
    ask: Ask = {"timeout": checks.milliseconds(seconds, "seconds", zero=True)}
    return _Wait(journal, entry, ask, None, lambda wait, given: None).run()


def for_child(journal: Journal, role: Any, input: Any, id: str | None, timeout: float | None) -> Op[Any]:
    store = journal.claim.store
    role, types = handlers.resolve(store, role)
    if flaw := types.result_flaw:
        raise InvalidInput(flaw.args[0], flaw.tip)
    data, copy = canonical.encode(input, store.limits, "input", types.input)
    entry = _entry(journal, f"child:{role}", id)
    entry["args" if id is None else "about"] = store.vault.keyed(seals.digest_of(canonical.in_order(copy)))[:32]
    inherited = records.inheritance({"untrusted": journal.taint.label, "trace": hooks.trace_context(journal.hooks)})

    def outcome(wait: records.Wait, given: bytes) -> Any:
        journal.taint.add(wait.get("untrusted") or "error" in wait)  # an error can quote anything
        if wait["state"] == "timed_out":
            raise TimeoutError(f"The call of {role} did not end in time, and was discarded.")
        if wait["state"] == "failed":
            raise CallFailed(f"{role} failed: {wait['error']}")
        value = journal.claim.results.unwrap(given, f"result of {role}") if given else None
        tip = "Correct the handler's return annotation, or call it by its role's name to get JSON."
        return value if types.result is None else canonical.read_as(value, types.result, f"The result of {role}", tip)

    ask: Ask = {"role": role, "inherited": inherited, "timeout": _milliseconds(timeout)}
    return _Wait(journal, entry, ask, journal.claim.inputs.wrap(data), outcome).run()


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else checks.milliseconds(seconds, "timeout", zero=True)


def _entry(journal: Journal, wait: str, id: str | None) -> JournalEntry:
    return {"wait": wait} if id is None else {"wait": wait, "id": journal.claim.store.key(id, "id")}


class _Wait:
    """It is made when the handler asks, so that equal waits keep the order of asking. `run` may come later."""

    def __init__(self, journal: Journal, entry: JournalEntry, ask: Ask, text: bytes | None, outcome: _Outcome) -> None:
        self._journal, self._entry, self._outcome = journal, entry, outcome
        self._wanted, self._call = Wanted(without_unset(ask), text), journal.new_call("wait", acts="role" in ask)
        if any(each.opened and not each.may_wait for each in self._call.and_outer()):
            raise InvalidInput(
                "A tool cannot wait, since it would be cut off halfway.",
                "Wait in the handler, or declare it with waits=True if it can run again from the top.",
            )
        if "id" not in entry:
            journal.require_order(entry["wait"], entry.get("args"), self._call.inside)
        with journal.lock:
            self._item = self._take_match() or (self._add() if "role" not in ask or self._is_plainly_new() else None)
        journal.unawaited[self._call] = "role" in ask

    def _take_match(self) -> Recorded | None:
        """Once the step has started afresh, another question or input makes it another wait."""
        for item in self._journal.unmatched.waits_like(self._entry, self._call.inside):
            if "stale" not in item.entry or item.entry.get("about") == self._entry.get("about"):
                return self._journal.unmatched.remember_wait(self._journal.take(self._call, item), self._call)
            if "name" in self._wanted.ask:
                self._journal.waits.drop(item)
        return None

    def _is_plainly_new(self) -> bool:
        with self._journal.lock:
            return not self._journal.unmatched.bound_call(children_only=False)

    def _add(self) -> Recorded:
        return self._journal.unmatched.remember_wait(self._journal.add(self._call, self._entry), self._call)

    def run(self) -> Op[Any]:
        journal, call = self._journal, self._call
        del journal.unawaited[call]
        with journal.order.running(call):
            yield from journal.order.admit(call)
            item = self._item or (yield from self._place())
            yield from journal.see_through(call, item, self._see_it_end(item))
        assert item.wait
        value, error = outcome_of(self._outcome, item.wait, item.result or b"")
        if isinstance(error, TimeoutError | CallFailed):
            journal.failures.note(item, error)
        return Outcome(value, error).result()

    def _place(self) -> Op[Recorded]:
        """Starting another child on each replay would repeat its effects, so the step blocks instead."""
        journal = self._journal
        yield from journal.order.await_match(self._call, self._is_plainly_new)
        with journal.lock:
            if not (earlier := journal.unmatched.bound_call(children_only=False)):
                return self._add()
        yield from journal.order.block(self._call, stray(self._entry, earlier))
        raise AssertionError

    def _see_it_end(self, item: Recorded) -> Op[Outcome]:
        journal = self._journal
        if journal.waits.join(self._call, item, self._wanted):
            yield from journal.order.await_end(self._call)
        assert item.wait
        is_reported = "role" not in self._wanted.ask or item.wait["state"] == "timed_out"  # a child's end is a step's
        if is_reported and "ended" not in item.entry and item.wait["state"] != "done":
            report(journal.claim, "wait_ended", item, item.wait)
        return Outcome()
