"""Extract a feature matrix for pairs of names: one row for each comparable pair of their variants."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matcher.names.features.alignment import align_equal_tokens, align_remaining_tokens
from matcher.names.features.definitions import FEATURE_COUNT, FEATURE_DTYPE
from matcher.names.features.frequency_features import (
    NO_SCREEN,
    Screen,
    add_screening_features,
    collect_unmatched_tokens,
    is_screened_in,
)
from matcher.names.features.pair_buffer import MAX_UNMATCHED_TOKENS, PAIR_DTYPE, NameArrays
from matcher.names.features.pair_features import compute_pair_features
from matcher.names.normalization.flags import VARIANT_ROMANIZED_CJK, VARIANT_TRANSLITERATED
from matcher.runtime.arrays import (
    Float32Array,
    Int8Array,
    Int32Array,
    Int64Array,
    IntArray,
    StructArray,
    as_kernel_input,
)
from matcher.runtime.jit import kernel, kernel_helper, prefetch_element

MAX_CHUNK_ROWS = 4096  # about 1 MB of features, which stays in the CPU cache until the model reads it
_PREFETCH_DISTANCE = 5  # in names: one for each level of indirection


class FeatureChunk(NamedTuple):
    """The features of consecutive name pairs."""

    offsets: Int64Array  # the chunk's name pair i has the rows offsets[i]:offsets[i + 1]
    variant_pairs: Int64Array  # shape (row_count, 2): the left and the right variant
    features: Float32Array  # shape (row_count, FEATURE_COUNT)
    unmatched_tokens: Int64Array  # shape (row_count, MAX_UNMATCHED_TOKENS): token hashes, padded with 0


class _Buffers(NamedTuple):
    offsets: Int64Array
    variant_pairs: Int64Array
    features: Float32Array
    unmatched_tokens: Int64Array
    feature_structs: StructArray  # the memory of `features`, as FEATURE_DTYPE
    pair: StructArray  # one PAIR_DTYPE struct


def _allocate_buffers(row_count: int) -> _Buffers:
    features = np.empty((row_count, FEATURE_COUNT), np.float32)
    return _Buffers(
        offsets=np.zeros(row_count + 1, np.int64),
        variant_pairs=np.empty((row_count, 2), np.int64),
        features=features,
        unmatched_tokens=np.empty((row_count, MAX_UNMATCHED_TOKENS), np.int64),
        feature_structs=features.reshape(-1).view(FEATURE_DTYPE),
        pair=np.zeros(1, PAIR_DTYPE),
    )


@kernel_helper
def _prefetch_names(names: NameArrays, name_indices: Int32Array, index: int) -> None:
    """Prefetch for the names after `name_indices[index]`. Each step reads what an earlier call has prefetched."""
    if index + _PREFETCH_DISTANCE >= len(name_indices):
        return
    prefetch_element(names.offsets, name_indices[index + _PREFETCH_DISTANCE])
    variant_index = names.offsets[name_indices[index + 4]]
    prefetch_element(names.variants, variant_index)
    prefetch_element(names.variants, variant_index + 1)
    prefetch_element(names.token_ids, names.variants[names.offsets[name_indices[index + 3]]].token_offset)
    variant = names.variants[names.offsets[name_indices[index + 2]]]
    for offset in range(variant.token_offset, variant.token_offset + variant.token_count):
        prefetch_element(names.tokens, names.token_ids[offset])
    variant = names.variants[names.offsets[name_indices[index + 1]]]
    prefetch_element(names.letters, names.tokens[names.token_ids[variant.token_offset]].letter_offset)


@kernel
def _fill_features(
    left: NameArrays,
    right: NameArrays,
    legal_form_relations: Int8Array,
    left_names: Int32Array,
    right_names: Int32Array,
    is_link: bool,
    screen: Screen,
    buffers: _Buffers,
) -> int:
    """Fill `buffers` with as many whole name pairs as fit, and return their count."""
    pair = buffers.pair[0]
    capacity = len(buffers.features)
    pair_count = min(len(left_names), capacity)
    row = 0
    for index in range(pair_count):
        _prefetch_names(left, left_names, index)
        _prefetch_names(right, right_names, index)
        left_start, left_stop = left.offsets[left_names[index]], left.offsets[left_names[index] + 1]
        right_start, right_stop = right.offsets[right_names[index]], right.offsets[right_names[index] + 1]
        if row + (left_stop - left_start) * (right_stop - right_start) > capacity:
            return index
        for left_index in range(left_start, left_stop):
            for right_index in range(right_start, right_stop):
                left_variant, right_variant = left.variants[left_index], right.variants[right_index]
                # Names in one script are compared in that script. Romanized CJK is too coarse for inexact matches.
                if left_variant.flags & right_variant.flags & VARIANT_TRANSLITERATED or (
                    (left_variant.flags | right_variant.flags) & VARIANT_ROMANIZED_CJK
                    and left_variant.letters_hash != right_variant.letters_hash
                ):
                    continue
                buffers.variant_pairs[row, 0] = left_index
                buffers.variant_pairs[row, 1] = right_index
                for column in range(FEATURE_COUNT):
                    buffers.features[row, column] = 0
                features = buffers.feature_structs[row]
                middle = int(np.int64(left_variant.token_count))
                stop = middle + right_variant.token_count
                align_equal_tokens(left, left_variant, right, right_variant, pair)
                add_screening_features(pair, left_variant, middle, stop, is_link, features)
                # Equal tokens and a query that may be an acronym have lower bounds, which need all features.
                has_floor = features.max_unequal_count == 0 or (is_link and middle == 1)
                if has_floor or is_screened_in(screen, buffers.features, row):
                    has_identical_tokens = align_remaining_tokens(left_variant, right_variant, pair, middle, stop)
                    form_relation = legal_form_relations[left_variant.legal_form, right_variant.legal_form]
                    compute_pair_features(
                        pair, left_variant, right_variant, form_relation, has_identical_tokens, is_link, features
                    )
                collect_unmatched_tokens(pair, stop, buffers.unmatched_tokens, row)
                row += 1
        buffers.offsets[index + 1] = row
    return pair_count


def extract_features(
    left: NameArrays,
    right: NameArrays,
    legal_form_relations: Int8Array,
    left_names: IntArray,
    right_names: IntArray,
    *,
    is_link: bool,
    screen: Screen = NO_SCREEN,
) -> Iterator[FeatureChunk]:
    """Extract the features of the name pairs `(left_names[i], right_names[i])`.

    Args:
        left: The names that `left_names` indexes.
        right: The names that `right_names` indexes.
        legal_form_relations: The relation of each two legal forms, from the compiled rules.
        left_names: Shape `(pair_count,)`.
        right_names: Shape `(pair_count,)`.
        is_link: Whether the left names are queries, which the list's counts do not include.
        screen: A row that it rejects gets only SCREENING_FEATURES; its other columns are 0.

    Yields:
        Chunks that cover the pairs in order. Each overwrites the arrays of the previous one.
    """
    left_indices, right_indices = as_kernel_input(left_names, np.int32), as_kernel_input(right_names, np.int32)
    buffers = _allocate_buffers(MAX_CHUNK_ROWS)
    start = 0
    while start < len(left_indices):
        pair_count = _fill_features(
            left, right, legal_form_relations, left_indices[start:], right_indices[start:], is_link, screen, buffers
        )
        if not pair_count:  # one name pair has more variant pairs than the buffers have rows
            buffers = _allocate_buffers(2 * len(buffers.features))
            continue
        row_count = buffers.offsets[pair_count]
        yield FeatureChunk(
            buffers.offsets[: pair_count + 1],
            buffers.variant_pairs[:row_count],
            buffers.features[:row_count],
            buffers.unmatched_tokens[:row_count],
        )
        start += pair_count


def find_match_types(
    left: NameArrays, right: NameArrays, legal_form_relations: Int8Array, left_variant: int, right_variant: int
) -> tuple[Int64Array, Int64Array]:
    """Return the match type of each token of `left_variant`, and of each token of `right_variant`."""
    # Extract the features of two one-variant names, and read the alignment that remains in the buffer.
    left = left._replace(offsets=np.array([left_variant, left_variant + 1], np.int64))
    right = right._replace(offsets=np.array([right_variant, right_variant + 1], np.int64))
    name_indices = np.zeros(1, np.int32)
    buffers = _allocate_buffers(1)
    _fill_features(left, right, legal_form_relations, name_indices, name_indices, False, NO_SCREEN, buffers)
    match_types = buffers.pair["tokens"]["match"][0]
    middle = left.variants["token_count"][left_variant]
    return match_types[:middle], match_types[middle : middle + right.variants["token_count"][right_variant]]
