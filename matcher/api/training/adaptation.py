"""Adapt the pair model to a user's labels: a ridge logistic regression on top of its log-odds.

The penalty pulls every weight toward 0, which is the built-in model, so a few labels change little.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from matcher.api.training.labels import LabeledPairs
from matcher.api.training.metrics import compute_pair_accuracy
from matcher.api.training.regression import build_token_matrix, fit_ridge_logistic
from matcher.errors import MatcherError
from matcher.names.features.definitions import FEATURES
from matcher.resolution.clustering.scored_list import ScoredList
from matcher.runtime.arrays import Float32Array, Float64Array, Int64Array, IntArray
from matcher.scoring.adapted_model import AdaptedModel, FeatureTerm, PairAccuracy, Validation
from matcher.scoring.name_scorer import NameScorer, is_exact_match, is_vetoed

MIN_PAIR_COUNT = 20
MIN_CLASS_COUNT = 3
_FOLD_COUNT = 5
_MAX_OFFSET = 6.0  # bounds the loss of a renaming that no feature can explain
# Prior standard deviations of the weights, in log-odds. A feature's is per standard deviation of the feature.
_INTERCEPT_DEVIATION = 0.2
_FEATURE_DEVIATION = 0.3
_TOKEN_DEVIATION = 0.8
_MIN_FEATURE_SCALE = 0.35
_MIN_TOKEN_GROUP_COUNT = 2  # a token that occurs with one brand would only memorize that company
_MIN_TOKEN_WEIGHT = 0.05
_DEVIATION_SAMPLE_SIZE = 20_000
_DECIMALS = 5


class _Examples(NamedTuple):
    offsets: Float64Array  # the log-odds before training
    features: Float32Array
    unmatched_tokens: Int64Array
    labels: Float64Array
    weights: Float64Array
    groups: Int64Array  # the hash of a first token, so that one company's pairs are in one fold


def adapt_model(scored: ScoredList, pairs: LabeledPairs) -> AdaptedModel:
    """Fit a correction to the model that scored `scored`, and cross-validate it.

    Raises:
        MatcherError: There are too few labeled pairs, or too few of one class.
    """
    examples = _build_examples(scored, pairs)
    match_count = int(np.count_nonzero(examples.labels >= 0.5))
    non_match_count = len(examples.labels) - match_count
    _validate_counts(match_count, non_match_count)
    means = np.average(examples.features, axis=0, weights=examples.weights)
    scales = _FEATURE_DEVIATION / np.maximum(_compute_feature_deviations(scored), _MIN_FEATURE_SCALE)
    token_matrix, token_hashes = build_token_matrix(examples.unmatched_tokens, examples.groups, _MIN_TOKEN_GROUP_COUNT)
    columns = [np.full((len(examples.labels), 1), _INTERCEPT_DEVIATION), (examples.features - means) * scales]
    matrix = sparse.hstack([np.hstack(columns), token_matrix * _TOKEN_DEVIATION], format="csr")

    def fit_rows(rows: IntArray) -> Float64Array:
        return fit_ridge_logistic(
            matrix[rows], examples.offsets[rows], examples.labels[rows], examples.weights[rows], 1
        )

    folds = np.unique(examples.groups, return_inverse=True)[1] % _FOLD_COUNT
    held_out_log_odds = examples.offsets.copy()
    for fold in np.unique(folds):
        held_out_log_odds[folds == fold] += matrix[folds == fold] @ fit_rows(np.flatnonzero(folds != fold))
    (intercept,), feature_weights, token_weights = np.split(fit_rows(np.arange(len(folds))), [1, 1 + len(FEATURES)])
    feature_weights = (feature_weights * scales).round(_DECIMALS)
    tokens = scored.table.names.tokenized.tokens
    token_strings = tokens.strings.take(pd.Index(tokens.hashes).get_indexer(pd.Index(token_hashes))).to_pylist()
    by_weight = sorted(zip((token_weights * _TOKEN_DEVIATION).round(_DECIMALS).tolist(), token_strings, strict=True))
    return AdaptedModel(
        intercept=round(float(intercept * _INTERCEPT_DEVIATION), _DECIMALS),
        features={
            name: FeatureTerm(weight, round(mean, _DECIMALS))
            for name, weight, mean in zip(FEATURES, feature_weights.tolist(), means.tolist(), strict=True)
            if weight
        },
        token_weights={token: weight for weight, token in by_weight if abs(weight) >= _MIN_TOKEN_WEIGHT},
        validation=Validation(
            match_count,
            non_match_count,
            _measure_accuracy(examples, examples.offsets),
            _measure_accuracy(examples, held_out_log_odds),
        ),
    )


def _get_name_pairs(scored: ScoredList, left: IntArray, right: IntArray) -> tuple[NameScorer, IntArray, IntArray]:
    """Return the name scorer, and the main names of the records `left` and `right`."""
    return scored.scorer.name_scorer, scored.table.get_name_indices(left), scored.table.get_name_indices(right)


def _build_examples(scored: ScoredList, pairs: LabeledPairs) -> _Examples:
    """Omit the pairs that an exact match or a veto decides, since no weight can change them."""
    name_scorer, left_names, right_names = _get_name_pairs(scored, pairs.left, pairs.right)
    described = name_scorer.score_with_features(left_names, right_names)
    arrays = name_scorer.left
    first_tokens = arrays.tokens["hash"][arrays.token_ids[arrays.variants["token_offset"][described.variant_pairs]]]
    offsets = np.clip(scored.scorer.compute_log_odds(pairs.left, pairs.right), -_MAX_OFFSET, _MAX_OFFSET)
    examples = _Examples(
        offsets.astype(np.float64),
        described.features,
        described.unmatched_tokens,
        pairs.labels,
        pairs.weights,
        first_tokens.min(axis=1),
    )
    is_undecided = ~is_exact_match(described.features) & ~is_vetoed(described.features) & (left_names != right_names)
    return _Examples._make(array[is_undecided] for array in examples)


def _validate_counts(match_count: int, non_match_count: int) -> None:
    counts = f"{match_count:,} matching and {non_match_count:,} non-matching"
    if match_count + non_match_count < MIN_PAIR_COUNT:
        raise MatcherError(
            f"Training needs at least {MIN_PAIR_COUNT} labeled pairs of different names in the input; got {counts}."
        )
    if min(match_count, non_match_count) < MIN_CLASS_COUNT:
        raise MatcherError(
            f"Training needs at least {MIN_CLASS_COUNT} matching and {MIN_CLASS_COUNT} non-matching pairs; "
            f"got {counts}."
        )


def _compute_feature_deviations(scored: ScoredList) -> Float64Array:
    """Measure over the list's scored pairs, to which the model will apply, not only over the labeled ones."""
    graph = scored.graph
    stride = len(graph.left) // _DEVIATION_SAMPLE_SIZE + 1
    name_scorer, left, right = _get_name_pairs(scored, graph.left[::stride], graph.right[::stride])
    features = name_scorer.score_with_features(left, right).features
    return np.asarray(features.std(axis=0, dtype=np.float64)) if len(features) else np.ones(len(FEATURES))


def _measure_accuracy(examples: _Examples, log_odds: Float64Array) -> PairAccuracy:
    match_weights = examples.weights * examples.labels
    is_predicted = log_odds >= 0
    return PairAccuracy(
        *compute_pair_accuracy(
            match_weights[is_predicted].sum(), examples.weights[is_predicted].sum(), match_weights.sum()
        )
    )
