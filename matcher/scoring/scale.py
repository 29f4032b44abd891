"""Conversions between log-odds, probabilities and fixed-point scores."""

import math
from typing import NamedTuple

import numpy as np

from matcher.errors import MIN_THRESHOLD, validate_threshold
from matcher.runtime.arrays import (
    Float64Array,
    FloatArray,
    Int32Array,
    IntArray,
)

SCORE_SCALE = 10_000  # the fixed-point score of probability 1; integer sums do not depend on order
CERTAIN_LOG_ODDS = 30.0
VETO_LOG_ODDS = -30.0
MIN_LOG_ODDS = math.log(MIN_THRESHOLD / (1 - MIN_THRESHOLD))  # pairs that score less are not stored


def to_probability(log_odds: FloatArray) -> Float64Array:
    """Apply the logistic function, in float64."""
    return 1 / (1 + np.exp(-np.clip(log_odds.astype(np.float64), -CERTAIN_LOG_ODDS, CERTAIN_LOG_ODDS)))


def to_fixed_point_scores(log_odds: FloatArray) -> Int32Array:
    """Return the probabilities as integers from 0 to SCORE_SCALE."""
    return np.rint(to_probability(log_odds) * SCORE_SCALE).astype(np.int32)


def to_fixed_point_threshold(threshold: float) -> int:
    """Return the lowest fixed-point score that reaches the probability `threshold`.

    Raises:
        MatcherError: `threshold` is not a number from MIN_THRESHOLD to 1.
    """
    # Rounding removes the representation error of a product such as 0.07 * 10_000.
    return math.ceil(round(validate_threshold(threshold) * SCORE_SCALE, 6))


class ScoredPairs(NamedTuple):
    """Pairs of record indices. In a link, the query is on the left."""

    left: IntArray
    right: IntArray
    log_odds: FloatArray
