"""The page data of a link run: its counts, and the queries that fit in the page with their candidates."""

from typing import Any

import numpy as np
import pandas as pd

from matcher.options import MAX_REVIEW_PAIRS
from matcher.report.render import build_histogram
from matcher.report.row_data import PageTable, encode_decisions, factorize_in_order, invert_selection
from matcher.resolution.link import LinkRun
from matcher.resolution.linking.assignment import NONE, STATUSES
from matcher.resolution.review.link_selection import select_uncertain_links
from matcher.runtime.arrays import compute_offsets, take_or_default
from matcher.scoring.scale import SCORE_SCALE

MAX_CANDIDATES = 4  # for one query


def build_link_data(run: LinkRun, threshold: float) -> dict[str, Any]:
    """Build the argument of `render_page` for a link run.

    Args:
        run: The run.
        threshold: The match probability threshold.

    Returns:
        JSON-serializable data of bounded size.
    """
    assigner = run.assigner
    ranking = assigner.get_ranking(threshold)
    links = select_uncertain_links(assigner, threshold)
    queries, reference = run.review_tables
    decisions = run.resolved_decisions
    query_table = PageTable(queries, (item.decision.left for item in decisions))
    reference_table = PageTable(reference, (item.decision.right for item in decisions if item.decision.right))

    # A query's first review pair is its best candidate.
    first_pairs = np.flatnonzero(~pd.Series(links.query_rows).duplicated().to_numpy())
    uncertain_rows = links.query_rows[first_pairs]
    rows = query_table.limit_rows(pd.unique(np.append(uncertain_rows[:MAX_REVIEW_PAIRS], np.arange(len(queries)))))
    query_indices = invert_selection(rows, len(queries))
    question_count = min(len(uncertain_rows), MAX_REVIEW_PAIRS, len(rows))
    reasons = run.describe_links(links.select_entries(first_pairs[:question_count]))

    candidate_rows, positions = assigner.select_top_candidates(ranking, MAX_CANDIDATES)
    is_embedded = (positions >= 0) & (query_indices[candidate_rows] >= 0)
    page_rows = query_indices[candidate_rows[is_embedded]]
    order = np.argsort(page_rows, kind="stable")
    page_rows, positions = page_rows[order], positions[is_embedded][order]
    candidates = assigner.candidates.reference_rows[ranking.candidate_indices[positions]]
    # The rows of the questions and of the matches have priority over other runners-up.
    is_first = (page_rows < question_count) | (ranking.ranks[positions] == 0)
    reference_rows = reference_table.limit_rows(pd.unique(np.append(candidates[is_first], candidates)))
    reference_indices = invert_selection(reference_rows, len(reference))
    is_embedded = reference_indices[candidates] >= 0

    _, best_positions = assigner.select_top_candidates(ranking, 1)
    statuses = take_or_default(ranking.statuses, best_positions[rows], NONE)
    return {
        "mode": "link",
        "counts": {
            "rowCount": len(queries),
            "statusCounts": assigner.count_statuses(threshold),
            "questionCount": len(uncertain_rows),
            "uncertainMatchCount": int(np.count_nonzero(links.is_merged)),
        },
        "tables": [
            table.encode_rows(table_rows, factorize_in_order(table.hash_values()[table_rows]))
            for table, table_rows in ((query_table, rows), (reference_table, reference_rows))
        ],
        # The questions are the first embedded rows.
        "questions": [{"reason": reason} for reason in reasons],
        "candidates": {
            "statuses": [STATUSES[status] for status in statuses.tolist()],
            "offsets": compute_offsets(np.bincount(page_rows[is_embedded], minlength=len(rows))).tolist(),
            "rows": reference_indices[candidates[is_embedded]].tolist(),
            "scores": (ranking.scores[positions[is_embedded]] / SCORE_SCALE).tolist(),
        },
        "appliedDecisions": encode_decisions(
            decisions,
            (query_table, reference_table),
            (query_indices, reference_indices),
            is_partitioned=False,
        ),
        "decisionCounts": run.decision_counts,
        "scores": build_histogram(ranking.scores[best_positions[best_positions >= 0]], threshold),
    }
