"""Rank each query's candidates, of which at most one is correct, and assign reference rows to query rows."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from matcher.errors import validate_positive_int
from matcher.io.tables.row_keys import KeyedTable
from matcher.options import MAX_TOP_K
from matcher.resolution.linking.entities import Entities
from matcher.runtime.arrays import (
    BoolArray,
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
    factorize_keys,
    find_group_argmin,
    join_sorted_keys,
    mark_run_starts,
    pack_pairs,
    rank_within_runs,
    sort_unique,
    take_or_default,
    to_bool_mask,
    to_string_array,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes, hash_strings
from matcher.scoring.scale import (
    CERTAIN_LOG_ODDS,
    MIN_LOG_ODDS,
    SCORE_SCALE,
    ScoredPairs,
    to_fixed_point_scores,
    to_fixed_point_threshold,
)

if TYPE_CHECKING:
    from matcher.resolution.decisions.link_constraints import LinkConstraints
    from matcher.resolution.linking.periods import Periods

STATUSES = ("none", "ambiguous", "match")
NONE, AMBIGUOUS, MATCH = range(len(STATUSES))
_MIN_MATCH_MARGIN = 0.5  # log-odds by which a match must exceed the runner-up
_AMBIGUOUS_MARGIN = 2 * _MIN_MATCH_MARGIN
_MUST_LINK_LOG_ODDS = 2 * CERTAIN_LOG_ODDS  # replaces infinity, so that the odds are finite
_LOSER_MARGIN = 6.0  # log-odds below the winner of a tie; against 20 losers, it still has a probability of 0.95
_MIN_FIELD_ADVANTAGE = 0.9  # log-odds by which the compared columns must favor another spelling; any agreement does
MAX_REVIEW_CANDIDATES = 3  # that a review lists for one query


class LinkCandidates(NamedTuple):
    queries: IntArray  # rows that are ranked alike share a query
    reference_rows: IntArray
    log_odds: FloatArray  # infinite for a must-link

    def select_entries(self, is_kept: BoolArray) -> "LinkCandidates":
        return LinkCandidates._make(values[is_kept] for values in self)

    def copy_queries(self, source_queries: IntArray) -> "LinkCandidates":
        """Return candidates in which query i has those of `source_queries[i]`."""
        order = np.argsort(self.queries)
        queries, indices = join_sorted_keys(self.queries[order], order, source_queries)
        return LinkCandidates(queries, self.reference_rows[indices], self.log_odds[indices])


class Ranking(NamedTuple):
    """Each query's candidates, best first, one per entity."""

    candidate_indices: IntArray  # into the arrays that were ranked
    queries: IntArray
    ranks: IntArray  # from 0
    scores: Int32Array  # fixed-point probability that this candidate is the correct one
    statuses: IntArray  # valid where the rank is 0: the query's status


def rank_candidates(
    queries: IntArray, entities: IntArray, log_odds: FloatArray, tie_breakers: Int64Array, fixed_point_threshold: int
) -> Ranking:
    """Rank by log-odds. A candidate's probability is odds / (1 + sum of the odds of the query's candidates)."""
    order = np.lexsort((tie_breakers, -log_odds, queries))
    order = order[np.sort(find_group_argmin(pack_pairs(queries[order], entities[order])))]

    queries = queries[order]
    log_odds = np.minimum(log_odds[order].astype(np.float64), _MUST_LINK_LOG_ODDS)
    is_first = mark_run_starts(queries)
    query_codes = np.cumsum(is_first) - 1
    odds = np.exp(log_odds)
    scores = np.rint(SCORE_SCALE * odds / (1 + np.bincount(query_codes, odds)[query_codes])).astype(np.int32)

    is_last = np.append(is_first[1:], True)[: len(order)]
    next_log_odds = np.where(is_last, -np.inf, np.roll(log_odds, -1))
    margins = log_odds - next_log_odds
    is_match = (scores >= fixed_point_threshold) & (margins >= _MIN_MATCH_MARGIN)
    is_ambiguous = to_fixed_point_scores(next_log_odds) >= fixed_point_threshold
    is_ambiguous |= (to_fixed_point_scores(log_odds) >= fixed_point_threshold) & (margins < _AMBIGUOUS_MARGIN)
    statuses = np.where(is_match, MATCH, np.where(is_ambiguous, AMBIGUOUS, NONE))
    return Ranking(order, queries, rank_within_runs(queries), scores, statuses)


