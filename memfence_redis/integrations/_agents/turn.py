"""One call of run_agent: its model calls as memos, and its tool calls as effects.

A framework turns exceptions into text for the model, and cancels tools when it gives up. So a turn remembers what
must end the attempt, whatever the framework makes of it, and sees each tool that has started to its end.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import anyio

from memfence_redis import Denied, InvalidInput, MemFenceError, Step, Suspended
from memfence_redis._replay.tasks import in_framework

from .history import History
from .options import Options, ToolOptions
from .state import State

T = TypeVar("T")

_OUTCOME = "$outcome"  # tells what a tool gave from what a person or a reconciler has put in its place
_NO_RESULT = "The call was carried out, but its result is not known."
_LONGEST_CALL_ID = 64  # some providers pack signatures into theirs
# No such method, and bad arguments. The client makes up other codes for an answer that it cannot read.
_MCP_REFUSALS = (-32601, -32602)
# How long a cancelled handler is held up. After that, the framework and its tools wind down by themselves.
_FOR_THE_FRAMEWORK, _FOR_TOOLS = 0.2, 3

_begun: WeakKeyDictionary[Step[Any], set[str]] = WeakKeyDictionary()


@dataclass
class _Loop:
    """The model calls of one agent loop. An agent that is used as a tool has a loop of its own."""

    is_outermost: bool = False
    replies: int = 0
    unused: str | None = None  # the name of its last reply, until a tool is called
    unanswered: list[str] = field(default_factory=list)  # the names of calls that failed


_loop: ContextVar[_Loop] = ContextVar("loop")


class Refused(Exception):
    """A policy or a person has denied the call. The message is for the model."""


class Settled(Exception):
    """The call was in doubt, and was found to have happened."""

    def __init__(self, result: Any) -> None:
        self.result = _NO_RESULT if result is None else result


class Unstorable(Exception):
    """For a tool's runner to raise if the tool has returned, and its result has no JSON form."""


