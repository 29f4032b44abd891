"""Find the currency of each amount, so that no total mixes two.

A currency is written in the amount's cell ("€5"), in a column that is recognized by its values, or in a worksheet
cell's number format. Each label stands for a set of ISO 4217 codes, since "kr" has several. The rows that `by` puts in
one group must have a code in common.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from babel.numbers import list_currencies

from matcher.errors import MatcherError, Message, Parameter
from matcher.io.sources import CombinedInput
from matcher.io.tables.column_lookup import find_column_indices, normalize_column_name
from matcher.io.tables.locales import find_currencies, is_currency_label, is_dollar
from matcher.runtime.arrays import BoolArray, IntArray, to_bool_mask

_CONVERTED_WORDS = frozenset(["local", "base", "home", "reporting", "functional", "converted", "lc", "lcy", "dmbtr"])
_BLANK_LABEL = "(blank)"


class Currencies(NamedTuple):
    labels: list[str]  # "" if the currency is not stated
    code_of_group: IntArray  # indices into `labels`


class _Evidence(NamedTuple):
    label: str
    row: int
    origin: str  # "text", "column" or "format"


def assign_currencies(
    inputs: CombinedInput,
    amount_column: Hashable,
    text_labels: pa.Array,
    categories: Mapping[Hashable, pa.DictionaryArray],
    currency: Hashable | None,
    group_of_row: IntArray,
    is_counted: BoolArray,
) -> Currencies:
    """Return the currency of each group of rows.

    Args:
        text_labels: The currency in each amount's own text, or null.
        categories: The columns that have few distinct values.
        currency: A key of `categories`, "none" to disregard columns and formats, or None to infer the column.
        is_counted: The rows whose amounts are summed.

    Raises:
        MatcherError: A group has several currencies.
    """
    columns = {}
    if currency in categories:
        columns = {currency: _select_labels(categories[currency], lambda value: value != "")}
    elif currency is None and not _is_converted(amount_column):
        columns = _find_currency_columns(categories, is_counted)
    no_labels = pa.nulls(len(text_labels), pa.large_string())
    column_labels = pc.coalesce(*columns.values(), no_labels)
    if columns:
        column_labels = _label_home_currency(inputs, column_labels, pc.is_valid(text_labels))
    format_labels = no_labels if currency == "none" else _read_format_labels(inputs, amount_column)
    group_count = int(group_of_row.max(initial=0)) + 1
    # The usual case needs no grouping.
    distinct = {
        label
        for labels in (column_labels, text_labels, format_labels)
        for label in labels.drop_null().unique().to_pylist()
    }
    if len(distinct) <= 1:
        return Currencies([min(distinct, default="")], np.zeros(group_count, np.int64))
    table = pa.table(
        {
            "group": group_of_row,
            "row": np.arange(len(group_of_row)),
            "column": column_labels,
            "text": text_labels,
            # A format is often applied to a whole column, whatever each row's currency is.
            "format": pc.if_else(pc.is_valid(pc.coalesce(column_labels, text_labels)), no_labels, format_labels),
        }
    ).filter(is_counted)
    combinations = table.group_by(["group", "column", "text", "format"]).aggregate([("row", "min")]).sort_by("row_min")
    first_evidence: dict[int, _Evidence] = {}
    codes_by_group: dict[int, frozenset[str]] = {}
    written_labels = set()
    for item in combinations.to_pylist():
        if item["text"] == "$" and item["column"] and any(map(is_dollar, find_currencies(item["column"]))):
            item["text"] = None  # The column says which dollar it is.
        group = item["group"]
        for origin in filter(item.get, ("column", "text", "format")):
            evidence = _Evidence(item[origin], item["row_min"], origin)
            codes = find_currencies(evidence.label) or frozenset([evidence.label.upper()])
            codes_by_group[group] = codes_by_group.get(group, codes) & codes
            first_evidence.setdefault(group, evidence)
            written_labels.add(evidence.label)
            if not codes_by_group[group]:
                raise _build_error(inputs, amount_column, next(iter(columns), None), first_evidence[group], evidence)
    if not codes_by_group or frozenset.intersection(*codes_by_group.values()):
        return Currencies([min(written_labels, default="")], np.zeros(group_count, np.int64))
    labels = pd.Series(["/".join(sorted(codes_by_group.get(group, ()))) for group in range(group_count)])
    code_of_group, distinct_labels = pd.factorize(labels, sort=True)
    return Currencies(distinct_labels.tolist(), code_of_group)


def _is_converted(amount_column: Hashable) -> bool:
    """Return whether the heading states the currency, as `amount_usd` and `Local Amount` do."""
    words = re.findall(r"[^\W_]+", normalize_column_name(amount_column))
    has_sign = any(character in "$€£¥" for character in str(amount_column))
    return has_sign or any(word in _CONVERTED_WORDS or word.upper() in list_currencies() for word in words)


def _select_labels(column: pa.DictionaryArray, is_label: Callable[[str], bool]) -> pa.Array:
    labels = [value if is_label(value) else None for value in column.dictionary.to_pylist()]
    return pa.array(labels, pa.large_string()).take(column.indices)


def _find_currency_columns(
    categories: Mapping[Hashable, pa.DictionaryArray], is_counted: BoolArray
) -> dict[Hashable, pa.Array]:
    """Return the columns whose distinct values are mostly currencies, the one with the most currencies first."""
    label_counts = {}
    for name, column in categories.items():
        values = list(filter(None, column.dictionary.take(column.indices.filter(is_counted).unique()).to_pylist()))
        label_count = sum(map(is_currency_label, values))
        if 2 * label_count > len(values):
            label_counts[name] = label_count
    names = sorted(label_counts, key=lambda name: -label_counts[name])
    return {name: _select_labels(categories[name], is_currency_label) for name in names}


def _label_home_currency(inputs: CombinedInput, labels: pa.Array, has_text_label: pa.Array) -> pa.Array:
    """Treat a blank as one more currency in an input that states only its foreign ones, which are the minority."""
    is_blank = to_bool_mask(pc.is_null(labels))
    is_home = np.zeros(len(labels), bool)
    for _, rows in inputs.parts:
        is_home[rows] = is_blank[rows] & (len(rows) / 2 < np.count_nonzero(is_blank[rows]) < len(rows))
    return pc.if_else(is_home & ~to_bool_mask(has_text_label), _BLANK_LABEL, labels)


def _read_format_labels(inputs: CombinedInput, amount_column: Hashable) -> pa.Array:
    chunks = []
    for table in inputs.tables:
        labels = None
        if table.source is not None and amount_column in table.frame.columns:
            file_column = table.source.frame.columns[find_column_indices(table.frame.columns, amount_column)[0]]
            labels = table.source.format_currencies.get(file_column)
        chunks.append(pa.nulls(len(table.frame), pa.large_string()) if labels is None else labels)
    return pa.concat_arrays(chunks)


def _build_error(
    inputs: CombinedInput, amount_column: Hashable, currency_column: Hashable, *pair: _Evidence
) -> MatcherError:
    cells = ", and ".join(
        inputs.describe_cell(amount_column, row)
        if origin == "text"
        else f"{'the format ' * (origin == 'format')}{label!r} on {inputs.describe_line(row)}"
        for label, row, origin in pair
    )
    origins = {evidence.origin for evidence in pair}
    remedy = Message("Convert the amounts, or add a column of currencies and name it with ", Parameter("by"), ".")
    if origins == {"column"}:
        remedy = Message("For a total in each currency, use ", Parameter("by", currency_column), ".")
    if origins != {"text"}:
        remedy = Message(remedy, " If all amounts are in one currency, use ", Parameter("currency", "none"), ".")
    return MatcherError(f"mixes currencies: {cells}. ", remedy)
