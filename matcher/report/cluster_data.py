"""The page data of a dedupe run: its counts, its questions, and the clusters and groups of the embedded rows."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.conversion import to_strings
from matcher.names.vocabulary.synonyms import build_synonym_table
from matcher.options import MAX_REVIEW_PAIRS
from matcher.report.row_data import (
    PageTable,
    Scope,
    build_histogram,
    encode_column,
    encode_decisions,
    encode_questions,
    invert_selection,
)
from matcher.resolution.clustering.result import ClusterResult
from matcher.resolution.dedupe import DedupeRun
from matcher.runtime.arrays import Float64Array, IntArray, find_group_argmin, rank_within_runs, to_bool_mask
from matcher.runtime.hashing import hash_strings

MAX_LISTED_CLUSTERS = 100  # as in the scripts
MAX_SYNONYMS = 500
MIN_ROWS_PER_CLUSTER = 1000  # a cluster's further rows are embedded only after those of all other clusters
_DECIMAL_PLACES = 2  # displayed, unless every amount is an integer; the totals file is exact


def build_dedupe_data(run: DedupeRun, threshold: float, scope: Scope) -> dict[str, Any]:
    clusters = run.get_clusters(threshold)
    labels, sizes = clusters.label_of_row, clusters.size_of_label
    group_columns = run.get_group_columns(clusters)
    # Amounts in several currencies have no sum, so only the totals file shows them.
    has_totals = run.amounts is not None and len(run.amounts.currencies.labels) == 1
    totals = np.bincount(labels, run.row_amounts, len(sizes)).astype(float) if has_totals else None
    pairs_by_relation = {False: run.select_review_pairs(threshold, MAX_REVIEW_PAIRS)}
    if group_columns:
        pairs_by_relation[True] = run.select_membership_pairs(threshold)
    question_rows = [
        np.column_stack(pairs.row_pairs)[:MAX_REVIEW_PAIRS].ravel() for pairs in pairs_by_relation.values()
    ]
    lines = run.decisions.lines
    table = PageTable(run.table, (reference for line in lines for reference in line.decision.references))
    first_rows = np.concatenate([*question_rows, *(rows for _, *side_rows in lines for rows in side_rows)])
    rows = table.select_rows(scope, lambda: _sort_rows_by_priority(clusters, totals, group_columns, first_rows))
    embedded_indices = invert_selection(rows, len(labels))

    cluster_of_row = pd.factorize(labels[rows])[0]
    has_other_name = to_bool_mask(pc.not_equal(clusters.canonical_names, run.scored.table.raw_names))[rows]
    representatives = find_group_argmin(cluster_of_row, has_other_name)
    cluster_rows = rows[representatives]
    names = clusters.canonical_names.take(pa.array(cluster_rows, mask=~has_other_name[representatives]))
    is_new = None if run.previous is None else run.previous.cluster_of_row < 0
    queue = run.get_review_queue(threshold)
    data = {
        "mode": "dedupe",
        "hasSeveralCurrencies": run.amounts is not None and not has_totals,
        "counts": {
            "rowCount": len(labels),
            "clusterCount": int(np.count_nonzero(sizes)),
            "mergedClusterCount": int(np.count_nonzero(sizes > 1)),
            "questionCount": len(queue) + (len(pairs_by_relation[True].scores) if group_columns else 0),
            "uncertainMergeCount": queue.count_merged_pairs(),
            "uncertainSplitCount": len(queue) - queue.count_merged_pairs(),
            "newRowCount": None if is_new is None else int(np.count_nonzero(is_new)),
        },
        "distinctSources": [run.table.sources[int(mask.argmax())].as_py() for mask in run.distinct_masks],
        "newRows": [] if is_new is None else np.flatnonzero(is_new[rows]).tolist(),
        "clusters": {
            "ofRow": cluster_of_row.tolist(),
            "scoreOfRow": pa.array(clusters.scores[rows], from_pandas=True).to_pylist(),
            "ids": clusters.ids.take(cluster_rows).to_pylist(),
            "representatives": representatives.tolist(),
            "names": names.to_pylist(),  # None if it is the representative's
            "sizes": sizes[labels[cluster_rows]].tolist(),
            "totals": None if totals is None else totals[labels[cluster_rows]].tolist(),
        },
        "groups": _encode_groups(group_columns, cluster_rows) if group_columns else None,
        "questions": [
            question
            for is_group, pairs in pairs_by_relation.items()
            for question in encode_questions(pairs, (embedded_indices, embedded_indices), is_group=is_group)
        ],
        "decisions": encode_decisions(
            lines,
            (table, table),
            (embedded_indices, embedded_indices),
            is_partitioned=bool(run.table.partition_columns),
        ),
        "scores": build_histogram(run.scored.graph.scores, threshold),
    }
    if scope is Scope.UPDATE:
        return data
    lexicon = run.scored.table.names.lexicon
    synonyms = build_synonym_table(lexicon.vocabulary, lexicon.rules.affixes)
    listed_synonyms = synonyms.select(["word", "read_as", "kind", "names"])[:MAX_SYNONYMS].to_pylist()
    return data | {
        "tables": [table.encode_rows(rows)],
        "amounts": _encode_amounts(run, rows) if has_totals else None,
        "synonyms": {"synonymCount": len(synonyms), "rows": [list(row.values()) for row in listed_synonyms]},
    }


def _sort_rows_by_priority(
    clusters: ClusterResult, totals: Float64Array | None, group_columns: dict[str, pa.Array], first_rows: IntArray
) -> IntArray:
    """Order the rows for embedding: `first_rows`, the listed clusters, those of `first_rows`, then by total or size."""
    labels = clusters.label_of_row
    weights = pd.Series(clusters.size_of_label if totals is None else np.abs(totals))
    if group_columns and totals is not None:  # The chart needs each of the largest groups whole.
        weights = weights.groupby(hash_strings(group_columns["group_id"])[clusters.row_of_label]).transform("sum")
    ranked = np.argsort(-weights.to_numpy(), kind="stable")
    weakest = pd.unique(labels[np.argsort(clusters.scores, kind="stable")])
    listed = [ranked[:MAX_LISTED_CLUSTERS], weakest[:MAX_LISTED_CLUSTERS]]
    ranks = invert_selection(pd.unique(np.concatenate([*listed, labels[first_rows], ranked])), len(ranked))[labels]
    order = np.lexsort((clusters.scores, ranks))
    is_deferred = rank_within_runs(ranks[order]) >= MIN_ROWS_PER_CLUSTER
    return np.concatenate([first_rows, order[~is_deferred], order[is_deferred]])


def _encode_groups(columns: dict[str, Any], cluster_rows: IntArray) -> dict[str, Any]:
    group_of_cluster = pd.factorize(hash_strings(columns["group_id"].take(cluster_rows)))[0]
    return {
        "ofCluster": group_of_cluster.tolist(),
        "names": columns["group_name"].take(cluster_rows[find_group_argmin(group_of_cluster)]).to_pylist(),
        "scores": columns["group_score"].take(cluster_rows).to_pylist(),
    }


def _encode_amounts(run: DedupeRun, rows: IntArray) -> dict[str, Any]:
    amounts = run.amounts
    assert amounts is not None and run.row_amounts is not None
    breakdowns = {} if run.table.source_column is None else {run.table.source_column: run.table.sources}
    breakdowns |= {name: to_strings(values) for name, values in amounts.by_columns.items()}
    return {
        "column": str(amounts.column_name),
        "currency": amounts.currencies.labels[0],
        "sign": amounts.sign,
        "total": float(run.row_amounts.sum()),
        "decimalPlaces": amounts.decimals.type.scale and _DECIMAL_PLACES,
        "ofRow": run.row_amounts[rows].tolist(),
        "breakdowns": [encode_column(name, values.take(rows)) for name, values in breakdowns.items()],
    }
