"""Encode the names and the compared columns of a table as records.

`fit_transform_records` learns from a list or a reference. `transform_records` applies that state to other rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.columns import ResolvedColumn
from matcher.fields.frequencies import ValueFrequencies, apply_frequencies, count_value_frequencies
from matcher.fields.multivalued import pool_values
from matcher.fields.records import FieldWeights, Records, compute_name_traits, compute_record_keys, get_entity_keys
from matcher.fields.type_inference import SAMPLE_SIZE, infer_field_type
from matcher.fields.types import FIELD_TYPES
from matcher.fields.values import EncodedField, FieldValues, concatenate_values, hash_values
from matcher.io.tables.conversion import to_strings
from matcher.names.encoder import EncodedNames, FittedNameEncoder, fit_transform_names
from matcher.names.normalization.rule_compiler import load_rules
from matcher.options import Settings
from matcher.runtime.arrays import Int32Array, Int64Array, IntArray, factorize_keys, take_or_default, to_string_array
from matcher.runtime.hashing import combine_hashes, hash_strings
from matcher.runtime.parallel import Workers

_CHUNK_SIZE = 1 << 16
_STAGE = "columns"


class FittedRecordEncoder(NamedTuple):
    """The state learned from a list or a reference. Transforming rows never changes it."""

    name_encoder: FittedNameEncoder
    type_names: list[str]  # with variants; of the compared columns, then of the partition columns
    frequencies: list[ValueFrequencies]  # of the compared columns
    is_site_level: bool

    @property
    def weights(self) -> list[FieldWeights]:
        """The parameters of each compared column, with the prior disagreement rate."""
        return [
            FieldWeights(
                FIELD_TYPES[type_name].name,
                FIELD_TYPES[type_name].prior_disagreement_rate,
                frequencies.total_entity_count,
                frequencies.u_probability,
            )
            for type_name, frequencies in zip(self.type_names, self.frequencies, strict=False)
        ]


@dataclass(frozen=True)
class EncodedRecords:
    encoded_names: EncodedNames
    records: Records
    record_of_row: Int32Array  # -1 for a row without a name
    name_indices_of_row: IntArray  # shape (1 + alias_field_count, row_count)
    encoder: FittedRecordEncoder
    notes: list[str]


class _CleanedColumn(NamedTuple):
    column: ResolvedColumn
    type_name: str
    raw_values: pa.Array  # by row
    keys: Int64Array  # by row; 0 if the value is missing
    unique_values: pa.Array  # the cleaned form of each distinct raw value
    codes: Int32Array  # by row, into `unique_values`


def fit_transform_records(
    frame: pd.DataFrame,
    raw_names: pa.Array,
    columns: list[ResolvedColumn],
    settings: Settings,
    workers: Workers,
    *,
    is_site_level: bool,
) -> EncodedRecords:
    """Learn the vocabulary, the field types and the value frequencies of a table, and encode its rows."""
    column_workers = workers.limit_for_rows(len(raw_names))
    with workers.measure_stage(_STAGE):
        placeholders = load_rules(settings).placeholders
        cleaned_columns = [_clean_column(frame, column, None, placeholders, column_workers) for column in columns]
    names = fit_transform_names(_append_aliases(raw_names, cleaned_columns), settings, workers)
    with workers.measure_stage(_STAGE):
        records, record_of_row = _build_records(names, cleaned_columns, len(raw_names), is_site_level, column_workers)
        entity_keys = get_entity_keys(records, is_site_level=is_site_level)
        frequencies = column_workers.map_items(
            lambda index: count_value_frequencies(records.type_names[index], records.fields[index].values, entity_keys),
            range(len(records.fields)),
        )
        type_names = [column.type_name for column in cleaned_columns]
        encoder = FittedRecordEncoder(names.encoder, type_names, frequencies, is_site_level)
        records = _add_entity_counts(records, encoder, column_workers, is_in_corpus=True)
    return _build_result(names, records, record_of_row, encoder, cleaned_columns)


def transform_records(
    encoder: FittedRecordEncoder,
    frame: pd.DataFrame,
    raw_names: pa.Array,
    columns: list[ResolvedColumn],
    workers: Workers,
    *,
    is_in_corpus: bool = False,
) -> EncodedRecords:
    """Encode queries or, if `is_in_corpus`, a slice of the rows that `encoder` was fitted on."""
    column_workers = workers.limit_for_rows(len(raw_names))
    with workers.measure_stage(_STAGE):
        placeholders = encoder.name_encoder.lexicon.rules.placeholders
        cleaned_columns = [
            _clean_column(frame, column, type_name, placeholders, column_workers)
            for column, type_name in zip(columns, encoder.type_names, strict=True)
        ]
    names = encoder.name_encoder.transform(_append_aliases(raw_names, cleaned_columns), workers)
    with workers.measure_stage(_STAGE):
        records, record_of_row = _build_records(
            names, cleaned_columns, len(raw_names), encoder.is_site_level, column_workers
        )
        records = _add_entity_counts(records, encoder, column_workers, is_in_corpus=is_in_corpus)
    return _build_result(names, records, record_of_row, encoder, cleaned_columns)


def list_raw_names(
    frame: pd.DataFrame,
    raw_names: pa.Array,
    columns: list[ResolvedColumn],
    type_names: Sequence[str],
    placeholders: pa.Array,
) -> pa.Array:
    """Return the strings that the name encoder is fitted on: `raw_names`, and then the aliases in `columns`."""
    alias_columns = [
        _clean_column(frame, column, type_name, placeholders, Workers())
        for column, type_name in zip(columns, type_names, strict=True)
        if FIELD_TYPES[type_name].is_alias
    ]
    return _append_aliases(raw_names, alias_columns)


def _clean_column(
    frame: pd.DataFrame, column: ResolvedColumn, type_name: str | None, placeholders: pa.Array, workers: Workers
) -> _CleanedColumn:
    """Clean each distinct value once. Infer the field type if `type_name` is None."""
    raw_values = to_strings(frame[column.column_name])
    unique_rows, codes = factorize_keys(hash_strings(raw_values))
    if type_name is None:
        sample = raw_values.take(unique_rows[:SAMPLE_SIZE])  # equals `sample_values`, without hashing again
        type_name = infer_field_type(column.column_name, sample, column.type_name, placeholders)
    field_type = FIELD_TYPES[type_name]

    def clean_chunk(start: int, stop: int) -> pa.Array:
        strings = raw_values.take(unique_rows[start:stop])
        if column.is_partition_key:
            return field_type.clean_partition_values(strings)
        return field_type.clean_values(strings, placeholders)

    unique_values = pa.concat_arrays(workers.map_chunks(clean_chunk, len(unique_rows), _CHUNK_SIZE))
    return _CleanedColumn(column, type_name, raw_values, hash_values(unique_values)[codes], unique_values, codes)


def _select_compared(columns: list[_CleanedColumn]) -> list[_CleanedColumn]:
    return [cleaned for cleaned in columns if not cleaned.column.is_partition_key]


def _select_aliases(columns: list[_CleanedColumn]) -> list[_CleanedColumn]:
    return [cleaned for cleaned in _select_compared(columns) if FIELD_TYPES[cleaned.type_name].is_alias]


def _append_aliases(raw_names: pa.Array, columns: list[_CleanedColumn]) -> pa.Array:
    """Aliases are encoded as additional rows, so that they are blocked and scored like any name."""
    aliases = [pc.if_else(cleaned.keys != 0, cleaned.raw_values, "") for cleaned in _select_aliases(columns)]
    return pa.concat_arrays([raw_names, *aliases]) if aliases else raw_names


def _reshape_name_indices(names: EncodedNames, columns: list[_CleanedColumn], row_count: int) -> IntArray:
    return names.normalized.name_indices.reshape(1 + len(_select_aliases(columns)), row_count)


def _compute_salted_keys(columns: list[_CleanedColumn]) -> list[Int64Array]:
    """Salt each column's keys with its field type and its rank among the columns of that type."""
    type_names = [FIELD_TYPES[cleaned.type_name].name for cleaned in columns]
    labels = [f"{type_name} {type_names[:index].count(type_name)}" for index, type_name in enumerate(type_names)]
    salts = hash_strings(to_string_array(labels))
    return [
        combine_hashes(cleaned.keys, salt) * (cleaned.keys != 0) for cleaned, salt in zip(columns, salts, strict=True)
    ]


