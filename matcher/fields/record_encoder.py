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

from matcher.fields.columns import ResolvedColumn, split_names
from matcher.fields.frequencies import ValueFrequencies, apply_frequencies, count_value_frequencies
from matcher.fields.multivalued import arrange_values, merge_values
from matcher.fields.records import FieldWeights, Records, compute_name_traits, compute_record_keys, get_entity_keys
from matcher.fields.type_inference import SAMPLE_SIZE, infer_field_type
from matcher.fields.types import FIELD_TYPES
from matcher.fields.values import AdditionalValues, EncodedField, FieldValues, concatenate_values, hash_values
from matcher.io.tables.conversion import to_strings
from matcher.names.encoder import EncodedNames, FittedNameEncoder, fit_transform_names
from matcher.names.normalization.rule_compiler import load_rules
from matcher.runtime.arrays import (
    Int32Array,
    Int64Array,
    IntArray,
    compute_offsets,
    factorize_keys,
    join_sorted_keys,
    take_or_default,
    take_or_null,
    to_string_array,
)
from matcher.runtime.hashing import combine_hashes, hash_strings
from matcher.runtime.parallel import Workers
from matcher.settings import Settings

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


class NameOccurrences(NamedTuple):
    """Each row's name, in row order, and then each alias."""

    rows: IntArray
    raw_names: pa.Array
    name_indices: IntArray  # -1 for a placeholder


@dataclass(frozen=True)
class EncodedRecords:
    encoded_names: EncodedNames
    records: Records
    record_of_row: Int32Array  # -1 for a row without a name
    name_occurrences: NameOccurrences
    encoder: FittedRecordEncoder
    notes: list[str]


class _Aliases(NamedTuple):
    """The usable names in a column of aliases, by row."""

    rows: IntArray
    raw_names: pa.Array
    cleaned_names: pa.Array


class _CleanedColumn(NamedTuple):
    column: ResolvedColumn
    type_name: str
    keys: Int64Array  # by row; 0 if the value is missing
    unique_values: pa.Array  # the cleaned form of each distinct raw value
    codes: Int32Array  # by row, into `unique_values`
    aliases: _Aliases | None = None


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
    return _encode_records(frame, raw_names, columns, settings, workers, None, is_site_level, is_in_corpus=True)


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
    settings = encoder.name_encoder.settings
    return _encode_records(frame, raw_names, columns, settings, workers, encoder, encoder.is_site_level, is_in_corpus)


