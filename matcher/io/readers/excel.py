"""Reader for xlsx, xlsb, xls and ods workbooks. Each cell keeps its type, unless it is displayed as a code."""

import datetime
import io
import struct
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.readers.header_detection import (
    LEADING_ROW_COUNT,
    REQUESTED_COLUMN,
    WEAK_EVIDENCE,
    HeaderHints,
    SampleRow,
    find_table_start,
)
from matcher.io.readers.ods_layout import scan_ods_layouts
from matcher.io.readers.office_package import normalize_package
from matcher.io.readers.sheet_layout import MergedRange, SheetLayout, find_format_currency, format_padded_integer
from matcher.io.readers.source import (
    OLE_SIGNATURE,
    Dialect,
    SizeLimits,
    Source,
    build_column_names,
    validate_column_count,
)
from matcher.io.readers.xlsb_layout import scan_xlsb_layouts
from matcher.io.readers.xlsx_layout import scan_xlsx_layouts
from matcher.io.tables.column_lookup import format_column_names, is_identifier_column, normalize_column_name
from matcher.io.tables.conversion import MAX_EXACT_INTEGER, format_value
from matcher.io.tables.formatting import format_count
from matcher.io.tables.locales import find_currencies
from matcher.io.tables.numbers import InvalidNumberError, NumberColumn
from matcher.runtime.arrays import BoolArray, IntArray, to_string_array

_SHEET_SELECTION_ROW_COUNT = 20
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_PARSING_ERRORS = (*_ARCHIVE_ERRORS, CalamineError, ParseError, struct.error, LookupError, ValueError)


def read_workbook(
    data: bytes, *, sheet: str | None, hidden: str | None, hints: HeaderHints, limits: SizeLimits
) -> Source:
    with _translate_parsing_errors():
        workbook, layouts = _open_workbook(data, limits)
        load_merged_cells = all(layout.merged_ranges is None for layout in layouts.values())
        with workbook:
            if sheet is None:
                worksheet, notes = _infer_sheet(workbook, hints, load_merged_cells)
            else:
                sheet_name = _find_sheet_name(workbook, sheet)
                worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=load_merged_cells)
                notes = []
    validate_column_count(worksheet.width)
    layout = layouts.get(worksheet.name, SheetLayout())
    merged_ranges = worksheet.merged_cell_ranges if load_merged_cells else layout.merged_ranges or []
    grid = _read_grid(worksheet, layout, merged_ranges, limits)
    leading_rows = _sample_rows(grid)
    if not leading_rows:
        _validate_formulas(layout, first_line=1)
        raise MatcherError(f"the sheet {worksheet.name!r} is empty.")
    first_line, has_header, header_notes = find_table_start(leading_rows, hints)
    _validate_formulas(layout, first_line)
    # A tuple or an iterator for each row would make the garbage collector traverse the grid many times.
    lines = [line for line, _ in _iter_nonblank_rows(grid) if line >= first_line]
    rows = [grid[line - 1] for line in lines]
    all_columns = (list(map(itemgetter(index), rows)) for index in range(len(grid[0])))
    columns = {index: values for index, values in enumerate(all_columns) if values.count(None) < len(values)}
    header = [format_value(_convert_cell(values[0])) if has_header else "" for values in columns.values()]
    column_names, name_notes = build_column_names(header, has_header=has_header)
    data_ranges = [(first, last) for first, last in merged_ranges if first[0] + 1 >= first_line + has_header]
    name_of_column = dict(zip(columns, column_names, strict=True))
    notes += header_notes + name_notes + _fill_merged_columns(columns, name_of_column, lines, data_ranges)
    frame = pd.DataFrame(
        {name: _build_series(values[has_header:]) for name, values in zip(column_names, columns.values(), strict=True)}
    )
    if skipped_count := lines[-1] - lines[0] + 1 - len(lines):
        notes.append(f"skipped {format_count(skipped_count, 'empty row')}.")
    line_numbers = np.array(lines[has_header:], np.int64)
    is_hidden_row = _mark_ranges(layout.hidden_rows, len(grid))[line_numbers - 1]
    is_hidden_column = _mark_ranges(layout.hidden_columns, len(grid[0]))[list(columns)]
    if is_hidden_row.any() or is_hidden_column.any():
        hidden_names = frame.columns[is_hidden_column].tolist()
        notes.append(_describe_hidden(line_numbers[is_hidden_row].tolist(), hidden_names, hidden))
        if hidden == "skip":
            frame = frame.loc[~is_hidden_row, ~is_hidden_column].reset_index(drop=True)
            line_numbers = line_numbers[~is_hidden_row]
    return Source(
        frame=frame,
        dialect=Dialect(encoding="utf-8-sig"),
        notes=notes,
        compute_line_numbers=lambda: line_numbers,
        has_header=has_header,
        format_currencies=_find_format_currencies(layout, name_of_column, line_numbers),
    )


