"""The clusters of a scored list at one threshold, and the result columns of each row.

Modules that only some runs need are imported on use, because a small run is mostly imports.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.row_keys import KeyedTable
from matcher.names.normalization.flags import IS_RETIRED
from matcher.resolution.clustering.average_linkage import cluster_nodes
from matcher.resolution.clustering.canonical_name import (
    compute_blank_row_keys,
    format_cluster_ids,
    rank_canonical_candidates,
    remove_store_numbers,
    select_canonical_rows,
)
from matcher.resolution.clustering.constrained import (
    ExclusiveKeys,
    apply_constraints,
    cluster_with_previous,
    describe_separations,
)
from matcher.resolution.clustering.distinct_sources import (
    compute_distinct_keys,
    propagate_keys_to_copies,
    validate_distinct_rows,
)
from matcher.resolution.clustering.nodes import Nodes, build_nodes
from matcher.resolution.clustering.pair_graph import compute_best_scores
from matcher.resolution.clustering.scored_list import ScoredList
from matcher.resolution.decisions.cluster_constraints import (
    ClusterConstraints,
    DecisionArrays,
    build_cluster_constraints,
    compute_row_tags,
)
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    FloatArray,
    IntArray,
    find_group_argmin,
    sort_unique,
    take_or_default,
    to_bool_mask,
)
from matcher.runtime.hashing import combine_hashes
from matcher.runtime.parallel import Workers
from matcher.scoring.scale import SCORE_SCALE

if TYPE_CHECKING:
    from matcher.resolution.incremental.changes import Changes, IdInheritance
    from matcher.resolution.incremental.previous_result import PreviousResult


@dataclass(frozen=True)
class ClusteringInput:
    """The input of clustering, which is the same at every threshold."""

    scored: ScoredList
    nodes: Nodes
    scored_nodes: Nodes  # the same without the splits that decisions make, which would alter the average scores
    constraints: ClusterConstraints
    previous: PreviousResult | None
    previous_labels: IntArray | None  # for each row, or -1; None if nothing constrains the clusters
    is_released: BoolArray  # for each row, whether a withdrawal dissolves its previous cluster
    exclusive_keys: ExclusiveKeys  # for each of `nodes`
    scored_keys: ExclusiveKeys  # for each of `scored_nodes`; a copy of a distinct source's row has its key
    warnings: list[str]

    def compute_labels(self, fixed_point_threshold: int) -> IntArray:
        """Return for each of `nodes` the lowest node of its cluster."""
        nodes, scored_nodes = self.nodes, self.scored_nodes
        if self.previous_labels is None:
            blank_nodes = np.arange(nodes.graph.node_count, len(nodes.keys), dtype=np.int32)
            return np.append(cluster_nodes(nodes.graph, fixed_point_threshold), blank_nodes)
        labelings = cluster_with_previous(
            scored_nodes.graph,
            fixed_point_threshold,
            scored_nodes.to_node_values(self.previous_labels),
            scored_nodes.to_node_values(self.is_released) > 0,
            self.scored_keys,
        )
        return apply_constraints(
            nodes.graph,
            [nodes.to_node_values(labels[scored_nodes.node_of_row]) for labels in labelings],
            self.constraints,
            self.exclusive_keys.distinct_keys,
        )


def compute_keep_ranks(
    frame: pd.DataFrame, keep: str, placeholders: pa.Array, decimal_mark: str | None = None
) -> FloatArray:
    """Return a rank for each row, higher for the rows that `keep` prefers."""
    from matcher.resolution.clustering.survivorship import parse_keep_rule, rank_values

    column_name, is_max = parse_keep_rule(frame, keep)
    return rank_values(frame[column_name], placeholders, "keep", decimal_mark) * (1 if is_max else -1)


def build_clustering_input(
    scored: ScoredList,
    table: KeyedTable,
    decisions: DecisionArrays | None,
    previous: PreviousResult | None,
    distinct_masks: Sequence[BoolArray] = (),
) -> ClusteringInput:
    """Split each record into nodes where `decisions`, `previous` or a distinct source treat its rows differently.

    `distinct_masks` marks the rows of each distinct source.
    """
    record_of_row = scored.table.record_of_row
    distinct_keys = compute_distinct_keys(table, distinct_masks)
    decision_tags = np.zeros(len(table), np.int64)
    warnings: list[str] = []
    if decisions is not None:
        decision_tags, warnings = compute_row_tags(decisions, record_of_row)
    is_new = np.ones(len(table), bool) if previous is None else previous.cluster_of_row < 0
    shared_keys = propagate_keys_to_copies(table, distinct_keys, record_of_row, is_new)
    row_tags = previous_labels = None
    is_released = np.zeros(len(table), bool)
    if decisions is not None or previous is not None or distinct_keys:
        row_tags = sum(shared_keys, np.zeros(len(table), np.int64))
        previous_labels = np.full(len(table), -1)
        if previous is not None:
            from matcher.resolution.incremental.previous_result import assign_previous_labels, release_rows

            previous_labels = assign_previous_labels(previous, record_of_row, row_tags + decision_tags != 0)
            previous_labels[is_new & np.any(shared_keys, axis=0)] = -1  # its key chooses its cluster
            row_tags += take_or_default(previous.id_hashes, previous_labels)
            previous_labels, is_released = release_rows(previous_labels, decisions)

    blank_keys = compute_blank_row_keys(table.compute_tie_breakers(np.flatnonzero(record_of_row < 0)))
    split_records = partial(build_nodes, scored.graph, record_of_row, scored.table.record_keys, blank_keys)
    scored_nodes = split_records(row_tags)
    # A copy is a node apart from its source's row, so that a yes can move it alone.
    further_tags = decision_tags + np.any(np.not_equal(shared_keys, distinct_keys), axis=0)
    nodes = split_records(row_tags + further_tags) if row_tags is not None and further_tags.any() else scored_nodes
    node_count = len(nodes.keys)
    if decisions is None:
        constraints = ClusterConstraints.create_empty(node_count)
    else:
        constraints = build_cluster_constraints(decisions, nodes.node_of_row, node_count)
        validate_distinct_rows(table, distinct_keys, constraints.must_link_labels[nodes.node_of_row])

    field_keys = []
    if previous is not None and scored.table.records is not None:
        from matcher.fields.records import get_conflict_keys

        records = scored.table.records.records
        record_keys = (combine_hashes(records.partition_keys, 1), *get_conflict_keys(records))  # no partition is 0
        field_keys = [take_or_default(keys, record_of_row) for keys in record_keys]
    exclusive_keys, scored_keys = (
        ExclusiveKeys(list(map(units.to_node_values, field_keys)), list(map(units.to_node_values, source_keys)))
        for units, source_keys in ((nodes, distinct_keys), (scored_nodes, shared_keys))
    )
    return ClusteringInput(
        scored,
        nodes,
        scored_nodes,
        constraints,
        previous,
        previous_labels,
        is_released,
        exclusive_keys,
        scored_keys,
        warnings,
    )


class ClusterResult:
    """A cluster's label is its lowest node. Properties have shape `(row_count,)` unless they say otherwise."""

    def __init__(self, clustering_input: ClusteringInput, fixed_point_threshold: int) -> None:
        self.fixed_point_threshold = fixed_point_threshold
        self._input = clustering_input
        self._table = clustering_input.scored.table
        self._nodes = nodes = clustering_input.nodes
        self._constraints = clustering_input.constraints
        self._previous = clustering_input.previous
        self._survivor_rows: IntArray | None = None
        self.label_of_node = clustering_input.compute_labels(fixed_point_threshold)
        self.label_of_row = self.label_of_node[nodes.node_of_row]
        self.size_of_label = np.bincount(self.label_of_row, minlength=len(self.label_of_node))

    def build_columns(self, workers: Workers | None = None) -> dict[str, Any]:
        """Return the columns that a dedupe adds."""
        names, (ids, sizes, scores) = (workers or Workers()).run_concurrently(
            lambda: self.canonical_names, lambda: (self.ids, self.sizes, self.scores)
        )
        return {"cluster_id": ids, "cluster_size": sizes, "canonical_name": names, "match_score": scores}

    def select_survivors(self, table: KeyedTable, keep_ranks: FloatArray | None) -> IntArray:
        """Return, for each row, the surviving row of its cluster. The first result is cached."""
        if self._survivor_rows is None:
            rows = np.flatnonzero(self.sizes > 1)
            survivor_rows = np.arange(len(table))
            survivor_rows[rows] = self.select_best_rows(table, keep_ranks, rows)
            self._survivor_rows = survivor_rows
        return self._survivor_rows

    def select_best_rows(self, table: KeyedTable, keep_ranks: FloatArray | None, rows: IntArray) -> IntArray:
        """Return, for each of `rows`, the row that would survive if its cluster had only `rows`.

        The criteria, in order: not retired, the highest of `keep_ranks` (NaN is last), the most non-blank values,
        having the canonical name, and the lowest hash.
        """
        from matcher.resolution.clustering.survivorship import inspect_rows

        names = self._table.names
        rules = names.lexicon.rules
        filled_counts, is_retired = inspect_rows(table.frame.take(rows), rules.placeholders, rules.retired_markers)
        labels = self.label_of_row[rows]
        survivors = find_group_argmin(
            labels,
            is_retired | (names.normalized.annotation_flags[rows] & IS_RETIRED > 0),
            np.zeros(len(rows)) if keep_ranks is None else -keep_ranks[rows],
            -filled_counts,
            to_bool_mask(pc.not_equal(self._table.raw_names.take(rows), self.canonical_names.take(rows))),
            table.compute_tie_breakers(rows),
        )
        return rows[survivors[np.searchsorted(labels[survivors], labels)]]

    def describe_separations(self, left: IntArray, right: IntArray) -> list[str]:
        """Return why each pair of named nodes, whose score reaches the threshold, is in two clusters."""
        previous_labels = self._input.previous_labels
        return describe_separations(
            self._nodes.graph,
            self.label_of_node,
            (left, right),
            None if previous_labels is None else self._nodes.to_node_values(previous_labels),
            self._constraints,
            self._input.exclusive_keys,
        )

    @property
    def sizes(self) -> IntArray:
        return self.size_of_label[self.label_of_row]

    @property
    def scores(self) -> Float64Array:
        """The best score with another row of the cluster: 1 for an equal row or a must-link, NaN for a singleton."""
        nodes = self._nodes
        node_scores = np.full(len(nodes.keys), -1, np.int32)
        node_scores[: nodes.graph.node_count] = compute_best_scores(nodes.graph, self.label_of_node)
        must_link_labels = self._constraints.must_link_labels[nodes.node_of_row]
        is_certain = np.bincount(must_link_labels)[must_link_labels] > 1
        row_scores = np.where(is_certain, SCORE_SCALE, node_scores[nodes.node_of_row])
        return np.where(row_scores < 0, np.nan, row_scores / SCORE_SCALE)

    @cached_property
    def ids(self) -> pa.Array:
        keys = self._nodes.keys[self.label_of_row]
        if self._previous is None:
            return format_cluster_ids(keys)
        previous_rows = take_or_default(self._previous.row_of_cluster, self._inherited_clusters, -1)
        rows = np.flatnonzero(previous_rows < 0)
        new_ids = format_cluster_ids(combine_hashes(keys[rows], self._previous.salt))
        return _take_with_replacements(self._previous.ids, previous_rows, rows, new_ids)

    @cached_property
    def canonical_names(self) -> pa.Array:
        """A previous canonical name is kept while a row of the cluster has it, and always if a reviewer edited it."""
        names = self._table.raw_names
        indices = np.arange(len(names))
        is_ranked = self.sizes > 1
        if (previous := self._previous) is not None:
            inherited = self._inherited_clusters
            keeps_name = previous.mark_canonical_names(inherited) | take_or_default(previous.is_name_edited, inherited)
            keeps_name = np.bincount(self.label_of_row, keeps_name)[self.label_of_row] > 0
            indices[keeps_name] = len(names) + previous.row_of_cluster[inherited[keeps_name]]
            names = pa.concat_arrays([names, previous.canonical_names])
            is_ranked &= ~keeps_name
        rows = np.flatnonzero(is_ranked)
        return _take_with_replacements(names, indices, rows, self._select_canonical_names(rows))

    @cached_property
    def row_of_label(self) -> IntArray:
        """One row of each cluster, indexed by label."""
        rows = np.zeros(len(self.label_of_node), np.int64)
        rows[self.label_of_row] = np.arange(len(self.label_of_row))
        return rows

    @cached_property
    def changes(self) -> Changes:
        """The changes since the previous result, which must exist."""
        from matcher.resolution.incremental.changes import compute_changes

        assert self._previous is not None
        return compute_changes(self._id_inheritance, self._previous, self.label_of_row)

    @cached_property
    def _id_inheritance(self) -> IdInheritance:
        from matcher.resolution.incremental.changes import compute_id_inheritance

        previous = self._previous
        assert previous is not None
        is_stable = previous.is_unchanged & ~self._constraints.is_forced_singleton[self._nodes.node_of_row]
        has_canonical_name = previous.mark_canonical_names(previous.cluster_of_row)
        return compute_id_inheritance(previous.cluster_of_row, self.label_of_row, is_stable, has_canonical_name)

    @cached_property
    def _inherited_clusters(self) -> IntArray:
        """The previous cluster whose id the row's cluster keeps, or -1."""
        inheritance = self._id_inheritance
        keeps_id = inheritance.keeps_id
        previous_cluster_of_label = np.full(len(self.label_of_node), -1)
        previous_cluster_of_label[inheritance.clusters[keeps_id]] = inheritance.previous_clusters[keeps_id]
        return previous_cluster_of_label[self.label_of_row]

    def _select_canonical_names(self, rows: IntArray) -> pa.Array:
        """Return the canonical name for each of `rows`, which are the rows of some clusters."""
        encoded = self._table.names
        names = encoded.names
        normalized = encoded.normalized
        name_indices = normalized.name_indices[rows]
        ranked_names = sort_unique(name_indices[name_indices >= 0])
        main_variants = names.offsets[ranked_names]
        has_legal_form = names.variants["legal_form"][main_variants] > 0
        synonym_types = encoded.lexicon.vocabulary.synonym_types
        ranks = np.zeros(len(names), np.int8)
        ranks[ranked_names] = rank_canonical_candidates(encoded.arrays, main_variants, synonym_types, has_legal_form)
        best_indices = select_canonical_rows(
            self.label_of_row[rows],
            self._table.raw_names.take(rows),
            normalized.raw_name_hashes[rows],
            take_or_default(names.hashes, name_indices),
            take_or_default(ranks, name_indices),
            normalized.annotation_flags[rows],
        )
        rows = rows[best_indices]
        is_annotated = normalized.annotation_flags[rows] != 0
        return remove_store_numbers(self._table.raw_names.take(rows), is_annotated, encoded.lexicon.rules)


def _take_with_replacements(values: pa.Array, indices: IntArray, rows: IntArray, replacements: pa.Array) -> pa.Array:
    """Return `values.take(indices)` with `replacements` at `rows`, faster than Arrow replaces. Modifies `indices`."""
    indices[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, replacements]).take(indices)
