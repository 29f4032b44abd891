"""Match the current rows to the rows of a previous result."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import InputTable
from matcher.io.tables.column_lookup import find_column_indices
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.row_keys import KeyedTable, clean_values, hash_columns, validate_ids
from matcher.io.tables.spreadsheet import SCIENTIFIC_NOTATION_PATTERN, strip_leading_zeros, unescape_formulas
from matcher.resolution.clustering.canonical_name import make_keys_unique
from matcher.resolution.decisions.cluster_constraints import DecisionArrays
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    factorize_keys,
    find_group_argmin,
    pack_pairs,
    take_or_default,
    to_bool_mask,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes, find_first_occurrences, find_indices, hash_strings

_SALT_SEED = 1


@dataclass(frozen=True)
class PreviousResult:
    """The previous clusters, numbered in order of their id hashes, and the current rows that belong to them."""

    ids: pa.Array  # this and the next field have one entry for each previous row
    canonical_names: pa.Array
    row_of_cluster: IntArray  # this and the next four fields have one entry for each previous cluster
    id_hashes: Int64Array
    canonical_name_hashes: Int64Array
    is_name_edited: BoolArray  # none of the cluster's rows had its canonical name, so a person entered it
    sizes: IntArray
    cluster_of_row: IntArray  # for each current row; -1 if it is new
    is_unchanged: BoolArray  # for each current row
    name_hashes: Int64Array  # for each current row
    changed_rows: IntArray  # the current rows whose id is known but whose values differ
    changed_names: pa.Array  # their previous raw names
    gone_count: int  # of previous rows that match no current row
    missing_sources: list[str]  # those that only the previous result has
    warnings: list[str]
    salt: int

    def mark_canonical_names(self, clusters: IntArray) -> BoolArray:
        """Mark the current rows whose name is the canonical name of their entry in `clusters`, which may be -1."""
        return np.asarray((clusters >= 0) & (take_or_default(self.canonical_name_hashes, clusters) == self.name_hashes))

    def label_unchanged_records(
        self, record_of_row: IntArray, record_count: int, decisions: DecisionArrays | None = None
    ) -> IntArray:
        """Return for each record the previous cluster of its rows.

        It is -1 unless the rows are unchanged, share one cluster, and are not released by a withdrawal in `decisions`.
        """
        is_named = record_of_row >= 0
        records = record_of_row[is_named]
        row_labels, is_released = release_rows(np.where(self.is_unchanged, self.cluster_of_row, -1), decisions)
        row_labels = np.where(is_released, -1, row_labels)[is_named]
        labels = np.empty(record_count, np.int32)
        labels[records] = row_labels
        labels[records[labels[records] != row_labels]] = -1
        return labels


class _HashedRows(NamedTuple):
    """Some rows of a table, and the hash of each one's cleaned values in the columns that are matched."""

    table: KeyedTable
    rows: IntArray
    hashes: Int64Array

    def take_rows(self, indices: IntArray) -> "_HashedRows":
        return _HashedRows(self.table, self.rows[indices], self.hashes[indices])


def compute_salt(id_hashes: Int64Array) -> int:
    """Return a salt that differs between results, so that a retired id is not generated again.

    The salts of disjoint sets of ids add up to that of their union, modulo 2**64.
    """
    return int(combine_hashes(id_hashes, _SALT_SEED).sum())


def validate_previous_table(previous_table: InputTable, current: KeyedTable) -> None:
    """Raise MatcherError unless `previous_table` has the result columns and the name and id columns of `current`."""
    for column_name in ("cluster_id", "canonical_name", current.id_column):
        if column_name is not None:
            _require_column(previous_table, column_name)
    if previous_table.find_column_index(current.name_column) is None:
        raise MatcherError(
            f"There is no column {current.name_column!r} in {previous_table.title}. Give the column of names its "
            "previous heading with ",
            Parameter("rename"),
            ", or use ",
            Parameter("append", True),
            " if the input has only new rows.",
        )