def sample_sheets(data: bytes) -> dict[str, list[SampleRow]]:
    """Return the first non-empty rows of every worksheet, including hidden ones."""
    with _translate_parsing_errors(), _open_workbook(data, SizeLimits(len(data)))[0] as workbook:
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        return {name: _sample_sheet(workbook.get_sheet_by_name(name, load_merged_cells=False)) for name in names}


def read_app_version(data: bytes) -> str | None:
    """Return the version of the program that saved the workbook."""
    with _translate_parsing_errors(), _open_workbook(data, SizeLimits(len(data)))[0] as workbook:
        return workbook.workbook_properties.app_version


@contextmanager
def _translate_parsing_errors() -> Iterator[None]:
    try:
        yield
    except MatcherError:
        raise
    except _PARSING_ERRORS as error:
        raise MatcherError("the workbook is damaged, truncated or has a password; save it again as .xlsx.") from error


def _open_workbook(data: bytes, limits: SizeLimits) -> tuple[CalamineWorkbook, dict[str, SheetLayout]]:
    """Return the workbook and each sheet's layout by name. The scan checks `limits` before calamine allocates."""
    if data.startswith(OLE_SIGNATURE):
        from matcher.io.readers.xls_layout import scan_xls_layouts

        layouts = scan_xls_layouts(data, limits)
        return CalamineWorkbook.from_filelike(io.BytesIO(data)), layouts
    scanners = {
        "xl/workbook.xml": scan_xlsx_layouts,
        "xl/workbook.bin": scan_xlsb_layouts,
        "content.xml": scan_ods_layouts,
    }
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.validate_byte_count(sum(member.file_size for member in archive.infolist()))
        data = normalize_package(archive) or data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        member_name = next(filter(archive.namelist().__contains__, scanners), None)
        if member_name is None:
            raise MatcherError("it is a zip archive or a workbook in another format; extract it, or save it as .xlsx.")
        layouts = scanners[member_name](archive, limits)
        try:
            return CalamineWorkbook.from_filelike(io.BytesIO(data)), layouts
        except CalamineError:  # Unlike Excel, it rejects an archive whose two copies of a member's header differ.
            data = normalize_package(archive, is_forced=True) or data
            return CalamineWorkbook.from_filelike(io.BytesIO(data)), layouts


def _find_sheet_name(workbook: CalamineWorkbook, requested: str) -> str:
    names = workbook.sheet_names
    matches = [name for name in names if normalize_column_name(name) == normalize_column_name(requested)]
    matches = matches or [name for number, name in enumerate(names, 1) if str(number) == str(requested)]
    if not matches:
        raise MatcherError(
            f"it has no sheet {requested!r} for ",
            Parameter("sheet"),
            f"; its sheets are {', '.join(map(repr, names))}.",
        )
    return matches[0]


def _infer_sheet(
    workbook: CalamineWorkbook, hints: HeaderHints, load_merged_cells: bool
) -> tuple[CalamineSheet, list[str]]:
    """Return the only visible non-empty sheet, or else the only one with a column of company names, and notes."""
    scores = {}
    best_sheet = None
    for metadata in workbook.sheets_metadata:
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=load_merged_cells)
            if leading_rows := _sample_sheet(sheet):
                score = max(map(hints.score_row, leading_rows[:_SHEET_SELECTION_ROW_COUNT]))
                scores[metadata.name] = score if score == REQUESTED_COLUMN else min(score, WEAK_EVIDENCE)
                if best_sheet is None or scores[metadata.name] > scores[best_sheet.name]:
                    best_sheet = sheet
    if best_sheet is None:
        raise MatcherError("it is empty.")
    tied_names = [name for name, score in scores.items() if score == scores[best_sheet.name]]
    if len(tied_names) > 1:
        raise MatcherError(
            "it has several sheets; choose one with ", Parameter("sheet"), f": {', '.join(map(repr, tied_names))}."
        )
    if len(scores) == 1:
        return best_sheet, []
    return best_sheet, [Message(f"read the sheet {best_sheet.name!r} (", Parameter("sheet"), " chooses another).")]


def _read_grid(
    sheet: CalamineSheet, layout: SheetLayout, merged_ranges: Sequence[MergedRange], limits: SizeLimits
) -> list[list[Any]]:
    """Return the rows from cell A1, with codes as they are displayed, and merged values repeated in each row."""
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    width = len(grid[0]) if grid else 0
    for (row, column), number_format in layout.number_formats.items():
        if find_format_currency(number_format):
            continue
        value = _convert_cell(grid[row][column]) if row < len(grid) and column < width else None
        if type(value) is int and value >= 0:
            grid[row][column] = format_padded_integer(value, number_format)
    filled_bytes = 0
    for (first_row, column), (last_row, last_column) in merged_ranges:
        if first_row < len(grid) and column < width:
            value = grid[first_row][column]
            covered_rows = grid[first_row : last_row + 1]
            filled_bytes += len(covered_rows) * (min(last_column, width) + 1 - column) * len(str(value))
            limits.validate_byte_count(filled_bytes)
            for values in covered_rows:
                if values.count(None) < width:  # A merge that only makes one record taller adds no row.
                    values[column] = value
    return grid


