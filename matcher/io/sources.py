"""Stack several input tables into one, with a `source` column that names each row's input."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.input_table import InputTable
from matcher.io.readers.source import Source
from matcher.io.tables.column_lookup import find_column, find_column_indices, find_name_column, to_column_key
from matcher.io.tables.conversion import MAX_EXACT_INTEGER, TableLike, format_value, to_frame, to_strings
from matcher.io.tables.result_columns import make_unique_names
from matcher.runtime.arrays import IntArray

SOURCE_COLUMN = "source"
Inputs: TypeAlias = TableLike | Source | Mapping[Any, Any]
_MAX_QUOTED_LENGTH = 40


@dataclass(frozen=True)
class CombinedInput:
    """The rows of all inputs, in order.

    Attributes:
        frame: Every row and column.
        name_column: The column of names.
        source_column: `SOURCE_COLUMN`, or None for one unnamed input.
        tables: Each input with the column names of `frame`, and with its own dtypes and line numbers.
        notes: The inferences that were made.
        default_source: For one unnamed input, its source name if it is appended to a result with sources.
        old_names: The column names that `rename` replaced.
    """

    frame: pd.DataFrame
    name_column: Hashable
    source_column: str | None
    tables: Sequence[InputTable]
    notes: list[str] = field(default_factory=list)
    default_source: str | None = None
    old_names: Sequence[Hashable] = ()

    @cached_property
    def parts(self) -> list[tuple[InputTable, IntArray]]:
        """Each non-empty input and its rows in `frame`. An appended result is split into its sources."""
        parts = []
        start = 0
        for table in self.tables:
            if self.source_column is not None and self.source_column in table.frame.columns:
                groups = map(np.asarray, table.frame.groupby(self.source_column, dropna=False).indices.values())
                parts += [(table.take_rows(rows), start + rows) for rows in groups]
            elif len(table.frame):
                parts.append((table, np.arange(start, start + len(table.frame))))
            start += len(table.frame)
        return parts

    def describe_line(self, row: int) -> str:
        """Return, for example, "line 3 of jan.csv" for a row of `frame`."""
        for table in self.tables:
            if row < len(table.frame):
                break
            row -= len(table.frame)
        return f"line {table.get_line_number(row)} of {table.title}"

    def describe_cell(self, column_name: Hashable, row: int) -> str:
        return f"{format_value(self.frame[column_name].iloc[row])[:_MAX_QUOTED_LENGTH]!r} on {self.describe_line(row)}"

    def require_column(self, requested: Hashable, parameter: str) -> Hashable:
        """Return the name in `frame` of a column that every non-empty input must have."""
        column_name = find_column(self.frame, requested, parameter)
        for table in self.tables:
            if len(table.frame) and column_name not in table.frame.columns:
                raise MatcherError(
                    f"There is no column {column_name!r} for ",
                    Parameter(parameter),
                    f" in {table.title}; align its column with ",
                    Parameter("rename"),
                    ".",
                )
        return column_name


def combine_inputs(
    data: Inputs | InputTable | CombinedInput,
    name: Hashable | None = None,
    rename: Mapping[Any, Hashable] | None = None,
) -> CombinedInput:
    """Rename and align the columns of the tables in `data`, and stack their rows.

    Args:
        data: One table, a list of tables, or a mapping from source name to table.
        name: The column of names. In an input that lacks it, the column is inferred.
        rename: New column names, applied to each input that has the old one.

    Raises:
        MatcherError: If a name column is missing or ambiguous, or `rename` cannot be applied.
    """
    if isinstance(data, CombinedInput):
        return data
    tables_by_source = _split_sources(data)
    if tables_by_source is None:
        (table,) = _rename_columns([_wrap_table(data, "the table")], rename)
        return CombinedInput(
            table.frame, find_name_column(table.frame, name), None, [table], old_names=list(rename or ())
        )
    tables = _rename_columns(list(tables_by_source.values()), rename)
    name_columns = _find_name_columns(tables, name)
    shared_name = name_columns[0]
    if name is not None:
        shared_name = next(column for column in name_columns if to_column_key(column) == to_column_key(name))
    inferences = [
        f"{column!r} in {source}"
        for source, table, column in zip(tables_by_source, tables, name_columns, strict=True)
        if table.frame.shape[1] > 1 and (name is None or to_column_key(column) != to_column_key(name))
    ]
    note = Message(f"Took the names from {', '.join(inferences)} (", Parameter("rename"), " chooses another column).")
    notes: list[str] = [note] if inferences else []
    tables, name_column = _align_columns(tables, name_columns, shared_name)
    frame = _concatenate_rows(tables, list(tables_by_source))
    return CombinedInput(frame, name_column, SOURCE_COLUMN, tables, notes, old_names=list(rename or ()))


def _is_table(value: object) -> bool:
    return isinstance(value, InputTable | Source) or hasattr(value, "columns")


def _wrap_table(table: Any, title: str) -> InputTable:
    if isinstance(table, Source):
        return InputTable(table.frame, table.name, table)
    return table if isinstance(table, InputTable) else InputTable(to_frame(table).copy(deep=False), title)


def _split_sources(data: Any) -> dict[str, InputTable] | None:
    """Return the tables of `data` by source name, or None if `data` is one table or one list of names."""
    if isinstance(data, Mapping):
        # A mapping to lists or Series could as well be one table, given by columns.
        if not data or not all(map(_is_table, data.values())):
            raise MatcherError("Expected a DataFrame, a list of names, or a dict with a DataFrame for each source.")
        items = list(data.items())
    elif isinstance(data, list | tuple) and data and (_is_table(data[0]) or isinstance(data[0], pd.Series)):
        items = list(enumerate(data))
    else:
        return None
    tables = {str(key).strip(): _wrap_table(table, f"the source {str(key)!r}") for key, table in items}
    if len(tables) < len(items) or "" in tables:
        raise MatcherError(f"Each source needs a distinct, non-blank name; got {[key for key, _ in items]!r}.")
    return tables


def _set_column_names(table: InputTable, column_names: list[Hashable]) -> InputTable:
    frame = table.frame.copy(deep=False)
    frame.columns = pd.Index(column_names, tupleize_cols=False)
    return replace(table, frame=frame)


def _rename_columns(tables: list[InputTable], rename: Mapping[Hashable, Hashable] | None) -> list[InputTable]:
    if rename is None:
        return tables
    if not isinstance(rename, Mapping):
        raise MatcherError(Parameter("rename"), f" must be a dict from old to new column name; got {rename!r}.")
    for old_name in rename:
        if not any(find_column_indices(table.frame.columns, old_name) for table in tables):
            _raise_missing_column(tables, old_name, "rename")
    renamed_tables = []
    for table in tables:
        new_names = {
            index: new for old, new in rename.items() for index in find_column_indices(table.frame.columns, old)
        }
        column_names = [new_names.get(index, column) for index, column in enumerate(table.frame.columns)]
        key_counts = Counter(map(to_column_key, column_names))
        for new_name in new_names.values():
            if key_counts[to_column_key(new_name)] > 1:
                raise MatcherError(
                    Parameter("rename"), f" gives {table.title} two columns named {new_name!r}; rename the other too."
                )
        renamed_tables.append(_set_column_names(table, column_names) if new_names else table)
    return renamed_tables


def _raise_missing_column(tables: list[InputTable], requested: Hashable, parameter: str) -> None:
    """Raise the error of `find_column`, with a suggestion from the columns of all `tables`."""
    column_names = dict.fromkeys(column for table in tables for column in table.frame.columns)
    find_column(pd.DataFrame(columns=list(column_names)), requested, parameter)


def _find_name_columns(tables: list[InputTable], name: Hashable | None) -> list[Hashable]:
    """Return each table's name column: `name`, else the inferred one, else the one that another table uses."""
    if name is not None and not any(find_column_indices(table.frame.columns, name) for table in tables):
        _raise_missing_column(tables, name, "name")
    name_columns: dict[int, Hashable] = {}
    for index, table in enumerate(tables):
        column_indices = [] if name is None else find_column_indices(table.frame.columns, name)
        try:
            requested = table.frame.columns[column_indices[0]] if column_indices else None
            name_columns[index] = find_name_column(table.frame, requested)
        except MatcherError:
            continue
    known_keys = set(map(to_column_key, name_columns.values()))
    for index, table in enumerate(tables):
        if index in name_columns:
            continue
        candidates = [column for column in table.frame.columns if to_column_key(column) in known_keys]
        try:
            requested = candidates[0] if len(candidates) == 1 else None
            name_columns[index] = find_name_column(table.frame, requested)
        except MatcherError as error:
            hint = (" If the inputs use different column names, align them with ", Parameter("rename"), ".")
            raise MatcherError(f"In {table.title}: ", error.message, *hint) from error
    return [name_columns[index] for index in range(len(tables))]


