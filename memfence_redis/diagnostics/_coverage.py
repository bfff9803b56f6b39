"""How much of a target span the citations cover."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..errors import InvalidInput

COVERAGE_TARGET = 0.70


def coverage(target: Sequence[int], cited: Iterable[Sequence[int]]) -> float:
    """The share of `target` inside any cited span. Spans are [start, end) in the same document."""
    start, end = _span(target)
    if start == end:
        raise InvalidInput(f"The target span {target!r} is empty.", "Give the offsets of the answer's text.")
    covered, reached = 0, start
    for left, right in sorted(map(_span, cited)):
        left, right = max(left, reached), min(right, end)
        if left < right:
            covered, reached = covered + right - left, right
    return covered / (end - start)


def _span(offsets: Sequence[int]) -> tuple[int, int]:
    match offsets:
        case (int(start), int(end)) if 0 <= start <= end:
            return start, end
    raise InvalidInput(f"{offsets!r} is not a span.", "Offsets are [start, end], whole numbers, 0 ≤ start ≤ end.")
