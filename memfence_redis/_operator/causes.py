"""Dead letters, grouped by role and cause."""

import re
from collections import defaultdict
from typing import NamedTuple

from .._redis.requests import Call, Op, for_each
from .._runs.attention import KINDS
from .._runs.bulk import in_pages
from .._store import reads
from .._store.indexes import BAND
from .._store.keys import Partition
from .._store.store import Store
from ..client import MemFence
from ..errors import Damaged
from .asking import ask
from .remembering import Remembered

_PAGE = 500
_MOST_MESSAGES = 5  # with more, an exception's message names its input, and only its class tells causes apart
_PARTICULAR = re.compile(r"""\B'[^']*'|"[^"]*"|[\w.-]*\d[\w-]*""")


class DeadLetter(NamedTuple):
    task_id: str
    step_id: int
    died: int
    run_id: str
    role: str
    error: str


class Cause(NamedTuple):
    """`text` is what the errors have in common, with "…" for what differs. The newest letter is the first."""

    role: str
    text: str
    letters: list[DeadLetter]


_known = Remembered[dict[bytes, DeadLetter]](1)


def causes(fence: MemFence) -> list[Cause]:
    """The largest first. Only the letters that are new since the last call are read."""
    letters = ask(fence, _dead_letters, _known.get(fence, None) or {})
    _known.put(fence, None, letters)
    return _grouped(sorted(letters.values(), key=lambda letter: (-letter.died, letter)))


def _grouped(letters: list[DeadLetter]) -> list[Cause]:
    kinds = defaultdict[tuple[str, str], dict[str, list[DeadLetter]]](dict)
    for letter in letters:
        kind, colon, message = letter.error[:300].partition(":")
        kind, message = (kind, colon + message) if kind.isidentifier() else ("", letter.error[:300])
        kinds[letter.role, kind].setdefault(_PARTICULAR.sub("…", message), []).append(letter)
    found = []
    for (role, kind), messages in kinds.items():
        if len(messages) > _MOST_MESSAGES:
            messages = {": …": sorted((one for some in messages.values() for one in some), key=lambda one: -one.died)}
        for message, some in messages.items():
            is_same = len({letter.error for letter in some}) == 1
            found.append(Cause(role, some[0].error[:300] if is_same else (kind + message).removeprefix(": "), some))
    return sorted(found, key=lambda cause: (-len(cause.letters), cause.role, cause.text))


def _dead_letters(store: Store, known: dict[bytes, DeadLetter]) -> Op[dict[bytes, DeadLetter]]:
    def read(item: tuple[bytes, int]) -> Op[DeadLetter | None]:
        _, step_id, task_id = item[0].decode().split(" ", 2)
        try:
            step = yield from reads.step(store, task_id, int(step_id))
        except Damaged:
            return None
        if not step or "dead" not in step:
            return None
        return DeadLetter(task_id, step["id"], item[1], step["run"], step["role"], step["attempts"].get("error", ""))

    pages = yield from for_each(_listed_in, (yield from store.open()).partitions)
    listed = {member: died for page in pages for member, died in page.items()}
    found = {member: letter for member, letter in known.items() if listed.get(member) == letter.died}
    new = [item for item in listed.items() if item[0] not in found]
    letters = yield from in_pages(read, new)
    return found | {member: letter for (member, _), letter in zip(new, letters, strict=True) if letter}


def _listed_in(partition: Partition) -> Op[dict[bytes, int]]:
    low, found, start = 2 * BAND * KINDS.index("dead_letter"), dict[bytes, int](), 0
    while True:
        scores = low, low + 2 * BAND - 1, "BYSCORE", "LIMIT", start, _PAGE, "WITHSCORES"
        flat = yield Call(partition.slot, ("ZRANGE", partition.key("attention"), *scores))
        found |= {member: int(float(score)) % BAND for member, score in zip(flat[::2], flat[1::2], strict=True)}
        if len(flat) < 2 * _PAGE:
            return found
        start += _PAGE
