"""Read the `amount` column exactly: each row's signed value and currency, and whether it totals other rows.

Each input is parsed by itself, since it has its own decimal mark and its own subtotals. Whatever could make a sum wrong
is refused, with its cells and the remedy.
"""

import numbers
import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.currencies import Currencies, assign_currencies
from matcher.io.input_table import InputTable
from matcher.io.sources import CombinedInput
from matcher.io.tables.column_lookup import find_column, normalize_column_name, to_column_key
from matcher.io.tables.conversion import NON_TEXT_DTYPE_KINDS, format_with_arrow, to_strings
from matcher.io.tables.locales import find_currencies
from matcher.io.tables.numbers import PRECISION, InvalidNumberError, NumberColumn
from matcher.io.tables.total_rows import mark_total_rows
from matcher.runtime.arrays import BoolArray, Float64Array, IntArray, combine_chunks, to_bool_mask, to_numpy

_THREE_DECIMAL_CURRENCIES = frozenset(["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"])
_DECIMAL_POINT_CURRENCIES = frozenset(["USD", "GBP"])  # $1.299 is a unit price, or else pesos
_MAX_PADDED_SCALE = 3  # as many decimals as any currency has; trailing zeros beyond them are dropped
_MAX_LISTED_CELLS = 10
_MAX_CREDIT_FRACTION = 0.25  # of the spending; a larger input with the opposite sign is unlikely to be refunds
_CATEGORY_SAMPLE_SIZE = 2000
_MAX_CATEGORY_COUNT = 200  # in the sample; there are about 180 currencies

_DEBIT_CREDIT_WORDS = (
    "d/c d/k s/h dr/cr db/cr dbit/crdt debit/credit debet/credit debet/kredit débit/crédit débito/crédito soll/haben "
    "debe/haber cargo/abono dare/avere af/bij wn/ma дебет/кредит дт/кт 借方/貸方 借方/贷方 借/贷 차변/대변 +/- "
    "invoice/credit invoice/creditnote invoice/creditmemo rechnung/gutschrift facture/avoir"
)
_DEBIT_CREDIT_PAIRS = [pair.split("/") for pair in _DEBIT_CREDIT_WORDS.split()]
# SHKZG is SAP's name, and CdtDbtInd that of ISO 20022.
_SIGN_HEADING_PATTERN = re.compile(
    "d[eé]b.*cr[eé]d|cr[eé]d.*d[eé]b|soll.*haben|shkz|cdtdbt|drcr|crdr|^(dc|cd|sh|sign|sens)(ind|indicator|flag|code)?$"
)
_OTHER_HEADING_PATTERN = re.compile("card|method|tender|funding|payment(type|mode)|grade|class|rating|categor")


@dataclass(frozen=True)
class Amounts:
    """The amount of each row of the combined input.

    Attributes:
        decimals: The exact amounts. A blank is zero, and a credit is negative.
        is_total_row: Whether the row is a total or a subtotal of other rows, or repeats the header.
        by_columns: The columns by which totals are split.
        by_codes: For each row, the rank of its combination of values in `by_columns`.
        currencies: The currency of each of `by_codes`.
        notes: The inferences that were made.
    """

    column_name: Hashable
    decimals: pa.Array
    is_total_row: BoolArray
    by_columns: Mapping[Hashable, "pd.Series[Any]"]
    by_codes: IntArray
    currencies: Currencies
    notes: Sequence[str]

    @cached_property
    def floats(self) -> Float64Array:
        return _to_floats(self.decimals)

    @cached_property
    def sign(self) -> int:
        """-1 if spending is written as negative amounts, as most amounts then are, and else 1."""
        return _find_usual_sign(self.floats[~self.is_total_row])

    @property
    def currency_codes(self) -> IntArray:
        """For each row, the index of its currency in `currencies.labels`."""
        return self.currencies.code_of_group[self.by_codes]

    def sum_rows(self, is_selected: BoolArray) -> Decimal:
        total: Decimal = pc.sum(self.decimals.filter(is_selected), min_count=0).as_py()
        return total

    def compute_weights(self, is_named: BoolArray) -> Float64Array:
        """Return each row's spending, for ranking: 0 if no total includes it, and a share if currencies differ."""
        weights = np.where(is_named & ~self.is_total_row, self.sign * self.floats, 0.0)
        if len(self.currencies.labels) > 1:
            weights /= np.maximum(np.bincount(self.currency_codes, np.abs(weights)).round(), 1)[self.currency_codes]
        return weights

    def take_rows(self, rows: IntArray) -> "Amounts":
        return replace(
            self,
            decimals=self.decimals.take(rows),
            is_total_row=self.is_total_row[rows],
            by_columns={name: column.take(rows) for name, column in self.by_columns.items()},
            by_codes=self.by_codes[rows],
        )


