"""What callers pass as memory and tool results, brought into one shape."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeGuard

from .._util.checks import exact
from ..errors import InvalidInput
from ._encoding import quote
from ._history import Call, ChatMessage, read_reply
from ._layout import label
from ._values import as_text, json_form, listed

if TYPE_CHECKING:
    from ..models import Entry

_SHOWN_HASH_DIGITS = 12


@dataclass(frozen=True)
class ToolResult:
    """What a tool returned. With a `call_id`, chat messages show it as the answer to that call.

    is_error: the tool failed, and `content` says why.
    reply: the model's message that made the call. It goes back to the model with its text and its signed thoughts.
    """

    content: Any
    name: str = ""
    call_id: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    trusted: bool = False
    is_error: bool = False
    reply: Any = None

    def __post_init__(self) -> None:
        if self.call_id is not None and not (self.call_id and self.name):
            raise InvalidInput(
                "A ToolResult that answers a call needs both the call's id and the tool's name.",
                "Copy call_id= and name= from the model's tool call.",
            )


@dataclass(frozen=True)
class Excerpt:
    text: str
    source: Mapping[str, object] = field(default_factory=dict)
    untrusted: bool | str = True  # its source, if somebody has declared it so
    internal: bool = False
    call: Call | None = None
    reply: ChatMessage | None = None

    def render(self, number: int, datamark: bool) -> str:
        # Only distrust is shown: a "trusted" label would lend the item authority.
        facts = {**self.source, "trust": "untrusted"} if self.untrusted else self.source
        return f"{label(number, facts)}\n{quote(self.text, datamark=datamark)}"


def items_from(values: Iterable[Any], argument: str, *, stable: bool = False) -> list[Excerpt]:
    return [
        _item(value, f"{argument}[{index}]", stable)
        for index, value in enumerate(listed(values, argument))
        if not (_is_entry(value) and value.mem_rev == 0)  # an empty namespace has nothing to recall
    ]


def stable_order(item: Excerpt) -> tuple[str, str, str]:
    return str(item.source.get("namespace", "")), item.text, repr(item)


def _is_entry(value: object) -> TypeGuard[Entry]:
    # By shape, so that building a prompt never has to import pydantic.
    return hasattr(value, "mem_hash") and hasattr(value, "payload") and hasattr(value, "trust")


def _item(value: Any, where: str, stable: bool) -> Excerpt:
    if _is_entry(value):
        return _entry_item(value, where, stable)
    if not isinstance(value, ToolResult):
        return Excerpt(as_text(value, where, stable))
    facts = {"tool": value.name, "call": value.call_id, "error": bool(value.is_error)}
    source = {key: fact for key, fact in facts.items() if fact}
    call = Call(exact(value.call_id), exact(value.name), as_text(value.arguments, where)) if value.call_id else None
    reply = None if value.reply is None else read_reply(value.reply, value.call_id, f"{where}.reply")
    untrusted = (reply.untrusted if reply else False) or not value.trusted
    return Excerpt(as_text(value.content, where, stable), source, untrusted, call=call, reply=reply)


def _entry_item(entry: Entry, where: str, stable: bool) -> Excerpt:
    payload: Any = entry.payload
    payload = json_form(payload) if hasattr(payload, "model_dump") else _payload_form(payload)
    source: dict[str, object] = {
        "namespace": entry.mem_ns,
        "revision": entry.mem_rev,
        "hash": entry.mem_hash[:_SHOWN_HASH_DIGITS],
    }
    if isinstance(payload, dict) and isinstance(evidence := payload.get("evidence"), list):
        if stable:
            evidence = sorted(evidence, key=lambda cited: (str(_name_of(cited)), as_text(cited, where, stable)))
            payload = {**payload, "evidence": evidence}
        if names := [name for name in map(_name_of, evidence) if name is not None]:
            source["cites"] = names
    return Excerpt(
        as_text(payload, where, stable),
        source,
        untrusted=getattr(entry, "_label", entry.trust != "trusted"),
        internal=entry.internal,
    )


def _payload_form(payload: Any) -> Any:
    """An entry that was read with model= may hold any type that pydantic knows."""
    try:
        json.dumps(payload)
    except (TypeError, ValueError, RecursionError):
        from pydantic_core import to_jsonable_python

        with contextlib.suppress(ValueError):  # as_text() says what is wrong with it
            return to_jsonable_python(payload, by_alias=False)
    return payload


def _name_of(citation: object) -> object:
    return citation.get("snippet_id", citation.get("source_url")) if isinstance(citation, dict) else None
