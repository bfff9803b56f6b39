"""A function as a LangGraph tool whose calls are memfence effects."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from itertools import count
from operator import methodcaller
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.errors import GraphDrained, GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt
from pydantic_core import to_jsonable_python

from memfence_redis import AsyncMemFence, Denied, EffectMismatch, InvalidInput, MemFence, Tool, tool
from memfence_redis._util.dependencies import unsupported

from . import _notes
from ._calls import call_key, message_of
from ._drive import Rule, arun, run
from ._gates import await_saved, gate_models_and_tools, holds_of
from ._holds import checkpoints_of, passing
from ._schemas import description_of, schema_of

_SCRATCHPAD = "__pregel_scratchpad"  # where interrupt() finds its answers
_ONE_AT_A_TIME = "Not done: another call is asking the user, and only one can at a time. Make this call again."
_REFUSALS = Denied, EffectMismatch
_PAUSES = GraphInterrupt, GraphDrained, ParentCommand  # LangGraph's ways to leave a node, which may start again

_given: ContextVar[dict[str, Any]] = ContextVar("given")


class _EffectTool(StructuredTool):
    """Leaves the model's own arguments in `_given`, since its function gets only the parsed ones."""

    def run(self, tool_input: Any, *args: Any, **options: Any) -> Any:
        outer = _given.set(tool_input)
        try:
            return super().run(tool_input, *args, **options)
        finally:
            _given.reset(outer)

    async def arun(self, tool_input: Any, *args: Any, **options: Any) -> Any:
        outer = _given.set(tool_input)
        try:
            return await super().arun(tool_input, *args, **options)
        finally:
            _given.reset(outer)


def effect_tool(
    fence: MemFence | AsyncMemFence,
    function: Callable[..., Any],
    *,
    key: Callable[..., str] | None = None,
    lease: float = 30,
    keep: float | None = None,
    agent_id: str | None = None,
) -> BaseTool:
    """A tool for a ToolNode that runs `function` once for each tool call, however often the node is run again.

    function: plain, async, or declared with memfence's @tool. Its docstring and parameters are what the model sees.
    key: from the arguments to a business key, for an action that happens once whichever call or thread asks for it.
    lease, keep, agent_id: as for fence.effect(). A tool declared with roles= needs one of them as agent_id.

    Parameters are anything that pydantic reads from JSON, except sets, *args, **kwargs, a RunnableConfig and a
    ToolRuntime. What a default_factory or a validator makes is made once for each call. A partial needs a name, from
    tool(..., name=), and the model neither sees nor changes what it fills in. The result comes back as JSON.
    """
    declared = function if isinstance(function, Tool) else tool(function)
    if declared.roles is not None and agent_id not in declared.roles:
        raise InvalidInput(
            f"{declared.name} may be called only by: {', '.join(declared.roles)}.", "Pass one of them as agent_id=."
        )
    if declared.untrusted not in (None, "allow") or declared.returns == "untrusted":
        raise InvalidInput(
            f"{declared.name} sets untrusted= or returns=, and a graph's state has no labels for them to go by.",
            'Drop those, and give policy="ask" to each tool that outside content must not steer.',
        )
    blocking, aio = MemFence.sharing(fence), AsyncMemFence.sharing(fence)

    schema = schema_of(declared)
    defaults = {name: field.default for name, field in schema.model_fields.items()}

    def effect(runtime: ToolRuntime[Any, Any], arguments: dict[str, Any]) -> Rule[Any]:
        if not key:
            yield from await_saved(runtime)
        given = {field: value for field, value in _given.get().items() if field != "runtime"}
        name = call_key(runtime)
        added_to = any(
            to_jsonable_python(value) != given.get(field, defaults[field]) for field, value in arguments.items()
        )
        if added_to:
            arguments = yield from _notes.as_first_parsed(name, given, arguments, keep)
        if key:
            name = key(**arguments)
            if added_to:
                arguments = yield from _notes.as_first_parsed(name, given, arguments, keep)
        stored, options = to_jsonable_python(arguments), {"lease": lease, "keep": keep, "agent_id": agent_id}
        call = methodcaller("effect", _taking(declared, arguments), stored, key=name, **options)
        return (yield from _asking_alone(call, runtime, keep))

    def call(runtime: ToolRuntime[Any, Any], **arguments: Any) -> Any:
        return run(blocking, _holding(effect(runtime, arguments), runtime, declared))

    async def acall(runtime: ToolRuntime[Any, Any], **arguments: Any) -> Any:
        return await arun(aio, _holding(effect(runtime, arguments), runtime, declared))

    return _EffectTool.from_function(
        call, acall, name=declared.name, description=description_of(declared), args_schema=schema
    )


