"""Compute the feature vector of one aligned pair of variants. `definitions.FEATURES` describes each feature."""

import numpy as np

from matcher.names.features.frequency_features import add_frequency_features, add_prefix_features
from matcher.names.features.pair_buffer import EQUAL
from matcher.names.features.string_features import add_remainder_features
from matcher.names.features.token_features import (
    NON_WORD_FLAGS,
    REAL_WORD_LOG_FREQUENCY,
    add_matched_token_features,
    add_unmatched_token_features,
)
from matcher.names.normalization.flags import (
    VARIANT_ACRONYM,
    VARIANT_ALIAS,
    VARIANT_AMBIGUOUS_LEGAL_FORM,
    VARIANT_FILLS_FIELD,
    VARIANT_FORMER_NAME,
    VARIANT_HAS_COMMA,
    VARIANT_LOST_CHARACTERS,
    VARIANT_MISPLACED_LEGAL_FORM,
    VARIANT_TRANSLITERATED,
)
from matcher.names.normalization.rule_compiler import (
    COMPATIBLE_LEGAL_FORMS,
    DIFFERENT_FAMILY_LEGAL_FORMS,
    DIFFERENT_JURISDICTION_LEGAL_FORMS,
    ONE_LEGAL_FORM,
    SAME_LEGAL_FORM,
)
from matcher.names.vocabulary.token_attributes import IS_FUND
from matcher.runtime.arrays import Struct
from matcher.runtime.jit import kernel_helper

_ANY_ALIAS = VARIANT_ALIAS | VARIANT_FORMER_NAME | VARIANT_ACRONYM
_INEXACT_VARIANT = _ANY_ALIAS | VARIANT_TRANSLITERATED | VARIANT_AMBIGUOUS_LEGAL_FORM | VARIANT_MISPLACED_LEGAL_FORM
_DISCRIMINATIVE_IDF_SUM = 12.0  # shared tokens with this IDF sum identify a company
# Affiliates share long names, so a high shared IDF compensates for a typo, but less for an unmatched token.
_MAX_SHARED_IDF = 3 * _DISCRIMINATIVE_IDF_SUM
_MAX_SHARED_IDF_WITH_EXTRA_TOKENS = 2 * _DISCRIMINATIVE_IDF_SUM
_MAX_SHARED_IDF_FOR_AFFILIATES = 1.25 * _DISCRIMINATIVE_IDF_SUM
_SAME_TOKENS_IDF_FACTOR = 0.25
_IDF_SCALE = 10
_MAX_SUBSTITUTED_IDF = 20.0
_MAX_EXTRA_IDF = 25.0
_MAX_EXTRA_COUNT = 5.0
_RARE_TOKEN_IDF = 7.5
_MAX_SHORT_NAME_BYTES = 6
_MAX_UNIQUE_FIRST_TOKEN_COUNT = 3
_EPSILON = 1e-9


@kernel_helper
def _add_variant_features(left: Struct, right: Struct, form_relation: int, features: Struct) -> None:
    flags = left.flags | right.flags
    features.same_legal_form = form_relation == SAME_LEGAL_FORM
    features.one_legal_form = form_relation == ONE_LEGAL_FORM
    features.compatible_forms = form_relation == COMPATIBLE_LEGAL_FORMS
    features.different_form_types = form_relation == DIFFERENT_FAMILY_LEGAL_FORMS
    features.different_jurisdiction_forms = form_relation == DIFFERENT_JURISDICTION_LEGAL_FORMS
    features.ambiguous_legal_form = flags & VARIANT_AMBIGUOUS_LEGAL_FORM != 0 and form_relation != SAME_LEGAL_FORM
    features.misplaced_legal_form = flags & VARIANT_MISPLACED_LEGAL_FORM != 0 and form_relation != SAME_LEGAL_FORM
    # States are positive and countries negative, and a state does not conflict with a country.
    features.regions_conflict = left.region * right.region > 0 and left.region != right.region
    features.region_extra = (left.region == 0) != (right.region == 0)
    features.alias = flags & VARIANT_ALIAS != 0
    features.former_name = flags & VARIANT_FORMER_NAME != 0
    features.acronym_alias = flags & VARIANT_ACRONYM != 0
    features.both_aliases = left.flags & _ANY_ALIAS != 0 and right.flags & _ANY_ALIAS != 0
    features.encoding_loss = flags & VARIANT_LOST_CHARACTERS != 0
    features.transliterated = flags & VARIANT_TRANSLITERATED != 0


