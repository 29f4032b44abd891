"""Encode any subset of a table exactly as it would be encoded within the whole table.

A record is shuffled as its raw `strings`, with the `counts` that the whole table gives it. If only names are compared,
it is a normalized name with its prefix counts. From those and the broadcast vocabulary, a task rebuilds the local
engine's arrays for only the records that it receives.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.blocking.sorted_neighborhood import DIRECTIONS
from matcher.fields.columns import get_column_names
from matcher.fields.frequencies import KeyCounts, ValueFrequencies
from matcher.fields.record_encoder import EncodedRecords, FittedRecordEncoder, transform_records
from matcher.fields.records import Records
from matcher.fields.table_encoder import EncodedTable
from matcher.fields.types import FIELD_TYPES
from matcher.names.encoder import EncodedNames
from matcher.names.features.pair_buffer import build_name_arrays
from matcher.names.normalization.flags import VARIANT_DTYPE
from matcher.names.normalization.normalizer import NormalizedNames, NormalizedRows
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.names.vocabulary.tfidf import MAX_PREFIX_LENGTH, TokenizedNames, build_tokenized_names
from matcher.names.vocabulary.tokens import split_tokens
from matcher.options import EncodingOptions
from matcher.runtime.arrays import (
    Int64Array,
    IntArray,
    UInt8Array,
    combine_chunks,
    compute_offsets,
    rank_within_runs,
    to_numpy,
    to_string_array,
)
from matcher.runtime.hashing import build_hash_table, combine_hashes, find_indices, hash_strings
from matcher.runtime.parallel import Workers
from matcher.spark.blocks import build_list_array, convert_binary_to_structs, convert_structs_to_binary, explode_lists
from matcher.spark.operators import select_unique_keys
from matcher.spark.schema import InputSchema

# Only the sorted neighborhood reads these fields. They are half of a variant, and scoring copies a name several times.
SORT_KEY_DTYPE = np.dtype([(field, VARIANT_DTYPE[field]) for field in (*DIRECTIONS, "letter_count")])
SCORED_VARIANT_DTYPE = np.dtype(
    [field for field in VARIANT_DTYPE.descr if field not in SORT_KEY_DTYPE.descr]
    + [("prefix_counts", "u1", (MAX_PREFIX_LENGTH,))]
)


def write_names(names: NormalizedNames) -> pa.Table:
    """Return a row for each name, with its hash as `key`."""
    variant_counts = np.diff(names.offsets)
    return pa.table(
        {
            "key": names.hashes,
            "variant_strings": build_list_array(names.strings.cast(pa.string()), variant_counts),
            "variants": build_list_array(convert_structs_to_binary(names.variants), variant_counts),
        }
    )


def read_names(table: pa.Table, variant_dtype: np.dtype = VARIANT_DTYPE) -> NormalizedNames:
    strings = combine_chunks(table["variant_strings"])
    return NormalizedNames(
        to_numpy(table["key"]),
        compute_offsets(to_numpy(strings.value_lengths())),
        strings.flatten().cast(pa.large_string()),
        convert_binary_to_structs(combine_chunks(table["variants"]).flatten(), variant_dtype),
    )


PREFIX_COUNTER = -1
_COUNT_SCHEMA = pa.schema({"counter": pa.int32(), "key": pa.int64(), "count": pa.int64()})
_INT64_BYTES = 8


class Statistic(IntEnum):
    """What is counted for a compared column."""

    EXACT = 0
    COARSE = 1
    TOKENS = 2
    ENTITIES_PER_NAME = 3

    def get_counter(self, column_index: int) -> int:
        """Return the `counter` value that identifies this statistic of one compared column."""
        return len(Statistic) * column_index + self.value


class FieldTotals(NamedTuple):
    total_entity_count: int = 0
    u_probability: float = 0.0


class AttachedCounts:
    """Counts by counter and key: the `entries` of a `counts` column, as from `build_count_table`."""

    def __init__(self, entries: pa.Table) -> None:
        self._fields = list(map(to_numpy, entries.columns))

    def select_counter(self, counter: int, dtype: type = np.int32) -> KeyCounts:
        counters, keys, counts = self._fields
        is_selected = counters == counter
        return KeyCounts(build_hash_table(keys[is_selected]), counts[is_selected].astype(dtype))

    def lookup_prefix_counts(self, names: NormalizedNames) -> UInt8Array:
        """Return the prefix counts of each variant of `names`. This reverses `pack_prefix_counts`."""
        packed = self.select_counter(PREFIX_COUNTER, np.int64).lookup(compute_variant_keys(names))
        return packed.view(np.uint8).reshape(-1, _INT64_BYTES)[:, :MAX_PREFIX_LENGTH]


def build_count_table(counter: int, keys: Any, counts: Any) -> pa.Table:
    """Return entries for a `counts` column. `keys` and `counts` are NumPy or Arrow arrays."""
    return pa.table([np.full(len(keys), counter, np.int32), keys, counts], schema=_COUNT_SCHEMA)


def explode_counts(table: pa.Table) -> tuple[IntArray, pa.Table]:
    """Return the row index of each entry of the `counts` column, and the entries. Without that column there is none."""
    if "counts" not in table.column_names:
        return np.empty(0, np.int64), _COUNT_SCHEMA.empty_table()
    row_indices, entries = explode_lists(table["counts"])
    return row_indices, pa.table(entries.flatten(), schema=_COUNT_SCHEMA)


def compute_variant_keys(names: NormalizedNames) -> Int64Array:
    return combine_hashes(names.hashes[names.variant_name_indices], rank_within_runs(names.variant_name_indices))


def pack_prefix_counts(prefix_counts: UInt8Array) -> Int64Array:
    """Pack each variant's one-byte prefix counts into one integer."""
    return np.pad(prefix_counts, ((0, 0), (0, _INT64_BYTES - MAX_PREFIX_LENGTH))).view(np.int64)[:, 0]


