"""Convert resolved decisions to link constraints: a yes fixes a query's match, and a no excludes an entity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matcher.errors import MatcherError
from matcher.io.input_table import format_list
from matcher.resolution.decisions.parser import Decision
from matcher.resolution.decisions.row_resolver import ResolvedDecision, RowResolver
from matcher.runtime.arrays import Int64Array, IntArray, pack_pairs, sort_unique, unpack_pairs

_MAX_REPORTED_QUERIES = 100


class LinkConstraints(NamedTuple):
    must_link_queries: IntArray  # with `must_link_references`, the pairs of rows that must match
    must_link_references: IntArray
    cannot_link_pairs: Int64Array  # packed (query row, entity) pairs
    unmatched_queries: IntArray  # query rows that match only through a must-link


def orient_decisions(decisions: Sequence[Decision], reference_resolver: RowResolver) -> list[Decision]:
    """Put the reference table's name on the right of each decision. An alias list may have it on either side."""

    def orient_decision(decision: Decision) -> Decision:
        left, right = decision.left, decision.right
        if right is None or not (left.is_manual and right.is_manual):
            return decision
        has_left, has_right = (len(reference_resolver.resolve_reference(side).rows) > 0 for side in (left, right))
        return decision._replace(left=right, right=left) if has_left and not has_right else decision

    return [orient_decision(decision) for decision in decisions]


def build_link_constraints(
    resolved: Sequence[ResolvedDecision],
    entity_of_row: IntArray,
    query_partition_keys: Int64Array,
    reference_partition_keys: Int64Array,
) -> LinkConstraints:
    """Expand decisions to constraints on query rows.

    Args:
        resolved: The decisions, with query rows on the left and reference rows on the right.
        entity_of_row: The entity of each reference row.
        query_partition_keys: Each query row's `within` key. A decision about bare names applies only to equal keys.
        reference_partition_keys: Each reference row's `within` key.

    Raises:
        MatcherError: The decisions leave a must-linked query with no possible entity.
    """
    empty = np.empty(0, np.int64)
    pair_batches: list[tuple[IntArray, IntArray, IntArray]] = [(empty, empty, empty)]
    unmatched_batches: list[IntArray] = [empty]
    for decision_index, (decision, query_rows, reference_rows) in enumerate(resolved):
        if decision.right is None:
            unmatched_batches.append(query_rows)
            continue
        left = np.repeat(query_rows, len(reference_rows))
        right = np.tile(reference_rows, len(query_rows))
        if decision.right.is_manual:
            is_same_partition = query_partition_keys[left] == reference_partition_keys[right]
            left, right = left[is_same_partition], right[is_same_partition]
        pair_batches.append((left, right, np.full(len(left), decision_index)))
    queries, references, decision_indices = map(np.concatenate, zip(*pair_batches, strict=True))
    is_match = np.array([item.decision.is_match for item in resolved], bool)[decision_indices]
    pairs = pack_pairs(queries, entity_of_row[references])
    cannot_link_pairs = pairs[~is_match]

    # A name may match several entities. Keep those that all of a query's must-links include and no cannot-link does.
    pair_of_vote, _ = np.unique([pairs[is_match], decision_indices[is_match]], axis=1)
    voted_pairs, vote_counts = np.unique(pair_of_vote, return_counts=True)
    voted_queries, _ = unpack_pairs(voted_pairs)
    query_of_must_link, _ = unpack_pairs(sort_unique(pack_pairs(queries[is_match], decision_indices[is_match])))
    must_link_counts = np.bincount(query_of_must_link, minlength=len(query_partition_keys))
    unanimous_pairs = voted_pairs[vote_counts == must_link_counts[voted_queries]]
    is_accepted = is_match & np.isin(pairs, unanimous_pairs) & ~np.isin(pairs, cannot_link_pairs)

    contradicted_queries = np.setdiff1d(queries[is_match], queries[is_accepted])
    if len(contradicted_queries):
        is_relevant = is_match | np.isin(pairs, voted_pairs)
        contradictions = dict.fromkeys(
            tuple(sort_unique(decision_indices[is_relevant & (queries == query)]))
            for query in contradicted_queries[:_MAX_REPORTED_QUERIES]
        )
        locations = [
            " and ".join(resolved[index].decision.source_location for index in indices) for indices in contradictions
        ]
        raise MatcherError(f"The decisions contradict each other about one query's match: {format_list(locations)}.")
    return LinkConstraints(
        queries[is_accepted], references[is_accepted], cannot_link_pairs, np.concatenate(unmatched_batches)
    )
