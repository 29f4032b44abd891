"""Run functions over Arrow tables on the executors. Tasks are stateless; Spark schedules, shuffles and retries them.

Every stage has the same query plan over blocks, so Spark generates its code once. Spark Connect has no SparkContext,
so values for the driver travel as rows, not in accumulators.

A stage's blocks are stored on the executors' disks. If the session has a checkpoint directory they are Parquet files
there, which survive an executor's loss. Spark's own `checkpoint` is not used: its files could not be deleted over
Spark Connect, and Databricks serverless does not support it.
"""

import functools
import gc
import inspect
import math
import pickle
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import BinaryType, IntegerType, StringType, StructType

from matcher.errors import MatcherError
from matcher.spark.blocks import Partitioned, read_blocks, serialize_table, write_blocks

ROWS_PER_TASK = 200_000  # a task holds its rows in memory; this many take some seconds and under 100 MB of input
# A task takes up to twice as many rows if they fit in this size, since fewer tasks need fewer copies of each name.
_NARROW_TASK_BYTES = 20_000_000

# Tags are strings because Spark inlines a number in its generated code, and would compile it again for each.
_BLOCK_SCHEMA = StructType().add("tag", StringType()).add("partition", IntegerType()).add("block", BinaryType())
_DRIVER_TAG = "driver"
_MAX_PICKLED_BYTES = 60_000_000  # a request to Spark Connect has at most 128 MB, and may contain the value twice
_PROBE_KEYS_PER_PARTITION = 40  # so many random keys miss a partition with probability exp(-40)

_TaggedBlock = tuple[str, int, bytes]


@dataclass(frozen=True)
class Dataset:
    """A table that is stored on the executors. Each of its rows is assigned to a partition."""

    blocks: DataFrame
    schema: pa.Schema
    row_count: int

    def union(self, other: "Dataset") -> "Dataset":
        return Dataset(self.blocks.union(other.blocks), self.schema, self.row_count + other.row_count)


@dataclass(frozen=True)
class Collected:
    """A task's output that goes to the driver. It must be small."""

    value: Any


Output: TypeAlias = pa.Table | Partitioned | Collected


@dataclass(frozen=True)
class _PickledValue:
    """A broadcast variable for Spark Connect. It is sent with each stage, and unpickled once in each process."""

    compressed: bytes

    @property
    def value(self) -> Any:
        return _load_value(self.compressed)


@functools.lru_cache(maxsize=2)
def _load_value(compressed: bytes) -> Any:
    return pickle.loads(zlib.decompress(compressed))


