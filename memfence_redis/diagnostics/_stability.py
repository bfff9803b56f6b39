"""λ stability: whether a pipeline cites the same things when nothing that matters has changed."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

from ..errors import InvalidInput
from ._trend import Lambda

_WORDINGS = 3
_BEST_TO_WORST = (Lambda.CONVERGENT, Lambda.RECURSIVE, Lambda.CHAOTIC, Lambda.DIVERGENT)
_CLAMP_TIP = (
    "Apply the variance clamp: build prompts with stable=True, keep one layout_hash for the task, "
    "and break ties in retrieval by snippet id."
)
_CITE_TIP = "The pipeline cited nothing. Have it return the ids of the snippets that its answer rests on."


@dataclass(frozen=True)
class Trial:
    """One run that the probe asks of a pipeline. Pass `reorder` on to `Prompt`."""

    question: str
    seed: int
    reorder: bool = False


@dataclass(frozen=True)
class Stability:
    """What each trial cited, and how far the trials agree."""

    cited: Mapping[Trial, frozenset[str]]

    @property
    def state(self) -> Lambda:
        """Over all trials: `→` the same citations, `<>` some common to all, `×` none, `←` no citations."""
        return _agreement(list(self.cited.values()))

    @property
    def across_seeds(self) -> Lambda:
        """The state between seeds alone, for the wording where it is worst."""
        return max(map(_agreement, self._by_wording()), key=_BEST_TO_WORST.index)

    @property
    def after_reorder(self) -> Lambda:
        """The state between the reordered trial and the same trial in the usual order."""
        trial = next(trial for trial in self.cited if trial.reorder)
        return _agreement([self.cited[trial], self.cited[Trial(trial.question, trial.seed)]])

    @property
    def seed_variance(self) -> float:
        """The mean share of citations that two seeds do not have in common (Jaccard distance), 0 to 1."""
        return fmean(
            len(first ^ second) / len(first | second) if first | second else 0.0
            for runs in self._by_wording()
            for first, second in combinations(runs, 2)
        )

    @property
    def tip(self) -> str:
        return {Lambda.CONVERGENT: "", Lambda.DIVERGENT: _CITE_TIP}.get(self.state, _CLAMP_TIP)

    def _by_wording(self) -> list[list[frozenset[str]]]:
        runs: dict[str, list[frozenset[str]]] = {}
        for trial, cited in self.cited.items():
            if not trial.reorder:
                runs.setdefault(trial.question, []).append(cited)
        return list(runs.values())


def probe_stability(
    pipeline: Callable[[Trial], Iterable[Any]],
    question: str,
    paraphrases: Sequence[str] = (),
    *,
    seeds: Sequence[int] = (0, 1),
) -> Stability:
    """Run `pipeline` on each wording with each seed, and once with the headers reordered.

    The pipeline returns what it cited: snippet ids, or evidence items that have one. Too few paraphrases
    are made up to three wordings by changes of form alone, which is a weaker test.
    """
    return Stability({trial: _ids(pipeline(trial)) for trial in _trials(question, paraphrases, seeds)})


async def aprobe_stability(
    pipeline: Callable[[Trial], Awaitable[Iterable[Any]]],
    question: str,
    paraphrases: Sequence[str] = (),
    *,
    seeds: Sequence[int] = (0, 1),
) -> Stability:
    """`probe_stability` for an async pipeline. The trials run one after another."""
    return Stability({trial: _ids(await pipeline(trial)) for trial in _trials(question, paraphrases, seeds)})


def _trials(question: str, paraphrases: Sequence[str], seeds: Sequence[int]) -> list[Trial]:
    if not isinstance(question, str) or not question.strip() or isinstance(paraphrases, str):
        raise InvalidInput("The probe needs one question.", "Pass it as text, and its paraphrases as a list.")
    if len(set(seeds)) < 2:
        raise InvalidInput(f"seeds={seeds!r} leaves nothing to compare.", "Give two different seeds or more.")
    given = list(dict.fromkeys([question, *paraphrases]))
    made_up = [
        question.lower().rstrip("?. ") or question,
        f"Please tell me: {question}",
        f"Question: {question}",
    ]
    wordings = list(dict.fromkeys(given + made_up))[: max(_WORDINGS, len(given))]
    trials = [Trial(wording, seed) for wording in wordings for seed in dict.fromkeys(seeds)]
    return [*trials, Trial(question, seeds[0], reorder=True)]


def _ids(cited: Iterable[Any]) -> frozenset[str]:
    tip = "Return a list of snippet ids, or of evidence items with a snippet_id."
    if isinstance(cited, str | Mapping) or not isinstance(cited, Iterable):
        raise InvalidInput(f"The pipeline returned {type(cited).__name__}, not its citations.", tip)
    ids = [item.get("snippet_id") if isinstance(item, Mapping) else getattr(item, "snippet_id", item) for item in cited]
    if None in ids:
        raise InvalidInput("The pipeline returned a citation without an id.", tip)
    return frozenset(map(str, ids))


def _agreement(runs: list[frozenset[str]]) -> Lambda:
    if not any(runs):
        return Lambda.DIVERGENT
    if len(set(runs)) == 1:
        return Lambda.CONVERGENT
    return Lambda.RECURSIVE if frozenset.intersection(*runs) else Lambda.CHAOTIC
