"""Divide the clusters that violate a cannot-link, and leave every other cluster as it is.

A cluster is rebuilt from its must-link components by Kruskal's algorithm: its pairs are applied in descending order of
score, and one that would violate a cannot-link is skipped. Parts that no pair connects are then joined too, so the
cluster falls into as few parts as the cannot-links require. If A-B scores 0.9 and B-C 0.6, a cannot-link between A and
C gives {A, B} and {C}. Cannot-links between B and both others give {A, C} and {B}, whatever A-C scores.

The cannot-links are applied one action at a time, so a later action only divides a part that the earlier ones left.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matcher.resolution.clustering.pair_graph import PairGraph
from matcher.resolution.decisions.cluster_constraints import ClusterConstraints
from matcher.runtime.arrays import BoolArray, Int64Array, IntArray

_Pairs = list[tuple[int, int]]


class _Partition:
    """Disjoint sets of nodes that never contain both sides of a cannot-link, or two rows of a distinct source."""

    def __init__(self, parents: dict[int, int], side_ids: dict[int, set[int]], sources: dict[int, int]) -> None:
        self._parents = parents
        self._side_ids = side_ids  # by root
        self._sources = sources  # by root, a bit for each distinct source

    def find_root(self, node: int) -> int:
        while self._parents[node] != node:
            self._parents[node] = self._parents[self._parents[node]]
            node = self._parents[node]
        return node

    def join_nodes(self, left: int, right: int) -> bool:
        """Join the sets of two nodes unless they conflict. Return whether the nodes are now in one set."""
        small, large = sorted(map(self.find_root, (left, right)), key=lambda root: len(self._side_ids[root]))
        if small == large:
            return True
        if self._sources[small] & self._sources[large]:
            return False
        if any(side_id ^ 1 in self._side_ids[large] for side_id in self._side_ids[small]):
            return False
        self._parents[small] = large
        self._side_ids[large] |= self._side_ids[small]
        self._sources[large] |= self._sources[small]
        return True


@dataclass(frozen=True)
class _Divider:
    """The attributes of the nodes of the violating clusters."""

    components: dict[int, int]  # the must-link label
    labelings: list[dict[int, int]]
    side_ids: dict[int, list[tuple[int, int]]]  # by must-link label: (action rank, side id)
    sources: dict[int, int]  # by must-link label, a bit for each distinct source

    def divide_cluster(self, nodes: list[int], pairs: _Pairs) -> list[list[int]]:
        """Return the parts of the cluster of `nodes`, whose `pairs` are sorted best first."""
        parts = []
        pending = [(nodes, pairs)]
        while pending:
            nodes, pairs = pending.pop()
            action_rank = self._find_violated_action(nodes)
            if action_rank is None:
                parts.append(nodes)
                continue
            partition = self._rebuild_cluster(nodes, pairs, action_rank)
            root_of_node = {node: partition.find_root(node) for node in nodes}
            subgraphs: dict[int, tuple[list[int], _Pairs]] = defaultdict(lambda: ([], []))
            for node, root in root_of_node.items():
                subgraphs[root][0].append(node)
            for left, right in pairs:
                if root_of_node[left] == root_of_node[right]:
                    subgraphs[root_of_node[left]][1].append((left, right))
            pending += subgraphs.values()
        return parts

    def _find_violated_action(self, nodes: list[int]) -> int | None:
        """Return the rank of the first action that `nodes` violate; -1 if only a distinct source is repeated."""
        entries = {entry for node in nodes for entry in self.side_ids.get(node, ())}
        ranks = [rank for rank, side_id in entries if (rank, side_id ^ 1) in entries]
        seen_sources = 0
        for node in nodes:
            if not ranks and seen_sources & self.sources.get(node, 0):
                return -1
            seen_sources |= self.sources.get(node, 0)
        return min(ranks, default=None)

    def _rebuild_cluster(self, nodes: list[int], pairs: _Pairs, action_rank: int) -> _Partition:
        partition = _Partition(
            {node: self.components[node] for node in nodes},
            {node: {side for rank, side in self.side_ids.get(node, ()) if rank == action_rank} for node in nodes},
            {node: self.sources.get(node, 0) for node in nodes},
        )
        for labels in self.labelings:
            for left, right in pairs:
                if labels[left] == labels[right]:
                    partition.join_nodes(left, right)
            anchors_by_label: dict[int, list[int]] = defaultdict(list)
            for node in nodes:
                anchors = anchors_by_label[labels[node]]
                is_attached = partition.find_root(node) in map(partition.find_root, anchors)
                if not is_attached and not any(partition.join_nodes(node, anchor) for anchor in anchors):
                    anchors.append(node)
        return partition


def divide_clusters(
    graph: PairGraph,
    labels: IntArray,
    is_violating: BoolArray,
    labelings: Sequence[IntArray],
    constraints: ClusterConstraints,
    distinct_keys: Sequence[Int64Array],
) -> IntArray:
    """Return the min-node labeling in which the violating clusters are divided.

    Args:
        graph: The scored pairs.
        labels: Each node's cluster, which contains its must-link component.
        is_violating: Whether each node's cluster violates a cannot-link or repeats a distinct source.
        labelings: The groupings to restore, finest first. Only a must-link joins two nodes that share none of them.
        constraints: The constraints on all nodes.
        distinct_keys: For each distinct source, a non-zero key for the nodes of its rows.
    """
    nodes = np.flatnonzero(is_violating)

    def index_by_node(values: IntArray) -> dict[int, int]:
        return dict(zip(nodes.tolist(), values[nodes].tolist(), strict=True))

    side_ids = defaultdict(list)
    side_columns = (constraints.side_nodes, constraints.side_action_ranks, constraints.side_ids)
    for node, action_rank, side_id in np.column_stack(side_columns)[is_violating[constraints.side_nodes]].tolist():
        side_ids[node].append((action_rank, side_id))
    sources: dict[int, int] = defaultdict(int)
    for source_index, keys in enumerate(distinct_keys):
        for component in constraints.must_link_labels[is_violating & (keys != 0)].tolist():
            sources[component] |= 1 << source_index
    divider = _Divider(
        index_by_node(constraints.must_link_labels), list(map(index_by_node, labelings)), side_ids, sources
    )

    subgraphs: dict[int, tuple[list[int], _Pairs]] = defaultdict(lambda: ([], []))
    for node, label in index_by_node(labels).items():
        subgraphs[label][0].append(node)
    graph = graph.select_pairs(is_violating[graph.left] & (labels[graph.left] == labels[graph.right]))
    ordered_pairs = np.column_stack([labels[graph.left], graph.left, graph.right])
    for label, left, right in ordered_pairs[np.argsort(-graph.scores, kind="stable")].tolist():
        subgraphs[label][1].append((left, right))
    labels = labels.copy()
    for subgraph in subgraphs.values():
        for part in divider.divide_cluster(*subgraph):
            labels[part] = part[0]
    return labels
