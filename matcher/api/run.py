"""What a dedupe run and a link run share: options, timings, messages, decisions and the review interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from matcher.io.input_table import DecisionTables, InputTable
from matcher.io.tables.row_keys import KeyedTable
from matcher.match_options import MatchOptions
from matcher.resolution.decisions.loading import AppliedDecisions, Constraints, log_warnings
from matcher.runtime.arrays import BoolArray, IntArray
from matcher.runtime.parallel import Workers, create_workers

if TYPE_CHECKING:
    from matcher.resolution.decisions.row_resolver import ResolvedDecision


class ReviewPairs(NamedTuple):
    """The arguments of `build_review_table`."""

    tables: tuple[KeyedTable, KeyedTable]
    row_pairs: tuple[IntArray, IntArray]
    scores: IntArray
    is_merged: BoolArray
    reasons: list[str]


class Run(ABC):
    """A table that was scored once, and gives results at any threshold. Its state is plain data."""

    def __init__(self, options: MatchOptions, stage_seconds: dict[str, float]) -> None:
        self.options = options
        self.stage_seconds = stage_seconds
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.decision_counts: dict[str, int] = {}
        self.resolved_decisions: list[ResolvedDecision] = []

    def create_workers(self) -> Workers:
        """Return workers that add their timings to `stage_seconds`."""
        workers = create_workers(self.options.settings)
        workers.stage_seconds = self.stage_seconds
        return workers

    @abstractmethod
    def count_review_pairs(self, threshold: float) -> int:
        """Return the number of uncertain pairs that have no decision."""

    @abstractmethod
    def select_review_pairs(self, threshold: float, limit: int | None) -> ReviewPairs:
        """Return at most `limit` of the uncertain pairs that have no decision, most useful first."""

    def _load_decisions(
        self, decisions: DecisionTables, apply_decisions: Callable[[list[InputTable]], AppliedDecisions[Constraints]]
    ) -> Constraints | None:
        if decisions is None:
            return None
        from matcher.resolution.decisions.parser import load_decision_tables

        with self.create_workers().measure_stage("decisions"):
            applied = apply_decisions(load_decision_tables(decisions))
        self.decision_counts = applied.counts
        self.resolved_decisions = applied.resolved
        self.notes += applied.notes
        self.warnings += log_warnings(applied.warnings)
        return applied.constraints
