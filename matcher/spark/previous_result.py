"""A previous result, which is as large as the input. Each task receives the whole previous clusters of its rows."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import InputTable, load_input_table
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.row_keys import KeyedTable
from matcher.resolution.incremental.previous_result import (
    PreviousResult,
    compute_join_keys,
    compute_salt,
    match_previous_rows,
    validate_previous_table,
)
from matcher.runtime.arrays import BoolArray, compute_offsets, sort_unique, to_numpy
from matcher.spark.blocks import Partitioned
from matcher.spark.execution import Collected, Dataset, Job, Output
from matcher.spark.operators import drop_duplicates
from matcher.spark.schema import InputSchema, pack_rows, unpack_rows

_ROW_INDEX_BITS = 33  # `monotonically_increasing_id` is the partition id, then this many bits for the index within it
_FIRST_DATA_LINE = 2


@dataclass(frozen=True)
class _PartialTable(InputTable):
    """Some rows of a table, with their line numbers in the whole table."""

    line_numbers: Any = None

    def get_line_number(self, row_index: int) -> int:
        return int(self.line_numbers[row_index])


@dataclass(frozen=True)
class PreviousMetadata:
    """The properties of the whole previous result that a task needs."""

    column_names: list[str]
    title: str
    salt: int = 0
    first_line_numbers: Any = None  # of each partition

    def build_table(self, previous_rows: pa.Table | None = None) -> InputTable:
        return InputTable(unpack_rows(previous_rows, self.column_names), self.title)

    def match_rows(self, previous_rows: pa.Table, current: KeyedTable, is_blank: BoolArray) -> PreviousResult:
        previous_rows = previous_rows.sort_by("row")
        partition_ids, row_indices = np.divmod(to_numpy(previous_rows["row"]), 1 << _ROW_INDEX_BITS)
        line_numbers = self.first_line_numbers[partition_ids] + row_indices
        table = _PartialTable(unpack_rows(previous_rows, self.column_names), self.title, line_numbers=line_numbers)
        return replace(match_previous_rows(table, current, is_blank), salt=self.salt)


def load_previous_result(job: Job, previous: Any, schema: InputSchema) -> tuple[Dataset, PreviousMetadata]:
    """Return the packed rows of `previous`, by their join key, `node`, and with their id's hash as `cluster`."""
    title = "the previous table"
    if not isinstance(previous, DataFrame):
        table = load_input_table(previous, "previous", ("cluster_id",))
        columns = [to_strings(column).cast(pa.string()) for _, column in table.frame.items()]
        previous = job.session.createDataFrame(pa.table(columns, list(map(str, table.frame))))
        title = table.title
    metadata = PreviousMetadata(previous.columns, title)
    validate_previous_table(metadata.build_table(), schema.build_table())
    if schema.source_column is not None and metadata.build_table().find_column_index(schema.source_column) is None:
        raise MatcherError(
            "On Spark, with several inputs, ", Parameter("previous"), f" needs a column {schema.source_column!r}."
        )

    def add_keys(rows: pa.Table) -> tuple[Output, ...]:
        _, nodes, clusters = compute_join_keys(metadata.build_table(rows), schema.build_table())
        id_hashes = to_numpy(clusters.drop_null().unique())
        return (
            Partitioned(rows.append_column("node", pa.array(nodes)).append_column("cluster", clusters), nodes),
            Partitioned(pa.table({"cluster": id_hashes}), id_hashes),
            Collected(Counter((to_numpy(rows["row"]) >> _ROW_INDEX_BITS).tolist())),
        )

    keyed, id_hashes, task_row_counts = job.run_stage(add_keys, job.load_frame(pack_rows(previous)))
    salts = job.collect_results(lambda table: compute_salt(sort_unique(to_numpy(table["cluster"]))), id_hashes)
    row_counts: Counter[int] = sum(task_row_counts, Counter())
    partition_sizes = np.array([row_counts[index] for index in range(max(row_counts, default=0) + 1)])
    return keyed, replace(
        metadata,
        salt=int(np.array(salts, np.int64).sum()),
        first_line_numbers=_FIRST_DATA_LINE + compute_offsets(partition_sizes),
    )


def build_previous_edges(
    job: Job, rows: Dataset, schema: InputSchema, previous_rows: Dataset, metadata: PreviousMetadata
) -> Dataset:
    """Return the edges from each row to the previous rows that it may match, and from those to their clusters."""

    def build_edges(table: pa.Table, previous_table: pa.Table) -> pa.Table:
        join_keys = compute_join_keys(metadata.build_table(), schema.build_table(table))[0]
        to_previous = pa.table({"left": table["node"], "right": join_keys})
        to_clusters = pa.table({"left": previous_table["node"], "right": previous_table["cluster"]}).drop_null()
        return drop_duplicates(pa.concat_tables([to_previous, to_clusters]))

    return job.map_partitions(build_edges, rows, previous_rows)
