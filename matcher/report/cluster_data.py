"""The page data of a dedupe run: its counts, its questions, and the clusters that fit in the page."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from matcher.io.tables.conversion import to_strings
from matcher.options import MAX_REVIEW_PAIRS
from matcher.report.render import build_histogram
from matcher.report.row_data import PageTable, encode_decisions, factorize_in_order, invert_selection
from matcher.resolution.dedupe import DedupeRun
from matcher.runtime.arrays import (
    Float64Array,
    Int64Array,
    IntArray,
    factorize_keys,
    mark_run_starts,
    rank_within_runs,
)
from matcher.runtime.hashing import combine_hashes
from matcher.scoring.scale import SCORE_SCALE

MAX_LISTED_CLUSTERS = 100
MAX_SYNONYMS = 500
MAX_RANKED_SUPPLIERS = 10
MIN_ROWS_PER_CLUSTER = 1000  # a cluster's further rows are embedded only after those of all other clusters


def build_dedupe_data(
    run: DedupeRun, threshold: float, synonyms: pd.DataFrame, totals: pd.DataFrame | None, amount: Hashable | None
) -> dict[str, Any]:
    """Build the argument of `render_page` for a dedupe run.

    Args:
        run: The run.
        threshold: The match probability threshold.
        synonyms: The learned synonyms, most frequent first.
        totals: The output of `Matches.totals`, or None if the run has no amounts.
        amount: The column that `totals` sums.

    Returns:
        JSON-serializable data of bounded size.
    """
    clusters = run.get_clusters(threshold)
    labels = clusters.label_of_row
    sizes = np.bincount(labels)
    scores = clusters.scores
    cluster_totals = None
    if totals is not None:
        total_by_id = pd.Series(totals["total"].astype(float).array, totals["cluster_id"].array)
        cluster_totals = np.zeros(len(sizes))
        cluster_totals[labels] = total_by_id.reindex(clusters.ids.to_pandas()).fillna(0).to_numpy()
    ranked, largest, weakest = _rank_clusters(labels, sizes, scores, cluster_totals)

    pairs = run.select_review_pairs(threshold, MAX_REVIEW_PAIRS)
    question_rows = np.column_stack(pairs.row_pairs)
    decisions = run.resolved_decisions
    table = PageTable(run.table, (reference for item in decisions for reference in item.decision.references))
    value_hashes = table.hash_values()
    member_keys = combine_hashes(value_hashes, labels.astype(np.int64))
    decided_rows = [rows for item in decisions for rows in (item.left_rows, item.right_rows)]
    first_rows = np.concatenate([question_rows.ravel(), *decided_rows])
    cluster_order = pd.unique(np.concatenate([largest, weakest, labels[first_rows], ranked]))
    cluster_ranks = invert_selection(cluster_order, len(sizes))
    rows = table.limit_rows(_sort_rows_by_priority(cluster_ranks[labels], member_keys, first_rows))
    rows = rows[np.lexsort((rows, scores[rows], cluster_ranks[labels[rows]]))]
    embedded_indices = invert_selection(rows, len(labels))
    member_of_row = factorize_in_order(member_keys[rows])
    member_rows = rows[np.unique(member_of_row, return_index=True)[1]]
    cluster_rows = rows[mark_run_starts(labels[rows])]
    embedded_clusters = invert_selection(labels[cluster_rows], len(sizes))

    names = clusters.canonical_names.take(cluster_rows).to_pylist()
    first_names = run.table.read_values(run.table.name_column, cluster_rows).to_pylist()
    is_new = None if run.previous is None else run.previous.cluster_of_row < 0
    return {
        "mode": "dedupe",
        "counts": {
            "rowCount": len(labels),
            "clusterCount": len(ranked),
            "mergedClusterCount": int(np.count_nonzero(sizes > 1)),
            "questionCount": run.count_review_pairs(threshold),
            "uncertainMergeCount": run.get_review_queue(threshold).count_merged_pairs(),
            "newRowCount": None if is_new is None else int(np.count_nonzero(is_new)),
        },
        "tables": [table.encode_rows(rows, member_of_row)],
        "distinctSources": [run.table.sources[int(mask.argmax())].as_py() for mask in run.distinct_masks],
        "newRows": [] if is_new is None else np.flatnonzero(is_new[rows]).tolist(),
        "clusters": {
            "ids": clusters.ids.take(cluster_rows).to_pylist(),
            # Most clusters are one row, whose name the page already has.
            "names": [None if name == first else name for name, first in zip(names, first_names, strict=True)],
            "sizes": sizes[labels[cluster_rows]].tolist(),
            "totals": None if cluster_totals is None else cluster_totals[labels[cluster_rows]].tolist(),
            "clusterOfMember": embedded_clusters[labels[member_rows]].tolist(),
            "memberScores": [None if np.isnan(score) else score for score in scores[member_rows].tolist()],
            "sharedMembers": _find_shared_members(value_hashes, member_keys, member_rows).tolist(),
            "largest": [index for index in embedded_clusters[largest].tolist() if index >= 0],
            "weakest": [index for index in embedded_clusters[weakest].tolist() if index >= 0],
        },
        "questions": [
            {"left": left, "right": right, "score": score / SCORE_SCALE, "isMerged": is_merged, "reason": reason}
            for (left, right), score, is_merged, reason in zip(
                embedded_indices[question_rows].tolist(),
                pairs.scores.tolist(),
                pairs.is_merged.tolist(),
                pairs.reasons,
                strict=True,
            )
            if min(left, right) >= 0
        ],
        "appliedDecisions": encode_decisions(
            decisions,
            (table, table),
            (embedded_indices, embedded_indices),
            is_partitioned=bool(run.table.partition_columns),
        ),
        "decisionCounts": run.decision_counts,
        "scores": build_histogram(run.scored.graph.scores, threshold),
        "synonyms": {
            "synonymCount": len(synonyms),
            "rows": synonyms[["word", "read_as", "kind", "names"]].head(MAX_SYNONYMS).to_numpy().tolist(),
        },
        "ranking": None if totals is None else _rank_suppliers(totals, amount),
    }


def _rank_clusters(
    labels: IntArray, sizes: IntArray, scores: Float64Array, totals: Float64Array | None
) -> tuple[IntArray, IntArray, IntArray]:
    """Return all labels by descending total or size, and the labels to list as the largest and as the weakest."""
    min_scores = np.full(len(sizes), np.inf)
    np.fmin.at(min_scores, labels, scores)
    ranked = np.argsort(-sizes if totals is None else -totals, kind="stable")
    ranked = ranked[sizes[ranked] > 0]
    merged = ranked[sizes[ranked] > 1]
    weakest = merged[np.argsort(min_scores[merged], kind="stable")]
    largest = merged if totals is None else ranked
    return ranked, largest[:MAX_LISTED_CLUSTERS], weakest[min_scores[weakest] < 1][:MAX_LISTED_CLUSTERS]


def _sort_rows_by_priority(cluster_ranks: IntArray, member_keys: Int64Array, first_rows: IntArray) -> IntArray:
    """Order the rows for embedding: `first_rows`, then by cluster, with one row of each member before any repeat."""
    is_repeat = pd.Series(member_keys).duplicated().to_numpy()
    order = np.lexsort((is_repeat, cluster_ranks))
    is_deferred = rank_within_runs(cluster_ranks[order]) >= MIN_ROWS_PER_CLUSTER
    rows: IntArray = pd.unique(np.concatenate([first_rows, order[~is_deferred], order[is_deferred]]))
    return rows


def _find_shared_members(value_hashes: Int64Array, member_keys: Int64Array, member_rows: IntArray) -> IntArray:
    """Return the indices of the `member_rows` whose name and values also occur in another cluster."""
    hashes = pd.Series(value_hashes[factorize_keys(member_keys).representative_indices])
    return np.flatnonzero(np.isin(value_hashes[member_rows], hashes[hashes.duplicated()]))


def _rank_suppliers(totals: pd.DataFrame, amount: Hashable | None) -> dict[str, Any]:
    is_grouped = "group_id" in totals.columns
    name, total = ("group_name", "group_total") if is_grouped else ("canonical_name", "total")
    suppliers = totals.drop_duplicates("group_id") if is_grouped else totals
    top = suppliers.astype({total: float}).nlargest(MAX_RANKED_SUPPLIERS, total)
    items = list(zip(to_strings(top[name]).to_pylist(), top[total].tolist(), strict=True))
    return {"column": str(amount), "isGrouped": is_grouped, "items": items}
