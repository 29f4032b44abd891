"""A distinct source is a trusted register: no two of its rows share a cluster."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter, validate_choice
from matcher.io.tables.row_keys import KeyedTable
from matcher.resolution.clustering.canonical_name import make_keys_unique
from matcher.resolution.clustering.constrained import mark_conflicting_clusters
from matcher.runtime.arrays import BoolArray, Int64Array, IntArray, to_bool_mask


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
