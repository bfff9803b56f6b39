"""ΔS thresholds for a user's own model and texts, from pairs labelled relevant or not."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import InvalidInput
from ._drift import Embed, Thresholds, Verdict, distance, embed_all

_STEPS = 1000  # thresholds are given to three decimals


class Pair(NamedTuple):
    """A question, a passage, and whether the passage answers the question."""

    question: str
    passage: str
    relevant: bool


@dataclass(frozen=True)
class Calibration:
    """The thresholds found, and the ΔS values of the relevant and the unrelated pairs, in rising order."""

    thresholds: Thresholds
    relevant: Sequence[float]
    unrelated: Sequence[float]

    def shares(self, thresholds: Thresholds | None = None) -> dict[str, dict[Verdict, float]]:
        """How each kind of pair is judged, by these thresholds or others: `shares()["relevant"]["stop"]`."""
        judge = (thresholds or self.thresholds).verdict
        verdicts: tuple[Verdict, ...] = ("pass", "warn", "stop")
        return {
            kind: {verdict: sum(judge(value) == verdict for value in values) / len(values) for verdict in verdicts}
            for kind, values in (("relevant", self.relevant), ("unrelated", self.unrelated))
        }


def calibrate(pairs: Iterable[tuple[str, str, bool]], *, embed: Embed, tolerance: float = 0.01) -> Calibration:
    """Thresholds that stop at most `tolerance` of relevant pairs, and pass at most that share of others."""
    if not 0 <= tolerance < 0.5:
        raise InvalidInput(f"tolerance={tolerance} is out of range.", "Give a share from 0 to below 0.5.")
    labelled = [Pair(*pair) for pair in pairs]
    if {pair.relevant for pair in labelled} != {True, False}:
        raise InvalidInput(
            "Calibration needs pairs labelled true and pairs labelled false, and no other label.",
            "Give passages that answer their question and passages that do not, a hundred or more of each.",
        )
    vectors = embed_all([text for pair in labelled for text in (pair.question, pair.passage)], embed)
    relevant, unrelated = (
        sorted(distance(vectors[pair.question], vectors[pair.passage]) for pair in labelled if pair.relevant == kind)
        for kind in (True, False)
    )
    above_relevant = math.floor(_in_steps(relevant[-1 - int(tolerance * len(relevant))])) + 1
    below_unrelated = math.ceil(_in_steps(unrelated[int(tolerance * len(unrelated))])) - 1
    # Whether the two kinds overlap or leave a gap, the stretch between their edges is where to warn.
    pass_at, stop_at = sorted(min(max(edge / _STEPS, 0), 2) for edge in (above_relevant, below_unrelated))
    return Calibration(Thresholds(pass_at, stop_at), relevant, unrelated)


def _in_steps(delta_s: float) -> float:
    return round(delta_s * _STEPS, 6)  # 1.001 × 1000 is a little under 1001 in floating point