def _holding(effect: Rule[Any], runtime: ToolRuntime[Any, Any], declared: Tool[..., Any]) -> Rule[Any]:
    """The model may hear only of a result, or of an error that says that nothing was done."""
    holds, call = holds_of(runtime.config), call_key(runtime)
    holds.release(call)  # this is another try at it
    holds.check(checkpoints_of(runtime.config))
    try:
        return (yield from effect)
    except Exception as error:
        if (stop := passing(error)) is error and isinstance(error, (*_REFUSALS, *_PAUSES, *declared.harmless)):
            raise
        holds.add(call, error, runtime.config)
        gate_models_and_tools()
        if stop is error:
            raise
        raise stop from error.__cause__


def _taking(declared: Tool[..., Any], parsed: dict[str, Any]) -> Tool[..., Any]:
    """The effect's record holds JSON, while the user's functions get the values as parsed: a date as a date."""

    def with_parsed(function: Callable[..., Any], /, **stored: Any) -> Any:
        return function(**stored | parsed)

    taking, reconcile = copy.copy(declared), declared.reconcile
    taking.function = partial(with_parsed, declared.function)
    taking.harmless = (*declared.harmless, *_PAUSES)
    if callable(declared.policy):
        taking.policy = partial(with_parsed, declared.policy)
    if reconcile:
        taking.reconcile = lambda effect_key, stored: reconcile(effect_key, stored | parsed)
    if declared._inner:  # whose policy is asked too
        taking._inner = _taking(declared._inner, parsed)
    return taking


def _asking_alone(call: Callable[[Any], Any], runtime: ToolRuntime[Any, Any], keep: float | None) -> Rule[Any]:
    """Lets only one call in a graph's task use interrupt().

    LangGraph hands out a task's answers in the order asked. A call that is replayed does not ask again, so the next
    would be given its answer.
    """
    if (message := message_of(runtime)) and len(message.tool_calls) == 1:
        return (yield call)
    names, me = runtime.config.get("configurable", {}), [runtime.tool_call_id]
    asker = _notes.key_of("asker", str(names.get("thread_id")), names.get("checkpoint_ns"))
    if (yield from _notes.look_up(asker)) not in (None, me):
        _hide_answers()
    try:
        return (yield call)
    except GraphInterrupt:
        if (yield from _notes.note(asker, me, keep)) == me:
            raise
        return _ONE_AT_A_TIME


def _hide_answers() -> None:
    """Where they are kept is private to LangGraph, so a question is put, which must go unanswered."""
    config = get_config()  # this call's own, though what it holds is shared
    with contextlib.suppress(KeyError, TypeError):
        unanswered = dataclasses.replace(
            config["configurable"][_SCRATCHPAD],
            resume=[],
            get_null_resume=lambda *_, **__: None,
            interrupt_counter=count().__next__,
        )
        config["configurable"] = {**config["configurable"], _SCRATCHPAD: unanswered}
        try:
            interrupt(None)
        except GraphInterrupt:
            return
    raise unsupported("langgraph", "the place where interrupt() finds its answers")
