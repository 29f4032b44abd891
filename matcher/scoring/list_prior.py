"""Adapt the pair model to one list: an offset for how common duplicates are in it, and bounds for `link`.

The same small difference is a typo in a ledger and another company in a register. The scores of the list's candidate
pairs tell them apart. Clear non-matches occur by chance in any list, and doubtful matches mostly where one entity is
written in many ways, so the offset grows with the logarithm of their ratio. Near-misses without clear matches indicate
a register of sister companies, which limits the offset.

A list may mix sources. The counts are therefore also taken for each legal form, and a form that is noisier than the
whole list gets its own, higher offset. All counts are sums over pairs, so partitions can add them.
"""

from typing import NamedTuple

import numpy as np

from matcher.names.features.definitions import FEATURE_DTYPE, FEATURE_GROUPS, FEATURES, build_feature_mask
from matcher.runtime.arrays import Float32Array, Float64Array, FloatArray, Int64Array, IntArray
from matcher.scoring.model import PairModel

# The upper log-odds of clear non-matches, near-misses, doubtful matches and clear matches. Exact matches score more,
# and say nothing about noise.
_BAND_LIMITS = np.array([-2.0, 0.0, 2.0, 20.0])
_SMOOTHING_COUNTS = np.array([900.0, 60.0, 30.0, 20.0])  # for each band; they give a short list an offset near 0
_LEGAL_FORM_SMOOTHING_COUNT = 2000  # a legal form with fewer pairs mostly takes the list's offset
# Intercept and slope, fitted to the best offsets of held-out ledgers, of samples of them, and of registers.
_NOISE_LINE = (6.3, 1.85)
_REGISTER_LINE = (4.7, 2.3)
# The range of each line. Lower offsets would split plain variants, and higher ones merge sister companies.
NOISE_OFFSET_RANGE = (-1.4, 1.9)
_MIN_REGISTER_OFFSET = -2.2

_MARGIN_PER_OFFSET = 2.0  # a noisy list also has more matches among the pairs that look dissimilar
_LINK_MARGIN = 1.5  # a weak candidate is still shown, and still competes

# Lower bounds on the log-odds in `link`. The trees read counts from the reference, so without a bound, unrelated
# reference rows could remove a match whose words are the same.
_SAME_WORDS_LOG_ODDS = 2.0
_REORDERED_WORDS_LOG_ODDS = 1.5
_ACRONYM_LOG_ODDS = -1.4  # reaches review if up to four entities have the acronym
_MIN_ACRONYM_LENGTH = 3
# A lone candidate has no rival, so these two weak kinds of evidence would otherwise be enough for a match.
_MAX_TYPE_CONFLICT_LOG_ODDS = -0.4  # "Ardley College" against "Ardley Borough Council"
_REFERENCE_ACRONYM_PENALTY = 2.0  # a large reference has some entity with almost any query's initials

_IS_FORM_OR_ALIAS_DIFFERENCE = build_feature_mask(
    [
        name
        for group in ("legal_forms", "aliases")
        for name, feature in FEATURE_GROUPS[group].features.items()
        if feature.is_reason
    ]
)
_IS_OTHER_DIFFERENCE = build_feature_mask(
    [name for name, feature in FEATURES.items() if feature.is_reason]
) & ~build_feature_mask(["one_legal_form", "reordered", "acronym", "person_against_company"])


def _compute_link_floors(features: Float32Array) -> Float64Array:
    """Return each row's lowest log-odds in `link`, or minus infinity."""
    floors = np.full(len(features), -np.inf)
    all_columns = features.reshape(-1).view(FEATURE_DTYPE)
    rows = np.flatnonzero((all_columns["match_count"] > 0) & (all_columns["max_unmatched_count"] == 0))
    rows = rows[~features[rows][:, _IS_OTHER_DIFFERENCE].any(axis=1)]
    columns = all_columns[rows]
    has_no_form = columns["one_legal_form"] + columns["same_legal_form"] == 0
    proper_noun_count = columns["shared_distinctive"] + columns["shared_personal_names"] + columns["shared_places"]
    # "Dozu Ali" is "Ali Dozu", but "Texas First Bank" need not be "First Texas Bank".
    is_order_free = (proper_noun_count == columns["match_count"]) | (columns["reordered_at_comma"] > 0)
    is_query_acronym = (columns["min_token_count"] == 1) & (columns["query_length_excess"] < 0)
    floors[rows] = np.select(
        [
            columns["same_tokens"] > 0,
            (columns["acronym"] == 0) & has_no_form & is_order_free,
            is_query_acronym & (columns["acronym_length"] >= _MIN_ACRONYM_LENGTH),
        ],
        [_SAME_WORDS_LOG_ODDS, _REORDERED_WORDS_LOG_ODDS, _ACRONYM_LOG_ODDS],
        -np.inf,
    )
    return floors


