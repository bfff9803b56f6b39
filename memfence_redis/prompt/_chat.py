"""Turns whose text is already fenced, in the message forms of OpenAI and Anthropic."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from ._encoding import escape
from ._history import Turn
from ._items import Call


def openai_messages(system: str, turns: Iterable[Turn]) -> list[Any]:
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}]
    for turn in turns:
        message: dict[str, Any] = {"role": turn.role, "content": turn.text or None}
        if turn.role == "tool":
            message["tool_call_id"] = escape(turn.answers)
        if turn.calls:
            message["tool_calls"] = [
                {
                    "id": escape(call.id),
                    "type": "function",
                    "function": {
                        "name": escape(call.name),
                        "arguments": json.dumps(_arguments(call), ensure_ascii=False),
                    },
                }
                for call in turn.calls
            ]
        messages.append(message)
    return messages


def anthropic_messages(turns: Iterable[Turn]) -> list[Any]:
    messages: list[dict[str, Any]] = []
    for turn in turns:
        role = "assistant" if turn.role == "assistant" else "user"
        # The results of parallel calls must share the one message that follows the calls.
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _anthropic_blocks(turn)
    return messages


def _anthropic_blocks(turn: Turn) -> list[dict[str, Any]]:
    if turn.role == "tool":
        return [{"type": "tool_result", "tool_use_id": escape(turn.answers), "content": turn.text}]
    said = [{"type": "text", "text": turn.text}] if turn.text else []
    return said + [
        {"type": "tool_use", "id": escape(call.id), "name": escape(call.name), "input": _arguments(call)}
        for call in turn.calls
    ]


def _arguments(call: Call) -> Any:
    """The call's arguments as an object. Chat templates paste them into the prompt, so they are escaped."""
    try:
        arguments = json.loads(call.arguments or "{}")
    except ValueError:
        arguments = call.arguments
    return _escaped(arguments if isinstance(arguments, dict) else {"arguments": arguments})


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {escape(key): _escaped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_escaped(inner) for inner in value]
    return escape(value) if isinstance(value, str) else value
