"""Ridge logistic regression on top of fixed log-odds, with a column for each unmatched token."""

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from matcher.api.training.metrics import compute_log_loss
from matcher.runtime.arrays import Float64Array, Int64Array


def fit_ridge_logistic(
    matrix: sparse.csr_matrix, offsets: Float64Array, labels: Float64Array, weights: Float64Array, penalty: float
) -> Float64Array:
    """Minimize the weighted log loss of `offsets + matrix @ coefficients`, plus `penalty` / 2 times their square."""

    def compute_loss(coefficients: Float64Array) -> tuple[float, Float64Array]:
        scores = offsets + matrix @ coefficients
        loss = compute_log_loss(scores, labels, weights) + float(penalty * coefficients @ coefficients) / 2
        return loss, matrix.T @ (weights * (special.expit(scores) - labels)) + penalty * coefficients

    return np.asarray(optimize.minimize(compute_loss, np.zeros(matrix.shape[1]), jac=True, method="L-BFGS-B").x)


def build_token_matrix(
    unmatched_tokens: Int64Array, first_tokens: Int64Array, min_first_token_count: int
) -> tuple[sparse.csr_matrix, Int64Array]:
    """Return each example's counts of unmatched tokens, and each column's token hash.

    A token has a column if it occurs with at least `min_first_token_count` distinct `first_tokens`.
    """
    rows, columns = np.nonzero(unmatched_tokens)
    entries = pd.DataFrame({"row": rows, "hash": unmatched_tokens[rows, columns], "first_token": first_tokens[rows]})
    entries = entries[entries.groupby("hash").first_token.transform("nunique") >= min_first_token_count]
    hashes, codes = np.unique(entries.hash, return_inverse=True)
    return sparse.csr_matrix((np.ones(len(codes)), (entries.row, codes)), (len(first_tokens), len(hashes))), hashes
