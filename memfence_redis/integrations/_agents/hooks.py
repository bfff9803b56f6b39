"""The user's functions that a framework calls besides tools. A replay does not call them again."""

import contextlib
import contextvars
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from memfence_redis import ConfigError

from .state import can_be_repeated
from .turn import Turn, apart
from .values import Given, Unfit

Hook = Callable[[], Awaitable[Any]]


class Declined(Exception):
    """Carries a function's verdict against the run as a failure, so that a retry may come to another."""


async def once(
    turn: Turn,
    name: str,
    hook: Hook,
    *,
    given: dict[str, Any] | None = None,
    owner: object = None,
    declines: Callable[[Any], bool] | None = None,
    to_store: Callable[[Any], Any] | None = None,
    memo: str | None = None,
) -> Any:
    """Calls it as a memo. `given` is what it may change or return, and `owner` the object whose method it is.

    `declines` tells a verdict against the run. `to_store` gives what a replay is to get in place of its result.
    `memo` is the memo's name, if it has been numbered already.
    """
    if turn.is_from_0_2:
        return await hook()
    call = _Call(turn, name, hook, given or {}, owner, declines, to_store)
    try:
        stored = await turn.memo(memo or turn.step.numbered(name), call.record)
    except Declined as declined:
        stored = json.loads(declined.args[0])
    with contextlib.suppress(Unfit):
        return call.outcome(stored)
    if stored.get("has_calls"):
        raise turn.ended_by(_cannot_repeat(name, "Move its calls of models and tools to another hook"))
    with apart():
        return await hook()  # only it can make such objects again


async def act(
    turn: Turn,
    name: str,
    call_id: str,
    arguments: Mapping[str, Any],
    function: Hook,
    *,
    given: dict[str, Any],
    declines: Callable[[Any], bool],
) -> Any:
    """Calls it as an effect. It is no tool, so it has only the options under its own name. It may raise Settled."""
    turn.options.set_apart(name)
    if turn.is_from_0_2 or turn.options.may_repeat(name):
        return await function()
    call, reply = _Call(turn, name, function, given, None, declines), turn.unused_reply
    call_id += turn.position.partition("/")[2]  # a reply that is asked for again may have the same ids
    try:
        stored = await turn.call(
            name,
            call_id,
            arguments,
            call.record,
            is_judged=True,
            is_a_tool=False,
            also_harmless=(Declined,),
            untrusted="allow",
        )
    except Declined as declined:
        stored, turn.unused_reply = json.loads(declined.args[0]), reply
    try:
        return call.outcome(stored)
    except Unfit:
        raise turn.ended_by(_cannot_repeat(name, idempotent_remedy(name))) from None


def idempotent_remedy(name: str) -> str:
    return f'If it can run twice, pass tool_options={{"{name}": {{"idempotent": True}}}}'


def _cannot_repeat(name: str, remedy: str) -> ConfigError:
    return ConfigError(
        f"{name} has run, and a replay needs an object of its making that cannot be stored.", f"{remedy}."
    )


class _Call:
    def __init__(
        self,
        turn: Turn,
        name: str,
        hook: Hook,
        given: dict[str, Any],
        owner: object,
        declines: Callable[[Any], bool] | None,
        to_store: Callable[[Any], Any] | None = None,
    ) -> None:
        self._to_store = to_store or (lambda value: value)
        self._turn, self._name, self._hook, self._declines = turn, name, hook, declines
        self._given, self._states, self._returned = Given(given), turn.states(owner), list[Any]()

    async def record(self) -> dict[str, Any]:
        before = {name: state.snapshot() for name, state in self._states.items()}
        with apart():
            variables = contextvars.copy_context()
            self._returned.append(value := await self._hook())
            has_set_one = any(
                now is not variables.run(_value_of, each) for each, now in contextvars.copy_context().items()
            )
        changes = {name: state.changes_since(before[name]) for name, state in self._states.items()}
        stored: dict[str, Any] = {"unfit": True}
        with contextlib.suppress(Unfit):
            if not has_set_one and all(map(can_be_repeated, changes.values())):
                stored = {"returned": self._given.dump(self._to_store(value)), "edits": self._given.edits(), **changes}
        if "extra_headers" in json.dumps(stored):  # they may hold a secret, and one that expires
            stored = {"unfit": True}
        stored["has_calls"] = self._turn.journal.memo_has_calls
        stored = {name: part for name, part in stored.items() if part or name == "returned"}
        if self._declines and self._declines(value):
            raise Declined(json.dumps(stored))
        return stored

    def outcome(self, stored: dict[str, Any]) -> Any:
        if self._returned:
            return self._returned[0]
        if "unfit" in stored:
            raise Unfit
        value = self._given.load(stored["returned"])
        self._given.repeat(stored.get("edits", []))
        for name, state in self._states.items():
            self._turn.repeat(state, stored.get(name, []), self._name, of_a_hook=True)
        return value


class Watch:
    """For a function that runs around other calls, or between them, and so cannot be a memo.

    If it only looked, a memo that follows it says so, and a replay leaves it out.
    """

    def __init__(self, turn: Turn, name: str, owner: object = None) -> None:
        self._turn, self._name, self._states = turn, turn.step.numbered(name), turn.states(owner).values()
        self._is_noted, self.only_looked = turn.journal.has(self._name), not turn.is_from_0_2
        # A reply that was refused is asked for again, and the function must see the new one.
        self.is_done = self._is_noted and not turn.has_refused_replies

    def start(self, **given: Any) -> None:
        self._given, self._activity = Given(given), self._turn.journal.activity
        self._before = [state.snapshot() for state in self._states]

    def stop(self) -> None:
        try:
            has_changed = any(state.changes_since(each) for state, each in zip(self._states, self._before, strict=True))
            self.only_looked &= not (
                has_changed or self._given.edits() or self._turn.journal.activity != self._activity
            )
        except Unfit:
            self.only_looked = False

    async def note(self) -> None:
        async def nothing() -> None: ...

        if self._is_noted or self.only_looked:
            await self._turn.memo(self._name, nothing)


def _value_of(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return variable
