"""The rows of a dedupe: its inputs stacked, below those of an appended result, with their amounts and no repeats.

A row is repeated if an earlier input has a row with the same name, amount and other values, in the columns that both
inputs fill. Equal rows within one input are separate payments, so two copies in one and three in another are three.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import InputTable
from matcher.io.sources import CombinedInput, Inputs, combine_inputs
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.dates import parse_dates
from matcher.io.tables.formatting import format_count
from matcher.io.tables.row_keys import clean_values
from matcher.options import DedupeOptions, list_option_values
from matcher.runtime.arrays import Int64Array, IntArray, combine_chunks, to_bool_mask
from matcher.runtime.hashing import combine_hashes, find_indices, hash_strings

if TYPE_CHECKING:
    from matcher.io.amounts import Amounts


def prepare_inputs(
    data: Inputs | CombinedInput, options: DedupeOptions, previous_table: InputTable | None
) -> tuple[CombinedInput, "Amounts | None"]:
    """Return the table to deduplicate and, if `options` name an `amount`, each row's amount.

    Raises:
        MatcherError: The inputs cannot be aligned, or their amounts cannot be summed as they are.
    """
    inputs = combine_inputs(data, options.name, options.rename)
    if options.append and previous_table is not None:
        from matcher.resolution.incremental.append import append_to_previous

        inputs = append_to_previous(inputs, previous_table, options.id)
    if options.amount is None:
        for parameter in ("by", "currency", "repeated_rows"):
            if list_option_values(getattr(options, parameter)):
                raise MatcherError(Parameter(parameter), " applies to totals, which need ", Parameter("amount"), ".")
        return inputs, None
    from matcher.io.amounts import read_amounts

    amounts = read_amounts(inputs, options.amount, options.decimal, list_option_values(options.by), options.currency)
    inputs = replace(inputs, notes=[*inputs.notes, *amounts.notes])
    if options.repeated_rows == "keep" or len(inputs.tables) == 1:
        return inputs, amounts
    earlier_rows = _find_earlier_rows(inputs, amounts)
    is_repeated = earlier_rows >= 0
    if not is_repeated.any():
        return inputs, amounts
    count = format_count(int(is_repeated.sum()), "row")
    if options.repeated_rows is None:
        row = int(is_repeated.argmax())
        raise MatcherError(
            f"{count} would be counted twice: {inputs.describe_cell(inputs.name_column, row)} repeats "
            f"{inputs.describe_line(earlier_rows[row])}. Count such rows once with ",
            Parameter("repeated_rows", "drop"),
            ", or as separate payments with ",
            Parameter("repeated_rows", "keep"),
            ".",
        )
    # The rows leave the result, so that a later append does not count them. Their input's totals no longer add up.
    for _, rows in inputs.parts:
        is_repeated[rows] |= amounts.is_total_row[rows] & is_repeated[rows].any()
    kept_rows = np.flatnonzero(~is_repeated)
    note = f"Dropped {count} that an earlier input or the previous result has."
    frame = inputs.frame.take(kept_rows).reset_index(drop=True)
    return replace(inputs, frame=frame, tables=[], notes=[*inputs.notes, note]), amounts.take_rows(kept_rows)


def _find_earlier_rows(inputs: CombinedInput, amounts: "Amounts") -> IntArray:
    """Return for each row the row of an earlier input that it repeats, or -1."""
    frame = inputs.frame
    table_of_row = np.repeat(np.arange(len(inputs.tables)), [len(table.frame) for table in inputs.tables])
    keys = combine_hashes(
        hash_strings(clean_values(to_strings(frame[inputs.name_column]))), amounts.floats.view(np.int64)
    )
    # Most rows are unique by name and amount, so the other columns are read only for the rest.
    codes, distinct_keys = pd.factorize(keys)
    first_tables = np.full(len(distinct_keys), len(inputs.tables))
    np.minimum.at(first_tables, codes, table_of_row)
    is_candidate = np.bincount(codes, table_of_row != first_tables[codes])[codes] > 0
    rows = np.flatnonzero(is_candidate & ~amounts.is_total_row & (amounts.floats != 0))
    ignored_columns = (inputs.name_column, amounts.column_name, inputs.source_column)
    values = {
        name: _normalize_values(column) for name, column in frame.take(rows).items() if name not in ignored_columns
    }
    is_filled = {name: to_bool_mask(pc.not_equal(strings, "")) for name, strings in values.items()}
    hashes = {name: hash_strings(strings) for name, strings in values.items()}

    # Exports of one system fill the same columns, so there are few layouts even among many inputs.
    part_of_row = np.zeros(len(frame), np.int64)
    for index, (_, part_rows) in enumerate(inputs.parts):
        part_of_row[part_rows] = index
    parts = part_of_row[rows]
    filled_parts = {name: set(np.unique(parts[mask]).tolist()) for name, mask in is_filled.items()}
    parts_by_layout: dict[frozenset[Hashable], list[int]] = defaultdict(list)
    for part in np.unique(parts).tolist():
        parts_by_layout[frozenset(name for name in values if part in filled_parts[name])].append(part)
    earlier_rows = np.full(len(frame), -1)
    for earlier_layout, later_layout in product(parts_by_layout, repeat=2):
        row_keys, has_details = keys[rows], np.zeros(len(rows), bool)
        for name in earlier_layout & later_layout:
            row_keys = combine_hashes(row_keys, hashes[name])
            has_details |= is_filled[name]
        row_keys = _make_keys_unique(row_keys, parts)
        earlier, later = (has_details & np.isin(parts, parts_by_layout[key]) for key in (earlier_layout, later_layout))
        matches = find_indices(row_keys[earlier], row_keys[later])
        later_rows, matched_rows = rows[later][matches >= 0], rows[earlier][matches[matches >= 0]]
        is_earlier = table_of_row[matched_rows] < table_of_row[later_rows]
        earlier_rows[later_rows[is_earlier]] = matched_rows[is_earlier]
    return earlier_rows


def _make_keys_unique(keys: Int64Array, parts: IntArray) -> Int64Array:
    """Make the equal keys of each part distinct, so that its second copy matches only another part's second copy."""
    return combine_hashes(keys, pd.Series(keys).groupby(combine_hashes(keys, parts)).cumcount().to_numpy())


def _normalize_values(column: "pd.Series[Any]") -> pa.Array:
    """Remove what a spreadsheet changes when it saves the same rows: the format of dates, and padding zeros."""
    encoded = clean_values(to_strings(column)).dictionary_encode()
    values = pc.replace_substring_regex(encoded.dictionary, r"^(-?)0*(\d+)(?:[.,](\d*?)0*)?$", r"\1\2.\3").to_pandas()
    # The order of day and month is the one under which more dates are valid, and then more are equal.
    readings = parse_dates(values[values.str.match(r"\d{1,4}[-/.]\w+[-/.]\d\d")])
    dates = min(readings, key=lambda dates: (dates.isna().sum(), dates.nunique())).dropna()
    values[dates.index] = dates.astype(str)
    return combine_chunks(pa.array(values, pa.large_string())).take(encoded.indices)
