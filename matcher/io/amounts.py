"""Read the `amount` column of each input exactly, and mark the rows that are not a company's."""

import numbers
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from babel.numbers import list_currencies

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import InputTable
from matcher.io.sources import CombinedInput
from matcher.io.tables.column_lookup import normalize_column_name
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.locales import find_currencies
from matcher.io.tables.numbers import PRECISION, InvalidNumberError, NumberColumn
from matcher.io.tables.total_rows import mark_total_rows
from matcher.runtime.arrays import BoolArray, IntArray

_CURRENCY_COLUMN_PATTERN = re.compile(
    r"(currency|curr?|ccy|crcy)( ?code)?|waers|währung|devise|moneda|moeda|valuta|waluta"
)
_CONVERTED_WORDS = frozenset(["local", "base", "home", "reporting", "functional", "lc", "lcy", "dmbtr"])
_THREE_DECIMAL_CURRENCIES = frozenset(["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"])
_DECIMAL_POINT_CURRENCIES = frozenset(["USD", "GBP"])  # $1.299 is a unit price, or else pesos
_MAX_QUOTED_LENGTH = 40


@dataclass(frozen=True)
class Amounts:
    """The amount of each row of the combined input.

    Attributes:
        decimals: The exact amounts. A blank is zero.
        currency: The currency as the input writes it, or "".
        is_total_row: Whether the row is a total or a subtotal of other rows.
    """

    column_name: Hashable
    decimals: pa.Array
    currency: str
    is_total_row: BoolArray

    def sum_rows(self, is_selected: BoolArray) -> Decimal:
        total: Decimal = pc.sum(self.decimals.filter(is_selected), min_count=0).as_py()
        return total


class _Cell(NamedTuple):
    table: InputTable
    column_name: Hashable
    row_index: int

    def __str__(self) -> str:
        text = to_strings(self.table.frame[self.column_name].iloc[[self.row_index]])[0].as_py()
        return (
            f"{text[:_MAX_QUOTED_LENGTH]!r} on line {self.table.get_line_number(self.row_index)} of {self.table.title}"
        )


def read_amounts(inputs: CombinedInput, amount: Hashable, decimal_mark: str | None) -> Amounts:
    """Parse the column `amount`. Each input has its own decimal mark, and all must have the same currency.

    Args:
        decimal_mark: Used for an input whose values fit both "." and ",".

    Raises:
        MatcherError: A value is not an amount, the decimal mark is ambiguous, or there are several currencies.
    """
    column_name = inputs.require_column(amount, "amount")
    parts = []
    is_total_row = np.zeros(len(inputs.frame), bool)
    currency_cells: dict[str, _Cell] = {}
    try:
        for table, rows in _split_inputs(inputs):
            decimals, cells = _parse_column(table, column_name, decimal_mark)
            currency_cells = _find_currency_column_cells(table, column_name) | cells | currency_cells
            parts.append((decimals, rows))
            is_total_row[rows] = mark_total_rows(table.frame, inputs.name_column, decimals)
        _validate_one_currency(currency_cells, column_name)
    except MatcherError as error:
        raise MatcherError("The ", Parameter("amount"), f" column {column_name!r} ", error.message) from None
    return Amounts(column_name, _merge_parts(parts).fill_null(0), min(currency_cells, default=""), is_total_row)


def _split_inputs(inputs: CombinedInput) -> Iterator[tuple[InputTable, IntArray]]:
    """Yield each non-empty input and its rows in `inputs.frame`. A previous result is split into its sources."""
    start = 0
    for table in inputs.tables:
        if inputs.source_column is not None and inputs.source_column in table.frame.columns:
            for source, rows in table.frame.groupby(inputs.source_column, dropna=False).indices.items():
                yield (
                    InputTable(table.frame.take(np.asarray(rows)), f"the source {source!r} in {table.title}"),
                    start + np.asarray(rows),
                )
        elif len(table.frame):
            yield table, np.arange(start, start + len(table.frame))
        start += len(table.frame)


def _merge_parts(parts: Sequence[tuple[pa.Array, IntArray]]) -> pa.Array:
    """Combine decimals, each given with its row indices, in row order and at the largest scale."""
    decimal_type = pa.decimal128(PRECISION, max((decimals.type.scale for decimals, _ in parts), default=0))
    merged = pa.concat_arrays([pa.array([], decimal_type), *(decimals.cast(decimal_type) for decimals, _ in parts)])
    return merged.take(np.argsort(np.concatenate([np.zeros(0, np.int64), *(rows for _, rows in parts)]), kind="stable"))


def _mark_typed_numbers(column: "pd.Series[Any]") -> BoolArray:
    """Mark the values that are stored as numbers, whose decimal mark is a point. A workbook mixes them with text."""
    if column.dtype == object:
        return np.fromiter((isinstance(value, numbers.Number) for value in column), bool, len(column))
    dtype = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    return np.full(len(column), pd.api.types.is_numeric_dtype(dtype))


