"""Character-level comparisons: the edit distance of two tokens, and the features of two whole variants."""

from matcher.names.features.pair_buffer import MAX_EDIT_DISTANCE_BYTES
from matcher.names.normalization.flags import LOWERCASE_E, LOWERCASE_I, LOWERCASE_S, LOWERCASE_Y
from matcher.runtime.arrays import Struct
from matcher.runtime.jit import kernel_helper

DISTANCE_OVER_LIMIT = 9
# A shorter token has too many real words within that many edits.
_MIN_LENGTH_ONE_EDIT = 4
_MIN_LENGTH_TWO_EDITS = 8
_MIN_LENGTH_THREE_EDITS = 13
_MIN_SINGULAR_LENGTH = 3  # "ABS" is not the plural of "AB"
_MAX_PATTERN_BYTES = 62  # the bits of one positive int64, with one left for the carry
_BIT_INDEX_MASK = 63  # maps a byte to one bit of an int64
_UMLAUT_VOWELS = tuple(b"aou")


@kernel_helper
def count_common_prefix(pair: Struct, left: int, left_stop: int, right: int, right_stop: int) -> int:
    """Return the length in bytes of the common prefix."""
    length = 0
    while (
        left + length < left_stop
        and right + length < right_stop
        and pair.text[left + length] == pair.text[right + length]
    ):
        length += 1
    return length


@kernel_helper
def is_plural(pair: Struct, short: int, short_stop: int, long: int, long_stop: int) -> bool:
    """Whether the long token is the short one with -s or -es, or with -ies for -y."""
    length = short_stop - short
    suffix_length = long_stop - long - length
    if (
        length < _MIN_SINGULAR_LENGTH
        or pair.text[long_stop - 1] != LOWERCASE_S
        or not (suffix_length == 1 or (suffix_length == 2 and pair.text[long_stop - 2] == LOWERCASE_E))
    ):
        return False
    prefix_length = count_common_prefix(pair, short, short_stop, long, long_stop)
    return prefix_length == length or (
        prefix_length == length - 1
        and pair.text[short_stop - 1] == LOWERCASE_Y
        and pair.text[long + prefix_length] == LOWERCASE_I
    )


@kernel_helper
def is_umlaut_expansion(pair: Struct, left: int, left_stop: int, right: int, right_stop: int) -> bool:
    """Whether two tokens that are one edit apart are two ASCII spellings of an umlaut: "Muller", "Mueller"."""
    left_length, right_length = left_stop - left, right_stop - right
    prefix_length = count_common_prefix(pair, left, left_stop, right, right_stop)
    inserted = (left if left_length > right_length else right) + prefix_length
    is_inner_insertion = 0 < prefix_length < min(left_length, right_length) and abs(left_length - right_length) == 1
    return is_inner_insertion and pair.text[inserted] == LOWERCASE_E and pair.text[inserted - 1] in _UMLAUT_VOWELS


@kernel_helper
def compute_edit_distance(pair: Struct, left: int, left_stop: int, right: int, right_stop: int) -> tuple[int, bool]:
    """Compute the optimal string alignment distance, up to a limit that grows with the tokens' length.

    Returns:
        distance: The edit count, or DISTANCE_OVER_LIMIT.
        is_transposition_or_doubling: Whether the only edit swaps two letters or doubles one.
    """
    length = max(left_stop - left, right_stop - right)
    max_distance = (
        (length >= _MIN_LENGTH_ONE_EDIT) + (length >= _MIN_LENGTH_TWO_EDITS) + (length >= _MIN_LENGTH_THREE_EDITS)
    )
    if abs(left_stop - left - (right_stop - right)) > max_distance or length > MAX_EDIT_DISTANCE_BYTES:
        return DISTANCE_OVER_LIMIT, False
    left_bits = right_bits = 0
    for offset in range(left, left_stop):
        left_bits |= 1 << (pair.text[offset] & _BIT_INDEX_MASK)
    for offset in range(right, right_stop):
        right_bits |= 1 << (pair.text[offset] & _BIT_INDEX_MASK)
    # Each letter that only one token has costs an edit. This lower bound rejects most pairs.
    left_bits, right_bits = left_bits & ~right_bits, right_bits & ~left_bits
    for _ in range(max_distance):
        left_bits, right_bits = left_bits & (left_bits - 1), right_bits & (right_bits - 1)
    if left_bits | right_bits:
        return DISTANCE_OVER_LIMIT, False
    prefix_length = count_common_prefix(pair, left, left_stop, right, right_stop)
    left, right = left + prefix_length, right + prefix_length
    while left < left_stop and right < right_stop and pair.text[left_stop - 1] == pair.text[right_stop - 1]:
        left_stop, right_stop = left_stop - 1, right_stop - 1
    row_count, column_count = left_stop - left, right_stop - right
    for column in range(column_count + 1):
        pair.distances[0, column] = column
    for row in range(1, row_count + 1):
        pair.distances[row, 0] = row_minimum = row
        for column in range(1, column_count + 1):
            left_byte, right_byte = pair.text[left + row - 1], pair.text[right + column - 1]
            cost = min(
                pair.distances[row - 1, column - 1] + (left_byte != right_byte),
                min(pair.distances[row - 1, column], pair.distances[row, column - 1]) + 1,
            )
            if (
                row > 1
                and column > 1
                and left_byte == pair.text[right + column - 2]
                and right_byte == pair.text[left + row - 2]
            ):
                cost = min(cost, pair.distances[row - 2, column - 2] + 1)
            pair.distances[row, column] = cost
            row_minimum = min(row_minimum, cost)
        if row_minimum > max_distance:
            return DISTANCE_OVER_LIMIT, False
    distance = pair.distances[row_count, column_count]
    inserted = left if row_count else right
    is_doubling = row_count + column_count == 1 and prefix_length > 0 and pair.text[inserted] == pair.text[inserted - 1]
    is_transposition = row_count == 2 and column_count == 2 and distance == 1
    return distance if distance <= max_distance else DISTANCE_OVER_LIMIT, is_doubling or is_transposition


