"""Open a file and dispatch to a reader by its content, regardless of its extension."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Message, validate_choice
from matcher.io.readers.delimited import read_delimited
from matcher.io.readers.encoding import DecodedText, transcode_to_utf8
from matcher.io.readers.header_detection import LEADING_ROW_COUNT, HeaderHints
from matcher.io.readers.json_objects import JSON_START_PATTERN, read_json
from matcher.io.readers.source import (
    BYTES_PER_MEGABYTE,
    DECOMPRESSION_BLOCK_BYTES,
    GZIP_SIGNATURE,
    MAX_CELL_BYTES,
    PARQUET_SIGNATURE,
    WORKBOOK_SIGNATURES,
    SizeLimits,
    Source,
)
from matcher.io.tables.column_lookup import is_code
from matcher.io.tables.conversion import format_value, to_strings
from matcher.io.tables.total_rows import is_total_label
from matcher.runtime.arrays import to_bool_mask

HIDDEN_CHOICES = ("include", "skip")
_SEARCHED_COLUMN_COUNT = 3
_MAX_INSPECTED_LENGTH = 100


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    header_line: int | None = None,
    hidden: str | None = None,
    columns_hint: Iterable[str | None] = (),
    code_page_hint: str | None = None,
) -> Source:
    """Read a CSV, TSV, JSON, JSON Lines or Parquet file, a workbook, or a list with one name per line.

    Each keyword overrides what is otherwise detected, and is ignored by formats to which it does not apply.

    Args:
        path: The file, a directory of Parquet files, or `-` for standard input.
        sheet: A worksheet's name or 1-based number.
        encoding: Any encoding that Python supports. It does not override a byte order mark or UTF-8 text.
        separator: One character, `tab`, or `none` for a list with one name per line.
        header: Whether the first non-empty row contains the column names.
        header_line: The 1-based line that contains the column names.
        hidden: "include" or "skip" a worksheet's hidden rows and columns. The default is "include".
        columns_hint: Column names that the caller will request. A row that contains one is the header.
        code_page_hint: The code page to assume if the file is not Unicode, in place of a detected one.

    Returns:
        The table, its dialect, and a note for each inference.

    Raises:
        MatcherError: The file is unreadable, malformed, ambiguous or exceeds a size limit.
    """
    hints = HeaderHints.from_options(columns_hint, header=header, header_line=header_line)
    if hidden is not None:
        validate_choice("hidden", hidden, HIDDEN_CHOICES)
    is_stdin = os.fspath(path) == "-"
    display_name = "standard input" if is_stdin else os.fspath(path)
    try:
        if not is_stdin and Path(path).expanduser().is_dir():
            from matcher.io.readers.parquet import read_parquet_directory

            source = read_parquet_directory(Path(path).expanduser())
        else:
            data = sys.stdin.buffer.read() if is_stdin else Path(path).expanduser().read_bytes()
            limits = SizeLimits(len(data))
            if data.startswith(GZIP_SIGNATURE):
                data = _decompress_gzip(data, limits)
            if data.startswith(WORKBOOK_SIGNATURES):
                from matcher.io.readers.excel import read_workbook

                source = read_workbook(data, sheet=sheet, hidden=hidden, hints=hints, limits=limits)
            elif data.startswith(PARQUET_SIGNATURE):
                from matcher.io.readers.parquet import read_parquet

                source = read_parquet(data, limits=limits)
            else:
                source = _read_text(transcode_to_utf8(data, encoding, code_page_hint), separator, hints, limits)
        _validate_cell_sizes(source)
        notes = [*source.notes, *_describe_non_data_rows(source.frame), *_validate_repeated_headers(source)]
    except OSError as error:
        raise MatcherError(f"Cannot read {display_name}: {_describe_os_error(error)}.") from error
    except MatcherError as error:
        raise MatcherError(f"Cannot read {display_name}: ", error.message) from error
    dialect = source.dialect
    if dialect.separator == "\t" and not is_stdin and ".csv" not in Path(display_name.lower()).suffixes:
        dialect = replace(dialect, separator=",")  # A .csv result uses tabs only if the input was such a .csv.
    name = Path(display_name).name
    return replace(
        source,
        name=name,
        dialect=dialect,
        notes=tuple(Message(f"{name}: ", note) for note in notes),
        encoding_warning=source.encoding_warning and Message(f"{name}: ", source.encoding_warning),
    )


def _read_text(decoded: DecodedText, separator: str | None, hints: HeaderHints, limits: SizeLimits) -> Source:
    if separator is None and JSON_START_PATTERN.match(decoded.data):
        source = read_json(decoded.data.decode(), limits)
    else:
        source = read_delimited(decoded.data, separator=separator, hints=hints, limits=limits)
    return replace(
        source,
        dialect=replace(source.dialect, encoding=decoded.encoding, code_page=decoded.code_page),
        notes=[*decoded.notes, *source.notes],
        encoding_warning=decoded.warning,
    )


def _describe_os_error(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    if isinstance(error, PermissionError):
        return "permission is denied, or another program has it open"
    return (error.strerror or str(error)).lower()


def _decompress_gzip(data: bytes, limits: SizeLimits) -> bytes:
    decompressed = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while block := stream.read(DECOMPRESSION_BLOCK_BYTES):
                decompressed.write(block)
                limits.validate_byte_count(decompressed.tell())
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise MatcherError("the gzip file is damaged or truncated.") from error
    return decompressed.getvalue()


def _validate_cell_sizes(source: Source) -> None:
    for column_name, column in source.frame.items():
        if column.dtype.kind != "O" or isinstance(column.dtype, pd.ArrowDtype):
            continue
        sizes = pc.binary_length(to_strings(column))
        if (pc.max(sizes).as_py() or 0) > MAX_CELL_BYTES:
            line = source.line_of(int(np.argmax(sizes)))
            limit_megabytes = MAX_CELL_BYTES // BYTES_PER_MEGABYTE
            raise MatcherError(f"line {line} has a cell of over {limit_megabytes} MB, the limit, in {column_name!r}.")


def _validate_repeated_headers(source: Source) -> list[str]:
    """Find the headers of appended exports. Reject one whose columns are in another order, and note the others."""
    frame = source.frame
    if not source.has_header or frame.shape[1] < 2:
        return []
    column_names = frame.columns.tolist()
    value_set = pa.array(column_names, pa.large_string())
    text_columns = [column for _, column in frame.iloc[:, :_SEARCHED_COLUMN_COUNT].items() if column.dtype.kind == "O"]
    match_counts = np.zeros(len(frame), np.int8)
    for column in text_columns:
        if column is not text_columns[-1] or match_counts.any():  # A header matches in at least two columns.
            match_counts += to_bool_mask(pc.is_in(to_strings(column), value_set))
    row_indices = np.flatnonzero(match_counts > 1)[:LEADING_ROW_COUNT].tolist()
    for row_index in row_indices:
        values = map(format_value, frame.iloc[row_index])
        if any(value != name and value in column_names for value, name in zip(values, column_names, strict=True)):
            raise MatcherError(
                f"line {source.line_of(row_index)} is a second header, with its columns in another order; "
                "save each table as its own file, and pass both."
            )
    if not row_indices:
        return []
    return [f"line {source.line_of(row_indices[0])} repeats the header; it is kept, like any other row."]


def _describe_non_data_rows(frame: pd.DataFrame) -> list[str]:
    """Return notes on a second header row and a totals row. Neither is dropped, because Total is also a company."""
    if len(frame) < 3 or frame.shape[1] < 2:
        return []
    first_row, second_row, last_row = (
        [format_value(value)[:_MAX_INSPECTED_LENGTH].strip(" :") for value in frame.iloc[index]] for index in (0, 1, -1)
    )
    value_pairs = list(zip(first_row, second_row, strict=True))
    has_value_above_code = any(upper and lower and is_code(lower) for upper, lower in value_pairs)
    has_blank_above_text = any(not upper and lower and not is_code(lower) for upper, lower in value_pairs)
    notes = []
    if has_value_above_code and has_blank_above_text and not any(map(str.isdigit, "".join(first_row))):
        notes.append("the first row looks like units or a second header; it is kept, like any other row.")
    text_values = [value for value in last_row if any(map(str.isalpha, value))]
    if len(text_values) == 1 and is_total_label(text_values[0]):
        notes.append("the last row looks like a total; it stays in the result.")
    return notes