def _parse_column(
    cleaned: _CleanedColumn, compared: list[_CleanedColumn], row_indices: IntArray, workers: Workers
) -> FieldValues:
    """Parse the values of `row_indices`. The first column of a multivalued type takes the values of the others."""
    field_type = FIELD_TYPES[cleaned.type_name]
    pooled = [other for other in compared if other.type_name == cleaned.type_name]
    additional = None

    def take_values(column: _CleanedColumn) -> pa.Array:
        codes = column.codes[row_indices]
        return pa.concat_arrays(
            workers.map_chunks(lambda start, stop: column.unique_values.take(codes[start:stop]), len(codes))
        )

    if not field_type.is_multivalued:
        strings = take_values(cleaned)
    elif cleaned is pooled[0]:
        strings, additional = pool_values(list(map(take_values, pooled)))
    else:
        strings = pa.repeat(pa.scalar("", pa.large_string()), len(row_indices))
    chunks = workers.map_chunks(
        lambda start, stop: field_type.parse_values(strings[start:stop]), len(strings), _CHUNK_SIZE
    )
    return concatenate_values(chunks)._replace(additional=additional)


def _build_records(
    names: EncodedNames, columns: list[_CleanedColumn], row_count: int, is_site_level: bool, workers: Workers
) -> tuple[Records, Int32Array]:
    """Collapse equal rows. Return the records, whose entity counts are still empty, and the record of each row."""
    name_indices = _reshape_name_indices(names, columns, row_count)
    name_keys, *alias_keys = (take_or_default(names.names.hashes, indices) for indices in name_indices)
    value_keys = _compute_salted_keys(columns)
    row_keys = compute_record_keys(name_keys, [*value_keys, *alias_keys])

    named_rows = np.flatnonzero(name_indices[0] >= 0)
    representative_indices, codes = factorize_keys(row_keys[named_rows])
    record_rows = named_rows[representative_indices]
    record_of_row = np.full(row_count, -1, np.int32)
    record_of_row[named_rows] = codes

    compared = _select_compared(columns)
    partition_value_keys = [keys[record_rows] for keys in value_keys[len(compared) :]]
    no_counts = np.empty(0, np.int32)
    records = Records(
        keys=row_keys[record_rows],
        partition_keys=compute_record_keys(np.ones(len(record_rows), np.int64), partition_value_keys),
        name_indices=name_indices[:, record_rows],
        names=names.names,
        vectors=names.vectors,
        traits=compute_name_traits(names.arrays),
        fields=[
            EncodedField(_parse_column(cleaned, compared, record_rows, workers), no_counts, no_counts)
            for cleaned in compared
        ],
        entities_per_name=[None] * len(compared),
        type_names=[FIELD_TYPES[cleaned.type_name].name for cleaned in compared],
        is_site_level=is_site_level,
    )
    return records, record_of_row


