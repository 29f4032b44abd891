"""Select the uncertain pairs of a dedupe for review, and order them so that the first matter most and cover many
kinds of difference.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from matcher.names.features.pair_buffer import NameArrays
from matcher.resolution.clustering.pair_graph import PairGraph
from matcher.resolution.clustering.result import ClusteringInput, ClusterResult
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    find_group_argmin,
    pack_pairs,
    rank_within_runs,
    to_string_array,
)
from matcher.runtime.hashing import hash_strings
from matcher.scoring.scale import SCORE_SCALE

MIN_UNCERTAINTY = 0.2  # at a threshold of 0.5, this selects the scores from 0.1 to 0.9
MIN_CONFLICT_UNCERTAINTY = 0.5  # of a pair whose score, names and outcome do not all agree


def compute_uncertainty(scores: IntArray, is_merged: BoolArray, fixed_point_threshold: int) -> Float64Array:
    """Return 1 for a score at the threshold, falling linearly to 0 at both ends of the scale.

    A pair whose outcome (`is_merged`) disagrees with its score has an uncertainty of at least 0.5.
    """
    is_accepted = scores >= fixed_point_threshold
    uncertainties = np.where(
        is_accepted,
        (SCORE_SCALE - scores) / max(SCORE_SCALE - fixed_point_threshold, 1),
        scores / fixed_point_threshold,
    )
    return np.where(is_accepted == is_merged, uncertainties, np.maximum(uncertainties, MIN_CONFLICT_UNCERTAINTY))


def _select_review_pairs(clustering_input: ClusteringInput, clusters: ClusterResult) -> tuple[IntArray, Float64Array]:
    """Select the uncertain pairs, without redundant ones or those that a decision determines.

    The candidates are the best pair between each two clusters and the maximum spanning tree of each cluster. Pairs of
    larger clusters rank higher, since their decision affects more rows.

    Returns:
        Ascending indices into the pairs of the node graph, and the priority of each.
    """
    nodes, constraints, labels = clustering_input.nodes, clustering_input.constraints, clusters.label_of_node
    graph = nodes.graph
    left_labels, right_labels = labels[graph.left], labels[graph.right]
    is_merged = left_labels == right_labels
    is_singleton = constraints.is_forced_singleton
    external = np.flatnonzero(~is_merged & ~is_singleton[graph.left] & ~is_singleton[graph.right])
    cluster_pairs = pack_pairs(np.minimum(left_labels, right_labels), np.maximum(left_labels, right_labels))
    external = external[find_group_argmin(cluster_pairs[external], -graph.scores[external])]
    external = external[~constraints.mark_separated_pairs(labels, left_labels[external], right_labels[external])]
    internal = _find_spanning_pairs(graph, np.flatnonzero(is_merged), constraints.must_link_labels)

    selected = np.sort(np.append(external, internal))
    uncertainties = compute_uncertainty(graph.scores, is_merged, clusters.fixed_point_threshold)
    # A mistyped identifier merges two companies with a high score.
    records = nodes.record_of_node[graph.left[internal]], nodes.record_of_node[graph.right[internal]]
    suspects = internal[clustering_input.scored.scorer.mark_unrelated_names(*records)]
    uncertainties[suspects] = np.maximum(uncertainties[suspects], MIN_CONFLICT_UNCERTAINTY)
    selected = selected[uncertainties[selected] >= MIN_UNCERTAINTY]
    sizes = clusters.size_of_label
    row_counts = sizes[left_labels[selected]] + sizes[right_labels[selected]] * ~is_merged[selected]
    return selected, uncertainties[selected] * np.log2(row_counts)


def _find_spanning_pairs(graph: PairGraph, pair_indices: IntArray, must_link_labels: IntArray) -> IntArray:
    """Return those of `pair_indices` that form a maximum spanning forest of the must-link components."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    is_undecided = must_link_labels[graph.left[pair_indices]] != must_link_labels[graph.right[pair_indices]]
    pair_indices = pair_indices[is_undecided]
    pair_indices = pair_indices[np.argsort(-graph.scores[pair_indices], kind="stable")]
    left, right = np.sort(
        [must_link_labels[graph.left[pair_indices]], must_link_labels[graph.right[pair_indices]]], axis=0
    )
    ranks = find_group_argmin(pack_pairs(left, right))
    # An edge's weight is its 1-based rank, which is unique, non-zero, and identifies the pair in the tree.
    edges = coo_array((ranks + 1.0, (left[ranks], right[ranks])), shape=(len(must_link_labels),) * 2)
    tree_ranks: IntArray = minimum_spanning_tree(edges).data.astype(np.int64) - 1
    return pair_indices[tree_ranks]


