"""Judgments: probabilities for pairs of names, from any source, as a stage of `Evidence`.

Each side of a judgment is reduced to a key: a hash of its name's letters and digits and, if the line gives any, of its
compared values. A record has the keys of its rows. A pair of records gets the mean log-odds of the judgments that join
a key of one to a key of the other, so a line that is repeated counts once. For example, the line
`Oak Ltd, Oaks Ltd, 0.9` adds 2.2 to the pair `OAK LTD.` and `Oaks Ltd`.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError
from matcher.io.input_table import InputTable, TableOrPath, format_list, load_input_table
from matcher.io.tables.row_keys import KeyedTable, build_side_column_names, hash_columns
from matcher.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    IntArray,
    find_group_argmin,
    join_sorted_keys,
    rank_within_runs,
    to_bool_mask,
)
from matcher.runtime.hashing import combine_hashes, find_indices

JUDGMENT_COLUMNS = ("left_name", "right_name", "probability")
_MIN_PROBABILITY = 1e-6  # so that a judgment of 0 or 1 is still weaker than a veto, such as a conflicting identifier
_MAX_CANDIDATE_RECORDS = 8  # of one key; a chain has thousands, and clustering scores the others on demand
_MAX_REASON_LENGTH = 200


class Judgments(NamedTuple):
    """The lines of a judgments table that have a probability."""

    side_keys: tuple[Int64Array, Int64Array]
    log_odds: Float64Array
    reasons: list[str]
    value_indices: list[int]  # the compared columns that the table has


class RecordKeys(NamedTuple):
    """Which record has which judged key. Entries are distinct."""

    side_keys: Int64Array
    record_keys: Int64Array


def load_judgments(source: TableOrPath, left: KeyedTable, right: KeyedTable) -> Judgments:
    """Read judgments about the rows of `left` and `right`, which are the same table in a dedupe.

    Raises:
        MatcherError: A column is missing, or a probability is not a number from 0 to 1.
    """
    table = load_input_table(source, "judgments", JUDGMENT_COLUMNS)

    def read_column(column_name: Hashable) -> pa.Array | None:
        index = table.find_column_index(column_name)
        return None if index is None else table.read_values(index)

    left_names, right_names, texts = map(read_column, JUDGMENT_COLUMNS)
    if left_names is None or right_names is None or texts is None:
        raise MatcherError(f"Judgments need the columns {', '.join(JUDGMENT_COLUMNS)}; {table.title} lacks one.")
    probabilities = parse_probabilities(table, texts)
    value_pairs = [
        (read_column(left_column), read_column(right_column))
        for left_column, right_column in zip(
            list_value_columns("left", left).values(), list_value_columns("right", right).values(), strict=False
        )
    ]
    value_indices = [index for index, pair in enumerate(value_pairs) if all(side is not None for side in pair)]
    has_values = np.zeros(len(texts), bool)
    for index in value_indices:
        for values in value_pairs[index]:
            has_values |= to_bool_mask(pc.not_equal(values, ""))
    lines = np.flatnonzero(~np.isnan(probabilities))

    def hash_side(side: int, names: pa.Array) -> Int64Array:
        name_keys, value_keys = _hash_rows(names, [value_pairs[index][side] for index in value_indices])
        return np.where(has_values, value_keys, name_keys)[lines]

    clipped = np.clip(probabilities[lines], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    answers, reasons = (
        [""] * len(lines) if column is None else column.take(lines).to_pylist()
        for column in map(read_column, ("answer", "reason"))
    )
    descriptions = [
        f"judged {answer or ('same' if probability >= 0.5 else 'different')} ({probability:.2f})"
        + (reason and f": {reason[:_MAX_REASON_LENGTH]}")
        for answer, probability, reason in zip(answers, probabilities[lines], reasons, strict=True)
    ]
    # Rounded to a power of two, so that sums are exact in any order.
    log_odds = np.round(np.log(clipped / (1 - clipped)) * 2**16) / 2**16
    return Judgments((hash_side(0, left_names), hash_side(1, right_names)), log_odds, descriptions, value_indices)


def list_value_columns(side: str, table: KeyedTable) -> dict[Hashable, str]:
    """Map each compared column of `table` to its name on one `side` of a judgments table."""
    return build_side_column_names(side, table, table.compared_columns)


def parse_probabilities(table: InputTable, texts: pa.Array) -> Float64Array:
    """Return NaN for a blank. A spreadsheet may have saved a decimal comma or a percentage."""
    strings = texts.to_pandas()
    numbers = pd.to_numeric(strings.str.replace(",", ".").str.rstrip("% "), errors="coerce").to_numpy(float)
    numbers = np.where(strings.str.endswith("%"), numbers / 100, numbers)
    invalid = np.flatnonzero(~((numbers >= 0) & (numbers <= 1)) & (strings != "").to_numpy())
    if len(invalid):
        cells = [f"line {table.get_line_number(row)} has {strings[row]!r}" for row in invalid.tolist()]
        raise MatcherError(f"A probability in {table.title} must be a number from 0 to 1: ", format_list(cells), ".")
    return numbers


def _hash_rows(names: pa.Array, values: list[pa.Array]) -> tuple[Int64Array, Int64Array]:
    """Return each row's key by its name alone, and by its name and `values`."""
    name_keys, value_keys = (hash_columns(map(extract_letters, columns), len(names)) for columns in ([names], values))
    return name_keys, combine_hashes(name_keys, value_keys)


