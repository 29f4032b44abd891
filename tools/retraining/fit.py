"""Fit a `PairModel`: the boosted trees, then the gate and the token weights.

A pilot model selects the informative pairs, and estimates for each dataset how common its matches are. The trees are
boosted from those offsets, so they learn what holds in every list, and `list_prior` supplies the offset in a run.
"""

from collections.abc import Sequence
from typing import NamedTuple

import lightgbm
import numpy as np
from scipy import optimize, special
from sklearn.tree import DecisionTreeRegressor

from matcher.api.training.metrics import compute_log_loss
from matcher.api.training.regression import build_token_matrix, fit_ridge_logistic
from matcher.names.features.definitions import FEATURES, build_feature_mask
from matcher.names.features.frequency_features import SCREENING_FEATURES
from matcher.runtime.arrays import Float32Array, Float64Array, IntArray
from matcher.scoring.model import GATE_LOG_ODDS, PairModel, TreeEnsemble, build_linear_correction
from retraining.examples import Examples, concatenate_examples
from retraining.tree_conversion import convert_booster, convert_decision_tree

# Chosen by the F1 of held-out ledgers. Scoring time grows with the number of splits.
_BOOSTING = {"num_iterations": 230, "learning_rate": 0.12}
_PILOT_BOOSTING = {"num_iterations": 40, "learning_rate": 0.3}
_TREE_PARAMETERS = {
    "objective": "cross_entropy",
    "num_leaves": 32,
    "max_depth": 8,
    "min_data_in_leaf": 20,
    "lambda_l2": 15,
    "feature_fraction": 0.25,
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    # Without these, trees fit the quirks of one dataset: there, more typos may mean a likelier match.
    "monotone_constraints": [feature.sign for feature in FEATURES.values()],
}
_SAMPLE_SIZE = 400_000
_PILOT_SAMPLE_SIZE = 80_000
_PILOT_MATCH_PRIORITY = 5.0  # matches are about a tenth of the weight
_OFFSET_BOUNDS = (-2.0, 2.0)  # about the range of the offsets in a run
LINK_OFFSET = 0.5  # about the mean offset of the link datasets in which a quarter of the entities are absent

_GATE_SAMPLE_SIZE = 5000  # per dataset
_GATE_PARAMETERS = {"max_depth": 12, "max_leaf_nodes": 400, "min_samples_leaf": 120, "random_state": 0}
_MAX_REJECTED_LOG_ODDS = -2.0  # the gate rejects a leaf if nearly all its rows score less
_REJECTED_PERCENTILE = 98.5

_MIN_FIRST_TOKEN_COUNT = 6  # a token that occurs with fewer brands would memorize those companies
_TOKEN_L2_PENALTY = 4.0
_MIN_TOKEN_WEIGHT = 0.1


class Sample(NamedTuple):
    """What is fitted on from one dataset."""

    examples: Examples  # mostly uncertain pairs, with weights that undo the sampling
    offset: float  # the log-odds of a match in this dataset, relative to the others
    gate_features: Float32Array  # evenly spaced pairs, which represent what the gate sees in a run


def select_rows(examples: Examples, rows: IntArray) -> Examples:
    return Examples._make([*(array[rows] for array in examples[:-1]), examples.token_strings])


def _draw_examples(example_sets: Sequence[Examples], priorities: Sequence[Float64Array], size: int) -> list[Examples]:
    """Draw about `size` pairs in proportion to weight times priority, with weights that undo the sampling."""
    rates = [examples.weights * priority for examples, priority in zip(example_sets, priorities, strict=True)]
    scale = size / sum(rate.sum() for rate in rates)
    generator = np.random.default_rng(0)
    drawn = []
    for examples, rate in zip(example_sets, rates, strict=True):
        probabilities = np.minimum(rate * scale, 1)
        rows = np.flatnonzero(generator.random(len(rate)) < probabilities)
        drawn.append(select_rows(examples._replace(weights=examples.weights / probabilities), rows))
    return drawn


def _fit_trees(examples: Examples, offsets: Float64Array | None, boosting: dict[str, float]) -> TreeEnsemble:
    data = lightgbm.Dataset(examples.features, examples.labels, weight=examples.weights, init_score=offsets)
    return convert_booster(lightgbm.train(_TREE_PARAMETERS | boosting, data))


def _predict_all(trees: TreeEnsemble, features: Float32Array) -> Float64Array:
    return trees.predict(features, np.arange(len(features)))


