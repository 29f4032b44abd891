"""Features of individual matched and unmatched tokens.

`pair` is an aligned PAIR_DTYPE struct, and `features` a FEATURE_DTYPE struct that starts as zeros.
"""

from matcher.names.features.pair_buffer import (
    ABBREVIATION,
    ACRONYM,
    EQUAL,
    IGNORED,
    INITIAL,
    JOINED,
    PLURAL,
    SYNONYM,
    TRANSLATED,
    TRUNCATED,
    TYPO,
)
from matcher.names.features.string_features import compute_edit_distance, count_common_prefix, is_umlaut_expansion
from matcher.names.vocabulary.token_attributes import (
    IS_AFFILIATE,
    IS_CJK_CHARACTER,
    IS_CODE,
    IS_FUNCTION_WORD,
    IS_GENERIC,
    IS_LETTER,
    IS_LOCATION,
    IS_NUMBER,
    IS_SERIES,
    IS_TYPO,
)
from matcher.runtime.arrays import Struct
from matcher.runtime.jit import kernel_helper

REAL_WORD_LOG_FREQUENCY = 5.0  # a token this frequent in the background corpus is a word in its own right
NON_WORD_FLAGS = IS_NUMBER | IS_LETTER | IS_CJK_CHARACTER
_MAX_NON_WORD_IDF = 4.0  # a rare number or character identifies less than a rare word
# These scale the typo and abbreviation features. Frequencies are log2 of a count in the background corpus.
_COMMON_EXPANSION_LOG_FREQUENCY = 7.0
_OBVIOUS_TYPO_LOG_FREQUENCY_GAP = 8
_UNKNOWN_WORD_LOG_FREQUENCY = 2
_MIN_BRAND_UNCERTAINTY = 0.6
_MAX_REAL_WORD_SCORE = 1.5  # cap on the features that say how much a token resembles a real word
_LATER_ABBREVIATION_FACTOR = 0.3  # relative to an abbreviated first token
# Token lengths, in letters.
_MAX_SHORT_LENGTH = 3
_MAX_AMBIGUOUS_LENGTH = 5
_LONG_LENGTH = 8
_VERY_LONG_LENGTH = 11


@kernel_helper
def _add_typo_features(
    pair: Struct, left_index: int, middle: int, stop: int, has_lost_characters: bool, features: Struct
) -> None:
    tokens = pair.tokens
    right_index = tokens[left_index].partner
    left, right = tokens[left_index], tokens[right_index]
    # One side of the typo may be split into two tokens.
    left_last = left_index + (
        left_index + 1 < middle
        and tokens[left_index + 1].match == TYPO
        and tokens[left_index + 1].partner == right_index
    )
    right_last = right_index + (
        right_index + 1 < stop
        and tokens[right_index + 1].match == TYPO
        and tokens[right_index + 1].partner == left_index
    )
    left_stop, right_stop = tokens[left_last].stop, tokens[right_last].stop
    distance, is_transposition_or_doubling = compute_edit_distance(pair, left.start, left_stop, right.start, right_stop)
    length = max(left_stop - left.start, right_stop - right.start)
    min_log_frequency = min(left.log_background_frequency, right.log_background_frequency)
    max_log_frequency = max(left.log_background_frequency, right.log_background_frequency)
    # A typo in a common word is obvious. One edit in a rare word may give another family's name.
    frequency_gap = min((max_log_frequency - min_log_frequency) / _OBVIOUS_TYPO_LOG_FREQUENCY_GAP, 1.0)
    uncertainty = 1 - frequency_gap * (
        length > _MAX_AMBIGUOUS_LENGTH or min_log_frequency < _UNKNOWN_WORD_LOG_FREQUENCY
    )
    first_letter_differs = pair.text[left.start] != pair.text[right.start]
    # But a first token may be a brand derived from a common word, as "iGlobal" and "Solara" are.
    if left_index == 0 and first_letter_differs and left.stop - left.start != right.stop - right.start:
        uncertainty = 1.0
    elif left_index == 0 and not is_transposition_or_doubling and length < _LONG_LENGTH:
        uncertainty = max(uncertainty, _MIN_BRAND_UNCERTAINTY)
    if has_lost_characters or is_umlaut_expansion(pair, left.start, left.stop, right.start, right.stop):
        uncertainty = 0.0
    if left.canonical_id == right.canonical_id and left.flags & right.flags & IS_TYPO:
        distance = 1
        uncertainty = 0.0
    features.typo += (1 + 2 * uncertainty) / 3
    features.typo_in_name += uncertainty * (not is_transposition_or_doubling)
    features.typo_short_token += uncertainty * max(_LONG_LENGTH - length, 0) / 3
    extra_edit_cost = max(uncertainty, (length < _VERY_LONG_LENGTH) * (not has_lost_characters))
    features.typo_more_edits += extra_edit_cost * (distance - 1)
    features.typo_length = length
    prefix_length = count_common_prefix(pair, left.start, left_stop, right.start, right_stop)
    features.typo_position = prefix_length / length
    features.typo_length_difference = abs(left_stop - left.start - (right_stop - right.start))
    features.typo_two_real_words += uncertainty * min(min_log_frequency / REAL_WORD_LOG_FREQUENCY, _MAX_REAL_WORD_SCORE)


