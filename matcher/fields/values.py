"""The cleaned values of one field, parsed into parts, and the fuzzy token overlap between two of them.

A value is a few 64-bit hashes and a list of weighted tokens, in flat arrays. The kernel matches each token of one value
with its most similar token of the other: an equal one, a prefix or a typo. "12 quarry lane" and "12 quary lane" thus
cover each other almost fully, and "12 quarry lane" and "870 harbor road" not at all.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
    Utf8Buffers,
    build_string_array,
    compute_offsets,
    expand_offsets,
    get_utf8_buffers,
    rank_within_runs,
)
from matcher.runtime.hashing import hash_strings
from matcher.runtime.jit import kernel, kernel_helper, prefetch_element

MAX_TOKENS_PER_VALUE = 40  # bounds the work for a long text
MINOR_TOKEN_WEIGHT = 0.1  # of a token such as "street"


class FieldTokens(NamedTuple):
    """Record r has the tokens `offsets[r]:offsets[r + 1]`."""

    offsets: Int64Array
    hashes: Int64Array
    weights: Float32Array
    utf8: Utf8Buffers


class AdditionalValues(NamedTuple):
    """The values of a multivalued field beyond each record's first."""

    offsets: Int64Array  # record r also has the values `offsets[r]:offsets[r + 1]`
    column_masks: Int64Array  # by record: a bit for each pooled column that is not blank


class FieldValues(NamedTuple):
    """One entry per record, then one per additional value. The field type defines the parts; 0 means missing."""

    keys: Int64Array  # the hash of the value
    coarse_keys: Int64Array  # a hash that similar values share: a domain, the last digits, a house number and street
    numbers: Int64Array  # the hash of a house number or a VAT prefix, or a phone number as an integer
    details: Int64Array  # the hash of a unit number, or the length of a phone number
    directions: Int64Array  # of a street; opposite directions have opposite signs
    is_common: BoolArray  # an identifier such as 123456789, or a street that many towns have
    is_invalid: BoolArray  # an identifier that fails its check digit
    tokens: FieldTokens
    additional: AdditionalValues | None = None

    def get_record_indices(self, value_indices: IntArray) -> IntArray:
        if self.additional is None:
            return value_indices
        offsets = self.additional.offsets
        return np.where(value_indices < offsets[0], value_indices, np.searchsorted(offsets, value_indices, "right") - 1)


class EncodedField(NamedTuple):
    """The values of one field, with the number of entities that have each record's value."""

    values: FieldValues
    entity_counts: IntArray
    coarse_entity_counts: IntArray


def hash_values(strings: pa.Array) -> Int64Array:
    """Return the hash of each string, or 0 for ""."""
    return np.where(pc.binary_length(strings).to_numpy() > 0, hash_strings(strings), 0)


def split_values(strings: pa.Array) -> tuple[pa.Array, IntArray]:
    """Return the tokens of all `strings`, and the record index of each token."""
    token_lists = pc.ascii_split_whitespace(strings)
    tokens = token_lists.flatten()
    record_indices = expand_offsets(token_lists.offsets.to_numpy())
    is_kept = (rank_within_runs(record_indices) < MAX_TOKENS_PER_VALUE) & (pc.binary_length(tokens).to_numpy() > 0)
    return tokens.filter(is_kept), record_indices[is_kept]


def build_field_tokens(
    tokens: pa.Array, record_indices: IntArray, weights: FloatArray, record_count: int
) -> FieldTokens:
    offsets = compute_offsets(np.bincount(record_indices, minlength=record_count))
    return FieldTokens(offsets, hash_strings(tokens), weights.astype(np.float32), get_utf8_buffers(tokens))


def build_field_values(keys: Int64Array, strings: pa.Array | None = None) -> FieldValues:
    """Return values whose only parts are `keys` and, with equal weights, the tokens of `strings`."""
    tokens, record_indices = split_values(pa.array([], pa.large_string()) if strings is None else strings)
    zeros = np.zeros(len(keys), np.int64)
    return FieldValues(
        keys=keys,
        coarse_keys=keys,
        numbers=zeros,
        details=zeros,
        directions=zeros,
        is_common=np.zeros(len(keys), bool),
        is_invalid=np.zeros(len(keys), bool),
        tokens=build_field_tokens(tokens, record_indices, np.ones(len(tokens)), len(keys)),
    )