def rename_own_source(previous_table: InputTable, current: KeyedTable) -> InputTable:
    """If the previous run's single input had its own column `source`, rename it as stacking the inputs now has."""
    index = None if current.source_column is None else previous_table.find_column_index(current.source_column)
    own_name = f"input_{current.source_column}"
    if (
        index is None
        or previous_table.find_column_index(own_name) is not None
        or not find_column_indices(current.frame.columns, own_name)
        or pc.is_in(previous_table.read_values(index), current.sources.unique()).true_count
    ):
        return previous_table
    return replace(
        previous_table, frame=previous_table.frame.rename(columns={previous_table.frame.columns[index]: own_name})
    )


def compute_join_keys(previous_table: InputTable, current: KeyedTable) -> tuple[Int64Array, Int64Array, pa.Array]:
    """Return keys by which both tables can be partitioned.

    `match_previous_rows` matches only rows with equal keys, so it can run on any partition that splits neither a key
    nor a previous cluster.

    Returns:
        The key of each current row, the key of each previous row, and the hash of each previous row's cluster id,
        which is null if the id is blank.
    """
    has_ids = current.id_column is not None
    key_columns = [current.id_column] if has_ids else [current.name_column, *current.compared_columns]
    previous = KeyedTable(_select_input_columns(previous_table, key_columns), current.name_column)
    key_columns = list(previous.frame.columns)
    current_keys, previous_keys = (
        _hash_without_zeros(table, key_columns, np.arange(len(table))) for table in (current, previous)
    )
    ids = previous_table.read_values(_require_column(previous_table, "cluster_id"))
    return current_keys, previous_keys, pa.array(hash_strings(ids), mask=_mark_empty(ids))


def match_previous_rows(previous_table: InputTable, current: KeyedTable, is_blank: BoolArray) -> PreviousResult:
    """Find each current row in a previous result, by id or else by name and compared values.

    Args:
        previous_table: A result of `dedupe`. Its rows with a blank cluster id are ignored.
        current: The current rows.
        is_blank: Whether each current row has no name.

    Raises:
        MatcherError: The previous ids are damaged or duplicated, or indistinguishable rows are in different clusters.
    """
    ids = previous_table.read_values(_require_column(previous_table, "cluster_id"))
    has_id = ~_mark_empty(ids)
    ids = ids.filter(has_id)
    name_column = previous_table.frame.iloc[:, _require_column(previous_table, "canonical_name")]
    canonical_names = unescape_formulas(to_strings(name_column)).filter(has_id)
    frame = _select_input_columns(previous_table, current.frame.columns.unique())[has_id]
    compared_columns: list[Hashable] = [name for name in current.compared_columns if name in list(frame.columns)]
    source_columns: list[Hashable] = [] if current.source_column is None else [current.source_column]
    previous = KeyedTable(
        frame, current.name_column, current.id_column, compared_columns, source_column=current.source_column
    )
    if source_columns and current.source_column not in frame.columns:
        frame[current.source_column] = _infer_previous_source(current, previous)
    id_hashes = hash_strings(ids)
    representative_rows, labels = factorize_keys(id_hashes)

    # Cleaning a column takes longer than matching it, so each is hashed once.
    other_columns = [*compared_columns, *source_columns] if current.id_column is None else compared_columns
    value_columns = [current.name_column, *other_columns]
    name_hashes = [hash_strings(table.read_values(table.name_column)) for table in (current, previous)]
    current_values, previous_values = (
        _HashedRows(table, np.arange(len(table)), combine_hashes(hashes, _hash_exactly(table, other_columns)))
        for table, hashes in zip((current, previous), name_hashes, strict=True)
    )
    if current.id_column is None:
        key_columns = value_columns
        matches, unmatched_rows = _match_by_values(
            current_values, previous_values, key_columns, is_blank, labels, previous_table.title
        )
        is_unchanged = matches >= 0
    else:
        key_columns = [current.id_column, *source_columns]
        matches, unmatched_rows = match_by_ids(current, previous)
        is_unchanged = _mark_unchanged_rows(current_values, previous_values, value_columns, matches)
    warnings = _check_rounded_values(previous, key_columns, unmatched_rows, previous_table, np.flatnonzero(has_id))
    validate_ids(previous, f" of {previous_table.title}")

    canonical_hashes, is_raw_name = _hash_canonical_names(previous, canonical_names, name_hashes[1], labels)
    is_empty = _mark_empty(canonical_names)
    sizes = np.bincount(labels, minlength=len(representative_rows))
    # If a person edited the canonical name on only some of a cluster's rows, the edit takes precedence.
    rows = np.flatnonzero(sizes[labels] > 1)
    rows = rows[find_group_argmin(labels[rows], is_empty[rows], is_raw_name[rows], canonical_hashes[rows])]
    representative_rows[labels[rows]] = rows
    changed_rows = np.flatnonzero((matches >= 0) & ~is_unchanged)
    return PreviousResult(
        ids=ids,
        canonical_names=canonical_names,
        row_of_cluster=representative_rows,
        id_hashes=id_hashes[representative_rows],
        canonical_name_hashes=canonical_hashes[representative_rows],
        is_name_edited=~(is_raw_name | is_empty)[representative_rows],
        sizes=sizes,
        cluster_of_row=take_or_default(labels, matches, -1),
        is_unchanged=is_unchanged,
        name_hashes=name_hashes[0],
        changed_rows=changed_rows,
        changed_names=previous.read_values(current.name_column, matches[changed_rows]),
        gone_count=len(unmatched_rows),
        missing_sources=_find_missing_sources(current, previous) if source_columns else [],
        warnings=warnings,
        salt=compute_salt(id_hashes[representative_rows]),
    )


