"""A distinct source is a trusted register: no two of its rows share a cluster."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter, validate_choice
from matcher.io.tables.row_keys import KeyedTable
from matcher.resolution.clustering.canonical_name import count_occurrences, make_keys_unique
from matcher.resolution.clustering.constrained import mark_conflicting_clusters
from matcher.runtime.arrays import BoolArray, Int64Array, IntArray, take_or_default, to_bool_mask
from matcher.runtime.hashing import combine_hashes, find_indices, hash_strings


def mark_distinct_sources(table: KeyedTable, distinct: str | Sequence[str] | None) -> list[BoolArray]:
    """Return a mask of the rows of each source in `distinct`. Raises MatcherError if `table` has no such source."""
    requested = distinct if isinstance(distinct, list | tuple | set) else [] if distinct is None else [distinct]
    if not requested:
        return []
    if table.source_column is None:
        raise MatcherError(Parameter("distinct"), " names a source, so pass a dict of source to table.")
    sources = table.sources.unique().to_pylist()
    names = sorted({str(name).strip() for name in requested})
    for name in names:
        validate_choice("distinct", name, tuple(sources))
    return [to_bool_mask(pc.equal(table.sources, name)) for name in names]


def compute_distinct_keys(table: KeyedTable, source_masks: Sequence[BoolArray]) -> list[Int64Array]:
    """Return for each source a key that is unique for each of its rows, and 0 for the other rows."""
    key_columns = []
    for mask in source_masks:
        keys = np.zeros(len(table), np.int64)
        keys[mask] = make_keys_unique(table.compute_tie_breakers(np.flatnonzero(mask)))
        key_columns.append(keys)
    return key_columns


def propagate_keys_to_copies(
    table: KeyedTable, key_columns: Sequence[Int64Array], record_of_row: IntArray, is_free: BoolArray
) -> list[Int64Array]:
    """Give the key of a distinct source's row to its copies, so that they can join no other row of that source.

    Scores cannot choose between "Norvale - Leeds" and "Norvale - Bristol", which are one record. A copy has a name
    that only one of the source's rows has: exactly, or else in its letters and digits. It is in that row's record,
    unless the source has several rows there. Only the rows of `is_free` take a key.
    """
    if not key_columns:
        return []
    names = table.read_values(table.name_column)
    letters = pc.replace_substring_regex(pc.utf8_lower(names), r"[^\pL\pN]+", "")
    name_hashes = [hash_strings(names), hash_strings(letters)]
    shared_columns = []
    for keys in key_columns:
        source_rows = np.flatnonzero((keys != 0) & (record_of_row >= 0))
        tied_rows = source_rows[count_occurrences(record_of_row[source_rows]) > 1]
        shared_keys = keys.copy()
        for hashes in name_hashes:
            record_hashes = combine_hashes(hashes, record_of_row)
            for row_hashes, originals in (
                (record_hashes, source_rows[count_occurrences(record_hashes[source_rows]) == 1]),
                (hashes, np.intersect1d(tied_rows, source_rows[count_occurrences(hashes[source_rows]) == 1])),
            ):
                rows = np.flatnonzero((shared_keys == 0) & is_free)
                shared_keys[rows] = take_or_default(
                    keys[originals], find_indices(row_hashes[originals], row_hashes[rows])
                )
        shared_columns.append(shared_keys)
    return shared_columns


def validate_distinct_rows(table: KeyedTable, key_columns: Sequence[Int64Array], must_link_labels: IntArray) -> None:
    """Raise MatcherError if two rows of a distinct source are must-linked. Every array has shape `(row_count,)`."""
    for keys in key_columns:
        rows = np.flatnonzero(mark_conflicting_clusters(keys, must_link_labels) & (keys != 0))
        if len(rows):
            rows = rows[np.lexsort((keys[rows], must_link_labels[rows]))[:2]]
            left, right = table.read_values(table.name_column, rows).to_pylist()
            raise MatcherError(
                f"The decisions join {left!r} and {right!r}, but ",
                Parameter("distinct"),
                " keeps the rows of their source apart.",
            )
