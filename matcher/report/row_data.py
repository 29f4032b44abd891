"""The input rows that a page embeds, and the run's decisions in terms of those rows."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.row_keys import KeyedTable, build_side_column_names, hash_columns
from matcher.resolution.decisions.parser import HEADER_ROW_INDEX, RowReference
from matcher.resolution.decisions.row_resolver import ResolvedDecision
from matcher.runtime.arrays import Int64Array, IntArray, to_numpy

MAX_ROWS = 200_000
MAX_BYTES = 50_000_000  # of values in one table, before compression


class PageTable:
    """The columns of a table that identify a row in a decisions file."""

    def __init__(self, table: KeyedTable, references: Iterable[RowReference]) -> None:
        """The page needs every column that one of `references` uses, to save that reference again."""
        referenced_columns = [name for reference in references for name, _ in reference.values]
        self.source_column = table.source_column
        value_columns = dict.fromkeys([*table.identifying_columns, *referenced_columns])
        self.value_keys = {
            name: side_name.removeprefix("left_")
            for name, side_name in build_side_column_names("left", table, value_columns).items()
        }
        self._keys: list[tuple[Hashable, str]] = [(table.name_column, "name"), *self.value_keys.items()]
        if table.id_column is not None:
            self._keys.insert(1, (table.id_column, "id"))
        self._values = {name: table.read_values(name) for name, _ in self._keys}
        self._row_count = len(table)
        self._name_column = table.name_column

    def hash_values(self) -> Int64Array:
        """Return hashes that are equal for rows that only an id distinguishes."""
        return hash_columns((self._values[name] for name in (self._name_column, *self.value_keys)), self._row_count)

    def limit_rows(self, rows: IntArray) -> IntArray:
        """Return as many of the first `rows` as fit in a page."""
        rows = rows[:MAX_ROWS]
        row_bytes = sum(to_numpy(pc.binary_length(values))[rows] for values in self._values.values())
        return rows[np.cumsum(row_bytes) <= MAX_BYTES]

    def encode_rows(self, rows: IntArray, member_of_row: IntArray) -> dict[str, Any]:
        columns = [
            {"key": key, "label": str(name), "isSource": name == self.source_column}
            | _encode_column(self._values[name].take(rows))
            for name, key in self._keys
        ]
        return {"columns": columns, "memberOfRow": member_of_row.tolist()}

    def encode_reference(self, reference: RowReference, embedded_rows: IntArray) -> dict[str, Any]:
        values = {"name": reference.name, "id": reference.id}
        values |= {self.value_keys[name]: value for name, value in reference.values}
        if reference.source:
            values[self.value_keys[self.source_column]] = reference.source
        # A reference that omits a column must be saved as a manual one, in which a blank matches any value.
        is_manual = not reference.id and (reference.is_manual or len(reference.values) < len(self.value_keys))
        return {"values": values, "rows": embedded_rows[embedded_rows >= 0].tolist(), "isManual": is_manual}


def factorize_in_order(keys: IntArray) -> IntArray:
    codes: IntArray = pd.factorize(keys)[0]
    return codes


def invert_selection(rows: IntArray, row_count: int) -> IntArray:
    """Return each row's index in `rows`, or -1."""
    indices = np.full(row_count, -1)
    indices[rows] = np.arange(len(rows))
    return indices


def encode_decisions(
    decisions: Sequence[ResolvedDecision],
    tables: tuple[PageTable, PageTable],
    embedded_indices: tuple[IntArray, IntArray],
    *,
    is_partitioned: bool,
) -> list[dict[str, Any]]:
    """Encode the run's decisions. `embedded_indices` maps each side's input rows to the page's rows."""
    lines = []
    for decision, *side_rows in decisions:
        if decision.row_index == HEADER_ROW_INDEX and not all(map(len, side_rows)):
            continue  # the header of an alias list
        # Bare names apply in each partition separately, so they imply nothing about two given rows.
        if is_partitioned and decision.has_bare_names:
            side_rows = [rows[:0] for rows in side_rows]
        left, right = (
            None if reference is None else table.encode_reference(reference, indices[rows])
            for reference, table, indices, rows in zip(
                (decision.left, decision.right), tables, embedded_indices, side_rows, strict=True
            )
        )
        lines.append({"isMatch": decision.is_match, "left": left, "right": right})
    return lines


def _encode_column(values: pa.Array) -> dict[str, Any]:
    encoded = values.dictionary_encode()
    if len(encoded.dictionary) == len(values):
        return {"values": values.to_pylist()}
    return {"values": encoded.dictionary.to_pylist(), "codes": to_numpy(encoded.indices).tolist()}
