"""ΔS, the distance in meaning between two texts, and the gate built on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import GuardTripped, InvalidInput

Embed = Callable[[list[str]], Iterable[Any]]
"""Any embedding function: a list of texts in, one vector of numbers for each out."""

Verdict = Literal["pass", "warn", "stop", "not measured"]

_REPAIR_TIP = (
    "Try the smallest fix first: 1. check that the citations answer the question; "
    "2. check that the payload has the summary and evidence its reader expects; "
    "3. check that the step reads the right namespace; "
    "4. re-embed the index, with the model and metric that queries use."
)
_EMBED_TIP = "embed= takes a list of texts and returns one vector for each, all of one length."
_UNRELATED = 1.0  # ΔS of vectors that share nothing


@dataclass(frozen=True)
class Thresholds:
    """ΔS passes up to `pass_at`, stops from `stop_at` on, and warns between."""

    pass_at: float = 0.45
    stop_at: float = 0.60

    def __post_init__(self) -> None:
        if not 0 <= self.pass_at <= self.stop_at <= 2:
            raise InvalidInput(
                f"pass_at={self.pass_at} and stop_at={self.stop_at} are not ΔS thresholds.",
                "Choose 0 ≤ pass_at ≤ stop_at ≤ 2.",
            )

    def verdict(self, delta_s: float | None) -> Verdict:
        if delta_s is None:
            return "not measured"
        if delta_s >= self.stop_at:
            return "stop"
        return "pass" if delta_s <= self.pass_at else "warn"


@dataclass(frozen=True)
class Drift:
    """ΔS from what was retrieved to the question and to the anchor. None where it was not measured."""

    to_question: float | None = None
    to_anchor: float | None = None
    thresholds: Thresholds = Thresholds()

    @property
    def worst(self) -> float | None:
        return max((value for value in (self.to_question, self.to_anchor) if value is not None), default=None)

    @property
    def verdict(self) -> Verdict:
        return self.thresholds.verdict(self.worst)

    @property
    def tip(self) -> str:
        return _REPAIR_TIP if self.verdict in ("warn", "stop") else ""

    def enforce(self) -> None:
        """Raise `GuardTripped` if the verdict is "stop"."""
        if self.verdict == "stop":
            far_from = "question" if self.worst == self.to_question else "anchor"
            raise GuardTripped(
                f"What was retrieved is too far from the {far_from}: "
                f"ΔS is {self.worst:.2f}, and {self.thresholds.stop_at:.2f} or more stops.",
                self.tip,
                guard="drift",
            )


def measure_drift(
    question: str,
    retrieved: str | Iterable[str],
    anchor: str | None = None,
    *,
    embed: Embed | None,
    thresholds: Thresholds | None = None,
) -> Drift:
    """Compare what was retrieved with the question, and with an anchor: a text known to be on topic.

    Of several passages the nearest counts, since one good passage is enough to answer from.
    """
    thresholds = thresholds or Thresholds()
    if embed is None:
        return Drift(thresholds=thresholds)
    passages = [retrieved] if isinstance(retrieved, str) else list(retrieved)
    vectors = embed_all([question, *passages, *([] if anchor is None else [anchor])], embed)

    def nearest(text: str) -> float:
        return min((distance(vectors[text], vectors[passage]) for passage in passages), default=_UNRELATED)

    return Drift(nearest(question), None if anchor is None else nearest(anchor), thresholds)


def delta_s(first: str, second: str, *, embed: Embed) -> float:
    """1 − cosine of the two embeddings: 0 for the same meaning, about 1 for unrelated texts, at most 2."""
    vectors = embed_all([first, second], embed)
    return distance(vectors[first], vectors[second])


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    lengths = math.hypot(*first) * math.hypot(*second)
    if not lengths:
        return _UNRELATED
    cosine = math.fsum(a * b for a, b in zip(first, second, strict=True)) / lengths
    return round(1 - max(-1.0, min(1.0, cosine)), 9)  # so that rounding noise cannot cross a threshold


def embed_all(texts: Sequence[str], embed: Embed) -> dict[str, list[float]]:
    """Each distinct text's vector, from one call."""
    for text in texts:
        if not isinstance(text, str):
            raise InvalidInput(f"ΔS compares texts, not {type(text).__name__}.", "Pass the passage's text.")
    distinct = list(dict.fromkeys(texts))
    returned = embed(list(distinct))
    try:
        vectors = [[float(number) for number in vector] for vector in returned]
    except (TypeError, ValueError):
        raise InvalidInput("The embedding function did not return a list of vectors.", _EMBED_TIP) from None
    if len(vectors) != len(distinct):
        raise InvalidInput(
            f"The embedding function returned {len(vectors)} vectors for {len(distinct)} texts.", _EMBED_TIP
        )
    if len({len(vector) for vector in vectors}) > 1 or not all(vectors):
        raise InvalidInput("The embedding function returned empty or unequal vectors.", _EMBED_TIP)
    if not all(math.isfinite(sum(vector)) for vector in vectors):
        raise InvalidInput("The embedding function returned NaN or infinity.", "Check the model and its input.")
    return dict(zip(distinct, vectors, strict=True))
