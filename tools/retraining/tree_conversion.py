"""Convert the trees of LightGBM and scikit-learn to a `TreeEnsemble`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from matcher.names.features.frequency_features import NODE_DTYPE
from matcher.runtime.arrays import BoolArray, Float64Array, IntArray
from matcher.scoring.model import TreeEnsemble


class _SourceTree(NamedTuple):
    """One tree, as arrays by node. Node 0 is the root."""

    is_leaf: BoolArray
    features: IntArray
    thresholds: Float64Array
    left_children: IntArray
    right_children: IntArray
    leaf_values: Float64Array
    row_counts: IntArray


def _round_down_to_float32(threshold: float) -> np.float32:
    """Return the float32 that splits float32 values exactly as `threshold` does."""
    rounded = np.float32(threshold)
    return rounded if float(rounded) <= threshold else np.nextafter(rounded, np.float32(-np.inf))


def _flatten_trees(trees: Iterable[_SourceTree]) -> TreeEnsemble:
    nodes: list[Any] = []

    def add_subtree(tree: _SourceTree, source: int, index: int) -> tuple[float, int]:
        """Write node `source` of `tree` to `nodes[index]`. Return its value and its height."""
        if tree.is_leaf[source]:
            nodes[index] = (0, np.inf, index, tree.leaf_values[source])
            return tree.leaf_values[source], 0
        left_child = len(nodes)
        nodes.extend([None, None])
        children = [tree.left_children[source], tree.right_children[source]]
        values, heights = zip(
            *(add_subtree(tree, child, left_child + side) for side, child in enumerate(children)), strict=True
        )
        value = float(np.average(values, weights=tree.row_counts[children]))
        nodes[index] = (tree.features[source], _round_down_to_float32(tree.thresholds[source]), left_child, value)
        return value, max(heights) + 1

    roots, depths = [], []
    for tree in trees:
        roots.append(len(nodes))
        nodes.append(None)
        depths.append(add_subtree(tree, 0, roots[-1])[1])
    return TreeEnsemble(np.array(nodes, NODE_DTYPE), np.array(roots, np.int32), np.array(depths, np.int32))


def convert_booster(booster: Any) -> TreeEnsemble:
    """Return trees that compute the raw score of a LightGBM `Booster` whose features have its default names."""

    def read_tree(nodes: pd.DataFrame) -> _SourceTree:
        labels = pd.Index(nodes.node_index)
        return _SourceTree(
            is_leaf=nodes.left_child.isna().to_numpy(),
            features=pd.Index(booster.feature_name()).get_indexer(pd.Index(nodes.split_feature)),
            thresholds=nodes.threshold.to_numpy(),
            left_children=labels.get_indexer(pd.Index(nodes.left_child)),
            right_children=labels.get_indexer(pd.Index(nodes.right_child)),
            leaf_values=nodes["value"].to_numpy(),
            row_counts=nodes["count"].to_numpy(),
        )

    return _flatten_trees(read_tree(nodes) for _, nodes in booster.trees_to_dataframe().groupby("tree_index"))


def convert_boosted_trees(classifier: Any) -> TreeEnsemble:
    """Return trees that compute the `decision_function` of a binary `HistGradientBoostingClassifier`."""
    # scikit-learn has no public access to these trees. A test compares the result with its predictions.
    baseline = classifier._baseline_prediction.item()
    return _flatten_trees(
        _SourceTree(
            is_leaf=predictor.nodes["is_leaf"],
            features=predictor.nodes["feature_idx"],
            thresholds=predictor.nodes["num_threshold"],
            left_children=predictor.nodes["left"],
            right_children=predictor.nodes["right"],
            leaf_values=predictor.nodes["value"] + (baseline if index == 0 else 0),
            row_counts=predictor.nodes["count"],
        )
        for index, (predictor,) in enumerate(classifier._predictors)
    )


def convert_decision_tree(tree: Any, leaf_values: Float64Array) -> TreeEnsemble:
    """Return the splits of a fitted `tree_` attribute, with `leaf_values` (indexed by node) as its outputs."""
    is_leaf = tree.children_left < 0
    children = (tree.children_left, tree.children_right)
    return _flatten_trees(
        [_SourceTree(is_leaf, tree.feature, tree.threshold, *children, leaf_values, tree.n_node_samples)]
    )
