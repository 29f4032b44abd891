"""64-bit string hashes, and an open-addressing hash table.

Tokens and names are identified by these hashes, which are the same in every process and for any partition of the rows.
Cluster ids derive from them, so changing the hash function changes the ids of every run without a previous result.

A hash mixes in one UTF-8 byte at a time, by a multiplication and an xorshift. The table is two flat arrays, so kernels
can read it and an index can save it. `find_indices` is the usual way to join two arrays of hashes.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.runtime.arrays import (
    Int32Array,
    Int64Array,
    IntArray,
    UInt8Array,
    Utf8Buffers,
    as_kernel_input,
    get_utf8_buffers,
)
from matcher.runtime.jit import kernel, kernel_helper, prefetch_element

HASH_SEED = -0x340D631B7BDDDCDB  # the 64-bit FNV offset basis, as an int64
_MULTIPLIER = -0x61C8864680B583EB  # 2**64 / golden ratio, as an int64
_XORSHIFT_BITS = 29  # about half a word: a product mixes its high bits best, so they are folded into the low ones
_DISCARDED_LOW_BITS = 7  # of a key, when its slot is chosen; the low bits of a product are mixed least
_EMPTY_SLOT = -1
_PREFETCH_DISTANCE = 16  # in keys; about as many lookups as fit in the latency of one cache miss


@kernel_helper
def mix_hash(state: int, value: int) -> int:
    # Unsigned, because the compiler may assume that a signed product never overflows.
    product = np.uint64(state ^ value) * np.uint64(_MULTIPLIER)
    return np.int64(product ^ (product >> np.uint64(_XORSHIFT_BITS)))  # type: ignore[return-value]


@kernel_helper
def hash_bytes(seed: int, data: UInt8Array, start: int, stop: int) -> int:
    for offset in range(start, stop):
        seed = mix_hash(seed, data[offset])
    return seed


@kernel
def _hash_strings(strings: Utf8Buffers, hashes: Int64Array) -> None:
    for row in range(len(hashes)):
        hashes[row] = hash_bytes(HASH_SEED, strings.data, strings.offsets[row], strings.offsets[row + 1])


def hash_strings(strings: pa.Array) -> Int64Array:
    hashes = np.empty(len(strings), np.int64)
    _hash_strings(get_utf8_buffers(strings), hashes)
    return hashes


def combine_hashes(hashes: IntArray, values: IntArray | int) -> Int64Array:
    """Return one hash for each pair of elements. The order of the arguments matters."""
    combined: Int64Array = hashes.astype(np.int64) * _MULTIPLIER + values
    for _ in range(2):
        combined = (combined ^ (combined >> 32 & 0xFFFFFFFF)) * _MULTIPLIER
    return combined


class HashTable(NamedTuple):
    """Maps a key to the index of its first occurrence in `keys`, by linear probing."""

    keys: Int64Array
    slots: Int32Array  # indices into `keys`; the length is a power of two


@kernel_helper
def _get_home_slot(table: HashTable, key: int) -> int:
    return (key >> _DISCARDED_LOW_BITS) & (len(table.slots) - 1)


@kernel_helper
def _prefetch_lookups(table: HashTable, keys: Int64Array, index: int) -> None:
    """Prefetch the slot of a key far after `keys[index]`, and the stored key in the slot of a nearer one."""
    if index + 2 * _PREFETCH_DISTANCE < len(keys):
        prefetch_element(table.slots, _get_home_slot(table, keys[index + 2 * _PREFETCH_DISTANCE]))
        prefetch_element(table.keys, table.slots[_get_home_slot(table, keys[index + _PREFETCH_DISTANCE])])


@kernel_helper
def find_slot(table: HashTable, key: int) -> int:
    """Return the slot that contains `key`, or the empty slot where it would be inserted."""
    mask = len(table.slots) - 1
    slot = _get_home_slot(table, key)
    while table.slots[slot] >= 0 and table.keys[table.slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel_helper
def find_key(table: HashTable, key: int) -> int:
    """Return the index of `key`, or -1."""
    return table.slots[find_slot(table, key)]


@kernel
def _insert_keys(table: HashTable) -> None:
    for index in range(len(table.keys)):
        _prefetch_lookups(table, table.keys, index)
        slot = find_slot(table, table.keys[index])
        if table.slots[slot] == _EMPTY_SLOT:
            table.slots[slot] = index


@kernel
def _lookup_keys(table: HashTable, keys: Int64Array, indices: Int32Array) -> None:
    for row in range(len(keys)):
        _prefetch_lookups(table, keys, row)
        indices[row] = find_key(table, keys[row])


def build_hash_table(keys: IntArray) -> HashTable:
    slot_count = 1 << (len(keys) * 3 // 2 + 1).bit_length()  # load factor under 2/3
    table = HashTable(as_kernel_input(keys, np.int64), np.full(slot_count, _EMPTY_SLOT, np.int32))
    _insert_keys(table)
    return table


def lookup_keys(table: HashTable, keys: IntArray) -> Int32Array:
    """Return the index of each of `keys` in `table.keys`, or -1."""
    indices = np.empty(len(keys), np.int32)
    _lookup_keys(table, as_kernel_input(keys, np.int64), indices)
    return indices


def find_indices(keys: IntArray, queries: IntArray) -> Int32Array:
    """Return the index of the first occurrence in `keys` of each of `queries`, or -1: [7, 9], [9, 8] gives [1, -1]."""
    return lookup_keys(build_hash_table(keys), queries)


def find_first_occurrences(hashes: Int64Array) -> Int32Array:
    """Return for each hash the index of the first equal one. As codes, these are cheaper than `factorize_keys`."""
    return find_indices(hashes, hashes)
