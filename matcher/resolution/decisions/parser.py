"""Parse decisions from a review table, an alias list, or a result with an added `decision` column."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow.compute as pc

from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import (
    DECISION_COLUMNS,
    HEADER_LINE_NUMBER,
    DecisionTables,
    InputTable,
    format_list,
    load_input_table,
)
from matcher.io.tables.row_keys import KeyedTable, build_side_column_names
from matcher.options import list_option_values
from matcher.resolution.decisions.alias_list import has_header, validate_alias_list
from matcher.runtime.arrays import to_bool_mask

YES = "yes"
NO = "no"
WITHDRAWN = "withdrawn"
UNDECIDED = ""
COMPANY_RELATION = "company"
GROUP_RELATION = "group"

_ANSWER_TEXTS = {
    YES: "yes, y, yep, yeah, true, t, 1, +, ok, okay, same, match, merge, join, accept, duplicate, dup, "
    "same company, ja, j, oui, o, si, sí, sì, s, sim, tak, ano, evet, kyllä, igen, да, так, 是, はい, 예, 네, "
    "wahr, vrai, verdadero, verdadeiro, vero, waar, prawda, истина, ✓, ✔, ✅, ☑, 👍, ○, 〇",
    NO: "no, n, nope, false, f, 0, different, diff, distinct, separate, split, reject, not same, not the same, "
    "no match, not a match, not duplicate, not a duplicate, keep separate, nein, non, não, nao, nee, nej, nei, nie, "
    "ne, nem, ei, hayır, нет, ні, 否, 不是, いいえ, 아니오, 아니요, falsch, faux, falso, onwaar, fałsz, ложь, "
    "✗, ✘, ❌, 👎, ×",
    WITHDRAWN: "withdrawn, withdraw",
    UNDECIDED: ", ?, ??, ???, -, maybe, unsure, not sure, unknown, don't know, skip, later, tbd, todo, n/a",
}
_ANSWER_BY_TEXT = {text: answer for answer, texts in _ANSWER_TEXTS.items() for text in texts.split(", ")}
_EMOJI_VARIATION_SELECTOR = "\ufe0f"


def _normalize_answer(value: str) -> str:
    words = unicodedata.normalize("NFKC", value).replace(_EMOJI_VARIATION_SELECTOR, "").lower().split()
    return " ".join(words).removesuffix(".0").rstrip(".!")


def parse_answers(values: Iterable[str]) -> dict[str, str | None]:
    """Map each value of one file's decision column to one of the four answers, or to None if it is not recognized.

    "x" can mean either answer, so it is accepted only if the file uses exactly one of YES and NO, and means the other.
    """
    normalized = {value: _normalize_answer(value) for value in set(values)}
    unused_answers = {YES, NO} - {_ANSWER_BY_TEXT.get(text) for text in normalized.values()}
    x_answer = unused_answers.pop() if len(unused_answers) == 1 else None
    return {value: x_answer if text == "x" else _ANSWER_BY_TEXT.get(text) for value, text in normalized.items()}


HEADER_ROW_INDEX = -1
_MAX_QUOTED_LENGTH = 40

_ColumnFinder = Callable[[Hashable], int | None]  # from a column name in the input to an index in a decisions table


class RowReference(NamedTuple):
    """One side of a decision: the row with an id, the rows with a name and values, or every row with a name."""

    name: str
    id: str = ""
    values: tuple[tuple[Hashable, str], ...] = ()  # (column name, value)
    is_manual: bool = False  # a bare name that a person entered, so it matches case-insensitively
    has_leading_zeros: bool = False  # some id in its file starts with a zero, so no spreadsheet stripped them
    source: str = ""  # qualifies `id`


class Decision(NamedTuple):
    is_match: bool
    left: RowReference
    right: RowReference | None  # None removes `left` from its cluster
    table: InputTable
    row_index: int  # in `table`, or HEADER_ROW_INDEX
    action: str = ""  # shared by the lines of one correction; sorts in the order in which corrections were made
    is_withdrawn: bool = False
    is_group: bool = False  # about membership of a corporate group

    @property
    def is_company_answer(self) -> bool:
        """Whether the line is a yes or a no about one legal entity."""
        return not (self.is_withdrawn or self.is_group)

    @property
    def references(self) -> list[RowReference]:
        return [self.left] if self.right is None else [self.left, self.right]

    @property
    def has_bare_names(self) -> bool:
        """Whether no side has an id or a value, so that the decision applies in each partition separately."""
        return not any(reference.id or reference.values for reference in self.references)

    @property
    def source_location(self) -> str:
        is_header = self.row_index == HEADER_ROW_INDEX
        line_number = HEADER_LINE_NUMBER if is_header else self.table.get_line_number(self.row_index)
        return f"line {line_number} of {self.table.title}"

    def format_description(self) -> str:
        """Return the source location and the names, for a message."""
        names = (repr((side.name or side.id)[:_MAX_QUOTED_LENGTH]) for side in self.references)
        return f"{self.source_location} ({' and '.join(names)})"


class _SideColumns(NamedTuple):
    """The column indices of one side's name, id and values in a decisions table."""

    name_index: int | None = None
    id_index: int | None = None
    value_indices: tuple[tuple[Hashable, int], ...] = ()  # (input column name, column index)
    source_index: int | None = None


