"""The messages of a conversation, read from OpenAI's or Anthropic's form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, TypeAlias

from .._util.checks import exact
from ..errors import InvalidInput
from ._encoding import quote
from ._layout import label
from ._values import as_json, as_text, listed

_TIP = 'Pass chat messages such as {"role": "user", "content": "..."}, with text and tool calls only.'
# What providers add to OpenAI's form and want back: Gemini, DeepSeek and OpenRouter. Others refuse unknown fields.
_OPAQUE_FIELDS = ("extra_content", "reasoning_content", "reasoning_details")
_THINKING_FIELDS = {"thinking": ("type", "thinking", "signature"), "redacted_thinking": ("type", "data")}


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str  # JSON text, since a model's own arguments need not parse
    opaque: Mapping[str, Any] = field(default_factory=dict)


Part: TypeAlias = str | Call | Mapping[str, Any]  # the last is one of Anthropic's thinking blocks


@dataclass(frozen=True)
class ChatMessage:
    role: str  # "user", "assistant" or "tool"
    parts: tuple[Part, ...]
    answers: str = ""  # the id of the call that a tool's message answers
    is_error: bool = False
    untrusted: bool | str = False
    opaque: Mapping[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]

    def render(self, datamark: bool) -> str:
        facts: dict[str, object] = {"role": self.role}
        if self.calls:
            facts["calls"] = [[call.id, call.name, call.arguments] for call in self.calls]
        if self.role == "tool":
            facts["call"] = self.answers
        if self.is_error:
            facts["error"] = True
        if self.untrusted:
            facts["trust"] = "untrusted"
        return f"{label('earlier', facts)}\n{quote(self.text, datamark=datamark and self.role == 'tool')}"


def read_history(history: Iterable[Any]) -> list[ChatMessage]:
    """A result that came late is moved up to its call."""
    turns: list[list[ChatMessage]] = []
    waiting: dict[str, list[list[ChatMessage]]] = {}  # by id, the turn of each call that has no result yet
    for index, given in enumerate(listed(history, "history")):
        where = f"history[{index}]"
        for message in _checked(given, where):
            if message.role != "tool":
                turns.append([message])
                for call in message.calls:
                    waiting.setdefault(call.id, []).append(turns[-1])
            elif waiting.get(message.answers):
                waiting[message.answers].pop().append(message)  # some models use an id again in each reply
            elif message.answers in waiting:
                raise InvalidInput(
                    f"{where} answers the tool call {message.answers!r} a second time.",
                    "Keep one result for each call.",
                )
            else:
                raise InvalidInput(
                    f"{where} answers the tool call {message.answers!r}, which no earlier turn made.",
                    "Include the assistant's message that made the call.",
                )
    return [message for turn in turns for message in turn]


def read_reply(reply: Any, call_id: str | None, where: str) -> ChatMessage:
    """The model's message that made this call."""
    for message in _checked(reply, where, role="assistant"):
        if any(call.id == call_id for call in message.calls):
            return message
    raise InvalidInput(
        f"{where} makes no call with the id {call_id!r}.", "Pass the model's message that made the call."
    )


def exchanges(messages: Iterable[ChatMessage]) -> list[list[ChatMessage]]:
    """Each user message with all that answers it: cutting anywhere else would part a call from its result."""
    groups: list[list[ChatMessage]] = []
    for message in messages:
        if message.role == "user" or not groups:
            groups.append([])
        groups[-1].append(message)
    return groups


def _checked(given: Any, where: str, **defaults: str) -> list[ChatMessage]:
    try:
        fields = {**defaults, **_fields(given)}
        read = list(_read(fields, where))
    except KeyError as missing:
        raise InvalidInput(f"{where} has no {missing}.", _TIP) from None
    except TypeError:
        raise InvalidInput(f"{where} is not a chat message.", _TIP) from None
    for message in read:
        names = [message.answers, *(name for call in message.calls for name in (call.id, call.name))]
        if not all(isinstance(name, str) for name in names):
            raise InvalidInput(f"{where} has a call id or a tool name that is not text.", _TIP)
    if (trust := fields.get("trust", "trusted")) not in ("trusted", "untrusted"):
        raise InvalidInput(f"{where} has the trust {trust!r}.", 'Write "trusted" or "untrusted".')
    marked = trust == "untrusted" and "a turn of the prompt's history"
    return [replace(message, untrusted=marked or message.role == "tool") for message in read]


def _read(message: Mapping[str, Any], where: str) -> Iterator[ChatMessage]:
    role, blocks = message["role"], _blocks(message.get("content"))
    if role == "tool":
        yield _result(message, message["tool_call_id"], where)
    elif role == "user":
        yield from (_result(block, block["tool_use_id"], where) for block in blocks if block["type"] == "tool_result")
        if text := "\n".join(_text(block, where) for block in blocks if block["type"] != "tool_result"):
            yield ChatMessage("user", (text,))
    elif role == "assistant":
        parts: list[Part] = []
        for are_texts, run in groupby((_part(block, where) for block in blocks), lambda part: isinstance(part, str)):
            alike = list(run)
            parts += ["\n".join(map(str, alike))] if are_texts else alike
        for call in map(_fields, message.get("tool_calls") or ()):
            function = _fields(call["function"])
            parts.append(
                Call(call["id"], function["name"], as_text(function["arguments"], where), _opaque(call, where))
            )
        said = ChatMessage("assistant", tuple(parts), opaque=_opaque(message, where))
        if said.text or said.calls:
            yield said
    else:
        raise InvalidInput(
            f"{where} has the role {role!r}; a turn is the user's, the assistant's or a tool's.",
            "Rules go in system= or developer=.",
        )


def _result(fields: Mapping[str, Any], call_id: str, where: str) -> ChatMessage:
    texts = tuple(_text(block, where) for block in _blocks(fields.get("content")))
    return ChatMessage(
        "tool", texts, call_id, is_error=bool(fields.get("is_error")) or fields.get("status") == "failed"
    )


def _part(block: Mapping[str, Any], where: str) -> Part:
    if block["type"] == "tool_use":
        return Call(block["id"], block["name"], as_text(block["input"], where))
    if block["type"] in _THINKING_FIELDS:
        return {name: as_json(block[name], where) for name in _THINKING_FIELDS[block["type"]]}
    return _text(block, where)


def _text(block: Mapping[str, Any], where: str) -> str:
    if block["type"] != "text":
        raise InvalidInput(f"{where} holds a block of type {block['type']!r}, which cannot be fenced.", _TIP)
    if not isinstance(text := block["text"], str):
        raise TypeError
    return text


def _opaque(fields: Mapping[str, Any], where: str) -> dict[str, Any]:
    return {name: as_json(fields[name], where) for name in _OPAQUE_FIELDS if fields.get(name) is not None}


def _fields(value: Any) -> Mapping[str, Any]:
    fields = value.model_dump() if hasattr(value, "model_dump") else value  # the SDKs' replies are models
    if not isinstance(fields, Mapping):
        raise TypeError
    return {name: exact(each) for name, each in fields.items()}


def _blocks(content: Any) -> list[Mapping[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [_fields(block) for block in content or ()]
