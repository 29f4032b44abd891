"""The columns of the input DataFrames, stacked and packed into one struct, so that their names cannot collide with
the engine's.
"""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import DoubleType, FloatType, IntegralType, StructField, StructType

from matcher.errors import MatcherError
from matcher.fields.columns import PartitionedTable, ResolvedColumn, build_keyed_table, get_column_names
from matcher.fields.type_inference import infer_field_type, sample_values
from matcher.io.input_table import InputTable
from matcher.io.sources import SOURCE_COLUMN, combine_inputs
from matcher.io.tables.column_lookup import SAMPLE_ROW_COUNT, find_id_column, find_name_column
from matcher.io.tables.conversion import to_pandas_dtype, to_strings
from matcher.io.tables.result_columns import append_result_columns
from matcher.io.tables.row_keys import validate_ids
from matcher.resolution.decisions.parser import load_decision_tables
from matcher.runtime.arrays import combine_chunks, to_numpy
from matcher.spark.blocks import Partitioned
from matcher.spark.execution import Dataset, Job, convert_to_frame


def pack_rows(frame: DataFrame) -> DataFrame:
    """Return the columns `row`, which increases in row order, and `input`, a struct with fields c0, c1, ..."""
    field_names = [f"c{index}" for index in range(len(frame.columns))]
    return frame.toDF(*field_names).select(
        sql.monotonically_increasing_id().alias("row"), sql.struct(*field_names).alias("input")
    )


def unpack_rows(table: pa.Table | None, column_names: Sequence[str]) -> pd.DataFrame:
    """Convert the `input` struct to pandas. Without `table`, return an empty frame for column lookups."""
    if table is None:
        return create_empty_frame(column_names)
    fields = pa.Table.from_struct_array(combine_chunks(table["input"]))
    return fields.to_pandas(types_mapper=to_pandas_dtype).set_axis(list(column_names), axis=1)


