"""Parse delimited UTF-8 text into columns of strings: validate and repair its quotes, then split its records."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from matcher.errors import MatcherError
from matcher.io.readers.source import BYTES_PER_MEGABYTE, MAX_ROW_BYTES, SizeLimits, validate_column_count
from matcher.runtime.arrays import BoolArray, Int64Array, UInt8Array, build_string_array

LINE_FEED = ord("\n")
CARRIAGE_RETURN = ord("\r")
LINE_TERMINATOR_PATTERN = re.compile(rb"\r\n?|\n")
_QUOTED_LIST_PATTERN = re.compile(rb'"[^"\r\n]++"(?:[\r\n]++"(?:[^"]++|"")*+")*+[\r\n]*+')
# A line that is one quoted value, or else any line that contains a quote.
_QUOTED_LINE_PATTERN = re.compile(rb'(?<![^\r\n])(?: *+("(?:[^"\r\n]++|"")*+") *+(?![^\r\n])|([^"\r\n]*+"[^\r\n]*+))')
_QUOTE = ord('"')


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


_MIN_BLOCK_BYTES = 1 << 20
# For each column, Arrow's parser reserves the size of a whole block, which exhausts the address space of a wide table.
_MAX_DIRECT_WIDTH = 256


class Records(NamedTuple):
    table: pa.Table  # one row per record, including empty ones; a missing field is ""
    field_counts: Int64Array  # as written, including trailing empty fields


def parse_records(
    data: bytes, separator: str, *, expected_width: int | None, line_count: int, limits: SizeLimits
) -> Records:
    """Parse `data`, which ends with a line terminator. `expected_width` is None if records are known to be ragged."""
    if expected_width is not None and expected_width <= _MAX_DIRECT_WIDTH:
        limits.validate_cell_count(expected_width * line_count)
        with suppress(pa.ArrowInvalid):  # Some record has another width, or is longer than a block.
            table = _parse_rectangle(pa.py_buffer(data), separator, expected_width, _MIN_BLOCK_BYTES)
            return Records(table, np.full(len(table), expected_width))
    records = pc.ascii_rtrim(_split_records(data), "\r\n")
    escaped_separator = rf"\x{{{ord(separator):x}}}"
    trimmed = pc.replace_substring_regex(records, f'({escaped_separator}("")?)+$', "", max_replacements=1)
    trimmed_counts = _count_fields(trimmed, separator)
    width = int(trimmed_counts.max())
    validate_column_count(width)
    limits.validate_cell_count(width * line_count)
    max_record_bytes = pc.max(pc.binary_length(trimmed)).as_py()
    if max_record_bytes > MAX_ROW_BYTES:
        raise MatcherError(f"it has a row of over {MAX_ROW_BYTES // BYTES_PER_MEGABYTE} MB, the limit.")
    fields = _parse_fields(trimmed, separator, max(_MIN_BLOCK_BYTES, max_record_bytes + 1))
    starts = np.cumsum(trimmed_counts) - trimmed_counts
    columns = {
        str(index): fields.take(pa.array(starts + index, mask=trimmed_counts <= index)).fill_null("")
        for index in range(width)
    }
    return Records(pa.table(columns), _count_fields(records, separator))


def _parse_fields(records: pa.Array, separator: str, block_bytes: int) -> pa.Array:
    """Return the fields of all `records` as one array, by putting each field on its own line."""
    lines = pc.binary_join_element_wise(records, *(pa.scalar(text, pa.large_string()) for text in ("", "\n")))
    byte_values = np.frombuffer(lines.buffers()[-1], np.uint8, pc.sum(pc.binary_length(lines)).as_py()).copy()
    is_quoted = mark_quoted_bytes(byte_values)
    byte_values[(byte_values == ord(separator)) & ~is_quoted] = LINE_FEED
    return _parse_rectangle(pa.py_buffer(byte_values), separator, 1, block_bytes).column(0).combine_chunks()


def _parse_rectangle(buffer: pa.Buffer, separator: str, width: int, block_bytes: int) -> pa.Table:
    names = [str(index) for index in range(width)]
    return csv.read_csv(
        pa.BufferReader(buffer),
        csv.ReadOptions(column_names=names, block_size=block_bytes),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    )


def _split_records(data: bytes) -> pa.LargeStringArray:
    """Split after each line terminator that is outside quotes. No bytes are copied."""
    byte_values = np.frombuffer(data, np.uint8)
    is_terminator = byte_values == CARRIAGE_RETURN
    is_line_feed = byte_values == LINE_FEED
    is_terminator[:-1] &= ~is_line_feed[1:]
    is_quoted = mark_quoted_bytes(byte_values)
    offsets = np.concatenate([[0], np.flatnonzero((is_terminator | is_line_feed) & ~is_quoted) + 1], dtype=np.int64)
    return build_string_array(byte_values, offsets)


def _count_fields(records: pa.Array, separator: str) -> Int64Array:
    unquoted = pc.replace_substring_regex(records, '"[^"]*"', "")
    return pc.count_substring(unquoted, separator).to_numpy().astype(np.int64) + 1
