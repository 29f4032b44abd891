"""Match each token of one variant to its counterpart in the other, most reliable match types first.

`pair` is a PAIR_DTYPE struct; pair_buffer.py defines `middle` and `stop`. A helper that takes a `source` and a `target`
token range is called in both directions.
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
    UNMATCHED,
    NameArrays,
)
from matcher.names.features.string_features import (
    DISTANCE_OVER_LIMIT,
    compute_edit_distance,
    count_common_prefix,
    is_plural,
)
from matcher.names.normalization.flags import VARIANT_FILLS_FIELD, VARIANT_MAYBE_TRUNCATED
from matcher.names.vocabulary.abbreviations import is_abbreviation_of
from matcher.names.vocabulary.letters import COPY_SIZE
from matcher.names.vocabulary.token_attributes import (
    IS_AFFILIATE,
    IS_CJK_CHARACTER,
    IS_FUNCTION_WORD,
    IS_LEGAL_FORM_PREFIX,
    IS_LETTER,
    IS_LOCATION,
    IS_NUMBER,
    IS_SERIES,
    IS_TYPO,
)
from matcher.runtime.arrays import Struct
from matcher.runtime.jit import kernel_helper

_COMMON_WORD_LOG_FREQUENCY = 6  # only a word this common can be abbreviated to two letters
_MIN_LEGAL_FORM_PREFIX_LENGTH = 4  # a shorter last token is as likely a word of its own


@kernel_helper
def _load_variant(names: NameArrays, variant: Struct, pair: Struct, start: int) -> int:
    """Copy the tokens of `variant` into `pair` from index `start`, and return the index after the last one."""
    text_length = pair.tokens[start - 1].stop if start else 0
    for index in range(variant.token_count):
        attributes = names.tokens[names.token_ids[variant.token_offset + index]]
        token = pair.tokens[start + index]
        token.hash = attributes.hash
        token.canonical_id = attributes.canonical_id
        token.idf = attributes.idf
        token.log_background_frequency = attributes.log_background_frequency
        token.list_count = attributes.list_count
        token.flags = attributes.flags
        token.legal_form = attributes.legal_form
        token.region = attributes.region
        token.translation_hash = attributes.translation_hash
        token.part = attributes.part
        token.list_percent = attributes.list_percent
        token.match = UNMATCHED
        token.start = text_length
        for offset in range(COPY_SIZE):
            pair.text[text_length + offset] = names.letters[attributes.letter_offset + offset]
        for offset in range(COPY_SIZE, attributes.letter_count):
            pair.text[text_length + offset] = names.letters[attributes.letter_offset + offset]
        text_length += attributes.letter_count
        token.stop = text_length
    return start + variant.token_count


@kernel_helper
def _set_match(pair: Struct, source: int, source_stop: int, target: int, target_stop: int, match: int) -> None:
    tokens = pair.tokens
    for index in range(source, source_stop):
        tokens[index].match = match
        tokens[index].partner = target
    for index in range(target, target_stop):
        tokens[index].match = match
        tokens[index].partner = source


@kernel_helper
def _match_equal_tokens(pair: Struct, middle: int, stop: int) -> None:
    tokens = pair.tokens
    right = stop - 1
    for left in range(middle):
        # The search starts after the previous match, so that a repeated token does not appear reordered.
        candidate = right
        for _ in range(middle, stop):
            candidate = candidate + 1 if candidate + 1 < stop else middle
            if tokens[left].hash == tokens[candidate].hash and not tokens[candidate].match:
                right = candidate
                _set_match(pair, left, left + 1, right, right + 1, EQUAL)
                break


@kernel_helper
def _match_token_runs(pair: Struct, source: int, source_stop: int, target: int, target_stop: int) -> None:
    """Match runs from `source` and `target` that differ only in spacing, or an acronym at `source` to its words."""
    tokens = pair.tokens
    text = pair.text
    source_offset, target_offset = tokens[source].start, tokens[target].start
    source_last, target_last = source, target
    while not tokens[source_last].match and not tokens[target_last].match:
        source_length = tokens[source_last].stop - source_offset
        target_length = tokens[target_last].stop - target_offset
        prefix_length = count_common_prefix(
            pair, source_offset, source_offset + source_length, target_offset, target_offset + target_length
        )
        if prefix_length < min(source_length, target_length):
            break
        if source_length == target_length:
            _set_match(pair, source, source_last + 1, target, target_last + 1, JOINED)
            return
        source_last += source_length < target_length
        target_last += source_length > target_length
        if source_last == source_stop or target_last == target_stop:
            break
    offset = source_offset
    index = target
    while offset < tokens[source].stop and index < target_stop and not tokens[index].flags & IS_NUMBER:
        if text[offset] == text[tokens[index].start] and not tokens[index].match:
            offset += 1
        elif not tokens[index].flags & IS_FUNCTION_WORD:
            break
        index += 1
    if offset == tokens[source].stop and offset - source_offset > 1 and not tokens[source].flags & IS_CJK_CHARACTER:
        _set_match(pair, source, source + 1, target, index, ACRONYM)


@kernel_helper
def _classify_token_match(pair: Struct, left: int, right: int) -> int:
    """Return the most reliable match type that applies to two unequal tokens."""
    short, long = pair.tokens[left], pair.tokens[right]
    if short.stop - short.start > long.stop - long.start:
        short, long = long, short
    if (short.flags | long.flags) & (IS_NUMBER | IS_CJK_CHARACTER) or short.flags & IS_FUNCTION_WORD:
        return UNMATCHED
    if is_plural(pair, short.start, short.stop, long.start, long.stop):
        return PLURAL
    if short.flags & (IS_LOCATION | IS_AFFILIATE) and long.flags & (IS_LOCATION | IS_AFFILIATE):
        return UNMATCHED
    if short.canonical_id == long.canonical_id and short.canonical_id >= 0:
        return TYPO if (short.flags | long.flags) & IS_TYPO else SYNONYM
    distance, _ = compute_edit_distance(pair, short.start, short.stop, long.start, long.stop)
    if distance < DISTANCE_OVER_LIMIT:
        return TYPO
    if short.translation_hash == long.translation_hash:
        return TRANSLATED
    if is_abbreviation_of(pair.text, short.start, short.stop, pair.text, long.start, long.stop):
        if short.flags & IS_LETTER:
            return INITIAL
        if short.stop - short.start > 2 or long.log_background_frequency >= _COMMON_WORD_LOG_FREQUENCY:
            return ABBREVIATION
    return UNMATCHED


@kernel_helper
def _match_truncated_token(
    pair: Struct, source: int, source_stop: int, target: int, target_stop: int, source_flags: int
) -> None:
    """Match a truncated last token of the source to the rest of the target, or to the target's legal form."""
    tokens = pair.tokens
    last = tokens[source_stop - 1]
    if not source_flags & VARIANT_MAYBE_TRUNCATED or source_stop - source < 2 or last.match or last.flags & IS_NUMBER:
        return
    fills_field = source_flags & VARIANT_FILLS_FIELD
    if last.flags & IS_LETTER and (not fills_field or tokens[source_stop - 2].flags & IS_SERIES):
        return
    tail = target_stop  # start of the target's unmatched suffix
    while tail > target and not tokens[tail - 1].match:
        tail -= 1
    if not tokens[source_stop - 2].match or tail == target:
        return
    length = last.stop - last.start
    if tail == target_stop:
        if last.flags & IS_LEGAL_FORM_PREFIX and (fills_field or length >= _MIN_LEGAL_FORM_PREFIX_LENGTH):
            last.match = IGNORED
    elif (
        fills_field
        and count_common_prefix(pair, last.start, last.stop, tokens[tail].start, tokens[tail].stop) == length
    ):
        _set_match(pair, source_stop - 1, source_stop, tail, tail + 1, TRUNCATED)
        for index in range(tail + 1, target_stop):
            tokens[index].match = UNMATCHED if tokens[index].flags & (IS_NUMBER | IS_LETTER | IS_AFFILIATE) else IGNORED


