"""The order of the grouping steps: the model, shared domains, stated parents, the parent table, and decisions.

A group is identified by a key: the hash of its brand, of its ultimate parent, or of its only cluster. Each step after
the first changes the keys of some clusters, and overrides the steps before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from matcher.fields.table_encoder import EncodedTable
from matcher.names.encoder import EncodedNames
from matcher.names.vocabulary.token_attributes import IS_GENERIC
from matcher.resolution.groups.affiliations import ClusterPairs
from matcher.resolution.groups.governments import NO_BRAND
from matcher.resolution.groups.group_labels import extract_brand_names, replace_names
from matcher.resolution.groups.inference import RULE_SCORE, Brands, Inference, infer_memberships, load_group_model
from matcher.resolution.groups.name_list import NameList, build_name_list, find_integers
from matcher.resolution.groups.parents import ParentIndex, extract_stated_parents, select_name_rows
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    IntArray,
    factorize_keys,
    find_connected_components,
    find_group_argmin,
    take_or_default,
)
from matcher.runtime.hashing import combine_hashes, find_first_occurrences, find_indices, hash_strings
from matcher.runtime.parallel import Workers

if TYPE_CHECKING:
    from matcher.resolution.decisions.row_resolver import ResolvedDecision

_DOMAIN_FIELD_TYPES = ("website", "email")
_MAX_GROUPS_PER_DOMAIN = 8  # more suggest an agent, a landlord or a hosting service
_MAX_STATED_LEVELS = 4


class Clusters(NamedTuple):
    """The units of grouping: the clusters of a dedupe, or the entities of a reference."""

    table: EncodedTable
    cluster_of_row: IntArray  # numbered from 0
    keys: Int64Array  # this and the next field have one value for each cluster
    names: pa.Array
    pairs: ClusterPairs


class Memberships(NamedTuple):
    """What the model found for each cluster or query name."""

    scores: Float64Array  # of its membership or, if it is alone, of the best rejected one
    partners: IntArray  # a cluster of the group that the score is about, or -1
    reasons: IntArray  # indices into `inference.REASONS`


class Groups(NamedTuple):
    """One value for each cluster."""

    keys: Int64Array
    names: pa.Array
    scores: Float64Array  # NaN for a group of one cluster
    heads: IntArray  # the cluster that best represents the group
    is_inferred: BoolArray  # neither a parent nor a decision determines its group
    memberships: Memberships
    query_memberships: Memberships  # this field has one value for each distinct query name


class _Assignment:
    """The group key of each cluster, as the steps change them."""

    def __init__(self, clusters: Clusters, names: NameList, brand_hashes: Int64Array, keys: Int64Array) -> None:
        """`brand_hashes` has one value for each entry of `names`, and `keys` one for each cluster."""
        self.keys = keys
        self.is_stated = np.zeros(len(keys), bool)
        self.is_root = np.zeros(len(keys), bool)
        self.stated_names: list[tuple[Int64Array, pa.Array]] = []
        self._clusters = clusters
        self._names = names
        self._entries = np.flatnonzero(~names.is_query)
        self._brand_hashes = brand_hashes[self._entries]
        self._is_bare_brand = np.zeros(len(keys), bool)
        self._is_bare_brand[names.clusters[(_hash_whole_names(names) == brand_hashes) & ~names.is_query]] = True

    def resolve_stated_parents(self, rows: IntArray, raw_parents: pa.Array) -> None:
        """Move the cluster of each of `rows` to the group of the name in `raw_parents`."""
        if not len(rows):
            return
        encoded = self._clusters.table.names.encoder.transform(raw_parents, Workers())
        name_indices = encoded.normalized.name_indices
        parent_rows = np.flatnonzero(name_indices >= 0)
        children = self._clusters.cluster_of_row[rows[parent_rows]]
        absent_keys, parents, _ = self._lookup_clusters(encoded)
        absent_keys, parents = absent_keys[name_indices[parent_rows]], parents[name_indices[parent_rows]]
        for _ in range(_MAX_STATED_LEVELS):
            self._move_clusters(
                children, np.where(parents < 0, absent_keys, self.keys[parents]), children[:0], absent_keys[:0]
            )
        self.stated_names.append((absent_keys[parents < 0], raw_parents.take(parent_rows[parents < 0])))

    def resolve_parent_table(self, parents: ParentIndex, matches: IntArray) -> None:
        """`matches` has, for each distinct name of the clusters, its name in `parents` or -1."""
        matches = matches[self._names.name_indices[self._entries]]
        children, matches = self._names.clusters[self._entries[matches >= 0]], matches[matches >= 0]
        is_root = parents.roots == np.arange(len(parents.roots))
        _, root_clusters, is_exact = self._lookup_clusters(parents.reference_index.table.names)
        roots = np.flatnonzero(is_root & parents.is_parent & (root_clusters >= 0))
        # A company that is only its own parent leaves alone, even if it is the bare brand.
        self._is_bare_brand[children[is_root[matches] & ~parents.is_parent[matches]]] = False
        self._move_clusters(children, parents.keys[matches], root_clusters[roots], parents.keys[roots])
        self.is_root[np.append(children[is_root[matches]], root_clusters[roots[is_exact[roots]]])] = True
        self.stated_names.append((parents.keys[is_root], parents.raw_names.filter(is_root)))

    def apply_decisions(self, lines: Sequence[ResolvedDecision]) -> None:
        """Move each left company into or out of the right one's group. A no holds unless a later yes moves it."""
        cluster_of_row, own_keys = self._clusters.cluster_of_row, self._clusters.keys
        targets: dict[int, tuple[str, int, int]] = {}
        separations = []
        for decision, left_rows, right_rows in lines:
            rights = [-1] if decision.right is None else np.unique(cluster_of_row[right_rows]).tolist()
            for left in np.unique(cluster_of_row[left_rows]).tolist():
                for right in set(rights) - {left}:
                    if decision.is_match:
                        target = decision.action, int(own_keys[right]), right
                        targets[left] = max(targets.get(left, target), target)
                    else:
                        separations.append((left, right, decision.action))

        def separate_clusters(pairs: list[tuple[int, int, str]]) -> None:
            leaving = [left for left, right, _ in pairs if right < 0 or self.keys[left] == self.keys[right]]
            self.keys[leaving] = combine_hashes(own_keys[leaving], 1)  # its own key may be that of the group
            self.is_stated[leaving] = True

        separate_clusters(separations)
        children = np.array(list(targets), np.int64)
        labels = find_connected_components(
            len(own_keys), children, np.array([target[2] for target in targets.values()], np.int64)
        )
        leaders = find_group_argmin(labels, np.isin(np.arange(len(labels)), children), own_keys)
        self.keys = self.keys[leaders[find_integers(labels[leaders], labels)]]
        self.is_stated[children] = True
        separate_clusters(
            [
                line
                for line in separations
                if line[1] >= 0 and (line[0] not in targets or targets[line[0]][0] <= line[2])
            ]
        )

    def _lookup_clusters(self, encoded: EncodedNames) -> tuple[Int64Array, IntArray, BoolArray]:
        """Return each distinct name's hash, a cluster with its tokens or brand (or -1), and whether it is exact."""
        others = build_name_list(encoded, encoded.normalized.name_indices)
        hashes = _hash_whole_names(others)
        found = exact = find_indices(_hash_whole_names(self._names)[self._entries], hashes)
        for prefix_hashes in others.prefix_hashes:
            found = np.where(found < 0, find_indices(self._brand_hashes, prefix_hashes), found)
        return hashes, take_or_default(self._names.clusters, found, -1), exact >= 0

    def _move_clusters(
        self, children: IntArray, parent_keys: Int64Array, roots: IntArray, root_keys: Int64Array
    ) -> None:
        """Give `children` their `parent_keys`. The group of a bare brand or root follows it, unless two disagree."""
        is_leader = self._is_bare_brand[children]
        old_keys = self.keys[np.append(children[is_leader], roots)]
        new_keys = np.append(parent_keys[is_leader], root_keys)
        moves = factorize_keys(combine_hashes(old_keys, new_keys)).representative_indices
        codes = factorize_keys(old_keys[moves]).codes
        moves = moves[np.bincount(codes)[codes] == 1]
        indices = find_indices(old_keys[moves], self.keys)
        self.keys = np.where(indices < 0, self.keys, take_or_default(new_keys[moves], indices))
        first_indices = find_group_argmin(children, parent_keys)
        self.keys[children[first_indices]] = parent_keys[first_indices]
        self.is_stated[children] = True


