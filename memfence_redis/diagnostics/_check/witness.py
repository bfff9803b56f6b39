"""For `memfence check`: sees what Redis cannot tell, such as a call that only a second delivery makes."""

import threading
from collections import Counter, defaultdict
from typing import NamedTuple

from ..._effects.calls import EffectCall
from ..._replay.claim import Claim
from ..._replay.staging import Staged
from ..._runs.hooks import Hook


class ToolCall(NamedTuple):
    """A call that really ran. It is `again` if a whole earlier delivery of its step had run that tool."""

    run_id: str
    tool: str
    arguments: bytes
    again: bool


class Witness(Hook):
    """Notes an App's tool calls, business keys and submits."""

    def __init__(self) -> None:
        self.keyed: set[str] = set()
        self.origins: dict[str, str] = {}
        """For each task that submits or is submitted to, the first task of the line that led to it."""
        self._calls: defaultdict[str, list[ToolCall]] = defaultdict(list)
        self._delivered: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
        self._ran: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)  # by claim
        self._lock = threading.Lock()

    def origin(self, task_id: str) -> str:
        return self.origins.get(task_id, task_id)

    def take(self, task_id: str) -> tuple[int, list[str]]:
        """How many calls the task made, and the duplicates among them. The task is then forgotten."""
        with self._lock:
            calls = self._calls.pop(task_id, [])
            self._delivered.pop(task_id, None)
        same = Counter((call.run_id, call.tool, call.arguments) for call in calls if not call.again)
        return len(calls), [
            *(f"{call.tool} ran again when its step was delivered again" for call in calls if call.again),
            *(f"{tool} ran {n} times with the same arguments" for (_, tool, _), n in same.items() if n > 1),
        ]

    def effect_called(self, claim: Claim, call: EffectCall) -> None:
        if call.key is not None:
            self.keyed.add(call.address.key)

    def tool_returned(self, claim: Claim, call: EffectCall) -> None:
        with self._lock:
            self._ran[claim.id].add(place := (claim.step_id, call.tool.name))
            again = place in self._delivered[claim.task_id]
            self._calls[claim.task_id].append(ToolCall(claim.record["run"], call.tool.name, call.intent.data, again))

    def handler_returned(self, claim: Claim, staged: Staged) -> None:
        with self._lock:
            self._delivered[claim.task_id] |= self._ran.pop(claim.id, set())
        for target in [send["outbox"]["task"] for send in staged.sends if "outbox" in send]:
            self.origins.setdefault(target, self.origins.setdefault(claim.task_id, claim.task_id))