def _fill_merged_columns(
    columns: dict[int, list[Any]], column_names: dict[int, str], lines: Sequence[int], ranges: Sequence[MergedRange]
) -> list[str]:
    """Repeat each merged value in the other non-empty columns that it covers, and return a note.

    A number stays in its first row only, unless its column identifies something, because a sum would multiply it.
    """
    for (first_row, first_column), (last_row, last_column) in ranges:
        start, stop = bisect_left(lines, first_row + 1), bisect_right(lines, last_row + 1)
        if first_column not in columns or start == stop:
            continue
        values = columns[first_column]
        if _is_quantity(values[start]) and not is_identifier_column(column_names[first_column]):
            values[start + 1 : stop] = [None] * (stop - start - 1)
        for column in range(first_column + 1, last_column + 1):
            if column in columns:
                columns[column][start:stop] = values[start:stop]
    count = format_count(len(ranges), "merged range")
    return [f"repeated the value of {count} in every covered cell, unless it is a quantity."] if ranges else []


def _is_quantity(value: Any) -> bool:
    if not isinstance(value, str):
        return type(value) in (int, float)
    try:
        return any(map(str.isdigit, value)) and all(map(find_currencies, NumberColumn(to_string_array([value])).units))
    except InvalidNumberError:
        return False


def _find_format_currencies(layout: SheetLayout, column_names: dict[int, str], lines: IntArray) -> dict[str, pa.Array]:
    """Return, for each column with a currency format, the currency that each row displays, or null."""
    currencies_by_line: dict[str, dict[int, str]] = {}
    for (row, column), number_format in layout.number_formats.items():
        if column in column_names and (currency := find_format_currency(number_format)):
            currencies_by_line.setdefault(column_names[column], {})[row + 1] = currency
    return {
        name: pa.array(map(currencies.get, lines.tolist()), pa.large_string())
        for name, currencies in currencies_by_line.items()
    }


def _validate_formulas(layout: SheetLayout, first_line: int) -> None:
    if cells := [(row, column) for row, column in layout.uncached_formulas if row + 1 >= first_line]:
        row, column = min(cells)
        raise MatcherError(
            f"it has {format_count(len(cells), 'formula')} with no stored result, from row {row + 1}, column "
            f"{column + 1}; open it in a spreadsheet and save it, so that the results are calculated."
        )


def _mark_ranges(ranges: Iterable[range], size: int) -> BoolArray:
    mask = np.zeros(size, bool)
    for indices in ranges:
        mask[indices.start : indices.stop] = True
    return mask


def _describe_hidden(lines: Sequence[int], column_names: Sequence[str], hidden: str | None) -> str:
    parts = [f"{format_count(len(lines), 'hidden row')} (from row {lines[0]})"] if lines else []
    if column_names:
        parts.append(f"{format_count(len(column_names), 'hidden column')} ({format_column_names(column_names)})")
    description = " and ".join(parts)
    if hidden == "skip":
        return f"skipped {description}."
    return Message(f"included {description} (", Parameter("hidden", "skip"), " does not).")


def _iter_nonblank_rows(rows: Iterable[list[Any]]) -> Iterator[tuple[int, list[Any]]]:
    """Yield each non-blank row's 1-based number and values."""
    for line, values in enumerate(rows, 1):
        if values.count(None) == len(values):
            continue
        for value in values:
            if value is not None and str(value).strip():
                yield line, values
                break


def _sample_sheet(sheet: CalamineSheet) -> list[SampleRow]:
    return [] if sheet.start is None else _sample_rows(sheet.iter_rows(preserve_errors=True, empty_as_none=True))


def _sample_rows(rows: Iterable[list[Any]]) -> list[SampleRow]:
    leading_rows = islice(_iter_nonblank_rows(rows), LEADING_ROW_COUNT)
    return [SampleRow(line, [format_value(_convert_cell(value)) for value in values]) for line, values in leading_rows]


def _convert_cell(value: Any) -> Any:
    """Convert an error such as #N/A to its text, and 12.0 to 12, because a workbook stores every number as a float."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= MAX_EXACT_INTEGER:
        return int(value)
    return value.value if isinstance(value, CellError) else value


def _build_series(values: Sequence[Any]) -> "pd.Series[Any]":
    if set(map(type, values)) & {float, CellError}:
        values = list(map(_convert_cell, values))
    value_types = set(map(type, values)) - {type(None)}
    if value_types <= {str}:
        return pa.array(values, pa.large_string()).fill_null("").to_pandas()
    if value_types == {datetime.date, datetime.datetime}:  # Midnight is read as a date.
        return pd.Series(values, dtype="datetime64[us]")
    if len(value_types) == 1 or value_types == {int, float}:
        return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values)))
    return pd.Series(values, dtype=object)
