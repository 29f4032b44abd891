"""Survivorship: the criteria by which one row represents its cluster in the golden list."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.tables.column_lookup import find_column, is_result_column
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.dates import rank_dates
from matcher.io.tables.locales import find_currencies, find_month_numbers
from matcher.io.tables.numbers import InvalidNumberError, NumberColumn
from matcher.io.tables.row_keys import clean_values
from matcher.runtime.arrays import (
    BoolArray,
    FloatArray,
    Int64Array,
    IntArray,
    compute_offsets,
    to_bool_mask,
)

ORDERED_DTYPE_KINDS = "biufmM"  # booleans, numbers, timedeltas and datetimes

_BLANK_PATTERN = r"^(|-+|0000[-/.]00[-/.]00( 00:00:00)?|00[-/.]00[-/.]0000|NULL|#N/A)$"
_CODE_PATTERN = r"^[A-Za-z]\d+$"  # grades such as B2, if all have one length
_MAX_MONTH_NAMES = 24
_MAX_QUOTED_LENGTH = 40


def rank_values(
    column: "pd.Series[Any]", placeholders: pa.Array, parameter: str, decimal_mark: str | None = None
) -> FloatArray:
    """Return numbers that sort like the values of `column`, with NaN for a blank or one of `placeholders`.

    Args:
        parameter: The keyword that selected `column`.
        decimal_mark: Used if the values fit both "." and ",".

    Raises:
        MatcherError: The values have inconsistent formats or units, or their order depends on the locale.
    """
    if column.dtype.kind in ORDERED_DTYPE_KINDS:
        return column.rank(method="dense").to_numpy(np.float64, na_value=np.nan)
    encoded = pc.dictionary_encode(clean_values(to_strings(column)))
    values = encoded.dictionary
    is_blank = to_bool_mask(pc.is_in(pc.utf8_lower(values), placeholders)) & ~_match_pattern(values, r"\d")
    is_blank |= _match_pattern(values, _BLANK_PATTERN)
    ranks = np.full(len(values), np.nan)
    try:
        ranks[~is_blank] = _rank_strings(values.filter(~is_blank), decimal_mark)
    except MatcherError as error:
        raise MatcherError("The ", Parameter(parameter), f" column {column.name!r} ", error.message) from None
    return ranks[encoded.indices.to_numpy()]


def _match_pattern(values: pa.Array, pattern: str) -> BoolArray:
    return to_bool_mask(pc.match_substring_regex(values, pattern))


def _rank_array(values: pa.Array) -> FloatArray:
    return np.asarray(pc.rank(values, tiebreaker="dense").to_numpy(), np.float64)


def _quote_value(values: pa.Array, index: int | np.integer[Any]) -> str:
    return repr(values[int(index)].as_py()[:_MAX_QUOTED_LENGTH])


def _rank_strings(values: pa.Array, decimal_mark: str | None) -> FloatArray:
    if not _match_pattern(values, r"\pN").any():
        if 1 < len(values) <= _MAX_MONTH_NAMES and len(find_month_numbers(values.to_pylist())) == len(values):
            _raise_invalid_value(values, 0)  # months without a year
        return _rank_array(values)
    if len(pc.unique(pc.utf8_length(values))) == 1 and _match_pattern(values, _CODE_PATTERN).all():
        return _rank_array(values)
    # A date such as 12.2023 or Sep-23 is also a number with a unit, so dates come first.
    strings = values.to_pandas()
    if not np.isnan(rank_dates(strings[:1])).all():
        rankings = rank_dates(strings)
        if valid_rankings := [ranks for ranks in rankings if not np.isnan(ranks).any()]:
            return _select_common_ranking(valid_rankings, values, "write dates as 2025-01-31.")
        if not _match_pattern(values, r"^\d*\.?\d+$").all():
            _raise_invalid_value(values, min(map(np.isnan, rankings), key=np.count_nonzero).argmax())
    try:
        numbers = NumberColumn(values)
        marks = [decimal_mark] if decimal_mark in numbers.decimal_marks else numbers.decimal_marks
        if numbers.ambiguous_row is None or (decimal_mark is None and numbers.is_grouped_by_commas()):
            marks = marks[:1]
        decimals = [numbers.to_decimals(mark) for mark in marks]
    except InvalidNumberError as error:
        _raise_invalid_value(values, error.row_indices[-1] if error.is_mixed else error.row_indices[0])
    _validate_units(numbers, values)
    hint = ("set the decimal mark with ", Parameter("decimal"), ".")
    return _select_common_ranking(list(map(_rank_array, decimals)), values, *hint)


def _validate_units(numbers: NumberColumn, values: pa.Array) -> None:
    """Require one unit. A currency may be omitted from some values, but not a multiplier, as in 900 and 1k."""
    if not numbers.units:
        return
    (first_unit, first_row), *other_units = numbers.units.items()
    for unit, row in other_units:
        if not find_currencies(unit) & find_currencies(first_unit):
            quoted_values = f"{_quote_value(values, first_row)} and {_quote_value(values, row)}"
            raise MatcherError(f"contains {quoted_values}, which have different units.")
    # The hyphen in INV-9 or 9-Sep is not a minus sign.
    if not find_currencies(first_unit) and _match_pattern(values, r"\pL-\d|\d-\pL|^[-+\d.,]*[1-9][\d.,]*$").any():
        _raise_invalid_value(values, first_row)


def _raise_invalid_value(values: pa.Array, index: int | np.integer[Any]) -> NoReturn:
    raise MatcherError(
        f"contains {_quote_value(values, index)}, which cannot be ordered with its other values; "
        "write dates as 2025-01-31 and numbers as 1234.5."
    ) from None


def _select_common_ranking(rankings: list[FloatArray], values: pa.Array, *hint: str | Parameter) -> FloatArray:
    is_ambiguous = rankings[0] != rankings[-1]
    if is_ambiguous.any():
        quoted_value = _quote_value(values, is_ambiguous.argmax())
        raise MatcherError(f"contains values such as {quoted_value} that can be read in two ways; ", *hint)
    return rankings[0]


MEMBER_SEPARATOR = "|"


class KeepRule(NamedTuple):
    column_name: Hashable
    is_max: bool


def parse_keep_rule(frame: pd.DataFrame, keep: str) -> KeepRule:
    """Parse `COLUMN:max` or `COLUMN:min`.

    Raises:
        MatcherError: `keep` has another form, or `frame` has no such column.
    """
    column_name, _, direction = str(keep).rpartition(":")
    direction = direction.strip().lower()
    if direction not in ("max", "min"):
        raise MatcherError(Parameter("keep"), f" takes COLUMN:max or COLUMN:min, not {keep!r}.")
    return KeepRule(find_column(frame, column_name, parameter="keep"), direction == "max")


def inspect_rows(frame: pd.DataFrame, placeholders: pa.Array, markers: list[str]) -> tuple[Int64Array, BoolArray]:
    """Measure the completeness and status of each row, ignoring result columns.

    Args:
        frame: The input table.
        placeholders: Lowercase values that count as blank.
        markers: Lowercase retirement markers. A phrase ("do not use") matches anywhere in a value, and a single word
            ("blocked") only the whole value.

    Returns:
        Each row's number of non-blank values, and whether any of its values has a retirement marker.
    """
    patterns = _build_marker_patterns(markers)
    filled_counts = np.zeros(len(frame), np.int64)
    is_retired = np.zeros(len(frame), bool)
    for column_name, column in frame.items():
        if is_result_column(column_name):
            continue
        if column.dtype.kind in ORDERED_DTYPE_KINDS:
            filled_counts += column.notna().to_numpy()
            continue
        values = pc.utf8_lower(pc.utf8_trim_whitespace(to_strings(column)))
        filled_counts += to_bool_mask(pc.and_not(pc.not_equal(values, ""), pc.is_in(values, placeholders)))
        for pattern in patterns:
            is_retired |= to_bool_mask(pc.match_substring_regex(values, pattern))
    return filled_counts, is_retired


def mark_blank_values(column: "pd.Series[Any]", placeholders: pa.Array) -> BoolArray:
    """Mark the missing and empty values, and those of the lowercase `placeholders` that are not numbers."""
    if column.dtype.kind in ORDERED_DTYPE_KINDS:
        return column.isna().to_numpy()
    values = pc.utf8_lower(pc.utf8_trim_whitespace(to_strings(column)))
    return to_bool_mask(
        pc.or_(pc.equal(values, ""), pc.and_not(pc.is_in(values, placeholders), pc.utf8_is_digit(values)))
    )


def _build_marker_patterns(markers: list[str]) -> list[str]:
    # The character classes are ASCII: Unicode ones, repeated for each phrase, make the search a hundred times as slow.
    patterns = []
    if phrases := "|".join(re.escape(marker).replace(r"\ ", "[ _.-]+") for marker in markers if " " in marker):
        patterns.append(f"(^|[^a-z])({phrases})([^a-z]|$)")
    if words := "|".join(re.escape(marker) for marker in markers if " " not in marker):
        patterns.append(f"^[ -/:-@]*({words})[ -/:-@]*$")
    return patterns


def join_member_ids(ids: pa.Array, survivor_of_row: IntArray) -> pa.Array:
    """Return for each survivor, in row order, the sorted ids of its cluster as one string."""
    table = pa.table({"survivor": survivor_of_row, "id": ids})
    sorted_ids = ids.take(pc.sort_indices(table, [("survivor", "ascending"), ("id", "ascending")]))
    sizes = np.bincount(survivor_of_row)
    members = pa.LargeListArray.from_arrays(compute_offsets(sizes[sizes > 0]), sorted_ids)
    return pc.binary_join(members, pa.scalar(MEMBER_SEPARATOR, pa.large_string()))