def create_empty_frame(column_names: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(columns=list(column_names), dtype="str")


def build_packed_schema(other_columns_ddl: str, **frames: DataFrame) -> StructType:
    """Return a schema with the packed struct of each frame, named by its keyword, and then the other columns."""
    structs = [StructField(name, pack_rows(frame).schema["input"].dataType) for name, frame in frames.items()]
    return StructType([*structs, *StructType.fromDDL(other_columns_ddl)]).toNullable()


def unpack_result(
    result: Dataset, schema: StructType, column_names: Sequence[str], added_columns: Mapping[str, str]
) -> DataFrame:
    """Select the input columns and then `added_columns` (output name to source), named as the local engine does."""
    output_names = append_result_columns(create_empty_frame(column_names), dict.fromkeys(added_columns, [])).columns
    return convert_to_frame(result, schema).select("input.*", *added_columns.values()).toDF(*output_names)


@dataclass(frozen=True)
class InputSchema:
    """The role of each column of an input table."""

    column_names: list[str]
    name_column: Hashable
    id_column: Hashable | None
    resolved_columns: list[ResolvedColumn]
    type_names: Sequence[str] = ()  # of `resolved_columns`; set by `infer_field_types`
    source_column: Hashable | None = None

    def get_column_index(self, column_name: Hashable) -> int:
        return self.column_names.index(str(column_name))

    def build_table(self, rows: pa.Table | None = None) -> PartitionedTable:
        """Convert packed `rows` to the local engine's table, which is empty if `rows` is None."""
        frame = unpack_rows(rows, self.column_names)
        table = build_keyed_table(frame, self.name_column, self.id_column, self.resolved_columns, self.source_column)
        return replace(table, partition_type_names=self.select_type_names(is_partition_key=True))

    def select_type_names(self, *, is_partition_key: bool) -> list[str]:
        return [
            type_name
            for type_name, column in zip(self.type_names, self.resolved_columns, strict=False)
            if column.is_partition_key == is_partition_key
        ]

    def read_strings(self, table: PartitionedTable) -> list[pa.Array]:
        """Return the values that matching reads: the names, and then each resolved column."""
        return [
            to_strings(table.frame[column]) for column in (self.name_column, *get_column_names(self.resolved_columns))
        ]


def detect_name_column(frame: DataFrame, requested: Hashable | None, parameter: str = "name") -> Hashable:
    column_names = frame.columns
    if requested is not None or len(column_names) <= 1:
        return find_name_column(create_empty_frame(column_names), requested, parameter)
    sample = pack_rows(frame).select("input").limit(SAMPLE_ROW_COUNT).toArrow()
    return find_name_column(unpack_rows(sample, column_names), None, parameter)


def infer_field_types(job: Job, rows: Dataset, schema: InputSchema, placeholders: pa.Array) -> InputSchema:
    """Set `type_names`. Sampling is by hash, so a sample of the tasks' samples equals the whole column's sample."""
    if not schema.resolved_columns:
        return schema

    def sample_partition(table: pa.Table) -> tuple[Partitioned, ...]:
        columns = schema.read_strings(schema.build_table(table))[1:]
        return tuple(Partitioned(pa.table({"value": sample_values(strings)}), 0) for strings in columns)

    def merge_samples(*samples: pa.Table) -> list[pa.Array]:
        return [sample_values(combine_chunks(sample["value"])) for sample in samples]

    results = job.collect_results(merge_samples, *job.run_stage(sample_partition, rows))
    type_names = [
        infer_field_type(column.column_name, pa.concat_arrays(samples), column.type_name, placeholders)
        for column, *samples in zip(schema.resolved_columns, *results, strict=True)
    ]
    return replace(schema, type_names=type_names)


def validate_unique_ids(job: Job, rows: Dataset, schema: InputSchema) -> None:
    """`rows` are keyed rows."""
    if schema.id_column is None:
        return
    key_columns = [str(column) for column in (schema.id_column, schema.source_column) if column is not None]
    id_schema = InputSchema(key_columns, schema.id_column, schema.id_column, [], source_column=schema.source_column)

    def select_ids(table: pa.Table) -> Partitioned:
        fields = [combine_chunks(table["input"]).field(schema.get_column_index(column)) for column in key_columns]
        ids = pa.table({"input": pa.StructArray.from_arrays(fields, key_columns)})
        return Partitioned(ids, to_numpy(table["id"].fill_null(0)))

    job.collect_results(lambda table: validate_ids(id_schema.build_table(table)), job.map_partitions(select_ids, rows))


def collect_frame(frame: DataFrame) -> pd.DataFrame:
    collected: pd.DataFrame = frame.toArrow().to_pandas(types_mapper=to_pandas_dtype)
    return collected


def collect_decision_tables(decisions: Any) -> list[InputTable]:
    """Load the decisions on the driver. People write them, so they are small enough to send to every task."""
    if decisions is None:
        return []
    tables = decisions if isinstance(decisions, list | tuple) else [decisions]
    return load_decision_tables([collect_frame(table) if isinstance(table, DataFrame) else table for table in tables])


SparkInputs: TypeAlias = DataFrame | Sequence[DataFrame] | Mapping[Any, DataFrame]


class CombinedFrame(NamedTuple):
    frame: DataFrame
    name_column: Hashable
    id_column: Hashable | None
    source_names: list[str]  # empty for one unnamed input


def create_job(frames: list[Any], partitions: int | None) -> Job:
    """Create a job in the session of `frames`."""
    for frame in frames:
        if not isinstance(frame, DataFrame):
            raise MatcherError(f"Expected a Spark DataFrame, not a {type(frame).__module__}.{type(frame).__name__}.")
    return Job(frames[0].sparkSession, partitions)


def list_frames(data: SparkInputs) -> list[Any]:
    frames = list(data.values()) if isinstance(data, Mapping) else list(data) if isinstance(data, list | tuple) else []
    return frames or [data]


def combine_frames(
    data: SparkInputs, name: Hashable | None, id: Hashable | None, rename: Mapping[Any, Hashable] | None
) -> CombinedFrame:
    """Like `combine_inputs`, for Spark DataFrames."""
    if isinstance(data, DataFrame) and not rename:
        id_column = find_id_column(create_empty_frame(data.columns), id)
        return CombinedFrame(data, detect_name_column(data, name), id_column, [])
    frames = list_frames(data)
    samples = [collect_frame(frame.limit(SAMPLE_ROW_COUNT)) for frame in frames]
    keys = list(data) if isinstance(data, Mapping) else list(range(len(frames)))
    combined = combine_inputs(
        samples[0] if isinstance(data, DataFrame) else dict(zip(keys, samples, strict=True)), name, rename
    )
    id_column = None if id is None else combined.require_column(id, "id")
    frames = [frame.toDF(*table.frame.columns) for frame, table in zip(frames, combined.tables, strict=True)]
    if combined.source_column is None:
        return CombinedFrame(frames[0], combined.name_column, id_column, [])
    source_names = [str(key).strip() for key in keys]
    stacked = _concatenate_frames(frames, source_names, list(combined.frame.columns.drop(SOURCE_COLUMN)))
    return CombinedFrame(stacked, combined.name_column, id_column, source_names)


def _concatenate_frames(frames: list[DataFrame], source_names: list[str], column_names: list[str]) -> DataFrame:
    """A column whose types differ becomes strings. Spark would cast its strings to numbers, or its ids to floats."""
    string_columns = set()
    for column in column_names:
        types = {frame.schema[column].dataType for frame in frames if column in frame.columns}
        is_widened = any(
            all(isinstance(data_type, family) for data_type in types)
            for family in (IntegralType, FloatType | DoubleType)
        )
        if len(types) > 1 and not is_widened:
            string_columns.add(column)

    def align_columns(frame: DataFrame, source_name: str) -> DataFrame:
        # Selecting by position needs no quoting of the user's column names.
        numbered = frame.toDF(*(f"c{column_names.index(column)}" for column in frame.columns))
        values = [
            sql.col(f"c{index}") if column in frame.columns else sql.lit(None)
            for index, column in enumerate(column_names)
        ]
        values = [
            value.cast("string") if column in string_columns else value
            for value, column in zip(values, column_names, strict=True)
        ]
        return numbered.select(*values, sql.lit(source_name)).toDF(*column_names, SOURCE_COLUMN)

    return functools.reduce(lambda left, right: left.union(right), map(align_columns, frames, source_names))