@kernel_helper
def add_matched_token_features(
    pair: Struct, middle: int, stop: int, has_lost_characters: bool, features: Struct
) -> tuple[float, int, int]:
    """Add the features of the matched tokens.

    Returns:
        shared_idf: The IDF sum of the matches.
        match_count: The number of matches; a run of tokens counts once.
        prefix_length: The number of leading tokens that match in order.
    """
    tokens = pair.tokens
    shared_idf = 0.0
    match_count = prefix_length = previous_partner = previous_number_partner = 0
    for index in range(middle):
        left = tokens[index]
        if not left.match or left.match == IGNORED or (left.flags & IS_FUNCTION_WORD and left.match == EQUAL):
            prefix_length += prefix_length == index and left.match == EQUAL
            continue
        right = tokens[left.partner]
        prefix_length += prefix_length == index and left.partner == middle + index
        if right.partner != index:  # a later token of a run
            features.regrouped_digits += left.flags & tokens[index - 1].flags & IS_NUMBER != 0
            continue
        is_reordered = left.partner < previous_partner
        if is_reordered:
            features.reordered += 1
        if is_reordered and left.flags & IS_CJK_CHARACTER != 0:
            features.cjk_character = 1
        previous_partner = left.partner
        if left.flags & IS_NUMBER:
            if left.partner < previous_number_partner:
                features.numbers_conflict = 1
            previous_number_partner = left.partner
        idf = max(left.idf, right.idf) if left.match == JOINED else min(left.idf, right.idf)
        idf = min(idf, _MAX_NON_WORD_IDF) if left.flags & NON_WORD_FLAGS else idf
        shared_idf += idf
        match_count += 1
        left_length, right_length = left.stop - left.start, right.stop - right.start
        if left.match == TYPO:
            _add_typo_features(pair, index, middle, stop, has_lost_characters, features)
        elif left.match == JOINED:
            features.respaced = 1
            features.regrouped_digits += left.flags & IS_NUMBER != 0 and right_length < left_length
        elif left.match == PLURAL:
            features.plural += 1
        elif left.match in (ABBREVIATION, SYNONYM):
            short, long = (left, right) if left_length < right_length else (right, left)
            frequency_deficit = max(_COMMON_EXPANSION_LOG_FREQUENCY - long.log_background_frequency, 0)
            # 0 if the short token is much rarer than the long one, and 1 if it is slightly more frequent.
            real_word_score = max(short.log_background_frequency - long.log_background_frequency + 3, 0) / 4
            uncertainty = frequency_deficit / _COMMON_EXPANSION_LOG_FREQUENCY + min(real_word_score, 1.0)
            features.abbreviation += 1 if left.match == ABBREVIATION else 0.5
            features.abbreviation_is_word += min(real_word_score, _MAX_REAL_WORD_SCORE)
            features.abbreviated_name += uncertainty * (1 if index == 0 else _LATER_ABBREVIATION_FACTOR)
        elif left.match == ACRONYM:
            features.acronym += 1
            features.acronym_length = min(left_length, right_length)
        features.translated += left.match == TRANSLATED
        features.initial += left.match == INITIAL
        features.truncated += left.match == TRUNCATED
    return shared_idf, match_count, prefix_length


