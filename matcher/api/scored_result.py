"""What `Matches` and `Links` share: messages, the review table, the report and the summary."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar, cast

import pandas as pd

import matcher
from matcher.errors import (
    MatcherError,
    Parameter,
    check_keywords,
    validate_positive_int,
    validate_threshold,
)
from matcher.io.input_table import DecisionTables
from matcher.io.tables.conversion import TableLibrary, from_frame
from matcher.options import MAX_REVIEW_PAIRS
from matcher.resolution.decisions.loading import log_warnings
from matcher.resolution.review.table import SIDES, build_review_table
from matcher.resolution.run import OptionsType, Run

RunType = TypeVar("RunType", bound=Run[Any])
Method = TypeVar("Method", bound=Callable[..., pd.DataFrame])
_SECONDS_DECIMALS = 3


def restore_input_type(method: Method) -> Method:
    """Make a method of a `ScoredResult` return a polars or Arrow table, if its input was one."""

    @functools.wraps(method)
    def call_and_convert(self: "ScoredResult[Any]", *arguments: Any, **keywords: Any) -> Any:
        return from_frame(method(self, *arguments, **keywords), self._table_library)

    return check_keywords(cast(Method, call_and_convert))


def run_with_judge(run_job: Callable[[OptionsType], RunType], options: OptionsType) -> RunType:
    """Return `run_job(options)`. With `judge`, ask about its uncertain pairs, and score again with the answers."""
    if options.judge is None or options.judge_model is None:
        return run_job(options)
    from matcher.api.judge import judge_pairs
    from matcher.scoring.judgments import list_value_columns

    # Without the earlier judgments, a repeated run has the same uncertain pairs, and so asks nothing.
    run = run_job(replace(options, judgments=None))
    if run.settings.keep_sites:
        raise MatcherError(Parameter("judge"), " asks about companies, so it cannot tell their sites apart.")
    tables, row_pairs, *_ = run.select_company_pairs(options.threshold, None)
    columns = {}
    for side, table, rows in zip(SIDES, tables, row_pairs, strict=True):
        for column_name, label in {table.name_column: f"{side}_name", **list_value_columns(side, table)}.items():
            columns[label] = table.read_values(column_name, rows).to_pandas()
    result = judge_pairs(
        pd.DataFrame(columns),
        endpoint=options.judge,
        model=options.judge_model,
        limit=options.judge_limit,
        judgments=options.judgments,
        progress=run.settings.progress,
    )
    run = run.with_judgments(result.judgments)
    run.options = options
    run.judgments = result.judgments
    run.input_warnings = run.input_warnings + log_warnings(result.messages)
    return run


class ScoredResult(Generic[RunType]):
    def __init__(self, run: RunType, table_library: TableLibrary | None) -> None:
        self.run = run
        self._table_library = table_library

    @property
    def notes(self) -> list[str]:
        """Messages about how the run went."""
        return self.run.notes

    @property
    def warnings(self) -> list[str]:
        """Messages about decisions or previous rows that could not be used as given."""
        return self.run.warnings

    @property
    def judgments(self) -> pd.DataFrame | None:
        """With `judge`, the judgments so far, which a later run takes as `judgments`."""
        return self.run.judgments

    @property
    def stage_seconds(self) -> dict[str, float]:
        """The time spent in each stage so far."""
        return self.run.stage_seconds

    def with_decisions(self, decisions: DecisionTables) -> Self:
        """Return a copy with `decisions` in place of the earlier ones. Nothing is scored again."""
        result = copy.copy(self)
        result.run = self.run.with_decisions(decisions)
        return result

    @restore_input_type
    def review(self, threshold: float | None = None, *, limit: int | None = MAX_REVIEW_PAIRS) -> pd.DataFrame:
        """List the uncertain pairs that have no decision.

        Args:
            limit: The maximum number of pairs, or None for all.

        Returns:
            One row per pair, most useful first, with an empty `decision` column. In a link, the query is on the left.
        """
        validate_positive_int("limit", limit)
        threshold = self._get_threshold(threshold)
        table = build_review_table(*self.run.select_review_pairs(threshold, limit))
        if not self.run.options.has_groups:
            return table
        from matcher.resolution.groups.result import append_memberships

        return append_memberships(table, self.run.select_membership_pairs(threshold), limit)

    @check_keywords
    def count_doubtful(self, threshold: float | None = None) -> int:
        """Return the number of pairs that `review` would list with no limit."""
        threshold = self._get_threshold(threshold)
        membership_count = len(self.run.select_membership_pairs(threshold).scores) if self.run.options.has_groups else 0
        return self.run.count_review_pairs(threshold) + membership_count

    @check_keywords
    def report(
        self, threshold: float | None = None, *, title: str | None = None, format_note: Callable[[str], str] = str
    ) -> str:
        """Render the result as a page on which the uncertain pairs can be decided.

        Args:
            title: The page's title. The default is "Duplicates", or "Links" in a link.
            format_note: Applied to each note and warning.

        Returns:
            One HTML page that works offline.
        """
        from matcher.report import render_report

        return render_report(self.run, self._get_threshold(threshold), title, format_note)

    def _get_threshold(self, threshold: float | None) -> float:
        return validate_threshold(self.run.options.threshold if threshold is None else threshold)

    def _build_summary(
        self, counts: dict[str, Any], options: dict[str, Any], change_counts: dict[str, int] | None = None
    ) -> dict[str, Any]:
        decision_counts = self.run.decision_counts
        return {
            "version": matcher.__version__,
            **counts,
            **({"decisions": dict(decision_counts)} if decision_counts else {}),
            **({"changes": change_counts} if change_counts else {}),
            "options": options,
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "seconds": {stage: round(seconds, _SECONDS_DECIMALS) for stage, seconds in self.stage_seconds.items()},
        }
