"""How much each token says about a company's family, from the background counts and from the list itself.

A token's information is -ln p, where p is the fraction of unrelated families whose names use it. A prefix with
information I is expected in `family_count * exp(-I)` unrelated families, and it is a brand if that is well below 1.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from matcher.names.vocabulary.token_attributes import (
    IS_AFFILIATE,
    IS_FUNCTION_WORD,
    IS_GENERIC,
    IS_LETTER,
    IS_LOCATION,
    IS_NUMBER,
    IS_SERIES,
)
from matcher.resolution.groups.lexicon import PERSONAL_NAME, TOWN, GroupWords, load_background_counts
from matcher.resolution.groups.sequences import MODIFIER_FLAGS, TokenSequences
from matcher.runtime.arrays import BoolArray, Float64Array, IntArray, pack_pairs, sort_unique, unpack_pairs
from matcher.runtime.hashing import combine_hashes

_MIN_FAMILY_COUNT = 1000  # a shorter list is judged as one of this size, so that a surname is never a brand
_MAX_COINCIDENCES = 0.3  # the expected number of unrelated families that share a brand
_MAX_ANCHOR_COINCIDENCES = 1.5  # the same for a prefix that is also a whole name
_SIZE_PENALTY = 0.4  # per unit of ln(family count): in a long list, coincidences outgrow real families
_PROPER_NOUN_COUNT = 60  # the least continuation count of a personal name or a town
_DEPENDENCE_DISCOUNT = 0.8  # a later token is partly predictable from the earlier ones
_MAX_SYMBOL_INFORMATION = 6.0  # of a number or a letter
_MAX_TYPE_WORD_INFORMATION = 2.5
_BURST_INFORMATION = 4.0
_MIN_BURST_SIZE = 4
_MAX_BURST_BACKGROUND_COUNT = 150
_MIN_DESCRIPTOR_COUNT = 60  # the continuation count of a word such as "systems" or "food"
_MIN_TYPE_WORD_FOLLOWERS = 8
_MIN_DESCRIPTOR_FRACTION = 0.4
_MIN_BARE_FRACTION = 0.08
_MIN_COMMON_COUNT = 100
_MAX_RARE_COUNT = 2
_MAX_PROPER_COUNT = 400
_MIN_STANDALONE_LENGTH = 6


class TokenStatistics(NamedTuple):
    information: Float64Array  # this and the next field have one entry for each element of the sequences
    is_weak: BoolArray  # counts only toward a prefix that is a whole name: a location, or a type of organization
    initial_information: Float64Array  # this and the next four fields have one entry for each token id
    is_distinctive: BoolArray  # a brand even in the middle of a name, or misspelled
    is_standalone: BoolArray  # a brand where only modifiers follow it
    is_proper: BoolArray  # a name of its own, which suggests that the tokens before it are not the brand
    is_common: BoolArray  # a word of the language, not a name
    min_information: float
    min_anchor_information: float


def compute_token_statistics(sequences: TokenSequences, words: GroupWords, corrected_ids: IntArray) -> TokenStatistics:
    """`corrected_ids` has, for each token id, the id of the token that it misspells, or its own."""
    background = load_background_counts()
    token_ids, flags, token_count = sequences.token_ids, sequences.flags, len(sequences.hashes)
    corpus_counts = background.lookup_values(background.continuation_counts, sequences.hashes)
    proper_flags = background.lookup_values(background.proper_flags, sequences.hashes)
    word_counts = np.maximum(corpus_counts, background.lookup_values(background.dictionary_counts, sequences.hashes))
    background_counts = np.maximum(word_counts, _PROPER_NOUN_COUNT * (proper_flags != 0))

    lead_in_lengths = sequences.lead_in_lengths
    first_ids = token_ids[sequences.offsets[:-1] + lead_in_lengths]
    initial_counts = np.bincount(first_ids, minlength=token_count)
    list_counts = _count_continuations(sequences, first_ids)
    family_count = max(int(np.count_nonzero(initial_counts)), _MIN_FAMILY_COUNT)
    size_penalty = _SIZE_PENALTY * math.log(family_count / _MIN_FAMILY_COUNT)
    min_information = math.log(family_count / _MAX_COINCIDENCES) + size_penalty
    probabilities = np.maximum(
        (background_counts + 1) / background.first_token_count,
        np.where(list_counts > _MAX_RARE_COUNT, list_counts - initial_counts, 0) / family_count,
    )
    information = -np.log(np.minimum(probabilities, 1))

    is_descriptor = (corpus_counts >= _MIN_DESCRIPTOR_COUNT) & (proper_flags & PERSONAL_NAME == 0)
    is_descriptor |= flags & MODIFIER_FLAGS & ~IS_FUNCTION_WORD != 0
    is_type_word = _mark_type_words(sequences, is_descriptor | is_descriptor[corrected_ids])
    # A surname or an ordinary word is a brand where it starts many names and hardly occurs elsewhere: "Dell", "Shell".
    is_burst = (
        (initial_counts >= _MIN_BURST_SIZE * math.exp(size_penalty / 2))
        & (initial_counts >= 2 * (list_counts + 1))
        & (initial_counts >= 10 * background_counts * family_count / background.first_token_count)
        & (background_counts <= _MAX_BURST_BACKGROUND_COUNT)
        & (flags & MODIFIER_FLAGS == 0)
        & ~is_type_word
        & (2 * _count_fixed_followers(sequences, is_descriptor) <= initial_counts)
    )
    is_location = (flags & IS_LOCATION != 0) | ((proper_flags == TOWN) & ~(is_burst & (list_counts <= 1)))
    is_government = sequences.mark_tokens(words.governments)
    is_location[_find_governed_locations(sequences, is_government)] = True
    is_weak = is_location | is_type_word | sequences.mark_tokens(words.associations)
    is_distinctive = (information + _BURST_INFORMATION * is_burst >= min_information) & ~is_weak
    information = np.where(is_burst, np.maximum(information, min_information), information)
    information = np.where(
        flags & (IS_NUMBER | IS_LETTER), np.minimum(information, _MAX_SYMBOL_INFORMATION), information
    )
    information[flags & IS_FUNCTION_WORD != 0] = 0
    initial_information = np.where(is_type_word, np.minimum(information, _MAX_TYPE_WORD_INFORMATION), information)

    is_weak_element = ((is_weak & ~is_type_word) | (flags & (IS_GENERIC | IS_AFFILIATE | IS_SERIES) != 0))[token_ids]
    is_weak_element[sequences.offsets[:-1]] = is_weak[token_ids[sequences.offsets[:-1]]]
    government_positions = sequences.find_last_positions(is_government[token_ids])
    is_weak_element |= sequences.positions <= government_positions[sequences.sequence_indices]

    lengths = pc.utf8_length(sequences.strings).to_numpy()
    corrected_counts = np.maximum(word_counts, word_counts[corrected_ids])
    is_proper = corrected_counts <= np.where(proper_flags != 0, _MAX_PROPER_COUNT, _MAX_RARE_COUNT)
    is_proper &= (flags & MODIFIER_FLAGS == 0) & (lengths > 3)
    is_proper &= np.bincount(token_ids, minlength=token_count) <= family_count / 100
    is_common = (corrected_counts >= _MIN_COMMON_COUNT) | is_type_word | (flags & MODIFIER_FLAGS != 0)
    is_standalone = (probabilities * family_count <= _MAX_ANCHOR_COINCIDENCES) & ~is_weak
    is_standalone &= (background_counts < _PROPER_NOUN_COUNT) & (lengths >= _MIN_STANDALONE_LENGTH)
    return TokenStatistics(
        _compute_element_information(sequences, information, corpus_counts),
        is_weak_element,
        initial_information,
        is_distinctive,
        is_standalone,
        is_proper,
        is_common & ~is_location,
        min_information,
        math.log(family_count / _MAX_ANCHOR_COINCIDENCES) + size_penalty,
    )


def _compute_element_information(
    sequences: TokenSequences, information: Float64Array, corpus_counts: IntArray
) -> Float64Array:
    """Return each element's information given the previous token. The arguments have one entry for each token id."""
    background = load_background_counts()
    token_ids = sequences.token_ids
    element_information = (_DEPENDENCE_DISCOUNT * information)[token_ids]
    elements = np.flatnonzero(sequences.positions > 0)
    bigrams = combine_hashes(sequences.hashes[token_ids[elements - 1]], sequences.hashes[token_ids[elements]])
    bigram_counts = background.lookup_values(background.continuation_counts, bigrams)
    known = np.flatnonzero(bigram_counts)
    elements = elements[known]
    bigram_information = np.log((corpus_counts[token_ids[elements - 1]] + 1) / bigram_counts[known]).clip(0)
    element_information[elements] = np.minimum(element_information[elements], bigram_information)
    return element_information