def _encode_records(
    frame: pd.DataFrame,
    raw_names: pa.Array,
    columns: list[ResolvedColumn],
    settings: Settings,
    workers: Workers,
    encoder: FittedRecordEncoder | None,
    is_site_level: bool,
    is_in_corpus: bool,
) -> EncodedRecords:
    """Run the encoding stages. If `encoder` is None, fit each part of it when its input is ready."""
    row_count = len(raw_names)
    column_workers = workers.limit_for_rows(row_count)
    with workers.measure_stage(_STAGE):
        placeholders = (encoder.name_encoder.lexicon.rules if encoder else load_rules(settings)).placeholders
        cleaned_columns = [
            _clean_column(frame, column, encoder.type_names[index] if encoder else None, placeholders, column_workers)
            for index, column in enumerate(columns)
        ]
    all_names = _append_aliases(raw_names, cleaned_columns)
    if encoder is None:
        names = fit_transform_names(all_names, settings, workers)
    else:
        names = encoder.name_encoder.transform(all_names, workers)
    with workers.measure_stage(_STAGE):
        records, record_of_row = _build_records(names, cleaned_columns, row_count, is_site_level, column_workers)
        fields, field_indices = records.fields, range(len(records.fields))
        if encoder is None:
            entity_keys = get_entity_keys(records)
            frequencies = column_workers.map_items(
                lambda index: count_value_frequencies(records.type_names[index], fields[index].values, entity_keys),
                field_indices,
            )
            type_names = [cleaned.type_name for cleaned in cleaned_columns]
            encoder = FittedRecordEncoder(names.encoder, type_names, frequencies, is_site_level)
        counted_fields = column_workers.map_items(
            lambda index: apply_frequencies(
                records.type_names[index], fields[index].values, encoder.frequencies[index], is_in_corpus=is_in_corpus
            ),
            field_indices,
        )

    alias_rows = [entry.rows for entry in _select_aliases(cleaned_columns).values()]
    name_rows = np.concatenate([np.arange(row_count), *alias_rows], dtype=np.int32)
    normalized = replace(  # without the rows of the aliases
        names.normalized,
        name_indices=names.normalized.name_indices[:row_count],
        raw_name_hashes=names.normalized.raw_name_hashes[:row_count],
        annotation_flags=names.normalized.annotation_flags[:row_count],
    )
    return EncodedRecords(
        encoded_names=replace(names, normalized=normalized),
        records=records._replace(fields=counted_fields),
        record_of_row=record_of_row,
        name_occurrences=NameOccurrences(name_rows, all_names, names.normalized.name_indices),
        encoder=encoder,
        notes=list(map(_describe_column, cleaned_columns)),
    )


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
    if field_type.is_alias and not column.is_partition_key:
        return _clean_alias_column(column, type_name, raw_values.take(unique_rows), codes, placeholders)

    def clean_chunk(start: int, stop: int) -> pa.Array:
        strings = raw_values.take(unique_rows[start:stop])
        if column.is_partition_key:
            return field_type.clean_partition_values(strings)
        return field_type.clean_values(strings, placeholders)

    unique_values = pa.concat_arrays(workers.map_chunks(clean_chunk, len(unique_rows), _CHUNK_SIZE))
    return _CleanedColumn(column, type_name, hash_values(unique_values)[codes], unique_values, codes)


def _clean_alias_column(
    column: ResolvedColumn, type_name: str, cells: pa.Array, codes: Int32Array, placeholders: pa.Array
) -> _CleanedColumn:
    """Split the distinct `cells` into names, and clean each."""
    raw_names, cell_indices = split_names(cells)
    cleaned_names = FIELD_TYPES[type_name].clean_values(raw_names, placeholders)
    usable = np.flatnonzero(hash_values(cleaned_names))
    offsets = compute_offsets(np.bincount(cell_indices[usable], minlength=len(cells)))
    name_lists = pa.LargeListArray.from_arrays(offsets, cleaned_names.take(usable))
    unique_values = pc.binary_join(name_lists, pa.scalar("|", pa.large_string()))
    rows, indices = join_sorted_keys(cell_indices[usable], usable, codes)
    aliases = _Aliases(rows, raw_names.take(indices), cleaned_names.take(indices))
    return _CleanedColumn(column, type_name, hash_values(unique_values)[codes], unique_values, codes, aliases)


def _select_aliases(columns: list[_CleanedColumn]) -> dict[int, _Aliases]:
    return {index: cleaned.aliases for index, cleaned in enumerate(columns) if cleaned.aliases is not None}


def _append_aliases(raw_names: pa.Array, columns: list[_CleanedColumn]) -> pa.Array:
    """Aliases are encoded as additional rows, so that they are blocked and scored like any name."""
    aliases = [entry.raw_names for entry in _select_aliases(columns).values()]
    return pa.concat_arrays([raw_names, *aliases]) if aliases else raw_names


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
        strings, additional = merge_values(list(map(take_values, pooled)))
    else:
        strings = pa.repeat(pa.scalar("", pa.large_string()), len(row_indices))
    return _parse_strings(cleaned.type_name, strings, additional, workers)


def _parse_strings(
    type_name: str, strings: pa.Array, additional: AdditionalValues | None, workers: Workers
) -> FieldValues:
    parse_values = FIELD_TYPES[type_name].parse_values
    chunks = workers.map_chunks(lambda start, stop: parse_values(strings[start:stop]), len(strings), _CHUNK_SIZE)
    return concatenate_values(chunks)._replace(additional=additional)


