"""The units of clustering. A node is a record, or a subset of its rows that a decision or previous result separates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matcher.resolution.clustering.pair_graph import Conflicts, PairGraph, PairScorer
from matcher.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    factorize_keys,
    join_sorted_keys,
    mark_run_starts,
    pack_pairs,
    rank_within_runs,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes
from matcher.scoring.scale import SCORE_SCALE

# Every pair includes a hub, one of the first nodes of its record, so the pair count is linear in the node count.
_MAX_HUBS_PER_RECORD = 8


class Nodes(NamedTuple):
    """Nodes in record order, followed by one node for each row with no name. Only named nodes have pairs."""

    node_of_row: Int32Array
    keys: Int64Array
    record_of_node: IntArray  # named nodes only
    graph: PairGraph  # named nodes only

    def to_node_values(self, row_values: IntArray | BoolArray) -> Int64Array:
        """Convert a value for each row, which is equal within a node, to a value for each node."""
        node_values = np.empty(len(self.keys), np.int64)
        node_values[self.node_of_row] = row_values
        return node_values


@dataclass(frozen=True)
class _NodeScorer:
    """Scores nodes by their records. Two nodes of one record have the maximum score."""

    record_scorer: PairScorer
    record_of_node: IntArray

    def score_pairs(self, left: IntArray, right: IntArray) -> Int32Array:
        left_records, right_records = self.record_of_node[left], self.record_of_node[right]
        is_different = left_records != right_records
        scores = np.full(len(left), SCORE_SCALE, np.int32)
        scores[is_different] = self.record_scorer.score_pairs(left_records[is_different], right_records[is_different])
        return scores

    def build_conflicts(self, nodes: IntArray) -> Conflicts:
        return self.record_scorer.build_conflicts(self.record_of_node[nodes])

    def list_judged_pairs(self) -> tuple[IntArray, IntArray]:
        left, right = np.searchsorted(self.record_of_node, self.record_scorer.list_judged_pairs())
        return left, right


def build_nodes(
    graph: PairGraph,
    record_of_row: IntArray,
    record_keys: Int64Array,
    blank_keys: Int64Array,
    row_tags: Int64Array | None,
) -> Nodes:
    """Split records into nodes.

    Args:
        graph: The scored pairs of records.
        record_of_row: Each row's record, or -1 if it has no name.
        record_keys: Each record's key, which its first node inherits.
        blank_keys: The key of each row that has no name, in row order.
        row_tags: Rows of one record share a node if their tags are equal. With None, no record is split.
    """
    node_of_row = record_of_row.astype(np.int32)
    keys = record_keys
    record_of_node: IntArray = np.arange(graph.node_count, dtype=np.int32)
    is_named = record_of_row >= 0
    if row_tags is not None and _has_split_record(record_of_row[is_named], row_tags[is_named]):
        records, tags = record_of_row[is_named], row_tags[is_named]
        tag_codes = factorize_keys(tags.view(np.uint64)).codes  # unsigned, so that tag 0 sorts first
        representative_indices, node_of_row[is_named] = factorize_keys(pack_pairs(records, tag_codes))
        record_of_node = records[representative_indices]
        keys = record_keys[record_of_node]
        keys = np.where(mark_run_starts(record_of_node), keys, combine_hashes(keys, tags[representative_indices]))
        graph = _build_node_graph(graph, record_of_node)
    blank_order = np.argsort(blank_keys)
    node_of_row[np.flatnonzero(~is_named)[blank_order]] = len(record_of_node) + np.arange(len(blank_order))
    return Nodes(node_of_row, np.append(keys, blank_keys[blank_order]), record_of_node, graph)


def _has_split_record(records: IntArray, tags: Int64Array) -> bool:
    """Return whether two rows of one record differ in `tags`. It is much cheaper than splitting."""
    tag_of_record = np.empty(records.max(initial=0) + 1, np.int64)
    tag_of_record[records] = tags
    return bool((tag_of_record[records] != tags).any())


def _build_node_graph(record_graph: PairGraph, record_of_node: IntArray) -> PairGraph:
    """Expand each pair of records to pairs of their nodes, and connect the nodes of each split record."""
    node_counts = np.bincount(record_of_node, minlength=record_graph.node_count)
    split_records = np.flatnonzero(node_counts > 1)
    left_records = np.append(record_graph.left, split_records)
    right_records = np.append(record_graph.right, split_records)
    scores = np.append(record_graph.scores, np.full(len(split_records), SCORE_SCALE, record_graph.scores.dtype))

    nodes = np.arange(len(record_of_node), dtype=np.int32)
    pair_indices, left = join_sorted_keys(record_of_node, nodes, left_records)
    right_records = right_records[pair_indices]
    is_hub = rank_within_runs(record_of_node) < _MAX_HUBS_PER_RECORD
    right_counts = node_counts[right_records]
    right_counts = np.where(is_hub[left], right_counts, np.minimum(right_counts, _MAX_HUBS_PER_RECORD))
    right = concatenate_ranges(compute_offsets(node_counts)[right_records], right_counts)
    left = np.repeat(left, right_counts)
    scores = np.repeat(scores[pair_indices], right_counts)

    is_ordered = left < right
    edges = pack_pairs(left, right)[is_ordered]
    sort_order = np.argsort(edges)
    scorer = _NodeScorer(record_graph.scorer, record_of_node)
    return PairGraph(len(nodes), *unpack_pairs(edges[sort_order]), scores[is_ordered][sort_order], scorer)
