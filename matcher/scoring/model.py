"""The pair model: boosted trees, stored as flat arrays, behind a cheap first stage, plus linear corrections."""

import base64
import functools
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from matcher.names.features.definitions import FEATURES
from matcher.names.features.frequency_features import NODE_DTYPE
from matcher.runtime.arrays import (
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
    StructArray,
    take_or_default,
    to_string_array,
)
from matcher.runtime.hashing import HashTable, build_hash_table, find_key, hash_strings, lookup_keys
from matcher.runtime.jit import kernel
from matcher.runtime.resources import RULES_DIRECTORY

MODEL_FILE = "pair_model.json"
GATE_LOG_ODDS = -4.0  # a pair that the gate scores lower keeps that score, without trees or corrections
# A pair that the first trees score this low skips the others, which would seldom raise it above -2.
_EARLY_TREE_COUNT = 50
_EARLY_EXIT_LOG_ODDS = -2.8
_FORMAT_VERSION = 1
_BLOCK_ROWS = 256  # the columns of one block fit in the CPU cache
_COLUMN_PADDING = 16  # with a power of two as their stride, the columns would evict each other from the CPU cache


class TreeEnsemble(NamedTuple):
    """Trees whose leaf values are summed."""

    nodes: StructArray  # NODE_DTYPE
    roots: Int32Array
    depths: Int32Array

    def predict(self, features: Float32Array, rows: IntArray) -> Float64Array:
        """Return the sum of the trees' outputs for each of `rows` of `features`."""
        sums = np.zeros(len(rows))
        split_features = np.flatnonzero(np.bincount(self.nodes["feature"]))
        columns = np.empty((features.shape[1], _BLOCK_ROWS + _COLUMN_PADDING), np.float32)
        _sum_leaf_values(self, features, rows, split_features, columns, np.empty(_BLOCK_ROWS, np.int32), sums)
        return sums

    def split(self, tree_count: int) -> tuple["TreeEnsemble", "TreeEnsemble"]:
        """Return the first `tree_count` trees, and the rest."""
        node_count = self.roots[tree_count] if tree_count < len(self.roots) else len(self.nodes)
        return (
            TreeEnsemble(self.nodes[:node_count], self.roots[:tree_count], self.depths[:tree_count]),
            TreeEnsemble(self.nodes, self.roots[tree_count:], self.depths[tree_count:]),
        )

    def compute_contributions(self, features: Float32Array) -> tuple[float, Float64Array]:
        """Split each row's output into a baseline and a term per feature.

        Each split on a row's path attributes the change in node value to the split's feature.
        """
        contributions = np.zeros(features.shape)
        _add_contributions(self, features, contributions)
        return float(self.nodes["value"][self.roots].sum(dtype=np.float64)), contributions


def build_constant_tree(value: float) -> TreeEnsemble:
    """Return one tree that has a single leaf."""
    return TreeEnsemble(np.array([(0, np.inf, 0, value)], NODE_DTYPE), np.zeros(1, np.int32), np.zeros(1, np.int32))


@kernel
def _sum_leaf_values(
    trees: TreeEnsemble,
    features: Float32Array,
    rows: IntArray,
    split_features: IntArray,
    columns: Float32Array,
    indices: Int32Array,
    sums: Float64Array,
) -> None:
    """Test every split on a whole block of rows. That compiles to SIMD instructions, unlike a descent by each row."""
    nodes = trees.nodes
    for start in range(0, len(rows), _BLOCK_ROWS):
        row_count = min(_BLOCK_ROWS, len(rows) - start)
        for offset in range(row_count):
            for feature in split_features:
                columns[feature, offset] = features[rows[start + offset], feature]
        for tree in range(len(trees.roots)):
            root = trees.roots[tree]
            for offset in range(row_count):
                indices[offset] = root
            # A node precedes its children, so one pass takes every row to its leaf.
            for index in range(root, trees.roots[tree + 1] if tree + 1 < len(trees.roots) else len(nodes)):
                feature, threshold, left_child = nodes[index].feature, nodes[index].threshold, nodes[index].left_child
                if left_child != index:
                    for offset in range(row_count):
                        child = np.int32(left_child + (columns[feature, offset] > threshold))
                        # A conditional store would compile to a masked one, which is slow.
                        is_at_node = indices[offset] == np.int32(index)
                        indices[offset] = max(indices[offset], np.int32(child * is_at_node))
            for offset in range(row_count):
                sums[start + offset] += nodes[indices[offset]].value