def get_records(table: EncodedTable) -> Records:
    assert table.records is not None
    return table.records.records


@dataclass(frozen=True)
class PartitionEncoder:
    """The state of a whole table that every task needs. Later stages set the fields that have defaults."""

    schema: InputSchema
    options: EncodingOptions
    name_encoder: Any  # a broadcast FittedNameEncoder, without prefix counts
    is_query_side: bool = False
    field_totals: Sequence[FieldTotals] = ()

    @property
    def rules(self) -> CompiledRules:
        return self.name_encoder.value.lexicon.rules

    @property
    def compared_type_names(self) -> list[str]:
        return self.schema.select_type_names(is_partition_key=False)

    def encode_shuffled(self, table: pa.Table) -> EncodedTable:
        """Encode shuffled records. A raw name has one string, and becomes a record with blank fields."""
        if not self.schema.resolved_columns:
            names = read_names(select_unique_keys(table), SCORED_VARIANT_DTYPE)
            tokenized = self.tokenize_names(names)
            arrays = build_name_arrays(tokenized, names.variants["prefix_counts"], Workers())
            no_rows = NormalizedRows(names, np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int8), 0)
            encoded = EncodedNames(self.name_encoder.value, no_rows, tokenized, arrays, thread_count=1)
            return EncodedTable(to_string_array([]), encoded)
        column_count = 1 + len(self.schema.resolved_columns)
        padded = pc.list_slice(table["strings"], 0, column_count, return_fixed_size_list=True)
        values = combine_chunks(padded).flatten().fill_null("")
        columns = [values.take(np.arange(index, len(values), column_count)) for index in range(column_count)]
        return self.encode_columns(columns, table)

    def encode_rows(self, rows: pa.Table, columns: list[pa.Array], records: pa.Table) -> EncodedTable:
        """Encode keyed `rows`, given their `InputSchema.read_strings` and their shuffled `records`."""
        if self.schema.resolved_columns:
            return self.encode_columns(columns, records)
        names = self.encode_shuffled(records).names
        normalized = replace(
            names.normalized,
            name_indices=find_indices(names.names.hashes, to_numpy(rows["node"])),
            raw_name_hashes=hash_strings(columns[0]),
            annotation_flags=to_numpy(rows["annotation_flags"]),
        )
        normalized.name_indices[~to_numpy(rows["has_name"])] = -1
        return EncodedTable(columns[0], replace(names, normalized=normalized))

    def tokenize_names(self, names: NormalizedNames) -> TokenizedNames:
        return build_tokenized_names(names, split_tokens(names.strings, Workers()), self.name_encoder.value.lexicon)

    def encode_columns(self, columns: list[pa.Array], shuffled: pa.Table) -> EncodedTable:
        """Encode the output of `InputSchema.read_strings`, with resolved columns, by the `counts` of `shuffled`."""
        counts = AttachedCounts(explode_counts(shuffled)[1])
        records = self._encode_records(columns, counts)
        names = records.encoded_names
        names.arrays.variants["prefix_counts"] = counts.lookup_prefix_counts(names.names)
        return EncodedTable(columns[0], names, records)

    def _encode_records(self, columns: list[pa.Array], counts: AttachedCounts) -> EncodedRecords:
        frequencies = [
            ValueFrequencies(
                counts.select_counter(Statistic.EXACT.get_counter(index)),
                counts.select_counter(Statistic.COARSE.get_counter(index)),
                counts.select_counter(Statistic.TOKENS.get_counter(index)) if FIELD_TYPES[type_name].is_text else None,
                *(self.field_totals[index] if self.field_totals else FieldTotals()),
            )
            for index, type_name in enumerate(self.compared_type_names)
        ]
        raw_names, *fields = columns
        resolved = self.schema.resolved_columns
        frame = pd.DataFrame(
            {name: values.to_pandas() for name, values in zip(get_column_names(resolved), fields, strict=True)}
        )
        encoder = FittedRecordEncoder(
            self.name_encoder.value, list(self.schema.type_names), frequencies, self.options.is_site_level
        )
        encoded = transform_records(encoder, frame, raw_names, resolved, Workers(), is_in_corpus=not self.is_query_side)
        entity_counts = [
            counts.select_counter(Statistic.ENTITIES_PER_NAME.get_counter(index)) for index in range(len(frequencies))
        ]
        entities_per_name = [
            key_counts.lookup(encoded.records.keys) if len(key_counts.counts) else None for key_counts in entity_counts
        ]
        return replace(encoded, records=encoded.records._replace(entities_per_name=entities_per_name))
