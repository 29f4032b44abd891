"""The group columns and the uncertain memberships of a dedupe and of a link."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.table_encoder import EncodedTable
from matcher.io.input_table import InputTable
from matcher.resolution.clustering.result import ClusterResult
from matcher.resolution.clustering.scored_list import ScoredList
from matcher.resolution.decisions.parser import COMPANY_RELATION, GROUP_RELATION
from matcher.resolution.groups.affiliations import ClusterPairs
from matcher.resolution.groups.group_labels import format_group_ids, inherit_group_ids
from matcher.resolution.groups.grouping import Clusters, Groups, group_clusters, match_parent_names
from matcher.resolution.groups.inference import GROUP_THRESHOLD, REASONS
from matcher.resolution.groups.name_list import find_integers
from matcher.resolution.groups.parents import ParentIndex
from matcher.resolution.incremental.previous_result import compute_salt
from matcher.resolution.linking.entities import Entities
from matcher.resolution.review.table import build_review_table
from matcher.resolution.run import ReviewPairs
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    IntArray,
    find_group_argmin,
    pack_pairs,
    sort_unique,
    take_or_default,
    take_or_null,
    to_bool_mask,
)
from matcher.runtime.hashing import find_indices, hash_strings
from matcher.scoring.scale import SCORE_SCALE

if TYPE_CHECKING:
    from matcher.io.tables.row_keys import KeyedTable
    from matcher.resolution.decisions.row_resolver import ResolvedDecision

GROUP_STATUS = "group"
_GROUP_ID_PATTERN = "^G[0-9A-Z]{13}$"  # a result without groups may have the user's own column "group_id"
_MIN_REVIEWED_SCORE, _MAX_REVIEWED_SCORE = 0.3, 0.8  # a wrong member costs more than a missing one


def append_memberships(review_table: pd.DataFrame, pairs: ReviewPairs, limit: int | None) -> pd.DataFrame:
    """Add the column `relation` and the lines of `pairs`. If both kinds exceed `limit`, each gets half of it."""
    memberships = build_review_table(*pairs)
    if limit is not None:
        memberships = memberships[: max(limit // 2, limit - len(review_table))]
        review_table = review_table[: limit - len(memberships)]
    table = pd.concat([review_table, memberships], ignore_index=True)
    relations = [COMPANY_RELATION] * len(review_table) + [GROUP_RELATION] * len(memberships)
    table.insert(1, "relation", pd.Series(relations, dtype="str"))
    return table


def _build_questions(
    tables: tuple[KeyedTable, KeyedTable],
    row_pairs: tuple[IntArray, IntArray],
    scores: Float64Array,
    reasons: IntArray,
    group_names: pa.Array,
) -> ReviewPairs:
    """Each pair asks whether the left row's company is in the group that the right row heads."""
    names = group_names.to_pylist()
    texts = [f"in the group {name}? {REASONS[reason]}" for name, reason in zip(names, reasons, strict=True)]
    fixed_point_scores = (scores * SCORE_SCALE).round().astype(np.int32)
    return ReviewPairs(tables, row_pairs, fixed_point_scores, scores >= GROUP_THRESHOLD, texts)


def _mark_uncertain(scores: Float64Array) -> BoolArray:
    return (scores >= _MIN_REVIEWED_SCORE) & (scores < _MAX_REVIEWED_SCORE)


def _select_memberships(lines: Sequence[ResolvedDecision]) -> list[ResolvedDecision]:
    return [line for line in lines if line.decision.is_group and not line.decision.is_withdrawn]


@dataclass(frozen=True)
class DedupeGroups:
    """The groups of one `ClusterResult`."""

    columns: dict[str, pa.Array]  # `group_id`, `group_name` and `group_score`, for each row
    groups: Groups
    clusters: Clusters
    decisions: list[ResolvedDecision]

    def select_questions(self, table: KeyedTable, row_amounts: Float64Array | None) -> ReviewPairs:
        """Return the uncertain memberships that no decision settles, by descending amount or else row count."""
        groups, cluster_of_row = self.groups, self.clusters.cluster_of_row
        scores, partners, reasons = groups.memberships
        own = np.arange(len(scores))
        is_member = scores >= GROUP_THRESHOLD
        heads = np.where(is_member, groups.heads, take_or_default(groups.heads, partners, -1))
        is_asked = _mark_uncertain(scores) & groups.is_inferred & (heads >= 0) & (heads != own)
        is_asked &= is_member | np.isnan(groups.scores)
        # Two companies that are alone propose each other, and one question or decision settles both.
        pairs = pack_pairs(np.minimum(own, heads), np.maximum(own, heads))
        for _, left_rows, right_rows in self.decisions:
            is_asked[cluster_of_row[left_rows]] = False
            is_asked[cluster_of_row[right_rows]] &= ~np.isin(
                heads[cluster_of_row[right_rows]], cluster_of_row[left_rows]
            )
        weights = np.ones(len(cluster_of_row)) if row_amounts is None else row_amounts
        order = np.argsort(weights)  # summing in order of value makes the rounding independent of row order
        amounts = np.abs(np.bincount(cluster_of_row[order], weights[order], len(own)))
        asked = np.flatnonzero(is_asked)
        asked = asked[find_group_argmin(pairs[asked], amounts[asked])]
        asked = asked[np.lexsort((asked, np.abs(scores[asked] - GROUP_THRESHOLD), -amounts[asked]))]

        rows = np.flatnonzero(np.isin(cluster_of_row, np.append(asked, heads[asked])))
        raw_names = self.clusters.table.raw_names.take(rows)
        is_other_name = to_bool_mask(pc.not_equal(raw_names, self.clusters.names.take(cluster_of_row[rows])))
        is_blank = self.clusters.table.record_of_row[rows] < 0
        rows = rows[find_group_argmin(cluster_of_row[rows], is_blank, is_other_name, table.hash_identities(rows))]
        left_rows, right_rows = (rows[find_integers(cluster_of_row[rows], side)] for side in (asked, heads[asked]))
        names = groups.names.take(heads[asked])
        return _build_questions((table, table), (left_rows, right_rows), scores[asked], reasons[asked], names)


