"""Resolve the requested columns against a table, and hash each row's `within` columns into a partition key."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.sources import CombinedInput
from matcher.io.tables.column_lookup import find_column, find_id_column, find_name_column, normalize_column_name
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.row_keys import KeyedTable, hash_columns, validate_ids
from matcher.options import FIELD_TYPE_NAMES, ColumnSpec, Comparison, validate_column_spec
from matcher.runtime.arrays import Int64Array, IntArray


class ResolvedColumn(NamedTuple):
    column_name: Hashable
    query_column_name: Hashable  # in the query table of a link
    type_name: str | None  # None if it is to be inferred
    is_partition_key: bool  # from `within`, not `compare`

    @property
    def parameter(self) -> str:
        return "within" if self.is_partition_key else "compare"


def resolve_columns(
    frame: pd.DataFrame, comparison: Comparison, *, is_linking: bool, name_column: Hashable = None
) -> list[ResolvedColumn]:
    """Return the compared columns and then the partition columns of a list or a reference, without duplicates.

    Raises:
        MatcherError: If a column is missing, its field type is unknown, or `name_column` is compared.
    """
    default_alias_column = name_column if is_linking else None
    columns = [_resolve_column(frame, spec, is_linking, default_alias_column) for spec in comparison.compare]
    if name_column is not None and any(
        column.column_name == name_column == column.query_column_name for column in columns
    ):
        raise MatcherError(
            f"The column {name_column!r} contains the names, which are always compared: remove it from ",
            Parameter("compare"),
            ".",
        )
    columns += [_resolve_column(frame, spec, is_linking, is_partition_key=True) for spec in comparison.within]
    unique_columns = {
        (column.column_name, normalize_column_name(column.query_column_name), column.is_partition_key): column
        for column in columns
    }
    return list(unique_columns.values())


def resolve_query_columns(
    frame: pd.DataFrame, columns: list[ResolvedColumn], name_column: Hashable = None
) -> list[ResolvedColumn]:
    """Return the counterparts of a reference's `columns` in the query table `frame`, whose names are `name_column`."""
    resolved = []
    for column in columns:
        # If the reference lacks the column too, its name is misspelled.
        is_in_reference = normalize_column_name(column.column_name) == normalize_column_name(column.query_column_name)
        requested = column._replace(column_name=column.query_column_name)
        resolved.append(_find_column(frame, requested, "queries", name_column if is_in_reference else None))
    return resolved


def _find_column(frame: pd.DataFrame, column: ResolvedColumn, table_name: str, name_column: Hashable) -> ResolvedColumn:
    """Only one side of a link needs a column of aliases. On the other side, `name_column` stands in for it."""
    is_missing = normalize_column_name(column.column_name) not in map(normalize_column_name, frame.columns)
    if is_missing and column.type_name == "name" and name_column is not None and not column.is_partition_key:
        return column._replace(column_name=name_column)
    return column._replace(column_name=find_column(frame, column.column_name, column.parameter, table_name))


def get_column_names(columns: list[ResolvedColumn]) -> list[Hashable]:
    return list(dict.fromkeys(column.column_name for column in columns))


def _generate_parses(spec: ColumnSpec, is_linking: bool, is_partition_key: bool) -> Iterator[ResolvedColumn]:
    """Yield each way to parse `spec` as [QUERY_COLUMN=]COLUMN[:KIND], the most literal first."""
    if not isinstance(spec.column, str):
        yield ResolvedColumn(spec.column, spec.column, spec.type_name, is_partition_key)
        return
    splits = [(spec.column, spec.type_name)]
    prefix, colon, suffix = spec.column.rpartition(":")
    if colon and spec.type_name is None:
        splits.append((prefix, normalize_column_name(suffix)))
    for text, type_name in splits:
        yield ResolvedColumn(text, text, type_name, is_partition_key)
        for offset, character in enumerate(text):
            if is_linking and character == "=":
                yield ResolvedColumn(text[offset + 1 :], text[:offset], type_name, is_partition_key)


def _resolve_column(
    frame: pd.DataFrame,
    spec: ColumnSpec,
    is_linking: bool,
    name_column: Hashable = None,
    *,
    is_partition_key: bool = False,
) -> ResolvedColumn:
    normalized_names = set(map(normalize_column_name, frame.columns))
    parses = list(_generate_parses(spec, is_linking, is_partition_key))
    # If no parse names a column, this one gives the most useful error.
    fallback = [parse for parse in parses if parse.type_name in (None, *FIELD_TYPE_NAMES)][-1]
    column = next((parse for parse in parses if normalize_column_name(parse.column_name) in normalized_names), fallback)
    validate_column_spec(ColumnSpec(column.column_name, column.type_name), column.parameter)
    is_renamed = column.column_name != column.query_column_name
    return _find_column(frame, column, "reference" if is_linking else "", None if is_renamed else name_column)


