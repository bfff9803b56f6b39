"""The shapes of a turn's memos and effects. People read them in a run's history.

A value that JSON cannot hold, such as NaN, is kept as text. So is every value that 0.2 stored.
"""

import copy
import json
from typing import Any, TypeVar

from .journal import Journal
from .messages import Item, Messages

T = TypeVar("T")

OUTCOME = "$outcome"  # tells what a tool gave from what a person or a reconciler has put in its place


def pack(value: T, journal: Journal) -> T | str:
    """Takes a dict or a list."""
    text = json.dumps(value)
    return plain if journal.can_hold(plain := json.loads(text)) else text


def unpack(stored: Item | str) -> Any:
    return json.loads(stored) if isinstance(stored, str) else stored


def opening(stored: Item | str) -> Item:
    if isinstance(stored, str) and not stored.startswith("{"):
        return {"name": stored, "is_from_0_2": True}
    return dict(unpack(stored))


def of_a_tool(outcome: Item | str, changes: list[Item], is_judged: bool, journal: Journal) -> Item:
    extras = {"changes": changes and pack(changes, journal), "is_judged": is_judged}
    return {OUTCOME: outcome, **{name: extra for name, extra in extras.items() if extra}}


def pack_value(value: Any, journal: Journal) -> Item | str:
    packed = pack({"value": value}, journal)
    return json.dumps(value) if isinstance(packed, str) else packed


def unpack_value(stored: Item | str) -> Any:
    return json.loads(stored) if isinstance(stored, str) else stored["value"]


def pack_reply(reply: Item, messages: Messages, journal: Journal) -> Item | str:
    """The text is moved to the top. Each piece leaves its length in its place."""
    if isinstance(packed := pack(reply, journal), str):
        return packed
    pieces = []
    for holder, key in messages.texts(packed):
        if isinstance(holder[key], str):
            pieces.append(holder[key])
            holder[key] = {"length": len(holder[key])}
    usage = {name: messages.usage(packed).get(name) or 0 for name in ("input_tokens", "output_tokens")}
    return {"text": "".join(pieces), "usage": usage, "reply": packed}


def unpack_reply(stored: Item | str, messages: Messages) -> Any:
    if isinstance(stored, str):
        return json.loads(stored)
    reply, start = copy.deepcopy(stored["reply"]), 0
    for holder, key in messages.texts(reply):
        if isinstance(holder[key], dict):
            end = start + holder[key]["length"]
            holder[key], start = stored["text"][start:end], end
    return reply
