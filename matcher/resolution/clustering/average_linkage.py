"""Average-linkage agglomerative clustering, in rounds.

Two clusters that an accepted pair connects merge if the mean score between their representatives also reaches the
threshold and they have no conflict. Pairs that blocking did not generate are scored on demand. Merges are applied in
descending order of score; if a cluster's best merge is deferred to the next round, so are its other merges. Nodes are
numbered in key order and ties break on that number, so a connected component's clusters do not depend on other ones.
"""

import numpy as np

from matcher.resolution.clustering.pair_graph import Conflicts, PairGraph, ScoreCache
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int8Array,
    Int32Array,
    Int64Array,
    IntArray,
    compute_offsets,
    compute_ranks,
    concatenate_ranges,
    join_sorted_keys,
    pack_pairs,
    rank_within_runs,
    sort_unique,
    to_min_node_labels,
    unpack_pairs,
)
from matcher.runtime.jit import kernel

MAX_REPRESENTATIVES = 6
_MAX_DISTANT_FRACTION = 0.25  # of the pairs of representatives, for a large cluster's best pair to count
_DISTANT_PAIR_DIVISOR = 5  # a pair is distant if its score is below the threshold divided by this
# A judged pair counts this many times the mean of the representatives. On the ledgers, with 11% of the judgments wrong,
# weights from 1 to 100 give nearly the same F1, and 0 loses a third of the gain.
_JUDGED_PAIR_WEIGHT = 3

# The state of a cluster during one round.
_UNMERGED = 0
_ABSORBING = 1
_LOCKED = 2


@kernel
def _merge_clusters(
    left: IntArray,
    right: IntArray,
    sizes: IntArray,
    conflicts: Conflicts,
    states: Int8Array,
    capacities: IntArray,
    parents: Int32Array,
    is_edge_valid: BoolArray,
) -> None:
    """Run one round over edges sorted best first. A cluster may absorb several others, up to its capacity.

    Writes each absorbed cluster's new label to `parents`, and clears `is_edge_valid` where two clusters conflict.
    """
    for edge in range(len(left)):
        large, small = left[edge], right[edge]
        if sizes[small] > sizes[large]:
            large, small = small, large
        has_conflict = False
        for column in range(conflicts.keys.shape[1]):
            large_key, small_key = conflicts.keys[large, column], conflicts.keys[small, column]
            has_conflict |= large_key != 0 and small_key != 0 and large_key != small_key
        for column in range(conflicts.bits.shape[1]):
            has_conflict |= conflicts.bits[large, column] & conflicts.forbidden_bits[small, column] != 0
        if has_conflict:
            is_edge_valid[edge] = False
            continue
        can_absorb = states[large] == _UNMERGED or (states[large] == _ABSORBING and sizes[small] <= capacities[large])
        if states[small] == _UNMERGED and can_absorb:
            parents[small] = large
            states[small] = _LOCKED
            states[large] = _ABSORBING
            capacities[large] -= sizes[small]
            for column in range(conflicts.keys.shape[1]):
                conflicts.keys[large, column] |= conflicts.keys[small, column]
            for column in range(conflicts.bits.shape[1]):
                conflicts.bits[large, column] |= conflicts.bits[small, column]
                conflicts.forbidden_bits[large, column] |= conflicts.forbidden_bits[small, column]
        else:
            for cluster in (large, small):
                if states[cluster] == _UNMERGED:
                    states[cluster] = _LOCKED


