"""Features of the tokens' roles: which parts of two aligned names agree, which conflict, and which only one has.

    "Friends of Ardley Hospital", "Ardley Hospital" -> other_body, leading_phrase; distinctive_coverage is 1
    "Ardley Primary School", "Ardley Library"       -> type_conflict

`pair` is an aligned PAIR_DTYPE struct, and `features` a FEATURE_DTYPE struct.
"""

from matcher.names.features.pair_buffer import ABBREVIATION, EQUAL, IGNORED, JOINED, TYPO, UNMATCHED
from matcher.names.vocabulary.token_attributes import (
    ACTIVITY_PART,
    DISTINCTIVE_PART,
    GIVEN_NAME_PART,
    IS_FUNCTION_WORD,
    OTHER_BODY_PART,
    PLACE_PART,
    SURNAME_PART,
    TYPE_PART,
)
from matcher.runtime.arrays import Struct
from matcher.runtime.jit import kernel_helper

# Sets of parts, with a bit for each.
_PERSON_PARTS = 1 << GIVEN_NAME_PART | 1 << SURNAME_PART
_IDENTIFYING_PARTS = 1 << DISTINCTIVE_PART | 1 << PLACE_PART | _PERSON_PARTS
_NO_IDENTIFYING_TOKEN = 0.5  # the coverage of a name without one: no evidence either way


@kernel_helper
def _summarize_variant(pair: Struct, start: int, stop: int, features: Struct) -> tuple[int, float, float, float]:
    """Add the features that sum over both variants, for the one at `[start, stop)`.

    Returns:
        unmatched_parts: A bit for each part that has an unmatched token.
        coverage: The matched fraction of the IDF of the identifying tokens.
        max_unmatched_idf: The IDF of the rarest unmatched word.
        max_matched_idf: The IDF of the rarest matched word.
    """
    tokens = pair.tokens
    unmatched_parts = 0
    identifying_idf = matched_idf = max_unmatched_idf = max_matched_idf = 0.0
    has_match = False
    for index in range(start, stop):
        token = tokens[index]
        if token.match == IGNORED or token.flags & IS_FUNCTION_WORD:
            continue
        if 1 << token.part & _IDENTIFYING_PARTS:
            features.first_identifying_unmatched += not identifying_idf and not token.match
            identifying_idf += token.idf
            matched_idf += token.idf * (token.match != 0)
        if not token.match:
            unmatched_parts |= 1 << token.part
            max_unmatched_idf = max(max_unmatched_idf, token.idf)
            continue
        if not has_match and unmatched_parts:
            features.leading_extra_count += index - start
            features.leading_phrase += tokens[index - 1].flags & IS_FUNCTION_WORD != 0
        has_match = True
        max_matched_idf = max(max_matched_idf, token.idf)
    coverage = matched_idf / identifying_idf if identifying_idf else _NO_IDENTIFYING_TOKEN
    return unmatched_parts, coverage, max_unmatched_idf, max_matched_idf


@kernel_helper
def _add_matched_role_features(pair: Struct, middle: int, features: Struct) -> None:
    tokens = pair.tokens
    run_idf = 0.0
    for index in range(middle):
        left = tokens[index]
        if not left.match or left.match == IGNORED:
            continue
        right = tokens[left.partner]
        follows_match = index > 0 and UNMATCHED < tokens[index - 1].match < IGNORED  # only then is `partner` set
        continues_run = follows_match and 0 <= left.partner - tokens[index - 1].partner <= 1
        run_idf = left.idf + (run_idf if continues_run else 0.0)
        features.longest_run_idf = max(features.longest_run_idf, run_idf)
        features.run_count += not continues_run
        parts = 1 << left.part | 1 << right.part
        is_identifying = parts & ~_IDENTIFYING_PARTS == 0
        features.shared_types += parts & 1 << TYPE_PART != 0
        if left.match in (EQUAL, JOINED):
            features.shared_distinctive += parts & 1 << DISTINCTIVE_PART != 0
            features.shared_places += parts & 1 << PLACE_PART != 0
            features.shared_personal_names += parts & _PERSON_PARTS != 0
            continue
        # Of two listed words, neither is likely to be a misspelling of the other.
        listed_count = (left.part != DISTINCTIVE_PART) + (right.part != DISTINCTIVE_PART)
        if is_identifying:
            features.inexact_identifying += 1
            features.inexact_first_token += index == 0 or left.partner == middle
            features.inexact_proper_nouns = max(features.inexact_proper_nouns, listed_count)
            features.inexact_place += parts & 1 << PLACE_PART != 0
            features.shortened_identifying += left.match == ABBREVIATION
        elif left.match == TYPO:
            features.typo_common_words = max(features.typo_common_words, listed_count)


@kernel_helper
def add_role_features(pair: Struct, middle: int, stop: int, features: Struct) -> None:
    """Add the features of the matched and the unmatched tokens' roles."""
    left_parts, left_coverage, left_unmatched_idf, left_matched_idf = _summarize_variant(pair, 0, middle, features)
    right_parts, right_coverage, right_unmatched_idf, right_matched_idf = _summarize_variant(
        pair, middle, stop, features
    )
    in_both, in_either = left_parts & right_parts, left_parts | right_parts
    features.distinctive_conflict = left_parts & _IDENTIFYING_PARTS != 0 and right_parts & _IDENTIFYING_PARTS != 0
    features.distinctive_extra = in_either >> DISTINCTIVE_PART & 1
    features.other_body = in_either >> OTHER_BODY_PART & 1
    features.type_conflict = in_both >> TYPE_PART & 1
    features.type_extra = in_either >> TYPE_PART & 1
    features.activity_conflict = in_both >> ACTIVITY_PART & 1
    features.activity_extra = in_either >> ACTIVITY_PART & 1
    features.place_conflict = in_both >> PLACE_PART & 1
    features.place_extra = in_either >> PLACE_PART & 1
    features.personal_name_conflict = left_parts & _PERSON_PARTS != 0 and right_parts & _PERSON_PARTS != 0
    features.personal_name_extra = in_either & _PERSON_PARTS != 0
    features.min_distinctive_coverage = min(left_coverage, right_coverage)
    features.max_distinctive_coverage = max(left_coverage, right_coverage)
    features.rarest_shared_idf = min(left_matched_idf, right_matched_idf)
    features.rarest_substituted_idf = min(left_unmatched_idf, right_unmatched_idf)
    features.unshared_idf_excess = max(left_unmatched_idf, right_unmatched_idf) - features.rarest_shared_idf
    _add_matched_role_features(pair, middle, features)
