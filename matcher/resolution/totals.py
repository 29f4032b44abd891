"""Sum the amounts by cluster and by group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.amounts import Amounts
from matcher.io.tables.formatting import format_count
from matcher.runtime.arrays import BoolArray, Float64Array, IntArray, combine_chunks, factorize_keys
from matcher.runtime.hashing import hash_strings

_LARGEST_COUNT = 10  # listed in the summary
_MAX_INT64 = 2**63 - 1


def build_totals(amounts: Amounts, is_named: BoolArray, label_of_row: IntArray, columns: Mapping[str, Any]) -> pa.Table:
    """Return one row for each cluster, largest total first. Total rows and rows with no name are left out.

    Args:
        columns: The result columns of each row. If they include `group_id`, the groups are summed too.
    """
    rows = np.flatnonzero(is_named & ~amounts.is_total_row)
    first_indices, codes = factorize_keys(label_of_row[rows].astype(np.int64))
    sums = _sum_by_code(amounts.decimals.take(rows), codes, first_indices)
    # Ties stay in label order, which does not depend on row order.
    order = np.argsort(-_to_floats(sums), kind="stable")
    first_rows = rows[first_indices[order]]
    totals = {
        "cluster_id": columns["cluster_id"].take(first_rows),
        "canonical_name": columns["canonical_name"].take(first_rows),
        "rows": np.bincount(codes)[order],
        "total": sums.take(order),
    }
    if "group_id" in columns:
        totals |= {name: columns[name].take(first_rows) for name in ("group_id", "group_name")}
        first_indices, codes = factorize_keys(hash_strings(totals["group_id"]))
        totals["group_total"] = _sum_by_code(totals["total"], codes, first_indices).take(codes)
    return pa.table(totals)


def _to_floats(decimals: pa.Array | pa.ChunkedArray) -> Float64Array:
    return np.asarray(decimals.cast(pa.float64()), np.float64)


def _sum_by_code(decimals: pa.Array, codes: IntArray, first_indices: IntArray) -> pa.Array:
    """Return the exact sum for each code. Most codes occur once, so only the others are aggregated."""
    is_repeated = np.bincount(codes) > 1
    table = pa.table({"code": codes, "amount": decimals}).filter(is_repeated[codes])
    sums = table.group_by("code", use_threads=False).aggregate([("amount", "sum")]).sort_by("code")["amount_sum"]
    return pc.replace_with_mask(decimals.take(first_indices), pa.array(is_repeated), sums.combine_chunks())


def convert_totals(totals: pa.Table) -> pd.DataFrame:
    """Return `totals` with each sum as an exact Arrow decimal, or as int64 if the amounts are integers."""
    columns = {}
    for name, column in zip(totals.column_names, totals.columns, strict=True):
        if not pa.types.is_decimal(column.type):
            columns[name] = column.to_pandas()
        elif column.type.scale == 0 and (pc.max(pc.abs(column)).as_py() or 0) <= _MAX_INT64:
            columns[name] = column.cast(pa.int64()).to_pandas()
        else:
            columns[name] = pd.Series(pd.arrays.ArrowExtensionArray(column))
    return pd.DataFrame(columns)


def summarize_amounts(amounts: Amounts, is_named: BoolArray, totals: pa.Table) -> dict[str, Any]:
    """Return the sums as exact strings. `total`, `unnamed` and `totals_rows` add up to the input's column."""
    summary: dict[str, Any] = {
        "column": str(amounts.column_name),
        "currency": amounts.currency,
        "total": f"{amounts.sum_rows(is_named & ~amounts.is_total_row):f}",
        "unnamed": f"{amounts.sum_rows(~is_named & ~amounts.is_total_row):f}",
        "totals_rows": f"{amounts.sum_rows(amounts.is_total_row):f}",
        "largest": [
            {"name": cluster["canonical_name"], "rows": cluster["rows"], "total": f"{cluster['total']:f}"}
            for cluster in totals[:_LARGEST_COUNT].to_pylist()
        ],
    }
    if "group_id" in totals.column_names:
        first_indices, codes = factorize_keys(hash_strings(combine_chunks(totals["group_id"])))
        group_totals = pd.Series(_to_floats(totals["group_total"])[first_indices])
        largest_codes = group_totals.nlargest(_LARGEST_COUNT).index.to_numpy()
        groups = totals.take(first_indices[largest_codes]).to_pylist()
        summary["largest_groups"] = [
            {"name": group["group_name"], "clusters": cluster_count, "total": f"{group['group_total']:f}"}
            for group, cluster_count in zip(groups, np.bincount(codes)[largest_codes].tolist(), strict=True)
        ]
    return summary


def describe_excluded_amounts(amounts: Amounts, is_named: BoolArray) -> list[str]:
    """Return a message with the amounts that no cluster's total includes."""
    parts = [
        f"{amounts.sum_rows(is_excluded):,f} in {format_count(int(is_excluded.sum()), noun)}{suffix}"
        for is_excluded, noun, suffix in (
            (~is_named & ~amounts.is_total_row, "row", " with no name"),
            (amounts.is_total_row, "total row", ""),
        )
        if amounts.sum_rows(is_excluded)
    ]
    return [f"Left out of the totals of {amounts.column_name!r}: {'; '.join(parts)}."] if parts else []
