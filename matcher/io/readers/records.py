"""Parse delimited UTF-8 text into columns of strings: validate and repair its quotes, then split its records."""

import csv
import io
import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from matcher.errors import MatcherError
from matcher.io.readers.source import BYTES_PER_MEGABYTE, MAX_CELL_BYTES, SizeLimits, validate_column_count
from matcher.runtime.arrays import BoolArray, Int64Array, UInt8Array

LINE_FEED = ord("\n")
CARRIAGE_RETURN = ord("\r")
LINE_TERMINATOR_PATTERN = re.compile(rb"\r\n?|\n")
_QUOTED_LIST_PATTERN = re.compile(rb'"[^"\r\n]++"(?:[\r\n]++"(?:[^"]++|"")*+")*+[\r\n]*+')
# A line that is one quoted value, or else any line that contains a quote.
_QUOTED_LINE_PATTERN = re.compile(rb'(?<![^\r\n])(?: *+("(?:[^"\r\n]++|"")*+") *+(?![^\r\n])|([^"\r\n]*+"[^\r\n]*+))')
_QUOTE = ord('"')
_ROWS_PER_BATCH = 1000  # held as Python objects
# For each column, Arrow's parser reserves the size of a whole block, which exhausts the address space of a wide table.
_MAX_DIRECT_WIDTH = 256


def repair_quotes(data: bytes, separator: str, *, first_line: int) -> bytes:
    """Return the same fields with RFC 4180 quoting. The quotes of `"Acme" Ltd` are part of its value.

    Raises:
        MatcherError: A quote is not closed.
    """
    if _has_valid_quoting(data, separator):
        return data
    delimiters = re.escape(separator).encode() + rb"\r\n"
    field_pattern = re.compile(rb'(?<![^%b])(?: *+("(?:[^"]++|"")*+") *+(?![^%b])|("[^%b]*+))' % ((delimiters,) * 3))

    def repair_field(match: re.Match[bytes]) -> bytes:
        well_formed, malformed = match.groups()
        if well_formed:
            return well_formed
        if malformed.count(b'"') % 2:
            line = first_line + count_line_terminators(data[: match.start()])
            raise MatcherError(f"the quote that opens a field on line {line} is not closed; close it or remove it.")
        return _quote_field(malformed)

    return field_pattern.sub(repair_field, data)


def repair_list_quotes(data: bytes) -> bytes:
    """Return a single-column file with RFC 4180 quoting, in which a stray quote is part of its line's value.

    A value spans lines only if every value is quoted, which shows that a program wrote the file.
    """
    if b'"' not in data or (_has_valid_quoting(data, "") and not _has_quoted_line_break(data)):
        return data
    if _QUOTED_LIST_PATTERN.fullmatch(data):
        return data
    return _QUOTED_LINE_PATTERN.sub(lambda match: match[1] or _quote_field(match[2]), data)


def _quote_field(value: bytes) -> bytes:
    return b'"%b"' % value.replace(b'"', b'""')


def _has_valid_quoting(data: bytes, separator: str) -> bool:
    """Return whether quotes are balanced, and each is at a field boundary or adjacent to another quote."""
    byte_values = np.frombuffer(data, np.uint8)
    quote_offsets = np.flatnonzero(byte_values == _QUOTE)
    is_valid_neighbor = np.zeros(256, bool)
    is_valid_neighbor[list(f'{separator}"\r\n'.encode())] = True
    # At either end of the file, clipping makes a quote its own neighbor.
    preceding = byte_values.take(quote_offsets[::2] - 1, mode="clip")
    following = byte_values.take(quote_offsets[1::2] + 1, mode="clip")
    is_balanced = len(quote_offsets) % 2 == 0
    return bool(is_balanced and is_valid_neighbor[preceding].all() and is_valid_neighbor[following].all())


def _has_quoted_line_break(data: bytes) -> bool:
    byte_values = np.frombuffer(data, np.uint8)
    break_offsets = np.flatnonzero((byte_values == LINE_FEED) | (byte_values == CARRIAGE_RETURN))
    return bool(mark_quoted_bytes(byte_values)[break_offsets].any())


def mark_quoted_bytes(byte_values: UInt8Array) -> BoolArray:
    """Mark the bytes from each opening quote up to its closing quote."""
    return np.logical_xor.accumulate(byte_values == _QUOTE)


def count_line_terminators(data: bytes) -> int:
    line_feed_count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == LINE_FEED))
    return line_feed_count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else line_feed_count


class Records(NamedTuple):
    table: pa.Table  # one row per record, including empty ones; a missing field is ""
    field_counts: Int64Array  # as written, including trailing empty fields


def parse_records(
    data: bytes, separator: str, *, expected_width: int | None, first_line: int, line_count: int, limits: SizeLimits
) -> Records:
    """Parse `data`, which ends with a line terminator. `expected_width` is None if records are known to be ragged."""
    if expected_width is not None and expected_width <= _MAX_DIRECT_WIDTH:
        limits.validate_cell_count(expected_width * line_count)
        with suppress(pa.ArrowInvalid):  # Some record has another width, or is longer than a block.
            # Later stages need each column as one array, and would each make their own copy.
            table = _parse_rectangle(data, separator, expected_width).combine_chunks()
            return Records(table, np.full(len(table), expected_width))
    return _parse_ragged(data, separator, first_line, line_count, limits)


def _parse_ragged(data: bytes, separator: str, first_line: int, line_count: int, limits: SizeLimits) -> Records:
    """Parse records of any widths, which Arrow cannot. The table is as wide as the last non-empty field."""
    reader = csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), delimiter=separator)
    field_counts: list[int] = []
    batches = []
    original_limit = csv.field_size_limit(MAX_CELL_BYTES)
    try:
        while rows := list(islice(reader, _ROWS_PER_BATCH)):
            field_counts += map(len, rows)
            for row in rows:
                while row and not row[-1]:
                    row.pop()
            validate_column_count(max(map(len, rows)))
            batches.append(pa.array(rows, pa.large_list(pa.large_string())))
    except csv.Error as error:
        line = first_line + reader.line_num - 1
        raise MatcherError(
            f"line {line} has a cell of over {MAX_CELL_BYTES // BYTES_PER_MEGABYTE} MB, the limit."
        ) from error
    finally:
        csv.field_size_limit(original_limit)
    records = pa.concat_arrays(batches)
    offsets = records.offsets.to_numpy()
    sizes = np.diff(offsets)
    width = max(int(sizes.max()), 1)
    limits.validate_cell_count(width * line_count)
    columns = {
        str(index): records.values.take(pa.array(offsets[:-1] + index, mask=sizes <= index)).fill_null("")
        for index in range(width)
    }
    return Records(pa.table(columns), np.maximum(field_counts, 1))


def _parse_rectangle(data: bytes, separator: str, width: int) -> pa.Table:
    names = [str(index) for index in range(width)]
    return arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names),
        arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    )
