"""What `Matches` and `Links` share: messages, the review table and the summary."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import pandas as pd

import matcher
from matcher.api.run import Run
from matcher.errors import Diagnostic, validate_positive_int
from matcher.io.tables.conversion import from_frame
from matcher.resolution.review.table import build_review_table

RunType = TypeVar("RunType", bound=Run)
Method = TypeVar("Method", bound=Callable[..., pd.DataFrame])
_SECONDS_DECIMALS = 3


def return_input_type(method: Method) -> Method:
    """Make a method of a `ScoredResult` return a polars or Arrow table, if its input was one."""

    @functools.wraps(method)
    def call_and_convert(self: "ScoredResult[Any]", *arguments: Any, **keywords: Any) -> Any:
        return from_frame(method(self, *arguments, **keywords), self._table_library)

    return cast(Method, call_and_convert)


class ScoredResult(Generic[RunType]):
    def __init__(self, run: RunType, table_library: str | None) -> None:
        self._run = run
        self._table_library = table_library

    @property
    def notes(self) -> list[str]:
        """Messages about how the run went."""
        return self._run.notes

    @property
    def warnings(self) -> list[str]:
        """Messages about decisions or previous rows that could not be used as given."""
        return self._run.warnings

    @property
    def stage_seconds(self) -> dict[str, float]:
        """The time spent in each stage so far."""
        return self._run.stage_seconds

    def _build_review_table(self, threshold: float, limit: int | None) -> pd.DataFrame:
        validate_positive_int("limit", limit)
        return build_review_table(*self._run.select_review_pairs(threshold, limit))

    def _render_report(self, data: dict[str, Any], title: str, format_note: Callable[[str], str]) -> str:
        from matcher.report import render_page

        notes = [note for note in (*self.notes, *self.warnings) if not isinstance(note, Diagnostic)]
        return render_page(data, title, list(map(format_note, notes)))

    def _build_summary(
        self, counts: dict[str, Any], options: dict[str, Any], change_counts: dict[str, int] | None = None
    ) -> dict[str, Any]:
        decision_counts = self._run.decision_counts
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
