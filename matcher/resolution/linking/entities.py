"""The entities of a reference list, which a query can match, and what the options say about their rows."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.columns import PartitionedTable
from matcher.io.tables.result_columns import make_unique_names
from matcher.io.tables.row_keys import hash_whole_rows
from matcher.names.normalization.rule_compiler import load_rules
from matcher.options import FitOptions, list_option_values
from matcher.runtime.arrays import (
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    factorize_keys,
    find_group_argmin,
    join_sorted_keys,
    pack_pairs,
    rank_within_runs,
    take_or_default,
    to_bool_mask,
)
from matcher.runtime.hashing import combine_hashes, hash_strings

if TYPE_CHECKING:
    from matcher.resolution.linking.periods import Periods

_MAX_NAMESAKES = 100  # entities of one record that become candidates; more are just as ambiguous


def build_reference_column_names(column_names: Iterable[Hashable]) -> list[str]:
    """Return a unique `ref_<column>` name for each of `column_names`."""
    return make_unique_names((f"ref_{name}" for name in column_names), ())


class EntityDetails(NamedTuple):
    """What the options `aliases`, `prefer` and `valid` say about each row. Each array is None without its option."""

    primary_rows: IntArray | None = None  # the reference's own row, which an alias row copies
    preference_ranks: IntArray | None = None  # 0 for the most preferred rows
    periods: "Periods | None" = None
    column_names: Sequence[Hashable] = ()  # that `prefer` and `valid` read


def read_details(table: PartitionedTable, options: FitOptions) -> tuple[PartitionedTable, EntityDetails]:
    """Return `table` with a further row for each alias, and the details of its rows."""
    if options.aliases is None and options.valid is None and not options.prefer:
        return table, EntityDetails()
    # Imported here, so that a plain link starts sooner.
    from matcher.resolution.linking.aliases import append_alias_rows
    from matcher.resolution.linking.periods import parse_bound_columns, read_periods
    from matcher.resolution.linking.preferences import compute_preference_ranks, parse_preferences

    placeholders = load_rules(options.settings).placeholders
    preferences = parse_preferences(table.frame, list_option_values(options.prefer))
    bound_columns = () if options.valid is None else parse_bound_columns(table.frame, options.valid)
    primary_rows = None
    if options.aliases is not None:
        table, primary_rows = append_alias_rows(table, options.aliases, bound_columns)
    return table, EntityDetails(
        primary_rows,
        compute_preference_ranks(table.frame, preferences, placeholders) if preferences else None,
        read_periods(table, bound_columns, placeholders) if bound_columns else None,
        [*(preference.column_name for preference in preferences), *bound_columns],
    )


class Entities:
    """Rows with the same id are one entity. Without an id, rows that are equal in every column are one entity.

    Attributes:
        row_keys: A content hash for each row, which breaks ties.
        entity_of_row: Each row's entity index.
        has_several_rows: For each row, whether its record has another row.
        primary_rows: For each row, the reference's own row. The two differ for an alias.
        has_aliases: Whether an alias table was given.
        preference_ranks: For each row, the best rank of its entity's rows under `prefer`; or None.
    """

    def __init__(
        self,
        table: PartitionedTable,
        record_of_row: IntArray,
        record_keys: Int64Array,
        details: EntityDetails | None = None,
    ) -> None:
        self.table = table
        self.details = details or EntityDetails()
        primary_rows, preference_ranks, periods, _ = self.details
        self.has_aliases = primary_rows is not None
        self.primary_rows = np.arange(len(table), dtype=np.int32) if primary_rows is None else primary_rows
        # A record's key identifies its row only if it has no other row, so the other rows are hashed whole.
        self.has_several_rows = np.bincount(record_of_row + 1)[record_of_row + 1] > 1
        hashed_rows = np.flatnonzero(self.has_several_rows | (record_of_row < 0))
        self.row_keys = take_or_default(record_keys, record_of_row)
        self.row_keys[hashed_rows] = combine_hashes(
            self.row_keys[hashed_rows], hash_whole_rows(table.frame, hashed_rows)
        )
        entity_keys = self.row_keys
        if table.id_column is not None:
            entity_keys = np.where(to_bool_mask(pc.equal(table.ids, "")), self.row_keys, table.id_hashes)
        self.entity_of_row = factorize_keys(entity_keys).codes
        self.preference_ranks = None
        if preference_ranks is not None:
            best_rows = find_group_argmin(self.entity_of_row, preference_ranks)
            self.preference_ranks = preference_ranks[best_rows][self.entity_of_row]

        # A record with several rows contributes representatives. With periods, each row may be the only valid one.
        self._record_of_row = record_of_row
        is_represented = self.has_several_rows & (record_of_row >= 0) & (periods is None)
        repeated_rows = np.flatnonzero(is_represented)
        name_hashes = hash_strings(table.read_values(table.name_column, repeated_rows))
        spelling_keys = combine_hashes(name_hashes, record_of_row[repeated_rows])
        indices = self._select_representatives(repeated_rows, factorize_keys(spelling_keys).codes)
        self._spelling_keys, self._spelling_rows = spelling_keys[indices], repeated_rows[indices]  # sorted by key

        is_kept = (record_of_row >= 0) & ~is_represented
        is_kept[repeated_rows[self._select_representatives(repeated_rows, record_of_row[repeated_rows])]] = True
        rows = np.flatnonzero(is_kept)
        self._rows_by_record = rows[np.argsort(record_of_row[rows])]
        self._record_offsets = compute_offsets(np.bincount(record_of_row[rows], minlength=len(record_keys)))

    def expand_records(self, records: IntArray) -> tuple[IntArray, IntArray]:
        """Return one row for each entity of each of `records`, and that record's position in `records`."""
        counts = self._record_offsets[records + 1] - self._record_offsets[records]
        rows = self._rows_by_record[concatenate_ranges(self._record_offsets[records], counts)]
        return rows, np.repeat(np.arange(len(records)), counts)

    def find_rows_by_spelling(self, rows: IntArray, name_hashes: Int64Array) -> tuple[IntArray, IntArray]:
        """Find the rows that share a record of several rows with one of `rows`, and have its entry in `name_hashes`.

        Returns:
            For each such row, the position in `rows`, and the row.
        """
        keys = combine_hashes(name_hashes, self._record_of_row[rows])
        return join_sorted_keys(self._spelling_keys, self._spelling_rows, keys)

    def select_linkable_rows(self) -> IntArray:
        """Return every row that a link can return without a decision."""
        return np.union1d(self._rows_by_record, self._spelling_rows)

    def get_result_columns(self, rows: IntArray) -> dict[str, Any]:
        """Return the values of `rows` as `ref_<column>` arrays, after any `matched_name`. Row -1 is missing."""
        columns = {}
        if self.has_aliases:
            columns["matched_name"] = self.table.frame[self.table.name_column].array.take(rows, allow_fill=True)
        rows = take_or_default(self.primary_rows, rows, -1)
        return columns | {name: values.take(rows, allow_fill=True) for name, values in self._nullable_columns.items()}

    @property
    def primary_frame(self) -> pd.DataFrame:
        """The rows that are not aliases. They come first."""
        return self.table.frame.iloc[: self.primary_rows.max(initial=-1) + 1]

    def _select_representatives(self, rows: IntArray, groups: IntArray) -> IntArray:
        """Return indices into `rows`, by group: one for each of the most preferred entities."""
        is_alias = self.primary_rows[rows] != rows
        indices = find_group_argmin(pack_pairs(groups, self.entity_of_row[rows]), is_alias, self.row_keys[rows])
        if self.preference_ranks is not None:
            indices = indices[np.lexsort((self.preference_ranks[rows[indices]], groups[indices]))]
        return indices[rank_within_runs(groups[indices]) < _MAX_NAMESAKES]

    @cached_property
    def _nullable_columns(self) -> dict[str, Any]:
        frame = self.table.frame
        columns: dict[str, Any] = {}
        for name, (_, column) in zip(build_reference_column_names(frame.columns), frame.items(), strict=True):
            values: Any = column.array
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
                values = pd.array(column.to_numpy())  # a missing match must not turn integers into floats
            elif isinstance(values, pd.arrays.ArrowExtensionArray) and isinstance(pa.array(values), pa.ChunkedArray):
                values = pd.array(pa.array(values).combine_chunks(), column.dtype)  # or each take() would combine them
            columns[name] = values
        return columns
