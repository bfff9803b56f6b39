"""The conversation: the items of the namespace that the role writes."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from memfence_redis import InvalidInput, PastCall, PastStep, Step

from . import cut_short, summaries
from .journal import Journal
from .messages import Item, Messages, kinds_in

_WAS_TOLD, _LEARNT = "agent was told of", "agent learnt of"  # memos
_FOR_RUNNING_TOOLS = 5  # seconds


@dataclass
class _Staged:
    """What an attempt has appended so far. step.items() does not show it, and the step's next agent should see it."""

    items: list[Item] = field(default_factory=list)
    told: int | None = None  # how many of them are from earlier turns that were cut short
    present: list[Item] | None = None  # the conversation, if a later turn has told it of this step's
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_staged: WeakKeyDictionary[Step[Any], _Staged] = WeakKeyDictionary()


class History:
    def __init__(self, step: Step[Any], messages: Messages, *, wanted: bool) -> None:
        self._step, self._messages, self.is_kept = step, messages, wanted and bool(step.mem_ns)
        self._staged = _staged.setdefault(step, _Staged())
        self.awaits_results = False  # it ends in calls that the application is to answer, so nothing else may follow

    async def read(self, last: int | None, prompt: Any) -> list[Item]:
        """Providers refuse a result without its call, and some a conversation that the model begins. So a part of the
        conversation starts at a user's message. Of a turn that is too long, it has only that and the answer."""
        if not self.is_kept:
            return []
        items = await self._latest(None if last is None else max(last, 1))
        self.awaits_results = bool(items) and "call" in kinds_in(self._messages, items[-1])
        async with self._staged.lock:
            if self._staged.told is None and not self.awaits_results:
                await self._add_turns_cut_short(prompt, items)
        if last == 0:
            return []
        if self._staged.told:  # such a turn has no answer that could stand for its calls
            items = await self._latest(last := last and max(last, len(self._staged.items)))
        if last is None or len(items) < last:
            return items
        reach = last
        while not (starts := [at for at, item in enumerate(items) if self._is_a_start(item)]):
            if len(items) < reach:
                return []
            items = await self._latest(reach := reach * 4)
        if reach == last:
            return items[starts[0] :]
        first, *rest = items[starts[-1] :]
        results = (at + 1 for at, item in enumerate(rest) if "result" in kinds_in(self._messages, item))
        answer = rest[max(results, default=0) :]
        return [first, *answer] if 0 < len(answer) < last else []  # a request alone would seem to be still open

    def _is_a_start(self, item: Item) -> bool:
        return kinds_in(self._messages, item) & {"prompt", "result"} == {"prompt"}

    async def _latest(self, count: int | None) -> list[Item]:
        items = [*await self._step.items(self._step.mem_ns, last=count), *self._staged.items]
        if not all(isinstance(item, dict) and self._messages.is_own(item) for item in items):
            raise self.foreign()
        if count is not None and any(map(summaries.is_summary, items)):
            return (await self._latest(None))[-count:]
        return summaries.applied(items) if count is None else items[-count:]

    async def _add_turns_cut_short(self, prompt: Any, latest: list[Item]) -> None:
        step, journal, told = self._step, Journal(self._step), await self._doubts_settled(latest)
        for past in await self._interrupted():
            said = cut_short.prompt_in(past.input, step.input, prompt)
            turns = list(cut_short.turns_of(past.calls, self._messages.prompt(said) if said else [], self._messages))
            if any(call.name == _WAS_TOLD for call in past.calls):
                conversation = await step.items(step.mem_ns)
                turns = [cut_short.untold(turn, conversation, self._messages) for turn in turns]
            told += [item for turn in turns for item in turn]
        if journal.was_told:  # and so were the turns before it

            async def yes() -> bool:
                return True

            await step.memo(_WAS_TOLD, yes)
            self._staged.present = await journal.present_items()
        elif told:
            step.append(told)
        self._staged.items += told
        self._staged.told = len(told)

    async def _doubts_settled(self, latest: list[Item]) -> list[Item]:
        """A call that was told of as in doubt may have ended since, or a person may have resolved it."""
        if not (doubts := cut_short.doubts_in(latest, self._messages)):
            return []
        outcomes, told = await self._step.memo(_LEARNT, partial(Journal(self._step).outcomes_of, doubts)), list[Item]()
        for key in filter(outcomes.__contains__, doubts):
            if outcomes[key]["is_untrusted"]:
                self._step.distrust(f"the result of {outcomes[key]['tool']}")
            told += cut_short.settled(key, outcomes[key], doubts[key], [*latest, *told], self._messages)
        return told

    async def _interrupted(self) -> list[PastStep]:
        """A cancelled turn's tool is left to finish. Without a short wait, only a later turn learns its result."""
        give_up = time.monotonic() + _FOR_RUNNING_TOOLS
        while True:
            steps = await self._step.interrupted()
            calls = (call for past in steps for call in past.calls)
            if time.monotonic() > give_up or not any(map(_is_still_running, calls)):
                return steps
            await asyncio.sleep(0.1)

    def append(self, items: list[Item]) -> None:
        if self.is_kept:
            present = self._staged.present
            self._step.append(items if present is None else cut_short.untold(items, present, self._messages))
            self._staged.items += items

    def foreign(self) -> InvalidInput:
        return InvalidInput(
            f"The items of {self._step.mem_ns!r} are not this framework's messages.",
            "Give the role a namespace of its own for the conversation, or pass history=False.",
        )

    def refuse_another(self, keywords: dict[str, Any], *names: str) -> None:
        for name in names if self.is_kept else ():
            if keywords.get(name) is not None:
                raise InvalidInput(
                    f"The conversation is in {self._step.mem_ns!r}, and {name}= would be a second one.",
                    "Leave it out, or pass history=False.",
                )


def _is_still_running(call: PastCall) -> bool:
    return call.state == "unknown" and not (call.ended or call.error)
