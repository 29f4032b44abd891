"""Rank a reference's rows by the `prefer` rules, which break a tie between entities."""

import logging
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import format_list
from matcher.io.tables.column_lookup import find_column, normalize_column_name
from matcher.io.tables.conversion import to_strings
from matcher.resolution.clustering.survivorship import rank_values
from matcher.runtime.arrays import FloatArray, IntArray


class Preference(NamedTuple):
    """`COLUMN=VALUE`, `COLUMN:max` or `COLUMN:min`."""

    column_name: Hashable
    operator: str  # "=", or ":" for an order
    value: str  # normalized like a column name


def parse_preferences(frame: pd.DataFrame, rules: Sequence[str]) -> list[Preference]:
    """Resolve `rules` against the reference `frame`. A column name may itself contain "=" or ":"."""
    column_names = set(map(normalize_column_name, frame.columns))
    preferences = []
    for rule in map(str, rules):
        parses = [
            Preference(rule[:offset], operator, normalize_column_name(rule[offset + 1 :]))
            for offset, operator in enumerate(rule)
            if operator == "=" or (operator == ":" and normalize_column_name(rule[offset + 1 :]) in ("max", "min"))
        ]
        if not parses:
            raise MatcherError(Parameter("prefer"), f" must be COLUMN=VALUE, COLUMN:max or COLUMN:min; got {rule!r}.")
        parse = next((parse for parse in parses if normalize_column_name(parse.column_name) in column_names), parses[0])
        preferences.append(parse._replace(column_name=find_column(frame, parse.column_name, "prefer", "reference")))
    return preferences


def compute_preference_ranks(
    frame: pd.DataFrame, preferences: Sequence[Preference], placeholders: pa.Array
) -> IntArray:
    """Return a rank for each row, 0 for the most preferred. A later preference breaks the ties of the earlier ones."""
    keys = [_compute_sort_keys(frame[preference.column_name], preference, placeholders) for preference in preferences]
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()


def _compute_sort_keys(column: "pd.Series[str]", preference: Preference, placeholders: pa.Array) -> FloatArray:
    """Return keys that are lowest for the preferred rows, and highest for a blank."""
    if preference.operator == ":":
        ranks = rank_values(column, placeholders, "prefer")
        return np.nan_to_num(-ranks if preference.value == "max" else ranks, nan=np.inf)
    encoded = to_strings(column).dictionary_encode()
    values = encoded.dictionary.to_pylist()
    is_other = np.array([normalize_column_name(value) != preference.value for value in values], float)
    if is_other.all():
        logging.getLogger("matcher").warning(
            f"No row has the preferred value {preference.value!r} in the column {column.name!r}, which has "
            f"{format_list(list(map(repr, values)))}."
        )
    return is_other[encoded.indices.to_numpy()]
