"""The review table: pairs of rows side by side."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from matcher.io.tables.row_keys import KeyedTable, build_side_column_names
from matcher.runtime.arrays import BoolArray, IntArray
from matcher.scoring.scale import SCORE_SCALE

SIDES = ("left", "right")


def build_review_table(
    tables: tuple[KeyedTable, KeyedTable],
    row_pairs: tuple[IntArray, IntArray],
    scores: IntArray,
    is_merged: BoolArray,
    reasons: Sequence[str],
) -> pd.DataFrame:
    """Build a table with an empty `decision` column and one row for each pair.

    Args:
        tables: The left and right tables.
        row_pairs: Each pair's row in the left table and in the right table.
        scores: Each pair's fixed-point score.
        is_merged: Whether the run matched each pair.
        reasons: The explanation of each score.
    """
    columns: dict[str, Any] = {
        "decision": pd.array([""] * len(scores), "str"),
        "match_score": scores / SCORE_SCALE,
        "merged": pd.array(np.where(is_merged, "yes", "no"), "str"),
        "reason": pd.array(reasons, "str"),
    }
    side_columns = map(_extract_side_columns, SIDES, tables, row_pairs)
    for corresponding_columns in itertools.zip_longest(*side_columns):
        columns.update(column for column in corresponding_columns if column is not None)
    return pd.DataFrame(columns)


def _extract_side_columns(side: str, table: KeyedTable, rows: IntArray) -> list[tuple[str, Any] | None]:
    """Return the identifying columns as (name, values). A missing id is None, to keep the sides aligned."""
    column_names = [
        (table.name_column, f"{side}_name"),
        (table.id_column, f"{side}_id"),
        *build_side_column_names(side, table, table.identifying_columns).items(),
    ]
    return [
        None if input_name is None else (output_name, table.frame[input_name].array.take(rows))
        for input_name, output_name in column_names
    ]