def rank_one_to_one(
    queries: IntArray,
    entities: IntArray,
    log_odds: FloatArray,
    tie_breakers: Int64Array,
    query_tie_breakers: Int64Array,
    fixed_point_threshold: int,
) -> Ranking:
    """Like `rank_candidates`, but assign each entity to its best query, and rank the other queries again without it.

    A candidate with infinite log-odds is a must-link, and is never removed.
    """
    active = np.arange(len(queries))
    while True:
        ranking = rank_candidates(
            queries[active], entities[active], log_odds[active], tie_breakers[active], fixed_point_threshold
        )
        matches = active[ranking.candidate_indices[(ranking.ranks == 0) & (ranking.statuses == MATCH)]]
        matches = matches[np.lexsort((query_tie_breakers[queries[matches]], -log_odds[matches], entities[matches]))]
        best_matches = matches[mark_run_starts(entities[matches])]
        query_of_entity = np.full(entities.max(initial=-1) + 1, -1)
        query_of_entity[entities[best_matches]] = queries[best_matches]
        assigned_queries = query_of_entity[entities[active]]
        is_kept = (assigned_queries < 0) | (assigned_queries == queries[active]) | np.isinf(log_odds[active])
        if is_kept.all():
            return ranking._replace(candidate_indices=active[ranking.candidate_indices])
        active = active[is_kept]


def rank_equal_names(
    candidates: LinkCandidates, query_of_row: IntArray, queries: KeyedTable, entities: Entities
) -> tuple[LinkCandidates, IntArray]:
    """Lower the log-odds of a query's other candidates if one has the query's name: exactly, or else in another case.

    Returns:
        The candidates, and each row's query. A query with several likely candidates is split by its rows' spellings.
    """
    query_count = int(query_of_row.max(initial=0)) + 1
    best_log_odds = _compute_group_maxima(candidates.queries, candidates.log_odds, query_count)
    is_likely = (candidates.log_odds > 0) & (candidates.log_odds > best_log_odds[candidates.queries] - _LOSER_MARGIN)
    weights = is_likely * (1 + entities.has_several_rows[candidates.reference_rows])
    is_contested = np.bincount(candidates.queries, weights, query_count) > 1
    rows = np.flatnonzero(is_contested[query_of_row] & (query_of_row >= 0))
    if not len(rows):
        return candidates, query_of_row

    names = queries.read_values(queries.name_column, rows)
    name_hashes = hash_strings(names)
    first_indices, spelling_of_row = factorize_keys(combine_hashes(name_hashes, query_of_row[rows]))
    order = np.flatnonzero(is_contested[candidates.queries])
    order = order[np.argsort(candidates.queries[order])]
    spellings, indices = join_sorted_keys(candidates.queries[order], order, query_of_row[rows[first_indices]])
    reference_rows, log_odds = candidates.reference_rows[indices], candidates.log_odds[indices]

    # A record contributes a limited number of its rows, which need not include the one with this spelling.
    positions, equal_rows = entities.find_rows_by_spelling(reference_rows, name_hashes[first_indices][spellings])
    positions = np.append(np.arange(len(spellings)), positions)
    source_entities = entities.entity_of_row[reference_rows[positions]]
    reference_rows = np.append(reference_rows, equal_rows)
    # Aliases can give the entities of one record different log-odds, so a row takes those of its own entity.
    is_other_entity = entities.entity_of_row[reference_rows] != source_entities
    unique = find_group_argmin(pack_pairs(spellings[positions], reference_rows), is_other_entity, log_odds[positions])
    positions, reference_rows = positions[unique], reference_rows[unique]
    spellings, log_odds = spellings[positions], log_odds[positions]

    query_names = names.take(first_indices[spellings])
    reference_names = entities.table.read_values(entities.table.name_column, reference_rows)
    max_advantage = _MIN_FIELD_ADVANTAGE if queries.compared_columns else np.inf
    for is_equal in (
        to_bool_mask(pc.equal(pc.utf8_lower(query_names), pc.utf8_lower(reference_names))),
        to_bool_mask(pc.equal(query_names, reference_names)),
    ):
        equal_log_odds = _compute_group_maxima(spellings[is_equal], log_odds[is_equal], len(first_indices))[spellings]
        is_lowered = ~is_equal & (equal_log_odds > 0) & (log_odds - equal_log_odds < max_advantage)
        log_odds = np.where(is_lowered, np.minimum(log_odds, equal_log_odds - _LOSER_MARGIN), log_odds)

    new_query_of_row = query_of_row.astype(np.int64)
    new_query_of_row[rows] = query_count + spelling_of_row
    is_kept = ~is_contested[candidates.queries]
    added = LinkCandidates(query_count + spellings, reference_rows, log_odds)
    return LinkCandidates(
        *(np.append(old[is_kept], new) for old, new in zip(candidates, added, strict=True))
    ), new_query_of_row


