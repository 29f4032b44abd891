"""Cluster under a previous result, apply the decisions to those clusters, and explain why two nodes stay apart.

The scores form the clusters without regard to any decision. A yes then joins two whole clusters, and a no divides one,
so a correction changes only the clusters that it names.

Every tie breaks on a key, so the result is the same on any union of whole components of the graph whose edges are the
scored pairs, the decisions and the previous clusters. Spark relies on this.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matcher.resolution.clustering.average_linkage import accumulate_conflicts, cluster_nodes
from matcher.resolution.clustering.pair_graph import NAME_KEY_DESCRIPTIONS, Conflicts, PairGraph, PairScorer
from matcher.resolution.decisions.cluster_constraints import ClusterConstraints
from matcher.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    IntArray,
    factorize_keys,
    find_connected_components,
    merge_labelings,
    to_min_node_labels,
)
from matcher.runtime.hashing import combine_hashes


@dataclass(frozen=True)
class _ExtraKeysScorer:
    """Adds columns of conflict keys to another scorer."""

    base: PairScorer
    key_columns: list[Int64Array]

    def score_pairs(self, left: IntArray, right: IntArray) -> Int32Array:
        return self.base.score_pairs(left, right)

    def build_conflicts(self, nodes: IntArray) -> Conflicts:
        conflicts = self.base.build_conflicts(nodes)
        return conflicts._replace(keys=np.hstack([conflicts.keys, *(keys[nodes, None] for keys in self.key_columns)]))

    def list_judged_pairs(self) -> tuple[IntArray, IntArray]:
        return self.base.list_judged_pairs()


class ExclusiveKeys(NamedTuple):
    """Node attributes that split a previous cluster if they differ within it. Each has shape `(node_count,)`."""

    field_keys: Sequence[Int64Array] = ()  # partitions and identifiers; 0 is missing; a must-link overrides them
    distinct_keys: Sequence[Int64Array] = ()  # for each distinct source, unique for its rows and 0 for the others


def cluster_with_previous(
    graph: PairGraph,
    fixed_point_threshold: int,
    previous_labels: IntArray,
    is_released: BoolArray,
    exclusive_keys: ExclusiveKeys,
) -> tuple[IntArray, IntArray]:
    """Cluster the nodes so that previous clusters stay intact unless their `exclusive_keys` differ.

    Average linkage runs without the pairs between two previous clusters. The previous clusters then join its clusters
    whole, since averaging over a company's dissimilar names would split them.

    Args:
        graph: The scored pairs of the named nodes.
        fixed_point_threshold: The minimum score of a merge.
        previous_labels: For each node, including those with no name, its previous cluster or -1.
        is_released: Whether the node's previous cluster is replaced by its cluster in a run with no previous result.
        exclusive_keys: The attributes that cannot differ within a cluster.

    Returns:
        Two min-node labelings: the retained parts of the previous clusters, and the new clusters that contain them.
    """
    node_count = len(previous_labels)
    graph = graph.select_pairs(graph.scores >= fixed_point_threshold)
    key_columns = [*exclusive_keys.field_keys, *exclusive_keys.distinct_keys]
    if is_released.any():
        scored_labels = _run_linkage(graph, fixed_point_threshold, np.arange(node_count), key_columns)
        previous_labels = np.where(is_released, previous_labels.max() + 1 + scored_labels, previous_labels)
    left_labels, right_labels = previous_labels[graph.left], previous_labels[graph.right]
    graph = graph.select_pairs((left_labels < 0) | (right_labels < 0) | (left_labels == right_labels))

    retained_labels = _split_clusters(to_min_node_labels(previous_labels), key_columns)
    is_internal = retained_labels[graph.left] == retained_labels[graph.right]
    initial_labels = find_connected_components(node_count, graph.left[is_internal], graph.right[is_internal])
    # A new row must not conflict with any part of the previous cluster that it joins.
    retained_keys = [propagate_keys(keys, retained_labels) for keys in key_columns]
    labels = _run_linkage(graph.select_pairs(~is_internal), fixed_point_threshold, initial_labels, retained_keys)
    return retained_labels, merge_labelings(labels, retained_labels)


def apply_constraints(
    graph: PairGraph,
    labelings: Sequence[IntArray],
    constraints: ClusterConstraints,
    distinct_keys: Sequence[Int64Array],
) -> IntArray:
    """Join and divide clusters so that every constraint holds, and return each node's lowest cluster mate.

    Args:
        graph: The scored pairs of the named nodes.
        labelings: Nested groupings of all nodes, finest first. The last is the clusters that the scores give.
        constraints: The constraints on all nodes.
        distinct_keys: As in `ExclusiveKeys`.
    """
    must_link_labels = constraints.must_link_labels
    # A removed node leaves before its must-links apply, or they would join its cluster. One with no must-link leaves
    # last, so that its cannot-links keep the cluster divided as it was.
    is_linked = np.bincount(must_link_labels, minlength=1)[must_link_labels] > 1
    is_moved = constraints.is_forced_singleton & is_linked
    labelings = [to_min_node_labels(np.where(is_moved, -1, labels)) for labels in labelings]
    labels: IntArray = merge_labelings(labelings[-1], must_link_labels)
    is_violating = constraints.mark_violating_nodes(labels)
    for keys in distinct_keys:
        is_violating |= mark_conflicting_clusters(keys, labels)
    if is_violating.any():
        from matcher.resolution.clustering.division import divide_clusters

        labels = divide_clusters(graph, labels, is_violating, labelings, constraints, distinct_keys)
    return to_min_node_labels(np.where(constraints.is_forced_singleton & ~is_linked, -1, labels))


def mark_conflicting_clusters(keys: Int64Array, labels: IntArray) -> BoolArray:
    """Mark the nodes whose cluster has two different non-zero `keys`."""
    is_different = (keys != 0) & (keys != propagate_keys(keys, labels))
    return (np.bincount(labels[is_different], minlength=len(labels)) > 0)[labels]


def propagate_keys(keys: Int64Array, labels: IntArray) -> Int64Array:
    """Return for each node one non-zero key of its cluster, or 0 if there is none."""
    cluster_keys = np.zeros(len(labels), np.uint64)
    np.maximum.at(cluster_keys, labels, keys.view(np.uint64))
    return cluster_keys.view(np.int64)[labels]


def _split_clusters(labels: IntArray, key_columns: list[Int64Array]) -> IntArray:
    """Split each cluster by each key that conflicts. A node that lacks that key becomes a singleton."""
    for keys in key_columns:
        is_conflicting = mark_conflicting_clusters(keys, labels)
        if is_conflicting.any():
            codes = factorize_keys(combine_hashes(keys * is_conflicting, labels)).codes
            labels = to_min_node_labels(np.where(is_conflicting & (keys == 0), -1, codes))
    return labels


def _run_linkage(
    graph: PairGraph, fixed_point_threshold: int, initial_labels: IntArray, key_columns: list[Int64Array]
) -> IntArray:
    """Run average linkage with `key_columns` as extra conflicts. A node with no name stays with its initial cluster."""
    graph = graph._replace(scorer=_ExtraKeysScorer(graph.scorer, key_columns))
    labels = cluster_nodes(graph, fixed_point_threshold, initial_labels=initial_labels[: graph.node_count])
    return np.append(labels, initial_labels[graph.node_count :])[initial_labels]


def describe_separations(
    graph: PairGraph,
    labels: IntArray,
    node_pairs: tuple[IntArray, IntArray],
    previous_labels: IntArray | None,
    constraints: ClusterConstraints,
    exclusive_keys: ExclusiveKeys,
) -> list[str]:
    """Return for each pair of named nodes the first cause that keeps their clusters apart.

    `labels` is the result of `apply_constraints`, and the other arguments are those of the two clustering steps.
    """
    left, right = node_pairs
    is_removed = constraints.is_forced_singleton[left] | constraints.is_forced_singleton[right]
    causes: list[tuple[BoolArray, str]] = [
        (
            is_removed | constraints.mark_separated_pairs(labels, labels[left], labels[right]),
            "a decision separates them",
        )
    ]
    for keys in exclusive_keys.distinct_keys:
        keys = propagate_keys(keys, labels)
        causes.append((_mark_different(keys[left], keys[right]), "each cluster has a row of the same distinct source"))

    members = np.flatnonzero(np.isin(labels[: graph.node_count], labels[np.append(left, right)])).astype(np.int32)
    conflicts = graph.scorer.build_conflicts(members)
    accumulate_conflicts(conflicts, np.searchsorted(members, labels[members]))
    left_rows, right_rows = (np.searchsorted(members, labels[nodes]) for nodes in node_pairs)
    for column, keys in enumerate(conflicts.keys.T):
        subject = NAME_KEY_DESCRIPTIONS[column] if column < len(NAME_KEY_DESCRIPTIONS) else "identifiers"
        causes.append((_mark_different(keys[left_rows], keys[right_rows]), f"their clusters have different {subject}"))
    has_forbidden_bit = np.bitwise_or.reduce(conflicts.bits[left_rows] & conflicts.forbidden_bits[right_rows], 1) != 0
    causes.append((has_forbidden_bit, "their clusters have legal forms of different countries"))
    if previous_labels is not None:
        is_different = _mark_different(previous_labels[left] + 1, previous_labels[right] + 1)
        causes.append((is_different, "they are in different clusters of the previous result"))
    masks, descriptions = zip(*causes, strict=True)
    return list(np.select(masks, descriptions, "the average score between their clusters is too low").tolist())


def _mark_different(left_keys: Int64Array | IntArray, right_keys: Int64Array | IntArray) -> BoolArray:
    is_different: BoolArray = (left_keys != 0) & (right_keys != 0) & (left_keys != right_keys)
    return is_different
