"""One call of a tool in a step: finds its place in the journal, replays or runs it, and blocks if it needs a person."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from .._effects import renames
from .._effects.calls import EffectCall
from .._effects.intents import Intent
from .._effects.refusals import Held, Unsettled
from .._effects.scripts import ADOPT_EFFECT, EFFECT, DisputeReply
from .._effects.tools import BoundCall
from .._redis.requests import Op
from .._runs import precedents
from .._store import reads, records
from .._store.addresses import Address
from .._store.script import without_unset
from .._store.waiters import has_conflicts
from .._util.outcomes import Outcome
from ..errors import ApprovalRequired, Denied, EffectMismatch, EffectUnknown, InvalidInput
from .claim import Blocked, Parked
from .disputes import dispute, stray
from .journal import Journal
from .matching import Matcher
from .scripts import Conditions
from .unmatched import Recorded


class StepCall:
    """It is made when the handler asks, so that equal calls keep the order of asking. `run` may come later."""

    def __init__(
        self,
        journal: Journal,
        tool: Callable[..., Any] | BoundCall[Any],
        arguments: Mapping[str, Any] | None,
        id: str | None,
        key: str | None,
        keep: float | None,
    ) -> None:
        if (key is None and keep is not None) or (key is not None and id is not None):
            raise InvalidInput(
                "id= is for an effect within the step; key= and keep= for one across tasks.", "Pick one."
            )
        claim, store = journal.claim, journal.claim.store
        self._journal, self._claim = journal, claim
        self.agent_id, self.waiter, self.incarnation = claim.rules.name, claim.waiter, claim.step.incarnation
        self.intent, self.underway = Intent(tool, arguments, store), journal.new_call("effect", acts=True)
        self.underway.may_wait = self.intent.tool.waits
        self._call = EffectCall(store, self.intent, claim.lease_ms / 1000, key, keep=keep, caller=self)
        self._call.most_runs, self._call.in_history, self._declarations = claim.rules.attempts, claim.keeps_history, 0
        self._call.always_asks, self._call.run_id = claim.new_effects == "ask", claim.record["run"]
        given = id if key is None else key
        name = () if given is None else renames.spellings(store, given, "id" if key is None else "key")
        self._alike = None if name or self.intent.tool.idempotent else (self.intent.tool.name, self.intent.hash)
        if self._alike and (memo := journal.stale_calls.get(self._alike)):  # a loop would make this call for ever
            raise InvalidInput(
                f"The memo {memo!r} gave its first value again, so {self.intent.tool.name} would repeat a call.",
                f"In a loop, name it step.numbered({memo!r}). If the repeat is meant, give the call an id=.",
            )
        with journal.lock:
            self._matcher = matcher = Matcher(journal, self.underway, self.intent, name)
            self._item = (matcher.take_match() or matcher.add()) if key is None and matcher.is_plain() else None

    def run(self, apart: Callable[[Op[Any]], Op[Any]] = lambda op: op) -> Op[Any]:
        """`apart` runs its tool where being unwound will not cut that short."""
        journal, call = self._journal, self._call
        with journal.order.running(self.underway):
            yield from journal.order.admit(self.underway)
            if call.key is not None:
                self._matcher.business = yield from call.locate()
            try:
                item = self._item or (yield from self._place())
                if not isinstance(item, Recorded):
                    return call.replayed(item["effect"], item["result"])
                journal.last_call[self.intent.tool.name] = item, self.underway
                try:
                    result = yield from journal.see_through(self.underway, item, self._replay_or_run(item, apart))
                except Exception as error:
                    if "failure" in item.entry:
                        journal.unmatched.keys_in_use.discard(item.entry["key"])
                        if call.ran or not isinstance(error, Denied):
                            journal.last_raised[self.intent.tool.name] = item
                    raise
                if self._alike:
                    with journal.lock:
                        journal.done_calls.add(self._alike)
                return result
            finally:
                journal.effect_existed = bool(journal.effect_existed) or call.existed
                journal.taint.add(
                    call.is_untrusted and f"the result of {call.tool.name}"
                )  # what it raises is outside content too

    def _place(self) -> Op[Recorded | DisputeReply]:
        """Its item; or the earlier effect, if a person has ruled that it is that one."""
        journal, matcher = self._journal, self._matcher
        if not matcher.is_plain():
            if self._call.verdict()[0] == "never":  # it will not run, whichever effect it is
                with journal.lock:
                    return matcher.add()
            yield from journal.order.await_match(self.underway, matcher.is_plain)
        ruled_out: tuple[Recorded, ...] = ()
        while True:
            with journal.lock:
                if item := matcher.take_match() or matcher.take_moved() or matcher.borrow_failure():
                    return item
                if not (earlier := matcher.child() or matcher.lookalike(ruled_out)):
                    return matcher.replace_or_add()
            try:
                if earlier.wait:
                    raise stray({"tool": self.intent.tool.name}, earlier)
                reply = yield from dispute(journal, self.intent, earlier)
            except Blocked as blocked:
                yield from journal.order.block(self.underway, blocked)
            with journal.lock:
                if reply["outcome"] == "new":
                    return matcher.replace_or_add()
                if reply["outcome"] == "same" and not earlier.is_accounted_for:
                    earlier.is_accounted_for = True
                    journal.stand_for(earlier)
                    journal.order.pass_over([earlier])
                    return reply
            ruled_out += (earlier,)

    def _replay_or_run(self, item: Recorded, apart: Callable[[Op[Any]], Op[Any]]) -> Op[Outcome]:
        journal, call, effect = self._journal, self._call, item.effect
        if call.key is None:
            call.address = Address(item.entry["key"], self._claim.task_id)
        journal.requests[call.address] = item
        for hook in journal.hooks:
            hook.effect_called(self._claim, call)
        if "failure" in item.entry:
            return journal.replayed_failure(item, self.intent.tool.harmless)
        if (kept := item.entry.get("kept")) and kept["args"] == self.intent.hash:
            journal.stand_for(item)
            call.is_untrusted |= kept["untrusted"]
            record: records.Effect = {"tool": call.tool.name, "address": str(call.address), "args": kept["args"]}
            record["key"] = call.key
            return Outcome(call.replayed(record, kept["result"].encode()))
        is_done = effect and item.result and effect["state"] == "done" and effect["args"] == self.intent.hash
        if effect and is_done and not has_conflicts(effect):
            journal.stand_for(item)
            return Outcome(call.replayed(effect, item.result))
        if "ended" not in item.entry and not any(journal.unmatched.within(item)):
            yield from journal.order.await_start(self.underway)
        if not item.is_finished:
            yield from journal.emitter.recall(item.number)
        if self._claim.likeness and call.key is None:
            yield from self._adopt_precedent(self._claim.likeness)
        while True:
            yield from self._await_key()
            try:
                return Outcome((yield from self._run(item, apart)))
            except Exception as error:
                if self._needs_a_person(error):
                    blocked = _blocked(error, call)
                elif call.raised or (isinstance(error, Denied) and not call.ran):
                    return Outcome(error=error)
                else:
                    raise
            journal.order.pass_over(journal.unmatched.within(item))
            # Only a replay can run a tool again from the top.
            is_spent = call.ran or (call.existed and (item.spoke or any(journal.unmatched.within(item))))
            is_free = partial(self._is_free, time.monotonic() + (blocked.rerun_in or math.inf))
            yield from journal.order.block(self.underway, blocked, None if is_spent else is_free)

    def _adopt_precedent(self, likeness: str) -> Op[None]:
        """In a fork, an effect that is equal to one of the first run's begins with that one's outcome."""
        claim, call, tool = self._claim, self._call, self.intent.tool
        made = records.parse(
            (yield from reads.field(claim.store, claim.task_id, "data", precedents.TOOLS)) or b"", "a fork"
        )
        tools = [(name, of) for name in renames.names_of(tool) for of in made.get(name, ())]
        pairs = [
            precedents.lists_of(likeness, *each, self.intent.hash)
            for each in tools
            if not renames.is_namesake(each[1], tool)
        ]
        if pairs:
            yield from self.check()  # its entry is stored first, as for a claim
            record: records.Effect = {"tool": tool.name, "address": str(call.address), "args": self.intent.hash}
            record |= {"origin": self.origin(), "in_history": call.in_history}
            lists = [pair[scope] for scope in (0, 1) for pair in pairs]
            reply = yield from ADOPT_EFFECT(
                claim.store, call.address, {"effect": without_unset(record), "lists": lists}
            )
            call.twin = reply.get("twin")

    def _await_key(self) -> Op[None]:
        """A sibling that waits under the same key is stuck, and so this call must be too."""
        holders, address = self._journal.key_holders, self._call.address

        def is_free() -> Op[bool]:
            yield from ()
            return holders.setdefault(address, self) is self

        if self.intent.tool.waits and not (yield from is_free()):
            yield from self._journal.order.await_end(self.underway, is_free)

    def _run(self, item: Recorded, apart: Callable[[Op[Any]], Op[Any]]) -> Op[Any]:
        journal, call = self._journal, self._call
        self._declarations = journal.taint.declarations
        try:
            result = yield from apart(call.run())
        finally:
            journal.key_holders.pop(call.address, None)
            if not call.ran and call.existed:
                journal.stand_for(item)
        # Another task's deletion, or `keep`, may take the result away before this step has landed.
        if call.key is not None and call.stored and (call.keep is not None or call.ran_in != self._claim.task_id):
            item.entry["kept"] = {
                "args": self.intent.hash,
                "result": call.stored.decode(),
                "untrusted": call.is_untrusted,
            }
            journal.note(item)
            if not call.ran:
                yield from journal.checkpoints.pin()
        return result

    def _is_free(self, due: float) -> Op[bool]:
        reply = yield from EFFECT(self._claim.store, self._call.address, {"waiter": self.waiter})
        return "waiting" not in reply or time.monotonic() > due

    def _needs_a_person(self, error: Exception) -> bool:
        if not isinstance(error, ApprovalRequired | EffectMismatch | EffectUnknown | Held):
            return False
        is_ours = error.effect_id.startswith(self._call.address.key)  # rather than from an effect inside the tool
        return is_ours and not (self.intent.tool.idempotent and isinstance(error, EffectUnknown))

    # What an effect asks of its caller:

    @property
    def untrusted(self) -> bool | str:
        return self._journal.taint.label

    def origin(self) -> records.Origin:
        return self._claim.origin()

    def check(self, request: Address | None = None, business: str | None = None) -> Op[None]:
        yield from self._journal.checkpoints.pin(request=request, business=business)

    def has_gone(self) -> Op[bool]:
        """Whether its step will make no further attempt."""
        claim = self._claim
        step = yield from reads.step(claim.store, claim.task_id, claim.step_id)
        run = yield from reads.run(claim.store, claim.task_id, claim.record["run"])
        return not step or not run or "stopped" in run or step["state"] == "dead"

    def conditions(self, request: Address | None) -> Op[Conditions]:
        return self._journal.checkpoints.conditions(request)

    def require_met(self, conditions: Conditions, outcome: str, moved: str | None) -> None:
        self._journal.checkpoints.require_met(conditions, outcome, moved)

    def is_set_aside_by(self, error: BaseException) -> bool:
        raised = error.split((Blocked, Parked))[1] if isinstance(error, BaseExceptionGroup) else error
        return raised is None or isinstance(raised, Blocked | Parked) or error is self.underway.cut_by

    def tool_ended(self, failed: bool) -> Op[None]:
        self._call.is_untrusted |= self._journal.taint.declarations > self._declarations  # whoever gets it must know
        yield from self._journal.finish_events(self.underway.number, failed=failed)
        yield from self._journal.emitter.flush()

    def tool_runs_on(self, thread: Future[Any]) -> None:
        self._journal.late_tools.append(thread)

    @property
    def has_acted(self) -> bool:
        return self.underway.has_acted

    def tool_returned(self, call: EffectCall) -> None:
        for hook in self._journal.hooks:
            hook.tool_returned(self._claim, call)


def _blocked(error: Exception, call: EffectCall) -> Blocked:
    reason = str(error)
    if isinstance(error, EffectMismatch):
        reason = (
            f"{error.args[0]} Make the step ask for the same (see memo) and run `memfence retry`, "
            f"or give it the first call's result: memfence resolve {error.effect_id} --applied"
        )
    if isinstance(error, Held):
        return Blocked(reason, [call.address], needs_a_person=False)
    if isinstance(error, Unsettled):
        return Blocked(reason, [call.address], error.ask_in, needs_a_person=False)
    return Blocked(reason, [call.address], call.denied_in, is_explained=not isinstance(error, EffectMismatch))
