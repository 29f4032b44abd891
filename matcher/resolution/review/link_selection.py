"""Select the links for clerical review."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matcher.resolution.linking.assignment import AMBIGUOUS, MATCH, MAX_REVIEW_CANDIDATES, LinkAssigner
from matcher.resolution.review.cluster_pairs import MIN_CONFLICT_UNCERTAINTY, MIN_UNCERTAINTY, compute_uncertainty
from matcher.runtime.arrays import BoolArray, IntArray, factorize_keys, pack_pairs
from matcher.scoring.scale import to_fixed_point_scores, to_fixed_point_threshold


class UncertainLinks(NamedTuple):
    """One entry for each pair of a query row and a candidate."""

    query_rows: IntArray
    reference_rows: IntArray
    scores: IntArray  # fixed-point
    is_merged: BoolArray
    is_ambiguous: BoolArray  # the status of the query

    def select_entries(self, indices: IntArray | slice) -> "UncertainLinks":
        return UncertainLinks._make(values[indices] for values in self)


def select_uncertain_links(
    assigner: LinkAssigner, threshold: float, mark_unrelated: Callable[[IntArray, IntArray], BoolArray]
) -> UncertainLinks:
    """Return the most uncertain query first, each with its best candidate and then the competing ones.

    `mark_unrelated` marks the pairs of a query row and a reference row whose names are unrelated. Such a pair that
    its other columns would match, as a mistyped identifier does, is listed however high it scores.
    """
    ranking = assigner.get_ranking(threshold)
    fixed_point_threshold = to_fixed_point_threshold(threshold)
    rows, positions = assigner.select_top_candidates(ranking, MAX_REVIEW_CANDIDATES)
    rows, positions = rows[positions >= 0], positions[positions >= 0]
    ranks = ranking.ranks[positions]
    best_positions = positions - ranks
    is_match, is_ambiguous = (ranking.statuses[best_positions] == status for status in (MATCH, AMBIGUOUS))
    candidate_indices = ranking.candidate_indices[positions]
    reference_rows = assigner.candidates.reference_rows[candidate_indices]
    links = UncertainLinks(rows, reference_rows, ranking.scores[positions], is_match & (ranks == 0), is_ambiguous)

    uncertainties = compute_uncertainty(ranking.scores[best_positions], is_match, fixed_point_threshold)
    uncertainties[is_ambiguous] = 1
    log_odds = assigner.candidates.log_odds[candidate_indices]
    is_accepted = to_fixed_point_scores(log_odds) >= fixed_point_threshold
    is_competing = is_ambiguous & is_accepted
    suspects = np.flatnonzero(is_accepted & np.isfinite(log_odds))
    suspects = suspects[mark_unrelated(rows[suspects], reference_rows[suspects])]
    is_competing[suspects] = True
    uncertainties = np.maximum(uncertainties, MIN_CONFLICT_UNCERTAINTY * np.isin(rows, rows[suspects]))
    is_decided = np.isinf(log_odds) & is_match
    selected = np.flatnonzero((uncertainties >= MIN_UNCERTAINTY) & ((ranks == 0) | is_competing) & ~is_decided)

    # Equal query rows are listed once with each entity.
    row_hashes = assigner.queries.hash_identities(rows[selected])
    pair_keys = pack_pairs(factorize_keys(row_hashes).codes, assigner.entities.entity_of_row[reference_rows[selected]])
    unique = factorize_keys(pair_keys).representative_indices
    selected = selected[unique]
    return links.select_entries(selected[np.lexsort((ranks[selected], row_hashes[unique], -uncertainties[selected]))])
