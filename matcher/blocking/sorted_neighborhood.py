"""Sorted-neighborhood blocking: pairs that are close in a sort by first letters, last letters or initials.

It finds pairs that share no token: a typo in the only rare token, different spacing, a truncated or extended name, an
acronym. Neighbors share their first letters, their last letters or their initials, so the work partitions by those.
"""

from typing import NamedTuple

import numpy as np

from matcher.names.normalization.acronyms import (
    FROM_LEADING_ACRONYM,
    FROM_WHOLE_ACRONYM,
    FROM_WORDS,
    INITIALS_TYPE_BITS,
)
from matcher.names.normalization.variants import SORT_KEY_LETTER_BITS, SORT_KEY_LETTER_COUNT
from matcher.runtime.arrays import (
    Int16Array,
    Int32Array,
    Int64Array,
    IntArray,
    StructArray,
    mark_run_starts,
    pack_pairs,
    unpack_pairs,
)

# A sort direction is the field of VARIANT_DTYPE to sort by.
_FORWARD = "prefix_key"
_BACKWARD = "suffix_key"
_INITIALS = "initials_key"
DIRECTIONS = (_FORWARD, _BACKWARD, _INITIALS)

_CHUNK_SIZE = 1 << 16  # bounds the temporary arrays
_WINDOW_RADIUS = 2  # neighbors on each side; the pair count grows in proportion
_BLOCK_LETTER_COUNT = 4  # that neighbors must share, which lets Spark partition by them
_MAX_TYPO_LETTER_COUNT = 2  # a swap changes two letters
_INITIALS_TYPE_MASK = (1 << INITIALS_TYPE_BITS) - 1
_BLOCK_SHIFT = SORT_KEY_LETTER_BITS * (SORT_KEY_LETTER_COUNT - _BLOCK_LETTER_COUNT)
_TIE_BREAK_SHIFT = SORT_KEY_LETTER_BITS * SORT_KEY_LETTER_COUNT - 32  # leaves the top 32 bits of a key


class SortKeys(NamedTuple):
    """For each variant, the key of the end that it is sorted by, the key of its other end, and its length.

    When sorted by initials, `secondary` is the key of the last letters, with the type of the initials in its low bits.
    """

    primary: Int64Array
    secondary: Int64Array
    letter_counts: Int16Array

    def take_rows(self, indices: IntArray | slice) -> "SortKeys":
        return SortKeys(self.primary[indices], self.secondary[indices], self.letter_counts[indices])


class SortedVariants(NamedTuple):
    """The indices of some variants, in sorted `order`, and their `keys` in that order."""

    direction: str
    order: Int32Array
    keys: SortKeys


def compute_block_keys(variants: StructArray, direction: str) -> Int64Array:
    """Return a key that two `variants` must share to be neighbors in `direction`."""
    return variants[direction] >> (INITIALS_TYPE_BITS if direction == _INITIALS else _BLOCK_SHIFT)


def _extract_sort_keys(variants: StructArray, direction: str) -> SortKeys:
    letter_counts = variants["letter_count"].astype(np.int16)
    if direction == _INITIALS:
        secondary = variants[_BACKWARD] & ~_INITIALS_TYPE_MASK | variants[_INITIALS] & _INITIALS_TYPE_MASK
        return SortKeys(compute_block_keys(variants, direction), secondary, letter_counts)
    opposite = _BACKWARD if direction == _FORWARD else _FORWARD
    return SortKeys(variants[direction].copy(), variants[opposite].copy(), letter_counts)


def sort_variants(variants: StructArray, direction: str) -> SortedVariants:
    """Sort `variants` by the key for `direction`, then by the top bits of the opposite key, then by index."""
    keys = _extract_sort_keys(variants, direction)
    # Unstable sorts of packed (run number, tie-break) keys are several times as fast as a stable sort.
    order = np.argsort(keys.primary).astype(np.int32)
    run_numbers = np.cumsum(mark_run_starts(keys.primary[order]), dtype=np.int32)
    refined_keys = pack_pairs(run_numbers, keys.secondary[order] >> _TIE_BREAK_SHIFT)
    refined_order = np.argsort(refined_keys)
    run_numbers = np.cumsum(mark_run_starts(refined_keys[refined_order]), dtype=np.int32)
    del refined_keys  # lowers peak memory
    _, final_order = unpack_pairs(np.sort(pack_pairs(run_numbers, order[refined_order])))
    del order, refined_order, run_numbers
    return SortedVariants(direction, final_order, keys.take_rows(final_order))


