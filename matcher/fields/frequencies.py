"""Estimate how many entities have each value.

Every count is a group-by over the records of a list or a reference. Spark tasks count their part of
`list_occurrences`, and apply the same formulas to the results.
"""

from typing import NamedTuple

import numpy as np

from matcher.fields.types import FIELD_TYPES
from matcher.fields.values import EncodedField, FieldValues
from matcher.runtime.arrays import Int32Array, Int64Array, IntArray, expand_offsets, mark_run_starts, take_or_default
from matcher.runtime.hashing import HashTable, build_hash_table, combine_hashes, find_first_occurrences, lookup_keys


class KeyCounts(NamedTuple):
    table: HashTable
    counts: IntArray

    def lookup(self, keys: Int64Array) -> IntArray:
        """Return the count of each key, or 0 for an unknown key."""
        return take_or_default(self.counts, lookup_keys(self.table, keys))


class EntityKeys(NamedTuple):
    """Hashes for each record that approximate its entity before any pair is scored."""

    first_tokens: Int64Array
    names: Int64Array
    locations: Int64Array | None  # only at site level


class Occurrences(NamedTuple):
    keys: Int64Array
    record_indices: IntArray


class FieldOccurrences(NamedTuple):
    """The keys of one field that are counted: values by entity, and tokens by occurrence."""

    exact: Occurrences
    coarse: Occurrences
    tokens: Occurrences | None


class ValueFrequencies(NamedTuple):
    """The fitted state of one field."""

    exact: KeyCounts
    coarse: KeyCounts
    tokens: KeyCounts | None
    total_entity_count: int  # summed over all values
    u_probability: float  # that two different entities agree


def count_keys(keys: Int64Array) -> KeyCounts:
    sorted_keys = np.sort(keys)
    starts = np.flatnonzero(mark_run_starts(sorted_keys))
    return KeyCounts(build_hash_table(sorted_keys[starts]), np.diff(starts, append=len(keys)).astype(np.int32))


def count_distinct(keys: Int64Array, members: Int64Array) -> KeyCounts:
    """Count the distinct `members` of each key. Entries with 0 in either array are ignored."""
    is_present = (keys != 0) & (members != 0)
    pair_hashes = combine_hashes(keys[is_present], members[is_present])
    is_representative = find_first_occurrences(pair_hashes) == np.arange(len(pair_hashes))
    return count_keys(keys[is_present][is_representative])


def list_occurrences(type_name: str, values: FieldValues) -> FieldOccurrences:
    def list_present(keys: Int64Array) -> Occurrences:
        value_indices = np.flatnonzero(keys)
        return Occurrences(keys[value_indices], values.get_record_indices(value_indices))

    exact = list_present(values.keys)
    coarse = exact if values.coarse_keys is values.keys else list_present(values.coarse_keys)
    if not FIELD_TYPES[type_name].is_text:
        return FieldOccurrences(exact, coarse, None)
    return FieldOccurrences(exact, coarse, Occurrences(values.tokens.hashes, expand_offsets(values.tokens.offsets)))


def estimate_entity_counts(
    first_token_counts: IntArray, name_counts: IntArray, location_counts: IntArray | int = 0
) -> Int32Array:
    """Estimate the entities that have a value, from the number of distinct `EntityKeys` that occur with it.

    One company has many names but few first tokens. Companies can share a first token, so names count too, less.
    """
    estimates = np.maximum(np.maximum(first_token_counts, np.sqrt(name_counts)), np.maximum(location_counts, 1))
    return np.asarray(estimates).astype(np.int32)


def count_ordered_pairs(counts: Int64Array) -> int:
    """Return the sum of n * (n - 1) over `counts`."""
    return int(counts @ (counts - 1))


def compute_u_probability(total_entity_count: int, agreeing_pair_count: int) -> float:
    """Return the fraction of ordered pairs of entities that have the same value."""
    return agreeing_pair_count / (total_entity_count * total_entity_count + 1)


def _count_entities(occurrences: Occurrences, entity_keys: EntityKeys) -> KeyCounts:
    table, record_counts = count_keys(occurrences.keys)
    value_indices = lookup_keys(table, occurrences.keys)
    is_repeated = record_counts[value_indices] > 1
    keys = occurrences.keys[is_repeated]
    record_indices = occurrences.record_indices[is_repeated]
    entity_counts = np.ones(len(record_counts), np.int32)
    entity_counts[value_indices[is_repeated]] = estimate_entity_counts(
        *(count_distinct(keys, members[record_indices]).lookup(keys) for members in entity_keys if members is not None)
    )
    return KeyCounts(table, entity_counts)


def count_value_frequencies(type_name: str, values: FieldValues, entity_keys: EntityKeys) -> ValueFrequencies:
    occurrences = list_occurrences(type_name, values)
    exact = _count_entities(occurrences.exact, entity_keys)
    coarse = exact if occurrences.coarse is occurrences.exact else _count_entities(occurrences.coarse, entity_keys)
    tokens = None if occurrences.tokens is None else count_keys(occurrences.tokens.keys)
    entity_counts = exact.counts.astype(np.int64)
    total_entity_count = int(entity_counts.sum())
    u_probability = compute_u_probability(total_entity_count, count_ordered_pairs(entity_counts))
    return ValueFrequencies(exact, coarse, tokens, total_entity_count, u_probability)


def apply_frequencies(
    type_name: str, values: FieldValues, frequencies: ValueFrequencies, *, is_in_corpus: bool
) -> EncodedField:
    """Look up the entity counts of `values`, and weight text tokens by IDF.

    Unless `is_in_corpus`, `frequencies` does not include these records, so each adds one entity to its own value.
    """
    increment = not is_in_corpus
    if frequencies.tokens is not None:
        token_counts = np.maximum(frequencies.tokens.lookup(values.tokens.hashes), 1)
        weights = np.log(2 + frequencies.total_entity_count / token_counts)
        values = values._replace(tokens=values.tokens._replace(weights=weights.astype(np.float32)))
    entity_counts = frequencies.exact.lookup(values.keys) + increment
    coarse_entity_counts = frequencies.coarse.lookup(values.coarse_keys) + increment
    return FIELD_TYPES[type_name].remove_fillers(EncodedField(values, entity_counts, coarse_entity_counts))


def estimate_entities_per_name(name_keys: Int64Array, value_keys: Int64Array) -> IntArray:
    """Return, for each record, the effective number of distinct values under its name.

    This is the inverse Simpson index, rounded, so one typo among many records does not count as a second value.
    """
    is_present = value_keys != 0
    present_name_keys = name_keys[is_present]
    pair_hashes = combine_hashes(present_name_keys, value_keys[is_present])
    table, record_counts = count_keys(present_name_keys)
    sums_of_squares = np.zeros(len(record_counts), np.int64)
    np.add.at(sums_of_squares, lookup_keys(table, present_name_keys), count_keys(pair_hashes).lookup(pair_hashes))
    effective_counts = np.rint(np.square(record_counts.astype(np.int64)) / sums_of_squares).astype(np.int32)
    return KeyCounts(table, effective_counts).lookup(name_keys)
