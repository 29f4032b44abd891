"""The group columns of a dedupe and of a link."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.table_encoder import EncodedTable
from matcher.io.input_table import InputTable
from matcher.resolution.clustering.result import ClusterResult
from matcher.resolution.groups.group_labels import format_group_ids, inherit_group_ids
from matcher.resolution.groups.grouping import Groups, ParentIndex, infer_groups, lookup_brand_clusters
from matcher.resolution.groups.lexicon import load_group_words
from matcher.resolution.incremental.previous_result import compute_salt
from matcher.resolution.linking.entities import Entities
from matcher.runtime.arrays import (
    Int64Array,
    IntArray,
    find_group_argmin,
    sort_unique,
    take_or_default,
    take_or_null,
    to_bool_mask,
)
from matcher.runtime.hashing import build_hash_table, hash_strings, lookup_keys

GROUP_STATUS = "group"
_GROUP_ID_PATTERN = "^G[0-9A-Z]{13}$"  # a result without groups may have the user's own column "group_id"


class PreviousGroups(NamedTuple):
    """One entry for each row of a previous result that has a group."""

    cluster_id_hashes: Int64Array
    group_ids: pa.Array


def read_previous_groups(previous_table: InputTable) -> PreviousGroups | None:
    cluster_index, group_index = map(previous_table.find_column_index, ("cluster_id", "group_id"))
    if cluster_index is None or group_index is None:
        return None
    group_ids = previous_table.read_values(group_index)
    rows = np.flatnonzero(to_bool_mask(pc.match_substring_regex(group_ids, _GROUP_ID_PATTERN)))
    rows = rows[np.argsort(hash_strings(group_ids)[rows])]
    return PreviousGroups(hash_strings(previous_table.read_values(cluster_index))[rows], group_ids.take(rows))


def build_dedupe_group_columns(
    table: EncodedTable,
    clusters: ClusterResult,
    parents: ParentIndex | None,
    previous: PreviousGroups | None,
) -> dict[str, pa.Array]:
    """Return `group_id` and `group_name` for each row."""
    is_label = clusters.size_of_label > 0
    cluster_of_row = (np.cumsum(is_label) - 1)[clusters.label_of_row]
    rows = clusters.row_of_label[is_label]
    id_hashes = hash_strings(clusters.ids)[rows]
    groups = infer_groups(table, cluster_of_row, id_hashes, clusters.canonical_names.take(rows), parents)
    if previous is None:
        ids = format_group_ids(groups.keys)
    else:
        indices = lookup_keys(build_hash_table(previous.cluster_id_hashes), id_hashes)
        previous_ids = take_or_null(previous.group_ids, indices)
        salt = compute_salt(sort_unique(hash_strings(previous.group_ids)))
        ids = inherit_group_ids(groups.keys, previous_ids, clusters.size_of_label[is_label], salt)
    return {"group_id": ids.take(cluster_of_row), "group_name": groups.names.take(cluster_of_row)}


def group_entities(reference: EncodedTable, entities: Entities, parents: ParentIndex | None) -> Groups:
    """Group the entities of a reference as if each were a cluster."""
    rows = find_group_argmin(entities.entity_of_row, reference.record_of_row < 0, entities.row_keys)
    names = reference.raw_names.take(rows)
    return infer_groups(reference, entities.entity_of_row, entities.row_keys[rows], names, parents)


def find_query_groups(queries: EncodedTable, groups: Groups, parents: ParentIndex | None) -> IntArray:
    """Return, for each query row, a reference entity of the group that the query belongs to, or -1."""
    words = load_group_words(queries.names.lexicon.rules)
    entity_of_name = lookup_brand_clusters(queries.names, words, groups.brand_hashes, groups.cluster_of_brand)
    entities = take_or_default(entity_of_name, queries.names.normalized.name_indices, -1)
    if parents is None:
        return entities
    matches = parents.match_names(queries.raw_names)
    by_parent = lookup_keys(build_hash_table(groups.keys), take_or_default(parents.keys, matches))
    return np.where(matches < 0, entities, by_parent)


def add_link_group_columns(
    columns: dict[str, Any], groups: Groups, listed_entities: IntArray, fallback_entities: IntArray
) -> dict[str, Any]:
    """Add the group of each result row's entity or, with the status "group", of its query.

    Args:
        listed_entities: For each result row, the entity whose values it shows, or -1.
        fallback_entities: For each result row, an entity of its query's group if the query has no match, or -1.
    """
    is_fallback = (fallback_entities >= 0) & to_bool_mask(pc.equal(columns["match_status"], "none"))
    entities = np.where(is_fallback, fallback_entities, listed_entities)
    return columns | {
        "match_status": pc.if_else(is_fallback, pa.scalar(GROUP_STATUS, pa.large_string()), columns["match_status"]),
        "group_id": pc.if_else(entities < 0, None, format_group_ids(take_or_default(groups.keys, entities))),
        "group_name": take_or_null(groups.names, entities),
    }
