"""The cleaned values of one field, parsed into the parts that are compared."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import (
    BoolArray,
    Float32Array,
    FloatArray,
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

MAX_TOKENS_PER_VALUE = 40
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