def resolve_by_aliases(candidates: LinkCandidates, alias_gains: FloatArray, entities: Entities) -> LinkCandidates:
    """If a query's aliases support an entity that it matches without them, let them only add to that entity.

    Otherwise an acronym that ten entities share would make nine of them compete with the one that the name matches.
    `alias_gains` is the part of each candidate's log-odds that comes from the query's aliases.
    """
    queries, reference_rows, log_odds = candidates
    own_log_odds = log_odds - alias_gains
    pair_codes = factorize_keys(pack_pairs(queries, entities.entity_of_row[reference_rows])).codes
    entity_log_odds, support = (
        _compute_group_maxima(pair_codes, values, len(queries))[pair_codes]
        for values in (own_log_odds, log_odds * (alias_gains > 0))
    )
    best_log_odds = _compute_group_maxima(queries, entity_log_odds * (support > 0), int(queries.max()) + 1)[queries]
    weights = np.clip(support, 0, _LOSER_MARGIN) * (entity_log_odds > best_log_odds - _MIN_MATCH_MARGIN)
    log_odds = np.where(best_log_odds > 0, own_log_odds + weights, log_odds)
    return candidates._replace(log_odds=log_odds).select_entries(log_odds >= MIN_LOG_ODDS)


def resolve_ties(candidates: LinkCandidates, entities: Entities, preference_ranks: IntArray) -> LinkCandidates:
    """Of the entities that are too close to a query's best one for it to match, lower all but the most preferred."""
    queries, reference_rows, log_odds = candidates
    query_count = int(queries.max(initial=0)) + 1
    best_log_odds = _compute_group_maxima(queries, log_odds, query_count)[queries]
    # The first test holds for infinity.
    is_tied = (log_odds >= best_log_odds) | (log_odds > best_log_odds - _MIN_MATCH_MARGIN)
    ranks = preference_ranks[reference_rows].astype(np.float64)
    best_ranks = -_compute_group_maxima(queries[is_tied], -ranks[is_tied], query_count)[queries]
    pairs = pack_pairs(queries, entities.entity_of_row[reference_rows])
    is_loser = np.isin(pairs, pairs[is_tied & (ranks > best_ranks)])
    ceilings = np.minimum(best_log_odds, _MUST_LINK_LOG_ODDS) - _LOSER_MARGIN
    return candidates._replace(log_odds=np.where(is_loser, np.minimum(log_odds, ceilings), log_odds))


def _compute_group_maxima(groups: IntArray, values: FloatArray, group_count: int) -> FloatArray:
    maxima = np.full(group_count, -np.inf, values.dtype)
    np.maximum.at(maxima, groups, values)
    return maxima


class LinkColumns(NamedTuple):
    """One element for each row of a link's result."""

    query_rows: IntArray
    reference_rows: IntArray  # -1 for no match
    columns: dict[str, Any]  # match_status, match_score and, with `top`, match_rank


def validate_top_k(top: int | None) -> None:
    """Raise MatcherError unless `top` is None or an integer in [1, MAX_TOP_K]."""
    validate_positive_int("top", top, MAX_TOP_K)


