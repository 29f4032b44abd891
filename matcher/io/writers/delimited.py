"""Writer for CSV and TSV files that a spreadsheet opens correctly, without evaluating any value."""

import codecs
import io
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from matcher.io.readers.records import CARRIAGE_RETURN, LINE_FEED, mark_quoted_bytes
from matcher.io.readers.source import Dialect
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.spreadsheet import escape_formulas

_CELLS_PER_BATCH = 1 << 18
_MIN_ROWS_PER_BATCH = 1000
_THREAD_COUNT = 2
_MAX_PENDING_BATCHES = 2 * _THREAD_COUNT  # so that a slow consumer does not cause the whole file to be buffered


def write_delimited(
    table: pa.Table, stream: BinaryIO | io.BufferedIOBase, dialect: Dialect, *, exact: bool, is_piped: bool
) -> int:
    """Write `table` to `stream`, and return the number of escaped formulas. `exact` disables escaping."""
    header = pa.table([pa.array([name], pa.large_string()) for name in table.column_names], names=table.column_names)
    table = pa.table([_cast_for_csv(column, dialect) for column in table.columns], names=table.column_names)
    batch_size = max(_MIN_ROWS_PER_BATCH, _CELLS_PER_BATCH // table.num_columns)
    batches = [header, *(table.slice(start, batch_size) for start in range(0, len(table), batch_size))]
    # Excel splits a file at tabs only if it is UTF-16, and detects UTF-8 only by a byte order mark.
    is_utf16 = dialect.separator == "\t" and dialect.encoding.startswith("utf-16") and not is_piped
    encoding = "utf-16-le" if is_utf16 else dialect.code_page
    should_omit_bom = dialect.code_page or (dialect.encoding in ("utf-8", "ascii") and (exact or is_piped))
    if is_utf16:
        stream.write(codecs.BOM_UTF16_LE)
    elif not (stream.isatty() or should_omit_bom or all(map(_is_ascii, batches))):
        stream.write(codecs.BOM_UTF8)
    options = csv.WriteOptions(include_header=False, delimiter=dialect.separator)

    def encode_batch(batch: pa.Table) -> tuple[pa.Buffer | bytes, int]:
        results = [(column, 0) if exact else escape_formulas(column) for column in batch.columns]
        columns, escaped_counts = zip(*results, strict=True)
        sink = pa.BufferOutputStream()
        csv.write_csv(pa.table(list(columns), names=batch.column_names), sink, options)
        utf8 = _replace_line_terminators(sink.getvalue(), dialect.line_terminator)
        return utf8.to_pybytes().decode().encode(encoding) if encoding else utf8, sum(escaped_counts)

    total_escaped_count = 0
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        submissions = (pool.submit(encode_batch, batch) for batch in batches)
        pending = deque(islice(submissions, _MAX_PENDING_BATCHES))
        while pending:
            encoded, escaped_count = pending.popleft().result()
            pending.extend(islice(submissions, 1))
            stream.write(encoded)
            total_escaped_count += escaped_count
    return total_escaped_count


def _replace_line_terminators(utf8: pa.Buffer, line_terminator: str) -> pa.Buffer:
    """Convert LF to CRLF outside quotes, if requested. The writer of pyarrow 23 has no such option."""
    if line_terminator == "\n":
        return utf8
    byte_values = np.frombuffer(utf8, np.uint8)
    offsets = np.flatnonzero((byte_values == LINE_FEED) & ~mark_quoted_bytes(byte_values))
    return pa.py_buffer(np.insert(byte_values, offsets, CARRIAGE_RETURN))


def _cast_for_csv(column: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray | pa.Array:
    """Keep numbers, booleans and dates. Cast other types to `large_string`, which `escape_formulas` requires."""
    arrow_type = column.type
    if pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        if dialect.decimal_mark == ".":
            return column
        return pc.replace_substring(column.cast(pa.large_string()), ".", ",")
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type) or pa.types.is_date(arrow_type):
        return column
    if pa.types.is_dictionary(arrow_type):
        return _cast_for_csv(column.cast(arrow_type.value_type), dialect)
    if pa.types.is_large_string(arrow_type):
        return column
    return to_strings(pd.Series(pd.arrays.ArrowExtensionArray(column)))


def _is_ascii(table: pa.Table) -> bool:
    string_columns = (column for column in table.columns if pa.types.is_large_string(column.type))
    return all(pc.all(pc.string_is_ascii(column)).as_py() is not False for column in string_columns)
