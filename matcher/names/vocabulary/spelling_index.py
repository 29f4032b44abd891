"""A symmetric-delete index that finds a token's most frequent near neighbor.

Two tokens that are one edit apart become equal once a letter is deleted from one or both. So each token is indexed
under its own hash and those of its one-letter deletions, and each hash keeps only its most frequent token.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.names.normalization.flags import LOWERCASE_A
from matcher.runtime.arrays import Int32Array, Int64Array, Utf8Buffers, get_utf8_buffers
from matcher.runtime.hashing import HASH_SEED, mix_hash
from matcher.runtime.jit import kernel, kernel_helper

MIN_TYPO_LENGTH = 5  # in bytes; no letter is deleted from a shorter token
_MAX_TOKEN_LENGTH = 32
_POLYNOMIAL_BASE = 0x100000001B3

# A slot packs the high half of a hash, as a fingerprint, with a token id.
_ID_BITS = 32
_ID_MASK = (1 << _ID_BITS) - 1
_EMPTY_SLOT = -1


@kernel_helper
def _hash_deletions(tokens: Utf8Buffers, token: int, hashes: Int64Array) -> int:
    """Write the hashes of `token` and its one-letter deletions to `hashes`, and return their number."""
    start = tokens.offsets[token]
    length = tokens.offsets[token + 1] - start
    if not MIN_TYPO_LENGTH - 1 <= length <= _MAX_TOKEN_LENGTH or tokens.data[start] < LOWERCASE_A:
        return 0
    # With a polynomial hash, moving the deletion by one position changes a single term.
    polynomial = np.uint64(0)
    power = np.uint64(1)
    for position in range(length):
        polynomial += np.uint64(tokens.data[start + position]) * power
        power *= np.uint64(_POLYNOMIAL_BASE)
    hashes[0] = mix_hash(HASH_SEED, np.int64(polynomial))  # type: ignore[arg-type]
    if length < MIN_TYPO_LENGTH:
        return 1
    polynomial = np.uint64(0)
    power = np.uint64(1)
    for position in range(1, length):
        polynomial += np.uint64(tokens.data[start + position]) * power
        power *= np.uint64(_POLYNOMIAL_BASE)
    power = np.uint64(1)
    for position in range(length):
        hashes[position + 1] = mix_hash(HASH_SEED, np.int64(polynomial))  # type: ignore[arg-type]
        next_byte = tokens.data[start + position + 1] if position + 1 < length else 0
        polynomial += (np.uint64(tokens.data[start + position]) - np.uint64(next_byte)) * power
        power *= np.uint64(_POLYNOMIAL_BASE)
    return length + 1


@kernel_helper
def _find_slot(slots: Int64Array, key: int) -> int:
    """Return the slot with the fingerprint of `key`, or else the first empty slot of its probe sequence."""
    mask = len(slots) - 1
    slot = key & mask
    while slots[slot] != _EMPTY_SLOT and slots[slot] >> _ID_BITS != key >> _ID_BITS:
        slot = (slot + 1) & mask
    return slot


@kernel
def _insert_tokens(tokens: Utf8Buffers, slots: Int64Array, hashes: Int64Array, nearest_ids: Int32Array) -> None:
    # Descending ids, so that the most frequent token takes each slot.
    for token in range(len(nearest_ids) - 1, -1, -1):
        nearest_id = -1
        for index in range(_hash_deletions(tokens, token, hashes)):
            slot = _find_slot(slots, hashes[index])
            if slots[slot] == _EMPTY_SLOT:
                slots[slot] = hashes[index] >> _ID_BITS << _ID_BITS | token
            else:
                nearest_id = max(nearest_id, slots[slot] & _ID_MASK)
        nearest_ids[token] = nearest_id


@kernel
def _lookup_tokens(tokens: Utf8Buffers, slots: Int64Array, hashes: Int64Array, nearest_ids: Int32Array) -> None:
    for token in range(len(nearest_ids)):
        nearest_id = -1
        for index in range(_hash_deletions(tokens, token, hashes)):
            slot = _find_slot(slots, hashes[index])
            if slots[slot] != _EMPTY_SLOT:
                nearest_id = max(nearest_id, slots[slot] & _ID_MASK)
        nearest_ids[token] = nearest_id


def _allocate_hash_buffer() -> Int64Array:
    return np.empty(_MAX_TOKEN_LENGTH + 1, np.int64)


class SpellingIndex(NamedTuple):
    """An open-addressing table from deletion hashes to token ids."""

    slots: Int64Array

    def find_nearest(self, tokens: pa.Array) -> Int32Array:
        """Return, for each of `tokens`, the id of the most frequent indexed token that shares a deletion, or -1."""
        nearest_ids = np.empty(len(tokens), np.int32)
        _lookup_tokens(get_utf8_buffers(tokens), self.slots, _allocate_hash_buffer(), nearest_ids)
        return nearest_ids


def build_empty_spelling_index() -> SpellingIndex:
    """Return an index in which every lookup gives -1."""
    return SpellingIndex(np.full(1, _EMPTY_SLOT, np.int64))


def build_spelling_index(tokens: pa.Array) -> tuple[SpellingIndex, Int32Array]:
    """Index `tokens`, which are in ascending order of frequency.

    Returns:
        The index, and for each token the id of its most frequent neighbor. Where no neighbor is more frequent than
        the token, that is -1 or the token's own id.
    """
    buffers = get_utf8_buffers(tokens)
    max_hash_count = int(np.minimum(np.diff(buffers.offsets), _MAX_TOKEN_LENGTH).sum()) + len(tokens)
    min_capacity = max_hash_count + max_hash_count // 16 + 1  # keeps the load factor below 16/17
    slots = np.full(1 << min_capacity.bit_length(), _EMPTY_SLOT, np.int64)
    nearest_ids = np.empty(len(tokens), np.int32)
    _insert_tokens(buffers, slots, _allocate_hash_buffer(), nearest_ids)
    return SpellingIndex(slots), nearest_ids
