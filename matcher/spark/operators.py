"""Distinct, sum and join, within a task and across the partitions."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import Int64Array, IntArray, combine_chunks, factorize_keys, sort_unique, to_numpy
from matcher.runtime.graph import join_sorted_keys
from matcher.runtime.hashing import build_hash_table, lookup_keys
from matcher.spark.blocks import Partitioned
from matcher.spark.execution import Dataset, Job, get_partition_id


def drop_duplicates(table: pa.Table) -> pa.Table:
    return table.group_by(table.column_names, use_threads=False).aggregate([])


def select_unique_keys(table: pa.Table, key_column: str = "key") -> pa.Table:
    """Return one row for each value of the integer `key_column`, in ascending order."""
    return table.take(factorize_keys(to_numpy(table[key_column])).representative_indices)


def sum_columns(table: pa.Table, count_columns: Sequence[str] = ("count",)) -> pa.Table:
    """Group by all the other columns, and return those and then the sums of `count_columns`."""
    key_columns = [column for column in table.column_names if column not in count_columns]
    sums = table.group_by(key_columns, use_threads=False).aggregate([(column, "sum") for column in count_columns])
    return sums.rename_columns([*key_columns, *count_columns])


def collect_sums(job: Job, *datasets: Dataset, min_count: int = 0) -> list[list[pa.Array]]:
    """Return the columns of `sum_columns` of each dataset, whose rows with equal keys must share a partition."""

    def sum_partition(*tables: pa.Table) -> list[pa.Table]:
        return [sums.filter(pc.greater_equal(sums["count"], min_count)) for sums in map(sum_columns, tables)]

    results = job.collect_results(sum_partition, *datasets)
    return [list(map(combine_chunks, pa.concat_tables(parts).columns)) for parts in zip(*results, strict=True)]


def find_rows(table: pa.Table, key_column: str, query_keys: IntArray) -> IntArray:
    """Return the index of the first row that has each of `query_keys`, or -1."""
    return lookup_keys(build_hash_table(to_numpy(table[key_column])), query_keys)


def join_keys(table: pa.Table, key_column: str, query_keys: IntArray) -> tuple[IntArray, pa.Table]:
    """Inner-join `query_keys` with `table`. Return each match's index in `query_keys`, ascending, and its row."""
    keys = to_numpy(table[key_column])
    order = np.argsort(keys)
    query_indices, row_indices = join_sorted_keys(keys[order], order, query_keys)
    return query_indices, table.take(row_indices)


def build_requests(keys: Int64Array) -> Partitioned:
    """Return the output with which a task requests `keys` from `fetch_rows`."""
    keys = sort_unique(keys)
    return Partitioned(pa.table({"key": keys, "partition": np.full(len(keys), get_partition_id(), np.int32)}), keys)


def fetch_rows(job: Job, requests: Dataset, dataset: Dataset, key_column: str = "key") -> Dataset:
    """Copy the rows of `dataset`, which is partitioned by `key_column`, to each partition that requests their key."""

    def select_requested_rows(request_table: pa.Table, table: pa.Table) -> Partitioned:
        request_indices, rows = join_keys(table, key_column, to_numpy(request_table["key"]))
        return Partitioned(rows, to_numpy(request_table["partition"])[request_indices])

    return job.map_partitions(select_requested_rows, requests, dataset)