def extract_letters(strings: pa.Array) -> pa.Array:
    folded = pc.replace_substring(pc.utf8_upper(pc.utf8_normalize(strings, "NFKC")), "ẞ", "SS")
    return pc.replace_substring_regex(folded, r"[^\pL\pM\pN]+", "")


def find_judged_records(
    judgments: Judgments, table: KeyedTable, record_keys: Int64Array, has_name: BoolArray
) -> RecordKeys:
    """Return the judged keys of the rows of `table`. Each row's record has the key in `record_keys`."""
    value_columns = list(list_value_columns("left", table))
    values = [table.read_values(value_columns[index]) for index in judgments.value_indices]
    side_keys = np.concatenate(_hash_rows(table.read_values(table.name_column), values))
    is_judged = (find_indices(np.concatenate(judgments.side_keys), side_keys) >= 0) & np.tile(has_name, 2)
    return merge_record_keys([RecordKeys(side_keys[is_judged], np.tile(record_keys, 2)[is_judged])])


def merge_record_keys(parts: list[RecordKeys]) -> RecordKeys:
    """Return the distinct entries of `parts`, sorted by side key and then by record key."""
    return RecordKeys(*np.ascontiguousarray(np.unique(np.hstack([np.stack(part) for part in parts]), axis=1)))


@dataclass(frozen=True)
class JudgmentEvidence:
    """Judgments, and the records of each table that they cover. In a dedupe, `right` is None."""

    judgments: Judgments
    left: RecordKeys
    right: RecordKeys | None = None
    label = "judgment"

    def list_pairs(self) -> tuple[Int64Array, Int64Array]:
        left_sides, right_sides = self._get_oriented_keys()
        lines, left_keys = _list_first_records(self.left, left_sides)
        entries, right_keys = _list_first_records(self.right or self.left, right_sides[lines])
        left_keys = left_keys[entries]
        is_listed = left_keys < right_keys if self.right is None else slice(None)
        return left_keys[is_listed], right_keys[is_listed]

    def compute_log_odds(self, left_keys: Int64Array, right_keys: Int64Array) -> Float64Array:
        pairs, lines = self._find_lines(left_keys, right_keys)
        sums = np.bincount(pairs, self.judgments.log_odds[lines], len(left_keys))
        return sums / np.maximum(np.bincount(pairs, minlength=len(left_keys)), 1)

    def describe_pairs(self, left_keys: Int64Array, right_keys: Int64Array) -> list[str]:
        reasons: list[set[str]] = [set() for _ in left_keys]
        for pair, line in zip(*self._find_lines(left_keys, right_keys), strict=True):
            reasons[pair].add(self.judgments.reasons[line])
        return ["; ".join(sorted(pair_reasons)) for pair_reasons in reasons]

    def _get_oriented_keys(self) -> tuple[Int64Array, Int64Array]:
        """Return the side keys of every line, and then those of every line with its sides swapped."""
        left_sides, right_sides = self.judgments.side_keys
        return np.append(left_sides, right_sides), np.append(right_sides, left_sides)

    def _find_lines(self, left_keys: Int64Array, right_keys: Int64Array) -> tuple[IntArray, IntArray]:
        """Return parallel arrays of pair indices and of the lines that cover them."""
        left, right = self.left, self.right or self.left
        pairs, left_entries = _join_keys(left.record_keys, left_keys)
        entries, right_entries = _join_keys(right.record_keys, right_keys[pairs])
        side_pairs = combine_hashes(left.side_keys[left_entries[entries]], right.side_keys[right_entries])
        matches, lines = _join_keys(combine_hashes(*self._get_oriented_keys()), side_pairs)
        pairs, lines = pairs[entries][matches], lines % max(len(self.judgments.log_odds), 1)
        distinct = find_group_argmin(pairs * len(self.judgments.log_odds) + lines)
        return pairs[distinct], lines[distinct]


def _join_keys(keys: Int64Array, queries: Int64Array) -> tuple[IntArray, IntArray]:
    """Return the index in `queries` and the index in `keys` of every two that are equal."""
    order = np.argsort(keys)
    return join_sorted_keys(keys[order], order, queries)


def _list_first_records(records: RecordKeys, side_keys: Int64Array) -> tuple[IntArray, Int64Array]:
    is_first = rank_within_runs(records.side_keys) < _MAX_CANDIDATE_RECORDS
    indices, entries = join_sorted_keys(records.side_keys[is_first], np.flatnonzero(is_first), side_keys)
    return indices, records.record_keys[entries]