class Turn:
    name: str
    is_judged = False  # its text may yet be refused by a guardrail or a validator
    borrows_connections = False  # its tools use some that the handler may close as it is unwound

    def __init__(
        self, step: Step[Any], tool_options: ToolOptions | None, state: object, *, stream: bool, history: bool
    ) -> None:
        if not isinstance(step, Step):
            raise InvalidInput("run_agent() needs the step of an async handler.", "Make the handler `async def`.")
        self._is_outermost = _loop.get(None) is None
        self.step, self.options, self._stream = step, Options(tool_options), stream
        self.history = History(step, wanted=history and self._is_outermost)
        self._state = State(state)
        self._place = step.numbered("agent")
        if self.history.is_kept and "." in self._place:
            raise InvalidInput(
                "run_agent() is inside a memo or a tool, so a replay would skip its append to the conversation.",
                "Call it from the handler, since it needs no memo, or pass history=False.",
            )
        self._effects: set[asyncio.Task[Any]] = set()
        self._tools: set[asyncio.Future[None]] = set()
        self._endings: list[BaseException] = []

    @property
    def emits(self) -> bool:
        """What an agent says to another is not for the run's readers."""
        return self._stream and _loop.get().is_outermost

    def emit(self, text: str) -> None:
        if text and not self.is_judged:
            self.step.emit(text)

    def emit_judged(self, text: str) -> None:
        if text and self._stream and self._is_outermost and self.is_judged:
            self.step.emit(text)

    async def run(self, asked: object, framework: Callable[[], Coroutine[Any, Any, T]], refusal: type[Exception]) -> T:
        """`asked` tells this turn from the step's others. `refusal` is what the framework raises for a bad reply."""
        await self._find_name(asked)

        async def in_a_loop() -> T:
            _loop.set(loop := _Loop(self._is_outermost))
            in_framework.set(True)
            try:
                return await framework()
            except refusal:
                if loop.unused and not (loop.unanswered or self._endings):
                    await self.step.memo(f"{loop.unused} refused", self._attempt)
                raise

        running = _tracked(asyncio.create_task(in_a_loop()))
        try:
            await asyncio.wait([running])
            await _until_done(self._effects)
        except asyncio.CancelledError:
            for task in running, *self._effects:  # the step decides whether a tool that has started may finish
                task.cancel()
            patience = _FOR_TOOLS if self.borrows_connections else _FOR_THE_FRAMEWORK
            await asyncio.wait({running, *self._effects, *self._tools}, timeout=patience)
            raise
        self._raise_if_ended()
        return running.result()

    async def _find_name(self, asked: object) -> None:
        """Parallel turns may start in another order on a replay, so a turn is known by what it was asked. If that has
        changed, as a prompt with the time in it does, it is known by its place."""

        async def place() -> str:
            return self._place

        self.name = await self.step.memo(self.step.numbered(f"agent asked {_digest(repr(asked))}"), place)
        if self.name in (begun := _begun.setdefault(self.step, set())):
            raise InvalidInput(
                "The step's calls of run_agent() came in another order than before, and cannot be told apart.",
                "Put whatever is awaited before them in a memo, and run `memfence retry --fresh`.",
            )
        begun.add(self.name)

    async def memo(self, name: str, compute: Callable[[], Awaitable[Any]]) -> Any:
        """Kept as text, since a reply may hold what a stored value may not, such as NaN."""

        async def as_text() -> str:
            return json.dumps(await compute())

        self._raise_if_ended()
        try:
            return json.loads(await self.step.memo(name, as_text))
        except (MemFenceError, Suspended) as error:
            self._end_with(error)
            raise

    async def once(self, name: str, hook: Callable[[], Awaitable[Any]]) -> Any:
        """Calls a function of the user's that a replay skips. Then it returns None."""
        returned = []

        async def compute() -> Any:
            before = self._state.snapshot()
            returned.append(await hook())
            return self._state.changes_since(before)

        changes = await self.memo(self.step.numbered(f"{self.name} {name}"), compute)
        if not returned:
            self._repeat(changes, name)
        return next(iter(returned), None)

    def _repeat(self, changes: list[Any], whose: str) -> None:
        try:
            self._state.repeat(changes, whose)
        except MemFenceError as error:
            self._end_with(error)
            raise

    async def _attempt(self) -> list[Any]:
        """The same on a replay, and another on a retry."""
        return [self.step._claim.record["replay"].get("round"), self.step.attempt]

    async def _in_place_of(self, name: str) -> str:
        """A retry does not replay a reply that the framework has refused."""
        memos, names = self.step._running.journal.memos, [name]
        while f"{names[-1]} refused" in memos:
            names.append(f"{name}/{len(names) + 1}")
        if names[1:] and await self.step.memo(f"{names[-2]} refused", self._attempt) == await self._attempt():
            return names[-2]
        return names[-1]

    async def reply(self, ask_the_model: Callable[[], Awaitable[Any]]) -> Any:
        """A second try takes the first one's name. If a replay needs only one, the later replies keep their places."""
        loop = _loop.get()
        if loop.unanswered:
            name = loop.unanswered.pop()
        else:
            name = await self._in_place_of(self.step.numbered(f"{self.name} reply"))
        try:
            reply = await self.memo(name, ask_the_model)
        except BaseException:
            loop.unanswered.append(name)
            raise
        loop.replies, loop.unused = loop.replies + 1, name
        return reply

    def name_of(self, call_id: str) -> str:
        """Some providers give the same ids in each reply."""
        is_plain = len(call_id) <= _LONGEST_CALL_ID and call_id.isprintable()
        return f"{self.name} reply {_loop.get().replies} call {call_id if is_plain else _digest(call_id)}"

    async def call(
        self,
        name: str,
        call_id: str,
        arguments: Mapping[str, Any],
        run_the_tool: Callable[[], Awaitable[Any]],
        *,
        asks: bool = False,
        as_parsed: Mapping[str, Any] | None = None,
        **defaults: Any,
    ) -> Any:
        """What `run_the_tool` gave, the one time that it ran. `defaults` are options that the user's override.
        `as_parsed` has the arguments as the tool will get them, for its policy.

        Only Refused, Settled and an exception that the user has declared harmless leave the turn able to go on.
        """
        underway: set[asyncio.Future[Any]] = set()
        has_run, _loop.get().unused = False, None

        async def body() -> Any:
            nonlocal has_run
            _loop.set(_Loop())
            has_run, before = True, self._state.snapshot()
            ended = _tracked(asyncio.get_running_loop().create_future(), underway, self._tools)
            try:
                return {_OUTCOME: json.dumps(await run_the_tool()), "changes": self._state.changes_since(before)}
            except Unstorable as unstorable:
                return unstorable.args[0]  # the effect is then done, and says that it has no result
            finally:
                ended.set_result(None)

        self._raise_if_ended()
        try:
            declared = self.options.declare(name, body, asks, as_parsed, defaults)
            as_json = json.loads(json.dumps(arguments), parse_constant=str)  # 1e999 is read as infinity
            effect = self.step.effect(declared, as_json, id=self.step.numbered(self.name_of(call_id)))
            stored = await asyncio.shield(_tracked(asyncio.create_task(effect), underway, self._effects))
        except asyncio.CancelledError:
            # Or the framework would close the connection that the tool is using. anyio would cancel each await anew.
            with anyio.CancelScope(shield=True):
                await _until_done(underway)
            raise
        except Denied as denied:
            raise Refused(f"The call was denied, and did not run. {denied.reason or ''}".strip()) from None
        except (Exception, Suspended) as error:
            is_ours = isinstance(error, MemFenceError | Suspended)
            if self._endings or is_ours or not self.options.is_harmless(name, error):
                self._end_with(error)
            raise
        if isinstance(stored, dict) and _OUTCOME in stored:
            self._repeat([] if has_run else stored.get("changes", []), name)
            return json.loads(stored[_OUTCOME])
        raise Settled(stored)

    @property
    def has_ended(self) -> bool:
        return bool(self._endings)

    def end_if_stranded(self, error: Exception) -> None:
        """For an agent inside a tool, whose model has failed after it may have acted. If the outer model were told, it
        could ask for the same again, whereas the step's retry goes on from here."""
        if _loop.get().replies and _loop.get().unanswered:
            self._end_with(error)

    def _end_with(self, error: BaseException) -> None:
        if not any(error is each for each in self._endings):
            self._endings.append(error)

    def _raise_if_ended(self) -> None:
        """A retry tries again whatever is in the chain of the exception that ended the attempt, so all of them are."""
        if self._endings:
            first, *others = sorted(self._endings, key=lambda error: not isinstance(error, Suspended))
            if others:
                first.__context__ = BaseExceptionGroup("other calls failed too", others)
            raise first


def is_mcp_refusal(error: BaseException) -> bool | None:
    """Whether an MCP server's error shows that the tool did not start. None if it is no such error."""
    code = getattr(getattr(error, "error", None), "code", None)
    return code in _MCP_REFUSALS if isinstance(code, int) else None


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _tracked(future: asyncio.Future[T], *groups: set[Any]) -> asyncio.Future[T]:
    future.add_done_callback(_forget)
    for group in groups:
        group.add(future)
        future.add_done_callback(group.discard)
    return future


def _forget(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()  # nobody may be left to look


async def _until_done(futures: set[Any]) -> None:
    while pending := [future for future in futures if not future.done()]:
        await asyncio.wait(pending)
