"""One link: a fitted reference, and queries that are scored against it once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matcher.api.run import ReviewPairs, Run
from matcher.fields.columns import PartitionedTable, ResolvedColumn
from matcher.fields.table_encoder import encode_table
from matcher.io.input_table import DecisionTables, TableOrPath
from matcher.io.tables.row_keys import KeyedTable, validate_ids
from matcher.match_options import MatchOptions
from matcher.resolution.decisions.loading import apply_link_decisions
from matcher.resolution.linking.assignment import LinkAssigner, LinkColumns
from matcher.resolution.linking.entities import Entities
from matcher.resolution.review.link_selection import UncertainLinks, select_uncertain_links
from matcher.runtime.arrays import mark_run_starts, take_or_default
from matcher.runtime.parallel import create_workers
from matcher.scoring.stages import ReferenceIndex, build_reference_index, describe_record_pairs, score_table


class FittedReference(NamedTuple):
    """Everything that linking needs of a reference. Queries never change it."""

    options: MatchOptions
    reference_index: ReferenceIndex
    entities: Entities
    stage_seconds: dict[str, float]


def fit_reference(table: PartitionedTable, columns: Sequence[ResolvedColumn], options: MatchOptions) -> FittedReference:
    workers = create_workers(options.settings)
    encoded = encode_table(table.frame, table.name_column, columns, options, workers)
    index = build_reference_index(encoded, workers)
    entities = Entities(table, encoded.record_of_row, encoded.record_keys)
    return FittedReference(options, index, entities, workers.stage_seconds)


class LinkRun(Run):
    def __init__(
        self,
        queries: PartitionedTable,
        columns: Sequence[ResolvedColumn],
        reference: FittedReference,
        *,
        one_to_one: bool,
        decisions: DecisionTables,
        groups: bool = False,
        parents: TableOrPath | None = None,
    ) -> None:
        super().__init__(reference.options, dict(reference.stage_seconds))
        self._reference = reference.reference_index.table

        # The other inputs are validated first, because scoring is slow.
        validate_ids(queries)
        rules = self._reference.names.lexicon.rules
        constraints = self._load_decisions(
            decisions, lambda tables: apply_link_decisions(tables, queries, reference.entities, rules)
        )

        workers = self.create_workers()
        self._queries = encode_table(
            queries.frame, queries.name_column, columns, self.options, workers, self._reference
        )
        pairs, self._scorer, notes = score_table(self._queries, reference.reference_index, self.options, workers)
        self.notes += notes
        self.assigner = LinkAssigner(
            queries,
            reference.entities,
            self._queries.record_of_row,
            pairs,
            one_to_one=one_to_one,
            constraints=constraints,
        )
        self._groups = None
        if groups or parents is not None:
            from matcher.resolution.groups.grouping import build_parent_index
            from matcher.resolution.groups.result import find_query_groups, group_entities

            with workers.measure_stage("groups"):
                parent_index = None if parents is None else build_parent_index(parents, self.options)
                self._groups = group_entities(self._reference, reference.entities, parent_index)
                self._group_entity_of_row = find_query_groups(self._queries, self._groups, parent_index)

    @property
    def has_groups(self) -> bool:
        return self._groups is not None

    def build_columns(self, threshold: float, top: int | None) -> LinkColumns:
        """Return each query row's match or best candidates, and their groups if those were requested."""
        result = self.assigner.build_columns(threshold, top)
        if self._groups is None:
            return result
        from matcher.resolution.groups.result import add_link_group_columns

        listed_entities = take_or_default(self.assigner.entities.entity_of_row, result.reference_rows, -1)
        is_first = mark_run_starts(result.query_rows)
        fallback_entities = np.where(is_first, self._group_entity_of_row[result.query_rows], -1)
        columns = add_link_group_columns(result.columns, self._groups, listed_entities, fallback_entities)
        return result._replace(columns=columns)

    def count_review_pairs(self, threshold: float) -> int:
        return len(select_uncertain_links(self.assigner, threshold).query_rows)

    def select_review_pairs(self, threshold: float, limit: int | None) -> ReviewPairs:
        links = select_uncertain_links(self.assigner, threshold).select_entries(slice(limit))
        row_pairs = links.query_rows, links.reference_rows
        return ReviewPairs(self.review_tables, row_pairs, links.scores, links.is_merged, self.describe_links(links))

    @property
    def review_tables(self) -> tuple[KeyedTable, KeyedTable]:
        """The queries and the reference, with the columns that identify a row in a review."""
        reference = self.assigner.entities.table
        if reference.id_column is None:  # Only the other columns distinguish reference rows with the same name.
            column_names = reference.frame.columns
            reference = replace(reference, compared_columns=list(column_names[~column_names.duplicated(keep=False)]))
        return self.assigner.queries, reference

    def describe_links(self, links: UncertainLinks) -> list[str]:
        """Return the reason for each score."""
        left = self._queries.record_of_row[links.query_rows]
        right = self._reference.record_of_row[links.reference_rows]
        has_names = (left >= 0) & (right >= 0)
        reasons = np.full(len(left), "a name is blank", object)
        reasons[has_names] = describe_record_pairs(self._scorer, self._queries, left[has_names], right[has_names])
        reasons[links.is_ambiguous] += "; another row fits about as well"
        return list(reasons)
