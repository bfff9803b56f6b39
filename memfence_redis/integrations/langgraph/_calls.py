"""Which effect a model's tool call is."""

from itertools import takewhile
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolRuntime

from . import _notes


def message_of(runtime: ToolRuntime[Any, Any]) -> Any:
    """The model's message that made this call, if the state has it."""
    messages = _up_to_the_call(runtime)
    return messages[-1] if messages else None


def call_key(runtime: ToolRuntime[Any, Any]) -> str:
    """Some models reuse call ids, so the key also names the message that asked, or else the graph's task."""
    names, messages = runtime.config.get("configurable", {}), _up_to_the_call(runtime)
    message_id, call_id = _first_asked(messages, runtime.tool_call_id) if messages else (None, runtime.tool_call_id)
    return _notes.key_of(str(names.get("thread_id")), message_id or names.get("checkpoint_ns"), call_id)


def _up_to_the_call(runtime: ToolRuntime[Any, Any]) -> list[Any]:
    state = runtime.state
    messages = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", state)
    for place in reversed(range(len(messages))) if isinstance(messages, list) else ():
        if any(call["id"] == runtime.tool_call_id for call in getattr(messages[place], "tool_calls", ())):
            return list(messages[: place + 1])
    return []


def _first_asked(messages: list[Any], call_id: str | None) -> tuple[str | None, str | None]:
    """The ids of the message and the call that this one repeats, or else its own.

    New input discards a step that has not finished. Its calls stay without results, though they may have happened, so
    the model makes them again. Such a call is the same effect.
    """
    mine = next(call for call in messages[-1].tool_calls if call["id"] == call_id)
    unanswered: list[tuple[str | None, str | None]] = []
    for place, message in enumerate(messages):
        calls = getattr(message, "tool_calls", ())
        ids = [call["id"] for call in calls if (call["name"], call["args"]) == (mine["name"], mine["args"])]
        if not ids:
            continue
        results = takewhile(lambda later: isinstance(later, ToolMessage), messages[place + 1 :])
        answered = {result.tool_call_id for result in results}
        firsts = {id_: unanswered.pop(0) if unanswered else (message.id, id_) for id_ in dict.fromkeys(ids)}
        unanswered[:0] = [first for id_, first in firsts.items() if id_ not in answered and first[0]]
    return firsts[call_id]