@kernel_helper
def _match_split_typo(pair: Struct, middle: int, stop: int) -> None:
    """Match one remaining token to two if they are one edit apart: "Hoffman LaRoch", "Hoffman La Roche"."""
    tokens = pair.tokens
    left, left_stop = 0, middle
    right, right_stop = middle, stop
    while left < left_stop and tokens[left].match:
        left += 1
    while left < left_stop and tokens[left_stop - 1].match:
        left_stop -= 1
    while right < right_stop and tokens[right].match:
        right += 1
    while right < right_stop and tokens[right_stop - 1].match:
        right_stop -= 1
    if (left_stop - left) * (right_stop - right) != 2:
        return
    for index in (left, left_stop - 1, right, right_stop - 1):
        if tokens[index].flags & (IS_NUMBER | IS_CJK_CHARACTER | IS_LETTER | IS_AFFILIATE):
            return
    distance, _ = compute_edit_distance(
        pair, tokens[left].start, tokens[left_stop - 1].stop, tokens[right].start, tokens[right_stop - 1].stop
    )
    if distance == 1:
        _set_match(pair, left, left_stop, right, right_stop, TYPO)


@kernel_helper
def _match_similar_tokens(pair: Struct, middle: int, stop: int, left_flags: int, right_flags: int) -> None:
    tokens = pair.tokens
    text = pair.text
    for source_start, source_stop, target_start, target_stop in ((0, middle, middle, stop), (middle, stop, 0, middle)):
        for source in range(source_start, source_stop):
            for target in range(target_start, target_stop):
                if (
                    not tokens[source].match
                    and not tokens[target].match
                    and text[tokens[source].start] == text[tokens[target].start]
                ):
                    _match_token_runs(pair, source, source_stop, target, target_stop)
    _match_truncated_token(pair, 0, middle, middle, stop, left_flags)
    _match_truncated_token(pair, middle, stop, 0, middle, right_flags)
    _match_split_typo(pair, middle, stop)  # before the first half can match as an abbreviation
    for left in range(middle):
        best_match = IGNORED
        partner = 0
        for right in range(middle, stop):
            if not tokens[left].match and not tokens[right].match:
                match = _classify_token_match(pair, left, right)
                # A letter after "Fund" is a series letter, not an initial.
                letter = left if tokens[left].flags & IS_LETTER else right
                is_series_letter = (
                    match == INITIAL and letter != 0 and letter != middle and tokens[letter - 1].flags & IS_SERIES
                )
                if UNMATCHED < match < best_match and not is_series_letter:
                    best_match = match
                    partner = right
        if partner:
            _set_match(pair, left, left + 1, partner, partner + 1, best_match)
    _match_split_typo(pair, middle, stop)


