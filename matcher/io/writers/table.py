"""Write a table in the format that its file extension specifies."""

import gzip
import numbers
import sys
from collections.abc import Collection, Hashable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.readers.source import Dialect, deduplicate_column_names
from matcher.io.tables.column_lookup import find_column
from matcher.io.tables.conversion import NON_TEXT_DTYPE_KINDS, format_with_arrow, to_strings
from matcher.io.tables.formatting import format_count
from matcher.io.writers.atomic import (
    OptionalPath,
    OutputTransaction,
    is_special_file,
    open_output,
    to_file_path,
    validate_output_path,
)
from matcher.io.writers.delimited import write_delimited
from matcher.io.writers.excel import validate_worksheet_limits, write_workbook
from matcher.runtime.arrays import to_bool_mask

SCORE_DECIMALS = 4
_GZIP_LEVEL = 6
_EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".csv.gz", ".tsv.gz")


def validate_table_output(
    path: OptionalPath,
    *,
    inputs: Iterable[OptionalPath],
    outputs: Iterable[OptionalPath] = (),
    row_count: int = 0,
    frames: Iterable[pd.DataFrame] = (),
) -> None:
    """Check that `write_table` can write to `path`, so that a run fails before it does any work.

    Args:
        path: The output file. None or `-` is standard output.
        inputs: The run's input files.
        outputs: The run's other output files.
        row_count: The number of rows in the result.
        frames: The tables whose values the result will contain.

    Raises:
        MatcherError: `path` fails `validate_output_path` or has an unsupported extension, or the result would exceed
            a worksheet's limits.
    """
    validate_output_path(path, inputs=inputs, outputs=outputs)
    if _get_extension(to_file_path(path)) == ".xlsx":
        validate_worksheet_limits(row_count=row_count, frames=frames)


def write_table(
    frame: pd.DataFrame,
    path: OptionalPath,
    *,
    dialect: Dialect = Dialect(),  # noqa: B008 (it is frozen)
    exact: bool = False,
    score_columns: Collection[str] = ("match_score", "cosine"),
    transaction: OutputTransaction | None = None,
) -> list[str]:
    """Write a table atomically, without its index.

    Args:
        frame: The table.
        path: The output file, whose extension selects the format. None or `-` writes CSV to standard output.
        dialect: The format of CSV output.
        exact: Whether to disable formula escaping in CSV output.
        score_columns: The columns to round to SCORE_DECIMALS. Other numbers keep their precision.
        transaction: Defers replacing the file until it commits.

    Returns:
        Notes for the run's summary.

    Raises:
        MatcherError: `path` cannot be written or has an unsupported extension, or `frame` exceeds a worksheet's limits.
    """
    file = to_file_path(path)
    extension = _get_extension(file)
    if extension == ".xlsx":
        validate_worksheet_limits(row_count=len(frame), frames=[frame])
    column_names = deduplicate_column_names([str(name) for name in frame.columns])
    columns = [_round_scores(column) if name in score_columns else column for name, column in frame.items()]
    with open_output(file, transaction) as stream:
        if extension == ".xlsx":
            write_workbook(column_names, columns, stream)
            return []
        decimal_mark = _get_decimal_mark(extension, dialect)
        table = pa.table([_to_arrow(column, decimal_mark) for column in columns], names=column_names)
        if extension == ".parquet":
            import pyarrow.parquet as pq

            pq.write_table(table, stream)
            return []
        dialect = resolve_dialect(frame, path, dialect)
        if extension.startswith((".tsv", ".txt")):
            dialect = replace(dialect, separator="\t")
        is_piped = file is None or is_special_file(file)
        is_compressed = extension.endswith(".gz")
        with gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0) if is_compressed else nullcontext(stream) as sink:
            escaped_count = write_delimited(table, sink, dialect, exact=exact, is_piped=is_piped)
    if not escaped_count:
        return []
    destination = file.name if file else "standard output"
    action = f"put an apostrophe before {format_count(escaped_count, 'cell')} that a spreadsheet would run"
    return [Message(f"{destination}: {action} (", Parameter("exact", True), " does not).")]


