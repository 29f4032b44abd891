"""A decisions table, a previous result or a parents table, passed as a DataFrame or as a file."""

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from matcher.errors import MatcherError, Message, Parameter, join_messages
from matcher.io.readers.source import Source
from matcher.io.readers.table import read_table
from matcher.io.tables.column_lookup import find_column_indices
from matcher.io.tables.conversion import is_table, to_frame, to_strings
from matcher.io.tables.result_columns import find_renamed_columns
from matcher.io.tables.row_keys import clean_values
from matcher.runtime.arrays import IntArray

HEADER_LINE_NUMBER = 1
# The column names by which the header of each type of table is found.
DECISION_COLUMNS = ("decision", "left_name", "left_id", "alias")
PREVIOUS_COLUMNS = ("cluster_id",)
PARENT_COLUMNS = ("name", "parent")
_MAX_LISTED_ITEMS = 8


@dataclass(frozen=True)
class InputTable:
    """A table, its title in messages, and its file metadata if it was read from a file."""

    frame: pd.DataFrame
    title: str
    source: Source | None = None

    @property
    def notes(self) -> list[str]:
        encoding = "utf" if self.source is None else self.source.dialect.encoding
        return [] if encoding.startswith(("utf", "ascii")) else [f"Read {self.title} as {encoding}."]

    def get_line_number(self, row_index: int) -> int:
        """Return a row's 1-based line. A DataFrame is numbered as if it were saved with a header."""
        return HEADER_LINE_NUMBER + 1 + row_index if self.source is None else self.source.line_of(row_index)

    def find_column_index(self, column_name: Hashable) -> int | None:
        return next(iter(find_column_indices(self.frame.columns, column_name)), None)

    def take_rows(self, rows: IntArray) -> "InputTable":
        """Return the selected rows, with their line numbers and number formats."""
        source = self.source
        if source is not None:
            compute_line_numbers = source.compute_line_numbers
            source = replace(
                source,
                compute_line_numbers=lambda: compute_line_numbers()[rows],
                format_currencies={name: labels.take(rows) for name, labels in source.format_currencies.items()},
            )
        return replace(self, frame=self.frame.take(rows), source=source)

    def find_input_column_index(self, column_name: Hashable, *, is_link: bool = False) -> int | None:
        """In a result, find the column that was `column_name` in the input, even if a result column took that name."""
        for index, input_name in find_renamed_columns(self.frame.columns, is_link=is_link).items():
            if input_name == column_name:
                return index
        return self.find_column_index(column_name)

    def read_values(self, column_index: int) -> pa.Array:
        """Return a column as cleaned strings."""
        return clean_values(to_strings(self.frame.iloc[:, column_index]))


TableOrPath = pd.DataFrame | InputTable | Source | str | os.PathLike[str]
DecisionTables = TableOrPath | Sequence[TableOrPath] | None


def load_input_table(table: Any, parameter: str, expected_columns: Iterable[str]) -> InputTable:
    """Wrap a DataFrame, or read a file.

    Args:
        table: A table, a path, or the result of `read_table`.
        parameter: The keyword that `table` was passed as.
        expected_columns: Column names that help to locate the file's header.

    Raises:
        MatcherError: `table` has another type, or the file cannot be read.
    """
    if isinstance(table, InputTable):
        return table
    if is_table(table):
        return InputTable(to_frame(table), f"the {parameter} table")
    if not isinstance(table, Source | str | os.PathLike):
        raise MatcherError(
            "Expected a DataFrame or a path for ", Parameter(parameter), f", not {type(table).__name__}."
        )
    source = table if isinstance(table, Source) else read_table(table, columns_hint=expected_columns)
    source = source.promote_first_row()  # The alias list parser decides whether that row is a pair.
    return InputTable(source.frame, source.name, source)


def format_list(items: Sequence[str]) -> Message:
    """Join the first few `items` for a message, and count the rest."""
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    suffix = f"; and {omitted_count:,} more" if omitted_count > 0 else ""
    return Message(join_messages(items[:_MAX_LISTED_ITEMS], "; "), suffix)