_MAX_DESCRIBED_PAIRS = 2_000  # only this many leading pairs are varied by reason, which needs their features


def hash_token_differences(names: NameArrays, left: IntArray, right: IntArray) -> Int64Array:
    """Return a hash that is equal for the pairs of names that differ in the same tokens."""

    def sum_token_hashes(name_indices: IntArray) -> Int64Array:
        variants = names.variants[names.offsets[name_indices]]
        token_counts = variants["token_count"].astype(np.int64)
        hashes = names.tokens["hash"][names.token_ids[concatenate_ranges(variants["token_offset"], token_counts)]]
        return np.diff(np.append(0, np.cumsum(hashes))[compute_offsets(token_counts)])

    return np.abs(sum_token_hashes(left) - sum_token_hashes(right))


def order_review_pairs(
    priorities: Float64Array,
    group_keys: list[IntArray],
    describe_pairs: Callable[[IntArray], list[str]],
    has_new_row: BoolArray,
    amounts: Float64Array,
) -> IntArray:
    """Return the indices of the pairs: those with a new row first, then by amount, then by discounted priority.

    The k-th pair of a group has its priority divided by sqrt(k), for each grouping in turn.

    Args:
        priorities: Each pair's usefulness on its own.
        group_keys: Groupings of the pairs into similar questions. The reasons are the last grouping.
        describe_pairs: Returns the reasons for the pairs at the given indices.
        has_new_row: Whether a pair involves a row that is not in the previous result.
        amounts: The amount that each pair's decision would move.
    """

    def sort_pairs(indices: IntArray, values: Float64Array) -> IntArray:
        return indices[np.lexsort((indices, -values, -amounts[indices], ~has_new_row[indices]))]

    for keys in group_keys:
        priorities = _scale_repeats(priorities, keys)
    order = sort_pairs(np.arange(len(priorities)), priorities)
    leading = order[:_MAX_DESCRIBED_PAIRS]
    reason_keys = hash_strings(to_string_array(describe_pairs(leading)))
    return np.append(sort_pairs(leading, _scale_repeats(priorities[leading], reason_keys)), order[len(leading) :])


def _scale_repeats(priorities: Float64Array, keys: IntArray) -> Float64Array:
    order = np.lexsort((-priorities, keys))
    discounted = np.empty(len(priorities))
    discounted[order] = priorities[order] / np.sqrt(1 + rank_within_runs(keys[order]))
    return discounted