@kernel_helper
def _is_redundant_token(pair: Struct, index: int, start: int, stop: int, other_variant: Struct) -> bool:
    """Whether a token repeats a matched one, is its own name's acronym, or is the other's region or legal form."""
    tokens = pair.tokens
    token = tokens[index]
    if token.flags & NON_WORD_FLAGS:
        return False
    is_repeated = (token.region != 0 and token.region == other_variant.region) or (
        index > start and 0 < token.legal_form == other_variant.legal_form
    )
    offset = token.start
    for other_index in range(start, stop):
        if tokens[other_index].match:
            is_repeated |= tokens[other_index].hash == token.hash
            offset += offset < token.stop and pair.text[offset] == pair.text[tokens[other_index].start]
    return is_repeated or (offset == token.stop and offset - token.start > 2 and (index == start or index == stop - 1))


@kernel_helper
def add_unmatched_token_features(
    pair: Struct, start: int, stop: int, variant: Struct, other_variant: Struct, totals: Struct, features: Struct
) -> None:
    """Add the features of the unmatched tokens of `variant`, which is at `[start, stop)`, and overwrite `totals`."""
    tokens = pair.tokens
    totals.specific_count = totals.generic_count = totals.designator_count = totals.function_word_count = 0.0
    totals.head_count = totals.specific_idf = totals.idf = 0.0
    first_matched, last_matched = stop, start
    for index in range(start, stop):
        if tokens[index].match:
            first_matched, last_matched = min(first_matched, index), index
    for index in range(start, stop):
        token = tokens[index]
        if token.match:
            continue
        is_first, is_last = index == start, index == stop - 1
        is_short = token.stop - token.start <= _MAX_SHORT_LENGTH
        follows_series_token = not is_first and tokens[index - 1].flags & (IS_SERIES | IS_NUMBER) != 0
        is_outer = not first_matched < index < last_matched
        is_code_prefix = is_outer and not is_last and is_short and tokens[index + 1].flags & IS_CODE != 0
        if is_code_prefix or _is_redundant_token(pair, index, start, stop, other_variant):
            token.match = IGNORED
        elif token.flags & IS_FUNCTION_WORD and not is_first and not (follows_series_token and is_last):
            totals.function_word_count += 1
        elif token.flags & IS_NUMBER:
            is_code = token.flags & IS_CODE != 0 and is_outer
            if is_code:
                features.code_extra = 1
            if not is_code:
                features.number_extra = 1
            totals.designator_count += 1
        elif token.flags & IS_LETTER:
            is_series_letter = follows_series_token or is_last
            if is_series_letter:
                features.series_letter = 1
            features.letter_extra += not is_series_letter
            if is_first:
                features.extra_at_start = 1
            totals.designator_count += 1
        else:
            totals.idf += token.idf
            totals.head_count += not variant.head_token_count or index - start < variant.head_token_count
            if token.flags & IS_GENERIC:
                totals.generic_count += 1
                continue
            totals.specific_count += 1
            totals.specific_idf += token.idf
            if is_first:
                features.extra_at_start = 1
            if start < index < last_matched:
                features.extra_inside = 1
            if token.flags & IS_AFFILIATE != 0:
                features.affiliate_token = 1
            if token.flags & IS_LOCATION != 0:
                features.location_token = 1
            if token.flags & IS_CJK_CHARACTER != 0:
                features.cjk_character = 1
            if is_short and not token.flags & IS_CJK_CHARACTER:
                features.short_token = 1