def concatenate_values(chunks: list[FieldValues]) -> FieldValues:
    keys = np.concatenate([chunk.keys for chunk in chunks])
    # Sharing the array saves memory, and the frequencies are then counted once.
    has_coarse_keys = chunks[0].coarse_keys is not chunks[0].keys
    tokens = FieldTokens(
        offsets=compute_offsets(np.concatenate([np.diff(chunk.tokens.offsets) for chunk in chunks])),
        hashes=np.concatenate([chunk.tokens.hashes for chunk in chunks]),
        weights=np.concatenate([chunk.tokens.weights for chunk in chunks]),
        utf8=get_utf8_buffers(pa.concat_arrays([build_string_array(*chunk.tokens.utf8) for chunk in chunks])),
    )
    return FieldValues(
        keys=keys,
        coarse_keys=np.concatenate([chunk.coarse_keys for chunk in chunks]) if has_coarse_keys else keys,
        numbers=np.concatenate([chunk.numbers for chunk in chunks]),
        details=np.concatenate([chunk.details for chunk in chunks]),
        directions=np.concatenate([chunk.directions for chunk in chunks]),
        is_common=np.concatenate([chunk.is_common for chunk in chunks]),
        is_invalid=np.concatenate([chunk.is_invalid for chunk in chunks]),
        tokens=tokens,
    )


class ValuePairs(NamedTuple):
    """Pair i is `left_indices[i]` in `left` and `right_indices[i]` in `right`."""

    left: FieldValues
    right: FieldValues
    left_indices: IntArray
    right_indices: IntArray
    is_site_level: bool = False

    def get_parts(self, part_name: str) -> tuple[Int64Array, Int64Array]:
        """Return one array of `FieldValues` for the left and for the right value of each pair."""
        return getattr(self.left, part_name)[self.left_indices], getattr(self.right, part_name)[self.right_indices]

    def mark_conflicts(self, part_name: str) -> BoolArray:
        """Return where both values have the part and differ in it."""
        left_parts, right_parts = self.get_parts(part_name)
        is_conflict: BoolArray = (left_parts != right_parts) & (left_parts != 0) & (right_parts != 0)
        return is_conflict

    def select_pairs(self, pair_indices: IntArray) -> "ValuePairs":
        return self._replace(
            left_indices=self.left_indices[pair_indices], right_indices=self.right_indices[pair_indices]
        )


NEUTRAL_SIMILARITY = 0.4  # evidence neither for nor against a match
PREFIX_SIMILARITY = 0.8  # an abbreviation is a little weaker than a typo
SHORT_NUMBER_TYPO_SIMILARITY = 0.15  # one edit is as likely to be a neighboring number as a typo
_LONG_NUMBER_TYPO_SIMILARITY = 0.5
_TYPO_SIMILARITY = 0.85
_MIN_PREFIX_LENGTH = 3
_MIN_TYPO_LENGTH = 4  # shorter words are one edit from many others
_MIN_LONG_NUMBER_LENGTH = 6
_MAX_FUZZY_TOKEN_PAIRS = 100  # in a pair of values with more, only equal tokens match
_MIN_TOTAL_WEIGHT = 1e-9  # avoids division by zero
_DIGIT_NINE = ord("9")
_PREFETCH_STEP = 4  # in pairs


class TokenCoverage(NamedTuple):
    """The coverage of a value is the fraction of its token weight that the other value matches."""

    maximum: Float64Array  # over the two values of each pair
    minimum: Float64Array
    first_token_similarity: Float64Array  # of the first major token, in the better direction; -1 if there is none


