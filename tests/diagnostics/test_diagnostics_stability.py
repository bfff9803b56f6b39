import pytest

from memfence_redis.diagnostics import Trial, aprobe_stability, probe_stability
from memfence_redis.errors import InvalidInput


def test_three_wordings_by_two_seeds_and_one_reorder():
    asked = []
    probe_stability(lambda trial: asked.append(trial) or [], "A?", ["B?", "C?"])
    assert asked == [
        *(Trial(text, seed) for text in ("A?", "B?", "C?") for seed in (0, 1)),
        Trial("A?", 0, True),
    ]


@pytest.mark.parametrize("question", ["Who won?", "who won", "?"])
def test_missing_paraphrases_are_made_up_to_three_wordings(question):
    assert len({trial.question for trial in probe_stability(lambda trial: [], question).cited}) == 3


@pytest.mark.parametrize(
    ("pipeline", "state", "across_seeds", "after_reorder", "variance"),
    [
        (lambda trial: ["a", "b"] if trial.seed else ["b", "a"], "→", "→", "→", 0),
        (lambda trial: ["a", trial.seed], "<>", "<>", "→", 2 / 3),
        (lambda trial: [trial.seed], "×", "×", "→", 1),
        (lambda trial: [trial.question], "×", "→", "→", 0),
        (lambda trial: [trial.reorder], "×", "→", "×", 0),
        (lambda trial: [], "←", "←", "←", 0),
    ],
)
def test_states_and_variance(pipeline, state, across_seeds, after_reorder, variance):
    found = probe_stability(pipeline, "Who won?")
    assert (found.state, found.across_seeds, found.after_reorder) == (state, across_seeds, after_reorder)
    assert found.seed_variance == pytest.approx(variance)
    assert ("variance clamp" in found.tip) == (state in ("<>", "×"))


async def test_an_async_pipeline_may_return_evidence():
    async def pipeline(trial):
        return [{"snippet_id": "a", "offsets": [0, trial.seed]}]

    assert set((await aprobe_stability(pipeline, "Who won?")).cited.values()) == {frozenset("a")}


@pytest.mark.parametrize("returned", ["an answer", None, [{"text": "x"}]])
def test_a_pipeline_must_return_citations(returned):
    with pytest.raises(InvalidInput, match="snippet ids"):
        probe_stability(lambda trial: returned, "Who won?")


def test_one_seed_is_refused():
    with pytest.raises(InvalidInput, match="two different seeds"):
        probe_stability(lambda trial: [], "Who won?", seeds=[1, 1])
