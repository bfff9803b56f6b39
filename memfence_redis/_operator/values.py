"""JSON values as people type and read them, with integers exact at any size."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, NotRequired, TypedDict

from .._store import canonical
from .._util.text import json_values
from ..errors import InvalidInput
from ..models import Entry
from .marks import Piece, marked

_LONGEST_ALIGNED = 1000  # aligning two lists takes quadratic time or worse
_ABSENT = object()
_SHORT = 80
# Letters and marks that draw nothing. The other such characters are known by their category.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]")
_NOT_ASCII = re.compile(r"[^\n -~]")


def compact(value: Any) -> str:
    return canonical.encode(value, canonical.NO_LIMITS)[0].decode()


def pretty(value: Any, indent: str = "") -> str:
    flat, inner = compact(value), indent + "  "
    if len(flat) <= 40 or not isinstance(value, dict | list):
        return flat
    if isinstance(value, list):
        rows = [inner + pretty(item, inner) for item in value]
    else:
        rows = [f"{inner}{compact(key)}: {pretty(item, inner)}" for key, item in value.items()]
    return f"{flat[0]}\n" + ",\n".join(rows) + f"\n{indent}{flat[-1]}"


def revealed(text: str) -> str:
    """JSON text, with an escape for each character that would not be seen, or be taken for a plain space."""

    def shown(match: re.Match[str]) -> str:
        character, before = match[0], text[match.start() - 1 : match.start()]
        is_hidden = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp", "Zs") or _BLANK.match(character)
        is_emoji = character in "\u200d\ufe0f" and before > "\xff" and unicodedata.category(before) in ("So", "Sk")
        return json.dumps(character)[1:-1] if is_hidden and not is_emoji else character

    return _NOT_ASCII.sub(shown, text)


def short_first(value: Any) -> Any:
    """The same value with its long fields last, so that a pasted document does not push an amount out of sight."""
    if isinstance(value, list):
        return [short_first(item) for item in value]
    if not isinstance(value, dict):
        return value
    order = sorted(value, key=lambda name: max(len(compact(value[name])), _SHORT))
    return {name: short_first(value[name]) for name in order}


def to_judge(value: Any, *, lines: bool = False) -> str:
    """A value as it is shown to whoever decides about it."""
    text = pretty(short_first(value))
    if not lines:  # JSON has no line breaks but those of the layout, and outside its strings, no other spaces
        text = re.sub(r'("(?:[^"\\]++|\\.)*+")|\s+', lambda match: match[1] or "", text)
    return revealed(text)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def gist(payload: Any, most: int = 80) -> str:
    """The start of the payload's "summary" field if it has one, or else of its JSON."""
    summary = payload.get("summary") if isinstance(payload, dict) else None
    return clipped(summary if isinstance(summary, str) and summary else compact(payload), most)


def parse(text: str, name: str) -> Any:
    tip = """Give one JSON value, such as {"id": 7}, or "text" with its double quotes."""
    values = [value for _, value in json_values(text, name, tip)]
    if len(values) != 1:
        raise InvalidInput(f"{name} holds {len(values)} JSON values.", tip)
    return values[0]


def tags_in(texts: Iterable[str]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for name, equals, value in (text.partition("=") for text in texts):
        if not equals:
            raise InvalidInput(f"The tag {name[:80]!r} has no value.", "Write it like invoice=INV-77.")
        if tags.setdefault(name, value) != value:
            raise InvalidInput(f"The tag {name[:80]!r} has two values.", "A run has one value for each name.")
    return tags


class Change(TypedDict):
    """Something added has no `before`, and something removed no `after`."""

    path: str
    before: NotRequired[Any]
    after: NotRequired[Any]


def changes(before: Any, after: Any, path: str = "payload") -> Iterator[Change]:
    """Where two values differ. They are compared as stored, so 1, 1.0 and true are three values."""
    if before is _ABSENT:
        yield {"path": path, "after": after}
    elif after is _ABSENT:
        yield {"path": path, "before": before}
    elif compact(before) == compact(after):
        return
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            step = f".{key}" if key.isidentifier() else f"[{compact(key)}]"
            yield from changes(before.get(key, _ABSENT), after.get(key, _ABSENT), path + step)
    elif isinstance(before, list) and isinstance(after, list):
        for old, new in _unequal_spans([*map(compact, before)], [*map(compact, after)]):
            for was, now in zip_longest(old, new):
                pair = _ABSENT if was is None else before[was], _ABSENT if now is None else after[now]
                yield from changes(*pair, f"{path}[{was if now is None else now}]")
    else:
        yield {"path": path, "before": before, "after": after}


def sides(change: Change) -> tuple[list[Piece], list[Piece]]:
    """What was there and what is, to be read. A side that is absent has no pieces."""
    old, new = (revealed(pretty(change.get(side))) if side in change else "" for side in ("before", "after"))
    if old and new:
        return marked(old, new)
    return [Piece(old, False)] if old else [], [Piece(new, False)] if new else []


def _unequal_spans(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    """Lines two lists up, so that an item put in front does not make all the others look changed."""
    if max(len(old), len(new)) <= _LONGEST_ALIGNED:
        spans = difflib.SequenceMatcher(None, old, new).get_opcodes()
        return [(range(a, b), range(c, d)) for kind, a, b, c, d in spans if kind != "equal"]
    shorter = min(len(old), len(new))
    same_end = next((count for count in range(shorter) if old[-1 - count] != new[-1 - count]), shorter)
    same_start = next((at for at in range(shorter - same_end) if old[at] != new[at]), shorter - same_end)
    return [(range(same_start, len(old) - same_end), range(same_start, len(new) - same_end))]


def diff(before: Entry, after: Entry) -> Iterator[Change]:
    """An empty namespace has no payload, which is not the same as a payload of null."""
    if before.mem_rev != after.mem_rev:
        yield from changes(before.payload if before.mem_rev else _ABSENT, after.payload if after.mem_rev else _ABSENT)
