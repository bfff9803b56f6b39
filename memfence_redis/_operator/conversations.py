"""Recognises a conversation in a stored value, so that it can be shown as one.

It knows OpenAI-style messages and completions, the Agents SDK's items, Pydantic AI's parts, and `run_agent`'s memos.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .values import clipped, compact

_PARTS = {"system-prompt": "system", "user-prompt": "user", "text": "assistant", "thinking": "reasoning"}
_OUTCOMES = "result", "json", "model"
_HOLDERS = "messages", "prompt", "output"


class Message(NamedTuple):
    """`role` is the speaker, such as "user"; or "call" and "tool" for a tool's call and its result."""

    role: str
    text: str


def messages_in(value: Any) -> list[Message]:
    """None of them unless all of it is a conversation, or it holds one under a usual name."""
    if isinstance(value, list):
        found = [_of_item(item) for item in value]
        return [message for some in found for message in some] if all(found) else []
    if not isinstance(value, dict):
        return []
    if isinstance(value.get("text"), str) and isinstance(value.get("usage"), dict):
        said = [Message("assistant", value["text"])] if value["text"] else []
        return [*said, *_calls_in(value.get("reply"))]
    if isinstance(outcome := value.get("$outcome"), dict):  # what a tool gave, as its framework wraps it
        return [Message("tool", _text(next((outcome[name] for name in _OUTCOMES if name in outcome), outcome)))]
    if isinstance(choices := value.get("choices"), list):
        return messages_in([choice.get("message") for choice in choices if isinstance(choice, dict)])
    held = (messages_in(value[name]) for name in _HOLDERS if isinstance(value.get(name), list))
    return _of_item(value) or next(filter(None, held), [])


def beside_messages(value: Any) -> dict[str, Any]:
    """The fields that showing it as a conversation would hide. A model's reply has only bookkeeping there."""
    if not isinstance(value, dict) or not messages_in(value):
        return {}
    if "role" in value and "type" not in value and _of_item(value):
        shown = ["role", "content", "tool_calls"]
    else:
        shown = [name for name in _HOLDERS if isinstance(value.get(name), list) and messages_in(value[name])][:1]
    return {name: part for name, part in value.items() if shown and name not in shown and part is not None}


def usage_in(value: Any) -> str | None:
    """What a model's reply says that it cost."""
    usage = value.get("usage") if isinstance(value, dict) else None
    for names in ("input_tokens", "output_tokens"), ("prompt_tokens", "completion_tokens"):
        if isinstance(usage, dict) and all(isinstance(usage.get(name), int) for name in names):
            return f"{usage[names[0]]:,} tokens in, {usage[names[1]]:,} out"
    return None


def latest(messages: list[Message], count: int = 3, longest: int = 600) -> list[Message]:
    return [Message(role, clipped(text, longest)) for role, text in messages[-count:]]


def _of_item(item: Any) -> list[Message]:
    if not isinstance(item, dict):
        return []
    if isinstance(parts := item.get("parts"), list):
        known = [part for part in parts if isinstance(part, dict) and isinstance(part.get("part_kind"), str)]
        return [*map(_of_part, known)] if len(known) == len(parts) else []
    if item.get("type") == "function_call":
        return [_call(item.get("name"), item.get("arguments"))]
    if item.get("type") == "function_call_output":
        return [Message("tool", _text(item.get("output")))]
    if item.get("type") == "reasoning":
        return [Message("reasoning", _text(item.get("summary")))]
    if isinstance(kind := item.get("type"), str) and kind.endswith("_call"):  # a hosted tool's
        return [Message("call", compact(item))]
    if not isinstance(item.get("role"), str) or not item.keys() & {"content", "tool_calls"}:
        return []
    calls = [_of_tool_call(call) for call in item["tool_calls"]] if isinstance(item.get("tool_calls"), list) else []
    said = _text(item.get("content"))
    return [Message(clipped(item["role"], 40), said), *calls] if said or not calls else calls


def _of_part(part: dict[str, Any]) -> Message:
    kind = part["part_kind"]
    if kind.endswith("tool-call"):
        return _call(part.get("tool_name"), part.get("args"))
    role = "tool" if kind.endswith("tool-return") else _PARTS.get(kind, clipped(kind, 40))
    return Message(role, _text(part.get("content", part)))


def _of_tool_call(call: Any) -> Message:
    function = call.get("function") if isinstance(call, dict) else None
    if isinstance(function, dict):
        return _call(function.get("name"), function.get("arguments"))
    return Message("call", compact(call))


def _calls_in(reply: Any) -> Iterator[Message]:
    """Each framework wraps its reply in a way of its own."""
    if found := _of_item(reply):
        yield from (message for message in found if message.role == "call")
    elif isinstance(reply, dict | list):
        for inner in reply.values() if isinstance(reply, dict) else reply:
            yield from _calls_in(inner)


def _call(name: Any, arguments: Any) -> Message:
    return Message("call", f"{_text(name)} {arguments if isinstance(arguments, str) else compact(arguments)}")


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and any(isinstance(part, dict) and "type" in part for part in content):
        return "\n".join(map(_piece, content))
    return compact(content) if content != [] else ""


def _piece(part: Any) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else clipped(compact(part), 300)  # such as a picture
