"""Reader for CSV, TSV and single-column lists. Every value remains a string, exactly as written.

The first 100 rows determine the separator and the header. The whole file is then parsed, and a row whose values may
have shifted to other columns is refused.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.readers.header_detection import (
    LEADING_ROW_COUNT,
    WEAK_EVIDENCE,
    HeaderHints,
    SampleRow,
    find_table_start,
)
from matcher.io.readers.records import (
    LINE_TERMINATOR_PATTERN,
    count_line_terminators,
    parse_records,
    repair_list_quotes,
    repair_quotes,
)
from matcher.io.readers.source import Dialect, SizeLimits, Source, build_column_names, pad_short_header
from matcher.io.tables.column_lookup import is_code
from matcher.io.tables.formatting import format_count
from matcher.runtime.arrays import BoolArray, Int64Array

_NO_SEPARATOR = ""
_UNIT_SEPARATOR = "\x1f"  # passed to a parser that needs a separator when the file has none
_CANDIDATE_SEPARATORS = ("\t", ";", "|", ",")
_SEPARATORS_BY_NAME = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "none": _NO_SEPARATOR}
_MIN_SPLIT_ROW_FRACTION = 0.8
_SAMPLE_BYTES = 130_000  # below the csv module's field size limit
_FORMAT_PREFIX_BYTES = 1000
_MAX_EMBEDDED_ROW_SEPARATORS = 20
_MAX_PARSED_EMPTY_COLUMNS = 20  # more trailing separators than this are trimmed before parsing
_SEPARATOR_DIRECTIVE_PATTERN = re.compile(rb'"?sep=([^\w"\r\n])"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_OTHER_FORMAT_PATTERN = re.compile(rb"\s*(<\?xml|<!doctype|<html|<table|%PDF-|MIME-Version:)", re.IGNORECASE)
_PLACEHOLDER_SEPARATORS = _UNIT_SEPARATOR + "\x1e\x1d\x1c\x01\x02\x03\x04"


def read_delimited(data: bytes, *, separator: str | None, hints: HeaderHints, limits: SizeLimits) -> Source:
    """Read UTF-8 `data`."""
    notes: list[str] = []
    if _OTHER_FORMAT_PATTERN.match(data[:_FORMAT_PREFIX_BYTES]):
        raise MatcherError("it is a web page, XML or PDF, not a table; save it as CSV or xlsx.")
    directive = _SEPARATOR_DIRECTIVE_PATTERN.match(data)
    sample = data[directive.end() if directive else 0 : _SAMPLE_BYTES].decode(errors="ignore")
    if separator is not None:
        separator = _parse_separator(separator)
    else:
        separator = directive[1].decode() if directive else _detect_separator(sample, hints)
        if separator == _NO_SEPARATOR and re.search("[,;|\t]", sample):
            notes.append(Message("read as one column; if it has more, use ", Parameter("separator"), "."))
    leading_rows = _parse_leading_rows(sample, separator)
    if not leading_rows:
        raise MatcherError("it is empty." if len(data) <= _SAMPLE_BYTES else "it starts with nothing but empty rows.")
    first_line, has_header, header_notes = find_table_start(leading_rows, hints)
    if first_line > 1:
        data = data[next(islice(LINE_TERMINATOR_PATTERN.finditer(data), first_line - 2, None)).end() :]
    records = _ParsedRecords(data, separator, [row for row in leading_rows if row.line >= first_line], limits)

    header = records.read_header() if has_header else [""] * records.width
    row_notes = records.validate_extra_fields(len(header))
    columns = records.table.columns[: len(header)]
    while len(columns) > 1 and not (header[len(columns) - 1].strip() or _mark_nonblank_rows(columns[-1:]).any()):
        columns.pop()
    header = header[: len(columns)]
    row_notes += records.describe_irregular_rows(columns, has_header=has_header)
    if len(header) > 1 and all(value.startswith(" ") for value in header[1:]):  # written as "id, name, city"
        header = [value.lstrip(" ") for value in header]
        columns = [pc.ascii_ltrim(column, " ") for column in columns]
    column_names, name_notes = build_column_names(header, has_header=has_header)
    header_row_count = int(has_header)
    table = pa.table(columns, names=column_names).slice(header_row_count)
    is_kept = records.is_nonblank[header_row_count:]
    return Source(
        frame=(table if is_kept.all() else table.filter(is_kept)).to_pandas(),
        dialect=Dialect(
            separator=separator or ",",
            line_terminator="\r\n" if sample.count("\r\n") * 2 > sample.count("\n") else "\n",
        ),
        notes=[*notes, *header_notes, *name_notes, *row_notes],
        compute_line_numbers=lambda: records.compute_line_numbers()[header_row_count:][is_kept],
        has_header=has_header,
        is_ascii=data.isascii(),
    )


class _SeparatorScore(NamedTuple):
    """Compared lexicographically; higher is better."""

    has_known_header: bool
    modal_width_fraction: float
    is_unspaced: bool
    modal_width: int


def _parse_separator(requested: str) -> str:
    """Return the character that the `separator` option specifies, or _NO_SEPARATOR."""
    separator = _SEPARATORS_BY_NAME.get(requested.lower(), requested)
    if len(separator) > 1 or not separator.isascii() or separator.isalnum() or separator in ('"', "\r", "\n", "\0"):
        raise MatcherError(
            Parameter("separator"), f" must be one punctuation character, 'tab' or 'none'; got {requested!r}."
        )
    return separator


def _parse_leading_rows(sample: str, separator: str) -> list[SampleRow]:
    """Return the first non-empty rows of `sample`."""
    if separator == _NO_SEPARATOR:
        sample = repair_list_quotes(sample.encode()).decode()
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator or _UNIT_SEPARATOR, skipinitialspace=True)
    next_line = 1

    def build_row(values: list[str]) -> SampleRow:
        nonlocal next_line
        row = SampleRow(next_line, values)
        next_line = reader.line_num + 1
        return row

    return list(islice((row for row in map(build_row, reader) if row.nonblank_values), LEADING_ROW_COUNT))


def _detect_separator(sample: str, hints: HeaderHints) -> str:
    """Return the separator that yields a recognized header, or else the most uniform row widths.

    Company names contain commas, so the result may be _NO_SEPARATOR even if a candidate occurs in `sample`.
    """
    lines = _parse_leading_rows(sample, _NO_SEPARATOR)
    has_list_header = bool(lines) and hints.is_list_header(lines[0].nonblank_values[0])
    scores = {
        separator: score
        for separator in _CANDIDATE_SEPARATORS
        if separator in sample and (score := _score_separator(sample, separator, hints, has_list_header))
    }
    ranked = sorted(scores, key=scores.__getitem__)
    if len(ranked) > 1 and scores[ranked[-1]] == scores[ranked[-2]]:
        raise MatcherError(
            f"either {ranked[-1]!r} or {ranked[-2]!r} may separate its columns; use ", Parameter("separator"), "."
        )
    return ranked[-1] if ranked else _NO_SEPARATOR


def _score_separator(sample: str, separator: str, hints: HeaderHints, has_list_header: bool) -> _SeparatorScore | None:
    """Return None if `separator` does not split `sample` into a table."""
    rows = _parse_leading_rows(sample, separator)
    first_split_index = next((index for index, row in enumerate(rows) if len(row.values) > 1), None)
    if first_split_index is None:
        return None
    header_index = next((index for index, row in enumerate(rows) if _is_header(row, hints)), None)
    body = rows[first_split_index if header_index is None else header_index :]
    split_rows = [row for row in body if len(row.values) > 1]
    modal_width, modal_count = Counter(len(row.values) for row in split_rows).most_common(1)[0]
    # The comma in "Acme, Inc." is followed by a space.
    is_unspaced = separator == "\t" or 2 * sample.count(separator + " ") < sample.count(separator)
    is_list_with_header = has_list_header and first_split_index > 0
    score = _SeparatorScore(False, modal_count / len(body), is_unspaced, modal_width)
    is_uniform = modal_count == len(body)
    if header_index is not None and (
        header_index == 0 or is_unspaced or (is_uniform and len(body) > 1 and not is_list_with_header)
    ):
        return score._replace(has_known_header=True)
    if len(split_rows) / len(body) < _MIN_SPLIT_ROW_FRACTION or len(body) <= first_split_index or is_list_with_header:
        return None
    has_keys = 2 * sum(is_code(row.values[0]) or is_code(row.values[-1]) for row in split_rows) >= len(split_rows)
    if is_unspaced or has_keys or separator != "," or (modal_width > 2 and is_uniform and len(body) > 2):
        return score
    return None


def _is_header(row: SampleRow, hints: HeaderHints) -> bool:
    return len(row.values) > 1 and hints.score_row(row) >= WEAK_EVIDENCE


class _ParsedRecords:
    """Every record from the header onward, including empty ones."""

    def __init__(self, data: bytes, separator: str, leading_rows: Sequence[SampleRow], limits: SizeLimits) -> None:
        is_single_column = separator == _NO_SEPARATOR
        self.separator = separator or next(
            (character for character in _PLACEHOLDER_SEPARATORS if ord(character) not in data), _UNIT_SEPARATOR
        )
        self.first_line = leading_rows[0].line
        if not data.endswith((b"\n", b"\r")):
            data += b"\n"
        if is_single_column:
            data = repair_list_quotes(data)
        else:
            data = repair_quotes(data, separator, first_line=self.first_line)
        self.is_header_quoted = data.startswith(b'"')
        self.line_count = count_line_terminators(data)
        first_row = leading_rows[0]
        is_padded = len(first_row.values) - len(first_row.nonblank_values) > _MAX_PARSED_EMPTY_COLUMNS
        self.table, self.field_counts = parse_records(
            data,
            self.separator,
            expected_width=None if is_padded else len(first_row.values),
            first_line=self.first_line,
            line_count=self.line_count,
            limits=limits,
        )
        self.is_nonblank = _mark_nonblank_rows(self.table.columns)
        if is_single_column and not self.is_nonblank.all():  # A line of "" is a blank name, not an empty line.
            is_quoted = np.array([line.startswith(b'"') for line in data.splitlines()])
            self.is_nonblank |= is_quoted[self.compute_line_numbers() - self.first_line]
        leading_counts = self.field_counts[self.is_nonblank][:LEADING_ROW_COUNT].tolist()
        self.width: int = max(leading_counts[0], Counter(leading_counts).most_common(1)[0][0])

    @property
    def has_multiline_records(self) -> bool:
        return self.line_count != len(self.table)

    def compute_line_numbers(self) -> Int64Array:
        """Return the line on which each record starts."""
        line_counts = np.ones(len(self.table), np.int64)
        if self.has_multiline_records:
            for column in self.table.columns:
                line_counts += pc.count_substring_regex(column, r"\r\n?|\n").to_numpy()
        return self.first_line + np.cumsum(line_counts) - line_counts

    def read_header(self) -> list[str]:
        """Return the first record, with a blank for each unnamed column that every other record has."""
        field_count = int(self.field_counts[0])
        header = [column[0].as_py() for column in self.table.columns[:field_count]]
        header += [""] * (field_count - len(header))
        data_indices = np.flatnonzero(self.is_nonblank)[1:]
        data_counts = self.field_counts[data_indices]
        if self.table.num_columns <= field_count or len(data_counts) < 2 or data_counts.min() <= field_count:
            return header
        samples = [column.to_pylist() for column in self.table.take(data_indices[:LEADING_ROW_COUNT]).columns]
        # In "Acme, Inc." and "Bolt, LLC", the extra field is the end of a name.
        has_split_values = any(value.startswith(" ") for values in samples for value in values)
        is_one_short = data_counts.max() == field_count + 1 and not has_split_values
        if is_one_short and (completed := pad_short_header(header, samples)):
            return completed
        raise MatcherError(
            f"the header on line {self.first_line} has {format_count(field_count, 'field')}, but every row has more; "
            f"name the other columns, quote the values that contain {self.separator!r}, or use ",
            Parameter("header", False),
            ".",
        )

    def validate_extra_fields(self, expected_width: int) -> list[str]:
        """Reject a row whose values an unquoted separator may have shifted. Return a note on trailing separators."""
        columns = self.table.columns
        has_extra_field = self.is_nonblank & (self.field_counts > self.width)
        is_shifted = np.zeros(len(self.table), bool)
        if len(columns) > expected_width:
            is_shifted = _mark_nonblank_rows(columns[expected_width:])
        if has_extra_field.any() and len(columns) >= self.width:
            has_last_value = _mark_nonblank_rows([columns[self.width - 1]])
            # If the last column can be empty, a trailing empty field may be that column, shifted right.
            if (self.is_nonblank & ~has_last_value).any():
                is_shifted |= has_extra_field & has_last_value
        if is_shifted.any():
            row_index = int(is_shifted.argmax())
            raise MatcherError(
                f"line {self.compute_line_numbers()[row_index]} has {self.field_counts[row_index]} fields, not "
                f"{expected_width}; quote the value that contains {self.separator!r}, or specify the layout with ",
                Parameter("separator"),
                " or ",
                Parameter("header_line"),
                ".",
            )
        if not has_extra_field.any():
            return []
        return [f"ignored a trailing separator in {self._format_rows(has_extra_field)}."]

    def describe_irregular_rows(self, columns: Sequence[pa.ChunkedArray], *, has_header: bool) -> list[str]:
        """Return notes on rows that are too short for `columns`, that may enclose other rows, or that are empty."""
        notes = []
        is_short = self.is_nonblank & (self.field_counts < len(columns))
        is_short[0] &= not has_header
        if is_short.any():
            notes.append(f"padded {self._format_rows(is_short)} with too few fields; check for a stray line break.")
        if self.has_multiline_records and len(columns) > 1:
            separator_count = min(len(columns) - 1, _MAX_EMBEDDED_ROW_SEPARATORS)
            pattern = rf"[\r\n]([^\n{re.escape(self.separator)}]*\x{{{ord(self.separator):x}}}){{{separator_count}}}"
            matches = [pc.match_substring_regex(column, pattern).to_numpy() for column in columns]
            if (has_embedded_row := np.logical_or.reduce(matches)).any():
                if not self.is_header_quoted:  # A program that quotes every value leaves no stray quote.
                    self._validate_no_enclosed_rows(np.flatnonzero(has_embedded_row))
                notes.append(f"found {self._format_rows(has_embedded_row)} whose quotes may enclose other rows.")
        trailing_empty_count = int(self.is_nonblank[::-1].argmax())
        if skipped_count := int(np.count_nonzero(~self.is_nonblank)) - trailing_empty_count:
            notes.append(f"skipped {format_count(skipped_count, 'empty row')}.")
        return notes

    def _validate_no_enclosed_rows(self, row_indices: Int64Array) -> None:
        """Reject a record whose every line is a complete row, which shows that two stray quotes joined them."""
        for row_index in row_indices[:LEADING_ROW_COUNT].tolist():
            text = self.separator.join(column[row_index].as_py() for column in self.table.columns)
            rows = [line.split(self.separator) for line in re.split(r"\r\n?|\n", text) if line]
            # Two lines of an address, with one comma each, can also look like complete rows.
            has_keys = all(is_code(row[0]) and row[0].strip() for row in rows)
            if all(len(row) == self.table.num_columns for row in rows) and (has_keys or len(rows) > 3):
                raise MatcherError(
                    f"a quote on line {self.compute_line_numbers()[row_index]} encloses the next "
                    f"{format_count(len(rows) - 1, 'row')}; close it or remove it."
                )

    def _format_rows(self, is_selected: BoolArray) -> str:
        row_count = int(is_selected.sum())
        line = self.compute_line_numbers()[is_selected.argmax()]
        return f"{format_count(row_count, 'row')} ({'line' if row_count == 1 else 'the first on line'} {line})"


def _mark_nonblank_rows(columns: Sequence[pa.ChunkedArray]) -> BoolArray:
    """Return, for each row, whether any of its values contains a non-whitespace character."""
    is_nonblank = np.zeros(len(columns[0]), bool)
    for column in columns:
        is_nonblank |= pc.and_not(pc.greater(pc.binary_length(column), 0), pc.utf8_is_space(column)).to_numpy()
        if is_nonblank.all():
            break
    return is_nonblank