def read_amounts(
    inputs: CombinedInput,
    amount: Hashable,
    decimal_mark: str | None = None,
    by: Sequence[Hashable] = (),
    currency: Hashable | None = None,
) -> Amounts:
    """Parse the column `amount`. The arguments are the options of the same names.

    Raises:
        MatcherError: A value is not an amount, the decimal mark or the sign is ambiguous, or a total would mix
            currencies.
    """
    frame = inputs.frame
    column_name = inputs.require_column(amount, "amount")
    by_names = list(dict.fromkeys(find_column(frame, name, "by") for name in by))
    if currency is not None:
        currency = "none" if str(currency).lower() == "none" else find_column(frame, currency, "currency")
    texts = {
        name: pc.utf8_trim_whitespace(format_with_arrow(column))
        for name, column in frame.items()
        if name not in (column_name, inputs.source_column)
    }
    categories = {
        name: values.dictionary_encode()
        for name, values in texts.items()
        if name == currency or (name != inputs.name_column and _is_categorical(frame[name], values))
    }
    by_columns = {name: _clean_by_column(frame[name]) for name in by_names}
    by_codes = np.zeros(len(frame), np.int64)
    for column in by_columns.values():
        codes, distinct_values = pd.factorize(column, sort=True, use_na_sentinel=False)
        by_codes = pd.factorize(by_codes * len(distinct_values) + codes, sort=True)[0]
    try:
        decimals, units, is_heading = _parse_inputs(inputs, column_name, decimal_mark)
        sign_columns, is_debit, is_credit = _find_sign_columns(categories, is_heading, by_names)
        floats = _to_floats(decimals)
        is_negated = np.zeros(len(frame), bool)
        is_total_row = is_heading.copy()
        for _, rows in inputs.parts:
            values = floats[rows]
            # Credits that already have the opposite sign of the debits are left as they are.
            if _find_usual_sign(values[is_credit[rows]]) == _find_usual_sign(values[is_debit[rows]]):
                is_negated[rows] = is_credit[rows]
            part_texts = texts if len(rows) == len(frame) else {name: text.take(rows) for name, text in texts.items()}
            is_total_row[rows] |= mark_total_rows(part_texts, inputs.name_column, values)
            if is_negated[rows].any():  # An export's subtotal may or may not subtract the credits.
                values = np.where(is_negated[rows], -values, values)
                is_total_row[rows] |= mark_total_rows(part_texts, inputs.name_column, values)
        is_counted = ~is_total_row & (floats != 0)
        currencies = assign_currencies(inputs, column_name, units, categories, currency, by_codes, is_counted)
        signed_values = np.where(is_negated, -floats, floats) * is_counted
        notes = _validate_sign_conventions(inputs, texts[inputs.name_column], signed_values, is_debit | is_credit)
    except MatcherError as error:
        raise MatcherError("The ", Parameter("amount"), f" column {column_name!r} ", error.message) from None
    if is_negated.any():
        decimals = pc.if_else(is_negated, pc.negate(decimals), decimals)
        notes.append(f"Subtracted the rows that are credits by the column {', '.join(map(repr, sign_columns))}.")
    return Amounts(column_name, decimals, is_total_row, by_columns, by_codes, currencies, notes)


def _to_floats(decimals: pa.Array) -> Float64Array:
    return np.asarray(decimals.cast(pa.float64()), np.float64)


def _find_usual_sign(values: Float64Array) -> int:
    return -1 if (np.sign(values).sum() or values.sum()) < 0 else 1


def _validate_sign_conventions(
    inputs: CombinedInput, names: pa.Array, values: Float64Array, has_sign_label: BoolArray
) -> list[str]:
    """Reject an input whose amounts have the opposite sign of the others', unless it is evidently a list of credits.

    It is if a column says so, or if it is small and its names have larger debits. Returns a note on each such input.
    """
    parts = [(table, rows) for table, rows in inputs.parts if values[rows].any()]
    if len({_find_usual_sign(values[rows]) for _, rows in parts}) < 2:
        return []
    main_table, main_rows = max(parts, key=lambda part: abs(values[part[1]].sum()))
    values = values * _find_usual_sign(values[main_rows])
    name_codes = to_numpy(pc.utf8_lower(names).dictionary_encode().indices)
    is_covered = np.bincount(name_codes, values)[name_codes].round(_MAX_PADDED_SCALE) >= 0
    notes = []
    for table, rows in parts:
        if _find_usual_sign(values[rows]) > 0:
            continue
        is_small = -values[rows].sum() <= _MAX_CREDIT_FRACTION * values[values > 0].sum()
        if has_sign_label[rows].mean() <= 0.5 and not (is_small and is_covered[rows].mean() > 0.5):
            raise MatcherError(
                f"has opposite signs in {main_table.title} and {table.title}. If both are spending, negate the amounts "
                "of one; if one has credits, give it a column 'Debit/Credit' with the value 'Credit'."
            )
        notes.append(f"Took the amounts of {table.title} for credits, which offset those of {main_table.title}.")
    return notes