class Job:
    """One call's use of a Spark session. Leaving its `with` block deletes its checkpoint files.

    Attributes:
        partition_count: The number of tasks in a stage.
    """

    def __init__(self, session: SparkSession, partition_count: int | None) -> None:
        self.session = session
        self.partition_count = partition_count or _measure_default_parallelism(session)
        self._is_partition_count_fixed = partition_count is not None
        self._min_task_count = 1.0  # for the largest loaded frame
        self._context = getattr(session, "sparkContext", None)
        parent_directory = _find_checkpoint_directory(session)
        self._checkpoint_directory = parent_directory and f"{parent_directory}/matcher-{uuid.uuid4().hex}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._checkpoint_directory:
            # Spark has no call that deletes. Overwriting with no rows and no partitions leaves an empty directory.
            options = {"partitionOverwriteMode": "static", "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false"}
            writer = self._placeholder_rows.limit(0).write.options(**options)
            writer.parquet(self._checkpoint_directory, mode="overwrite", partitionBy="partition")

    def scale_partitions(self) -> None:
        """Use enough partitions for the loaded frames, unless the caller chose the number. Call it before any stage."""
        if not self._is_partition_count_fixed:
            # A multiple of the parallelism leaves no core idle at the end of a stage.
            self.partition_count *= math.ceil(self._min_task_count / self.partition_count)

    def broadcast(self, value: Any) -> Any:
        """Return a handle whose `value` attribute tasks can read."""
        if self._context is not None:
            return self._context.broadcast(value)
        compressed = zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), level=1)
        if len(compressed) > _MAX_PICKLED_BYTES:
            raise MatcherError(
                f"The vocabulary takes {len(compressed):,} bytes, and Spark Connect can send {_MAX_PICKLED_BYTES:,}; "
                "use a classic Spark session."
            )
        return _PickledValue(compressed)

    def load_frame(self, frame: DataFrame) -> Dataset:
        """Compute `frame` once, and distribute its batches round-robin over the partitions."""

        def write_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[_TaggedBlock]:
            row_count = byte_count = 0
            for partition, batch in enumerate(batches, get_partition_id()):
                row_count += len(batch)
                byte_count += batch.nbytes
                yield from (("0", partition, block) for block in serialize_table(pa.table(batch)))
            yield _DRIVER_TAG, 0, pickle.dumps((row_count, byte_count))

        blocks, sizes = self._compute_blocks(frame, write_partition)
        row_count, byte_count = map(sum, zip((0, 0), *sizes, strict=True))
        task_count = min(row_count / ROWS_PER_TASK, max(row_count / ROWS_PER_TASK / 2, byte_count / _NARROW_TASK_BYTES))
        self._min_task_count = max(self._min_task_count, task_count)
        return Dataset(blocks.where("tag = '0'"), _convert_schema(frame.schema), row_count)

    def run_stage(self, task: Callable[..., tuple[Output, ...]], *inputs: Dataset) -> list[Any]:
        """Call `task` once for each partition, with that partition's table of each of `inputs`, which may be empty.

        Returns:
            For each of the task's outputs, a Dataset or, if it is Collected, a list of the tasks' values. The rows of
            a plain table stay in their partition.

        Raises:
            MatcherError: If a task raises one.
        """
        partition_count = self.partition_count
        schemas = [dataset.schema for dataset in inputs]

        def run_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[_TaggedBlock]:
            _freeze_loaded_modules()
            try:
                outputs = task(*_read_inputs(batches, schemas))
            except MatcherError as error:  # Spark would retry the task, and then wrap the message in a stack trace.
                yield _DRIVER_TAG, 0, pickle.dumps(error)
            else:
                yield from _write_outputs(outputs, partition_count)

        blocks, reports = self._compute_blocks(self._shuffle_blocks(inputs), run_partition)
        if errors := [report for report in reports if isinstance(report, MatcherError)]:
            raise min(errors, key=str)
        return [
            [part.value for part in parts]
            if isinstance(parts[0], Collected)
            else Dataset(blocks.where(f"tag = '{index}'"), parts[0][0], sum(row_count for _, row_count in parts))
            for index, parts in enumerate(zip(*reports, strict=True))
        ]

    def map_partitions(self, task: Callable[..., pa.Table | Partitioned], *inputs: Dataset) -> Dataset:
        """Like `run_stage`, for a task with one output."""
        dataset: Dataset = self.run_stage(lambda *tables: (task(*tables),), *inputs)[0]
        return dataset

    def collect_results(self, task: Callable[..., Any], *inputs: Dataset) -> list[Any]:
        """Like `run_stage`, for a task that only returns a small value to the driver."""
        results: list[Any] = self.run_stage(lambda *tables: (Collected(task(*tables)),), *inputs)[0]
        return results

    @functools.cached_property
    def _routing_key(self) -> Column:
        """A value that Spark hashes to a block's partition. Hashing the partition ids would leave a third empty."""
        count = self.partition_count
        probes = self.session.range(_PROBE_KEYS_PER_PARTITION * count, numPartitions=1)
        key_by_partition = dict(probes.selectExpr(f"pmod(hash(int(id)), {count})", "id").collect())
        keys = ", ".join(str(key_by_partition[partition]) for partition in range(count))
        return sql.expr(f"get(array({keys}), partition % {count})")

    @functools.cached_property
    def _placeholder_rows(self) -> DataFrame:
        """A row without data for each partition, because Spark may skip a partition that has no rows."""
        partitions = self.session.range(self.partition_count, numPartitions=1)
        return partitions.selectExpr("'' tag", "int(id) partition", "X'' block")

    def _shuffle_blocks(self, inputs: Iterable[Dataset]) -> DataFrame:
        """Move each block to its partition, tagged with the index of its dataset."""
        frame = self._placeholder_rows
        for index, dataset in enumerate(inputs):
            frame = frame.union(dataset.blocks.selectExpr(f"'{index}'", "partition", "block"))
        return frame.repartition(self.partition_count, self._routing_key)

    def _compute_blocks(
        self, frame: DataFrame, transform: Callable[[Iterator[pa.RecordBatch]], Iterator[_TaggedBlock]]
    ) -> tuple[DataFrame, list[Any]]:
        """Checkpoint the blocks that `transform` yields. Return them, and the unpickled values for the driver."""
        schema = _convert_schema(_BLOCK_SCHEMA)

        def build_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for row in transform(batches):
                yield pa.record_batch([[value] for value in row], schema=schema)

        blocks = frame.mapInArrow(build_batches, _BLOCK_SCHEMA)
        if self._checkpoint_directory:
            path = f"{self._checkpoint_directory}/{uuid.uuid4().hex}"
            blocks.write.parquet(path, compression="none")  # so that a row group's size bounds the reader's memory
            blocks = self.session.read.schema(_BLOCK_SCHEMA).parquet(path)
        else:
            blocks = blocks.localCheckpoint(False, StorageLevel.DISK_ONLY)
        return blocks, [pickle.loads(row.block) for row in blocks.where(f"tag = '{_DRIVER_TAG}'").collect()]