@kernel_helper
def _count_common_subsequence(pair: Struct, start: int, middle: int, stop: int) -> tuple[int, int, int]:
    """Compare the first bytes of `pair.text[start:middle]` and `pair.text[middle:stop]`.

    This is the bit-parallel algorithm of Crochemore et al. (2001). `pair.byte_masks` is all zeros before and after.

    Returns:
        The length of the longest common subsequence, and the two lengths that were compared.
    """
    left_length, right_length = min(middle - start, _MAX_PATTERN_BYTES), min(stop - middle, _MAX_PATTERN_BYTES)
    for offset in range(left_length):
        pair.byte_masks[pair.text[start + offset]] |= 1 << offset
    all_bits = (1 << left_length) - 1
    row = all_bits
    for offset in range(middle, middle + right_length):
        matches = row & pair.byte_masks[pair.text[offset]]
        row = ((row + matches) | (row - matches)) & all_bits
    for offset in range(start, start + left_length):
        pair.byte_masks[pair.text[offset]] = 0
    common_length = 0
    common_bits = ~row & all_bits
    while common_bits:
        common_bits &= common_bits - 1
        common_length += 1
    return common_length, left_length, right_length


@kernel_helper
def add_string_features(pair: Struct, middle: int, stop: int, features: Struct) -> None:
    """Compare the two variants' bytes."""
    left_stop, right_stop = pair.tokens[middle - 1].stop, pair.tokens[stop - 1].stop
    min_length = max(min(left_stop, right_stop - left_stop), 1)
    features.min_length = min_length
    features.length_difference = abs(right_stop - 2 * left_stop)
    features.prefix_fraction = count_common_prefix(pair, 0, left_stop, left_stop, right_stop) / min_length
    suffix_length = 0
    while (
        suffix_length < min_length
        and pair.text[left_stop - 1 - suffix_length] == pair.text[right_stop - 1 - suffix_length]
    ):
        suffix_length += 1
    features.suffix_fraction = suffix_length / min_length
    common_length, left_length, right_length = _count_common_subsequence(pair, 0, left_stop, right_stop)
    features.string_similarity = 2 * common_length / max(left_length + right_length, 1)
    features.missing_bytes = min(left_length, right_length) - common_length


@kernel_helper
def _append_unmatched_letters(pair: Struct, start: int, stop: int, length: int) -> int:
    """Copy the letters of the unmatched tokens in `start:stop` to `pair.text[length:]`, and return the new length."""
    for index in range(start, stop):
        if not pair.tokens[index].match:
            for offset in range(pair.tokens[index].start, pair.tokens[index].stop):
                pair.text[length] = pair.text[offset]
                length += 1
    return length


@kernel_helper
def add_remainder_features(pair: Struct, middle: int, stop: int, features: Struct) -> None:
    """Compare the bytes of the two variants' unmatched tokens."""
    if features.min_unmatched_count:
        copy_start = pair.tokens[stop - 1].stop
        copy_middle = _append_unmatched_letters(pair, 0, middle, copy_start)
        copy_stop = _append_unmatched_letters(pair, middle, stop, copy_middle)
        common_length, left_length, right_length = _count_common_subsequence(pair, copy_start, copy_middle, copy_stop)
        features.remainder_similarity = 2 * common_length / max(left_length + right_length, 1)
        features.remainder_containment = common_length / max(min(left_length, right_length), 1)
        features.remainder_length = min(left_length, right_length)
        for left_index in range(middle):
            for right_index in range(middle, stop):
                left, right = pair.tokens[left_index], pair.tokens[right_index]
                if not left.match and not right.match:
                    length = count_common_prefix(pair, left.start, left.stop, right.start, right.stop)
                    features.remainder_stem_length = max(features.remainder_stem_length, length)
