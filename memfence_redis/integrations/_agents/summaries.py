"""A summary replaces messages that are already stored. It is appended as an item that names them by their digests.

So the list stays a whole record, and nothing is lost that was appended meanwhile, or that `last=` left out.
"""

import json
from difflib import SequenceMatcher
from hashlib import sha256
from typing import Any

from .messages import Item

_EDITS = "memfence_edits"  # in the item's metadata


def edits_between(stored: list[Item], shown: list[Item], after: list[Item]) -> Item | None:
    """The metadata that makes `after` of `shown`, which is how the framework has read `stored`."""
    matcher = SequenceMatcher(None, list(map(_digest, shown)), list(map(_digest, after)), autojunk=False)
    names = list(map(_digest, stored))
    edits = [
        {"after": names[start - 1] if start else None, "drop": names[start:end], "add": after[first:last]}
        for kind, start, end, first, last in matcher.get_opcodes()
        if kind != "equal"
    ]
    for edit in edits:
        if edit["after"] is None and names:
            edit["before"] = names[0]
    return {_EDITS: edits} if edits else None


def is_summary(item: Item) -> bool:
    return isinstance(metadata := item.get("metadata"), dict) and _EDITS in metadata


def applied(items: list[Item]) -> list[Item]:
    """The conversation as the model is to see it."""
    if not any(map(is_summary, items)):
        return items
    view: list[tuple[str, Item]] = []
    for item in items:
        if is_summary(item):
            for edit in item["metadata"][_EDITS]:
                view = _edited(view, edit)
        else:
            view.append((_digest(item), item))
    return [item for _, item in view]


def _edited(view: list[tuple[str, Item]], edit: dict[str, Any]) -> list[tuple[str, Item]]:
    """Of equal items, the first is meant. If its place is gone, as after another agent's summary, it goes first."""
    places: dict[str | None, list[int]] = {}
    for at, (name, _) in enumerate(view):
        places.setdefault(name, []).append(at)
    beside = places[edit["after"]][0] + 1 if edit["after"] in places else places.get(edit.get("before"), [0])[0]
    dropped = {places[name].pop(0) for name in edit["drop"] if places.get(name)}
    at = min(dropped, default=beside)
    rest = [each for place, each in enumerate(view) if place >= at and place not in dropped]
    return [*view[:at], *((_digest(item), item) for item in edit["add"]), *rest]


def _digest(item: Item) -> str:
    return sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()[:16]
