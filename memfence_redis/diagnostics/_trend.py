"""The λ trend: which way a chain's ΔS is going."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import StrEnum
from statistics import fmean

from ..errors import InvalidInput

_WINDOW = 5
_JUMP = 0.04
_FLAT = 0.02
_DIGITS = 9  # 0.34 − 0.30 is a little over 0.04 in floating point


class Lambda(StrEnum):
    """A λ state. Each is also its symbol, as text."""

    CONVERGENT = "→"
    RECURSIVE = "<>"
    DIVERGENT = "←"
    CHAOTIC = "×"


def lambda_trend(values: Sequence[float]) -> Lambda | None:
    """The state after the last of these ΔS values, oldest first. Only the last six matter."""
    recent = list(values[-_WINDOW - 1 :])
    for value in recent:
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise InvalidInput(f"{value!r} is not a ΔS value.", "Leave out steps that were not measured.")
    if len(recent) < 2:
        return None
    change = round(recent[-1] - recent[-2], _DIGITS)
    mean_change = round(fmean(recent[-_WINDOW:]) - fmean(recent[:-1]), _DIGITS)
    if change > _JUMP:
        return Lambda.CHAOTIC
    if change <= -_FLAT and mean_change <= 0:
        return Lambda.CONVERGENT
    if abs(change) < _FLAT and abs(mean_change) < _FLAT:
        return Lambda.RECURSIVE
    return Lambda.DIVERGENT