def _align_columns(
    tables: list[InputTable], name_columns: list[Hashable], shared_name: Hashable
) -> tuple[list[InputTable], Hashable]:
    """Give corresponding columns the name that they have in the first table with that column.

    Returns:
        The tables, and the name of their name column. An input column whose name is taken gets the prefix `input_`.
    """
    name_column = f"input_{shared_name}" if to_column_key(shared_name) == SOURCE_COLUMN else shared_name
    reserved_keys = {to_column_key(name_column), SOURCE_COLUMN}
    used_names: set[Hashable] = {name_column, SOURCE_COLUMN}
    shared_names: dict[tuple[str, int], Hashable] = {}
    aligned_tables = []
    for table, own_name_column in zip(tables, name_columns, strict=True):
        occurrences: Counter[str] = Counter()  # The second of two equal column names aligns with another second.
        column_names: list[Hashable] = []
        for column in table.frame.columns:
            if column == own_name_column:
                column_names.append(name_column)
                continue
            key = to_column_key(column)
            occurrences[key] += 1
            if (key, occurrences[key]) not in shared_names:
                stem = f"input_{column}" if key in reserved_keys else column
                unique_name = make_unique_names([str(stem)], used_names)[0] if stem in used_names else stem
                shared_names[key, occurrences[key]] = unique_name
                used_names.add(unique_name)
            column_names.append(shared_names[key, occurrences[key]])
        aligned_tables.append(_set_column_names(table, column_names))
    return aligned_tables, name_column


