"""Each name's brand: its shortest prefix that unrelated companies are unlikely to share.

A name has at most one brand, and a brand is a hash of its tokens, so groups cannot chain.
"""

from typing import NamedTuple

import numpy as np

from matcher.names.vocabulary.token_attributes import IS_FUNCTION_WORD
from matcher.resolution.groups.sequences import NO_POSITION, TokenSequences
from matcher.resolution.groups.token_statistics import TokenStatistics
from matcher.runtime.arrays import BoolArray, Int64Array, IntArray, find_group_argmin, take_or_default
from matcher.runtime.hashing import (
    HASH_SEED,
    HashTable,
    build_hash_table,
    combine_hashes,
    find_first_occurrences,
    lookup_keys,
)
from matcher.runtime.parallel import Workers

NO_BRAND = 0
MAX_BRAND_LENGTH = 8
# If more of a prefix's names go on with a name of their own, the prefix is a description: "Mission Locale X".
_MAX_PROPER_FRACTION = 0.5
_MAX_ANCHORED_PROPER_FRACTION = 0.7
_MAX_QUALIFIED_FRACTION = 0.4
_MAX_ADOPTED_SUPPORT = 2  # a brand of more clusters than this keeps its names
_MIN_ADOPTING_SUPPORT = 3


class Brands(NamedTuple):
    hashes: Int64Array  # NO_BRAND if the name has none
    lengths: IntArray  # the name's tokens up to the end of the brand; 0 if the name does not start with it


def find_leading_brands(
    sequences: TokenSequences, statistics: TokenStatistics, is_association: BoolArray, workers: Workers
) -> Brands:
    """Extend all prefixes by one token at a time, until each is a brand or its name ends.

    A prefix is a brand if its tokens have enough information, not counting weak ones. An anchored prefix, which is all
    of some name but its modifiers, needs less and may count them. An association has only an anchored brand, which
    includes the word that makes it one.

    Args:
        is_association: For each token id.
    """
    token_ids = sequences.token_ids
    name_count = len(sequences.offsets) - 1
    association_positions = sequences.find_first_positions(is_association[token_ids])
    proper_positions = sequences.find_last_positions(statistics.is_proper[token_ids])
    uncommon_positions = sequences.find_first_positions(~statistics.is_common[token_ids])
    is_function_word = sequences.flags[token_ids] & IS_FUNCTION_WORD != 0
    precedes_function_word = np.roll(is_function_word & (sequences.positions > 0), -1)
    lead_in_lengths = sequences.lead_in_lengths
    starts = lead_in_lengths * statistics.is_distinctive[token_ids[sequences.offsets[:-1] + lead_in_lengths]]

    brands = Brands(np.full(name_count, NO_BRAND, np.int64), np.zeros(name_count, np.int32))
    # Names interact only through equal prefixes, so they divide by their first token.
    partitions = sequences.stem_hashes[token_ids[sequences.offsets[:-1] + starts]] % workers.thread_count

    def extend_prefixes(partition: int) -> None:
        names = np.flatnonzero(partitions == partition)
        ends = starts[names]
        hashes = np.full(len(names), HASH_SEED)
        total_information = np.zeros(len(names))
        strong_information = np.zeros(len(names))
        for depth in range(MAX_BRAND_LENGTH):
            elements = sequences.offsets[names] + ends
            current_ids = token_ids[elements]
            ends = ends + 1
            hashes = combine_hashes(hashes, sequences.stem_hashes[current_ids])
            information = statistics.information[elements] if depth else statistics.initial_information[current_ids]
            total_information = total_information + information
            strong_information = strong_information + information * ~statistics.is_weak[elements]

            codes = find_first_occurrences(hashes)
            prefix_counts = np.bincount(codes)[codes]
            is_whole = sequences.core_lengths[names] == ends
            is_anchored = np.bincount(codes, is_whole)[codes] > 0
            proper_fractions = np.bincount(codes, proper_positions[names] >= ends)[codes] / prefix_counts
            is_company = association_positions[names] == NO_POSITION
            is_brand = is_company & (strong_information >= statistics.min_information)
            if depth:
                is_brand |= (
                    is_anchored
                    & (is_company | (association_positions[names] < ends))
                    & (total_information >= statistics.min_anchor_information)
                    & (strong_information > 0)
                )
            is_brand &= proper_fractions < np.where(is_anchored, _MAX_ANCHORED_PROPER_FRACTION, _MAX_PROPER_FRACTION)
            # A phrase of common words is a kind of organization if locations follow it: "Chamber of Commerce of X".
            qualified_counts = np.bincount(codes, precedes_function_word[elements])[codes]
            is_qualified = qualified_counts > _MAX_QUALIFIED_FRACTION * prefix_counts
            is_brand &= (uncommon_positions[names] < ends) | (is_company & ~is_qualified)
            if not depth:
                is_brand |= is_whole & statistics.is_standalone[current_ids]
            is_brand &= ~is_function_word[elements]
            finished = np.flatnonzero(is_brand)
            brands.hashes[names[finished]] = hashes[finished]
            brands.lengths[names[finished]] = ends[finished]

            remaining = np.flatnonzero(~is_brand & (sequences.lengths[names] > ends))
            names, ends, hashes = names[remaining], ends[remaining], hashes[remaining]
            total_information, strong_information = total_information[remaining], strong_information[remaining]

    workers.map_items(extend_prefixes, range(workers.thread_count))
    return brands