def _fit_dataset_offset(examples: Examples, log_odds: Float64Array) -> float:
    """Return the maximum-likelihood offset, which accounts for how common duplicates are in the dataset."""

    def compute_loss(offset: float) -> float:
        return compute_log_loss(log_odds + offset, examples.labels, examples.weights)

    return float(optimize.minimize_scalar(compute_loss, bounds=_OFFSET_BOUNDS).x)


def sample_datasets(example_sets: Sequence[Examples], fixed_offsets: Sequence[float | None]) -> list[Sample]:
    """Sample the pairs that a pilot model finds uncertain or gets wrong. Most candidates are neither.

    Args:
        example_sets: One for each dataset. Scale a set's `weights` to set its importance.
        fixed_offsets: The offset of each dataset, or None to fit it.
    """
    priorities = [np.where(examples.labels > 0, _PILOT_MATCH_PRIORITY, 1.0) for examples in example_sets]
    pilot_examples = concatenate_examples(_draw_examples(example_sets, priorities, _PILOT_SAMPLE_SIZE))
    pilot = _fit_trees(pilot_examples, None, _PILOT_BOOSTING)
    priorities, offsets = [], []
    for examples, offset in zip(example_sets, fixed_offsets, strict=True):
        log_odds = _predict_all(pilot, examples.features)
        offsets.append(_fit_dataset_offset(examples, log_odds) if offset is None else offset)
        scores = special.expit(log_odds + offsets[-1])
        priorities.append(np.abs(examples.labels - scores) + np.sqrt(scores * (1 - scores)))
    gate_features = [examples.features[:: len(examples.labels) // _GATE_SAMPLE_SIZE + 1] for examples in example_sets]
    return list(map(Sample, _draw_examples(example_sets, priorities, _SAMPLE_SIZE), offsets, gate_features))


def _fit_gate(features: Float32Array, trees: TreeEnsemble) -> TreeEnsemble:
    """Fit one tree to the output of `trees`. A leaf gets their mean output if it is safe to reject, and 0 if not."""
    log_odds = _predict_all(trees, features)
    targets = special.expit(2 * (log_odds - _MAX_REJECTED_LOG_ODDS))
    columns = np.flatnonzero(build_feature_mask(SCREENING_FEATURES))
    regressor = DecisionTreeRegressor(**_GATE_PARAMETERS).fit(features[:, columns], targets)
    leaves = regressor.apply(features[:, columns])
    leaf_values = np.zeros(regressor.tree_.node_count)
    for leaf in np.unique(leaves):
        leaf_log_odds = log_odds[leaves == leaf]
        is_safe = np.percentile(leaf_log_odds, _REJECTED_PERCENTILE) < _MAX_REJECTED_LOG_ODDS
        if is_safe and leaf_log_odds.mean() < GATE_LOG_ODDS:
            leaf_values[leaf] = leaf_log_odds.mean()
    gate = convert_decision_tree(regressor.tree_, leaf_values)
    gate.nodes["feature"] = columns[gate.nodes["feature"]]
    return gate


def fit_token_weights(examples: Examples, log_odds: Float64Array) -> dict[str, float]:
    """Fit an L2-penalized logistic regression whose offset is `log_odds`. Return the weights by token, ascending."""
    matrix, hashes = build_token_matrix(examples.unmatched_tokens, examples.first_tokens, _MIN_FIRST_TOKEN_COUNT)
    if not len(hashes):
        return {}
    fitted = fit_ridge_logistic(matrix, log_odds, examples.labels, examples.weights, _TOKEN_L2_PENALTY).round(2)
    by_weight = sorted(zip(fitted.tolist(), map(examples.token_strings.__getitem__, hashes.tolist()), strict=True))
    return {token: weight for weight, token in by_weight if abs(weight) >= _MIN_TOKEN_WEIGHT}


def fit_model(samples: Sequence[Sample]) -> PairModel:
    """Fit a model, deterministically, on all or some of the results of `sample_datasets`."""
    examples = concatenate_examples([sample.examples for sample in samples])
    offsets = np.concatenate([np.full(len(sample.examples.labels), sample.offset) for sample in samples])
    trees = _fit_trees(examples, offsets, _BOOSTING)
    gate = _fit_gate(np.concatenate([sample.gate_features for sample in samples]), trees)
    token_weights = fit_token_weights(examples, _predict_all(trees, examples.features) + offsets)
    return PairModel(gate, trees, (build_linear_correction(0, {}, token_weights),), LINK_OFFSET)
