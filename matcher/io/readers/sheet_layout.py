"""What a worksheet displays beyond its stored values, which is all that calamine reads."""

import functools
import re
from dataclasses import dataclass, field

from matcher.io.tables.locales import is_currency_label

_FORMAT_TOKEN_PATTERN = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|[_*].|.')
_CONDITION_PATTERN = re.compile(r"\[<=(\d+)\]")
_UNQUOTED_LITERALS = "-+() "
_LOCALE_CURRENCY_PATTERN = re.compile(r"\[\$([^-\]]+)")  # [$€-407]
# The ids of the built-in currency formats. In a locale without dollars, a workbook redefines them.
BUILT_IN_FORMATS = dict.fromkeys((5, 6, 7, 8, 42, 44), "$0")

CellIndex = tuple[int, int]  # a row and a column
MergedRange = tuple[CellIndex, CellIndex]  # the first and the last cell


@dataclass
class SheetLayout:
    """Indices are 0-based.

    Attributes:
        number_formats: The format of each cell that displays a code or a currency.
        uncached_formulas: Formulas that were saved without a result.
        merged_ranges: None if calamine reports them.
    """

    hidden_rows: list[range] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)
    number_formats: dict[CellIndex, str] = field(default_factory=dict)
    uncached_formulas: list[CellIndex] = field(default_factory=list)
    merged_ranges: list[MergedRange] | None = None


@functools.lru_cache(maxsize=1024)
def _parse_sections(number_format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _FORMAT_TOKEN_PATTERN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


@functools.lru_cache(maxsize=1024)
def is_zero_padded(number_format: str) -> bool:
    """Return whether `number_format` displays an integer as a code: 000000, 00000-0000 or "V"0000, but not 0.00."""
    tokens = _parse_sections(number_format)[0]
    return tokens.count("0") > 1 and all(len(token) > 1 or token in f"0#{_UNQUOTED_LITERALS}" for token in tokens)


@functools.lru_cache(maxsize=1024)
def find_format_currency(number_format: str) -> str:
    """Return the currency that `number_format` displays: "€" for `0.00 "€"` or `[$€-407]0`, and else ""."""
    if match := _LOCALE_CURRENCY_PATTERN.search(number_format):
        return match[1].strip()
    tokens = _parse_sections(number_format)[0]
    literals = "".join(token.strip('"\\') for token in tokens if token[0] not in "[_*0#?,.").strip(_UNQUOTED_LITERALS)
    return literals if is_currency_label(literals) else ""


def is_code_or_currency(number_format: str) -> bool:
    return is_zero_padded(number_format) or bool(find_format_currency(number_format))


def format_padded_integer(value: int, number_format: str) -> str:
    """Display a non-negative integer in a zero-padded format, whose first section may have a `[<=N]` condition."""
    sections = _parse_sections(number_format)
    condition = _CONDITION_PATTERN.fullmatch(sections[0][0])
    tokens = sections[1] if condition and value > int(condition[1]) and len(sections) > 1 else sections[0]
    digits = list(str(value))
    remaining_count = tokens.count("0") + tokens.count("#")
    if not remaining_count and not "".join(tokens).startswith('"'):  # General
        return str(value)
    parts = []
    for token in reversed(tokens):
        if token in ("0", "#"):
            remaining_count -= 1
            parts.append(digits.pop() if digits else token.strip("#"))
            if not remaining_count:  # The first placeholder takes every digit that is left.
                parts.append("".join(digits))
        elif token[0] not in "[_*":  # colors, conditions and alignment
            parts.append(token[1:] if token[0] == "\\" else token.strip('"'))
    return "".join(reversed(parts))