def _hash_whole_names(names: NameList) -> Int64Array:
    """Return the hash of each entry's tokens, which equals `prefix_hashes` at its length if that is not too long."""
    lengths = np.minimum(names.lengths, len(names.prefix_hashes))
    hashes: Int64Array = names.prefix_hashes[lengths - 1, np.arange(len(names))]
    return np.where(
        names.lengths > lengths,
        hashes + np.add.reduceat(np.append(names.hashes[names.token_ids], 0), names.offsets)[:-1],
        hashes,
    )


def match_parent_names(table: EncodedTable, parents: ParentIndex) -> IntArray:
    """Return for each distinct name of `table` its name in `parents`, or -1."""
    return parents.match_names(table.raw_names.take(select_name_rows(table)))


def group_clusters(
    clusters: Clusters,
    parents: tuple[ParentIndex, IntArray] | None,
    decisions: Sequence[ResolvedDecision] = (),
    queries: EncodedNames | None = None,
) -> Groups:
    """Assign each cluster to a group.

    Args:
        clusters: The clusters.
        parents: The parent table, and the result of `match_parent_names`.
        decisions: The yes and no lines about memberships.
        queries: Names of another list to find the groups of.
    """
    cluster_count = len(clusters.keys)
    names = build_name_list(clusters.table.names, clusters.cluster_of_row, queries)
    workers = Workers(clusters.table.names.thread_count).limit_for_rows(len(names))
    inferred: Inference
    inferred, stated_parents = workers.run_concurrently(
        lambda: infer_memberships(names, clusters.pairs, load_group_model(), workers),
        lambda: extract_stated_parents(clusters.table.raw_names),
    )
    entry_of_cluster = np.full(cluster_count + np.count_nonzero(names.is_query), -1)  # -1 for a row with no name
    entry_of_cluster[names.clusters[names.is_main]] = np.flatnonzero(names.is_main)
    memberships, query_memberships = (
        Memberships(
            take_or_default(inferred.scores, entries),
            take_or_default(names.clusters, take_or_default(inferred.partners, entries, -1), -1),
            take_or_default(inferred.reasons, entries),
        )
        for entries in np.split(entry_of_cluster, [cluster_count])
    )
    roots = take_or_default(inferred.groups, entry_of_cluster[:cluster_count], -1)
    brand_keys = take_or_default(inferred.cluster_brands, roots, NO_BRAND)
    root_clusters = np.where(roots < 0, np.arange(cluster_count), take_or_default(names.clusters, roots))
    inferred_keys = np.where(brand_keys == NO_BRAND, clusters.keys[root_clusters], brand_keys)

    domain_keys = _merge_by_domain(inferred_keys, clusters)
    assignment = _Assignment(clusters, names, inferred.brands.hashes, domain_keys.copy())
    assignment.resolve_stated_parents(*stated_parents)
    if parents is not None:
        assignment.resolve_parent_table(*parents)
    if decisions:
        assignment.apply_decisions(decisions)
    keys = assignment.keys

    # A cluster that the model left alone is certain of a group that others were put in with it.
    scores = np.where(_mark_shared(inferred_keys), memberships.scores, 1.0)
    scores = np.where(domain_keys == inferred_keys, scores, np.minimum(scores, RULE_SCORE))
    is_shared = _mark_shared(keys)
    scores = np.where(is_shared, np.where(assignment.is_stated, 1.0, scores.round(4)), np.nan)
    is_founder = ((keys == inferred_keys) & (memberships.reasons == 0)) | (keys == clusters.keys)
    heads = _select_heads(clusters, names, keys, 2 * assignment.is_root + is_founder)
    entries = np.flatnonzero(is_shared[names.clusters[~names.is_query]])
    group_names = replace_names(
        clusters.names.take(heads), keys, *_label_brands(clusters, names, inferred.brands, entries, keys)
    )
    for stated_keys, raw_names in assignment.stated_names:
        order = np.argsort(hash_strings(raw_names))
        group_names = replace_names(group_names, keys, stated_keys[order], raw_names.take(order))
    is_inferred = ~assignment.is_stated & (domain_keys == inferred_keys)
    return Groups(keys, group_names, scores, heads, is_inferred, memberships, query_memberships)


