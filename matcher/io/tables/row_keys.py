"""Row identity across runs: a row's id, or else its raw name and compared values."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.spreadsheet import unescape_formulas
from matcher.runtime.arrays import Int64Array, IntArray, get_utf8_buffers
from matcher.runtime.hashing import combine_hashes, find_first_occurrences, hash_strings


def clean_values(strings: pa.Array) -> pa.Array:
    """Remove what a round trip through a file may add: formula escapes, outer spaces, CR and no-break spaces."""
    strings = pc.utf8_trim_whitespace(unescape_formulas(strings))
    for substring, replacement in (("\r", ""), ("\xa0", " ")):
        if (get_utf8_buffers(strings).data == substring.encode()[0]).any():  # much faster than a substring search
            strings = pc.replace_substring(strings, substring, replacement)
    return strings


def hash_columns(columns: Iterable[pa.Array], row_count: int) -> Int64Array:
    """Return one hash for each row of the string `columns`."""
    hashes = np.zeros(row_count, np.int64)
    for column in columns:
        hashes = combine_hashes(hashes, hash_strings(column))
    return hashes


def hash_whole_rows(frame: pd.DataFrame, row_indices: IntArray) -> Int64Array:
    """Hash the cleaned values of every column, for the selected rows."""
    columns = (clean_values(to_strings(column)) for _, column in frame.take(row_indices).items())
    return hash_columns(columns, len(row_indices))


@dataclass(frozen=True)
class KeyedTable:
    """A table and the columns that identify its rows."""

    frame: pd.DataFrame
    name_column: Hashable
    id_column: Hashable | None = None
    compared_columns: Sequence[Hashable] = ()
    source_column: Hashable | None = field(default=None, kw_only=True)  # ids are unique only within a source

    def __len__(self) -> int:
        return len(self.frame)

    def read_values(self, column_name: Hashable, row_indices: IntArray | None = None) -> pa.Array:
        """Return a column as cleaned strings, for `row_indices` or else for every row."""
        column = self.frame[column_name]
        return clean_values(to_strings(column if row_indices is None else column.take(row_indices)))

    @property
    def identifying_columns(self) -> list[Hashable]:
        """The columns that, with the name, identify a row that has no id."""
        source_columns = [] if self.source_column is None else [self.source_column]
        return list(dict.fromkeys([*source_columns, *self.compared_columns]))

    @cached_property
    def ids(self) -> pa.Array:
        return self.read_values(self.id_column)

    @cached_property
    def sources(self) -> pa.Array:
        return self.read_values(self.source_column)

    @cached_property
    def id_hashes(self) -> Int64Array:
        """The hash of each row's id and, if the table has sources, of its source."""
        hashes = hash_strings(self.ids)
        return hashes if self.source_column is None else combine_hashes(hashes, hash_strings(self.sources))

    def hash_identities(self, row_indices: IntArray) -> Int64Array:
        """Return hashes that are equal for rows that a decision cannot distinguish."""
        if self.id_column is not None:
            return self.id_hashes[row_indices]
        column_names = (self.name_column, *self.identifying_columns)
        return hash_columns((self.read_values(name, row_indices) for name in column_names), len(row_indices))

    def compute_tie_breakers(self, row_indices: IntArray) -> Int64Array:
        """Return hashes that differ between any two unequal rows, even if only whitespace differs."""
        if self.id_column is not None:
            return self.id_hashes[row_indices]
        columns = (to_strings(column) for _, column in self.frame.take(row_indices).items())
        return hash_columns(columns, len(row_indices))


def build_side_column_names(side: str, table: KeyedTable, column_names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Map each of `column_names`, except the name and id columns, to its name on one `side` of a review table."""
    reserved_names = ("name",) if table.id_column is None else ("name", "id")
    return {
        name: f"{side}_{name}_2" if str(name).casefold() in reserved_names else f"{side}_{name}"
        for name in column_names
        if name not in (table.name_column, table.id_column)
    }


def validate_ids(table: KeyedTable, location: str = "", parameter: str = "id") -> None:
    """Check the id column, if `table` has one.

    Args:
        table: The table to check.
        location: Text that follows the column name in an error, such as " of result.csv".
        parameter: The keyword that selected the id column.

    Raises:
        MatcherError: An id is blank or duplicated.
    """
    if table.id_column is None:
        return
    subject = ("The ", Parameter(parameter), f" column {table.id_column!r}{location}")
    if blank_count := pc.equal(table.ids, "").true_count:
        raise MatcherError(*subject, f" is blank in {blank_count:,} of its rows; every row needs a unique id.")
    counts = np.bincount(find_first_occurrences(table.id_hashes))
    if counts.max(initial=0) > 1:
        row = int(counts.argmax())
        scope = "" if table.source_column is None else f" in the source {table.sources[row].as_py()!r}"
        raise MatcherError(
            *subject,
            f" contains {table.ids[row].as_py()!r} {counts.max():,} times{scope}; every row needs a unique id.",
        )
