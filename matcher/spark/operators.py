"""Distinct, sum, join and connected components, within a task and across the partitions."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from matcher.runtime.arrays import (
    Int64Array,
    IntArray,
    combine_chunks,
    factorize_keys,
    find_connected_components,
    join_sorted_keys,
    sort_unique,
    to_numpy,
)
from matcher.runtime.hashing import find_indices
from matcher.spark.blocks import Partitioned, partition_by
from matcher.spark.execution import ROWS_PER_TASK, Collected, Dataset, Job, Output, get_partition_id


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


def collect_sums(job: Job, *datasets: Dataset) -> list[list[pa.Array]]:
    """Return the columns of `sum_columns` of each dataset, whose rows with equal keys must share a partition."""
    results = job.collect_results(lambda *tables: list(map(sum_columns, tables)), *datasets)
    return [list(map(combine_chunks, pa.concat_tables(parts).columns)) for parts in zip(*results, strict=True)]


def find_rows(table: pa.Table, key_column: str, query_keys: IntArray) -> IntArray:
    """Return the index of the first row that has each of `query_keys`, or -1."""
    return find_indices(to_numpy(table[key_column]), query_keys)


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


EDGES_PER_TASK = 10 * ROWS_PER_TASK
# Adjacent to every row that a decision refers to. As the minimum key, it is also the id of its component.
DECISIONS_NODE = -(1 << 63)


def compute_connected_components(job: Job, edges: Dataset) -> Dataset:
    """Return each `node` of `edges` with its `component`, which is the component's minimum node. Rows may repeat.

    In each round, a task receives all the edges of some nodes and replaces them with stars. When no task changes
    anything, each component is one star. Edges that fit in one task take one round.
    """
    is_single_task = edges.row_count <= EDGES_PER_TASK

    def partition_edges(table: pa.Table) -> Partitioned:
        if is_single_task:
            return Partitioned(table, 0)
        table = table.filter(to_numpy(table["left"]) != to_numpy(table["right"]))
        return Partitioned(pa.concat_tables([table, table]), list_endpoints(table))

    def run_round(table: pa.Table) -> tuple[Output, ...]:
        stars, is_changed = _build_stars(table)
        components = partition_by(stars.rename_columns(["component", "node"]), "node")
        return partition_edges(stars), components, Collected(is_changed)

    edges = job.map_partitions(partition_edges, edges)
    while True:
        edges, components, changes = job.run_stage(run_round, edges)
        if is_single_task or not any(changes):
            return components


def partition_by_component(job: Job, components: Dataset, *datasets: tuple[Dataset, str]) -> list[Dataset]:
    """Move rows to the partition of their node's component. An isolated node is its own component.

    Each dataset comes with the name of its column of nodes, by which it must be partitioned.
    """
    node_columns = [node_column for _, node_column in datasets]

    def partition_rows(component_table: pa.Table, *tables: pa.Table) -> tuple[Partitioned, ...]:
        outputs = []
        for table, node_column in zip(tables, node_columns, strict=True):
            keys = to_numpy(table[node_column])
            indices = find_rows(component_table, "node", keys)
            keys[indices >= 0] = to_numpy(component_table["component"])[indices[indices >= 0]]
            outputs.append(Partitioned(table, keys))
        return tuple(outputs)

    return job.run_stage(partition_rows, components, *(dataset for dataset, _ in datasets))


def build_decision_edges(rows: pa.Table) -> pa.Table:
    """Return the edges that put all rows that decisions refer to in one component."""
    nodes = rows["node"].filter(rows["has_decision"])
    return pa.table({"left": np.full(len(nodes), DECISIONS_NODE), "right": nodes})


def list_endpoints(edges: pa.Table) -> Int64Array:
    return np.append(to_numpy(edges["left"]), to_numpy(edges["right"]))


def _build_stars(edges: pa.Table) -> tuple[pa.Table, bool]:
    """Connect each node to the minimum node that it reaches. Also return whether `edges` were not such stars."""
    endpoints = list_endpoints(edges)
    representative_indices, codes = factorize_keys(endpoints)
    keys = endpoints[representative_indices]
    left, right = np.split(codes, 2)
    roots = find_connected_components(len(keys), left, right)
    return pa.table({"left": keys[roots], "right": keys}), bool((roots[left] != np.minimum(left, right)).any())
