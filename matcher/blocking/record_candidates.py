"""Candidate pairs of records that share a block key.

A small block yields all its pairs. A large block uses sorted neighborhoods, so the pair count is linear in its size.
"""

from typing import NamedTuple

import numpy as np

from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    concatenate_ranges,
    mark_run_starts,
    pack_pairs,
    take_or_default,
)
from matcher.runtime.hashing import HashTable, build_hash_table, lookup_keys

MAX_SMALL_BLOCK_SIZE = 8  # also the size of a probe's window in a large block
WINDOW_RADIUS = 3  # neighbors in each direction, in each sort order
_HALF_WORD_BITS = 32
_HALF_WORD_MASK = (1 << _HALF_WORD_BITS) - 1
_SECONDARY_KEY_MASK = (1 << 48) - 1


class BlockMembers(NamedTuple):
    """Record `record_indices[i]` is in the block `block_keys[i]`. A record can be in several blocks."""

    block_keys: Int64Array
    record_indices: IntArray


class SortedMembers(NamedTuple):
    """The members of all large blocks, in one sort order."""

    keys: Int64Array  # the block index and the upper half of the sort key, packed
    record_indices: IntArray


class Blocks(NamedTuple):
    table: HashTable  # from block key to block index
    starts: IntArray  # of each block in `record_indices`
    sizes: IntArray
    record_indices: IntArray
    sorted_starts: IntArray  # of each large block in each of `sort_orders`
    sort_orders: list[SortedMembers]


def build_sort_keys(primary_hashes: Int64Array, secondary_hashes: Int64Array) -> Int64Array:
    """Return keys that order records by `primary_hashes` and then by `secondary_hashes`."""
    return (primary_hashes & ~_SECONDARY_KEY_MASK) | (secondary_hashes & _SECONDARY_KEY_MASK)


def should_right_name_probe(left_record_counts: IntArray, right_record_counts: IntArray) -> BoolArray:
    """Return where the right name of a pair probes the block of the left one.

    The name with fewer records probes, so the branches of a chain do not probe each misspelling of its name.
    """
    return left_record_counts > right_record_counts


def _pack_sort_keys(block_indices: IntArray, sort_keys: Int64Array) -> Int64Array:
    return pack_pairs(block_indices, sort_keys >> _HALF_WORD_BITS & _HALF_WORD_MASK)


def build_blocks(members: BlockMembers, sort_keys: list[Int64Array]) -> Blocks:
    """Group `members` by block key. Each array of `sort_keys` has one key per record, and orders the large blocks."""
    member_order = np.argsort(members.block_keys, kind="stable")
    block_keys = members.block_keys[member_order]
    record_indices = members.record_indices[member_order]
    starts = np.flatnonzero(mark_run_starts(block_keys))
    sizes = np.diff(starts, append=len(block_keys))
    large_sizes = sizes * (sizes > MAX_SMALL_BLOCK_SIZE)
    large_block_indices = np.repeat(np.arange(len(sizes)), large_sizes)
    large_block_records = record_indices[concatenate_ranges(starts, large_sizes)]
    sort_orders = []
    for keys in sort_keys:
        packed_keys = _pack_sort_keys(large_block_indices, keys[large_block_records])
        order = np.lexsort((large_block_records, packed_keys))
        sort_orders.append(SortedMembers(packed_keys[order], large_block_records[order]))
    sorted_starts = np.cumsum(large_sizes) - large_sizes
    return Blocks(build_hash_table(block_keys[starts]), starts, sizes, record_indices, sorted_starts, sort_orders)


def find_pairs_within(blocks: Blocks) -> tuple[IntArray, IntArray]:
    """Return the left and right record indices of the pairs within each block. Pairs can repeat."""
    small_blocks = np.flatnonzero((blocks.sizes > 1) & (blocks.sizes <= MAX_SMALL_BLOCK_SIZE))
    starts, sizes = blocks.starts[small_blocks], blocks.sizes[small_blocks]
    member_indices = concatenate_ranges(starts, sizes)
    successor_counts = np.repeat(starts + sizes, sizes) - member_indices - 1
    left = [np.repeat(blocks.record_indices[member_indices], successor_counts)]
    right = [blocks.record_indices[concatenate_ranges(member_indices + 1, successor_counts)]]
    for packed_keys, record_indices in blocks.sort_orders:
        block_indices = packed_keys >> _HALF_WORD_BITS
        for distance in range(1, WINDOW_RADIUS + 1):
            is_same_block = block_indices[distance:] == block_indices[:-distance]
            left.append(record_indices[:-distance][is_same_block])
            right.append(record_indices[distance:][is_same_block])
    return np.concatenate(left), np.concatenate(right)


def probe_blocks(blocks: Blocks, probes: BlockMembers, sort_keys: list[Int64Array]) -> tuple[IntArray, IntArray]:
    """Pair each probe with all members of its block, or with the nearest members of a large block.

    Returns:
        The record indices of the probes, and those of the members.
    """
    block_indices = lookup_keys(blocks.table, probes.block_keys)
    sizes = take_or_default(blocks.sizes, block_indices)
    is_large = sizes > MAX_SMALL_BLOCK_SIZE
    small_sizes = sizes * ~is_large
    left = [np.repeat(probes.record_indices, small_sizes)]
    right = [blocks.record_indices[concatenate_ranges(take_or_default(blocks.starts, block_indices), small_sizes)]]

    large_block_indices = block_indices[is_large]
    probe_indices = probes.record_indices[is_large]
    min_starts = blocks.sorted_starts[large_block_indices]
    max_starts = min_starts + sizes[is_large] - MAX_SMALL_BLOCK_SIZE
    window_sizes = np.full(len(probe_indices), MAX_SMALL_BLOCK_SIZE)
    for members, keys in zip(blocks.sort_orders, sort_keys, strict=True):
        insertion_points = np.searchsorted(members.keys, _pack_sort_keys(large_block_indices, keys[probe_indices]))
        window_starts = np.clip(insertion_points - WINDOW_RADIUS, min_starts, max_starts)
        left.append(np.repeat(probe_indices, MAX_SMALL_BLOCK_SIZE))
        right.append(members.record_indices[concatenate_ranges(window_starts, window_sizes)])
    return np.concatenate(left), np.concatenate(right)