@kernel
def _add_contributions(trees: TreeEnsemble, features: Float32Array, contributions: Float64Array) -> None:
    for row in range(len(features)):
        for tree in range(len(trees.roots)):
            node = trees.nodes[trees.roots[tree]]
            for _ in range(trees.depths[tree]):
                child = trees.nodes[node.left_child + (features[row, node.feature] > node.threshold)]
                contributions[row, node.feature] += np.float64(child.value) - node.value
                node = child


class LinearCorrection(NamedTuple):
    """A term of the log-odds: an intercept, a weight per feature, and a weight per unmatched token."""

    intercept: float
    feature_weights: Float32Array  # shape (FEATURE_COUNT,), or empty if all are 0
    tokens: tuple[str, ...]
    token_table: HashTable
    token_weights: Float32Array

    def lookup_token_weights(self, hashes: Int64Array) -> Float32Array:
        """Return the weight of each token hash, or 0."""
        indices = lookup_keys(self.token_table, hashes.ravel())
        return take_or_default(self.token_weights, indices).reshape(hashes.shape)


def build_linear_correction(
    intercept: float, feature_weights: Mapping[str, float], token_weights: Mapping[str, float]
) -> LinearCorrection:
    """Build a correction from weights by feature name and by token. Unknown feature names are ignored."""
    return LinearCorrection(
        intercept=float(intercept),
        feature_weights=np.array([feature_weights.get(name, 0) for name in FEATURES if feature_weights], np.float32),
        tokens=tuple(token_weights),
        token_table=build_hash_table(hash_strings(to_string_array(list(token_weights)))),
        token_weights=np.array(list(token_weights.values()), np.float32),
    )


@kernel
def _add_correction(
    feature_weights: Float32Array,
    token_table: HashTable,
    token_weights: Float32Array,
    features: Float32Array,
    unmatched_tokens: Int64Array,
    rows: Int64Array,
    log_odds: Float64Array,
) -> None:
    for row in rows:
        for column in range(len(feature_weights)):
            log_odds[row] += features[row, column] * feature_weights[column]
        for column in range(unmatched_tokens.shape[1]):
            if not unmatched_tokens[row, column]:
                break
            index = find_key(token_table, unmatched_tokens[row, column])
            if index >= 0:
                log_odds[row] += token_weights[index]


class Contributions(NamedTuple):
    """The terms of each row's log-odds."""

    baseline: Float64Array  # shape (row_count,)
    features: Float64Array  # shape (row_count, FEATURE_COUNT)
    tokens: Float64Array  # shape (row_count, MAX_UNMATCHED_TOKENS)


