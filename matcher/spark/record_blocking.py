"""Candidate record pairs, for runs with compared columns or partition keys."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.blocking.record_candidates import (
    BlockMembers,
    build_blocks,
    find_pairs_within,
    probe_blocks,
    should_right_name_probe,
)
from matcher.fields.frequencies import count_keys
from matcher.fields.records import (
    Records,
    add_entities_per_name,
    build_rare_value_keys,
    compute_name_sort_keys,
    compute_value_sort_keys,
    index_records_by_name,
)
from matcher.runtime.arrays import Int64Array, IntArray, factorize_keys, to_numpy
from matcher.runtime.hashing import combine_hashes
from matcher.spark.blocks import (
    Partitioned,
    convert_lists_to_matrix,
    convert_matrix_to_lists,
    group_into_lists,
    partition_by,
)
from matcher.spark.execution import Dataset, Job, Output
from matcher.spark.name_blocking import KeyPairs, partition_pairs
from matcher.spark.operators import drop_duplicates, join_keys
from matcher.spark.partition_encoder import PartitionEncoder, Statistic, build_count_table, explode_counts, get_records


class RecordBlocks(NamedTuple):
    """Each row has a record's `key` and `sort_keys`."""

    records_by_name: Dataset  # by `name`, with the record's `partition_key`
    name_blocks: Dataset  # by `block`
    value_blocks: Dataset  # by `block`


class _BlockInput(NamedTuple):
    members: BlockMembers
    sort_keys: list[Int64Array]
    record_keys: Int64Array


def build_record_blocks(
    job: Job, records: Dataset, encoder: PartitionEncoder, *, count_entities_per_name: bool
) -> tuple[Dataset, RecordBlocks]:
    """Return `records` by `key`, with their entities per name added to `counts`, and their blocks.

    `records` must be partitioned by `letter_hash`, because entities are counted among names with the same letters.
    """

    def encode_partition(table: pa.Table) -> tuple[Output, ...]:
        table = table.sort_by("key")
        batch = get_records(encoder.encode_shuffled(table))
        if count_entities_per_name:
            batch = add_entities_per_name(batch, is_site_level=encoder.options.is_site_level)
        by_name = index_records_by_name(batch)
        members = _list_members(batch, by_name.record_indices, compute_value_sort_keys(batch))
        name_keys = np.repeat(batch.names.hashes, by_name.record_counts)
        members = members.append_column("partition_key", pa.array(batch.partition_keys[by_name.record_indices]))
        rare = build_rare_value_keys(batch)
        rare_members = _list_members(batch, rare.record_indices, compute_name_sort_keys(batch))
        counts = _append_entities_per_name(table, batch)
        return (
            partition_by(table.select(["key", "strings"]).append_column("counts", counts), "key"),
            partition_by(members.append_column("name", pa.array(name_keys)), "name"),
            _assign_name_blocks(members, name_keys),
            partition_by(rare_members.append_column("block", pa.array(rare.block_keys)), "block"),
        )

    keyed, *blocks = job.run_stage(encode_partition, records)
    return keyed, RecordBlocks(*blocks)


def generate_record_pairs(job: Job, name_pairs: Dataset, records: RecordBlocks, reference: RecordBlocks) -> Dataset:
    """Return the distinct record pairs that share a rare value or a name, or whose names are in `name_pairs`.

    `name_pairs` and the result are partitioned by `left`.
    """
    is_self_join = records is reference

    def list_probes(pairs: pa.Table, records_by_name: pa.Table) -> Partitioned:
        pair_indices, members = join_keys(records_by_name, "name", to_numpy(pairs["left"]))
        return _assign_name_blocks(members, to_numpy(pairs["right"])[pair_indices])

    def join_blocks(name_members: pa.Table, name_probes: pa.Table, *value_tables: pa.Table) -> Partitioned:
        pair_sets = [
            *_find_block_pairs(name_members, name_probes, is_self_join=is_self_join),
            *_find_block_pairs(*value_tables, is_self_join=is_self_join),
        ]
        return partition_pairs(pair_sets, is_self_join=is_self_join)

    if is_self_join:
        name_pairs = _orient_name_pairs(job, name_pairs, records.records_by_name)
    probes = job.map_partitions(list_probes, name_pairs, records.records_by_name)
    value_blocks = [reference.value_blocks] if is_self_join else [reference.value_blocks, records.value_blocks]
    pairs = job.map_partitions(join_blocks, reference.name_blocks, probes, *value_blocks)
    return job.map_partitions(drop_duplicates, pairs)


def _orient_name_pairs(job: Job, name_pairs: Dataset, records_by_name: Dataset) -> Dataset:
    """Put the name that probes on the left."""

    def count_left(pairs: pa.Table, members: pa.Table) -> Partitioned:
        counts = count_keys(to_numpy(members["name"])).lookup(to_numpy(pairs["left"]))
        return partition_by(pairs.append_column("left_count", pa.array(counts)), "right")

    def swap_names(pairs: pa.Table, members: pa.Table) -> Partitioned:
        left, right, left_counts = map(to_numpy, pairs.columns)
        is_swapped = should_right_name_probe(left_counts, count_keys(to_numpy(members["name"])).lookup(right))
        left, right = np.where(is_swapped, (right, left), (left, right))
        return Partitioned(pa.table({"left": left, "right": right}), left)

    return job.map_partitions(swap_names, job.map_partitions(count_left, name_pairs, records_by_name), records_by_name)


def _append_entities_per_name(table: pa.Table, records: Records) -> pa.Array:
    record_indices, entries = explode_counts(table)
    tables, index_arrays = [entries], [record_indices]
    for index, entity_counts in enumerate(records.entities_per_name):
        if entity_counts is not None:
            tables.append(
                build_count_table(Statistic.ENTITIES_PER_NAME.get_counter(index), records.keys, entity_counts)
            )
            index_arrays.append(np.arange(len(records.keys)))
    return group_into_lists(pa.concat_tables(tables), np.concatenate(index_arrays), len(records.keys))


def _list_members(records: Records, record_indices: IntArray, sort_keys: list[Int64Array]) -> pa.Table:
    matrix = np.stack(sort_keys, axis=1)[record_indices]
    return pa.table({"key": records.keys[record_indices], "sort_keys": convert_matrix_to_lists(matrix)})


def _assign_name_blocks(members: pa.Table, name_keys: Int64Array) -> Partitioned:
    block_keys = combine_hashes(name_keys, to_numpy(members["partition_key"]))
    return Partitioned(members.select(["key", "sort_keys"]).append_column("block", pa.array(block_keys)), block_keys)


def _read_block_input(table: pa.Table) -> _BlockInput:
    table = table.sort_by("key")
    keys = to_numpy(table["key"])
    representative_indices, record_indices = factorize_keys(keys)
    sort_keys = convert_lists_to_matrix(table["sort_keys"])[representative_indices]
    members = BlockMembers(to_numpy(table["block"]), record_indices)
    return _BlockInput(members, list(sort_keys.T), keys[representative_indices])


def _find_block_pairs(members: pa.Table, probes: pa.Table | None = None, *, is_self_join: bool) -> Iterator[KeyPairs]:
    indexed = _read_block_input(members)
    blocks = build_blocks(indexed.members, indexed.sort_keys)
    if is_self_join:
        left, right = find_pairs_within(blocks)
        yield indexed.record_keys[left], indexed.record_keys[right]
    if probes is not None:
        probe_input = _read_block_input(probes)
        left, right = probe_blocks(blocks, probe_input.members, probe_input.sort_keys)
        yield probe_input.record_keys[left], indexed.record_keys[right]
