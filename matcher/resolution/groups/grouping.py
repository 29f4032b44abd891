"""The order of the grouping steps: brands, then shared domains, parents stated in names, and the parent table."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.table_encoder import EncodedTable
from matcher.io.input_table import TableOrPath
from matcher.names.encoder import EncodedNames, fit_transform_names
from matcher.options import DEDUPE_THRESHOLD, MatchOptions, Settings
from matcher.resolution.clustering.average_linkage import cluster_nodes
from matcher.resolution.clustering.scored_list import score_list
from matcher.resolution.groups.brands import NO_BRAND, Brands
from matcher.resolution.groups.group_labels import extract_brand_texts
from matcher.resolution.groups.inference import (
    build_memberships,
    extract_stated_parents,
    find_brands,
    follow_parents,
    hash_main_variants,
    lookup_brand_keys,
    merge_by_domain,
    select_cluster_brands,
)
from matcher.resolution.groups.lexicon import GroupWords, load_group_words
from matcher.resolution.groups.parent_table import find_roots, load_parent_table
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    find_group_argmin,
    take_or_default,
    take_or_null,
    to_bool_mask,
)
from matcher.runtime.hashing import build_hash_table, find_first_occurrences, hash_strings, lookup_keys
from matcher.runtime.parallel import Workers, create_workers
from matcher.scoring.scale import to_fixed_point_threshold
from matcher.scoring.stages import ReferenceIndex, build_reference_index, score_table

_DOMAIN_FIELD_TYPES = ("website", "email")
_MAX_STATED_LEVELS = 4
_MIN_PARENT_LOG_ODDS = 2.2  # stricter than a link, because affiliates with similar names have different parents


class ParentIndex(NamedTuple):
    """The names of a parent table, ready to be matched."""

    options: MatchOptions
    reference_index: ReferenceIndex
    roots: IntArray  # for each distinct name, its ultimate parent
    raw_names: pa.Array  # for each distinct name

    @property
    def keys(self) -> Int64Array:
        """The group key of each distinct name."""
        return self.reference_index.table.record_keys[self.roots]

    def match_names(self, raw_names: pa.Array) -> IntArray:
        """Return the distinct name that each of `raw_names` matches best, or -1."""
        workers = create_workers(self.options.settings)
        queries = EncodedTable(raw_names, self.reference_index.table.names.encoder.transform(raw_names, workers))
        left, right, log_odds = score_table(queries, self.reference_index, self.options.model, workers).pairs
        best = find_group_argmin(left, -log_odds, right)
        best = best[log_odds[best] >= _MIN_PARENT_LOG_ODDS]
        matches = np.full(len(queries.record_keys), -1)
        matches[left[best]] = right[best]
        return take_or_default(matches, queries.record_of_row, -1)


class Groups(NamedTuple):
    keys: Int64Array  # this and the next field have one entry for each cluster
    names: pa.Array
    brand_hashes: Int64Array  # this and the next field have one entry for each brand, for lookups
    cluster_of_brand: IntArray


def build_parent_index(parents: TableOrPath, options: MatchOptions) -> ParentIndex:
    """Read and check `parents`. Raises MatcherError for a missing column, a cycle or two parents of one name."""
    table = load_parent_table(parents)
    workers = create_workers(options.settings)
    options = MatchOptions(**options.settings.select_keywords(Settings), model=options.model)
    encoded = EncodedTable(table.raw_names, fit_transform_names(table.raw_names, options.settings, workers))
    labels = cluster_nodes(score_list(encoded, options, workers).graph, to_fixed_point_threshold(DEDUPE_THRESHOLD))
    roots = find_roots(table, encoded.record_of_row, labels)
    raw_names = table.raw_names.take(_select_name_rows(encoded))
    return ParentIndex(options, build_reference_index(encoded, workers), roots, raw_names)


def infer_groups(
    table: EncodedTable,
    cluster_of_row: IntArray,
    cluster_keys: Int64Array,
    cluster_names: pa.Array,
    parents: ParentIndex | None,
) -> Groups:
    """Group the clusters of `table`, which `cluster_of_row` numbers from 0."""
    encoded = table.names
    workers = Workers(encoded.thread_count)
    name_of_row = encoded.normalized.name_indices
    words = load_group_words(encoded.lexicon.rules)
    memberships = build_memberships(name_of_row, cluster_of_row)
    (brands, is_bare_brand), (rows, raw_parents), name_hashes = workers.run_concurrently(
        lambda: find_brands(encoded.tokenized, encoded.lexicon.vocabulary, words, memberships, workers),
        lambda: extract_stated_parents(table.raw_names),
        lambda: hash_main_variants(encoded.tokenized),
    )
    keys = brand_keys = select_cluster_brands(brands, memberships, cluster_keys)
    # A cluster that is nothing but its brand represents the whole group.
    is_head = np.zeros(len(keys), bool)
    is_own_brand = brands.hashes[memberships.names] == keys[memberships.clusters]
    is_head[memberships.clusters[is_own_brand & is_bare_brand[memberships.names]]] = True
    cluster_of_brand = np.flatnonzero(keys != cluster_keys)
    cluster_of_brand = cluster_of_brand[
        find_group_argmin(keys[cluster_of_brand], ~is_head[cluster_of_brand], cluster_keys[cluster_of_brand])
    ]
    keys = merge_by_domain(keys, *_collect_domains(table, cluster_of_row))

    def lookup_clusters(names: EncodedNames) -> IntArray:
        """Return a cluster with the same tokens or the same brand as each name, or -1."""
        hashes = name_hashes[memberships.names]
        requested_hashes = hash_main_variants(names.tokenized)
        order = np.flatnonzero(lookup_keys(build_hash_table(requested_hashes), hashes) >= 0)
        order = order[np.argsort(cluster_keys[memberships.clusters[order]])]
        indices = lookup_keys(build_hash_table(hashes[order]), requested_hashes)
        by_brand = lookup_brand_clusters(names, words, brand_keys[cluster_of_brand], cluster_of_brand)
        return np.where(indices < 0, by_brand, take_or_default(memberships.clusters[order], indices))

    def move_clusters(
        clusters: IntArray, parent_keys: Int64Array, leaders: IntArray, targets: Int64Array
    ) -> Int64Array:
        is_moved_head = is_head[clusters]
        current_keys = keys[np.append(clusters[is_moved_head], leaders)]
        return follow_parents(
            keys, clusters, parent_keys, (current_keys, np.append(parent_keys[is_moved_head], targets))
        )

    stated_names = []
    if len(rows):
        parent_names = encoded.encoder.transform(raw_parents, Workers())
        parent_rows = np.flatnonzero(parent_names.normalized.name_indices >= 0)
        parent_of_row = parent_names.normalized.name_indices[parent_rows]
        parent_clusters = lookup_clusters(parent_names)[parent_of_row]
        absent_keys = hash_main_variants(parent_names.tokenized)[parent_of_row]
        for _ in range(_MAX_STATED_LEVELS):
            parent_keys = np.where(parent_clusters < 0, absent_keys, keys[parent_clusters])
            keys = move_clusters(cluster_of_row[rows[parent_rows]], parent_keys, rows[:0], keys[:0])
        stated_names.append((absent_keys, raw_parents.take(parent_rows)))
    if parents is not None:
        name_rows = _select_name_rows(table)
        matches = parents.match_names(table.raw_names.take(name_rows))[memberships.names]
        is_matched = matches >= 0
        root_clusters = lookup_clusters(parents.reference_index.table.names)
        roots = np.flatnonzero((parents.roots == np.arange(len(parents.roots))) & (root_clusters >= 0))
        keys = move_clusters(
            memberships.clusters[is_matched],
            parents.keys[matches[is_matched]],
            root_clusters[roots],
            parents.keys[roots],
        )
        stated_names.append((parents.keys, parents.raw_names.take(parents.roots)))

    names = _build_group_names(table, brands, is_bare_brand, keys, cluster_of_row, cluster_names)
    for stated_keys, raw_names in stated_names:
        names = _replace_names(names, keys, stated_keys, raw_names, hash_strings(raw_names))
    return Groups(keys, names, brand_keys[cluster_of_brand], cluster_of_brand)


def lookup_brand_clusters(
    names: EncodedNames, words: GroupWords, brand_hashes: Int64Array, cluster_of_brand: IntArray
) -> IntArray:
    """Return, for each of `names`, a cluster of another list with the same brand, or -1."""
    hashes = lookup_brand_keys(names.tokenized, words, brand_hashes)
    indices = np.where(hashes == NO_BRAND, -1, lookup_keys(build_hash_table(brand_hashes), hashes))
    return take_or_default(cluster_of_brand, indices, -1)


def _select_name_rows(table: EncodedTable) -> IntArray:
    """Return one row of each name, whatever the order of the rows."""
    normalized = table.names.normalized
    rows = np.flatnonzero(normalized.name_indices >= 0)
    return rows[find_group_argmin(normalized.name_indices[rows], normalized.raw_name_hashes[rows])]


def _collect_domains(table: EncodedTable, cluster_of_row: IntArray) -> tuple[IntArray, Int64Array]:
    """Return the cluster and the domain of each value in the compared website and email columns."""
    clusters, domains = [cluster_of_row[:0]], [np.empty(0, np.int64)]
    if table.records is not None:
        for field_type, field in table.records.records.iterate_fields():
            if field_type.name in _DOMAIN_FIELD_TYPES:
                hashes = take_or_default(field.values.coarse_keys, table.record_of_row)
                clusters.append(cluster_of_row[hashes != 0])
                domains.append(hashes[hashes != 0])
    return np.concatenate(clusters), np.concatenate(domains)


def _build_group_names(
    table: EncodedTable,
    brands: Brands,
    is_bare_brand: BoolArray,
    keys: Int64Array,
    cluster_of_row: IntArray,
    cluster_names: pa.Array,
) -> pa.Array:
    """Name a group of several clusters by its brand as a member writes it, and any other by its largest cluster."""
    group_codes = find_first_occurrences(keys)
    is_shared = np.bincount(group_codes)[group_codes] > 1
    shared = np.flatnonzero(is_shared)
    shared_names = cluster_names.take(shared)
    sizes = np.bincount(cluster_of_row, minlength=len(keys))
    names = _replace_names(cluster_names, keys, keys[shared], shared_names, -sizes[shared], hash_strings(shared_names))

    normalized = table.names.normalized
    rows = np.flatnonzero(is_shared[cluster_of_row] & (normalized.name_indices >= 0))
    name_of_row = normalized.name_indices[rows]
    starts_with_brand = (brands.hashes[name_of_row] == keys[cluster_of_row[rows]]) & (brands.lengths[name_of_row] > 0)
    rows, name_of_row = rows[starts_with_brand], name_of_row[starts_with_brand]
    raw_names = table.raw_names.take(rows)
    best = find_group_argmin(
        brands.hashes[name_of_row],
        normalized.annotation_flags[rows] != 0,
        brands.lengths[name_of_row],
        ~is_bare_brand[name_of_row],
        to_bool_mask(pc.not_equal(raw_names, cluster_names.take(cluster_of_row[rows]))),
        to_bool_mask(pc.or_(pc.utf8_is_upper(raw_names), pc.utf8_is_lower(raw_names))),
        normalized.raw_name_hashes[rows],
    )
    texts = extract_brand_texts(raw_names.take(best), brands.lengths[name_of_row[best]], table.names.lexicon.rules)
    return _replace_names(names, keys, brands.hashes[name_of_row[best]], texts)


def _replace_names(
    names: pa.Array, keys: Int64Array, candidate_keys: Int64Array, candidates: pa.Array, *ranks: IntArray
) -> pa.Array:
    """Replace each of `names` by the candidate with the same key and the lowest `ranks`, if there is one."""
    best = find_group_argmin(candidate_keys, *ranks)
    indices = take_or_default(best, lookup_keys(build_hash_table(candidate_keys[best]), keys), -1)
    return pc.coalesce(take_or_null(candidates, indices), names)