def _format_values(column: "pd.Series[Any]") -> pa.Array:
    if column.dtype.kind == "f":  # `to_strings` would format each float in Python.
        return (
            pa.chunked_array([pa.array(column, from_pandas=True)])
            .combine_chunks()
            .cast(pa.large_string())
            .fill_null("")
        )
    return to_strings(column)


def _parse_column(
    table: InputTable, column_name: Hashable, decimal_mark: str | None
) -> tuple[pa.Array, dict[str, _Cell]]:
    """Return the amounts of one input, and the first cell with each currency."""
    column = table.frame[column_name]
    if isinstance(column, pd.DataFrame):
        raise MatcherError(f"occurs twice in {table.title}.")
    strings = _format_values(column)
    is_typed = _mark_typed_numbers(column)
    parts = []
    currency_cells: dict[str, _Cell] = {}
    for rows, mark in ((np.flatnonzero(is_typed), "."), (np.flatnonzero(~is_typed), decimal_mark)):
        decimals, cells = _parse_rows(table, column_name, strings.take(rows), rows, mark)
        parts.append((decimals, rows))
        currency_cells |= cells
    return _merge_parts(parts), currency_cells


def _parse_rows(
    table: InputTable, column_name: Hashable, strings: pa.Array, rows: IntArray, decimal_mark: str | None
) -> tuple[pa.Array, dict[str, _Cell]]:
    def get_cell(index: int) -> _Cell:
        return _Cell(table, column_name, int(rows[index]))

    try:
        column = NumberColumn(strings)
        for unit, index in column.units.items():
            if not find_currencies(unit):
                raise InvalidNumberError(index)
        mark = column.decimal_marks[0]
        if column.ambiguous_row is not None:
            mark = decimal_mark or _infer_decimal_mark(column, get_cell(column.ambiguous_row))
        return column.to_decimals(mark), {unit: get_cell(index) for unit, index in column.units.items()}
    except InvalidNumberError as error:
        if error.other_row_index is None:
            raise MatcherError(f"contains {get_cell(error.row_index)}, which is not an amount.") from None
        cells = f"{get_cell(error.other_row_index)}, and {get_cell(error.row_index)}"
        raise MatcherError(f"mixes decimal marks: {cells}.") from None


def _infer_decimal_mark(column: NumberColumn, ambiguous_cell: _Cell) -> str:
    """Choose a mark when every separator is followed by three digits: an amount of money has at most two decimals."""
    codes = {code for unit in column.units for code in find_currencies(unit)}
    has_cents = bool(codes) and not codes & _THREE_DECIMAL_CURRENCIES
    if (has_cents and not column.has_decimals(".")) or (not codes and column.is_grouped_by_commas()):
        return "."
    if has_cents and not codes & _DECIMAL_POINT_CURRENCIES and not column.has_decimals(","):
        return ","
    raise MatcherError(
        f"contains {ambiguous_cell}, which can be read in two ways; set the decimal mark with ",
        Parameter("decimal", "."),
        " or ",
        Parameter("decimal", ","),
        ".",
    )


def _find_currency_column_cells(table: InputTable, amount_column: Hashable) -> dict[str, _Cell]:
    """Return the first cell with each value of a currency column, unless the amounts are named as converted."""
    words = re.findall(r"[^\W_]+", normalize_column_name(amount_column))
    if _CONVERTED_WORDS.intersection(words) or list_currencies().intersection(map(str.upper, words)):
        return {}
    cells: dict[str, _Cell] = {}
    for index, column_name in enumerate(table.frame.columns):
        if not _CURRENCY_COLUMN_PATTERN.fullmatch(normalize_column_name(column_name).replace("_", " ")):
            continue
        values = table.read_values(index)
        units = [unit for unit in pc.unique(values).to_pylist() if unit and find_currencies(unit)]
        cells |= {unit: _Cell(table, column_name, pc.index(values, unit).as_py()) for unit in units}
    return cells


def _validate_one_currency(cells: dict[str, _Cell], amount_column: Hashable) -> None:
    # A currency column says which dollar "$" is.
    has_currency_column = any(cell.column_name != amount_column for cell in cells.values())
    units = [unit for unit in cells if not (has_currency_column and unit == "$")]
    for index, left in enumerate(units):
        for right in units[index + 1 :]:
            if not find_currencies(left) & find_currencies(right):
                hint = (
                    " If the amounts are converted, give the currency column another name with ",
                    Parameter("rename"),
                    ".",
                )
                raise MatcherError(
                    f"mixes currencies: {cells[left]}, and {cells[right]}. Convert the amounts to one currency.",
                    *(hint if has_currency_column else ()),
                )
