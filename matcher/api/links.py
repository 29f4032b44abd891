"""Queries that are scored against a reference, and their result tables."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from matcher.api.link_run import LinkRun
from matcher.api.scored_result import ScoredResult, return_input_type
from matcher.io.tables.result_columns import append_result_columns
from matcher.match_options import check_keywords
from matcher.options import LINK_THRESHOLD, MAX_REVIEW_PAIRS
from matcher.resolution.linking.assignment import validate_top_k


class Links(ScoredResult[LinkRun]):
    """Queries that are scored once against a `Reference`. `Reference.score` creates it.

    In every method, `threshold` is the probability from 0.01 to 1 at which a query matches, and an invalid argument
    raises `MatcherError`.
    """

    def __init__(self, run: LinkRun, described_options: dict[str, Any], table_library: str | None = None) -> None:
        super().__init__(run, table_library)
        self._described_options = described_options

    @check_keywords()
    @return_input_type
    def link(self, threshold: float = LINK_THRESHOLD, *, top: int | None = None) -> pd.DataFrame:
        """Link each query.

        Args:
            top: List this many candidates for each query, matched or not, numbered in `match_rank`.

        Returns:
            Every query row, with `match_status`, `match_score` and the matched row's values as `ref_<column>`.
        """
        validate_top_k(top)
        assigner = self._run.assigner
        query_rows, reference_rows, columns = self._run.build_columns(threshold, top)
        frame = assigner.queries.frame if top is None else assigner.queries.frame.take(query_rows)
        return append_result_columns(frame, columns | assigner.entities.get_result_columns(reference_rows))

    @check_keywords()
    @return_input_type
    def review(self, threshold: float = LINK_THRESHOLD, *, limit: int | None = MAX_REVIEW_PAIRS) -> pd.DataFrame:
        """List the uncertain links that have no decision.

        Args:
            limit: The maximum number of pairs, or None for all.

        Returns:
            One row per pair, with the query on the left and an empty `decision` column.
        """
        return self._build_review_table(threshold, limit)

    @check_keywords()
    def count_doubtful(self, threshold: float = LINK_THRESHOLD) -> int:
        """Return the number of pairs that `review` would list with no limit."""
        return self._run.count_review_pairs(threshold)

    @check_keywords()
    def report(
        self, threshold: float = LINK_THRESHOLD, *, title: str = "Links", format_note: Callable[[str], str] = str
    ) -> str:
        """Render the links as a page on which each uncertain query gets one of its candidates, or none.

        Args:
            title: The page's title.
            format_note: Applied to each note and warning.

        Returns:
            One HTML page that works offline.
        """
        from matcher.report import build_link_data

        return self._render_report(build_link_data(self._run, threshold), title, format_note)

    @check_keywords()
    def summary(self, threshold: float = LINK_THRESHOLD) -> dict[str, Any]:
        """Return the run's counts, options, version and seconds by stage, as JSON-serializable values."""
        assigner = self._run.assigner
        counts = {
            "rows": len(assigner.queries),
            "reference_rows": len(assigner.entities.table),
            **assigner.count_statuses(threshold),
        }
        if self._run.has_groups:
            statuses = self._run.build_columns(threshold, None).columns["match_status"]
            counts["none"] = statuses.to_pylist().count("none")
            counts["group"] = counts["rows"] - counts["none"] - counts["match"] - counts["ambiguous"]
        options = {**self._described_options, "threshold": float(threshold), "one_to_one": assigner.one_to_one}
        return self._build_summary(counts, options)
