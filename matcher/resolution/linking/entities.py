"""The entities of a reference list: the things that a query can match."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.columns import PartitionedTable
from matcher.io.tables.result_columns import make_unique_names
from matcher.io.tables.row_keys import hash_whole_rows
from matcher.options import MAX_TOP_K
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


def build_reference_column_names(column_names: Iterable[Hashable]) -> list[str]:
    """Return a unique `ref_<column>` name for each of `column_names`."""
    return make_unique_names((f"ref_{name}" for name in column_names), ())


class Entities:
    """Rows with the same id are one entity. Without an id, rows that are equal in every column are one entity.

    Attributes:
        row_keys: A content hash for each row, which breaks ties.
        entity_of_row: Each row's entity index.
        has_several_rows: For each row, whether its record has another row.
    """

    def __init__(self, table: PartitionedTable, record_of_row: IntArray, record_keys: Int64Array) -> None:
        self.table = table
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

        self._record_of_row = record_of_row
        repeated_rows = hashed_rows[record_of_row[hashed_rows] >= 0]
        name_hashes = hash_strings(table.read_values(table.name_column, repeated_rows))
        spelling_keys = combine_hashes(name_hashes, record_of_row[repeated_rows])
        indices = self._select_representatives(repeated_rows, factorize_keys(spelling_keys).codes)
        self._spelling_keys, self._spelling_rows = spelling_keys[indices], repeated_rows[indices]  # sorted by key

        is_kept = (record_of_row >= 0) & ~self.has_several_rows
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
        """Return the values of `rows` as `ref_<column>` arrays. Row -1 gives missing values."""
        return {name: values.take(rows, allow_fill=True) for name, values in self._nullable_columns.items()}

    def _select_representatives(self, rows: IntArray, groups: IntArray) -> IntArray:
        """Return indices into `rows`, by group: one per entity, and at most MAX_TOP_K, since more are as ambiguous."""
        indices = find_group_argmin(pack_pairs(groups, self.entity_of_row[rows]), self.row_keys[rows])
        return indices[rank_within_runs(groups[indices]) < MAX_TOP_K]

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
