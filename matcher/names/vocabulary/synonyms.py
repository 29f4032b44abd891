"""Learning of abbreviations, misspellings and compounds, as a pure function of the tokens' counts and contexts.

The criteria favor recall: synonyms mostly serve blocking, and the scorer still compares the original tokens.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization.learned_affixes import CHAIN, Affix, list_learned_affixes
from matcher.names.normalization.normalizer import NormalizedNames
from matcher.names.vocabulary.abbreviations import (
    AbbreviationVotes,
    TokenContexts,
    count_abbreviation_votes,
    scan_bigrams,
)
from matcher.names.vocabulary.spelling_index import SpellingIndex, build_spelling_index
from matcher.names.vocabulary.string_measures import compute_similarities
from matcher.names.vocabulary.tokens import Priors, Tokens
from matcher.names.vocabulary.vocabulary import (
    ABBREVIATION,
    COMPOUND,
    MISSPELLING,
    NO_SYNONYM,
    SYNONYM_TYPE_LABELS,
    Vocabulary,
    build_vocabulary,
    count_document_frequencies,
)
from matcher.runtime.arrays import (
    Int32Array,
    IntArray,
    factorize_keys,
    get_utf8_buffers,
    mark_run_starts,
    pack_pairs,
    take_or_null,
    to_string_array,
    unpack_pairs,
)
from matcher.runtime.hashing import lookup_keys
from matcher.runtime.parallel import Workers

_MAX_CONTEXT_FREQUENCY = 50  # unrelated tokens often share a more frequent context

_MAX_CONTEXTS_PER_VOTE = 4
_STRONG_VOTE_COUNT = 3
_MAX_RARE_PRIOR_COUNT = 30
_MIN_EXPANSION_COUNT = 2
_MAX_ABBREVIATION_FREQUENCY_RATIO = 10  # of an abbreviation to its expansion
_MIN_ABBREVIATION_SIMILARITY = 0.75

_MIN_COMPOUND_LENGTH = 5
_MAX_COMPOUND_FREQUENCY_RATIO = 20  # of a compound to its bigram


class Misspellings(NamedTuple):
    """The ids of the misspelled tokens and of their corrections, and the index that found them."""

    spelling_index: SpellingIndex
    token_ids: IntArray
    target_ids: Int32Array


def collect_contexts(tokens: Tokens, vocabulary: Vocabulary, workers: Workers) -> TokenContexts:
    """Scan the bigrams of any slice of the names that `vocabulary` was built from."""
    ids = lookup_keys(vocabulary.table, tokens.hashes)[tokens.ids]
    buffers = get_utf8_buffers(vocabulary.tokens)
    is_rare = vocabulary.counts <= _MAX_CONTEXT_FREQUENCY

    def scan_chunk(start: int, stop: int) -> TokenContexts:
        return scan_bigrams(ids, tokens.offsets[start : stop + 1], buffers, vocabulary.table, is_rare)

    chunks = workers.map_chunks(scan_chunk, len(tokens.offsets) - 1)
    return TokenContexts(*map(np.concatenate, zip(*chunks, strict=True)))


def _select_abbreviations(vocabulary: Vocabulary, votes: AbbreviationVotes) -> tuple[Int32Array, Int32Array]:
    """Return the ids of the accepted abbreviations, and of the expansion with the most votes for each."""
    short_ids, long_ids = unpack_pairs(votes.pairs)
    is_total = short_ids == long_ids
    context_counts = np.zeros(len(vocabulary.tokens), np.int64)
    context_counts[short_ids[is_total]] = votes.counts[is_total]
    # A token that is frequent in the background corpus is probably a word, so one shared context is not enough.
    min_votes = np.maximum(
        context_counts[short_ids] / _MAX_CONTEXTS_PER_VOTE,
        np.where(vocabulary.prior_counts[short_ids] > _MAX_RARE_PRIOR_COUNT, _STRONG_VOTE_COUNT, 1),
    )
    min_counts = np.maximum(_MIN_EXPANSION_COUNT, vocabulary.counts[short_ids] / _MAX_ABBREVIATION_FREQUENCY_RATIO)
    selected = np.flatnonzero(~is_total & (votes.counts >= min_votes) & (vocabulary.counts[long_ids] >= min_counts))
    similarities = compute_similarities(
        vocabulary.tokens.take(short_ids[selected]),
        vocabulary.tokens.take(long_ids[selected]),
        vocabulary.synonym_measure,
    )
    has_strong_votes = votes.counts[selected] >= _STRONG_VOTE_COUNT
    selected = selected[(similarities >= _MIN_ABBREVIATION_SIMILARITY) | ((similarities > 0) & has_strong_votes)]
    selected = selected[np.lexsort((-long_ids[selected], -votes.counts[selected], short_ids[selected]))]
    selected = selected[mark_run_starts(short_ids[selected])]
    return short_ids[selected], long_ids[selected]


def _select_compounds(vocabulary: Vocabulary, compounds: Int32Array) -> Int32Array:
    """Return a row (compound, left, right) with the most frequent split of each token that is split often enough."""
    lengths = np.diff(get_utf8_buffers(vocabulary.tokens).offsets)
    compound_ids, _, right_ids = compounds.T
    compounds = compounds[(lengths[compound_ids] >= _MIN_COMPOUND_LENGTH) & (lengths[right_ids] > 1)]
    compound_ids, left_ids, _ = compounds.T
    representative_indices, codes = factorize_keys(pack_pairs(compound_ids, left_ids))
    compound_ids = compound_ids[representative_indices]
    split_counts = np.bincount(codes)
    selected = np.lexsort((-split_counts, compound_ids))
    selected = selected[mark_run_starts(compound_ids[selected])]
    is_frequent = split_counts[selected] * _MAX_COMPOUND_FREQUENCY_RATIO >= vocabulary.counts[compound_ids[selected]]
    return compounds[representative_indices[selected[is_frequent]]]


def find_misspellings(vocabulary: Vocabulary) -> Misspellings:
    """Find the tokens that are typos of more frequent tokens."""
    spelling_index, nearest_ids = build_spelling_index(vocabulary.tokens)
    nearest_ids[nearest_ids == np.arange(len(nearest_ids))] = -1
    total_counts = vocabulary.counts + vocabulary.prior_counts
    token_ids = vocabulary.select_misspellings(vocabulary.tokens, total_counts, nearest_ids)
    return Misspellings(spelling_index, token_ids, nearest_ids[token_ids])


def add_synonyms(
    vocabulary: Vocabulary, misspellings: Misspellings, votes: AbbreviationVotes, compounds: Int32Array
) -> Vocabulary:
    """Return a copy of `vocabulary` with synonyms. A compound overrides an abbreviation, which overrides a typo."""
    synonym_types = vocabulary.synonym_types.copy()
    target_ids = vocabulary.target_ids.copy()
    second_target_ids = vocabulary.second_target_ids.copy()

    synonym_types[misspellings.token_ids] = MISSPELLING
    target_ids[misspellings.token_ids] = misspellings.target_ids

    short_ids, long_ids = _select_abbreviations(vocabulary, votes)
    synonym_types[short_ids] = ABBREVIATION
    target_ids[short_ids] = long_ids

    if vocabulary.synonym_measure != "none":
        compound_ids, left_ids, right_ids = _select_compounds(vocabulary, compounds).T
        synonym_types[compound_ids] = COMPOUND
        target_ids[compound_ids] = left_ids
        second_target_ids[compound_ids] = right_ids

    # Synonyms are not transitive: a misspelling or an abbreviation cannot be the target of another.
    has_synonym_target = np.isin(synonym_types[target_ids], (ABBREVIATION, MISSPELLING))
    chained_ids = np.flatnonzero((synonym_types != COMPOUND) & has_synonym_target)
    synonym_types[chained_ids] = NO_SYNONYM
    target_ids[chained_ids] = chained_ids
    return replace(
        vocabulary,
        spelling_index=misspellings.spelling_index,
        synonym_types=synonym_types,
        target_ids=target_ids,
        second_target_ids=second_target_ids,
    )


def fit_vocabulary(
    names: NormalizedNames, tokens: Tokens, priors: Priors, synonym_measure: str, workers: Workers
) -> Vocabulary:
    """Count the `tokens` of `names` and learn their synonyms."""
    counts = count_document_frequencies(names, tokens)
    vocabulary = build_vocabulary(tokens.strings, counts, len(names), priors, synonym_measure)

    def collect_bigram_evidence() -> tuple[AbbreviationVotes, Int32Array]:
        contexts = collect_contexts(tokens, vocabulary, workers)
        return count_abbreviation_votes(contexts.entries, get_utf8_buffers(vocabulary.tokens)), contexts.compounds

    misspellings, (votes, compounds) = workers.run_concurrently(
        lambda: find_misspellings(vocabulary), collect_bigram_evidence
    )
    return add_synonyms(vocabulary, misspellings, votes, compounds)


def build_synonym_table(vocabulary: Vocabulary, affixes: tuple[Affix, ...] = ()) -> pa.Table:
    """Return the learned synonyms and then affixes, most frequent first: columns word, read_as, kind and names."""
    token_ids = np.flatnonzero(vocabulary.synonym_types != NO_SYNONYM)[::-1]
    second_ids = vocabulary.second_target_ids[token_ids]
    targets = pc.binary_join_element_wise(
        vocabulary.tokens.take(vocabulary.target_ids[token_ids]),
        take_or_null(vocabulary.tokens, second_ids),
        pa.scalar(" ", pa.large_string()),
        null_handling="skip",
    )
    synonyms = pa.table(
        {
            "word": vocabulary.tokens.take(token_ids),
            "read_as": targets,
            "kind": to_string_array(list(SYNONYM_TYPE_LABELS)).take(vocabulary.synonym_types[token_ids]),
            "names": vocabulary.counts[token_ids],
        }
    )
    rows = [
        dict(zip(synonyms.column_names, (text, text if kind == CHAIN else "", kind, name_count), strict=True))
        for kind, text, name_count, _ in list_learned_affixes(affixes)
    ]
    return pa.concat_tables([synonyms, pa.Table.from_pylist(rows, synonyms.schema)])
