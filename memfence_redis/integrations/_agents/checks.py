"""What may stop a call, or change its arguments, just before its tool runs: hooks and validators.

A framework calls these after an approval, which may take days. Here it is the effect that asks, so they are put off
until it has begun. Each is a memo inside it.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

from memfence_redis import RetryLater

from .hooks import Declined
from .turn import Refused, Settled, Turn

Arguments: TypeAlias = dict[str, Any]
Check: TypeAlias = Callable[[str, Arguments], Awaitable[Arguments]]  # it takes the name of its memo

_PUT_OFF = " once approved"
_WRAPS = "wrap_tool_execute"  # which is no memo


class Checks:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.to_ask: set[str] = set()  # the calls for which the framework wants an approval
        self._due: dict[str, dict[str, Check]] = {}

    def asks(self, call_id: str) -> bool:
        return self.turn.name_of(call_id) in self.to_ask

    async def make(self, check: Check, name: str, tool: str, call_id: str, arguments: Arguments) -> Arguments:
        """Now, unless the call will wait for a person. A replay does as the first attempt did."""
        turn, name = self.turn, self.turn.step.numbered(name)
        if turn.is_from_0_2 or turn.journal.has(name):
            return await check(name, arguments)
        if turn.journal.has(name + _PUT_OFF) or self.asks(call_id) or turn.verdict(tool, arguments) == "ask":
            self._due.setdefault(turn.name_of(call_id), {})[name + _PUT_OFF] = check
            return arguments
        return await check(name, arguments)

    def holds_back(self, tool: str, call_id: str, arguments: Arguments) -> bool:
        """For a wrap_tool_execute hook, which may act in the tool's place. It is left out until a person approves."""
        turn, call = self.turn, self.turn.name_of(call_id)
        if not (self.asks(call_id) or turn.verdict(tool, arguments) == "ask") or turn.journal.was_approved(call):
            return False
        self._due.setdefault(call, {})[_WRAPS] = self._start_again
        return True

    async def _start_again(self, memo: str, arguments: Arguments) -> Arguments:
        """The approval came while the step was still running. The tool must not run without its hook."""
        raise self.turn.ended_by(RetryLater(0))

    def due(self, tool: str, call_id: str, arguments: Arguments) -> "Due":
        return Due(self.turn, tool, self._due.pop(self.turn.name_of(call_id), {}), arguments)


class Due:
    """The checks that were put off for one call. They change `arguments` in place, since later hooks get that dict."""

    def __init__(self, turn: Turn, tool: str, checks: dict[str, Check], arguments: Arguments) -> None:
        self._turn, self._tool, self.checks, self.arguments = turn, tool, checks, arguments
        self._have_run = self.has_objected = False
        self._objection: Exception | None = None

    async def run(self) -> None:
        """Inside the effect. The tool has not begun, so whatever they raise leaves no doubt."""
        try:
            await self._make(self.checks)
            self._require_allowed()
        except Exception as error:
            self._objection = error
        if self._objection:
            raise Declined("a check stopped it before it began")

    async def repeat(self) -> None:
        """After the effect, which a replay skips. A fork has its result without them."""
        if not self._have_run:
            await self._make({name: each for name, each in self.checks.items() if self._turn.journal.has(name)})

    @contextlib.asynccontextmanager
    async def objecting(self) -> AsyncIterator[None]:
        """Around the effect. If a check has stopped it, this raises what the check did."""
        try:
            yield
        except Settled:
            await self.repeat()
            raise
        except Declined:
            self.has_objected = True
            if self._objection:
                raise self._objection  # noqa: B904 - it keeps its own cause
            await self._make(self.checks)
            self._require_allowed()
            raise

    async def _make(self, checks: dict[str, Check]) -> None:
        self._have_run = True
        for name, check in checks.items():
            checked = dict(await check(name, self.arguments))
            self.arguments.clear()
            self.arguments.update(checked)

    def _require_allowed(self) -> None:
        """Its policy has yet to see what the hooks have made of the arguments."""
        if self.checks and self._turn.verdict(self._tool, self.arguments) == "never":
            raise Refused("The call was denied, and did not run.")