class DedupeGrouper:
    """The inputs of grouping that are the same at every threshold and under any decisions."""

    def __init__(self, parent_index: ParentIndex | None, previous_table: InputTable | None) -> None:
        self._parent_index = parent_index
        self._parents: tuple[ParentIndex, IntArray] | None = None
        self._previous = None if previous_table is None else _read_previous_groups(previous_table)

    def match_parents(self, table: EncodedTable) -> list[str]:
        """Find the names of `table` in the parent table. Return a warning if some of its lines match no name."""
        if self._parent_index is None:
            return []
        self._parents = self._parent_index, match_parent_names(table, self._parent_index)
        return self._parent_index.describe_unmatched_lines(self._parents[1])

    def build_groups(
        self, scored: ScoredList, result: ClusterResult, lines: Sequence[ResolvedDecision]
    ) -> DedupeGroups:
        """Group the clusters of `result`, under those of the decisions in `lines` that are about memberships."""
        clusters = build_clusters(scored, result)
        decisions = _select_memberships(lines)
        groups = group_clusters(clusters, self._parents, decisions)
        if self._previous is None:
            ids = format_group_ids(groups.keys)
        else:
            cluster_id_hashes, group_ids = self._previous
            previous_ids = take_or_null(group_ids, find_indices(cluster_id_hashes, clusters.keys))
            salt = compute_salt(sort_unique(hash_strings(group_ids)))
            ids = inherit_group_ids(groups.keys, previous_ids, np.bincount(clusters.cluster_of_row), salt)
        columns = {
            "group_id": ids,
            "group_name": groups.names,
            "group_score": pa.array(groups.scores, from_pandas=True),
        }
        columns = {name: values.take(clusters.cluster_of_row) for name, values in columns.items()}
        return DedupeGroups(columns, groups, clusters, decisions)


def build_clusters(scored: ScoredList, result: ClusterResult) -> Clusters:
    """Number the clusters of `result`, and convert the scored pairs of records between them."""
    is_label = result.size_of_label > 0
    cluster_of_row = (np.cumsum(is_label, dtype=np.int32) - 1)[result.label_of_row]
    rows = result.row_of_label[is_label]
    graph = scored.graph
    cluster_of_record = np.zeros(graph.node_count + 1, np.int32)  # the last is for the rows with no name
    np.maximum.at(cluster_of_record, scored.table.record_of_row, cluster_of_row)
    graph = graph.select_pairs(cluster_of_record[graph.left] != cluster_of_record[graph.right])
    pairs = ClusterPairs(cluster_of_record[graph.left], cluster_of_record[graph.right], graph.scores / SCORE_SCALE)
    return Clusters(
        scored.table, cluster_of_row, hash_strings(result.ids)[rows], result.canonical_names.take(rows), pairs
    )


def _read_previous_groups(previous_table: InputTable) -> tuple[Int64Array, pa.Array] | None:
    """Return the hash of the cluster id and the group id of each row that has a group."""
    cluster_index, group_index = map(previous_table.find_column_index, ("cluster_id", "group_id"))
    if cluster_index is None or group_index is None:
        return None
    group_ids = previous_table.read_values(group_index)
    rows = np.flatnonzero(to_bool_mask(pc.match_substring_regex(group_ids, _GROUP_ID_PATTERN)))
    rows = rows[np.argsort(hash_strings(group_ids)[rows])]
    return hash_strings(previous_table.read_values(cluster_index))[rows], group_ids.take(rows)


