"""One dedupe. `run_dedupe` has its stages up to scoring, which run once; `DedupeRun` clusters at any threshold."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from matcher.fields.columns import build_list_table
from matcher.fields.table_encoder import EncodedTable, encode_table
from matcher.io.input_table import PREVIOUS_COLUMNS, InputTable, load_input_table
from matcher.io.sources import CombinedInput, Inputs
from matcher.io.tables.column_lookup import find_column
from matcher.names.normalization.rule_compiler import load_rules
from matcher.options import DedupeOptions, list_option_values
from matcher.resolution.clustering.distinct_sources import mark_distinct_sources
from matcher.resolution.clustering.result import (
    ClusterResult,
    build_clustering_input,
    compute_keep_ranks,
)
from matcher.resolution.clustering.scored_list import ScoredList, score_list
from matcher.resolution.decisions.loading import AppliedDecisions, apply_cluster_decisions, log_warnings
from matcher.resolution.inputs import prepare_inputs
from matcher.resolution.run import ReviewPairs, Run
from matcher.runtime.arrays import Float64Array, IntArray, find_group_argmin
from matcher.scoring.scale import SCORE_SCALE, to_fixed_point_threshold
from matcher.scoring.stages import LocalRows, load_evidence

if TYPE_CHECKING:
    from matcher.resolution.groups.result import DedupeGroups
    from matcher.resolution.incremental.previous_result import PreviousResult
    from matcher.resolution.review.cluster_pairs import ReviewQueue


def run_dedupe(data: Inputs | CombinedInput, options: DedupeOptions) -> "DedupeRun":
    """Read, normalize, weight, block and score `data`."""
    run = DedupeRun(data, options)  # stack the inputs and check them
    run.load_decisions()  # before the slow stages, so that an error in them is reported at once
    # Normalize the names, learn their vocabulary, weight their tokens by TF-IDF, and clean the compared columns.
    run.encoded = encode_table(run.table.frame, run.table.name_column, run.columns, options, run.create_workers())
    run.match_previous()  # find each row in the previous result
    run.exclude_amounts()  # total rows, and rows with no name
    run.score_records()  # block by cosine, and score: see `scoring.stages.block_and_score`
    run.match_parents()
    run.prepare_resolution()  # `get_clusters`, `get_group_columns` and `get_totals` then run for each threshold
    return run


class RowPairs(NamedTuple):
    left: IntArray
    right: IntArray
    scores: IntArray  # fixed-point


class DedupeRun(Run[DedupeOptions]):
    encoded: EncodedTable
    scored: ScoredList

    def __init__(self, data: Inputs | CombinedInput, options: DedupeOptions) -> None:
        """Validate every input but the decisions."""
        super().__init__(options, options.settings, {})
        self._previous_table = None
        if options.previous is not None:
            self._previous_table = load_input_table(options.previous, "previous", PREVIOUS_COLUMNS)
        inputs, self.amounts = prepare_inputs(data, options, self._previous_table)
        self.input_notes += inputs.notes
        frame = inputs.frame
        self.fill_columns = [
            find_column(frame, column_name, "fill") for column_name in list_option_values(options.fill)
        ]
        self.row_amounts: Float64Array | None = None  # for ranking; 0 for a row that no total includes
        self.table, self.columns = build_list_table(inputs, options.id, options.comparison)
        self.distinct_masks = mark_distinct_sources(self.table, options.distinct)
        self.keep_ranks = None
        if options.keep is not None:
            placeholders = load_rules(self.settings).placeholders
            self.keep_ranks = compute_keep_ranks(frame, options.keep, placeholders, options.decimal)
        self.previous: PreviousResult | None = None
        if self._previous_table is not None:
            from matcher.resolution.incremental.previous_result import rename_own_source, validate_previous_table

            validate_previous_table(self._previous_table, self.table)
            self._previous_table = rename_own_source(self._previous_table, self.table)
        if options.has_groups:
            from matcher.resolution.groups.parents import build_parent_index
            from matcher.resolution.groups.result import DedupeGrouper

            parent_index = None if options.parents is None else build_parent_index(options.parents, options)
            self._grouper = DedupeGrouper(parent_index, self._previous_table)

    def _apply_decisions(self, tables: list[InputTable]) -> AppliedDecisions[Any]:
        return apply_cluster_decisions(tables, self.table, load_rules(self.settings))

    def match_previous(self) -> None:
        encoded = self.encoded
        previous_table, self._previous_table = self._previous_table, None  # as large as the input, and not needed again
        if previous_table is None:
            return
        from matcher.resolution.incremental.changes import count_lost_rows, validate_lost_rows
        from matcher.resolution.incremental.previous_result import match_previous_rows

        self.input_notes += previous_table.notes
        with self.create_workers().measure_stage("previous"):
            self.previous = match_previous_rows(previous_table, self.table, encoded.record_of_row < 0)
            rename_warnings = validate_lost_rows(count_lost_rows(self.previous, encoded), self.options.max_change)
        self.input_warnings += log_warnings(self.previous.warnings + rename_warnings)

    def score_records(self) -> None:
        encoded = self.encoded
        fixed_labels = None
        if self.options.append and self.previous is not None:
            record_count = len(encoded.record_keys)
            fixed_labels = self.previous.label_unchanged_records(
                encoded.record_of_row, record_count, self.decisions.constraints
            )
        evidence = load_evidence(self.options, LocalRows(self.table, encoded))
        self.scored = score_list(encoded, self.options, self.create_workers(), fixed_labels, evidence)
        self.scoring_notes = list(self.scored.notes)

    def exclude_amounts(self) -> None:
        """Leave total rows and rows with no name out of `row_amounts`, with a warning."""
        if (amounts := self.amounts) is not None:
            from matcher.resolution.totals import describe_excluded_amounts

            is_named = self.encoded.record_of_row >= 0
            self.row_amounts = amounts.compute_weights(is_named)
            self.input_warnings += log_warnings(describe_excluded_amounts(amounts, is_named))

    def match_parents(self) -> None:
        if self.options.has_groups:
            self.input_warnings += log_warnings(self._grouper.match_parents(self.encoded))

    def prepare_resolution(self) -> None:
        self._cached_totals: tuple[ClusterResult, pa.Table] | None = None
        self._cached_review_queue: ReviewQueue | None = None
        self._cached_clusters: ClusterResult | None = None
        self._cached_groups: tuple[ClusterResult, DedupeGroups] | None = None
        with self.create_workers().measure_stage("cluster"):
            self._clustering_input = build_clustering_input(
                self.scored, self.table, self.decisions.constraints, self.previous, self.distinct_masks
            )
        self.resolution_warnings = log_warnings(self._clustering_input.warnings)

    def get_clusters(self, threshold: float) -> ClusterResult:
        """Return the clusters at `threshold`. The most recent result is cached."""
        fixed_point_threshold = to_fixed_point_threshold(threshold)
        clusters = self._cached_clusters
        if clusters is None or clusters.fixed_point_threshold != fixed_point_threshold:
            with self.create_workers().measure_stage("cluster"):
                clusters = self._cached_clusters = ClusterResult(self._clustering_input, fixed_point_threshold)
        return clusters

    def get_groups(self, clusters: ClusterResult) -> "DedupeGroups":
        """Return the groups of `clusters`, which must have been requested. The latest result is cached."""
        if self._cached_groups is None or self._cached_groups[0] is not clusters:
            with self.create_workers().measure_stage("groups"):
                self._cached_groups = clusters, self._grouper.build_groups(self.scored, clusters, self.decisions.lines)
        return self._cached_groups[1]

    def get_group_columns(self, clusters: ClusterResult) -> dict[str, pa.Array]:
        """Return `group_id`, `group_name` and `group_score` for each row, if groups were requested."""
        return self.get_groups(clusters).columns if self.options.has_groups else {}

    def select_membership_pairs(self, threshold: float) -> ReviewPairs:
        return self.get_groups(self.get_clusters(threshold)).select_questions(self.table, self.row_amounts)

    def get_totals(self, clusters: ClusterResult) -> pa.Table:
        """Return the sum of `amounts` for each cluster, largest first. The latest result is cached."""
        from matcher.resolution.totals import build_totals

        assert self.amounts is not None
        if self._cached_totals is None or self._cached_totals[0] is not clusters:
            columns = self.get_group_columns(clusters)
            with self.create_workers().measure_stage("totals"):
                columns = columns | {"cluster_id": clusters.ids, "canonical_name": clusters.canonical_names}
                is_named = self.scored.table.record_of_row >= 0
                self._cached_totals = clusters, build_totals(self.amounts, is_named, clusters.label_of_row, columns)
        return self._cached_totals[1]

    def select_survivors(self, clusters: ClusterResult) -> IntArray:
        """Return, for each row, the surviving row of its cluster."""
        return clusters.select_survivors(self.table, self.keep_ranks)

    def select_row_pairs(self, threshold: float) -> RowPairs:
        """Return the pairs that reach `threshold`, best first. One row represents the rows that are equal to it."""
        graph = self.scored.graph
        record_of_row = self.scored.table.record_of_row
        row_of_record = self._select_representative_rows(record_of_row, graph.node_count)
        named_rows = np.flatnonzero(record_of_row >= 0)
        repeated_rows = named_rows[row_of_record[record_of_row[named_rows]] != named_rows]
        is_kept = graph.scores >= to_fixed_point_threshold(threshold)
        left = np.append(row_of_record[record_of_row[repeated_rows]], row_of_record[graph.left[is_kept]])
        right = np.append(repeated_rows, row_of_record[graph.right[is_kept]])
        scores = np.append(np.full(len(repeated_rows), SCORE_SCALE), graph.scores[is_kept])
        left, right = np.minimum(left, right), np.maximum(left, right)
        order = np.lexsort((right, left, -scores))
        return RowPairs(left[order], right[order], scores[order])

    def count_review_pairs(self, threshold: float) -> int:
        return len(self.get_review_queue(threshold))

    def select_review_pairs(self, threshold: float, limit: int | None) -> ReviewPairs:
        clusters = self.get_clusters(threshold)
        nodes = self._clustering_input.nodes
        with self.create_workers().measure_stage("review"):
            queue = self.get_review_queue(threshold)
            pair_indices = queue.ordered_pairs[:limit]
            left, right = nodes.graph.left[pair_indices], nodes.graph.right[pair_indices]
            listed_node_of_row = np.where(np.isin(nodes.node_of_row, np.append(left, right)), nodes.node_of_row, -1)
            row_of_node = self._select_representative_rows(listed_node_of_row, len(nodes.keys))
            return ReviewPairs(
                (self.table, self.table),
                (row_of_node[left], row_of_node[right]),
                nodes.graph.scores[pair_indices],
                clusters.label_of_node[left] == clusters.label_of_node[right],
                queue.describe_pairs(pair_indices),
            )

    def get_review_queue(self, threshold: float) -> "ReviewQueue":
        """Return the uncertain pairs at `threshold`. The most recent result is cached."""
        from matcher.resolution.review.cluster_pairs import ReviewQueue

        clusters = self.get_clusters(threshold)
        if self._cached_review_queue is None or self._cached_review_queue.clusters is not clusters:
            is_total_row = None if self.amounts is None else self.amounts.is_total_row
            self._cached_review_queue = ReviewQueue(self._clustering_input, clusters, self.row_amounts, is_total_row)
        return self._cached_review_queue

    def _select_representative_rows(self, group_of_row: IntArray, group_count: int) -> IntArray:
        """Return one row of each group, independent of row order. Rows of group -1 are ignored."""
        group_sizes = np.bincount(group_of_row + 1)[group_of_row + 1]
        single_rows = np.flatnonzero((group_sizes == 1) & (group_of_row >= 0))
        repeated_rows = np.flatnonzero((group_sizes > 1) & (group_of_row >= 0))
        first_indices = find_group_argmin(group_of_row[repeated_rows], self.table.hash_identities(repeated_rows))
        rows = np.append(single_rows, repeated_rows[first_indices])
        row_of_group = np.zeros(group_count, np.int64)
        row_of_group[group_of_row[rows]] = rows
        return row_of_group
