"""Compare the current clusters with the previous ones: inherit ids, list the changes, and reject an input that lost
too much.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from matcher.blocking.name_candidates import compute_name_cosines
from matcher.errors import MatcherError, Parameter
from matcher.fields.table_encoder import EncodedTable
from matcher.resolution.incremental.previous_result import PreviousResult
from matcher.runtime.arrays import (
    BoolArray,
    IntArray,
    factorize_keys,
    find_group_argmin,
    pack_pairs,
    take_or_default,
    take_or_null,
    to_string_array,
)
from matcher.runtime.parallel import Workers

CHANGE_TYPES = ("merged", "split", "joined", "new", "gone")
MERGED, SPLIT, JOINED, NEW, GONE = range(len(CHANGE_TYPES))


class IdInheritance(NamedTuple):
    """One entry for each pair of a previous cluster and a current cluster that share rows."""

    previous_clusters: IntArray
    clusters: IntArray
    row_counts: IntArray
    is_successor: BoolArray  # the current cluster has the largest part of the previous one
    keeps_id: BoolArray


class Changes(NamedTuple):
    """One entry for each row of the changes table."""

    change_types: IntArray  # indices into CHANGE_TYPES
    clusters: IntArray  # -1 for GONE
    previous_clusters: IntArray  # -1 for JOINED and NEW
    row_counts: IntArray


def compute_id_inheritance(
    previous_labels: IntArray, labels: IntArray, is_unchanged: BoolArray, has_canonical_name: BoolArray
) -> IdInheritance:
    """Decide which current cluster inherits each previous id.

    A previous cluster's successor is the cluster with most of its unchanged rows. Ties break on most of its rows, its
    canonical name, and the lowest key. A successor of several clusters keeps one id by the same counts, and the other
    ids are retired.

    Args:
        previous_labels: Each row's previous cluster, or -1 for a new row.
        labels: Each row's current cluster.
        is_unchanged: Whether each row's name and compared values are as in the previous result.
        has_canonical_name: Whether each row's raw name is its previous cluster's canonical name.
    """
    rows = np.flatnonzero(previous_labels >= 0)
    representative_indices, entry_of_row = factorize_keys(pack_pairs(previous_labels[rows], labels[rows]))
    entry_count = len(representative_indices)
    previous_clusters = previous_labels[rows[representative_indices]]
    clusters = labels[rows[representative_indices]]
    row_counts = np.bincount(entry_of_row, minlength=entry_count)
    unchanged_counts = np.bincount(entry_of_row[is_unchanged[rows]], minlength=entry_count)
    lacks_canonical_name = np.bincount(entry_of_row[has_canonical_name[rows]], minlength=entry_count) == 0

    successors = find_group_argmin(previous_clusters, -unchanged_counts, -row_counts, lacks_canonical_name, clusters)
    best_successors = find_group_argmin(
        clusters[successors], -unchanged_counts[successors], -row_counts[successors], previous_clusters[successors]
    )
    is_successor = np.zeros(entry_count, bool)
    is_successor[successors] = True
    keeps_id = np.zeros(entry_count, bool)
    keeps_id[successors[best_successors]] = True
    return IdInheritance(previous_clusters, clusters, row_counts, is_successor, keeps_id)


def compute_changes(inheritance: IdInheritance, previous: PreviousResult, labels: IntArray) -> Changes:
    """List the differences between `previous` and `labels`, which has each row's current cluster."""
    has_new_id = ~inheritance.keeps_id
    moved = Changes(
        np.where(inheritance.is_successor, MERGED, SPLIT)[has_new_id],
        inheritance.clusters[has_new_id],
        inheritance.previous_clusters[has_new_id],
        inheritance.row_counts[has_new_id],
    )
    clusters, new_row_counts = np.unique(labels[previous.cluster_of_row < 0], return_counts=True)
    change_types = np.where(np.isin(clusters, inheritance.clusters), JOINED, NEW)
    added = Changes(change_types, clusters, np.full(len(clusters), -1), new_row_counts)
    gone = np.flatnonzero(np.bincount(inheritance.previous_clusters, minlength=len(previous.sizes)) == 0)
    removed = Changes(np.full(len(gone), GONE), np.full(len(gone), -1), gone, previous.sizes[gone])
    return Changes(*map(np.concatenate, zip(moved, added, removed, strict=True)))


