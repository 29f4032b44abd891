"""Parse a column of numbers exactly, as finance systems write them.

Each value is reduced to its shape, in which every digit but a leading zero is 9. A column has few shapes, so each is
parsed once in Python, and the digits are converted by Arrow.
"""

import re
import unicodedata
from collections.abc import Callable
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import IntArray, build_string_array, compute_offsets, get_utf8_buffers, to_string_array

DECIMAL_MARKS = (".", ",")
PRECISION = 38
MAX_INTEGER_DIGITS = 18
MAX_SCALE = 12  # with MAX_INTEGER_DIGITS, leaves 8 digits of PRECISION for sums
_MAX_EXACT_SCALE = 9  # more decimals are floating-point noise, as in 0.30000000000000004
_FLOAT_CONTEXT = Context(prec=15)
_EXACT_CONTEXT = Context(prec=PRECISION)  # for a decimal that is padded with zeros
_MAX_SHAPE_LENGTH = 80
_MIN_INTEGER_COUNT = 20

_SYMBOL_TRANSLATION = str.maketrans("−–—△▲’ʼ٫٬", "-----''.,", "\u200e\u200f\u061c")
_BLANK_PATTERN = re.compile(r"|null|nan|\\n", re.IGNORECASE)
_DASH_PATTERN = re.compile(r"([^\d-]*)-+([^\d-]*)")  # zero in the accounting format
_VALUE_PATTERN = re.compile(
    r"(?P<prefix>\D*?)(?P<number>(?:(?<![^\W\d_])[.,])?\d(?:[\d.,' ]*\d)?(?:\.(?![-\w]))?)"
    r"(?P<exponent>[eE][-+]?\d{1,2})?(?:[.,:]-+)?(?P<suffix>\D*)"
)
_NUMBER_PATTERNS = {
    decimal_mark: re.compile(
        rf"(?P<integer>\d*|9\d{{0,2}}(?P<group>[{group_mark}' ])(?:(?:\d{{3}}(?P=group))*|(?:\d\d(?P=group))*)\d{{3}})"
        rf"(?:[{decimal_mark}](?P<fraction>\d*))?"
    )
    for decimal_mark, group_mark in (DECIMAL_MARKS, DECIMAL_MARKS[::-1])
}
_SIGNS = dict.fromkeys(["", "+", "DR", "DB", "DEBIT"], 1) | dict.fromkeys(["-", "()", "CR", "CREDIT"], -1)
_SIGN_PATTERN = re.compile(r"[-+()]|\b(?:[CD]R|DB|CREDIT|DEBIT)\b\.?", re.IGNORECASE)


class InvalidNumberError(ValueError):
    """The values at `row_indices` are not numbers or, if `is_mixed`, are two with different decimal marks."""

    def __init__(self, row_indices: list[int], *, is_mixed: bool = False) -> None:
        super().__init__(row_indices)
        self.row_indices = row_indices
        self.is_mixed = is_mixed


class _Shape(NamedTuple):
    sign: int  # 0 if the value has no digits
    unit: str
    scales: dict[str, int]  # the number of decimals under each decimal mark with which the shape is valid
    has_exponent: bool = False


class NumberColumn:
    """The numbers in an array of strings, under each decimal mark that fits them all.

    Args:
        is_unit: Whether text beside a number is valid. By default, any is.

    Attributes:
        units: The text beside the numbers, such as "$" or "kg", each with the first row that has it.
        decimal_marks: The marks with which every value is valid.
        ambiguous_row: The first row whose value depends on the choice among `decimal_marks`, or None.

    Raises:
        InvalidNumberError: A value is not a number, or no decimal mark fits every value.
    """

    def __init__(self, strings: pa.Array, is_unit: Callable[[str], object] = bool) -> None:
        shapes, self._digits = _split_shapes_and_digits(_normalize_digits(strings))
        encoded = pc.dictionary_encode(shapes)
        self._codes: IntArray = encoded.indices.to_numpy()
        # Codes are numbered in order of first occurrence.
        first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(self._codes), prepend=-1)).tolist()
        self._strings = strings
        parsed = list(map(_parse_shape, encoded.dictionary.to_pylist()))
        self._shapes = [shape for shape in parsed if shape and (not shape.unit or is_unit(shape.unit))]
        if len(self._shapes) < len(parsed):
            is_invalid = np.array([not shape or bool(shape.unit and not is_unit(shape.unit)) for shape in parsed])
            raise InvalidNumberError(np.flatnonzero(is_invalid[self._codes]).tolist())
        self.units: dict[str, int] = {}
        rejecting_rows: dict[str, int] = {}
        ambiguous_rows = []
        for row, shape in zip(first_rows, self._shapes, strict=True):
            if shape.unit:
                self.units.setdefault(shape.unit, row)
            for mark in set(DECIMAL_MARKS) - set(shape.scales):
                rejecting_rows.setdefault(mark, row)
            if len(rejecting_rows) == len(DECIMAL_MARKS):
                raise InvalidNumberError(sorted(rejecting_rows.values()), is_mixed=True)
            if len(set(shape.scales.values())) > 1:
                ambiguous_rows.append(row)
        self.decimal_marks = [mark for mark in DECIMAL_MARKS if mark not in rejecting_rows]
        self.ambiguous_row = ambiguous_rows[0] if ambiguous_rows and not rejecting_rows else None

    def is_grouped_by_commas(self) -> bool:
        """Return whether the ambiguous values are a few such as 1,015 among many integers.

        If those were decimals, some other values would have one or two decimal places.
        """
        counts = np.bincount(self._codes)
        integer_count = counts[[shape.sign != 0 and not any(shape.scales.values()) for shape in self._shapes]].sum()
        ambiguous_count = counts[[shape.scales[","] > 0 for shape in self._shapes]].sum()
        return not self.has_decimals(".") and bool(integer_count >= max(_MIN_INTEGER_COUNT, ambiguous_count))

    def list_units(self) -> pa.Array:
        """Return each value's unit, or null."""
        return pa.array([shape.unit or None for shape in self._shapes], pa.large_string()).take(self._codes)

    def has_decimals(self, decimal_mark: str) -> bool:
        return any(shape.scales[decimal_mark] for shape in self._shapes)

    def to_decimals(self, decimal_mark: str) -> pa.Array:
        """Return the values as decimal128, with null for a value that has no digits.

        Raises:
            InvalidNumberError: A value has more than MAX_INTEGER_DIGITS digits before the decimal mark.
        """
        scales = np.array([shape.scales[decimal_mark] for shape in self._shapes], np.int64)
        signs = np.array([shape.sign for shape in self._shapes], np.int64)
        prefixes = pa.array(np.where(signs < 0, "-", ""), pa.large_string(), mask=signs == 0)
        exponents = to_string_array([f"E-{scale}" for scale in scales])
        separator = pa.scalar("", pa.large_string())
        literals = pc.binary_join_element_wise(
            prefixes.take(self._codes), self._digits, exponents.take(self._codes), separator
        )
        is_float = (scales > _MAX_EXACT_SCALE) | np.array([shape.has_exponent for shape in self._shapes], bool)
        scale = int(scales[~is_float].max(initial=0))
        if is_float.any():
            rows = np.flatnonzero(is_float[self._codes])
            values = [
                _round_float(text, decimal_mark, sign)
                for text, sign in zip(self._strings.take(rows).to_pylist(), signs[self._codes[rows]], strict=True)
            ]
            scale = max(scale, *(len(value.partition(".")[2]) for value in values))
            literals = pc.replace_with_mask(literals, pa.array(is_float[self._codes]), to_string_array(values))
        magnitudes = np.abs(literals.cast(pa.float64()).to_numpy(zero_copy_only=False))
        if len(large_rows := np.flatnonzero(magnitudes > 10.0**MAX_INTEGER_DIGITS)):
            raise InvalidNumberError(large_rows.tolist())
        return literals.cast(pa.decimal128(PRECISION, scale))


