import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memfence_redis.diagnostics import Thresholds, calibrate, coverage, delta_s, lambda_trend, measure_drift
from memfence_redis.errors import GuardTripped, InvalidInput


def embed(texts):
    """The text "0.3" lies at ΔS 0.3 from the text "0"."""
    return [[5 * math.cos(angle), 5 * math.sin(angle)] for angle in (math.acos(1 - float(text)) for text in texts)]


@pytest.mark.parametrize("expected", [0, 0.25, 1, 2])
def test_delta_s_is_one_minus_cosine(expected):
    assert delta_s("0", str(expected), embed=embed) == expected


def test_a_zero_vector_is_unrelated_to_everything():
    assert delta_s("a", "b", embed=lambda texts: [[0, 0], [1, 0]]) == 1


@pytest.mark.parametrize(
    ("passage", "verdict"), [("0.45", "pass"), ("0.451", "warn"), ("0.599", "warn"), ("0.6", "stop")]
)
def test_the_default_thresholds_and_their_edges(passage, verdict):
    drift = measure_drift("0", passage, embed=embed)
    assert drift.verdict == verdict
    assert bool(drift.tip) == (verdict != "pass")


def test_the_nearest_passage_counts_and_none_at_all_stops():
    assert measure_drift("0", ["0.9", "0.2"], embed=embed).to_question == 0.2
    assert measure_drift("0", [], embed=embed).verdict == "stop"


def test_a_stop_raises_with_the_fixes_in_order():
    measure_drift("0", "0.5", embed=embed).enforce()
    with pytest.raises(GuardTripped, match=r"anchor: ΔS is 0\.90.*citations.*payload.*namespace.*re-embed") as caught:
        measure_drift("0.1", "0", anchor="0.9", embed=embed).enforce()
    assert caught.value.guard == "drift"


def test_without_an_embedder_nothing_is_measured_or_stopped():
    drift = measure_drift("q", "p", embed=None)
    drift.enforce()
    assert (drift.verdict, drift.to_question, drift.to_anchor) == ("not measured", None, None)


@pytest.mark.parametrize(
    ("vectors", "cause"),
    [
        ([0.1, 0.2], "list of vectors"),
        ([[1]], "1 vectors for 2 texts"),
        ([[1], [1, 2]], "unequal"),
        ([[], []], "empty"),
        ([[1], [math.nan]], "NaN"),
    ],
)
def test_a_faulty_embedding_function_is_named(vectors, cause):
    with pytest.raises(InvalidInput, match=cause):
        delta_s("a", "b", embed=lambda texts: vectors)


@pytest.mark.parametrize("limits", [(0.7, 0.6), (-1, 1), (0, 45), (math.nan, 1)])
def test_impossible_thresholds_are_refused(limits):
    with pytest.raises(InvalidInput):
        Thresholds(*limits)


spans = st.tuples(st.integers(0, 40), st.integers(1, 20)).map(lambda span: (span[0], sum(span)))


@given(spans, st.lists(spans, max_size=6))
def test_coverage_is_the_share_of_characters_cited(target, cited):
    inside = [any(start <= at < end for start, end in cited) for at in range(*target)]
    assert coverage(target, cited) == sum(inside) / len(inside)


@pytest.mark.parametrize(("target", "cited"), [((3, 3), []), ((0, 9), [(5, 2)]), ((0, 9), [0, 9]), ("09", [])])
def test_coverage_refuses_what_is_not_a_span(target, cited):
    with pytest.raises(InvalidInput):
        coverage(target, cited)


@pytest.mark.parametrize(
    ("values", "state"),
    [
        ([], None),
        ([0.5], None),
        ([0.30, 0.35], "×"),
        ([0.30, 0.34], "←"),
        ([0.30, 0.32], "←"),
        ([0.30, 0.28], "→"),
        ([0.30, 0.31], "<>"),
        ([0.1, 0.1, 0.6, 0.5], "←"),  # falling, while the mean still rises
        ([0.9, 0.4, 0.4, 0.4, 0.4, 0.4], "←"),  # flat, while the mean moves
        ([0.9, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4], "<>"),  # the first value has left the window
    ],
)
def test_the_lambda_trend(values, state):
    assert lambda_trend(values) == state


def test_the_trend_refuses_unmeasured_steps():
    with pytest.raises(InvalidInput, match="not measured"):
        lambda_trend([0.3, None])


def labelled(relevant, unrelated):
    return [("0", str(value), kind) for kind, values in ((True, relevant), (False, unrelated)) for value in values]


values = st.lists(st.integers(1, 1999).map(lambda thousandths: thousandths / 1000), min_size=1, max_size=30)


@given(values, values, st.sampled_from([0, 0.1, 0.3]))
def test_calibration_keeps_both_mistakes_within_the_tolerance(relevant, unrelated, tolerance):
    shares = calibrate(labelled(relevant, unrelated), embed=embed, tolerance=tolerance).shares()
    assert shares["relevant"]["stop"] <= tolerance
    assert shares["unrelated"]["pass"] <= tolerance


def test_calibration_warns_only_between_the_two_kinds():
    found = calibrate(labelled([0.2, 0.7], [0.9, 1.0]), embed=embed)
    assert found.thresholds == Thresholds(0.701, 0.899)
    assert found.shares(Thresholds())["relevant"] == {"pass": 0.5, "warn": 0, "stop": 0.5}


def test_calibration_needs_both_kinds():
    with pytest.raises(InvalidInput, match="labelled false"):
        calibrate(labelled([0.2], []), embed=embed)
