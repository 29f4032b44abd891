"""Tokenized names, their TF-IDF vectors and their prefix frequencies: the input of blocking and scoring.

"Qiagen" is probably "Qiagen Sciences" if no other name has that prefix, and probably not if ten do.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from matcher.names.normalization.flags import VARIANT_ROMANIZED_CJK
from matcher.names.normalization.normalizer import NormalizedNames
from matcher.names.vocabulary.token_attributes import (
    IS_FUNCTION_WORD,
    MAX_TERMS_PER_TOKEN,
    NO_TERM,
    Lexicon,
    TokenAttributes,
)
from matcher.names.vocabulary.tokens import Tokens
from matcher.names.vocabulary.weighting import SparseRows, compute_idf, compute_tf, scale_to_unit_norm
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int16Array,
    Int32Array,
    Int64Array,
    UInt8Array,
    compute_offsets,
    take_or_default,
)
from matcher.runtime.hashing import (
    HASH_SEED,
    HashTable,
    build_hash_table,
    find_first_occurrences,
    lookup_keys,
    mix_hash,
)
from matcher.runtime.jit import kernel
from matcher.runtime.parallel import Workers
from matcher.settings import Settings


@dataclass(frozen=True)
class TokenizedNames:
    """Names with their tokens and the tokens' attributes.

    Attributes:
        names: The normalized names and their variants.
        tokens: The tokens of each variant.
        attributes: The attributes of each of `tokens.strings`.
        token_counts: The number of tokens of each variant, without a final misspelled legal form.
        legal_forms: The legal form of each variant, from the rules or from such a misspelling.
    """

    names: NormalizedNames
    tokens: Tokens
    attributes: TokenAttributes
    token_counts: Int16Array
    legal_forms: Int16Array


def build_tokenized_names(names: NormalizedNames, tokens: Tokens, lexicon: Lexicon) -> TokenizedNames:
    """Look up the `tokens` of `names` in `lexicon`, and strip misspelled legal forms."""
    attributes = lexicon.compute_attributes(tokens)
    token_counts = np.diff(tokens.offsets).astype(np.int16)
    legal_forms = names.variants["legal_form"].copy()
    last_token_forms = attributes.records["legal_form"][tokens.ids[tokens.offsets[1:] - 1]]
    misspelled = np.flatnonzero((last_token_forms < 0) & (token_counts > 1))
    token_counts[misspelled] -= 1
    legal_forms[misspelled] = np.where(legal_forms[misspelled], legal_forms[misspelled], -last_token_forms[misspelled])
    return TokenizedNames(names, tokens, attributes, token_counts, legal_forms)


@kernel
def _fill_term_counts(
    ids: Int32Array,
    offsets: Int64Array,
    token_counts: Int16Array,
    token_terms: Int32Array,
    idf: Float64Array,
    is_function_word: BoolArray,
    out: SparseRows,
    counts: Int32Array,
) -> None:
    """Write each variant's sorted terms and their IDF to `out`, and their frequencies to `counts`."""
    row_stop = 0
    for variant in range(len(token_counts)):
        row_start = row_stop
        token_stop = offsets[variant] + token_counts[variant]
        for index in range(offsets[variant], token_stop):
            token = ids[index]
            for part in range(MAX_TERMS_PER_TOKEN):
                term = token_terms[token, part]
                # A function word is kept only if the row would otherwise be empty.
                if term == NO_TERM or (is_function_word[token] and (row_stop > row_start or index + 1 < token_stop)):
                    continue
                entry = row_start
                while entry < row_stop and out.terms[entry] < term:
                    entry += 1
                if entry == row_stop or out.terms[entry] != term:
                    for shifted in range(row_stop, entry, -1):
                        out.terms[shifted] = out.terms[shifted - 1]
                        out.weights[shifted] = out.weights[shifted - 1]
                        counts[shifted] = counts[shifted - 1]
                    out.terms[entry] = term
                    out.weights[entry] = idf[token, part]
                    counts[entry] = 0
                    row_stop += 1
                counts[entry] += 1
        out.offsets[variant + 1] = row_stop


