"""Find the header row among a file's first rows, below any title rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.tables.column_lookup import (
    ColumnRole,
    classify_column_name,
    has_legal_form,
    is_code,
    is_result_column,
    normalize_column_name,
)
from matcher.io.tables.formatting import format_count

LEADING_ROW_COUNT = 100  # non-empty rows that detection reads

# Header scores: the strength of the evidence that a value is a column name.
NO_EVIDENCE = 0
WEAK_EVIDENCE = 1  # "Vendor", which may also be a data value
STRONG_EVIDENCE = 2  # "Vendor Name"
REQUESTED_COLUMN = 3

_MAX_COLUMN_NAME_LENGTH = 200
_MAX_LIST_HEADER_LENGTH = 100
_MAX_PREAMBLE_ROWS = 10
_COMPARED_ROW_COUNT = 5
_LIST_HEADER_PATTERN = re.compile(
    r"(\w+ )?names?|(\w+_)?(name|nm|company|vendor|supplier|customer)(_\w+)?"
    r"|(vendor|supplier|customer|client|firm|organi[sz]ation|payee)s"
)
_IDENTIFIER_PATTERN = re.compile(r"[a-z][a-z0-9_]*")
_ANNOTATION_PATTERN = re.compile(r"#(?!\d|N/A|$)|//|[-=*_]{3}|sep=|[^:]{1,40}:(\s|$)")
_TITLE_PATTERN = re.compile(
    r"\b(report|list(e|a|ing)?|export(ed)?|extract|master|ledger|items|vendors|suppliers|customers|companies|as of"
    r"|date|period|page|user|filter|source|title|created|generated|printed|run|confidential)\b"
    r"|\d{4}-\d\d-\d\d|\d[./]\d\d?[./]\d\d",
    re.IGNORECASE,
)


class SampleRow(NamedTuple):
    line: int
    values: Sequence[str]

    @property
    def nonblank_values(self) -> list[str]:
        return [value for value in self.values if value.strip()]


@dataclass(frozen=True)
class HeaderHints:
    """The caller's options that affect header detection."""

    requested_columns: frozenset[str]
    header: bool | None
    header_line: int | None

    @classmethod
    def from_options(cls, columns: Iterable[str | None], *, header: bool | None, header_line: int | None) -> Self:
        if header_line is not None and header_line < 1:
            raise MatcherError(Parameter("header_line"), f" must be at least 1; got {header_line}.")
        if header_line is not None and header is False:
            raise MatcherError(Parameter("header_line"), " cannot be combined with ", Parameter("header", False), ".")
        return cls(frozenset(normalize_column_name(column) for column in columns if column), header, header_line)

    def score_value(self, value: str) -> int:
        """Return the header score of `value`."""
        if len(value) > _MAX_COLUMN_NAME_LENGTH:
            return NO_EVIDENCE
        if normalize_column_name(value) in self.requested_columns:
            return REQUESTED_COLUMN
        if value.rstrip().endswith(":") or value.startswith("#"):  # "Company: ..." in a report's preamble
            return NO_EVIDENCE
        role = classify_column_name(value)
        if role in (ColumnRole.ATTRIBUTE, ColumnRole.KEY, ColumnRole.OTHER):
            return STRONG_EVIDENCE if "_" in value and is_result_column(value) and not is_code(value) else NO_EVIDENCE
        return WEAK_EVIDENCE if role is ColumnRole.COMPANY else STRONG_EVIDENCE

    def score_row(self, row: SampleRow) -> int:
        return max(map(self.score_value, row.nonblank_values), default=NO_EVIDENCE)

    def is_known_name(self, value: str) -> bool:
        return self.score_value(value) >= WEAK_EVIDENCE or classify_column_name(value) is not ColumnRole.OTHER

    def is_list_header(self, value: str) -> bool:
        """Return whether `value` can be the header of a single-column file."""
        prefix = normalize_column_name(value[:_MAX_LIST_HEADER_LENGTH])
        return self.score_value(value) >= WEAK_EVIDENCE or bool(_LIST_HEADER_PATTERN.fullmatch(prefix))


class TableStart(NamedTuple):
    first_line: int  # of the header, or of the data if there is no header
    has_header: bool
    notes: list[str]


