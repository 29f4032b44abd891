"""What a dedupe run and a link run share: options, timings, messages, decisions and the review interface."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import pandas as pd

from matcher.io.input_table import DecisionTables, InputTable, TableOrPath
from matcher.io.tables.row_keys import KeyedTable
from matcher.options import ResolutionOptions
from matcher.resolution.decisions.loading import AppliedDecisions, log_warnings
from matcher.runtime.arrays import BoolArray, IntArray
from matcher.runtime.parallel import Workers, create_workers
from matcher.settings import Settings


class ReviewPairs(NamedTuple):
    """The arguments of `build_review_table`."""

    tables: tuple[KeyedTable, KeyedTable]
    row_pairs: tuple[IntArray, IntArray]
    scores: IntArray
    is_merged: BoolArray
    reasons: list[str]


OptionsType = TypeVar("OptionsType", bound=ResolutionOptions)


class Run(ABC, Generic[OptionsType]):
    """A table that was scored once, and gives results at any threshold. Its state is plain data."""

    decisions: AppliedDecisions[Any]  # set by `load_decisions`

    def __init__(self, options: OptionsType, settings: Settings, stage_seconds: dict[str, float]) -> None:
        self.options = options
        self.settings = settings
        self.stage_seconds = stage_seconds
        self.input_notes: list[str] = []  # like `input_warnings`, those that do not depend on the decisions
        self.input_warnings: list[str] = []
        self.judgments: pd.DataFrame | None = None  # the answers of a judge
        self.scoring_notes: list[str] = []
        self.resolution_warnings: list[str] = []

    @property
    def notes(self) -> list[str]:
        return self.input_notes + self.decisions.notes + self.scoring_notes

    @property
    def warnings(self) -> list[str]:
        return self.decisions.warnings + self.input_warnings + self.resolution_warnings

    @property
    def decision_counts(self) -> dict[str, int]:
        return self.decisions.counts

    def create_workers(self) -> Workers:
        """Return workers that add their timings to `stage_seconds`."""
        workers = create_workers(self.settings)
        workers.stage_seconds = self.stage_seconds
        return workers

    def with_decisions(self, decisions: DecisionTables) -> Self:
        """Return a run that shares these scores, and has `decisions` in place of its own."""
        run = copy.copy(self)
        run.options = replace(self.options, decisions=decisions)
        run.load_decisions()
        run.prepare_resolution()
        return run

    def with_judgments(self, judgments: TableOrPath) -> Self:
        """Return a run that shares these encoded records, and scores them with `judgments` in place of its own."""
        run = copy.copy(self)
        run.options = replace(self.options, judgments=judgments)
        run.score_records()
        run.prepare_resolution()
        return run

    def load_decisions(self) -> None:
        self.decisions = AppliedDecisions(None, {}, [], [], [])
        if self.options.decisions is not None:
            from matcher.resolution.decisions.parser import load_decision_tables

            with self.create_workers().measure_stage("decisions"):
                self.decisions = self._apply_decisions(load_decision_tables(self.options.decisions))
            log_warnings(self.decisions.warnings)

    @abstractmethod
    def _apply_decisions(self, tables: list[InputTable]) -> AppliedDecisions[Any]:
        """Resolve the decisions in `tables` to this run's rows."""

    @abstractmethod
    def score_records(self) -> None:
        """Block and score the encoded records, and set `scoring_notes`."""

    @abstractmethod
    def prepare_resolution(self) -> None:
        """Combine the scores with the decisions, and discard any result of earlier ones."""

    @abstractmethod
    def count_review_pairs(self, threshold: float) -> int:
        """Return the number of uncertain pairs that have no decision."""

    @abstractmethod
    def select_membership_pairs(self, threshold: float) -> ReviewPairs:
        """Return the uncertain group memberships that have no decision. Groups must have been requested."""

    def select_company_pairs(self, threshold: float, limit: int | None) -> ReviewPairs:
        """Return the review pairs that ask whether two rows are one company, with only their compared columns."""
        return self.select_review_pairs(threshold, limit)

    @abstractmethod
    def select_review_pairs(self, threshold: float, limit: int | None) -> ReviewPairs:
        """Return at most `limit` of the uncertain pairs that have no decision, most useful first."""
