"""Earlier turns of a conversation, read from OpenAI's or Anthropic's message form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..errors import InvalidInput
from ._encoding import quote
from ._items import Call, as_text, listed
from ._layout import label

_TIP = 'Pass chat messages such as {"role": "user", "content": "..."}, with text and tool calls only.'


@dataclass(frozen=True)
class Turn:
    role: str  # "user", "assistant" or "tool"
    text: str
    calls: tuple[Call, ...] = ()
    answers: str = ""  # the id of the call that a tool's turn answers
    untrusted: bool = False

    def render(self, datamark: bool) -> str:
        facts: dict[str, object] = {"role": self.role}
        if self.calls:
            facts["calls"] = [[call.id, call.name, call.arguments] for call in self.calls]
        if self.role == "tool":
            facts["call"] = self.answers
        if self.untrusted:
            facts["trust"] = "untrusted"
        return f"{label('earlier', facts)}\n{quote(self.text, datamark=datamark and self.role == 'tool')}"


def turns_from(history: Iterable[Any]) -> list[Turn]:
    turns: list[Turn] = []
    called: set[str] = set()
    for index, message in enumerate(listed(history, "history")):
        where = f"history[{index}]"
        try:
            fields = _fields(message)
            read = list(_read(fields, where))
        except KeyError as missing:
            raise InvalidInput(f"{where} has no {missing}.", _TIP) from None
        except TypeError:
            raise InvalidInput(f"{where} is not a chat message.", _TIP) from None
        for turn in read:
            names = [turn.answers, *(name for call in turn.calls for name in (call.id, call.name))]
            if not all(isinstance(name, str) for name in names):
                raise InvalidInput(f"{where} has a call id or a tool name that is not text.", _TIP)
            called.update(call.id for call in turn.calls)
            if turn.role == "tool" and turn.answers not in called:
                raise InvalidInput(
                    f"{where} answers the tool call {turn.answers!r}, which no earlier turn made.",
                    "Include the assistant's message that made the call.",
                )
        if (trust := fields.get("trust", "trusted")) not in ("trusted", "untrusted"):
            raise InvalidInput(f"{where} has the trust {trust!r}.", 'Write "trusted" or "untrusted".')
        turns += (replace(turn, untrusted=trust == "untrusted" or turn.role == "tool") for turn in read)
    return turns


def exchanges(turns: Iterable[Turn]) -> list[list[Turn]]:
    """Each user turn with all that answers it: cutting anywhere else would part a call from its result."""
    groups: list[list[Turn]] = []
    for turn in turns:
        if turn.role == "user" or not groups:
            groups.append([])
        groups[-1].append(turn)
    return groups


def _fields(value: Any) -> Mapping[str, Any]:
    fields = value.model_dump() if hasattr(value, "model_dump") else value  # the SDKs' replies are models
    if not isinstance(fields, Mapping):
        raise TypeError
    return fields


def _blocks(content: Any) -> list[Mapping[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [_fields(block) for block in content or ()]


def _text_of(blocks: list[Mapping[str, Any]], where: str) -> str:
    for block in blocks:
        if block["type"] not in ("text", "tool_use", "tool_result"):
            raise InvalidInput(f"{where} holds a block of type {block['type']!r}, which cannot be fenced.", _TIP)
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def _read(message: Mapping[str, Any], where: str) -> Iterator[Turn]:
    role, blocks = message["role"], _blocks(message.get("content"))
    text = _text_of(blocks, where)
    if role == "tool":
        yield Turn("tool", text, answers=message["tool_call_id"])
    elif role == "user":
        for block in blocks:
            if block["type"] == "tool_result":
                yield Turn("tool", _text_of(_blocks(block.get("content")), where), answers=block["tool_use_id"])
        if text:
            yield Turn("user", text)
    elif role == "assistant":
        calls = [
            Call(call["id"], call["function"]["name"], as_text(call["function"]["arguments"], where))
            for call in map(_fields, message.get("tool_calls") or ())
        ] + [
            Call(block["id"], block["name"], as_text(block["input"], where))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        if text or calls:
            yield Turn("assistant", text, tuple(calls))
    else:
        raise InvalidInput(
            f"{where} has the role {role!r}; a turn is the user's, the assistant's or a tool's.",
            "Rules go in system= or developer=.",
        )
