"""Score pairs of records from their names and fields."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from matcher.blocking.name_candidates import compute_name_cosines
from matcher.fields.multivalued import FieldComparison, compare_fields, list_values
from matcher.fields.records import FieldWeights, Records
from matcher.fields.types import FIELD_TYPES, get_field_types, select_location_type
from matcher.fields.values import NEUTRAL_SIMILARITY, ValuePairs
from matcher.names.features.definitions import build_feature_mask
from matcher.runtime.arrays import (
    AnyArray,
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int64Array,
    IntArray,
    find_group_argmin,
    pack_pairs,
)
from matcher.runtime.hashing import combine_hashes
from matcher.scoring.field_weights import (
    SURPLUS_FRACTION,
    LocationWeights,
    NameEvidence,
    build_equal_name_evidence,
    combine_evidence,
    compute_match_weights,
    estimate_disagreement_rate,
    load_location_weights,
)
from matcher.scoring.name_scorer import NameScorer, describe_differences, is_vetoed
from matcher.scoring.scale import MIN_LOG_ODDS, VETO_LOG_ODDS

# Name differences that agreeing contact fields cannot outweigh, because related companies share those fields.
_RELATED_COMPANY_FEATURES = build_feature_mask(
    [
        "affiliate_token",
        "location_token",
        "number_extra",
        "series_letter",
        "different_form_types",
        "different_jurisdiction_forms",
        "extra_in_full_names",
    ]
)
_COMPANY_NAME_FLOOR = -6.0  # the log-odds that an unrelated name is a trading name
_SITE_NAME_FLOOR_INTERCEPT = -8.0  # for names with no token in common
_SITE_NAME_FLOOR_SLOPE = 8.0  # times the square root of the cosine, so that equal tokens give even odds
_MIN_INFORMATIVE_LOG_ODDS = -5.0  # the name model does not rank the pairs below this
_UNRELATED_NAME_LOG_ODDS = -2.2  # a probability of 0.1, where review starts
_MATCHING_NAME_LOG_ODDS = 2  # names at or above this need no floor and are not checked for affiliates
_MAX_ALIAS_LOG_ODDS = 2.2  # so that an alias match does not survive another location or domain
_ALIAS_PENALTY = 1.0  # so that a company's own name wins over another's equal alias
_SHARED_ALIAS_PENALTY = 4  # for each other entity with the alias; one is enough to end the match
_HIGH_CONFIDENCE_COMPANY_LOG_ODDS = 3.0  # a probability of 0.95
_HIGH_CONFIDENCE_SITE_LOG_ODDS = 5.0  # more than the names alone can give
_MIN_CATEGORICAL_U_PROBABILITY = 0.05  # a column of fewer than about 20 values


class NameScores(NamedTuple):
    packed_pairs: Int64Array  # sorted
    log_odds: Float32Array


class _NamePairs(NamedTuple):
    left_names: IntArray
    right_names: IntArray
    log_odds: FloatArray
    alias_surplus: FloatArray  # see NameEvidence


@dataclass(frozen=True)
class RecordScorer:
    """Scores records of `left` against records of `right`, which are the same object in a dedupe.

    Methods take the record indices of the two sides of each pair.
    """

    name_scorer: NameScorer
    left: Records
    right: Records
    weights: list[FieldWeights]
    is_site_level: bool
    location_weights: LocationWeights = field(default_factory=load_location_weights)
    name_scores: NameScores | None = None  # a cache; it never changes a result
    uses_left_aliases: bool = True

    @property
    def type_names(self) -> list[str]:
        return self.right.type_names

    @property
    def is_linking(self) -> bool:
        return self.left is not self.right

    def compute_log_odds(self, left: IntArray, right: IntArray) -> Float32Array:
        """Return the log-odds of each pair.

        Names are the most expensive to score, so a pair that equal names could not lift to MIN_LOG_ODDS is vetoed.
        """
        match_weights = self._compute_match_weights(left, self._compare_fields(left, right))
        upper_bounds = self._combine_evidence(build_equal_name_evidence(len(left)), match_weights)
        is_same_partition = self.left.partition_keys[left] == self.right.partition_keys[right]
        is_viable = (upper_bounds >= MIN_LOG_ODDS) & is_same_partition
        match_weights = match_weights[:, is_viable]
        name_evidence = self._build_name_evidence(left[is_viable], right[is_viable], match_weights)
        log_odds = np.full(len(left), VETO_LOG_ODDS, np.float32)
        log_odds[is_viable] = self._combine_evidence(name_evidence, match_weights)
        return log_odds

    def compute_alias_gains(self, left: IntArray, right: IntArray) -> Float32Array:
        """Return how much of each pair's log-odds comes from the aliases of its left record."""
        if not self.left.alias_names:
            return np.zeros(len(left), np.float32)
        return self.compute_log_odds(left, right) - replace(self, uses_left_aliases=False).compute_log_odds(left, right)

    def mark_unrelated_names(self, left: IntArray, right: IntArray) -> BoolArray:
        """Mark the pairs whose names and aliases alone would not even reach review."""
        return self._select_best_names(left, right).log_odds < _UNRELATED_NAME_LOG_ODDS

    def collect_evidence(self, left: IntArray, right: IntArray) -> tuple[NameEvidence, Float64Array]:
        """Return the arguments of `combine_evidence` that depend on the pair."""
        match_weights = self._compute_match_weights(left, self._compare_fields(left, right))
        return self._build_name_evidence(left, right, match_weights), match_weights

    def apply_name_log_odds_floor(
        self, left_names: IntArray, right_names: IntArray, log_odds: FloatArray
    ) -> FloatArray:
        """Apply the lower bound that holds if a field agrees. A site has many names, so there shared tokens count."""
        if not self.is_site_level:
            return np.maximum(log_odds, _COMPANY_NAME_FLOOR)
        cosines = compute_name_cosines(
            self.left.names, self.left.vectors, self.right.names, self.right.vectors, left_names, right_names
        )
        floors = _SITE_NAME_FLOOR_INTERCEPT + _SITE_NAME_FLOOR_SLOPE * np.sqrt(cosines)
        return np.where(log_odds < _MIN_INFORMATIVE_LOG_ODDS, floors, np.maximum(log_odds, floors))

    def find_location_conflicts(self, left: IntArray, right: IntArray) -> BoolArray:
        """Return where the locations have similarity 0, for sites and for companies with a local name."""
        location_type = select_location_type(self.type_names, is_site_level=self.is_site_level)
        if location_type is None:
            return np.zeros(len(left), bool)
        similarities = [
            self._compare_field(field_index, left, right).similarities
            for field_index, type_name in enumerate(self.type_names)
            if type_name == location_type
        ]
        is_location_bound = self.left.traits.is_local[self.left.name_indices[left]] | self.is_site_level
        return np.asarray(is_location_bound & (np.fmax.reduce(similarities) == 0))

    def count_disagreements(self, left: IntArray, right: IntArray) -> Int64Array:
        """Count, for each field, the pairs that are high-confidence matches without it, and those that differ in it.

        Returns:
            An array of shape `(field_count, 2)`. The results for chunks of the pairs can be summed.
        """
        comparisons = self._compare_fields(left, right)
        match_weights = self._compute_match_weights(left, comparisons)
        name_evidence = self._build_name_evidence(left, right, match_weights)
        min_log_odds = _HIGH_CONFIDENCE_SITE_LOG_ODDS if self.is_site_level else _HIGH_CONFIDENCE_COMPANY_LOG_ODDS
        is_location = np.array([field_type.is_location for field_type in get_field_types(self.type_names)], bool)
        counts = np.zeros((len(comparisons), 2), np.int64)
        for field_index, (field_similarities, _) in enumerate(comparisons):
            other_weights = match_weights.copy()
            # Location fields are correlated, so they are left out together.
            other_weights[is_location if is_location[field_index] else field_index] = np.nan
            is_confident = self._combine_evidence(name_evidence, other_weights) >= min_log_odds
            confident_similarities = field_similarities[is_confident]
            counts[field_index] = (
                (confident_similarities >= 0).sum(),
                (confident_similarities < NEUTRAL_SIMILARITY).sum(),
            )
        return counts

    def fit_disagreement_rates(self, counts: Int64Array) -> Self:
        """Return a scorer with rates estimated from the result of `count_disagreements`."""
        weights = [
            prior._replace(disagreement_rate=estimate_disagreement_rate(prior.type_name, *field_counts))
            for prior, field_counts in zip(self.weights, counts.tolist(), strict=True)
        ]
        return replace(self, weights=weights)

    def describe_pairs(self, left: IntArray, right: IntArray, column_names: list[str]) -> list[str]:
        """Describe the differences between the names, and then each field that both records have."""
        comparisons = self._compare_fields(left, right)
        similarities = np.reshape(
            [comparison.similarities for comparison in comparisons], (len(comparisons), len(left))
        )
        is_similar = similarities >= NEUTRAL_SIMILARITY
        levels = np.select([similarities == 1, is_similar, similarities >= 0], ["same", "similar", "different"], "")
        names = self._select_best_names(left, right)
        name_descriptions = describe_differences(self.name_scorer, names.left_names, names.right_names)
        descriptions = []
        for name_description, pair_levels in zip(name_descriptions, levels.T.tolist(), strict=True):
            parts = [f"{level} {column}" for level, column in zip(pair_levels, column_names, strict=True) if level]
            descriptions.append("; ".join([name_description, *parts]))
        return descriptions

    def _combine_evidence(self, name_evidence: NameEvidence, match_weights: Float64Array) -> Float32Array:
        return combine_evidence(
            name_evidence,
            self.type_names,
            match_weights,
            self.location_weights,
            is_site_level=self.is_site_level,
            is_linking=self.is_linking,
        )

    def _compare_field(self, field_index: int, left: IntArray, right: IntArray) -> FieldComparison:
        left_field, right_field = self.left.fields[field_index], self.right.fields[field_index]
        pairs = ValuePairs(left_field.values, right_field.values, left, right, self.is_site_level)
        return compare_fields(FIELD_TYPES[self.type_names[field_index]], left_field, right_field, pairs)

    def _compare_fields(self, left: IntArray, right: IntArray) -> list[FieldComparison]:
        return [self._compare_field(field_index, left, right) for field_index in range(len(self.weights))]

    def _compute_match_weights(self, left: IntArray, comparisons: list[FieldComparison]) -> Float64Array:
        match_weights = np.empty((len(comparisons), len(left)))
        location_type = select_location_type(self.type_names, is_site_level=self.is_site_level)
        for field_index, weights in enumerate(self.weights):
            field_type = FIELD_TYPES[weights.type_name]
            separates_sites = self.is_site_level and (field_type.is_location or field_type.name == location_type)
            match_weights[field_index] = compute_match_weights(
                weights, *comparisons[field_index], separates_sites=separates_sites
            )
            if field_type.is_alias and self.is_linking:
                # A merely similar alias is scored as a name, and must not lift a competing candidate twice.
                is_used = (comparisons[field_index].similarities == 1) & self.uses_left_aliases
                match_weights[field_index, ~is_used] = np.nan
            if field_type.is_text and self.is_linking and weights.u_probability > _MIN_CATEGORICAL_U_PROBABILITY:
                # A category that the reference never uses is more likely a synonym than a disagreement.
                is_unseen = self.left.fields[field_index].entity_counts[left] == 1
                match_weights[field_index, is_unseen & (match_weights[field_index] < 0)] = np.nan
        return match_weights

    def _score_names(self, left_names: IntArray, right_names: IntArray) -> Float32Array:
        if not self.is_linking:
            left_names, right_names = np.minimum(left_names, right_names), np.maximum(left_names, right_names)
        if self.name_scores is None or not len(self.name_scores.packed_pairs):
            return self.name_scorer.compute_log_odds(left_names, right_names)
        packed_pairs = pack_pairs(left_names, right_names)
        indices = np.searchsorted(self.name_scores.packed_pairs[:-1], packed_pairs)
        log_odds = self.name_scores.log_odds[indices]
        is_missing = self.name_scores.packed_pairs[indices] != packed_pairs
        log_odds[is_missing] = self.name_scorer.compute_log_odds(left_names[is_missing], right_names[is_missing])
        return log_odds

    def _select_best_names(self, left: IntArray, right: IntArray) -> _NamePairs:
        """Return the best-scoring names of each pair. At most one of the two is an alias."""
        main_names = self.left.name_indices[left], self.right.name_indices[right]
        log_odds = self._score_names(*main_names)
        entries: list[tuple[AnyArray, ...]] = [(np.arange(len(left)), *main_names, log_odds, log_odds)]
        for field_index in self.left.alias_names:
            if self.uses_left_aliases:
                entries.append(self._score_aliases(field_index, left, right, is_left=True))
            entries.append(self._score_aliases(field_index, left, right, is_left=False))
        if len(entries) == 1:
            return _NamePairs(*main_names, log_odds, np.zeros(len(left)))
        pair_indices, left_names, right_names, log_odds, uncapped = map(np.concatenate, zip(*entries, strict=True))
        best, best_uncapped = (find_group_argmin(pair_indices, -values) for values in (log_odds, uncapped))
        return _NamePairs(left_names[best], right_names[best], log_odds[best], uncapped[best_uncapped] - log_odds[best])

    def _score_aliases(
        self, field_index: int, left: IntArray, right: IntArray, *, is_left: bool
    ) -> tuple[IntArray, IntArray, IntArray, FloatArray, FloatArray]:
        """Score each alias of one side against the name of the other.

        Returns:
            For each alias, its pair's index, the left and right names, and the log-odds without and with a surplus.
        """
        (owners, records), (others, other_records) = ((self.left, left), (self.right, right))[:: 1 if is_left else -1]
        values, entity_counts, _ = owners.fields[field_index]
        pair_indices, value_indices = list_values(values, records)
        is_name = owners.alias_names[field_index][value_indices] >= 0
        pair_indices, value_indices = pair_indices[is_name], value_indices[is_name]
        names = owners.alias_names[field_index][value_indices], others.name_indices[other_records[pair_indices]]
        left_names, right_names = names if is_left else names[::-1]
        name_log_odds = self._score_names(left_names, right_names)

        # An alias that other companies also give is a franchise or a client, and identifies none of them. The two
        # records are not third parties, and a query is not in the reference's counts.
        third_party_counts = entity_counts[value_indices] - 1
        if is_left or not self.is_linking:
            other_values = others.fields[field_index].values
            other_pairs, other_indices = list_values(other_values, other_records)
            other_keys = combine_hashes(other_values.keys[other_indices], other_pairs)
            third_party_counts -= np.isin(combine_hashes(values.keys[value_indices], pair_indices), other_keys)
        penalties = _ALIAS_PENALTY + _SHARED_ALIAS_PENALTY * np.maximum(third_party_counts, 0)
        log_odds = (np.minimum(name_log_odds, _MAX_ALIAS_LOG_ODDS) - penalties).astype(np.float32)
        surplus = SURPLUS_FRACTION * np.maximum(name_log_odds - _MAX_ALIAS_LOG_ODDS, 0) * (third_party_counts <= 0)
        return pair_indices, left_names, right_names, log_odds, log_odds + surplus

    def _count_ambiguous_entities(self, left: IntArray, right: IntArray, match_weights: Float64Array) -> IntArray:
        """Return the most entities that share a pair's name and differ in a field that the pair is missing."""
        entity_counts: IntArray = np.ones(len(left), np.int32)
        for field_weights, left_counts, right_counts in zip(
            match_weights, self.left.entities_per_name, self.right.entities_per_name, strict=True
        ):
            if left_counts is not None and right_counts is not None:
                field_counts = np.maximum(left_counts[left], right_counts[right]) * np.isnan(field_weights)
                entity_counts = np.maximum(entity_counts, field_counts)
        return entity_counts

    def _build_name_evidence(self, left: IntArray, right: IntArray, match_weights: Float64Array) -> NameEvidence:
        left_names, right_names, log_odds, alias_surplus = self._select_best_names(left, right)

        # Features are needed only where a field agrees and the names do not.
        pair_indices = np.flatnonzero((match_weights > 0).any(axis=0) & (log_odds < _MATCHING_NAME_LOG_ODDS))
        name_pairs = (left_names[pair_indices], right_names[pair_indices])
        features = self.name_scorer.score_with_features(*name_pairs).features
        floored_log_odds = log_odds.astype(np.float64)
        floored_log_odds[pair_indices] = np.where(
            is_vetoed(features), VETO_LOG_ODDS, self.apply_name_log_odds_floor(*name_pairs, log_odds[pair_indices])
        )
        is_affiliate = np.zeros(len(left), bool)
        is_affiliate[pair_indices] = (features[:, _RELATED_COMPANY_FEATURES] > 0).any(axis=1)

        has_common_street = np.zeros(len(left), bool)
        has_left_values = np.zeros(len(left), bool)
        for field_type, (values, _, _) in self.left.iterate_fields():
            if not field_type.is_alias:
                has_left_values |= values.keys[left] != 0
            if field_type.has_street:
                has_common_street |= values.is_common[left] & (values.keys[left] != 0)
        left_traits, right_traits = self.left.traits, self.right.traits
        left_letters = left_traits.letter_hashes[self.left.name_indices[left]]
        right_letters = right_traits.letter_hashes[self.right.name_indices[right]]
        is_common = left_traits.is_common[left_names] & right_traits.is_common[right_names]
        if self.is_linking:  # The cap on the names must be the same for all candidates of a query.
            is_common = left_traits.is_common[self.left.name_indices[left]]
        return NameEvidence(
            log_odds=log_odds,
            floored_log_odds=floored_log_odds,
            is_affiliate=is_affiliate,
            has_same_letters=left_letters == right_letters,
            has_same_first_token=left_traits.first_token_hashes[left_names]
            == right_traits.first_token_hashes[right_names],
            is_common=is_common,
            is_local=left_traits.is_local[left_names] & right_traits.is_local[right_names],
            entity_counts=self._count_ambiguous_entities(left, right, match_weights),
            has_common_street=has_common_street,
            alias_surplus=alias_surplus,
            has_left_values=has_left_values,
        )
