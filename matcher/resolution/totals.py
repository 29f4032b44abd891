"""Sum the amounts by cluster and by corporate group, split by the `by` columns, and summarize each currency."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.amounts import Amounts
from matcher.io.tables.conversion import to_pandas_dtype
from matcher.io.tables.formatting import format_count
from matcher.io.tables.result_columns import make_unique_names
from matcher.runtime.arrays import BoolArray, Float64Array, IntArray, combine_chunks, factorize_keys
from matcher.runtime.hashing import combine_hashes, hash_strings

_LARGEST_COUNT = 10  # listed in the summary
_MAX_INT64 = 2**63 - 1
_ROW_COLUMN = "row"  # one of the summed rows, by which `by` values and the currency are looked up


def build_totals(amounts: Amounts, is_named: BoolArray, label_of_row: IntArray, columns: Mapping[str, Any]) -> pa.Table:
    """Return one row for each cluster and `by` value, by currency and then largest spending first.

    Total rows and rows with no name are left out.

    Args:
        columns: The result columns of each row. If they include `group_id`, the groups are summed too.
    """
    rows = np.flatnonzero(is_named & ~amounts.is_total_row)
    by_count = len(amounts.currencies.code_of_group)
    first_indices, codes = factorize_keys(label_of_row[rows].astype(np.int64) * by_count + amounts.by_codes[rows])
    sums = _sum_by_code(amounts.decimals.take(rows), codes, first_indices)
    # Ties stay in the order of labels and `by` values, which does not depend on row order.
    order = np.lexsort((-amounts.sign * _to_floats(sums), amounts.currency_codes[rows[first_indices]]))
    first_rows = rows[first_indices[order]]
    totals = {name: columns[name].take(first_rows) for name in ("cluster_id", "canonical_name")}
    group_columns = {}
    if "group_id" in columns:
        group_columns = {name: columns[name].take(first_rows) for name in ("group_id", "group_name")}
        group_keys = combine_hashes(hash_strings(group_columns["group_id"]), amounts.by_codes[first_rows])
        group_columns["group_total"] = _sum_by_key(sums.take(order), group_keys)
    sum_columns = {
        "rows": np.bincount(codes)[order],
        "total": sums.take(order),
        **group_columns,
        _ROW_COLUMN: first_rows,
    }
    reserved_names = [*totals, *sum_columns]
    stems = [f"input_{name}" if name in reserved_names else str(name) for name in amounts.by_columns]
    for name, column in zip(make_unique_names(stems, reserved_names), amounts.by_columns.values(), strict=True):
        totals[name] = pa.array(column.take(first_rows), from_pandas=True)
    return pa.table(totals | sum_columns)


def _to_floats(decimals: pa.Array | pa.ChunkedArray) -> Float64Array:
    return np.asarray(decimals.cast(pa.float64()), np.float64)


def _sum_by_code(decimals: pa.Array, codes: IntArray, first_indices: IntArray) -> pa.Array:
    """Return the exact sum for each code. Most codes occur once, so only the others are aggregated."""
    is_repeated = np.bincount(codes) > 1
    table = pa.table({"code": codes, "amount": decimals}).filter(is_repeated[codes])
    sums = table.group_by("code", use_threads=False).aggregate([("amount", "sum")]).sort_by("code")["amount_sum"]
    return pc.replace_with_mask(decimals.take(first_indices), pa.array(is_repeated), sums.combine_chunks())


def _sum_by_key(decimals: pa.Array, keys: IntArray) -> pa.Array:
    """Return for each element the sum of the elements that have its key."""
    first_indices, codes = factorize_keys(keys)
    return _sum_by_code(decimals, codes, first_indices).take(codes)


def convert_totals(totals: pa.Table) -> pd.DataFrame:
    """Return `totals` with each sum as an exact Arrow decimal, or as int64 if the amounts are integers."""
    columns = {}
    totals = totals.drop_columns(_ROW_COLUMN)
    for name, column in zip(totals.column_names, totals.columns, strict=True):
        if not pa.types.is_decimal(column.type):
            columns[name] = column.to_pandas(types_mapper=to_pandas_dtype if column.null_count else None)
        elif column.type.scale == 0 and (pc.max(pc.abs(column)).as_py() or 0) <= _MAX_INT64:
            columns[name] = column.cast(pa.int64()).to_pandas()
        else:
            columns[name] = pd.Series(pd.arrays.ArrowExtensionArray(column))
    return pd.DataFrame(columns)


def _merge_by_values(amounts: Amounts, totals: pa.Table) -> pa.Table:
    """Undo the split by the `by` columns, in `totals` of one currency."""
    if not amounts.by_columns:
        return totals
    sums = combine_chunks(totals["total"])
    first_indices, codes = factorize_keys(hash_strings(combine_chunks(totals["cluster_id"])))
    columns = {name: totals[name] for name in ("cluster_id", "canonical_name", _ROW_COLUMN)}
    columns["rows"] = np.bincount(codes, totals["rows"].to_numpy()).astype(np.int64)[codes]
    columns["total"] = _sum_by_code(sums, codes, first_indices).take(codes)
    if "group_total" in totals.column_names:
        columns |= {name: totals[name] for name in ("group_id", "group_name")}
        columns["group_total"] = _sum_by_key(sums, hash_strings(combine_chunks(totals["group_id"])))
    merged = pa.table(columns).take(first_indices)
    return merged.take(np.argsort(-amounts.sign * _to_floats(merged["total"]), kind="stable"))


def summarize_amounts(amounts: Amounts, is_named: BoolArray, totals: pa.Table) -> dict[str, Any]:
    """Return the sums as exact strings, and the largest companies. Several currencies are listed under `currencies`."""
    currency_codes = amounts.currency_codes
    summaries = []
    for code, label in enumerate(amounts.currencies.labels):
        has_currency = currency_codes == code
        is_detail = has_currency & ~amounts.is_total_row
        if len(amounts.currencies.labels) > 1 and not is_detail.any():  # total rows that state no currency
            continue
        is_selected = has_currency[totals[_ROW_COLUMN].to_numpy()]
        ranking = _merge_by_values(amounts, totals if is_selected.all() else totals.filter(is_selected))
        summaries.append(
            {
                "column": str(amounts.column_name),
                "currency": label,
                "total": f"{amounts.sum_rows(is_detail & is_named):f}",
                "unnamed": f"{amounts.sum_rows(is_detail & ~is_named):f}",
                "totals_rows": f"{amounts.sum_rows(has_currency & amounts.is_total_row):f}",
                **_list_largest(ranking, amounts.sign),
            }
        )
    return summaries[0] if len(summaries) == 1 else {"column": str(amounts.column_name), "currencies": summaries}


def _list_largest(ranking: pa.Table, sign: int) -> dict[str, list[dict[str, Any]]]:
    lists = {
        "largest": [
            {"name": cluster["canonical_name"], "rows": cluster["rows"], "total": f"{cluster['total']:f}"}
            for cluster in ranking[:_LARGEST_COUNT].to_pylist()
        ]
    }
    if "group_total" in ranking.column_names:
        first_indices, codes = factorize_keys(hash_strings(combine_chunks(ranking["group_id"])))
        group_totals = pd.Series(sign * _to_floats(ranking["group_total"])[first_indices])
        largest_codes = group_totals.nlargest(_LARGEST_COUNT).index.to_numpy()
        groups = ranking.take(first_indices[largest_codes]).to_pylist()
        lists["largest_groups"] = [
            {"name": group["group_name"], "clusters": cluster_count, "total": f"{group['group_total']:f}"}
            for group, cluster_count in zip(groups, np.bincount(codes)[largest_codes].tolist(), strict=True)
        ]
    return lists


def describe_excluded_amounts(amounts: Amounts, is_named: BoolArray) -> list[str]:
    """Return a message with the amounts that no cluster's total includes."""
    labels = amounts.currencies.labels
    parts = []
    for code, label in enumerate(labels):
        has_currency = (amounts.currency_codes == code) & (amounts.floats != 0)
        for is_excluded, noun, suffix in (
            (has_currency & ~is_named & ~amounts.is_total_row, "row", " with no name"),
            (has_currency & amounts.is_total_row, "total row", ""),
        ):
            if is_excluded.any():
                total = f"{amounts.sum_rows(is_excluded):,f} {label if len(labels) > 1 else ''}".strip()
                parts.append(f"{total} in {format_count(int(is_excluded.sum()), noun)}{suffix}")
    return [f"Left out of the totals of {amounts.column_name!r}: {'; '.join(parts)}."] if parts else []