def _mark_shared(keys: Int64Array) -> BoolArray:
    codes = find_first_occurrences(keys)
    is_shared: BoolArray = np.bincount(codes, minlength=1)[codes] > 1
    return is_shared


def _select_heads(clusters: Clusters, names: NameList, keys: Int64Array, priorities: IntArray) -> IntArray:
    """Return each cluster's head: of the highest priority, with the least after the brand, as "Zentrava Holdings"."""
    is_listed = ~names.is_query
    lengths = np.full(len(keys), np.iinfo(np.int32).max, np.int32)
    np.minimum.at(lengths, names.clusters[is_listed], names.find_ends(names.flags & IS_GENERIC == 0)[is_listed])
    row_counts = np.bincount(clusters.cluster_of_row, minlength=len(keys))
    shared = np.flatnonzero(_mark_shared(keys))
    ranks = (-priorities, lengths, -row_counts, clusters.keys)
    leaders = shared[find_group_argmin(keys[shared], *(values[shared] for values in ranks))]
    heads = np.arange(len(keys))
    heads[shared] = leaders[find_indices(keys[leaders], keys[shared])]
    return heads


def _label_brands(
    clusters: Clusters, names: NameList, brands: Brands, entries: IntArray, keys: Int64Array
) -> tuple[Int64Array, pa.Array]:
    """Name the groups of `entries` by their brand, or by the start of the name that the other clusters joined."""
    entry_keys = keys[names.clusters[entries]]
    is_brand = brands.hashes[entries] == entry_keys
    is_naming = is_brand | (clusters.keys[names.clusters[entries]] == entry_keys)
    lengths = np.where(is_brand, brands.lengths[entries], names.core_lengths[entries])
    return extract_brand_names(clusters.table, names, entries[is_naming], lengths[is_naming], entry_keys[is_naming])


