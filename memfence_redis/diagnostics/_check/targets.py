"""For `memfence check`: the five targets, judged from what the runs showed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any, Literal

from .. import COVERAGE_TARGET, Drift, Embed, Lambda, Thresholds, coverage, measure_drift
from .._drift import embed_all
from .trials import Observations

_EXAMPLES = 3
_CITATIONS_READ = 3


@dataclass(frozen=True)
class Target:
    name: str
    goal: str
    verdict: Literal["pass", "fail", "not measured"]
    value: float | None
    detail: str
    tip: str = ""
    examples: Sequence[str] = ()


@dataclass(frozen=True)
class Scorecard:
    ok: bool
    questions: int
    runs: int
    failed_runs: int
    failures: list[str]
    targets: list[Target]
    answer_in_first_three: float | None


def judge(observed: Sequence[Observations], embed: Embed | None, pass_at: float, no_embedder: str) -> Scorecard:
    failures = [failure for found in observed for failure in found.failures]
    targets = [
        _delta_s(observed, embed, pass_at, no_embedder),
        _coverage(observed),
        _stability(observed),
        _none_of(
            "writes",
            "no write across namespaces or onto another head",
            [stray for found in observed for stray in found.stray_writes],
            sum(found.writes for found in observed),
            "Give each role a namespace of its own, write it with step.write, and merge with a bridge.",
        ),
        _none_of(
            "effects",
            "no duplicate effect",
            [duplicate for found in observed for duplicate in found.duplicates],
            sum(found.effects for found in observed),
            "Keep what can vary between deliveries in step.memo, and give calls that are one action one id= or key=.",
        ),
    ]
    answered = [_holds_the_answer(found) for found in observed if found.question.answers]
    return Scorecard(
        ok=not failures and all(target.verdict != "fail" for target in targets),
        questions=len(observed),
        runs=sum(len(found.cited) for found in observed),
        failed_runs=len(failures),
        failures=_commonest(failures),
        targets=targets,
        answer_in_first_three=fmean(answered) if answered else None,
    )


def _delta_s(observed: Sequence[Observations], embed: Embed | None, pass_at: float, no_embedder: str) -> Target:
    name, goal = "delta_s", f"ΔS ≤ {pass_at:g} over the paraphrases"
    if embed is None:
        return Target(name, goal, "not measured", None, no_embedder)
    vector = cache(lambda text: embed_all([text], embed)[text])

    def remembered(texts: list[str]) -> list[Any]:
        return [vector(text) for text in texts]

    def of(found: Observations) -> float:
        return fmean(
            measure_drift(trial.question, [each.text for each in cited], embed=remembered).worst or 0
            for trial, cited in found.cited.items()
            if not trial.reorder
        )

    values = [(of(found), found.question.id) for found in observed]
    mean, passed = fmean(value for value, _ in values), sum(value <= pass_at for value, _ in values)
    return Target(
        name,
        goal,
        _verdict(mean <= pass_at),
        mean,
        f"mean {mean:.3f}; met by {passed} of {len(values)} questions",
        Drift(mean, thresholds=Thresholds(pass_at, 2)).tip,
        [f"question {id}: {value:.3f}" for value, id in sorted(values, reverse=True)[:_EXAMPLES] if value > pass_at],
    )


def _coverage(observed: Sequence[Observations]) -> Target:
    name, goal = "coverage", f"coverage ≥ {COVERAGE_TARGET:.2f}"
    values = [(coverage(span, _spans(found)), found.question.id) for found in observed if (span := found.question.span)]
    if not values:
        return Target(name, goal, "not measured", None, "no question has both a context and an answer in it")
    mean, missed = fmean(value for value, _ in values), [pair for pair in values if pair[0] < COVERAGE_TARGET]
    return Target(
        name,
        goal,
        _verdict(mean >= COVERAGE_TARGET),
        mean,
        f"mean {mean:.3f}; met by {len(values) - len(missed)} of {len(values)} questions",
        "Cite more or longer passages, and check that offsets count characters of the decoded file.",
        [f"question {id}: {value:.2f}" for value, id in sorted(missed)[:_EXAMPLES]],
    )


def _spans(found: Observations) -> Iterator[tuple[int, int]]:
    """The citations as spans of the question's context: by offsets where the document is known, else by text."""
    context = found.question.context or ""
    for cited in found.first:
        if found.source_url and cited.source_url and cited.offsets:
            if cited.source_url == found.source_url and 0 <= cited.offsets[0] <= cited.offsets[1]:
                yield cited.offsets
        elif context in cited.text:
            yield 0, len(context)
        elif (start := context.find(cited.text)) >= 0:
            yield start, start + len(cited.text)


def _stability(observed: Sequence[Observations]) -> Target:
    unstable = [found for found in observed if found.stability.across_seeds != Lambda.CONVERGENT]
    probes, count = [found.stability for found in observed], len(observed)
    return Target(
        "stability",
        "λ stability → over 2 seeds",
        _verdict(not unstable),
        1 - len(unstable) / count,
        f"met by {count - len(unstable)} of {count} questions; "
        f"seed variance {fmean(probe.seed_variance for probe in probes):.3f}; "
        f"→ after the header reorder for {sum(probe.after_reorder == Lambda.CONVERGENT for probe in probes)}, "
        f"and over all wordings for {sum(probe.state == Lambda.CONVERGENT for probe in probes)}",
        unstable[0].stability.tip if unstable else "",
        [f"question {found.question.id}: {found.stability.across_seeds}" for found in unstable[:_EXAMPLES]],
    )


def _none_of(name: str, goal: str, violations: list[str], examined: int, tip: str) -> Target:
    if not (examined or violations):
        return Target(name, goal, "not measured", None, f"the runs had no {name}")
    detail = f"{len(violations)} found in {examined} {name}"
    return Target(name, goal, _verdict(not violations), len(violations), detail, tip, _commonest(violations))


def _holds_the_answer(found: Observations) -> bool:
    return any(answer in cited.text for cited in found.first[:_CITATIONS_READ] for answer in found.question.answers)


def _commonest(problems: list[str]) -> list[str]:
    return [f"{count} × {problem}" for problem, count in Counter(problems).most_common(_EXAMPLES)]


def _verdict(met: bool) -> Literal["pass", "fail"]:
    return "pass" if met else "fail"
