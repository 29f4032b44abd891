"""Parse a column of dates. Each is rewritten year first, and then pandas parses it.

pandas alone would choose the order of day and month for each value separately.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from matcher.io.tables.locales import find_month_numbers
from matcher.runtime.arrays import FloatArray

_CENTURY_PIVOT = 69  # as in POSIX, two-digit years from 69 are in the 1900s
_MAX_DATE_LENGTH = 60
_MAX_DISTINCT_WORDS = 200
_SPACE_PATTERN = "[ \u00a0\u2009\u202f]+"  # CLDR puts a narrow no-break space before "PM" and "г."
_BIDI_MARK_PATTERN = "[\u200e\u200f\u061c]"
_TIME_PATTERN = re.compile(r"(?:,? (?:at |um |à |в |о )?|T)(\d\d?:\d\d.*)$")
_WORD_PATTERN = re.compile(r"[^\W\d_]{3,}")
_IGNORED_PATTERN = re.compile(
    r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b|(?<=\d)(?:st|nd|rd|th|er)\b"
    r"|\b(?:de|del|of)\b|(?<![^\W\d])(?:r|roku|г|год[аи]?|года|р|року|ж|g|gada|m|d)\b\.?|[日일]$",
    re.IGNORECASE,
)
_YEAR = r"(?P<year>\d{4})"
_SHORT_YEAR = r"(?P<year>\d{4}|\d\d)"
_MONTH = r"(?P<month>\d\d?)"
_DAY = r"(?P<day>\d\d?)"
_MONTH_NAME = r"(?P<month_name>[^\W\d_]{3,})"
_QUARTER = r"[QT](?P<quarter>[1-4])"
_GAP = r"[-/., ]*"
_COMMON_FORMATS = (
    rf"{_YEAR}[-/.年년] ?{_MONTH}[-/.月월] ?{_DAY}",
    rf"{_YEAR}[-/年년] ?{_MONTH}[月월]?",
    rf"{_MONTH}[-/]{_YEAR}",
    rf"{_MONTH}\.(?P<year>(?:19|20)\d\d)",
    rf"{_DAY}\. ?{_MONTH}\. ?{_SHORT_YEAR}",  # dots imply that the day is first
    rf"{_DAY}{_GAP}{_MONTH_NAME}{_GAP}{_SHORT_YEAR}",
    rf"{_MONTH_NAME}{_GAP}{_DAY}[-/., ]+{_SHORT_YEAR}",
    rf"{_YEAR}{_GAP}{_MONTH_NAME}{_GAP}{_DAY}?",
    rf"{_YEAR}{_GAP}{_DAY}{_GAP}{_MONTH_NAME}",  # Latvian
    rf"{_MONTH_NAME}{_GAP}{_YEAR}",
    rf"{_MONTH_NAME}\.?(?:[-/]| ?['’]){_SHORT_YEAR}",  # a spreadsheet's mmm-yy
    rf"{_QUARTER}{_GAP}(?:FY)?{_SHORT_YEAR}",
    rf"{_YEAR}{_GAP}{_QUARTER}",
)
_FORMATS_BY_ORDER = [
    [re.compile(pattern) for pattern in (*_COMMON_FORMATS, order)]
    for order in (rf"{_DAY}[-/]{_MONTH}[-/]{_SHORT_YEAR}", rf"{_MONTH}[-/]{_DAY}[-/]{_SHORT_YEAR}")
]
_ISO_PATTERN = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d[\d:.+Z-]*)?"


def rank_dates(strings: "pd.Series[str]") -> list[FloatArray]:
    """Return the ranks of each result of `parse_dates`, with NaN for an invalid value."""
    return [dates.rank().to_numpy(np.float64) for dates in parse_dates(strings)]


def parse_dates(strings: "pd.Series[str]") -> list["pd.Series[Any]"]:
    """Parse `strings`, whose index is unique, as UTC timestamps: day before month, and day after it. NaT if invalid."""
    strings = strings.str.replace(_SPACE_PATTERN, " ", regex=True).str.replace(_BIDI_MARK_PATTERN, "", regex=True)
    is_iso = strings.str.fullmatch(_ISO_PATTERN).to_numpy(bool)
    iso_dates = _parse_timestamps(strings[is_iso], "ISO8601")
    other_strings = strings[~is_iso & (strings.str.len() <= _MAX_DATE_LENGTH).to_numpy(bool)]
    parts = [_TIME_PATTERN.split(text) for text in other_strings]
    dates = [_IGNORED_PATTERN.sub("", part[0]).strip(" ,.") for part in parts]
    words = {word for date in set(dates) for word in _WORD_PATTERN.findall(date)}
    month_numbers = find_month_numbers(words if len(words) <= _MAX_DISTINCT_WORDS else ())
    results = []
    for formats in _FORMATS_BY_ORDER:
        iso_by_date = {date: _format_year_first(date, formats, month_numbers.get) for date in set(dates)}
        rewritten = [
            iso_by_date[date] and " ".join([iso_by_date[date], *part[1:2]])
            for date, part in zip(dates, parts, strict=True)
        ]
        other_dates = _parse_timestamps(pd.Series(rewritten, other_strings.index, dtype=object), "mixed")
        results.append(pd.concat([iso_dates, other_dates]).reindex(strings.index))
    return results


def _parse_timestamps(strings: "pd.Series[Any]", date_format: str) -> "pd.Series[Any]":
    # Sentinels such as 9999-12-31 are outside the range of nanosecond timestamps.
    strings = strings.replace({r"^(2[3-9]|[3-9]\d)\d\d": "2260", r"^(0\d|1[0-6])\d\d": "1680"}, regex=True)
    return pd.to_datetime(strings, format=date_format, errors="coerce", utc=True).dt.as_unit("ns")


def _format_year_first(date: str, formats: list[re.Pattern[str]], find_month: Callable[[str], int | None]) -> str:
    """Return `date` as YYYY-MM-DD, or "" if none of `formats` fits it."""
    match = next(filter(None, (pattern.fullmatch(date) for pattern in formats)), None)
    if match is None:
        return ""
    fields = match.groupdict()
    if "quarter" in fields:
        month = 3 * int(fields["quarter"]) - 2
    else:
        month = int(fields["month"]) if "month" in fields else find_month(fields["month_name"]) or 0
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year += 1900 if year >= _CENTURY_PIVOT else 2000
    return f"{year:04}-{month:02}-{int(fields.get('day') or 1):02}" if 1 <= month <= 12 else ""
