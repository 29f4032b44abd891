"""The validity periods of a reference's rows and the dates of the queries, for `valid`.

Both are closed intervals of days, written as the integers YYYYMMDD. A year or a month covers all its days, and a blank
covers every day. A row is a candidate for a query only if their intervals overlap.
"""

import logging
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import format_list
from matcher.io.tables.column_lookup import find_column, normalize_column_name
from matcher.io.tables.dates import parse_dates
from matcher.io.tables.row_keys import KeyedTable
from matcher.runtime.arrays import BoolArray, IntArray, to_bool_mask

_LAST_DAY = 9999_99_99
_OPEN_PATTERN = r"^(|-+|null|#n/a|[0./-]+( 00:00:00)?|present|current|ongoing|open|now)$"
_TIME_PATTERN = r"[T ]\d\d?:\d\d.*$"  # a time zone must not move the day


class Periods(NamedTuple):
    first_days: IntArray
    last_days: IntArray

    def mark_overlaps(self, indices: IntArray, other: "Periods", other_indices: IntArray) -> BoolArray:
        """Return where the period `indices[i]` shares a day with the period `other_indices[i]` of `other`."""
        starts_in_time = self.first_days[indices] <= other.last_days[other_indices]
        return np.asarray(starts_in_time & (other.first_days[other_indices] <= self.last_days[indices]))


def parse_bound_columns(frame: pd.DataFrame, rule: str) -> list[Hashable]:
    """Return the columns FROM and TO of `DATE=FROM:TO` in the reference `frame`. They may themselves contain ":"."""
    query_column, _, bounds = str(rule).partition("=")
    splits = [(bounds[: match.start()], bounds[match.end() :]) for match in re.finditer(":", bounds)]
    splits = [split for split in splits if all(split)]
    if not (query_column and splits):
        raise MatcherError(
            Parameter("valid"),
            f" must be DATE=FROM:TO, a column of the queries and two columns of the reference; got {rule!r}.",
        )
    column_names = set(map(normalize_column_name, frame.columns))
    split = next((split for split in splits if column_names >= set(map(normalize_column_name, split))), splits[0])
    return [find_column(frame, name, "valid", "reference") for name in split]


def get_date_column(rule: str) -> str:
    """Return DATE of `DATE=FROM:TO`."""
    return rule.partition("=")[0]


def read_query_periods(queries: KeyedTable, rule: str, placeholders: pa.Array) -> Periods:
    return read_periods(queries, [find_column(queries.frame, get_date_column(rule), "valid", "queries")], placeholders)


def read_periods(table: KeyedTable, column_names: Sequence[Hashable], placeholders: pa.Array) -> Periods:
    """Return each row's period, from the start of the first of `column_names` to the end of the last.

    Raises:
        MatcherError: A value is neither a date nor blank.
    """
    encoded = pa.concat_arrays([table.read_values(name) for name in column_names]).dictionary_encode()
    folded = pc.utf8_lower(encoded.dictionary)
    is_open = pc.and_not(pc.is_in(folded, placeholders), pc.match_substring_regex(folded, r"\d"))
    is_date = ~to_bool_mask(pc.or_(is_open, pc.match_substring_regex(folded, _OPEN_PATTERN)))
    first_days, last_days = np.zeros(len(folded), np.int32), np.full(len(folded), _LAST_DAY, np.int32)
    subject = " and ".join(map(repr, column_names))
    first_days[is_date], last_days[is_date] = _parse_periods(encoded.dictionary.filter(is_date).to_pandas(), subject)
    codes = encoded.indices.to_numpy().reshape(len(column_names), len(table))
    return Periods(first_days[codes[0]], last_days[codes[-1]])


def _parse_periods(values: "pd.Series[str]", subject: str) -> Periods:
    """If both orders of day and month fit all `values`, each value covers both of its readings."""
    strings = values.str.replace(_TIME_PATTERN, "", regex=True)
    strings = strings.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    is_year, is_month = (strings.str.fullmatch(pattern).to_numpy(bool) for pattern in (r"\d{4}", r"\d{4}-\d\d"))
    readings = parse_dates(strings.mask(is_year, strings + "-01-01"))
    invalid = min((values[dates.isna()].tolist() for dates in readings), key=len)
    if invalid:
        raise MatcherError(
            Parameter("valid"),
            f" needs dates such as 2025-01-31 in {subject}; got {format_list(list(map(repr, invalid)))}.",
        )
    days = np.array(
        [10_000 * dates.dt.year + 100 * dates.dt.month + dates.dt.day for dates in readings if dates.notna().all()]
    )
    first_days, last_days = days.min(axis=0), days.max(axis=0)
    if (is_ambiguous := first_days != last_days).any():
        logging.getLogger("matcher").warning(
            f"Dates such as {values[is_ambiguous].iloc[0]!r} in {subject} can be read day first or month first, so "
            "each covers the days between its two readings. Write them as 2025-01-31."
        )
    return Periods(first_days, last_days + np.select([is_year, is_month], [11_30, 30]))