def compute_tfidf_vectors(
    tokenized: TokenizedNames, lexicon: Lexicon, settings: Settings, workers: Workers, *, normalize: bool = True
) -> SparseRows:
    """Return a TF-IDF row for each variant, with an L2 norm of 1 if `normalize` is true.

    A romanized CJK variant gets an empty row: there are too few distinct syllables to block on.
    """
    tokens = tokenized.tokens
    attributes = tokenized.attributes
    idf = compute_idf(attributes.document_frequencies.ravel(), lexicon.document_count, settings.idf)
    idf = idf.reshape(-1, MAX_TERMS_PER_TOKEN)
    is_function_word = attributes.records["flags"] & IS_FUNCTION_WORD != 0
    is_romanized = tokenized.names.variants["flags"] & VARIANT_ROMANIZED_CJK != 0
    token_counts = np.where(is_romanized, 0, tokenized.token_counts).astype(np.int16)

    def encode_chunk(start: int, stop: int) -> tuple[Int64Array, Int32Array, Float64Array]:
        capacity = MAX_TERMS_PER_TOKEN * int(tokens.offsets[stop] - tokens.offsets[start])
        out = SparseRows(np.zeros(stop - start + 1, np.int64), np.empty(capacity, np.int32), np.empty(capacity))
        counts = np.empty(capacity, np.int32)
        offsets = tokens.offsets[start:stop]
        _fill_term_counts(
            tokens.ids, offsets, token_counts[start:stop], attributes.terms, idf, is_function_word, out, counts
        )
        entry_count = out.offsets[-1]
        weights = out.weights[:entry_count] * compute_tf(counts[:entry_count], out.offsets, settings.tf)
        if normalize:
            weights = scale_to_unit_norm(weights, out.offsets)
        return np.diff(out.offsets), out.terms[:entry_count].copy(), weights

    chunks = workers.map_chunks(encode_chunk, len(token_counts))
    row_lengths, terms, weights = map(np.concatenate, zip(*chunks, strict=True))
    return SparseRows(compute_offsets(row_lengths), terms, weights)


MAX_PREFIX_LENGTH = 4  # in tokens
MAX_PREFIX_COUNT = 200  # counts saturate here, so they fit in a byte


class PrefixCounts(NamedTuple):
    """For each prefix length, a hash table of the prefixes and their counts."""

    tables: list[tuple[HashTable, UInt8Array]]

    def lookup_counts(self, hashes: Int64Array, workers: Workers) -> UInt8Array:
        """Return the counts for the result of `compute_prefix_hashes`, with shape `(variants, MAX_PREFIX_LENGTH)`."""

        def lookup_level(level: int) -> UInt8Array:
            table, counts = self.tables[level]
            return take_or_default(counts, lookup_keys(table, hashes[level]))

        return np.stack(workers.map_items(lookup_level, range(MAX_PREFIX_LENGTH)), axis=1)


@kernel
def _fill_prefix_hashes(
    ids: Int32Array,
    offsets: Int64Array,
    token_counts: Int16Array,
    token_keys: Int64Array,
    hashes: Int64Array,
    start: int,
    stop: int,
) -> None:
    for variant in range(start, stop):
        prefix_hash = HASH_SEED
        for position in range(max(token_counts[variant], MAX_PREFIX_LENGTH)):
            token_key = token_keys[ids[offsets[variant] + position]] if position < token_counts[variant] else 0
            prefix_hash = mix_hash(prefix_hash, token_key)
            if position < MAX_PREFIX_LENGTH:
                hashes[position, variant] = prefix_hash
        hashes[MAX_PREFIX_LENGTH, variant] = prefix_hash


def compute_prefix_hashes(tokenized: TokenizedNames, workers: Workers | None = None) -> Int64Array:
    """Hash each variant's prefixes. Row i covers its first i + 1 tokens, and the last row all its tokens."""
    tokens = tokenized.tokens
    terms = tokenized.attributes.terms.astype(np.int64)
    # A token is keyed by its terms, so that synonyms hash alike. An unseen token's term is not stable across slices.
    token_keys = np.where(terms[:, 0] < 0, tokens.hashes, terms[:, 0] << 32 | terms[:, 1] + 1)
    variant_count = len(tokenized.token_counts)
    hashes = np.empty((MAX_PREFIX_LENGTH + 1, variant_count), np.int64)
    fill_chunk = partial(_fill_prefix_hashes, tokens.ids, tokens.offsets, tokenized.token_counts, token_keys, hashes)
    (workers or Workers()).map_chunks(fill_chunk, variant_count)
    return hashes


def count_prefixes(hashes: Int64Array, workers: Workers) -> PrefixCounts:
    """Count the prefixes in the result of `compute_prefix_hashes`, once for each distinct token sequence."""
    sequence_hashes = hashes[MAX_PREFIX_LENGTH]
    first_indices = find_first_occurrences(sequence_hashes)
    is_first_occurrence = first_indices == np.arange(len(sequence_hashes))

    def count_level(level: int) -> tuple[HashTable, UInt8Array]:
        prefixes = hashes[level][is_first_occurrence]
        table = build_hash_table(prefixes)
        counts = np.bincount(lookup_keys(table, prefixes), minlength=len(prefixes))
        return table, np.minimum(counts, MAX_PREFIX_COUNT).astype(np.uint8)

    return PrefixCounts(workers.map_items(count_level, range(MAX_PREFIX_LENGTH)))