@dataclass(frozen=True)
class PartitionedTable(KeyedTable):
    """A keyed table and its `within` columns."""

    partition_columns: Sequence[ResolvedColumn] = ()
    partition_type_names: Sequence[str] = ()  # set for a slice, whose values alone could suggest other field types


def compute_partition_keys(placeholders: pa.Array, *tables: PartitionedTable) -> list[Int64Array]:
    """Return the partition key of each row of each table. All tables use the field types of the last one."""
    reference = tables[-1]
    if not reference.partition_columns:
        return [np.zeros(len(table), np.int64) for table in tables]
    # Imported here so that a run on names alone does not load the field types.
    from matcher.fields.type_inference import infer_field_type, sample_values
    from matcher.fields.types import FIELD_TYPES

    type_names = reference.partition_type_names or [
        infer_field_type(
            column.column_name,
            sample_values(to_strings(reference.frame[column.column_name])),
            column.type_name,
            placeholders,
        )
        for column in reference.partition_columns
    ]

    def clean_column(table: PartitionedTable, column_index: int) -> pa.Array:
        encoded = pc.dictionary_encode(to_strings(table.frame[table.partition_columns[column_index].column_name]))
        return FIELD_TYPES[type_names[column_index]].clean_partition_values(encoded.dictionary).take(encoded.indices)

    column_indices = range(len(reference.partition_columns))
    return [hash_columns([clean_column(table, index) for index in column_indices], len(table)) for table in tables]


def build_keyed_table(
    frame: pd.DataFrame,
    name_column: Hashable,
    id_column: Hashable | None,
    columns: Sequence[ResolvedColumn],
    source_column: Hashable | None = None,
) -> PartitionedTable:
    """Return `frame` with the columns that identify its rows."""
    partition_columns = [column for column in columns if column.is_partition_key]
    return PartitionedTable(
        frame, name_column, id_column, get_column_names(list(columns)), partition_columns, source_column=source_column
    )


def build_list_table(
    inputs: CombinedInput, id_column: Hashable | None, comparison: Comparison
) -> tuple[PartitionedTable, list[ResolvedColumn]]:
    """Return the keyed table and the compared columns of a list to dedupe. Raises MatcherError for a repeated id."""
    id_column = None if id_column is None else inputs.require_column(id_column, "id")
    columns = resolve_columns(inputs.frame, comparison, is_linking=False, name_column=inputs.name_column)
    table = build_keyed_table(inputs.frame, inputs.name_column, id_column, columns, inputs.source_column)
    validate_ids(table)
    return table, columns


def choose_reference_name(reference: pd.DataFrame, name: Hashable | None, ref_name: Hashable | None) -> Hashable | None:
    """Return `ref_name`. If it is None, return the queries' `name` provided that `reference` has such a column."""
    if ref_name is not None or name is None:
        return ref_name
    return name if normalize_column_name(name) in map(normalize_column_name, reference.columns) else None


def find_reference_columns(
    reference: pd.DataFrame, name: Hashable | None, ref_name: Hashable | None, ref_id: Hashable | None
) -> tuple[Hashable, Hashable | None]:
    """Return the name column and the id column of `reference`."""
    name_column = find_name_column(reference, choose_reference_name(reference, name, ref_name), "ref_name")
    return name_column, find_id_column(reference, ref_id, "ref_id")


def split_names(cells: pa.Array) -> tuple[pa.Array, IntArray]:
    """Split cells such as "A Ltd; B Ltd", "A Ltd | B Ltd" or "['A Ltd', 'B Ltd']". Commas are parts of names.

    Returns:
        The nonempty names, and the index of each one's cell.
    """
    is_list = pc.match_substring_regex(cells, r"""^\s*\[\s*['"].*['"]\s*\]\s*$""")
    list_items = pc.replace_substring_regex(cells, r"""^\s*\[\s*['"]|['"]\s*,\s*['"]|['"]\s*\]\s*$""", "|")
    # An HTML entity, as in "AT&amp;T", keeps its semicolon.
    cells = pc.replace_substring_regex(
        pc.if_else(is_list, list_items, cells), r"(&(?:[a-zA-Z][a-z]+|AMP|#\w+));", "\\1\x1f"
    )
    name_lists = pc.split_pattern_regex(cells, r"[;；|\r\n]")
    names = pc.utf8_trim_whitespace(pc.replace_substring(name_lists.flatten(), "\x1f", ";"))
    is_name = pc.not_equal(names, "")
    return names.filter(is_name), pc.list_parent_indices(name_lists).filter(is_name).to_numpy()