def match_by_ids(current: KeyedTable, previous: KeyedTable) -> tuple[IntArray, IntArray]:
    """Return for each current row the previous row that has its id and source, or -1; and the other previous rows."""
    key_columns = [name for name in (current.id_column, current.source_column) if name is not None]
    current_ids, previous_ids = (
        _HashedRows(table, np.arange(len(table)), table.id_hashes) for table in (current, previous)
    )
    return _match_rows(current_ids, previous_ids, key_columns)


def assign_previous_labels(previous: PreviousResult, record_of_row: IntArray, is_distinguished: BoolArray) -> IntArray:
    """Return for each row the previous cluster that it stays in, or -1 if the scores determine its cluster.

    A new or changed row joins the cluster of the majority of its record's unchanged rows, not counting those that the
    decisions distinguish from it (`is_distinguished`).
    """
    labels = np.where(previous.is_unchanged, previous.cluster_of_row, -1)
    unassigned_rows = np.flatnonzero((labels < 0) & (record_of_row >= 0))
    is_counted = (labels >= 0) & ~is_distinguished & np.isin(record_of_row, record_of_row[unassigned_rows])
    pairs, row_counts = np.unique(pack_pairs(record_of_row[is_counted], labels[is_counted]), return_counts=True)
    records, clusters = unpack_pairs(pairs)
    most_frequent = find_group_argmin(records, -row_counts, clusters)
    cluster_of_record = np.full(record_of_row.max(initial=0) + 1, -1)
    cluster_of_record[records[most_frequent]] = clusters[most_frequent]
    labels[unassigned_rows] = cluster_of_record[record_of_row[unassigned_rows]]
    return labels


def release_rows(previous_labels: IntArray, decisions: DecisionArrays | None) -> tuple[IntArray, BoolArray]:
    """Apply the withdrawals in `decisions` to each row's previous cluster.

    Returns:
        `previous_labels`, with -1 for the cluster of a row whose removal is withdrawn, so that it joins another like a
        new row; and a mask of the rows of the previous clusters that a withdrawn yes or no had joined or divided.
    """
    if decisions is None:
        return previous_labels, np.zeros(len(previous_labels), bool)
    labels = np.where(np.isin(previous_labels, previous_labels[decisions.reinstated_rows]), -1, previous_labels)
    return labels, np.isin(labels, labels[decisions.released_rows]) & (labels >= 0)