def _apply_link_limits(features: Float32Array, log_odds: Float64Array) -> Float64Array:
    """Return `log_odds` after the penalty and the bounds of `link`."""
    columns = features.reshape(-1).view(FEATURE_DTYPE)
    is_reference_acronym = (
        (columns["acronym"] > 0) & (columns["min_token_count"] == 1) & (columns["query_length_excess"] > 0)
    )
    ceilings = np.where(columns["type_conflict"] > 0, _MAX_TYPE_CONFLICT_LOG_ODDS, np.inf)
    return np.clip(
        log_odds - _REFERENCE_ACRONYM_PENALTY * is_reference_acronym, _compute_link_floors(features), ceilings
    )


class ListModel(NamedTuple):
    """A pair model with the offsets for one list.

    Attributes:
        pair_model: The model of a pair alone.
        is_link: Whether the left names are queries against a reference.
        offsets: Added to the log-odds, by stratum. A stratum past the end takes element 0.
    """

    pair_model: PairModel
    is_link: bool
    offsets: Float64Array

    def compute_offsets(self, strata: IntArray, features: Float32Array, log_odds: Float64Array) -> Float64Array:
        """Return what to add to the pair model's `log_odds` of each row.

        A register has few pairs that differ only in spacing or a tag, so a negative offset does not apply to them.
        """
        offsets: Float64Array = self.offsets[np.where(strata < len(self.offsets), strata, 0)]
        if self.is_link:
            return _apply_link_limits(features, log_odds + offsets) - log_odds
        rows = np.flatnonzero(features[:, list(FEATURES).index("same_tokens")])
        rows = rows[~features[rows][:, _IS_FORM_OR_ALIAS_DIFFERENCE].any(axis=1)]
        offsets[rows] = np.maximum(offsets[rows], 0)
        return offsets

    def describe_prior(self) -> dict[str, float]:
        """Return the list's offset, and the highest offset of any legal form, for the run's summary."""
        return {"log_odds_offset": float(self.offsets[0]), "max_log_odds_offset": float(self.offsets.max())}


def count_score_bands(log_odds: FloatArray, strata: IntArray, stratum_count: int) -> Int64Array:
    """Count the pairs in each band, in shape `(stratum_count, band_count)`. `log_odds` excludes the offsets."""
    column_count = len(_BAND_LIMITS) + 1
    cells = strata.astype(np.int64) * column_count + np.digitize(log_odds, _BAND_LIMITS)
    return np.bincount(cells, minlength=stratum_count * column_count).reshape(-1, column_count)[:, :-1].copy()


def build_dedupe_model(pair_model: PairModel, band_counts: Int64Array | None = None) -> ListModel:
    """Return the model for a list, from `count_score_bands` of its candidate pairs.

    Without `band_counts` the offset is 0, which is the model with which to count them.
    """
    if band_counts is None:
        return ListModel(pair_model, False, np.zeros(1))
    totals = band_counts.sum(axis=0) + _SMOOTHING_COUNTS
    smoothed = band_counts + _LEGAL_FORM_SMOOTHING_COUNT * totals / totals.sum()
    smoothed[0] = totals  # pairs without a legal form
    non_matches, near_misses, doubtful_matches, clear_matches = smoothed.T
    noise_offsets = _NOISE_LINE[0] + _NOISE_LINE[1] * np.log(doubtful_matches / non_matches)
    register_offsets = _REGISTER_LINE[0] + _REGISTER_LINE[1] * np.log(clear_matches / near_misses)
    offsets = np.minimum(noise_offsets.clip(*NOISE_OFFSET_RANGE), register_offsets.clip(min=_MIN_REGISTER_OFFSET))
    # Rounded, so that the last bit of a logarithm cannot differ between machines.
    offsets = np.maximum(offsets, offsets[0]).round(2)
    return ListModel(pair_model._replace(margin=_MARGIN_PER_OFFSET * max(float(offsets[0]), 0.0)), False, offsets)


def build_link_model(pair_model: PairModel) -> ListModel:
    """Return the model for `link`. It does not depend on the queries, so that one never affects another."""
    return ListModel(pair_model._replace(margin=_LINK_MARGIN), True, np.array([pair_model.link_offset]))