class LinkAssigner:
    """The candidates of some query rows, which it ranks at any threshold."""

    def __init__(
        self,
        queries: KeyedTable,
        entities: Entities,
        record_of_row: IntArray,
        pairs: ScoredPairs,
        *,
        one_to_one: bool,
        constraints: "LinkConstraints | None",
        query_periods: "Periods | None" = None,
        alias_gains: FloatArray | None = None,
    ) -> None:
        self.queries = queries
        self.entities = entities
        self.one_to_one = one_to_one
        self._cached_ranking: tuple[tuple[int, bool], Ranking] | None = None

        reference_rows, pair_indices = entities.expand_records(pairs.right)
        candidates = LinkCandidates(pairs.left[pair_indices], reference_rows, pairs.log_odds[pair_indices])
        if alias_gains is not None and alias_gains.any():
            candidates = resolve_by_aliases(candidates, alias_gains[pair_indices], entities)
        query_of_row = record_of_row
        if query_periods is not None and entities.details.periods is not None:
            candidates, query_of_row = candidates.copy_queries(query_of_row), np.arange(len(queries))
            candidates = candidates.select_entries(
                query_periods.mark_overlaps(candidates.queries, entities.details.periods, candidates.reference_rows)
            )
        candidates, query_of_row = rank_equal_names(candidates, query_of_row, queries, entities)
        if constraints or one_to_one:
            candidates, query_of_row = candidates.copy_queries(query_of_row), np.arange(len(queries))
        self._held_queries: IntArray = np.empty(0, np.int64)
        if constraints:
            candidates = _apply_constraints(candidates, constraints, entities)
            self._held_queries = _find_held_queries(constraints)
        if entities.preference_ranks is not None:
            candidates = resolve_ties(candidates, entities, entities.preference_ranks)
        self.candidates, self._query_of_row = candidates, query_of_row

    def build_columns(self, threshold: float, top: int | None) -> LinkColumns:
        """Return each query row's match, or with `top` its best candidates."""
        ranking = self.get_ranking(threshold)
        query_rows, positions = self.select_top_candidates(ranking, top or 1)
        best_positions = np.where(positions < 0, -1, positions - take_or_default(ranking.ranks, positions))
        statuses = take_or_default(ranking.statuses, best_positions, NONE)
        statuses[(statuses == MATCH) & (positions != best_positions)] = NONE
        columns = {
            "match_status": to_string_array(list(STATUSES)).take(statuses),
            "match_score": take_or_default(ranking.scores / SCORE_SCALE, positions, np.nan),
        }
        if top is None:
            positions = np.where(statuses == MATCH, positions, -1)
        else:
            ranks = (positions - best_positions + 1).astype(np.int64)
            columns["match_rank"] = pd.arrays.IntegerArray(ranks, positions < 0)
        reference_rows = self.candidates.reference_rows[ranking.candidate_indices]
        return LinkColumns(query_rows, take_or_default(reference_rows, positions, -1), columns)

    def count_statuses(self, threshold: float) -> dict[str, int]:
        """Return the number of query rows with each status."""
        ranking = self.get_ranking(threshold)
        _, positions = self.select_top_candidates(ranking, 1)
        counts = np.bincount(take_or_default(ranking.statuses, positions, NONE), minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))

    def get_ranking(self, threshold: float, *, is_exclusive: bool = True) -> Ranking:
        """Return the ranking at `threshold`: without `is_exclusive`, the one before the one-to-one step."""
        key = to_fixed_point_threshold(threshold), is_exclusive and self.one_to_one
        cached = self._cached_ranking
        if cached is None or cached[0] != key:
            ranking = self._compute_ranking(*key)
            ranking.statuses[(ranking.statuses == MATCH) & np.isin(ranking.queries, self._held_queries)] = AMBIGUOUS
            cached = self._cached_ranking = key, ranking
        return cached[1]

    def select_top_candidates(self, ranking: Ranking, top_k: int) -> tuple[IntArray, IntArray]:
        """Return query rows and the positions in `ranking` of their `top_k` candidates; -1 for a row that has none."""
        top_positions = np.flatnonzero(ranking.ranks < top_k)
        rows, positions = join_sorted_keys(ranking.queries[top_positions], top_positions, self._query_of_row)
        unmatched_rows = np.flatnonzero(np.bincount(rows, minlength=len(self.queries)) == 0)
        rows = np.append(rows, unmatched_rows)
        positions = np.append(positions, np.full(len(unmatched_rows), -1))
        order = np.argsort(rows, kind="stable")
        return rows[order], positions[order]

    def _compute_ranking(self, fixed_point_threshold: int, one_to_one: bool) -> Ranking:
        queries, reference_rows, log_odds = self.candidates
        entities = self.entities.entity_of_row[reference_rows]
        tie_breakers = self.entities.row_keys[reference_rows]
        if not one_to_one:
            return rank_candidates(queries, entities, log_odds, tie_breakers, fixed_point_threshold)
        query_tie_breakers = self.queries.compute_tie_breakers(np.arange(len(self.queries)))
        return rank_one_to_one(queries, entities, log_odds, tie_breakers, query_tie_breakers, fixed_point_threshold)


def _find_held_queries(constraints: "LinkConstraints") -> IntArray:
    """Return the queries with a no for as many entities as a review lists. Nobody has seen their next candidate."""
    queries, _ = unpack_pairs(sort_unique(constraints.cannot_link_pairs))
    return np.setdiff1d(np.flatnonzero(np.bincount(queries) >= MAX_REVIEW_CANDIDATES), constraints.must_link_queries)


def _apply_constraints(
    candidates: LinkCandidates, constraints: "LinkConstraints", entities: Entities
) -> LinkCandidates:
    queries, reference_rows, log_odds = candidates
    is_kept = ~np.isin(queries, np.append(constraints.must_link_queries, constraints.unmatched_queries))
    is_kept &= ~np.isin(pack_pairs(queries, entities.entity_of_row[reference_rows]), constraints.cannot_link_pairs)
    return LinkCandidates(
        np.append(queries[is_kept], constraints.must_link_queries),
        np.append(reference_rows[is_kept], constraints.must_link_references),
        np.append(log_odds[is_kept], np.full(len(constraints.must_link_queries), np.inf)),
    )