def _infer_previous_source(current: KeyedTable, previous: KeyedTable) -> str:
    """Return the current source with most rows in `previous`, which is the result of a single input."""
    column_names = [name for name in (current.name_column, current.id_column) if name is not None]
    current_keys, previous_keys = (
        _hash_without_zeros(table, column_names, np.arange(len(table))) for table in (current, previous)
    )
    counts = current.sources.filter(np.isin(current_keys, previous_keys)).value_counts().to_pylist()
    return str(max(counts, key=lambda item: (item["counts"], item["values"]))["values"]) if counts else ""


def _find_missing_sources(current: KeyedTable, previous: KeyedTable) -> list[str]:
    return sorted(set(previous.sources.unique().to_pylist()) - {"", *current.sources.unique().to_pylist()})


def _mark_empty(strings: pa.Array) -> BoolArray:
    return to_bool_mask(pc.equal(strings, ""))


def _require_column(table: InputTable, column_name: Hashable) -> int:
    column_index = table.find_column_index(column_name)
    if column_index is None:
        raise MatcherError(
            f"There is no column {column_name!r} in {table.title}: ",
            Parameter("previous"),
            " takes a result of dedupe.",
        )
    return column_index


def _select_input_columns(table: InputTable, column_names: Iterable[Hashable]) -> pd.DataFrame:
    """Return those of the input columns `column_names` that the result `table` has, under their input names."""
    indices = {name: index for name in column_names if (index := table.find_input_column_index(name)) is not None}
    return table.frame.iloc[:, list(indices.values())].set_axis(list(indices), axis=1)


def _hash_exactly(table: KeyedTable, column_names: list[Hashable], rows: IntArray | None = None) -> Int64Array:
    return hash_columns((table.read_values(name, rows) for name in column_names), len(table if rows is None else rows))


def _hash_without_zeros(table: KeyedTable, column_names: list[Hashable], rows: IntArray) -> Int64Array:
    return hash_columns((strip_leading_zeros(table.read_values(name, rows)) for name in column_names), len(rows))


def _hash_canonical_names(
    previous: KeyedTable, canonical_names: pa.Array, name_hashes: Int64Array, labels: IntArray
) -> tuple[Int64Array, BoolArray]:
    """Return the hash of each previous row's cleaned canonical name, and whether a row of its cluster has that name."""
    is_raw_name = to_bool_mask(pc.equal(canonical_names, to_strings(previous.frame[previous.name_column])))
    rows = np.flatnonzero(~is_raw_name)
    hashes = name_hashes.copy()
    hashes[rows] = hash_strings(clean_values(canonical_names.take(rows)))
    is_raw_name[rows] = find_indices(combine_hashes(name_hashes, labels), combine_hashes(hashes, labels)[rows]) >= 0
    return hashes, is_raw_name


def _mark_unchanged_rows(
    current: _HashedRows, previous: _HashedRows, column_names: list[Hashable], matches: IntArray
) -> BoolArray:
    """Mark the current rows whose values equal those of their match, ignoring leading zeros."""
    is_unchanged = matches >= 0
    rows = np.flatnonzero(is_unchanged & (current.hashes != take_or_default(previous.hashes, matches)))
    current_hashes = _hash_without_zeros(current.table, column_names, rows)
    is_unchanged[rows] = current_hashes == _hash_without_zeros(previous.table, column_names, matches[rows])
    return is_unchanged