def find_table_start(rows: Sequence[SampleRow], hints: HeaderHints) -> TableStart:
    """Find the table among a file's first non-empty `rows`. Only rows that cannot be data are skipped.

    Raises:
        MatcherError: Rows above an apparent header may be either data or a preamble.
    """
    if hints.header_line is not None:
        if all(row.line != hints.header_line for row in rows):
            raise MatcherError(
                f"there is no header on line {hints.header_line}, which ", Parameter("header_line"), " specifies."
            )
        return TableStart(hints.header_line, has_header=True, notes=[])
    if hints.header is not None:
        return TableStart(rows[0].line, hints.header, notes=[])
    is_single_column = len({index for row in rows for index, value in enumerate(row.values) if value.strip()}) == 1
    header_index = _find_list_header(rows, hints) if is_single_column else _find_table_header(rows, hints)
    if header_index is None:
        note = Message(f"read line {rows[0].line} as data; if it names columns, use ", Parameter("header", True), ".")
        return TableStart(rows[0].line, has_header=False, notes=[note])
    header_line = rows[header_index].line
    notes: list[str] = []
    if not is_single_column and not _count_known_names(rows[header_index], hints):
        inference = f"took line {header_line} as the column names"
        notes.append(Message(inference, "; if it is data, use ", Parameter("header", False), "."))
    if header_index > 0:
        inference = f"skipped {format_count(header_index, 'title row')} above the header on line {header_line}"
        notes.append(Message(inference, " (", Parameter("header_line"), " chooses another)."))
    return TableStart(header_line, has_header=True, notes=notes)


def _build_ambiguity_error(header_row: SampleRow) -> MatcherError:
    return MatcherError(
        f"line {header_row.line} looks like a header, but the lines above it may be data; skip them with ",
        Parameter("header_line", header_row.line),
        ", or keep them with ",
        Parameter("header", True),
        " or ",
        Parameter("header", False),
        ".",
    )


def _is_after_blank_line(rows: Sequence[SampleRow], index: int) -> bool:
    return rows[index].line > rows[index - 1].line + 1


def _has_legal_form(row: SampleRow) -> bool:
    return any(map(has_legal_form, row.values))


def _is_annotation(row: SampleRow) -> bool:
    """Return whether `row` starts like a comment or a report's parameter: "# Exported", "Period:", "-----"."""
    return bool(_ANNOTATION_PATTERN.match(row.nonblank_values[0].strip()))


def _find_list_header(rows: Sequence[SampleRow], hints: HeaderHints) -> int | None:
    """Any line of a list can be a name, so a title must be recognizable as one."""
    first_value = rows[0].nonblank_values[0]
    if hints.score_value(first_value) >= STRONG_EVIDENCE:
        return 0
    for index, row in enumerate(rows[1:_MAX_PREAMBLE_ROWS], 1):
        score = hints.score_value(row.nonblank_values[0])
        is_after_gap = _is_after_blank_line(rows, index)
        if score < (WEAK_EVIDENCE if is_after_gap else STRONG_EVIDENCE):
            continue
        are_titles = [
            _is_annotation(title) or (_TITLE_PATTERN.search(title.nonblank_values[0]) and not _has_legal_form(title))
            for title in rows[:index]
        ]
        if all(are_titles) or (is_after_gap and score >= STRONG_EVIDENCE and any(are_titles)):
            return index
        if score == REQUESTED_COLUMN or (is_after_gap and score >= STRONG_EVIDENCE):
            raise _build_ambiguity_error(row)
    return 0 if hints.is_list_header(first_value) else None