@kernel_helper
def _add_extra_word_features(
    pair: Struct,
    left: Struct,
    right: Struct,
    form_relation: int,
    prefix_length: int,
    prefix_count: int,
    features: Struct,
) -> None:
    """Add the features that apply only if a specific or generic word is unmatched."""
    left_totals, right_totals = pair.unmatched_totals[0], pair.unmatched_totals[1]
    specific_count = left_totals.specific_count + right_totals.specific_count
    generic_count = left_totals.generic_count + right_totals.generic_count
    if left_totals.specific_count and right_totals.specific_count:
        features.substituted_tokens = 1
        substituted_idf = min(left_totals.specific_idf, right_totals.specific_idf)
        features.substituted_idf = min(substituted_idf, _MAX_SUBSTITUTED_IDF) / _IDF_SCALE
    else:
        features.extra_tokens = specific_count > 0
    is_left_subset = left_totals.specific_count + left_totals.generic_count == 0
    is_one_sided = is_left_subset or right_totals.specific_count + right_totals.generic_count == 0
    shorter = left if is_left_subset else right
    is_prefix = is_one_sided and prefix_length >= shorter.token_count
    features.generic_extra = generic_count > 0 and specific_count == 0
    features.generic_swapped = not is_one_sided and not features.substituted_tokens
    features.extra_count = min(specific_count + generic_count, _MAX_EXTRA_COUNT) - 1
    features.extra_idf = min(left_totals.specific_idf + right_totals.specific_idf, _MAX_EXTRA_IDF) / _IDF_SCALE
    features.extra_after_separator = is_one_sided and left_totals.head_count + right_totals.head_count == 0
    features.extra_in_full_names = form_relation >= SAME_LEGAL_FORM
    features.extra_without_legal_form = is_one_sided and form_relation == ONE_LEGAL_FORM and shorter.legal_form == 0
    features.truncated_at_field_width = is_prefix and shorter.flags & VARIANT_FILLS_FIELD != 0
    max_shared_idf = 0.0
    for index in range(left.token_count + right.token_count):
        token = pair.tokens[index]
        if token.match == EQUAL:
            if token.flags & IS_FUND != 0:
                features.fund_differs = 1
            if not token.flags & NON_WORD_FLAGS:
                # A token that is rare in this list but common in the background corpus is discounted.
                max_shared_idf = max(max_shared_idf, token.idf - token.log_background_frequency / 4)
    has_qualifier = features.affiliate_token + features.location_token > 0
    if not has_qualifier and not features.number_extra:
        features.rare_token_shared = max(max_shared_idf - _RARE_TOKEN_IDF, 0.0) / 2
    if not has_qualifier and not features.fund_differs and not features.substituted_tokens:
        features.unique_first_token = (
            prefix_length > 0
            and left.prefix_counts[0] <= prefix_count <= _MAX_UNIQUE_FIRST_TOKEN_COUNT
            and pair.tokens[0].log_background_frequency < REAL_WORD_LOG_FREQUENCY
        )
        features.unique_extension = is_prefix and prefix_count <= 2  # only these two names


