"""Compute each row's record key and name keys, and select the distinct names and records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.record_encoder import NameOccurrences
from matcher.names.normalization.normalizer import NormalizedNames, normalize_rows
from matcher.resolution.decisions.parser import Decision
from matcher.resolution.decisions.row_resolver import RowResolver
from matcher.runtime.arrays import Int8Array, Int64Array, IntArray, join_sorted_keys, take_or_default, to_bool_mask
from matcher.runtime.parallel import Workers
from matcher.spark.blocks import Partitioned, build_list_array, partition_by
from matcher.spark.execution import Dataset, Job, Output
from matcher.spark.operators import select_unique_keys
from matcher.spark.partition_encoder import PartitionEncoder, write_names
from matcher.spark.vocabulary import count_tokens


class KeyedRows(NamedTuple):
    """A table's rows, and its distinct names and records, which are partitioned by `key`.

    Attributes:
        rows: The packed rows, by `node`. That is the record key or, for a row without a name, a hash of its id or of
            all its values.
        names: The normalized names. If other columns are compared, each has one raw name in `strings`.
        records: Empty if only names are compared. `names` has the keys of the name and of its aliases.
        token_counts: The document frequencies in each partition of `names`, by token.
    """

    rows: Dataset
    names: Dataset
    records: Dataset
    token_counts: Dataset


class _RowKeys(NamedTuple):
    names: NormalizedNames
    occurrences: NameOccurrences
    record_keys: Int64Array
    letter_hashes: Int64Array
    annotation_flags: Int8Array


def add_row_keys(job: Job, rows: Dataset, encoder: PartitionEncoder, decisions: Sequence[Decision]) -> KeyedRows:
    """Add keys to the packed `rows`. They do not depend on the vocabulary."""
    schema = encoder.schema

    def add_keys(row_table: pa.Table) -> tuple[Partitioned, ...]:
        table = schema.build_table(row_table)
        row_count = len(table)
        columns = schema.read_strings(table)
        keys = _compute_keys(encoder, columns)
        has_name = keys.occurrences.name_indices[:row_count] >= 0
        nodes = keys.record_keys
        nodes[~has_name] = table.compute_tie_breakers(np.flatnonzero(~has_name))
        ids = pa.nulls(row_count, pa.int64())
        if table.id_column is not None:
            ids = pa.array(table.id_hashes, mask=to_bool_mask(pc.equal(table.ids, "")))
        has_decision = (
            RowResolver(table, decisions, encoder.rules).mark_required_rows()
            if decisions
            else np.zeros(row_count, bool)
        )
        keyed = {"node": nodes, "has_name": has_name, "has_decision": has_decision, "id": ids}
        keyed["annotation_flags"] = keys.annotation_flags
        strings = pa.concat_arrays(columns)
        names = write_names(keys.names)
        if schema.resolved_columns:
            names = names.append_column("strings", _select_raw_names(keys))
        record_rows = np.flatnonzero(has_name & bool(schema.resolved_columns))
        return (
            partition_by(pa.table({"row": row_table["row"], "input": row_table["input"], **keyed}), "node"),
            partition_by(names, "key"),
            partition_by(select_unique_keys(_build_record_table(keys, strings, record_rows)), "key"),
        )

    def select_distinct(names: pa.Table, records: pa.Table) -> tuple[Output, ...]:
        names = select_unique_keys(names)
        return names, select_unique_keys(records), count_tokens(names)

    keyed_rows, names, records = job.run_stage(add_keys, rows)
    return KeyedRows(keyed_rows, *job.run_stage(select_distinct, names, records))


def _select_raw_names(keys: _RowKeys) -> pa.Array:
    """Return a list of one raw name for each name."""
    _, raw_names, name_indices = keys.occurrences
    string_indices = np.empty(len(keys.names), np.int64)
    string_indices[name_indices[name_indices >= 0]] = np.flatnonzero(name_indices >= 0)
    return build_list_array(raw_names.take(string_indices), np.ones(len(keys.names), np.int64))


def _build_record_table(keys: _RowKeys, strings: pa.Array, rows: IntArray) -> pa.Table:
    """`strings` are the concatenated columns."""
    row_count = len(keys.record_keys)
    column_count = len(strings) // max(row_count, 1)
    string_indices = (rows[:, None] + row_count * np.arange(column_count)).ravel()
    name_rows, _, name_indices = keys.occurrences
    order = np.argsort(name_rows, kind="stable")
    positions, name_indices = join_sorted_keys(name_rows[order], name_indices[order], rows)
    name_keys = pa.array(take_or_default(keys.names.hashes, name_indices))
    return pa.table(
        {
            "key": keys.record_keys[rows],
            "strings": build_list_array(strings.take(string_indices), np.full(len(rows), column_count)),
            "names": build_list_array(name_keys, np.bincount(positions, minlength=len(rows))),
            "letter_hash": keys.letter_hashes[rows],
        }
    )


def _compute_keys(encoder: PartitionEncoder, columns: list[pa.Array]) -> _RowKeys:
    if not encoder.schema.resolved_columns:
        normalized = normalize_rows(columns[0], encoder.rules, Workers())
        name_keys = take_or_default(normalized.names.hashes, normalized.name_indices)
        return _RowKeys(
            normalized.names,
            NameOccurrences(np.arange(len(name_keys)), columns[0], normalized.name_indices),
            name_keys,
            np.zeros_like(name_keys),
            normalized.annotation_flags,
        )
    encoded = encoder.encode_columns(columns, pa.table({})).records
    assert encoded is not None
    normalized = encoded.encoded_names.normalized
    return _RowKeys(
        encoded.records.names,
        encoded.name_occurrences,
        take_or_default(encoded.records.keys, encoded.record_of_row),
        take_or_default(encoded.records.traits.letter_hashes, normalized.name_indices),
        normalized.annotation_flags,
    )
