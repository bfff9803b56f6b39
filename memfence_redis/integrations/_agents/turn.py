"""One call of run_agent: its model calls as memos, and its tool calls as effects.

A framework turns exceptions into text for the model, and cancels tools when it gives up. So a turn remembers what
must end the attempt, whatever the framework makes of it, and sees each tool that has started to its end.
"""

import asyncio
import contextlib
import copy
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import anyio

from memfence_redis import Denied, InvalidInput, MemFenceError, Step, Suspended
from memfence_redis._replay.tasks import in_framework

from . import cut_short, stored
from .history import History
from .journal import Journal
from .messages import Item, Messages
from .names import NO_RESULT, NO_TOOL, OPENING, REFUSED, RESULTS, call_name, digest
from .objects import is_shared
from .options import Options, ToolOptions
from .state import State

T = TypeVar("T")

# No such method, and bad arguments. The client makes up other codes for an answer that it cannot read.
_MCP_REFUSALS = (-32601, -32602)
# How long a cancelled handler is held up. After that, the framework and its tools wind down by themselves.
_FOR_THE_FRAMEWORK, _FOR_TOOLS = 0.2, 3

_begun: WeakKeyDictionary[Step[Any], set[str]] = WeakKeyDictionary()


@dataclass
class _Loop:
    """The model calls of one agent loop. An agent that is used as a tool has a loop of its own."""

    is_outermost: bool = False
    inside: int | None = None  # the number of the call that it runs in
    replies: int = 0
    call_ids: dict[str, str] = field(default_factory=dict)  # of its last reply's first call of each tool
    latest: str | None = None  # the name of its last reply
    unused: str | None = None  # the same, until a tool is called
    plain: set[str] = field(default_factory=set)  # the ids of that reply's calls whose effects tell all
    unanswered: list[str] = field(default_factory=list)  # the names of calls that failed


_loop: ContextVar[_Loop] = ContextVar("loop")


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """For code that a replay may skip. Its replies must not count as the agent's."""
    outer = _loop.set(_Loop(inside=_loop.get().inside))
    try:
        yield
    finally:
        _loop.reset(outer)


class Refused(Exception):
    """A policy or a person has denied the call. The message is for the model."""


class Settled(Exception):
    """The call was in doubt, and was found to have happened."""

    def __init__(self, result: Any) -> None:
        self.result = NO_RESULT if result is None else result


class Unstorable(Exception):
    """For a tool's runner to raise if the tool has returned, and its result has no JSON form."""


