"""A record is a name, a partition key and cleaned field values. Rows that are equal in all of these are one record."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from matcher.features.name_arrays import NameArrays
from matcher.fields.frequencies import EntityKeys, estimate_entities_per_name
from matcher.fields.rules import get_value_list
from matcher.fields.types import FIELD_TYPES, get_field_types, select_location_type
from matcher.fields.types.base import FieldType
from matcher.fields.values import EncodedField
from matcher.normalization.normalizer import NormalizedNames
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    to_string_array,
)
from matcher.runtime.hashing import combine_hashes, hash_strings
from matcher.vocabulary.weighting import SparseRows

_MIN_COMMON_LOG_FREQUENCY = 8  # log2 of a token's document frequency in the background corpus


class NameTraits(NamedTuple):
    """Properties of each name's primary variant."""

    first_token_hashes: Int64Array
    letter_hashes: Int64Array  # of its letters, without the legal form
    is_common: BoolArray  # it has no rare token
    is_local: BoolArray  # it is common, and has a token such as "church"


class Records(NamedTuple):
    """The input to record scoring, sorted by key."""

    keys: Int64Array
    partition_keys: Int64Array
    name_indices: IntArray  # shape (1 + alias_field_count, record_count): the name, then each alias or -1
    names: NormalizedNames
    vectors: SparseRows
    traits: NameTraits
    fields: list[EncodedField]
    entities_per_name: list[IntArray | None]  # by field; see `add_entities_per_name`
    type_names: list[str]  # by field, without the variant
    is_site_level: bool

    def iterate_fields(self) -> Iterator[tuple[FieldType, EncodedField]]:
        return zip(get_field_types(self.type_names), self.fields, strict=True)


def compute_name_traits(arrays: NameArrays) -> NameTraits:
    primary_variants = arrays.offsets[:-1]
    token_starts = arrays.variants["token_offset"][primary_variants]
    token_counts = arrays.variants["token_count"][primary_variants].astype(np.int64)
    token_ids = arrays.token_ids[concatenate_ranges(token_starts, token_counts)]
    name_offsets = compute_offsets(token_counts)

    def mark_names_with(token_mask: BoolArray) -> BoolArray:
        return np.diff(compute_offsets(token_mask[token_ids])[name_offsets]) > 0

    is_common = ~mark_names_with(arrays.tokens["log_background_frequency"] < _MIN_COMMON_LOG_FREQUENCY)
    is_local_token = np.isin(arrays.tokens["hash"], hash_strings(to_string_array(get_value_list("local_words"))))
    return NameTraits(
        first_token_hashes=arrays.tokens["hash"][arrays.token_ids[token_starts]],
        letter_hashes=arrays.variants["letters_hash"][primary_variants],
        is_common=is_common,
        is_local=is_common & mark_names_with(is_local_token),
    )


def compute_record_keys(name_keys: Int64Array, value_keys: Sequence[Int64Array]) -> Int64Array:
    """Combine the keys so that missing values and the order of the columns have no effect."""
    record_keys = name_keys.copy()
    for keys in value_keys:
        record_keys += combine_hashes(name_keys, keys) * (keys != 0)
    return record_keys


def get_entity_keys(records: Records, *, is_site_level: bool) -> EntityKeys:
    name_indices = records.name_indices[0]
    location_types = [type_name for type_name in records.type_names if FIELD_TYPES[type_name].is_location]
    locations = None
    if is_site_level and (location_type := select_location_type(location_types, is_site_level=True)):
        locations = records.fields[records.type_names.index(location_type)].values.coarse_keys
    return EntityKeys(records.traits.first_token_hashes[name_indices], records.names.hashes[name_indices], locations)


def get_conflict_keys(records: Records) -> list[Int64Array]:
    """Return the keys of which one cluster can contain only one nonzero value."""
    return [
        keys
        for field_type, field in records.iterate_fields()
        for keys in field_type.get_conflict_keys(field.values, is_site_level=records.is_site_level)
    ]


def add_entities_per_name(records: Records, *, is_site_level: bool) -> Records:
    """Count the distinct identifiers and locations under each record's name.

    A record that lacks such a value could belong to any of those entities.
    """
    name_indices = records.name_indices[0]
    location_type = select_location_type(records.type_names, is_site_level=is_site_level)

    def estimate_counts(field_type: FieldType, field: EncodedField) -> IntArray | None:
        # The legal form is part of what an identifier identifies, but a branch is written with or without it.
        if field_type.is_exclusive:
            name_keys = records.names.hashes[name_indices]
            value_keys = field_type.get_conflict_keys(field.values, is_site_level=is_site_level)[0]
        elif field_type.name == location_type:
            name_keys = records.traits.letter_hashes[name_indices]
            value_keys = field.values.coarse_keys[: len(name_keys)] * (
                records.traits.is_local[name_indices] | is_site_level
            )
        else:
            return None
        return estimate_entities_per_name(combine_hashes(name_keys, records.partition_keys), value_keys)

    return records._replace(entities_per_name=[estimate_counts(*entry) for entry in records.iterate_fields()])