def get_partition_id() -> int:
    """Return the partition of the running task."""
    context = TaskContext.get()
    assert context is not None
    return int(context.partitionId())


def convert_to_frame(dataset: Dataset, schema: StructType) -> DataFrame:
    """Return the rows of `dataset`, with the columns and types of `schema`. The frame outlives its job."""
    arrow_schema = _convert_schema(schema)
    blocks = dataset.blocks
    if _find_checkpoint_directory(blocks.sparkSession):
        # The job's files are about to be deleted. A second copy lets the result survive the loss of one executor.
        blocks = blocks.localCheckpoint(True, StorageLevel.DISK_ONLY_2)

    def unpack_blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for block in batch["block"]:
                table = read_blocks([block.as_py()], arrow_schema)
                yield from table.select(arrow_schema.names).cast(arrow_schema).to_batches()

    return blocks.mapInArrow(unpack_blocks, schema)


def _find_checkpoint_directory(session: SparkSession) -> str | None:
    if context := getattr(session, "sparkContext", None):
        return context.getCheckpointDir()
    with suppress(PySparkException):  # Databricks serverless raises for a setting that it lacks, even with a default.
        return session.conf.get("spark.checkpoint.dir", None)
    return None


def _convert_schema(schema: StructType) -> pa.Schema:
    # Spark 4.0 assumes UTC, and newer versions require a time zone for timestamps.
    options: dict[str, Any] = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_schema).parameters else {}
    return to_arrow_schema(schema, **options)


@functools.cache
def _freeze_loaded_modules() -> None:
    """Spark runs a full garbage collection after every task, which would scan all the objects of numba and pandas."""
    gc.collect()
    gc.freeze()


def _read_inputs(batches: Iterator[pa.RecordBatch], schemas: list[pa.Schema]) -> list[pa.Table]:
    blocks_by_tag: dict[str, list[pa.Buffer]] = {}
    for batch in batches:
        for tag, block in zip(batch["tag"].to_pylist(), batch["block"], strict=True):
            blocks_by_tag.setdefault(tag, []).append(block.as_buffer())
    return [read_blocks(blocks_by_tag.pop(str(index), []), schema) for index, schema in enumerate(schemas)]


def _write_outputs(outputs: Iterable[Output], partition_count: int) -> Iterator[_TaggedBlock]:
    """Yield the blocks of `outputs`, and then a report with each Collected value, or each table's schema and length."""
    report: list[Any] = []
    for index, output in enumerate(outputs):
        if isinstance(output, Collected):
            report.append(output)
            continue
        partitioned = output if isinstance(output, Partitioned) else Partitioned(output, get_partition_id())
        report.append((partitioned.table.schema, len(partitioned.table)))
        yield from ((str(index), *block) for block in write_blocks(partitioned, partition_count))
    yield _DRIVER_TAG, 0, pickle.dumps(report)


def _measure_default_parallelism(session: SparkSession) -> int:
    """Return the number of partitions that Spark gives a range, which is its default parallelism."""
    return int(session.range(ROWS_PER_TASK).select(sql.spark_partition_id()).tail(1)[0][0]) + 1
