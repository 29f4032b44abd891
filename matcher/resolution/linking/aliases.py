"""Add the names of an alias table to a reference, as further rows of their entities."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Message, Parameter
from matcher.fields.columns import PartitionedTable, split_names
from matcher.io.input_table import InputTable, TableOrPath, format_list, load_input_table
from matcher.io.tables.column_lookup import find_name_column, normalize_column_name
from matcher.io.tables.conversion import to_strings
from matcher.io.tables.row_keys import hash_columns, hash_whole_rows
from matcher.runtime.arrays import (
    IntArray,
    factorize_keys,
    find_group_argmin,
    join_sorted_keys,
    to_bool_mask,
    to_string_array,
)
from matcher.runtime.hashing import combine_hashes, hash_strings

ALIAS_COLUMNS = ("alias", "aliases", "alias_name", "aka", "alt_name", "alternative_name", "other_name", "other_names")
_MIN_KNOWN_ID_FRACTION = 0.5  # of the values of a column that holds the ids under another heading


def append_alias_rows(
    table: PartitionedTable, aliases: TableOrPath, period_columns: Sequence[Hashable] = ()
) -> tuple[PartitionedTable, IntArray]:
    """Append a row for each alias: a copy of a row of its entity, with the alias as its name.

    An entity whose rows differ in a compared column or in `period_columns` gets a copy of each.

    Returns:
        The extended table, and for each of its rows the row of `table` that it copies.

    Raises:
        MatcherError: `table` has no id column, or the ids or the names of `aliases` cannot be found.
    """
    if table.id_column is None:
        raise MatcherError(
            Parameter("aliases"), " are keyed by the reference's id, so name its column with ", Parameter("ref_id"), "."
        )
    ids, names = _read_aliases(load_input_table(aliases, "aliases", [str(table.id_column), *ALIAS_COLUMNS]), table)
    rows = np.flatnonzero(to_bool_mask(pc.is_in(table.ids, ids)))
    value_columns = [name for name in (*table.compared_columns, *period_columns) if name != table.name_column]
    keys = hash_columns((table.read_values(name, rows) for name in (table.id_column, *value_columns)), len(rows))
    rows = rows[find_group_argmin(factorize_keys(keys).codes, hash_whole_rows(table.frame, rows))]
    rows = rows[np.argsort(table.id_hashes[rows], kind="stable")]
    alias_indices, copied_rows = join_sorted_keys(table.id_hashes[rows], rows, hash_strings(ids))

    primary_rows = np.append(np.arange(len(table)), copied_rows)
    all_names = pa.concat_arrays([to_strings(table.frame[table.name_column]), names.take(alias_indices)])
    frame = table.frame.take(primary_rows).reset_index(drop=True)
    frame[table.name_column] = pd.array(all_names, "str")
    return replace(table, frame=frame), primary_rows


def _read_aliases(aliases: InputTable, table: PartitionedTable) -> tuple[pa.Array, pa.Array]:
    """Return the distinct pairs of an id, as `table` spells it, and a name."""
    columns = [aliases.read_values(index) for index in range(aliases.frame.shape[1])]
    headings = to_string_array([str(name).strip() for name in aliases.frame.columns])
    if aliases.source is not None and len(_match_ids(headings, table.ids).drop_null()):
        # The file has no header, so its first alias was read as one.
        columns = [pa.concat_arrays([headings[index : index + 1], column]) for index, column in enumerate(columns)]
    id_index = _find_id_column(aliases, columns, table)
    names, rows = split_names(columns[_find_alias_column(aliases, id_index, table.name_column)])
    written_ids = columns[id_index].take(rows)
    ids = _match_ids(written_ids, table.ids)
    if unknown_ids := written_ids.filter(ids.is_null()).unique().to_pylist():
        logging.getLogger("matcher").warning(
            f"{ids.null_count:,} aliases in {aliases.title} were skipped, because the reference lacks their ids: "
            f"{format_list(list(map(repr, unknown_ids)))}."
        )
    ids, names = ids.drop_null(), names.filter(ids.is_valid())
    indices = factorize_keys(combine_hashes(hash_strings(ids), hash_strings(names))).representative_indices
    return ids.take(indices), names.take(indices)


def _match_ids(written_ids: pa.Array, reference_ids: pa.Array) -> pa.Array:
    """Return the reference's id for each of `written_ids`, or null. A spreadsheet may have removed leading zeros."""
    reference_ids = reference_ids.filter(pc.not_equal(reference_ids, "")).unique()
    indices = pc.index_in(written_ids, reference_ids)
    if indices.null_count:
        stripped_ids = pc.utf8_ltrim(reference_ids, "0")
        codes = factorize_keys(hash_strings(stripped_ids)).codes
        is_unusable = (np.bincount(codes)[codes] > 1) | to_bool_mask(pc.equal(stripped_ids, ""))
        stripped_ids = pc.if_else(is_unusable, None, stripped_ids)
        indices = pc.coalesce(indices, pc.index_in(pc.utf8_ltrim(written_ids, "0"), stripped_ids))
    return reference_ids.take(indices)


def _find_id_column(aliases: InputTable, columns: list[pa.Array], table: PartitionedTable) -> int:
    """Return the column with the heading of the reference's ids or, failing that, the only one that holds them."""
    index = aliases.find_column_index(table.id_column)
    # Beside "company_id", a column "id" numbers the aliases themselves.
    foreign_keys = [
        other
        for other, name in enumerate(map(normalize_column_name, aliases.frame.columns))
        if normalize_column_name(table.id_column) == "id" and name.endswith(("_id", " id", ".id"))
    ]
    if index is not None and not foreign_keys:
        return index
    for indices in (foreign_keys, [] if index is None else [index], range(len(columns))):
        known_counts = {other: len(_match_ids(columns[other], table.ids).drop_null()) for other in indices}
        found = [other for other in indices if known_counts[other] >= _MIN_KNOWN_ID_FRACTION * len(columns[0])]
        if len(found) == 1:
            return found[0]
        if found:
            break
    raise MatcherError(_describe_missing_column(aliases, "the reference's ids", table.id_column))


def _find_alias_column(aliases: InputTable, id_index: int, name_column: Hashable) -> int:
    for column_name in (*ALIAS_COLUMNS, name_column):
        if (index := aliases.find_column_index(column_name)) not in (None, id_index):
            return index
    other_indices = [index for index in range(aliases.frame.shape[1]) if index != id_index]
    others = aliases.frame.iloc[:, other_indices]
    try:
        return other_indices[list(map(str, others.columns)).index(str(find_name_column(others)))]
    except MatcherError:
        raise MatcherError(_describe_missing_column(aliases, "the aliases", ALIAS_COLUMNS[0])) from None


def _describe_missing_column(aliases: InputTable, contents: str, heading: Hashable) -> Message:
    column_names = format_list(list(map(repr, aliases.frame.columns)))
    return Message(
        f"Cannot tell which column of {aliases.title} has {contents}: name it {heading!r}. It has {column_names}."
    )
