"""Evidence from adjacent tokens: which token abbreviates which, and which is a compound of two others.

A token's context is a token adjacent to it. `scan_bigrams` works on any slice of the names.
`count_abbreviation_votes` needs either all the entries of a context or none.
"""

from typing import NamedTuple

import numpy as np

from matcher.names.normalization.flags import LOWERCASE_A, VOWELS
from matcher.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    UInt8Array,
    Utf8Buffers,
    mark_run_starts,
    pack_pairs,
    sort_unique,
)
from matcher.runtime.hashing import HashTable, find_key, hash_bytes
from matcher.runtime.jit import kernel, kernel_helper

# A context entry packs, from the high bits down: the context's id, the token's first byte and the token's id.
# Sorting the entries therefore groups the tokens that share a context and an initial.
_TOKEN_BITS = 28
_TOKEN_MASK = (1 << _TOKEN_BITS) - 1
_INITIAL_BITS = 7
_INITIAL_MASK = (1 << _INITIAL_BITS) - 1
CONTEXT_SHIFT = _TOKEN_BITS + _INITIAL_BITS

_MIN_ABBREVIATION_LENGTH = 3
_MIN_OMITTED_LETTERS = 2
_EXPECTED_ENTRIES_PER_VOTE = 8  # sets the initial buffer capacity only


class TokenContexts(NamedTuple):
    """What the bigrams of some names contain.

    Attributes:
        entries: A packed (context, initial, token) entry for each occurrence of a token in a rare context.
        compounds: A row of ids (compound, left, right) for each bigram whose concatenation is also a token.
    """

    entries: Int64Array
    compounds: Int32Array


class AbbreviationVotes(NamedTuple):
    """Packed (abbreviation, expansion) `pairs`, and how many contexts each shares.

    The pair (token, token) has the token's total number of contexts.
    """

    pairs: Int64Array
    counts: Int64Array


@kernel_helper
def is_abbreviation_of(
    short_data: UInt8Array, short_start: int, short_stop: int, long_data: UInt8Array, long_start: int, long_stop: int
) -> bool:
    """Return whether the short token is a prefix of the long one, followed by any subsequence of its consonants."""
    if short_stop - short_start >= long_stop - long_start or short_data[short_start] != long_data[long_start]:
        return False
    short_offset = short_start
    while short_offset < short_stop and short_data[short_offset] == long_data[long_start + short_offset - short_start]:
        short_offset += 1
    vowel_count = 0
    for long_offset in range(long_start + short_offset - short_start, long_stop):
        if short_offset < short_stop and short_data[short_offset] == long_data[long_offset]:
            vowel_count += short_data[short_offset] in VOWELS
            short_offset += 1
    return short_offset == short_stop and vowel_count == 0


@kernel
def _fill_contexts(
    ids: Int32Array, offsets: Int64Array, tokens: Utf8Buffers, table: HashTable, is_rare: BoolArray, out: TokenContexts
) -> tuple[int, int]:
    """Return the numbers of entries and of compounds written to `out`."""
    entry_count = 0
    compound_count = 0
    for variant in range(len(offsets) - 1):
        for index in range(offsets[variant], offsets[variant + 1] - 1):
            left, right = np.int64(ids[index]), np.int64(ids[index + 1])
            for context, token in ((left, right), (right, left)):
                initial = tokens.data[tokens.offsets[token]]
                if is_rare[context] and initial >= LOWERCASE_A:
                    entry = context << CONTEXT_SHIFT | (initial & _INITIAL_MASK) << _TOKEN_BITS | token
                    out.entries[entry_count] = entry
                    entry_count += 1
            compound_hash = hash_bytes(table.keys[left], tokens.data, tokens.offsets[right], tokens.offsets[right + 1])
            compound = find_key(table, compound_hash)
            if compound >= 0 and tokens.data[tokens.offsets[compound]] >= LOWERCASE_A:
                out.compounds[compound_count, 0] = compound
                out.compounds[compound_count, 1] = left
                out.compounds[compound_count, 2] = right
                compound_count += 1
    return entry_count, compound_count


def scan_bigrams(
    ids: Int32Array, offsets: Int64Array, tokens: Utf8Buffers, table: HashTable, is_rare: BoolArray
) -> TokenContexts:
    """Collect the context entries and compounds of the variants that `offsets` delimits in `ids`.

    Args:
        ids: The vocabulary id of each token occurrence.
        offsets: The start of each variant in `ids`, then the end of the last.
        tokens: The vocabulary's tokens.
        table: Maps a token's hash to its vocabulary id.
        is_rare: For each vocabulary id, whether the token is used as a context.
    """
    token_count = offsets[-1] - offsets[0]
    out = TokenContexts(np.empty(2 * token_count, np.int64), np.empty((token_count, 3), np.int32))
    entry_count, compound_count = _fill_contexts(ids, offsets, tokens, table, is_rare, out)
    return TokenContexts(out.entries[:entry_count].copy(), out.compounds[:compound_count].copy())


@kernel
def _fill_votes(entries: Int64Array, tokens: Utf8Buffers, votes: Int64Array) -> int:
    """Return the number of votes, even if it exceeds the capacity of `votes`."""
    vote_count = 0
    group_start = 0
    for index in range(len(entries)):
        if entries[index] >> _TOKEN_BITS != entries[group_start] >> _TOKEN_BITS:
            group_start = index
        for previous_index in range(group_start, index):
            left, right = entries[index] & _TOKEN_MASK, entries[previous_index] & _TOKEN_MASK
            for short, long in ((left, right), (right, left)):
                short_start, short_stop = tokens.offsets[short], tokens.offsets[short + 1]
                long_start, long_stop = tokens.offsets[long], tokens.offsets[long + 1]
                max_length = long_stop - long_start - _MIN_OMITTED_LETTERS
                if not _MIN_ABBREVIATION_LENGTH <= short_stop - short_start <= max_length:
                    continue
                if is_abbreviation_of(tokens.data, short_start, short_stop, tokens.data, long_start, long_stop):
                    if vote_count < len(votes):
                        votes[vote_count] = short << 32 | long  # as in pack_pairs
                    vote_count += 1
    return vote_count


def count_abbreviation_votes(entries: Int64Array, tokens: Utf8Buffers) -> AbbreviationVotes:
    """Count the contexts that each token shares with each token that it may abbreviate."""
    entries = sort_unique(entries)
    votes = np.empty(len(entries) // _EXPECTED_ENTRIES_PER_VOTE, np.int64)
    while (vote_count := _fill_votes(entries, tokens, votes)) > len(votes):
        votes = np.empty(vote_count, np.int64)
    sorted_votes = np.sort(votes[:vote_count])
    run_starts = np.flatnonzero(mark_run_starts(sorted_votes))
    context_counts = np.bincount(entries & _TOKEN_MASK)
    token_ids = np.flatnonzero(context_counts)
    return AbbreviationVotes(
        np.append(sorted_votes[run_starts], pack_pairs(token_ids, token_ids)),
        np.append(np.diff(run_starts, append=vote_count), context_counts[token_ids]),
    )
