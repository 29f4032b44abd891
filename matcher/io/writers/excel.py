"""Writer for Excel workbooks. A string is never converted to a formula, a hyperlink or a number."""

import datetime
import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import compress
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from matcher.errors import MatcherError
from matcher.io.tables.conversion import NON_TEXT_DTYPE_KINDS, format_value, to_strings
from matcher.io.tables.spreadsheet import MAX_SIGNIFICANT_DIGITS

MAX_DATA_ROWS = 1_048_575
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
_MIN_DATE = datetime.date(1900, 3, 1)  # Excel represents earlier dates incorrectly, or not at all
_EPOCH = datetime.datetime(1899, 12, 30)
_DAY = datetime.timedelta(days=1)
_MAX_DISPLAYED_NAME_LENGTH = 60
_ROWS_PER_BATCH = 10_000
_WIDTH_SAMPLE_ROW_COUNT = 200
_COLUMN_PADDING = 3
_MAX_COLUMN_WIDTH = 50
_TEMPORAL_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def validate_worksheet_limits(*, row_count: int, frames: Iterable[pd.DataFrame]) -> None:
    """Raise MatcherError unless a worksheet can store `row_count` rows, and the columns and values of `frames`."""
    _validate_limit(row_count, MAX_DATA_ROWS, "rows of data")
    for frame in frames:
        _validate_limit(frame.shape[1], MAX_COLUMNS, "columns")
        for column_name, column in frame.items():
            if column.dtype.kind not in NON_TEXT_DTYPE_KINDS:
                max_length = max(pc.max(pc.utf8_length(to_strings(column))).as_py() or 0, len(str(column_name)))
                unit = f"characters in a cell of {str(column_name)[:_MAX_DISPLAYED_NAME_LENGTH]!r}"
                _validate_limit(max_length, MAX_CELL_CHARACTERS, unit)


def _validate_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise MatcherError(f"A worksheet is limited to {limit:,} {unit}; got {count:,}. Write a .csv or .parquet file.")


def write_workbook(column_names: Sequence[str], columns: Sequence["pd.Series[Any]"], stream: BinaryIO) -> None:
    """The library is given only strings, numbers and booleans, because it drops or misformats values of other types."""
    import rustpy_xlsxwriter

    cell_columns = {}
    column_formats = {}
    widths = []
    for name, column in zip(column_names, columns, strict=True):
        cell_columns[name], number_format = _convert_column(column)
        if number_format:
            column_formats[name] = rustpy_xlsxwriter.Format().set_num_format(number_format)
        width = max(len(format_value(value)) for value in [name, *column.iloc[:_WIDTH_SAMPLE_ROW_COUNT]])
        widths.append(float(min(width + _COLUMN_PADDING, _MAX_COLUMN_WIDTH)))
    try:
        rustpy_xlsxwriter.write_worksheet(
            _iter_rows(cell_columns),
            stream,
            freeze_row=1,
            bold_headers=True,
            column_widths=widths,
            column_formats=column_formats,
        )
    except BaseException as error:  # If the disk fills, the library panics, and that class cannot be imported.
        if type(error).__name__ != "PanicException" and "(os error" not in str(error):
            raise
        raise OSError(0, "the disk is full, or the temporary directory (TMPDIR or TEMP) is missing or full") from error


def _iter_rows(cell_columns: dict[str, "pd.Series[Any]"]) -> Iterator[dict[str, Any]]:
    """Yield rows, since in a DataFrame the library would turn a boolean among numbers into a number."""
    row_count = max(map(len, cell_columns.values()), default=0)
    if cell_columns and not row_count:  # The header is written with the first row.
        yield dict.fromkeys(cell_columns)
    for start in range(0, row_count, _ROWS_PER_BATCH):
        batch = [
            column.iloc[start : start + _ROWS_PER_BATCH].to_numpy(object).tolist() for column in cell_columns.values()
        ]
        for row in zip(*batch, strict=True):
            yield dict(zip(cell_columns, row, strict=True))


def _convert_column(column: "pd.Series[Any]") -> tuple["pd.Series[Any]", str | None]:
    """Return the column's cells, and a number format if they are serial dates or times."""
    if pd.api.types.infer_dtype(column) == "string":
        return to_strings(column).to_pandas(), None
    codes = np.arange(len(column))
    # Scores and sizes have few distinct values. In other columns, values can be unhashable, or equal as 1 and True are.
    if column.dtype.kind in NON_TEXT_DTYPE_KINDS:
        codes, distinct_values = pd.factorize(column, use_na_sentinel=False)
        column = distinct_values.to_series()
    cells, number_format = _convert_values(column.tolist())
    return pd.Series(cells, dtype=object).take(codes), number_format


def _convert_values(values: list[Any]) -> tuple[list[Any], str | None]:
    cells = list(map(_convert_value, values))
    is_temporal = list(map(_is_representable_time, values))
    if not any(is_temporal):
        return cells, None
    formats = set(map(_get_temporal_format, compress(values, is_temporal)))
    if formats == {_TEMPORAL_FORMATS[datetime.date], _TEMPORAL_FORMATS[datetime.datetime]}:
        formats = {_TEMPORAL_FORMATS[datetime.datetime]}
    if len(formats) > 1 or any(type(cell) is float for cell in cells):  # A column has one format, so dates become text.
        return cells, None
    cells = [_to_serial(value) if flag else cell for value, cell, flag in zip(values, cells, is_temporal, strict=True)]
    return cells, formats.pop()


def _convert_value(value: Any) -> str | float | bool:
    if pd.api.types.is_bool(value):
        return bool(value)
    return float(value) if _is_representable_number(value) else format_value(value)


def _get_temporal_format(value: object) -> str:
    return next(pattern for value_type, pattern in _TEMPORAL_FORMATS.items() if isinstance(value, value_type))


def _to_serial(value: datetime.date | datetime.time | datetime.timedelta) -> float:
    """Return the number of days since Excel's epoch."""
    if isinstance(value, datetime.timedelta):
        return value / _DAY
    if isinstance(value, datetime.time):
        return (datetime.datetime.combine(_EPOCH, value) - _EPOCH) / _DAY
    fraction = _to_serial(value.time()) if isinstance(value, datetime.datetime) else 0.0
    return value.toordinal() - _EPOCH.toordinal() + fraction


def _is_representable_number(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_finite() and len(value.normalize().as_tuple().digits) <= MAX_SIGNIFICANT_DIGITS
    if pd.api.types.is_integer(value):
        return bool(abs(int(value)) < 10**MAX_SIGNIFICANT_DIGITS)
    return pd.api.types.is_float(value) and math.isfinite(value)


def _is_representable_time(value: Any) -> bool:
    if value is pd.NaT or getattr(value, "tzinfo", None):
        return False
    if isinstance(value, datetime.date):
        return value.toordinal() >= _MIN_DATE.toordinal()
    return isinstance(value, datetime.time | datetime.timedelta)