class ReviewQueue:
    """The review pairs of `clusters`. A pair is an index into the pairs of the node graph."""

    def __init__(
        self,
        clustering_input: ClusteringInput,
        clusters: ClusterResult,
        row_amounts: Float64Array | None,
        is_total_row: BoolArray | None,
    ) -> None:
        self.clusters = clusters
        self._input = clustering_input
        self._row_amounts = row_amounts
        nodes = clustering_input.nodes
        labels = clusters.label_of_node
        constraints = clustering_input.constraints
        pairs, priorities = _select_review_pairs(clustering_input, clusters)
        left, right = nodes.graph.left[pairs], nodes.graph.right[pairs]
        # A no about two rows also answers the question for the rows that equal them.
        records = np.append(nodes.record_of_node, np.arange(nodes.graph.node_count, len(labels)))
        is_decided = constraints.mark_separated_pairs(records, records[left], records[right])
        for keys in clustering_input.exclusive_keys.distinct_keys:
            is_decided |= (keys[left] != 0) & (keys[right] != 0)
        if is_total_row is not None:  # A totals row is not a supplier, so there is nothing to ask about it.
            is_supplier = np.bincount(nodes.node_of_row[~is_total_row], minlength=len(labels)) > 0
            is_decided |= ~(is_supplier[left] & is_supplier[right])
        self._pairs = pairs[~is_decided]
        self._priorities = priorities[~is_decided]

    def __len__(self) -> int:
        return len(self._pairs)

    def count_merged_pairs(self) -> int:
        graph, labels = self._input.nodes.graph, self.clusters.label_of_node
        return int(np.count_nonzero(labels[graph.left[self._pairs]] == labels[graph.right[self._pairs]]))

    @cached_property
    def ordered_pairs(self) -> IntArray:
        nodes = self._input.nodes
        scored = self._input.scored
        labels = self.clusters.label_of_node
        left, right = nodes.graph.left[self._pairs], nodes.graph.right[self._pairs]
        name_of_node = np.zeros(len(labels), np.int32)
        name_of_node[nodes.node_of_row] = scored.table.names.normalized.name_indices
        differences = hash_token_differences(scored.table.names.arrays, name_of_node[left], name_of_node[right])
        sizes = self.clusters.size_of_label
        larger_clusters = np.where(sizes[labels[left]] >= sizes[labels[right]], labels[left], labels[right])
        is_new = np.zeros(len(labels), bool)
        if self._input.previous is not None:
            is_new = np.bincount(nodes.node_of_row[self._input.previous.is_unchanged], minlength=len(labels)) == 0
        order = order_review_pairs(
            self._priorities,
            [differences, larger_clusters],
            lambda indices: scored.scorer.describe_pairs(
                *(nodes.record_of_node[side[indices]] for side in (left, right))
            ),
            is_new[left] | is_new[right],
            self._compute_affected_amounts(left, right),
        )
        return self._pairs[order]

    def describe_pairs(self, pairs: IntArray) -> list[str]:
        """Return the reason for each pair's score, preceded by the cause if a matching pair was not merged."""
        nodes = self._input.nodes
        labels = self.clusters.label_of_node
        left, right = nodes.graph.left[pairs], nodes.graph.right[pairs]
        reasons = self._input.scored.scorer.describe_pairs(nodes.record_of_node[left], nodes.record_of_node[right])
        is_accepted = nodes.graph.scores[pairs] >= self.clusters.fixed_point_threshold
        separated = np.flatnonzero(is_accepted & (labels[left] != labels[right]))
        if len(separated):
            causes = self.clusters.describe_separations(left[separated], right[separated])
            for index, cause in zip(separated, causes, strict=True):
                reasons[index] = "; ".join(filter(None, [f"not merged: {cause}", reasons[index]]))
        return reasons

    def _compute_affected_amounts(self, left: IntArray, right: IntArray) -> Float64Array:
        """Return the smaller absolute total of the two clusters or, for a merged pair, of the two nodes."""
        if self._row_amounts is None:
            return np.zeros(len(left))
        labels = self.clusters.label_of_node
        node_of_row = self._input.nodes.node_of_row
        # Summing in order of value makes the rounding independent of row order.
        rows = np.argsort(self._row_amounts)
        node_totals = np.bincount(node_of_row[rows], self._row_amounts[rows], len(labels))
        cluster_totals = np.abs(np.bincount(labels, node_totals, len(labels)))[labels]
        return np.where(
            labels[left] == labels[right],
            np.minimum(np.abs(node_totals[left]), np.abs(node_totals[right])),
            np.minimum(cluster_totals[left], cluster_totals[right]),
        )
