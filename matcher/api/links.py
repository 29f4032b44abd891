"""Queries that are scored against a reference, and their result tables."""

from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from matcher.api.scored_result import ScoredResult, restore_input_type
from matcher.errors import check_keywords
from matcher.io.tables.result_columns import append_result_columns
from matcher.resolution.link import LinkRun
from matcher.resolution.linking.assignment import validate_top_k


class Links(ScoredResult[LinkRun]):
    """Queries that are scored once against a `Reference`. `Reference.score` creates it.

    A method's `threshold` is the probability from 0.01 to 1 at which a query matches; by default, the one given to
    `Reference.score`. An invalid argument raises `MatcherError`.
    """

    @restore_input_type
    def link(self, threshold: float | None = None, *, top: int | None = None) -> pd.DataFrame:
        """Link each query.

        Args:
            top: List this many candidates for each query, matched or not, numbered in `match_rank`.

        Returns:
            Every query row, with `match_status`, `match_score` and the matched row's values as `ref_<column>`.
        """
        threshold = self._get_threshold(threshold)
        top = self.run.options.top if top is None else top
        validate_top_k(top)
        assigner = self.run.assigner
        query_rows, reference_rows, columns = self.run.build_columns(threshold, top)
        frame = assigner.queries.frame if top is None else assigner.queries.frame.take(query_rows)
        return append_result_columns(frame, columns | assigner.entities.get_result_columns(reference_rows))

    @check_keywords
    def summary(self, threshold: float | None = None) -> dict[str, Any]:
        """Return the run's counts, options, version and seconds by stage, as JSON-serializable values."""
        threshold = self._get_threshold(threshold)
        assigner = self.run.assigner
        counts = {
            "rows": len(assigner.queries),
            "reference_rows": len(assigner.entities.primary_frame),
            **assigner.count_statuses(threshold),
        }
        if self.run.has_groups:
            statuses = self.run.build_columns(threshold, None).columns["match_status"]
            counts["none"] = pc.equal(statuses, "none").true_count
            counts["group"] = counts["rows"] - counts["none"] - counts["match"] - counts["ambiguous"]
        fit, queries = self.run.reference.options, self.run.queries
        used = replace(self.run.options, name=queries.name_column, id=queries.id_column, threshold=threshold)
        options = fit.describe() | {"ref_name": fit.name, "ref_id": fit.id} | used.describe()
        return self._build_summary(counts, options)
