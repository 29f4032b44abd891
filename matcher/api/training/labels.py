"""Labeled pairs of records and their weights, from a user's decisions or from a partly filled column of true
entities.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from matcher.io.input_table import DecisionTables
from matcher.io.tables.row_keys import KeyedTable
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.resolution.clustering.pair_graph import PairGraph
from matcher.resolution.decisions.parser import load_decision_tables, parse_decisions
from matcher.resolution.decisions.row_resolver import ResolvedDecision, RowResolver, resolve_decisions
from matcher.runtime.arrays import BoolArray, Float64Array, Int64Array, IntArray, pack_pairs
from matcher.runtime.hashing import combine_hashes
from matcher.scoring.scale import SCORE_SCALE


def count_index_pairs(rows: IntArray, columns: IntArray, shape: tuple[int, int]) -> sparse.csr_matrix:
    """Count each (row, column) pair. A negative index is a blank, and is skipped."""
    is_valid = (rows >= 0) & (columns >= 0)
    return sparse.csr_matrix((np.ones(is_valid.sum()), (rows[is_valid], columns[is_valid])), shape)


def compute_match_fractions(entity_counts: sparse.csr_matrix, left: IntArray, right: IntArray) -> Float64Array:
    """Return the fraction of each pair's row pairs that are one entity.

    Args:
        entity_counts: For each name or record, the number of its rows in each entity.
    """
    row_counts = np.ravel(entity_counts.sum(axis=1))
    match_counts = np.ravel(entity_counts[left].multiply(entity_counts[right]).sum(axis=1))
    return match_counts / (row_counts[left] * row_counts[right])


def compute_pair_weights(entity_sizes: IntArray, left: IntArray, right: IntArray) -> Float64Array:
    """An entity with 300 names has thousands of pairs, and must not count as thousands of entities."""
    return 1 / np.sqrt(np.maximum(np.minimum(entity_sizes[left], entity_sizes[right]) - 1, 1))


_MAX_PAIR_COUNT = 50_000
_MAX_RECORDS_PER_SIDE = 5
_LIKELY_MATCH_SCORE = 0.9 * SCORE_SCALE
_LIKELY_NON_MATCH_SCORE = 0.1 * SCORE_SCALE
_RATE_SMOOTHING_COUNT = 10
_FILLER_PATTERN = "^(0{5,}|9{5,})$"


class LabeledPairs(NamedTuple):
    """Pairs of record indices. A label is from 0 to 1, because the rows of one record can be several entities."""

    left: IntArray
    right: IntArray
    labels: Float64Array
    weights: Float64Array


def combine_labels(preferred: LabeledPairs, other: LabeledPairs) -> LabeledPairs:
    """Return the pairs of both. A pair that is in both has the label from `preferred`."""
    is_new = ~np.isin(pack_pairs(other.left, other.right), pack_pairs(preferred.left, preferred.right))
    return LabeledPairs._make(np.append(first, second[is_new]) for first, second in zip(preferred, other, strict=True))


def resolve_training_decisions(
    decisions: DecisionTables, table: KeyedTable, rules: CompiledRules
) -> tuple[list[ResolvedDecision], list[str]]:
    """Return the decisions that refer to rows of `table`, and warnings. Unlike constraints, labels may conflict."""
    lines = parse_decisions(load_decision_tables(decisions), table, table)
    parsed = [line for line in lines if line.is_company_answer]
    resolver = RowResolver(table, parsed, rules)
    return resolve_decisions(parsed, resolver, resolver)


def label_decided_pairs(decisions: Sequence[ResolvedDecision], record_of_row: IntArray) -> LabeledPairs:
    """Label the pairs of records that each decision refers to. One decision has a total weight of 1."""
    entries = []
    for decision, *sides in decisions:
        left_records, right_records = (
            np.setdiff1d(record_of_row[rows], [-1])[:_MAX_RECORDS_PER_SIDE] for rows in sides
        )
        pairs = [(min(left, right), max(left, right)) for left in left_records for right in right_records]
        entries += [(*pair, decision.is_match, 1 / len(pairs)) for pair in pairs if pair[0] != pair[1]]
    table = pd.DataFrame(np.reshape(entries, (-1, 4)), columns=["left", "right", "label", "weight"])
    table = table.groupby(["left", "right"], as_index=False).agg({"label": "mean", "weight": "max"})
    left, right, labels, weights = table.to_numpy(np.float64).T
    return LabeledPairs(left.astype(np.int64), right.astype(np.int64), labels, weights)


def encode_entities(values: pa.Array, placeholders: pa.Array) -> IntArray:
    """Return a code for each true identifier, ignoring case and punctuation, and -1 for a blank or a placeholder."""
    lowercase = pc.utf8_lower(pc.utf8_trim_whitespace(values))
    keys = pc.replace_substring_regex(lowercase, r"[^\pL\pN]+", "")
    is_placeholder = pc.and_(pc.is_in(lowercase, placeholders), pc.not_equal(keys, "0"))  # 0 may be a serial number
    is_blank = pc.or_(pc.or_(is_placeholder, pc.equal(keys, "")), pc.match_substring_regex(keys, _FILLER_PATTERN))
    return np.asarray(pc.dictionary_encode(pc.if_else(is_blank, None, keys)).indices.fill_null(-1))


def label_candidate_pairs(
    graph: PairGraph, record_keys: Int64Array, record_of_row: IntArray, entity_of_row: IntArray
) -> LabeledPairs:
    """Label each scored pair of two labeled records with the fraction of its row pairs that are one entity."""
    counts = count_index_pairs(record_of_row, entity_of_row, (graph.node_count, entity_of_row.max(initial=0) + 1))
    is_labeled = np.ravel(counts.sum(axis=1)) > 0
    pair_indices = np.flatnonzero(is_labeled[graph.left] & is_labeled[graph.right])
    hashes = combine_hashes(record_keys[graph.left[pair_indices]], record_keys[graph.right[pair_indices]])
    pair_indices = pair_indices[np.argsort(hashes)[:_MAX_PAIR_COUNT]]
    left, right = graph.left[pair_indices], graph.right[pair_indices]
    labels = compute_match_fractions(counts, left, right)
    is_member = (counts > 0).astype(np.float64)
    entity_sizes = np.ravel(is_member.multiply(is_member.sum(axis=0)).max(axis=1).toarray())
    weights = compute_pair_weights(entity_sizes, left, right)
    # The weights are rescaled so that the loss treats each class as it would occur with every row labeled.
    match_weights = weights * labels / _estimate_match_oversampling(graph, is_labeled)
    total_weights = match_weights + weights * (1 - labels)
    return LabeledPairs(left, right, match_weights / total_weights, total_weights)


def _estimate_match_oversampling(graph: PairGraph, is_labeled: BoolArray) -> float:
    """Return how much likelier a match is than a non-match to have both records labeled.

    If a third of the companies have a tax number, a third of the matches are labeled but a ninth of the non-matches.
    If a third of the rows have one, at random, the ratio is 1. High and low scores stand in for the two classes.
    """
    label_counts = is_labeled[graph.left].astype(np.int64) + is_labeled[graph.right]
    prior_count = _RATE_SMOOTHING_COUNT * is_labeled.mean() if len(is_labeled) else 0

    def estimate_partner_rate(is_selected: BoolArray) -> float:
        selected = label_counts[is_selected]
        return float((selected[selected == 2].sum() + prior_count + 1) / (selected.sum() + _RATE_SMOOTHING_COUNT + 1))

    match_rate = estimate_partner_rate(graph.scores >= _LIKELY_MATCH_SCORE)
    return max(match_rate / estimate_partner_rate(graph.scores <= _LIKELY_NON_MATCH_SCORE), 1.0)