def build_changes_table(
    changes: Changes, previous: PreviousResult, row_of_cluster: IntArray, ids: pa.Array, names: pa.Array
) -> pd.DataFrame:
    """Format `changes`, sorted by type and cluster.

    Args:
        changes: The result of `compute_changes`.
        previous: The previous result.
        row_of_cluster: Any one row of each current cluster.
        ids: Each row's cluster id.
        names: Each row's canonical name.
    """
    sort_order = np.lexsort((changes.previous_clusters, changes.clusters, changes.change_types))
    change_types, clusters, previous_clusters, row_counts = (values[sort_order] for values in changes)
    rows = take_or_default(row_of_cluster, clusters, -1)
    previous_rows = take_or_default(previous.row_of_cluster, previous_clusters, -1)
    columns = {
        "change": to_string_array(list(CHANGE_TYPES)).take(change_types),
        "cluster_id": take_or_null(ids, rows),
        "canonical_name": take_or_null(names, rows),
        "previous_cluster_id": take_or_null(previous.ids, previous_rows),
        "previous_canonical_name": take_or_null(previous.canonical_names, previous_rows),
        "rows": row_counts.astype(np.int64),
    }
    frame: pd.DataFrame = pa.table(columns).to_pandas()
    return frame


_MAX_UNCHECKED_ROWS = 20
_MIN_RELATED_COSINE = 0.5


class LostRows(NamedTuple):
    """Counts of previous rows. Those of disjoint partitions add up."""

    previous_count: int
    gone_count: int
    renamed_count: int  # the id remains, with an unrelated name
    example: str = ""  # of a renamed row
    missing_sources: tuple[str, ...] = ()


def count_lost_rows(previous: PreviousResult, table: EncodedTable) -> LostRows:
    """Count the previous rows that `table` lacks, or has under a name with a low TF-IDF cosine to the previous one."""
    counts = LostRows(int(previous.sizes.sum()), previous.gone_count, 0, "", tuple(previous.missing_sources))
    changed_count = len(previous.changed_rows)
    if not changed_count:
        return counts
    raw_names = pa.concat_arrays([previous.changed_names, table.raw_names.take(previous.changed_rows)])
    encoded = table.names.encoder.transform(raw_names, Workers())
    old, new = encoded.normalized.name_indices.reshape(2, changed_count)
    is_unrelated = (old >= 0) & (old != new)
    compared = np.flatnonzero(is_unrelated & (new >= 0))
    names, vectors = encoded.names, encoded.vectors
    cosines = compute_name_cosines(names, vectors, names, vectors, old[compared], new[compared])
    is_unrelated[compared] = cosines < _MIN_RELATED_COSINE
    renamed = np.flatnonzero(is_unrelated)
    if not len(renamed):
        return counts
    index = renamed[encoded.normalized.raw_name_hashes[renamed].argmin()]
    example = f"{raw_names[index].as_py()!r} is now {raw_names[changed_count + index].as_py()!r}"
    return counts._replace(renamed_count=len(renamed), example=example)


def validate_lost_rows(lost: LostRows, max_change: float) -> list[str]:
    """Check that at most the fraction `max_change` of the previous rows, or at most 20, are gone or renamed.

    Returns:
        A warning if any row is renamed.

    Raises:
        MatcherError: More rows are lost.
    """
    renamed = f"{lost.renamed_count:,} have an unrelated name under the same id ({lost.example})"
    if lost.gone_count + lost.renamed_count <= max(_MAX_UNCHECKED_ROWS, max_change * lost.previous_count):
        return [f"Of the previous rows, {renamed}."] if lost.renamed_count else []
    causes = [f"{lost.gone_count:,} are gone"] * bool(lost.gone_count) + [renamed] * bool(lost.renamed_count)
    hint = (
        ("Check that ", Parameter("id"), " is a stable key and not a row number.")
        if lost.renamed_count > lost.gone_count
        else ("Check that the input is complete, or use ", Parameter("append", True), " if it has only new rows.")
    )
    if lost.missing_sources:
        causes.append(f"no input has the source name {' or '.join(map(repr, lost.missing_sources))}")
    raise MatcherError(
        f"Of the {lost.previous_count:,} previous rows, {' and '.join(causes)}. ",
        *hint,
        " If the change is real, raise ",
        Parameter("max_change"),
        f", which is {max_change:g}.",
    )
