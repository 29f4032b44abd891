"""The exact cosine self-join of any non-negative sparse matrix."""

import itertools
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from matcher.blocking.similarity_join import (
    BlockingParameters,
    SimilarPairs,
    build_inverted_index,
    compute_probe_order,
    concatenate_pairs,
    probe_index,
)
from matcher.errors import MatcherError, Parameter, check_keywords, validate_all, validate_positive_int
from matcher.names.vocabulary.weighting import SparseRows, compute_tf, scale_to_unit_norm
from matcher.runtime.arrays import compute_ranks
from matcher.runtime.parallel import Workers, count_usable_cores

if TYPE_CHECKING:
    from scipy import sparse

DEFAULT_MAX_PAIRS = 200_000_000  # about 8 GB while the result is built
_PROBE_CHUNK_SIZE = 4096


def _validate_min_cosine(min_cosine: Any) -> None:
    if not (isinstance(min_cosine, numbers.Real) and 0 < float(min_cosine) <= 1):
        raise MatcherError(Parameter("threshold"), f" must be a number above 0 and at most 1; got {min_cosine!r}.")


def _build_unit_rows(matrix: Any) -> tuple[SparseRows, int]:
    """Return the rows of `matrix` at unit length, with terms numbered rarest first, and the number of terms."""
    from scipy import sparse

    matrix = sparse.csr_matrix(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all() or (matrix.data < 0).any():
        raise MatcherError(Parameter("matrix"), " must contain only finite, non-negative numbers.")
    matrix.eliminate_zeros()
    _, column_codes, document_frequencies = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    term_count = len(document_frequencies)
    terms = compute_ranks(document_frequencies)
    shape = (matrix.shape[0], max(term_count, 1))
    renumbered = sparse.csr_matrix((matrix.data, terms[column_codes], matrix.indptr), shape)
    renumbered.sort_indices()
    offsets = renumbered.indptr.astype(np.int64)
    # Dividing by each row's maximum first prevents overflow and underflow in the squares.
    weights = scale_to_unit_norm(compute_tf(renumbered.data, offsets, "max"), offsets)
    return SparseRows(offsets, renumbered.indices.astype(np.int32), weights), term_count


@check_keywords
def cosine_pairs(
    matrix: Any, threshold: float, *, threads: int | None = None, most_pairs: int = DEFAULT_MAX_PAIRS
) -> "sparse.csr_matrix":
    """Find every pair of rows i < j whose cosine similarity is at least `threshold`. The result is exact.

    Args:
        matrix: A non-negative sparse matrix with n rows, which need not have unit length. It is not modified.
        threshold: The minimum cosine, above 0 and at most 1.
        threads: The number of threads. By default, one for each usable core.
        most_pairs: The maximum number of pairs. Each takes about 40 bytes while the result is built.

    Returns:
        An n by n CSR matrix with the cosine of each such pair at (i, j).

    Raises:
        MatcherError: If an argument is invalid, or as soon as more than `most_pairs` pairs are found.
    """
    from scipy import sparse

    validate_all(lambda: _validate_min_cosine(threshold), lambda: validate_positive_int("threads", threads))
    rows, term_count = _build_unit_rows(matrix)
    row_count = len(rows.offsets) - 1
    parameters = BlockingParameters(min_similarity=float(threshold), high_similarity=float(threshold))
    index = build_inverted_index(rows, term_count, parameters.min_similarity)
    probe_order = compute_probe_order(rows, np.arange(row_count))
    is_truncated = np.zeros(row_count, bool)
    batch_sizes: list[int] = []  # shared by the threads; append is atomic

    def join_chunk(start: int, stop: int) -> list[SimilarPairs]:
        batches = []
        for batch in probe_index(rows, probe_order[start:stop], index, parameters, is_truncated, is_self_join=True):
            batch_sizes.append(len(batch.left))
            if sum(batch_sizes) > most_pairs:
                raise MatcherError(
                    f"More than {most_pairs:,} pairs have a cosine of at least {threshold}. Increase ",
                    Parameter("threshold"),
                    " or ",
                    Parameter("most_pairs"),
                    ".",
                )
            batches.append(batch)
        return batches

    workers = Workers(threads or count_usable_cores())
    left, right, cosines = concatenate_pairs(
        itertools.chain(*workers.map_chunks(join_chunk, len(probe_order), _PROBE_CHUNK_SIZE))
    )
    return sparse.csr_matrix((np.minimum(cosines, 1, out=cosines), (left, right)), (row_count, row_count))
