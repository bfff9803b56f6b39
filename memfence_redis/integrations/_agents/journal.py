"""All that a turn needs of the engine beyond a Step's public methods."""

from collections.abc import Iterable
from typing import Any

from memfence_redis import Denied, InvalidInput, Step, Tool
from memfence_redis._effects.listing import effect_in
from memfence_redis._effects.scripts import EFFECT
from memfence_redis._replay.memos import _box
from memfence_redis._replay.underway import innermost
from memfence_redis._replay.unmatched import Recorded
from memfence_redis._store import canonical
from memfence_redis._store.addresses import Address, address_in_step

from .names import NO_TOOL


class Journal:
    def __init__(self, step: Step[Any]) -> None:
        self._step, self._journal = step, step._running.journal

    def has(self, memo: str) -> bool:
        return memo in self._journal.memos

    def peek(self, memo: str) -> Any:
        """Its value, out of its turn."""
        return _box(self._journal, memo).unwrap(self._journal.memos[memo], f"memo {memo!r}")

    def pass_over(self, first: str, last: str, prefix: str) -> None:
        """Tells the replay not to wait for those two memos, nor for the calls between them whose names begin so."""
        order, unmatched = self._journal.order, self._journal.unmatched
        ends = [item.number for name in (first, last) for item in unmatched.memos_named(name)]
        for _, number, item in order._soonest.copy() if ends else ():
            if min(ends) <= number <= max(ends) and item.entry.get("memo", item.entry.get("id", "")).startswith(prefix):
                order.pass_over([item, *unmatched.within(item)])

    def has_one_ending(self, suffix: str) -> bool:
        return any(memo.endswith(suffix) for memo in self._journal.memos)

    def keyed(self, digest: str) -> str:
        """A name is not encrypted, so one that is made from a user's value must not let anyone try guesses."""
        return self._step._claim.store.vault.keyed(digest)

    def verdict(self, tool: Tool[..., Any]) -> str:
        """What its options say of a call now. Its policy must need no arguments."""
        try:
            return tool._verdict(dict, self._step._claim.rules.name, self._journal.taint.label)[0]
        except Denied:
            return "never"

    def can_hold(self, value: Any) -> bool:
        """Not NaN, a lone surrogate or very deep nesting. It leaves room for what a value is wrapped in."""
        try:
            canonical.encode([[value]], self._step._claim.store.limits)
        except InvalidInput:
            return False
        return True

    @property
    def attempt(self) -> list[Any]:
        """The same on a replay, and another on a retry."""
        return [self._step._claim.record["replay"].get("round"), self._step.attempt]

    @property
    def activity(self) -> int:
        """Rises with each of the step's calls, and each event of the handler's own."""
        emitter = self._journal.emitter
        return len(self._journal.failures.asked) + emitter.emitted + len(emitter._confirmed.get(0, ()))

    @property
    def memo_has_calls(self) -> bool:
        """Whether the memo that this runs in has made calls that would be new ones outside it."""
        call = innermost.get()
        return bool(call and (call.has_acted or any(inside == call.number for _, inside in self._journal._numbered)))

    async def retract(self, memo: str) -> None:
        for item, _ in self._journal.failures.asked.copy():
            if item.entry.get("memo") == memo:
                await self._step._engine.aio.run(self._journal.emitter.take_back(item.number))

    async def retract_here(self) -> None:
        """What the memo that this runs in has emitted."""
        if (call := innermost.get()) and call.kind == "memo":
            await self._step._engine.aio.run(self._journal.emitter.take_back(call.number))

    @property
    def was_told(self) -> bool:
        """Whether the step was a dead letter, and a later step has put its turns in the conversation."""
        return self._step._running.was_told

    def _effects_of(self, prefix: str) -> list[Recorded]:
        """The effects of earlier attempts whose ids begin so, and which this one has not come to."""
        with self._journal.lock:
            effects = [item for of_a_tool in self._journal.unmatched._by_tool.values() for item in of_a_tool.values()]
        return [item for item in effects if item.entry.get("id", "").startswith(prefix)]

    def tools_begun(self, prefix: str) -> set[str]:
        begun = (item.entry for item in self._effects_of(prefix) if item.may_have_happened)
        return {entry["tool"] for entry in begun if not entry["id"].rpartition(" #")[0].endswith(NO_TOOL)}

    def was_approved(self, call: str) -> bool:
        """Whether the call's next effect had got past its approval when the attempt began."""
        effect = next((item.effect for item in self._effects_of(f"{call} #")), None)
        return effect is not None and effect["state"] not in ("pending", "denied")

    def pass_over_request(self, call: str) -> None:
        """Tells the replay not to wait for an effect of that call which was approved, and will not be needed."""
        self._journal.order.pass_over([item for item in self._effects_of(f"{call} #") if not item.may_have_happened])

    def effect_id(self, tool: str, id: str) -> str:
        return str(address_in_step(self._step._claim.store.prefix, self._step._claim.step, tool, id))

    async def outcomes_of(self, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """For those of the task's effects that have ended."""
        store, found = self._step._claim.store, {}
        for key in keys:
            address = Address(key, self._step.task_id)
            reply = await self._step._engine.aio.run(EFFECT(store, address, {}))
            if (effect := effect_in(store, reply, address)) and effect.state in ("done", "failed"):
                found[key] = {"tool": effect.tool, "ran": effect.state == "done", "result": effect.result}
                found[key]["is_untrusted"] = "untrusted" in reply["effect"]
        return found

    async def present_items(self) -> list[Any]:
        """step.items() gives the conversation as it was when the step first read it."""
        if not (head := self._step._claim.head) or not head.mem_rev:
            return []
        return list((await self._step._engine.aio.run(self._step._running.reads.unfold(head))).payload)