class PairModel(NamedTuple):
    """Maps the features of variant pairs to log-odds, before the list's prior and the overrides.

    Attributes:
        gate: One tree over the screening features. It rejects most non-matches at a fraction of the full cost.
        trees: The boosted trees.
        corrections: Added to the trees' output: the built-in token weights, then any that adapt it to a user's data.
        link_offset: Added to the log-odds in `link`, where a query's candidates compete.
        margin: Lowers the limits of the gate and of the early exit, for a list whose offset raises every score.
    """

    gate: TreeEnsemble
    trees: TreeEnsemble
    corrections: tuple[LinearCorrection, ...]
    link_offset: float
    margin: float = 0.0

    def predict_log_odds(self, features: Float32Array, unmatched_tokens: Int64Array) -> Float64Array:
        """Return the log-odds of each row. A row's result does not depend on the other rows."""
        log_odds = self.gate.predict(features, np.arange(len(features)))
        rows = np.flatnonzero(log_odds >= GATE_LOG_ODDS - self.margin)
        early_trees, later_trees = self.trees.split(_EARLY_TREE_COUNT)
        log_odds[rows] = early_trees.predict(features, rows)
        open_rows = rows[log_odds[rows] >= _EARLY_EXIT_LOG_ODDS - self.margin]
        log_odds[open_rows] += later_trees.predict(features, open_rows)
        for term in self.corrections:
            log_odds[rows] += term.intercept
            _add_correction(
                term.feature_weights, term.token_table, term.token_weights, features, unmatched_tokens, rows, log_odds
            )
        return log_odds

    def compute_contributions(self, features: Float32Array, unmatched_tokens: Int64Array) -> Contributions:
        """Return terms that sum to the result of `predict_log_odds`."""
        terms = Contributions(np.zeros(len(features)), np.zeros(features.shape), np.zeros(unmatched_tokens.shape))
        all_rows = np.arange(len(features))
        early_trees, later_trees = self.trees.split(_EARLY_TREE_COUNT)
        is_rejected = self.gate.predict(features, all_rows) < GATE_LOG_ODDS - self.margin
        is_open = ~is_rejected & (early_trees.predict(features, all_rows) >= _EARLY_EXIT_LOG_ODDS - self.margin)
        for trees, rows in ((self.gate, is_rejected), (early_trees, ~is_rejected), (later_trees, is_open)):
            baseline, contributions = trees.compute_contributions(features[rows])
            terms.baseline[rows] += baseline
            terms.features[rows] += contributions
        rows = ~is_rejected
        for term in self.corrections:
            terms.baseline[rows] += term.intercept
            terms.tokens[rows] += term.lookup_token_weights(unmatched_tokens[rows])
            if len(term.feature_weights):
                terms.features[rows] += features[rows] * term.feature_weights
        return terms


def encode_trees(trees: TreeEnsemble) -> dict[str, Any]:
    """Return `trees` as JSON values."""
    nodes = zlib.compress(trees.nodes.astype(NODE_DTYPE.newbyteorder("<")).tobytes(), level=9)
    return {"roots": trees.roots.tolist(), "depths": trees.depths.tolist(), "nodes": base64.b64encode(nodes).decode()}


def decode_trees(encoded: dict[str, Any], columns: list[int] | None = None) -> TreeEnsemble:
    """Reverse `encode_trees`. `columns` maps each stored feature index to the current one."""
    data = zlib.decompress(base64.b64decode(encoded["nodes"]))
    nodes = np.frombuffer(data, NODE_DTYPE.newbyteorder("<")).astype(NODE_DTYPE)
    if columns is not None:
        nodes["feature"] = np.take(columns, nodes["feature"])
    return TreeEnsemble(nodes, np.array(encoded["roots"], np.int32), np.array(encoded["depths"], np.int32))


def format_model(model: PairModel) -> str:
    """Return the text of a model file. `model` has one correction, which has only token weights."""
    (correction,) = model.corrections
    content = {
        "version": _FORMAT_VERSION,
        "link_offset": model.link_offset,
        "features": list(FEATURES),
        "token_weights": {
            token: round(weight, 2)
            for token, weight in zip(correction.tokens, correction.token_weights.tolist(), strict=True)
        },
        "gate": encode_trees(model.gate),
        "trees": encode_trees(model.trees),
    }
    return json.dumps(content, indent=0, ensure_ascii=False) + "\n"


def parse_model(text: str) -> PairModel:
    """Parse a model file. Features are looked up by name, so new features do not invalidate it.

    Raises:
        ValueError: The file has another version, or uses a feature that no longer exists.
    """
    content = json.loads(text)
    if content["version"] != _FORMAT_VERSION:
        raise ValueError(f"The model file has version {content['version']}; expected {_FORMAT_VERSION}.")
    columns = [list(FEATURES).index(name) for name in content["features"]]
    return PairModel(
        gate=decode_trees(content["gate"], columns),
        trees=decode_trees(content["trees"], columns),
        corrections=(build_linear_correction(0, {}, content["token_weights"]),),
        link_offset=content["link_offset"],
    )


@functools.cache
def load_builtin_model() -> PairModel:
    """Return the model in `rules/pair_model.json`."""
    return parse_model((RULES_DIRECTORY / MODEL_FILE).read_text("utf-8"))