def load_decision_tables(tables: DecisionTables) -> list[InputTable]:
    """Load the `decisions` argument: None, a DataFrame, a path, or a list of those."""
    return [load_input_table(table, "decisions", DECISION_COLUMNS) for table in list_option_values(tables)]


def parse_decisions(tables: Sequence[InputTable], left: KeyedTable, right: KeyedTable) -> list[Decision]:
    """Return a decision for each line that has an answer, except those that a withdrawal cancels.

    Args:
        tables: The decisions tables.
        left: The table that each left side refers to.
        right: The table that each right side refers to. In `dedupe` it is the same object as `left`.

    Raises:
        MatcherError: A table's columns or one of its answers is not recognized, or two columns are not aliases.
    """
    decisions = [decision for table in tables for decision in _parse_table(table, left, right)]
    withdrawals = sorted((line for line in decisions if line.is_withdrawn), key=lambda line: line.action)
    last_actions = {_identify_question(line, left is right): line.action for line in withdrawals}

    def is_cancelled(line: Decision) -> bool:
        last_action = last_actions.get(_identify_question(line, left is right))
        return last_action is not None and not line.is_withdrawn and (not line.action or line.action < last_action)

    return [line for line in decisions if not is_cancelled(line)] if withdrawals else decisions


def _identify_question(decision: Decision, is_self_join: bool) -> Hashable:
    """Return a key that is equal for the lines about the same rows and relation."""
    sides = tuple(
        (side.id, side.source) if side.id else (side.name, frozenset(item for item in side.values if item[1]))
        for side in decision.references
    )
    return decision.is_group, frozenset(sides) if is_self_join else sides


def _parse_table(table: InputTable, left: KeyedTable, right: KeyedTable) -> list[Decision]:
    answer_index = table.find_column_index("decision")
    sides = _find_side_columns(table, answer_index, left, right)
    if answer_index is None:
        answers = dict.fromkeys(range(len(table.frame)), YES)
    else:
        answers = _read_answers(table, answer_index)
    row_indices = list(answers)
    references = [_read_references(table, side, row_indices) for side in sides]
    is_review_table = table.find_column_index("left_name") is not None or table.find_column_index("left_id") is not None
    # In any other layout, a column with one of these names is the user's own.
    actions, relations = (
        _read_rows(table, table.find_column_index(name) if is_review_table else None, row_indices)
        for name in ("action", "relation")
    )
    decisions = []
    for row_index, action, relation, left_side, right_side in zip(
        row_indices, actions, relations, *references, strict=True
    ):
        is_match, is_withdrawn = answers[row_index] == YES, answers[row_index] == WITHDRAWN
        is_group = relation.lower() == GROUP_RELATION
        if left_side is None and left is right:
            left_side, right_side = right_side, left_side
        if left_side is not None and (right_side is not None or not is_match):
            decisions.append(
                Decision(is_match, left_side, right_side, table, row_index, action, is_withdrawn, is_group)
            )
    is_alias_list = answer_index is None and sides == (_SideColumns(name_index=0), _SideColumns(name_index=1))
    if is_alias_list and table.source is not None and not has_header(table, (0, 1)):
        # An alias list may have no header, in which case the reader parsed its first pair as column names.
        alias, name = (RowReference(str(column_name).strip(), is_manual=True) for column_name in table.frame.columns)
        decisions.append(Decision(True, alias, name, table, HEADER_ROW_INDEX))
    return decisions


def _read_answers(table: InputTable, column_index: int) -> dict[int, str]:
    """Return YES, NO or WITHDRAWN by row index, omitting undecided rows."""
    values = table.read_values(column_index)
    filled_rows = to_bool_mask(pc.not_equal(values, "")).nonzero()[0]
    value_by_row = dict(zip(filled_rows.tolist(), values.take(filled_rows).to_pylist(), strict=True))
    answer_by_value = parse_answers(value_by_row.values())
    unrecognized = [
        f"{value[:_MAX_QUOTED_LENGTH]!r} on line {table.get_line_number(row)}"
        for row, value in value_by_row.items()
        if answer_by_value[value] is None
    ]
    if unrecognized:
        raise MatcherError(
            f"In {table.title}, a decision must be yes, no, withdrawn or blank; got {format_list(unrecognized)}."
        )
    answers = {row: str(answer_by_value[value]) for row, value in value_by_row.items()}
    return {row: answer for row, answer in answers.items() if answer != UNDECIDED}


