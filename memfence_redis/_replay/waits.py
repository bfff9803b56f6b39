"""One wait of a step, for a signal, a time or a child: replays it, or opens it and parks the step until it ends."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any, cast

from .._redis.requests import Op, to_the_end
from .._runs import handlers, hooks, stopping, waking
from .._store import canonical, messages, records, seals
from .._store.records import JournalEntry
from .._util import checks, log
from ..errors import CallFailed, InvalidInput, MemFenceError, Suspended
from .claim import Blocked, Lost
from .journal import Journal
from .scripts import WAIT, WaitArgs, WaitFor
from .siblings import STILL_IN_PARALLEL, STILL_IN_SEQUENCE, Awaited
from .unmatched import Recorded

# Makes what the handler gets of a wait that has ended, and of what it was given.
_Outcome = Callable[[records.Wait, bytes], Any]


def for_signal(
    journal: Journal, name: str, question: Any, timeout: float | None, model: Any, id: str | None
) -> Op[Any]:
    store = journal.claim.store
    name = store.key(name, "A signal's name")
    details: WaitFor = {"name": name, "timeout": _milliseconds(timeout, "timeout")}
    if question is not None:
        details["question"] = canonical.encode({"name": name, "question": question}, store.limits, "question")[0]
        details["events_kept"] = journal.emitter.kept_ms

    def outcome(wait: records.Wait, given: bytes) -> Any:
        if wait["state"] == "timed_out":
            raise TimeoutError(f"No signal {name!r} came in time.")
        wrapped, untrusted = messages.opened_signal(given)
        journal.taint.add(untrusted)
        value = seals.unwrap(wrapped, f"signal {name!r}")
        tip = "It stays with this step: change the model and retry, or catch InvalidInput and wait again."
        return value if model is None else canonical.read_as(value, model, f"The signal {name!r}", tip)

    return _Wait(journal, _entry(journal, f"signal:{name}", id), details, outcome).run()


def for_time(journal: Journal, name: str, seconds: float) -> Op[Any]:
    entry = _entry(journal, f"sleep:{journal.claim.store.key(name, 'The name of a sleep')}", None)
    details: WaitFor = {"timeout": checks.milliseconds(seconds, "seconds", zero=True)}
    return _Wait(journal, entry, details, lambda wait, given: None).run()


def for_child(
    journal: Journal, role: Any, input: Any, id: str | None, timeout: float | None, in_sequence: bool
) -> Op[Any]:
    store = journal.claim.store
    role, types = handlers.resolve(store, role)
    if flaw := types.result_flaw:
        raise InvalidInput(flaw.args[0], flaw.tip)
    data = canonical.encode(input, store.limits, "input", types.input)[0]
    entry = _entry(journal, f"child:{role}", id)
    if id is None:
        entry["args"] = seals.digest_of(data)[:32]
    inherited = records.inheritance({"untrusted": journal.taint.untrusted, "trace": hooks.trace_context(journal.hooks)})
    details: WaitFor = {"input": seals.wrap(data), "inherited": inherited, "timeout": _milliseconds(timeout, "timeout")}

    def outcome(wait: records.Wait, given: bytes) -> Any:
        journal.taint.add("untrusted" in wait or "error" in wait)  # an error can quote anything
        if wait["state"] == "timed_out":
            raise TimeoutError(f"The call of {role} did not end in time, and was discarded.")
        if wait["state"] == "failed":
            journal.failed_children.append((wait["number"], failure := CallFailed(f"{role} failed: {wait['error']}")))
            raise failure
        value = seals.unwrap(given, f"result of {role}") if given else None
        tip = "Correct the handler's return annotation, or call it by its role's name to get JSON."
        return value if types.result is None else canonical.read_as(value, types.result, f"The result of {role}", tip)

    return _Wait(journal, entry, details, outcome, role, in_sequence).run()


def _milliseconds(seconds: float | None, what: str) -> int | None:
    return None if seconds is None else checks.milliseconds(seconds, what, zero=True)


def _entry(journal: Journal, wait: str, id: str | None) -> JournalEntry:
    return {"wait": wait} if id is None else {"wait": wait, "id": journal.claim.store.key(id, "id")}


class _Wait:
    """It is made when the handler asks, so that equal waits keep the order of asking. `run` may come later."""

    def __init__(
        self,
        journal: Journal,
        entry: JournalEntry,
        details: WaitFor,
        outcome: _Outcome,
        child_role: str | None = None,
        in_sequence: bool = False,
    ) -> None:
        journal.claim.raise_if_interrupted()
        self._journal, self._claim, self._siblings = journal, journal.claim, journal.siblings
        self._entry, self._details, self._outcome = entry, details, outcome
        self._child_role, self._in_sequence = child_role, in_sequence
        self._underway = journal.siblings.new(is_memo=False)
        if any(each.is_open and not each.may_wait for each in self._underway.and_outer()):
            raise InvalidInput(
                "A tool cannot wait, since it would be cut off halfway.",
                "Wait in the handler, or declare it with waits=True if it can run again from the top.",
            )
        with journal.lock:
            self._item = self._take_match() or (None if self._may_have_changed() else self._add())

    def _take_match(self) -> Recorded | None:
        return self._journal.unmatched.take_wait(self._entry, self._underway.inside)

    def _may_have_changed(self) -> bool:
        """Whether an earlier child of this role, with another input, may be this one."""
        return "args" in self._entry and self._journal.unmatched.has_child(self._entry["wait"], self._underway.inside)

    def _add(self) -> Recorded:
        return self._journal.unmatched.remember_wait(self._journal.add(self._underway, self._entry))

    def run(self) -> Op[Any]:
        journal = self._journal
        with self._underway, self._siblings.keeping_track():
            yield from self._siblings.require_room(self._underway)
            item = self._item or (yield from self._place())
            if self._child_role:
                journal.unanswered[item.number] = None
            if "cancelled" in item.entry:
                yield from self._await_cancellation(item)
            wait = item.wait
            if wait and wait["state"] in ("done", "failed", "timed_out"):
                yield from journal.replay(item, ())
            else:
                wait = yield from self._see_it_end(item)
            if "ended" not in item.entry:
                journal.note_end(item)
        if self._child_role and wait["state"] == "failed":
            journal.unanswered[item.number] = self._siblings.begun
        else:
            journal.unanswered.pop(item.number, None)
        return self._outcome(wait, item.result or b"")

    def _place(self) -> Op[Recorded]:
        """Starting another child on each replay would repeat its effects, so the step blocks instead."""
        journal, still_for = self._journal, STILL_IN_SEQUENCE if self._in_sequence else STILL_IN_PARALLEL

        def is_new() -> bool:
            with journal.lock:
                return not self._may_have_changed()

        yield from self._siblings.wait(self._underway, lambda: still_for, unless=is_new)
        if not is_new():
            reason = (
                f"The step calls {self._child_role} with another input than it did before. Compute the input in a "
                "memo, or give the call an id=. If it is a new call, run `memfence retry --fresh`."
            )
            yield from self._siblings.suspend(self._underway, Blocked(reason))
        with journal.lock:
            return self._add()

    def _await_cancellation(self, item: Recorded) -> Op[None]:
        """The handler gave up on it before, and went on. It is given the time to do so again."""
        yield from self._siblings.wait(self._underway, lambda: STILL_IN_PARALLEL, unless=lambda: False)
        del item.entry["cancelled"]
        self._journal.checkpoints.note(item.number, item.entry)

    def _see_it_end(self, item: Recorded) -> Op[records.Wait]:
        wait = item.wait
        # If it has ended since the journal was read, Redis will not let the step park.
        if not wait or wait["state"] != "open" or wait.get("till", float("inf")) <= self._claim.began:
            wait = None
        is_new = item.wait is None
        try:
            while True:
                wait = wait or (yield from self._ask_redis(item, self._details))
                if wait and is_new:
                    is_new = False
                    self._report("wait_began", wait)
                if self._siblings.handler_has_returned:
                    raise asyncio.CancelledError
                if wait and wait["state"] != "open":
                    item.wait = wait
                    if not self._child_role or wait["state"] == "timed_out":  # a child ends in a step of its own
                        self._report("wait_ended", wait)
                    self._siblings.awaited.pop(self._underway, None)
                    return wait
                yield from self._siblings.park(
                    self._underway, Awaited(wait and wait.get("till"), bool(self._child_role))
                )
                wait = None
        except asyncio.CancelledError as cancelled:
            if not self._claim.interruption:
                self._siblings.awaited.pop(self._underway, None)
                if not self._siblings.handler_has_returned:
                    self._journal.note_failure(item, cancelled, cancelled_after=0)
                if "name" in self._details and not self._siblings.handler_has_raised:  # else a retry wants it
                    with contextlib.suppress(MemFenceError, Suspended):  # the step's end gives the signal back too
                        yield from to_the_end(self._ask_redis(item, {"drop": True}))
            raise

    def _report(self, event: str, wait: records.Wait) -> None:
        if log.wanted(logging.DEBUG):
            claim, (kind, _, name) = self._claim, self._entry["wait"].partition(":")
            fields: dict[str, Any] = {"task_id": claim.task_id, "step_id": claim.step_id, "agent_id": claim.rules.name}
            if event == "wait_ended":
                fields["outcome"] = "done" if kind == "sleep" else wait["state"]
            log.emit(logging.DEBUG, event, **fields, kind=kind, name=name, child=wait.get("child"))

    def _ask_redis(self, item: Recorded, details: WaitFor) -> Op[records.Wait | None]:
        journal, claim, store = self._journal, self._claim, self._claim.store
        journal.go_on_from_failures()
        conditions = yield from journal.checkpoints.conditions()
        roles = [claim.rules.name, *filter(None, [self._child_role])]
        args = {**conditions, **details, "roles": roles, "number": item.number, "pin_head": bool(journal.memos)}
        reply = yield from WAIT(store, claim.task_id, cast(WaitArgs, args))
        if reply["outcome"] == "over_budget":
            yield from stopping.stop(store, claim.task_id, claim.record["run"], cancel=False)
            raise claim.interrupt(Lost())
        journal.checkpoints.require_met(conditions, reply["outcome"], reply.get("ns"))
        yield from waking.act_on_named_timers(store, reply)
        item.result = reply.get("value")
        return reply.get("wait")
