"""The user's table of parents, followed to each name's ultimate parent."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import PARENT_COLUMNS, InputTable, TableOrPath, format_list, load_input_table
from matcher.runtime.arrays import IntArray


class ParentTable(NamedTuple):
    source: InputTable
    raw_names: pa.Array  # the column "name", and then the column "parent"


def load_parent_table(parents: TableOrPath) -> ParentTable:
    """Read `parents`. Raises MatcherError if it lacks a column."""
    table = load_input_table(parents, "parents", PARENT_COLUMNS)
    columns = []
    for column_name in PARENT_COLUMNS:
        index = table.find_column_index(column_name)
        if index is None:
            column_names = format_list([repr(name) for name in table.frame.columns])
            raise MatcherError(
                Parameter("parents"), f" needs the columns 'name' and 'parent', but {table.title} has {column_names}."
            )
        columns.append(table.read_values(index))
    return ParentTable(table, pa.concat_arrays(columns))


def find_roots(table: ParentTable, name_indices: IntArray, labels: IntArray) -> IntArray:
    """Return the ultimate parent of each distinct name.

    Args:
        name_indices: For each of `table.raw_names`, its distinct name, or -1 for a blank.
        labels: For each distinct name, its cluster. They connect a parent to the row that spells it differently.

    Raises:
        MatcherError: If the parents form a cycle, or a name has two ultimate parents.
    """
    children, parents = name_indices.reshape(2, -1).tolist()
    rows = [
        row for row, pair in enumerate(zip(children, parents, strict=True)) if min(pair) >= 0 and pair[0] != pair[1]
    ]
    row_of_child = {children[row]: row for row in reversed(rows)}
    # Names in the first column stay distinct, since they may be similar affiliates with different parents.
    representatives = {labels[child]: child for child in sorted(row_of_child, reverse=True)}
    roots: dict[int, int] = {}

    def resolve_spelling(name: int) -> int:
        if name in row_of_child:
            return name
        child = representatives.get(labels[name])
        is_own_child = child is not None and labels[parents[row_of_child[child]]] == labels[name]
        return int(first_parents.setdefault(labels[name], name) if child is None or is_own_child else child)

    first_parents: dict[int, int] = {}
    for name in range(len(labels)):
        path: dict[int, None] = {}
        current = resolve_spelling(name)
        while current not in roots and current in row_of_child:
            if current in path:
                cycle = list(path)[list(path).index(current) :]
                raise _build_error(table, "The parents form a cycle", [row_of_child[child] for child in cycle])
            path[current] = None
            current = resolve_spelling(parents[row_of_child[current]])
        roots.update(dict.fromkeys([name, *path], roots.get(current, current)))
    for row in rows:
        if roots[parents[row]] != roots[children[row]]:
            raise _build_error(table, "A name has two different parents", [row_of_child[children[row]], row])
    return np.array([roots[name] for name in range(len(labels))], np.int64)


def _build_error(table: ParentTable, cause: str, rows: list[int]) -> MatcherError:
    row_count = len(table.raw_names) // 2
    lines = [
        f"line {table.source.get_line_number(row)} puts {table.raw_names[row].as_py()!r} "
        f"under {table.raw_names[row_count + row].as_py()!r}"
        for row in sorted(rows)
    ]
    return MatcherError(f"{cause} in {table.source.title}: {format_list(lines)}.")
