"""Parents that the user's table lists, or that a name states: "Orlino, a subsidiary of Zentrava"."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.fields.table_encoder import EncodedTable
from matcher.io.input_table import PARENT_COLUMNS, InputTable, TableOrPath, format_list, load_input_table
from matcher.names.encoder import fit_transform_names
from matcher.options import DEDUPE_THRESHOLD, MatchOptions
from matcher.resolution.clustering.average_linkage import cluster_nodes
from matcher.resolution.clustering.scored_list import score_list
from matcher.resolution.groups.knowledge import load_group_rules
from matcher.runtime.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    find_group_argmin,
    take_or_default,
    to_bool_mask,
    to_string_array,
)
from matcher.runtime.parallel import create_workers
from matcher.scoring.scale import to_fixed_point_threshold
from matcher.scoring.stages import ReferenceIndex, build_reference_index, score_table
from matcher.settings import Settings

_MIN_PARENT_LOG_ODDS = 2.2  # stricter than a link, because affiliates with similar names have different parents


def extract_stated_parents(raw_names: pa.Array) -> tuple[IntArray, pa.Array]:
    """Return the rows that read "X, a subsidiary of Y", and each one's Y."""
    markers = "|".join(r"\s+".join(map(re.escape, marker.split())) for marker in load_group_rules()["parent_markers"])
    # "Division of" alone also starts the name of a department, so it needs an article or punctuation before it.
    pattern = rf"(?i)\S(?:\s*[,(\-–]\s*|\s+(?:an?|une?|eine?|una|een)\s+)(?:[\pL-]+\s+){{0,3}}?(?:{markers})\s+"
    rows = np.flatnonzero(to_bool_mask(pc.match_substring_regex(raw_names, rf"(?i)(?:{markers})\s")))
    parents = pc.struct_field(pc.extract_regex(raw_names.take(rows), pattern + r"(?P<parent>[^()]*[^()\s])"), 0)
    return rows[to_bool_mask(parents.is_valid())], parents.drop_null()


class ParentIndex(NamedTuple):
    """The distinct names of a parent table, ready to be matched."""

    table: InputTable
    options: MatchOptions
    reference_index: ReferenceIndex
    roots: IntArray  # for each distinct name, its ultimate parent; -1 if the table gives it neither parent nor child
    is_parent: BoolArray  # for each distinct name, whether another one is below it
    raw_names: pa.Array  # for each distinct name

    @property
    def keys(self) -> Int64Array:
        """The group key of each distinct name."""
        return take_or_default(self.reference_index.table.record_keys, self.roots)

    def match_names(self, raw_names: pa.Array) -> IntArray:
        """Return the distinct name that each of `raw_names` matches best, or -1 if that has no root."""
        workers = create_workers(self.options.settings)
        queries = EncodedTable(raw_names, self.reference_index.table.names.encoder.transform(raw_names, workers))
        left, right, log_odds = score_table(queries, self.reference_index, self.options.model, workers).pairs
        is_inexact = queries.record_keys[left] != self.reference_index.table.record_keys[right]
        best = find_group_argmin(left, is_inexact, -log_odds, right)
        best = best[(log_odds[best] >= _MIN_PARENT_LOG_ODDS) & (self.roots[right[best]] >= 0)]
        matches = np.full(len(queries.record_keys), -1)
        matches[left[best]] = right[best]
        return take_or_default(matches, queries.record_of_row, -1)

    def describe_unmatched_lines(self, matches: IntArray) -> list[str]:
        """Return a warning about the lines whose name is neither in `matches` nor the parent of another line."""
        children = self.reference_index.table.record_of_row.reshape(2, -1)[0]
        is_unused = (self.roots >= 0) & ~self.is_parent
        is_unused[matches[matches >= 0]] = False
        lines = [
            f"line {self.table.get_line_number(row)} ({self.raw_names[children[row]].as_py()!r})"
            for row in np.flatnonzero(take_or_default(is_unused, children)).tolist()
        ]
        return [f"Lines of {self.table.title} match no company: {format_list(lines)}."] if lines else []


def build_parent_index(parents: TableOrPath, options: MatchOptions) -> ParentIndex:
    """Read and check `parents`. Raises MatcherError for a missing column, a cycle or two parents of one name."""
    table = load_input_table(parents, "parents", PARENT_COLUMNS)
    indices = [index for name in PARENT_COLUMNS if (index := table.find_column_index(name)) is not None]
    if len(indices) < len(PARENT_COLUMNS):
        column_names = format_list([repr(name) for name in table.frame.columns])
        raise MatcherError(
            Parameter("parents"), f" needs the columns 'name' and 'parent', but {table.title} has {column_names}."
        )
    child_names, parent_names = map(table.read_values, indices)
    markers = to_string_array([marker.lower() for marker in load_group_rules()["independence_markers"]])
    is_independent = pc.is_in(pc.utf8_trim(pc.utf8_lower(parent_names), "()[]<>*-. "), markers)
    raw_names = pa.concat_arrays([child_names, pc.if_else(is_independent, child_names, parent_names)])

    workers = create_workers(options.settings)
    options = MatchOptions(**options.settings.select_keywords(Settings), model=options.model)
    encoded = EncodedTable(raw_names, fit_transform_names(raw_names, options.settings, workers, fit_affixes=False))
    labels = cluster_nodes(score_list(encoded, options, workers).graph, to_fixed_point_threshold(DEDUPE_THRESHOLD))
    roots, is_parent = _ParentTree(table, encoded, labels).find_roots()
    distinct_names = raw_names.take(select_name_rows(encoded))
    return ParentIndex(table, options, build_reference_index(encoded, workers), roots, is_parent, distinct_names)


