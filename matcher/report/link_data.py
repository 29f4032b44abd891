"""The page data of a link run: its counts, the queries with their candidates, and the reference to search in."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from matcher.io.tables.row_keys import KeyedTable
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
from matcher.resolution.link import LinkRun
from matcher.resolution.linking.assignment import MATCH, NONE, STATUSES, LinkAssigner, Ranking
from matcher.runtime.arrays import IntArray, compute_offsets, take_or_default
from matcher.scoring.scale import SCORE_SCALE

MAX_CANDIDATES = 4  # for one query
MAX_NAMESAKE_COLUMNS = 20


def build_link_data(run: LinkRun, threshold: float, scope: Scope) -> dict[str, Any]:
    assigner = run.assigner
    entities = assigner.entities
    ranking = assigner.get_ranking(threshold)
    _, best_positions = assigner.select_top_candidates(ranking, 1)
    statuses = take_or_default(ranking.statuses, best_positions, NONE)
    links = run.select_uncertain_links(threshold)
    # A query's first review pair is its best candidate.
    first_pairs = np.flatnonzero(~pd.Series(links.query_rows).duplicated().to_numpy())
    questions = links.select_entries(first_pairs[:MAX_REVIEW_PAIRS])
    queries, reference = run.review_tables
    lines = run.decisions.lines
    query_table = PageTable(queries, (line.decision.left for line in lines))
    reference_table = PageTable(reference, (line.decision.right for line in lines if line.decision.right))

    rows = query_table.select_rows(scope, lambda: questions.query_rows)
    query_indices = invert_selection(rows, len(queries))
    candidates = _list_candidates(assigner, ranking, threshold)
    candidates = candidates[query_indices[candidates["query"]] >= 0]

    def get_priority_rows() -> IntArray:
        is_first = candidates["query"].isin(questions.query_rows) | candidates["is_match"]
        listed = np.concatenate([*(line.right_rows for line in lines), candidates["row"][is_first], candidates["row"]])
        return np.column_stack([entities.primary_rows[listed], listed]).ravel()

    reference_rows = reference_table.select_rows(scope, get_priority_rows)
    reference_indices = invert_selection(reference_rows, len(reference))
    candidates = candidates[reference_indices[candidates["row"]] >= 0]
    memberships = []
    if run.options.has_groups:
        pairs = run.select_membership_pairs(threshold)
        memberships = encode_questions(pairs, (query_indices, reference_indices), is_group=True)
    data = {
        "mode": "link",
        "isOneToOne": assigner.one_to_one,
        "counts": {
            "rowCount": len(queries),
            "registerRowCount": len(reference),
            "statusCounts": assigner.count_statuses(threshold),
            "questionCount": len(first_pairs) + len(memberships),
            "uncertainMatchCount": int(np.count_nonzero(links.is_merged)),
        },
        "questions": [
            {"row": row, "reason": reason}
            for row, reason in zip(
                query_indices[questions.query_rows].tolist(), run.describe_links(questions), strict=True
            )
            if row >= 0
        ],
        "memberships": memberships,
        "candidates": {
            "statuses": [STATUSES[status] for status in statuses[rows].tolist()],
            "offsets": compute_offsets(np.bincount(query_indices[candidates["query"]], minlength=len(rows))).tolist(),
            "rows": reference_indices[candidates["row"]].tolist(),
            "scores": (candidates["score"] / SCORE_SCALE).tolist(),
        },
        "decisions": encode_decisions(
            lines, (query_table, reference_table), (query_indices, reference_indices), is_partitioned=False
        ),
        "scores": build_histogram(ranking.scores[best_positions[best_positions >= 0]], threshold),
    }
    if scope is Scope.UPDATE:
        return data
    primary_indices = reference_indices[entities.primary_rows[reference_rows]]
    return data | {
        "tables": [query_table.encode_rows(rows), reference_table.encode_rows(reference_rows)],
        "register": {
            "entityOfRow": entities.entity_of_row[reference_rows].tolist(),
            "primaryRows": np.where(primary_indices < 0, np.arange(len(reference_rows)), primary_indices).tolist(),
            "namesakeColumns": _encode_namesake_columns(run, reference, reference_rows),
        },
    }


def _list_candidates(assigner: LinkAssigner, ranking: Ranking, threshold: float) -> pd.DataFrame:
    """Return each query's match and then its best other candidates, including those that went to another query."""
    parts = []
    for part in [ranking, *([assigner.get_ranking(threshold, is_exclusive=False)] if assigner.one_to_one else [])]:
        query_rows, positions = assigner.select_top_candidates(part, MAX_CANDIDATES)
        query_rows, positions = query_rows[positions >= 0], positions[positions >= 0]
        rows = assigner.candidates.reference_rows[part.candidate_indices[positions]]
        is_match = (part is ranking) & (part.ranks[positions] == 0) & (part.statuses[positions] == MATCH)
        columns = {"query": query_rows, "row": rows, "score": part.scores[positions], "is_match": is_match}
        parts.append(pd.DataFrame(columns | {"entity": assigner.entities.entity_of_row[rows]}))
    candidates = pd.concat(parts, ignore_index=True).drop_duplicates(["query", "entity"])
    candidates = candidates.sort_values(["query", "is_match", "score"], ascending=[True, False, False], kind="stable")
    return candidates.groupby("query").head(MAX_CANDIDATES)


def _encode_namesake_columns(run: LinkRun, reference: KeyedTable, rows: IntArray) -> list[dict[str, Any]]:
    """Encode the columns that the page otherwise lacks, for only the rows whose name another entity has too."""
    name_indices = run.reference.reference_index.table.names.normalized.name_indices
    entity_counts = pd.Series(run.assigner.entities.entity_of_row).groupby(name_indices).transform("nunique")
    is_namesake = entity_counts.to_numpy()[rows] > 1
    embedded_names = {reference.name_column, reference.id_column, *reference.identifying_columns}
    column_names = [name for name in reference.frame.columns.drop_duplicates(keep=False) if name not in embedded_names]
    return [
        encode_column(name, pc.if_else(is_namesake, reference.read_values(name, rows), ""))
        for name in column_names[: MAX_NAMESAKE_COLUMNS if is_namesake.any() else 0]
    ]