@kernel_helper
def compute_pair_features(
    pair: Struct,
    left: Struct,
    right: Struct,
    form_relation: int,
    has_identical_tokens: bool,
    is_link: bool,
    features: Struct,
) -> None:
    """Add all but the screening features from `pair`, in which the variants `left` and `right` are aligned."""
    middle = int(np.int64(left.token_count))
    stop = middle + right.token_count
    flags = left.flags | right.flags
    query_count = 1 if is_link else 0  # a reference's counts do not include the query
    features.exact_match = (
        has_identical_tokens
        and not flags & _INEXACT_VARIANT
        and left.legal_form == right.legal_form
        and left.region == right.region
    )
    _add_variant_features(left, right, form_relation, features)
    shared_idf, typo_free_idf, match_count, prefix_length = add_matched_token_features(pair, middle, stop, features)
    left_totals, right_totals = pair.unmatched_totals[0], pair.unmatched_totals[1]
    add_unmatched_token_features(pair, 0, middle, left, right, left_totals, features)
    add_unmatched_token_features(pair, middle, stop, right, left, right_totals, features)

    specific_count = left_totals.specific_count + right_totals.specific_count
    designator_count = left_totals.designator_count + right_totals.designator_count
    has_extra_words = specific_count + left_totals.generic_count + right_totals.generic_count > 0
    if left_totals.designator_count and right_totals.designator_count:
        features.numbers_conflict = 1
    inexact_matches = (
        features.typo
        + features.abbreviation
        + features.acronym
        + features.initial
        + features.truncated
        + features.plural
    )
    features.same_tokens = not has_extra_words and designator_count + inexact_matches + features.reordered == 0
    is_affiliate_pair = (
        features.cjk_character
        + features.affiliate_token
        + features.location_token
        + features.number_extra
        + features.series_letter
        + left_totals.specific_count * right_totals.specific_count
    ) > 0
    if is_affiliate_pair:
        idf_limit = _MAX_SHARED_IDF_FOR_AFFILIATES
    else:
        idf_limit = _MAX_SHARED_IDF_WITH_EXTRA_TOKENS if specific_count else _MAX_SHARED_IDF
    log_shared_idf = np.log(max(min(shared_idf, idf_limit), 1.0) / _DISCRIMINATIVE_IDF_SUM)
    features.shared_idf = log_shared_idf * (_SAME_TOKENS_IDF_FACTOR if features.same_tokens else 1)
    features.low_shared_idf = 0.0 if features.same_tokens else max(1 - shared_idf / _DISCRIMINATIVE_IDF_SUM, 0.0)
    unshared_idf = left_totals.idf + right_totals.idf
    features.unshared_idf_fraction = unshared_idf / (unshared_idf + 2 * shared_idf + _EPSILON)
    features.respaced_short = features.respaced > 0 and pair.tokens[middle - 1].stop <= _MAX_SHORT_NAME_BYTES
    features.typo_unsupported = max(1 - typo_free_idf / _DISCRIMINATIVE_IDF_SUM, 0.0) * min(features.typo_in_name, 1.0)
    if form_relation >= DIFFERENT_FAMILY_LEGAL_FORMS:
        features.forms_differ_weak_name = max(1 - shared_idf / (2 * _DISCRIMINATIVE_IDF_SUM), 0.0)
    features.function_word = left_totals.function_word_count + right_totals.function_word_count > 0
    prefix_count = 0
    if prefix_length and (has_extra_words or features.truncated or designator_count):
        prefix_index = min(prefix_length, len(left.prefix_counts)) - 1
        prefix_count = max(left.prefix_counts[prefix_index], right.prefix_counts[prefix_index]) + query_count
        features.prefix_frequency = np.log(max(prefix_count - 1, 1))
    features.match_count = match_count
    features.shared_idf_sum = shared_idf
    features.min_unshared_idf = min(left_totals.idf, right_totals.idf)
    shorter, longer = (left, right) if 2 * pair.tokens[middle - 1].stop < pair.tokens[stop - 1].stop else (right, left)
    features.only_shorter_has_form = shorter.legal_form != 0 and longer.legal_form == 0
    features.shorter_fills_field = shorter.flags & VARIANT_FILLS_FIELD != 0
    features.min_head_extra_count = min(left_totals.head_count, right_totals.head_count)
    features.max_head_extra_count = max(left_totals.head_count, right_totals.head_count)
    features.has_separator = left.head_token_count + right.head_token_count > 0
    add_frequency_features(pair, middle, stop, query_count, features)
    add_prefix_features(left, right, prefix_length, query_count, features)
    add_remainder_features(pair, middle, stop, features)
    if features.reordered:
        has_comma = flags & VARIANT_HAS_COMMA != 0
        features.reordered_at_comma = has_comma
        features.reordered_short = match_count == 2 and not has_comma
        features.reordered_across_of = features.function_word and match_count == 2 and not has_comma
    if has_extra_words:
        features.extra_with_one_shared = match_count <= 1
        # Rises from 0 at two matches to 1.5 at five.
        features.extra_with_many_shared = 0 if is_affiliate_pair else min(max(match_count - 2, 0), 3) / 2
        _add_extra_word_features(pair, left, right, form_relation, prefix_length, prefix_count, features)
