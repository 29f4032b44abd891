"""Fit a weight for each common unmatched token, on top of the trees' log-odds."""

from collections.abc import Sequence

import numpy as np

from matcher.api.training.regression import build_token_matrix, fit_ridge_logistic
from matcher.runtime.arrays import Float64Array
from retraining.examples import Examples

_MIN_FIRST_TOKEN_COUNT = 6  # a token that occurs with fewer brands would memorize those companies
_L2_PENALTY = 4.0
_MIN_WEIGHT = 0.1


def fit_token_weights(example_sets: Sequence[Examples], log_odds: Sequence[Float64Array]) -> dict[str, float]:
    """Fit an L2-penalized logistic regression whose offset is `log_odds`. Return the weights by token, ascending."""
    hashes = np.concatenate([examples.unmatched_tokens for examples in example_sets])
    first_tokens = np.concatenate([examples.first_tokens for examples in example_sets])
    labels = np.concatenate([examples.labels for examples in example_sets])
    weights = np.concatenate([examples.weights for examples in example_sets])
    offsets = np.concatenate(log_odds)
    matrix, token_hashes = build_token_matrix(hashes, first_tokens, _MIN_FIRST_TOKEN_COUNT)
    if not len(token_hashes):
        return {}
    fitted = fit_ridge_logistic(matrix, offsets, labels, weights, _L2_PENALTY).round(2)
    strings = {token_hash: token for examples in example_sets for token_hash, token in examples.token_strings.items()}
    by_weight = sorted(zip(fitted.tolist(), (strings[token_hash] for token_hash in token_hashes.tolist()), strict=True))
    return {token: weight for weight, token in by_weight if abs(weight) >= _MIN_WEIGHT}
