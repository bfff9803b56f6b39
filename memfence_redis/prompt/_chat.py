"""A conversation in the forms of OpenAI and Anthropic. Its texts are already fenced."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Iterable
from itertools import count
from typing import Any

from ._encoding import escape, quote
from ._history import Call, ChatMessage, Part
from ._layout import TOOLS, section
from ._turns import Exchange

_UNFIT = re.compile(r"[^A-Za-z0-9_-]")  # in a tool's name, and in Anthropic's ids
_LONGEST_NAME = 64
_MISSING = "No result is shown for this call. It may or may not have run."
_NO_RESULT = ChatMessage("tool", (section(TOOLS, [quote(_MISSING)]),), is_error=True)


def openai_messages(system: str, turns: Iterable[Exchange]) -> list[Any]:
    converted: list[dict[str, Any]] = [{"role": "system", "content": system}]
    taken: set[str] = set()
    for turn in turns:
        message = turn.message
        fields = {"role": message.role, "content": message.text or None, **copy.deepcopy(message.opaque)}
        if "reasoning_content" in fields:  # nobody has signed it, and chat templates paste it in
            fields["reasoning_content"] = _escaped(fields["reasoning_content"])
        ids = [_unused(escape(call.id), taken) for call in message.calls]
        if ids:
            fields["tool_calls"] = list(map(_openai_call, message.calls, ids))
        converted.append(fields)
        for call_id, result in zip(ids, turn.results, strict=True):
            converted.append({"role": "tool", "content": (result or _NO_RESULT).text, "tool_call_id": call_id})
    return converted


def _openai_call(call: Call, call_id: str) -> dict[str, Any]:
    function = {"name": _name(call), "arguments": json.dumps(_arguments(call), ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": function, **copy.deepcopy(call.opaque)}


def anthropic_messages(turns: Iterable[Exchange]) -> list[Any]:
    converted: list[dict[str, Any]] = []
    taken: set[str] = set()

    def add(role: str, blocks: list[dict[str, Any]]) -> None:
        if converted and converted[-1]["role"] == role:
            converted[-1]["content"] += blocks
        elif blocks:
            converted.append({"role": role, "content": blocks})

    for turn in turns:
        parts = [part for part in turn.message.parts if not isinstance(part, str) or part.strip()]
        blocks = [_anthropic_block(part, taken) for part in parts]
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        add(turn.message.role, blocks)
        add("user", list(map(_anthropic_result, (result or _NO_RESULT for result in turn.results), ids)))
    return converted


def _anthropic_block(part: Part, taken: set[str]) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Call):
        call_id = _unused(_UNFIT.sub("_", part.id), taken)
        return {"type": "tool_use", "id": call_id, "name": _name(part), "input": _arguments(part)}
    return dict(part)


def _anthropic_result(result: ChatMessage, call_id: str) -> dict[str, Any]:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": result.text}
    return {**block, "is_error": True} if result.is_error else block


def _unused(call_id: str, taken: set[str]) -> str:
    """Some models give no id, or the same one again, which others refuse."""
    stem = call_id or "call"
    if not call_id or call_id in taken:
        call_id = next(new for number in count(len(taken)) if (new := f"{stem}_{number}") not in taken)
    taken.add(call_id)
    return call_id


def _name(call: Call) -> str:
    """A model can make up a name that its provider would not take back."""
    return _UNFIT.sub("_", call.name)[:_LONGEST_NAME] or "_"


def _arguments(call: Call) -> Any:
    """The call's arguments as an object. Chat templates paste them into the prompt, so they are escaped."""
    try:
        parsed = json.loads(call.arguments or "{}")
        arguments = json.loads(json.dumps(parsed), parse_constant=str)  # NaN, or 1e999, which is read as infinity
    except ValueError:
        arguments = call.arguments
    return _escaped(arguments if isinstance(arguments, dict) else {"arguments": arguments})


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {escape(key): _escaped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_escaped(inner) for inner in value]
    return escape(value) if isinstance(value, str) else value