def _find_side_columns(
    table: InputTable, answer_index: int | None, left: KeyedTable, right: KeyedTable
) -> tuple[_SideColumns, _SideColumns]:
    """Try the layouts in order: a review table, a result, and two columns of names."""
    is_self_join = left is right
    other_indices = [index for index in range(table.frame.shape[1]) if index != answer_index]
    if answer_index is None and len(other_indices) != 2:
        raise MatcherError(f"There is no column 'decision' in {table.title}, nor is it two columns of names.")
    sides = (
        _find_review_columns(table, "left", left, "id"),
        _find_review_columns(table, "right", right, "id" if is_self_join else "ref_id"),
    )
    if all(side.name_index is not None or side.id_index is not None for side in sides):
        return sides
    is_result = table.find_column_index("cluster_id" if is_self_join else "match_status") is not None
    if is_result and table.find_column_index(left.name_column) is not None:
        left_side = _find_result_columns(left, partial(table.find_input_column_index, is_link=not is_self_join))
        if is_self_join:
            return left_side, _SideColumns()
        return left_side, _find_result_columns(right, lambda name: table.find_column_index(f"ref_{name}"))
    if len(other_indices) == 2:
        validate_alias_list(table, (other_indices[0], other_indices[1]))
        return _SideColumns(name_index=other_indices[0]), _SideColumns(name_index=other_indices[1])
    raise MatcherError(f"There are no columns 'left_name' and 'right_name' in {table.title} to identify the rows.")


def _find_review_columns(table: InputTable, side: str, data: KeyedTable, id_parameter: str) -> _SideColumns:
    column_names = build_side_column_names(side, data, data.frame.columns)
    id_index = table.find_column_index(f"{side}_id")
    if data.id_column is None and id_index is not None:
        is_value_column = f"{side}_id" in column_names.values()
        if not is_value_column and pc.any(pc.not_equal(table.read_values(id_index), "")).as_py():
            raise MatcherError(
                f"The decisions in {table.title} identify rows by id, so select the id column with ",
                Parameter(id_parameter),
                ".",
            )
        id_index = None
    source_index = table.find_column_index(f"{side}_source")
    if data.source_column is None and source_index is not None:
        if id_index is not None and f"{side}_source" not in column_names.values():
            _validate_single_source(table, source_index)
        source_index = None
    name_index = table.find_column_index(f"{side}_name")
    value_indices = _find_value_columns(column_names, lambda name: table.find_column_index(column_names[name]))
    return _SideColumns(name_index, id_index, value_indices, source_index)


def _validate_single_source(table: InputTable, source_index: int) -> None:
    sources = sorted(filter(None, table.read_values(source_index).unique().to_pylist()))
    if len(sources) > 1:
        raise MatcherError(f"The decisions in {table.title} have the ids of several inputs: {format_list(sources)}.")


def _find_result_columns(data: KeyedTable, find_index: _ColumnFinder) -> _SideColumns:
    return _SideColumns(
        find_index(data.name_column),
        None if data.id_column is None else find_index(data.id_column),
        _find_value_columns(data.identifying_columns, find_index),
        None if data.source_column is None else find_index(data.source_column),
    )


def _find_value_columns(
    column_names: Iterable[Hashable], find_index: _ColumnFinder
) -> tuple[tuple[Hashable, int], ...]:
    """Return each of the input's `column_names` that the decisions table has, with its index there."""
    return tuple((name, index) for name in column_names if (index := find_index(name)) is not None)


def _read_rows(table: InputTable, column_index: int | None, row_indices: list[int]) -> list[str]:
    if column_index is None or not row_indices:
        return [""] * len(row_indices)
    return list(table.read_values(column_index).take(row_indices).to_pylist())


def _read_references(table: InputTable, side: _SideColumns, row_indices: list[int]) -> list[RowReference | None]:
    """On a generated line, a blank value matches only a blank. On a manually entered line, it matches any value."""
    read_column = partial(_read_rows, table, row_indices=row_indices)
    output_indices = map(table.find_column_index, ("cluster_id", "match_score"))
    is_generated_line = map(bool, read_column(next((index for index in output_indices if index is not None), None)))
    id_indices = {side.id_index, table.find_column_index("left_id"), table.find_column_index("right_id")} - {None}
    has_leading_zeros = any(re.fullmatch(r"0\d+", row_id) for index in id_indices for row_id in read_column(index))
    column_names = [name for name, _ in side.value_indices]
    value_columns = [read_column(index) for _, index in side.value_indices]

    references: list[RowReference | None] = []
    key_columns = map(read_column, (side.name_index, side.id_index, side.source_index))
    for is_generated, name, row_id, source, *values in zip(
        is_generated_line, *key_columns, *value_columns, strict=True
    ):
        if row_id:
            references.append(RowReference(name, row_id, has_leading_zeros=has_leading_zeros, source=source))
        elif name:
            required_values = tuple(
                (column_name, value)
                for column_name, value in zip(column_names, values, strict=True)
                if is_generated or value
            )
            is_manual = not (is_generated or required_values)
            references.append(RowReference(name, values=required_values, is_manual=is_manual))
        else:
            references.append(None)
    return references
