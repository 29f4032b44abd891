"""Score pairs of names with a model, the vetoes and the exact-match rule, and summarize the reasons for a score.

Each adds a constant to the model's log-odds that is large enough to decide the pair. Because it is added, the model
still ranks several exact matches of one query.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matcher.names.features.definitions import FEATURE_COUNT, FEATURE_GROUPS, FEATURES, build_feature_mask
from matcher.names.features.extraction import FeatureChunk, extract_features, find_match_types
from matcher.names.features.frequency_features import NO_SCREEN, Screen
from matcher.names.features.pair_buffer import MAX_UNMATCHED_TOKENS, NameArrays
from matcher.runtime.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int8Array,
    Int64Array,
    IntArray,
    compute_offsets,
)
from matcher.runtime.jit import kernel
from matcher.scoring.list_prior import ListModel, count_score_bands
from matcher.scoring.model import GATE_LOG_ODDS, Contributions
from matcher.scoring.scale import CERTAIN_LOG_ODDS, VETO_LOG_ODDS

VETO_FEATURES = ("numbers_conflict", "regions_conflict")
OVERRIDE_LOG_ODDS = {"exact_match": CERTAIN_LOG_ODDS, **dict.fromkeys(VETO_FEATURES, VETO_LOG_ODDS)}
# The same mapping as two tuples, which kernels can read.
OVERRIDE_COLUMNS = tuple(list(FEATURES).index(name) for name in OVERRIDE_LOG_ODDS)
OVERRIDE_VALUES = tuple(OVERRIDE_LOG_ODDS.values())
_IS_VETO = build_feature_mask(VETO_FEATURES)


def is_vetoed(features: Float32Array) -> BoolArray:
    """Return, for each row of a feature matrix, whether a veto applies."""
    return np.asarray((features[:, _IS_VETO] > 0).any(axis=1))


def is_exact_match(features: Float32Array) -> BoolArray:
    """Return, for each row of a feature matrix, whether the exact-match rule applies."""
    return features[:, list(FEATURES).index("exact_match")] > 0


_INCOMPARABLE_LOG_ODDS = 2 * VETO_LOG_ODDS  # of two names that have no comparable variants


@kernel
def _select_best_rows(
    chunk: FeatureChunk, model_log_odds: Float64Array, best_log_odds: Float32Array, best_rows: Int64Array
) -> None:
    """Find each name pair's row with the highest log-odds after overrides: the first on a tie, -1 if it has none."""
    for index in range(len(best_rows)):
        best_row = -1
        maximum = _INCOMPARABLE_LOG_ODDS
        for row in range(chunk.offsets[index], chunk.offsets[index + 1]):
            log_odds = model_log_odds[row]
            for override in range(len(OVERRIDE_COLUMNS)):
                log_odds += chunk.features[row, OVERRIDE_COLUMNS[override]] * OVERRIDE_VALUES[override]
            if best_row < 0 or log_odds > maximum:
                best_row = row
                maximum = log_odds
        best_rows[index] = best_row
        best_log_odds[index] = maximum


class BestVariantPairs(NamedTuple):
    """The best variant pair of each name pair."""

    log_odds: Float32Array
    variant_pairs: Int64Array  # shape (pair_count, 2): the left and the right variant
    features: Float32Array  # shape (pair_count, FEATURE_COUNT)
    unmatched_tokens: Int64Array  # shape (pair_count, MAX_UNMATCHED_TOKENS): token hashes, padded with 0


