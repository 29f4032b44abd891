"""Resolve the row references of decisions, by id, by name or as another spelling of an alias. One that could mean
another row is rejected.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.input_table import format_list
from matcher.io.tables.row_keys import KeyedTable
from matcher.io.tables.spreadsheet import (
    MAX_SIGNIFICANT_DIGITS,
    SCIENTIFIC_NOTATION_PATTERN,
    can_be_reformatted_as,
    is_number_or_date,
    strip_leading_zeros,
)
from matcher.names.normalization.normalizer import normalize_rows
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.resolution.decisions.parser import HEADER_ROW_INDEX, Decision, RowReference, parse_answers
from matcher.runtime.arrays import BoolArray, Int64Array, IntArray, take_or_default, to_bool_mask, to_string_array
from matcher.runtime.hashing import hash_strings
from matcher.runtime.parallel import Workers

_QUALIFIER_FIELDS = ("legal_form", "region")


class AliasIndex:
    """The rows whose normalized name equals an alias, apart from the legal form and region."""

    def __init__(self, row_names: pa.Array, aliases: list[str], rules: CompiledRules) -> None:
        self._index_by_alias = {alias: index for index, alias in enumerate(aliases)}
        self._alias_keys, self._alias_qualifiers = _compute_keys(to_string_array(aliases), rules)
        row_keys, qualifiers = _compute_keys(row_names, rules)
        rows = np.flatnonzero(np.isin(row_keys, self._alias_keys) & (row_keys != 0))
        self.rows = rows[np.argsort(row_keys[rows], kind="stable")]
        self._sorted_keys = row_keys[self.rows]
        self._qualifiers = qualifiers[self.rows]

    def find_rows(self, alias: str) -> IntArray:
        """Return the spellings of `alias`, in row order.

        A missing legal form or region matches any one value. If the rows have several, they may be several companies,
        so an alias that has none matches only the rows that have none.
        """
        alias_index = self._index_by_alias[alias]
        key = self._alias_keys[alias_index]
        start, stop = (np.searchsorted(self._sorted_keys, key, side) for side in ("left", "right"))
        is_match = np.ones(stop - start, bool)
        for values, alias_value in zip(
            self._qualifiers[start:stop].T, self._alias_qualifiers[alias_index], strict=True
        ):
            if alias_value or len(np.unique(values[values != 0])) > 1:
                is_match &= (values == 0) | (values == alias_value)
        return self.rows[start:stop][is_match]


def _compute_keys(raw_names: pa.Array, rules: CompiledRules) -> tuple[Int64Array, IntArray]:
    """Return each name's hash without its qualifiers (0 for a blank), and a matrix of those qualifiers."""
    normalized = normalize_rows(raw_names, rules, Workers())
    primary_variants = normalized.names.offsets[:-1]
    keys = hash_strings(normalized.names.strings.take(primary_variants))
    qualifiers = [
        take_or_default(normalized.names.variants[field][primary_variants], normalized.name_indices)
        for field in _QUALIFIER_FIELDS
    ]
    return take_or_default(keys, normalized.name_indices), np.column_stack(qualifiers)


_NO_ROWS = np.empty(0, np.int64)
_REFORMATTABLE_ID_PATTERN = r"^([0+]\d+|\d{16,}|\d+[-/.eE][-/.\d]+)$"  # ids that a spreadsheet changes on saving
_PLAIN_INTEGER_PATTERN = re.compile(r"[1-9]\d{0,14}")

_STRIPPED_ZEROS_WARNING = "Decisions were applied, though a spreadsheet had stripped the zeros from an id"
_RENAMED_ROW_WARNING = "Decisions were applied to a row whose name has changed since"
_DAMAGED_ID_WARNING = (
    "Decisions were NOT applied, because a spreadsheet has damaged an id (review in .xlsx to keep ids whole)"
)
_NAME_MISMATCH_WARNING = (
    "Decisions were NOT applied, because the id now has another name (clear the line's name to apply it)"
)
_PLACEHOLDER_WARNING = "Decisions were NOT applied, because one side is a placeholder or an answer, and not a name"
_AMBIGUOUS_SOURCE_WARNING = (
    "Decisions were NOT applied, because several sources have that id (add left_source and right_source)"
)
_VALUE_MISMATCH_WARNING = "Decisions were NOT applied, because no one row of that name has those cells"


class Resolution(NamedTuple):
    rows: IntArray  # empty if the reference matches no row
    warning: str = ""

    @property
    def is_usable(self) -> bool:
        return len(self.rows) > 0 or self.warning in ("", _VALUE_MISMATCH_WARNING)