def _find_table_header(rows: Sequence[SampleRow], hints: HeaderHints) -> int | None:
    """The header is the first row after the preamble, or there is none. A later header-like row is data."""
    median_width = sorted(len(row.nonblank_values) for row in rows)[len(rows) // 2]
    for index, row in enumerate(rows):
        is_header = _is_header(rows, index, hints)
        if is_header and _is_above_header(rows, index, hints):
            continue
        if is_header and _has_table_width(rows, index, median_width, hints):
            if sum(not _is_annotation(title) for title in rows[:index]) > _MAX_PREAMBLE_ROWS:
                raise _build_ambiguity_error(row)
            return index
        if len(row.nonblank_values) > 1 and not _is_annotation(row) and not _is_preamble(rows, index, hints):
            break
    for later_index in range(index + 1, min(len(rows), _MAX_PREAMBLE_ROWS + 1)):
        later_row = rows[later_index]
        is_recognized = hints.score_row(later_row) >= STRONG_EVIDENCE and _count_known_names(later_row, hints) > 1
        if is_recognized and _is_header(rows, later_index, hints):
            raise _build_ambiguity_error(later_row)
    return None


def _count_known_names(row: SampleRow, hints: HeaderHints) -> int:
    return sum(hints.is_known_name(value) for value in row.nonblank_values)


def _is_header(rows: Sequence[SampleRow], index: int, hints: HeaderHints) -> bool:
    """Compare a row with the rows below it. Without evidence of a header, it is data."""
    row = rows[index]
    score = hints.score_row(row)
    if score >= STRONG_EVIDENCE:
        has_codes = 2 * sum(map(is_code, row.nonblank_values)) >= len(row.nonblank_values)
        return index == 0 or score == REQUESTED_COLUMN or not (has_codes and _is_above_similar_codes(rows, index))
    if _has_legal_form(row) or _is_annotation(row) and not _count_known_names(row, hints):
        return False
    has_type_contrast = False
    for column_index, value in enumerate(row.values):
        below = _list_values_below(rows, index, column_index) if value.strip() else []
        # "Supplier" above "Customer" is a category, not a column name.
        if hints.is_known_name(value) and 2 * sum(map(hints.is_known_name, below)) <= max(len(below) - 1, 0):
            return True
        has_type_contrast |= bool(below) and not any(map(str.isdigit, value)) and all(map(is_code, below))
    if _is_above_similar_codes(rows, index):
        return False
    has_identifier_style = all(_IDENTIFIER_PATTERN.fullmatch(value.strip()) for value in row.nonblank_values)
    values_below = [value for lower in rows[index + 1 :][:_COMPARED_ROW_COUNT] for value in lower.nonblank_values]
    return has_type_contrast or (has_identifier_style and any(value != value.lower() for value in values_below))


def _list_values_below(rows: Sequence[SampleRow], index: int, column_index: int) -> list[str]:
    values = (row.values[column_index] for row in rows[index + 1 :] if column_index < len(row.values))
    return list(islice(filter(str.strip, values), _COMPARED_ROW_COUNT))


def _is_above_similar_codes(rows: Sequence[SampleRow], index: int) -> bool:
    return any(
        is_code(upper) and upper.strip() and _mask_digits(upper) == _mask_digits(lower)
        for lower_row in rows[index + 1 :][:_COMPARED_ROW_COUNT]
        for upper, lower in zip(rows[index].values, lower_row.values, strict=False)
    )


def _mask_digits(value: str) -> str:
    return re.sub(r"\d+", "0", value.strip())


def _has_table_width(rows: Sequence[SampleRow], index: int, median_width: int, hints: HeaderHints) -> bool:
    """Return whether a header-like row is wide enough to be the header rather than a title or a parameter."""
    row = rows[index]
    if len(row.nonblank_values) == 1:  # ",name", or "name," above an unnamed column
        return hints.score_row(row) >= (STRONG_EVIDENCE if row.values[0].strip() else WEAK_EVIDENCE)
    if _is_preamble(rows, index, hints) or _is_annotation(row) and hints.score_row(row) < STRONG_EVIDENCE:
        return False
    return 2 * len(row.nonblank_values) > median_width or _count_known_names(row, hints) > 0


def _is_above_header(rows: Sequence[SampleRow], index: int, hints: HeaderHints) -> bool:
    """Return whether a row is a title or a row of group names, directly above a wider row of column names."""
    if index + 1 == len(rows) or any(map(is_code, rows[index].nonblank_values)):
        return False
    row, next_row = rows[index : index + 2]
    if len(next_row.nonblank_values) <= len(row.nonblank_values) or _has_legal_form(row):
        return False
    if any(map(is_code, next_row.nonblank_values)) or not _is_header(rows, index + 1, hints):
        return False
    return hints.score_row(next_row) > hints.score_row(row) or _count_known_names(next_row, hints) > 1


def _is_preamble(rows: Sequence[SampleRow], index: int, hints: HeaderHints) -> bool:
    """Return whether a row of several values is a row of group names, or a parameter such as "Company,Acme Ltd"."""
    if _is_above_header(rows, index, hints):
        return True
    label = rows[index].nonblank_values[0]
    if not (_TITLE_PATTERN.search(label) or hints.score_value(label) >= WEAK_EVIDENCE):
        return False
    if _count_known_names(rows[index], hints) > 1:
        return False
    # A block of parameters ends at a blank line, above a header that has more values.
    return any(
        _is_after_blank_line(rows, later_index)
        and len(rows[later_index].nonblank_values) > len(rows[index].nonblank_values)
        and _count_known_names(rows[later_index], hints) > 0
        and _is_header(rows, later_index, hints)
        for later_index in range(index + 1, min(len(rows), _MAX_PREAMBLE_ROWS + 1))
    )
