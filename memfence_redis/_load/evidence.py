"""The evidence for and against each guarantee."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

GUARANTEES = (
    "linear-head",
    "one-writer",
    "atomic-step",
    "in-order",
    "effect-once",
    "join-once",
    "resend-safe",
    "intact",
    "contained",
    "faithful",
    "same-replay",
    "submit-once",
    "signal-once",
    "true-stream",
    "tidy",
)
_EXAMPLES = 3


class Evidence:
    """`lossy` holds the spans of time in which a failover was allowed to lose what Redis had acknowledged."""

    def __init__(self) -> None:
        self.lossy: list[tuple[float, float]] = []
        self.checked: Counter[str] = Counter()
        self.probed: Counter[str] = Counter()  # how many of those checks the probes made, before the load
        self.violations: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.losses: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def expect(self, guarantee: str, check: str, holds: object, detail: object, at: Sequence[float] = ()) -> bool:
        """Records one check, and returns whether it held.

        `at` holds the times of the writes that it rests on. If one is in a lossy span, a failure counts as a loss
        to the failover, not as a violation.
        """
        self.checked[guarantee] += 1
        if holds:
            return True
        if any(start <= moment <= end for start, end in self.lossy for moment in at):
            self.losses[check] += 1
        else:
            self.violations[guarantee][check] += 1
            if self.violations[guarantee][check] <= _EXAMPLES:
                self._examples[guarantee].append(f"{check}: {detail}")
        return False

    def losses_since(self, moment: float) -> list[float]:
        """An `at` for writes of which it is only known that they came after that moment."""
        return [end for _, end in self.lossy if end >= moment]

    def count(self, check: str) -> int:
        return sum(checks[check] for checks in self.violations.values())

    def verdict(self, guarantee: str) -> dict[str, Any]:
        failed, checked = self.violations.get(guarantee, Counter()), self.checked[guarantee]
        return {
            "verdict": "violated" if failed else "pass" if checked else "not exercised",
            "checks": checked,
            "probes_only": 0 < checked == self.probed[guarantee],
            "violations": dict(failed),
            "examples": list(dict.fromkeys(self._examples[guarantee])),
        }