class ResolvedDecision(NamedTuple):
    decision: Decision
    left_rows: IntArray
    right_rows: IntArray


def _fold_names(names: pa.Array) -> pa.Array:
    return strip_leading_zeros(pc.utf8_lower(names))


def _truncate_ids(ids: pa.Array) -> pa.Array:
    """Reduce each integer id to the digits that a spreadsheet preserves."""
    return pc.replace_substring_regex(strip_leading_zeros(ids), rf"^(\d{{{MAX_SIGNIFICANT_DIGITS}}})\d+$", r"\1")


def _group_rows(values: pa.Array, rows: IntArray) -> dict[str, list[int]]:
    """Group `rows` by their element of `values`."""
    groups: dict[str, list[int]] = {}
    for row, value in zip(rows.tolist(), values.take(rows).to_pylist(), strict=True):
        groups.setdefault(value, []).append(row)
    return groups


def _index_rows(values: pa.Array, requested_values: Iterable[str]) -> dict[str, list[int]]:
    """Return the row indices of each requested value that occurs in `values`."""
    return _group_rows(values, np.flatnonzero(to_bool_mask(pc.is_in(values, to_string_array(list(requested_values))))))


def _is_answer(name: str) -> bool:
    return parse_answers([name])[name] is not None


def _map_strings(strings: Iterable[str], convert: Callable[[pa.Array], pa.Array]) -> dict[str, str]:
    unique_strings = list(set(strings))
    return dict(zip(unique_strings, convert(to_string_array(unique_strings)).to_pylist(), strict=True))