def _add_entity_counts(
    records: Records, encoder: FittedRecordEncoder, workers: Workers, *, is_in_corpus: bool
) -> Records:
    def encode_field(index: int) -> EncodedField:
        values = records.fields[index].values
        return apply_frequencies(
            records.type_names[index], values, encoder.frequencies[index], is_in_corpus=is_in_corpus
        )

    return records._replace(fields=workers.map_items(encode_field, range(len(records.fields))))


def _describe_column(cleaned: _CleanedColumn) -> str:
    column_name = cleaned.column.column_name
    row_count = len(cleaned.keys)
    missing_count = int((cleaned.keys == 0).sum())
    if cleaned.column.is_partition_key:
        suffix = f"; the {missing_count:,} rows where it is blank match only each other" if missing_count else ""
        return f"Matched within {column_name!r}{suffix}."
    usable_rows = f"{row_count - missing_count:,} of {row_count:,} rows have a usable value"
    return f"Compared {column_name!r} as {FIELD_TYPES[cleaned.type_name].public_name}: {usable_rows}."


def _build_result(
    names: EncodedNames,
    records: Records,
    record_of_row: Int32Array,
    encoder: FittedRecordEncoder,
    columns: list[_CleanedColumn],
) -> EncodedRecords:
    """Assemble the result, without the rows that `_append_aliases` added."""
    row_count = len(record_of_row)
    normalized = replace(
        names.normalized,
        name_indices=names.normalized.name_indices[:row_count],
        raw_name_hashes=names.normalized.raw_name_hashes[:row_count],
        annotation_flags=names.normalized.annotation_flags[:row_count],
    )
    return EncodedRecords(
        encoded_names=replace(names, normalized=normalized),
        records=records,
        record_of_row=record_of_row,
        name_indices_of_row=_reshape_name_indices(names, columns, row_count),
        encoder=encoder,
        notes=[_describe_column(cleaned) for cleaned in columns],
    )
