"""The vocabulary of a list: each token's document frequency, and the tokens that it is a synonym of."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from matcher.names.normalization.flags import LOWERCASE_E, LOWERCASE_I, LOWERCASE_S, LOWERCASE_Y
from matcher.names.normalization.normalizer import NormalizedNames
from matcher.names.vocabulary.spelling_index import MIN_TYPO_LENGTH, SpellingIndex, build_empty_spelling_index
from matcher.names.vocabulary.string_measures import compute_similarities
from matcher.names.vocabulary.tokens import Priors, Tokens
from matcher.runtime.arrays import Int8Array, Int32Array, Int64Array, IntArray, Utf8Buffers, get_utf8_buffers
from matcher.runtime.hashing import HASH_SEED, HashTable, build_hash_table, find_key, hash_bytes, hash_strings, mix_hash
from matcher.runtime.jit import kernel

NO_SYNONYM, ABBREVIATION, MISSPELLING, COMPOUND = range(4)
SYNONYM_TYPE_LABELS = ("", "abbreviation", "misspelling", "joined words")

LONG_TOKEN_LENGTH = 8  # in bytes
_MIN_TYPO_SIMILARITY = 0.85
_MAX_RARE_TOKEN_COUNT = 4
# The minimum frequency of a correction over that of its typo. A short token has more real words within one edit.
_LONG_TYPO_FREQUENCY_RATIO = 20
_SHORT_TYPO_FREQUENCY_RATIO = 400
_PRIOR_COUNT_BITS = 24  # in the sort key of a token

_MIN_PLURAL_LENGTH = 4


@dataclass(frozen=True)
class Vocabulary:
    """The unique tokens of a list. Ids ascend by count, then by background count, then by hash.

    Attributes:
        tokens: The string of each token id.
        table: Maps a token's hash to its id.
        counts: The number of names in the list that contain each token.
        prior_counts: The number of names in the background corpus that contain each token.
        name_count: The number of names in the list.
        priors: The background corpus.
        synonym_measure: The string similarity that confirms a synonym, or "none".
        spelling_index: Finds the token that an unseen token may misspell.
        synonym_types: NO_SYNONYM, ABBREVIATION, MISSPELLING or COMPOUND, for each token.
        target_ids: Each token's expansion, correction or left part; for NO_SYNONYM, its own id.
        second_target_ids: The right part of a COMPOUND, otherwise -1.
    """

    tokens: pa.Array
    table: HashTable
    counts: Int64Array
    prior_counts: Int64Array
    name_count: int
    priors: Priors
    synonym_measure: str
    spelling_index: SpellingIndex
    synonym_types: Int8Array
    target_ids: Int32Array
    second_target_ids: Int32Array

    def select_misspellings(self, tokens: pa.Array, total_counts: Int64Array, nearest_ids: Int32Array) -> IntArray:
        """Return the indices of the `tokens` that misspell their nearest neighbors.

        Args:
            tokens: The strings to test, which need not be in the vocabulary.
            total_counts: Each token's count in the list plus its count in the background corpus.
            nearest_ids: The vocabulary id of each token's nearest neighbor, or -1.
        """
        lengths = np.diff(get_utf8_buffers(tokens).offsets)
        indices = np.flatnonzero((nearest_ids >= 0) & (lengths >= MIN_TYPO_LENGTH))
        counts = total_counts[indices]
        target_ids = nearest_ids[indices]
        target_counts = self.counts[target_ids] + self.prior_counts[target_ids]
        is_long = lengths[indices] >= LONG_TOKEN_LENGTH
        min_ratios = np.where(is_long, _LONG_TYPO_FREQUENCY_RATIO, _SHORT_TYPO_FREQUENCY_RATIO)
        indices = indices[(counts <= _MAX_RARE_TOKEN_COUNT) | (counts * min_ratios <= target_counts)]
        targets = self.tokens.take(nearest_ids[indices])
        similarities = compute_similarities(tokens.take(indices), targets, self.synonym_measure)
        return indices[similarities >= _MIN_TYPO_SIMILARITY]

    def find_singular_ids(self) -> Int32Array:
        """Return the id of each token's singular if the vocabulary contains it, otherwise the token's own id."""
        singular_ids = np.empty(len(self.tokens), np.int32)
        _fill_singular_ids(get_utf8_buffers(self.tokens), self.table, singular_ids)
        return singular_ids


@kernel
def _fill_singular_ids(tokens: Utf8Buffers, table: HashTable, singular_ids: Int32Array) -> None:
    data = tokens.data
    for token in range(len(singular_ids)):
        start, stop = tokens.offsets[token], tokens.offsets[token + 1]
        singular_id = -1
        if stop - start >= _MIN_PLURAL_LENGTH and data[stop - 1] == LOWERCASE_S and data[stop - 2] != LOWERCASE_S:
            if data[stop - 3] == LOWERCASE_I and data[stop - 2] == LOWERCASE_E:  # -ies to -y
                singular_id = find_key(table, mix_hash(hash_bytes(HASH_SEED, data, start, stop - 3), LOWERCASE_Y))
            if singular_id < 0:
                singular_id = find_key(table, hash_bytes(HASH_SEED, data, start, stop - 1))
        singular_ids[token] = token if singular_id < 0 else singular_id


@kernel
def _fill_document_frequencies(
    ids: Int32Array, offsets: Int64Array, name_indices: IntArray, last_name_indices: Int32Array, counts: Int64Array
) -> None:
    for variant in range(len(name_indices)):
        for index in range(offsets[variant], offsets[variant + 1]):
            token = ids[index]
            counts[token] += last_name_indices[token] != name_indices[variant]
            last_name_indices[token] = name_indices[variant]


def count_document_frequencies(names: NormalizedNames, tokens: Tokens) -> Int64Array:
    """Count the `names` that contain each of `tokens.strings`. Counts of disjoint slices can be summed."""
    counts = np.zeros(len(tokens.strings), np.int64)
    last_name_indices = np.full(len(counts), -1, np.int32)
    _fill_document_frequencies(tokens.ids, tokens.offsets, names.variant_name_indices, last_name_indices, counts)
    return counts


def build_vocabulary(
    tokens: pa.Array, counts: Int64Array, name_count: int, priors: Priors, synonym_measure: str
) -> Vocabulary:
    """Build a vocabulary with no synonyms from unique `tokens` and their document frequencies, `counts`."""
    hashes = hash_strings(tokens)
    prior_counts = priors.lookup_counts(hashes)
    hash_order = np.argsort(hashes)
    frequency_keys = (counts[hash_order] << _PRIOR_COUNT_BITS) + prior_counts[hash_order]
    order = hash_order[np.argsort(frequency_keys, kind="stable")]
    return Vocabulary(
        tokens=tokens.take(order),
        table=build_hash_table(hashes[order]),
        counts=counts[order],
        prior_counts=prior_counts[order],
        name_count=name_count,
        priors=priors,
        synonym_measure=synonym_measure,
        spelling_index=build_empty_spelling_index(),
        synonym_types=np.full(len(order), NO_SYNONYM, np.int8),
        target_ids=np.arange(len(order), dtype=np.int32),
        second_target_ids=np.full(len(order), -1, np.int32),
    )
