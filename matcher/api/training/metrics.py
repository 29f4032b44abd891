"""Accuracy measures: precision and recall of pairs, log loss, and the two definitions of B-cubed.

Both of those take three arrays of shape `(row_count,)`. For each row, and counting the row itself:
`predicted_sizes` is the size of its cluster, `actual_sizes` the size of its true entity, and `overlap_sizes` the
number of rows that are in both.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from matcher.runtime.arrays import BoolArray, FloatArray, IntArray


class BCubed(NamedTuple):
    """Precision and recall. A mean over no rows is 1: nothing is wrong, or nothing is missed."""

    precision: float
    recall: float

    @property
    def f1(self) -> float:
        return compute_f1(self.precision, self.recall)


def compute_f1(precision: float, recall: float) -> float:
    """Return the harmonic mean, or 0 if both arguments are 0."""
    return 2 * precision * recall / (precision + recall or 1)


def compute_pair_accuracy(true_positives: float, predicted: float, actual: float) -> tuple[float, float, float]:
    """Return precision, recall and F1 from counts or weights of pairs. A ratio over no pairs is 1."""
    precision, recall = (float(true_positives / total) if total else 1.0 for total in (predicted, actual))
    return precision, recall, compute_f1(precision, recall)


def compute_log_loss(log_odds: FloatArray, labels: FloatArray | BoolArray, weights: FloatArray) -> float:
    return float(weights @ (np.logaddexp(0, log_odds) - labels * log_odds))


def count_cluster_sizes(predicted_labels: ArrayLike, actual_labels: ArrayLike) -> list[IntArray]:
    """Return the three arguments of B-cubed."""
    rows = pd.DataFrame({"predicted": predicted_labels, "actual": actual_labels})
    groupings = (["predicted", "actual"], ["predicted"], ["actual"])
    return [rows.groupby(keys).actual.transform("size").to_numpy() for keys in groupings]


def _compute_mean_ratio(numerators: ArrayLike, denominators: ArrayLike) -> float:
    is_defined = np.asarray(denominators) > 0
    ratios = np.asarray(numerators)[is_defined] / np.asarray(denominators)[is_defined]
    return float(ratios.mean()) if len(ratios) else 1.0


def compute_bcubed_inclusive(overlap_sizes: ArrayLike, predicted_sizes: ArrayLike, actual_sizes: ArrayLike) -> BCubed:
    """Standard B-cubed, which `evaluate` reports: the means of overlap / predicted and of overlap / actual."""
    return BCubed(_compute_mean_ratio(overlap_sizes, predicted_sizes), _compute_mean_ratio(overlap_sizes, actual_sizes))


def compute_bcubed_exclusive(overlap_sizes: ArrayLike, predicted_sizes: ArrayLike, actual_sizes: ArrayLike) -> BCubed:
    """B-cubed without the row itself, which the accuracy page reports. A singleton earns nothing.

    Precision is the mean of (overlap - 1) / (predicted - 1) over the rows with predicted > 1; recall likewise.
    """
    return compute_bcubed_inclusive(
        *(np.asarray(sizes) - 1 for sizes in (overlap_sizes, predicted_sizes, actual_sizes))
    )
