"""Add new and changed rows to the rows of a previous result."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import InputTable
from matcher.io.sources import SOURCE_COLUMN, CombinedInput, stack_column
from matcher.io.tables.column_lookup import find_name_column, to_column_key
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.result_columns import find_renamed_columns, mark_result_columns
from matcher.io.tables.row_keys import KeyedTable, validate_ids
from matcher.io.tables.spreadsheet import unescape_formulas
from matcher.resolution.incremental.previous_result import match_by_ids
from matcher.runtime.arrays import IntArray, to_bool_mask


def append_to_previous(
    inputs: CombinedInput, previous_table: InputTable, requested_id: Hashable | None
) -> CombinedInput:
    """Return the input rows of `previous_table`, followed by the rows of `inputs`, under the previous column names.

    With an id column, a row of `inputs` replaces the previous row that has its id and source, and inherits
    the columns that `inputs` lacks.

    Raises:
        MatcherError: The tables do not agree on having sources or an id column, or the new ids are invalid.
    """
    old_table = _extract_input_columns(previous_table)
    old = old_table.frame
    has_sources = _has_sources(old, previous_table)
    old_names: dict[str, Hashable] = {to_column_key(name): name for name in old.columns}
    name_key = to_column_key(inputs.name_column)
    name_column = old_names[name_key] if name_key in old_names else find_name_column(old)
    old_names[name_key] = name_column

    if has_sources and inputs.source_column is None and "inputsource" in old_names:
        old_names[SOURCE_COLUMN] = old_names["inputsource"]  # The list's own column was renamed when it was stacked.

    def align_columns(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.rename(columns=lambda name: old_names.get(to_column_key(name), name))

    new = align_columns(inputs.frame)
    for frame in (old, new):
        if frame.columns.has_duplicates:
            duplicate = frame.columns[frame.columns.duplicated()][0]
            raise MatcherError(Parameter("append", True), f" cannot align two columns named {duplicate!r}; rename one.")
    id_column = None
    if requested_id is not None:
        id_column = inputs.require_column(requested_id, "id")
        if to_column_key(id_column) not in old_names:
            raise MatcherError(
                f"There is no column {id_column!r} for ", Parameter("id"), f" in {previous_table.title}."
            )
        id_column = old_names[to_column_key(id_column)]

    source_column = inputs.source_column
    if not has_sources:
        if source_column is not None:
            raise MatcherError(
                f"The result in {previous_table.title} has no sources, so ",
                Parameter("append", True),
                " takes one input.",
            )
    elif SOURCE_COLUMN not in new.columns:
        if inputs.default_source is None:
            raise MatcherError(f"The result in {previous_table.title} has sources, so pass a dict of source to table.")
        source_column = SOURCE_COLUMN
        new[SOURCE_COLUMN] = inputs.default_source
    elif previous_table.find_column_index("survivor_source") is not None:
        source_column = SOURCE_COLUMN

    replaced_rows: IntArray = np.full(len(new), -1)
    if id_column is not None:
        old_keys, new_keys = (
            KeyedTable(frame, name_column, id_column, source_column=source_column) for frame in (old, new)
        )
        validate_ids(new_keys)
        replaced_rows, _ = match_by_ids(new_keys, old_keys)
    # The rows are selected after stacking, so that a column which only `old` has can be copied to the replacements.
    kept_rows = np.delete(np.arange(len(old)), replaced_rows[replaced_rows >= 0])
    new_rows = len(old) + np.arange(len(new))
    rows = np.append(kept_rows, new_rows)
    inherited_rows = np.append(kept_rows, np.where(replaced_rows >= 0, replaced_rows, new_rows))
    column_names = list(dict.fromkeys([*old.columns, *new.columns]))
    columns = [
        stack_column([old, new], name).take(rows if name in new.columns else inherited_rows).reset_index(drop=True)
        for name in column_names
    ]
    stacked = pd.concat(columns, axis=1, ignore_index=True)
    stacked.columns = pd.Index(column_names, tupleize_cols=False)
    tables = [replace(table, frame=align_columns(table.frame)) for table in inputs.tables]
    tables.insert(0, old_table.take_rows(kept_rows))
    return replace(inputs, frame=stacked, name_column=name_column, source_column=source_column, tables=tables)


def _has_sources(old: pd.DataFrame, previous_table: InputTable) -> bool:
    """Return whether a run added the column `source`, which a single input may have had itself."""
    if SOURCE_COLUMN not in old.columns:
        return False
    if previous_table.find_column_index("survivor_id") is not None:
        return previous_table.find_column_index("survivor_source") is not None
    sources = to_strings(old[SOURCE_COLUMN])
    # The added column is the last, except for the columns of appended inputs, which some earlier input left blank.
    has_later_value = np.zeros(len(old), bool)
    for _, column in old.iloc[:, list(old.columns).index(SOURCE_COLUMN) + 1 :].items():
        has_later_value |= to_bool_mask(pc.not_equal(to_strings(column), ""))
    names = sources.unique().to_pylist()
    return "" not in names and len(sources.filter(has_later_value).unique()) < max(len(names), 1)


def _extract_input_columns(previous_table: InputTable) -> InputTable:
    """Drop the result columns, and undo the renaming and formula escaping of the input columns."""
    frame = previous_table.frame
    input_names = find_renamed_columns(frame.columns)
    column_names = [input_names.get(index, name) for index, name in enumerate(frame.columns)]
    is_input = np.logical_not(mark_result_columns(frame.columns))
    frame = frame.set_axis(pd.Index(column_names, tupleize_cols=False), axis=1).loc[:, is_input].reset_index(drop=True)
    source = previous_table.source
    if source is not None:
        source = replace(source, frame=source.frame.loc[:, is_input])
        for index, (_, column) in enumerate(frame.items()):
            if pd.api.types.is_string_dtype(column):
                frame.isetitem(index, unescape_formulas(to_strings(column)).to_pandas().where(column.notna()))
    return InputTable(frame, previous_table.title, source)