def _normalize_digits(strings: pa.Array) -> pa.Array:
    """Replace the decimal digits of other scripts with ASCII digits."""
    if pc.all(pc.string_is_ascii(strings)).as_py() is not False:
        return strings
    has_other_digits = pc.match_substring_regex(strings, r"[^\P{Nd}0-9]")
    values = strings.filter(has_other_digits).to_pylist()
    replacements = [re.sub(r"\d", lambda match: str(int(match[0])), value) for value in values]
    return pc.replace_with_mask(strings, has_other_digits, to_string_array(replacements))


def _split_shapes_and_digits(strings: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each string's shape, and its digits alone. `strings` is a large_string array without nulls."""
    if not len(strings):
        return strings, strings
    data, offsets = get_utf8_buffers(strings)
    data = data[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    is_digit = (data >= ord("0")) & (data <= ord("9"))
    follows_digit = np.append(False, is_digit)
    follows_digit[offsets] = False
    shape_data = np.where(is_digit & (follows_digit[:-1] | (data != ord("0"))), np.uint8(ord("9")), data)
    digit_offsets = compute_offsets(is_digit)[offsets]
    return build_string_array(shape_data, offsets), build_string_array(data[is_digit], digit_offsets)


def _normalize_symbols(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text.translate(_SYMBOL_TRANSLATION)).split())


def _parse_shape(text: str) -> _Shape | None:
    text = _normalize_symbols(text)
    if len(text) > _MAX_SHAPE_LENGTH:
        return None
    if _BLANK_PATTERN.fullmatch(text):
        return _Shape(0, "", dict.fromkeys(DECIMAL_MARKS, 0))
    if match := _DASH_PATTERN.fullmatch(text):
        return _Shape(0, "".join(match.groups()).strip(), dict.fromkeys(DECIMAL_MARKS, 0))
    if not (match := _VALUE_PATTERN.fullmatch(text)):
        return None
    affixes = f"{match['prefix']} {match['suffix']}"
    sign = _SIGNS.get("".join(_SIGN_PATTERN.findall(affixes)).upper().rstrip("."))
    is_bracketed = "(" in match["prefix"] and ")" in match["suffix"]
    numbers = {mark: pattern.fullmatch(match["number"]) for mark, pattern in _NUMBER_PATTERNS.items()}
    scales = {mark: len(number["fraction"] or "") for mark, number in numbers.items() if number}
    if sign is None or not scales or ("(" in affixes and not is_bracketed):
        return None
    return _Shape(sign, " ".join(_SIGN_PATTERN.sub("", affixes).split()), scales, bool(match["exponent"]))


def _round_float(text: str, decimal_mark: str, sign: int) -> str:
    """Return a printed float in fixed-point notation, with 15 significant digits and at most MAX_SCALE decimals."""
    match = _VALUE_PATTERN.fullmatch(_normalize_symbols(text))
    assert match is not None
    number = re.sub(rf"[^\d{decimal_mark}]", "", match["number"]).replace(",", ".")
    is_exact = not match["exponent"] and len(number.partition(".")[2].rstrip("0")) <= _MAX_EXACT_SCALE
    value = (_EXACT_CONTEXT if is_exact else _FLOAT_CONTEXT).multiply(
        Decimal(number + (match["exponent"] or "")), int(sign)
    )
    return f"{value:.{MAX_SCALE}f}".rstrip("0").rstrip(".")
