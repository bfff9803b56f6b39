"""One call of a tool in a step: finds its place in the journal, replays or runs it, and blocks if it needs a person."""

from collections.abc import Callable, Mapping
from typing import Any

from .._effects import renames
from .._effects.calls import EffectCall
from .._effects.intents import Intent
from .._effects.refusals import Unsettled
from .._effects.scripts import DisputeReply
from .._effects.tools import BoundCall
from .._redis.requests import Op
from .._store import reads, records
from .._store.addresses import Address
from .._store.waiters import has_conflicts
from ..errors import ApprovalRequired, Denied, EffectMismatch, EffectUnknown, InvalidInput
from .claim import Blocked, Parked
from .disputes import dispute
from .journal import Journal
from .matching import Matcher
from .scripts import Conditions
from .siblings import STILL_IN_PARALLEL, STILL_IN_SEQUENCE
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
        in_sequence: bool,
    ) -> None:
        if (key is None and keep is not None) or (key is not None and id is not None):
            raise InvalidInput(
                "id= is for an effect within the step; key= and keep= for one across tasks.", "Pick one."
            )
        claim, store = journal.claim, journal.claim.store
        claim.raise_if_interrupted()
        self._journal, self._claim, self._in_sequence = journal, claim, in_sequence
        self.agent_id, self.waiter, self.incarnation = claim.rules.name, claim.waiter, claim.step.incarnation
        self.intent, self.underway = Intent(tool, arguments, store.limits), journal.siblings.new(is_memo=False)
        self.underway.may_wait = self.intent.tool.waits
        self._call = EffectCall(store, self.intent, claim.lease_ms / 1000, key, keep=keep, caller=self)
        self._call.most_runs = claim.rules.attempts
        given = id if key is None else key
        name = () if given is None else renames.spellings(store, given, "id" if key is None else "key")
        with journal.lock:
            self._matcher = matcher = Matcher(journal, self.underway, self.intent, name)
            self._item = (matcher.take_match() or matcher.add()) if key is None and matcher.is_plain() else None

    def run(self) -> Op[Any]:
        journal, call = self._journal, self._call
        with self.underway:
            try:
                yield from journal.siblings.require_room(self.underway)
                if call.key is not None:
                    self._matcher.business = yield from call.locate()
                found = self._item or (yield from self._place())
                if isinstance(found, Recorded):
                    return (yield from self._replay_or_run(found))
                return call.replayed(found["effect"], found["result"])
            except (ApprovalRequired, EffectMismatch, EffectUnknown) as error:
                if not self._needs_a_person(error):
                    raise
                blocked = _blocked(error, call)
            except Blocked as disputed:
                self._claim.raise_if_interrupted()
                blocked = disputed
            finally:
                journal.effect_existed = bool(journal.effect_existed) or call.existed
                journal.taint.add(call.is_untrusted)  # what it raises is outside content too
            yield from journal.siblings.suspend(self.underway, blocked)

    def _place(self) -> Op[Recorded | DisputeReply]:
        """Its item; or the earlier effect, if a person has ruled that it is that one."""
        journal, matcher = self._journal, self._matcher

        def is_plain() -> bool:
            with journal.lock:
                return matcher.is_plain()

        def still_for() -> float:
            return STILL_IN_SEQUENCE if self._in_sequence or journal.has_waited_in_vain else STILL_IN_PARALLEL

        if not is_plain():
            if self._call.verdict()[0] == "never":  # it will not run, whichever effect it is
                with journal.lock:
                    return matcher.add()
            yield from journal.siblings.wait(self.underway, still_for, unless=is_plain)
        ruled_out: tuple[Recorded, ...] = ()
        while True:
            with journal.lock:
                journal.has_waited_in_vain |= not matcher.is_plain()
                if item := matcher.take_match() or matcher.take_moved() or matcher.borrow_failure():
                    return item
                if not (earlier := matcher.lookalike(ruled_out)):
                    return matcher.replace_or_add()
            reply = yield from dispute(journal, self.intent, earlier)
            with journal.lock:
                if reply["outcome"] == "new":
                    return matcher.replace_or_add()
                if reply["outcome"] == "same" and not earlier.is_accounted_for:
                    earlier.is_accounted_for = True
                    journal.stand_for(earlier)
                    return reply
            ruled_out += (earlier,)

    def _replay_or_run(self, item: Recorded) -> Op[Any]:
        journal, call, effect = self._journal, self._call, item.effect
        if call.key is None:
            call.address = Address(item.entry["key"], self._claim.task_id)
        for hook in journal.hooks:
            hook.effect_called(self._claim, call)
        is_replay = "failure" in item.entry
        is_done = effect and item.result and effect["state"] == "done" and effect["args"] == self.intent.hash
        try:
            if is_replay or (effect and is_done and not has_conflicts(effect)):
                yield from journal.replay(item, self.intent.tool.harmless)
                assert effect
                return call.replayed(effect, item.result)
            return (yield from self._run(item))
        except Exception as error:
            is_refusal = isinstance(error, Denied) and not call.ran
            if not is_replay and (is_refusal or call.raised) and not self._needs_a_person(error):
                journal.note_end(item)
                journal.note_failure(item, error)
                journal.unmatched.keys_in_use.discard(item.entry["key"])
            if "failure" in item.entry and not is_refusal:
                journal.last_raised[self.intent.tool.name] = item
            raise

    def _run(self, item: Recorded) -> Op[Any]:
        journal, call = self._journal, self._call
        journal.go_on_from_failures()
        try:
            result = yield from call.run()
        finally:
            if not call.ran:
                journal.stand_for(item)
        if call.ran or "ended" not in item.entry:
            journal.note_end(item)
        else:  # it was done before, in another slot
            yield from journal.replay(item, ())
        return result

    def _needs_a_person(self, error: Exception) -> bool:
        if not isinstance(error, ApprovalRequired | EffectMismatch | EffectUnknown):
            return False
        is_ours = error.effect_id.startswith(self._call.address.key)  # rather than from an effect inside the tool
        return is_ours and not (self.intent.tool.idempotent and isinstance(error, EffectUnknown))

    # What an effect asks of its caller:

    @property
    def untrusted(self) -> bool:
        return self._journal.taint.untrusted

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
        return raised is None or isinstance(raised, Blocked | Parked)

    def tool_ended(self, failed: bool) -> Op[None]:
        self._journal.finish_events(self.underway.number, failed=failed)
        return self._journal.emitter.flush()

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
    if isinstance(error, Unsettled):
        return Blocked(reason, [call.address], error.ask_in, needs_a_person=False)
    return Blocked(reason, [call.address], call.denied_in)