def adopt_inner_brands(
    sequences: TokenSequences,
    statistics: TokenStatistics,
    brands: Brands,
    supports: IntArray,
    corrected_ids: IntArray,
    is_eligible: BoolArray,
) -> Brands:
    """Give a name with a small brand or none the established brand that it contains, or misspells: "Fuji Xerox".

    Args:
        supports: For each name, the number of clusters with its brand.
        corrected_ids: For each token id, the id of the token that it misspells, or its own.
        is_eligible: For each name.
    """
    is_established = supports >= _MIN_ADOPTING_SUPPORT
    token_brands = combine_hashes(np.full(len(corrected_ids), HASH_SEED), sequences.stem_hashes[corrected_ids])
    is_brand_token = lookup_keys(build_hash_table(brands.hashes[is_established]), token_brands) >= 0
    is_brand_token &= statistics.is_distinctive[corrected_ids]
    is_adoptable = is_eligible & (supports <= _MAX_ADOPTED_SUPPORT)
    elements = np.flatnonzero(is_brand_token[sequences.token_ids] & is_adoptable[sequences.sequence_indices])
    elements = elements[find_group_argmin(sequences.sequence_indices[elements])]
    names = sequences.sequence_indices[elements]
    adopted = Brands(brands.hashes.copy(), brands.lengths.copy())
    adopted.hashes[names] = token_brands[sequences.token_ids[elements]]
    adopted.lengths[names] = 0
    return adopted


def lookup_brands(sequences: TokenSequences, table: HashTable, is_association: BoolArray) -> IntArray:
    """Return the index in `table` of each sequence's shortest prefix that is there, or -1.

    Args:
        is_association: For each token id.
    """
    association_positions = sequences.find_first_positions(is_association[sequences.token_ids])
    min_ends = np.where(association_positions == NO_POSITION, 0, association_positions + 1)
    indices = np.full(len(min_ends), -1, np.int32)
    for starts in (np.zeros(len(indices), np.int64), sequences.lead_in_lengths):
        hashes = np.full(len(indices), HASH_SEED)
        for ends in starts + np.arange(1, MAX_BRAND_LENGTH + 1)[:, None]:
            is_inside = ends <= sequences.lengths
            elements = np.where(is_inside, sequences.offsets[:-1] + ends - 1, -1)
            hashes = combine_hashes(hashes, sequences.stem_hashes[take_or_default(sequences.token_ids, elements)])
            indices = np.where((indices < 0) & is_inside & (ends >= min_ends), lookup_keys(table, hashes), indices)
    return indices