def _count_shared_letters(left: Int64Array, right: Int64Array) -> IntArray:
    """Return the length of the common prefix of each pair of sort keys."""
    _, differing_bits = np.frexp((left ^ right).astype(np.float64))
    return SORT_KEY_LETTER_COUNT - (differing_bits + (SORT_KEY_LETTER_BITS - 1)) // SORT_KEY_LETTER_BITS


def _select_acronym_pairs(left: SortKeys, right: SortKeys) -> IntArray:
    """Return the indices at which one variant is the other's acronym, or abbreviates its start and ends like it."""
    indices = np.flatnonzero(left.primary == right.primary)
    left_keys, right_keys = left.secondary[indices], right.secondary[indices]
    left_types, right_types = left_keys & _INITIALS_TYPE_MASK, right_keys & _INITIALS_TYPE_MASK
    lower_type, higher_type = np.minimum(left_types, right_types), np.maximum(left_types, right_types)
    has_same_end = (left_keys ^ right_keys) >> _BLOCK_SHIFT == 0
    is_acronym = (higher_type == FROM_WHOLE_ACRONYM) | ((higher_type == FROM_LEADING_ACRONYM) & has_same_end)
    return indices[(lower_type == FROM_WORDS) & is_acronym]


def _select_similar_pairs(direction: str, left: SortKeys, right: SortKeys) -> IntArray:
    """Return the indices at which two variants may differ by one typo, or one may be a prefix of the other."""
    if direction == _INITIALS:
        return _select_acronym_pairs(left, right)
    indices = np.flatnonzero((left.primary ^ right.primary) >> _BLOCK_SHIFT == 0)
    left, right = left.take_rows(indices), right.take_rows(indices)
    primary_shared = _count_shared_letters(left.primary, right.primary)
    secondary_shared = _count_shared_letters(left.secondary, right.secondary)
    shorter_length = np.minimum(left.letter_counts, right.letter_counts)
    min_shared = np.minimum(shorter_length - _MAX_TYPO_LETTER_COUNT, SORT_KEY_LETTER_COUNT + _MAX_TYPO_LETTER_COUNT)
    has_similar_length = abs(left.letter_counts - right.letter_counts) <= _MAX_TYPO_LETTER_COUNT
    is_typo = has_similar_length & (primary_shared + secondary_shared >= min_shared)
    is_prefix = (direction == _FORWARD) & (primary_shared >= np.minimum(shorter_length, SORT_KEY_LETTER_COUNT))
    return indices[is_typo | is_prefix]


def find_neighbors_within(sorted_variants: SortedVariants) -> tuple[Int32Array, Int32Array]:
    """Return the pairs of similar variants that are within the window of each other, as two arrays of indices."""
    direction, order, keys = sorted_variants
    left, right = [order[:0]], [order[:0]]
    for distance in range(1, _WINDOW_RADIUS + 1):
        for start in range(0, len(order) - distance, _CHUNK_SIZE):
            stop = min(start + _CHUNK_SIZE, len(order) - distance)
            positions = start + _select_similar_pairs(
                direction, keys.take_rows(slice(start, stop)), keys.take_rows(slice(start + distance, stop + distance))
            )
            left.append(order[positions])
            right.append(order[positions + distance])
    return np.concatenate(left), np.concatenate(right)


def _find_insertion_points(keys: SortKeys, query_keys: SortKeys) -> IntArray:
    """Return the leftmost position of each of `query_keys` in the sorted `keys`."""
    low = np.searchsorted(keys.primary, query_keys.primary)
    high = np.searchsorted(keys.primary, query_keys.primary, "right")
    while len(active := np.flatnonzero(low < high)):
        middle = (low[active] + high[active]) // 2
        is_before = keys.secondary[middle] >> _TIE_BREAK_SHIFT < query_keys.secondary[active] >> _TIE_BREAK_SHIFT
        low[active[is_before]] = middle[is_before] + 1
        high[active[~is_before]] = middle[~is_before]
    return low


def find_query_neighbors(sorted_variants: SortedVariants, query_variants: StructArray) -> tuple[Int32Array, Int32Array]:
    """Pair each query with the similar variants in the window around its insertion point.

    Returns:
        The indices of the `query_variants`, and those of their neighbors in the unsorted variants.
    """
    direction, order, keys = sorted_variants
    query_keys = _extract_sort_keys(query_variants, direction)
    insertion_points = _find_insertion_points(keys, query_keys)
    queries = np.repeat(np.arange(len(insertion_points), dtype=np.int32), 2 * _WINDOW_RADIUS)
    positions = (insertion_points[:, None] + np.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS)).ravel()
    is_in_range = (positions >= 0) & (positions < len(order))
    queries, positions = queries[is_in_range], positions[is_in_range]
    similar = _select_similar_pairs(direction, query_keys.take_rows(queries), keys.take_rows(positions))
    return queries[similar], order[positions[similar]]
