"""Records and their block keys. A record is a name, a partition key and cleaned field values."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from matcher.blocking.record_candidates import BlockMembers, build_sort_keys
from matcher.fields.cleaning import get_value_list
from matcher.fields.frequencies import EntityKeys, estimate_entities_per_name
from matcher.fields.types import FIELD_TYPES, get_field_types, select_location_type
from matcher.fields.types.base import FieldType
from matcher.fields.values import EncodedField
from matcher.names.features.pair_buffer import NameArrays
from matcher.names.normalization.normalizer import NormalizedNames
from matcher.names.vocabulary.weighting import SparseRows
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    pack_pairs,
    sort_unique,
    to_string_array,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes, hash_strings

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
    name_indices: IntArray
    alias_names: dict[int, IntArray]  # by the index of each alias field: the name of each of its values, or -1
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


def get_entity_keys(records: Records) -> EntityKeys:
    name_indices = records.name_indices
    location_types = [type_name for type_name in records.type_names if FIELD_TYPES[type_name].is_location]
    locations = None
    if records.is_site_level and (location_type := select_location_type(location_types, is_site_level=True)):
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
    name_indices = records.name_indices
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


class RecordsByName(NamedTuple):
    """Name n is the name or an alias of the records `record_indices[offsets[n]:offsets[n + 1]]`."""

    offsets: Int64Array
    record_indices: IntArray

    @property
    def record_counts(self) -> Int64Array:
        return np.diff(self.offsets)


def compute_value_sort_keys(records: Records) -> list[Int64Array]:
    """Return one sort order per field, for the blocks of records that share a name."""
    record_count = len(records.keys)
    sort_keys = [
        build_sort_keys(field.values.coarse_keys, field.values.keys)[:record_count] for field in records.fields
    ]
    return sort_keys or [records.keys]


def compute_name_sort_keys(records: Records) -> list[Int64Array]:
    """Return the sort order for the blocks of records that share a value."""
    name_indices = records.name_indices
    return [build_sort_keys(records.traits.first_token_hashes[name_indices], records.names.hashes[name_indices])]


def index_records_by_name(records: Records) -> RecordsByName:
    entries = [pack_pairs(records.name_indices, np.arange(len(records.keys)))]
    for field_index, names in records.alias_names.items():
        value_indices = np.flatnonzero(names >= 0)
        entries.append(
            pack_pairs(names[value_indices], records.fields[field_index].values.get_record_indices(value_indices))
        )
    name_indices, sorted_record_indices = unpack_pairs(sort_unique(np.concatenate(entries)))
    offsets = compute_offsets(np.bincount(name_indices, minlength=len(records.names)))
    return RecordsByName(offsets, sorted_record_indices)


def build_probe_keys(
    records: Records, records_by_name: RecordsByName, name_indices: IntArray, target_name_keys: Int64Array
) -> BlockMembers:
    """Assign the records of `name_indices[i]` to the block of the name whose hash is `target_name_keys[i]`."""
    starts = records_by_name.offsets[name_indices]
    record_counts = records_by_name.offsets[name_indices + 1] - starts
    record_indices = records_by_name.record_indices[concatenate_ranges(starts, record_counts)]
    block_keys = combine_hashes(np.repeat(target_name_keys, record_counts), records.partition_keys[record_indices])
    return BlockMembers(block_keys, record_indices)


def build_name_keys(records: Records, records_by_name: RecordsByName) -> BlockMembers:
    """Assign each record to the blocks of its name and its aliases."""
    return build_probe_keys(records, records_by_name, np.arange(len(records.names)), records.names.hashes)


def build_rare_value_keys(records: Records) -> BlockMembers:
    """Assign each record to the block of each of its rare values, by coarse key if that is rare too."""
    block_keys = [np.empty(0, np.int64)]
    member_indices = [np.empty(0, np.int32)]
    for field_index, (field_type, field) in enumerate(records.iterate_fields()):
        if (max_entities := field_type.max_block_entities) is None:
            continue
        values = field.values
        value_indices = np.flatnonzero((values.keys != 0) & (field.entity_counts <= max_entities))
        is_coarse_rare = field.coarse_entity_counts[value_indices] <= max_entities
        keys = np.where(is_coarse_rare, values.coarse_keys[value_indices], values.keys[value_indices])
        record_indices = values.get_record_indices(value_indices).astype(np.int32)
        block_keys.append(combine_hashes(combine_hashes(keys, field_index), records.partition_keys[record_indices]))
        member_indices.append(record_indices)
    return BlockMembers(np.concatenate(block_keys), np.concatenate(member_indices))


class FieldWeights(NamedTuple):
    """The fitted parameters of one field."""

    type_name: str
    disagreement_rate: float  # 1 - m: how often two records of one entity differ
    total_entity_count: int
    u_probability: float
