"""One link. `fit_reference` and `run_link` have its stages up to scoring; `LinkRun` assigns at any threshold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from matcher.fields.columns import (
    PartitionedTable,
    ResolvedColumn,
    build_keyed_table,
    resolve_columns,
    resolve_query_columns,
)
from matcher.fields.table_encoder import EncodedTable, encode_table
from matcher.io.input_table import InputTable
from matcher.io.tables.column_lookup import find_id_column, find_name_column
from matcher.io.tables.row_keys import KeyedTable, validate_ids
from matcher.options import QueryOptions, ReferenceOptions
from matcher.resolution.decisions.loading import AppliedDecisions, apply_link_decisions, log_warnings
from matcher.resolution.linking.assignment import LinkAssigner, LinkColumns
from matcher.resolution.linking.entities import Entities, read_details
from matcher.resolution.review.link_selection import UncertainLinks, select_uncertain_links
from matcher.resolution.run import ReviewPairs, Run
from matcher.runtime.parallel import create_workers
from matcher.scoring.adapted_model import resolve_model
from matcher.scoring.stages import (
    LocalRows,
    ReferenceIndex,
    ScoringResult,
    build_reference_index,
    load_evidence,
    score_table,
)


class FittedReference(NamedTuple):
    """Everything that linking needs of a reference. Queries never change it."""

    options: ReferenceOptions  # with its model loaded, and its columns as the table names them
    reference_index: ReferenceIndex
    entities: Entities
    stage_seconds: dict[str, float]


def fit_reference(frame: pd.DataFrame, options: ReferenceOptions) -> FittedReference:
    """Normalize, weight and index the reference `frame`."""
    name, id_column = find_name_column(frame, options.name), find_id_column(frame, options.id)
    options = replace(options, name=name, id=id_column, model=resolve_model(options.model))
    columns = resolve_columns(frame, options.comparison, is_linking=True, name_column=name)
    table, details = read_details(build_keyed_table(frame, name, id_column, columns), options)
    workers = create_workers(options.settings)
    encoded = encode_table(table.frame, name, columns, options, workers)
    index = build_reference_index(encoded, workers)
    entities = Entities(table, encoded.record_of_row, encoded.record_keys, details)
    return FittedReference(options, index, entities, workers.stage_seconds)


def run_link(
    frame: pd.DataFrame,
    reference: FittedReference,
    options: QueryOptions,
    columns: Sequence[ResolvedColumn] | None = None,
) -> "LinkRun":
    """Normalize, weight, block and score the queries in `frame`, with what was learned from `reference`.

    `columns` are the compared columns of `frame`, if they are not those that the reference's options name.
    """
    fit = reference.options
    name = find_name_column(frame, fit.name if options.name is None and fit.name in frame.columns else options.name)
    if columns is None:
        columns = resolve_columns(reference.entities.table.frame, fit.comparison, is_linking=True, name_column=fit.name)
        columns = resolve_query_columns(frame, columns, name)
    run = LinkRun(build_keyed_table(frame, name, find_id_column(frame, options.id), columns), reference, options)
    run.load_decisions()  # before the slow stages, so that an error in them is reported at once
    run.encoded = encode_table(frame, name, columns, fit, run.create_workers(), reference.reference_index.table)
    run.score_records()  # block by cosine, and score: see `scoring.stages.block_and_score`
    run.find_groups()
    run.prepare_resolution()  # `build_columns` then runs for each threshold
    return run


class LinkRun(Run[QueryOptions]):
    encoded: EncodedTable
    scored: ScoringResult

    def __init__(self, queries: PartitionedTable, reference: FittedReference, options: QueryOptions) -> None:
        super().__init__(options, reference.options.settings, dict(reference.stage_seconds))
        validate_ids(queries)
        self.queries = queries
        self.reference = reference
        self._reference = reference.reference_index.table
        self._query_periods = None
        if reference.options.valid is not None:
            from matcher.resolution.linking.periods import read_query_periods

            placeholders = self._reference.names.lexicon.rules.placeholders
            self._query_periods = read_query_periods(queries, reference.options.valid, placeholders)

    def score_records(self) -> None:
        options, index, entities, _ = self.reference
        rows = LocalRows(self.queries, self.encoded), LocalRows(entities.table, index.table)
        evidence = load_evidence(self.options, *rows)
        self.scored = score_table(self.encoded, index, options.model, self.create_workers(), None, evidence)
        self.scoring_notes = self.scored.notes
        pairs, scorer = self.scored.pairs, self.scored.scorer.record_scorer
        self._alias_gains = None if scorer is None else scorer.compute_alias_gains(pairs.left, pairs.right)

    def _apply_decisions(self, tables: list[InputTable]) -> AppliedDecisions[Any]:
        return apply_link_decisions(tables, self.queries, self.reference.entities, self._reference.names.lexicon.rules)

    def find_groups(self) -> None:
        self._groups = None
        if self.options.has_groups:
            from matcher.resolution.groups.parents import build_parent_index
            from matcher.resolution.groups.result import LinkGrouper

            parents = self.options.parents
            with self.create_workers().measure_stage("groups"):
                parent_index = None if parents is None else build_parent_index(parents, self.reference.options)
                self._groups = LinkGrouper(self._reference, self.reference.entities, self.encoded, parent_index)
            self.input_warnings += log_warnings(self._groups.warnings)

    def prepare_resolution(self) -> None:
        self.assigner = LinkAssigner(
            self.queries,
            self.reference.entities,
            self.encoded.record_of_row,
            self.scored.pairs,
            one_to_one=self.options.one_to_one,
            constraints=self.decisions.constraints,
            query_periods=self._query_periods,
            alias_gains=self._alias_gains,
        )

    @property
    def has_groups(self) -> bool:
        return self._groups is not None

    def build_columns(self, threshold: float, top: int | None) -> LinkColumns:
        """Return each query row's match or best candidates, and their groups if those were requested."""
        result = self.assigner.build_columns(threshold, top)
        if self._groups is None:
            return result
        columns = self._groups.add_columns(
            result.columns, result.query_rows, result.reference_rows, self.decisions.lines
        )
        return result._replace(columns=columns)

    def select_membership_pairs(self, threshold: float) -> ReviewPairs:
        assert self._groups is not None
        statuses = self.assigner.build_columns(threshold, None).columns["match_status"]
        return self._groups.select_questions(self.review_tables, statuses, self.decisions.lines)

    def select_uncertain_links(self, threshold: float) -> UncertainLinks:
        """Return the pairs for review, the most uncertain query first."""
        return select_uncertain_links(
            self.assigner,
            threshold,
            lambda rows, reference_rows: self.scored.scorer.mark_unrelated_names(
                self.encoded.record_of_row[rows], self._reference.record_of_row[reference_rows]
            ),
        )

    def count_review_pairs(self, threshold: float) -> int:
        return len(self.select_uncertain_links(threshold).query_rows)

    def select_review_pairs(self, threshold: float, limit: int | None) -> ReviewPairs:
        links = self.select_uncertain_links(threshold).select_entries(slice(limit))
        row_pairs = links.query_rows, links.reference_rows
        return ReviewPairs(self.review_tables, row_pairs, links.scores, links.is_merged, self.describe_links(links))

    def select_company_pairs(self, threshold: float, limit: int | None) -> ReviewPairs:
        """The review tables have columns that are not compared, which must not be sent to a judge."""
        return self.select_review_pairs(threshold, limit)._replace(tables=(self.queries, self.reference.entities.table))

    @property
    def review_tables(self) -> tuple[KeyedTable, KeyedTable]:
        """The queries and the reference, with the columns that identify a row in a review."""
        entities = self.assigner.entities
        shown_columns = [*entities.table.compared_columns, *entities.details.column_names]
        reference = replace(entities.table, compared_columns=list(dict.fromkeys(shown_columns)))
        if reference.id_column is None:  # Only the other columns distinguish reference rows with the same name.
            column_names = reference.frame.columns
            reference = replace(reference, compared_columns=list(column_names[~column_names.duplicated(keep=False)]))
        return self.assigner.queries, reference

    def describe_links(self, links: UncertainLinks) -> list[str]:
        """Return the reason for each score."""
        left = self.encoded.record_of_row[links.query_rows]
        right = self._reference.record_of_row[links.reference_rows]
        has_names = (left >= 0) & (right >= 0)
        reasons = np.full(len(left), "a name is blank", object)
        reasons[has_names] = self.scored.scorer.describe_pairs(left[has_names], right[has_names])
        entities = self.reference.entities
        primary_rows = entities.primary_rows[links.reference_rows]
        aliases = np.flatnonzero(primary_rows != links.reference_rows)
        primary_names = entities.table.read_values(entities.table.name_column, primary_rows[aliases]).to_pylist()
        reasons[aliases] += np.array([f"; an alias of {name}" for name in primary_names], object)
        reasons[links.is_ambiguous] += "; another row fits about as well"
        return list(reasons)