def resolve_dialect(frame: pd.DataFrame, path: OptionalPath, dialect: Dialect) -> Dialect:
    """Return `dialect`, without its code page if `write_table` writes Unicode instead.

    It does so for a workbook, Parquet or a terminal, and for a value that the code page cannot represent.
    """
    if dialect.code_page is None:
        return dialect
    file = to_file_path(path)
    is_unicode_format = _get_extension(file) in (".xlsx", ".parquet") or (file is None and sys.stdout.isatty())
    if is_unicode_format or not _can_encode(frame, dialect.code_page):
        return replace(dialect, code_page=None)
    return dialect


def pad_ambiguous_amounts(frame: pd.DataFrame, amount: Hashable, path: OptionalPath, dialect: Dialect) -> pd.DataFrame:
    """Return `frame` with the number 1.125 in the column `amount` as the text 1.1250, if the file will store text.

    A later run that appends to the file could read 1.125 as 1125, but a fourth decimal excludes that.
    """
    column_name = find_column(frame, amount, "amount")
    column = frame[column_name]
    extension = _get_extension(to_file_path(path))
    is_mixed = column.dtype == object and pd.api.types.infer_dtype(column) != "string"
    if extension == ".xlsx" or not (is_mixed or (extension != ".parquet" and pd.api.types.is_numeric_dtype(column))):
        return frame
    rows = np.flatnonzero(to_bool_mask(pc.match_substring_regex(format_with_arrow(column), r"^-?[1-9]\d{0,2}\.\d{3}$")))
    rows = rows[[not isinstance(value, str) for value in column.take(rows)]]
    if not len(rows):
        return frame
    values = column.to_numpy(object, copy=True)
    values[rows] = [f"{value}0".replace(".", _get_decimal_mark(extension, dialect)) for value in values[rows]]
    frame = frame.copy(deep=False)
    frame[column_name] = pd.Series(values, frame.index, object)
    return frame


def _get_decimal_mark(extension: str, dialect: Dialect) -> str:
    return dialect.decimal_mark if extension.startswith(".csv") else "."


def _can_encode(frame: pd.DataFrame, code_page: str) -> bool:
    text_columns = [column for _, column in frame.items() if column.dtype.kind not in NON_TEXT_DTYPE_KINDS]
    try:
        for strings in map(to_strings, [frame.columns.to_series(), *text_columns]):
            "\n".join(strings.filter(pc.invert(pc.string_is_ascii(strings))).to_pylist()).encode(code_page)
    except UnicodeError:
        return False
    return True


def _get_extension(file: Path | None) -> str:
    if file is None:
        return ".csv"
    for extension in _EXTENSIONS:
        if file.name.lower().endswith(extension):
            return extension
    if is_special_file(file):
        return ".csv"
    raise MatcherError(f"Cannot write {file}: its name must end in one of {', '.join(_EXTENSIONS)}.")


def _round_scores(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return column.astype("float64").round(SCORE_DECIMALS) if column.dtype.kind == "f" else column


def _to_arrow(column: "pd.Series[Any]", decimal_mark: str) -> pa.Array | pa.ChunkedArray:
    """Return the column in its own type, or as strings if it has mixed types."""
    inferred_type = pd.api.types.infer_dtype(column) if column.dtype == object else None
    if inferred_type in (None, "string", "boolean", "decimal", "floating", "integer"):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(column, pa.large_string() if inferred_type == "string" else None, from_pandas=True)
    strings = to_strings(column)
    is_number = pa.array([isinstance(value, numbers.Number) for value in column], pa.bool_())
    return pc.if_else(is_number, pc.replace_substring(strings, ".", decimal_mark), strings)
