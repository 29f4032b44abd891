"""Fit a `PairModel`: the boosted trees, then the gate and the token weights."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor

from matcher.api.training.metrics import compute_log_loss
from matcher.names.features.definitions import FEATURES, build_feature_mask
from matcher.names.features.frequency_features import SCREENING_FEATURES
from matcher.runtime.arrays import Float32Array, Float64Array, IntArray
from matcher.scoring.model import GATE_LOG_ODDS, PairModel, TreeEnsemble, build_linear_correction
from retraining.examples import Examples
from retraining.token_weights import fit_token_weights
from retraining.tree_conversion import convert_boosted_trees, convert_decision_tree

_BOOSTING = (220, 0.1)  # tree count and learning rate; scoring time grows with the number of splits
_PILOT_BOOSTING = (30, 0.4)
_BOOSTING_PARAMETERS = {
    "max_leaf_nodes": 32,
    "max_depth": 8,
    "min_samples_leaf": 20,
    "l2_regularization": 10,
    "max_features": 0.25,
    "max_bins": 63,
    "early_stopping": False,
    "random_state": 0,
    # Without these, trees fit the quirks of one dataset: there, more typos may mean a likelier match.
    "monotonic_cst": [feature.sign for feature in FEATURES.values()],
}
_SAMPLE_SIZE = 260_000
_PILOT_SAMPLE_SIZE = 50_000
_PILOT_MATCH_PRIORITY = 5.0  # matches are about a tenth of the weight
_GATE_SAMPLE_SIZE = 5000  # per dataset
_GATE_PARAMETERS = {"max_depth": 12, "max_leaf_nodes": 300, "min_samples_leaf": 200, "random_state": 0}
_MAX_REJECTED_LOG_ODDS = -1.5  # the gate rejects a leaf if nearly all its rows score less
_REJECTED_PERCENTILE = 99.5
_OFFSET_BOUNDS = (-2.0, 2.0)


def _select_rows(examples: Examples, rows: IntArray) -> Examples:
    return Examples._make([*(array[rows] for array in examples[:-1]), examples.token_strings])


def _sample_examples(example_sets: Sequence[Examples], priorities: Sequence[Float64Array], size: int) -> list[Examples]:
    """Draw about `size` pairs in proportion to weight times priority, with weights that undo the sampling."""
    rates = [examples.weights * priority for examples, priority in zip(example_sets, priorities, strict=True)]
    scale = size / sum(rate.sum() for rate in rates)
    generator = np.random.default_rng(0)
    samples = []
    for examples, rate in zip(example_sets, rates, strict=True):
        probabilities = np.minimum(rate * scale, 1)
        rows = np.flatnonzero(generator.random(len(rate)) < probabilities)
        samples.append(_select_rows(examples._replace(weights=examples.weights / probabilities), rows))
    return samples


def _fit_trees(samples: Sequence[Examples], tree_count: int, learning_rate: float) -> TreeEnsemble:
    classifier = HistGradientBoostingClassifier(
        max_iter=tree_count, learning_rate=learning_rate, **_BOOSTING_PARAMETERS
    )
    classifier.fit(
        np.concatenate([sample.features for sample in samples]),
        np.concatenate([sample.labels for sample in samples]) >= 0.5,
        sample_weight=np.concatenate([sample.weights for sample in samples]),
    )
    return convert_boosted_trees(classifier)


def select_informative_examples(example_sets: Sequence[Examples]) -> list[Examples]:
    """Sample the pairs that a small pilot model finds uncertain or gets wrong. Most candidates are neither."""
    priorities = [np.where(examples.labels > 0, _PILOT_MATCH_PRIORITY, 1.0) for examples in example_sets]
    pilot = _fit_trees(_sample_examples(example_sets, priorities, _PILOT_SAMPLE_SIZE), *_PILOT_BOOSTING)
    priorities = []
    for examples in example_sets:
        scores = special.expit(_predict_all(pilot, examples.features))
        priorities.append(np.abs(examples.labels - scores) + np.sqrt(scores * (1 - scores)))
    return _sample_examples(example_sets, priorities, _SAMPLE_SIZE)


def _predict_all(trees: TreeEnsemble, features: Float32Array) -> Float64Array:
    return trees.predict(features, np.arange(len(features)))


def _fit_gate(example_sets: Sequence[Examples], trees: TreeEnsemble) -> TreeEnsemble:
    """Fit one tree to the output of `trees`. A leaf gets their mean output if it is safe to reject, and 0 if not."""
    features = np.concatenate([examples.features for examples in example_sets])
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


def _fit_dataset_offset(examples: Examples, log_odds: Float64Array) -> float:
    """Return the maximum-likelihood offset, which accounts for how common duplicates are in the dataset."""

    def compute_loss(offset: float) -> float:
        return compute_log_loss(log_odds + offset, examples.labels, examples.weights)

    return float(optimize.minimize_scalar(compute_loss, bounds=_OFFSET_BOUNDS).x)


def sample_uniformly(example_sets: Sequence[Examples]) -> list[Examples]:
    """Return evenly spaced pairs of each set, which represent what the gate sees in a run."""
    return [
        _select_rows(examples, np.arange(0, len(examples.labels), len(examples.labels) // _GATE_SAMPLE_SIZE + 1))
        for examples in example_sets
    ]


def fit_model(example_sets: Sequence[Examples]) -> PairModel:
    """Fit a model, deterministically.

    Args:
        example_sets: One for each dataset. Scale a set's `weights` to set its importance.
    """
    return fit_sampled_model(select_informative_examples(example_sets), sample_uniformly(example_sets))


def fit_sampled_model(example_sets: Sequence[Examples], gate_sets: Sequence[Examples]) -> PairModel:
    """Fit a model on the results of `select_informative_examples` and `sample_uniformly`, or on some of their sets."""
    trees = _fit_trees(example_sets, *_BOOSTING)
    model = PairModel(_fit_gate(gate_sets, trees), trees, (), 0.0)
    residual_sets, offsets = [], []
    for examples in example_sets:
        log_odds = model.predict_log_odds(examples.features, examples.unmatched_tokens)
        rows = np.flatnonzero(_predict_all(model.gate, examples.features) >= GATE_LOG_ODDS)
        residual_sets.append(_select_rows(examples, rows))
        offsets.append(log_odds[rows] + _fit_dataset_offset(residual_sets[-1], log_odds[rows]))
    return model._replace(corrections=(build_linear_correction(0, {}, fit_token_weights(residual_sets, offsets)),))