class NameScorer(NamedTuple):
    """Scores names of `left` against names of `right`. `left_names` and `right_names` are parallel index arrays."""

    left: NameArrays
    right: NameArrays
    legal_form_relations: Int8Array
    model: ListModel

    def compute_log_odds(self, left_names: IntArray, right_names: IntArray) -> Float32Array:
        """Return the log-odds that each pair is one company.

        A pair that the model's gate rejects is not checked for vetoes, so `score_with_features` may score it lower.
        """
        screen = Screen(self.model.pair_model.gate.nodes, GATE_LOG_ODDS - self.model.pair_model.margin)
        log_odds = np.empty(len(left_names), np.float32)
        for _ in self._score_chunks(left_names, right_names, screen, log_odds):
            pass
        return log_odds

    def score_with_features(self, left_names: IntArray, right_names: IntArray) -> BestVariantPairs:
        """Return the log-odds of each pair, with the variants and the features that gave it."""
        scored = BestVariantPairs(
            log_odds=np.empty(len(left_names), np.float32),
            variant_pairs=self._get_main_variants(left_names, right_names),
            features=np.zeros((len(left_names), FEATURE_COUNT), np.float32),
            unmatched_tokens=np.zeros((len(left_names), MAX_UNMATCHED_TOKENS), np.int64),
        )
        for start, chunk, best_rows in self._score_chunks(left_names, right_names, NO_SCREEN, scored.log_odds):
            comparable = np.flatnonzero(best_rows >= 0)
            scored.variant_pairs[start + comparable] = chunk.variant_pairs[best_rows[comparable]]
            scored.features[start + comparable] = chunk.features[best_rows[comparable]]
            scored.unmatched_tokens[start + comparable] = chunk.unmatched_tokens[best_rows[comparable]]
        return scored

    def count_score_bands(self, left_names: IntArray, right_names: IntArray) -> Int64Array:
        """Return these pairs' summand of the counts for `build_dedupe_model`. The model's offset must be 0."""
        strata = self._compute_strata(self._get_main_variants(left_names, right_names))
        # A user's corrections are fitted on top of the offset, so they must not move it.
        pair_model = self.model.pair_model._replace(corrections=self.model.pair_model.corrections[:1])
        scorer = self._replace(model=self.model._replace(pair_model=pair_model))
        log_odds = scorer.compute_log_odds(left_names, right_names)
        return count_score_bands(log_odds, strata, len(self.legal_form_relations))

    def compute_contributions(self, scored: BestVariantPairs) -> Contributions:
        """Return terms that sum to each pair's log-odds. The baseline includes the list's offset."""
        terms = self.model.pair_model.compute_contributions(scored.features, scored.unmatched_tokens)
        log_odds = terms.baseline + terms.features.sum(axis=1) + terms.tokens.sum(axis=1)
        strata = self._compute_strata(scored.variant_pairs)
        terms.baseline[:] += self.model.compute_offsets(strata, scored.features, log_odds)
        terms.features[:, OVERRIDE_COLUMNS] += scored.features[:, OVERRIDE_COLUMNS] * OVERRIDE_VALUES
        return terms

    def align_variants(self, left_variant: int, right_variant: int) -> tuple[Int64Array, Int64Array]:
        """Return the match types (indices into MATCH_LABELS) of the left and of the right variant's tokens."""
        return find_match_types(self.left, self.right, self.legal_form_relations, left_variant, right_variant)

    def _get_main_variants(self, left_names: IntArray, right_names: IntArray) -> Int64Array:
        return np.column_stack([self.left.offsets[left_names], self.right.offsets[right_names]])

    def _compute_strata(self, variant_pairs: Int64Array) -> IntArray:
        """Return the higher of each pair's two legal forms; 0 if neither variant has one."""
        left_forms = self.left.variants["legal_form"][variant_pairs[:, 0]]
        return np.asarray(np.maximum(left_forms, self.right.variants["legal_form"][variant_pairs[:, 1]]))

    def _score_chunks(
        self, left_names: IntArray, right_names: IntArray, screen: Screen, log_odds: Float32Array
    ) -> Iterator[tuple[int, FeatureChunk, Int64Array]]:
        """Fill `log_odds`. Yield the index of each chunk's first pair, the chunk, and its pairs' best rows."""
        start = 0
        for chunk in extract_features(
            self.left,
            self.right,
            self.legal_form_relations,
            left_names,
            right_names,
            is_link=self.model.is_link,
            screen=screen,
        ):
            model_log_odds = self.model.pair_model.predict_log_odds(chunk.features, chunk.unmatched_tokens)
            strata = self._compute_strata(chunk.variant_pairs)
            model_log_odds += self.model.compute_offsets(strata, chunk.features, model_log_odds)
            best_rows = np.empty(len(chunk.offsets) - 1, np.int64)
            _select_best_rows(chunk, model_log_odds, log_odds[start:], best_rows)
            yield start, chunk, best_rows
            start += len(best_rows)


_MAX_REASONS = 2
_GROUP_OFFSETS = compute_offsets(np.array([len(group.features) for group in FEATURE_GROUPS.values()]))
_IS_REASON = np.array([feature.is_reason for feature in FEATURES.values()])
DESCRIPTIONS = [feature.description for feature in FEATURES.values()]


def sum_by_group(contributions: Contributions) -> Float64Array:
    """Return the features' contributions, with one column for each of FEATURE_GROUPS."""
    return np.add.reduceat(contributions.features, _GROUP_OFFSETS[:-1], axis=1)


def find_group_reasons(features: Float32Array) -> IntArray:
    """Return, for each row and group, the column of the first feature that states a difference; -1 if none does."""
    column_count = features.shape[1]
    columns = np.where((features > 0) & _IS_REASON, np.arange(column_count), column_count)
    first_columns = np.minimum.reduceat(columns, _GROUP_OFFSETS[:-1], axis=1)
    return np.where(first_columns < column_count, first_columns, -1)


def describe_differences(scorer: NameScorer, left_names: IntArray, right_names: IntArray) -> list[str]:
    """Describe, for each pair, the one or two differences that lower its log-odds most."""
    scored = scorer.score_with_features(left_names, right_names)
    contributions = scorer.compute_contributions(scored)
    totals = sum_by_group(contributions)
    totals[:, list(FEATURE_GROUPS).index("unshared_words")] += contributions.tokens.sum(axis=1)
    reasons = find_group_reasons(scored.features)
    groups = np.argsort(np.where(reasons < 0, np.inf, totals), axis=1, kind="stable")[:, :_MAX_REASONS]
    return [
        "; ".join(DESCRIPTIONS[column] for column in row if column >= 0) or "the same words"
        for row in np.take_along_axis(reasons, groups, axis=1).tolist()
    ]
