"""What the pages of both jobs have: the embedded input rows, the decisions in terms of those rows, and a histogram."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.row_keys import KeyedTable, build_side_column_names, hash_columns
from matcher.options import MAX_REVIEW_PAIRS
from matcher.resolution.decisions.parser import HEADER_ROW_INDEX, Decision, RowReference
from matcher.resolution.decisions.row_resolver import ResolvedDecision
from matcher.resolution.run import ReviewPairs
from matcher.runtime.arrays import IntArray, to_numpy
from matcher.scoring.scale import SCORE_SCALE, to_fixed_point_threshold

MAX_ROWS = 200_000
MAX_BYTES = 50_000_000  # of values in one table, before compression
_BIN_COUNT = 50


class Scope(Enum):
    """How much of a run the page data has."""

    FILE = auto()  # the rows that fit in MAX_ROWS and MAX_BYTES
    APP = auto()  # every row
    UPDATE = auto()  # of APP, only what the decisions and the threshold can change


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

    def select_rows(self, scope: Scope, get_priority_rows: Callable[[], IntArray]) -> IntArray:
        """Return the rows to embed, in input order. If not all fit, those of `get_priority_rows()` are kept first."""
        rows: IntArray = np.arange(self._row_count)
        if scope is not Scope.FILE:
            return rows
        row_bytes = np.sum([to_numpy(pc.binary_length(values)) for values in self._values.values()], axis=0)
        if len(rows) > MAX_ROWS or row_bytes.sum() > MAX_BYTES:
            rows = pd.unique(np.append(get_priority_rows(), rows))[:MAX_ROWS]
        return np.sort(rows[np.cumsum(row_bytes[rows]) <= MAX_BYTES])

    def encode_rows(self, rows: IntArray) -> dict[str, Any]:
        columns = [
            {"key": key, "isSource": name == self.source_column} | encode_column(name, self._values[name].take(rows))
            for name, key in self._keys
        ]
        # A spelling is the rows that only an id distinguishes.
        values = (self._values[name].take(rows) for name in (self._name_column, *self.value_keys))
        return {"columns": columns, "spellingOfRow": pd.factorize(hash_columns(values, len(rows)))[0].tolist()}

    def encode_reference(self, reference: RowReference, embedded_rows: IntArray) -> dict[str, Any]:
        values = {"name": reference.name, "id": reference.id}
        values |= {self.value_keys[name]: value for name, value in reference.values}
        if reference.source:
            values[self.value_keys[self.source_column]] = reference.source
        # A reference that omits a column must be saved as a manual one, in which a blank matches any value.
        is_manual = not reference.id and (reference.is_manual or len(reference.values) < len(self.value_keys))
        return {"values": values, "rows": embedded_rows[embedded_rows >= 0].tolist(), "isManual": is_manual}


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
    reasons_by_table: dict[int, list[str]] = {}

    def read_reason(decision: Decision) -> str:
        column_index = decision.table.find_column_index("reason")
        if column_index is None or decision.row_index == HEADER_ROW_INDEX:
            return "Earlier round."
        if id(decision.table) not in reasons_by_table:
            reasons_by_table[id(decision.table)] = decision.table.read_values(column_index).to_pylist()
        return reasons_by_table[id(decision.table)][decision.row_index]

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
        lines.append(
            {
                "answer": "withdrawn" if decision.is_withdrawn else "yes" if decision.is_match else "no",
                "left": left,
                "right": right,
                "isGroup": decision.is_group,
                "time": decision.action,
                "reason": read_reason(decision),
                "rowIndex": decision.row_index,
            }
        )
    return lines


def encode_questions(
    pairs: ReviewPairs, embedded_indices: tuple[IntArray, IntArray], *, is_group: bool
) -> list[dict[str, Any]]:
    """Encode the first pairs whose rows are embedded. With `is_group`, the right row heads a corporate group."""
    sides = (indices[rows].tolist() for indices, rows in zip(embedded_indices, pairs.row_pairs, strict=True))
    values = zip(*sides, (pairs.scores / SCORE_SCALE).tolist(), pairs.is_merged.tolist(), pairs.reasons, strict=True)
    return [
        {"left": left, "right": right, "score": score, "isMerged": is_merged, "reason": reason, "isGroup": is_group}
        for left, right, score, is_merged, reason in itertools.islice(values, MAX_REVIEW_PAIRS)
        if min(left, right) >= 0
    ]


def encode_column(column_name: Hashable, values: pa.Array) -> dict[str, Any]:
    encoded = values.dictionary_encode()
    column = {"label": str(column_name), "values": encoded.dictionary.to_pylist()}
    return column if len(encoded.dictionary) == len(values) else column | {"codes": to_numpy(encoded.indices).tolist()}


def build_histogram(scores: IntArray, threshold: float) -> dict[str, Any]:
    """Count the fixed-point `scores` in each bin, separately below and at or above `threshold`."""
    bins = np.minimum(scores.astype(np.int64) * _BIN_COUNT // SCORE_SCALE, _BIN_COUNT - 1)
    is_match = scores >= to_fixed_point_threshold(threshold)
    return {
        "threshold": float(threshold),
        "below": np.bincount(bins[~is_match], minlength=_BIN_COUNT).tolist(),
        "above": np.bincount(bins[is_match], minlength=_BIN_COUNT).tolist(),
    }
