"""Detect a text file's column separator, if it has one, from its first lines."""

import csv
import io
from collections import Counter
from itertools import islice
from typing import NamedTuple

from matcher.errors import MatcherError, Parameter
from matcher.io.readers.header_detection import LEADING_ROW_COUNT, WEAK_EVIDENCE, HeaderHints, SampleRow
from matcher.io.readers.records import repair_list_quotes
from matcher.io.tables.column_lookup import is_code

NO_SEPARATOR = ""
UNIT_SEPARATOR = "\x1f"  # passed to a parser that needs a separator when the file has none
_CANDIDATE_SEPARATORS = ("\t", ";", "|", ",")
_SEPARATORS_BY_NAME = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "none": NO_SEPARATOR}
_MIN_SPLIT_ROW_FRACTION = 0.8


class _SeparatorScore(NamedTuple):
    """Compared lexicographically; higher is better."""

    has_known_header: bool
    modal_width_fraction: float
    is_unspaced: bool
    modal_width: int


def parse_separator(requested: str) -> str:
    """Return the character that the `separator` option specifies, or NO_SEPARATOR."""
    separator = _SEPARATORS_BY_NAME.get(requested.lower(), requested)
    if len(separator) > 1 or not separator.isascii() or separator.isalnum() or separator in ('"', "\r", "\n", "\0"):
        raise MatcherError(
            Parameter("separator"), f" must be one punctuation character, 'tab' or 'none'; got {requested!r}."
        )
    return separator


def parse_leading_rows(sample: str, separator: str) -> list[SampleRow]:
    """Return the first non-empty rows of `sample`."""
    if separator == NO_SEPARATOR:
        sample = repair_list_quotes(sample.encode()).decode()
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator or UNIT_SEPARATOR, skipinitialspace=True)
    next_line = 1

    def build_row(values: list[str]) -> SampleRow:
        nonlocal next_line
        row = SampleRow(next_line, values)
        next_line = reader.line_num + 1
        return row

    return list(islice((row for row in map(build_row, reader) if row.nonblank_values), LEADING_ROW_COUNT))


def detect_separator(sample: str, hints: HeaderHints) -> str:
    """Return the separator that yields a recognized header, or else the most uniform row widths.

    Company names contain commas, so the result may be NO_SEPARATOR even if a candidate occurs in `sample`.
    """
    lines = parse_leading_rows(sample, NO_SEPARATOR)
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
    return ranked[-1] if ranked else NO_SEPARATOR


def _score_separator(sample: str, separator: str, hints: HeaderHints, has_list_header: bool) -> _SeparatorScore | None:
    """Return None if `separator` does not split `sample` into a table."""
    rows = parse_leading_rows(sample, separator)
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
