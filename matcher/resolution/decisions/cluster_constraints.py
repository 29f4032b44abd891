"""Convert resolved decisions about one table to must-link and cannot-link constraints on its clusters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.input_table import format_list
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    factorize_keys,
    find_connected_components,
    find_group_argmin,
    join_sorted_keys,
    mark_run_starts,
    pack_pairs,
    sort_unique,
    to_string_array,
    unpack_pairs,
)
from matcher.runtime.hashing import combine_hashes, hash_strings

if TYPE_CHECKING:
    from matcher.resolution.decisions.parser import Decision
    from matcher.resolution.decisions.row_resolver import ResolvedDecision, RowResolver

_NO_REFERENCE = -1
_TAG_SALT = 1
_MAX_LISTED_MUST_LINKS = 10


class DecisionArrays(NamedTuple):
    """Decisions over numbered row references. Must-links are transitive even through a reference that has no rows."""

    reference_hashes: Int64Array  # one for each reference
    reference_indices: IntArray  # sorted; with `row_indices`, one entry for each row of each reference
    row_indices: IntArray
    left: IntArray  # this and the next three fields have one entry for each decision
    right: IntArray  # negative if `left` is a forced singleton
    is_match: BoolArray
    decisions: Sequence[Decision]
    released_rows: IntArray  # the rows of the withdrawn pairs
    reinstated_rows: IntArray  # the rows of the withdrawn removals


def build_decision_arrays(
    resolved: Sequence[ResolvedDecision], resolver: RowResolver, partition_keys: Int64Array | None
) -> DecisionArrays:
    """Number the distinct row references, and encode the decisions as arrays.

    Args:
        resolved: The decisions about companies, including withdrawals, and their rows.
        resolver: The resolver that produced `resolved`.
        partition_keys: Each row's `within` key, or None. A decision about bare names is repeated for each partition.
    """
    row_sets_by_identity: dict[str, list[IntArray]] = {}
    index_by_identity: dict[str, int] = {}
    entries = []
    decisions = []
    released_rows: list[IntArray] = [np.empty(0, np.int64)]
    reinstated_rows = released_rows.copy()
    for decision, *side_rows in resolved:
        if decision.is_withdrawn:
            (reinstated_rows if decision.right is None else released_rows).extend(side_rows)
            continue
        partitions: list[int | None] = [None]
        if partition_keys is not None and decision.has_bare_names:
            partitions = sort_unique(partition_keys[np.concatenate(side_rows)]).tolist()
        for partition in partitions:
            endpoints = [_NO_REFERENCE, _NO_REFERENCE]
            for side, reference in enumerate(decision.references):
                identity = f"{partition} {resolver.format_identity(reference)}"  # hashed into cluster ids
                endpoints[side] = index_by_identity.setdefault(identity, len(index_by_identity))
                rows = side_rows[side]
                if partition_keys is not None and partition is not None:
                    rows = rows[partition_keys[rows] == partition]
                row_sets = row_sets_by_identity.setdefault(identity, [])
                if not any(np.array_equal(rows, row_set) for row_set in row_sets):
                    row_sets.append(rows)
            entries.append((*endpoints, decision.is_match))
            decisions.append(decision)
    reference_rows = [sort_unique(np.concatenate(row_sets)) for row_sets in row_sets_by_identity.values()]
    left, right, is_match = np.array(entries, np.int64).reshape(-1, 3).T
    return DecisionArrays(
        reference_hashes=hash_strings(to_string_array(list(row_sets_by_identity))),
        reference_indices=np.repeat(np.arange(len(reference_rows)), [len(rows) for rows in reference_rows]),
        row_indices=np.concatenate([np.empty(0, np.int64), *reference_rows]),
        left=left,
        right=right,
        is_match=is_match > 0,
        decisions=decisions,
        released_rows=np.concatenate(released_rows),
        reinstated_rows=np.concatenate(reinstated_rows),
    )


def compute_row_tags(arrays: DecisionArrays, record_of_row: IntArray) -> tuple[Int64Array, list[str]]:
    """Decide which equal rows the decisions distinguish.

    A decision about a row applies to its whole record, so that equal rows stay together. The exceptions are a removed
    row, and a record whose rows cannot all satisfy the decisions in one cluster.

    Returns:
        For each row, 0 if it stays with its record, or else a hash of the references that match it; and a warning if
        decisions separate equal rows only indirectly, through other rows.
    """
    rows = arrays.row_indices
    reference_tags = np.zeros(len(record_of_row), np.int64)
    np.add.at(reference_tags, rows, combine_hashes(arrays.reference_hashes, _TAG_SALT)[arrays.reference_indices])
    is_tagged = record_of_row < 0
    is_tagged[rows[np.isin(arrays.reference_indices, arrays.left[arrays.right == _NO_REFERENCE])]] = True

    def label_violating_rows(is_must_link: BoolArray) -> IntArray:
        """Tag the rows of the components that violate a cannot-link, and return the indices of those decisions."""
        records = np.where(record_of_row[rows] < 0, -1 - rows, record_of_row[rows])
        units = factorize_keys(combine_hashes(reference_tags[rows] * is_tagged[rows], records)).codes
        components = _find_components(arrays, units, len(rows), is_must_link)
        violated_ids, labels = _find_violations(components.side_ids, components.side_labels)
        is_tagged[rows[np.isin(components.node_labels[units], labels)]] = True
        return components.cannot_links[sort_unique(violated_ids)]

    label_violating_rows(np.zeros_like(arrays.is_match))
    indirect_conflicts = [
        arrays.decisions[index].format_description() for index in label_violating_rows(arrays.is_match)
    ]
    warning = (
        "Equal rows were put in different clusters, because a yes joins them to each side of a no: "
        f"{format_list(indirect_conflicts)}."
    )
    return reference_tags * is_tagged, [warning] if indirect_conflicts else []


class _Components(NamedTuple):
    """The must-link components, and those on each side of each cannot-link."""

    node_labels: IntArray
    reference_labels: IntArray
    cannot_links: IntArray  # the decision index of each cannot-link id
    side_ids: IntArray  # sorted; 2 * cannot-link id + side
    side_labels: IntArray


def _find_components(arrays: DecisionArrays, nodes: IntArray, node_count: int, is_must_link: BoolArray) -> _Components:
    """`nodes` has the node of each of `arrays.row_indices`."""
    references, nodes = unpack_pairs(sort_unique(pack_pairs(arrays.reference_indices, nodes)))
    left, right = arrays.left[is_must_link], arrays.right[is_must_link]
    is_linked = np.isin(references, np.append(left, right))
    # References are numbered after the nodes, so a component's label is a node whenever it contains one.
    labels = find_connected_components(
        node_count + len(arrays.reference_hashes),
        np.append(nodes[is_linked], node_count + left),
        node_count + np.append(references[is_linked], right),
    )
    node_labels, reference_labels = labels[:node_count], labels[node_count:]
    references, labels = unpack_pairs(
        sort_unique(
            pack_pairs(
                np.append(references, np.arange(len(reference_labels))), np.append(node_labels[nodes], reference_labels)
            )
        )
    )
    cannot_links = np.flatnonzero(~arrays.is_match & (arrays.right != _NO_REFERENCE))
    side_references = np.stack([arrays.left[cannot_links], arrays.right[cannot_links]], axis=1).ravel()
    return _Components(
        node_labels, reference_labels, cannot_links, *join_sorted_keys(references, labels, side_references)
    )


def _find_violations(side_ids: IntArray, labels: IntArray) -> tuple[IntArray, IntArray]:
    """Return the (cannot-link id, label) pairs that occur on both sides."""
    entries = pack_pairs(side_ids // 2, labels)
    return unpack_pairs(np.intersect1d(entries[side_ids % 2 == 0], entries[side_ids % 2 == 1]))


@dataclass(frozen=True)
class ClusterConstraints:
    """Constraints on nodes.

    A cannot-link separates two sets of must-link components, its sides 0 and 1. `side_ids` and `side_nodes` have one
    entry for each component of each side, sorted by side id.
    """

    must_link_labels: IntArray  # the min-node labeling of the must-link components
    is_forced_singleton: BoolArray  # the node joins other nodes only through a must-link
    side_ids: IntArray  # 2 * cannot-link id + side
    side_nodes: IntArray  # the component's label
    side_action_ranks: IntArray  # the rank of the cannot-link's action, from the earliest

    @staticmethod
    def create_empty(node_count: int) -> ClusterConstraints:
        empty = np.empty(0, np.int32)
        labels = np.arange(node_count, dtype=np.int32)
        return ClusterConstraints(labels, np.zeros(node_count, bool), empty, empty, empty)

    def label_sides(self, labels: IntArray) -> tuple[IntArray, IntArray]:
        """Return the distinct (side id, label) pairs, sorted. `labels` may split must-link components."""
        components, component_labels = unpack_pairs(sort_unique(pack_pairs(self.must_link_labels, labels)))
        entry_indices, side_labels = join_sorted_keys(components, component_labels, self.side_nodes)
        return unpack_pairs(sort_unique(pack_pairs(self.side_ids[entry_indices], side_labels)))

    def mark_violating_nodes(self, labels: IntArray) -> BoolArray:
        """Mark the nodes whose cluster violates a cannot-link."""
        if not len(self.side_ids):
            return np.zeros(len(labels), bool)
        _, violating_labels = _find_violations(*self.label_sides(labels))
        return np.isin(labels, violating_labels)

    def mark_separated_pairs(self, labels: IntArray, left: IntArray, right: IntArray) -> BoolArray:
        """Mark the pairs of labels `(left, right)` that are on opposite sides of a cannot-link."""
        if not len(self.side_ids):
            return np.zeros(len(left), bool)
        side_ids, side_labels = self.label_sides(labels)
        entries = np.sort(pack_pairs(side_labels, side_ids))
        pairs, pair_indices = np.unique(pack_pairs(left, right), return_inverse=True)
        left, right = unpack_pairs(pairs)
        # The label with fewer cannot-links probes, so one with thousands is not expanded for each of its pairs.
        side_counts = np.bincount(side_labels, minlength=len(labels))
        probes, targets = np.where(side_counts[left] <= side_counts[right], (left, right), (right, left))
        probe_indices, probe_side_ids = join_sorted_keys(*unpack_pairs(entries), probes)
        is_opposite = np.isin(pack_pairs(targets[probe_indices], probe_side_ids ^ 1), entries)
        return (np.bincount(probe_indices[is_opposite], minlength=len(pairs)) > 0)[pair_indices]


def build_cluster_constraints(arrays: DecisionArrays, node_of_row: IntArray, node_count: int) -> ClusterConstraints:
    """Translate decisions about rows to constraints on nodes.

    Raises:
        MatcherError: A cannot-link contradicts the must-links.
    """
    nodes = node_of_row[arrays.row_indices]
    components = _find_components(arrays, nodes, node_count, arrays.is_match)
    violated_ids, violating_labels = _find_violations(components.side_ids, components.side_labels)
    if len(violated_ids):
        label_of_decision = np.where(arrays.is_match, components.reference_labels[arrays.left], -1)
        reported = np.flatnonzero(mark_run_starts(violated_ids))
        contradictions = [
            _describe_contradiction(arrays.decisions, cannot_link, np.flatnonzero(label_of_decision == label))
            for cannot_link, label in zip(
                components.cannot_links[violated_ids[reported]], violating_labels[reported], strict=True
            )
        ]
        raise MatcherError("The decisions contradict each other: ", format_list(contradictions), ".")

    is_forced_singleton = np.zeros(node_count, bool)
    is_forced_singleton[nodes[np.isin(arrays.reference_indices, arrays.left[arrays.right == _NO_REFERENCE])]] = True
    has_nodes = components.side_labels < node_count
    side_ids, side_nodes = components.side_ids[has_nodes], components.side_labels[has_nodes]
    actions = np.array([arrays.decisions[index].action for index in components.cannot_links], str)
    action_ranks = factorize_keys(actions).codes
    is_kept = _mark_first_cannot_links(side_ids, side_nodes, action_ranks)
    side_ids, side_nodes = side_ids[is_kept], side_nodes[is_kept]
    return ClusterConstraints(
        components.node_labels, is_forced_singleton, side_ids, side_nodes, action_ranks[side_ids // 2]
    )


def _mark_first_cannot_links(side_ids: IntArray, side_nodes: IntArray, action_ranks: IntArray) -> BoolArray:
    """Mark the entries of the earliest of the cannot-links that separate the same components."""
    ids, sides = np.divmod(side_ids, 2)
    hashes = np.zeros(len(action_ranks), np.int64)
    np.add.at(hashes, ids, combine_hashes(pack_pairs(side_nodes, sides), _TAG_SALT))
    return np.isin(ids, find_group_argmin(hashes, action_ranks))


def _describe_contradiction(decisions: Sequence[Decision], cannot_link_index: int, must_link_indices: IntArray) -> str:
    location = decisions[cannot_link_index].format_description()
    if not len(must_link_indices):
        return Message(
            f"{location} says no, but its two sides are the same rows (", Parameter("id"), " distinguishes equal rows)"
        )
    locations = [decisions[index].source_location for index in must_link_indices[:_MAX_LISTED_MUST_LINKS]]
    if len(must_link_indices) > _MAX_LISTED_MUST_LINKS:
        locations.append("others")
    return f"{location} says no to what the yes on {' and '.join(locations)} joins"