class RowResolver:
    """An index of the rows of one table that `decisions` may refer to.

    An alias is a manually entered name in a yes. If no row has exactly that name, it refers to its other spellings.
    With `expand_aliases` it always does: the queries of a link have no clusters through which a yes could reach them.
    """

    def __init__(
        self, table: KeyedTable, decisions: Sequence[Decision], rules: CompiledRules, *, expand_aliases: bool = False
    ) -> None:
        references = [reference for decision in decisions for reference in decision.references]
        decisions = [decision for decision in decisions if decision.is_company_answer]
        self._table = table
        self._rules = rules
        self._expands_aliases = expand_aliases
        self._decisions = decisions
        self._manual_names = sorted({reference.name for reference in references if reference.is_manual})
        self._aliases = {
            side.name for decision in decisions if decision.is_match for side in decision.references if side.is_manual
        }
        self._candidate_id_cache: dict[tuple[str, bool], list[str]] = {}
        self._group_cache: dict[Hashable, dict[str, list[int]]] = {}
        self._column_cache: dict[Hashable, pa.Array] = {}
        self._resolution_cache: dict[RowReference, Resolution] = {}
        self._folded_names = _map_strings((reference.name for reference in references), _fold_names)
        self._folded_row_names = _fold_names(self._read_column(table.name_column))
        self._rows_by_name = _index_rows(self._folded_row_names, self._folded_names.values())
        self._truncated_ids = _map_strings((reference.id for reference in references if reference.id), _truncate_ids)
        self._rows_by_id: dict[str, list[int]] = {}
        if self._truncated_ids and table.id_column is not None:
            self._rows_by_id = _index_rows(_truncate_ids(table.ids), self._truncated_ids.values())
        # A cannot-link between two names that differ only in case makes case significant for that name.
        self._case_sensitive_names = {
            self._folded_names[left.name]
            for is_match, left, right, *_ in decisions
            if not is_match
            and right
            and left.name != right.name
            and self._folded_names[left.name] == self._folded_names[right.name]
        }

    def resolve_reference(self, reference: RowReference | None) -> Resolution:
        """Return the rows that `reference` matches. It must be None or a side of one of the indexed decisions."""
        if reference is None:
            return Resolution(_NO_ROWS)
        if reference not in self._resolution_cache:
            resolve = self._resolve_by_id if reference.id else self._resolve_by_name
            self._resolution_cache[reference] = resolve(reference)
        return self._resolution_cache[reference]

    def mark_required_rows(self) -> BoolArray:
        """Mark the rows that resolution reads, and at least one. Any table that contains them resolves identically."""
        is_required = np.zeros(len(self._table), bool)
        for rows in (*self._rows_by_name.values(), *self._rows_by_id.values()):
            is_required[rows] = True
        if self._aliases:
            is_required[self._alias_index.rows] = True
        is_required[:1] = True
        if self._table.id_column is not None:
            is_required[self._reformattable_id_rows[:1]] = True
        return is_required

    def format_identity(self, reference: RowReference) -> str:
        """Return a string that is equal for equivalent references, whether or not the table has their rows.

        Its hash contributes to cluster ids, so the format must not change.
        """
        name = self._folded_names[reference.name] if self._is_case_insensitive(reference) else reference.name
        if reference.source:
            return repr((reference.id, reference.source))
        return repr((reference.id,) if reference.id else (name, reference.values))

    def _is_case_insensitive(self, reference: RowReference) -> bool:
        return reference.is_manual and self._folded_names[reference.name] not in self._case_sensitive_names

    def _read_column(self, column_name: Hashable) -> pa.Array:
        if column_name not in self._column_cache:
            self._column_cache[column_name] = self._table.read_values(column_name)
        return self._column_cache[column_name]

    def _get_rows_with_name(self, reference: RowReference) -> list[int]:
        return self._rows_by_name.get(self._folded_names[reference.name], [])

    def _resolve_by_name(self, reference: RowReference) -> Resolution:
        rows = self._get_rows_with_name(reference)
        if reference.is_manual and (reference.name in self._blank_names or (not rows and _is_answer(reference.name))):
            return Resolution(_NO_ROWS, _PLACEHOLDER_WARNING)
        if self._is_case_insensitive(reference):
            if reference.name in self._aliases and (self._expands_aliases or not rows):
                other_rows = self._alias_index.find_rows(reference.name)
                rows = sorted({*rows, *other_rows[~self._has_own_decision[other_rows]].tolist()})
            return Resolution(np.array(rows, np.int64))
        if not rows:
            return Resolution(_NO_ROWS)
        # Exact text filters come first, so that a reformatted number has as few candidates as possible.
        filters = [(self._table.name_column, reference.name), *reference.values]
        cache_key: Hashable = self._folded_names[reference.name]
        for column_name, saved_value in sorted(filters, key=lambda item: is_number_or_date(item[1])):
            cache_key = (cache_key, column_name)
            if cache_key not in self._group_cache:
                self._group_cache[cache_key] = _group_rows(self._read_column(column_name), np.array(rows, np.int64))
            groups = self._group_cache[cache_key]
            rows = groups.get(saved_value, [])
            if not rows and is_number_or_date(saved_value):
                originals = [value for value in groups if can_be_reformatted_as(value, saved_value)]
                rows = groups[originals[0]] if len(originals) == 1 else []
            cache_key = (cache_key, saved_value)
        return Resolution(np.array(rows, np.int64), _VALUE_MISMATCH_WARNING if reference.values and not rows else "")

    def _resolve_by_id(self, reference: RowReference) -> Resolution:
        is_verbatim = reference.has_leading_zeros or reference.id[0] in "0+"
        rows = self._rows_by_id.get(self._truncated_ids[reference.id], [])
        if reference.source:
            rows = [row for row in rows if self._table.sources[row].as_py() == reference.source]
        candidate_ids = {
            row: row_id
            for row in rows
            if (row_id := self._table.ids[row].as_py()) == reference.id
            or (not is_verbatim and can_be_reformatted_as(row_id, reference.id))
        }
        name = self._folded_names[reference.name]
        matched_rows = [row for row in candidate_ids if not name or self._folded_row_names[row].as_py() == name]
        matched_ids = {candidate_ids[row] for row in matched_rows}  # a reference table may repeat an id
        lacks_source = self._table.source_column is not None and not reference.source
        if lacks_source and len({self._table.sources[row].as_py() for row in matched_rows or candidate_ids}) > 1:
            return Resolution(_NO_ROWS, _AMBIGUOUS_SOURCE_WARNING)
        if len(matched_ids) == 1 and min(matched_ids).lstrip("+0") == reference.id.lstrip("+0"):
            return Resolution(np.array(matched_rows), "" if reference.id in matched_ids else _STRIPPED_ZEROS_WARNING)
        if matched_rows or self._is_id_damaged(reference):
            return Resolution(_NO_ROWS, _DAMAGED_ID_WARNING)
        if reference.id not in candidate_ids.values():
            return Resolution(_NO_ROWS)
        may_be_damaged = (
            not reference.has_leading_zeros and is_number_or_date(reference.id) and len(self._reformattable_id_rows) > 0
        )
        # If the old name occurs under another id, the ids have shifted, and the row was not renamed.
        if len(set(candidate_ids.values())) > 1 or name in self._rows_by_name or may_be_damaged or lacks_source:
            return Resolution(_NO_ROWS, _NAME_MISMATCH_WARNING)
        return Resolution(np.array(list(candidate_ids)), _RENAMED_ROW_WARNING)

    def _is_id_damaged(self, reference: RowReference) -> bool:
        if not is_number_or_date(reference.id):
            return False
        if re.match(SCIENTIFIC_NOTATION_PATTERN, reference.id):
            return True
        # An integer id that equals an integer reference has already been found by the id index.
        cache_key = (self._folded_names[reference.name], bool(_PLAIN_INTEGER_PATTERN.fullmatch(reference.id)))
        if cache_key not in self._candidate_id_cache:
            ids = self._table.ids.take(np.array(self._get_rows_with_name(reference), np.int64)).to_pylist()
            self._candidate_id_cache[cache_key] = [
                row_id for row_id in ids if not (cache_key[1] and _PLAIN_INTEGER_PATTERN.fullmatch(row_id))
            ]
        return any(can_be_reformatted_as(row_id, reference.id) for row_id in self._candidate_id_cache[cache_key])

    @cached_property
    def _blank_names(self) -> set[str]:
        """The manually entered names that are placeholders."""
        name_indices = normalize_rows(to_string_array(self._manual_names), self._rules, Workers()).name_indices
        return {name for name, index in zip(self._manual_names, name_indices, strict=True) if index < 0}

    @cached_property
    def _alias_index(self) -> AliasIndex:
        return AliasIndex(self._read_column(self._table.name_column), sorted(self._aliases), self._rules)

    @cached_property
    def _has_own_decision(self) -> BoolArray:
        """Whether a decision names each row directly. Such a row is not reached as another spelling of an alias."""
        has_decision = np.zeros(len(self._table), bool)
        if self._expands_aliases:
            names = {self._folded_names[decision.left.name] for decision in self._decisions if not decision.left.id}
            ids = {self._truncated_ids[decision.left.id] for decision in self._decisions if decision.left.id}
            for index, keys in ((self._rows_by_name, names), (self._rows_by_id, ids)):
                has_decision[[row for key in keys for row in index.get(key, [])]] = True
        return has_decision

    @cached_property
    def _reformattable_id_rows(self) -> IntArray:
        return np.flatnonzero(to_bool_mask(pc.match_substring_regex(self._table.ids, _REFORMATTABLE_ID_PATTERN)))