def _merge_by_domain(group_keys: Int64Array, clusters: Clusters) -> Int64Array:
    """Merge the groups whose most frequent domain is the same and rare. A group has one, so merges do not chain."""
    table = clusters.table
    fields = [] if table.records is None else table.records.records.iterate_fields()
    columns = [
        take_or_default(field.values.coarse_keys, table.record_of_row)
        for field_type, field in fields
        if field_type.name in _DOMAIN_FIELD_TYPES
    ]
    if not np.any(columns):
        return group_keys
    column_indices, rows = np.nonzero(columns)
    members, domain_hashes = clusters.cluster_of_row[rows], np.array(columns)[column_indices, rows]
    representatives, group_codes = factorize_keys(group_keys)
    unique, codes = factorize_keys(combine_hashes(group_keys[members], domain_hashes))
    groups, domain_hashes = group_codes[members[unique]], domain_hashes[unique]
    domain_codes = factorize_keys(domain_hashes).codes
    group_counts = np.bincount(domain_codes)[domain_codes]
    main = find_group_argmin(groups, -np.bincount(codes), domain_hashes)
    main = main[group_counts[main] <= _MAX_GROUPS_PER_DOMAIN]
    # The largest group gives its key, and so its name, to the others.
    sizes = np.bincount(group_codes)[groups[main]]
    keys = group_keys[representatives]
    leaders = find_group_argmin(domain_codes[main], -sizes, keys[groups[main]])
    keys[groups[main]] = keys[groups[main[leaders]]][factorize_keys(domain_codes[main]).codes]
    return keys[group_codes]