@kernel_helper
def _join_unmatched_tokens(pair: Struct, middle: int, stop: int) -> None:
    """Match all that remains of two variants that were typed with the same letters.

    A rule may have replaced a token that the other variant joins to its neighbor: "Capital One", "CapitalOne".
    """
    tokens = pair.tokens
    left_first = right_first = -1
    for index in range(stop - 1, -1, -1):
        if not tokens[index].match:
            if index < middle:
                left_first = index
            else:
                right_first = index
    if left_first < 0 or right_first < 0:
        return
    for index in range(stop):
        if not tokens[index].match:
            tokens[index].match = JOINED
            tokens[index].partner = right_first if index < middle else left_first


@kernel_helper
def align_equal_tokens(
    left_names: NameArrays, left: Struct, right_names: NameArrays, right: Struct, pair: Struct
) -> None:
    """Load the variants `left` and `right` into `pair`, and match their equal tokens."""
    middle = _load_variant(left_names, left, pair, 0)
    _match_equal_tokens(pair, middle, _load_variant(right_names, right, pair, middle))


@kernel_helper
def align_remaining_tokens(left: Struct, right: Struct, pair: Struct, middle: int, stop: int) -> bool:
    """Complete the alignment after `align_equal_tokens`. Return whether the variants' tokens are identical."""
    tokens = pair.tokens
    has_identical_tokens = 2 * middle == stop
    for index in range(middle):
        has_identical_tokens &= tokens[index].match == EQUAL and tokens[index].partner == middle + index
    if left.letters_hash == right.letters_hash:
        _join_unmatched_tokens(pair, middle, stop)
    elif not has_identical_tokens:
        _match_similar_tokens(pair, middle, stop, left.flags, right.flags)
    return has_identical_tokens