def resolve_decisions(
    decisions: Sequence[Decision], left_resolver: RowResolver, right_resolver: RowResolver
) -> tuple[list[ResolvedDecision], list[str]]:
    """Resolve both sides of each decision.

    Returns:
        The usable decisions with their rows, and one warning for each type of problem, which lists its lines.
    """
    resolved = []
    locations_by_warning: dict[str, list[str]] = {}
    for decision in decisions:
        left = left_resolver.resolve_reference(decision.left)
        right = right_resolver.resolve_reference(decision.right)
        is_usable = left.is_usable and right.is_usable
        for warning, resolution in {side.warning: side for side in (left, right) if side.warning}.items():
            if is_usable or not resolution.is_usable:
                locations_by_warning.setdefault(warning, []).append(decision.source_location)
        if is_usable:
            resolved.append(ResolvedDecision(decision, left.rows, right.rows))
    return resolved, [f"{warning}: {format_list(locations)}." for warning, locations in locations_by_warning.items()]


def count_decisions(resolved: Sequence[ResolvedDecision]) -> tuple[dict[str, int], list[str]]:
    """Count decisions for the summary. The lines of one action count once: as a no if any of them is one.

    Returns:
        The counts under "yes", "no" and "absent" (a side matches no row), and under "withdrawn" and "group" if there
        are such lines; and a note that lists the absent ones.
    """
    kinds_by_action: dict[str | int, set[str]] = {}
    absent_locations = []
    for index, (decision, left_rows, right_rows) in enumerate(resolved):
        if decision.is_withdrawn or (len(left_rows) and (len(right_rows) or decision.right is None)):
            answer = "group" if decision.is_group else "yes" if decision.is_match else "no"
            kind = "withdrawn" if decision.is_withdrawn else answer
            kinds_by_action.setdefault(decision.action or index, set()).add(kind)
        elif decision.row_index != HEADER_ROW_INDEX:
            absent_locations.append(decision.source_location)
    precedence = ["no", "yes", "group", "withdrawn"]
    counts = {"yes": 0, "no": 0, **Counter(min(kinds, key=precedence.index) for kinds in kinds_by_action.values())}
    note = f"Decisions about a row that is not in the list: {format_list(absent_locations)}."
    return counts | {"absent": len(absent_locations)}, [note] if absent_locations else []
