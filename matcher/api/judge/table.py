"""The judgments table, which is both the model's evidence and the record of what it was asked."""

import os
import threading
from collections.abc import Hashable
from dataclasses import replace

import pandas as pd

from matcher.api.judge.calibration import ANSWERS, Row, estimate_probabilities
from matcher.errors import MatcherError, Parameter
from matcher.io.input_table import InputTable, TableOrPath, load_input_table
from matcher.io.readers.source import Dialect
from matcher.io.tables.conversion import format_value, to_strings
from matcher.io.tables.row_keys import clean_values
from matcher.io.writers.atomic import to_file_path
from matcher.io.writers.table import validate_table_output, write_table
from matcher.resolution.review.table import SIDES
from matcher.runtime.arrays import to_string_array
from matcher.scoring.judgments import JUDGMENT_COLUMNS, extract_letters, parse_probabilities

_COLUMNS = (*JUDGMENT_COLUMNS, "answer", "reason", "model", "expected")


def read_rows(frame: pd.DataFrame) -> list[Row]:
    columns = [clean_values(to_strings(column)).to_pylist() for _, column in frame.items()]
    return [dict(zip(map(str, frame.columns), values, strict=True)) for values in zip(*columns, strict=True)]


def extract_side(row: Row, side: str) -> dict[str, str]:
    """Return the name and the compared values of one side, by column, without blanks."""
    prefix = f"{side}_"
    return {column.removeprefix(prefix): value for column, value in row.items() if column.startswith(prefix) and value}


class JudgmentsTable:
    """The earlier rows, and the answers of one model. Request threads add answers while the main thread saves."""

    def __init__(self, judgments: TableOrPath | None, model: str) -> None:
        self._model = model
        self.path = to_file_path(judgments) if isinstance(judgments, str | os.PathLike) else None
        self._dialect = Dialect()
        self._columns = list(_COLUMNS)
        self._rows: list[Row] = []
        self._saved_row_count: int | None = None
        self._lock = threading.Lock()
        if self.path is not None:
            validate_table_output(self.path, inputs=())
            if not self.path.exists() or not self.path.stat().st_size:
                return
        if judgments is not None:
            self._load_rows(load_input_table(judgments, "judgments", JUDGMENT_COLUMNS))

    def _load_rows(self, table: InputTable) -> None:
        column_names = list(map(str, table.frame.columns))
        for name in _COLUMNS:
            if (index := table.find_column_index(name)) is not None:
                column_names[index] = name
            elif name in JUDGMENT_COLUMNS:
                raise MatcherError(Parameter("judgments"), f" needs a column {name!r}, and {table.title} has none.")
        self._columns = column_names + [name for name in _COLUMNS if name not in column_names]
        self._rows = read_rows(table.frame.set_axis(column_names, axis="columns"))
        self._saved_row_count = len(self._rows)
        if table.source is not None:
            self._dialect = replace(table.source.dialect, code_page=None)
        probabilities = parse_probabilities(table, table.read_values(column_names.index("probability")))
        for row, probability in zip(self._rows, probabilities.tolist(), strict=True):
            row["probability"] = format_value(probability)

    def list_answers(self) -> list[Row]:
        """Return the rows that this model answered, control pairs included."""
        with self._lock:
            return list(filter(self._is_answer, self._rows))

    def _is_answer(self, row: Row) -> bool:
        return row.get("model") == self._model and row.get("answer") in ANSWERS

    def select_new_pairs(self, pairs: list[Row]) -> list[Row]:
        """Drop repeats, and the pairs that this model has answered or that have a probability from any source."""
        known_keys = set(_build_keys([row for row in self._rows if row.get("probability") or self._is_answer(row)]))
        # A judgment without compared values covers every pair of its names.
        names = [{column: pair.get(column, "") for column in ("left_name", "right_name", "expected")} for pair in pairs]
        new_pairs: dict[Hashable, Row] = {}
        for pair, key, name_key in zip(pairs, _build_keys(pairs), _build_keys(names), strict=True):
            if known_keys.isdisjoint([key, name_key]):
                new_pairs.setdefault(key, pair)
        return list(new_pairs.values())

    def add_answers(self, rows: list[Row]) -> None:
        with self._lock:
            self._rows += [row | {"model": self._model} for row in rows]

    def build_frame(self) -> pd.DataFrame:
        """Return every row. This model's probabilities are derived anew from its answers to the control pairs."""
        with self._lock:
            rows = list(self._rows)
        probabilities = estimate_probabilities(list(filter(self._is_answer, rows)))
        for row in filter(self._is_answer, rows):
            row["probability"] = "" if row.get("expected") else str(probabilities.get(row["answer"], ""))
        column_names = list(dict.fromkeys([*self._columns, *(name for row in rows for name in row)]))
        frame = pd.DataFrame(rows, columns=column_names, dtype=object).fillna("").astype("str")
        return frame.assign(probability=pd.to_numeric(frame["probability"], errors="coerce").astype(float))

    def save_changes(self) -> None:
        """Replace the file atomically, if there is a path and rows were added."""
        if self.path is not None and self._saved_row_count != len(self._rows):
            frame = self.build_frame()
            write_table(frame, self.path, dialect=self._dialect)
            self._saved_row_count = len(frame)


def _build_keys(rows: list[Row]) -> list[Hashable]:
    """Identify each pair regardless of its sides' order, case, spacing and punctuation. A control pair is distinct."""
    sides = [[extract_side(row, side) for side in SIDES] for row in rows]
    values = list({value for pair in sides for side in pair for value in side.values()})
    letters = dict(zip(values, extract_letters(to_string_array(values)).to_pylist(), strict=True))
    return [
        (frozenset(frozenset((column, letters[value]) for column, value in side.items()) for side in pair), is_control)
        for pair, is_control in zip(sides, (bool(row.get("expected")) for row in rows), strict=True)
    ]
