"""What a spreadsheet does to the values of a CSV file: it evaluates formulas, and reformats numbers and dates."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import UInt8Array, get_utf8_buffers

_FORMULA_PREFIX_PATTERN = r"[\x00-\x20]*[-=+@＝＋－＠]"
# Signed numbers, phone numbers and dashes contain no function name or cell reference, so they need no escaping.
_SAFE_VALUE_PATTERN = r"^\s*[-+][-+0-9\s\pZ\p{Sc}().,/%']*(\d[eE][-+]?\d+|\d ?(?i:x|ext\.?) ?\d+)?\s*$"
_FULLWIDTH_LEAD_BYTE = "＝".encode()[0]
_CAN_START_FORMULA = np.zeros(256, bool)  # indexed by a value's first byte
_CAN_START_FORMULA[[*range(ord(" ") + 1), *b"-=+@", _FULLWIDTH_LEAD_BYTE]] = True


def escape_formulas(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Prefix an apostrophe to each value that a spreadsheet would evaluate.

    Returns:
        The column and the number of escaped values. A column of any type but `large_string` is unchanged.
    """
    if not pa.types.is_large_string(column.type):
        return column, 0
    chunks = []
    escaped_count = 0
    for strings in column.chunks:
        # The first byte excludes nearly every value, much faster than a regex does.
        candidate_indices = np.flatnonzero(_CAN_START_FORMULA.take(_get_first_bytes(strings)))
        if len(candidate_indices):
            candidates = strings.take(candidate_indices)
            is_formula = pc.and_not(
                pc.match_substring_regex(candidates, "^" + _FORMULA_PREFIX_PATTERN),
                pc.match_substring_regex(candidates, _SAFE_VALUE_PATTERN),
            ).fill_null(False)
            if is_formula.true_count:
                mask = np.zeros(len(strings), bool)
                mask[candidate_indices] = is_formula.to_numpy(zero_copy_only=False)
                escaped = pc.binary_replace_slice(candidates.filter(is_formula), 0, 0, "'")
                strings = pc.replace_with_mask(strings, pa.array(mask), escaped)
                escaped_count += is_formula.true_count
        chunks.append(strings)
    return pa.chunked_array(chunks, column.type), escaped_count


def unescape_formulas(strings: pa.Array) -> pa.Array:
    """Remove the escaping, so that `'=Plus Ltd` equals `=Plus Ltd`.

    Apply it to both sides of a comparison, because the original value may also start with an apostrophe.
    """
    return _replace_selected(strings, pc.starts_with(strings, "'"), f"^'+({_FORMULA_PREFIX_PATTERN})")


def _replace_selected(strings: pa.Array, is_selected: pa.Array, pattern: str) -> pa.Array:
    """Replace `pattern` by its first group. Few values are selected, and usually none changes, so nothing is copied."""
    is_selected = is_selected.fill_null(False)
    selected = strings.filter(is_selected)
    replaced = pc.replace_substring_regex(selected, pattern, r"\1", max_replacements=1)
    return strings if replaced.equals(selected) else pc.replace_with_mask(strings, is_selected, replaced)


def _get_first_bytes(strings: pa.LargeStringArray) -> UInt8Array:
    """Return each string's first byte, which is arbitrary for an empty string or a null."""
    data, offsets = get_utf8_buffers(strings)
    return data.take(offsets[:-1], mode="clip") if len(data) else np.zeros(len(strings), np.uint8)


SCIENTIFIC_NOTATION_PATTERN = r"^\d([.,]\d+)?[eE]\+\d{1,3}$"  # 7.73E+16
MAX_SIGNIFICANT_DIGITS = 15
_NUMBER_PATTERN = re.compile(r"[-+]?\d{1,40}([.,]\d{1,40})?([eE][-+]?\d{1,3})?", re.ASCII)
_DATE_PATTERN = re.compile(r"(\d{1,4}|[^\W\d]{3,4})([-/. ]+(\d{1,4}|[^\W\d]{3,4})){1,2}")


def strip_leading_zeros(strings: pa.Array) -> pa.Array:
    """Remove a leading plus sign and zeros, and a trailing ".0", from integers. Other strings are unchanged."""
    has_prefix = pc.or_(pc.starts_with(strings, "0"), pc.starts_with(strings, "+"))
    return _replace_selected(strings, pc.or_(has_prefix, pc.ends_with(strings, ".0")), r"^\+?0*(\d+)(\.0)?$")


def is_number_or_date(value: str) -> bool:
    """Return whether a spreadsheet parses `value` as a number or a date, or could have produced it from one."""
    return bool(_NUMBER_PATTERN.fullmatch(value) or (_DATE_PATTERN.fullmatch(value) and any(map(str.isdigit, value))))


def can_be_reformatted_as(original: str, saved: str) -> bool:
    """Return whether saving `original` in a spreadsheet could produce `saved`."""
    if original == saved:
        return True
    if _NUMBER_PATTERN.fullmatch(original) and _NUMBER_PATTERN.fullmatch(saved):
        return _can_be_rounded_to(original, saved)
    if _DATE_PATTERN.fullmatch(original) and _DATE_PATTERN.fullmatch(saved):
        original_parts, saved_parts = map(_extract_date_parts, (original, saved))
        return bool(original_parts and saved_parts) and (original_parts <= saved_parts or saved_parts <= original_parts)
    return False


def _can_be_rounded_to(original: str, saved: str) -> bool:
    original_number, saved_number = (Decimal(value.replace(",", ".")) for value in (original, saved))
    error = abs(original_number - saved_number)
    if re.match(SCIENTIFIC_NOTATION_PATTERN, saved):
        half_last_digit = Decimal(5).scaleb(int(saved_number.as_tuple().exponent) - 1)
        return error <= half_last_digit
    lost_digit_count = len(original_number.as_tuple().digits) - MAX_SIGNIFICANT_DIGITS
    return original_number == saved_number or (
        lost_digit_count > 0 and saved.endswith("0" * lost_digit_count) and error < 10**lost_digit_count
    )


def _extract_date_parts(date: str) -> set[int]:
    """Return the numeric parts of `date`, with the year reduced to two digits."""
    return {int(part) % 100 for part in re.findall(r"\d+", date)}