@kernel_helper
def _compare_unequal_tokens(left: FieldTokens, left_token: int, right: FieldTokens, right_token: int) -> float:
    """Return a positive similarity if one token is a prefix of the other or they are one edit apart."""
    left_bytes, right_bytes = left.utf8.data, right.utf8.data
    left_start, left_stop = left.utf8.offsets[left_token], left.utf8.offsets[left_token + 1]
    right_start, right_stop = right.utf8.offsets[right_token], right.utf8.offsets[right_token + 1]
    min_length = min(left_stop - left_start, right_stop - right_start)
    if min_length < _MIN_PREFIX_LENGTH:
        return 0.0
    is_number = left_bytes[left_start] <= _DIGIT_NINE or left_bytes[left_stop - 1] <= _DIGIT_NINE
    while left_start < left_stop and right_start < right_stop and left_bytes[left_start] == right_bytes[right_start]:
        left_start += 1
        right_start += 1
    if not is_number and (left_start == left_stop or right_start == right_stop):
        return PREFIX_SIMILARITY
    while (
        left_start < left_stop and right_start < right_stop and left_bytes[left_stop - 1] == right_bytes[right_stop - 1]
    ):
        left_stop -= 1
        right_stop -= 1
    is_transposition = (
        left_stop - left_start == right_stop - right_start == 2
        and left_bytes[left_start] == right_bytes[right_start + 1]
        and left_bytes[left_start + 1] == right_bytes[right_start]
    )
    is_one_edit = is_transposition or max(left_stop - left_start, right_stop - right_start) <= 1
    if not is_one_edit or min_length < _MIN_TYPO_LENGTH:
        return 0.0
    if not is_number:
        return _TYPO_SIMILARITY
    return _LONG_NUMBER_TYPO_SIMILARITY if min_length >= _MIN_LONG_NUMBER_LENGTH else SHORT_NUMBER_TYPO_SIMILARITY


@kernel_helper
def _prefetch_values(tokens: FieldTokens, value_indices: Int32Array, index: int) -> None:
    """Prefetch for the values after `value_indices[index]`. Each step reads what an earlier call has prefetched."""
    if index + 3 * _PREFETCH_STEP >= len(value_indices):
        return
    prefetch_element(tokens.offsets, value_indices[index + 3 * _PREFETCH_STEP])
    token = tokens.offsets[value_indices[index + 2 * _PREFETCH_STEP]]
    prefetch_element(tokens.hashes, token)
    prefetch_element(tokens.weights, token)
    prefetch_element(tokens.utf8.offsets, token)
    prefetch_element(tokens.utf8.data, tokens.utf8.offsets[tokens.offsets[value_indices[index + _PREFETCH_STEP]]])


@kernel
def _measure_left_coverage(
    left: FieldTokens,
    right: FieldTokens,
    left_indices: Int32Array,
    right_indices: Int32Array,
    coverages: Float64Array,
    first_similarities: Float64Array,
) -> None:
    """Write the coverage of each pair's left value, and the similarity of its first major token."""
    for pair in range(len(left_indices)):
        _prefetch_values(left, left_indices, pair)
        _prefetch_values(right, right_indices, pair)
        left_start, left_stop = left.offsets[left_indices[pair]], left.offsets[left_indices[pair] + 1]
        right_start, right_stop = right.offsets[right_indices[pair]], right.offsets[right_indices[pair] + 1]
        is_fuzzy = (left_stop - left_start) * (right_stop - right_start) <= _MAX_FUZZY_TOKEN_PAIRS
        matched_weight = 0.0
        total_weight = 0.0
        first_similarity = -1.0
        for left_token in range(left_start, left_stop):
            similarity = 0.0
            for right_token in range(right_start, right_stop):
                if left.hashes[left_token] == right.hashes[right_token]:
                    similarity = 1.0
                    break
                if is_fuzzy:
                    similarity = max(similarity, _compare_unequal_tokens(left, left_token, right, right_token))
            matched_weight += similarity * left.weights[left_token]
            total_weight += left.weights[left_token]
            if first_similarity < 0 and left.weights[left_token] > 2 * MINOR_TOKEN_WEIGHT:
                first_similarity = similarity
        coverages[pair] = matched_weight / max(total_weight, _MIN_TOTAL_WEIGHT)
        first_similarities[pair] = first_similarity


def compute_token_coverage(pairs: ValuePairs) -> TokenCoverage:
    left, right = pairs.left.tokens, pairs.right.tokens
    left_indices, right_indices = pairs.left_indices.astype(np.int32), pairs.right_indices.astype(np.int32)
    coverages = np.empty((2, len(left_indices)))
    first_similarities = np.empty_like(coverages)
    _measure_left_coverage(left, right, left_indices, right_indices, coverages[0], first_similarities[0])
    _measure_left_coverage(right, left, right_indices, left_indices, coverages[1], first_similarities[1])
    return TokenCoverage(coverages.max(axis=0), coverages.min(axis=0), first_similarities.max(axis=0))