def _count_continuations(sequences: TokenSequences, first_ids: IntArray) -> IntArray:
    """Return each token's continuation count within the list."""
    element_first_ids = first_ids[sequences.sequence_indices]
    pairs = pack_pairs(sequences.token_ids, element_first_ids)[sequences.token_ids != element_first_ids]
    token_ids, _ = unpack_pairs(sort_unique(pairs))
    return np.bincount(token_ids, minlength=len(sequences.hashes))


def _mark_type_words(sequences: TokenSequences, is_descriptor: BoolArray) -> BoolArray:
    """Mark the words that introduce a name in the list's language, such as "Garage" or "Shree".

    A brand is mostly followed by descriptors ("Systems", "Canada"), and a type word by all kinds of names.
    """
    second_elements = np.flatnonzero(sequences.positions == 1)
    first_ids = sequences.token_ids[second_elements - 1]
    second_ids = sequences.token_ids[second_elements]
    token_count = len(is_descriptor)
    initial_counts = np.bincount(sequences.token_ids[sequences.offsets[:-1]], minlength=token_count)
    follower_counts = np.bincount(
        unpack_pairs(sort_unique(pack_pairs(first_ids, second_ids)))[0], minlength=token_count
    )
    other_counts = np.bincount(first_ids, ~is_descriptor[second_ids], token_count)
    function_word_counts = np.bincount(first_ids, sequences.flags[second_ids] & IS_FUNCTION_WORD != 0, token_count)
    has_varied_followers = (follower_counts >= _MIN_TYPE_WORD_FOLLOWERS) & (4 * follower_counts >= initial_counts)
    # A brand also occurs alone, or with only modifiers after it.
    bare_ids = sequences.token_ids[sequences.offsets[:-1][sequences.core_lengths == 1]]
    has_varied_followers &= np.bincount(bare_ids, minlength=token_count) < _MIN_BARE_FRACTION * initial_counts
    return (has_varied_followers & (other_counts > (1 - _MIN_DESCRIPTOR_FRACTION) * initial_counts)) | (
        (function_word_counts > _MAX_RARE_COUNT) & (2 * function_word_counts > initial_counts)
    )


def _count_fixed_followers(sequences: TokenSequences, is_descriptor: BoolArray) -> IntArray:
    """Return how many names continue each first token with its most frequent non-descriptor: "Montgomery Ward"."""
    elements = np.flatnonzero((sequences.positions == 1) & ~is_descriptor[sequences.token_ids])
    bigrams, counts = np.unique(
        pack_pairs(sequences.token_ids[elements - 1], sequences.token_ids[elements]), return_counts=True
    )
    maximums = np.zeros(len(is_descriptor), np.int64)
    np.maximum.at(maximums, unpack_pairs(bigrams)[0], counts)
    return maximums


def _find_governed_locations(sequences: TokenSequences, is_government: BoolArray) -> IntArray:
    """Return the ids of the tokens that the list shows to be locations: "Commune de Valzenay"."""
    elements = np.flatnonzero(sequences.positions == 2)
    token_ids = sequences.token_ids
    is_location = is_government[token_ids[elements - 2]] & (
        sequences.flags[token_ids[elements - 1]] & IS_FUNCTION_WORD != 0
    )
    return token_ids[elements[is_location]]