class Turn:
    name: str
    is_from_0_2 = False  # whose hooks were not stored, so that a replay must go the same way
    is_judged = False  # its text may yet be refused by a guardrail or a validator
    borrows_connections = False  # its tools use some that the handler may close as it is unwound

    def __init__(
        self,
        step: Step[Any],
        messages: Messages,
        tool_options: ToolOptions | None,
        state: object,
        *,
        stream: bool,
        history: bool,
    ) -> None:
        if not isinstance(step, Step):
            raise InvalidInput("run_agent() needs the step of an async handler.", "Make the handler `async def`.")
        self._is_outermost = _loop.get(None) is None
        self.step, self.options, self._stream = step, Options(tool_options), stream
        self.journal, self._messages = Journal(step), messages
        self.history = History(step, messages, wanted=history and self._is_outermost)
        self.has_refused_replies = self.journal.has_one_ending(REFUSED)
        self._state, self._of_owners = State(state, step), dict[int, State]()
        self._place = step.numbered("agent")
        if self.history.is_kept and "." in self._place:
            raise InvalidInput(
                "run_agent() is inside a memo or a tool, so a replay would skip its append to the conversation.",
                "Call it from the handler, since it needs no memo, or pass history=False.",
            )
        self._effects: set[asyncio.Task[Any]] = set()
        self._tools: set[asyncio.Future[None]] = set()
        self._endings: list[BaseException] = []
        self._calls: list[cut_short.Call] = []
        # These two go by a call's position and id, since agents that run as tools may use the same ids.
        self.starts: dict[tuple[str, str], dict[str, Any]] = {}  # the hooks that are to precede its tool
        self.denied: set[tuple[str, str]] = set()

    @property
    def emits(self) -> bool:
        """What an agent says to another is not for the run's readers."""
        return self._stream and _loop.get().is_outermost

    def emit(self, text: str) -> None:
        if text and self.emits and not self.is_judged:
            self.step.emit(text)

    def emit_judged(self, text: str) -> None:
        if text and self._stream and self._is_outermost and self.is_judged:
            self.step.emit(text)

    async def run(
        self, agent: str | None, prompt: Any, framework: Callable[[], Coroutine[Any, Any, T]], refusal: type[Exception]
    ) -> T:
        """`refusal` is what the framework raises for a bad reply."""
        opening = await self._open(agent, prompt)
        try:
            return await self._run(framework, refusal)
        except (Exception, asyncio.CancelledError):
            if "prompt" in opening and not self.history.awaits_results:  # the handler may catch this, and land
                with contextlib.suppress(MemFenceError):
                    self.history.append(cut_short.rebuilt(opening, self._calls, self._messages))
            raise

    async def _run(self, framework: Callable[[], Coroutine[Any, Any, T]], refusal: type[Exception]) -> T:
        async def in_a_loop() -> T:
            _loop.set(loop := _Loop(self._is_outermost))
            in_framework.set(True)
            try:
                return await framework()
            except refusal:
                if loop.unused and not (loop.unanswered or self._endings):
                    await self.step.memo(f"{loop.unused}{REFUSED}", self._attempt)
                    self._calls.append(cut_short.Call("memo", f"{loop.unused}{REFUSED}", result=True))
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

    async def _open(self, agent: str | None, prompt: Any) -> Item:
        """Parallel turns may start in another order on a replay, so a turn is known by what it was asked. If that has
        changed, as a prompt with the time in it does, it is known by its place."""

        async def packed() -> Item | str:
            said = (
                {"prompt": self._messages.prompt(prompt), "is_judged": self.is_judged} if self.history.is_kept else {}
            )
            return stored.pack({"name": self._place, **said}, self.journal)

        asked = self.journal.keyed(digest(repr((agent, prompt))))
        value = await self.step.memo(self.step.numbered(f"{OPENING}{asked}"), packed)
        opening = stored.opening(value)
        self.name, self.is_from_0_2 = opening["name"], "is_from_0_2" in opening
        if self.name in (begun := _begun.setdefault(self.step, set())):
            raise InvalidInput(
                "The step's calls of run_agent() came in another order than before, and cannot be told apart.",
                "Put whatever is awaited before them in a memo, and run `memfence retry --fresh`.",
            )
        begun.add(self.name)
        return opening

    async def memo(self, name: str, compute: Callable[[], Awaitable[Any]]) -> Any:
        async def packed() -> Item | str:
            return stored.pack_value(await compute(), self.journal)

        return stored.unpack_value(await self._memo(name, packed))

    async def _memo(self, name: str, compute: Callable[[], Awaitable[Item | str]]) -> Any:
        self._raise_if_ended()
        try:
            value = await self.step.memo(name, compute)
        except (MemFenceError, Suspended) as error:
            self.ended_by(error)
            raise
        self._calls.append(cut_short.Call("memo", name, result=value))
        return value

    def states(self, owner: object) -> dict[str, State]:
        """What a hook may change: the context, and its own object unless that outlasts the attempt."""
        if owner is None or is_shared(owner, self.step):
            return {"changes": self._state}
        if id(owner) not in self._of_owners:
            self._of_owners[id(owner)] = State(owner, self.step)
        return {"changes": self._state, "own_changes": self._of_owners[id(owner)]}

    def repeat(self, state: State, changes: list[Any], whose: str, *, of_a_hook: bool = False) -> None:
        try:
            state.repeat(changes, whose, of_a_hook=of_a_hook)
        except MemFenceError as error:
            self.ended_by(error)
            raise

    async def _attempt(self) -> list[Any]:
        return self.journal.attempt

    def _in_place_of(self, first: str) -> str:
        """A retry does not replay a reply that the framework has refused."""
        name, tries = first, 1
        while self.journal.has(refusal := f"{name}{REFUSED}") and self.journal.peek(refusal) != self.journal.attempt:
            self.journal.pass_over(name, refusal, f"{self.name} ")
            tries += 1
            name = f"{first}/{tries}"
        return name

    async def reply(self, ask_the_model: Callable[[], Awaitable[Any]]) -> Any:
        """A second try takes the first one's name. If a replay needs only one, the later replies keep their places."""

        async def packed() -> Item | str:
            return stored.pack_reply(await ask_the_model(), self._messages, self.journal)

        loop = _loop.get()
        if not loop.unanswered:
            loop.unanswered.append(self._in_place_of(self.step.numbered(f"{self.name} reply")))
        name = loop.unanswered.pop()
        try:
            reply = await self._memo(name, packed)
        except BaseException:
            loop.unanswered.append(name)
            raise
        loop.replies, loop.latest, loop.unused, loop.plain = loop.replies + 1, name, name, set()
        return stored.unpack_reply(reply, self._messages)

    async def note_results(self, results: dict[str, Item]) -> None:
        """Takes what the model is about to be shown for each call. It keeps those that the effects do not tell."""
        loop = _loop.get()
        others = {call_id: result for call_id, result in results.items() if call_id not in loop.plain}

        async def kept() -> Item:
            return others

        if others and loop.latest and loop.is_outermost and self.history.is_kept and not self.is_from_0_2:
            await self.memo(f"{loop.latest}{RESULTS}", kept)

    @property
    def position(self) -> str:
        """For the name of what follows a reply. One that is asked for again has another."""
        return _loop.get().latest or self.name

    @property
    def unused_reply(self) -> str | None:
        return _loop.get().unused

    @unused_reply.setter
    def unused_reply(self, name: str | None) -> None:
        _loop.get().unused = name

    @property
    def call_ids(self) -> dict[str, str]:
        """For a framework that does not say which call of the last reply it is carrying out. By the tool's name."""
        return _loop.get().call_ids

    def name_of(self, call_id: str) -> str:
        return call_name(self.name, _loop.get().replies, call_id)

    def tools_begun(self) -> set[str]:
        """Those that an earlier attempt has run for the reply that comes next."""
        return self.journal.tools_begun(call_name(self.name, _loop.get().replies + 1, ""))

    def verdict(self, name: str, as_parsed: Mapping[str, Any]) -> str:
        """What `tool_options` say of such a call."""
        return self.journal.verdict(self.options.declare(name, self._attempt, False, as_parsed, {}, ()))

    async def call(
        self,
        name: str,
        call_id: str,
        arguments: Mapping[str, Any],
        run_the_tool: Callable[[], Awaitable[Any]],
        *,
        asks: bool = False,
        as_parsed: Mapping[str, Any] | None = None,
        is_judged: bool = False,
        is_a_tool: bool = True,
        also_harmless: tuple[type[Exception], ...] = (),
        **defaults: Any,
    ) -> Any:
        """What `run_the_tool` gave, the one time that it ran. `defaults` are options that the user's override.
        `as_parsed` has the arguments as the tool will get them, for its policy. With `is_judged`, a guardrail or a hook
        may change the result before the model sees it.

        Only Refused, Settled and an exception that the user has declared harmless leave the turn able to go on.
        """
        underway: set[asyncio.Future[Any]] = set()
        has_run, number, _loop.get().unused = False, len(self._calls), None

        async def body() -> Any:
            nonlocal has_run
            _loop.set(_Loop(inside=number))
            has_run, before = True, self._state.snapshot()
            ended = _tracked(asyncio.get_running_loop().create_future(), underway, self._tools)
            try:
                outcome = stored.pack(await run_the_tool(), self.journal)
                return stored.of_a_tool(outcome, self._state.changes_since(before), is_judged, self.journal)
            except Unstorable as unstorable:
                return unstorable.args[0]  # the effect is then done, and says that it has no result
            finally:
                ended.set_result(None)

        self._raise_if_ended()
        try:
            declared = self.options.declare(name, body, asks, as_parsed, defaults, also_harmless)
            as_json = json.loads(json.dumps(arguments), parse_constant=str)  # 1e999 is read as infinity
            id = self.step.numbered(self.name_of(call_id) + ("" if is_a_tool else NO_TOOL))
            effect = asyncio.create_task(self.step.effect(declared, as_json, id=id))
            call = cut_short.Call("effect", name, id, as_json, state="unknown", number=number)
            self._keep_track(
                effect, call._replace(inside=_loop.get().inside, effect=self.journal.effect_id(declared.name, id))
            )
            result = await asyncio.shield(_tracked(effect, underway, self._effects))
        except asyncio.CancelledError:
            # Or the framework would close the connection that the tool is using. anyio would cancel each await anew.
            with anyio.CancelScope(shield=True):
                await _until_done(underway)
            raise
        except Denied as denied:
            self.denied.add((self.position, call_id))
            raise Refused(f"The call was denied, and did not run. {denied.reason or ''}".strip()) from None
        except (Exception, Suspended) as error:
            is_ours = isinstance(error, MemFenceError | Suspended)
            is_harmless = self.options.is_harmless(name, error) or type(error) in also_harmless
            if self._endings or is_ours or not is_harmless:
                self.ended_by(error)
            raise
        if not (isinstance(result, dict) and stored.OUTCOME in result):
            raise Settled(result)
        self.repeat(self._state, [] if has_run else stored.unpack(result.get("changes", [])), name)
        if not is_judged:
            _loop.get().plain.add(call_id)
        return copy.deepcopy(stored.unpack(result[stored.OUTCOME]))

    def _keep_track(self, effect: asyncio.Task[Any], call: cut_short.Call) -> None:
        def note(_: object) -> None:
            if effect.cancelled():
                return
            if (error := effect.exception()) is None:
                self._calls[at] = call._replace(state="done", result=effect.result())
            elif isinstance(error, Denied) or self.options.is_harmless(call.name, error):
                self._calls[at] = call._replace(state="denied" if isinstance(error, Denied) else "failed")

        at = len(self._calls)
        self._calls.append(call)
        effect.add_done_callback(note)

    @property
    def has_ended(self) -> bool:
        return bool(self._endings)

    def end_if_stranded(self, error: Exception) -> None:
        """For an agent inside a tool, whose model has failed after it may have acted. If the outer model were told, it
        could ask for the same again, whereas the step's retry goes on from here."""
        if _loop.get().replies and _loop.get().unanswered:
            self.ended_by(error)

    def ended_by(self, error: BaseException) -> BaseException:
        if not any(error is each for each in self._endings):
            self._endings.append(error)
        return error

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