def _concatenate_rows(tables: list[InputTable], source_names: list[str]) -> pd.DataFrame:
    frames = [table.frame for table in tables]
    column_names = list(dict.fromkeys(column for frame in frames for column in frame.columns))
    columns = [stack_column(frames, column_name) for column_name in column_names]
    source_indices = np.repeat(np.arange(len(frames)), list(map(len, frames)))
    columns.append(pa.array(source_names, pa.large_string()).take(source_indices).to_pandas())
    stacked = pd.concat(columns, axis=1, ignore_index=True)
    stacked.columns = pd.Index([*column_names, SOURCE_COLUMN], tupleize_cols=False)
    return stacked


def stack_column(frames: list[pd.DataFrame], column_name: Hashable) -> "pd.Series[Any]":
    """Concatenate one column without changing a value. Where the dtypes differ, numbers stay numbers beside text."""
    parts = [frame[column_name] for frame in frames if column_name in frame.columns]
    parts = [part for part in parts if len(part)] or parts
    if len({part.dtype for part in parts}) > 1:
        parts = _align_dtypes(parts)
    stacked = pd.concat(parts, ignore_index=True)
    is_present = np.repeat([column_name in frame.columns for frame in frames], list(map(len, frames)))
    if is_present.all():
        return stacked
    if isinstance(stacked.dtype, np.dtype) and stacked.dtype.kind in "iub":
        stacked = stacked.convert_dtypes()
    return stacked.set_axis(np.flatnonzero(is_present)).reindex(pd.RangeIndex(len(is_present)))


def _align_dtypes(parts: list["pd.Series[Any]"]) -> list["pd.Series[Any]"]:
    kinds = {part.dtype.kind for part in parts}
    if kinds in ({"i"}, {"f"}):
        return parts
    # pandas would turn any integer into a float, which rounds a long id.
    if kinds == {"i", "f"} and not any((part.abs() > MAX_EXACT_INTEGER).any() for part in parts):
        return [part.astype("Float64") for part in parts]
    if all(pd.api.types.infer_dtype(part) in ("string", "categorical", "empty") for part in parts):
        return [to_strings(part).to_pandas().where(part.notna().to_numpy()) for part in parts]
    return [part.astype(object).where(part.notna(), None) for part in parts]