def _parse_aliases(
    type_name: str, aliases: _Aliases, name_indices: IntArray, row_indices: IntArray, workers: Workers
) -> tuple[FieldValues, IntArray]:
    """Parse the aliases of `row_indices`. Return also the name of each value, given those of `aliases`."""
    record_indices, indices = join_sorted_keys(aliases.rows, np.arange(len(aliases.rows)), row_indices)
    order, offsets = arrange_values(record_indices, len(row_indices))
    indices = take_or_default(indices, order, -1)
    strings = take_or_null(aliases.cleaned_names, indices).fill_null("")
    additional = AdditionalValues(offsets, np.ones(len(row_indices), np.int64))
    return _parse_strings(type_name, strings, additional, workers), take_or_default(name_indices, indices, -1)


def _build_records(
    names: EncodedNames, columns: list[_CleanedColumn], row_count: int, is_site_level: bool, workers: Workers
) -> tuple[Records, Int32Array]:
    """Collapse equal rows. Return the records, whose entity counts are still empty, and the record of each row."""
    aliases = _select_aliases(columns)
    sizes = [row_count, *(len(entry.rows) for entry in aliases.values())]
    name_indices, *alias_name_indices = np.split(names.normalized.name_indices, np.cumsum(sizes[:-1], dtype=np.int64))
    alias_keys = np.zeros((len(aliases), row_count), np.int64)
    for keys, entry, indices in zip(alias_keys, aliases.values(), alias_name_indices, strict=True):
        np.add.at(keys, entry.rows, take_or_default(names.names.hashes, indices))
    value_keys = _compute_salted_keys(columns)
    row_keys = compute_record_keys(take_or_default(names.names.hashes, name_indices), [*value_keys, *alias_keys])

    named_rows = np.flatnonzero(name_indices >= 0)
    representative_indices, codes = factorize_keys(row_keys[named_rows])
    record_rows = named_rows[representative_indices]
    record_of_row = np.full(row_count, -1, np.int32)
    record_of_row[named_rows] = codes

    compared = [cleaned for cleaned in columns if not cleaned.column.is_partition_key]
    partition_value_keys = [keys[record_rows] for keys in value_keys[len(compared) :]]
    parsed_aliases = {
        index: _parse_aliases(columns[index].type_name, entry, indices, record_rows, workers)
        for (index, entry), indices in zip(aliases.items(), alias_name_indices, strict=True)
    }
    field_values = [
        parsed_aliases[index][0] if index in aliases else _parse_column(cleaned, compared, record_rows, workers)
        for index, cleaned in enumerate(compared)
    ]
    no_counts = np.empty(0, np.int32)
    records = Records(
        keys=row_keys[record_rows],
        partition_keys=compute_record_keys(np.ones(len(record_rows), np.int64), partition_value_keys),
        name_indices=name_indices[record_rows],
        alias_names={index: value_names for index, (_, value_names) in parsed_aliases.items()},
        names=names.names,
        vectors=names.vectors,
        traits=compute_name_traits(names.arrays),
        fields=[EncodedField(values, no_counts, no_counts) for values in field_values],
        entities_per_name=[None] * len(compared),
        type_names=[FIELD_TYPES[cleaned.type_name].name for cleaned in compared],
        is_site_level=is_site_level,
    )
    return records, record_of_row


def _describe_column(cleaned: _CleanedColumn) -> str:
    column_name = cleaned.column.column_name
    row_count = len(cleaned.keys)
    missing_count = int((cleaned.keys == 0).sum())
    if cleaned.column.is_partition_key:
        suffix = f"; the {missing_count:,} rows where it is blank match only each other" if missing_count else ""
        return f"Matched within {column_name!r}{suffix}."
    usable_rows = f"{row_count - missing_count:,} of {row_count:,} rows have a usable value"
    return f"Compared {column_name!r} as {FIELD_TYPES[cleaned.type_name].public_name}: {usable_rows}."