class LinkGrouper:
    """The groups of a reference's entities, and the group that each query belongs to if it matches no entity."""

    def __init__(
        self, reference: EncodedTable, entities: Entities, queries: EncodedTable, index: ParentIndex | None
    ) -> None:
        """`warnings` reports the lines of the parent table that match no name."""
        self._entities = entities
        is_alias = entities.primary_rows != np.arange(len(entities.primary_rows))
        self._rows = find_group_argmin(entities.entity_of_row, is_alias, reference.record_of_row < 0, entities.row_keys)
        no_pairs = ClusterPairs(self._rows[:0], self._rows[:0], np.empty(0))
        names = reference.raw_names.take(self._rows)
        clusters = Clusters(reference, entities.entity_of_row, entities.row_keys[self._rows], names, no_pairs)
        matched = None if index is None else (index, match_parent_names(reference, index))
        self._groups = groups = group_clusters(clusters, matched, queries=queries.names)
        scores, partners, reasons = groups.query_memberships
        name_indices = queries.names.normalized.name_indices
        self._scores, self._reasons = take_or_default(scores, name_indices), take_or_default(reasons, name_indices)
        self._partners = take_or_default(partners, name_indices, -1)
        self.warnings: list[str] = []
        if matched is not None:
            index, reference_matches = matched
            matches = index.match_names(queries.raw_names)
            self._scores[matches >= 0] = 1
            self._partners[matches >= 0] = find_indices(groups.keys, index.keys[matches[matches >= 0]])
            self.warnings = index.describe_unmatched_lines(np.append(reference_matches, matches))

    def add_columns(
        self, columns: dict[str, Any], query_rows: IntArray, reference_rows: IntArray, lines: Sequence[ResolvedDecision]
    ) -> dict[str, Any]:
        """Add the group of each result row's entity or, with the status "group", of its query.

        Args:
            columns: The other result columns.
            query_rows: Each result row's query, in runs.
            reference_rows: The reference row whose values each result row shows, or -1.
            lines: The decisions, of which those about memberships apply.
        """
        groups = self._groups
        scores, partners, _ = self._apply_decisions(lines)
        is_fallback = ((scores >= GROUP_THRESHOLD) & (partners >= 0))[query_rows]
        is_fallback &= to_bool_mask(pc.equal(columns["match_status"], "none")) & (np.diff(query_rows, prepend=-1) != 0)
        listed_entities = take_or_default(self._entities.entity_of_row, reference_rows, -1)
        entities = np.where(is_fallback, partners[query_rows], listed_entities)
        scores = np.where(is_fallback, scores[query_rows].round(4), take_or_default(groups.scores, entities, np.nan))
        table = self._entities.table
        head_ids = pa.nulls(len(entities), pa.large_string())
        if table.id_column is not None:
            head_rows = take_or_default(self._rows[groups.heads], entities, -1)
            head_ids = list(self._entities.get_result_columns(head_rows).values())[
                list(table.frame).index(table.id_column)
            ]
        return columns | {
            "match_status": pc.if_else(
                is_fallback, pa.scalar(GROUP_STATUS, pa.large_string()), columns["match_status"]
            ),
            "group_id": pc.if_else(entities < 0, None, format_group_ids(take_or_default(groups.keys, entities))),
            "group_name": take_or_null(groups.names, entities),
            "group_score": scores,
            "group_ref_id": head_ids,
        }

    def select_questions(
        self, tables: tuple[KeyedTable, KeyedTable], statuses: pa.Array, lines: Sequence[ResolvedDecision]
    ) -> ReviewPairs:
        """Return the uncertain memberships of the query rows with the status "none", the least certain first."""
        scores, partners, is_decided = self._apply_decisions(lines)
        is_unmatched = to_bool_mask(pc.equal(statuses, "none"))
        rows = np.flatnonzero(_mark_uncertain(scores) & is_unmatched & (partners >= 0) & ~is_decided)
        identities = tables[0].hash_identities(rows)
        indices = find_group_argmin(identities)
        rows = rows[indices[np.argsort(np.abs(scores[rows[indices]] - GROUP_THRESHOLD), kind="stable")]]
        heads = self._groups.heads[partners[rows]]
        names = self._groups.names.take(heads)
        return _build_questions(tables, (rows, self._rows[heads]), scores[rows], self._reasons[rows], names)

    def _apply_decisions(self, lines: Sequence[ResolvedDecision]) -> tuple[Float64Array, IntArray, BoolArray]:
        """Return each query row's score, an entity of its group or -1, and whether it has a decision."""
        scores, partners, keys = self._scores.copy(), self._partners.copy(), self._groups.keys
        is_decided = np.zeros(len(scores), bool)
        ordered = sorted(
            _select_memberships(lines), key=lambda line: (line.decision.action, not line.decision.is_match)
        )
        for decision, query_rows, reference_rows in ordered:
            entities = self._entities.entity_of_row[reference_rows]
            is_decided[query_rows] = True
            if decision.is_match and len(entities):
                scores[query_rows], partners[query_rows] = 1, entities.min()
            elif not decision.is_match:
                is_excluded = np.isin(take_or_default(keys, partners[query_rows]), keys[entities])
                partners[query_rows[is_excluded | (decision.right is None)]] = -1
        return scores, partners, is_decided