def select_name_rows(table: EncodedTable) -> IntArray:
    """Return one row of each name, whatever the order of the rows."""
    normalized = table.names.normalized
    rows = np.flatnonzero(normalized.name_indices >= 0)
    return rows[find_group_argmin(normalized.name_indices[rows], normalized.raw_name_hashes[rows])]


class _ParentTree:
    """The lines of a parent table, as edges between its distinct names.

    Names in the first column stay distinct, since they may be similar affiliates with different parents. A name that is
    only in the second column is another spelling of a name of its cluster, if there is one.
    """

    def __init__(self, table: InputTable, encoded: EncodedTable, labels: IntArray) -> None:
        self._table = table
        self._encoded = encoded
        self._children, self._parents = encoded.record_of_row.reshape(2, -1).tolist()
        self._rows = [row for row, pair in enumerate(zip(self._children, self._parents, strict=True)) if min(pair) >= 0]
        edge_rows = [row for row in self._rows if self._children[row] != self._parents[row]]
        self._row_of_child = {self._children[row]: row for row in reversed(edge_rows)}
        self._is_used = np.zeros(len(labels), bool)
        self._is_used[encoded.record_of_row.reshape(2, -1)[:, self._rows]] = True
        self._is_named_parent = np.isin(np.arange(len(labels)), [self._parents[row] for row in edge_rows])
        parent_names = np.flatnonzero(self._is_named_parent).tolist()
        representatives = {labels[name]: name for name in (*parent_names[::-1], *sorted(self._row_of_child)[::-1])}
        self._spellings = {
            name: representatives[labels[name]]
            for name in parent_names
            if name not in self._row_of_child and representatives[labels[name]] != name
        }

    def find_roots(self) -> tuple[IntArray, BoolArray]:
        """Return the `roots` and `is_parent` of a ParentIndex.

        Raises:
            MatcherError: The parents form a cycle, or a name has two ultimate parents.
        """
        roots: dict[int, int] = {}
        for name in np.flatnonzero(self._is_used).tolist():
            while (cycle := self._resolve_parents(name, roots)) is not None:
                self._remove_cycle(cycle)
        for row in self._rows:
            if roots[self._parents[row]] != roots[self._children[row]]:
                rows = [self._row_of_child[self._children[row]], row]
                raise self._build_error("A name has two different parents", rows)
        is_parent = self._is_named_parent.copy()
        is_parent[list(self._spellings.values())] = True
        return np.array([roots.get(name, -1) for name in range(len(is_parent))], np.int64), is_parent

    def _resolve_parents(self, name: int, roots: dict[int, int]) -> list[int] | None:
        """Add the root of `name` and of its ancestors to `roots`, or return the cycle that they lead to."""
        path: dict[int, None] = {}
        while name not in roots and (name in self._row_of_child or name in self._spellings):
            if name in path:
                return list(path)[list(path).index(name) :]
            path[name] = None
            name = self._spellings[name] if name in self._spellings else self._parents[self._row_of_child[name]]
        roots.update(dict.fromkeys([name, *path], roots.get(name, name)))
        return None

    def _remove_cycle(self, cycle: list[int]) -> None:
        """Take a spelling for another company if it has another legal form, or if all of `cycle` share a brand."""
        names = self._encoded.names.names
        legal_forms = names.variants["legal_form"][names.offsets[:-1]]
        first_tokens = {names.strings[names.offsets[name]].as_py().split()[0] for name in cycle}
        for name in sorted(self._spellings.keys() & set(cycle)):
            forms = {legal_forms[name], legal_forms[self._spellings[name]]} - {0}
            if len(first_tokens) == 1 or len(forms) > 1:
                del self._spellings[name]
                return
        rows = [self._row_of_child[name] for name in cycle if name in self._row_of_child]
        raise self._build_error("The parents form a cycle", rows)

    def _build_error(self, cause: str, rows: list[int]) -> MatcherError:
        raw_names = self._encoded.raw_names
        lines = [
            f"line {self._table.get_line_number(row)} puts {raw_names[row].as_py()!r} "
            f"under {raw_names[len(self._children) + row].as_py()!r}"
            for row in sorted(rows)
        ]
        return MatcherError(f"{cause} in {self._table.title}: {format_list(lines)}.")
