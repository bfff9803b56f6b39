"""Measures of drift. Every number is computed here; none is taken from a model's own word."""

from ._calibration import Calibration, Pair, calibrate
from ._coverage import COVERAGE_TARGET, coverage
from ._datasets import Question, read_pairs, read_questions
from ._drift import Drift, Embed, Thresholds, delta_s, measure_drift
from ._embedder import OnnxEmbedder
from ._stability import Stability, Trial, aprobe_stability, probe_stability
from ._trend import Lambda, lambda_trend

__all__ = [
    "COVERAGE_TARGET",
    "Calibration",
    "Drift",
    "Embed",
    "Lambda",
    "OnnxEmbedder",
    "Pair",
    "Question",
    "Stability",
    "Thresholds",
    "Trial",
    "aprobe_stability",
    "calibrate",
    "coverage",
    "delta_s",
    "lambda_trend",
    "measure_drift",
    "probe_stability",
    "read_pairs",
    "read_questions",
]