def _clean_by_column(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if column.dtype.kind in NON_TEXT_DTYPE_KINDS:
        return column
    return pc.utf8_trim_whitespace(to_strings(column)).to_pandas()


def _is_categorical(column: "pd.Series[Any]", values: pa.Array) -> bool:
    sample = values.take(np.arange(0, len(values), len(values) // _CATEGORY_SAMPLE_SIZE + 1))
    return (
        column.ndim == 1
        and column.dtype.kind not in NON_TEXT_DTYPE_KINDS
        and len(sample.unique()) <= _MAX_CATEGORY_COUNT
    )


def _find_sign_columns(
    categories: Mapping[Hashable, pa.DictionaryArray], is_heading: BoolArray, by_names: Collection[Hashable]
) -> tuple[list[Hashable], BoolArray, BoolArray]:
    """Return the columns whose values are mostly debit and credit, and the rows that they mark as each."""
    names = []
    is_any_debit, is_any_credit = np.zeros((2, len(is_heading)), bool)
    for name, column in categories.items():
        heading = re.sub(r"[\W_]", "", normalize_column_name(name))
        has_sign_heading = _SIGN_HEADING_PATTERN.search(heading)
        words = [re.sub(r"[\s._]", "", normalize_column_name(value)) for value in column.dictionary.to_pylist()]
        pairs = [pair for pair in _DEBIT_CREDIT_PAIRS if pair[1] in words and (pair[0] in words or has_sign_heading)]
        if not pairs or _OTHER_HEADING_PATTERN.search(heading):  # Debit and credit are also kinds of card.
            continue
        debit_words, credit_words = zip(*pairs, strict=True)
        is_debit, is_credit, is_blank = (
            np.array([word in vocabulary for word in words])[column.indices.to_numpy()]
            for vocabulary in (debit_words, credit_words, ("",))
        )
        other_count = np.count_nonzero(~(is_debit | is_credit | is_blank | is_heading))
        if other_count >= np.count_nonzero(is_debit | is_credit):
            continue
        if has_sign_heading or not all(len(word) == 1 and word.isalpha() for word in credit_words):
            names.append(name)
            is_any_debit |= is_debit
            is_any_credit |= is_credit
        elif not other_count and name not in by_names:  # C and D are also grades.
            raise MatcherError(
                f"may have its sign in the column {name!r}. To subtract the credits, use ",
                Parameter("rename"),
                " to name that column 'Debit/Credit'; if it is no sign, name it 'Category'.",
            )
    return names, is_any_debit & ~is_any_credit, is_any_credit


def _parse_inputs(
    inputs: CombinedInput, column_name: Hashable, decimal_mark: str | None
) -> tuple[pa.Array, pa.Array, BoolArray]:
    """Return for each row its amount, the currency that is written in its cell or null, and whether it is a heading."""
    is_heading = np.zeros(len(inputs.frame), bool)
    decimal_parts, unit_parts, row_parts = [], [], []
    invalid_rows: list[int] = []
    for table, part_rows in inputs.parts:
        column = table.frame[column_name]
        if isinstance(column, pd.DataFrame):
            raise MatcherError(f"occurs twice in {table.title}.")
        strings = format_with_arrow(column)
        is_heading[part_rows] = _mark_headings(table, strings, inputs.name_column, [column_name, *inputs.old_names])
        strings = pc.if_else(is_heading[part_rows], "", strings) if is_heading[part_rows].any() else strings
        for indices, mark in _split_typed_numbers(column, decimal_mark):
            rows = part_rows[indices]
            try:
                parsed = NumberColumn(strings.take(indices), find_currencies)
                if parsed.ambiguous_row is not None and mark is None:
                    mark = _infer_decimal_mark(
                        parsed, table, inputs.describe_cell(column_name, rows[parsed.ambiguous_row])
                    )
                decimal_parts.append(
                    parsed.to_decimals(mark if mark in parsed.decimal_marks else parsed.decimal_marks[0])
                )
            except InvalidNumberError as error:
                if error.is_mixed:
                    cells = ", and ".join(inputs.describe_cell(column_name, row) for row in rows[error.row_indices])
                    raise MatcherError(f"mixes decimal marks: {cells}.") from None
                invalid_rows += rows[error.row_indices].tolist()
                continue
            unit_parts.append(parsed.list_units())
            row_parts.append(rows)
    if invalid_rows:
        cells = "; ".join(inputs.describe_cell(column_name, row) for row in sorted(invalid_rows)[:_MAX_LISTED_CELLS])
        if len(invalid_rows) == 1:
            raise MatcherError(f"contains {cells}, which is not an amount; correct or clear it.")
        suffix = "; and others" if len(invalid_rows) > _MAX_LISTED_CELLS else ""
        raise MatcherError(
            f"has {len(invalid_rows):,} cells that are not amounts: {cells}{suffix}. Correct or clear them."
        )
    order = np.argsort(np.concatenate([np.zeros(0, np.int64), *row_parts]), kind="stable")
    units = combine_chunks(pa.chunked_array(unit_parts, pa.large_string()))
    return _concatenate_decimals(decimal_parts).take(order).fill_null(0), units.take(order), is_heading


def _mark_headings(
    table: InputTable, strings: pa.Array, name_column: Hashable, amount_names: Collection[Hashable]
) -> BoolArray:
    """Mark the rows that repeat the header, a row of units, and section titles that are merged across columns."""
    is_heading = np.zeros(len(strings), bool)
    rows = np.flatnonzero(~to_bool_mask(pc.match_substring_regex(strings, r"^(?:[^\pL\p{Sc}]|\p{Sc}.|$)")))
    words = strings.take(rows)
    keys = pc.replace_substring_regex(pc.utf8_lower(words), r"[\s_]", "")
    is_header = pc.is_in(keys, pa.array(map(to_column_key, amount_names), keys.type))
    names = to_strings(table.frame[name_column].take(rows))
    is_unit = pc.and_not(pc.equal(names, ""), pc.match_substring_regex(words, r"\pN"))
    is_heading[rows] = to_bool_mask(is_header) | to_bool_mask(is_unit) | to_bool_mask(pc.equal(words, names))
    return is_heading


def _concatenate_decimals(parts: Sequence[pa.Array]) -> pa.Array:
    scale = max((part.type.scale for part in parts), default=0)
    decimal_type = pa.decimal128(PRECISION, scale)
    decimals = combine_chunks(pa.chunked_array([part.cast(decimal_type) for part in parts], decimal_type))
    for smaller_scale in range(_MAX_PADDED_SCALE, scale):
        with suppress(pa.ArrowInvalid):  # The cast would lose a digit.
            return decimals.cast(pa.decimal128(PRECISION, smaller_scale))
    return decimals


def _split_typed_numbers(column: "pd.Series[Any]", decimal_mark: str | None) -> Iterator[tuple[IntArray, str | None]]:
    """Yield the indices of the values that are stored as numbers, and of the text, each with its decimal mark."""
    if column.dtype == object:
        is_typed = np.fromiter((isinstance(value, numbers.Number) for value in column), bool, len(column))
    else:
        dtype = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
        is_typed = np.full(len(column), pd.api.types.is_numeric_dtype(dtype))
    yield np.flatnonzero(is_typed), "."
    yield np.flatnonzero(~is_typed), decimal_mark


def _infer_decimal_mark(column: NumberColumn, table: InputTable, ambiguous_cell: str) -> str:
    """Choose a mark when every separator is followed by three digits: an amount of money has at most two decimals."""
    codes = {code for unit in column.units for code in find_currencies(unit)}
    has_cents = bool(codes) and not codes & _THREE_DECIMAL_CURRENCIES
    has_semicolons = table.source is not None and table.source.dialect.separator == ";"  # as decimal commas require
    if (has_cents and not column.has_decimals(".")) or not (codes or has_semicolons) and column.is_grouped_by_commas():
        return "."
    if has_cents and not codes & _DECIMAL_POINT_CURRENCIES and not column.has_decimals(","):
        return ","
    raise MatcherError(
        f"contains {ambiguous_cell}, which can be read in two ways; set the decimal mark with ",
        Parameter("decimal", "."),
        " or ",
        Parameter("decimal", ","),
        ".",
    )
