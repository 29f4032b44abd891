"""Reader for Parquet files and partitioned directories. Each column keeps its type."""

import json
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from matcher.errors import MatcherError
from matcher.io.readers.source import (
    PARQUET_SIGNATURE,
    Dialect,
    SizeLimits,
    Source,
    build_column_names,
    validate_column_count,
)
from matcher.io.tables.conversion import convert_arrow_table

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(data: bytes, *, limits: SizeLimits) -> Source:
    return _build_source(_decode_file(data, limits))


def read_parquet_directory(directory: Path) -> Source:
    """Read every file below `directory`, in path order. A subdirectory named `key=value` adds a string column."""
    relative_paths = sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    # _SUCCESS, .crc files and _temporary directories are not data.
    relative_paths = [path for path in relative_paths if not any(map(_is_metadata_name, path.parts))]
    if not relative_paths:
        raise MatcherError("it is a directory with no Parquet files.")
    if (directory / "_delta_log").is_dir():
        raise MatcherError("it is a Delta table, whose files include deleted rows; export it as Parquet.")
    limits = SizeLimits(sum((directory / path).stat().st_size for path in relative_paths))
    tables = []
    byte_count = 0
    for path in relative_paths:
        data = (directory / path).read_bytes()
        if not data.startswith(PARQUET_SIGNATURE):
            raise MatcherError(f"it is a directory, and {path.as_posix()} in it is not a Parquet file.")
        table = _decode_file(data, limits)
        for key, equals_sign, value in (part.partition("=") for part in path.parts[:-1]):
            if equals_sign and unquote(key) not in table.column_names:
                scalar = pa.scalar(None if value == _NULL_PARTITION else unquote(value), pa.large_string())
                table = table.append_column(unquote(key), pa.repeat(scalar, len(table)))
        byte_count += table.nbytes
        limits.validate_byte_count(byte_count)
        tables.append(table)
    try:
        return _build_source(pa.concat_tables(tables, promote_options="permissive"))
    except pa.ArrowException as error:
        raise MatcherError(f"its Parquet files have incompatible columns: {error}.") from error


def _is_metadata_name(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name


def _build_source(table: pa.Table) -> Source:
    column_names, notes = build_column_names(table.column_names, has_header=True)
    row_count = len(table)
    return Source(
        frame=convert_arrow_table(table.rename_columns(column_names)),
        dialect=Dialect(),
        notes=notes,
        compute_line_numbers=lambda: np.arange(1, row_count + 1),
    )


def _decode_file(data: bytes, limits: SizeLimits) -> pa.Table:
    try:
        # In nanoseconds, the default, Spark's INT96 timestamps overflow after the year 2262.
        file = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")
        _validate_decoded_size(data, file.metadata, limits)
        return _add_range_index(file.read())
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise MatcherError("the Parquet file is damaged, truncated or encrypted.") from error


def _add_range_index(table: pa.Table) -> pa.Table:
    """pandas stores a RangeIndex only in the metadata. A named one is the user's column."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") is not None:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(table):
                table = table.append_column(str(index["name"]), pa.array(values, pa.int64()))
    return table


def _validate_decoded_size(data: bytes, metadata: pq.FileMetaData, limits: SizeLimits) -> None:
    validate_column_count(metadata.num_columns)
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [row_group.column(index) for row_group in row_groups for index in range(metadata.num_columns)]
    limits.validate_cell_count(sum(chunk.num_values for chunk in chunks))
    limits.validate_byte_count(sum(chunk.total_uncompressed_size for chunk in chunks))
    fixed_bytes_per_row = sum(metadata.schema.column(index).length for index in range(metadata.num_columns))
    limits.validate_byte_count(fixed_bytes_per_row * metadata.num_rows)
    # Every row can refer to one long dictionary entry, so measure the strings before decoding them.
    dictionary_paths = [
        chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    ]
    encoded_file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=set(dictionary_paths))
    byte_count = 0
    for path in dict.fromkeys(dictionary_paths):
        for batch in encoded_file.iter_batches(columns=[path]):
            byte_count += sum(map(_count_decoded_bytes, batch.columns))
            limits.validate_byte_count(byte_count)


def _count_decoded_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_count_decoded_bytes, array.flatten()))
    return _count_decoded_bytes(array.values) if hasattr(array, "values") else array.nbytes
