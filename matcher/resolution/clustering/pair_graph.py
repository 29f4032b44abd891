"""The input to clustering: scored pairs of nodes, a scorer for any other pair, and the attributes that cannot differ
in a cluster.
"""

from typing import NamedTuple, Protocol

import numpy as np

from matcher.names.features.pair_buffer import NameArrays
from matcher.names.normalization.rule_compiler import DIFFERENT_JURISDICTION_LEGAL_FORMS
from matcher.names.vocabulary.token_attributes import IS_CODE, IS_LETTER, IS_NUMBER, IS_SERIES
from matcher.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    IntArray,
    as_kernel_input,
    factorize_keys,
    pack_pairs,
    unpack_pairs,
)
from matcher.runtime.hashing import hash_bytes, mix_hash
from matcher.runtime.jit import kernel

# Columns of a name's conflict keys.
_NUMBERS_COLUMN = 0
_SERIES_LETTERS_COLUMN = 1
_POSITIVE_REGION_COLUMN = 2
_NEGATIVE_REGION_COLUMN = 3
NAME_KEY_DESCRIPTIONS = ("numbers", "series letters", "states", "countries")

_MAX_TOKENS_FOR_CODE_CONFLICT = 3  # in a longer name, a code is not a conflict key
_BITSET_WORD_BITS = 64


class Conflicts(NamedTuple):
    """Two-dimensional arrays with one row for each node.

    Two nodes conflict if they have different non-zero `keys` in a column, or if one's `bits` intersect the other's
    `forbidden_bits`.
    """

    keys: Int64Array
    bits: Int64Array
    forbidden_bits: Int64Array


@kernel
def _fill_conflict_keys(names: NameArrays, name_indices: Int32Array, keys: Int64Array) -> None:
    for row in range(len(name_indices)):
        variant = names.variants[names.offsets[name_indices[row]]]
        numbers_hash = 0
        letters_hash = 0
        previous_flags = 0
        for index in range(variant.token_count):
            token = names.tokens[names.token_ids[variant.token_offset + index]]
            is_ignored_code = token.flags & IS_CODE != 0 and variant.token_count > _MAX_TOKENS_FOR_CODE_CONFLICT
            is_first_or_last = index == 0 or index == variant.token_count - 1
            if token.flags & IS_NUMBER and not is_ignored_code:
                letters_stop = token.letter_offset + token.letter_count
                numbers_hash = hash_bytes(numbers_hash, names.letters, token.letter_offset, letters_stop)
            elif token.flags & IS_LETTER and (is_first_or_last or previous_flags & (IS_SERIES | IS_NUMBER)):
                letters_hash = mix_hash(letters_hash, token.hash)
            previous_flags = token.flags
        keys[row, _NUMBERS_COLUMN] = numbers_hash
        keys[row, _SERIES_LETTERS_COLUMN] = letters_hash
        # The sign of a region distinguishes states from countries, and a state never conflicts with a country.
        keys[row, _POSITIVE_REGION_COLUMN] = max(variant.region, 0)
        keys[row, _NEGATIVE_REGION_COLUMN] = min(variant.region, 0)


def _pack_bitsets(matrix: BoolArray) -> Int64Array:
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % _BITSET_WORD_BITS)))
    return np.packbits(padded, axis=1).view(np.int64)


def build_name_conflicts(names: NameArrays, legal_form_relations: IntArray, name_indices: IntArray) -> Conflicts:
    """Return the numbers, series letters, state, country and legal form of each selected name's main variant."""
    keys = np.empty((len(name_indices), len(NAME_KEY_DESCRIPTIONS)), np.int64)
    _fill_conflict_keys(names, as_kernel_input(name_indices, np.int32), keys)
    legal_forms = names.variants["legal_form"][names.offsets[name_indices]]
    bits = _pack_bitsets(np.eye(len(legal_form_relations), dtype=bool))
    forbidden_bits = _pack_bitsets(legal_form_relations == DIFFERENT_JURISDICTION_LEGAL_FORMS)
    return Conflicts(keys, bits[legal_forms], forbidden_bits[legal_forms])


class PairScorer(Protocol):
    """Scores nodes on demand. Implementations must be picklable."""

    def score_pairs(self, left: IntArray, right: IntArray) -> Int32Array:
        """Return the fixed-point score of each pair of nodes, where `left < right`."""

    def build_conflicts(self, nodes: IntArray) -> Conflicts:
        """Return new arrays with one row for each of `nodes`. The caller modifies them."""

    def list_judged_pairs(self) -> tuple[IntArray, IntArray]:
        """Return the pairs of nodes about which there is direct evidence, with `left < right`."""


class ScoreCache:
    """Scores each pair of nodes once. A cluster keeps most of its representatives from one round to the next."""

    def __init__(self, scorer: PairScorer) -> None:
        self._scorer = scorer
        # Ascending. The last element is a sentinel, so that every search ends at a valid index.
        self._packed_pairs = np.array([np.iinfo(np.int64).max])
        self._scores = np.zeros(1, np.int32)

    def score_pairs(self, left: IntArray, right: IntArray) -> Int32Array:
        """Return the fixed-point score of each pair of nodes, where `left < right`."""
        packed_pairs = pack_pairs(left, right)
        representative_indices, codes = factorize_keys(packed_pairs)
        packed_pairs = packed_pairs[representative_indices]
        indices = np.searchsorted(self._packed_pairs, packed_pairs)
        scores = self._scores[indices]
        is_new = self._packed_pairs[indices] != packed_pairs
        scores[is_new] = self._scorer.score_pairs(*unpack_pairs(packed_pairs[is_new]))
        self._packed_pairs = np.insert(self._packed_pairs, indices[is_new], packed_pairs[is_new])
        self._scores = np.insert(self._scores, indices[is_new], scores[is_new])
        return scores[codes]


class PairGraph(NamedTuple):
    """Pairs of nodes in ascending order, with `left < right`, and their fixed-point scores."""

    node_count: int
    left: IntArray
    right: IntArray
    scores: IntArray
    scorer: PairScorer

    def select_pairs(self, mask: BoolArray) -> "PairGraph":
        """Return the graph with the same nodes and only the pairs that `mask` marks."""
        return self._replace(left=self.left[mask], right=self.right[mask], scores=self.scores[mask])


def compute_best_scores(graph: PairGraph, labels: IntArray) -> Int32Array:
    """Return each node's highest score with another node of its cluster, or -1 if it has no such pair."""
    best_scores = np.full(graph.node_count, -1, np.int32)
    is_internal = labels[graph.left] == labels[graph.right]
    for endpoints in (graph.left, graph.right):
        np.maximum.at(best_scores, endpoints[is_internal], graph.scores[is_internal])
    return best_scores
