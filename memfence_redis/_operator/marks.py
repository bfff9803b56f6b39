"""Marks where two texts differ, and leaves out what is far from any difference."""

import difflib
import re
from collections.abc import Iterator
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

# Sentences and lines are lined up first, and then the words of those that differ. In JSON, a line ends with \n.
_BREAKS = re.compile(r"(?<=\n)|(?<=\\n)|(?<=[.!?] )"), re.compile(r"(?<=\s)(?=\S)")
_MOST_ALIGNED = 3000
_CONTEXT, _LONGEST_WORD = 60, 40


class Piece(NamedTuple):
    text: str
    is_changed: bool


def marked(before: str, after: str) -> tuple[list[Piece], list[Piece]]:
    """Each side, in pieces. Where the sides have nothing in common, nothing is marked."""
    spans = [
        ("".join(old for old, _ in alike), "".join(new for _, new in alike))
        for alike in (list(run) for _, run in groupby(_spans(before, after, 0), lambda span: span[0] == span[1]))
    ]
    if len(spans) == 1:
        return [Piece(before, False)], [Piece(after, False)]
    sides: tuple[list[Piece], list[Piece]] = [], []
    for place, (old, new) in enumerate(spans):
        if old == new:
            old = new = _shortened(old, _CONTEXT * (place > 0), _CONTEXT * (place < len(spans) - 1))
        for side, text in zip(sides, (old, new), strict=True):
            side += [Piece(text, old != new)] if text else []
    return sides


def _shortened(text: str, start: int, end: int) -> str:
    hidden = len(text) - start - end
    return text if hidden < 2 * _CONTEXT else f"{text[:start]}…({hidden:,} characters)…{text[len(text) - end :]}"


def _spans(before: str, after: str, level: int) -> Iterator[tuple[str, str]]:
    if before == after or not (before and after):
        yield from [(before, after)] if before or after else []
    elif level < len(_BREAKS):
        for old, new in _aligned(_BREAKS[level].split(before), _BREAKS[level].split(after)):
            yield from _spans(old, new, level + 1)
    elif min(len(before), len(after)) > _LONGEST_WORD:
        for old, new in _around_the_change(before, after):
            yield from [(old, new)] if old or new else []
    else:
        yield before, after


def _around_the_change(before: str, after: str) -> list[tuple[str, str]]:
    start = commonprefix([before, after])  # noqa: RUF071 (by characters, as is meant)
    before, after = before[len(start) :], after[len(start) :]
    end = commonprefix([before[::-1], after[::-1]])[::-1]  # noqa: RUF071
    return [(start, start), (before.removesuffix(end), after.removesuffix(end)), (end, end)]


def _aligned(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    start = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    yield "".join(old[:start]), "".join(new[:start])
    old, new = old[start:], new[start:]
    ends = zip(reversed(old), reversed(new), strict=False)
    end = next((at for at, (a, b) in enumerate(ends) if a != b), min(len(old), len(new)))
    same = "".join(old[len(old) - end :])
    old, new = old[: len(old) - end], new[: len(new) - end]
    if len(old) == len(new) and 2 * sum(map(str.__ne__, old, new)) <= len(old):
        yield from zip(old, new, strict=True)
    elif max(len(old), len(new)) <= _MOST_ALIGNED:
        for _, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
            yield "".join(old[a:b]), "".join(new[c:d])
    else:
        yield "".join(old), "".join(new)
    yield same, same