def _match_rows(
    current: _HashedRows, previous: _HashedRows, column_names: list[Hashable], *, one_to_one: bool = False
) -> tuple[IntArray, IntArray]:
    """Match rows on `column_names`: exactly, and then without the leading zeros that a spreadsheet strips.

    Returns:
        For each of `current.rows`, its match in `previous.rows` or -1; and the unmatched `previous.rows`.
    """

    def match_hashes(current_hashes: Int64Array, previous_hashes: Int64Array, rows: IntArray) -> tuple[IntArray, ...]:
        if one_to_one:
            current_hashes, previous_hashes = make_keys_unique(current_hashes), make_keys_unique(previous_hashes)
        is_unmatched = find_indices(current_hashes, previous_hashes) < 0
        return take_or_default(rows, find_indices(previous_hashes, current_hashes), -1), rows[is_unmatched]

    matches, unmatched_rows = match_hashes(current.hashes, previous.hashes, previous.rows)
    pending = np.flatnonzero(matches < 0)
    matches[pending], unmatched_rows = match_hashes(
        _hash_without_zeros(current.table, column_names, current.rows[pending]),
        _hash_without_zeros(previous.table, column_names, unmatched_rows),
        unmatched_rows,
    )
    return matches, unmatched_rows


def _match_by_values(
    current: _HashedRows,
    previous: _HashedRows,
    column_names: list[Hashable],
    is_blank: BoolArray,
    previous_labels: IntArray,
    title: str,
) -> tuple[IntArray, IntArray]:
    """Like `_match_rows` for all rows of tables that have no id column."""
    matches = np.full(len(is_blank), -1)
    named_rows = np.flatnonzero(~is_blank)
    matches[named_rows], unmatched_rows = _match_rows(current.take_rows(named_rows), previous, column_names)

    representative_rows = find_first_occurrences(previous.hashes)
    ambiguous_rows = np.flatnonzero(previous_labels != previous_labels[representative_rows])
    ambiguous_rows = np.setdiff1d(ambiguous_rows, unmatched_rows)
    if len(ambiguous_rows):
        name = previous.table.read_values(previous.table.name_column, ambiguous_rows[:1])[0].as_py()
        raise MatcherError(
            f"Rows named {name!r} are in different clusters of {title}, and this run cannot distinguish them; use the ",
            Parameter("id"),
            " and ",
            Parameter("compare"),
            " of that run.",
        )

    # Rows with no name are distinguished only by their other columns.
    blank_rows = np.flatnonzero(is_blank)
    unmatched_rows = unmatched_rows[np.argsort(previous_labels[unmatched_rows], kind="stable")]
    column_names = list(previous.table.frame.columns)
    current, previous = (
        _HashedRows(table, rows, _hash_exactly(table, column_names, rows))
        for table, rows in ((current.table, blank_rows), (previous.table, unmatched_rows))
    )
    matches[blank_rows], unmatched_rows = _match_rows(current, previous, column_names, one_to_one=True)
    return matches, unmatched_rows


def _check_rounded_values(
    previous: KeyedTable,
    column_names: list[Hashable],
    unmatched_rows: IntArray,
    table: InputTable,
    source_rows: IntArray,
) -> list[str]:
    """Return a warning if an unmatched row has a value in scientific notation. If that value is an id, raise."""
    for column_name in column_names:
        values = previous.read_values(column_name, unmatched_rows)
        rounded_indices = np.flatnonzero(to_bool_mask(pc.match_substring_regex(values, SCIENTIFIC_NOTATION_PATTERN)))
        if len(rounded_indices):
            first_index = rounded_indices[unmatched_rows[rounded_indices].argmin()]
            cause = (
                f"A spreadsheet has rounded {column_name!r} in {table.title}, as to {values[first_index].as_py()} "
                f"on line {table.get_line_number(source_rows[unmatched_rows[first_index]])}"
            )
            if previous.id_column is not None:
                raise MatcherError(f"{cause}; give ", Parameter("previous"), " the file as it was written.")
            return [f"{cause}, so those rows count as new."]
    return []
