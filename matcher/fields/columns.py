"""Resolve the requested columns against a table."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import pandas as pd

from matcher.errors import MatcherError, Parameter
from matcher.fields.spec import FIELD_TYPE_NAMES, ColumnSpec, Comparison, validate_column_spec
from matcher.tables.column_lookup import find_column
from matcher.tables.header_patterns import normalize_column_name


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
    columns = [_resolve_column(frame, spec, is_linking, is_partition_key=False) for spec in comparison.compare]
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


def resolve_query_columns(frame: pd.DataFrame, columns: list[ResolvedColumn]) -> list[ResolvedColumn]:
    """Return the counterparts of a reference's `columns` in the query table `frame`."""
    return [
        column._replace(column_name=find_column(frame, column.query_column_name, column.parameter, "queries"))
        for column in columns
    ]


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
    frame: pd.DataFrame, spec: ColumnSpec, is_linking: bool, *, is_partition_key: bool
) -> ResolvedColumn:
    normalized_names = set(map(normalize_column_name, frame.columns))
    parses = list(_generate_parses(spec, is_linking, is_partition_key))
    # If no parse names a column, this one gives the most useful error.
    fallback = [parse for parse in parses if parse.type_name in (None, *FIELD_TYPE_NAMES)][-1]
    column = next((parse for parse in parses if normalize_column_name(parse.column_name) in normalized_names), fallback)
    validate_column_spec(ColumnSpec(column.column_name, column.type_name), column.parameter)
    table_name = "reference" if is_linking else ""
    return column._replace(column_name=find_column(frame, column.column_name, column.parameter, table_name))