def _compute_linkage(
    score_cache: ScoreCache,
    left: IntArray,
    right: IntArray,
    labels: IntArray,
    nodes: IntArray,
    centrality_ranks: IntArray,
    fixed_point_threshold: int,
) -> Float64Array:
    """Return the mean score between the representatives (the most central members) of each pair of clusters.

    `nodes` and `centrality_ranks` have the graph's node, and its rank from the most central, for each of `labels`.
    """
    is_selected = np.zeros(len(labels), bool)
    is_selected[left] = is_selected[right] = True
    members: IntArray = np.flatnonzero(is_selected[labels])
    members = members[np.argsort(pack_pairs(labels[members], centrality_ranks[members]))]
    clusters = labels[members]
    is_representative = rank_within_runs(clusters) < MAX_REPRESENTATIVES
    representatives = nodes[members[is_representative]]
    counts = np.bincount(clusters[is_representative], minlength=len(labels))
    offsets = compute_offsets(counts)

    pair_counts = counts[left] * counts[right]
    edge_of_pair = np.repeat(np.arange(len(left), dtype=np.int32), pair_counts)
    pair_ranks = concatenate_ranges(np.zeros(len(left), np.int64), pair_counts)
    left_ranks, right_ranks = np.divmod(pair_ranks, counts[right][edge_of_pair])
    left_nodes = representatives[offsets[left][edge_of_pair] + left_ranks]
    right_nodes = representatives[offsets[right][edge_of_pair] + right_ranks]
    scores = score_cache.score_pairs(np.minimum(left_nodes, right_nodes), np.maximum(left_nodes, right_nodes))
    # A distant pair gets a negative score. Otherwise high scores for A-B and B-C would always chain A to C.
    is_distant = scores * _DISTANT_PAIR_DIVISOR < fixed_point_threshold
    scores = np.where(is_distant, np.minimum(scores, -fixed_point_threshold // 2), scores)
    mean_scores = np.bincount(edge_of_pair, scores, len(left)) / pair_counts

    # Two misspellings of a name differ from each other twice as much as from it, so the mean understates how well one
    # fits a cluster of many. Such a cluster is scored halfway between the mean and the best pair.
    sizes = np.bincount(clusters, minlength=len(labels))
    is_large = np.maximum(sizes[left], sizes[right]) > MAX_REPRESENTATIVES
    is_cohesive = np.bincount(edge_of_pair[is_distant], minlength=len(left)) <= _MAX_DISTANT_FRACTION * pair_counts
    best_scores = np.maximum.reduceat(scores, compute_offsets(pair_counts)[:-1])
    return np.where(is_large & is_cohesive, (mean_scores + best_scores) / 2, mean_scores)


def _combine_judged_scores(
    linkage: Float64Array, edges: Int64Array, labels: IntArray, judged: PairGraph
) -> Float64Array:
    """Average each linkage with the scores of the judged pairs between its two clusters. `edges` are ascending."""
    left, right = labels[judged.left], labels[judged.right]
    packed_pairs = pack_pairs(np.minimum(left, right), np.maximum(left, right))
    pairs, edge_indices = join_sorted_keys(edges, np.arange(len(edges)), packed_pairs)
    score_sums = np.bincount(edge_indices, judged.scores[pairs], len(edges))
    return (linkage + _JUDGED_PAIR_WEIGHT * score_sums) / (
        1 + _JUDGED_PAIR_WEIGHT * np.bincount(edge_indices, minlength=len(edges))
    )


def _rank_by_centrality(left: IntArray, right: IntArray, scores: Float64Array, node_count: int) -> IntArray:
    """Rank the nodes by descending total score of their pairs, and then by index."""
    totals = np.bincount(left, scores, node_count) + np.bincount(right, scores, node_count)
    return compute_ranks(-totals)


def _pack_cluster_edges(labels: IntArray, left: IntArray, right: IntArray) -> Int64Array:
    """Return the packed, ordered label pair of each pair of nodes that are in different clusters."""
    left, right = labels[left], labels[right]
    return pack_pairs(np.minimum(left, right), np.maximum(left, right))[left != right]


def accumulate_conflicts(conflicts: Conflicts, labels: IntArray) -> None:
    """Combine the conflicts of each cluster's members into the row of its label, in place."""
    members = np.flatnonzero(labels != np.arange(len(labels)))
    keys = conflicts.keys.view(np.uint64)  # unsigned, so that any key exceeds 0
    np.maximum.at(keys, labels[members], keys[members])
    for bitsets in (conflicts.bits, conflicts.forbidden_bits):
        np.bitwise_or.at(bitsets, labels[members], bitsets[members])


def cluster_nodes(
    graph: PairGraph, fixed_point_threshold: int, *, initial_labels: IntArray | None = None
) -> Int32Array:
    """Cluster the nodes of `graph`.

    Args:
        graph: The scored pairs.
        fixed_point_threshold: The minimum score of an accepted pair, and the minimum mean score of a merge.
        initial_labels: Clusters to start from, in the form of the result. The default is singletons.

    Returns:
        For each node, the lowest node of its cluster.
    """
    result = np.arange(graph.node_count, dtype=np.int32) if initial_labels is None else initial_labels.astype(np.int32)
    graph = graph.select_pairs(graph.scores >= fixed_point_threshold)
    judged_nodes = np.stack(graph.scorer.list_judged_pairs())
    if judged_nodes.size:
        # Judged pairs merge last. Otherwise two unlike names would merge first, and repel the other spellings of each.
        is_inferred = ~np.isin(pack_pairs(graph.left, graph.right), pack_pairs(*judged_nodes))
        result = _run_rounds(graph.select_pairs(is_inferred), fixed_point_threshold, result, judged_nodes)
        graph = graph.select_pairs(~is_inferred)
    return _run_rounds(graph, fixed_point_threshold, result, judged_nodes)


def _run_rounds(graph: PairGraph, fixed_point_threshold: int, result: Int32Array, judged_nodes: IntArray) -> Int32Array:
    """Merge the clusters in `result` along the pairs of `graph`, in place, until no merge is left."""
    # Most nodes have no accepted pair, so the rounds run on the others, renumbered.
    is_active = np.zeros(graph.node_count, bool)
    is_active[result[graph.left]] = is_active[result[graph.right]] = True
    is_active = is_active[result]
    active_nodes = np.flatnonzero(is_active).astype(np.int32)
    active_count = len(active_nodes)
    active_index = np.cumsum(is_active, dtype=np.int32) - 1
    labels = active_index[result[active_nodes]]
    conflicts = graph.scorer.build_conflicts(active_nodes)
    accumulate_conflicts(conflicts, labels)

    left, right, linkage = active_index[graph.left], active_index[graph.right], graph.scores.astype(float)
    centrality_ranks = _rank_by_centrality(left, right, linkage, active_count)
    is_changed = np.bincount(labels, minlength=active_count) > 1
    score_cache = ScoreCache(graph.scorer)
    judged_nodes = judged_nodes[:, is_active[judged_nodes].all(axis=0)]
    judged_left, judged_right = active_index[judged_nodes]
    judged = PairGraph(active_count, judged_left, judged_right, score_cache.score_pairs(*judged_nodes), graph.scorer)
    while len(left):
        is_stale = is_changed[labels[left]] | is_changed[labels[right]]
        new_left, new_right = unpack_pairs(sort_unique(_pack_cluster_edges(labels, left[is_stale], right[is_stale])))
        mean_scores = _compute_linkage(
            score_cache, new_left, new_right, labels, active_nodes, centrality_ranks, fixed_point_threshold
        )
        mean_scores = _combine_judged_scores(mean_scores, pack_pairs(new_left, new_right), labels, judged)
        left, right = np.append(left[~is_stale], new_left), np.append(right[~is_stale], new_right)
        linkage = np.append(linkage[~is_stale], mean_scores)

        edges = pack_pairs(left, right)
        edge_order = np.flatnonzero(linkage >= fixed_point_threshold)
        edge_order = edge_order[np.lexsort((edges[edge_order], -linkage[edge_order]))]
        left, right, linkage = left[edge_order], right[edge_order], linkage[edge_order]

        sizes = np.bincount(labels, minlength=active_count)
        states = np.full(active_count, _UNMERGED, np.int8)
        capacities = sizes // 2  # limits growth within a round, during which the mean scores are not updated
        parents = np.arange(active_count, dtype=np.int32)
        is_edge_valid = np.ones(len(left), bool)
        _merge_clusters(left, right, sizes, conflicts, states, capacities, parents, is_edge_valid)
        left, right, linkage = left[is_edge_valid], right[is_edge_valid], linkage[is_edge_valid]
        is_changed = np.bincount(parents, minlength=active_count) > 1
        labels = parents[labels]

    result[active_nodes] = active_nodes[to_min_node_labels(labels)]
    return result
