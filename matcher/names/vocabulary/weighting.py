"""Term frequency and inverse document frequency, and sparse rows of unit length.

| tf       |                              | idf                |                            |
|----------|------------------------------|--------------------|----------------------------|
| count    | tf                           | none               | 1                          |
| binary   | 1                            | ratio              | N / df                     |
| relative | tf / tokens in the document  | one-plus-log       | 1 + ln(N / df)             |
| max      | tf / max tf in the document | log-ratio-plus-one | ln(N / df + 1)             |
| log      | ln(1 + tf)                   | smooth             | 1 + ln((1 + N) / (1 + df)) |
"""

from typing import NamedTuple

import numpy as np

from matcher.runtime.arrays import Float64Array, Int32Array, Int64Array, IntArray, compute_offsets
from matcher.runtime.jit import kernel


class SparseRows(NamedTuple):
    """A CSR matrix. Row i has the `terms` and `weights` from `offsets[i]` to `offsets[i + 1]`, terms ascending."""

    offsets: Int64Array
    terms: Int32Array
    weights: Float64Array

    def take_rows(self, row_indices: IntArray) -> "SparseRows":
        offsets = compute_offsets(np.diff(self.offsets)[row_indices])
        selected = SparseRows(offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1]))
        _copy_rows(self, self.offsets[row_indices], selected)
        return selected


@kernel
def _copy_rows(source: SparseRows, starts: Int64Array, target: SparseRows) -> None:
    for row in range(len(starts)):
        for entry in range(target.offsets[row], target.offsets[row + 1]):
            target.terms[entry] = source.terms[starts[row] + entry - target.offsets[row]]
            target.weights[entry] = source.weights[starts[row] + entry - target.offsets[row]]


def _reduce_rows(operation: np.ufunc, values: Float64Array, offsets: IntArray) -> Float64Array:
    """Return, for each of `values`, the reduction of its row by `operation`."""
    if not len(values):
        return values
    row_lengths = np.diff(offsets)
    is_nonempty = row_lengths > 0
    return np.repeat(operation.reduceat(values, offsets[:-1][is_nonempty]), row_lengths[is_nonempty])


def compute_tf(counts: IntArray | Float64Array, offsets: IntArray, scheme: str) -> Float64Array:
    """Return the TF weight of each positive count. `offsets` delimits the documents in `counts`."""
    frequencies = counts.astype(np.float64)
    match scheme:
        case "binary":
            return np.ones_like(frequencies)
        case "relative":
            return frequencies / _reduce_rows(np.add, frequencies, offsets)
        case "max":
            return frequencies / _reduce_rows(np.maximum, frequencies, offsets)
        case "log":
            return np.log1p(frequencies)
    return frequencies


def compute_idf(document_frequencies: IntArray | Float64Array, document_count: float, scheme: str) -> Float64Array:
    """Return the IDF weight of each term. In N / df, a document frequency below 1 is raised to 1."""
    ratio = max(document_count, 1) / np.maximum(document_frequencies, 1)
    match scheme:
        case "ratio":
            return ratio
        case "one-plus-log":
            return 1 + np.log(ratio)
        case "log-ratio-plus-one":
            return np.log1p(ratio)
        case "smooth":
            return 1 + np.log((1 + document_count) / (1 + document_frequencies))
    return np.ones(len(document_frequencies))


def scale_to_unit_norm(weights: Float64Array, offsets: IntArray) -> Float64Array:
    """Scale positive `weights` so that each row has an L2 norm of 1."""
    return weights / np.sqrt(_reduce_rows(np.add, weights * weights, offsets))
