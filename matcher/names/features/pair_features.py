"""Compute the feature vector of one aligned pair of variants. `definitions.FEATURES` describes each feature."""

import numpy as np

from matcher.names.features.frequency_features import add_frequency_features, add_prefix_features
from matcher.names.features.pair_buffer import EQUAL
from matcher.names.features.role_features import add_role_features
from matcher.names.features.string_features import add_remainder_features
from matcher.names.features.token_features import (
    add_matched_token_features,
    add_unmatched_token_features,
)
from matcher.names.normalization.flags import (
    REMOVED_LOCATION,
    REMOVED_NUMBER,
    REMOVED_OTHER_WORD,
    REMOVED_SITE_WORD,
    VARIANT_ACRONYM,
    VARIANT_ALIAS,
    VARIANT_AMBIGUOUS_LEGAL_FORM,
    VARIANT_CARDINAL_WORD,
    VARIANT_FORMER_NAME,
    VARIANT_HAS_COMMA,
    VARIANT_LOST_CHARACTERS,
    VARIANT_MISPLACED_LEGAL_FORM,
    VARIANT_ORDINAL,
    VARIANT_PERSON,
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
_NUMERAL_KINDS = VARIANT_ORDINAL | VARIANT_CARDINAL_WORD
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
    features.transliterated = flags & VARIANT_TRANSLITERATED != 0
    features.description_count = int(left.is_description) + int(right.is_description)
    features.person_count = (left.flags & VARIANT_PERSON != 0) + (right.flags & VARIANT_PERSON != 0)
    features.person_against_company = features.person_count == 1 and form_relation == ONE_LEGAL_FORM
    # "First" and "One" have one token, and are two numbers.
    features.numbers_conflict = (left.flags ^ right.flags) & _NUMERAL_KINDS == _NUMERAL_KINDS and (
        0 < left.flags & _NUMERAL_KINDS < _NUMERAL_KINDS
    )
    if left.removed_hash != right.removed_hash:
        kinds = left.removed_kinds | right.removed_kinds
        features.removed_conflict = left.removed_hash != 0 and right.removed_hash != 0
        features.removed_extra = not features.removed_conflict
        features.removed_number = kinds & REMOVED_NUMBER != 0
        features.removed_place = kinds & REMOVED_LOCATION != 0
        features.removed_site_word = kinds & REMOVED_SITE_WORD != 0
        features.removed_other_word = kinds & REMOVED_OTHER_WORD != 0


@kernel_helper
def _add_extra_word_features(
    pair: Struct,
    left: Struct,
    right: Struct,
    form_relation: int,
    prefix_length: int,
    features: Struct,
) -> None:
    """Add the features that apply only if a specific or generic word is unmatched."""
    left_totals, right_totals = pair.unmatched_totals[0], pair.unmatched_totals[1]
    specific_count = left_totals.specific_count + right_totals.specific_count
    generic_count = left_totals.generic_count + right_totals.generic_count
    features.substituted_tokens = left_totals.specific_count * right_totals.specific_count > 0
    features.extra_tokens = specific_count > 0 and not features.substituted_tokens
    is_left_subset = left_totals.specific_count + left_totals.generic_count == 0
    is_one_sided = is_left_subset or right_totals.specific_count + right_totals.generic_count == 0
    shorter = left if is_left_subset else right
    is_prefix = is_one_sided and prefix_length >= shorter.token_count
    features.generic_extra = generic_count > 0 and specific_count == 0
    features.generic_swapped = not is_one_sided and not features.substituted_tokens
    features.extra_word_count = specific_count + generic_count
    features.extra_idf_sum = left_totals.specific_idf + right_totals.specific_idf
    features.extra_after_separator = is_one_sided and left_totals.head_count + right_totals.head_count == 0
    features.extra_in_full_names = form_relation >= SAME_LEGAL_FORM
    features.extra_without_legal_form = is_one_sided and form_relation == ONE_LEGAL_FORM and shorter.legal_form == 0
    for index in range(left.token_count):
        if pair.tokens[index].match == EQUAL and pair.tokens[index].flags & IS_FUND:
            features.fund_differs = 1
    has_qualifier = features.affiliate_token + features.location_token > 0
    if not has_qualifier and not features.fund_differs and not features.substituted_tokens:
        features.unique_extension = is_prefix and features.common_prefix_count <= 2  # only these two names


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
    _add_variant_features(left, right, form_relation, features)
    features.exact_match = (
        has_identical_tokens
        and not flags & _INEXACT_VARIANT
        and left.legal_form == right.legal_form
        and left.region == right.region
        and left.removed_hash == right.removed_hash
        and not features.numbers_conflict
    )
    has_lost_characters = flags & VARIANT_LOST_CHARACTERS != 0
    shared_idf, match_count, prefix_length = add_matched_token_features(
        pair, middle, stop, has_lost_characters, features
    )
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
        + features.translated
    )
    features.same_tokens = not has_extra_words and designator_count + inexact_matches + features.reordered == 0
    unshared_idf = left_totals.idf + right_totals.idf
    features.unshared_idf_fraction = unshared_idf / (unshared_idf + 2 * shared_idf + _EPSILON)
    features.function_word = left_totals.function_word_count + right_totals.function_word_count > 0
    features.match_count = match_count
    features.shared_idf_sum = shared_idf
    features.min_unshared_idf = min(left_totals.idf, right_totals.idf)
    shorter, longer = (left, right) if 2 * pair.tokens[middle - 1].stop < pair.tokens[stop - 1].stop else (right, left)
    features.only_shorter_has_form = shorter.legal_form != 0 and longer.legal_form == 0
    features.min_head_extra_count = min(left_totals.head_count, right_totals.head_count)
    features.max_head_extra_count = max(left_totals.head_count, right_totals.head_count)
    features.has_separator = left.head_token_count + right.head_token_count > 0
    add_frequency_features(pair, middle, stop, query_count, features)
    add_prefix_features(left, right, prefix_length, query_count, features)
    add_remainder_features(pair, middle, stop, features)
    add_role_features(pair, middle, stop, features)
    if is_link:
        features.query_length_excess = 2 * pair.tokens[middle - 1].stop - pair.tokens[stop - 1].stop
        features.query_extra_idf = left_totals.idf
        features.reference_extra_idf = right_totals.idf
    if features.reordered:
        features.reordered_at_comma = flags & VARIANT_HAS_COMMA != 0
    if has_extra_words:
        _add_extra_word_features(pair, left, right, form_relation, prefix_length, features)
